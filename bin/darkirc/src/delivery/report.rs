//! Records as the RPC shows them.

use darkirc_core::event_graph::EventId;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::MsgId;
use super::record::{Record, Stage, State};

/// A generation as the RPC shows it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Report {
    /// The message.
    pub msgid: MsgId,
    /// Its event's id, once it has one.
    #[serde(serialize_with = "in_hex")]
    pub event_id: Option<EventId>,
    /// Where it stands.
    pub state: State,
    /// The recreations that it has been charged for.
    pub attempts: u32,
    /// The event that took this one's place.
    #[serde(serialize_with = "in_hex")]
    pub superseded_by: Option<EventId>,
    /// How many peers are known to hold its event.
    pub holders: u32,
    /// The channel or contact.
    pub target: String,
    /// When the message was accepted.
    pub created_ms: u64,
}

/// A [`Report`], and what that has no field for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FullReport {
    /// Everything else.
    pub report: Report,
    /// Whether a peer that we dialled, and never gave its event to, has it.
    pub confirmed: bool,
    /// Whether the node of an invited contact has given a receipt for it.
    pub received: bool,
    /// The event whose id the message's echo had. Without one, it had the [`Report::msgid`].
    pub echoed_as: Option<EventId>,
}

impl FullReport {
    /// The id by which the client that wrote the message knows it.
    pub fn echoed_id(&self) -> String {
        self.echoed_as.map_or_else(|| self.report.msgid.to_string(), |id| id.to_string())
    }
}

/// Bots match `msgid` with the tag of their echo.
impl Serialize for FullReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (report, mut fields) = (&self.report, serializer.serialize_struct("FullReport", 11)?);
        fields.serialize_field("msgid", &self.echoed_id())?;
        fields.serialize_field("short_id", &report.msgid)?;
        fields.serialize_field("event_id", &report.event_id.map(|id| id.to_string()))?;
        fields.serialize_field("state", &report.state)?;
        fields.serialize_field("attempts", &report.attempts)?;
        fields.serialize_field("superseded_by", &report.superseded_by.map(|id| id.to_string()))?;
        fields.serialize_field("holders", &report.holders)?;
        fields.serialize_field("target", &report.target)?;
        fields.serialize_field("created_ms", &report.created_ms)?;
        fields.serialize_field("confirmed", &self.confirmed)?;
        fields.serialize_field("received", &self.received)?;
        fields.end()
    }
}

fn in_hex<S: Serializer>(id: &Option<EventId>, serializer: S) -> Result<S::Ok, S::Error> {
    id.map(|id| id.to_string()).serialize(serializer)
}

impl Record {
    /// What the RPC shows of it, apart from whether it is confirmed.
    pub fn report(&self) -> Report {
        Report {
            msgid: self.key.msgid,
            event_id: self.link().map(|link| link.id),
            state: self.state(),
            attempts: self.attempts,
            superseded_by: if let Stage::Superseded { by, .. } = self.stage { by } else { None },
            holders: self.holders,
            target: self.conversation.target.to_string(),
            created_ms: self.created_ms,
        }
    }

    /// What the RPC shows of it.
    pub fn full_report(&self) -> FullReport {
        FullReport {
            report: self.report(),
            confirmed: self.is_confirmed(),
            received: self.is_received(),
            echoed_as: self.first_event().filter(|_| self.was_echoed_as_event),
        }
    }
}
