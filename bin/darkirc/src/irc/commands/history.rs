//! `CHATHISTORY`. It does not move the device's cursor.
//!
//! Every line has a time of its own, so a reference of either kind comes down to a time. A limit
//! counts lines, since clients take a page with fewer for the end of the history.

use std::ops::Range;

use darkirc_core::kvdb::StoreError;

use super::context::Context;
use super::lookup::{conversation, spelling};
use crate::chat::{Conversation, End, History, Page};
use crate::irc::limits::MAX_PAGE_LINES;
use crate::irc::line::Line;
use crate::irc::render::{Timed, Viewer, parse_msgid};
use crate::timestamp::{format_time, parse_timestamp};

/// How many messages are read at once.
const STEP: usize = 32;
/// A page ends early only after some 100,000 messages that the client is not to see.
const MAX_STEPS: usize = 3200;
/// Or once its multiline batches, which count as one line each, have this many in all. A page of
/// the announced size never does.
const MAX_BATCHED_LINES: usize = 9000;

/// A line, and the position of its message.
type Placed = (u64, Timed);

/// A standard reply's code and words.
struct Failure(&'static str, &'static str);

const BAD_REFERENCE: Failure =
    Failure("INVALID_PARAMS", "Expected timestamp=YYYY-MM-DDThh:mm:ss.sssZ or msgid=ID");

impl From<StoreError> for Failure {
    fn from(_: StoreError) -> Self {
        Self("MESSAGE_ERROR", "Cannot read the datastore")
    }
}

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
    let result = match line.param(count - 1).parse().map(|limit: usize| limit.min(MAX_PAGE_LINES)) {
        _ if line.params.len() < count => Err(Failure("NEED_MORE_PARAMS", "Missing parameters")),
        Err(_) => Err(Failure("INVALID_PARAMS", "Expected a number as the limit")),
        Ok(limit) if subcommand == "TARGETS" => targets(context, line, limit),
        Ok(limit) => messages(context, &subcommand, line, limit),
    };
    match result {
        Ok(lines) => context.response.lines.extend(lines),
        Err(Failure(code, why)) => {
            context.fail(&["CHATHISTORY", code, &subcommand, line.param(1)], why)
        }
    }
}

fn messages(
    context: &mut Context<'_>,
    subcommand: &str,
    line: &Line,
    limit: usize,
) -> Result<Vec<Line>, Failure> {
    let name = spelling(context, line.param(1));
    let conversation = conversation(context, &name)
        .ok_or(Failure("INVALID_TARGET", "No such channel or contact"))?;
    let (history, viewer) = (context.chat().history(), context.client.viewer());
    let pager = Pager { history, conversation, name: &name, viewer, now_ms: context.now_ms };
    let lines = match (subcommand, line.param(2)) {
        ("LATEST", "*") => pager.lines(0..u64::MAX, End::Newest, limit)?,
        ("BETWEEN", first) => match (pager.locate(first)?, pager.locate(line.param(3))?) {
            (Some(a), Some(b)) if a <= b => {
                pager.lines(a.saturating_add(1)..b, End::Oldest, limit)?
            }
            (Some(a), Some(b)) => pager.lines(b + 1..a, End::Newest, limit)?,
            _ => Vec::new(),
        },
        (_, reference) => match (subcommand, pager.locate(reference)?) {
            (_, None) => Vec::new(),
            ("LATEST", Some(at)) => {
                pager.lines(at.saturating_add(1)..u64::MAX, End::Newest, limit)?
            }
            ("AFTER", Some(at)) => {
                pager.lines(at.saturating_add(1)..u64::MAX, End::Oldest, limit)?
            }
            ("BEFORE", Some(at)) => pager.lines(0..at, End::Newest, limit)?,
            (_, Some(at)) => pager.around(at, limit)?,
        },
    };
    let lines = lines.into_iter().flat_map(|timed| timed.lines).collect();
    Ok(context.client.batch(&["chathistory", &name], lines))
}

/// Reads one conversation for one client.
struct Pager<'a> {
    history: &'a History,
    conversation: Conversation,
    name: &'a str,
    viewer: Viewer<'a>,
    now_ms: u64,
}

impl Pager<'_> {
    /// The time that a reference stands for, unless it names a message that was never here.
    fn locate(&self, reference: &str) -> Result<Option<u64>, Failure> {
        let Some(tag) = reference.strip_prefix("msgid=") else {
            let time_ms = parse_timestamp(reference).ok_or(BAD_REFERENCE)?;
            return Ok(Some(self.history.mended_time(&self.conversation, time_ms)?));
        };
        let Some((id, offset)) = parse_msgid(tag) else { return Ok(None) };
        let time_ms = self.history.anchor_ms(&self.conversation, id)?;
        Ok(time_ms.map(|time_ms| time_ms.saturating_add_signed(offset)))
    }

    /// Up to `limit` of the lines with these times, from one end.
    fn lines(&self, times: Range<u64>, from: End, limit: usize) -> Result<Vec<Timed>, StoreError> {
        let (mut all, covered) = self.read(&times, from, limit)?;
        let low = all.partition_point(|(_, timed)| timed.time_ms < times.start);
        let high = all.partition_point(|(_, timed)| timed.time_ms < times.end).max(low);
        let chosen = match from {
            End::Oldest => low..high.min(low + limit),
            End::Newest => low.max(high.saturating_sub(limit))..high,
        };
        let last_before = chosen.start.checked_sub(1).and_then(|place| all.get(place));
        let first_whole = last_before.map_or(covered.start, |(position, _)| position + 1);
        let first_after = all.get(chosen.end).map_or(covered.end, |(position, _)| *position);
        self.history.note_fetched(&self.conversation, first_whole..first_after)?;
        Ok(all.drain(chosen).map(|(_, timed)| timed).collect())
    }

    /// At least those lines, and the positions that were looked
    /// at. A message may have many lines, or none for this client.
    fn read(
        &self,
        times: &Range<u64>,
        from: End,
        limit: usize,
    ) -> Result<(Vec<Placed>, Range<u64>), StoreError> {
        // The messages on either side may have some of their lines within.
        let start = self.history.position_at(&self.conversation, times.start)?.saturating_sub(1);
        let end = self.history.position_at(&self.conversation, times.end.saturating_add(1))?;
        let (mut left, mut all, mut within) = (start..end, Vec::new(), 0);
        let (mut covered, mut lines_read) = (None::<Range<u64>>, 0);
        for _ in 0..MAX_STEPS {
            let Page { messages, covered: seen, .. } =
                self.history.page(&self.conversation, left.clone(), from, STEP)?;
            for message in &messages {
                let notice = message
                    .begins_misdated_run
                    .then(|| self.viewer.late_notice(message, self.name, self.now_ms));
                for timed in notice.into_iter().chain(self.viewer.timed_lines(message, self.name)) {
                    within += usize::from(times.contains(&timed.time_ms));
                    lines_read += timed.lines.len();
                    all.push((message.position, timed));
                }
            }
            if seen.is_empty() {
                break;
            }
            left = if from == End::Oldest { seen.end..left.end } else { left.start..seen.start };
            let before = covered.unwrap_or(seen.clone());
            covered = Some(before.start.min(seen.start)..before.end.max(seen.end));
            if within >= limit || lines_read >= MAX_BATCHED_LINES {
                break;
            }
        }
        all.sort_by_key(|(position, _)| *position);
        Ok((all, covered.unwrap_or_default()))
    }

    /// Half from each side, or more from one if the other has too few.
    fn around(&self, time_ms: u64, limit: usize) -> Result<Vec<Timed>, StoreError> {
        let before = self.lines(0..time_ms, End::Newest, limit / 2)?.len();
        let after = self.lines(time_ms..u64::MAX, End::Oldest, limit - before)?;
        let mut lines = self.lines(0..time_ms, End::Newest, limit - after.len())?;
        lines.extend(after);
        Ok(lines)
    }
}

fn targets(context: &mut Context<'_>, line: &Line, limit: usize) -> Result<Vec<Line>, Failure> {
    let (a, b) =
        parse_timestamp(line.param(1)).zip(parse_timestamp(line.param(2))).ok_or(BAD_REFERENCE)?;
    let is_between = |time_ms: u64| a.min(b) < time_ms && time_ms < a.max(b);
    let mut active = Vec::new();
    for follow in context.client.feed.follows.values() {
        let page =
            context.chat().history().page(&follow.conversation, 0..u64::MAX, End::Newest, 1)?;
        // A late message is news to a client that was away when it came, whenever it was written.
        let news =
            page.messages.first().filter(|it| is_between(it.time_ms) || is_between(it.arrived_ms));
        active.extend(news.map(|message| (message.time_ms, &follow.name)));
    }
    active.sort();
    let skipped = if a > b { active.len().saturating_sub(limit) } else { 0 };
    let describe = |(ms, name): (u64, &String)| {
        context.client.server_line("CHATHISTORY", &["TARGETS", name, &format_time(ms)])
    };
    let lines = active.into_iter().skip(skipped).take(limit).map(describe).collect();
    Ok(context.client.batch(&["draft/chathistory-targets"], lines))
}
