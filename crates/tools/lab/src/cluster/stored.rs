//! The stored form of a bundle's inventory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::discovery::ObjectId;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub id: ObjectId,
    /// `uid` and `fingerprint` are empty until the object has been applied.
    pub uid: String,
    /// See [`compute_fingerprint`](super::inventory::compute_fingerprint).
    #[serde(rename = "seal")]
    pub fingerprint: String,
}

impl Entry {
    pub fn unapplied(id: &ObjectId) -> Self {
        Self {
            id: id.clone(),
            uid: String::new(),
            fingerprint: String::new(),
        }
    }
}

/// Inventory entries, keyed by [`ObjectId::key`].
pub type Entries = BTreeMap<String, Entry>;

/// The parsed content of one inventory ConfigMap.
pub struct StoredInventory {
    pub bundle: String,
    /// The ID of the node that the bundle was applied to.
    pub node: String,
    pub is_abandoned: bool,
    pub entries: Entries,
}

#[cfg(test)]
mod tests {
    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../../e2e/fixtures/golden/lab-inventory-entry.jsonl");
        let decoded: super::Entry = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
