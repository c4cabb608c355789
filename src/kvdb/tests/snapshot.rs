use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::kvdb::snapshot::{CHANGES, EVENT, EVENT_FILE};

fn pieces(snapshot: Snapshot) -> Result<Vec<Vec<u8>>, StoreError> {
    let mut pieces = Vec::new();
    snapshot.read(|piece| {
        pieces.push(piece.to_vec());
        Ok(())
    })?;
    Ok(pieces)
}

fn pieces_of(store: &SledStore) -> Vec<Vec<u8>> {
    pieces(store.snapshot(|| true).unwrap()).unwrap()
}

fn restore(pieces: &[Vec<u8>]) -> Result<tempfile::TempDir, StoreError> {
    let directory = tempfile::tempdir().unwrap();
    let mut restoration = Restoration::begin(directory.path(), &pieces[0], None)?;
    pieces[1..].iter().try_for_each(|piece| restoration.add(piece))?;
    restoration.finish().map(|_| directory)
}

fn new_store() -> (Arc<SledStore>, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (SledStore::open(directory.path(), CACHE).unwrap(), directory)
}

#[test]
fn a_snapshot_outlasts_erasure_compaction_and_expiry() {
    let (store, directory) = new_store();
    let events = store.event_files().unwrap();
    put(&*store, "tree", "key", "then");
    put(&*store, "tree_by_name", "name", "then");
    events.append(1, 1, b"first".into()).unwrap();
    events.append(2, 2, b"second".into()).unwrap();
    let snapshot = store.snapshot(|| true).unwrap();

    events.remove_dag(1).unwrap();
    events.append(2, 3, b"third".into()).unwrap();
    let log_id = || store.sealed.database.copies().front.lock().log.id();
    let first_log = log_id();
    while log_id() == first_log {
        store.write("tree", Batch::default().put("key", vec![0; 1 << 20])).unwrap();
        store.sealed.database.copies().checkpoint().unwrap();
        store.sealed.database.copies().shrink().unwrap();
    }
    store.set_passphrase(None).unwrap();

    let copy = restore(&pieces(snapshot).unwrap()).unwrap();
    assert_eq!(files(&directory.path().join("events")).len(), 1, "the others are deleted now");
    let copy: StorePtr = SledStore::open(copy.path(), CACHE).unwrap();
    assert_eq!(value(&*copy, "tree", "key").unwrap(), "then");
    assert_eq!(value(&*copy, "tree_by_name", "name").unwrap(), "then");
    let event = |number| copy.event_files().unwrap().get(None, number).unwrap();
    assert_eq!([1, 2, 3].map(event), [Some(b"first".into()), Some(b"second".into()), None]);
    assert!(copy.damage().is_none() && copy.restored_from_ms().unwrap().is_some());
}

#[test]
fn a_snapshot_of_a_busy_store_is_of_one_moment() {
    let ((store, _directory), is_done) = (new_store(), AtomicBool::new(false));
    let last_event = |store: &SledStore| store.event_files().unwrap().last_number(1).unwrap_or(0);
    let snapshots = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                store.event_files().unwrap().append(1, number, vec![0]).unwrap();
                put(&*store, "first", "count", &number.to_string());
                put(&*store, "second", "count", &number.to_string());
            }
        });
        let snapshots = [100, 200, 300].map(|count| {
            while last_event(&store) < count {
                std::thread::yield_now();
            }
            store.snapshot(|| true).and_then(pieces)
        });
        is_done.store(true, Ordering::Relaxed);
        snapshots
    });
    for pieces in snapshots {
        let copy = restore(&pieces.unwrap()).unwrap();
        let copy = SledStore::open(copy.path(), CACHE).unwrap();
        let count = |tree| value(&*copy, tree, "count").unwrap().parse::<u64>().unwrap();
        let counts = [count("second"), count("first"), last_event(&copy), count("second") + 1];
        assert!(counts.is_sorted(), "{counts:?}");
    }
}

#[test]
fn what_was_just_taken_back_is_not_in_a_snapshot() {
    let (store, _directory) = new_store();
    put(&*store, "tree", "key", "regretted");
    let sealed = store.sealed.database.get("sealed tree", b"key").unwrap().unwrap();
    let is_in_snapshot = || pieces_of(&store).concat().windows(sealed.len()).any(|it| it == sealed);
    assert!(is_in_snapshot());
    let removal = Transaction::default().with("tree", Batch::default().remove("key"));
    store.commit(removal.erasing("tree", Urgency::Now)).unwrap();
    assert!(!is_in_snapshot());
}

#[test]
fn a_damaged_log_gives_no_snapshot() {
    let (store, directory) = new_store();
    put(&*store, "tree", "key", "value");
    store.prepare_to_stop().unwrap();
    let log = fs::File::options().write(true).open(directory.path().join("darkirc_redo")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&log, b"noise", 40).unwrap();
    let error = pieces(store.snapshot(|| true).unwrap()).unwrap_err();
    assert!(error.to_string().contains("darkirc_redo is damaged"), "{error}");
}

#[test]
fn a_loss_that_the_user_was_not_told_of_is_not_forgotten() {
    let (store, _directory) = new_store();
    store.sealed.database.copies().report.note(Damage::in_file("db").losing(Some(5)));
    let copy = restore(&pieces_of(&store)).unwrap();
    let damage = SledStore::open(copy.path(), CACHE).unwrap().damage();
    assert_eq!(damage.unwrap().lost_since_ms, Some(5));
}

#[test]
fn pieces_that_no_snapshot_has_are_refused() {
    let good = pieces_of(&new_store().0);
    let with = |piece: &[&[u8]]| restore(&[good.clone(), vec![piece.concat()]].concat()).map(drop);
    let invalid = |what| Err(StoreError::Failed(format!("the copy of the datastore has {what}")));
    assert_eq!(with(&[&[EVENT_FILE], b"1-ab"]), Ok(()));
    assert_eq!(with(&[&[EVENT_FILE], b"../outside"]), invalid("a bad name for a file"));
    assert_eq!(with(&[&[CHANGES], b"\x01t\xfe\xff\xff\xff\xff"]), invalid("a bad entry"));
    for stray in [&[EVENT, 1][..], &[], &good[0]] {
        assert_eq!(with(&[stray]), invalid("a piece that is unknown or out of place"));
    }
    assert_eq!(restore(&good[..1]).map(drop), invalid("no version"));
    assert_eq!(restore(&[good[0][..20].into()]).map(drop), invalid("a bad head"));
    assert_eq!(restore(&[vec![good[0][0], 4]]).map(drop), Err(StoreError::NewerFormat(4)));
}
