//! Namespaces and track names (§2.4.1).

use std::sync::Arc;

use moqtap_codec::types::TrackNamespace;

/// A Track Namespace: up to 32 fields. Clones share them, since every watcher keeps a set.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(Arc<[Vec<u8>]>);

impl From<TrackNamespace> for Namespace {
    fn from(wire: TrackNamespace) -> Self {
        Self(wire.0.into())
    }
}

impl Namespace {
    /// The namespace whose fields `path` separates with slashes.
    pub fn from_path(path: &str) -> Self {
        Self(path.split('/').filter(|field| !field.is_empty()).map(Vec::from).collect())
    }

    /// Namespace Prefix Matching (§9.5).
    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// The fields that follow `prefix`.
    pub fn suffix(&self, prefix: &Self) -> TrackNamespace {
        TrackNamespace(self.0.iter().skip(prefix.0.len()).cloned().collect())
    }

    /// Whether a relay must refuse requests that name it (§3.2.1, §3.2.2).
    pub fn is_reserved(&self) -> bool {
        self.0.first().is_some_and(|field| field == b"." || field == b".session")
    }

    /// The codec's form.
    pub fn to_wire(&self) -> TrackNamespace {
        TrackNamespace(self.0.to_vec())
    }
}

/// A Full Track Name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrackName {
    /// The Track Namespace.
    pub namespace: Namespace,
    /// The Track Name within it.
    pub name: Vec<u8>,
}

impl TrackName {
    /// From the two fields of a request.
    pub fn new(namespace: TrackNamespace, name: Vec<u8>) -> Self {
        Self { namespace: namespace.into(), name }
    }
}

fn escape(f: &mut std::fmt::Formatter<'_>, field: &[u8]) -> std::fmt::Result {
    for &byte in field {
        if byte == b'_' || byte.is_ascii_alphanumeric() {
            write!(f, "{}", char::from(byte))?;
        } else {
            write!(f, ".{byte:02x}")?;
        }
    }
    Ok(())
}

/// The form that §1.5 recommends, which is safe to log.
impl std::fmt::Display for TrackName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for field in self.namespace.0.iter() {
            escape(f, field)?;
            f.write_str("-")?;
        }
        f.write_str("-")?;
        escape(f, &self.name)
    }
}
