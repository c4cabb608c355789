//! The long values, which are kept out of sled.

use std::os::unix::fs::FileExt;

use super::*;
use crate::kvdb::values::FILE_NAME;

#[test]
fn sled_holds_no_long_value_and_every_length_is_read_back() {
    let home = tempfile::tempdir().unwrap();
    let tree = sealed::stored_name("tree");
    let lengths = (0..200).chain([17_000; 20]);
    let entries =
        Vec::from_iter((0..=u8::MAX).zip(lengths).map(|(n, len)| (vec![n], vec![n; len])));
    let batch = entries.iter().cloned().fold(Batch::default(), |it, (k, v)| it.put(k, v));
    let base = sled_alone(home.path(), Transaction::default().with(&tree, batch));
    assert!(base.range(&tree, &[]).map(Result::unwrap).eq(entries));
    assert!(base.is_sound(base.save().unwrap(), u64::MAX));
    close(base, home.path());

    let stored = sled::open(home.path()).unwrap().open_tree(tree).unwrap();
    assert_eq!(stored.iter().values().map(|value| value.unwrap().len()).max(), Some(128));
}

#[test]
fn a_long_value_that_is_damaged_while_the_store_is_open_comes_back_from_the_log() {
    let home = tempfile::tempdir().unwrap();
    let (store, words) = (SledStore::open(home.path(), CACHE).unwrap(), "words ".repeat(100));
    put(&*store, "tree", "key", &words);
    store.prepare_to_stop().unwrap();
    let file = fs::File::options().write(true).open(home.path().join(FILE_NAME)).unwrap();
    file.write_all_at(&[0; 32], 300).unwrap();
    assert_eq!(value(&*store, "tree", "key"), Some(words));
    assert_eq!(store.damage().unwrap().lost_since_ms, None);
}
