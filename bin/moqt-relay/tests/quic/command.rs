//! The `moqt-relay` command, as a person runs it.

use crate::support::*;
use smol::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use smol::process::{Child, Command, Stdio};
use std::net::SocketAddr;

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_moqt-relay"));
    command.args(args).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn start(args: &[&str]) -> (Child, SocketAddr) {
    let mut relay = command(args).args(["--listen", "127.0.0.1:0"]).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(relay.stdout.take().unwrap()).read_line(&mut line).await.unwrap();
    (relay, line.trim().strip_prefix("listening on moqt://").unwrap().parse().unwrap())
}

async fn failure(args: &[&str]) -> String {
    let output = command(args).output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn lines_go_from_publish_to_subscribe() {
    run(async |net| {
        let relay = net.0.local_addr().unwrap().to_string();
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
        let (mut relay, address) = start(&["--grace", "80"]).await;
        let mut client = Client::connect(address, "localhost", &Trust::Anyone).await.unwrap();
        Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", relay.id())])
            .status()
            .await
            .unwrap();
        let go_away = message::GoAway { new_session_uri: vec![], timeout: vi(80_000) };
        assert_eq!(client.relay_control.message().await.unwrap(), Some(Message::GoAway(go_away)));
        assert_eq!(
            refusal(&mut client.subscribe(&track(), none()).await.unwrap()).await,
            RefusalCode::GoingAway
        );
        assert!(Client::connect(address, "localhost", &Trust::Anyone).await.is_err());
        client.close().await;
        assert!(relay.status().await.unwrap().success());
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
        net.0.go_away(std::time::Duration::from_millis(20)).await;
        net.0.close().await;
        assert_eq!(close_code(&client.session.connection).await, CloseCode::GoawayTimeout);
    });
}

#[test]
fn serves_the_given_certificate() {
    block_on(async {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, pem: String| {
            let path = dir.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let [ours, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let (cert, key) =
            (write("cert", ours.cert.pem()), write("key", ours.signing_key.serialize_pem()));
        let (_relay, address) = start(&["--cert", &cert, "--key", &key]).await;
        let connects = async |ca: &str| {
            Client::connect(address, "localhost", &Trust::File(ca.into())).await.is_ok()
        };
        assert!(connects(&cert).await);
        assert!(!connects(&write("other", other.cert.pem())).await);
        let error = failure(&["--cert", &key, "--key", &key, "--listen", "127.0.0.1:0"]).await;
        assert!(error.contains(&format!("cannot read a certificate from {key}")), "{error}");
    });
}
