//! One client: what it may call, and what it has subscribed to.

use std::sync::Arc;

use darkirc_core::publisher::Subscription;
use serde_json::Value;
use smol::future::{FutureExt, pending};

use super::messages::{self, Follower};
use super::methods::{Caller, Extras, Methods, SUBSCRIBE, to_json};
use super::monitor::{Feeds, MONITOR_METHODS};
use super::params::parse;
use super::request::{Request, RpcError, notification, reply};
use super::sending;
use crate::delivery::FullReport;

/// The methods that only the owner may call.
pub(crate) const MESSAGE_METHODS: [&str; 7] = [
    "message.send",
    "message.wait",
    "message.cancel",
    "message.get",
    "message.history",
    "message.mark_read",
    "message.subscribe",
];

const USE_THE_SOCKET: &str =
    "only the node's user may call it, on the socket darkirc_rpc.sock in the datastore";

pub(super) struct Session {
    methods: Arc<Methods>,
    extras: Option<Arc<Extras>>,
    caller: Caller,
    reports: Option<Subscription<FullReport>>,
    feeds: Feeds,
    follower: Option<Follower>,
}

impl Session {
    pub fn new(methods: Arc<Methods>, extras: Option<Arc<Extras>>, caller: Caller) -> Self {
        Self { methods, extras, caller, reports: None, feeds: Feeds::default(), follower: None }
    }

    pub fn is_subscribed(&self) -> bool {
        self.reports.is_some() || self.feeds.is_subscribed() || self.follower.is_some()
    }

    /// The next notifications, or `None` once a feed has ended. To drop the future loses nothing.
    pub async fn news(&self) -> Option<String> {
        let reports = async {
            let Some(reports) = &self.reports else { return pending().await };
            let update = notification("delivery.update", [reports.receive().await?]);
            let missed = reports.take_missed().then(|| notification("delivery.missed", [(); 0]));
            Some(missed.into_iter().chain([update]).collect())
        };
        let messages = async {
            let Some(follower) = &self.follower else { return pending().await };
            follower.next().await
        };
        reports.or(messages).or(async { Some(self.feeds.next().await) }).await
    }

    /// The reply to a line, if it gets one.
    pub async fn answer(&mut self, line: &[u8]) -> Option<String> {
        let (mut request, params) = match Request::parse_with_params(line) {
            Ok(parsed) => parsed,
            Err(error) => return Some(reply(&Value::Null, Err(error))),
        };
        let (id, name) = (request.id.take(), request.method.as_str());
        let is_closed = self.extras.as_ref().is_some_and(|extras| extras.is_owner_only);
        let outcome = if is_closed && self.caller == Caller::Anyone {
            let why = format!("rpc.owner_only is on: {USE_THE_SOCKET}");
            Err(RpcError::new(RpcError::OWNER_ONLY, why))
        } else if MONITOR_METHODS.contains(&name) {
            self.feeds.call(&self.methods, &request, &params).transpose()?
        } else if MESSAGE_METHODS.contains(&name) {
            self.call_as_owner(name, params).await
        } else {
            id.as_ref()?;
            self.call(request, params).await
        };
        Some(reply(&id?, outcome))
    }

    async fn call(&mut self, request: Request, params: Value) -> Result<String, RpcError> {
        let (methods, extras, caller) = (self.methods.clone(), self.extras.clone(), self.caller);
        let subscribes = request.method == SUBSCRIBE;
        let call = move || methods.call(&request, params, caller, extras.as_deref());
        let result = smol::unblock(call).await?;
        if subscribes {
            self.reports.get_or_insert_with(|| self.methods.delivery.subscribe_in_full());
        }
        Ok(result)
    }

    async fn call_as_owner(&mut self, name: &str, params: Value) -> Result<String, RpcError> {
        let Some(extras) = self.extras.as_ref().filter(|_| self.caller == Caller::Owner) else {
            return Err(RpcError::new(RpcError::OWNER_ONLY, USE_THE_SOCKET));
        };
        self.methods.refuse_if_disabled(name)?;
        let chat = &extras.chat;
        to_json(match name {
            "message.send" => sending::send(chat, parse(params)?).await?,
            "message.wait" => sending::wait(chat, parse(params)?).await?,
            "message.cancel" => sending::cancel(chat, parse(params)?).await?,
            "message.get" => messages::get(chat, parse(params)?).await?,
            "message.history" => messages::history(chat, parse(params)?).await?,
            "message.mark_read" => messages::mark_read(chat, parse(params)?).await?,
            "message.subscribe" => {
                let (follower, result) = Follower::start(chat, parse(params)?).await?;
                self.follower = Some(follower);
                result
            }
            _ => return Err(RpcError::new(RpcError::NO_SUCH_METHOD, "no such method")),
        })
    }
}
