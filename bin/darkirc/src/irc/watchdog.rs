//! What happens to a client as time passes.

use std::time::{Duration, Instant};

use super::client::Client;
use super::line::Line;

const REGISTRATION_TIME: Duration = Duration::from_secs(60);
/// How long a new client gets to join its channels before their notices go to it privately.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const IDLE_BEFORE_PING: Duration = Duration::from_secs(120);
const IDLE_BEFORE_CLOSE: Duration = Duration::from_secs(300);
/// How long a closing client gets to read its last lines.
const CLOSING_TIME: Duration = Duration::from_secs(10);

pub(super) struct Watchdog {
    connected: Instant,
    /// The input after which it has been pinged.
    pinged: Option<Instant>,
}

impl Watchdog {
    pub fn new(connected: Instant) -> Self {
        Self { connected, pinged: None }
    }

    /// Does what is due at `now`, and tells whether the connection may stay.
    pub fn check(&mut self, client: &mut Client, now: Instant) -> bool {
        if let Some(since) = client.closing {
            return now - since < CLOSING_TIME;
        }
        let idle = now - client.last_input;
        match client.registered {
            None if now - self.connected > REGISTRATION_TIME => {
                client.close("Registration timed out")
            }
            _ if idle > IDLE_BEFORE_CLOSE => client.close("Ping timeout"),
            _ if idle > IDLE_BEFORE_PING && self.pinged != Some(client.last_input) => {
                self.pinged = Some(client.last_input);
                client.queue([Line::new(None, "PING", &[]).text(&*client.server)], None);
            }
            Some(since) if !client.feed.settled && now - since > SETTLING_TIME => {
                (client.feed.settled, client.feed.notices_due) = (true, true);
                client.wake();
            }
            _ => {}
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a silent client is sent at each of these seconds, until it is dropped.
    fn transcript(is_registered: bool, seconds: &[u64]) -> Vec<String> {
        let (mut client, _wake) = Client::new("darkirc.local".into());
        let start = client.last_input;
        client.registered = is_registered.then_some(start);
        let mut watchdog = Watchdog::new(start);
        let sent_at = |&second: &u64| {
            let (stays, mut out) =
                (watchdog.check(&mut client, start + Duration::from_secs(second)), String::new());
            client.take_replies(&Default::default(), &mut out);
            stays.then(|| out.trim_end().to_owned())
        };
        seconds.iter().map_while(sent_at).collect()
    }

    #[test]
    fn a_client_that_never_registers_is_dropped() {
        assert_eq!(transcript(false, &[60, 61, 9999]), ["", "ERROR :Registration timed out"]);
    }

    #[test]
    fn a_silent_client_is_pinged_once_and_then_dropped() {
        assert_eq!(
            transcript(true, &[120, 121, 300, 301, 9999]),
            ["", "PING :darkirc.local", "", "ERROR :Ping timeout"]
        );
    }
}
