//! The files of events.

use super::*;
use crate::kvdb::key_file::KeyFile;

fn numbers(files: &dyn EventStore) -> Vec<u64> {
    let mut found = Vec::new();
    while let page @ [_, ..] = &files.scan(found.last().map_or(0, |last| last + 1), 70).unwrap()[..]
    {
        for (number, record) in page {
            assert_eq!(record[..8], number.to_be_bytes());
            found.push(*number);
        }
    }
    found
}

fn append(files: &dyn EventStore, dag: u64, number: u64) {
    let padding = if number % 100 == 7 { 60_000 } else { 100 };
    files.append(dag, number, [&number.to_be_bytes()[..], &vec![0; padding]].concat()).unwrap();
}

#[test]
fn events_of_several_dags_are_read_in_the_order_of_arrival_through_removals_and_restarts() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    let files = store.event_files().unwrap();
    (1..2000).for_each(|number| append(files, number % 3, number));
    assert_eq!(numbers(files), Vec::from_iter(1..2000));
    files.remove_dag(0).unwrap();
    files.remove(vec![1999, 5]).unwrap();
    store.set_passphrase(None).unwrap();
    close(store, home.path());

    let store = SledStore::open(home.path(), CACHE).unwrap();
    let files = store.event_files().unwrap();
    assert_eq!(numbers(files), Vec::from_iter((1..1999).filter(|n| n % 3 != 0 && *n != 5)));
    let found = [(None, 7), (Some(1), 7), (Some(2), 7), (None, 6)];
    assert_eq!(
        found.map(|(dag, n)| files.get(dag, n).unwrap().is_some()),
        [true, true, false, false]
    );
    assert_eq!(
        (fs::read_dir(home.path().join("events")).unwrap().count(), store.damage()),
        (2, None)
    );
}

#[test]
fn a_change_of_passphrase_gives_the_files_new_keys() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    append(store.event_files().unwrap(), 0, 1);
    let listing = || store.get("darkirc_event_files", &[0; 8]).unwrap().unwrap();
    let before = listing();
    store.set_passphrase(Some("right")).unwrap();
    assert_ne!(before.last_chunk::<32>(), listing().last_chunk());
    assert_eq!(numbers(store.event_files().unwrap()), [1]);
}

#[test]
fn format_2_keeps_its_records_and_its_events_move_into_files() {
    let home = tempfile::tempdir().unwrap();
    let mut key_file = KeyFile::create(home.path(), None).unwrap();
    key_file.add_trees(&["darkirc_events", "tree"]).unwrap();
    let sealed = |tree: &str, key: &[u8], value: &[u8]| {
        let sealed = key_file.trees[tree].current.seal(key, value.into()).unwrap();
        Batch::default().put(key, [sealed, vec![0]].concat())
    };
    let writes = Transaction::default()
        .with(META_TREE, Batch::default().put(VERSION_KEY, vec![0, 0, 0, 2]))
        .with("sealed tree", sealed("tree", b"key", b"words"))
        .with(
            "sealed darkirc_events",
            sealed("darkirc_events", &1_u64.to_be_bytes(), &[1, 0, 9, 42]),
        )
        .with("sealed darkirc_events", sealed("darkirc_events", &2_u64.to_be_bytes(), &[1, 1, 43]));
    close(sled_alone(home.path(), writes), home.path());
    let mut bytes = fs::read(home.path().join(key_file::FILE_NAME)).unwrap();
    bytes[0] = 2;
    fs::write(home.path().join(key_file::FILE_NAME), bytes).unwrap();
    fs::remove_file(home.path().join(key_file::TWIN_NAME)).unwrap();

    let store = SledStore::open(home.path(), CACHE).unwrap();
    let files = store.event_files().unwrap();
    assert_eq!(files.get(Some(9), 1), Ok(Some(vec![1, 0, 9, 42])));
    assert_eq!(files.get(Some(u64::MAX), 2), Ok(Some(vec![1, 1, 43])));
    assert_eq!(value(&*store, "tree", "key").as_deref(), Some("words"));
    assert_eq!((keys(&*store, "darkirc_events").len(), store.damage()), (0, None));
}
