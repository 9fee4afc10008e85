//! Tests the planner against a model of the API server and the nodes, with random edits, evictions, node
//! failures, failed writes and stale watches.

mod checkpoints;
mod forks;
mod model;
mod node;

use brood_api::{
    cocoonset::{CocoonSetSpec, HibernatePolicy, Phase, SnapshotPolicy},
    hibernation::Desire,
    objects::has_finalizer,
    snapshot::Purpose,
};
use model::Simulation;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

const PODS: &[&str] = &["set-0", "set-1", "set-2", "set-tool"];

#[derive(Clone, Debug)]
enum Edit {
    Replicas(i32),
    Suspend(bool),
    Policy(SnapshotPolicy),
    Release(bool),
    Image(&'static str),
    Memory(&'static str),
    Node(Option<&'static str>),
    ProbePort(i32),
    Toolbox(bool),
}

#[derive(Clone, Debug)]
enum Event {
    Edit(Edit),
    SetHibernation(&'static str, Option<Desire>),
    Delete(&'static str),
    Evict(&'static str),
    FailPod(&'static str),
    /// If the index is set, the checkpoint rolls back to an existing checkpoint.
    Checkpoint(Option<usize>),
    DeleteCheckpoint(usize),
    /// The first bit mask selects the watches that are up to date, and the second the writes that succeed.
    Reconcile(u8, u16),
    /// Each bit selects whether the node of one pod runs a step.
    StepNodes(u16),
}

impl Edit {
    fn apply(&self, spec: &mut CocoonSetSpec) {
        let parse = |value| serde_json::from_value(value).unwrap();
        match *self {
            Self::Replicas(replicas) => spec.agent.replicas = replicas,
            Self::Suspend(suspend) => spec.suspend = suspend,
            Self::Policy(policy) => spec.snapshot_policy = policy,
            Self::Release(release) => {
                spec.hibernate_policy = if release {
                    HibernatePolicy::Release
                } else {
                    HibernatePolicy::Retain
                }
            }
            Self::Image(image) => spec.agent.image = image.into(),
            Self::Memory(size) => spec.agent.vm.resources = parse(json!({ "limits": { "memory": size } })),
            Self::Node(node) => spec.node_name = node.map(Into::into),
            Self::ProbePort(port) => spec.agent.vm.probe_port = Some(port),
            Self::Toolbox(is_desired) => {
                let toolbox = serde_json::from_value(json!({ "name": "tool", "image": "tool" })).unwrap();
                spec.toolboxes = Vec::from_iter(is_desired.then_some(toolbox));
            }
        }
    }
}

fn arbitrary_event() -> impl Strategy<Value = Event> {
    let edit = prop_oneof![
        3 => (0..3).prop_map(Edit::Replicas),
        3 => any::<bool>().prop_map(Edit::Suspend),
        1 => select(&[SnapshotPolicy::Always, SnapshotPolicy::MainOnly, SnapshotPolicy::Never][..]).prop_map(Edit::Policy),
        2 => any::<bool>().prop_map(Edit::Release),
        1 => select(&["image", "other"][..]).prop_map(Edit::Image),
        2 => select(&["512Mi", "1Gi"][..]).prop_map(Edit::Memory),
        2 => select(&[None, Some("node-0"), Some("node-1")][..]).prop_map(Edit::Node),
        1 => (0..3).prop_map(Edit::ProbePort),
        2 => any::<bool>().prop_map(Edit::Toolbox),
    ];
    let desire = select(&[None, Some(Desire::Wake), Some(Desire::Hibernate)][..]);
    prop_oneof![
        8 => edit.prop_map(Event::Edit),
        3 => (select(PODS), desire).prop_map(|(pod, desire)| Event::SetHibernation(pod, desire)),
        1 => select(PODS).prop_map(Event::Delete),
        2 => select(PODS).prop_map(Event::Evict),
        1 => select(PODS).prop_map(Event::FailPod),
        3 => any::<Option<usize>>().prop_map(Event::Checkpoint),
        1 => any::<usize>().prop_map(Event::DeleteCheckpoint),
        36 => any::<([u8; 2], [u16; 2])>().prop_map(|([a, b], [c, d])| Event::Reconcile(a | b, c | d)),
        24 => any::<[u16; 2]>().prop_map(|[a, b]| Event::StepNodes(a | b)),
    ]
}

fn simulate(events: &[Event]) -> Simulation {
    let mut simulation = Simulation::new();
    events.iter().for_each(|event| simulation.apply_event(event));
    simulation.run_until_stable();
    simulation
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// After each step, the model also asserts that no VM is deleted without a save or restored with stale
    /// state.
    #[test]
    fn set_converges_without_data_loss(events in vec(arbitrary_event(), 0..200)) {
        let mut simulation = simulate(&events);
        let expected = if simulation.api_server.set.spec.suspend { Phase::Suspended } else { Phase::Running };
        let status = simulation.api_server.set.status.as_ref().unwrap();
        prop_assert!(
            status.phase == expected || status.conditions[0].message.contains("until it wakes"),
            "{status:?}"
        );

        simulation.apply_event(&Event::Edit(Edit::Suspend(false)));
        PODS.iter().for_each(|pod| simulation.apply_event(&Event::SetHibernation(pod, None)));
        simulation.run_until_stable();
        let status = simulation.api_server.set.status.clone().unwrap();
        prop_assert_eq!(
            (status.ready_agents, status.ready_toolboxes),
            (status.desired_agents, status.desired_toolboxes)
        );

        simulation.delete_set();
        simulation.run_until_stable();
        prop_assert!(simulation.api_server.pods.is_empty());
        prop_assert!(!has_finalizer(&simulation.api_server.set));
        prop_assert!(
            simulation
                .api_server
                .snapshots
                .values()
                .all(|snapshot| matches!(snapshot.spec.purpose, Purpose::Saved | Purpose::Checkpoint))
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn rollback_restores_every_member_after_any_events(
        previous in vec(arbitrary_event(), 0..60),
        between in vec(arbitrary_event(), 0..100),
    ) {
        let mut simulation = simulate(&previous);
        simulation.apply_event(&Event::Edit(Edit::Suspend(false)));
        PODS.iter().for_each(|pod| simulation.apply_event(&Event::SetHibernation(pod, None)));
        let target = simulation.complete_checkpoint(None);
        between
            .iter()
            .filter(|event| !matches!(event, Event::DeleteCheckpoint(_)))
            .for_each(|event| simulation.apply_event(event));
        simulation.run_until_stable();
        simulation.complete_checkpoint(Some(target));
    }

    #[test]
    fn probe_or_policy_change_recreates_no_pod(events in vec(arbitrary_event(), 0..60), port in 0..3) {
        let mut simulation = simulate(&events);
        let previous = simulation.pod_ids();
        for edit in [Edit::ProbePort(port), Edit::Policy(SnapshotPolicy::MainOnly)] {
            simulation.apply_event(&Event::Edit(edit));
        }
        simulation.run_until_stable();
        prop_assert_eq!(simulation.pod_ids(), previous);
    }
}
