//! The limits that the server announces in `ISUPPORT`.

pub(super) const MAX_AWAY_BYTES: usize = 300;
pub(super) const MAX_CHANNELS: usize = 256;
/// The most channels that one `NAMES` answers for.
pub(super) const MAX_NAMES_TARGETS: usize = 10;
/// The most lines in a page of history.
pub(super) const MAX_PAGE_LINES: usize = 1000;
/// What is announced to a client for which a whole multiline batch counts as one of those.
pub(super) const MAX_PAGE_BATCHES: usize = 100;
pub(super) const MAX_TARGETS: usize = 4;
pub(super) const MAX_TOPIC_BYTES: usize = 390;
pub(super) const MAX_USER_BYTES: usize = 64;
pub(super) const MAX_MONITORED: usize = 100;
pub(super) const MAX_MULTILINE_BYTES: usize = 4096;
pub(super) const MAX_SILENCED: usize = 32;
