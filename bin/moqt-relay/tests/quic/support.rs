//! A relay of the test's own, and publishers and subscribers for it.

pub use moqt_relay::client::Client;
pub use moqt_relay::relay::{Limits, Relay, Settings};
pub use moqt_relay::session::Request;
pub use moqt_relay::tls::{Identity, Trust};
pub use moqt_relay::wire::fetch::{FetchReader, FetchWriter, Record};
pub use moqt_relay::wire::object::{Object, Subgroup, SubgroupReader, SubgroupWriter};
pub use moqt_relay::wire::params::{Params, key};
pub use moqt_relay::wire::properties::property;
pub use moqt_relay::wire::*;
pub use std::time::Duration;

pub const ALL: u64 = u64::MAX;

/// Only a hung test takes this long.
const HUNG: Duration = Duration::from_secs(90);

pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    smol::block_on(moqt_relay::timeout(HUNG, test)).expect("the test hung")
}

pub fn run(test: impl AsyncFnOnce(&Net)) {
    run_with(Limits::DEFAULT, test);
}

pub fn run_with(limits: Limits, test: impl AsyncFnOnce(&Net)) {
    let identity = Identity::throwaway().unwrap();
    block_on(test(&Net(Relay::start(([127, 0, 0, 1], 0).into(), identity, limits).unwrap())));
}

/// Waits until `condition` holds.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        smol::Timer::after(Duration::from_millis(10)).await;
    }
}

/// The value of one metric in `text`.
pub fn metric(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("moqt_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

pub fn none() -> Params {
    Params::default()
}

pub fn number(key: u64, value: u64) -> Params {
    none().with_number(key, value)
}

/// The parameters of a SUBSCRIBE that waits for a publisher.
pub fn waiting() -> Params {
    number(key::RENDEZVOUS_TIMEOUT, 60_000)
}

pub fn range(fields: &[u64]) -> Params {
    none().with_numbers(key::LOCATION_FILTER, fields)
}

pub fn named(namespace: &str, name: &str) -> TrackName {
    TrackName { namespace: Namespace::from_path(namespace), name: name.into() }
}

pub fn track() -> TrackName {
    named("live/room", "video")
}

/// An Object of Subgroup 0 whose payload names it.
pub fn object(group: u64, id: u64) -> Object {
    Object::new(Location::new(group, id), Some(0), format!("{group}.{id}").into())
}

pub fn with_property(mut object: Object, kind: u64, value: u64) -> Object {
    let mut raw = Vec::new();
    put_varint(&mut raw, kind);
    put_varint(&mut raw, value);
    object.properties = raw.into();
    object
}

/// The header of a stream that is all of its Group.
pub fn whole(group: u64) -> Subgroup {
    Subgroup { ends_group: true, ..header(group) }
}

pub fn header(group: u64) -> Subgroup {
    Subgroup { group, id: Some(0), has_properties: true, first_object: true, ..Subgroup::default() }
}

pub struct Net(pub Relay);

impl Net {
    pub fn start(limits: Limits, settings: Settings) -> Self {
        let identity = Identity::throwaway().unwrap();
        Self(Relay::start_with(([127, 0, 0, 1], 0).into(), identity, limits, settings).unwrap())
    }

    /// A relay that is connected to these upstreams.
    pub async fn edge(urls: &[&str], change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        settings.upstreams = urls.iter().map(|url| url.parse().unwrap()).collect();
        change(&mut settings);
        let edge = Self::start(Limits::DEFAULT, settings);
        edge.reaches("upstreams", urls.len() as u64).await;
        edge
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.0.local_addr().unwrap())
    }

    /// Waits until a metric has this value.
    pub async fn reaches(&self, name: &str, value: u64) {
        until(async || self.metric(name) == value).await;
    }

    pub fn metric(&self, name: &str) -> u64 {
        metric(&self.0.metrics(), name)
    }

    pub async fn client_at(&self, scheme: &str, path: &str) -> std::io::Result<Client> {
        let url = format!("{scheme}://{}{path}", self.0.local_addr()?);
        Client::connect_url(&url, &Trust::Anyone).await
    }

    pub async fn try_client(&self) -> std::io::Result<Client> {
        Client::connect(self.0.local_addr()?, "localhost", &Trust::Anyone).await
    }

    pub async fn client(&self) -> Client {
        self.try_client().await.unwrap()
    }

    pub async fn publisher(&self) -> Party {
        self.publisher_of(&track(), none()).await
    }

    pub async fn publisher_of(&self, track: &TrackName, properties: Params) -> Party {
        let client = self.client().await;
        let mut request = client.publish(track, 0, none(), properties).await.unwrap();
        expect_ok(&mut request).await;
        Party { client, request }
    }

    pub async fn announcer(&self, namespace: &str) -> Party {
        let client = self.client().await;
        let mut request = client.publish_namespace(&Namespace::from_path(namespace)).await.unwrap();
        expect_ok(&mut request).await;
        Party { client, request }
    }

    /// A SUBSCRIBE whose answer has not been read.
    pub async fn asking(&self, params: Params) -> Party {
        let client = self.client().await;
        let request = client.subscribe(&track(), params).await.unwrap();
        Party { client, request }
    }

    pub async fn subscriber(&self, params: Params) -> Party {
        let mut subscriber = self.asking(params).await;
        subscriber.subscribed().await;
        subscriber
    }

    /// A publisher and a subscriber.
    pub async fn pair(&self) -> (Party, Party) {
        (self.publisher().await, self.subscriber(none()).await)
    }

    pub async fn send(&self, first: impl FnOnce(moqtap_codec::varint::VarInt) -> Message) -> Party {
        let client = self.client().await;
        let request = client.session.request(&first(client.session.request_id())).await.unwrap();
        Party { client, request }
    }

    pub async fn asking_status(&self) -> Party {
        let (track_namespace, track_name) = (track().namespace.to_wire(), track().name);
        self.send(|request_id| {
            Message::TrackStatus(message::TrackStatus {
                request_id,
                track_namespace,
                track_name,
                parameters: Vec::new(),
            })
        })
        .await
    }

    pub async fn fetching(&self, params: Params) -> Party {
        let (track_namespace, track_name) = (track().namespace.to_wire(), track().name);
        let parameters = params.0;
        self.send(|request_id| {
            Message::Fetch(message::Fetch { request_id, track_namespace, track_name, parameters })
        })
        .await
    }

    /// The records of a FETCH that waits for no publisher.
    pub async fn fetch(&self, params: Params) -> Vec<String> {
        let order = params.order().unwrap_or(GroupOrder::Ascending);
        let mut fetcher = self.fetching(params.with_number(key::FILL_TIMEOUT, 0)).await;
        fetcher.fetch_ok().await;
        fetcher.fetched(order).await.1
    }
}

/// A client with one request.
pub struct Party {
    pub client: Client,
    pub request: Request,
}

impl Party {
    pub async fn publishing(client: Client) -> Self {
        let mut request = client.publish(&track(), 0, none(), none()).await.unwrap();
        expect_ok(&mut request).await;
        Self { client, request }
    }

    pub async fn subscribing(client: Client, params: Params) -> Self {
        let request = client.subscribe(&track(), params).await.unwrap();
        let mut subscriber = Self { client, request };
        subscriber.subscribed().await;
        subscriber
    }

    /// Opens a stream and sends these Objects on it.
    pub async fn stream(
        &self,
        header: Subgroup,
        ids: impl IntoIterator<Item = u64>,
    ) -> SubgroupWriter {
        let mut stream = self.client.open_subgroup(header).await.unwrap();
        for id in ids {
            stream.write(&object(header.group, id)).await.unwrap();
        }
        stream
    }

    pub fn datagram(&self, object: Object) {
        self.client.session.transport().send_datagram(&object, 0);
    }

    pub fn datagrams(&self, objects: impl IntoIterator<Item = Object>) {
        for object in objects {
            self.datagram(object);
        }
    }

    pub async fn next_datagram(&self) -> Object {
        let datagram = self.client.session.transport().read_datagram().await.unwrap();
        Object::from_datagram(&datagram, 0).unwrap().1
    }

    pub async fn expect_datagram(&self, group: u64, id: u64) {
        assert_eq!(self.next_datagram().await.location, Location::new(group, id));
    }

    /// Accepts a stream, which must start with these Objects.
    pub async fn expect_stream(
        &self,
        group: u64,
        ids: impl IntoIterator<Item = u64>,
    ) -> SubgroupReader {
        let mut stream = self.client.accept_subgroup().await.unwrap();
        assert_eq!(stream.header.group, group);
        expect_objects(&mut stream, ids).await;
        stream
    }

    pub async fn subscribed(&mut self) -> message::SubscribeOk {
        match self.request.reply().await.unwrap() {
            Message::SubscribeOk(ok) => ok,
            other => panic!("expected SUBSCRIBE_OK, got {other:?}"),
        }
    }

    pub async fn fetch_ok(&mut self) -> message::FetchOk {
        match self.request.reply().await.unwrap() {
            Message::FetchOk(ok) => ok,
            other => panic!("expected FETCH_OK, got {other:?}"),
        }
    }

    /// The status and Stream Count of PUBLISH_DONE.
    pub async fn done(&mut self) -> (DoneCode, u64) {
        match self.request.reply().await.unwrap() {
            Message::PublishDone(done) => {
                (DoneCode::from_u64(done.status_code.into()).unwrap(), done.stream_count.into())
            }
            other => panic!("expected PUBLISH_DONE, got {other:?}"),
        }
    }

    /// Sends PUBLISH_DONE and waits until the relay has let the publisher go.
    pub async fn end(&mut self, streams: u64) {
        self.request.send(&publish_done(DoneCode::TrackEnded, streams, "")).await.unwrap();
        assert_eq!(self.request.reader.message().await.unwrap(), None);
    }

    pub async fn send_update(&mut self, params: Params) {
        let update = message::RequestUpdate {
            request_id: self.client.session.request_id(),
            parameters: params.0,
        };
        self.request.send(&Message::RequestUpdate(update)).await.unwrap();
    }

    pub async fn update(&mut self, params: Params) -> Params {
        self.send_update(params).await;
        Params(expect_ok(&mut self.request).await.parameters)
    }

    /// The Request ID and records of a fetch stream: payloads, and ends of ranges.
    pub async fn fetched(&self, order: GroupOrder) -> (u64, Vec<String>) {
        let reader = self.client.session.transport().next_uni().await.unwrap();
        let mut stream = FetchReader::new(reader, self.client.intake.clone()).await.unwrap();
        let mut records = Vec::new();
        while let Some(record) = stream.next(order).await.unwrap() {
            records.push(match record {
                Record::Object(got) => {
                    assert_eq!(
                        got.payload,
                        object(got.location.group, got.location.object).payload
                    );
                    String::from_utf8(got.payload.to_vec()).unwrap()
                }
                Record::End(why, Location { group, object: ALL }) => {
                    format!("{why:?} to {group}.*")
                }
                Record::End(why, Location { group, object }) => {
                    format!("{why:?} to {group}.{object}")
                }
            });
        }
        (stream.request_id, records)
    }

    /// Accepts the relay's SUBSCRIBE with Track Alias 0.
    pub async fn accept_subscribe(&self, properties: Params) -> Request {
        let (mut request, first) = self.client.accept_request().await.unwrap();
        let Message::Subscribe(subscribe) = first else {
            panic!("expected SUBSCRIBE, got {first:?}")
        };
        assert_eq!(Params(subscribe.parameters).bytes(key::AUTHORIZATION_TOKEN), None);
        assert_eq!(TrackName::new(subscribe.track_namespace, subscribe.track_name), track());
        let ok = message::SubscribeOk {
            track_alias: vi(0),
            parameters: Vec::new(),
            track_properties: properties.0,
        };
        request.send(&Message::SubscribeOk(ok)).await.unwrap();
        request
    }
}

pub async fn expect_objects(stream: &mut SubgroupReader, ids: impl IntoIterator<Item = u64>) {
    for id in ids {
        let (got, wanted) =
            (stream.next().await.unwrap().unwrap(), object(stream.header.group, id));
        assert_eq!((got.location, got.payload), (wanted.location, wanted.payload));
    }
}

pub async fn expect_fin(stream: &mut SubgroupReader) {
    let next = stream.next().await;
    assert!(matches!(next, Ok(None)), "expected a FIN, got {next:?}");
}

pub async fn expect_reset(stream: &mut SubgroupReader, code: ResetCode) {
    let next = stream.next().await;
    assert!(
        matches!(next, Err(Error::Cancelled(got)) if got == code as u64),
        "expected {code:?}, got {next:?}"
    );
}

pub async fn expect_ok(request: &mut Request) -> message::RequestOk {
    match request.reply().await.unwrap() {
        Message::RequestOk(ok) => ok,
        other => panic!("expected REQUEST_OK, got {other:?}"),
    }
}

pub async fn refusal(request: &mut Request) -> RefusalCode {
    match request.reply().await.unwrap() {
        Message::RequestError(error) => RefusalCode::from_u64(error.error_code.into()).unwrap(),
        other => panic!("expected REQUEST_ERROR, got {other:?}"),
    }
}

/// The code with which the relay closes a session on either transport.
pub async fn ending(client: &Client) -> CloseCode {
    code_of(client.session.transport().closed().await)
}

pub async fn close_code(connection: &quinn::Connection) -> CloseCode {
    code_of(connection.closed().await)
}

fn code_of(error: quinn::ConnectionError) -> CloseCode {
    match error {
        quinn::ConnectionError::ApplicationClosed(close) => {
            CloseCode::from_u64(close.error_code.into()).unwrap()
        }
        other => panic!("expected a close by the relay, got {other:?}"),
    }
}

/// Writes a file in `dir`, and returns its path as a command line takes it.
pub fn write_file(dir: &tempfile::TempDir, name: &str, text: String) -> String {
    let path = dir.path().join(name);
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}
