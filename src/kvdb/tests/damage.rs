//! Real files that are damaged, cut short or missing.

use std::fs::File;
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

/// With a last entry that makes the tree too large for a start to read.
fn closed_large_store() -> tempfile::TempDir {
    let home = closed_store();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "tree", "large", &"x".repeat(recovery::CHECKED_TREE_BYTES as usize));
    close(store, home.path());
    home
}

#[test]
fn sled_is_made_anew_if_it_is_damaged_while_the_store_is_open() {
    let home = closed_large_store();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    store.prepare_to_stop().unwrap();
    let file = File::options().write(true).open(home.path().join("db")).unwrap();
    file.write_all_at(&vec![0x55; file.metadata().unwrap().len() as usize], 0).unwrap();
    assert_eq!(keys(&*store, "tree").len(), ENTRIES + 1);
    assert_eq!(store.damage(), Some(Damage { is_kept_aside: true, ..Damage::in_file("db") }));
}

/// As a disk does it: in place, and under a store that has the file open.
fn flip_in_place(file: &Path, offset: impl Fn(usize) -> usize) {
    let bytes = fs::read(file).unwrap();
    let offset = offset(bytes.iter().rposition(|&byte| byte != 0).unwrap());
    let file = File::options().write(true).open(file).unwrap();
    file.write_all_at(&[bytes[offset] ^ 4], offset as u64).unwrap();
}

fn entry_count(store: &SledStore) -> usize {
    store.scan("tree", &[], usize::MAX).unwrap().len()
}

#[test]
fn harm_to_sled_while_it_is_open_takes_no_record_along() {
    for hundredths in [Some(10), Some(30), Some(50), Some(90), None] {
        let home = tempfile::tempdir().unwrap();
        let (store, file) = (SledStore::open(home.path(), CACHE).unwrap(), home.path().join("db"));
        write(&store, 0..ENTRIES);
        store.prepare_to_stop().unwrap();
        match hundredths {
            Some(hundredths) => flip_in_place(&file, |used| used * hundredths / 100),
            None => fs::remove_file(file).unwrap(),
        }
        write(&store, ENTRIES..ENTRIES + 1);
        drop(store);
        let copy = copy_of(home.path());
        let store = SledStore::open(copy.path(), CACHE).unwrap();
        assert_eq!((entry_count(&store), event_count(&store)), (ENTRIES + 1, ENTRIES + 1));
        assert_eq!(store.damage().and_then(|it| it.lost_since_ms), None, "{hundredths:?}");
        assert!(hundredths.is_some() || store.damage().is_some());
    }
}

/// Takes the first entry out of sled, and leaves files that match their digest.
fn drop_an_entry(home: &Path) {
    let db = sled::open(home).unwrap();
    db.open_tree(sealed::stored_name("tree")).unwrap().pop_min().unwrap().unwrap();
    db.flush().unwrap();
    drop(db);
    base::await_release(home).unwrap();
    let digest = Some(base::digest(home).unwrap());
    let checkpoint = checkpoint::Checkpoint::read(home).unwrap();
    checkpoint::Checkpoint { digest, ..checkpoint }.write(home).unwrap();
}

#[test]
fn an_entry_that_sled_has_dropped_comes_back_at_the_start() {
    let home = closed_store();
    drop_an_entry(home.path());
    let store = SledStore::open(home.path(), CACHE).unwrap();
    assert_eq!(entry_count(&store), ENTRIES);
    assert_eq!(store.damage().unwrap().lost_since_ms, None);
}

#[test]
fn in_a_large_tree_it_comes_back_before_the_log_is_made_from_sled() {
    let home = closed_large_store();
    drop_an_entry(home.path());
    let store = SledStore::open(home.path(), CACHE).unwrap();
    store.write("tree", Batch::default().remove("large")).unwrap();
    let copies = store.sealed.database.copies();
    copies.checkpoint().and_then(|()| copies.shrink()).unwrap();
    assert_eq!(entry_count(&store), ENTRIES);
    assert_eq!(store.damage().unwrap().lost_since_ms, None);
}

#[test]
fn in_a_large_tree_it_comes_back_before_an_erasure_destroys_its_key() {
    let home = closed_large_store();
    drop_an_entry(home.path());
    let store = SledStore::open(home.path(), CACHE).unwrap();
    assert!(eraser::erase(&store.sealed, "tree", || true).unwrap());
    assert_eq!(entry_count(&store), ENTRIES + 1);
}

#[test]
fn a_loss_that_is_found_while_running_stops_the_store_until_a_start_has_seen_it() {
    let home = closed_store();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    flip_in_place(&home.path().join(redo::FILE_NAME), |used| used / 2);
    let copies = store.sealed.database.copies();
    let base = copies.front.lock().base.clone();
    assert!(copies.repair(base).is_err());
    assert!(store.write("tree", Batch::default().remove("0001")).is_err());
    assert!(store.get("tree", b"0001").is_err() && store.check_space().is_err());
    assert!(store.damage().unwrap().needs_restart);
    close(store, home.path());

    let store = SledStore::open(home.path(), CACHE).unwrap();
    let damage = store.damage().unwrap();
    assert!(damage.doubted_trees.contains("tree") && !damage.needs_restart);
    assert_eq!(entry_count(&store), ENTRIES - 1);
}

#[test]
fn events_are_taken_after_their_directory_is_removed_and_the_lost_ones_are_reported() {
    let home = closed_store();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    fs::remove_dir_all(home.path().join("events")).unwrap();
    write(&store, ENTRIES..ENTRIES + 1);
    assert_eq!(event_count(&store), 1);
    assert_eq!(store.damage().unwrap().lost_events, [HOUR].into());
}

#[test]
fn a_sector_that_cannot_be_read_costs_only_itself() {
    let mut buffer = vec![9; 9000];
    medium::read_around_bad_sectors(&mut buffer, 4000, |part, offset| {
        part.fill(1);
        if offset == 4096 { Err(std::io::ErrorKind::Other.into()) } else { Ok(()) }
    });
    assert_eq!(buffer, [vec![1; 96], vec![0; 4096], vec![1; 4808]].concat());
}
