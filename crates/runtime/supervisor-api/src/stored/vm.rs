//! The node state of a VM.

use std::sync::Arc;

use brood_net::PodRef;
use serde::{Deserialize, Serialize};

use crate::{VmSpec, VmStatus};

/// The spec and status of a VM that has started, from which a restarted supervisor recovers it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PersistedVm {
    format: u32,
    #[serde(rename = "declaration")]
    pub spec: Arc<VmSpec>,
    pub status: VmStatus,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("format {0} is from a newer release; upgrade Brood")]
    NewerFormat(u32),
    #[error("the file is damaged ({0}); move it away to start without that VM")]
    Corrupt(serde_json::Error),
}

impl PersistedVm {
    pub const FORMAT: u32 = 1;

    pub fn new(spec: Arc<VmSpec>, status: VmStatus) -> Self {
        Self {
            format: Self::FORMAT,
            spec,
            status,
        }
    }

    /// Checks the format version first, because a newer format may not parse as this type.
    pub fn decode(content: &[u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = serde_json::from_slice(content).map_err(DecodeError::Corrupt)?;
        if format > Self::FORMAT {
            return Err(DecodeError::NewerFormat(format));
        }
        serde_json::from_slice(content).map_err(DecodeError::Corrupt)
    }
}

/// A manifest that was pushed, and may not have a VMSnapshot yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushJournalEntry {
    pub pod: PodRef,
    pub tenant: String,
    pub snapshot: String,
    pub digest: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_format_is_reported_as_such_even_if_its_fields_differ() {
        let result = PersistedVm::decode(br#"{"format": 2, "vm": {}}"#);
        assert!(matches!(result, Err(DecodeError::NewerFormat(2))), "{result:?}");
    }

    #[test]
    fn truncated_file_is_reported_as_corrupt() {
        let result = PersistedVm::decode(br#"{"format": 1, "decl"#);
        assert!(matches!(result, Err(DecodeError::Corrupt(_))), "{result:?}");
    }
}
