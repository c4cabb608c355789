//! IRCv3 capabilities.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cap {
    Batch,
    Notify,
    ChatHistory,
    EchoMessage,
    LabeledResponse,
    MessageTags,
    Multiline,
    MultiPrefix,
    NoAutojoin,
    NoHistory,
    ReadMarker,
    Sasl,
    Search,
    ServerTime,
    StandardReplies,
    UserhostInNames,
}

pub(super) const OFFERED: [(Cap, &str); 16] = [
    (Cap::Batch, "batch"),
    (Cap::Notify, "cap-notify"),
    (Cap::ChatHistory, "draft/chathistory"),
    (Cap::Multiline, "draft/multiline"),
    (Cap::ReadMarker, "draft/read-marker"),
    (Cap::EchoMessage, "echo-message"),
    (Cap::LabeledResponse, "labeled-response"),
    (Cap::MessageTags, "message-tags"),
    (Cap::MultiPrefix, "multi-prefix"),
    (Cap::NoAutojoin, "no-autojoin"),
    (Cap::NoHistory, "no-history"),
    (Cap::Sasl, "sasl"),
    (Cap::ServerTime, "server-time"),
    (Cap::Search, "soju.im/search"),
    (Cap::StandardReplies, "standard-replies"),
    (Cap::UserhostInNames, "userhost-in-names"),
];

/// The capabilities that a client has enabled.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Caps(u32);

impl Caps {
    pub fn has(self, cap: Cap) -> bool {
        self.0 & 1 << cap as u32 != 0
    }

    /// Their names, with spaces between.
    pub fn names(self) -> String {
        let enabled = OFFERED.iter().filter(|(cap, _)| self.has(*cap));
        enabled.map(|(_, name)| *name).collect::<Vec<_>>().join(" ")
    }

    /// These with the changes of a `CAP REQ`, unless it names one that is not offered.
    pub fn after(self, request: &str) -> Option<Self> {
        request.split_whitespace().try_fold(self, |Self(bits), word| {
            let name = word.strip_prefix('-').unwrap_or(word);
            let bit = 1 << OFFERED.iter().find(|offer| offer.1 == name)?.0 as u32;
            Some(Self(if name == word { bits | bit } else { bits & !bit }))
        })
    }
}
