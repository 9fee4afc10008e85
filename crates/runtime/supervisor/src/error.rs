//! Attaches a typed reason to an error, for the VM's status.

use brood_supervisor_api::{ErrorReason, VmError};

pub trait WithReason<T> {
    /// Attaches `reason` to an error that does not have one yet.
    fn with_reason(self, reason: ErrorReason) -> Result<T, VmError>;
}

impl<T, E: Into<anyhow::Error>> WithReason<T> for Result<T, E> {
    fn with_reason(self, reason: ErrorReason) -> Result<T, VmError> {
        self.map_err(|error| {
            let error = error.into();
            let reason = error
                .downcast_ref::<VmError>()
                .map_or(reason, |error| error.reason);
            VmError {
                reason,
                message: format!("{error:#}"),
            }
        })
    }
}
