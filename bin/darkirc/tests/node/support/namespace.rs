//! Keeps a node that could go to the real Tor network away from every other machine.

use std::process::Command;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../script/loopback-only");
/// Set for the second run of a test.
const IS_RERUN: &str = "DARKIRC_TEST_IN_NAMESPACE";

/// Fails the test unless loopback is the only network.
pub fn assert_only_loopback() {
    let links = Command::new("ip").args(["-brief", "link", "show", "up"]).output().unwrap().stdout;
    let links = String::from_utf8(links).unwrap();
    let names: Vec<_> = links.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(names, ["lo"], "run this under script/loopback-only, as `make test-tor` does");
}

/// Runs `test` in a network namespace of its own, where the default ports are free.
pub fn run_alone(test: impl FnOnce()) {
    if std::env::var_os(IS_RERUN).is_some() {
        assert_only_loopback();
        return test();
    }
    let mut rerun = Command::new(SCRIPT);
    rerun.arg(std::env::current_exe().unwrap()).env(IS_RERUN, "1");
    let output = rerun.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}
