//! Who one client has been told is in a channel. Joins do not travel, so someone on another node
//! joins when they first speak.

use crate::chat::MAX_SPEAKERS;

struct Member {
    nick: String,
    /// A client of this node, which leaves by itself.
    is_local: bool,
}

/// Whoever has been silent longest comes first.
#[derive(Default)]
pub(super) struct Roster(Vec<Member>);

impl Roster {
    pub fn speakers(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|member| !member.is_local).map(|member| member.nick.as_str())
    }

    pub fn has(&self, nick: &str) -> bool {
        self.0.iter().any(|member| member.nick.eq_ignore_ascii_case(nick))
    }

    /// Tells whether the nick is new.
    pub fn add_local(&mut self, nick: &str) -> bool {
        let is_new = !self.remove(nick);
        self.0.push(Member { nick: nick.to_owned(), is_local: true });
        is_new
    }

    /// Tells whether the nick is new.
    pub fn add_speaker(&mut self, nick: &str) -> bool {
        let known = self.take(nick);
        let is_new = known.is_none();
        self.0.push(known.unwrap_or_else(|| Member { nick: nick.to_owned(), is_local: false }));
        is_new
    }

    /// Removes the speaker who has been silent longest, if there are too many.
    pub fn make_room(&mut self) -> Option<String> {
        self.speakers().nth(MAX_SPEAKERS)?;
        let place = self.0.iter().position(|member| !member.is_local)?;
        Some(self.0.remove(place).nick)
    }

    /// Tells whether the nick was there.
    pub fn remove(&mut self, nick: &str) -> bool {
        self.take(nick).is_some()
    }

    fn take(&mut self, nick: &str) -> Option<Member> {
        let place = self.0.iter().rposition(|member| member.nick.eq_ignore_ascii_case(nick))?;
        Some(self.0.remove(place))
    }
}
