//! Translates the observed state of a VM into a pod status.

use std::{net::IpAddr, time::SystemTime};

use brood_api::{
    objects::is_condition_true,
    vm::{self, Annotation, Report, Request, SnapshotRef},
};
use brood_supervisor_api::{ErrorReason, Phase, TerminationReason, TerminationStatus, VmStatus};
use k8s_openapi::{
    api::core::v1::{
        ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
        ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::error::{PodError, PodErrorReason};
use crate::probe::Health;

pub const READINESS_GATES_NOT_READY: &str = "ReadinessGatesNotReady";

#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// The VM's spec cannot be built yet.
    Waiting(PodError),
    Rejected(PodError),
    Vm(Box<VmStatus>, Health),
    /// The supervisor is unreachable.
    Unknown(PodError),
    /// The guest has stopped, and its disks are being saved.
    SavingDisks(Option<PodError>),
}

impl Observation {
    pub fn error(&self) -> Option<PodError> {
        match self {
            Self::Waiting(error) | Self::Rejected(error) | Self::Unknown(error) => Some(error.clone()),
            Self::Vm(status, _) => status.error.clone().map(Into::into),
            Self::SavingDisks(error) => error.clone(),
        }
    }
}

/// `previous` is the status that the node last wrote. The result contains only the fields that the node owns.
pub fn build_pod_status(
    pod: &Pod,
    previous: &PodStatus,
    observation: &Observation,
    host: IpAddr,
    now: SystemTime,
) -> PodStatus {
    let container = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.containers.first())
        .cloned()
        .unwrap_or_default();
    let previous_container = previous.container_statuses.iter().flatten().next().cloned();
    let base = ContainerStatus {
        name: container.name,
        image: container.image.unwrap_or_default(),
        ..Default::default()
    };
    let error = observation.error();
    let error = error.as_ref();
    let error_state = error.map(|error| waiting_state(error.reason.as_str(), &error.message));

    let (phase, container, mut report, address) = match observation {
        Observation::Vm(status, health) => {
            let address = status.address.map(|address| address.to_string());
            (
                pod_phase(status),
                build_container_status(pod, status, health, base, error_state),
                build_report(status),
                address,
            )
        }
        Observation::Rejected(_) => (
            "Failed",
            ContainerStatus {
                state: error_state,
                ..base
            },
            Report::from_pod(pod),
            None,
        ),
        Observation::Waiting(_) | Observation::Unknown(_) | Observation::SavingDisks(_) => {
            let container = ContainerStatus {
                state: error_state.or(Some(waiting_state("SavingDisks", ""))),
                ready: false,
                started: Some(false),
                ..previous_container.unwrap_or(base)
            };
            (
                previous.phase.as_deref().unwrap_or("Pending"),
                container,
                Report::from_pod(pod),
                previous.pod_ip.clone(),
            )
        }
    };
    report.error = error.map(|error| vm::StatusDetail {
        reason: error.reason.as_str().into(),
        message: error.message.clone(),
    });

    let condition = |kind: &str, is_true: bool, reason: &str, message: String| {
        let status = if is_true { "True" } else { "False" }.to_owned();
        let unchanged = previous
            .conditions
            .iter()
            .flatten()
            .find(|old| old.type_ == kind && old.status == status);
        PodCondition {
            last_transition_time: unchanged
                .and_then(|old| old.last_transition_time.clone())
                .or(to_api_time(now)),
            type_: kind.into(),
            status,
            reason: Some(reason.to_owned()).filter(|reason| !reason.is_empty()),
            message: Some(message).filter(|message| !message.is_empty()),
            ..PodCondition::default()
        }
    };
    let readiness = |kind, is_true: bool, default_reason: &str| {
        let waiting = container
            .state
            .as_ref()
            .and_then(|state| state.waiting.clone())
            .unwrap_or_default();
        let reason = if is_true {
            ""
        } else {
            waiting.reason.as_deref().unwrap_or(default_reason)
        };
        let probed = match observation {
            Observation::Vm(
                _,
                Health {
                    readiness: Ok(message),
                    ..
                },
            ) if is_true => Some(message.clone()),
            Observation::Vm(
                _,
                Health {
                    readiness: Err(message),
                    ..
                },
            ) => Some(message.clone()),
            _ => None,
        };
        condition(
            kind,
            is_true,
            reason,
            waiting
                .message
                .filter(|_| !is_true)
                .or(probed)
                .unwrap_or_default(),
        )
    };
    let mut gates = pod
        .spec
        .iter()
        .flat_map(|spec| spec.readiness_gates.iter().flatten());
    let gates_pass = gates.all(|gate| is_condition_true(pod, &gate.condition_type));
    let not_ready = if matches!(phase, "Succeeded" | "Failed") {
        "PodCompleted"
    } else {
        "ContainersNotReady"
    };
    let mut conditions = vec![
        condition("PodReadyToStartContainers", address.is_some(), "", String::new()),
        condition("Initialized", true, "", String::new()),
        readiness("ContainersReady", container.ready, not_ready),
        readiness(
            "Ready",
            container.ready && gates_pass,
            if container.ready {
                READINESS_GATES_NOT_READY
            } else {
                not_ready
            },
        ),
        condition(Report::CONDITION, true, "", serde_json::json!(report).to_string()),
    ];
    if let (Observation::Vm(status, _), Some(requested)) = (observation, pod.annotations().get(vm::REWIRE)) {
        let failure = error
            .filter(|error| error.reason == PodErrorReason::Supervisor(ErrorReason::RewireFailed))
            .map(|error| error.message.clone());
        conditions.push(match status.applied_network_change.as_ref() == Some(requested) {
            true => condition(vm::REWIRED, true, "", requested.clone()),
            false => condition(
                vm::REWIRED,
                false,
                if failure.is_some() {
                    ErrorReason::RewireFailed.into()
                } else {
                    "Rewiring"
                },
                failure.unwrap_or_default(),
            ),
        });
    }
    let rejection = error.filter(|_| matches!(observation, Observation::Rejected(_)));
    PodStatus {
        phase: Some(phase.into()),
        reason: rejection.map(|error| error.reason.as_str().into()),
        message: rejection.map(|error| error.message.clone()),
        conditions: Some(conditions),
        container_statuses: Some(vec![container]),
        host_ip: Some(host.to_string()),
        host_ips: Some(vec![HostIP { ip: host.to_string() }]),
        pod_ips: address.clone().map(|ip| vec![PodIP { ip }]),
        pod_ip: address,
        start_time: previous.start_time.clone().or(to_api_time(now)),
        ..PodStatus::default()
    }
}

fn pod_phase(status: &VmStatus) -> &'static str {
    match status.phase {
        Phase::Starting if status.machine_id.is_none() => "Pending",
        Phase::Finished
            if status
                .termination
                .as_ref()
                .is_some_and(|termination| termination.exit_code == 0) =>
        {
            "Succeeded"
        }
        Phase::Finished => "Failed",
        _ => "Running",
    }
}

fn build_container_status(
    pod: &Pod,
    status: &VmStatus,
    health: &Health,
    base: ContainerStatus,
    error_state: Option<ContainerState>,
) -> ContainerStatus {
    let is_hibernation_requested = Request::from_pod(pod).is_ok_and(|request| request.hibernate.is_some());
    let last_termination = status.termination.as_ref().map(terminated_state);
    let running = ContainerStateRunning {
        started_at: status.started_at.and_then(to_api_time),
    };
    let is_running = status.phase == Phase::Running || status.is_idle;
    let state = match status.phase {
        _ if is_running => Some(ContainerState {
            running: Some(running),
            ..ContainerState::default()
        }),
        Phase::Finished => last_termination.clone(),
        _ if error_state.is_some() => error_state,
        Phase::Starting | Phase::Running => Some(waiting_state("ContainerCreating", "")),
        Phase::Hibernated if !is_hibernation_requested => Some(waiting_state("Waking", "")),
        Phase::Hibernated if build_report(status).hibernation.is_none() => {
            Some(waiting_state("Hibernating", ""))
        }
        Phase::Hibernated => Some(waiting_state("Hibernated", "")),
        Phase::Stopped
            if status
                .termination
                .as_ref()
                .is_some_and(|termination| termination.reason == TerminationReason::Rebooted) =>
        {
            Some(waiting_state("Rebooting", ""))
        }
        Phase::Stopped => Some(waiting_state(
            "CrashLoopBackOff",
            &status
                .termination
                .as_ref()
                .map(describe_termination)
                .unwrap_or_default(),
        )),
    };
    ContainerStatus {
        state,
        last_state: last_termination.filter(|_| status.phase != Phase::Finished),
        ready: is_running
            && health.readiness.is_ok()
            && !is_hibernation_requested
            && pod.metadata.deletion_timestamp.is_none(),
        started: Some(is_running && health.has_started),
        restart_count: status.restart_count.cast_signed(),
        container_id: status.machine_id.as_ref().map(|id| format!("brood://{id}")),
        image_id: status.image.clone().unwrap_or_default(),
        ..base
    }
}

fn build_report(status: &VmStatus) -> Report {
    let digest =
        |snapshot: &brood_supervisor_api::SnapshotStatus| Some(snapshot.pushed.as_ref()?.digest.clone());
    let hibernation = status.hibernation.as_ref();
    Report {
        request: status.request.clone(),
        machine_id: status.machine_id.clone(),
        snapshots: status
            .snapshots
            .iter()
            .filter_map(|(id, snapshot)| Some((id.clone(), digest(snapshot)?)))
            .collect(),
        is_hibernated: status.phase == Phase::Hibernated && !status.is_idle,
        is_idle: status.is_idle,
        paused: status.paused_for.clone(),
        lacks_agent: status.is_agentless,
        has_console: status.has_console,
        hibernation: hibernation.and_then(|(id, snapshot)| {
            Some(SnapshotRef {
                snapshot: id.clone(),
                digest: digest(snapshot)?,
            })
        }),
        error: None,
    }
}

pub fn describe_termination(termination: &TerminationStatus) -> String {
    if termination.message.is_empty() {
        format!("the command exited with status {}", termination.exit_code)
    } else {
        termination.message.clone()
    }
}

fn waiting_state(reason: &str, message: &str) -> ContainerState {
    let message = Some(message.to_owned()).filter(|message| !message.is_empty());
    ContainerState {
        waiting: Some(ContainerStateWaiting {
            reason: Some(reason.into()),
            message,
        }),
        ..Default::default()
    }
}

fn terminated_state(termination: &TerminationStatus) -> ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code: termination.exit_code,
        reason: Some(termination.reason.to_string()),
        message: Some(termination.message.clone()).filter(|message| !message.is_empty()),
        started_at: termination.started_at.and_then(to_api_time),
        finished_at: to_api_time(termination.finished_at),
        ..Default::default()
    };
    ContainerState {
        terminated: Some(terminated),
        ..Default::default()
    }
}

/// Truncates `instant` to seconds, which is the precision that the API server stores.
fn to_api_time(instant: SystemTime) -> Option<Time> {
    Timestamp::from_second(Timestamp::try_from(instant).ok()?.as_second())
        .ok()
        .map(Time)
}
