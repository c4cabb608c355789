//! The `moqt-relay` command, as a person runs it.

use crate::process::{command, failure, start};
use crate::support::*;
use smol::io::AsyncWriteExt;

#[test]
fn lines_go_from_publish_to_subscribe() {
    for scheme in ["", "https://"] {
        lines_go_over(scheme);
    }
}

fn lines_go_over(scheme: &str) {
    run(async |net| {
        let relay = format!("{scheme}{}", net.0.local_addr().unwrap());
        // The relay asks this one for the track once the subscriber is waiting.
        let lookout = net.announcer("chat").await;
        let subscriber =
            command(&["subscribe", "chat/room", "text", "--relay", &relay]).spawn().unwrap();
        drop(lookout.client.accept_request().await.unwrap());
        drop(lookout);
        let mut publisher =
            command(&["publish", "chat/room", "text", "--relay", &relay]).spawn().unwrap();
        let text: String = (0..2000).map(|n| format!("line {n}\n\n")).collect();
        publisher.stdin.take().unwrap().write_all(text.as_bytes()).await.unwrap();
        let output = subscriber.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.stdout == text.as_bytes());
        assert!(publisher.status().await.unwrap().success());
        let error = failure(&["subscribe", "no", "such", "--relay", &relay, "--wait", "0"]).await;
        assert!(error.contains("the track has no publisher"), "{error}");
    });
}

#[test]
fn sigterm_sends_goaway_and_refuses_new_work() {
    block_on(async {
        let mut relay = start(&["--grace", "80"]).await;
        let address = relay.address;
        let mut client = Client::connect(address, "localhost", &Trust::Anyone).await.unwrap();
        relay.signal("TERM").await;
        let go_away = message::GoAway { new_session_uri: vec![], timeout: vi(80_000) };
        assert_eq!(client.relay_control.message().await.unwrap(), Some(Message::GoAway(go_away)));
        assert_eq!(
            refusal(&mut client.subscribe(&track(), none()).await.unwrap()).await,
            RefusalCode::GoingAway
        );
        assert!(Client::connect(address, "localhost", &Trust::Anyone).await.is_err());
        client.close().await;
        assert!(relay.child.status().await.unwrap().success());
    });
}

#[test]
fn sessions_that_outstay_goaway_are_closed() {
    block_on(async {
        let relay = Relay::start(
            ([127, 0, 0, 1], 0).into(),
            Identity::throwaway().unwrap(),
            Limits::DEFAULT,
        );
        let net = Net(relay.unwrap());
        let client = net.client().await;
        let web = net.client_at("https", "/").await.unwrap();
        net.0.go_away(std::time::Duration::from_millis(20)).await;
        net.0.close().await;
        assert_eq!(close_code(&client.session.connection).await, CloseCode::GoawayTimeout);
        assert_eq!(ending(&web).await, CloseCode::GoawayTimeout);
    });
}

#[test]
fn serves_the_given_certificate_and_reloads_it_at_sighup() {
    block_on(async {
        let dir = tempfile::tempdir().unwrap();
        let write = |name, pem| write_file(&dir, name, pem);
        let [ours, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let (cert, key) =
            (write("cert", ours.cert.pem()), write("key", ours.signing_key.serialize_pem()));
        let mut relay = start(&["--cert", &cert, "--key", &key]).await;
        let address = relay.address;
        let connects = async |ca: &str| {
            Client::connect(address, "localhost", &Trust::File(ca.into())).await.is_ok()
        };
        assert!(connects(&cert).await);
        let (old, new) = (write("old", ours.cert.pem()), write("new", other.cert.pem()));
        assert!(!connects(&new).await);
        let open = relay.client("moqt").await;
        // Half of a renewal changes nothing.
        write("cert", format!("\u{feff}{}", other.cert.pem().replace('\n', "\r\n")));
        relay.signal("HUP").await;
        relay.logged("keeping the old certificate").await;
        assert!(connects(&old).await);
        write("key", other.signing_key.serialize_pem());
        relay.signal("HUP").await;
        relay.logged("reloaded the certificate").await;
        assert!(connects(&new).await && !connects(&old).await);
        expect_ok(&mut open.publish(&track(), 0, none(), none()).await.unwrap()).await;
        let error = failure(&["--cert", &key, "--key", &key, "--listen", "127.0.0.1:0"]).await;
        assert!(error.contains(&format!("cannot read a certificate from {key}")), "{error}");
    });
}
