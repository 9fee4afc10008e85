//! Tests the planners against a model of the API server and the nodes, with random edits, deletions, pod
//! failures, failed writes and stale watches.

mod model;
mod store;

use model::{FOREIGN_VM, Simulation};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::write::Kind;

const NAMES: &[&str] = &["web-0", "web-2", "web-3", "web-4"];

#[derive(Clone, Debug)]
enum Event {
    /// The value is merged into the pool's spec.
    Edit(Value),
    Delete(Kind, &'static str),
    Relabel(&'static str),
    Hibernate(&'static str, bool),
    Evict(&'static str),
    FailPod(&'static str),
    /// The first bit mask selects the watches that are up to date, and the second the writes that succeed.
    Reconcile(u8, u16),
    /// Each bit selects whether the node of one pod runs a step.
    StepNodes(u16),
}

fn edit_template(spec: &Value) -> Event {
    Event::Edit(json!({ "virtualMachineTemplate": { "spec": { "template": { "spec": spec } } } }))
}

fn edit_memory(size: &str) -> Event {
    edit_template(&json!({ "domain": { "memory": { "guest": size } } }))
}

fn arbitrary_step() -> impl Strategy<Value = Event> {
    prop_oneof![
        2 => any::<([u8; 2], [u16; 2])>().prop_map(|([a, b], [c, d])| Event::Reconcile(a | b, c | d)),
        1 => any::<[u16; 2]>().prop_map(|[a, b]| Event::StepNodes(a | b)),
    ]
}

fn arbitrary_event() -> impl Strategy<Value = Event> {
    let preservation = select(&["Disabled", "Offline", "Online"][..]);
    prop_oneof![
        3 => (0..5).prop_map(|count| Event::Edit(json!({ "replicas": count }))),
        1 => any::<bool>().prop_map(|paused| Event::Edit(json!({ "paused": paused }))),
        2 => preservation.prop_map(|preservation| Event::Edit(json!({ "scaleInStrategy": { "proactive": { "statePreservation": preservation } } }))),
        2 => select(&["1Gi", "2Gi"][..]).prop_map(edit_memory),
        2 => (select(&[Kind::Machine, Kind::Instance][..]), select(NAMES)).prop_map(|(kind, name)| Event::Delete(kind, name)),
        1 => select(NAMES).prop_map(Event::Relabel),
        2 => (select(NAMES), any::<bool>()).prop_map(|(name, should_hibernate)| Event::Hibernate(name, should_hibernate)),
        2 => select(NAMES).prop_map(Event::Evict),
        1 => select(NAMES).prop_map(Event::FailPod),
        60 => arbitrary_step(),
    ]
}

fn start_pool(replicas: usize) -> Simulation {
    let mut simulation = Simulation::new();
    simulation.apply_event(&Event::Edit(json!({ "replicas": replicas })));
    simulation.run_until_stable();
    simulation
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(24) })]

    /// The model also asserts that a paused pool makes no writes, that no foreign VM is modified, and that no
    /// VM starts from a stale disk.
    #[test]
    fn pool_converges_without_disk_loss(events in vec(arbitrary_event(), 0..120)) {
        let mut simulation = start_pool(2);
        events.iter().for_each(|event| simulation.apply_event(event));
        simulation.apply_event(&Event::Edit(json!({ "paused": false })));
        NAMES.iter().for_each(|name| simulation.apply_event(&Event::Hibernate(name, false)));
        simulation.run_until_stable();
        let pool = simulation.pool();
        let expected = pool.spec.replicas;
        let status = pool.status.unwrap();
        prop_assert_eq!([status.replicas, status.ready_replicas, status.updated_replicas], [expected; 3]);
        prop_assert_eq!(simulation.uids(Kind::Revision).len(), 1);

        simulation.apply_event(&Event::Delete(Kind::Pool, "web"));
        simulation.run_until_stable();
        prop_assert_eq!(
            simulation.uids(Kind::Pod).len() + 1,
            simulation.uids(Kind::Machine).len(),
            "every VM except {} should be running",
            FOREIGN_VM
        );
    }

    #[test]
    fn update_respects_max_unavailable(
        replicas in 1..7usize,
        bound in 0..4usize,
        events in vec(arbitrary_step(), 0..60),
    ) {
        let mut simulation = start_pool(replicas);
        let previous = simulation.uids(Kind::Instance);
        simulation.min_ready = replicas.saturating_sub(if bound == 0 { (replicas / 4).max(1) } else { bound });
        simulation.apply_event(&Event::Edit(json!({ "maxUnavailable": (bound > 0).then_some(bound) })));
        simulation.apply_event(&edit_memory("2Gi"));
        events.iter().for_each(|event| simulation.apply_event(event));
        simulation.run_until_stable();
        prop_assert!(simulation.uids(Kind::Instance).is_disjoint(&previous));
    }

    #[test]
    fn memory_is_preserved_across_rapid_scaling(phases in vec(vec(arbitrary_step(), 0..16), 6)) {
        let mut simulation = start_pool(1);
        simulation.apply_event(&Event::Edit(
            json!({ "scaleInStrategy": { "proactive": { "statePreservation": "Online" } } }),
        ));
        for (phase, replicas) in phases.iter().zip([0, 1].into_iter().cycle()) {
            simulation.apply_event(&Event::Edit(json!({ "replicas": replicas })));
            if replicas == 0 {
                simulation.run_until_stable();
            }
            phase.iter().for_each(|event| simulation.apply_event(event));
        }
        simulation.run_until_stable();
        prop_assert_eq!(simulation.cold_boots, 1);
    }

    #[test]
    fn healed_vm_recovers_its_disk_despite_index_gap_and_template_change(
        events in vec(arbitrary_step(), 0..20),
    ) {
        let mut simulation = start_pool(3);
        simulation.apply_event(&Event::Edit(json!({ "replicas": 2 })));
        simulation.apply_event(&Event::Delete(Kind::Machine, "web-0"));
        simulation.run_until_stable();
        let machines = simulation.uids(Kind::Machine);
        let identities = simulation.identities();
        let disks = simulation.pool().spec.virtual_machine_template.spec.data_volume_templates;
        let templates =
            |disks| Event::Edit(json!({ "virtualMachineTemplate": { "spec": { "dataVolumeTemplates": disks } } }));

        simulation.apply_event(&Event::Edit(json!({ "autohealing": { "minFailingToStartDuration": "1s" } })));
        simulation.apply_event(&templates(vec![]));
        simulation.apply_event(&edit_memory("much"));
        while simulation.uids(Kind::Machine).is_superset(&machines) {
            simulation.apply_event(&Event::Reconcile(u8::MAX, u16::MAX));
            simulation.apply_event(&Event::StepNodes(u16::MAX));
        }
        events.iter().for_each(|event| simulation.apply_event(event));
        simulation.apply_event(&templates(disks));
        simulation.apply_event(&edit_memory("1Gi"));
        simulation.run_until_stable();
        prop_assert_eq!(simulation.identities(), identities);
    }

    #[test]
    fn scale_out_and_equivalent_template_restart_no_vm(events in vec(arbitrary_step(), 0..20)) {
        let mut simulation = start_pool(2);
        let previous = simulation.uids(Kind::Pod);
        simulation.apply_event(&Event::Edit(json!({ "replicas": 3 })));
        simulation.apply_event(&edit_memory("1024Mi"));
        simulation.apply_event(&edit_template(&json!({ "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler" })));
        simulation.apply_event(&edit_template(&json!({ "domain": { "cpu": { "cores": 1 }, "devices": { "disks": [{ "name": "root", "disk": { "bus": "virtio" } }] } } })));
        events.iter().for_each(|event| simulation.apply_event(event));
        simulation.run_until_stable();
        prop_assert!(simulation.uids(Kind::Pod).is_superset(&previous));
    }
}
