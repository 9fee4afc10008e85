//! The errors of a supervisor request.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum RpcError {
    /// This variant keeps its encoding in every protocol version.
    #[error(
        "the supervisor uses protocol version {server} and this program uses {client}; run both from the same release"
    )]
    VersionMismatch { client: u32, server: u32 },
    #[error("failed to connect to the supervisor at {}: {message}", socket.display())]
    Unreachable { socket: PathBuf, message: String },
    #[error("the supervisor closed the connection; it has stopped, or is from another release")]
    ConnectionClosed,
    #[error("the connection to the supervisor failed: {0}")]
    Transport(String),
    #[error("invalid ID {0:?}: an ID has only letters, digits and dashes")]
    InvalidId(String),
    #[error("the pod has no VM on this node")]
    VmNotFound,
    #[error("the VM is hibernated; wake it first")]
    VmHibernated,
    #[error("the VM is not running")]
    VmNotRunning,
    #[error("the guest has no agent: its cloud-init has not started one yet, or it has no cloud-init")]
    NoAgent,
    #[error("the VM's command has no previous run")]
    NoPreviousRun,
    /// The operation failed on the host, for a cause that no caller handles specially.
    #[error("{0}")]
    Failed(String),
}

impl RpcError {
    pub(super) fn transport(error: impl ToString) -> Self {
        Self::Transport(error.to_string())
    }
}
