//! `CHATHISTORY` and `MARKREAD`. Neither moves the cursor of what a user has been shown.

use std::ops::Range;

use super::{Context, channels};
use crate::chat::Conversation;
use crate::irc::Line;
use crate::irc::caps::Cap;
use crate::irc::index::Entry;
use crate::irc::said::{format_time, parse_timestamp};

pub(super) const MAX_MESSAGES: usize = 1000;

/// A standard reply's code and words.
type Failure = (&'static str, &'static str);

const BAD_REFERENCE: Failure =
    ("INVALID_PARAMS", "Expected timestamp=YYYY-MM-DDThh:mm:ss.sssZ or msgid=ID");

pub(super) fn chathistory(context: &mut Context<'_>, line: &Line) {
    let subcommand = line.param(0).to_ascii_uppercase();
    let count = match subcommand.as_str() {
        "LATEST" | "BEFORE" | "AFTER" | "AROUND" | "TARGETS" => 4,
        "BETWEEN" => 5,
        "" => return context.fail(&["CHATHISTORY", "NEED_MORE_PARAMS"], "Missing parameters"),
        _ => {
            return context
                .fail(&["CHATHISTORY", "UNKNOWN_COMMAND", &subcommand], "Unknown subcommand");
        }
    };
    let result = match line.param(count - 1).parse().map(|limit: usize| limit.min(MAX_MESSAGES)) {
        _ if line.params.len() < count => Err(("NEED_MORE_PARAMS", "Missing parameters")),
        Err(_) => Err(("INVALID_PARAMS", "Expected a number as the limit")),
        Ok(limit) if subcommand == "TARGETS" => targets(context, line, limit),
        Ok(limit) => messages(context, &subcommand, line, limit),
    };
    match result {
        Ok(lines) => context.response.lines.extend(lines),
        Err((code, why)) => context.fail(&["CHATHISTORY", code, &subcommand, line.param(1)], why),
    }
}

fn messages(
    context: &mut Context<'_>,
    subcommand: &str,
    line: &Line,
    limit: usize,
) -> Result<Vec<Line>, Failure> {
    let (history, name) = (&context.hub.history, channels::spelling(context, line.param(1)));
    let conversation = history
        .keyring
        .conversation(&name)
        .ok_or(("INVALID_TARGET", "No such channel or contact"))?;
    let sort_key = |entry: &Entry| (entry.time_ms, entry.order);
    let mut entries = history.index.after(&conversation, 0).to_vec();
    entries.sort_by_key(sort_key);

    // The entries that a reference stands for, or `None` for a message that is not here.
    let locate = |reference: &str| -> Result<_, Failure> {
        let (low, high) =
            match reference.strip_prefix("msgid=").map(|id| history.find(&conversation, id)) {
                Some(None) => return Ok(None),
                Some(Some(entry)) => (sort_key(&entry), sort_key(&entry)),
                None => parse_timestamp(reference)
                    .map(|ms| ((ms, 0), (ms, u64::MAX)))
                    .ok_or(BAD_REFERENCE)?,
            };
        let start = entries.partition_point(|entry| sort_key(entry) < low);
        Ok(Some(start..entries.partition_point(|entry| sort_key(entry) <= high)))
    };
    let first = if subcommand == "LATEST" && line.param(2) == "*" {
        Some(0..0)
    } else {
        locate(line.param(2))?
    };
    let second = if subcommand == "BETWEEN" { locate(line.param(3))? } else { Some(0..0) };
    let chosen =
        first.zip(second).map_or(0..0, |(a, b)| select(subcommand, a, b, entries.len(), limit));

    let mut lines = Vec::new();
    for entry in entries.get(chosen).unwrap_or_default() {
        let said = history
            .load(&conversation, entry)
            .map_err(|_| ("MESSAGE_ERROR", "Cannot read the datastore"))?;
        lines.extend(said.iter().flat_map(|said| said.lines(&name, context.client)));
    }
    Ok(context.client.batch(&["chathistory", &name], lines))
}

/// Which of `len` entries in order of time answer a request with the references `a` and `b`.
fn select(
    subcommand: &str,
    a: Range<usize>,
    b: Range<usize>,
    len: usize,
    limit: usize,
) -> Range<usize> {
    let earliest = |range: Range<usize>| range.start..range.end.min(range.start + limit);
    let latest = |range: Range<usize>| range.start.max(range.end.saturating_sub(limit))..range.end;
    match subcommand {
        "LATEST" => latest(a.end..len),
        "BEFORE" => latest(0..a.start),
        "AFTER" => earliest(a.end..len),
        "AROUND" => latest(0..earliest(a.start.saturating_sub(limit / 2)..len).end),
        _ if (a.start, a.end) <= (b.start, b.end) => earliest(a.end..b.start),
        _ => latest(b.end..a.start),
    }
}

fn targets(context: &mut Context<'_>, line: &Line, limit: usize) -> Result<Vec<Line>, Failure> {
    let (a, b) =
        parse_timestamp(line.param(1)).zip(parse_timestamp(line.param(2))).ok_or(BAD_REFERENCE)?;
    let mut active = Vec::new();
    for follow in context.client.feed.follows.values() {
        let times = context
            .hub
            .history
            .index
            .after(&follow.conversation, 0)
            .iter()
            .map(|entry| entry.time_ms);
        active.extend(
            times.max().filter(|&ms| a.min(b) < ms && ms < a.max(b)).map(|ms| (ms, &follow.name)),
        );
    }
    active.sort();
    let skipped = if a > b { active.len().saturating_sub(limit) } else { 0 };
    let describe = |(ms, name): (u64, &String)| {
        Line::from_server("CHATHISTORY", &["TARGETS", name, &format_time(ms)])
    };
    let lines = active.into_iter().skip(skipped).take(limit).map(describe).collect();
    Ok(context.client.batch(&["draft/chathistory-targets"], lines))
}

pub(super) fn read_marker(context: &Context<'_>, name: &str, conversation: &Conversation) -> Line {
    let time = context.hub.history.marks.read_until(&context.client.user, conversation);
    let time = time.map_or("*".to_owned(), |ms| format!("timestamp={}", format_time(ms)));
    Line::from_server("MARKREAD", &[name, &time])
}

pub(super) fn markread(context: &mut Context<'_>, line: &Line) {
    if line.params.is_empty() {
        return context.fail(&["MARKREAD", "NEED_MORE_PARAMS"], "Missing parameters");
    }
    let name = channels::spelling(context, line.param(0));
    let service = context
        .server
        .service(&name)
        .map(|s| Conversation { name: s.name().into(), fingerprint: None });
    let Some(conversation) = context.hub.history.keyring.conversation(&name).or(service) else {
        return context.fail(&["MARKREAD", "INVALID_PARAMS", &name], "No such channel or contact");
    };
    let (marks, user) = (&context.hub.history.marks, context.client.user.as_str());
    let moved = match line.params.get(1).map(|param| parse_timestamp(param)) {
        Some(None) => {
            return context.fail(&["MARKREAD", "INVALID_PARAMS", &name], "Invalid timestamp");
        }
        asked => asked.flatten().filter(|&ms| Some(ms) > marks.read_until(user, &conversation)),
    };
    if let Some(Err(why)) = moved.map(|ms| marks.set_read_until(user, &conversation, ms)) {
        return context.fail(&["MARKREAD", "INTERNAL_ERROR", &name], &why.to_string());
    }
    let marker = read_marker(context, &name, &conversation);
    for other in context.hub.present_mut().filter(|_| moved.is_some()) {
        if other.user == user && other.caps.has(Cap::ReadMarker) {
            other.announce([marker.clone()], context.now_ms);
        }
    }
    context.reply(marker);
}

#[cfg(test)]
mod tests {
    use super::select;

    #[test]
    fn references_are_excluded_and_the_limit_keeps_the_nearest() {
        let of_ten = |subcommand, a, b| select(subcommand, a, b, 10, 3);
        assert_eq!(of_ten("LATEST", 0..0, 0..0), 7..10);
        assert_eq!(of_ten("LATEST", 7..8, 0..0), 8..10);
        assert_eq!(of_ten("BEFORE", 5..6, 0..0), 2..5);
        assert_eq!(of_ten("AFTER", 5..6, 0..0), 6..9);
        assert_eq!(of_ten("AROUND", 5..6, 0..0), 4..7);
        assert_eq!(of_ten("AROUND", 9..10, 0..0), 7..10);
        assert_eq!(of_ten("BETWEEN", 1..2, 8..9), 2..5);
        assert_eq!(of_ten("BETWEEN", 8..9, 1..2), 5..8);
    }
}
