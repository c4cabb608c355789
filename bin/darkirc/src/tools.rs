//! The flags that print something and exit.

use std::error::Error;
use std::io::{self, BufRead, IsTerminal, Read};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use darkirc_core::rln::Identity;
use zeroize::Zeroizing;

use crate::chat::{PasswordHash, SecretKey};
use crate::check;
use crate::cli::{Arguments, Cli, Generated};
use crate::config::{DEFAULT_CONFIG, Source, may_be_secret};

const MAX_INPUT_BYTES: u64 = 1024;

/// What to print, if the command line asks for one of these instead of a node.
pub fn run(cli: &Cli) -> Result<Option<String>, Box<dyn Error>> {
    let tools = &cli.tools;
    let output = if tools.default_config {
        DEFAULT_CONFIG.to_owned()
    } else if tools.gen_channel_secret {
        format!(
            "## Add this to your config, name the channel, and give both to its other members.\n\
             [channel.\"#name\"]\nsecret = \"{}\"\n",
            *SecretKey::generate().to_base58()
        )
    } else if tools.gen_chacha_keypair {
        let secret = SecretKey::generate();
        format!(
            "## Add this to your config, with the contact's name and public key.\n\
             [contact.\"name\"]\ndm_chacha_public = \"THEIR PUBLIC KEY\"\n\
             my_dm_chacha_secret = \"{}\"\n## Give the contact your public key: {}\n",
            *secret.to_base58(),
            secret.public_key()
        )
    } else if tools.gen_rln_identity {
        let identity = Identity::generate();
        format!(
            "Keep this secret, and import it with NickServ: {}\n\
             Have this commitment added to the network's members file: {}\n",
            *identity.to_secret_text(),
            identity.commitment()
        )
    } else if let Some(secret) = &tools.get_chacha_pubkey {
        let secret =
            if secret == "-" { read_secret("Secret key: ")? } else { secret.clone().into() };
        let secret =
            secret.parse::<SecretKey>().map_err(|e| format!("--get-chacha-pubkey: {e}"))?;
        format!("{}\n", secret.public_key())
    } else if tools.encrypt_password {
        encrypt_password()?
    } else if let Some(what) = tools.generate {
        generate(what)?
    } else if tools.list_contacts {
        let contacts = Source::new(cli)?.load_or_default()?.contacts;
        let lines = contacts.iter().map(|contact| {
            let (name, ours) = (&contact.name, contact.secret.public_key());
            match may_be_secret(contact, &contacts) {
                false => format!("{name}: their key {}, your public key {ours}\n", contact.public),
                true => format!("{name}: dm_chacha_public is not shown, as it could be a secret (see --check-config), your public key {ours}\n"),
            }
        });
        lines.collect()
    } else if tools.check_config {
        check::run(&Source::new(cli)?, None)?
    } else {
        return Ok(None);
    };
    Ok(Some(output))
}

fn generate(what: Generated) -> io::Result<String> {
    let mut output = Vec::new();
    let mut complete =
        |shell| clap_complete::generate(shell, &mut Arguments::command(), "darkirc", &mut output);
    match what {
        Generated::Bash => complete(Shell::Bash),
        Generated::Fish => complete(Shell::Fish),
        Generated::Zsh => complete(Shell::Zsh),
        Generated::Man => return man_page(),
    }
    String::from_utf8(output).map_err(io::Error::other)
}

/// One page, with a section for each subcommand.
fn man_page() -> io::Result<String> {
    let mut page = Vec::new();
    Man::new(Arguments::command()).render(&mut page)?;
    for command in Arguments::command().get_subcommands() {
        let (man, mut sections) = (
            Man::new(command.clone().bin_name(format!("darkirc {}", command.get_name()))),
            Vec::new(),
        );
        man.render_synopsis_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        if command.get_after_help().is_some() {
            man.render_extra_section(&mut sections)?;
        }
        let title = format!(".SH \"DARKIRC {}\"", command.get_name().to_uppercase());
        let sections = String::from_utf8_lossy(&sections).replace(".SH SYNOPSIS", &title);
        page.extend(sections.replace(".SH OPTIONS\n", "").replace(".SH EXTRA", ".PP").bytes());
    }
    String::from_utf8(page).map_err(io::Error::other)
}

fn encrypt_password() -> Result<String, Box<dyn Error>> {
    let password = read_secret("Password: ")?;
    if io::stdin().is_terminal() && read_secret("Again: ")? != password {
        return Err("--encrypt-password: the two passwords differ".into());
    }
    let hash = PasswordHash::new(&password).map_err(|e| format!("--encrypt-password: {e}"))?;
    eprintln!("At the top of your config, set password to this hash, in double quotes:");
    Ok(format!("{hash}\n"))
}

/// One line of standard input. A terminal is prompted, and does not show it.
fn read_secret(prompt: &str) -> io::Result<Zeroizing<String>> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(prompt).map(Zeroizing::new);
    }
    let mut line = Zeroizing::<String>::default();
    io::stdin().lock().take(MAX_INPUT_BYTES).read_line(&mut line)?;
    Ok(line.trim_end_matches(['\r', '\n']).to_owned().into())
}
