//! What each method returns.

use std::sync::Arc;

use darkirc_core::event_graph::{Arrival, EventGraph};
use darkirc_core::kvdb::StoreError;
use darkirc_core::net::{Address, ChannelInfo, P2pPtr};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::params;
use super::request::{Request, RpcError};
use super::status::{NodeStatus, Overview, STATUS};
use crate::chat::Chat;
use crate::delivery::{Delivery, FullReport, State};
use crate::health::{Health, VERSION};
use crate::trouble;

pub(super) const SUBSCRIBE: &str = "delivery.subscribe";
pub(super) const LIST: &str = "delivery.list";
pub(super) const PEERS: &str = "p2p.get_info";

/// Every method's name, but for those of the `dnet` and `deg` monitors, and those about messages.
pub const METHODS: [&str; 6] = ["ping", PEERS, "eventgraph.get_info", LIST, SUBSCRIBE, STATUS];

/// More than any chat message. base58 takes time with the square of the length.
const MAX_CONTENT_BYTES: usize = 2048;

/// What the methods report on.
pub struct Methods {
    /// The network.
    pub p2p: P2pPtr,
    /// The event graph.
    pub graph: Arc<EventGraph>,
    /// The outbound tracker.
    pub delivery: Arc<Delivery>,
    /// Methods that are refused.
    pub disabled: Vec<String>,
}

/// What a whole node has besides. Programs can build [`Methods`] field by field, so that cannot grow.
pub(crate) struct Extras {
    pub chat: Arc<Chat>,
    pub health: Arc<Health>,
    /// `rpc.rpc_listen`.
    pub listen: Address,
    /// `rpc.owner_only`.
    pub is_owner_only: bool,
}

/// Who is asking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    /// On the TCP port.
    Anyone,
    Owner,
}

impl Methods {
    /// The result, as JSON text. It may read the disk: call it off the async thread.
    pub(super) fn call(
        &self,
        request: &Request,
        params: Value,
        caller: Caller,
        extras: Option<&Extras>,
    ) -> Result<String, RpcError> {
        let refuse = |code, why| Err(RpcError::new(code, why));
        self.refuse_if_disabled(&request.method)?;
        match request.method.as_str() {
            LIST => to_json(self.list(&params::parse(params)?).map_err(internal)?),
            name if METHODS.contains(&name) && request.has_params => {
                refuse(RpcError::INVALID_PARAMS, "it takes no parameters")
            }
            "ping" => to_json("pong"),
            PEERS => to_json(self.network()),
            "eventgraph.get_info" => {
                let dag: Map<_, _> = self.graph.info().iter().map(describe).collect();
                to_json(json!({"eventgraph_info": {"dag": dag}}))
            }
            SUBSCRIBE => to_json(true),
            STATUS => to_json(self.status(caller, extras).map_err(internal)?),
            _ => refuse(RpcError::NO_SUCH_METHOD, "no such method"),
        }
    }

    pub(super) fn refuse_if_disabled(&self, method: &str) -> Result<(), RpcError> {
        if self.disabled.iter().any(|disabled| disabled == method) {
            return Err(RpcError::new(RpcError::NO_SUCH_METHOD, "it is in rpc_disabled_methods"));
        }
        Ok(())
    }

    fn list(&self, filter: &ListFilter) -> Result<Vec<FullReport>, StoreError> {
        let mut records = self.delivery.list_in_full()?;
        records.retain(|record| filter.includes(record));
        let excess = filter.limit.map_or(0, |limit| records.len().saturating_sub(limit));
        Ok(records.split_off(excess))
    }

    fn network(&self) -> Value {
        let info = self.p2p.info();
        let channels = info.channels.iter().map(describe_channel);
        let slots = info.outbound_slots.iter().map(|slot| slot.map_or(0, |id| id.0));
        let [gold, white, grey, dark] = info.hosts;
        json!({
            "channels": Value::from_iter(channels),
            "outbound_slots": Value::from_iter(slots),
            "external_addrs": Value::from_iter(info.external_addrs.iter().map(ToString::to_string)),
            "hosts": {"gold": gold, "white": white, "grey": grey, "dark": dark},
        })
    }

    fn trouble(&self) -> Option<String> {
        let store = &**self.delivery.store();
        let damage = store.damage().map(|damage| trouble::damage(&damage));
        let shortage = trouble::find_shortage(&self.graph, store).as_ref().map(trouble::shortage);
        let all = [self.p2p.trouble(), shortage, damage];
        all.into_iter().flatten().reduce(|a, b| format!("{}. {b}", a.trim_end_matches('.')))
    }

    fn status(
        &self,
        caller: Caller,
        extras: Option<&Extras>,
    ) -> Result<NodeStatus<Value>, StoreError> {
        let (graph, mut undelivered) = (self.graph.status(), Vec::new());
        for message in self.delivery.undelivered()? {
            undelivered.push(json!({
                "msgid": self.delivery.echoed_id(message.msgid)?,
                "short_id": message.msgid,
                "target": message.target,
                "state": message.state,
                "reason": message.reason,
                "created_ms": message.created_ms,
            }));
        }
        Ok(NodeStatus {
            peers: graph.peers,
            synced: graph.synced,
            slots_synced: graph.slots_synced,
            slots_to_sync: graph.slots_to_sync,
            events: graph.events,
            clock_skew_ms: graph.clock_skew_ms,
            trouble: self.trouble(),
            undelivered,
            overview: extras.map(|extras| self.overview(caller, extras)),
        })
    }

    fn overview(&self, caller: Caller, Extras { health, listen, .. }: &Extras) -> Overview {
        let obstacles: Vec<_> = health.obstacles().iter().map(ToString::to_string).collect();
        // The port shows the peers only through a method that can be disabled for that.
        let connections = (caller == Caller::Owner)
            .then(|| self.p2p.info().channels.iter().map(describe_channel).collect());
        Overview {
            version: VERSION.into(),
            uptime_secs: health.uptime_ms() / 1000,
            route: health.route,
            tor: *health.tor.lock(),
            rpc_listen: listen.to_string(),
            can_deliver: obstacles.is_empty(),
            obstacles,
            connections,
        }
    }
}

/// The parameters of `delivery.list`. A record must fit all that are given.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListFilter {
    /// Or its `short_id`.
    msgid: Option<String>,
    target: Option<String>,
    state: Option<State>,
    since_ms: Option<u64>,
    /// Only the newest so many.
    limit: Option<usize>,
}

impl ListFilter {
    fn includes(&self, full: &FullReport) -> bool {
        let record = &full.report;
        let is_id = |id: &String| *id == full.echoed_id() || *id == record.msgid.to_string();
        self.msgid.as_ref().is_none_or(is_id)
            && self.target.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&record.target))
            && self.state.is_none_or(|state| state == record.state)
            && self.since_ms.is_none_or(|since_ms| since_ms <= record.created_ms)
    }
}

fn describe_channel(channel: &ChannelInfo) -> Value {
    let (url, session) = (channel.address.to_string(), channel.session.name());
    json!({"url": url, "session": session, "id": channel.id.0})
}

fn describe(arrival: &Arrival) -> (String, Value) {
    let (header, content) = (&arrival.event.header, &arrival.event.content);
    let shown = (content.len() <= MAX_CONTENT_BYTES).then(|| bs58::encode(content).into_string());
    let event = json!({
        "parents": header.parents.map(|parent| hex::encode(parent.0)),
        "layer": header.layer,
        "content": shown,
        "timestamp": header.timestamp,
    });
    (hex::encode(arrival.id.0), event)
}

pub(super) fn to_json(result: impl Serialize) -> Result<String, RpcError> {
    serde_json::to_string(&result).map_err(internal)
}

pub(super) fn internal(error: impl ToString) -> RpcError {
    RpcError::new(RpcError::INTERNAL, error)
}
