//! One of a user's clients, which has its own cursor in each conversation.

/// A device's name has no `@`, so no name is like one that was guessed.
const GUESSED: char = '@';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Device {
    /// Delivery notices and read markers belong to the user.
    pub user: String,
    pub name: String,
    /// It has never connected before.
    pub is_new: bool,
}

impl Device {
    /// The device of a client that logs in as `user` or `user@device`. Without a name it is known
    /// by its `traits`: whatever is the same each time that one client connects.
    pub fn of(login: &str, traits: &[u8]) -> Self {
        let (user, named) = login.split_once('@').unwrap_or((login, ""));
        let name = match named.replace(GUESSED, "") {
            named if named.is_empty() => format!("{GUESSED}{:.8}", blake3::hash(traits).to_hex()),
            named => named,
        };
        Self { user: user.to_owned(), name, is_new: false }
    }

    pub fn is_guessed(&self) -> bool {
        self.name.starts_with(GUESSED)
    }

    /// It may be a known client that has changed, and so is shown nothing that its user has had.
    pub fn may_be_known(&self) -> bool {
        self.is_new && self.is_guessed()
    }

    /// The whole user name, by which earlier releases knew it.
    pub fn login(&self) -> String {
        if self.is_guessed() { self.user.clone() } else { format!("{}@{}", self.user, self.name) }
    }
}
