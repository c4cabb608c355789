//! Real files that are damaged, cut short or missing.

use std::os::unix::fs::FileExt;

use super::*;

const ENTRIES: usize = 300;
const HOUR: u64 = 3_600_000;

#[derive(Clone, Copy, Debug)]
enum Harm {
    /// A bit so many hundredths of the way through what the file holds.
    Flip(usize),
    Halve,
    Empty,
    Delete,
}

const HARMS: [Harm; 7] = [
    Harm::Flip(0),
    Harm::Flip(10),
    Harm::Flip(55),
    Harm::Flip(99),
    Harm::Halve,
    Harm::Empty,
    Harm::Delete,
];

fn harm(file: &Path, harm: Harm) {
    let mut bytes = fs::read(file).unwrap();
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(1, |last| last + 1);
    match harm {
        Harm::Flip(hundredths) => bytes[used * hundredths / 100] ^= 4,
        Harm::Halve => bytes.truncate(used / 2),
        Harm::Empty => bytes.clear(),
        Harm::Delete => return fs::remove_file(file).unwrap(),
    }
    fs::write(file, bytes).unwrap();
}

fn write(store: &SledStore, numbers: std::ops::Range<usize>) {
    let mut ticket = Ticket::default();
    for n in numbers {
        put(store, "tree", &format!("{n:04}"), &"words ".repeat(30));
        ticket = store.event_files().unwrap().append(HOUR, n as u64, vec![1; 100]).unwrap();
    }
    smol::block_on((store as &dyn Store).synced(ticket)).unwrap();
}

fn event_count(store: &SledStore) -> usize {
    let files = store.event_files().unwrap();
    (0..2 * ENTRIES as u64).filter(|&n| files.get(None, n).unwrap().is_some()).count()
}

fn closed_store() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    write(&store, 0..ENTRIES);
    close(store, home.path());
    home
}

/// Opens a copy of `home` after harming one file.
fn after(home: &Path, name: &Path, how: Harm) -> (Arc<SledStore>, tempfile::TempDir) {
    let copy = copy_of(home);
    harm(&copy.path().join(name), how);
    let store = SledStore::open(copy.path(), CACHE);
    (store.unwrap_or_else(|error| panic!("{name:?}, {how:?}: {error}")), copy)
}

#[test]
fn after_a_stop_no_one_file_takes_a_record_along_and_all_harm_to_data_is_reported() {
    let home = closed_store();
    for (file, _) in files(home.path()) {
        let name = file.strip_prefix(home.path()).unwrap();
        for how in HARMS {
            let (store, _copy) = after(home.path(), name, how);
            let (case, damage) = (format!("{name:?}, {how:?}"), store.damage());
            assert_eq!(keys(&*store, "tree").len(), ENTRIES, "{case}");
            let has_no_data = name == Path::new(checkpoint::FILE_NAME);
            assert!(damage.is_some() || has_no_data, "{case}");
            let damage = damage.unwrap_or_default();
            assert_eq!(damage.lost_since_ms, None, "{case}");
            let is_event_file = name.starts_with("events");
            assert_eq!(damage.lost_events.contains(&HOUR), is_event_file, "{case}");
            let least = match how {
                _ if !is_event_file => ENTRIES,
                Harm::Flip(_) => ENTRIES - 1,
                Harm::Halve => ENTRIES / 2 - 1,
                Harm::Empty | Harm::Delete => 0,
            };
            assert!(event_count(&store) >= least, "{case}");
        }
    }
}

#[test]
fn after_a_kill_harm_to_the_log_loses_only_what_came_since_the_checkpoint_and_says_so() {
    let home = closed_store();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    let copies = store.sealed.database.copies();
    copies.take_digest(false).unwrap();
    let frozen = copies.checkpoint.lock();
    write(&store, ENTRIES..2 * ENTRIES);
    let killed = copy_of(home.path());
    drop(frozen);
    for how in HARMS {
        let (store, _copy) = after(killed.path(), Path::new(redo::FILE_NAME), how);
        let (kept, damage) = (keys(&*store, "tree").len(), store.damage().unwrap());
        let least = if matches!(how, Harm::Flip(_)) { 2 * ENTRIES - 1 } else { ENTRIES };
        assert!(kept >= least, "{how:?}: {kept}");
        assert!(kept == 2 * ENTRIES || damage.lost_since_ms > Some(0), "{how:?}: {damage:?}");
        assert_eq!(damage.doubted_trees.contains("tree"), damage.lost_since_ms.is_some());

        let (store, _copy) = after(killed.path(), Path::new("db"), how);
        assert_eq!(keys(&*store, "tree").len(), 2 * ENTRIES, "{how:?}");
    }
}

#[test]
fn with_both_copies_harmed_it_starts_with_what_is_left_and_says_that_anything_may_be_lost() {
    let home = closed_store();
    for (to_sled, to_log, least) in [
        (Harm::Flip(10), Harm::Flip(55), ENTRIES - 1),
        (Harm::Delete, Harm::Halve, ENTRIES / 3),
        (Harm::Flip(99), Harm::Delete, ENTRIES / 3),
        (Harm::Flip(10), Harm::Empty, 0),
        (Harm::Delete, Harm::Delete, 0),
    ] {
        let half = copy_of(home.path());
        harm(&half.path().join("db"), to_sled);
        let (store, _copy) = after(half.path(), Path::new(redo::FILE_NAME), to_log);
        assert!(keys(&*store, "tree").len() >= least, "{to_sled:?}, {to_log:?}");
        assert_eq!(store.damage().unwrap().lost_since_ms, Some(0), "{to_sled:?}, {to_log:?}");
        put(&*store, "tree", "new", "words");
    }
}

#[test]
fn a_damaged_file_is_left_aside_as_it_was_and_reported_until_the_user_is_told() {
    let home = closed_store();
    harm(&home.path().join("db"), Harm::Flip(10));
    let damaged = fs::read(home.path().join("db")).unwrap();
    for is_reported in [true, true, false] {
        let store = SledStore::open(home.path(), CACHE).unwrap();
        assert_eq!(store.damage().is_some(), is_reported);
        if let Some(damage) = store.damage().filter(|_| value(&*store, "tree", "seen").is_some()) {
            store.note_damage_told(&damage);
        }
        put(&*store, "tree", "seen", "");
        close(store, home.path());
    }
    let aside = files(&home.path().join(DAMAGED_DIRECTORY));
    assert!(aside.iter().any(|(path, bytes)| path.ends_with("db") && *bytes == damaged));
}

#[test]
fn sled_is_made_anew_if_it_is_damaged_while_the_store_is_open() {
    let home = closed_store();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    store.prepare_to_stop().unwrap();
    let file = fs::File::options().write(true).open(home.path().join("db")).unwrap();
    file.write_all_at(&vec![0x55; file.metadata().unwrap().len() as usize], 0).unwrap();
    assert_eq!(keys(&*store, "tree").len(), ENTRIES);
    assert_eq!(store.damage(), Some(Damage { is_kept_aside: true, ..Damage::in_file("db") }));
}
