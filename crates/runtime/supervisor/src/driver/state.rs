//! The states of a VM. Each variant owns the resources that exist only in that state.

use brood_supervisor_api::Phase;
use tokio::time::Instant;

use super::interfaces::Vmm;

/// In the states without a guest, `source` is what the next start uses. If it is `None`, the hibernation
/// snapshot in the status has not been loaded yet, or the VM starts from its origin.
pub enum State<V: Vmm> {
    Starting,
    Running(Active<V>),
    /// The guest runs, but its command has exited or failed to start. `phase` is what the status reports.
    AwaitingCommand {
        active: Active<V>,
        phase: Phase,
    },
    /// The guest has exited, and will be restarted.
    Stopped {
        source: Option<V::Snapshot>,
    },
    Hibernated {
        source: Option<V::Snapshot>,
    },
    /// The VM hibernated for inactivity, and wakes on its next use.
    Idle {
        source: Option<V::Snapshot>,
        idle: IdleState<V>,
    },
    /// `source` remains so that the persistent disks can still be saved.
    Finished {
        source: Option<V::Snapshot>,
    },
}

pub struct Active<V: Vmm> {
    pub guest: V::Guest,
    /// This exists while the spec has an idle timeout.
    pub idle_monitor: Option<IdleMonitor>,
}

/// The activity samples of a running VM. No event signals an idle CPU, so it is sampled periodically.
pub struct IdleMonitor {
    pub forwarded_packets: u64,
    pub inactive_since: Instant,
    pub next_sample_at: Instant,
    pub has_timed_out: bool,
}

pub struct IdleState<V: Vmm> {
    pub trigger: WakeTrigger<V::PacketListener>,
    /// A prewarmed guest, and the time at which it expires.
    pub standby: Option<(V::Standby, Instant)>,
}

pub enum WakeTrigger<L> {
    /// The supervisor has restarted, and is not listening yet.
    Unarmed,
    Listening {
        listener: L,
        is_padded: bool,
    },
    Fired,
}

impl<V: Vmm> State<V> {
    /// Returns the state for `phase` when no guest exists. A running phase requires one, and maps to `Stopped`.
    pub fn without_guest(phase: Phase, source: Option<V::Snapshot>) -> Self {
        match phase {
            Phase::Starting => Self::Starting,
            Phase::Running | Phase::Stopped => Self::Stopped { source },
            Phase::Hibernated => Self::Hibernated { source },
            Phase::Finished => Self::Finished { source },
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self::Starting => Phase::Starting,
            Self::Running(_) => Phase::Running,
            Self::AwaitingCommand { phase, .. } => *phase,
            Self::Stopped { .. } => Phase::Stopped,
            Self::Hibernated { .. } | Self::Idle { .. } => Phase::Hibernated,
            Self::Finished { .. } => Phase::Finished,
        }
    }

    pub fn active(&self) -> Option<&Active<V>> {
        match self {
            Self::Running(active) | Self::AwaitingCommand { active, .. } => Some(active),
            _ => None,
        }
    }

    pub fn active_mut(&mut self) -> Option<&mut Active<V>> {
        match self {
            Self::Running(active) | Self::AwaitingCommand { active, .. } => Some(active),
            _ => None,
        }
    }

    pub fn into_active(self) -> Option<Active<V>> {
        match self {
            Self::Running(active) | Self::AwaitingCommand { active, .. } => Some(active),
            _ => None,
        }
    }

    pub fn guest_mut(&mut self) -> Option<&mut V::Guest> {
        self.active_mut().map(|active| &mut active.guest)
    }

    pub fn source_mut(&mut self) -> Option<&mut Option<V::Snapshot>> {
        match self {
            Self::Stopped { source }
            | Self::Hibernated { source }
            | Self::Idle { source, .. }
            | Self::Finished { source } => Some(source),
            Self::Starting | Self::Running(_) | Self::AwaitingCommand { .. } => None,
        }
    }

    pub fn get_source(&mut self) -> Option<V::Snapshot> {
        self.source_mut()?.clone()
    }
}
