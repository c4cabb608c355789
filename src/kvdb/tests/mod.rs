mod sealing;

use std::os::unix::fs::PermissionsExt;

use super::database::{META_TREE, REDO_FILE, VERSION_KEY};
use super::redo::{RedoLog, boot_id};
use super::*;

const CACHE: u64 = 1 << 20;

fn keys(store: &dyn Store, tree: &str) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    let collect = |key: &[u8], _: &[u8]| {
        keys.push(key.to_vec());
        Ok::<_, StoreError>(())
    };
    store.for_each(tree, collect).unwrap();
    keys
}

#[test]
fn a_synced_write_is_in_the_files_while_the_store_is_still_open() {
    let (home, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store: StorePtr = SledStore::open(home.path(), CACHE).unwrap();
    let put = |batch: Batch, n: u16| batch.put(n.to_be_bytes(), vec![1]);
    store.write("tree", (0..600).fold(Batch::default(), put)).unwrap();
    let ticket = store.write("tree", Batch::default().remove(0u16.to_be_bytes())).unwrap();
    smol::block_on(store.synced(ticket)).unwrap();
    assert_eq!(std::fs::read(home.path().join(REDO_FILE)).ok(), boot_id(), "no plaintext lingers");

    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-r").arg(home.path().join(".")).arg(copy.path()).status().unwrap().success());
    let expected: Vec<_> = (1..600u16).map(|n| n.to_be_bytes().to_vec()).collect();
    assert_eq!(keys(&*SledStore::open(copy.path(), CACHE).unwrap(), "tree"), expected);
}

#[test]
fn writes_that_sled_never_got_are_replayed_unless_the_machine_has_rebooted() {
    for (boot_id, expected) in
        [(boot_id().unwrap(), vec![b"b".to_vec()]), (b"an earlier boot".to_vec(), vec![])]
    {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(REDO_FILE);
        let mut redo = RedoLog::open(&path, &boot_id, |_| Ok(())).unwrap();
        let mut log =
            |batch, outcome| redo.record(Transaction::default().with("tree", batch), |_| outcome);
        log(Batch::default().put(*b"a", vec![1]).put(*b"b", vec![]), Ok(())).unwrap();
        log(Batch::default().put(*b"refused", vec![]), Err(StoreError::Full)).unwrap_err();
        log(Batch::default().remove(*b"a"), Ok(())).unwrap();
        log(Batch::default().remove(*b"b").put(*b"cut short", vec![1]), Ok(())).unwrap();
        std::fs::File::options().write(true).open(&path).unwrap().set_len(redo.len() - 1).unwrap();
        assert_eq!(keys(&*SledStore::open(home.path(), CACHE).unwrap(), "tree"), expected);
    }
}

#[test]
fn the_store_is_private_and_has_one_user() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("a/db");
    let store = SledStore::open(&path, CACHE).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(SledStore::open(&path, CACHE).err(), Some(StoreError::Locked(path)));
    assert_eq!(store.get("absent", b"key"), Ok(None));
    assert!(!store.tree_names().contains(&"absent".to_owned()));
}

#[test]
fn a_newer_format_is_refused() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    assert_eq!(store.get(META_TREE, VERSION_KEY), Ok(Some(vec![0, 0, 0, 2])));
    store.write(META_TREE, Batch::default().put(VERSION_KEY, vec![0, 0, 0, 3])).unwrap();
    drop(store);
    // sled lets go of its lock a moment after it is dropped.
    let reopen = std::iter::repeat_with(|| SledStore::open(home.path(), CACHE).err());
    let error = reopen.take(100_000).find(|error| !matches!(error, Some(StoreError::Locked(_))));
    assert_eq!(error, Some(Some(StoreError::NewerFormat(3))));
}

#[test]
fn a_crash_in_memory_keeps_a_prefix_of_the_writes() {
    let store = MemoryStore::new();
    let write = |batch| store.write("tree", batch).unwrap();
    write(Batch::default().put(*b"a", vec![]));
    store.sync();
    let kept = write(Batch::default().put(*b"b", vec![]));
    write(Batch::default().remove(*b"a").put(*b"c", vec![]));
    store.crash(kept);
    assert_eq!(keys(&*store, "tree"), [b"a", b"b"]);
}

fn in_both_trees(key: &str) -> Transaction {
    let batch = Batch::default().put(key, vec![1]);
    Transaction::default().with("left", batch.clone()).with("right", batch)
}

#[test]
fn a_transaction_that_was_cut_short_changes_no_tree() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(REDO_FILE);
    let mut redo = RedoLog::open(&path, &boot_id().unwrap(), |_| Ok(())).unwrap();
    redo.record(in_both_trees("a"), |_| Ok(())).unwrap();
    redo.record(in_both_trees("b"), |_| Ok(())).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(redo.len() - 1).unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    store.commit(in_both_trees("c")).unwrap();
    assert_eq!([keys(&*store, "left"), keys(&*store, "right")], [[b"a", b"c"]; 2]);
}

#[test]
fn a_migration_that_is_interrupted_at_any_write_rewrites_each_entry_once() {
    const COUNT_UP: Migration = Migration::new("count up", "tree");
    let run = |store: &MemoryStore| COUNT_UP.run(store, |_, value| Ok(vec![value[0] + 1])).unwrap();
    // The entries, three pages, and the mark that it is done.
    for last_kept in 1..=5 {
        let store = MemoryStore::new();
        let put = |batch: Batch, n: u16| batch.put(n.to_be_bytes(), vec![0]);
        store.write("tree", (0..600).fold(Batch::default(), put)).unwrap();
        run(&store);
        store.crash(Ticket(last_kept));
        assert_eq!(COUNT_UP.is_done(&*store), Ok(last_kept == 5));
        run(&store);
        let entries = store.scan("tree", &[], 1000).unwrap();
        assert_eq!(entries.iter().filter(|(_, value)| value == &[1]).count(), 600, "{last_kept}");
    }
}
