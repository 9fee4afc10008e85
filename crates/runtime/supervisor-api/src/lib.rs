//! The interface of the supervisor, for front ends that must not link its implementation.
//!
//! A front end sends a [`VmSpec`] and watches a [`VmStatus`] through a [`Client`]. Both are level-triggered,
//! so either side can restart and resend its current state.

mod policy;
pub mod rpc;
mod spec;
mod status;
pub mod stored;

pub use brood_net::PodRef;
pub use brood_registry::Login;
pub use brood_store::{Key, PushResult};
pub use brood_vmm::{Accelerator, BootMode, GuestHealth, GuestOs, Heartbeat, Platform, VmResources};
pub use policy::VmPolicy;
pub use rpc::{
    Client, ExecRequest, HostInfo, LogEntry, LogQuery, Message, Receiver, RpcError, Sender, Usage,
};
pub use spec::{
    CheckpointPause, DesiredState, Origin, POD_ADDRESS_PLACEHOLDER, PowerState, ProbeFailure, PullPolicy,
    ResolvedDrive, RestartPolicy, StartupOptions, VmSpec, Vnc, Workload,
};
pub use status::{
    DiskSave, ErrorReason, PersistentDiskStatus, Phase, Progress, ProgressStage, SnapshotStatus,
    TerminationReason, TerminationStatus, VmError, VmStatus,
};
pub use stored::PushJournalEntry;
