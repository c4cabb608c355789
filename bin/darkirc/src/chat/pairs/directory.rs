//! The pairs on disk, and the boxes by which their packets are known.
//!
//! A pair is read for each change and written back at once. So a packet is never made from a state of
//! the ratchet that a restart would bring back, and a failed write changes nothing.

use std::collections::BTreeMap;

use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction, Urgency};
use parking_lot::{Mutex, MutexGuard};

use super::agenda::Sighting;
use super::letter::Body;
use super::packet::{Packet, Payload, Refusal, Sealed};
use super::pair::{Pair, Received, Standing};
use crate::chat::keys::{PublicKey, SecretKey};
use crate::chat::sealing::Sealer;
use crate::delivery::{Fingerprint, Receipts};

const TREE: &str = "darkirc_pairs";
/// Has the time of the last backup whose restore the pairs have allowed for.
const RESTORE_TREE: &str = "darkirc_restored_pairs";
const RESTORE_KEY: &[u8] = b"from";
const VERSION: u8 = 1;
/// Every box is tried on every private event.
pub(in crate::chat) const MAX_PAIRS: usize = 1024;

/// What stays in memory of a pair.
struct Entry {
    name: String,
    is_inviter: bool,
    gets_receipts: bool,
    secret: SecretKey,
    invite: Sealer,
    /// The contact's key and our box with it, once an invite is accepted.
    shared: Option<(PublicKey, Sealer)>,
    next_token: u64,
}

/// A packet for one of our pairs.
pub(in crate::chat) struct Incoming {
    pub id: Fingerprint,
    packet: (Packet, u64),
    /// Their key, and whether they used the invite's box.
    author: ([u8; 32], bool),
}

/// A pair has a random id, which is its conversation's fingerprint.
pub(in crate::chat) struct Pairs {
    store: StorePtr,
    /// Its lock is held across each change to a pair.
    entries: Mutex<BTreeMap<Fingerprint, Entry>>,
}

fn damaged(why: impl std::fmt::Display) -> StoreError {
    StoreError::Failed(format!("an entry of the tree {TREE} cannot be read: {why}"))
}

/// The ratchet's last state would open messages again, so it is erased.
fn change(batch: Batch, with: Transaction) -> Transaction {
    with.with(TREE, batch).erasing(TREE, Urgency::Now)
}

fn saving(id: Fingerprint, pair: &Pair, with: Transaction) -> Transaction {
    change(Batch::default().put(id, record::encode(VERSION, pair)), with)
}

impl Entry {
    fn new(pair: &Pair) -> Self {
        let mut entry = Self {
            name: pair.name.clone(),
            is_inviter: pair.is_inviter(),
            gets_receipts: true,
            secret: pair.secret(),
            invite: Sealer::of(&SecretKey::from_bytes(pair.invite_key)),
            shared: None,
            next_token: rand::random::<u64>() >> 1,
        };
        entry.follow(pair);
        entry
    }

    fn follow(&mut self, pair: &Pair) {
        self.gets_receipts = pair.gets_receipts;
        if self.shared.is_none() {
            self.shared =
                pair.theirs().map(|theirs| (theirs.clone(), Sealer::new(&theirs, &self.secret)));
        }
    }

    fn open(&self, id: Fingerprint, sealed: &Sealed<'_>) -> Option<Incoming> {
        if let Some((theirs, shared)) = self.shared.as_ref().filter(|it| sealed.is_for(&it.1)) {
            return Some(Incoming {
                id,
                packet: sealed.open(shared)?,
                author: (theirs.to_bytes(), false),
            });
        }
        let guest = self.is_inviter.then(|| sealed.guest(&self.invite))??;
        let packet = sealed.open(&Sealer::new(&guest, &self.secret))?;
        Some(Incoming { id, packet, author: (guest.to_bytes(), true) })
    }
}

/// A packet that has been opened, with the pairs locked.
pub(in crate::chat) struct Reading<'a> {
    entries: MutexGuard<'a, BTreeMap<Fingerprint, Entry>>,
    id: Fingerprint,
    sighting: Sighting,
    /// The pair's bytes on disk.
    before: Vec<u8>,
    pub pair: Pair,
    pub received: Received,
}

impl Reading<'_> {
    /// Unlocks the pairs, and changes nothing.
    pub fn abandon(self) -> Pair {
        self.pair
    }

    /// A packet opens only once, so `commit` must store what it brought together with the change that
    /// it is given. `is_news` says whether the user gets to see its body.
    pub fn finish(
        mut self,
        is_news: bool,
        commit: impl FnOnce(Transaction) -> Result<(), StoreError>,
    ) -> Result<(Pair, Received), StoreError> {
        if let Some(token) = self.received.token {
            self.pair.note_taken(token, is_news, self.sighting);
        }
        let mut change = Transaction::default();
        if record::encode(VERSION, &self.pair) != self.before {
            change = saving(self.id, &self.pair, change);
        }
        commit(change)?;
        self.entries.entry(self.id).and_modify(|entry| entry.follow(&self.pair));
        Ok((self.pair, self.received))
    }
}

impl Pairs {
    pub fn open(store: &StorePtr) -> Result<Self, StoreError> {
        let mut entries = BTreeMap::new();
        store.for_each(TREE, |id, bytes| {
            let pair = record::decode(VERSION, bytes).map_err(damaged)?;
            entries.insert(id.try_into().map_err(damaged)?, Entry::new(&pair));
            Ok::<_, StoreError>(())
        })?;
        let pairs = Self { store: store.clone(), entries: Mutex::new(entries) };
        // Only once, even if this start fails: each time pushes out an older session.
        if let Some(restore) = store.restored_from_ms()?.map(|ms| ms.to_le_bytes().to_vec())
            && store.get(RESTORE_TREE, RESTORE_KEY)?.as_ref() != Some(&restore)
        {
            for id in pairs.ids() {
                pairs.edit(id, Pair::abandon_session)?.ok_or_else(|| damaged("it has bad keys"))?;
            }
            store.write(RESTORE_TREE, Batch::default().put(RESTORE_KEY, restore))?;
        }
        Ok(pairs)
    }

    pub fn ids(&self) -> Vec<Fingerprint> {
        self.entries.lock().keys().copied().collect()
    }

    pub fn named(&self, name: &str) -> Option<Fingerprint> {
        let entries = self.entries.lock();
        entries.iter().find(|(_, entry)| entry.name.eq_ignore_ascii_case(name)).map(|(&id, _)| id)
    }

    /// Those that can be written to.
    pub fn contacts(&self) -> Vec<(String, Fingerprint)> {
        let entries = self.entries.lock();
        let accepted = entries.iter().filter(|(_, entry)| entry.shared.is_some());
        accepted.map(|(&id, entry)| (entry.name.clone(), id)).collect()
    }

    pub fn get(&self, id: Fingerprint) -> Result<Pair, StoreError> {
        let bytes = self.store.get(TREE, &id)?.ok_or_else(|| damaged("it is missing"))?;
        record::decode(VERSION, &bytes).map_err(damaged)
    }

    pub fn add(&self, pair: &Pair) -> Result<Fingerprint, StoreError> {
        let (id, mut entries) = (rand::random(), self.entries.lock());
        self.store.commit(saving(id, pair, Transaction::default()))?;
        entries.insert(id, Entry::new(pair));
        Ok(id)
    }

    pub fn remove(&self, id: Fingerprint) -> Result<(), StoreError> {
        let mut entries = self.entries.lock();
        self.store.commit(change(Batch::default().remove(id), Transaction::default()))?;
        entries.remove(&id);
        Ok(())
    }

    pub fn edit<T>(
        &self,
        id: Fingerprint,
        edit: impl FnOnce(&mut Pair) -> T,
    ) -> Result<T, StoreError> {
        let mut entries = self.entries.lock();
        let mut pair = self.get(id)?;
        let (before, outcome) = (record::encode(VERSION, &pair), edit(&mut pair));
        if record::encode(VERSION, &pair) != before {
            self.store.commit(saving(id, &pair, Transaction::default()))?;
        }
        entries.entry(id).and_modify(|entry| entry.follow(&pair));
        Ok(outcome)
    }

    /// Tokens for `count` messages.
    pub fn receipts_for(&self, id: Fingerprint, count: usize) -> Option<Receipts> {
        let mut entries = self.entries.lock();
        let entry = entries.get_mut(&id)?;
        let first_token = entry.next_token;
        entry.next_token = first_token.wrapping_add(count as u64);
        Some(Receipts { first_token, are_expected: entry.gets_receipts })
    }

    pub fn recognise(&self, content: &[u8]) -> Option<Incoming> {
        let entries = self.entries.lock();
        let sealed = (!entries.is_empty()).then(|| Sealed::of(content))??;
        entries.iter().find_map(|(&id, entry)| entry.open(id, &sealed))
    }

    /// Opens a packet. Nothing changes until the reading is finished.
    pub fn read(
        &self,
        &Incoming { id, ref packet, author }: &Incoming,
        sighting: Sighting,
        now_ms: u64,
    ) -> Result<Reading<'_>, StoreError> {
        let entries = self.entries.lock();
        let mut pair = self.get(id)?;
        let before = record::encode(VERSION, &pair);
        let received = pair.receive(packet.clone(), author, sighting, now_ms);
        Ok(Reading { entries, id, sighting, before, pair, received })
    }

    /// The content of an event that is made at `made_ms`. It is `None` if the ratchet refuses.
    pub fn write(
        &self,
        id: Fingerprint,
        body: Body,
        token: Option<u64>,
        made_ms: u64,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let write = |pair: &mut Pair| {
            Some((
                pair.write(body, token, made_ms)?,
                matches!(pair.standing, Standing::Accepted { .. }),
            ))
        };
        let Some((packet, is_greeting)) = self.edit(id, write)? else { return Ok(None) };
        let entries = self.entries.lock();
        let Some(Entry { secret, invite, shared: Some((_, shared)), .. }) = entries.get(&id) else {
            return Ok(None);
        };
        let ours = is_greeting.then(|| secret.public_key());
        Ok(packet.seal(shared, ours.as_ref().map(|ours| (invite, ours))))
    }

    /// The same, for an event that turns a guest away.
    pub fn refuse(
        &self,
        id: Fingerprint,
        guest: [u8; 32],
        why: Refusal,
        made_ms: u64,
    ) -> Option<Vec<u8>> {
        let shared =
            Sealer::new(&PublicKey::from_bytes(guest).ok()?, &self.entries.lock().get(&id)?.secret);
        let payload = Payload::Refused(why);
        Packet { is_from_inviter: true, made_ms, epoch: 0, offer: None, payload }
            .seal(&shared, None)
    }
}
