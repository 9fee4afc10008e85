//! Decisions about how a run of the VM ends.

use brood_supervisor_api::{Phase, RestartPolicy, TerminationReason, VmSpec, VmStatus};
use brood_vmm::ShutdownReason;

pub fn get_phase_after_exit(policy: RestartPolicy, exit_code: i32) -> Phase {
    match policy {
        RestartPolicy::Always => Phase::Stopped,
        RestartPolicy::OnFailure if exit_code != 0 => Phase::Stopped,
        RestartPolicy::OnFailure | RestartPolicy::Never => Phase::Finished,
    }
}

#[derive(Debug, PartialEq)]
pub enum GuestExit {
    PoweredOff,
    /// The VM starts again regardless of its restart policy.
    Rebooted,
    Killed,
}

/// Classifies a guest's exit. `reason` is why the driver stopped it, or `VMStopped` if the VMM exited first.
pub fn classify_guest_exit(
    spec: &VmSpec,
    reason: TerminationReason,
    shutdown_reason: Option<ShutdownReason>,
    has_disks: bool,
) -> GuestExit {
    match shutdown_reason {
        _ if reason == TerminationReason::Unhealthy => GuestExit::Killed,
        Some(ShutdownReason::PowerOff) => GuestExit::PoweredOff,
        Some(ShutdownReason::Reboot) if spec.policy().reboots_in_place && has_disks => GuestExit::Rebooted,
        _ => GuestExit::Killed,
    }
}

/// Returns whether a failed probe restarts only the command, as a kubelet restarts a container. If the VM
/// itself is the workload, or the command ignored SIGTERM, the whole guest is stopped.
pub fn restarts_only_command(spec: &VmSpec, has_command_exited: bool) -> bool {
    has_command_exited && !spec.workload.keep_alive && spec.workload.restart != RestartPolicy::Never
}

/// Returns whether termination shuts the guest OS down before it kills the VMM.
pub fn needs_os_shutdown(spec: &VmSpec, status: &VmStatus) -> bool {
    spec.policy().shuts_down_guest_os || (status.has_console && !spec.workload.keep_alive)
}
