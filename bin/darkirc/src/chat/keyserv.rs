//! `KeyServ`: the commands that make, take and end private conversations, and their replies.

use darkirc_core::kvdb::{StoreError, Transaction};

use super::composer::Errand;
use super::history::State;
use super::invite::{Grant, Invite, VALID_DAYS, WordError};
use super::keyring::{Conversation, Keyring};
use super::keys::SecretKey;
use super::names::{fold, is_channel, is_contact_name};
use super::pairs::{MAX_PAIRS, NewSecret, Pair, Standing};
use super::secrets::{self, MAX_SECRETS, Secret};
use super::sending::{Sender, Typed};
use super::service::Chat;
use super::verification;
use crate::delivery::span;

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

/// What `KeyServ` has to say to a command.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct KeyAnswer {
    /// They may hold secrets.
    pub lines: Vec<String>,
    /// A channel that the user is now to be in.
    pub channel: Option<String>,
}

impl<const N: usize> From<[String; N]> for KeyAnswer {
    fn from(lines: [String; N]) -> Self {
        Self { lines: lines.into(), channel: None }
    }
}

/// Why a command changed nothing.
struct Refused(String);

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        Self(format!("the datastore failed: {error}"))
    }
}

impl From<WordError> for Refused {
    fn from(error: WordError) -> Self {
        Self(error.to_string())
    }
}

type Outcome = Result<KeyAnswer, Refused>;

fn refuse<T>(why: impl Into<String>) -> Result<T, Refused> {
    Err(Refused(why.into()))
}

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
            ("ACCEPT", [word]) => command.accept(word, None),
            ("ACCEPT", [word, name]) => command.accept(word, Some(name)),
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

struct Command<'a> {
    chat: &'a Chat,
    state: &'a mut State,
    keyring: Keyring,
    user: &'a str,
    now_ms: u64,
}

impl Command<'_> {
    fn invite_contact(&mut self, name: &str) -> Outcome {
        let pairs = &self.chat.keys.pairs;
        let mut pair = None;
        if let Some(id) = pairs.named(name) {
            let earlier = pairs.get(id)?;
            match earlier.standing {
                Standing::Invited { expires_ms, .. } if expires_ms > self.now_ms => {
                    pair = Some(earlier)
                }
                Standing::Invited { .. } => self.chat.remove_pair(self.state, id)?,
                _ => {}
            }
        }
        let pair = match pair {
            Some(pair) => pair,
            None => self.add_pair(name, Pair::invite(name, self.user, self.now_ms))?,
        };
        let Standing::Invited { word, expires_ms } = pair.standing else {
            return refuse("it has been accepted");
        };
        Ok([
            format!(
                "Give {name} this line, in private. It works once, within {}:",
                span(expires_ms.saturating_sub(self.now_ms))
            ),
            format!("/msg KeyServ ACCEPT {word} <their name for you>"),
        ]
        .into())
    }

    fn add_pair(&mut self, name: &str, pair: Option<Pair>) -> Result<Pair, Refused> {
        let pairs = &self.chat.keys.pairs;
        // An invite in the place of a name would be shown wherever the name is.
        if !is_contact_name(name) {
            return refuse("a contact's name must work as a nick, and not be a service's");
        } else if pairs.named(name).is_some() || self.keyring.spelling(name).is_some() {
            return refuse(format!(
                "you have a contact called {name}. Choose another name, or FORGET that one"
            ));
        } else if pairs.ids().len() >= MAX_PAIRS {
            return refuse(format!("you have {MAX_PAIRS} invited contacts. FORGET one"));
        }
        let Some(pair) = pair else { return refuse("the invite's keys are unusable") };
        self.state.schedule.stir(pairs.add(&pair)?, 0);
        self.chat.follow_keys(self.state, &self.keyring)?;
        Ok(pair)
    }

    fn invite_to_channel(&mut self, name: &str) -> Outcome {
        let mut lines = Vec::new();
        let secret = match self.keyring.keys(name) {
            Some(keys) => keys.secret.to_bytes(),
            None => {
                let secret = SecretKey::generate().to_bytes();
                self.add_secret(Secret::new(name, secret, None))?;
                lines.push(format!("{name} is now a secret channel here. A public one of that name is another, and is no longer shown."));
                secret
            }
        };
        let name = self.keyring.spelling(name).unwrap_or(name).to_owned();
        let word = Invite::new(Grant::Channel { name: name.clone(), secret }, self.now_ms).word();
        lines.push(format!(
            "Give each member this line, in private, within {VALID_DAYS} days. Whoever has it can read {name} until you ROTATE it:"
        ));
        lines.push(format!("/msg KeyServ ACCEPT {word}"));
        Ok(KeyAnswer { lines, channel: Some(name) })
    }

    fn add_secret(&mut self, secret: Secret) -> Result<(), Refused> {
        if !is_channel(&secret.name) {
            return refuse("a channel's name is # and 1 to 23 ASCII characters");
        } else if (self.chat.guards.has_secret_on_disk)(&secret.name) {
            return refuse(format!(
                "the config file gives {} a secret that is not loaded yet. /quote REHASH first",
                secret.name
            ));
        } else if secrets::load(&self.chat.store)?.len() >= MAX_SECRETS {
            return refuse(format!("you have {MAX_SECRETS} secret channels. FORGET one"));
        }
        self.save(&secret)
    }

    fn save(&mut self, secret: &Secret) -> Result<(), Refused> {
        self.chat.store.commit(secret.saving(Transaction::default()))?;
        Ok(self.chat.follow_keys(self.state, &self.keyring)?)
    }

    fn accept(&mut self, word: &str, name: Option<&str>) -> Outcome {
        let invite = Invite::parse(word)?;
        if invite.expires_ms() < self.now_ms {
            let ago = span(self.now_ms.saturating_sub(invite.expires_ms()));
            return refuse(format!(
                "the invite expired {ago} ago, by this machine's clock. Ask for a new one"
            ));
        }
        if let Grant::Channel { name: given, secret } = &invite.grant {
            return self.accept_channel(given, name, *secret);
        }
        for id in self.chat.keys.pairs.ids() {
            let pair = self.chat.keys.pairs.get(id)?;
            if pair.came_from(&invite) && pair.is_inviter() {
                return refuse(format!(
                    "that is your own invite. It is for {} to accept",
                    pair.name
                ));
            } else if pair.came_from(&invite) {
                return refuse(format!("you have already used that invite, for {}", pair.name));
            }
        }
        let Some(name) = name else {
            return refuse(
                "add the name by which you will know this person: ACCEPT <invite> <name>",
            );
        };
        self.add_pair(name, Pair::accept(name, self.user, &invite))?;
        Ok([format!("Accepted. You will be told when the node of {name} has answered. What you write until then waits for it.")].into())
    }

    fn accept_channel(&mut self, given: &str, chosen: Option<&str>, secret: [u8; 32]) -> Outcome {
        let (name, fingerprint) = (chosen.unwrap_or(given), secrets::fingerprint(secret));
        let known = self.keyring.keyed().find(|(_, keys, _)| keys.fingerprint == fingerprint);
        match known.map(|(holder, _, retired)| (holder.to_owned(), retired)) {
            Some((holder, Some(_))) => {
                return refuse(format!(
                    "the invite has an old secret of {holder}, which has been rotated since"
                ));
            }
            Some((holder, None)) => {
                let lines = vec![format!("You have that channel's secret already, as {holder}.")];
                return Ok(KeyAnswer { lines, channel: Some(holder) });
            }
            None => {}
        }
        match self.chat.secret_of(&self.keyring, name)? {
            None => self.add_secret(Secret::new(name, secret, None))?,
            Some(mut earlier) if chosen.is_some() => {
                earlier.rotate(secret, self.now_ms);
                self.save(&earlier)?;
            }
            Some(_) => {
                return refuse(format!(
                    "{name} has another secret here. To replace that, ACCEPT <invite> {name}. To keep both, give another name"
                ));
            }
        }
        Ok(KeyAnswer {
            lines: vec![format!("You have the secret of {name}.")],
            channel: Some(name.to_owned()),
        })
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
                (!pair.gives_receipts, ", your receipts are off"),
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

    fn receipts(&mut self, name: &str, switch: &str) -> Outcome {
        let is_on = match switch.to_ascii_uppercase().as_str() {
            "ON" => true,
            "OFF" => false,
            _ => return refuse("expected RECEIPTS <name> ON, or OFF"),
        };
        let Some(id) = self.chat.keys.pairs.named(name) else {
            return refuse("only an invited contact has receipts. LIST shows them");
        };
        self.chat.keys.pairs.edit(id, |pair| pair.switch_receipts(is_on, self.now_ms))?;
        self.state.schedule.stir(id, 0);
        Ok([match is_on {
            true => format!("{name} gets receipts."),
            false => format!(
                "{name} gets no receipts, and is told so. If your node is off for over a day, it will miss their messages."
            ),
        }]
        .into())
    }

    fn rotate(&mut self, channel: &str, names: &str) -> Outcome {
        let Some(mut secret) = self.chat.secret_of(&self.keyring, channel)? else {
            return refuse("only a secret channel can be rotated. LIST shows them");
        };
        let mut members: Vec<_> =
            names.split(',').filter(|name| !name.is_empty()).map(fold).collect();
        members.sort();
        members.dedup();
        if let Some(name) =
            members.iter().find(|it| is_channel(it) || self.keyring.spelling(it).is_none())
        {
            return self.unknown(name);
        }
        secret.rotate(SecretKey::generate().to_bytes(), self.now_ms);
        self.save(&secret)?;
        let channel = &secret.name;
        let mut lines = vec![format!(
            "{channel} has a new secret, and keeps its history. Other members need a new invite: INVITE {channel}"
        )];
        for name in &members {
            lines.push(match self.pass_on(&secret, name) {
                Ok(()) => format!("The new secret is on its way to {name}."),
                Err(why) => format!("The new secret could not be sent to {name}: {why}."),
            });
        }
        Ok(KeyAnswer { lines, channel: None })
    }

    fn pass_on(&mut self, secret: &Secret, name: &str) -> Result<(), Box<dyn std::error::Error>> {
        let (chat, channel) = (self.chat, secret.name.clone());
        let Some(id) = self.keyring.pair(name) else {
            // A contact of the config may run darkirc 0.5.1, and gets an ordinary message.
            let word = Invite::new(
                Grant::Channel { name: channel.clone(), secret: secret.current },
                self.now_ms,
            )
            .word();
            let key = SecretKey::from_bytes(secret.current).to_base58();
            let text = format!(
                "{channel} has a new secret. Use it with /msg KeyServ ACCEPT {word} {channel} or, on darkirc 0.5.1, set secret = \"{}\"",
                *key
            );
            let line = Typed { target: name, text: &text, ..Typed::default() };
            return Ok(chat
                .accept_in(self.state, &Sender::new(self.user, "anon"), &line)
                .map(drop)?);
        };
        let replaces = secret.retired.iter().map(|&(old, _)| secrets::fingerprint(old)).collect();
        let text = format!("new secret of {channel}");
        let new = NewSecret { channel, secret: secret.current, rotated_ms: self.now_ms, replaces };
        Ok(chat.submit_errand(
            self.user,
            name,
            text,
            Errand::Secret(new),
            chat.keys.pairs.receipts_for(id, 1),
        )?)
    }

    fn export(&self, channel: &str) -> Outcome {
        let Some(keys) = self.keyring.keys(channel).filter(|_| is_channel(channel)) else {
            return refuse("only a secret channel can be exported. LIST shows them");
        };
        let name = self.keyring.spelling(channel).unwrap_or(channel);
        Ok([
            format!("Give these two lines in private. Whoever has them can read {name} until you ROTATE it:"),
            format!("[channel.{name:?}]"),
            format!("secret = \"{}\"", *keys.secret.to_base58()),
        ]
        .into())
    }

    fn forget(&mut self, name: &str) -> Outcome {
        if let Some(id) = self.chat.keys.pairs.named(name) {
            self.chat.remove_pair(self.state, id)?;
        } else if self.keyring.configured().keys(name).is_some() {
            return refuse(format!("{name} is in the config. Remove it there, and /quote REHASH"));
        } else if let Some(keys) = self.keyring.keys(name) {
            let conversation =
                Conversation { name: fold(name), fingerprint: Some(keys.fingerprint) };
            self.chat.discard_history(self.state, &conversation)?;
            self.chat.store.commit(secrets::removing(name))?;
            self.chat.follow_keys(self.state, &self.keyring)?;
        } else {
            return self.unknown(name);
        }
        Ok([format!("Forgot {name}: its keys and its history are deleted. Nobody else is told.")]
            .into())
    }

    fn unknown(&self, name: &str) -> Outcome {
        match self.chat.keys.pairs.named(name) {
            Some(_) => refuse(format!("{name} has not accepted your invite yet")),
            None if is_channel(name) || is_contact_name(name) => refuse(format!(
                "{name} is none of your contacts or secret channels. LIST shows them"
            )),
            None => refuse("that is no name of a contact or a channel"),
        }
    }
}
