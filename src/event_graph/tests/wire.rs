//! Our encoding against frames captured from darkirc 0.5.1, and the decoders against noise.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::codec::{Reader, decode, encode};
use crate::event_graph::proto::*;
use crate::event_graph::{DagId, EventId, Slot};
use crate::net::frame::FrameHeader;
use crate::net::{Frame, Message, PUBLIC_MAGIC};

/// Each frame, with its command and payload.
fn captured() -> impl Iterator<Item = (Vec<u8>, String, Vec<u8>)> {
    include_str!("frames.hex").lines().map(|line| {
        let frame = hex::decode(line).unwrap();
        let mut reader = Reader::new(&frame);
        let command = FrameHeader::read(&mut reader, PUBLIC_MAGIC).unwrap().command;
        let payload = reader.rest().to_vec();
        (frame, command, payload)
    })
}

/// Decodes a payload and frames it again.
fn reframe(command: &str, payload: &[u8]) -> Option<Vec<u8>> {
    fn again<M: Message>(payload: &[u8]) -> Option<Vec<u8>> {
        Some(Frame::new(&decode::<M>(payload).ok()?).to_bytes(PUBLIC_MAGIC))
    }
    match command {
        EventPut::NAME => again::<EventPut>(payload),
        TipReq::NAME => again::<TipReq>(payload),
        TipRep::NAME => again::<TipRep>(payload),
        HeaderReq::NAME => again::<HeaderReq>(payload),
        HeaderRep::NAME => again::<HeaderRep>(payload),
        EventReq::NAME => again::<EventReq>(payload),
        EventRep::NAME => again::<EventRep>(payload),
        RangeReq::NAME => again::<RangeReq>(payload),
        RangeRep::NAME => again::<RangeRep>(payload),
        other => panic!("{other}"),
    }
}

#[test]
fn captured_frames_are_reproduced_byte_for_byte() {
    assert_eq!(captured().count(), 15);
    for (frame, command, payload) in captured() {
        assert_eq!(reframe(&command, &payload), Some(frame), "{command}");
    }
}

#[test]
fn ids_are_those_of_the_network() {
    let genesis = DagId::from(Slot::at(1_798_164_000_000)).genesis();
    let content = hex::decode("0000042364657605616c6963650e68c3a96c6c6f202077c3b6726c64").unwrap();
    let events = [DagId::Static.genesis(), genesis.child(1_798_166_553_593, content), genesis];
    assert_eq!(
        events.map(|event| event.id().to_string()),
        [
            "1da9ad0450a33ac67f7505b61067456d6c5d09821b4ec3b0e7a3a1d88a469f35",
            "6774f1ed3eb1d59fc2a99681cf49b8d2296409e63532e31186633cfc9c9384ff",
            "fb4bc00c62682da2d30c0d27829c8edccc2fa83bb4327a5449b41c62d316e1f4",
        ]
    );
}

#[test]
fn a_status_is_an_id_and_two_bytes() {
    let results = [
        (EventPutResult::Has { inserted: false }, [0, 0]),
        (EventPutResult::Has { inserted: true }, [0, 1]),
        (NackReason::TooOld.into(), [1, 0]),
        (NackReason::NotSynced.into(), [1, 1]),
        (NackReason::Invalid.into(), [1, 2]),
        (NackReason::Busy.into(), [1, 3]),
    ];
    for (result, tail) in results {
        let (status, bytes) =
            (EventPutStatus { id: EventId([9; 32]), result }, [&[9; 32][..], &tail].concat());
        assert_eq!((encode(&status), decode(&bytes)), (bytes, Ok(status)));
    }
}

#[test]
fn the_status_decoder_takes_exactly_the_six_results() {
    let (mut rng, mut taken) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..20_000 {
        let payload: Vec<u8> =
            (0..rng.gen_range(0..40)).map(|_| rng.r#gen::<u8>() >> rng.gen_range(0..8)).collect();
        let is_valid = matches!(payload.get(32..), Some([0, 0..=1] | [1, 0..=3]));
        assert_eq!(decode::<EventPutStatus>(&payload).is_ok(), is_valid, "{payload:?}");
        taken += usize::from(is_valid);
    }
    assert!(taken > 0);
}

#[test]
fn truncated_payloads_are_refused_and_damaged_ones_stay_their_size() {
    let mut rng = StdRng::seed_from_u64(2);
    for (frame, command, payload) in captured() {
        for _ in 0..100 {
            let at = rng.gen_range(0..payload.len());
            assert_eq!(reframe(&command, &payload[..at]), None);
            let mut damaged = payload.clone();
            damaged[at] = rng.r#gen();
            assert!(reframe(&command, &damaged).is_none_or(|again| again.len() <= frame.len()));
        }
    }
}
