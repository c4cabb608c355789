//! `DeliveryServ`: the commands and their replies.

use super::message::is_same_user;
use super::record::{Record, Stage, State};
use super::{Graph, MsgId, Outbox, SubmitError, Undelivered, wording};

/// How many messages STATUS lists.
const MAX_LISTED: usize = 20;
/// The same for those that are only unconfirmed. On a small network that is all of them.
const MAX_UNCONFIRMED_LISTED: usize = 5;

const HELP: [&str; 7] = [
    "DeliveryServ follows your messages until they have reached the network.",
    "STATUS [id]: your messages that are not delivered or not confirmed, and why",
    "RETRY <id|ALL>: send a failed message again, or a pending one now",
    "CANCEL <id|ALL>: stop sending a message, or dismiss one that has failed, and erase its text",
    "HELP: this text",
    "\"Delivered\" means that a peer says it holds a message, not that anyone has read it.",
    "\"Confirmed\" means that it has reached a peer which your node never gave it to.",
];

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Retry,
    Cancel,
}

impl Outbox {
    /// Carries out a line that `user` sent to `DeliveryServ`, and returns the replies.
    pub fn service(&mut self, graph: &mut dyn Graph, user: &str, line: &str) -> Vec<String> {
        let line = line.to_ascii_lowercase();
        let replies = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] | ["help", ..] => Ok(HELP.map(String::from).into()),
            ["status"] => self.status(graph, user, None),
            ["status", id] => self.status(graph, user, Some(id)),
            ["retry", which] => self.act(graph, user, Verb::Retry, which),
            ["cancel" | "dismiss", which] => self.act(graph, user, Verb::Cancel, which),
            ["retry" | "cancel" | "dismiss", ..] => {
                Ok(vec!["Give one message id, or ALL. STATUS lists the ids.".into()])
            }
            _ => Ok(vec!["Unknown command. Try STATUS, RETRY, CANCEL or HELP.".into()]),
        };
        replies.unwrap_or_else(|error| vec![format!("That did not work: {error}.")])
    }

    fn undelivered_of(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
    ) -> Result<Vec<Undelivered>, SubmitError> {
        Ok(self
            .undelivered(graph)?
            .into_iter()
            .filter(|entry| is_same_user(&entry.message.user, user))
            .collect())
    }

    fn named(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        id: &str,
    ) -> Result<Option<Record>, SubmitError> {
        let Some(msgid) = self.resolve(id)? else { return Ok(None) };
        Ok(self.find(graph, user, msgid)?)
    }

    fn status(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        id: Option<&str>,
    ) -> Result<Vec<String>, SubmitError> {
        let mut entries = self.undelivered_of(graph, user)?;
        if let Some(id) = id {
            let asked = self.resolve(id)?;
            entries.retain(|entry| Some(entry.msgid) == asked);
        }
        let wall_ms = graph.engine().now().wall_ms;
        let describe =
            |Undelivered { msgid, target, state, reason, created_ms, message }: &Undelivered| {
                let (quote, age) = (
                    wording::quote(&message.text, 0),
                    wording::span(wall_ms.saturating_sub(*created_ms)),
                );
                format!(
                    "{msgid} {} to {target}, {age} old: {quote} ({reason}), confirmed: no",
                    state.name()
                )
            };
        let mut lines: Vec<_> = entries.iter().take(MAX_LISTED).map(describe).collect();
        match (id, entries.len()) {
            (Some(id), 0) => lines.push(closed_or_unknown(self.named(graph, user, id)?.as_ref())),
            (None, 0) => lines.push("None of your messages is waiting.".into()),
            (_, all) if all > MAX_LISTED => {
                lines.push(format!("... and {} more.", all - MAX_LISTED))
            }
            _ => {}
        }
        if id.is_none() {
            lines.extend(self.list_unconfirmed(graph, user)?);
        }
        Ok(lines)
    }

    fn list_unconfirmed(
        &self,
        graph: &mut dyn Graph,
        user: &str,
    ) -> Result<Vec<String>, SubmitError> {
        let (newest, all) = self.unconfirmed_of(user, MAX_UNCONFIRMED_LISTED)?;
        if all == 0 {
            return Ok(Vec::new());
        }
        let engine = graph.engine();
        let (messages, why) =
            (wording::count(all as u64, "message"), wording::doubt(self.doubt(engine)));
        let mut lines =
            vec![format!("Delivered and not confirmed: {messages} ({why}). The latest:")];
        for record in newest {
            let age = wording::span(engine.now().wall_ms.saturating_sub(record.created_ms));
            let (msgid, target) = (record.key.msgid, &record.conversation.target);
            let quote = wording::quote(record.text(), 0);
            lines.push(format!("{msgid} delivered to {target}, {age} old: {quote}, confirmed: no"));
        }
        Ok(lines)
    }

    fn act(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        verb: Verb,
        which: &str,
    ) -> Result<Vec<String>, SubmitError> {
        let is_undelivered =
            |record: &Record| record.state().is_open() || record.state() == State::Failed;
        let mut msgids: Vec<MsgId> = match which {
            "all" => self.undelivered_of(graph, user)?.iter().map(|entry| entry.msgid).collect(),
            id => match self.named(graph, user, id)? {
                Some(record) if is_undelivered(&record) => vec![record.key.msgid],
                Some(record) if verb == Verb::Cancel && record.words().is_some() => {
                    self.cancel(graph, &record)?;
                    let reply = closed_or_unknown(Some(&record));
                    return Ok(vec![format!("{reply} It will not be sent again.")]);
                }
                other => return Ok(vec![closed_or_unknown(other.as_ref())]),
            },
        };
        if verb == Verb::Cancel {
            // Newest first, or each would have those built on it made again.
            msgids.reverse();
        }
        let (mut done, mut has_left) = (0, false);
        for msgid in msgids {
            let Some(record) = self.find(graph, user, msgid)?.filter(is_undelivered) else {
                continue;
            };
            match verb {
                Verb::Retry => self.retry(graph, &record)?,
                Verb::Cancel => self.cancel(graph, &record)?,
            }
            done += 1;
            has_left |= record.link().is_some() || record.first.is_some();
        }
        let messages = wording::count(done, "message");
        Ok(vec![match verb {
            Verb::Retry => format!("Trying {messages} again."),
            Verb::Cancel if has_left => format!(
                "Cancelled {messages}. What has already reached a peer cannot be called back."
            ),
            Verb::Cancel => format!("Cancelled {messages}."),
        }])
    }
}

fn closed_or_unknown(record: Option<&Record>) -> String {
    let Some(record) = record else {
        return "You have no message with that id. STATUS lists the ids.".into();
    };
    let msgid = record.key.msgid;
    if let Stage::Cancelled { .. } = record.stage {
        return format!("{msgid} was cancelled.");
    }
    let holders = wording::count(record.holders.max(1).into(), "peer");
    let confirmed = if record.is_confirmed() { "yes" } else { "no" };
    format!("{msgid} is delivered (held by {holders}), confirmed: {confirmed}.")
}
