//! The members file, and the Merkle tree that proofs are made against.

use std::collections::HashMap;

use darkirc_circuit::{Fr, TREE_DEPTH, hash_two};

use super::{Commitment, ParseError};

const MAX_MEMBERS: usize = (1 << TREE_DEPTH) - 1;

/// What is wrong with a members file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MembersError {
    /// A line is not a commitment.
    #[error("line {0}: {1}")]
    Line(usize, ParseError),
    /// Nobody could send.
    #[error("it lists no members")]
    Empty,
    /// The tree has no room for them.
    #[error("it lists more than {MAX_MEMBERS} members")]
    TooMany,
}

/// The members in the order of the file, each with the same budget.
#[derive(Clone, Debug)]
pub struct Members {
    limit: u16,
    positions: HashMap<Commitment, usize>,
    /// From the leaves up to the root's children: the nodes that have a member below them, and
    /// the value of all others.
    levels: Vec<(Vec<Fr>, Fr)>,
    root: Fr,
}

impl Members {
    /// Reads a commitment from each line; `#` starts a comment. Each member may send `limit`
    /// messages an epoch.
    pub fn parse(text: &str, limit: u16) -> Result<Self, MembersError> {
        let mut positions = HashMap::new();
        let mut nodes = Vec::new();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let word = line.split('#').next().unwrap_or_default().trim();
            if word.is_empty() {
                continue;
            } else if nodes.len() == MAX_MEMBERS {
                return Err(MembersError::TooMany);
            }
            let member: Commitment =
                word.parse().map_err(|error| MembersError::Line(number, error))?;
            positions.entry(member).or_insert(nodes.len());
            nodes.push(hash_two(member.0, limit.into()));
        }
        let mut levels = Vec::new();
        let mut empty = Fr::default();
        for _ in 0..TREE_DEPTH {
            let parent = |pair: &[Fr]| hash_two(pair[0], pair.get(1).copied().unwrap_or(empty));
            let parents = nodes.chunks(2).map(parent).collect();
            levels.push((std::mem::replace(&mut nodes, parents), empty));
            empty = hash_two(empty, empty);
        }
        Ok(Self { limit, positions, levels, root: *nodes.first().ok_or(MembersError::Empty)? })
    }

    /// The messages that a member may send in an epoch.
    pub fn limit(&self) -> u16 {
        self.limit
    }

    /// How many the file lists.
    pub fn count(&self) -> usize {
        self.levels.first().map_or(0, |(leaves, _)| leaves.len())
    }

    /// Whether the file lists `member`.
    pub fn contains(&self, member: &Commitment) -> bool {
        self.positions.contains_key(member)
    }

    /// A member's position, and its sibling at each level.
    pub(super) fn path(&self, member: &Commitment) -> Option<(usize, Vec<Fr>)> {
        let position = *self.positions.get(member)?;
        let levels = self.levels.iter().enumerate();
        let siblings = levels
            .map(|(level, (nodes, empty))| *nodes.get(position >> level ^ 1).unwrap_or(empty));
        Some((position, siblings.collect()))
    }

    /// The root as it was when the file had only its first `count` members, so that proofs stay
    /// valid when more are appended.
    pub(super) fn root_of_first(&self, count: usize) -> Option<Fr> {
        if count >= self.count() {
            return (count == self.count()).then_some(self.root);
        }
        // Up from the first empty leaf: what is left of this path is full, and what is right empty.
        self.levels.iter().enumerate().try_fold(Fr::default(), |node, (level, (nodes, empty))| {
            Some(match count >> level {
                place if place % 2 == 1 => hash_two(*nodes.get(place - 1)?, node),
                _ => hash_two(node, *empty),
            })
        })
    }
}
