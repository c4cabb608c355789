//! Slips with keys that leave a config valid, and its conversations unread.

use crate::chat::{Channel, Contact, Keyring};

/// The table that each warning is about, and its words.
pub fn warnings(
    keyring: &Keyring,
    channels: &[Channel],
    contacts: &[Contact],
) -> Vec<(String, String)> {
    let mut warnings = Vec::new();
    for contact in contacts {
        if let Some(slip) = slip(contact, channels, contacts) {
            warnings.push((format!("contact.{:?}", contact.name), slip.to_owned()));
        }
    }
    let keyed: Vec<_> = keyring.conversations().filter(|it| it.fingerprint.is_some()).collect();
    for (place, later) in keyed.iter().enumerate() {
        let public = |name: &str| {
            contacts.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| &it.public)
        };
        for earlier in keyed.iter().take(place) {
            let consequence = if earlier.fingerprint == later.fingerprint {
                "so one will show the messages of both"
            } else if public(&earlier.name).is_some_and(|key| Some(key) == public(&later.name)) {
                "so both are the same person"
            } else {
                continue;
            };
            let kind = if later.is_channel() { "channel" } else { "contact" };
            let problem =
                format!("{} and {} have the same key, {consequence}", earlier.name, later.name);
            warnings.push((format!("{kind}.{:?}", later.name), problem));
            break;
        }
    }
    warnings
}

fn slip(contact: &Contact, channels: &[Channel], contacts: &[Contact]) -> Option<&'static str> {
    let Contact { public, secret, .. } = contact;
    let mut secrets =
        contacts.iter().map(|it| &it.secret).chain(channels.iter().flat_map(|it| &it.secret));
    if secret.is_spelt_as(public) {
        Some(
            "dm_chacha_public and my_dm_chacha_secret are equal. The first must be the contact's public key",
        )
    } else if secrets.any(|secret| secret.is_spelt_as(public)) {
        Some("dm_chacha_public is one of your own secrets. It must be the contact's public key")
    } else if contacts.iter().any(|it| it.secret.public_key() == *public) {
        Some(
            "dm_chacha_public is your own public key, so nobody else can read this. It must be the contact's",
        )
    } else if public.is_genuine() {
        None
    } else if secret.looks_public() {
        Some("dm_chacha_public and my_dm_chacha_secret seem to be swapped, so nobody can read this")
    } else {
        Some(
            "dm_chacha_public is not a public key, so nobody can read this. A character may be wrong",
        )
    }
}

/// Whether a contact's `dm_chacha_public` may be a secret, as it is if the two fields are swapped.
pub(crate) fn may_be_secret(contact: &Contact, contacts: &[Contact]) -> bool {
    !contact.public.is_genuine()
        || contact.secret.looks_public()
        || contacts.iter().any(|it| it.secret.is_spelt_as(&contact.public))
}
