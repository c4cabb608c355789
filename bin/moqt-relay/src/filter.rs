//! What a subscriber asked for: filters (§5.1), priority (§7) and timeouts (§8).
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::wire::params::{Params, key};
use crate::wire::properties::{self, DEFAULT_PRIORITY, TrackProperties};
use crate::wire::{GroupOrder, Location, Refusal, RefusalCode, message, object::Object};
use moqtap_codec::{range_filter, range_filter::RangeFilter, varint::Moqt18};

/// MAX_FILTER_RANGES (§10.3.1.6).
pub(crate) const MAX_FILTER_RANGES: usize = 32;

/// An inclusive range of Locations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: Location,
    pub end: Location,
}

impl Span {
    pub fn contains(&self, at: Location) -> bool {
        (self.start..=self.end).contains(&at)
    }

    /// The part that `other` shares, if any.
    pub fn overlap(&self, other: Span) -> Option<Span> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start <= end).then_some(Span { start, end })
    }

    /// The Groups from `first` to `last`, whole.
    pub fn groups(first: u64, last: u64) -> Self {
        Self { start: Location::new(first, 0), end: Location::new(last, u64::MAX) }
    }

    /// The fields of the Location Filter that selects it.
    pub fn fields(&self) -> Vec<u64> {
        let groups = self.end.group.saturating_sub(self.start.group);
        let last = Some(self.end.object).filter(|&object| object != u64::MAX);
        [self.start.group, self.start.object, groups].into_iter().chain(last).collect()
    }
}

/// The settings of a subscription or fetch. Updates change only what they name (§10.9).
#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub forward: bool,
    pub priority: u8,
    pub order: Option<GroupOrder>,
    /// The fields of the Location Filter.
    pub location: Vec<u64>,
    /// In milliseconds, 0 for none.
    pub object_timeout: u64,
    pub subgroup_timeout: u64,
    /// Sorted by SetID.
    ranges: Vec<RangeFilter>,
}

impl Selection {
    pub fn new(params: &Params) -> Result<Self, Refusal> {
        let defaults = Self {
            forward: true,
            priority: DEFAULT_PRIORITY,
            order: None,
            location: Vec::new(),
            object_timeout: 0,
            subgroup_timeout: 0,
            ranges: Vec::new(),
        };
        defaults.updated(params)
    }

    pub fn updated(&self, params: &Params) -> Result<Self, Refusal> {
        let location = match params.bytes(key::LOCATION_FILTER) {
            Some(raw) => message::decode_location_filter(raw).map_err(|_| INVALID_FILTER)?,
            None => self.location.clone(),
        };
        if matches!(location.as_slice(), [_, start, 0, end] if end < start) {
            return Err(Refusal::new(RefusalCode::InvalidRange, "the range ends before it starts"));
        }
        let priority = params.number(key::SUBSCRIBER_PRIORITY).and_then(|p| p.try_into().ok());
        let timeout = |key, current| params.number(key).unwrap_or(current);
        Ok(Self {
            forward: params.number(key::FORWARD).map_or(self.forward, |forward| forward == 1),
            priority: priority.unwrap_or(self.priority),
            order: params.order().or(self.order),
            location,
            object_timeout: timeout(key::OBJECT_DELIVERY_TIMEOUT, self.object_timeout),
            subgroup_timeout: timeout(key::SUBGROUP_DELIVERY_TIMEOUT, self.subgroup_timeout),
            ranges: self.updated_ranges(params)?,
        })
    }

    fn updated_ranges(&self, params: &Params) -> Result<Vec<RangeFilter>, Refusal> {
        let given =
            range_filter::decode_all_moqt::<Moqt18>(&params.0).map_err(|_| INVALID_FILTER)?;
        let mut ranges = self.ranges.clone();
        ranges.retain(|old| given.iter().all(|new| new.parameter_type != old.parameter_type));
        ranges.extend(given.into_iter().filter(|filter| !filter.ranges.is_empty()));
        if range_filter::total_ranges(&ranges) > MAX_FILTER_RANGES {
            return Err(Refusal::new(RefusalCode::InvalidFilter, "over MAX_FILTER_RANGES"));
        }
        if range_filter::first_repeated_key(&ranges).is_some() {
            return Err(Refusal::new(RefusalCode::InvalidFilter, "a filter is repeated"));
        }
        ranges.sort_by_key(|filter| filter.set_id);
        Ok(ranges)
    }

    /// The Locations a subscription selects when the Largest Object is `largest` (§5.1.2).
    pub fn span(&self, largest: Option<Location>) -> Span {
        let open = |start| Span { start, end: Location::new(u64::MAX, u64::MAX) };
        match (self.location.as_slice(), largest) {
            (&[back], Some(largest)) => {
                let group = match back.checked_sub(1) {
                    Some(back) => largest.group.saturating_sub(back),
                    None => largest.group.saturating_add(1),
                };
                open(Location::new(group, 0))
            }
            (&[0, 0], Some(Location { group, object })) => open(match object.checked_add(1) {
                Some(next) => Location::new(group, next),
                None => Location::new(group.saturating_add(1), 0),
            }),
            (&[group, object], _) => open(Location::new(group, object)),
            (&[group, object, groups, ref last @ ..], _) => Span {
                start: Location::new(group, object),
                end: Location {
                    group: group.saturating_add(groups),
                    object: last.first().copied().unwrap_or(u64::MAX),
                },
            },
            _ => open(Location::default()),
        }
    }

    /// The Locations a fetch selects, if any: it never passes the Largest Object.
    pub fn fetch_span(&self, largest: Option<Location>) -> Option<Span> {
        self.span(largest).overlap(Span { start: Location::default(), end: largest? })
    }

    /// Whether the Range Filters pass `object` of a track with these properties (§5.1.4).
    pub fn passes(&self, object: &Object, track: &TrackProperties) -> bool {
        self.any_set(|filter| {
            let value = match (filter.parameter_type, filter.property_type) {
                (key::SUBGROUP_FILTER, _) => object.subgroup,
                (key::OBJECTID_FILTER, _) => Some(object.location.object),
                (key::PRIORITY_FILTER, _) => Some(object.priority.into()),
                (key::OBJECT_PROPERTY_FILTER, Some(kind)) => {
                    properties::number(&object.properties, kind)
                }
                (_, kind) => kind.and_then(|kind| track.number(kind)),
            };
            value.is_some_and(|value| filter.passes(value))
        })
    }

    /// Whether the Track Property Filters pass a track.
    pub fn passes_track(&self, track: &TrackProperties) -> bool {
        self.any_set(|filter| {
            let value = filter.property_type.and_then(|kind| track.number(kind));
            filter.parameter_type != key::TRACK_PROPERTY_FILTER
                || value.is_some_and(|value| filter.passes(value))
        })
    }

    fn any_set(&self, passes: impl Fn(&RangeFilter) -> bool) -> bool {
        let mut sets = self.ranges.chunk_by(|a, b| a.set_id == b.set_id);
        self.ranges.is_empty() || sets.any(|set| set.iter().all(&passes))
    }
}

const INVALID_FILTER: Refusal = Refusal::new(RefusalCode::InvalidFilter, "a filter is invalid");

#[cfg(test)]
mod tests {
    use super::*;

    fn select(filters: &[(u64, &[u64])]) -> Result<Selection, Refusal> {
        let add = |params: Params, (key, values): &(u64, &[u64])| params.with_numbers(*key, values);
        Selection::new(&filters.iter().fold(Params::default(), add))
    }

    #[test]
    fn location_filters_resolve_against_the_largest_object() {
        const MAX: u64 = u64::MAX;
        for (fields, start, end) in [
            (&[][..], (0, 0), (MAX, MAX)),
            (&[0], (8, 0), (MAX, MAX)),
            (&[1], (7, 0), (MAX, MAX)),
            (&[99], (0, 0), (MAX, MAX)),
            (&[0, 0], (7, 4), (MAX, MAX)),
            (&[2, 5], (2, 5), (MAX, MAX)),
            (&[0, 0, 1], (0, 0), (1, MAX)),
            (&[2, 5, 1, 6], (2, 5), (3, 6)),
        ] {
            let selection = select(&[(key::LOCATION_FILTER, fields)]).unwrap();
            let Span { start: s, end: e } = selection.span(Some(Location::new(7, 3)));
            assert_eq!(((s.group, s.object), (e.group, e.object)), (start, end), "{fields:?}");
        }
    }

    #[test]
    fn range_filters_are_anded_in_a_set_and_ored_across_sets() {
        let selection = select(&[
            (key::OBJECTID_FILTER, &[0, 3, 2]),
            (key::SUBGROUP_FILTER, &[0, 1, 0]),
            (key::OBJECT_PROPERTY_FILTER, &[1, 0x78, 9]),
        ])
        .unwrap();
        let passes = |selection: &Selection, subgroup, id, properties: &'static [u8]| {
            let mut object = Object::new(Location::new(0, id), Some(subgroup), "".into());
            object.properties = properties.into();
            selection.passes(&object, &TrackProperties::default())
        };
        assert!(passes(&selection, 1, 5, &[]));
        assert!(!passes(&selection, 1, 6, &[]));
        assert!(!passes(&selection, 2, 5, &[0x78, 8]));
        assert!(passes(&selection, 2, 6, &[0x78, 9]));
        let removal = Params::default().with_numbers(key::OBJECTID_FILTER, &[]);
        let widened = selection.updated(&removal).unwrap();
        assert!(passes(&widened, 1, 6, &[]) && !passes(&widened, 2, 6, &[]));
    }

    #[test]
    fn invalid_filters_are_refused() {
        let code = |filters: &[(u64, &[u64])]| select(filters).unwrap_err().code;
        let ids = |values| (key::OBJECTID_FILTER, values);
        assert_eq!(code(&[ids(&[0, 1][..]), ids(&[0, 2])]), RefusalCode::InvalidFilter);
        assert_eq!(code(&[ids(&[1; 67])]), RefusalCode::InvalidFilter);
        assert_eq!(code(&[(key::PRIORITY_FILTER, &[0, 256])]), RefusalCode::InvalidFilter);
        assert_eq!(code(&[(key::LOCATION_FILTER, &[1, 5, 0, 4])]), RefusalCode::InvalidRange);
    }
}
