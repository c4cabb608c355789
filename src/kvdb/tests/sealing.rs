//! What can be read from the files, by whom, and for how long.

use super::*;
use crate::event_graph::test_helpers::wait_until;
use crate::kvdb::key_file::{FILE_NAME, KeyFile, TWIN_NAME};

fn shows(directory: &Path, text: &str) -> bool {
    let has = |bytes: &[u8]| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    files(directory).iter().any(|(_, bytes)| has(bytes))
}

#[test]
fn no_value_and_no_name_is_readable_in_the_files() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "tree", "plain-key", "quartz");
    for n in 0..300 {
        put(&*store, "people_by_name", &format!("garnet-{n:03}"), "topaz");
    }
    close(store, home.path());
    let shown = ["plain-key", "quartz", "garnet", "topaz"].map(|text| shows(home.path(), text));
    assert_eq!(shown, [true, false, false, false]);

    let store = SledStore::open(home.path(), CACHE).unwrap();
    assert_eq!(value(&*store, "people_by_name", "garnet-007").as_deref(), Some("topaz"));
    let names: Vec<_> = (0..300).map(|n| format!("garnet-{n:03}").into_bytes()).collect();
    assert_eq!(keys(&*store, "people_by_name"), names);
}

#[test]
fn an_erasure_destroys_the_key_of_what_was_removed_and_keeps_the_rest() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    (0..300).for_each(|n| put(&*store, "tree", &n.to_string(), "words"));
    let mut left_in_sled = store.sealed.database.get("sealed tree", b"7").unwrap().unwrap();
    left_in_sled.pop();
    close(store, home.path());
    let is_recoverable = || {
        // A read can meet the old file as it is wiped.
        let Ok(Some(file)) = KeyFile::read(home.path(), None) else { return true };
        let keys = &file.trees["tree"];
        let mut secrets = keys.previous.iter().chain([&keys.current]);
        secrets.any(|secret| secret.open(b"7", left_in_sled.clone()).is_some())
    };
    assert!(is_recoverable());

    // Asked for just before a stop, so it is left to the next start.
    let store = SledStore::open(home.path(), CACHE).unwrap();
    let removal = Transaction::default().with("tree", Batch::default().remove("7"));
    store.commit(removal.erasing("tree", Urgency::Now).erasing("tree", Urgency::Daily)).unwrap();
    close(store, home.path());
    let store = SledStore::open(home.path(), CACHE).unwrap();
    wait_until("the key is destroyed", || !is_recoverable());
    assert_eq!((keys(&*store, "tree").len(), keys(&*store, ERASURE_TREE).len()), (299, 0));
}

#[test]
fn a_store_that_stopped_in_the_middle_of_an_erasure_reads_whole_and_finishes_it() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "tree", "old", "words");
    close(store, home.path());
    let mut file = KeyFile::read(home.path(), None).unwrap().unwrap();
    file.set_keys("tree", file.trees["tree"].rotated()).unwrap();

    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "tree", "new", "words");
    assert_eq!(keys(&*store, "tree"), [b"new", b"old"]);
    wait_until(
        "the old key is gone",
        || matches!(KeyFile::read(home.path(), None), Ok(Some(it)) if it.trees["tree"].previous.is_none()),
    );
    assert_eq!(keys(&*store, "tree"), [b"new", b"old"]);
}

#[test]
fn a_wrong_or_missing_passphrase_is_named_and_changes_nothing() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "tree", "key", "words");
    close(store, home.path());
    assert_eq!(SledStore::needs_passphrase(home.path()), Ok(false));
    close(SledStore::unlock(home.path(), CACHE, Some("right")).unwrap(), home.path());
    assert_eq!(SledStore::needs_passphrase(home.path()), Ok(true));

    let before = files(home.path());
    for (passphrase, cause) in [(Some("wrong"), "is wrong"), (None, "needs its passphrase")] {
        let error = SledStore::unlock(home.path(), CACHE, passphrase).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
        close((), home.path());
    }
    assert!(files(home.path()) == before);

    let store = SledStore::unlock(home.path(), CACHE, Some("right")).unwrap();
    store.set_passphrase(None).unwrap();
    close(store, home.path());
    let store = SledStore::open(home.path(), CACHE).unwrap();
    assert_eq!(value(&*store, "tree", "key").as_deref(), Some("words"));
}

#[test]
fn a_key_file_that_is_lost_with_its_twin_is_named_and_never_replaced() {
    let home = tempfile::tempdir().unwrap();
    close(SledStore::open(home.path(), CACHE).unwrap(), home.path());
    let (path, error) = (home.path().join(FILE_NAME), || {
        let error = SledStore::open(home.path(), CACHE).err().unwrap().to_string();
        close((), home.path());
        error
    });
    let mut bytes = fs::read(&path).unwrap();
    bytes[20] ^= 1;
    fs::write(&path, bytes).unwrap();
    fs::remove_file(home.path().join(TWIN_NAME)).unwrap();
    assert!(error().contains("darkirc_keys is damaged"));
    fs::remove_file(&path).unwrap();
    assert!(error().contains("darkirc_keys is missing") && !path.exists());
}

fn format_1(path: &Path) -> Base {
    let put = |key: &str, value: &str| Batch::default().put(key, value.into());
    let first = Transaction::default()
        .with(META_TREE, Batch::default().put(VERSION_KEY, vec![0, 0, 0, 1]))
        .with("darkirc_outbound", put("gone", "quartz, removed long ago"))
        .with("darkirc_rln_identities", put("quartz", "kept"))
        .with("static-dag", put("id", "of 0.5.1"));
    close(sled_alone(path, first), path);
    let later = put("large", &"quartz".repeat(50_000)).remove("gone");
    let old = sled_alone(path, Transaction::default().with("darkirc_outbound", later));
    fs::write(path.join("hosts"), "unrelated").unwrap();
    assert!(shows(path, "quartz"));
    old
}

#[test]
fn an_upgrade_that_is_cut_short_at_any_stage_keeps_everything_and_leaves_no_plaintext() {
    use upgrade::{COPIED, COPYING, MOVING};
    for stage in 0..5 {
        let home = tempfile::tempdir().unwrap();
        let (path, old) = (home.path(), format_1(home.path()));
        let rename = |from: &str, to: &str| fs::rename(path.join(from), path.join(to)).unwrap();
        match stage {
            0 => close(old, path),
            _ => upgrade::copy(old, path, CACHE, None).unwrap(),
        }
        match stage {
            1 => rename(COPIED, COPYING),
            3 => fs::remove_file(path.join("db")).unwrap(),
            4 => {
                upgrade::finish(path).unwrap();
                fs::create_dir(path.join(MOVING)).unwrap();
                rename(FILE_NAME, &format!("{MOVING}/{FILE_NAME}"));
            }
            _ => {}
        }
        let store = SledStore::open(path, CACHE).unwrap();
        assert_eq!(keys(&*store, "darkirc_outbound"), [b"large"], "stage {stage}");
        assert_eq!(value(&*store, "darkirc_rln_identities", "quartz").as_deref(), Some("kept"));
        assert_eq!(value(&*store, "static-dag", "id").as_deref(), Some("of 0.5.1"));
        close(store, path);
        let shown = ["quartz", "of 0.5.1", "unrelated"].map(|text| shows(path, text));
        assert_eq!(shown, [false, true, true], "stage {stage}");
    }
}

#[test]
fn once_a_passphrase_is_set_the_earlier_key_file_opens_nothing() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "tree", "key", "words");
    let unlocked = fs::read(home.path().join(FILE_NAME)).unwrap();
    store.set_passphrase(Some("right")).unwrap();
    close(store, home.path());
    fs::write(home.path().join(FILE_NAME), unlocked).unwrap();
    let error = SledStore::open(home.path(), CACHE).unwrap().get("tree", b"key").unwrap_err();
    assert!(error.to_string().contains("does not open with its key"), "{error}");
}

#[test]
fn a_tree_that_cannot_be_erased_holds_up_no_other() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    put(&*store, "damaged", "key", "words");
    put(&*store, "whole", "key", "words");
    let erasure = Transaction::default().erasing("damaged", Urgency::Now);
    put(&store.sealed.database, "sealed damaged", "key", "not a ciphertext");
    store.commit(erasure.erasing("whole", Urgency::Now)).unwrap();
    wait_until("the whole tree has one new key", || {
        let Ok(Some(file)) = KeyFile::read(home.path(), None) else { return false };
        file.trees["whole"].number == 1 && file.trees["whole"].previous.is_none()
    });
}
