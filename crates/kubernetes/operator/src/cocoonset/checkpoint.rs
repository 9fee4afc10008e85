//! Plans a set's checkpoints, one at a time.
//!
//! Each member creates a snapshot and stays paused until the phase is Saving, so no member sends a packet
//! that another member's snapshot could have received. For a rollback the members hibernate instead, because
//! they will not resume. Until the set's head has moved, any error sets the phase to Failed, which withdraws
//! the requests.
//!
//! ```text
//! Pending ─► Pausing ─ all have paused ─► Saving ─ all are recorded ─► Ready
//!    └───────── with rollBackTo ─────────► Saving ─► RollingBack ────► Ready
//! ```

use std::{sync::Arc, time::Duration};

use brood_api::{
    checkpoint::{self, Checkpoint, CheckpointStatus, Head, Phase},
    cocoonset::CocoonSetSpec,
    objects::is_deleted,
    reason::{Reason, StatusDetail},
    snapshot::Purpose,
    vm::{MAX_PAUSE, SnapshotRef},
};
use brood_controller_runtime::conditions::build_conditions;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{Resource, ResourceExt};

use super::{
    checkpoint_refs::{filter_unfinished, snapshot_id},
    fingerprint::Change,
    member_id::MemberId,
    restore, snapshots,
    view::{Member, View},
};
use crate::action::{Action, Plan};

type StageResult = Result<Stage, StatusDetail>;

/// The progress of a checkpoint that has not failed.
enum Stage {
    /// The string describes what the checkpoint is waiting for.
    Pending(String),
    Pausing,
    Saving,
    /// The set's head is being moved, so the timeout no longer applies.
    Saved,
    RollingBack(String),
    Ready,
}

impl Stage {
    fn phase_and_message(&self) -> (Phase, &str) {
        match self {
            Self::Pending(message) => (Phase::Pending, message),
            Self::Pausing => (Phase::Pausing, "the members are pausing"),
            Self::Saving => (Phase::Saving, "the members are being saved to the registry"),
            Self::Saved => (Phase::Saving, "every member is saved"),
            Self::RollingBack(message) => (Phase::RollingBack, message),
            Self::Ready => (Phase::Ready, "every member is in the registry"),
        }
    }
}

/// Plans the checkpoints whose set does not exist.
pub fn plan_without_set(checkpoints: &[Arc<Checkpoint>], now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    for checkpoint in filter_unfinished(checkpoints) {
        let progress = match checkpoint.phase() {
            Phase::Pending => Ok(Stage::Pending(format!(
                "there is no CocoonSet {}; create it, or delete this checkpoint",
                checkpoint.spec.set
            ))),
            _ => on_set_deleted(checkpoint),
        };
        plan_status_update(
            checkpoint,
            checkpoint.status.clone().unwrap_or_default(),
            progress,
            now,
            &mut plan,
        );
    }
    plan
}

fn on_set_deleted(checkpoint: &Checkpoint) -> StageResult {
    match checkpoint.phase() {
        Phase::RollingBack => Ok(Stage::Ready),
        _ => Err(StatusDetail::new(
            Reason::SetDeleted,
            format!("the CocoonSet {} was deleted", checkpoint.spec.set),
        )),
    }
}

pub fn advance(view: &View<'_>, plan: &mut Plan) {
    for checkpoint in filter_unfinished(&view.observed.checkpoints) {
        let mut status = checkpoint.status.clone().unwrap_or_default();
        let progress = match view.checkpoint.filter(|active| active.uid() != checkpoint.uid()) {
            Some(active) if active.phase() == Phase::Pending => Ok(Stage::Pending(format!(
                "the checkpoint {} comes first and has not started; delete it to continue without it",
                active.name_any()
            ))),
            Some(active) => Ok(Stage::Pending(format!(
                "the checkpoint {} comes first",
                active.name_any()
            ))),
            None => CheckpointPlanner {
                view,
                checkpoint,
                plan,
            }
            .advance(&mut status),
        };
        plan_status_update(checkpoint, status, progress, view.observed.now, plan);
    }
}

pub fn remaining_time(since: Option<Timestamp>, timeout: Duration, now: Timestamp) -> Duration {
    timeout.saturating_sub(
        now.duration_since(since.unwrap_or(now))
            .try_into()
            .unwrap_or_default(),
    )
}

fn remaining_timeout(checkpoint: &Checkpoint, now: Timestamp) -> Duration {
    let timeout = Duration::from_secs(checkpoint.spec.timeout_seconds.unsigned_abs().into());
    remaining_time(checkpoint.creation_timestamp().map(|time| time.0), timeout, now)
}

/// Plans the status update of `checkpoint`, and fails the checkpoint if its timeout has expired.
fn plan_status_update(
    checkpoint: &Arc<Checkpoint>,
    status: CheckpointStatus,
    progress: StageResult,
    now: Timestamp,
    plan: &mut Plan,
) {
    let total_remaining = remaining_timeout(checkpoint, now);
    let remaining = progress.as_ref().ok().and_then(|stage| match stage {
        Stage::Pausing => Some(total_remaining.min(remaining_time(
            status.taken_at.as_ref().map(|time| time.0),
            MAX_PAUSE,
            now,
        ))),
        Stage::Pending(_) | Stage::Saving => Some(total_remaining),
        Stage::Saved | Stage::RollingBack(_) | Stage::Ready => None,
    });
    remaining
        .into_iter()
        .for_each(|remaining| plan.requeue(remaining));
    let (phase, detail) = match progress.as_ref().map(Stage::phase_and_message) {
        Ok((_, message)) if remaining == Some(Duration::ZERO) => (
            Phase::Failed,
            StatusDetail::new(Reason::TimedOut, format!("timed out: {message}")),
        ),
        Ok((phase, message)) => (phase, StatusDetail::from_phase(phase, message)),
        Err(error) => (Phase::Failed, error.clone()),
    };
    let conditions = build_conditions(
        &**checkpoint,
        &status.conditions,
        &[("Ready", phase == Phase::Ready)],
        &detail,
        now,
    );
    let status = CheckpointStatus {
        phase,
        conditions,
        ..status
    };
    if checkpoint.status.as_ref() != Some(&status) {
        plan.actions
            .push(Action::SetCheckpointStatus(checkpoint.clone(), status.into()));
    }
}

struct CheckpointPlanner<'a> {
    view: &'a View<'a>,
    checkpoint: &'a Checkpoint,
    plan: &'a mut Plan,
}

impl<'a> CheckpointPlanner<'a> {
    fn advance(&mut self, status: &mut CheckpointStatus) -> StageResult {
        let view = self.view;
        let uid = self.checkpoint.uid().unwrap_or_default();
        match view.head.as_ref().filter(|head| head.moved_by == uid) {
            Some(head) if head.is_restoring && !is_deleted(view.set) => {
                let mut errors = view
                    .members
                    .values()
                    .filter_map(|member| Some((member.name(), member.report.error.as_ref()?)));
                let error = errors
                    .next()
                    .map(|(pod, error)| format!("; {pod}: {}", error.message));
                Ok(Stage::RollingBack(format!(
                    "the members are going back to {}{}",
                    head.checkpoint,
                    error.unwrap_or_default()
                )))
            }
            Some(_) => Ok(Stage::Ready),
            None if is_deleted(view.set) => on_set_deleted(self.checkpoint),
            None if status.phase == Phase::Pending => self.start_checkpoint(status),
            None if Some(&status.set_uid) != view.set.metadata.uid.as_ref() => {
                on_set_deleted(self.checkpoint)
            }
            None if status.phase == Phase::Pausing => self.check_paused(status),
            None => self.save_members(status),
        }
    }

    /// Returns the checkpoint that a rollback restores.
    fn find_rollback_target(&self) -> Result<Option<&'a Checkpoint>, StatusDetail> {
        let Some(name) = &self.checkpoint.spec.roll_back_to else {
            return Ok(None);
        };
        let found = self
            .view
            .observed
            .checkpoints
            .iter()
            .find(|candidate| candidate.name_any() == *name && !is_deleted(&***candidate));
        let is_owned = |candidate: &Checkpoint| {
            candidate.status.as_ref().map(|status| &status.set_uid) == self.view.set.metadata.uid.as_ref()
        };
        let message = match found {
            Some(candidate) if candidate.phase() != Phase::Ready => {
                format!("{name} is not Ready; `brood checkpoints` shows which are")
            }
            Some(candidate) if is_owned(candidate) => return Ok(Some(candidate)),
            Some(_) => format!(
                "{name} belongs to an earlier set with this name; a new set can start from it with fromCheckpoint"
            ),
            None => format!("this set has no checkpoint named {name}; `brood checkpoints` lists them"),
        };
        Err(StatusDetail::new(Reason::NoSuchCheckpoint, message))
    }

    fn start_checkpoint(&self, status: &mut CheckpointStatus) -> StageResult {
        let view @ View { set, members, .. } = self.view;
        let is_rollback = self.find_rollback_target()?.is_some();
        if view.head.as_ref().is_some_and(|head| head.is_restoring) {
            return Ok(Stage::Pending("a rollback is in progress".into()));
        }
        let mut found = Vec::new();
        for (member_id, _) in MemberId::all_desired(set) {
            let is_stable = |member: &Member<'_>| {
                is_rollback
                    || member.change == Some(Change::None)
                    || view.hibernation_requester(&member_id).is_some()
            };
            let pod_uid = match members.get(&member_id) {
                Some(member) if member.has_state() && !member.is_terminating() && is_stable(member) => {
                    member.pod.uid()
                }
                None if view.resume_snapshots.contains_key(&member_id)
                    && (set.spec.suspend || is_rollback) =>
                {
                    None
                }
                // A rollback must be able to recover a member that fails to start.
                member
                    if (is_rollback || set.spec.suspend)
                        && !member.is_some_and(|member| member.has_state())
                        && !view.resume_snapshots.contains_key(&member_id) =>
                {
                    continue;
                }
                Some(member) if is_rollback && !member.has_state() => None,
                _ => {
                    return Ok(Stage::Pending(format!(
                        "{} is not running or hibernated yet",
                        member_id.pod_name(set)
                    )));
                }
            };
            found.push(checkpoint::Member {
                member_id: member_id.to_string(),
                pod_uid,
            });
        }
        if let Some(terminating) = members
            .values()
            .find(|member| is_rollback && member.change.is_none() && member.has_state())
        {
            return Ok(Stage::Pending(format!("{} is being removed", terminating.name())));
        }
        if found.is_empty() && !is_rollback {
            return Ok(Stage::Pending("the set has no VM yet".into()));
        }
        status.members = found;
        status.set_spec = Some(serde_json::json!(set.spec));
        status.set_uid = set.uid().unwrap_or_default();
        status.taken_at = Some(MicroTime(view.observed.now));
        status.parent = view.head.as_ref().map(|head| head.checkpoint.clone());
        Ok(if is_rollback {
            Stage::Saving
        } else {
            Stage::Pausing
        })
    }

    /// Returns `None` for a member that has no pod.
    fn find_member(&self, entry: &checkpoint::Member) -> Result<Option<&'a Member<'a>>, StatusDetail> {
        let Some(uid) = &entry.pod_uid else {
            return Ok(None);
        };
        let member_id = MemberId::from_name(&entry.member_id);
        let id = snapshot_id(self.checkpoint, &entry.member_id);
        let member = self
            .view
            .members
            .get(&member_id)
            .filter(|member| member.pod.metadata.uid.as_ref() == Some(uid));
        let missing_error = || {
            StatusDetail::new(
                Reason::MemberGone,
                format!(
                    "{} was deleted before it was saved",
                    member_id.pod_name(self.view.set)
                ),
            )
        };
        let member = member
            .filter(|member| member.has_state() && !member.is_terminating())
            .ok_or_else(missing_error)?;
        let is_requested = match self.checkpoint.spec.roll_back_to {
            Some(_) => member.request.hibernate.is_some(),
            None => member.request.pause == Some(id),
        };
        match member
            .report
            .error
            .as_ref()
            .filter(|_| is_requested && member.has_acknowledged())
        {
            Some(error) => Err(StatusDetail {
                reason: error.reason.clone(),
                message: format!("{}: {}", member.name(), error.message),
            }),
            None => Ok(Some(member)),
        }
    }

    fn check_paused(&self, status: &CheckpointStatus) -> StageResult {
        let members = status
            .members
            .iter()
            .map(|entry| self.find_member(entry))
            .collect::<Result<Vec<_>, _>>()?;
        let has_paused =
            |member: &&Member<'_>| member.report.paused == Some(snapshot_id(self.checkpoint, &member.id));
        Ok(if members.iter().flatten().all(has_paused) {
            Stage::Saving
        } else {
            Stage::Pausing
        })
    }

    fn save_members(&mut self, status: &CheckpointStatus) -> StageResult {
        let view = self.view;
        let checkpoint = self.checkpoint;
        let target = self.find_rollback_target()?;
        let uid = checkpoint.uid().unwrap_or_default();
        let mut actions = Vec::new();
        let mut is_complete = true;
        for entry in &status.members {
            let member_id = MemberId::from_name(&entry.member_id);
            let id = snapshot_id(checkpoint, &entry.member_id);
            if view.snapshots.contains_key(&id) {
                continue;
            }
            is_complete = false;
            let mut snapshot = match self.find_member(entry)? {
                Some(member) => {
                    let digest = match target {
                        Some(_) => member.hibernation().map(|stored_spec| &stored_spec.digest),
                        None => member.report.snapshots.get(&id),
                    };
                    let Some(digest) = digest.cloned() else { continue };
                    snapshots::build_member_snapshot(
                        view,
                        member,
                        &SnapshotRef { snapshot: id, digest },
                        Purpose::Checkpoint,
                    )
                }
                None => {
                    let missing_error = || {
                        StatusDetail::new(
                            Reason::MemberGone,
                            format!(
                                "the hibernation snapshot of {} was deleted",
                                member_id.pod_name(view.set)
                            ),
                        )
                    };
                    snapshots::duplicate_snapshot(
                        view,
                        view.resume_snapshots.get(&member_id).ok_or_else(missing_error)?,
                        id,
                        Purpose::Checkpoint,
                    )
                }
            };
            snapshot.owner_references_mut().extend(checkpoint.owner_ref(&()));
            actions.push(Action::ApplySnapshot(snapshot.into()));
        }
        let mut spec = None;
        if let Some(target) = target {
            actions.extend(restore::plan_pins(view, target, &view.observed.snapshots, &uid)?);
            spec = Some(build_restored_spec(&view.set.spec, target)?.into());
        }
        if is_complete && actions.is_empty() {
            // The timeout applies only after a rejection, because an in-flight write could otherwise start a
            // rollback that has no undo checkpoint.
            if let Some(rejection) = view.last_rejection() {
                let remaining = remaining_timeout(checkpoint, view.observed.now);
                if remaining.is_zero() {
                    return Err(StatusDetail::new(Reason::RequestRefused, rejection));
                }
                self.plan.requeue(remaining);
            }
            let head = Head {
                checkpoint: target.unwrap_or(checkpoint).name_any(),
                moved_by: uid,
                is_restoring: target.is_some(),
            };
            self.plan.actions.push(Action::SetHead {
                set: view.observed.set.clone(),
                head,
                spec,
            });
            return Ok(Stage::Saved);
        }
        self.plan.actions.extend(actions);
        Ok(Stage::Saving)
    }
}

/// Restores the members from `target` and keeps the set's current policies.
fn build_restored_spec(current: &CocoonSetSpec, target: &Checkpoint) -> Result<CocoonSetSpec, StatusDetail> {
    let stored_spec = target
        .status
        .as_ref()
        .and_then(|status| serde_json::from_value(status.set_spec.clone()?).ok());
    let CocoonSetSpec { agent, toolboxes, .. } = stored_spec.ok_or_else(|| {
        StatusDetail::new(
            Reason::CheckpointDamaged,
            format!("the checkpoint {} has no status.setSpec", target.name_any()),
        )
    })?;
    Ok(CocoonSetSpec {
        agent,
        toolboxes,
        ..current.clone()
    })
}
