//! Keeps the turn of the hour, which recreates messages, out of the tests that are not about it.

use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

/// Every test has at least this long before its nodes' hour turns.
const ROOM_SECS: u64 = 45;

/// What is added to the clocks of this test's nodes. It is 0 unless the hour is about to turn.
pub fn shift_secs() -> i64 {
    thread_local!(static SHIFT_SECS: i64 = {
        let left_secs = 3600 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % 3600;
        if left_secs < ROOM_SECS { -ROOM_SECS.cast_signed() } else { 0 }
    });
    SHIFT_SECS.with(|secs| *secs)
}

/// A [`Config::clock`](super::Config::clock) with `secs` added, unless it is exact.
pub fn add(clock: &str, secs: i64) -> String {
    for (unit, unit_secs) in [('m', 60), ('h', 3600), ('d', 86_400)] {
        if let Some(count) = clock.strip_suffix(unit) {
            return format!("{:+}", count.parse::<i64>().unwrap() * unit_secs + secs);
        }
    }
    clock.to_owned()
}

/// Shifts a command's clock. Unlike the program `faketime`, this leaves it its own process id.
pub fn shift(command: &mut Command, secs: i64) {
    static LIBRARY: LazyLock<String> = LazyLock::new(|| {
        let asked =
            Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        String::from_utf8(asked.unwrap().stdout).unwrap().trim().to_owned()
    });
    command.env("LD_PRELOAD", &*LIBRARY).env("FAKETIME_DISABLE_SHM", "1");
    command.env("FAKETIME", format!("{secs:+}"));
}
