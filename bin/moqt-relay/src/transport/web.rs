//! An established WebTransport session, the only one on its connection.

use super::frames::{self, code};
use crate::{timeout, wire::Reader};
use bytes::{Buf, Bytes};
use quinn::{ApplicationClose, Connection, ConnectionError, SendStream};
use smol::future::FutureExt;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Waker};
use std::time::Duration;
use web_transport_proto::{Capsule, CapsuleError, Frame, StreamUni, VarInt};

/// How long the peer has to hear why its session was closed.
const CLOSING_TIME: Duration = Duration::from_secs(1);
const MAX_REASON: usize = 1024;
/// The most that is buffered of an incomplete capsule.
const MAX_PENDING: usize = 64 * 1024;

pub(super) struct WebSession {
    pub uni_prefix: Bytes,
    pub bi_prefix: Bytes,
    pub datagram_prefix: Bytes,
    /// The ID of the CONNECT stream.
    id: u64,
    connection: Connection,
    /// Our side of the CONNECT stream, until we close the session.
    connect: Mutex<Option<SendStream>>,
    ending: Arc<OnceLock<ConnectionError>>,
    _control: SendStream,
}

fn prefix(integers: &[u64]) -> Bytes {
    let mut out = Vec::new();
    for integer in integers.iter().filter_map(|&integer| VarInt::from_u64(integer).ok()) {
        integer.encode(&mut out);
    }
    out.into()
}

impl WebSession {
    /// Takes over HTTP/3's `control` stream and the two sides of the CONNECT stream.
    pub fn start(
        connection: &Connection,
        control: SendStream,
        connect: SendStream,
        capsules: Reader,
    ) -> Self {
        let (id, ending) = (u64::from(connect.id()), Arc::default());
        let _ = connect.set_priority(i32::MAX);
        smol::spawn(watch(connection.clone(), capsules, Arc::clone(&ending))).detach();
        Self {
            uni_prefix: prefix(&[StreamUni::WEBTRANSPORT.0.into_inner(), id]),
            bi_prefix: prefix(&[Frame::WEBTRANSPORT.0.into_inner(), id]),
            datagram_prefix: prefix(&[id / 4]),
            id,
            connection: connection.clone(),
            connect: Mutex::new(Some(connect)),
            ending,
            _control: control,
        }
    }

    pub async fn admit_uni(&self, mut reader: Reader) -> Option<Reader> {
        let kind = frames::integer(&mut reader).await.map(StreamUni);
        if kind == Some(StreamUni::WEBTRANSPORT) && self.is_named(&mut reader).await {
            return Some(reader);
        }
        set_aside(kind, reader);
        None
    }

    /// Anything else on a bidirectional stream is a further HTTP request, and is rejected.
    pub async fn admit_bi(
        &self,
        mut stream: SendStream,
        mut reader: Reader,
    ) -> Option<(SendStream, Reader)> {
        let kind = frames::integer(&mut reader).await.map(Frame);
        if kind == Some(Frame::WEBTRANSPORT) && self.is_named(&mut reader).await {
            return Some((stream, reader));
        }
        let _ = stream.reset(code::REQUEST_REJECTED);
        reader.stop_with(code::REQUEST_REJECTED);
        None
    }

    pub fn admit_datagram(&self, mut datagram: Bytes) -> Option<Bytes> {
        (VarInt::decode(&mut datagram).ok()?.into_inner() == self.id / 4).then_some(datagram)
    }

    async fn is_named(&self, reader: &mut Reader) -> bool {
        frames::integer(reader).await.map(VarInt::into_inner) == Some(self.id)
    }

    pub fn ending(&self) -> Option<ConnectionError> {
        self.ending.get().cloned()
    }

    /// Sends the code in a capsule, since a browser takes a closed connection for a failure.
    pub fn close(&self, code: u32, reason: &str) {
        if self.connection.close_reason().is_some() {
            return;
        }
        self.ending.get_or_init(|| ConnectionError::LocallyClosed);
        let Some(mut stream) = self.connect.lock().ok().and_then(|mut slot| slot.take()) else {
            return;
        };
        let reason =
            reason.get(..reason.floor_char_boundary(MAX_REASON)).unwrap_or_default().into();
        let (mut capsule, mut frame) = (Vec::new(), Vec::new());
        Capsule::CloseWebTransportSession { code, reason }.encode(&mut capsule);
        frames::put(&mut frame, Frame::DATA, &capsule);
        let connection = self.connection.clone();
        let mut closing = Box::pin(async move {
            let tell = async {
                let _ = stream.write_all(&frame).await;
                let _ = stream.finish();
                connection.closed().await
            };
            timeout(CLOSING_TIME, tell).await;
            connection.close(code::NO_ERROR, b"");
        });
        // Written now, so that it leaves before the resets of the streams that the caller drops.
        if closing.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            smol::spawn(closing).detach();
        }
    }

    pub fn disconnect(&self) {
        self.connection.close(code::NO_ERROR, b"");
    }
}

impl Drop for WebSession {
    fn drop(&mut self) {
        self.disconnect();
    }
}

/// Deals with a stream that is not the session's. To stop one of HTTP/3's own would be an error,
/// so those are read and ignored: our SETTINGS allow no QPACK table, and no second request.
pub(super) fn set_aside(kind: Option<StreamUni>, mut reader: Reader) {
    match kind {
        Some(StreamUni::CONTROL | StreamUni::QPACK_ENCODER | StreamUni::QPACK_DECODER) => {
            smol::spawn(async move { reader.discard().await }).detach();
        }
        _ => reader.stop_with(code::STREAM_CREATION_ERROR),
    }
}

/// Closes the connection when the peer ends the session.
async fn watch(
    connection: Connection,
    mut capsules: Reader,
    ending: Arc<OnceLock<ConnectionError>>,
) {
    let told = close_capsule(&mut capsules).await;
    let connected = connection.close_reason().is_none();
    if let Some((code, reason)) = told.or(connected.then(Default::default)) {
        let close = ApplicationClose { error_code: code.into(), reason: reason.into() };
        ending.get_or_init(|| ConnectionError::ApplicationClosed(close));
    }
    if connected {
        connection.close(code::NO_ERROR, b"");
    }
}

/// The peer's code and reason, or `None` if the CONNECT stream ends or fails without them.
async fn close_capsule(reader: &mut Reader) -> Option<(u32, String)> {
    let mut pending = bytes::BytesMut::new();
    loop {
        let mut rest = pending.as_ref();
        match Capsule::decode(&mut rest) {
            Ok(Capsule::CloseWebTransportSession { code, reason }) => return Some((code, reason)),
            Ok(_) => pending.advance(pending.len().saturating_sub(rest.len())),
            Err(CapsuleError::UnexpectedEnd | CapsuleError::VarInt(_))
                if pending.len() < MAX_PENDING =>
            {
                pending.extend(frames::next(reader, Frame::DATA).await.ok()??);
            }
            Err(_) => return None,
        }
    }
}
