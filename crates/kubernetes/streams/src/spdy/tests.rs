use std::io;

use bytes::BytesMut;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tokio_util::codec::{Decoder, Encoder};

use super::Codec;
use crate::frame::Frame;
use crate::limits::{CHUNK_BYTES, MAX_CONTROL_BYTES};

fn encode(frames: &[Frame]) -> Vec<u8> {
    let mut codec = Codec::new().unwrap();
    let mut bytes = BytesMut::new();
    frames
        .iter()
        .for_each(|frame| codec.encode(frame.clone(), &mut bytes).unwrap());
    bytes.into()
}

/// Decodes `bytes` in reads of `step` bytes, and asserts that the buffer stays within its limit.
fn decode(bytes: &[u8], step: usize) -> io::Result<Vec<Frame>> {
    let mut codec = Codec::new().unwrap();
    let mut buffer = BytesMut::new();
    let mut frames = Vec::new();
    for read in bytes.chunks(step) {
        buffer.extend_from_slice(read);
        while let Some(frame) = codec.decode(&mut buffer)? {
            frames.push(frame);
        }
        assert!(
            buffer.capacity() <= 4 * CHUNK_BYTES,
            "holds {} bytes",
            buffer.capacity()
        );
    }
    Ok(frames)
}

fn frames() -> impl Strategy<Value = Vec<Frame>> {
    let stream = 1..1u32 << 31;
    let frame = prop_oneof![
        (stream.clone(), btree_map("[a-z]{1,9}", ".{0,30}", 0..5)).prop_map(|(id, map)| Frame::Open(id, map)),
        (stream.clone(), vec(any::<u8>(), 1..200)).prop_map(|(id, data)| Frame::Data(id, data.into())),
        stream.clone().prop_map(Frame::Accept),
        stream.clone().prop_map(Frame::Finish),
        stream.prop_map(Frame::Reset),
        any::<u32>().prop_map(Frame::Ping),
    ];
    vec(frame, 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn frames_round_trip_for_any_read_size(frames in frames(), step in 1..300usize) {
        prop_assert_eq!(decode(&encode(&frames), step)?, frames);
    }

    #[test]
    fn arbitrary_bytes_decode_identically_for_any_read_size(bytes in vec(any::<u8>(), 0..300), step in 1..30usize) {
        prop_assert_eq!(decode(&bytes, step).ok(), decode(&bytes, usize::MAX).ok());
    }

    #[test]
    fn corrupt_frames_decode_identically_for_any_read_size(
        frames in frames(),
        corruptions in vec(any::<(Index, u8)>(), 1..4),
        step in 1..30usize,
    ) {
        let mut bytes = encode(&frames);
        corruptions.into_iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = byte);
        prop_assert_eq!(decode(&bytes, step).ok(), decode(&bytes, usize::MAX).ok());
    }
}

#[test]
fn maximum_data_frame_is_chunked_before_its_finish() {
    let data = vec![7; 0xff_ffff];
    let bytes = [&[0, 0, 0, 1, 1, 0xff, 0xff, 0xff], &data[..]].concat();
    let expected = Frame::chunks(1, data.into()).chain([Frame::Finish(1)]);
    assert!(decode(&bytes, 9000).unwrap().into_iter().eq(expected));
}

#[test]
fn settings_and_windows_are_skipped() {
    let settings = [0x80, 3, 0, 4, 0, 0, 0, 4, 0, 0, 0, 0];
    let window_update = [0x80, 3, 0, 9, 0, 0, 0, 8, 0, 0, 0, 1, 0, 1, 0, 0];
    let ping = [0x80, 3, 0, 6, 0, 0, 0, 4, 0, 0, 0, 5];
    assert_eq!(
        decode(&[&settings[..], &window_update, &ping].concat(), 5).unwrap(),
        [Frame::Ping(5)]
    );
}

#[test]
fn oversized_control_frame_is_rejected_from_its_header() {
    let error = decode(&[0x80, 3, 0, 1, 0, 0xff, 0xff, 0xff], 8).unwrap_err();
    assert!(error.to_string().contains("control frame exceeds"), "{error}");
}

#[test]
fn header_block_inflation_is_limited() {
    // A count, two lengths and the name take 13 bytes.
    let open = |block_bytes: usize| [Frame::open(1, &[("a", &"a".repeat(block_bytes - 13))])];
    assert_eq!(
        decode(&encode(&open(MAX_CONTROL_BYTES)), 100).unwrap(),
        open(MAX_CONTROL_BYTES)
    );
    for block_bytes in [MAX_CONTROL_BYTES + 1, 1 << 20] {
        let error = decode(&encode(&open(block_bytes)), 100).unwrap_err();
        assert!(error.to_string().contains("inflates past"), "{error}");
    }
}
