//! The feeds that DarkFi's monitors read: `dnet` for the network, and `deg`, which has no events.

use darkirc_core::net::{Activity, DiscoveryStep, Traffic};
use darkirc_core::publisher::Subscription;
use serde_json::{Value, json};

use super::methods::{LIST, Methods, PEERS, SUBSCRIBE};
use super::request::{Request, RpcError, notification};

/// The `dnet` feed shows the peers, and when this node writes.
const SHOWN_TOO: [&str; 3] = [PEERS, LIST, SUBSCRIBE];

const DNET_SWITCH: &str = "dnet.switch";
const DNET_SUBSCRIBE: &str = "dnet.subscribe_events";
const DEG_SWITCH: &str = "deg.switch";
const DEG_SUBSCRIBE: &str = "deg.subscribe_events";

/// The names of the monitors' methods.
pub(crate) const MONITOR_METHODS: [&str; 4] =
    [DNET_SWITCH, DNET_SUBSCRIBE, DEG_SWITCH, DEG_SUBSCRIBE];

const NANOS_A_MS: u64 = 1_000_000;

/// The feeds that one client has subscribed to.
#[derive(Default)]
pub(super) struct Feeds {
    dnet: Option<Subscription<Activity>>,
    has_deg: bool,
}

impl Feeds {
    pub fn is_subscribed(&self) -> bool {
        self.dnet.is_some() || self.has_deg
    }

    /// Calls one of [`MONITOR_METHODS`]. A subscription has no result.
    pub fn call(
        &mut self,
        methods: &Methods,
        request: &Request,
        params: &Value,
    ) -> Result<Option<String>, RpcError> {
        let name = request.method.as_str();
        methods.refuse_if_disabled(name)?;
        if matches!(name, DNET_SWITCH | DEG_SWITCH) {
            let Some(&[Value::Bool(is_on)]) = params.as_array().map(Vec::as_slice) else {
                return Err(RpcError::new(RpcError::INVALID_PARAMS, "expected [true] or [false]"));
            };
            if name == DNET_SWITCH {
                methods.p2p.switch_activity(is_on);
            }
            return Ok(Some(true.to_string()));
        }
        if request.has_params {
            return Err(RpcError::new(RpcError::INVALID_PARAMS, "it takes no parameters"));
        }
        if name == DEG_SUBSCRIBE {
            self.has_deg = true;
        } else if let Some(hidden) =
            SHOWN_TOO.iter().find(|it| methods.refuse_if_disabled(it).is_err())
        {
            let why = format!("it shows what {hidden} does, and that is in rpc_disabled_methods");
            return Err(RpcError::new(RpcError::NO_SUCH_METHOD, why));
        } else {
            self.dnet.get_or_insert_with(|| methods.p2p.subscribe_to_activity());
        }
        Ok(None)
    }

    /// The line for the next event.
    pub async fn next(&self) -> String {
        while let Some(dnet) = &self.dnet
            && let Some(activity) = dnet.receive().await
        {
            if let Some((event, info)) = describe(activity) {
                return notification(DNET_SUBSCRIBE, [json!({"event": event, "info": info})]);
            }
        }
        smol::future::pending().await
    }
}

/// The event's name and `info`, as darkirc 0.5.1 has them.
fn describe(activity: Activity) -> Option<(&'static str, Value)> {
    Some(match activity {
        Activity::Sent(traffic) => ("send", describe_traffic(&traffic)),
        Activity::Received(traffic) => ("recv", describe_traffic(&traffic)),
        Activity::InboundConnected(id, address) => {
            ("inbound_connected", json!({"addr": address.to_string(), "channel_id": id.0}))
        }
        Activity::InboundDisconnected(id, address) => {
            ("inbound_disconnected", json!({"addr": address.to_string(), "channel_id": id.0}))
        }
        Activity::SlotSleeping(slot) => ("outbound_slot_sleeping", json!({"slot": slot})),
        Activity::SlotConnecting(slot, address) => {
            ("outbound_slot_connecting", json!({"slot": slot, "addr": address.to_string()}))
        }
        Activity::SlotConnected(slot, id, address) => {
            let info = json!({"slot": slot, "addr": address.to_string(), "channel_id": id.0});
            ("outbound_slot_connected", info)
        }
        Activity::SlotDisconnected(slot, why) => {
            ("outbound_slot_disconnected", json!({"slot": slot, "err": why}))
        }
        Activity::Discovery(attempt, step) => {
            let state = match step {
                DiscoveryStep::AskPeers => "getaddr",
                DiscoveryStep::VisitSeeds => "seed",
                DiscoveryStep::Wait => "wait",
            };
            ("outbound_peer_discovery", json!({"attempt": attempt, "state": state}))
        }
        _ => return None,
    })
}

fn describe_traffic(traffic: &Traffic) -> Value {
    json!({
        "chan": {"addr": traffic.address.to_string(), "id": traffic.channel.0},
        "cmd": traffic.command,
        "time": traffic.wall_ms.saturating_mul(NANOS_A_MS).to_string(),
    })
}
