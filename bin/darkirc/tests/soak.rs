//! Ten real nodes through 240 rotations: memory, disk and file descriptors must level off.
//! `SOAK_HOURS` makes it longer. It cannot be much shorter, since the index of ids fills for 131.

#![allow(clippy::restriction, reason = "a panic here is a failed test")]

#[path = "node/support/mod.rs"]
pub mod support;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use support::{Config, Node, wait_until};

const NODES: usize = 10;

const MESSAGES_AN_HOUR_EACH: usize = 50;

/// A clock that keeps jumping is never proven, so the message store deletes nothing by age. Its size
/// limit stands in for that.
const SETTINGS: &str =
    "event_graph.flood_limit = 1000000\ndelivery.retry_secs = 1\nhistory.max_mib = 1";

/// The largest among the nodes: resident KiB, disk KiB, open files.
fn usage(nodes: &[Node]) -> [u64; 3] {
    let each = nodes.iter().map(|node| {
        let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", node.pid())).unwrap();
        let process = Path::new("/proc").join(child.trim());
        let status = fs::read_to_string(process.join("status")).unwrap();
        let resident = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap();
        let files = fs::read_dir(process.join("fd")).unwrap().count() as u64;
        [resident.parse().unwrap(), disk_kib(&node.home().join("db")), files]
    });
    each.fold([0; 3], |most, usage| [0, 1, 2].map(|at| most[at].max(usage[at])))
}

fn disk_kib(directory: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_kib(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() / 2),
    };
    fs::read_dir(directory).unwrap().flatten().map(size).sum()
}

#[test]
fn resources_level_off() {
    let home = tempfile::tempdir().unwrap();
    let clock = home.path().join("clock");
    let set_clock = |hours: usize| {
        fs::write(home.path().join("next"), format!("+{hours}h")).unwrap();
        fs::rename(home.path().join("next"), &clock).unwrap();
    };
    set_clock(0);
    let file = format!("FAKETIME_TIMESTAMP_FILE={}", clock.display());
    let wrapper =
        ["faketime", "-m", "-f", "+0", "env", "-u", "FAKETIME", "FAKETIME_NO_CACHE=1", &file];
    let mut nodes = Vec::<Node>::new();
    for _ in 0..NODES {
        let config = Config::with(SETTINGS);
        let config = Config { wrapper: wrapper.map(String::from).into(), ..config };
        nodes.push(Node::spawn(nodes.iter().rev().take(2).fold(config, Config::peer)));
    }

    println!("hour  resident KiB  disk KiB  files");
    let mut history = Vec::new();
    let hours = std::env::var("SOAK_HOURS").map_or(240, |hours| hours.parse().unwrap());
    for hour in 0..=hours {
        set_clock(hour);
        let clients: Vec<_> = nodes
            .iter()
            .map(|node| node.irc_with_caps("user", "echo-message").join("#dev"))
            .collect();
        for (author, irc) in clients.iter().enumerate() {
            (0..MESSAGES_AN_HOUR_EACH)
                .for_each(|n| irc.send(format!("PRIVMSG #dev :hour {hour}, {author}, {n}")));
        }
        let has_all = |irc: &support::Irc| {
            irc.seen(&format!("#dev :hour {hour},")).len() == NODES * MESSAGES_AN_HOUR_EACH
        };
        wait_until("everyone has the hour's messages", || clients.iter().all(has_all));
        let [resident, disk, files] = usage(&nodes);
        println!("{hour:4}  {resident:12}  {disk:8}  {files:5}");
        history.push([resident, disk, files]);
    }

    // The first day fills the history. The last twelve hours may add a sixth as much, since sled
    // grows by half a MiB at a time.
    let peak =
        |until: usize, at: usize| history[..=until].iter().map(|usage| usage[at]).max().unwrap();
    for (at, name) in ["memory", "disk", "files"].into_iter().enumerate() {
        let (first_day, lately) =
            (peak(24, at) - peak(0, at), peak(hours, at) - peak(hours - 12, at));
        assert!(lately <= first_day / 6 + 2, "{name} keeps growing");
    }
}
