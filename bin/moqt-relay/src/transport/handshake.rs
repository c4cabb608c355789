//! The HTTP/3 that starts a WebTransport session: SETTINGS, and one CONNECT request.
//!
//! Errors here never quote the request, whose URL may hold a token.

use super::frames::{self, code};
use super::web::{self, WebSession};
use crate::timeout;
use crate::wire::{ALPN, Codes, Error, Reader, Result};
use quinn::{Connection, SendStream};
use std::time::Duration;
use web_transport_proto::http::StatusCode;
use web_transport_proto::{ConnectRequest, ConnectResponse, Frame, Settings, StreamUni};

fn protocol() -> String {
    String::from_utf8_lossy(ALPN).into()
}

/// Answers a client's CONNECT. Returns the session and the query of its URL.
pub(super) async fn accept(connection: &Connection) -> Result<(WebSession, Option<String>)> {
    let control = send_settings(connection).await?;
    let (mut stream, incoming) = connection.accept_bi().await?;
    let mut reader = Reader::with_codes(incoming, Codes::Http3);
    let request = headers(&mut reader).await.map(|frame| ConnectRequest::decode(&mut &*frame));
    let refusal = match request {
        // A browser that cannot offer subprotocols gets the only one there is.
        Ok(Ok(request))
            if request.protocols.is_empty() || request.protocols.contains(&protocol()) =>
        {
            let mut response = ConnectResponse::OK;
            response.protocol = (!request.protocols.is_empty()).then(protocol);
            respond(&mut stream, &response).await?;
            let session = WebSession::start(connection, control, stream, reader);
            return Ok((session, request.url.query().map(String::from)));
        }
        Ok(Ok(_)) => "the client does not offer moqt-20",
        _ => "the request is not for WebTransport",
    };
    respond(&mut stream, &StatusCode::BAD_REQUEST.into()).await?;
    let _ = stream.finish();
    timeout(Duration::from_secs(1), stream.stopped()).await;
    connection.close(code::GENERAL_PROTOCOL_ERROR, refusal.as_bytes());
    Err(Error::violation(refusal))
}

/// Sends CONNECT, once the server has said that it takes it.
pub(super) async fn connect(connection: &Connection, url: &url::Url) -> Result<WebSession> {
    let control = send_settings(connection).await?;
    expect_settings(connection).await?;
    let mut request = Vec::new();
    let encoded = ConnectRequest::new(url.clone()).with_protocol(protocol()).encode(&mut request);
    encoded.map_err(|_| Error::violation("the URL is too long"))?;
    let (mut stream, incoming) = connection.open_bi().await?;
    stream.write_all(&request).await?;
    let mut reader = Reader::with_codes(incoming, Codes::Http3);
    let response = ConnectResponse::decode(&mut &*headers(&mut reader).await?)
        .map_err(|error| Error::violation(format!("the server refused WebTransport: {error}")))?;
    if response.protocol != Some(protocol()) {
        return Err(Error::violation("the server did not choose moqt-20"));
    }
    Ok(WebSession::start(connection, control, stream, reader))
}

/// Opens HTTP/3's control stream, which must stay open as long as the connection.
async fn send_settings(connection: &Connection) -> Result<SendStream> {
    let (mut settings, mut bytes) = (Settings::default(), Vec::new());
    settings.enable_webtransport(1);
    settings.encode(&mut bytes);
    let mut control = connection.open_uni().await?;
    control.write_all(&bytes).await?;
    Ok(control)
}

async fn expect_settings(connection: &Connection) -> Result<()> {
    let mut control = loop {
        let mut reader = Reader::with_codes(connection.accept_uni().await?, Codes::Http3);
        match frames::integer(&mut reader).await.map(StreamUni) {
            Some(StreamUni::CONTROL) => break reader,
            kind => web::set_aside(kind, reader),
        }
    };
    let content = frames::next(&mut control, Frame::SETTINGS).await?.unwrap_or_default();
    web::set_aside(Some(StreamUni::CONTROL), control);
    let mut whole = Vec::new();
    StreamUni::CONTROL.encode(&mut whole);
    frames::put(&mut whole, Frame::SETTINGS, &content);
    match Settings::decode(&mut &*whole) {
        Ok(settings) if settings.supports_webtransport() > 0 => Ok(()),
        _ => Err(Error::violation("the server does not offer WebTransport")),
    }
}

/// The stream's HEADERS frame, whole, as the codec wants it.
async fn headers(reader: &mut Reader) -> Result<Vec<u8>> {
    let content = frames::next(reader, Frame::HEADERS).await?.unwrap_or_default();
    let mut whole = Vec::new();
    frames::put(&mut whole, Frame::HEADERS, &content);
    Ok(whole)
}

async fn respond(stream: &mut SendStream, response: &ConnectResponse) -> Result<()> {
    let mut bytes = Vec::new();
    response.encode(&mut bytes).map_err(|error| Error::violation(error.to_string()))?;
    Ok(stream.write_all(&bytes).await?)
}
