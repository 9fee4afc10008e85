//! The errors that a pod's status and Events report.

use brood_supervisor_api::{ErrorReason, VmError};
use strum::IntoStaticStr;

#[derive(Clone, Debug, PartialEq)]
pub struct PodError {
    pub reason: PodErrorReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
pub enum PodErrorReason {
    CreateContainerConfigError,
    InvalidVM,
    NotAVM,
    SupervisorDown,
    VMLost,
    Supervisor(ErrorReason),
}

impl PodErrorReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Supervisor(reason) => reason.into(),
            _ => self.into(),
        }
    }
}

impl From<VmError> for PodError {
    fn from(VmError { reason, message }: VmError) -> Self {
        Self {
            reason: PodErrorReason::Supervisor(reason),
            message,
        }
    }
}
