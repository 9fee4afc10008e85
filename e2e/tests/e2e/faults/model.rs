//! The model of a guest's counter. Only the test updates the counter, so its value is exact unless a fault
//! causes data loss.

/// The data loss that the manual allows a fault to cause for a running VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataLoss {
    None,
    /// Memory is lost, and the VM reboots from its disk.
    Memory,
    NonDurable,
}

#[derive(Clone, Debug, Default)]
pub struct ExpectedCounter {
    /// The last value that was reported as pushed to the registry.
    durable: u64,
    minimum: u64,
    is_exact: bool,
    /// The ID of the worker process, or `None` if it may have restarted.
    process_id: Option<String>,
}

impl ExpectedCounter {
    pub fn apply_loss(&mut self, loss: DataLoss) {
        if loss >= DataLoss::Memory {
            self.process_id = None;
        }
        if loss == DataLoss::NonDurable {
            self.minimum = self.durable;
            self.is_exact = false;
        }
    }

    /// Returns the same state after it has been reported as durable.
    pub fn after_save(&self) -> Self {
        Self {
            durable: self.minimum,
            ..self.clone()
        }
    }

    /// Returns a fork's state. Nothing is durable, because a lost fork is recreated from its parent's current
    /// state.
    pub fn after_fork(&self) -> Self {
        Self {
            durable: 0,
            ..self.clone()
        }
    }

    pub fn is_unwritten(&self) -> bool {
        self.minimum == 0
    }

    pub fn allows(&self, process_id: &str, count: u64) -> bool {
        (count == self.minimum || (count > self.minimum && !self.is_exact))
            && self
                .process_id
                .as_ref()
                .is_none_or(|expected| expected == process_id)
    }

    pub fn set_observed(&mut self, process_id: &str, count: u64) {
        self.minimum = count;
        self.is_exact = true;
        self.process_id = Some(process_id.into());
    }
}
