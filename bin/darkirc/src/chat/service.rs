//! The chat service: what IRC, the RPC and bots call.

use std::sync::Arc;
use std::time::Duration;

use darkirc_core::clock::ClockPtr;
use darkirc_core::event_graph::EventGraph;
use darkirc_core::kvdb::{StoreError, StorePtr, Ticket};
use darkirc_core::publisher::{Publisher, Subscription};
use event_listener::{Event, EventListener};
use log::{error, warn};
use parking_lot::Mutex;
use smol::Task;

use super::composer::CurrentKeys;
use super::history::{History, State};
use super::keyring::{Conversation, Keyring};
use super::lost_secrets::LostSecrets;
use super::message::StoredMessage;
use super::own;
use super::secrets;
use super::sending::{self, Guards, SecretOnDisk, SendError, Sender, Typed};
use super::settings::{DEFAULT_RECEIPT_DELAY, HistorySettings};
use super::store::rows::{Source, Typist};
use super::store::{MessageStore, NewMessage};
use crate::delivery::{
    self, Accepted, Delivery, FullReport, RateLimiter, Relation, SubmitError, Terms,
};

/// How far a subscriber may fall behind.
const SUBSCRIBER_BACKLOG: usize = 4096;

/// What a [`Chat`] is made of.
#[non_exhaustive]
pub struct Parts {
    /// The datastore. The graph must use the same one.
    pub store: StorePtr,
    /// Where messages come from and go.
    pub graph: Arc<EventGraph>,
    /// The graph's clock.
    pub clock: ClockPtr,
    /// The channels and contacts.
    pub keyring: Keyring,
    /// The `[history]` table.
    pub history: HistorySettings,
    /// The `[delivery]` table.
    pub delivery: delivery::Settings,
    /// On a rate-limited network, what gives each message its proof.
    pub limiter: Option<Arc<dyn RateLimiter>>,
    /// The longest wait before a receipt, or any other answer that nobody typed.
    pub receipt_delay: Duration,
    /// Nothing is sent in the clear to a channel for which this is true.
    pub has_secret_on_disk: SecretOnDisk,
}

impl Parts {
    /// With no keys, and the default settings.
    pub fn new(store: StorePtr, graph: Arc<EventGraph>, clock: ClockPtr) -> Self {
        let (keyring, history, delivery) = Default::default();
        Self {
            store,
            graph,
            clock,
            keyring,
            history,
            delivery,
            limiter: None,
            receipt_delay: DEFAULT_RECEIPT_DELAY,
            has_secret_on_disk: Box::new(|_| false),
        }
    }
}

/// A node's conversations. It owns their keys, their history, and the delivery of what is written.
pub struct Chat {
    pub(super) keys: Arc<CurrentKeys>,
    pub(super) guards: Guards,
    pub(super) history: History,
    pub(super) delivery: Arc<Delivery>,
    pub(super) reports: Subscription<FullReport>,
    pub(super) graph: Arc<EventGraph>,
    pub(super) store: StorePtr,
    pub(super) clock: ClockPtr,
    pub(super) answer_delay_ms: u64,
    subscribers: Publisher<Arc<StoredMessage>>,
    pub(super) changed: Event,
    tasks: Mutex<Vec<Task<()>>>,
}

impl Chat {
    /// Opens the history and the delivery records. Call it before the network starts.
    pub fn open(parts: Parts) -> Result<Arc<Self>, StoreError> {
        let Parts {
            store,
            graph,
            clock,
            keyring,
            history,
            delivery,
            limiter,
            receipt_delay,
            has_secret_on_disk,
        } = parts;
        let keys = Arc::new(CurrentKeys::open(&store)?);
        keys.set(keyring.with_invited(&secrets::load(&store)?, keys.pairs.contacts()));
        let delivery = Delivery::open(delivery::Parts {
            settings: delivery,
            store: store.clone(),
            graph: graph.clone(),
            clock: clock.clone(),
            composer: keys.clone(),
            limiter,
        })?;
        let lost_secrets = LostSecrets::open(&store, &keys.get())?;
        let chat = Self {
            keys,
            guards: Guards { lost_secrets, has_secret_on_disk },
            answer_delay_ms: receipt_delay.as_millis().try_into().unwrap_or(u64::MAX),
            history: History::open(store.clone(), clock.clone(), history, graph.last_seq())?,
            reports: delivery.subscribe_in_full(),
            delivery,
            graph,
            store,
            clock,
            subscribers: Publisher::new(SUBSCRIBER_BACKLOG),
            changed: Event::new(),
            tasks: Mutex::default(),
        };
        chat.set_keyring(keyring)?;
        for id in chat.keys.pairs.ids() {
            chat.history.lock().schedule.stir(id, 0);
        }
        Ok(Arc::new(chat))
    }

    /// Starts to deliver messages and to take in those that come.
    pub fn start(self: &Arc<Self>) {
        self.delivery.set_attended(false);
        self.delivery.start();
        *self.tasks.lock() =
            vec![smol::spawn(self.clone().run()), smol::spawn(self.clone().watch())];
    }

    /// Does all that is due now. It is for a simulator, which calls this in place of [`Chat::start`].
    pub fn run_once(&self) -> Result<(), StoreError> {
        while self.turn()?.is_none() {}
        self.delivery.poll();
        Ok(())
    }

    /// Ends its tasks. What is undelivered is taken up at the next start.
    pub fn stop(&self) {
        self.tasks.lock().clear();
        self.delivery.stop();
        if let Err(error) = self.history.lock().save() {
            warn!("Cannot save the history, so the next start reads some events again: {error}");
        }
    }

    /// Sends `text` to a channel or a contact, as several messages if it is long. Once this
    /// returns, they survive a power cut, and are delivered or end in a notice to the user.
    pub async fn send(
        &self,
        from: &Sender,
        target: &str,
        text: &str,
    ) -> Result<Vec<StoredMessage>, SendError> {
        let keyring = self.keyring();
        let target = keyring.spelling(target).unwrap_or(target);
        let (messages, ticket) = self.accept(from, &Typed { target, text, ..Typed::default() })?;
        self.store.synced(ticket).await.map_err(SubmitError::from)?;
        self.history.save();
        Ok(messages)
    }

    /// Receives every message that enters the history from now on, this node's own included. A
    /// subscriber that falls far behind is told so, and finds the rest in [`Chat::history`].
    pub fn subscribe(&self) -> Subscription<Arc<StoredMessage>> {
        self.subscribers.subscribe()
    }

    /// The messages so far.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// What becomes of the messages that were sent.
    pub fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }

    /// The channels and contacts.
    pub fn keyring(&self) -> Keyring {
        self.keys.get()
    }

    /// Lets `user` write in the clear to a channel that once had a secret, or under a secret that
    /// damage has put in doubt.
    pub fn accept_lost_secret(&self, user: &str, channel: &str) {
        match self.keyring().conversation(channel).map(|it| it.fingerprint) {
            Some(None) => self.guards.lost_secrets.accept(user, channel),
            Some(Some(_)) => self.guards.lost_secrets.accept_doubt(user, channel),
            None => {}
        }
    }

    /// Takes on a line. Its messages may be echoed once the ticket is synced.
    pub(crate) fn accept(
        &self,
        from: &Sender,
        line: &Typed<'_>,
    ) -> Result<(Vec<StoredMessage>, Ticket), SendError> {
        // Held throughout, so that the keys cannot change between the check and the record.
        let (messages, accepted) = self.accept_in(&mut self.history.lock(), from, line)?;
        Ok((messages, accepted.ticket))
    }

    pub(super) fn accept_in(
        &self,
        state: &mut State,
        from: &Sender,
        line: &Typed<'_>,
    ) -> Result<(Vec<StoredMessage>, Accepted), SendError> {
        let keyring = self.keyring();
        let (conversation, mut parts) = sending::prepare(&keyring, &self.guards, from, line)?;
        // A history that cannot be read refuses the line before it is on its way.
        let is_widely_held = |id: &_| self.graph.with_engine(|engine| engine.is_widely_held(id));
        let spelling = state.messages.spelling(&conversation, line.target, is_widely_held);
        let spelling = spelling.map_err(SubmitError::from)?;
        for part in &mut parts {
            part.target.clone_from(&spelling);
        }
        let mut relation = relation_of(&mut state.messages, &conversation, line)?;
        let pair = keyring.pair(line.target);
        let is_reaction = relation.is_some_and(|relation| relation.kind.is_reaction());
        let receipts = pair
            .filter(|_| !is_reaction)
            .and_then(|id| self.keys.pairs.receipts_for(id, parts.len()));
        let mut accepted = self.delivery.submit_on(
            parts.clone(),
            Terms {
                relation,
                receipts,
                errand: None,
                steps_ratchet: pair.is_some(),
                idempotency: line.idempotency,
            },
        )?;
        let mut messages = Vec::new();
        for (msgid, part) in accepted.msgids.iter().zip(parts) {
            let typist = Typist {
                device: from.device.clone(),
                is_notice: line.is_notice,
                ..Typist::new(msgid.0, &from.user)
            };
            match self.add_own(state, &conversation, typist, part, relation.take()) {
                Ok(message) => messages.push(message),
                Err(why) => error!("Cannot add a message to the history. It is still sent: {why}"),
            }
        }
        state.note_changed();
        // We cannot open our own packets, so a crash could not bring these back from the journal.
        if pair.is_some() && state.save().is_ok() {
            accepted.ticket = self.store.progress().written;
        }
        self.publish(state);
        Ok((messages, accepted))
    }

    /// `DeliveryServ`'s replies to a line from `user`. By then the history shows what it did.
    pub(crate) fn ask_delivery(&self, user: &str, line: &str) -> Vec<String> {
        let replies = self.delivery.service(user, line);
        let state = &mut *self.history.lock();
        state.own.note_all(&self.reports);
        // On a failure the task tries again.
        let _ = state.own.settle(&mut state.messages, &self.delivery).and_then(|()| state.save());
        self.publish(state);
        replies
    }

    /// The secret channels that came by invite, which no config lists to be joined.
    pub(crate) fn invited_channels(&self) -> Vec<String> {
        let (keyring, configured) = (self.keyring(), self.keyring().configured());
        let channels =
            keyring.conversations().filter(|it| it.is_channel() && it.fingerprint.is_some());
        channels.map(|it| it.name).filter(|name| configured.keys(name).is_none()).collect()
    }

    /// A number for the present keys, once the history has all that they open in the journal.
    pub(crate) fn keys_in_effect(&self) -> Option<u64> {
        let state = self.history.lock();
        state.is_complete.then_some(state.keys_version)
    }

    /// Fires when the history has grown or reached its limit, and when new keys are in effect.
    pub(crate) fn listen(&self) -> EventListener {
        self.changed.listen()
    }

    fn add_own(
        &self,
        state: &mut State,
        conversation: &Conversation,
        typist: Typist,
        part: delivery::Submission,
        relation: Option<Relation>,
    ) -> Result<StoredMessage, StoreError> {
        let msgid = delivery::MsgId(typist.msgid);
        let id = self.delivery.event_at_acceptance(msgid);
        let time = state.messages.time;
        let message = state
            .messages
            .add(NewMessage {
                conversation: conversation.clone(),
                id,
                event: None,
                written_ms: time.now.wall_ms,
                sent_ms: time.latest_ms(),
                arrived_ms: time.now.wall_ms,
                is_news: true,
                source: Source::Typed(typist),
                author: own::author(conversation, &part.nick),
                text: part.text,
                relation,
                spelling: None,
                seal: None,
            })?
            .clone();
        if let Some(id) = id {
            state.own.note_named(msgid, id, conversation);
        }
        Ok(message)
    }

    pub(super) fn publish(&self, state: &mut State) {
        if state.messages.fresh.is_empty() {
            return;
        }
        for message in state.messages.fresh.drain(..) {
            self.subscribers.notify(Arc::new(message));
        }
        self.changed.notify(usize::MAX);
    }
}

/// Only a message of the same conversation is referred to, or a private one's id could go out in
/// public. A reply to any other goes as plain text.
fn relation_of(
    messages: &mut MessageStore,
    conversation: &Conversation,
    line: &Typed<'_>,
) -> Result<Option<Relation>, SendError> {
    let Some((kind, id)) = line.refers_to else { return Ok(None) };
    match messages.as_parent(conversation, id).map_err(SubmitError::from)? {
        Some(parent) => Ok(Some(Relation { kind, parent })),
        None if kind.is_reaction() => Err(SendError::UnknownParent),
        None => Ok(None),
    }
}
