//! `token`.

use super::Outcome;
use clap::{ArgGroup, value_parser};
use moqt_relay::token::{self, Claims, Key};
use std::{io::Write, path::PathBuf};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true).multiple(true)))]
pub struct Options {
    /// The key to sign with, as the relay's --auth-key
    #[arg(long, visible_alias = "key", value_name = "FILE", required_unless_present = "new_key")]
    auth_key: Option<PathBuf>,
    /// Make a key in this file, which must not exist
    #[arg(long, value_name = "FILE", group = "action", conflicts_with = "auth_key")]
    new_key: Option<PathBuf>,
    /// Allow publishing under this namespace prefix; / is all. May be repeated
    #[arg(long, value_name = "PREFIX", group = "action", value_parser = prefix)]
    publish: Vec<String>,
    /// Allow subscribing, fetching and discovery under this prefix; / is all. May be repeated
    #[arg(long, value_name = "PREFIX", group = "action", value_parser = prefix)]
    subscribe: Vec<String>,
    /// How long the token is valid
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u32).range(1..))]
    expires_in: u32,
}

fn prefix(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("write / for every namespace"),
        _ if text.ends_with('*') => Err("a prefix needs no *: it covers all that is under it"),
        _ => Ok(text.into()),
    }
}

pub fn run(options: Options) -> Outcome {
    let key = match (&options.new_key, &options.auth_key) {
        (Some(path), _) => Key::create(path)?,
        (None, path) => Key::load(path.as_ref().ok_or("--auth-key is needed")?)?,
    };
    if options.publish.is_empty() && options.subscribe.is_empty() {
        return Ok(());
    }
    let mut claims = Claims::default();
    (claims.publish, claims.subscribe) = (options.publish, options.subscribe);
    // Rounded up, so that it lasts at least as long as was asked.
    claims.expires = token::now().as_secs() + u64::from(options.expires_in) + 1;
    Ok(writeln!(std::io::stdout(), "{}", key.sign(&claims)?)?)
}
