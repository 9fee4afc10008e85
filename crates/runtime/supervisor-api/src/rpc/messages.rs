//! Requests and their responses.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use brood_protocol::Event;
use brood_vmm::Platform;
use serde::{Deserialize, Serialize};

use crate::{PushJournalEntry, VmSpec};

/// The methods of [`super::Client`] document each request's response and streams.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Handshake {
        version: u32,
    },
    Describe,
    List,
    Manage(Box<VmSpec>),
    Remove {
        id: String,
    },
    Exec {
        id: String,
        exec: ExecRequest,
    },
    Connect {
        id: String,
        port: u16,
    },
    Log {
        id: String,
        query: LogQuery,
    },
    Dial {
        id: String,
        host: Option<String>,
        port: u16,
    },
    WatchHealth {
        id: String,
        enable_heartbeat: bool,
    },
    IsStalled {
        id: String,
    },
    Usage,
    Metrics,
    ListOrphanedPushes,
    WaitForOrphanedPushes,
    AcknowledgePush(PushJournalEntry),
    Stop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecRequest {
    pub argv: Vec<String>,
    pub stdin: bool,
    pub tty: bool,
    pub is_probe: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostInfo {
    pub platform: Platform,
    pub kvm_error: Option<String>,
    /// The snapshot bytes fetched from the registry since the supervisor started.
    pub fetched_bytes: u64,
    pub cgroup_error: Option<String>,
    /// The tenants that have a VM on this node.
    pub tenants: BTreeSet<String>,
    /// The total and available bytes of the store's file system.
    pub disk: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LogQuery {
    /// Reads the run before the last restart.
    pub previous: bool,
    /// Skips existing entries.
    pub only_new: bool,
    pub follow: bool,
}

/// Log files store these entries with postcard, so variants may only be appended.
#[derive(Debug, Serialize, Deserialize)]
pub enum LogEntry {
    Event(SystemTime, Event),
    /// Marks the end of the entries that existed at the time of the query.
    CaughtUp,
}

/// The resource usage of a VMM process since it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Duration,
    /// The proportional set size, which divides a shared page among the clones that map it.
    pub memory: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}
