//! `NickServ`: the identities with which this node pays for messages on a rate-limited network.

use std::collections::BTreeMap;
use std::sync::Arc;

use darkirc_core::clock::ClockPtr;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction, Urgency};
use darkirc_core::rln::{EPOCH_MS, Identity, ReserveError, Rln};
use parking_lot::Mutex;

use crate::chat::{fold, is_nick};
use crate::delivery::{Permit, RateLimiter, Refusal, Slots};
use crate::irc::Service;
use crate::timestamp::format_minute;

const NAME: &str = "NickServ";
/// Name to secret, and [`ACTIVE_KEY`] to a name.
const TREE: &str = "darkirc_rln_identities";
/// No identity has an empty name.
const ACTIVE_KEY: &str = "";
const MAX_IDENTITIES: usize = 64;

const HELP: [&str; 8] = [
    "NickServ keeps the identities that pay for this node's messages. They have nothing to do with nicks.",
    "IMPORT <name> <secret>: add an identity, as darkirc --gen-rln-identity prints it",
    "LIST: every identity, with its commitment and budget",
    "SWITCH <name>: send with this identity",
    "REMOVE <name>: erase an identity's secret",
    "BUDGET: how many messages you can still send in this epoch",
    "HELP: this text",
    "Never use one identity on two running nodes: they may take the same slot, and get it slashed.",
];
const NO_IDENTITY: &str =
    "you have no rate-limit identity in use: add one with /msg NickServ IMPORT <name> <secret>";

#[derive(Default)]
struct Identities {
    by_name: BTreeMap<String, Identity>,
    active: Option<String>,
}

impl Identities {
    fn active(&self) -> Option<(&String, &Identity)> {
        self.by_name.get_key_value(self.active.as_ref()?)
    }
}

/// Why a command changed nothing.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("There is no identity with that name. LIST shows them.")]
    Unknown,
    #[error("A name has 1 to 24 letters, digits or -_[]\\^{{}}|`.")]
    Name,
    #[error("Not imported: {0}.")]
    Secret(#[from] darkirc_core::rln::ParseError),
    #[error("Not imported: you already have that name or secret, as {0}.")]
    Exists(String),
    #[error("Not imported: a node keeps at most {MAX_IDENTITIES} identities.")]
    TooMany,
    #[error("That could not be saved: {0}.")]
    Store(#[from] StoreError),
}

/// The node's identities. They are shared by all its IRC users, and one is in use.
pub struct NickServ {
    rln: Arc<Rln>,
    store: StorePtr,
    clock: ClockPtr,
    identities: Mutex<Identities>,
}

impl NickServ {
    /// Loads the identities.
    pub fn open(rln: Arc<Rln>, store: StorePtr, clock: ClockPtr) -> Result<Arc<Self>, StoreError> {
        let mut identities = Identities::default();
        store.for_each(TREE, |key, value| {
            let (name, value) = (String::from_utf8_lossy(key), String::from_utf8_lossy(value));
            if name == ACTIVE_KEY {
                identities.active = Some(value.into_owned());
            } else {
                let damaged =
                    |_| StoreError::Failed("a rate-limit identity in it is damaged".into());
                identities.by_name.insert(name.into_owned(), value.parse().map_err(damaged)?);
            }
            Ok::<_, StoreError>(())
        })?;
        Ok(Arc::new(Self { rln, store, clock, identities: Mutex::new(identities) }))
    }

    fn describe(&self, name: &str, identity: &Identity) -> String {
        let now_ms = self.clock.now().wall_ms;
        match self.rln.budget(identity, now_ms) {
            Ok(left) => {
                let (limit, seconds) =
                    (self.rln.members().limit(), (EPOCH_MS - now_ms % EPOCH_MS).div_ceil(1000));
                format!(
                    "{name} has {left} of {limit} messages left; the budget renews in {seconds} s"
                )
            }
            Err(ReserveError::Exhausted { until_ms }) => format!(
                "{name} has 0 of {} messages left until {}, since a restore or damage may have lost \
                 which slots it has used",
                self.rln.members().limit(),
                format_minute(until_ms)
            ),
            Err(why) => format!("{name} cannot send: {why}"),
        }
    }

    fn budget(&self, identities: &Identities) -> String {
        match identities.active() {
            Some((name, identity)) => format!("In use: {}.", self.describe(name, identity)),
            None => format!("Messages wait, because {NO_IDENTITY}"),
        }
    }

    fn list(&self, identities: &Identities) -> Vec<String> {
        let line = |(name, identity): (&String, &Identity)| {
            format!("{}. Commitment: {}", self.describe(name, identity), identity.commitment())
        };
        identities.by_name.iter().map(line).chain([self.budget(identities)]).collect()
    }

    fn import(
        &self,
        identities: &mut Identities,
        name: String,
        secret: &str,
    ) -> Result<String, Failure> {
        let identity: Identity = secret.parse()?;
        if let Some((known, _)) =
            identities.by_name.iter().find(|known| *known.0 == name || *known.1 == identity)
        {
            return Err(Failure::Exists(known.clone()));
        } else if !is_nick(&name) {
            return Err(Failure::Name);
        } else if identities.by_name.len() >= MAX_IDENTITIES {
            return Err(Failure::TooMany);
        }
        let active = identities.active().map_or(&name, |(active, _)| active).clone();
        let batch =
            Batch::default().put(&*name, secret.into()).put(ACTIVE_KEY, active.clone().into());
        self.store.write(TREE, batch)?;
        let reply = format!("Imported: {}.", self.describe(&name, &identity));
        identities.by_name.insert(name, identity);
        identities.active = Some(active);
        Ok(reply)
    }

    fn switch(&self, identities: &mut Identities, name: String) -> Result<String, Failure> {
        identities.by_name.get(&name).ok_or(Failure::Unknown)?;
        self.store.write(TREE, Batch::default().put(ACTIVE_KEY, name.clone().into()))?;
        identities.active = Some(name);
        Ok(self.budget(identities))
    }

    fn remove(&self, identities: &mut Identities, name: String) -> Result<String, Failure> {
        identities.by_name.get(&name).ok_or(Failure::Unknown)?;
        let removal = Transaction::default().with(TREE, Batch::default().remove(&*name));
        self.store.commit(removal.erasing(TREE, Urgency::Now))?;
        identities.by_name.remove(&name);
        Ok(format!("Removed {name}. {}", self.budget(identities)))
    }
}

impl Service for NickServ {
    fn name(&self) -> &'static str {
        NAME
    }

    fn answer(&self, _: &str, command: &str) -> Vec<String> {
        let identities = &mut *self.identities.lock();
        let mut words = command.split_whitespace();
        let verb = fold(words.next().unwrap_or("help"));
        let reply = match (verb.as_str(), &words.collect::<Vec<_>>()[..]) {
            ("help", _) => return HELP.map(String::from).into(),
            ("list", []) => return self.list(identities),
            ("budget", []) => Ok(self.budget(identities)),
            ("import", [name, secret]) => self.import(identities, fold(name), secret),
            ("switch", [name]) => self.switch(identities, fold(name)),
            ("remove", [name]) => self.remove(identities, fold(name)),
            _ => Ok(
                "Try IMPORT <name> <secret>, LIST, SWITCH <name>, REMOVE <name>, BUDGET or HELP."
                    .into(),
            ),
        };
        vec![reply.unwrap_or_else(|failure| failure.to_string())]
    }
}

impl RateLimiter for NickServ {
    fn reserve(&self, wall_ms: u64) -> Result<Permit, Refusal> {
        let identities = self.identities.lock();
        let (name, identity) =
            identities.active().ok_or_else(|| Refusal::Unavailable(NO_IDENTITY.into()))?;
        match self.rln.reserve(identity, wall_ms) {
            Ok(slot) => {
                Ok(Permit { ticket: slot.ticket, prove: Box::new(|event| slot.prove(event)) })
            }
            Err(ReserveError::Exhausted { until_ms }) => Err(Refusal::BudgetExhausted { until_ms }),
            Err(why) => {
                Err(Refusal::Unavailable(format!("your identity {name} cannot send: {why}")))
            }
        }
    }

    fn slots(&self, wall_ms: u64) -> Option<Slots> {
        let identities = self.identities.lock();
        let left = self.rln.budget(identities.active()?.1, wall_ms).ok()?;
        Some(Slots { left: left.into(), limit: self.rln.members().limit().into() })
    }
}

/// `NickServ` on a network without rate limits.
pub struct NoIdentities;

impl Service for NoIdentities {
    fn name(&self) -> &'static str {
        NAME
    }

    fn answer(&self, _: &str, _: &str) -> Vec<String> {
        vec![
            "This network has no rate limits (rln_enabled is off) and no nick registration.".into(),
        ]
    }
}
