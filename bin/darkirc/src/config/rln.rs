//! `rln_enabled` and the `[rln]` table.

use std::path::PathBuf;

use darkirc_core::net::PUBLIC_MAGIC;
use darkirc_core::rln::{DEFAULT_MESSAGE_LIMIT, Members};

use super::ConfigError;
use super::section::Section;
use super::value::{number, path, switch};

/// The rules of a rate-limited network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RateLimit {
    members: PathBuf,
    message_limit: u16,
}

impl RateLimit {
    /// Reads the members file. A long one takes a while, so a reload leaves it alone.
    pub fn members(&self) -> Result<Members, ConfigError> {
        let error = |problem: &dyn ToString| ConfigError {
            place: format!("rln.members: {}", self.members.display()),
            problem: problem.to_string(),
        };
        let text = std::fs::read_to_string(&self.members).map_err(|cause| error(&cause))?;
        Members::parse(&text, self.message_limit).map_err(|cause| error(&cause))
    }
}

pub(super) fn read(
    top: &mut Section<'_>,
    magic: [u8; 4],
) -> Result<Option<RateLimit>, ConfigError> {
    let mut table = top.table("rln")?;
    let members = table.get("members", path)?;
    let message_limit = table.get("message_limit", number(1..=u16::MAX.into()))?;
    if top.get("rln_enabled", switch)? != Some(true) {
        if members.is_some() {
            table.warn("members", "unused, since rln_enabled is off");
        }
        return Ok(None);
    }
    if magic == PUBLIC_MAGIC {
        let problem = "the public network has no rate limit, and darkirc 0.5.1 can't check these \
                       proofs: give this network net.magic_bytes of its own";
        return Err(top.error("rln_enabled", problem));
    }
    let missing = "missing: name a file with each member's commitment on a line";
    Ok(Some(RateLimit {
        members: members.ok_or_else(|| table.error("members", missing))?,
        message_limit: message_limit.unwrap_or(DEFAULT_MESSAGE_LIMIT),
    }))
}
