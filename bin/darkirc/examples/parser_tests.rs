//! Checks the IRC parser and writer against ircdocs/parser-tests, given as JSON on standard input.
//! `script/irc-parser-tests` runs it.

use std::collections::BTreeMap;
use std::error::Error;

use darkirc::irc::Line;
use serde::Deserialize;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Atoms {
    tags: BTreeMap<String, String>,
    source: Option<String>,
    verb: String,
    params: Vec<String>,
}

#[derive(Deserialize)]
struct Split {
    input: String,
    atoms: Atoms,
}

#[derive(Deserialize)]
struct Join {
    atoms: Atoms,
    matches: Vec<String>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let (splits, joins): (Vec<Split>, Vec<Join>) = serde_json::from_reader(std::io::stdin())?;
    let (total, mut failed) = (splits.len() + joins.len(), 0);
    for Split { input, atoms } in splits {
        let line = Line::parse(&input).unwrap_or_default();
        let value = |name: &str| line.tag(name).unwrap_or_default().to_owned();
        let tags = line.tags.iter().map(|(name, _)| (name.clone(), value(name))).collect();
        let parsed = Atoms { tags, source: line.source, verb: line.verb, params: line.params };
        if parsed != atoms {
            println!("FAIL {input:?}: parsed as {parsed:?}");
            failed += 1;
        }
    }
    for Join { atoms: Atoms { tags, source, verb, params }, matches } in joins {
        let mut written = String::new();
        Line { tags: tags.into_iter().collect(), source, verb, params, trailing: false }
            .write_to(&mut written);
        if !matches.iter().any(|wanted| written == format!("{wanted}\r\n")) {
            println!("FAIL {matches:?}: written as {written:?}");
            failed += 1;
        }
    }
    println!("{} passed, {failed} failed", total - failed);
    if failed == 0 && total > 0 { Ok(()) } else { Err("the parser tests do not pass".into()) }
}
