//! Plans the instance of a VirtualMachine according to its run strategy, and computes the VM's status.

use std::time::Duration;

use brood_api::{
    kubevirt::{
        VirtualMachine, VirtualMachineInstance,
        instance::{EvictionStrategy, InstanceStatus, Phase},
        machine::{
            FAILURE, MachineStatus, PrintableStatus, RESTART_REQUIRED, RunStrategy, StartFailure,
            StateAction, StateChange,
        },
        pool::Preservation,
    },
    names,
    objects::{has_finalizer, is_deleted},
    reason::{Reason, StatusDetail},
    vm::Annotation,
};
use brood_controller_runtime::{
    backoff::Backoff,
    conditions::{build_conditions, detail_from_condition, find_true_condition},
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Resource, ResourceExt};

use super::{
    instance::PAUSED,
    launcher::Launcher,
    observed::{Observed, is_owner},
    origin::InstanceOrigin,
    snapshots,
    write::{Kind, Plan},
};
use crate::hibernation;

/// An instance that terminates sooner than this counts as a start failure.
const MIN_STABLE_RUNTIME: Duration = Duration::from_secs(10);
const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

pub fn plan(observed: &Observed, plan: &mut Plan) {
    let Some(machine) = &observed.machine else { return };
    let owned_instance = observed.owned_instance();
    let finalizer = |is_present| Kind::Machine.set_finalizer(&machine.metadata, names::FINALIZER, is_present);
    match (observed.preservation_on_delete(), owned_instance) {
        // After `kubectl delete --cascade=orphan`, Kubernetes is removing the instance's owner reference.
        _ if machine.finalizers().iter().any(|name| name == "orphan") => {}
        (None, _) if !has_finalizer(machine) => plan.actions.push(finalizer(true)),
        (_, Some(instance)) if is_deleted(instance) => {}
        (Some(_), Some(instance)) => plan.actions.push(Kind::Instance.delete(&instance.metadata)),
        (Some(preservation), None) => {
            let successor = observed
                .pool
                .as_deref()
                .filter(|_| preservation != Preservation::Disabled);
            let owned_snapshots = observed
                .snapshots
                .iter()
                .filter(|snapshot| is_owner(machine, &***snapshot) && !is_deleted(&***snapshot));
            let writes = Vec::from_iter(
                owned_snapshots
                    .filter_map(|snapshot| Some(snapshots::transfer_to_pool(snapshot, machine, successor?))),
            );
            plan.actions.extend(
                (writes.is_empty() && has_finalizer(machine))
                    .then(|| finalizer(false))
                    .into_iter()
                    .chain(writes),
            );
        }
        (None, Some(instance)) => {
            if should_stop(machine, instance, observed.now, plan) {
                plan.actions.push(Kind::Instance.delete(&instance.metadata));
            }
        }
        (None, None) if observed.instance.is_none() && should_start(machine) => {
            plan.actions.push(Kind::Instance.create(&build_instance(machine)))
        }
        (None, None) => {}
    }
}

fn is_halted(machine: &VirtualMachine) -> bool {
    matches!(
        machine.spec.effective_run_strategy(),
        RunStrategy::Halted | RunStrategy::WaitAsReceiver
    )
}

fn next_request(machine: &VirtualMachine) -> Option<&StateChange> {
    machine
        .status
        .as_ref()?
        .state_change_requests
        .first()
        .filter(|_| !is_halted(machine))
}

fn is_stop_request_for(request: &StateChange, instance: &VirtualMachineInstance) -> bool {
    request.action == StateAction::Stop
        && request
            .uid
            .as_ref()
            .is_none_or(|uid| Some(uid) == instance.metadata.uid.as_ref())
}

/// Returns whether a VM that has no instance should get one.
fn should_start(machine: &VirtualMachine) -> bool {
    match next_request(machine) {
        Some(request) => request.action == StateAction::Start,
        None => !is_halted(machine) && machine.spec.effective_run_strategy() != RunStrategy::Manual,
    }
}

fn should_restart(machine: &VirtualMachine, final_phase: Phase) -> bool {
    matches!(
        (machine.spec.effective_run_strategy(), final_phase),
        (RunStrategy::Always, _) | (RunStrategy::RerunOnFailure, Phase::Failed)
    )
}

/// A terminated instance is retained until the next one is due, which distinguishes a finished run from one
/// that has not started, and lets users inspect the result.
fn should_stop(
    machine: &VirtualMachine,
    instance: &VirtualMachineInstance,
    now: Timestamp,
    plan: &mut Plan,
) -> bool {
    let status = instance.status.clone().unwrap_or_default();
    let request = next_request(machine);
    if is_halted(machine)
        || request.is_some_and(|request| {
            is_stop_request_for(request, instance)
                || (request.action == StateAction::Start && status.phase.is_final())
        })
    {
        return true;
    }
    let failure = machine
        .status
        .as_ref()
        .and_then(|status| status.start_failure.as_ref());
    let time_until = |deadline: Timestamp| {
        Duration::try_from(now.duration_until(deadline))
            .ok()
            .filter(|remaining| !remaining.is_zero())
    };
    if !status.phase.is_final() {
        // The requeue resets the failure count after the instance has run stably.
        failure
            .and(transition_time(&status, Phase::Running))
            .and_then(|start| time_until(start + MIN_STABLE_RUNTIME))
            .into_iter()
            .for_each(|remaining| plan.requeue(remaining));
        return false;
    }
    match failure.filter(|failure| Some(&failure.last_failed_instance) == instance.metadata.uid.as_ref()) {
        _ if !should_restart(machine, status.phase) => false,
        _ if is_outdated(machine, instance) => true,
        Some(failure) => time_until(failure.retry_after_timestamp.0)
            .map(|remaining| plan.requeue(remaining))
            .is_none(),
        // Otherwise the instance is retained until the status has counted its failure.
        None => has_run_stably(&status, now),
    }
}

fn transition_time(status: &InstanceStatus, phase: Phase) -> Option<Timestamp> {
    Some(
        status
            .phase_transition_timestamps
            .iter()
            .find(|transition| transition.phase == phase)?
            .phase_transition_timestamp
            .0,
    )
}

fn has_run_stably(status: &InstanceStatus, now: Timestamp) -> bool {
    let end = transition_time(status, status.phase)
        .filter(|_| status.phase.is_final())
        .unwrap_or(now);
    transition_time(status, Phase::Running).is_some_and(|start| start + MIN_STABLE_RUNTIME <= end)
}

/// Returns the instance annotation that contains the VM's generation.
fn generation_annotation(machine: &VirtualMachine) -> (String, String) {
    (
        "kubevirt.io/vm-generation".into(),
        machine.metadata.generation.unwrap_or_default().to_string(),
    )
}

fn build_instance(machine: &VirtualMachine) -> VirtualMachineInstance {
    let origin = InstanceOrigin::from_machine(machine);
    let mut spec = machine.spec.template.spec.clone();
    spec.domain
        .firmware
        .get_or_insert_default()
        .uuid
        .get_or_insert(origin.identity.clone());
    let mut instance = VirtualMachineInstance::new(&machine.name_any(), spec);
    instance.labels_mut().extend(origin.metadata.labels.clone());
    instance.annotations_mut().extend(
        origin
            .metadata
            .annotations
            .clone()
            .into_iter()
            .chain([origin.to_entry(), generation_annotation(machine)]),
    );
    instance
        .owner_references_mut()
        .extend(machine.controller_owner_ref(&()));
    instance.finalizers_mut().push(names::FINALIZER.into());
    instance
}

/// Both specs are normalized by the current release, so neither an upgrade nor an equivalent notation makes
/// them differ.
fn is_outdated(machine: &VirtualMachine, instance: &VirtualMachineInstance) -> bool {
    // Admission may have mutated the instance, and would also mutate its replacement.
    let (key, value) = generation_annotation(machine);
    if instance.annotations().get(&key) == Some(&value)
        && InstanceOrigin::from_machine(machine) == InstanceOrigin::from_instance(instance)
    {
        return false;
    }
    let normalize = |instance: &VirtualMachineInstance| {
        let launcher = Launcher::new(
            "",
            &instance.spec,
            &InstanceOrigin::from_instance(instance),
            |_, _| true,
        )
        .ok();
        (
            launcher,
            instance
                .spec
                .eviction_strategy
                .filter(|strategy| *strategy != EvictionStrategy::None),
        )
    };
    normalize(&build_instance(machine)) != normalize(instance)
}

/// `instance_status` is the status of the VM's own instance, if it has one.
pub fn compute_status(
    observed: &Observed,
    machine: &VirtualMachine,
    instance_status: Option<&InstanceStatus>,
    rejection: Option<&StatusDetail>,
) -> MachineStatus {
    let previous = machine.status.clone().unwrap_or_default();
    let owned_instance = observed.owned_instance().zip(instance_status);
    let live = owned_instance
        .filter(|(instance, instance_status)| !is_deleted(*instance) && !instance_status.phase.is_final());
    let is_done = |request: &StateChange| match request.action {
        StateAction::Stop => {
            owned_instance.is_none_or(|(instance, _)| !is_stop_request_for(request, instance))
        }
        StateAction::Start => owned_instance.is_some_and(|(instance, _)| {
            !is_deleted(instance)
                && instance
                    .status
                    .as_ref()
                    .is_none_or(|status| !status.phase.is_final())
        }),
    };
    let requests = Vec::from_iter(
        previous
            .state_change_requests
            .iter()
            .skip_while(|request| is_halted(machine) || is_done(request))
            .cloned(),
    );
    let is_stopping = is_deleted(machine) || is_halted(machine) || !requests.is_empty();
    let start_failure = update_start_failure(previous.start_failure, owned_instance, observed.now)
        .filter(|_| !is_halted(machine));

    let foreign = observed
        .instance
        .as_ref()
        .filter(|_| owned_instance.is_none() && should_start(machine));
    let foreign = foreign.map(|other| {
        StatusDetail::new(
            Reason::RequestRefused,
            format!(
                "the instance {} exists and is not owned by this VM; delete it",
                other.name_any()
            ),
        )
    });
    let detail = match instance_status.and_then(|instance_status| instance_status.conditions.first()) {
        Some(ready) => detail_from_condition(ready),
        None => rejection
            .cloned()
            .or(foreign)
            .unwrap_or(StatusDetail::new(Reason::VMINotExists, "the VM has no instance")),
    };
    let is_ready = live.is_some_and(|(_, instance_status)| {
        find_true_condition(&instance_status.conditions, "Ready").is_some()
    }) && !is_stopping;
    let is_paused = live.is_some_and(|(_, instance_status)| {
        find_true_condition(&instance_status.conditions, PAUSED).is_some()
    });
    let has_failed = matches!(
        detail.known_reason(),
        Some(Reason::RequestRefused | Reason::InvalidVM)
    );
    let printable_status = match owned_instance {
        _ if is_deleted(machine) => PrintableStatus::Terminating,
        None if has_failed => PrintableStatus::Error,
        None if should_start(machine) || !requests.is_empty() => PrintableStatus::Starting,
        None if machine.spec.effective_run_strategy() == RunStrategy::WaitAsReceiver => {
            PrintableStatus::WaitingForReceiver
        }
        None => PrintableStatus::Stopped,
        Some((instance, _)) if is_stopping || is_deleted(instance) => PrintableStatus::Stopping,
        Some((_, instance_status)) if instance_status.phase.is_final() => {
            match (should_restart(machine, instance_status.phase), &start_failure) {
                (true, Some(_)) => PrintableStatus::CrashLoopBackOff,
                (true, None) => PrintableStatus::Starting,
                (false, _) => PrintableStatus::Stopped,
            }
        }
        Some(_) if is_paused && hibernation::find_requester(&observed.hibernations).is_some() => {
            PrintableStatus::Paused
        }
        Some(_) if is_paused => PrintableStatus::Migrating,
        Some((_, instance_status)) if instance_status.phase == Phase::Running => PrintableStatus::Running,
        Some(_) => match detail.known_reason() {
            Some(Reason::GuestNotRunning) => PrintableStatus::Starting,
            // The scheduler has no separate reason for a missing claim, so its message is checked.
            Some(Reason::Unschedulable) if detail.message.contains("persistentvolumeclaim") => {
                PrintableStatus::ErrorPvcNotFound
            }
            Some(Reason::Unschedulable) => PrintableStatus::ErrorUnschedulable,
            Some(Reason::ErrImagePull) => PrintableStatus::ErrImagePull,
            _ => PrintableStatus::Error,
        },
    };

    // Autohealing measures the failure duration from the last transition of Ready.
    let begins_to_fail = printable_status.is_failing() && !previous.printable_status.is_failing();
    let previous = if begins_to_fail {
        &[][..]
    } else {
        &previous.conditions
    };
    let build_conditions = |kind, is_true, detail: &StatusDetail| {
        build_conditions(machine, previous, &[(kind, is_true)], detail, observed.now)
    };
    let outdated = live.is_some_and(|(instance, _)| is_outdated(machine, instance));
    let transient = [
        (
            PAUSED,
            is_paused,
            StatusDetail::new(Reason::Hibernated, "the VM's snapshot is in the registry"),
        ),
        (
            RESTART_REQUIRED,
            outdated,
            StatusDetail::new(Reason::TemplateChanged, "the instance runs an earlier template"),
        ),
        (
            FAILURE,
            has_failed,
            StatusDetail::new(Reason::FailedCreate, &detail.message),
        ),
    ];
    let transient = transient
        .iter()
        .filter(|(_, is_true, _)| *is_true)
        .flat_map(|(kind, _, detail)| build_conditions(kind, true, detail));
    MachineStatus {
        observed_generation: machine.metadata.generation.unwrap_or_default(),
        printable_status,
        created: owned_instance.is_some(),
        ready: is_ready,
        conditions: build_conditions("Ready", is_ready, &detail)
            .into_iter()
            .chain(transient)
            .collect(),
        start_failure,
        state_change_requests: requests,
    }
}

fn update_start_failure(
    previous: Option<StartFailure>,
    owned_instance: Option<(&VirtualMachineInstance, &InstanceStatus)>,
    now: Timestamp,
) -> Option<StartFailure> {
    let Some((instance, instance_status)) = owned_instance else {
        return previous;
    };
    let uid = instance.uid().unwrap_or_default();
    if has_run_stably(instance_status, now) {
        return None;
    }
    if is_deleted(instance)
        || !instance_status.phase.is_final()
        || previous
            .as_ref()
            .is_some_and(|previous| previous.last_failed_instance == uid)
    {
        return previous;
    }
    let previous = previous.map_or(0, |previous| previous.consecutive_fail_count);
    let delay = RESTART_BACKOFF.delay(previous.unsigned_abs());
    Some(StartFailure {
        consecutive_fail_count: previous.saturating_add(1),
        last_failed_instance: uid,
        retry_after_timestamp: Time(now + delay),
    })
}

pub fn is_starting(status: &MachineStatus) -> bool {
    status.printable_status == PrintableStatus::Starting
}
