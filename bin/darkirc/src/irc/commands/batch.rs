//! `BATCH`, with which a client sends a message of several lines. It leaves whole or not at all.

use super::context::Context;
use super::messages;
use crate::irc::caps::Cap;
use crate::irc::line::Line;
use crate::irc::multiline::{BATCH_TYPE, Fault, Multiline};

pub(super) fn batch(context: &mut Context<'_>, line: &Line) {
    if line.param(0).starts_with('+') { open(context, line) } else { close(context, line) }
}

fn open(context: &mut Context<'_>, line: &Line) {
    // The answer comes when it closes.
    context.response.label = None;
    refuse(context, Fault::invalid("Another batch began before it ended"));
    context.client.multiline = Some(Multiline::new(line.clone()));
    if !context.client.caps.has(Cap::Multiline) || line.param(1) != BATCH_TYPE {
        refuse(context, Fault::invalid("Only draft/multiline is taken, with its capability"));
    } else if line.param(2).is_empty() || line.param(2).contains(',') {
        refuse(context, Fault::invalid("Expected one target"));
    }
}

fn close(context: &mut Context<'_>, line: &Line) {
    let closes = |open: &mut Multiline| line.param(0).strip_prefix('-') == Some(open.reference());
    let Some(multiline) = context.client.multiline.take_if(closes) else {
        return report(context, Fault::invalid("No batch with that reference is open"));
    };
    if multiline.is_refused {
        return;
    }
    context.take_label(&multiline.opening);
    match multiline.finish() {
        Ok(line) if line.verb == "NOTICE" => messages::notice(context, &line),
        Ok(line) => messages::privmsg(context, &line),
        Err(fault) => report(context, fault),
    }
}

/// Takes a line that has a `batch` tag.
pub(super) fn collect(context: &mut Context<'_>, line: &Line) {
    let open = context.client.multiline.as_mut();
    let Some(multiline) = open.filter(|open| line.tag("batch") == Some(open.reference())) else {
        return report(context, Fault::invalid("No batch with that reference is open"));
    };
    if !multiline.is_refused
        && let Err(fault) = multiline.add(line)
    {
        refuse(context, fault);
    }
}

/// Gives up the open batch, if there is one.
pub(super) fn refuse(context: &mut Context<'_>, fault: Fault) {
    let Some(multiline) = context.client.multiline.as_mut().filter(|it| !it.is_refused) else {
        return;
    };
    multiline.is_refused = true;
    let opening = multiline.opening.clone();
    context.take_label(&opening);
    report(context, fault);
}

fn report(context: &mut Context<'_>, Fault(params, why): Fault) {
    let params: Vec<_> = ["BATCH"].into_iter().chain(params.iter().map(String::as_str)).collect();
    context.fail(&params, &format!("Not sent. {why}"));
}
