//! What the server knows of one connection.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use darkirc_core::kvdb::{Progress, StoreError, Ticket};
use log::{error, warn};
use smol::channel::{Receiver, Sender, bounded};

use super::caps::{Cap, Caps};
use super::feed::{Feed, Received};
use super::follow::Follow;
use super::line::Line;
use super::monitor::Monitor;
use super::multiline::Multiline;
use super::render::{Viewer, notices};
use super::silence::Silence;
use crate::chat::{Chat, Conversation, Device, MessageId};
use crate::delivery::MsgId;
use crate::timestamp::format_time;

/// With this much unsent, the client's own commands wait.
const PAUSE_BYTES: usize = 1 << 20;
/// With this much unsent, it is disconnected.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// What a queued reply costs beyond its text.
const REPLY_OVERHEAD_BYTES: usize = 48;
const MAX_LOCAL_ECHOES: usize = 1024;

pub(super) type ClientId = u64;

/// How far a connection has come with registering.
#[derive(Default)]
pub(super) struct Login {
    pub negotiating: bool,
    pub is_version_302: bool,
    /// The user name and the real name that it gave. Nobody else is shown them.
    pub user: String,
    pub real_name: String,
    /// The `@device` of its SASL account.
    pub sasl_device: Option<String>,
    pub password: Option<String>,
    /// The base64 received so far in a SASL exchange.
    pub sasl: Option<String>,
    pub authenticated: bool,
    pub failures: u8,
}

struct Reply {
    /// It is held until this write is on the disk.
    ticket: Option<Ticket>,
    text: String,
}

pub(super) struct Client {
    /// What the server calls itself.
    pub server: Arc<str>,
    pub nick: String,
    /// Known once it has registered.
    pub device: Device,
    pub caps: Caps,
    pub login: Login,
    pub registered: Option<Instant>,
    pub away: Option<String>,
    pub invisible: bool,
    pub feed: Feed,
    pub monitor: Monitor,
    pub silence: Silence,
    /// The batch that it is sending.
    pub multiline: Option<Multiline>,
    /// The latest of its messages whose echo had the id of their record.
    pub echoed_locally: VecDeque<MsgId>,
    /// The nicks of this node's clients.
    pub local_nicks: Arc<[String]>,
    pub last_input: Instant,
    /// Set when only the queued replies remain to be written.
    pub closing: Option<Instant>,
    replies: VecDeque<Reply>,
    queued_bytes: usize,
    /// How many queued replies have no ticket.
    plain_replies: usize,
    batches: u64,
    writer: Sender<()>,
}

impl Client {
    /// A client, and what its connection waits on for output.
    pub fn new(server: Arc<str>) -> (Box<Self>, Receiver<()>) {
        let (writer, woken) = bounded(1);
        let client = Self {
            server,
            nick: String::new(),
            device: Device::default(),
            caps: Caps::default(),
            login: Login::default(),
            registered: None,
            away: None,
            invisible: false,
            feed: Feed::default(),
            monitor: Monitor::default(),
            silence: Silence::default(),
            multiline: None,
            echoed_locally: VecDeque::new(),
            local_nicks: Arc::default(),
            last_input: Instant::now(),
            closing: None,
            replies: VecDeque::new(),
            queued_bytes: 0,
            plain_replies: 0,
            batches: 0,
            writer,
        };
        (Box::new(client), woken)
    }

    /// Whether other clients can see it.
    pub fn is_present(&self) -> bool {
        self.registered.is_some() && self.closing.is_none()
    }

    /// How replies address it.
    pub fn name(&self) -> &str {
        if self.nick.is_empty() { "*" } else { &self.nick }
    }

    pub fn has_nick(&self, nick: &str) -> bool {
        self.nick.eq_ignore_ascii_case(nick)
    }

    /// The lines of a batch that was refused for want of the capability must not go one by one.
    pub fn may_send_batches(&self) -> bool {
        self.caps.has(Cap::Multiline) || self.multiline.is_some()
    }

    /// Makes its writer look for output.
    pub fn wake(&self) {
        let _ = self.writer.try_send(());
    }

    pub fn viewer(&self) -> Viewer<'_> {
        let Self { nick, caps, server, silence, echoed_locally, local_nicks, .. } = self;
        Viewer { nick, caps: *caps, server, silence, echoed_locally, local_nicks }
    }

    /// The same, with the feed to write from.
    pub fn viewer_and_feed(&mut self) -> (Viewer<'_>, &mut Feed) {
        let Self { nick, caps, server, silence, echoed_locally, local_nicks, feed, .. } = self;
        (Viewer { nick, caps: *caps, server, silence, echoed_locally, local_nicks }, feed)
    }

    /// A reply to one of its messages must name that by the id which the echo had.
    pub fn note_echo(&mut self, id: MessageId) {
        if let MessageId::Local(msgid) = id {
            self.echoed_locally.truncate(MAX_LOCAL_ECHOES - 1);
            self.echoed_locally.push_front(msgid);
        }
    }

    /// Whether it has joined the channel with this folded name.
    pub fn is_in(&self, channel: &str) -> bool {
        channel.starts_with('#') && self.feed.follows.contains_key(channel)
    }

    /// The folded names of its channels.
    pub fn channels(&self) -> Vec<String> {
        self.feed.follows.keys().filter(|name| name.starts_with('#')).cloned().collect()
    }

    /// Starts to show a conversation, from where the device left it.
    pub fn follow(&mut self, name: &str, conversation: Conversation, chat: &Chat) {
        let backlog = match chat.history().backlog(&self.device, &conversation) {
            Ok(backlog) => backlog,
            Err(why) => return self.close_for(&why),
        };
        let mut follow = Follow::new(name, conversation, backlog, self.viewer());
        // With a new key it is the same channel to the client.
        if let Some(earlier) = self.feed.follows.remove(&follow.conversation.name) {
            follow.roster = earlier.roster;
        }
        self.feed.follows.insert(follow.conversation.name.clone(), follow);
        self.feed.notices_due = true;
        self.wake();
    }

    /// Follows every contact, and each joined channel under its present key. A channel that has
    /// lost its secret stays as it was, so that nothing typed there goes out in the clear.
    pub fn follow_keyring(&mut self, chat: &Chat) {
        let (keyring, mut contact_keys) = (chat.keyring(), HashSet::new());
        // Two contacts with one key have one history, which is shown under the first name.
        let is_shown = |it: &Conversation| {
            it.fingerprint.is_some() && (it.is_channel() || contact_keys.insert(it.fingerprint))
        };
        let private: Vec<_> = keyring.conversations().filter(is_shown).collect();
        self.feed
            .follows
            .retain(|_, it| it.conversation.is_channel() || private.contains(&it.conversation));
        for conversation in private {
            let name = match self.feed.follows.get_mut(&conversation.name) {
                Some(follow) if follow.conversation == conversation => {
                    follow.told_of_lost_secret = false;
                    continue;
                }
                Some(follow) if chat.history().is_shared(&follow.conversation, &conversation) => {
                    (follow.conversation, follow.told_of_lost_secret) = (conversation, false);
                    continue;
                }
                Some(follow) => {
                    let name = follow.name.clone();
                    self.queue([self.privacy_notice(&name, &conversation)], None);
                    name
                }
                None if conversation.is_channel() => continue,
                None => keyring.spelling(&conversation.name).unwrap_or_default().to_owned(),
            };
            self.follow(&name, conversation, chat);
        }
    }

    /// Says who can read a channel.
    pub fn privacy_notice(&self, name: &str, channel: &Conversation) -> Line {
        let kind = match channel.fingerprint {
            Some(_) => "encrypted: only those who have its secret can read it",
            None => "public: anyone can read it, and anyone can use any nick",
        };
        self.server_line("NOTICE", &[name]).text(format!("{name} is {kind}."))
    }

    /// Moves the device's cursors, and dismisses the notices.
    pub fn note_received(&self, received: Received, chat: &Chat) {
        for (conversation, positions) in received.positions {
            if let Err(why) = chat.history().note_shown(&self.device, &conversation, positions) {
                warn!("Cannot record what an IRC client has been shown: {why}");
            }
        }
        for id in received.notices {
            chat.delivery().dismiss(id);
        }
    }

    pub fn server_line(&self, verb: &str, params: &[&str]) -> Line {
        Line::new(Some(&self.server), verb, params)
    }

    /// Notices from the server.
    pub fn server_notices(&self, text: &str) -> Vec<Line> {
        notices(&self.server, self.name(), text)
    }

    /// Wraps `lines` in a batch of this kind, if the client understands batches.
    pub fn batch(&mut self, kind: &[&str], lines: Vec<Line>) -> Vec<Line> {
        if !self.caps.has(Cap::Batch) {
            return lines;
        }
        self.batches += 1;
        let name = self.batches.to_string();
        let start = self.server_line("BATCH", &[&[format!("+{name}").as_str()], kind].concat());
        let end = self.server_line("BATCH", &[&format!("-{name}")]);
        let join = |line: Line| {
            if line.tag("batch").is_some() { line } else { line.tagged("batch", &name) }
        };
        [start].into_iter().chain(lines.into_iter().map(join)).chain([end]).collect()
    }

    /// Queues lines that tell of something that happened at `now_ms`.
    pub fn announce(&mut self, lines: impl IntoIterator<Item = Line>, now_ms: u64) {
        let stamp = self.caps.has(Cap::ServerTime);
        let lines = lines.into_iter();
        self.queue(
            lines.map(|line| if stamp { line.tagged("time", format_time(now_ms)) } else { line }),
            None,
        );
        if self.queued_bytes > MAX_QUEUED_BYTES {
            self.close("You are not reading what the server sends");
        }
    }

    /// Queues lines behind all earlier ones. With a ticket, they wait until that write is durable.
    pub fn queue(&mut self, lines: impl IntoIterator<Item = Line>, ticket: Option<Ticket>) {
        let mut text = String::new();
        for line in lines {
            line.write_to(&mut text);
        }
        if self.closing.is_none() && (ticket.is_some() || !text.is_empty()) {
            self.queued_bytes += text.len() + REPLY_OVERHEAD_BYTES;
            self.plain_replies += usize::from(ticket.is_none());
            self.replies.push_back(Reply { ticket, text });
            self.wake();
        }
    }

    /// Says why, and hangs up once the queue is written.
    pub fn close(&mut self, why: &str) {
        self.queue([Line::new(None, "ERROR", &[]).text(why)], None);
        self.closing.get_or_insert_with(Instant::now);
    }

    /// To go on would leave out messages without a word.
    pub fn close_for(&mut self, why: &StoreError) {
        error!("Cannot read history from the datastore: {why}");
        self.close(&format!("Cannot read history from the datastore: {why}"));
    }

    /// Moves the replies that may go to `out`, and returns the ticket that the next waits for.
    pub fn take_replies(&mut self, store: &Progress, out: &mut String) -> Option<Ticket> {
        while let Some(Reply { ticket, text }) = self.replies.front() {
            match (ticket.filter(|&ticket| ticket > store.synced), &store.failed) {
                (None, _) => out.push_str(text),
                (Some(ticket), None) => return Some(ticket),
                (Some(_), Some(why)) => {
                    let warning = format!("Your message could not be saved and may be lost: {why}");
                    self.server_notices(&warning).iter().for_each(|line| line.write_to(out));
                }
            }
            self.queued_bytes -= text.len() + REPLY_OVERHEAD_BYTES;
            self.plain_replies -= usize::from(ticket.is_none());
            self.replies.pop_front();
        }
        None
    }

    /// Whether chat lines may pass the queue: only echoes can be in it, and no `JOIN`, say.
    pub fn may_be_fed(&self) -> bool {
        self.is_present() && self.plain_replies == 0
    }

    pub fn is_backed_up(&self) -> bool {
        self.queued_bytes > PAUSE_BYTES
    }
}
