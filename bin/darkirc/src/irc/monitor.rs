//! The nicks that a client wants to hear of. Nobody's presence travels, so a nick is online in the
//! sense of `ISON`: it is a client, a service or a contact, or has spoken in a joined channel.

use super::line::{Line, mask};
use crate::chat::split;

/// Each nick as the client spelt it, and whether it was last told that it is online.
#[derive(Default)]
pub(super) struct Monitor(pub Vec<(String, bool)>);

/// `RPL_MONONLINE` and `RPL_MONOFFLINE`, from `server` to `client`.
pub(super) fn report(server: &str, client: &str, states: &[(String, bool)]) -> Vec<Line> {
    let having = |wanted| states.iter().filter(move |(_, is_online)| *is_online == wanted);
    let online: Vec<_> = having(true).map(|(nick, _)| mask(nick)).collect();
    let offline: Vec<_> = having(false).map(|(nick, _)| nick.clone()).collect();
    let start = |code| Line::new(Some(server), code, &[client]);
    [comma_lists(start("730"), &online), comma_lists(start("731"), &offline)].concat()
}

/// As many lines as it takes to list `words`.
pub(super) fn comma_lists(start: Line, words: &[String]) -> Vec<Line> {
    let text = words.join(" ");
    let list = |piece: &str| start.clone().text(piece.trim_end().replace(' ', ","));
    split(&text, start.room()).map(list).collect()
}
