//! Tokens.

use crate::process::*;
use crate::support::*;
use moqt_relay::token::{Claims, Key, now};

const HOUR: i64 = 3600;

struct Guarded {
    net: Net,
    key: Key,
}

fn new_key() -> Key {
    Key::create(&tempfile::tempdir().unwrap().path().join("key")).unwrap()
}

fn sign(key: &Key, publish: &[&str], subscribe: &[&str], seconds: i64) -> String {
    let mut claims = Claims::default();
    claims.publish = publish.iter().map(|&prefix| prefix.into()).collect();
    claims.subscribe = subscribe.iter().map(|&prefix| prefix.into()).collect();
    claims.expires = now().as_secs().saturating_add_signed(seconds);
    key.sign(&claims).unwrap()
}

impl Guarded {
    fn start() -> Self {
        let (key, mut settings) = (new_key(), Settings::default());
        settings.key = Some(key.clone());
        Self { net: Net::start(Limits::DEFAULT, settings), key }
    }

    async fn client(&self, scheme: &str, token: &str) -> Client {
        self.net.client_at(scheme, &format!("/room?a=b&jwt={token}")).await.unwrap()
    }
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Subscribe,
    Fetch,
    Status,
    Namespaces,
    Tracks,
    Publish,
    Announce,
}
use Kind::*;

async fn ask(client: &Client, kind: Kind, namespace: &str, params: Params) -> Request {
    let (request_id, parameters) = (client.session.request_id(), params.0);
    let (track_namespace, track_name) = (Namespace::from_path(namespace).to_wire(), track().name);
    let namespace_prefix = track_namespace.clone();
    let first = match kind {
        Subscribe => Message::Subscribe(message::Subscribe {
            request_id,
            track_namespace,
            track_name,
            parameters,
        }),
        Fetch => {
            Message::Fetch(message::Fetch { request_id, track_namespace, track_name, parameters })
        }
        Status => Message::TrackStatus(message::TrackStatus {
            request_id,
            track_namespace,
            track_name,
            parameters,
        }),
        Namespaces => Message::SubscribeNamespace(message::SubscribeNamespace {
            request_id,
            namespace_prefix,
            parameters,
        }),
        Tracks => Message::SubscribeTracks(message::SubscribeTracks {
            request_id,
            namespace_prefix,
            parameters,
        }),
        Announce => Message::PublishNamespace(message::PublishNamespace {
            request_id,
            track_namespace,
            parameters,
        }),
        Publish => Message::Publish(message::Publish {
            request_id,
            track_namespace,
            track_name,
            track_alias: request_id,
            parameters,
            track_properties: Vec::new(),
        }),
    };
    client.session.request(&first).await.unwrap()
}

async fn party(client: Client, kind: Kind, namespace: &str) -> Party {
    let mut request = ask(&client, kind, namespace, none()).await;
    expect_ok(&mut request).await;
    Party { client, request }
}

/// The answer's error code, if it is about a token.
async fn denial(mut request: Request) -> Option<RefusalCode> {
    let Message::RequestError(error) = request.reply().await.unwrap() else { return None };
    let code = RefusalCode::from_u64(error.error_code.into()).unwrap();
    matches!(
        code,
        RefusalCode::Unauthorized | RefusalCode::MalformedAuthToken | RefusalCode::ExpiredAuthToken
    )
    .then_some(code)
}

#[test]
fn every_kind_of_request_needs_a_grant_of_its_role_on_whole_fields() {
    block_on(async {
        let relay = Guarded::start();
        for kind in [Subscribe, Fetch, Status, Namespaces, Tracks, Publish, Announce] {
            let grant = |key, own: &[&str], other: &[&str], seconds| match kind {
                Publish | Announce => sign(key, own, other, seconds),
                _ => sign(key, other, own, seconds),
            };
            let (key, stranger) = (&relay.key, &new_key());
            let client = relay.net.client().await;
            let unauthorized = Some(RefusalCode::Unauthorized);
            assert_eq!(denial(ask(&client, kind, "live/room", none()).await).await, unauthorized);
            for (token, namespace, expected) in [
                (grant(key, &[], &["/"], HOUR), "live/room", unauthorized),
                (grant(key, &[""], &[], HOUR), "live/room", unauthorized),
                (grant(key, &["live/room"], &[], HOUR), "live/room2", unauthorized),
                (grant(key, &["live/room"], &[], HOUR), "live", unauthorized),
                (grant(key, &["/"], &[], -1), "live", Some(RefusalCode::ExpiredAuthToken)),
                (grant(stranger, &["/"], &[], HOUR), "live", Some(RefusalCode::MalformedAuthToken)),
                (grant(key, &["x", "live/room"], &[], HOUR), "live/room/1", None),
                (grant(key, &["/"], &[], HOUR), "any", None),
            ] {
                let request = ask(&client, kind, namespace, none().with_token(&token)).await;
                assert_eq!(denial(request).await, expected, "{kind:?} {namespace}");
            }
        }
    });
}

#[test]
fn a_token_in_the_url_or_setup_holds_for_the_session_and_a_bad_one_closes_it() {
    block_on(async {
        let relay = Guarded::start();
        let good = sign(&relay.key, &["live"], &[], HOUR);
        for scheme in ["moqt", "https"] {
            Party::publishing(relay.client(scheme, &good).await).await;
            for (token, code) in [
                (sign(&new_key(), &["live"], &[], HOUR), CloseCode::MalformedAuthToken),
                (sign(&relay.key, &["live"], &[], -1), CloseCode::ExpiredAuthToken),
            ] {
                // The close may come before the relay's SETUP or after it.
                match relay.net.client_at(scheme, &format!("/?jwt={token}")).await {
                    Ok(client) => assert_eq!(ending(&client).await, code),
                    Err(error) => assert!(
                        error.to_string().contains(&format!("code {}", code as u64)),
                        "{error}"
                    ),
                }
            }
        }
        let address = relay.net.0.local_addr().unwrap();
        let (_endpoint, connection) =
            moqt_relay::client::dial(address, "localhost", &Trust::Anyone).await.unwrap();
        let session = moqt_relay::session::Session::new(connection);
        let _control = session.send_setup(none().with_token(&good)).await.unwrap();
        let (request_id, track_namespace) = (session.request_id(), track().namespace.to_wire());
        let announce =
            message::PublishNamespace { request_id, track_namespace, parameters: vec![] };
        expect_ok(&mut session.request(&Message::PublishNamespace(announce)).await.unwrap()).await;
    });
}

#[test]
fn an_update_cannot_move_a_prefix_beyond_its_grant() {
    block_on(async {
        let relay = Guarded::start();
        let token = sign(&relay.key, &[], &["live"], HOUR);
        for kind in [Namespaces, Tracks] {
            let mut watcher = party(relay.client("moqt", &token).await, kind, "live/a").await;
            let to = |fields: &[u8]| none().with_bytes(key::TRACK_NAMESPACE_PREFIX, fields);
            watcher.update(to(b"\x01\x04live")).await;
            watcher.send_update(to(b"\x00")).await;
            assert_eq!(refusal(&mut watcher.request).await, RefusalCode::Unauthorized);
        }
    });
}

#[test]
fn an_update_with_a_prefix_prolongs_nothing_but_discovery() {
    block_on(async {
        let relay = Guarded::start();
        let all = sign(&relay.key, &["/"], &["/"], HOUR);
        let _publisher = party(relay.client("moqt", &all).await, Publish, "paid/x").await;
        let paid = sign(&relay.key, &["paid"], &["paid"], HOUR);
        let free = sign(&relay.key, &["free"], &["free"], 2 * HOUR);
        for kind in [Subscribe, Publish, Announce] {
            let client = relay.net.client().await;
            let mut request = ask(&client, kind, "paid/x", none().with_token(&paid)).await;
            assert!(!matches!(request.reply().await.unwrap(), Message::RequestError(_)));
            let mut party = Party { client, request };
            let moved = none().with_bytes(key::TRACK_NAMESPACE_PREFIX, b"\x01\x04free");
            party.send_update(moved.with_token(&free)).await;
            assert_eq!(refusal(&mut party.request).await, RefusalCode::Unauthorized, "{kind:?}");
        }
    });
}

#[test]
fn a_refused_publisher_sends_nothing_and_no_token_is_passed_on() {
    block_on(async {
        let relay = Guarded::start();
        let publishing = sign(&relay.key, &["live"], &[], HOUR);
        let publisher = party(relay.client("moqt", &publishing).await, Announce, "live").await;
        let token = || none().with_token(&sign(&relay.key, &[], &["live"], HOUR));
        let client = relay.net.client().await;
        for kind in [Fetch, Status] {
            let _asking = ask(&client, kind, "live/room", token()).await;
            let parameters = match publisher.client.accept_request().await.unwrap().1 {
                Message::Fetch(fetch) => fetch.parameters,
                Message::TrackStatus(status) => status.parameters,
                other => panic!("{other:?}"),
            };
            assert_eq!(Params(parameters).bytes(key::AUTHORIZATION_TOKEN), None);
        }
        let mut subscriber = relay.net.asking(token()).await;
        let _upstream = publisher.accept_subscribe(none()).await;
        subscriber.subscribed().await;
        let client = relay.net.client().await;
        let request = client.publish(&track(), 0, token(), none()).await.unwrap();
        let mut intruder = Party { client, request };
        intruder.datagram(object(0, 0));
        let _stream = intruder.stream(header(1), [0]).await;
        assert_eq!(refusal(&mut intruder.request).await, RefusalCode::Unauthorized);
        denial(ask(&intruder.client, Status, "later", none()).await).await.unwrap();
        publisher.datagram(object(2, 0));
        subscriber.expect_datagram(2, 0).await;
        assert_eq!(relay.net.metric("objects_total"), 1);
        assert_eq!(relay.net.metric("unauthorized_total"), 2);
    });
}

#[test]
fn a_token_that_expires_ends_its_requests_unless_an_update_renews_it() {
    block_on(async {
        let relay = Guarded::start();
        let long = sign(&relay.key, &["/"], &["/"], HOUR);
        let publisher = Party::publishing(relay.client("moqt", &long).await).await;
        let short = sign(&relay.key, &["/"], &["/"], 3);
        let brief = async || relay.client("https", &short).await;
        let mut subscriber = Party::subscribing(brief().await, none()).await;
        let mut renewed = Party::subscribing(brief().await, none()).await;
        let terms = renewed.update(none().with_token(&long)).await;
        assert!(terms.number(key::EXPIRES) > Some(3_000_000));
        let mut watcher = party(brief().await, Tracks, "live").await;
        let mut offered = watcher.client.accept_request().await.unwrap().0;
        offered.send(&request_ok(none())).await.unwrap();
        let mut pusher = party(brief().await, Publish, "pushed").await;
        let mut announcer = party(brief().await, Announce, "pulled").await;
        let viewer = relay.client("moqt", &long).await;
        let mut viewing = ask(&viewer, Subscribe, "pulled", none()).await;
        let mut pulled = announcer.client.accept_request().await.unwrap().0;
        let ok = message::SubscribeOk {
            track_alias: vi(0),
            parameters: vec![],
            track_properties: vec![],
        };
        pulled.send(&Message::SubscribeOk(ok)).await.unwrap();
        viewing.reply().await.unwrap();
        let mut waiting =
            ask(&watcher.client, Subscribe, "none", number(key::RENDEZVOUS_TIMEOUT, 60_000)).await;
        let mut upstream = publisher.stream(header(0), [0]).await;
        let mut cut = subscriber.expect_stream(0, [0]).await;
        let mut kept = renewed.expect_stream(0, [0]).await;

        assert_eq!(subscriber.done().await, (DoneCode::Unauthorized, 1));
        expect_reset(&mut cut, ResetCode::ExpiredAuthToken).await;
        assert_eq!(refusal(&mut waiting).await, RefusalCode::ExpiredAuthToken);
        for request in
            [&mut watcher.request, &mut pusher.request, &mut announcer.request, &mut pulled]
        {
            let end = request.reply().await;
            assert!(
                matches!(end, Err(Error::Cancelled(code)) if code == ResetCode::ExpiredAuthToken as u64),
                "{end:?}"
            );
        }
        for request in [&mut offered, &mut viewing] {
            assert!(matches!(request.reply().await, Ok(Message::PublishDone(_))));
        }
        let late = ask(&subscriber.client, Fetch, "live/room", none()).await;
        assert_eq!(denial(late).await, Some(RefusalCode::ExpiredAuthToken));
        upstream.write(&object(0, 1)).await.unwrap();
        expect_objects(&mut kept, [1]).await;
    });
}

#[test]
fn the_commands_make_and_use_tokens_and_show_none() {
    block_on(async {
        let dir = tempfile::tempdir().unwrap();
        let key = dir.path().join("key").to_str().unwrap().to_owned();
        assert!(command(&["token", "--new-key", &key]).status().await.unwrap().success());
        let mode = std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(&key).unwrap());
        assert_eq!(mode & 0o777, 0o600);
        assert!(failure(&["token", "--new-key", &key]).await.contains("exists"));
        let made =
            command(&["token", "--auth-key", &key, "--publish", "live"]).output().await.unwrap();
        let token = String::from_utf8(made.stdout).unwrap().trim().to_owned();
        let mut relay = command(&["--auth-key", &key, "--listen", "127.0.0.1:0"]);
        let mut relay = Process::spawn(relay.env("RUST_LOG", "moqt_relay=trace")).await;
        let mut shown = String::new();
        for url in ["moqt", "https"].map(|scheme| format!("{}/?jwt={token}", relay.url(scheme))) {
            let published =
                command(&["publish", "live", "t", "--relay", &url]).output().await.unwrap();
            assert!(published.status.success());
            let refused = failure(&["subscribe", "live", "t", "--relay", &url]).await;
            assert!(refused.contains("the token does not grant this"), "{refused}");
            let forged = failure(&["publish", "live", "t", "--relay", &format!("{url}A")]).await;
            assert!(forged.contains("the token is not valid"), "{forged}");
            shown += &(refused + &forged + &relay.logged("the token is not valid").await);
            for misplaced in [&[&*url][..], &["publish", "a", "b", &url], &["--listen", &url]] {
                shown += std::str::from_utf8(&command(misplaced).output().await.unwrap().stderr)
                    .unwrap();
            }
        }
        assert!(token.split('.').all(|part| !shown.contains(part)), "{shown}");
    });
}
