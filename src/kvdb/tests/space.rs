//! Giving the disk back.

use super::*;
use crate::event_graph::test_helpers::wait_until;

#[test]
fn what_is_removed_is_given_back_while_writes_go_on_and_nothing_else_is_lost() {
    let home = tempfile::tempdir().unwrap();
    let store = SledStore::open(home.path(), CACHE).unwrap();
    let size = || {
        [
            base::size(home.path()).unwrap_or(u64::MAX / 2),
            fs::metadata(home.path().join(redo::FILE_NAME)).unwrap().len(),
        ]
    };
    for n in 0..6000_u32 {
        store.write("bulk", Batch::default().put(n.to_be_bytes(), vec![0; 4000])).unwrap();
    }
    assert!(size().iter().all(|&bytes| bytes > 16 << 20));
    for n in 0..6000_u32 {
        store.write("bulk", Batch::default().remove(n.to_be_bytes())).unwrap();
    }
    // So that some fall in the middle of the compaction.
    let mut written = 0_u32;
    wait_until("the space is given back", || {
        for _ in 0..20 {
            store.write("kept", Batch::default().put(written.to_be_bytes(), vec![1])).unwrap();
            written += 1;
        }
        size().iter().all(|&bytes| bytes < 8 << 20)
    });
    let copy = killed(&store);
    for store in [store, SledStore::open(copy.path(), CACHE).unwrap()] {
        assert_eq!(
            [keys(&*store, "bulk").len(), keys(&*store, "kept").len()],
            [0, written as usize]
        );
        assert_eq!(store.damage(), None);
    }
}
