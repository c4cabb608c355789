//! The commands for secret channels.

use darkirc_core::kvdb::Transaction;

use super::command::{Command, KeyAnswer, Outcome, Refused, refuse};
use crate::chat::composer::Errand;
use crate::chat::invite::{ChannelGrant, Invite, VALID_DAYS};
use crate::chat::keys::SecretKey;
use crate::chat::names::{fold, is_channel};
use crate::chat::secrets::{self, MAX_SECRETS, Secret};
use crate::chat::sending::{Sender, Typed};

impl Command<'_> {
    pub fn invite_to_channel(&mut self, name: &str) -> Outcome {
        let mut lines = Vec::new();
        let secret = match self.chat.secret_of(&self.keyring, name)? {
            Some(secret) => secret,
            None => {
                let secret = Secret::new(name, SecretKey::generate().to_bytes(), None);
                self.add_secret(&secret)?;
                lines.push(format!("{name} is now a secret channel here. A public one of that name is another, and is no longer shown."));
                secret
            }
        };
        let (name, word) = (secret.name.clone(), self.word_for(&secret));
        lines.push(format!(
            "Give each member this line, in private, within {VALID_DAYS} days. Whoever has it can read {name} until you ROTATE it:"
        ));
        lines.push(format!("/msg KeyServ ACCEPT {word}"));
        Ok(KeyAnswer { lines, channel: Some(name) })
    }

    pub fn accept_channel(&mut self, grant: &ChannelGrant, chosen: Option<&str>) -> Outcome {
        let (name, secret) = (chosen.unwrap_or(&grant.name), grant.secret);
        let fingerprint = secrets::fingerprint(secret);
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
            None => self.add_secret(&Secret::new(name, secret, None))?,
            Some(mut earlier) if chosen.is_some() => {
                // So that the user is told of what they have written in vain since.
                let rotated_ms = Some(grant.rotated_ms).filter(|&ms| ms > 0 && ms < self.now_ms);
                earlier.rotate(secret, rotated_ms.unwrap_or(self.now_ms));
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

    pub fn rotate(&mut self, channel: &str, names: &str) -> Outcome {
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

    pub fn export(&self, channel: &str) -> Outcome {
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

    fn pass_on(&mut self, secret: &Secret, name: &str) -> Result<(), Box<dyn std::error::Error>> {
        let (chat, channel) = (self.chat, secret.name.clone());
        let Some(id) = self.keyring.pair(name) else {
            // A contact of the config may run darkirc 0.5.1, and gets an ordinary message.
            let word = self.word_for(secret);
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
        let text = format!("new secret of {channel}");
        Ok(chat.submit_errand(
            self.user,
            name,
            text,
            Errand::Secret(secrets::fingerprint(secret.current)),
            chat.keys.pairs.receipts_for(id, 1),
        )?)
    }

    fn word_for(&self, secret: &Secret) -> String {
        let rotated_ms = secret.retired.first().map_or(0, |&(_, since_ms)| since_ms);
        Invite::to_channel(&secret.name, secret.current, rotated_ms, self.now_ms).word()
    }

    fn add_secret(&mut self, secret: &Secret) -> Result<(), Refused> {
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
        self.save(secret)
    }

    fn save(&mut self, secret: &Secret) -> Result<(), Refused> {
        self.chat.store.commit(secret.saving(Transaction::default()))?;
        Ok(self.chat.follow_keys(self.state, &self.keyring)?)
    }
}
