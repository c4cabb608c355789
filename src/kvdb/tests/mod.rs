mod damage;
mod events;
mod faults;
mod sealing;
mod snapshot;
mod space;
mod values;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::base::Base;
use super::database::{META_TREE, VERSION_KEY};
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

/// Every file under `directory`, with what it holds.
fn files(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => found.extend(files(&path)),
            false => found.push((path.clone(), fs::read(path).unwrap())),
        }
    }
    found.sort();
    found
}

fn close<T>(store: T, path: &Path) {
    drop(store);
    for locked in [path, &path.join("db")] {
        fs::File::open(locked).unwrap().lock().unwrap();
    }
}

fn put(store: &dyn Store, tree: &str, key: &str, value: &str) {
    store.write(tree, Batch::default().put(key, value.into())).unwrap();
}

fn value(store: &dyn Store, tree: &str, key: &str) -> Option<String> {
    store.get(tree, key.as_bytes()).unwrap().map(|bytes| String::from_utf8(bytes).unwrap())
}

fn copy_of(path: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-r").arg(path.join(".")).arg(copy.path()).status().unwrap().success());
    copy
}

/// What `kill -9` would leave now.
fn killed(store: &SledStore) -> tempfile::TempDir {
    let copies = store.sealed.database.copies();
    let _frozen = (store.sealed.erasure_turn.lock(), copies.checkpoint.lock());
    copy_of(&copies.path)
}

/// A database that sled alone keeps, as earlier formats did.
fn sled_alone(path: &Path, writes: Transaction) -> Base {
    let (base, mut changes) = (Base::open(path, CACHE).unwrap(), recent::Changes::default());
    changes.add(writes);
    base.apply(&changes).and_then(|_| base.sync()).unwrap();
    base
}

#[test]
fn a_write_survives_a_kill_at_once() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    let put = |batch: Batch, n: u16| batch.put(n.to_be_bytes(), vec![1]);
    store.write("tree", (0..600).fold(Batch::default(), put)).unwrap();
    store.write("tree", Batch::default().remove(0u16.to_be_bytes())).unwrap();
    let copy = killed(&store);
    let store = SledStore::open(copy.path(), CACHE).unwrap();
    assert_eq!(keys(&*store, "tree"), Vec::from_iter((1..600u16).map(u16::to_be_bytes)));
    assert_eq!(store.damage(), None);
}

#[test]
fn reads_agree_with_a_map_wherever_the_checkpoints_fall() {
    use rand::{Rng, SeedableRng};
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    let (mut rng, mut model) =
        (rand::rngs::StdRng::seed_from_u64(1), std::collections::BTreeMap::new());
    for step in 0..3000_u32 {
        let (key, from) = (vec![rng.gen_range(0..40)], vec![rng.gen_range(0..40)]);
        let batch = match rng.r#gen() {
            true => Batch::default().put(key.clone(), step.to_be_bytes().into()),
            false => Batch::default().remove(key.clone()),
        };
        model.remove(&key);
        model.extend(batch.0[0].1.clone().map(|value| (key, value)));
        store.write("tree", batch).unwrap();
        if step % 150 == 0 {
            store.sealed.database.copies().checkpoint().unwrap();
        }
        let page = model.range(from.clone()..).take(5).map(|(k, v)| (k.clone(), v.clone()));
        assert_eq!(store.scan("tree", &from, 5).unwrap(), page.collect::<Vec<_>>());
        assert_eq!(store.get("tree", &from).unwrap().as_ref(), model.get(&from));
    }
}

#[test]
fn the_redo_file_of_an_earlier_format_is_replayed_unless_the_machine_has_rebooted() {
    let this_boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    for (boot_id, expected) in [(this_boot, vec![b"a".to_vec()]), (b"another".to_vec(), vec![])] {
        let home = tempfile::tempdir().unwrap();
        let entries = ["a", "cut short"].map(|key| redo::encode(&in_both_trees(key)).unwrap());
        let mut bytes = [boot_id, entries.concat()].concat();
        bytes.pop();
        fs::write(home.path().join(redo::FILE_NAME), bytes).unwrap();
        let store = SledStore::open(home.path(), CACHE).unwrap();
        assert_eq!([keys(&*store, "left"), keys(&*store, "right")], [expected.clone(), expected]);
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
    assert_eq!(store.get(META_TREE, VERSION_KEY), Ok(Some(vec![0, 0, 0, 3])));
    store.write(META_TREE, Batch::default().put(VERSION_KEY, vec![0, 0, 0, 4])).unwrap();
    drop(store);
    // sled lets go of its lock a moment after it is dropped.
    let reopen = std::iter::repeat_with(|| SledStore::open(home.path(), CACHE).err());
    let error = reopen.take(100_000).find(|error| !matches!(error, Some(StoreError::Locked(_))));
    assert_eq!(error, Some(Some(StoreError::NewerFormat(4))));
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
