//! Simulates checkpoints and checks their invariants.

use brood_api::{
    checkpoint::{Checkpoint, CheckpointSpec, CheckpointStatus, Head, Phase},
    vm::{Annotation, Report},
};
use kube::ResourceExt;

use super::model::Simulation;
use crate::cocoonset::{
    checkpoint_refs::{is_pin_of, snapshot_id},
    fingerprint::{Change, SpecFingerprint},
    member_id::MemberId,
};

impl Simulation {
    pub fn create_checkpoint(&mut self, roll_back_to: Option<String>) -> String {
        self.clock += 1;
        let name = format!("checkpoint{}", self.clock);
        let mut checkpoint = Checkpoint::new(
            &name,
            CheckpointSpec {
                roll_back_to,
                ..CheckpointSpec::for_set("set")
            },
        );
        checkpoint.metadata.uid = Some(name.clone());
        checkpoint.metadata.creation_timestamp = Some(self.now());
        self.api_server.checkpoints.insert(name.clone(), checkpoint);
        name
    }

    pub fn select_checkpoint(&self, number: usize) -> Option<String> {
        self.api_server
            .checkpoints
            .keys()
            .nth(number.checked_rem(self.api_server.checkpoints.len())?)
            .cloned()
    }

    /// Creates a checkpoint and asserts that it succeeds when no other event intervenes.
    pub fn complete_checkpoint(&mut self, roll_back_to: Option<String>) -> String {
        let name = self.create_checkpoint(roll_back_to);
        self.run_until_stable();
        assert_eq!(
            self.api_server.checkpoints[&name].phase(),
            Phase::Ready,
            "{:?}",
            self.api_server.checkpoints[&name].status
        );
        name
    }

    /// Simulates the Kubernetes garbage collector.
    pub fn collect_garbage(&mut self) {
        let owners = &self.api_server.checkpoints;
        self.api_server.snapshots.retain(|_, snapshot| {
            snapshot
                .owner_references()
                .iter()
                .all(|owner| owners.contains_key(&owner.uid))
        });
    }

    pub fn set_checkpoint_status(&mut self, name: &str, status: CheckpointStatus) -> Option<()> {
        let checkpoint = self.api_server.checkpoints.get_mut(name)?;
        if (checkpoint.phase(), status.phase) == (Phase::Pausing, Phase::Saving) {
            for member in status.members.iter().filter(|member| member.pod_uid.is_some()) {
                let pod = self
                    .api_server
                    .pods
                    .values()
                    .find(|pod| pod.uid() == member.pod_uid);
                let paused = pod.map(|pod| Report::from_pod(pod).paused);
                assert!(
                    paused.is_none_or(|id| id == Some(snapshot_id(checkpoint, &member.member_id))),
                    "a member resumed before all members had paused"
                );
            }
        }
        checkpoint.status = Some(status);
        Some(())
    }

    /// From the start of a rollback, each member is expected to have exactly the state in the checkpoint.
    pub fn move_head(&mut self, head: &Head) {
        let was_restoring = self.is_restoring();
        self.api_server.set.annotations_mut().extend([head.to_entry()]);
        if head.is_restoring && !was_restoring {
            let pins = self.api_server.snapshots.iter().filter_map(|(name, snapshot)| {
                Some((name.strip_prefix(&format!("{}.", head.moved_by))?, snapshot))
            });
            self.expected_state = pins
                .map(|(member_id, snapshot)| {
                    (
                        format!("set-{member_id}"),
                        self.snapshots[&snapshot.spec.digest].1.clone(),
                    )
                })
                .collect();
            assert_eq!(
                self.expected_state.len(),
                self.cache.checkpoints[&head.checkpoint]
                    .status
                    .as_ref()
                    .unwrap()
                    .members
                    .len()
            );
            // A member that was hibernated during an image change is replaced when it wakes, also after a
            // rollback.
            let set = &self.api_server.set;
            for snapshot in self
                .api_server
                .snapshots
                .values()
                .filter(|snapshot| is_pin_of(&head.moved_by, snapshot))
            {
                let member_id = MemberId::from_snapshot(snapshot);
                let desired = SpecFingerprint::new(set, member_id.desired_in(set).unwrap());
                if SpecFingerprint::from_object(snapshot)
                    .unwrap()
                    .unwrap()
                    .required_change(&desired, None)
                    == Change::Replace
                {
                    self.expected_state.remove(&member_id.pod_name(set));
                }
            }
        } else if was_restoring {
            for (name, pod) in self
                .api_server
                .pods
                .iter()
                .filter(|(name, _)| self.expected_state.contains_key(*name))
            {
                assert!(
                    Report::from_pod(pod).is_hibernated
                        && self.guests[&pod.uid().unwrap()] == self.expected_state[name],
                    "{name} was not rolled back"
                );
            }
        }
    }

    pub fn is_restoring(&self) -> bool {
        Head::from_object(&self.api_server.set)
            .unwrap()
            .is_some_and(|head| head.is_restoring)
    }
}
