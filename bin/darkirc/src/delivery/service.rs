//! `DeliveryServ`: the commands and their replies.

use std::collections::BTreeSet;

use super::message::is_same_user;
use super::receipt::PATIENCE_DAYS;
use super::record::{Conversation, Record, Stage, State};
use super::selection::Selection;
use super::{Graph, Outbox, SubmitError, Undelivered, wording};

/// How many messages STATUS lists.
const MAX_LISTED: usize = 20;
/// The same for those that are only unconfirmed. On a small network that is all of them.
const MAX_UNCONFIRMED_LISTED: usize = 5;

/// How many messages a reply to `RETRY` or `CANCEL` names.
const MAX_NAMED: usize = 5;

const HELP: [&str; 9] = [
    "DeliveryServ follows your messages until they have reached the network.",
    "STATUS [which]: your messages that are not delivered, confirmed or received, and why",
    "RETRY <which>: send a failed message again, or a pending one now",
    "CANCEL <which>: stop sending a message, or dismiss one that has failed, and erase its text",
    "<which> is an id or the start of one, LAST, ALL, or a channel or contact for all that wait there",
    "HELP: this text",
    "\"Delivered\" means that a peer says it holds a message, not that anyone has read it.",
    "\"Confirmed\" means that it has reached a peer which your node never gave it to.",
    "\"Received\" means that the node of a contact whom you invited, or who invited you, has it.",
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
            ["status"] => self.status(graph, user, "all"),
            ["status", which] => self.status(graph, user, which),
            ["retry", which] => self.act(graph, user, Verb::Retry, which),
            ["cancel" | "dismiss", which] => self.act(graph, user, Verb::Cancel, which),
            ["status" | "retry" | "cancel" | "dismiss", ..] => Ok(vec![
                "Give one message id, or LAST, ALL, a channel or a contact. STATUS lists the ids."
                    .into(),
            ]),
            _ => Ok(vec!["Unknown command. Try STATUS, RETRY, CANCEL or HELP.".into()]),
        };
        replies.unwrap_or_else(|error| vec![format!("That did not work: {error}.")])
    }

    fn undelivered_of(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        selection: &Selection,
    ) -> Result<Vec<Undelivered>, SubmitError> {
        let mut entries = self.undelivered(graph)?;
        entries.retain(|it| {
            is_same_user(&it.message.user, user) && selection.includes(it.msgid, &it.target)
        });
        Ok(entries)
    }

    fn status(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        which: &str,
    ) -> Result<Vec<String>, SubmitError> {
        let selection = self.select(user, which)?;
        let entries = self.undelivered_of(graph, user, &selection)?;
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
        let unreceived = self.unreceived_of(user, &selection)?;
        match entries.len() {
            0 if !unreceived.is_empty() => {}
            0 => lines.push(self.none_waiting(graph, user, &selection)?),
            all if all > MAX_LISTED => lines.push(format!("... and {} more.", all - MAX_LISTED)),
            _ => {}
        }
        lines.extend(self.list_forecasts(graph, &entries));
        lines.extend(list_unreceived(&unreceived, wall_ms));
        if matches!(selection, Selection::All | Selection::Target(_)) {
            lines.extend(self.list_unconfirmed(graph, user, &selection)?);
        }
        Ok(lines)
    }

    fn list_forecasts(&self, graph: &mut dyn Graph, entries: &[Undelivered]) -> Vec<String> {
        let conversations: BTreeSet<_> =
            entries.iter().map(|it| Conversation::new(&it.message.user, &it.target)).collect();
        let describe = |conversation: &Conversation| {
            let forecast = self.forecast(graph.engine(), conversation)?;
            Some(wording::forecast(forecast, &format!("to go to {}", conversation.target)))
        };
        conversations.iter().take(MAX_LISTED).filter_map(describe).collect()
    }

    /// What to say of a selection that has no undelivered message.
    fn none_waiting(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        selection: &Selection,
    ) -> Result<String, SubmitError> {
        Ok(match selection {
            Selection::All => "None of your messages is waiting.".into(),
            Selection::Target(name) => format!("None of your messages to {name} is waiting."),
            Selection::One(msgid) => closed_or_unknown(self.find(graph, user, *msgid)?.as_ref()),
            Selection::Unknown => closed_or_unknown(None),
            Selection::Ambiguous(count) => {
                format!("The ids of {count} of your messages start like that. Give more of it.")
            }
        })
    }

    fn list_unconfirmed(
        &self,
        graph: &mut dyn Graph,
        user: &str,
        selection: &Selection,
    ) -> Result<Vec<String>, SubmitError> {
        let (newest, all) = self.unconfirmed_of(user, selection, MAX_UNCONFIRMED_LISTED)?;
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
        let selection = self.select(user, which)?;
        let entries = self.undelivered_of(graph, user, &selection)?;
        let unreceived: Vec<_> =
            self.unreceived_of(user, &selection)?.iter().map(|it| it.key.msgid).collect();
        let mut msgids: Vec<_> =
            unreceived.iter().copied().chain(entries.iter().map(|it| it.msgid)).collect();
        if verb == Verb::Cancel {
            // Newest first, or each would have those built on it made again.
            msgids.reverse();
        }
        let is_waiting = |it: &Record| {
            it.state().is_open()
                || it.state() == State::Failed
                || unreceived.binary_search(&it.key.msgid).is_ok()
        };
        let (mut done, mut has_left) = (Vec::new(), false);
        for msgid in msgids {
            let Some(record) = self.find(graph, user, msgid)?.filter(is_waiting) else {
                continue;
            };
            match verb {
                Verb::Retry => self.retry(graph, &record)?,
                Verb::Cancel => self.cancel(graph, &record)?,
            }
            has_left |= record.link().is_some() || record.first.is_some();
            done.push(record);
        }
        if done.is_empty() {
            let mut reply = self.none_waiting(graph, user, &selection)?;
            if let (Verb::Cancel, Selection::One(msgid)) = (verb, selection)
                && let Some(record) =
                    self.find(graph, user, msgid)?.filter(|it| it.kept_words().is_some())
            {
                self.cancel(graph, &record)?;
                reply.push_str(" It will not be sent again.");
            }
            return Ok(vec![reply]);
        }
        let messages = wording::count(done.len() as u64, "message");
        let outcome = match verb {
            Verb::Retry if graph.engine().status().peers == 0 => {
                format!(
                    "There is no peer, so nothing can be sent now. {messages} will wait for one."
                )
            }
            Verb::Retry => format!("Trying {messages} again."),
            Verb::Cancel if has_left => format!(
                "Cancelled {messages}. What has already reached a peer cannot be called back."
            ),
            Verb::Cancel => format!("Cancelled {messages}."),
        };
        Ok([vec![outcome], name(done)].concat())
    }
}

fn list_unreceived(records: &[Record], wall_ms: u64) -> Vec<String> {
    if records.is_empty() {
        return Vec::new();
    }
    let messages = wording::count(records.len() as u64, "message");
    let mut lines = vec![format!(
        "Waiting for the contact's receipt: {messages}. Each is sent again for {PATIENCE_DAYS} days."
    )];
    for record in records.iter().take(MAX_LISTED) {
        let (msgid, target) = (record.key.msgid, &record.conversation.target);
        let age = wording::span(wall_ms.saturating_sub(record.created_ms));
        let (quote, confirmed) =
            (wording::quote(record.text(), 0), yes_or_no(record.is_confirmed()));
        lines.push(format!(
            "{msgid} delivered to {target}, {age} old: {quote}, confirmed: {confirmed}, received: no"
        ));
    }
    lines
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

fn name(mut entries: Vec<Record>) -> Vec<String> {
    entries.sort_by_key(|record| record.key.msgid);
    let describe = |record: &Record| {
        let (msgid, target) = (record.key.msgid, &record.conversation.target);
        format!("{msgid} to {target}: {}", wording::quote(record.text(), 0))
    };
    let mut lines: Vec<_> = entries.iter().take(MAX_NAMED).map(describe).collect();
    if entries.len() > MAX_NAMED {
        lines.push(format!("... and {} more.", entries.len() - MAX_NAMED));
    }
    lines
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
    let confirmed = yes_or_no(record.is_confirmed());
    let received = if record.is_received() { ", received: yes" } else { "" };
    format!("{msgid} is delivered (held by {holders}), confirmed: {confirmed}{received}.")
}
