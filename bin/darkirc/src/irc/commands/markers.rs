//! `MARKREAD`. A user's devices share one read marker in each conversation.

use super::context::Context;
use super::lookup::{conversation, spelling};
use crate::chat::Conversation;
use crate::irc::caps::Cap;
use crate::irc::line::Line;
use crate::timestamp::{format_time, parse_timestamp};

/// A marker that cannot be read counts as none.
pub(super) fn read_marker(context: &Context<'_>, name: &str, conversation: &Conversation) -> Line {
    let marker = context.chat().history().read_marker_of(&context.client.device, conversation);
    let time = match marker {
        Ok(Some(time_ms)) => format!("timestamp={}", format_time(time_ms)),
        Ok(None) | Err(_) => "*".to_owned(),
    };
    context.client.server_line("MARKREAD", &[name, &time])
}

pub(super) fn markread(context: &mut Context<'_>, line: &Line) {
    if line.params.is_empty() {
        return context.fail(&["MARKREAD", "NEED_MORE_PARAMS"], "Missing parameters");
    }
    let name = spelling(context, line.param(0));
    let service = context.shared.service(&name);
    let service = service.map(|it| Conversation { name: it.name().into(), fingerprint: None });
    let Some(conversation) = conversation(context, &name).or(service) else {
        return context.fail(&["MARKREAD", "INVALID_PARAMS", &name], "No such channel or contact");
    };
    let Some(param) = line.params.get(1) else {
        return context.reply(read_marker(context, &name, &conversation));
    };
    let Some(time_ms) = parse_timestamp(param) else {
        return context.fail(&["MARKREAD", "INVALID_PARAMS", &name], "Invalid timestamp");
    };
    let (history, device) = (context.chat().history(), &context.client.device);
    let has_moved = match history.read_marker_of(device, &conversation) {
        Ok(marker) if marker >= Some(time_ms) => Ok(false),
        _ => history.mark_read(&device.user, &conversation, time_ms),
    };
    let marker = read_marker(context, &name, &conversation);
    match has_moved {
        Err(why) => return context.fail(&["MARKREAD", "INTERNAL_ERROR", &name], &why.to_string()),
        Ok(false) => {}
        Ok(true) => {
            for other in context.hub.present_mut() {
                if other.device.user == device.user && other.caps.has(Cap::ReadMarker) {
                    other.announce([marker.clone()], context.now_ms);
                }
            }
        }
    }
    context.reply(marker);
}
