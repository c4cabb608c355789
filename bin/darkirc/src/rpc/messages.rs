//! The methods that read the history. Only `message.mark_read` counts as reading a message.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use smol::Task;
use smol::channel::{Receiver, Sender, bounded};

use super::methods::internal;
use super::params::invalid;
use super::request::{RpcError, notification};
use crate::chat::{
    Anchor, Author, Bookmark, Chat, Conversation, End, MessageId, Reference, Speech, StoredMessage,
};
use crate::delivery::{BOT, MsgId, RelationKind};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
/// How many messages wait for a subscriber as JSON, which can be six times as long as their text.
const WRITTEN_AT_ONCE: usize = 16;
const STORE_RETRY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct One {
    id: Reference,
    target: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    target: String,
    after: Option<Reference>,
    before: Option<Reference>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Subscribe {
    target: Option<String>,
    after: Option<Reference>,
    #[serde(default)]
    private: bool,
}

/// Runs `work` off the async thread, and returns once no crash can take back what it saw or did.
pub(super) async fn durably<T: Send + 'static>(
    chat: &Arc<Chat>,
    work: impl FnOnce(&Chat) -> Result<T, RpcError> + Send + 'static,
) -> Result<T, RpcError> {
    let shared = chat.clone();
    let work = move || Ok::<_, RpcError>((work(&shared)?, shared.fix_orders().map_err(internal)?));
    let (result, ticket) = smol::unblock(work).await?;
    chat.delivery().store().synced(ticket).await.map_err(internal)?;
    Ok(result)
}

pub(super) async fn get(chat: &Arc<Chat>, params: One) -> Result<Value, RpcError> {
    durably(chat, move |chat| {
        let message = find(chat, &params)?;
        // A message that has failed is not in the history, and still has its records.
        let msgid = match &message {
            Some(message) => message.short_id(),
            None => chat.own_id(params.id).map_err(internal)?.filter(|_| params.target.is_none()),
        };
        let standing = msgid.map(|msgid| chat.delivery().standing(msgid)).transpose();
        let record = standing.map_err(internal)?.flatten().map(|standing| standing.report);
        if message.is_none() && record.is_none() {
            return Err(not_found());
        }
        Ok(json!({"message": message.map(|it| describe(chat, &it)), "record": record}))
    })
    .await
}

/// The id of the records of a message that was written on this node.
pub(super) async fn own_id(chat: &Arc<Chat>, id: Reference) -> Result<MsgId, RpcError> {
    let chat = chat.clone();
    smol::unblock(move || chat.own_id(id)).await.map_err(internal)?.ok_or_else(not_found)
}

pub(super) async fn history(chat: &Arc<Chat>, params: Paging) -> Result<Value, RpcError> {
    let limit = Some(params.limit.unwrap_or(DEFAULT_PAGE)).filter(|it| (1..=MAX_PAGE).contains(it));
    let limit = limit.ok_or_else(|| invalid(format!("expected a limit from 1 to {MAX_PAGE}")))?;
    durably(chat, move |chat| {
        let within = conversation(chat, &params.target)?;
        let bookmark = |id| anchor(chat, Some(&within), id).map(|(bookmark, _)| bookmark);
        let start = params.after.map(bookmark).transpose()?.map_or(0, |it| it.next);
        let end = params.before.map(bookmark).transpose()?.map_or(u64::MAX, Bookmark::end_before);
        let from = if params.after.is_some() { End::Oldest } else { End::Newest };
        let page = chat.page_by_order(&within, start..end, from, limit.saturating_add(1));
        let page = page.map_err(internal)?;
        let has_more = page.len() > limit;
        let messages = page.iter().skip((has_more && from == End::Newest).into()).take(limit);
        Ok(json!({"messages": Value::from_iter(messages.map(|it| describe(chat, it))), "more": has_more}))
    })
    .await
}

pub(super) async fn mark_read(chat: &Arc<Chat>, params: One) -> Result<Value, RpcError> {
    durably(chat, move |chat| {
        let message = find(chat, &params)?.ok_or_else(not_found)?;
        let marked = chat.history().mark_read(BOT, &message.conversation, message.time_ms);
        marked.map(|_| true.into()).map_err(internal)
    })
    .await
}

/// Reads the history for one subscriber, no faster than that takes it. So nothing piles up or is lost.
pub(super) struct Follower {
    lines: Receiver<String>,
    _task: Task<()>,
}

impl Follower {
    /// Also returns the result of `message.subscribe`.
    pub async fn start(chat: &Arc<Chat>, params: Subscribe) -> Result<(Self, Value), RpcError> {
        let Subscribe { target, after, private } = params;
        let mut scope = Scope { target, is_private: private };
        let (scope, (bookmark, is_expired)) = durably(chat, move |chat| {
            let within = scope.conversation(chat)?;
            scope.is_private |= within.as_ref().is_some_and(|it| it.fingerprint.is_some());
            let start = after.map(|id| anchor(chat, within.as_ref(), id)).transpose()?;
            Ok((scope, start.unwrap_or((chat.present(), false))))
        })
        .await?;
        let result = json!({"after": bookmark.to_string(), "expired": is_expired, "private": scope.is_private});
        let (chat, (sender, lines)) = (chat.clone(), bounded(1));
        let task = smol::spawn(async move {
            if let Err(error) = feed(&chat, &scope, bookmark.next, &sender).await {
                let _ = sender.send(notification("message.ended", [error])).await;
            }
        });
        Ok((Self { lines, _task: task }, result))
    }

    pub async fn next(&self) -> Option<String> {
        self.lines.recv().await.ok()
    }
}

/// What a subscriber follows.
struct Scope {
    target: Option<String>,
    is_private: bool,
}

impl Scope {
    /// It is looked up anew each time, since a channel's secret can change. If the secret goes, what
    /// anyone writes under that name must not pass for a member's.
    fn conversation(&self, chat: &Chat) -> Result<Option<Conversation>, RpcError> {
        match self.target.as_ref().map(|name| conversation(chat, name)).transpose()? {
            Some(public) if self.is_private && public.fingerprint.is_none() => {
                Err(RpcError::new(RpcError::REFUSED, "the channel has no secret, or has lost it"))
            }
            within => Ok(within),
        }
    }

    fn includes(&self, message: &StoredMessage) -> bool {
        !self.is_private || message.conversation.fingerprint.is_some()
    }
}

async fn feed(
    chat: &Arc<Chat>,
    scope: &Scope,
    mut next: u64,
    out: &Sender<String>,
) -> Result<(), RpcError> {
    let mut told_of_limit = None;
    loop {
        let (changed, within) = (chat.listen(), scope.conversation(chat)?);
        let limit_reached_ms = chat.history().limit_reached_ms();
        if limit_reached_ms.is_some() && limit_reached_ms != told_of_limit {
            told_of_limit = limit_reached_ms;
            let overflow = notification("message.overflow", [limit_reached_ms]);
            out.send(overflow).await.map_err(internal)?;
        }
        if chat.present().next <= next {
            changed.await;
            continue;
        }
        let (shared, read_in) = (chat.clone(), within.clone());
        let read = smol::unblock(move || shared.read_from(read_in.as_ref(), next));
        let (mut messages, end) = read.await.map_err(internal)?;
        if scope.conversation(chat)? != within {
            // What came under its new key meanwhile would be passed over.
            continue;
        }
        next = end;
        messages.retain(|message| scope.includes(message));
        if messages.is_empty() {
            continue;
        }
        // A full disk holds the messages back, and does not end the subscription.
        while durably(chat, |_| Ok(())).await.is_err() {
            smol::Timer::after(STORE_RETRY).await;
        }
        for some in messages.chunks(WRITTEN_AT_ONCE) {
            let news = |it| notification("message.new", [describe(chat, it)]);
            out.send(some.iter().map(news).collect()).await.map_err(internal)?;
        }
    }
}

fn conversation(chat: &Chat, name: &str) -> Result<Conversation, RpcError> {
    let unknown = "the target is neither a contact nor a channel, whose name starts with #";
    chat.keyring().conversation(name).ok_or_else(|| RpcError::new(RpcError::NOT_FOUND, unknown))
}

fn find(chat: &Chat, One { id, target }: &One) -> Result<Option<StoredMessage>, RpcError> {
    let within = target.as_ref().map(|name| conversation(chat, name)).transpose()?;
    chat.find(within.as_ref(), *id).map_err(internal)
}

/// The place after a message, and whether that message has expired.
fn anchor(
    chat: &Chat,
    within: Option<&Conversation>,
    id: Reference,
) -> Result<(Bookmark, bool), RpcError> {
    match chat.anchor(within, id).map_err(internal)? {
        Anchor::Held(bookmark) => Ok((bookmark, false)),
        Anchor::Expired(bookmark) => Ok((bookmark, true)),
        Anchor::Unknown => Err(not_found()),
    }
}

pub(super) fn not_found() -> RpcError {
    let why = "no message has that id: it has expired, or is of another node or a restored backup";
    RpcError::new(RpcError::NOT_FOUND, why)
}

fn describe(chat: &Chat, message: &StoredMessage) -> Value {
    let (keyring, name) = (chat.keyring(), &message.conversation.name);
    let target = keyring.spelling(name).unwrap_or(name);
    let from = match &message.author {
        Author::Nick(nick) => Some(nick.as_str()),
        Author::Contact => Some(target),
        Author::Me => None,
    };
    let speech = Speech::of(&message.text);
    let kind = match message.related.map(|related| related.kind) {
        Some(RelationKind::React) => "reaction",
        Some(RelationKind::Unreact) => "unreaction",
        _ if speech.action => "action",
        _ => "text",
    };
    let parent: Option<MessageId> = message.related.and_then(|related| related.parent);
    json!({
        "id": Bookmark::after(message).to_string(),
        "msgid": message.id.to_string(),
        "short_id": message.short_id(),
        "target": target,
        "from": from,
        "kind": kind,
        "text": speech.words,
        "parent": parent.map(|id| id.to_string()),
        "written_ms": message.written_ms,
        "own": message.is_own(),
        "private": message.conversation.fingerprint.is_some(),
        "late": message.is_late(),
    })
}
