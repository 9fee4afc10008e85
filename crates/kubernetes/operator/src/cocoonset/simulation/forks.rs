//! Tests that an aborted fork leaves no pod and no snapshot.

use brood_api::{fork::AbortedFork, snapshot::Purpose, vm::Annotation};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{Event, model::Simulation, simulate};
use crate::cocoonset::member_id::MemberId;

impl Simulation {
    fn scale(&mut self, replicas: i32) {
        self.apply_event(&Event::Edit(super::Edit::Replicas(replicas)));
        *self.api_server.set.metadata.generation.get_or_insert(0) += 1;
    }

    /// Reverts the last scale-up to `replicas` in one write, as the client does.
    fn abort_fork(&mut self, replicas: i32) {
        let set = &mut self.api_server.set;
        let fork = AbortedFork {
            set_uid: set.uid().unwrap(),
            generation: set.metadata.generation.unwrap(),
            first_slot: replicas.unsigned_abs() + 1,
        };
        set.annotations_mut().extend([fork.to_entry()]);
        self.scale(replicas);
    }

    pub fn is_aborted(&self, pod: &Pod) -> bool {
        let set = &self.api_server.set;
        match (
            AbortedFork::from_object(set).unwrap(),
            MemberId::from_pod(set, pod),
        ) {
            (Some(fork), Some(MemberId::Agent(slot))) => fork.includes(set, slot, pod),
            _ => false,
        }
    }

    fn is_cleanup_pending(&self) -> bool {
        self.api_server.set.annotations().contains_key(AbortedFork::KEY)
    }

    fn snapshot_names(&self) -> Vec<String> {
        self.api_server.snapshots.keys().cloned().collect()
    }

    fn saved_vm_names(&self) -> Vec<&str> {
        let snapshots = self.api_server.snapshots.values();
        let saved = snapshots.filter(|snapshot| snapshot.spec.purpose == Purpose::Saved);
        saved.map(|snapshot| &*snapshot.spec.vm).collect()
    }
}

fn arbitrary_step() -> impl Strategy<Value = Event> {
    prop_oneof![
        any::<([u8; 2], [u16; 2])>().prop_map(|([a, b], [c, d])| Event::Reconcile(a | b, c | d)),
        any::<[u16; 2]>().prop_map(|[a, b]| Event::StepNodes(a | b)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn aborted_fork_leaves_no_pod_or_snapshot_when_its_annotation_is_removed(
        fork_steps in vec(arbitrary_step(), 0..16),
        cleanup_steps in vec(arbitrary_step(), 0..30),
    ) {
        let mut simulation = simulate(&[]);
        let pod_ids = simulation.pod_ids();
        let snapshot_names = simulation.snapshot_names();
        simulation.scale(4);
        fork_steps.iter().for_each(|event| simulation.apply_event(event));
        simulation.abort_fork(1);

        let reliable_steps = [Event::Reconcile(u8::MAX, u16::MAX), Event::StepNodes(u16::MAX)];
        for event in cleanup_steps.iter().chain(reliable_steps.iter().cycle().take(40)) {
            simulation.apply_event(event);
            if !simulation.is_cleanup_pending() {
                break;
            }
        }
        prop_assert!(!simulation.is_cleanup_pending());
        prop_assert_eq!(simulation.pod_ids(), pod_ids);
        prop_assert_eq!(simulation.snapshot_names(), snapshot_names);
    }
}

#[test]
fn scale_down_after_an_aborted_fork_still_saves_the_same_slot() {
    let mut simulation = simulate(&[]);
    simulation.scale(2);
    simulation.run_until_stable();
    simulation.abort_fork(1);
    simulation.run_until_stable();
    assert_eq!(simulation.saved_vm_names(), [""; 0]);

    for replicas in [2, 1] {
        simulation.scale(replicas);
        simulation.run_until_stable();
    }
    assert_eq!(simulation.saved_vm_names(), ["vk-default-set-2"]);
}
