//! What each method returns.

use std::sync::Arc;

use darkirc_core::event_graph::{Arrival, EventGraph};
use darkirc_core::kvdb::StoreError;
use darkirc_core::net::P2pPtr;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::{Request, RpcError};
use super::status::{NodeStatus, STATUS};
use crate::delivery::Delivery;
use crate::trouble;

pub(super) const SUBSCRIBE: &str = "delivery.subscribe";
pub(super) const LIST: &str = "delivery.list";
pub(super) const PEERS: &str = "p2p.get_info";

/// Every method's name, but for those of the `dnet` and `deg` monitors.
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

impl Methods {
    /// The result, as JSON text. It may read the disk: call it off the async thread.
    pub(super) fn call(&self, request: &Request) -> Result<String, RpcError> {
        let refuse = |code, why| Err(RpcError::new(code, why));
        self.refuse_if_disabled(&request.method)?;
        match request.method.as_str() {
            name if METHODS.contains(&name) && request.has_params => {
                refuse(RpcError::INVALID_PARAMS, "it takes no parameters")
            }
            "ping" => to_json("pong"),
            PEERS => to_json(self.network()),
            "eventgraph.get_info" => {
                let dag: Map<_, _> = self.graph.info().iter().map(describe).collect();
                to_json(json!({"eventgraph_info": {"dag": dag}}))
            }
            LIST => to_json(self.delivery.list_in_full().map_err(internal)?),
            SUBSCRIBE => to_json(true),
            STATUS => to_json(self.status().map_err(internal)?),
            _ => refuse(RpcError::NO_SUCH_METHOD, "no such method"),
        }
    }

    pub(super) fn refuse_if_disabled(&self, method: &str) -> Result<(), RpcError> {
        if self.disabled.iter().any(|disabled| disabled == method) {
            return Err(RpcError::new(RpcError::NO_SUCH_METHOD, "it is in rpc_disabled_methods"));
        }
        Ok(())
    }

    fn network(&self) -> Value {
        let info = self.p2p.info();
        let channels = info.channels.iter().map(|channel| {
            let (url, session) = (channel.address.to_string(), channel.session.name());
            json!({"url": url, "session": session, "id": channel.id.0})
        });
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

    fn status(&self) -> Result<NodeStatus<Value>, StoreError> {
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
        })
    }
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

fn to_json(result: impl Serialize) -> Result<String, RpcError> {
    serde_json::to_string(&result).map_err(internal)
}

fn internal(error: impl ToString) -> RpcError {
    RpcError::new(RpcError::INTERNAL, error)
}
