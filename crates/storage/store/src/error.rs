use std::{io::ErrorKind, path::PathBuf};

use crate::ChunkId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller can recover by fetching the chunks through a [`crate::Remote`].
    #[error("{} chunks are missing from this node's store or failed verification there", .0.len())]
    Missing(Vec<ChunkId>),
    #[error("the snapshot is damaged: {0}")]
    Corrupt(String),
    #[error(
        "the snapshot cannot be decrypted with this namespace's key: it belongs to another namespace, or is damaged"
    )]
    WrongKey,
    #[error("this node has no key for the namespace's snapshots; is the operator running?")]
    NoKey,
    #[error("this is not a Brood snapshot")]
    NotASnapshot,
    #[error("the snapshot has format {0}, which is newer than this release reads; upgrade Brood")]
    NewerFormat(u32),
    #[error("the store in {} is locked by another process", .0.display())]
    InUse(PathBuf),
    #[error(transparent)]
    Registry(#[from] brood_registry::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Returns whether a later retry may succeed. That includes denied access, since expired credentials can
    /// be renewed.
    pub(crate) fn is_retryable(&self) -> bool {
        use brood_registry::Error::{Denied, Unavailable};
        matches!(
            self,
            Self::NoKey | Self::Registry(Unavailable { .. } | Denied { .. })
        ) || self.is_disk_full()
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    }

    pub(crate) fn corrupt(error: impl ToString) -> Self {
        Self::Corrupt(error.to_string())
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::corrupt(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Io(error.into())
    }
}
