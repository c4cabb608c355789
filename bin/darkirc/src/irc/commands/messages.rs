//! `PRIVMSG` and `NOTICE`: from a client to the outbound tracker, or to a service.

use super::{Context, channels};
use crate::chat::{Conversation, MAX_TEXT_BYTES, fold, is_channel};
use crate::delivery::Submission;
use crate::irc::caps::Cap;
use crate::irc::history::own_author;
use crate::irc::said::{Id, Said};
use crate::irc::service::service_mask;
use crate::irc::text::{CTCP, Speech};
use crate::irc::{Line, Service};

pub(super) const MAX_TARGETS: usize = 4;

/// Why a message was not accepted: a numeric, a standard reply's code, and words.
struct Refusal(u16, &'static str, String);

impl Refusal {
    fn cannot_send(code: &'static str, why: impl std::fmt::Display) -> Self {
        Self(404, code, format!("Not sent: {why}"))
    }
}

pub(super) fn privmsg(context: &mut Context<'_>, line: &Line) {
    let (targets, text) = (line.param(0), line.param(1));
    if targets.is_empty() {
        return context.numeric(411, &[], "No recipient given (PRIVMSG)");
    } else if text.is_empty() {
        return context.numeric(412, &[], "No text to send");
    } else if targets.split(',').count() > MAX_TARGETS {
        return context.numeric(407, &[targets], "Too many targets");
    }
    for target in targets.split(',') {
        if let Some(service) = context.server.service(target) {
            if context.client.caps.has(Cap::EchoMessage) {
                context.reply(
                    Line::from_nick(&context.client.nick, "PRIVMSG", &[service.name()]).text(text),
                );
            }
            ask(context, service, text);
            continue;
        }
        match send(context, target, text, false) {
            Ok(()) => {}
            Err(Refusal(404, code, why)) if context.client.caps.has(Cap::StandardReplies) => {
                context.fail(&["PRIVMSG", code, target], &why);
            }
            Err(Refusal(numeric, _, why)) => context.numeric(numeric, &[target], &why),
        }
    }
}

pub(super) fn notice(context: &mut Context<'_>, line: &Line) {
    let text = line.param(1);
    // A CTCP reply names the user's client, clock or address, and was not the user's doing.
    if text.is_empty() || text.contains(CTCP) {
        return;
    }
    for target in line.param(0).split(',').take(MAX_TARGETS) {
        // A notice gets no error numeric, but one that the user meant to send is not lost silently.
        if let Err(Refusal(404, _, why)) = send(context, target, text, true) {
            context.notice(&format!("{target}: {why}"));
        }
    }
}

pub(super) fn ask(context: &mut Context<'_>, service: &dyn Service, command: &str) {
    let source = service_mask(service.name());
    for answer in service.answer(&context.client.user, command) {
        context.response.lines.extend(context.client.notices(
            &source,
            &context.client.nick,
            &answer,
        ));
    }
    // Whatever it says was done is on the disk by the time it says so.
    context.response.ticket = Some(context.server.store.progress().written);
    // The command may have cancelled messages, or given parked ones an identity.
    context.server.forget_abandoned(&mut context.hub.history);
    context.server.delivery().wake();
}

/// The conversation that the client may speak in as `target`.
fn destination(context: &mut Context<'_>, target: &str) -> Result<Conversation, Refusal> {
    let current = context.hub.history.keyring.conversation(target);
    let lost_secret = |it: &Conversation| {
        it.fingerprint.is_none()
            && context.hub.history.marks.expects_secret(&context.client.user, &it.name)
    };
    match (context.client.feed.follows.get_mut(&fold(target)), current) {
        (Some(follow), Some(current))
            if follow.conversation == current && !lost_secret(&current) =>
        {
            Ok(current)
        }
        (Some(follow), _) => {
            follow.told_of_lost_secret = true;
            Err(Refusal::cannot_send(
                "KEY_REMOVED",
                "the channel's secret has left the config. To talk there unencrypted, leave it and come back",
            ))
        }
        (None, _) if is_channel(target) => {
            Err(Refusal::cannot_send("NOT_ON_CHANNEL", "you are not in that channel"))
        }
        (None, _) if target.starts_with('#') => Err(Refusal(403, "", "No such channel".into())),
        (None, _) => Err(Refusal(
            401,
            "",
            "Not sent: direct messages need a [contact] with that name in the config".into(),
        )),
    }
}

fn send(
    context: &mut Context<'_>,
    target: &str,
    text: &str,
    is_notice: bool,
) -> Result<(), Refusal> {
    let conversation = destination(context, target)?;
    let speech = Speech::of(text);
    if speech.words.contains(CTCP) {
        return Err(Refusal::cannot_send(
            "CTCP_BLOCKED",
            "CTCP and DCC can reveal who you are; only /me is passed on",
        ));
    }
    let (name, now_ms) = (channels::spelling(context, target), context.now_ms);
    let client = &mut *context.client;
    let submission = |text| Submission {
        user: client.user.clone(),
        nick: client.nick.clone(),
        target: name.clone(),
        text,
        sealed: conversation.fingerprint.is_some(),
    };
    let parts: Vec<_> = speech.pieces(MAX_TEXT_BYTES).into_iter().map(submission).collect();
    let accepted = context.server.delivery().submit(parts.clone());
    let accepted = accepted.map_err(|why| Refusal::cannot_send("NOT_ACCEPTED", why))?;
    context.response.ticket = Some(accepted.ticket);
    for (msgid, part) in accepted.msgids.into_iter().zip(parts) {
        if client.caps.has(Cap::EchoMessage) {
            let author = own_author(&conversation, &part.nick);
            let said = Said {
                id: Id::Own(msgid),
                time_ms: now_ms,
                author,
                text: part.text.clone(),
                is_notice,
            };
            context.response.lines.extend(said.lines(&name, client));
        }
        if let Some(follow) = client.feed.follows.get_mut(&conversation.name) {
            follow.typed.push_back(msgid.0);
        }
        context.hub.history.add_submitted(msgid, now_ms, part, is_notice);
    }
    context.hub.wake_all();
    Ok(())
}
