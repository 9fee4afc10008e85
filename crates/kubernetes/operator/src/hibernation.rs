//! Computes the status of CocoonHibernations. The planner that owns a pod reads them as desired state, and
//! reports the result through this module.

use std::sync::Arc;

use anyhow::Result;
use brood_api::{
    hibernation::{CocoonHibernation, CocoonHibernationStatus, Desire, Phase},
    names,
    objects::{is_deleted, is_terminated},
    reason::{Reason, StatusDetail},
};
use brood_controller_runtime::conditions::{build_conditions, write_status};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::{cluster::ClusterCache, vm_pod::VmPod};

/// Returns the first of a pod's CocoonHibernations that requests hibernation.
pub fn find_requester(hibernations: &[Arc<CocoonHibernation>]) -> Option<&CocoonHibernation> {
    hibernations
        .iter()
        .map(|hibernation| &**hibernation)
        .find(|hibernation| hibernation.spec.desire == Desire::Hibernate && !is_deleted(*hibernation))
}

pub struct HibernationContext<'a> {
    pub vm_pod: Option<&'a VmPod<'a>>,
    /// Whether the latest hibernation has a VMSnapshot.
    pub has_snapshot: bool,
    /// Describes the object that keeps the VM hibernated, if there is one.
    pub hibernation_requester: Option<String>,
    pub rejection: Option<StatusDetail>,
    pub now: Timestamp,
}

pub fn compute_status(
    hibernation: &CocoonHibernation,
    context: &HibernationContext<'_>,
) -> CocoonHibernationStatus {
    let previous = hibernation.status.clone().unwrap_or_default();
    let generation = hibernation.metadata.generation.unwrap_or_default();
    let (phase, detail) = compute_phase(
        hibernation,
        context,
        Some(previous.phase).filter(|_| previous.observed_generation == generation),
    );
    let kinds = [
        ("Ready", matches!(phase, Phase::Hibernated | Phase::Active)),
        ("Progressing", matches!(phase, Phase::Hibernating | Phase::Waking)),
    ];
    CocoonHibernationStatus {
        observed_generation: generation,
        phase,
        vm_name: names::vm_name(
            &hibernation.namespace().unwrap_or_default(),
            &hibernation.spec.pod_ref.name,
        ),
        conditions: build_conditions(hibernation, &previous.conditions, &kinds, &detail, context.now),
    }
}

/// `previous_phase` is the phase that was last reported for the same generation.
fn compute_phase(
    hibernation: &CocoonHibernation,
    context: &HibernationContext<'_>,
    previous_phase: Option<Phase>,
) -> (Phase, StatusDetail) {
    let with_reason = |phase, reason: Reason, message: String| (phase, StatusDetail::new(reason, message));
    let with_phase_reason = |phase: Phase, message: &str| (phase, StatusDetail::from_phase(phase, message));
    let name = &hibernation.spec.pod_ref.name;
    let Some(vm_pod) = context.vm_pod else {
        return with_reason(
            Phase::Pending,
            Reason::PodNotFound,
            format!("there is no VM with a pod named {name}"),
        );
    };
    // Forking a hibernated VM issues a new request but does not change its state.
    let is_current = vm_pod.has_acknowledged()
        || previous_phase
            .is_some_and(|previous_phase| matches!(previous_phase, Phase::Hibernated | Phase::Active));
    let is_hibernation_requested = vm_pod.request.hibernate.is_some();
    let error = context.rejection.clone().or(vm_pod.report.error.clone());
    match (hibernation.spec.desire, error) {
        _ if is_terminated(vm_pod.pod) => with_reason(
            Phase::Failed,
            Reason::PodEnded,
            format!("the pod {name} has terminated"),
        ),
        (Desire::Hibernate, _)
            if is_hibernation_requested
                && is_current
                && vm_pod.report.is_hibernated
                && context.has_snapshot =>
        {
            with_phase_reason(
                Phase::Hibernated,
                "the VM is stopped, and its snapshot is in the registry",
            )
        }
        (Desire::Wake, _) if let Some(requester) = &context.hibernation_requester => with_reason(
            Phase::Pending,
            Reason::HeldAsleep,
            format!("{requester} keeps the VM hibernated"),
        ),
        (Desire::Wake, _)
            if !is_hibernation_requested
                && is_current
                && vm_pod.has_state()
                && !vm_pod.report.is_hibernated =>
        {
            with_phase_reason(Phase::Active, "the VM is running")
        }
        (_, Some(error)) => (Phase::Failed, error),
        _ if !vm_pod.has_state() => with_reason(
            Phase::Pending,
            Reason::NotStarted,
            format!("the VM of {name} has not started"),
        ),
        (Desire::Hibernate, None) => with_phase_reason(Phase::Hibernating, "the VM is being saved"),
        (Desire::Wake, None) => with_phase_reason(Phase::Waking, "the VM is being restored"),
    }
}

pub async fn update_statuses(
    cluster: &ClusterCache,
    hibernations: &[Arc<CocoonHibernation>],
    context: &HibernationContext<'_>,
) -> Result<()> {
    for hibernation in hibernations {
        let status = compute_status(hibernation, context);
        write_status(
            &cluster.client,
            &cluster.hibernations_by_pod,
            hibernation,
            &status,
        )
        .await?;
    }
    Ok(())
}

pub fn describe_requester(requester: &CocoonHibernation) -> String {
    format!("the CocoonHibernation {}", requester.name_any())
}
