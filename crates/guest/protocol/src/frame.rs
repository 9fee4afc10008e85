//! Message framing: a little-endian 32-bit length, followed by a postcard payload of that length.

use std::io::{Error, ErrorKind, Result};

use serde::{Serialize, de::DeserializeOwned};

const HEADER_SIZE: usize = size_of::<u32>();

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER_SIZE]).map_err(Error::other)?;
    let length = u32::try_from(frame.len() - HEADER_SIZE).map_err(Error::other)?;
    frame[..HEADER_SIZE].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// Decodes messages from a byte stream. The stream is unusable after an error.
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
    max_frame_size: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self {
            buffer: Vec::new(),
            consumed: 0,
            max_frame_size: limit,
        }
    }

    /// Returns the buffer to which the caller appends received bytes.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        &mut self.buffer
    }

    pub fn next_message<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some((header, remainder)) = self.buffer[self.consumed..].split_first_chunk::<HEADER_SIZE>()
        else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*header) as usize;
        if length > self.max_frame_size {
            let message = format!(
                "frame of {length} bytes exceeds the limit of {} bytes",
                self.max_frame_size
            );
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        let Some(body) = remainder.get(..length) else {
            return Ok(None);
        };
        self.consumed += HEADER_SIZE + length;
        postcard::from_bytes(body)
            .map(Some)
            .map_err(|message| Error::new(ErrorKind::InvalidData, message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{Control, Event, MAX_FRAME_TO_HOST, ToGuest, ToHost};

    fn arbitrary_message() -> impl Strategy<Value = ToHost> {
        let event = prop_oneof![
            vec(any::<u8>(), 0..300).prop_map(Event::Stdout),
            any::<usize>().prop_map(Event::Credit),
            any::<i32>().prop_map(Event::Exited),
        ];
        prop_oneof![
            Just(ToHost::Done),
            (any::<u32>(), event).prop_map(|(id, e)| ToHost::Session(id, e))
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn messages_survive_any_split(messages in vec(arbitrary_message(), 0..20), chunk_size in 1..500usize) {
            let stream: Vec<u8> = messages.iter().flat_map(|message| encode(message).unwrap()).collect();
            let mut decoder = Decoder::new(MAX_FRAME_TO_HOST);
            let mut decoded: Vec<ToHost> = Vec::new();
            for chunk in stream.chunks(chunk_size) {
                decoder.buffer().extend(chunk);
                decoded.extend(std::iter::from_fn(|| decoder.next_message::<ToHost>().unwrap()));
            }
            prop_assert_eq!(decoded, messages);
        }

        #[test]
        fn corrupt_frame_yields_no_more_data_than_its_length(message in arbitrary_message(), index: usize, byte: u8) {
            let mut frame = encode(&message).unwrap();
            let length = frame.len();
            frame[index % length] = byte;
            let mut decoder = Decoder::new(MAX_FRAME_TO_HOST);
            decoder.buffer().extend(frame);
            if let Ok(Some(ToHost::Session(_, Event::Stdout(data)))) = decoder.next_message() {
                prop_assert!(data.len() < length);
            }
        }
    }

    #[test]
    fn oversized_frame_is_rejected_by_its_header() {
        let mut decoder = Decoder::new(16);
        decoder.buffer().extend(17u32.to_le_bytes());
        assert_eq!(
            decoder.next_message::<ToHost>().unwrap_err().kind(),
            ErrorKind::InvalidData
        );
    }

    #[test]
    fn encoding_is_compatible_with_snapshotted_guests() {
        let resume = ToGuest::Resume { unix_nanos: 5 };
        assert_eq!(encode(&resume).unwrap(), [2, 0, 0, 0, 0, 5]);
        assert_eq!(
            encode(&ToGuest::Session(7, Control::Detach)).unwrap(),
            [3, 0, 0, 0, 4, 7, 5]
        );
        assert_eq!(
            encode(&ToHost::Session(7, Event::Exited(1))).unwrap(),
            [4, 0, 0, 0, 2, 7, 3, 2]
        );
        assert_eq!(encode(&ToGuest::EnterRoot).unwrap(), [1, 0, 0, 0, 11]);
        assert_eq!(
            encode(&ToHost::Info("k".into(), String::new())).unwrap(),
            [4, 0, 0, 0, 5, 1, b'k', 0]
        );
    }
}
