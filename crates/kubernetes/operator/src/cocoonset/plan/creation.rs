//! Plans the creation of missing pods, and the snapshots from which forks start.

use std::collections::{BTreeMap, HashSet};

use brood_api::{
    machine::Mode,
    snapshot::{Purpose, VMSnapshot},
    vm::{Annotation, HibernateReason, MachineConfig, Request, SnapshotRef, SnapshotSource},
};
use kube::ResourceExt;

use super::{Planner, can_fork};
use crate::action::Action;
use crate::cocoonset::{
    fingerprint::Change,
    member_id::{MAIN, MemberId},
    objects::{self, StartSource},
    view::View,
};

impl Planner<'_> {
    /// Creates the missing pods, and returns whether any of them is a fork.
    pub(super) fn create_missing_pods(&mut self) -> bool {
        let view @ View {
            observed,
            set,
            members,
            ..
        } = self.view;
        if set.spec.suspend || observed.namespace_is_deleted || view.is_rolling_back() {
            return false;
        }
        let source_from = |snapshot: &'_ VMSnapshot, keep_identity, is_cold_boot| {
            Some(SnapshotSource {
                snapshot: snapshot.name_any(),
                digest: Some(snapshot.spec.digest.clone()),
                parent: None,
                keep_identity,
                is_cold_boot,
            })
        };
        let parent = members
            .get(&MAIN)
            .filter(|main| can_fork(view, main) && !main.report.lacks_agent);
        let mut forked = false;
        for (member_id, desired) in
            MemberId::all_desired(set).filter(|(member_id, _)| !members.contains_key(member_id))
        {
            let start = match (view.resume_snapshots.get(&member_id), parent) {
                (Some(snapshot), _) => match view.required_change_from(snapshot) {
                    // The VMSnapshot must first be converted to a saved snapshot or deleted.
                    Some(Change::Replace) => continue,
                    change => StartSource {
                        source: source_from(snapshot, true, change == Some(Change::Reboot)),
                        preferred_node: snapshot.spec.node.as_deref(),
                    },
                },
                _ if let Some(branch_snapshot) = view.branch_snapshot(&member_id) => StartSource {
                    source: source_from(
                        branch_snapshot,
                        false,
                        view.required_change_from(branch_snapshot) == Some(Change::Reboot),
                    ),
                    preferred_node: branch_snapshot.spec.node.as_deref(),
                },
                _ if !member_id.is_sub_agent() => StartSource {
                    source: view
                        .find_saved_snapshot(desired.image)
                        .and_then(|save| source_from(save, false, desired.mode == Mode::Run)),
                    preferred_node: None,
                },
                (None, Some(main)) => {
                    forked = true;
                    let source = SnapshotSource {
                        snapshot: observed.new_id.clone(),
                        parent: main.pod.uid(),
                        ..SnapshotSource::default()
                    };
                    StartSource {
                        source: Some(source),
                        preferred_node: main.node(),
                    }
                }
                (None, None) => continue,
            };
            let request = self.build_request(
                &member_id,
                view.hibernation_requester(&member_id)
                    .map(|_| HibernateReason::Suspend),
                BTreeMap::new(),
            );
            self.add_action(objects::create_pod(
                set,
                &member_id,
                desired,
                start,
                &Request {
                    id: observed.new_id.clone(),
                    ..request
                },
            ));
        }
        forked
    }

    /// Returns the snapshots that the main agent must hold, and whether each must be pushed to the registry.
    pub(super) fn plan_fork_snapshots(&mut self) -> BTreeMap<String, bool> {
        let members = &self.view.members;
        let mut forks = BTreeMap::new();
        for (child, source) in members
            .values()
            .filter_map(|member| Some((member, member.pending_source()?)))
        {
            let Some(main) = members
                .get(&MAIN)
                .filter(|main| main.pod.metadata.uid == source.parent && main.has_state())
            else {
                // The parent is gone and will never create the snapshot, so the child must be forked again.
                self.add_action(Action::DeletePod(child.name()));
                continue;
            };
            let is_remote = child.node().is_some() && child.node() != main.node();
            // A requested push stays requested, so that it is not cancelled halfway.
            let was_requested = main.request.snapshots.get(&source.snapshot) == Some(&true);
            let is_first = !forks.contains_key(&source.snapshot);
            *forks.entry(source.snapshot.clone()).or_default() |=
                is_remote || was_requested || main.is_terminating();
            let Some(digest) = main.report.snapshots.get(&source.snapshot) else {
                continue;
            };
            if self.view.has_snapshot(&source.snapshot, Purpose::Fork) {
                let source = Some(SnapshotSource {
                    digest: Some(digest.clone()),
                    ..source.clone()
                });
                self.add_action(Action::Annotate {
                    pod: child.name(),
                    entry: MachineConfig {
                        source,
                        ..child.machine.clone()
                    }
                    .to_entry(),
                });
            } else if is_first {
                self.apply_snapshot(
                    main,
                    &SnapshotRef {
                        snapshot: source.snapshot.clone(),
                        digest: digest.clone(),
                    },
                    Purpose::Fork,
                );
            }
        }
        forks
    }

    /// Removes the aborted fork's annotation after its pods and snapshots have been deleted.
    pub(super) fn complete_aborted_fork(&mut self) {
        let view @ View {
            observed,
            set,
            members,
            ..
        } = self.view;
        if view.aborted_fork.is_none() || members.values().any(|member| view.is_aborted(member)) {
            return;
        }
        let sources = HashSet::<&str>::from_iter(
            members
                .values()
                .filter_map(|member| Some(&*member.machine.source.as_ref()?.snapshot)),
        );
        // Unlike `view.snapshots`, the observed list includes the VMSnapshots that are terminating.
        let has_unused_snapshot = observed.snapshots.iter().any(|snapshot| {
            snapshot.spec.purpose == Purpose::Fork
                && set.metadata.uid.as_ref() == Some(&snapshot.spec.set_uid)
                && !sources.contains(&*snapshot.name_any())
        });
        // The client may read the status as soon as the annotation is removed.
        let sub_agent_count = members.keys().filter(|id| id.is_sub_agent()).count();
        let is_status_current = set
            .status
            .as_ref()
            .is_some_and(|status| usize::try_from(status.replicas) == Ok(sub_agent_count));
        if !has_unused_snapshot && is_status_current {
            self.add_action(Action::ClearAbortedFork(observed.set.clone()));
        }
    }
}
