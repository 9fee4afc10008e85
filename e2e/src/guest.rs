//! The guest configurations for tests and benchmarks.

use brood_supervisor_api::VmResources;

use crate::worker::{NATIVE, PYTHON, Worker};

#[derive(Clone, Copy)]
pub struct Guest {
    pub name: &'static str,
    pub image: &'static str,
    pub worker: Worker,
    pub from_template: bool,
    pub memory: u64,
    /// The amount of memory that the worker fills.
    pub data_mib: u64,
}

impl Guest {
    pub const SMALL: Self = Self {
        name: "small",
        memory: 256 << 20,
        data_mib: 64,
        ..Self::MEDIUM
    };
    pub const MEDIUM: Self = Self {
        name: "1g",
        image: "brood.local/busybox",
        worker: NATIVE,
        from_template: true,
        memory: 1 << 30,
        data_mib: 512,
    };
    pub const LARGE: Self = Self {
        name: "4g",
        memory: 4 << 30,
        ..Self::MEDIUM
    };
    pub const PYTHON: Self = Self {
        name: "python",
        image: "brood.local/debian",
        worker: PYTHON,
        ..Self::MEDIUM
    };

    pub fn resources(self) -> VmResources {
        VmResources {
            cpus: 1,
            memory: self.memory,
            disk: 10 << 30,
        }
    }

    pub fn fill_request(self) -> String {
        format!("fill {}", self.data_mib)
    }
}
