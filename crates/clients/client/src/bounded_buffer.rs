//! Retains the head and the tail of an unbounded stream in bounded memory.

use std::collections::VecDeque;

pub struct BoundedBuffer {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    length: u64,
}

impl BoundedBuffer {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            head: vec![],
            tail: VecDeque::new(),
            length: 0,
        }
    }

    pub(crate) fn push(&mut self, data: &[u8]) {
        let (head, rest) = data.split_at(data.len().min(self.limit / 2 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        self.tail
            .drain(..self.tail.len().saturating_sub(self.limit.div_ceil(2)));
        self.length += data.len() as u64;
    }

    /// Returns the length of the whole stream in bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns the number of bytes that were omitted from the middle.
    pub fn omitted_bytes(&self) -> u64 {
        self.length.saturating_sub(self.limit as u64)
    }

    /// Returns the retained bytes, with a marker line in place of the omitted bytes.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let gap = Some(self.omitted_bytes()).filter(|bytes| *bytes > 0);
        let gap = gap
            .map(|bytes| format!("\n[{bytes} bytes left out]\n"))
            .unwrap_or_default();
        self.head
            .iter()
            .chain(gap.as_bytes())
            .chain(&self.tail)
            .copied()
            .collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn keeps_head_and_tail_for_any_chunking(
            parts in vec(vec(any::<u8>(), 0..20), 0..8),
            limit in 0..80usize,
        ) {
            let mut buffer = BoundedBuffer::new(limit);
            let content = parts.concat();
            parts.iter().for_each(|part| buffer.push(part));
            let expected = match content.len().saturating_sub(limit) {
                0 => content.clone(),
                gap => {
                    let note = format!("\n[{gap} bytes left out]\n");
                    [&content[..limit / 2], note.as_bytes(), &content[limit / 2 + gap..]].concat()
                }
            };
            prop_assert_eq!((buffer.bytes(), buffer.length()), (expected, content.len() as u64));
        }
    }
}
