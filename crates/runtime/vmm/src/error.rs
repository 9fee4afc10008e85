//! Errors from a VMM or its guest.

use std::{fmt, time::Duration};

use nix::sys::{signal::Signal, wait::WaitStatus};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("failed to start {0}: {1}; run `brood doctor` to check the installation")]
    Spawn(&'static str, std::io::Error),
    #[error("{0}")]
    Exited(ExitStatus),
    #[error("VMM control request failed: {0}")]
    Control(String),
    #[error("the guest agent channel is closed")]
    ChannelClosed,
    #[error("the guest agent did not respond within {0:?}")]
    AgentTimeout(Duration),
    #[error("this node cannot restore the snapshot: {0}. The snapshot is unchanged; use a compatible node")]
    Incompatible(String),
    #[error("the guest agent has stopped")]
    AgentExited,
    #[error("{0}")]
    Rejected(String),
    #[error("KVM is unavailable: {0}")]
    KvmUnavailable(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Io(error.into())
    }
}

impl From<nix::Error> for Error {
    fn from(error: nix::Error) -> Self {
        Self::Io(error.into())
    }
}

/// How a VMM process exited.
#[derive(Clone, Debug)]
pub struct ExitStatus {
    pub vmm_name: &'static str,
    pub status: WaitStatus,
    pub console_summary: Option<String>,
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vmm_name = self.vmm_name;
        match self.status {
            WaitStatus::Exited(_, 0) => write!(formatter, "the guest stopped")?,
            WaitStatus::Exited(_, code) => write!(formatter, "{vmm_name} exited with status {code}")?,
            WaitStatus::Signaled(_, Signal::SIGBUS, _) => {
                write!(formatter, "the guest's memory could not be read")?
            }
            WaitStatus::Signaled(_, signal, _) => write!(formatter, "{vmm_name} was killed by {signal}")?,
            _ => write!(formatter, "{vmm_name} exited")?,
        }
        self.console_summary
            .iter()
            .try_for_each(|summary| write!(formatter, ": {summary}"))
    }
}
