//! Computes the status of a VirtualMachineInstance from its pod.

use brood_api::{
    kubevirt::instance::{InstanceStatus, InterfaceStatus, Phase, Transition},
    objects::{find_condition, is_deleted, is_terminated},
    reason::{Reason, StatusDetail},
};
use brood_controller_runtime::conditions::build_conditions;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::{InstanceView, PAUSED};

impl InstanceView<'_> {
    /// Returns the phase, and the reason why the instance is not ready if it is not.
    fn compute_phase(&self, rejection: Option<&StatusDetail>) -> (Phase, Option<StatusDetail>) {
        let Some(vm_pod) = &self.vm_pod else {
            if !self.needs_pod() {
                return (
                    Phase::Failed,
                    Some(StatusDetail::new(
                        Reason::PodNotFound,
                        "the instance's pod has been deleted",
                    )),
                );
            }
            let invalid = self
                .build_launcher()
                .err()
                .map(|error| StatusDetail::new(Reason::InvalidVM, format!("{error:#}")));
            let name_conflict = self.observed.pod.as_ref().map(|pod| {
                StatusDetail::new(
                    Reason::GuestNotRunning,
                    format!(
                        "waiting for the pod {}, which has another owner, to be deleted",
                        pod.name_any()
                    ),
                )
            });
            return (
                Phase::Pending,
                invalid
                    .or(rejection.cloned())
                    .or(name_conflict)
                    .or(Some(StatusDetail::new(
                        Reason::GuestNotRunning,
                        "the instance has no pod yet",
                    ))),
            );
        };
        let status = vm_pod.pod.status.clone().unwrap_or_default();
        let ready = find_condition(vm_pod.pod, "Ready");
        let unscheduled =
            find_condition(vm_pod.pod, "PodScheduled").filter(|scheduled| scheduled.status == "False");
        let unscheduled = unscheduled.map(|scheduled| {
            StatusDetail::new(
                Reason::Unschedulable,
                scheduled.message.clone().unwrap_or_default(),
            )
        });
        let error = vm_pod.report.error.clone().or(unscheduled);
        // A guest that never started can be given another pod.
        if is_terminated(vm_pod.pod)
            && !self.is_paused()
            && (vm_pod.report.machine_id.is_some() || !vm_pod.is_terminating())
        {
            let was_stopped = vm_pod.is_terminating() && !is_deleted(self.instance);
            let message = status.message.unwrap_or("the guest has stopped".into());
            return match status.phase.as_deref() {
                Some("Succeeded") if !was_stopped => (
                    Phase::Succeeded,
                    Some(StatusDetail::new(Reason::Completed, message)),
                ),
                _ if was_stopped => (
                    Phase::Failed,
                    Some(StatusDetail::new(
                        Reason::PodTerminating,
                        "the instance's pod has been deleted",
                    )),
                ),
                _ => (
                    Phase::Failed,
                    error.or(Some(StatusDetail::new(Reason::GuestFailed, message))),
                ),
            };
        }
        if !vm_pod.has_state() {
            let phase = if vm_pod.node().is_some() {
                Phase::Scheduled
            } else {
                Phase::Scheduling
            };
            return (
                phase,
                error.or(Some(StatusDetail::new(
                    Reason::GuestNotRunning,
                    "the guest has not started",
                ))),
            );
        }
        let ready_message = ready.and_then(|ready| ready.message.clone()).unwrap_or_default();
        let detail = match () {
            () if vm_pod.is_terminating() || is_deleted(self.instance) => {
                StatusDetail::new(Reason::PodTerminating, "the instance is being stopped")
            }
            () if vm_pod.request.hibernate.is_some() => {
                StatusDetail::new(Reason::Hibernated, "hibernation has been requested")
            }
            () => StatusDetail::new(Reason::GuestNotReady, ready_message),
        };
        (
            Phase::Running,
            (!vm_pod.is_ready() || is_deleted(self.instance)).then(|| error.unwrap_or(detail)),
        )
    }

    pub fn compute_status(&self, rejection: Option<&StatusDetail>) -> InstanceStatus {
        let previous = &self.previous_status;
        let now = self.observed.now;
        if previous.phase.is_final() {
            return previous.clone();
        }
        let (mut phase, unready) = self.compute_phase(rejection);
        let is_paused = self.is_paused() && !phase.is_final();
        if is_paused {
            phase = Phase::Running;
        }
        let mut status = InstanceStatus {
            phase,
            interfaces: vec![],
            ..previous.clone()
        };
        let detail = unready.clone().unwrap_or(StatusDetail::new(Reason::Ready, ""));
        status.reason = phase.is_final().then(|| detail.reason.clone());
        status.conditions = build_conditions(
            self.instance,
            &previous.conditions,
            &[("Ready", unready.is_none())],
            &detail,
            now,
        );
        if is_paused {
            let detail = StatusDetail::new(Reason::Hibernated, "the VM's snapshot is in the registry");
            status.conditions.extend(build_conditions(
                self.instance,
                &previous.conditions,
                &[(PAUSED, true)],
                &detail,
                now,
            ));
        }
        if phase != previous.phase && (phase == Phase::Running || phase.is_final()) {
            status.phase_transition_timestamps.push(Transition {
                phase,
                phase_transition_timestamp: Time(now),
            });
        }
        let Some(vm_pod) = &self.vm_pod else { return status };
        status.node_name = vm_pod.node().map(Into::into);
        if vm_pod.report.machine_id.is_some() {
            status.active_pods = [(
                vm_pod.pod.uid().unwrap_or_default(),
                status.node_name.clone().unwrap_or_default(),
            )]
            .into();
        }
        let address = vm_pod
            .pod
            .status
            .as_ref()
            .and_then(|status| status.pod_ip.clone())
            .filter(|_| vm_pod.has_state());
        if let Some((nic, address)) = vm_pod
            .machine
            .domain
            .as_ref()
            .and_then(|domain| domain.device_config.nic)
            .zip(address)
        {
            status.interfaces.push(InterfaceStatus {
                name: self
                    .instance
                    .spec
                    .domain
                    .devices
                    .interfaces
                    .first()
                    .map_or("default".into(), |interface| interface.name.clone()),
                mac: brood_hardware::format_mac(nic.mac.unwrap_or(brood_protocol::GUEST_MAC)),
                ip_addresses: vec![address.clone()],
                ip_address: address,
            });
        }
        status
    }
}
