//! `KeyServ`: the commands that make, take and end private conversations, and their replies.

mod channels;
mod command;
mod contacts;

pub use self::command::KeyAnswer;
use self::command::{Command, Outcome, Refused, refuse};
use super::composer::Errand;
use super::invite::{Grant, Invite};
use super::keyring::Conversation;
use super::names::{fold, is_channel};
use super::pairs::Standing;
use super::service::Chat;
use super::{secrets, verification};
use crate::delivery::{count, span};

const HELP: [&str; 10] = [
    "KeyServ makes private conversations. Pass an invite on by some way that you trust.",
    "INVITE <name>: an invite for one person, whom you will know by that name",
    "INVITE <#channel>: an invite to a secret channel, which is made if it is new",
    "ACCEPT <invite> <name>: take a person's invite. For a channel's, the name may be left out",
    "LIST: your contacts and secret channels",
    "VERIFY <name|#channel>: a code that is the same at both ends",
    "RECEIPTS <name> <ON|OFF>: whether a contact learns that your node has their messages",
    "ROTATE <#channel> [name]...: a new secret, which only the contacts that you name are sent",
    "EXPORT <#channel>: its secret as lines for a config, such as that of darkirc 0.5.1",
    "FORGET <name|#channel>: delete its keys and its history, for good",
];

impl Chat {
    /// Carries out a line that `user` sent to `KeyServ`. Its effect survives a power cut once the
    /// store has synced what is written by now.
    pub fn ask_keys(&self, user: &str, line: &str) -> KeyAnswer {
        let words: Vec<_> =
            line.split([' ', '\t', '\n', '\u{a0}']).filter(|it| !it.is_empty()).collect();
        let (verb, rest) =
            words.split_first().map_or(("HELP", &[][..]), |(verb, rest)| (verb, rest));
        let state = &mut *self.history.lock();
        let mut command = Command {
            chat: self,
            keyring: self.keyring(),
            now_ms: self.clock.now().wall_ms,
            state,
            user,
        };
        let verb = verb.to_ascii_uppercase();
        let outcome = match (verb.as_str(), rest) {
            ("HELP", _) => Ok(HELP.map(String::from).into()),
            ("INVITE", [name]) if name.starts_with('#') => command.invite_to_channel(name),
            ("INVITE", [name]) => command.invite_contact(name),
            ("ACCEPT", [_, ..]) => command.accept(rest),
            ("LIST", []) => command.list(),
            ("VERIFY", [name]) => command.verify(name),
            ("RECEIPTS", [name, switch]) => command.receipts(name, switch),
            ("ROTATE", [channel, names @ ..]) => command.rotate(channel, &names.join(",")),
            ("EXPORT", [channel]) => command.export(channel),
            ("FORGET", [name]) => command.forget(name),
            _ => match HELP.iter().find(|usage| usage.split([' ', ':']).next() == Some(&verb)) {
                Some(usage) => refuse(format!("expected {usage}")),
                None => refuse("unknown command. HELP lists them"),
            },
        };
        self.history.touched.notify(1);
        outcome.unwrap_or_else(|Refused(why)| [format!("Refused: {why}.")].into())
    }
}

impl Command<'_> {
    /// A terminal or a mail program may have broken the invite into several `words`.
    fn accept(&mut self, words: &[&str]) -> Outcome {
        let (invite, name) = match (Invite::parse(&words.concat()), words) {
            (Err(_), [pieces @ .., name]) if !pieces.is_empty() => {
                (Invite::parse(&pieces.concat())?, Some(*name))
            }
            (whole, _) => (whole?, None),
        };
        if invite.expires_ms() < self.now_ms {
            let ago = span(self.now_ms.saturating_sub(invite.expires_ms()));
            return refuse(format!(
                "the invite expired {ago} ago, by this machine's clock. Ask for a new one"
            ));
        }
        match &invite.grant {
            Grant::Channel(grant) => self.accept_channel(grant, name),
            Grant::Contact { .. } => self.accept_contact(&invite, name),
        }
    }

    fn list(&self) -> Outcome {
        let (pairs, configured, mut lines) =
            (&self.chat.keys.pairs, self.keyring.configured(), Vec::new());
        for (name, keys, _) in self.keyring.keyed().filter(|(_, _, retired)| retired.is_none()) {
            let in_config = configured.keys(name).map(|it| it.fingerprint == keys.fingerprint);
            lines.push(match (is_channel(name), in_config) {
                (false, _) => {
                    format!("{name}: contact from the config, without receipts or forward secrecy")
                }
                (true, None) => format!("{name}: secret channel"),
                (true, Some(true)) => format!("{name}: secret channel from the config"),
                (true, Some(false)) => {
                    format!("{name}: secret channel, rotated since the config's secret")
                }
            });
        }
        for id in pairs.ids() {
            let pair = pairs.get(id)?;
            let mut text = match pair.standing {
                Standing::Invited { expires_ms, .. } => match expires_ms.checked_sub(self.now_ms) {
                    Some(left_ms) => format!("invited, with {} left to accept", span(left_ms)),
                    None => "invited, and the invite has expired".to_owned(),
                },
                Standing::Accepted { .. } => {
                    "accepted, and waiting for their node's answer".to_owned()
                }
                Standing::Ready => "invited contact, ready".to_owned(),
            };
            for (applies, remark) in [
                (!pair.gives_receipts(), ", your receipts are off"),
                (!pair.gets_receipts, ", their receipts are off"),
                (
                    configured.spelling(&pair.name).is_some(),
                    ", and hidden until the config's contact of that name is renamed",
                ),
            ] {
                text.push_str(if applies { remark } else { "" });
            }
            lines.push(format!("{}: {text}", pair.name));
        }
        lines.sort();
        if lines.is_empty() {
            lines.push("You have no contacts and no secret channels. INVITE makes one.".into());
        }
        Ok(KeyAnswer { lines, channel: None })
    }

    fn verify(&self, name: &str) -> Outcome {
        let code = match (self.keyring.keys(name), self.keyring.pair(name)) {
            (Some(keys), _) => verification::code(&keys.secret.public_key(), &keys.theirs),
            (None, Some(id)) => {
                let pair = self.chat.keys.pairs.get(id)?;
                let Some(theirs) = pair.theirs() else { return self.unknown(name) };
                verification::code(&pair.secret().public_key(), &theirs)
            }
            (None, None) => return self.unknown(name),
        };
        Ok([
            format!("The code for {name} is {code}"),
            "Compare it face to face, or in a call. If it differs, you do not have each other's keys.".into(),
        ]
        .into())
    }

    fn forget(&mut self, name: &str) -> Outcome {
        let (chat, pair) = (self.chat, self.chat.keys.pairs.named(name));
        if pair.is_none() && self.keyring.configured().keys(name).is_some() {
            return refuse(format!("{name} is in the config. Remove it there, and /quote REHASH"));
        }
        let Some(key) = pair.or(self.keyring.keys(name).map(|keys| keys.fingerprint)) else {
            return self.unknown(name);
        };
        let earlier = self.keyring.secrets_of(name).map(|(keys, _)| keys.fingerprint);
        let keys: Vec<_> = earlier.chain([key]).collect();
        let errands: Vec<_> = keys.iter().map(|&key| Errand::Secret(key).into()).collect();
        let cancelled = chat.delivery.cancel_under(self.user, &keys, &errands)?;
        if pair.is_some() {
            chat.remove_pair(self.state, key)?;
        } else {
            chat.discard_history(
                self.state,
                &Conversation { name: fold(name), fingerprint: Some(key) },
            )?;
            chat.store.commit(secrets::removing(name))?;
            chat.follow_keys(self.state, &self.keyring)?;
        }
        let mut lines = vec![format!(
            "Forgot {name}: its keys and its history are deleted. No other node is told."
        )];
        if cancelled > 0 {
            lines.push(format!(
                "Cancelled {} that may not have arrived.",
                count(cancelled, "message")
            ));
        }
        Ok(KeyAnswer { lines, channel: None })
    }
}
