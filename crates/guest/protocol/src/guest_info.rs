//! The key-value pairs that a guest sets with `vmware-rpctool`. Host and guest enforce the same limits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MAX_KEYS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuestInfo {
    entries: BTreeMap<String, String>,
    bytes: usize,
}

impl GuestInfo {
    pub const PREFIX: &str = "guestinfo.";
    /// The maximum size of a key plus its value, chosen so that an entry fits in one frame.
    pub const MAX_ENTRY_SIZE: usize = 32 << 10;

    /// Sets `key` to `value`, and returns whether the stored value changed.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, &'static str> {
        let old = self.get(key);
        let bytes = self.bytes + key.len() + value.len() - old.map_or(0, |old| key.len() + old.len());
        if !key.starts_with(Self::PREFIX) {
            Err("A key must start with guestinfo.")
        } else if key.len() + value.len() > Self::MAX_ENTRY_SIZE {
            Err("A key and its value must not exceed 32 KiB")
        } else if bytes > MAX_BYTES || (old.is_none() && self.entries.len() == MAX_KEYS) {
            Err("A guest is limited to 1,024 keys and 1 MiB in total")
        } else {
            self.bytes = bytes;
            Ok(self
                .entries
                .insert(key.into(), value.into())
                .is_none_or(|old| old != value))
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(String::as_str)
    }

    pub fn entries(&self) -> &BTreeMap<String, String> {
        &self.entries
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(32) })]

        #[test]
        fn limits_hold_and_a_rejected_write_changes_nothing(
            writes in vec((0..99, 0..40_000usize), 0..200),
        ) {
            let mut info = GuestInfo::default();
            for (key, length) in writes {
                let key = format!("guestinfo.{key}");
                let value = "x".repeat(length);
                let before = info.get(&key).map(str::len);
                let expected = if info.set(&key, &value).is_ok() { Some(length) } else { before };
                prop_assert_eq!(info.get(&key).map(str::len), expected);
                prop_assert_eq!(
                    info.entries.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>(),
                    info.bytes
                );
                prop_assert!(info.bytes <= MAX_BYTES);
            }
        }
    }
}
