//! Object and Track Properties (§2.5, §12), read in place.

use super::{GroupOrder, Refusal, RefusalCode, get_varint, params, put_varint};
use super::{fault::Fault, gaps::PriorGaps, varint::get_slice};
use moqtap_codec::kvp::{KeyValuePair, KvpValue, MAX_KVP_VALUE_LEN};
use std::{ops::RangeInclusive, time::Duration};

/// Property types, by their names in the draft.
#[allow(missing_docs)]
pub mod property {
    pub const OBJECT_DELIVERY_TIMEOUT: u64 = 0x02;
    pub const MAX_CACHE_DURATION: u64 = 0x04;
    pub const SUBGROUP_DELIVERY_TIMEOUT: u64 = 0x06;
    pub const IMMUTABLE: u64 = 0x0B;
    pub const DEFAULT_PUBLISHER_PRIORITY: u64 = 0x0E;
    pub const DEFAULT_PUBLISHER_GROUP_ORDER: u64 = 0x22;
    pub const DYNAMIC_GROUPS: u64 = 0x30;
    pub const PRIOR_GROUP_ID_GAP: u64 = 0x3C;
    pub const PRIOR_OBJECT_ID_GAP: u64 = 0x3E;
}

/// Mandatory Track Properties (§2.5.1). The draft defines none, so the relay understands none.
const MANDATORY: RangeInclusive<u64> = 0x4000..=0x7FFF;

/// The most bytes of Track Properties. It leaves room for all that a relay adds to an answer, within
/// the 8 KiB that the next one reads.
const MAX_TRACK_PROPERTIES: usize = 8000;

pub(crate) const TOO_LONG: Refusal =
    Refusal::new(RefusalCode::MalformedTrack, "the Track Properties are over 8000 bytes");

/// The priority of a publisher or subscriber that states none.
pub const DEFAULT_PRIORITY: u8 = 128;

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Visits each pair, and those inside Immutable Properties (§12.7).
/// `inside` says that `raw` is itself their content, where they may not appear again.
fn walk<'a>(
    mut raw: &'a [u8],
    inside: bool,
    visit: &mut impl FnMut(u64, Value<'a>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let cut_short = |_| Fault::UnparsableProperties;
    let (mut kind, mut immutable_seen) = (0u64, inside);
    while !raw.is_empty() {
        let delta = get_varint(&mut raw).map_err(cut_short)?;
        kind = kind.checked_add(delta).ok_or(Fault::PropertyOutOfBounds)?;
        let number = get_varint(&mut raw).map_err(cut_short)?;
        if kind.is_multiple_of(2) {
            visit(kind, Value::Number(number))?;
            continue;
        }
        if number > MAX_KVP_VALUE_LEN as u64 {
            return Err(Fault::PropertyOutOfBounds);
        }
        let bytes = get_slice(&mut raw, number).map_err(cut_short)?;
        visit(kind, Value::Bytes(bytes))?;
        if kind == property::IMMUTABLE {
            if std::mem::replace(&mut immutable_seen, true) {
                return Err(Fault::RepeatedImmutableProperties);
            }
            walk(bytes, true, visit)?;
        }
    }
    Ok(())
}

/// Reads the Prior Group ID Gap (§12.8) and Prior Object ID Gap (§12.9) from an Object's raw
/// properties, in one pass and without allocating. Also finds the faults the properties show alone.
pub fn object_prior_gaps(raw: &[u8]) -> Result<PriorGaps, Fault> {
    let mut gaps = PriorGaps::default();
    walk(raw, false, &mut |kind, value| {
        let (slot, gap) = match (kind, value) {
            (property::PRIOR_GROUP_ID_GAP, Value::Number(gap)) => (&mut gaps.group, gap),
            (property::PRIOR_OBJECT_ID_GAP, Value::Number(gap)) => (&mut gaps.object, gap),
            _ if MANDATORY.contains(&kind) => return Err(Fault::MandatoryPropertyOnObject),
            _ => return Ok(()),
        };
        if slot.is_some() {
            return Err(Fault::RepeatedGap);
        }
        *slot = Some(gap);
        Ok(())
    })?;
    Ok(gaps)
}

fn find(raw: &[u8], wanted: u64) -> Option<Value<'_>> {
    let mut found = None;
    walk(raw, false, &mut |kind, value| {
        if kind == wanted {
            found.get_or_insert(value);
        }
        Ok(())
    })
    .ok()?;
    found
}

/// The integer property of type `kind`.
pub(crate) fn number(raw: &[u8], kind: u64) -> Option<u64> {
    match find(raw, kind)? {
        Value::Number(number) => Some(number),
        Value::Bytes(_) => None,
    }
}

/// The content of Immutable Properties.
pub(crate) fn immutable(raw: &[u8]) -> Option<&[u8]> {
    match find(raw, property::IMMUTABLE)? {
        Value::Bytes(bytes) => Some(bytes),
        Value::Number(_) => None,
    }
}

fn encoded_length(pairs: &[KeyValuePair]) -> usize {
    let (mut raw, mut previous) = (Vec::new(), 0);
    for pair in pairs {
        let kind = pair.key.into_inner();
        put_varint(&mut raw, kind.saturating_sub(std::mem::replace(&mut previous, kind)));
        match &pair.value {
            KvpValue::Varint(number) => put_varint(&mut raw, number.into_inner()),
            KvpValue::Bytes(bytes) => {
                put_varint(&mut raw, bytes.len() as u64);
                raw.extend_from_slice(bytes);
            }
        }
    }
    raw.len()
}

/// A track's properties, known to be ones the relay may forward.
#[derive(Debug, Default)]
pub(crate) struct TrackProperties {
    pairs: Vec<KeyValuePair>,
    /// Every integer property, the immutable ones too.
    numbers: Vec<(u64, u64)>,
}

impl TrackProperties {
    pub fn parse(pairs: Vec<KeyValuePair>) -> Result<Self, Refusal> {
        if encoded_length(&pairs) > MAX_TRACK_PROPERTIES {
            return Err(TOO_LONG);
        }
        let (mut numbers, mut mandatory) = (Vec::new(), false);
        let mut note = |kind, value| {
            mandatory |= MANDATORY.contains(&kind);
            if let Value::Number(number) = value {
                numbers.push((kind, number));
            }
            Ok(())
        };
        let malformed = Refusal::new(RefusalCode::MalformedTrack, "invalid Track Properties");
        for pair in &pairs {
            let kind = pair.key.into_inner();
            match &pair.value {
                KvpValue::Varint(number) => note(kind, Value::Number(number.into_inner())),
                KvpValue::Bytes(bytes) if kind == property::IMMUTABLE => {
                    walk(bytes, true, &mut note)
                }
                KvpValue::Bytes(bytes) => note(kind, Value::Bytes(bytes)),
            }
            .map_err(|_| malformed.clone())?;
        }
        if mandatory {
            let reason = "the track has a Mandatory Track Property";
            return Err(Refusal::new(RefusalCode::UnsupportedExtension, reason));
        }
        let properties = Self { pairs, numbers };
        match properties.number(property::DEFAULT_PUBLISHER_PRIORITY) {
            Some(256..) => Err(malformed),
            _ => Ok(properties),
        }
    }

    /// What to send in answer to a request with these parameters (§10.2.21).
    pub fn for_request(&self, request: &params::Params) -> Vec<KeyValuePair> {
        match request.number(params::key::INCLUDE_PROPERTIES) {
            Some(0) => Vec::new(),
            _ => self.pairs.clone(),
        }
    }

    pub fn number(&self, kind: u64) -> Option<u64> {
        self.numbers.iter().find(|pair| pair.0 == kind).map(|pair| pair.1)
    }

    pub fn priority(&self) -> u8 {
        let stated = self.number(property::DEFAULT_PUBLISHER_PRIORITY);
        stated.and_then(|priority| priority.try_into().ok()).unwrap_or(DEFAULT_PRIORITY)
    }

    pub fn order(&self) -> GroupOrder {
        params::group_order(self.number(property::DEFAULT_PUBLISHER_GROUP_ORDER).unwrap_or(1))
    }

    pub fn max_cache_duration(&self) -> Option<Duration> {
        self.number(property::MAX_CACHE_DURATION).map(Duration::from_millis)
    }
}
