//! The methods that send a message, and follow it on its way.

use std::sync::Arc;
use std::time::Duration;

use darkirc_core::kvdb::StoreError;
use darkirc_core::net::timeout;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::messages::{durably, not_found, own_id};
use super::methods::internal;
use super::params::invalid;
use super::request::RpcError;
use crate::chat::{BotLine, Chat, NotSent, Reference, SendError};
use crate::delivery::{BOT, Milestone, MsgId, Standing};

/// The longest text of one request. It is split into messages.
pub(crate) const MAX_LINE_TEXT_BYTES: usize = 16 << 10;
const MAX_KEY_BYTES: usize = 256;
const MAX_AWAITED: usize = 256;
const DEFAULT_WAIT_SECS: f64 = 60.0;
/// A client that has gone away keeps its place for this long at most.
const MAX_WAIT_SECS: f64 = 600.0;
const DEFAULT_NICK: &str = "anon";

/// How a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    /// Every message has come as far as was asked.
    Reached,
    /// The node goes on trying.
    Timeout,
    /// One has failed, or was cancelled.
    Failed,
    /// The records of one have expired.
    Unknown,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    target: String,
    text: String,
    nick: Option<String>,
    key: Option<String>,
    reply_to: Option<String>,
    #[serde(default)]
    private: bool,
    wait: Option<Milestone>,
    timeout_secs: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    ids: Vec<Reference>,
    wait: Milestone,
    timeout_secs: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancel {
    id: Reference,
}

pub(super) async fn send(chat: &Arc<Chat>, params: Line) -> Result<Value, RpcError> {
    let patience = patience(params.timeout_secs)?;
    if params.text.len() > MAX_LINE_TEXT_BYTES {
        return Err(invalid(format!("a text has at most {MAX_LINE_TEXT_BYTES} bytes")));
    } else if params.key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
        return Err(invalid(format!("a key has 1 to {MAX_KEY_BYTES} bytes")));
    }
    let reply_to = params.reply_to.as_deref().map(|id| id.trim().parse()).transpose();
    let line = BotLine {
        target: &params.target,
        nick: params.nick.as_deref().unwrap_or(DEFAULT_NICK),
        text: &params.text,
        reply_to: reply_to.map_err(|_| invalid("expected a msgid as the message to reply to"))?,
        key: params.key.as_deref(),
        is_private: params.private,
        needs_receipt: params.wait == Some(Milestone::Received),
    };
    let submitted = chat.submit(&line).map_err(refusal)?;
    let unsaved =
        |why| internal(format!("it is not on the disk yet, and may still be sent: {why}"));
    chat.delivery().store().synced(submitted.ticket).await.map_err(unsaved)?;
    chat.history().save();
    let mut result = follow(chat, submitted.msgids, params.wait, patience).await?;
    if let Some(fields) = result.as_object_mut() {
        fields.insert("duplicate".into(), submitted.is_retry.into());
    }
    Ok(result)
}

pub(super) async fn wait(chat: &Arc<Chat>, params: Wait) -> Result<Value, RpcError> {
    let patience = patience(params.timeout_secs)?;
    if !(1..=MAX_AWAITED).contains(&params.ids.len()) {
        return Err(invalid(format!("expected 1 to {MAX_AWAITED} ids")));
    }
    let mut msgids = Vec::new();
    for id in params.ids {
        msgids.push(own_id(chat, id).await?);
    }
    follow(chat, msgids, Some(params.wait), patience).await
}

pub(super) async fn cancel(chat: &Arc<Chat>, params: Cancel) -> Result<Value, RpcError> {
    let msgid = own_id(chat, params.id).await?;
    durably(chat, move |chat| {
        let outbound = chat.delivery().outbound(msgid).map_err(internal)?.ok_or_else(not_found)?;
        chat.ask_delivery(&outbound.user, &format!("cancel {msgid}"));
        Ok(json!(chat.delivery().standing(msgid).map_err(internal)?.map(|it| it.report)))
    })
    .await
}

fn patience(timeout_secs: Option<f64>) -> Result<Duration, RpcError> {
    let secs = Some(timeout_secs.unwrap_or(DEFAULT_WAIT_SECS)).filter(|it| *it <= MAX_WAIT_SECS);
    let patience = secs.and_then(|secs| Duration::try_from_secs_f64(secs).ok());
    patience.ok_or_else(|| invalid(format!("expected timeout_secs from 0 to {MAX_WAIT_SECS}")))
}

fn refusal(why: NotSent) -> RpcError {
    let (code, advice) = match why {
        NotSent::KeyReused | NotSent::KeyErased => (RpcError::KEY_USED, String::new()),
        NotSent::Refused(SendError::NotAccepted(_)) => (RpcError::BUSY, String::new()),
        NotSent::Refused(SendError::SecretGone | SendError::SecretInDoubt) => (
            RpcError::REFUSED,
            format!(
                ". To allow it, log in over IRC as the user {BOT}, write there, leave and come back"
            ),
        ),
        _ => (RpcError::REFUSED, String::new()),
    };
    RpcError::new(code, format!("not sent: {why}{advice}"))
}

/// Waits until every message has reached `goal`, one cannot, or `patience` ends, and tells where they stand.
async fn follow(
    chat: &Arc<Chat>,
    msgids: Vec<MsgId>,
    goal: Option<Milestone>,
    patience: Duration,
) -> Result<Value, RpcError> {
    let reports = chat.delivery().subscribe_in_full();
    let ended = async {
        while standings(chat, &msgids).is_ok_and(|all| outcome(&all, goal) == Outcome::Timeout) {
            while let Some(full) = reports.receive().await
                && !msgids.contains(&full.report.msgid)
                && !reports.take_missed()
            {}
        }
    };
    timeout(patience, ended).await;
    durably(chat, move |chat| describe(chat, &msgids, goal).map_err(internal)).await
}

fn standings(chat: &Chat, msgids: &[MsgId]) -> Result<Vec<Option<Standing>>, StoreError> {
    msgids.iter().map(|&msgid| chat.delivery().standing(msgid)).collect()
}

/// The outcome, if the wait were to end now.
fn outcome(standings: &[Option<Standing>], goal: Option<Milestone>) -> Outcome {
    if standings.iter().flatten().any(Standing::is_given_up) {
        Outcome::Failed
    } else if standings.iter().flatten().any(|standing| standing.reached < goal) {
        Outcome::Timeout
    } else if standings.iter().any(Option::is_none) && goal.is_some() {
        Outcome::Unknown
    } else {
        Outcome::Reached
    }
}

fn describe(chat: &Chat, msgids: &[MsgId], goal: Option<Milestone>) -> Result<Value, StoreError> {
    let standings = standings(chat, msgids)?;
    let (outcome, mut reason) = (outcome(&standings, goal), None);
    if matches!(outcome, Outcome::Timeout | Outcome::Failed) {
        let mut undelivered = chat.delivery().undelivered()?.into_iter();
        reason = undelivered.find(|it| msgids.contains(&it.msgid)).map(|it| it.reason);
    }
    let records = standings.into_iter().zip(msgids).map(|(standing, msgid)| match standing {
        Some(standing) => json!(standing.report),
        None => json!({"msgid": msgid, "short_id": msgid}),
    });
    Ok(json!({"outcome": outcome, "reason": reason, "records": Value::from_iter(records)}))
}
