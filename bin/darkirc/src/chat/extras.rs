//! What a message says that darkirc 0.5.1 has no field for, and where that travels.

use super::privmsg::Envelope;
use crate::delivery::{IdPrefix, Parent, Relation, RelationKind};

/// When a public message that leaves late was written, in minutes since 1970.
const WRITTEN_TAG: u8 = 2;
const RELATION_TAG: u8 = 3;
const MINUTE_MS: u64 = 60_000;
/// What they take of a sealed channel field. Its tag has the rest.
pub(super) const CHANNEL_FIELD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Extras {
    pub written_ms: Option<u64>,
    /// When the event was made, which only a sealed message says.
    pub made_ms: Option<u64>,
    /// Only one whose parent is an event travels.
    pub relation: Option<Relation>,
}

impl Extras {
    pub fn is_reaction(self) -> bool {
        self.relation.is_some_and(|relation| relation.kind.is_reaction())
    }

    /// Whether it may be in an event with this timestamp. If not, someone has sent a copy.
    pub fn fits_event(self, stamp_ms: u64) -> bool {
        self.made_ms.is_none_or(|made_ms| made_ms.abs_diff(stamp_ms) < 2 * MINUTE_MS)
    }

    /// What darkirc 0.5.1 shows as a message is one here too, and no reaction.
    pub fn of_a_shown_message(self) -> Self {
        Self { relation: self.relation.filter(|relation| !relation.kind.is_reaction()), ..self }
    }

    /// Adds them to the envelope of a public message.
    pub fn add_to(self, content: &mut Vec<u8>) {
        if let Some(Ok(minutes)) = self.written_ms.map(|ms| u32::try_from(ms / MINUTE_MS)) {
            Envelope::add(content, WRITTEN_TAG, &minutes.to_le_bytes());
        }
        if let Some(field) = self.relation_field() {
            Envelope::add(content, RELATION_TAG, &field);
        }
    }

    pub fn in_envelope(envelope: &Envelope<'_>) -> Self {
        let minutes = envelope.field(WRITTEN_TAG).and_then(|bytes| bytes.try_into().ok());
        let minutes = minutes.map(|bytes| u64::from(u32::from_le_bytes(bytes)));
        Self {
            written_ms: minutes.map(|minutes| minutes.saturating_mul(MINUTE_MS)),
            made_ms: None,
            relation: envelope.field(RELATION_TAG).and_then(read_relation),
        }
    }

    /// What a private message seals in its channel field, which darkirc 0.5.1 leaves as zeros and
    /// never reads. So outsiders see no difference.
    pub fn channel_field(self) -> Vec<u8> {
        let minutes = |ms: Option<u64>| u32::try_from(ms? / MINUTE_MS).ok();
        let made = minutes(self.made_ms).unwrap_or(0);
        let lateness = minutes(self.written_ms).map_or(0, |written| made.saturating_sub(written));
        let mut field = made.to_le_bytes().to_vec();
        field.extend(u16::try_from(lateness).unwrap_or(u16::MAX).to_le_bytes());
        field.extend(self.relation_field().unwrap_or_default());
        field.resize(CHANNEL_FIELD_BYTES, 0);
        field
    }

    pub fn in_channel_field(field: &[u8]) -> Self {
        let Some((&[a, b, c, d, e, f], rest)) = field.split_first_chunk() else {
            return Self::default();
        };
        let (made, lateness) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]));
        let ms = |minutes| u64::from(minutes).saturating_mul(MINUTE_MS);
        Self {
            written_ms: (lateness > 0).then(|| ms(made.saturating_sub(lateness.into()))),
            made_ms: (made > 0).then(|| ms(made)),
            relation: read_relation(rest),
        }
    }

    fn relation_field(self) -> Option<Vec<u8>> {
        match self.relation? {
            Relation { kind, parent: Parent::Event(id) } => Some([&[kind as u8][..], &id].concat()),
            Relation { parent: Parent::Local(_), .. } => None,
        }
    }
}

fn read_relation(field: &[u8]) -> Option<Relation> {
    let (&kind, rest) = field.split_first()?;
    let parent: IdPrefix = *rest.first_chunk()?;
    Some(Relation { kind: RelationKind::from_byte(kind)?, parent: Parent::Event(parent) })
}
