//! Masks with `*` and `?`.

/// Whether `nick` fits a mask, in any case.
pub(super) fn fits(mask: &str, nick: &str) -> bool {
    // For each length, whether the mask so far fits that much of the nick.
    let mut fitting: Vec<_> = (0..=nick.len()).map(|length| length == 0).collect();
    for wanted in mask.bytes() {
        let mut before = std::mem::replace(&mut fitting[0], false);
        fitting[0] = before && wanted == b'*';
        for (place, byte) in nick.bytes().enumerate() {
            let now = match wanted {
                b'*' => fitting[place] || fitting[place + 1],
                _ => before && (wanted == b'?' || wanted.eq_ignore_ascii_case(&byte)),
            };
            before = std::mem::replace(&mut fitting[place + 1], now);
        }
    }
    fitting[nick.len()]
}

#[cfg(test)]
mod tests {
    #[test]
    fn masks_fit_whole_nicks_in_any_case() {
        let fits = |mask| super::fits(mask, "Alice");
        assert_eq!(["*", "a*", "*LI*e", "?lic?", "alice*"].map(fits), [true; 5]);
        assert_eq!(["", "a", "*l", "alice?", "b*"].map(fits), [false; 5]);
    }
}
