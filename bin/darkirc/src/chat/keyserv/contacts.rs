//! The commands for invited contacts.

use super::command::{Command, Outcome, Refused, refuse};
use crate::chat::invite::Invite;
use crate::chat::names::is_contact_name;
use crate::chat::pairs::{MAX_PAIRS, Pair, Standing};
use crate::delivery::span;

impl Command<'_> {
    pub fn invite_contact(&mut self, name: &str) -> Outcome {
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
                "Give {name} this line in private, with your name at its end. It works once, within {}:",
                span(expires_ms.saturating_sub(self.now_ms))
            ),
            format!("/msg KeyServ ACCEPT {word} <name>"),
        ]
        .into())
    }

    pub fn accept_contact(&mut self, invite: &Invite, name: Option<&str>) -> Outcome {
        for id in self.chat.keys.pairs.ids() {
            let pair = self.chat.keys.pairs.get(id)?;
            if pair.came_from(invite) && pair.is_inviter() {
                return refuse(format!(
                    "that is your own invite. It is for {} to accept",
                    pair.name
                ));
            } else if pair.came_from(invite) {
                return refuse(format!("you have already used that invite, for {}", pair.name));
            }
        }
        let Some(name) = name else {
            return refuse(
                "add the name by which you will know this person: ACCEPT <invite> <name>",
            );
        };
        self.add_pair(name, Pair::accept(name, self.user, invite))?;
        Ok([format!("Accepted. You will be told when the node of {name} has answered. You can write to them meanwhile.")].into())
    }

    pub fn receipts(&mut self, name: &str, switch: &str) -> Outcome {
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
}
