//! One client's socket: a reader, a writer and a watchdog, none of which waits for another's I/O.

use std::sync::Arc;
use std::time::{Duration, Instant};

use darkirc_core::kvdb::Ticket;
use event_listener::Event;
use smol::Timer;
use smol::channel::Receiver;
use smol::future::{FutureExt, pending, yield_now};
use smol::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::caps::Cap;
use super::certificate::Certificate;
use super::client::{Client, ClientId};
use super::reader::LineReader;
use super::shared::Shared;
use super::watchdog::Watchdog;
use super::{commands, handshake};

const WATCHDOG_PERIOD: Duration = Duration::from_secs(3);
const HANDSHAKE_TIME: Duration = Duration::from_secs(15);
/// How long a closed client's last `PONG` is waited for.
const LINGER: Duration = Duration::from_millis(300);
const LINES_PER_TURN: u32 = 128;

/// Serves the client `id`'s socket until either side hangs up.
pub(super) async fn serve(
    shared: Arc<Shared>,
    id: ClientId,
    socket: impl AsyncRead + AsyncWrite + Clone + Unpin,
    certificate: Option<Arc<Certificate>>,
    wake: Receiver<()>,
) {
    let connection = Connection { shared: &shared, id, wake, drained: Event::new() };
    if let Some(certificate) = certificate {
        let handshake = handshake::accept_tls(socket.clone(), &certificate);
        match handshake.or(after(HANDSHAKE_TIME, Ok(None))).await {
            Ok(Some(stream)) => {
                let (reader, writer) = smol::io::split(stream);
                connection.run(reader, writer).await;
            }
            Ok(None) => {}
            Err(mistake) => {
                shared.mistakes.log(mistake);
                // To close at once could reset the connection before the client has read why.
                Timer::after(LINGER).await;
            }
        }
    } else {
        connection.run(socket.clone(), socket).await;
    }
    shared.remove_client(id);
}

/// Returns `value` after `delay`.
pub(super) async fn after<T>(delay: Duration, value: T) -> T {
    Timer::after(delay).await;
    value
}

/// What the writer does after writing.
enum Next {
    Continue,
    /// Until it is woken, or this write is durable.
    Wait(Option<Ticket>),
    HangUp,
}

struct Connection<'a> {
    shared: &'a Shared,
    id: ClientId,
    wake: Receiver<()>,
    /// Fires when the writer has taken from the queue.
    drained: Event,
}

impl Connection<'_> {
    fn with_client<T>(&self, act: impl FnOnce(&mut Client) -> T) -> Option<T> {
        self.shared.hub.lock().clients.get_mut(&self.id).map(|client| act(client))
    }

    async fn run(&self, reader: impl AsyncRead + Unpin, writer: impl AsyncWrite + Unpin) {
        let reading = async {
            let (mut reader, mut why) = (BufReader::new(reader), "Connection closed");
            match handshake::expect_plain(&mut reader).await {
                Ok(()) => self.read(LineReader::new(reader)).await,
                Err(mistake) => {
                    self.shared.mistakes.log(mistake);
                    why = mistake;
                }
            }
            // It may have shut only its sending half, and still want the replies.
            self.with_client(|client| client.close(why));
            pending().await
        };
        reading.or(self.write(writer)).or(self.watch()).await;
    }

    async fn read(&self, mut reader: LineReader<impl AsyncRead + Unpin>) {
        for count in (0..LINES_PER_TURN).cycle() {
            let Some(input) = reader.next().await else { return };
            commands::handle(self.shared, self.id, input).await;
            while self.with_client(|client| client.is_backed_up()) == Some(true) {
                // The writer is part of this task, so it cannot run between the check and here.
                self.drained.listen().await;
            }
            if count == LINES_PER_TURN - 1 {
                yield_now().await;
            }
        }
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) {
        // After a failed write the reader goes on, since lines that were typed may be unread.
        let mut broken = false;
        loop {
            let mut out = String::new();
            let next = self.next_output(&mut out);
            self.drained.notify(1);
            if !broken && !out.is_empty() {
                broken = writer.write_all(out.as_bytes()).await.is_err()
                    || writer.flush().await.is_err();
            }
            drop(out);
            let woken = async { self.wake.recv().await.unwrap_or_default() };
            match next {
                Next::Continue => yield_now().await,
                Next::Wait(None) => woken.await,
                Next::Wait(Some(ticket)) => {
                    woken.or(async { drop(self.shared.setup.store.synced(ticket).await) }).await
                }
                Next::HangUp => break,
            }
        }
        let _ = writer.close().await;
        Timer::after(LINGER).await;
    }

    fn next_output(&self, out: &mut String) -> Next {
        let (hub, chat) = (&mut *self.shared.hub.lock(), self.shared.chat());
        let is_complete = self.shared.follow_keys(hub);
        let Some(client) = hub.clients.get_mut(&self.id) else { return Next::HangUp };
        let awaited = client.take_replies(&self.shared.setup.store.progress(), out);
        let fetches = client.caps.has(Cap::ChatHistory);
        if !out.is_empty() {
            if fetches {
                chat.history().raise_floor();
            }
            // An echo or a page shows a message's place, which a crash must not then change.
            chat.history().save();
        }
        if client.closing.is_some() && awaited.is_none() {
            return Next::HangUp;
        }
        if !client.may_be_fed() || !is_complete {
            return Next::Wait(awaited);
        }
        let (viewer, feed) = client.viewer_and_feed();
        let more = match feed.write_messages(chat.history(), viewer, self.shared.now_ms(), out) {
            Ok(more) => more,
            Err(why) => {
                client.close_for(&why);
                return Next::Continue;
            }
        };
        // A notice follows the history before it, and the echo of the message it is about.
        if !more && awaited.is_none() && std::mem::take(&mut client.feed.notices_due) {
            let open = chat.delivery().notices(&client.device.user);
            let (viewer, feed) = client.viewer_and_feed();
            feed.write_notices(open, viewer, out);
        }
        if fetches && !out.is_empty() {
            chat.history().raise_floor();
        }
        let received = client.feed.ping(out);
        client.note_received(received, chat);
        self.shared.write_presence(hub, self.id, out);
        if more { Next::Continue } else { Next::Wait(awaited) }
    }

    /// Returns when the connection must be dropped as it is.
    async fn watch(&self) {
        let mut watchdog = Watchdog::new(Instant::now());
        while self.with_client(|client| watchdog.check(client, Instant::now())) == Some(true) {
            Timer::after(WATCHDOG_PERIOD).await;
        }
    }
}
