//! Computes a CocoonSet's status from its observed state.

use std::collections::BTreeSet;

use brood_api::{
    cocoonset::{
        AgentStatus, CocoonSetStatus, MemberStatus, Phase, Rebuild, ToolboxMode, ToolboxSpec, ToolboxStatus,
    },
    machine::VmSpec,
    objects::{find_condition, is_deleted, is_terminated},
    reason::{Reason, StatusDetail},
    vm::HibernateReason,
};
use brood_controller_runtime::conditions::build_conditions;
use kube::ResourceExt;

use super::{
    fingerprint::Change,
    member_id::{MAIN, MemberId},
    plan::{can_fork, is_released},
    view::{Member, View},
};

/// `rejection` describes an operator write that the API server rejected.
pub fn compute_status(view: &View<'_>, rejection: Option<StatusDetail>) -> CocoonSetStatus {
    let View {
        observed,
        set,
        members,
        ..
    } = view;
    let previous = set.status.clone().unwrap_or_default();
    let to_i32 = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let is_ready =
        |member: &&Member<'_>| member.is_ready() && member.change == Some(Change::None) && !set.spec.suspend;
    let count_ready = |is_agent| {
        members
            .values()
            .filter(is_ready)
            .filter(|member| matches!(member.id, MemberId::Agent(_)) == is_agent)
            .count()
    };
    let toolboxes = if is_deleted(*set) {
        &[]
    } else {
        &set.spec.toolboxes[..]
    };
    let static_toolboxes = toolboxes
        .iter()
        .filter(|toolbox| toolbox.mode == ToolboxMode::Static)
        .count();
    let agent_count = MemberId::all_desired(set)
        .filter(|(member_id, _)| matches!(member_id, MemberId::Agent(_)))
        .count();
    let member_count = MemberId::all_desired(set).count();

    let failure = rejection
        .or_else(|| members.values().find_map(member_error))
        .or_else(|| fork_error(view))
        .or_else(|| super::restore::plan_branch(view)?.err());
    // A member that a CocoonHibernation keeps hibernated is converged although it is not ready.
    let is_converged = |member: &Member<'_>| {
        is_ready(&member)
            || (member.change.is_some()
                && view.hibernation_requester(&member.id).is_some()
                && has_persistent_state(member))
    };
    let phase = if set.spec.suspend
        && members.values().all(|member| {
            (view.is_hibernated(member) || scheduling_error(member).is_some())
                && !is_released(set)
                && !member.is_terminating()
        }) {
        Phase::Suspended
    } else if failure.is_some() {
        Phase::Failed
    } else if set.spec.suspend {
        Phase::Suspending
    } else if view.is_rolling_back() {
        Phase::Waking
    } else if members.len() == member_count && member_count > 0 && members.values().all(is_converged) {
        Phase::Running
    } else if matches!(
        previous.phase,
        Phase::Suspending | Phase::Suspended | Phase::Waking
    ) {
        Phase::Waking
    } else if previous.phase == Phase::Migrating || members.values().any(|member| is_migrating(view, member))
    {
        Phase::Migrating
    } else if members.get(&MAIN).is_some_and(|main| main.has_state()) {
        Phase::Scaling
    } else {
        Phase::Pending
    };

    let unscheduled = members
        .values()
        .find_map(scheduling_error)
        .filter(|_| !set.spec.suspend);
    let unready = members
        .values()
        .filter(|member| !member.is_ready())
        .find_map(|member| {
            Some(format!(
                "; {}: {}",
                member.name(),
                find_condition(member.pod, "Ready")?.message.as_ref()?
            ))
        });
    let is_outdated = |main: &&Member<'_>| {
        view.hibernation_requester(&MAIN).is_some()
            && main.report.is_hibernated
            && !set.spec.suspend
            && !can_fork(view, main)
    };
    let outdated = members.get(&MAIN).filter(is_outdated).map(|main| {
        format!(
            "; {} keeps its old spec, and is not forked, until it wakes",
            main.name()
        )
    });
    let mut message = format!("{} of {agent_count} agents", count_ready(true));
    if !toolboxes.is_empty() {
        message += &format!(
            " and {} of {} toolboxes",
            count_ready(false) + static_toolboxes,
            toolboxes.len()
        );
    }
    let progress = StatusDetail {
        reason: format!("{phase:?}"),
        message: format!("{message} are ready{}", outdated.or(unready).unwrap_or_default()),
    };
    let is_stable = matches!(phase, Phase::Running | Phase::Suspended | Phase::Failed);
    let kinds = [("Ready", phase == Phase::Running), ("Progressing", !is_stable)];
    CocoonSetStatus {
        observed_generation: set.metadata.generation.unwrap_or_default(),
        phase,
        ready_agents: to_i32(count_ready(true)),
        desired_agents: to_i32(agent_count),
        ready_toolboxes: to_i32(count_ready(false) + static_toolboxes),
        desired_toolboxes: to_i32(toolboxes.len()),
        replicas: to_i32(
            members
                .keys()
                .filter(|member_id| member_id.is_sub_agent())
                .count(),
        ),
        agents: agent_statuses(view),
        toolboxes: toolboxes
            .iter()
            .map(|toolbox| toolbox_status(view, toolbox))
            .collect(),
        rebuilds: count_rebuilds(view),
        conditions: build_conditions(
            *set,
            &previous.conditions,
            &kinds,
            &failure.or(unscheduled).unwrap_or(progress),
            observed.now,
        ),
    }
}

fn scheduling_error(member: &Member<'_>) -> Option<StatusDetail> {
    let condition =
        find_condition(member.pod, "PodScheduled").filter(|condition| condition.status == "False")?;
    Some(member_detail(
        member,
        condition.reason.clone()?,
        condition.message.as_ref()?,
    ))
}

fn has_persistent_state(member: &Member<'_>) -> bool {
    member.has_state() && !member.is_terminating()
}

fn is_migrating(view: &View<'_>, member: &Member<'_>) -> bool {
    match member.change.filter(|_| member.has_state()) {
        None | Some(Change::Replace) => false,
        Some(_) if member.is_terminating() => member.request.hibernate == Some(HibernateReason::Suspend),
        Some(change) => change != Change::None && view.hibernation_requester(&member.id).is_none(),
    }
}

fn member_error(member: &Member<'_>) -> Option<StatusDetail> {
    member
        .report
        .error
        .as_ref()
        .map(|error| member_detail(member, error.reason.clone(), &error.message))
}

fn fork_error(view: &View<'_>) -> Option<StatusDetail> {
    let main = view
        .members
        .get(&MAIN)
        .filter(|main| main.report.lacks_agent && can_fork(view, main) && !view.set.spec.suspend)?;
    let lacks_vm = |member_id: &MemberId| {
        member_id.is_sub_agent()
            && !view.members.contains_key(member_id)
            && !view.resume_snapshots.contains_key(member_id)
    };
    let message = "the VM cannot be forked, because its guest has no agent to assign a new identity to a copy. Wait for cloud-init to start the agent, or use an image that has cloud-init";
    MemberId::all_desired(view.set)
        .any(|(member_id, _)| lacks_vm(&member_id))
        .then(|| member_detail(main, Reason::NoGuestAgent.to_string(), message))
}

fn member_detail(member: &Member<'_>, reason: String, message: &str) -> StatusDetail {
    StatusDetail {
        reason,
        message: format!("{}: {message}", member.name()),
    }
}

fn member_status(view: &View<'_>, member_id: &MemberId, vm: &VmSpec) -> MemberStatus {
    let member = view.members.get(member_id);
    let pod = member.and_then(|member| member.pod.status.as_ref());
    let is_hibernated = member.map_or(view.resume_snapshots.contains_key(member_id), |member| {
        view.is_hibernated(member)
    });
    let image = pod.and_then(|status| Some(status.container_statuses.as_ref()?.first()?.image_id.clone()));
    MemberStatus {
        pod_name: member_id.pod_name(view.set),
        vm_name: member_id.snapshot_owner(view.set).vm,
        vm_id: member.and_then(|member| member.report.machine_id.clone()),
        ip: pod.and_then(|status| status.pod_ip.clone()),
        phase: if is_hibernated {
            "Hibernated"
        } else if member.is_some_and(|member| member.report.is_idle) {
            "Idle"
        } else {
            pod.and_then(|status| status.phase.as_deref())
                .unwrap_or("Pending")
        }
        .into(),
        image_id: image.filter(|digest| !digest.is_empty()),
        conn_type: Some(vm.connection_type()),
        vnc_port: vm.display_port().map(Into::into),
    }
}

/// Returns the status of each agent that has a pod or a hibernation snapshot.
fn agent_statuses(view: &View<'_>) -> Vec<AgentStatus> {
    let agent = |member_id: &MemberId| {
        let MemberId::Agent(slot) = member_id else {
            return None;
        };
        let forked_from = member_id.is_sub_agent().then(|| MAIN.snapshot_owner(view.set).vm);
        Some(AgentStatus {
            slot: slot.cast_signed(),
            role: member_id.role().into(),
            member: member_status(view, member_id, &view.set.spec.agent.vm),
            forked_from,
        })
    };
    BTreeSet::from_iter(view.members.keys().chain(view.resume_snapshots.keys()))
        .into_iter()
        .filter_map(agent)
        .collect()
}

fn toolbox_status(view: &View<'_>, toolbox: &ToolboxSpec) -> ToolboxStatus {
    let mut member = member_status(view, &MemberId::Toolbox(toolbox.name.clone()), &toolbox.vm);
    if toolbox.mode == ToolboxMode::Static {
        let ip = toolbox.static_ip.clone();
        let vm_id = toolbox.static_vm_id.clone();
        let MemberStatus {
            conn_type, vnc_port, ..
        } = member;
        member = MemberStatus {
            ip,
            vm_id,
            phase: "Running".into(),
            conn_type,
            vnc_port,
            ..MemberStatus::default()
        };
    }
    ToolboxStatus {
        name: toolbox.name.clone(),
        member,
    }
}

fn count_rebuilds(view: &View<'_>) -> Vec<Rebuild> {
    let to_i32 = |(member_id, _): (MemberId, _)| {
        let pod_name = member_id.pod_name(view.set);
        let member = view.members.get(&member_id);
        let existing = view.rebuilds.get(&*pod_name).map(|existing| (*existing).clone());
        match member.map(|member| (member, member.pod.uid().unwrap_or_default())) {
            Some((member, _)) if member.is_ready() => None,
            Some((member, last_pod))
                if is_terminated(member.pod)
                    && existing
                        .as_ref()
                        .is_none_or(|existing| existing.last_pod != last_pod) =>
            {
                Some(Rebuild {
                    pod_name,
                    failures: existing.map_or(1, |existing| existing.failures.saturating_add(1)),
                    last_pod,
                })
            }
            _ => existing,
        }
    };
    MemberId::all_desired(view.set).filter_map(to_i32).collect()
}
