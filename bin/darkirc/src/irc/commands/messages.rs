//! `PRIVMSG`, `NOTICE` and `TAGMSG`: from a client to the chat, or to a service.

use super::channels;
use super::context::Context;
use super::lookup::spelling;
use crate::chat::{
    CTCP, KEY_SERV, KeyAnswer, MessageId, SendError, Sender, Typed, fold, is_channel,
};
use crate::delivery::RelationKind;
use crate::irc::caps::Cap;
use crate::irc::limits::MAX_TARGETS;
use crate::irc::line::Line;
use crate::irc::render::{REACT_TAG, REPLY_TAGS, UNREACT_TAG, notices, parse_msgid};
use crate::irc::service::{Service, service_mask};

/// Why a message was not accepted: a numeric, a standard reply's code, and words.
struct Refusal(u16, &'static str, String);

impl Refusal {
    fn cannot_send(code: &'static str, why: impl std::fmt::Display) -> Self {
        Self(404, code, format!("Not sent: {why}"))
    }
}

impl From<SendError> for Refusal {
    fn from(error: SendError) -> Self {
        match error {
            SendError::UnknownTarget => Self(401, "", format!("Not sent: {error}")),
            SendError::SecretGone => Self::cannot_send(
                "KEY_REMOVED",
                format!("{error}. To talk there unencrypted, leave it and come back"),
            ),
            SendError::SecretInDoubt => Self::cannot_send(
                "KEY_IN_DOUBT",
                format!("{error}. To use the one that it has, leave and come back"),
            ),
            SendError::SecretNotLoaded => Self::cannot_send("KEY_NOT_LOADED", error),
            SendError::InviteInPublic => Self::cannot_send("INVITE_IN_PUBLIC", error),
            SendError::Ctcp => Self::cannot_send("CTCP_BLOCKED", error),
            _ => Self::cannot_send("NOT_ACCEPTED", error),
        }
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
        if let Some(service) = context.shared.service(target) {
            if context.client.caps.has(Cap::EchoMessage) {
                context.reply(
                    Line::from_nick(&context.client.nick, "PRIVMSG", &[service.name()]).text(text),
                );
            }
            ask(context, service, text);
            continue;
        }
        let typed = Typed { target, text, refers_to: reply(line), ..Typed::default() };
        if let Err(refusal) = send(context, typed) {
            refuse(context, "PRIVMSG", target, refusal);
        }
    }
}

/// Only a reaction travels. A typing notification, say, would tell the network more than was written.
pub(super) fn tagmsg(context: &mut Context<'_>, line: &Line) {
    let target = line.param(0);
    let (kind, text) = match (line.tag(REACT_TAG), line.tag(UNREACT_TAG)) {
        (Some(text), None) => (RelationKind::React, text),
        (None, Some(text)) => (RelationKind::Unreact, text),
        _ => return,
    };
    let outcome = match reply(line) {
        Some((_, parent)) => send(
            context,
            Typed { target, text, refers_to: Some((kind, parent)), ..Typed::default() },
        ),
        None => Err(SendError::UnknownParent.into()),
    };
    if let Err(refusal) = outcome {
        refuse(context, "TAGMSG", target, refusal);
    }
}

fn reply(line: &Line) -> Option<(RelationKind, MessageId)> {
    let (parent, _) = parse_msgid(REPLY_TAGS.iter().find_map(|name| line.tag(name))?)?;
    Some((RelationKind::Reply, parent))
}

fn refuse(context: &mut Context<'_>, verb: &str, target: &str, refusal: Refusal) {
    match refusal {
        Refusal(404, code, why) if context.client.caps.has(Cap::StandardReplies) => {
            context.fail(&[verb, code, target], &why);
        }
        Refusal(numeric, _, why) => context.numeric(numeric, &[target], &why),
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
        let typed =
            Typed { target, text, is_notice: true, refers_to: reply(line), ..Typed::default() };
        if let Err(Refusal(404, _, why)) = send(context, typed) {
            context.notice(&format!("{target}: {why}"));
        }
    }
}

pub(super) fn ask(context: &mut Context<'_>, service: &dyn Service, command: &str) {
    let source = service_mask(service.name(), context.server());
    let user = &context.client.device.user;
    let KeyAnswer { lines, channel } = match service.name() {
        KEY_SERV => context.chat().ask_keys(user, command),
        _ => KeyAnswer { lines: service.answer(user, command), channel: None },
    };
    for answer in lines {
        context.response.lines.extend(notices(&source, &context.client.nick, &answer));
    }
    if let Some(name) = channel {
        channels::join_one(context, &name);
    }
    // Whatever it says was done is on the disk by the time it says so.
    context.response.ticket = Some(context.shared.setup.store.progress().written);
    // The command may have given parked messages an identity.
    context.chat().delivery().wake();
}

fn send(context: &mut Context<'_>, typed: Typed<'_>) -> Result<(), Refusal> {
    let target = typed.target;
    let (name, chat) = (spelling(context, target), context.chat());
    let client = &mut *context.client;
    let mut follow = client.feed.follows.get_mut(&fold(target));
    if follow.is_none() && is_channel(target) {
        return Err(Refusal::cannot_send("NOT_ON_CHANNEL", "you are not in that channel"));
    } else if follow.is_none() && target.starts_with('#') {
        return Err(Refusal(403, "", "No such channel".into()));
    }
    let expects_key = follow.as_ref().is_some_and(|it| it.conversation.fingerprint.is_some());
    let line = Typed { target: &name, expects_key, ..typed };
    let accepted = chat.accept(&Sender::on(&client.device, &client.nick), &line);
    if let (Some(follow), Err(SendError::SecretGone | SendError::SecretInDoubt)) =
        (&mut follow, &accepted)
    {
        follow.told_of_lost_secret = true;
    }
    let (messages, ticket) = accepted?;
    if let Some(follow) = follow {
        follow.typed.extend(messages.iter().map(|message| message.position));
    }
    context.response.ticket = Some(ticket);
    if client.caps.has(Cap::EchoMessage) {
        for message in &messages {
            client.note_echo(message.id);
            context.response.lines.extend(client.viewer().lines(message, &name));
        }
    }
    Ok(())
}
