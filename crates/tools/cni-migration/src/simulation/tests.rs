//! Scenario and property tests of a migration, with arbitrary event order and lost writes.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::{Event, Simulation, model::network_of};
use crate::{
    api::{ATTEMPT, BATCH_SIZE, Phase, ROLLBACK, Stage, Step},
    hosts::is_cordoned,
    plan::Action,
};

fn arbitrary_events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        150 => any::<u16>().prop_map(Event::Crash),
        60 => any::<usize>().prop_map(Event::Agent),
        20 => any::<usize>().prop_map(Event::DaemonSets),
        20 => any::<usize>().prop_map(Event::ReplicaSet),
        60 => any::<usize>().prop_map(Event::Kubelet),
        80 => Just(Event::Round),
        3 => Just(Event::Outage),
        2 => Just(Event::Pause(true)),
        8 => Just(Event::Pause(false)),
        2 => Just(Event::Join),
        1 => Just(Event::Leave),
    ];
    prop::collection::vec(event, 0..300)
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn migration_converges_to_one_network_after_any_events(
        events in arbitrary_events(),
        final_event in prop_oneof![2 => Just(Event::Round), 1 => Just(Event::Rollback), 1 => Just(Event::Delete)],
        target in prop_oneof![Just("cilium"), Just("simple-bridge")],
        batch in 1..=2_u8,
        has_budget: bool,
    ) {
        let mut simulation = Simulation::new(4);
        simulation.cluster.has_budget = has_budget;
        simulation.cluster.edit_node("host-3", |node| node.spec.get_or_insert_default().unschedulable = Some(true));
        let before = simulation.node_state();
        simulation.cluster.create_migration(
            "it",
            target,
            &json!({ BATCH_SIZE: batch.to_string(), crate::api::ACCEPT_DISRUPTION: "true" }),
        );
        // One host must stay schedulable for the replicas.
        let events = events.iter().filter(|event| batch == 1 || !matches!(event, Event::Leave));
        events.for_each(|event| simulation.apply_event(event));
        let is_cleaning_up =
            simulation.cluster.migrations[0].migration_plan().is_some_and(|migration_plan| migration_plan.stage == Stage::CleaningUp);
        [&final_event, &Event::Pause(false)].into_iter().for_each(|event| simulation.apply_event(event));
        simulation.run_until_stable();

        let reaches_target = is_cleaning_up || matches!(final_event, Event::Round);
        let phase = if reaches_target { Phase::Succeeded } else { Phase::RolledBack };
        let message = simulation.cluster.migrations.last().map(|item| item.message().to_owned());
        prop_assert_eq!(
            simulation.phase(),
            Some(phase).filter(|_| !matches!(final_event, Event::Delete)),
            "{:?}",
            message
        );
        simulation.assert_all_on(if reaches_target { target } else { "calico" });
        prop_assert!(reaches_target || simulation.node_state() == before);
        let cordoned =
            simulation.cluster.inventory.nodes.iter().filter(|node| is_cordoned(node)).map(|node| node.name_any());
        prop_assert_eq!(Vec::from_iter(cordoned), ["host-3"]);
    }
}

/// Calls `callback` with a copy of the simulation after each write of a complete migration.
fn after_each_write(target: &str, callback: impl Fn(Simulation)) {
    let mut simulation = Simulation::new(2);
    simulation.cluster.create_migration("it", target, &json!({}));
    while simulation.phase() != Some(Phase::Succeeded) {
        for action in simulation.plan() {
            let is_status_only = matches!(action, Action::ApplyNodeMigration(_));
            simulation.apply_action(action);
            if !is_status_only {
                callback(simulation.clone());
            }
        }
        simulation.step_other_actors();
    }
}

#[test]
fn migration_succeeds_after_a_crash_at_any_write() {
    after_each_write("simple-bridge", |mut simulation| {
        simulation.apply_event(&Event::Outage);
        simulation.run_until_stable();
        assert_eq!(simulation.phase(), Some(Phase::Succeeded));
        simulation.assert_all_on("simple-bridge");
        assert!(simulation.cluster.node_migrations.iter().all(|node_migration| {
            node_migration
                .conditions()
                .iter()
                .all(|item| item.status == "True")
        }));
    });
}

#[test]
fn rollback_before_cleanup_restores_the_nodes() {
    let before = Simulation::new(2).node_state();
    after_each_write("cilium", |mut simulation| {
        let is_cleaning_up = simulation.cluster.migrations[0]
            .migration_plan()
            .is_some_and(|migration_plan| migration_plan.stage == Stage::CleaningUp);
        simulation.apply_event(&Event::Rollback);
        simulation.run_until_stable();
        simulation.assert_all_on(if is_cleaning_up { "cilium" } else { "calico" });
        assert!(is_cleaning_up || simulation.node_state() == before);
    });
}

#[test]
fn broken_target_affects_only_the_canary() {
    let mut simulation = Simulation::new(4);
    let before = simulation.node_state();
    simulation.cluster.failing_network = Some("cilium");
    simulation
        .cluster
        .create_migration("it", "cilium", &json!({ BATCH_SIZE: "3" }));
    while simulation.phase() != Some(Phase::RolledBack) {
        simulation.run_round();
        let switched = simulation
            .cluster
            .machines
            .values()
            .skip(1)
            .filter_map(|machine| machine.pin.as_ref());
        assert!(switched.into_iter().all(|pin| pin.name == "calico"));
        assert!(
            simulation
                .cluster
                .inventory
                .pods
                .iter()
                .all(|pod| pod.name_any() != "vm" || network_of(pod) == Some("calico"))
        );
    }
    simulation.assert_all_on("calico");
    assert!(simulation.node_state() == before);
    assert!(
        simulation.cluster.migrations[0]
            .message()
            .contains("host-1: Probe: a pod on cilium cannot reach one on calico")
    );
}

#[test]
fn unresponsive_node_halts_the_rollout_until_resumed_or_deleted() {
    let mut simulation = Simulation::new(3);
    simulation
        .cluster
        .create_migration("it", "simple-bridge", &json!({}));
    let step = |simulation: &Simulation| {
        simulation.cluster.inventory.networks[1]
            .spec
            .progress
            .as_ref()
            .map(|progress| progress.step)
    };
    while step(&simulation) != Some(Step::Drain) {
        simulation.run_round();
    }
    while simulation.phase() != Some(Phase::Failed) {
        simulation
            .plan()
            .into_iter()
            .for_each(|action| simulation.apply_action(action));
        simulation.cluster.now += SignedDuration::from_mins(1);
    }
    simulation.run_until_stable();
    let status = simulation.cluster.migrations[0].status.clone().unwrap();
    assert_eq!(
        (status.phase, status.nodes_succeeded, status.nodes_failed),
        (Phase::Failed, 2, 1)
    );
    assert!(
        status.failed_summary[0].node == "host-2"
            && status.failed_summary[0].reason.contains("not done after 10m")
    );

    let mut without_node = simulation.clone();
    without_node.apply_event(&Event::Leave);
    simulation.annotate(ATTEMPT, "2");
    for mut simulation in [simulation, without_node] {
        simulation.run_until_stable();
        assert_eq!(simulation.phase(), Some(Phase::Succeeded));
        simulation.assert_all_on("simple-bridge");
    }
}

#[test]
fn late_node_gets_the_new_network_and_the_next_migration_starts_from_it() {
    let mut simulation = Simulation::new(2);
    for (name, target) in [("first", "simple-bridge"), ("second", "cilium")] {
        simulation.cluster.create_migration(name, target, &json!({}));
        simulation.run_until_stable();
        simulation.cluster.add_host(if name == "first" { 8 } else { 9 });
        simulation.run_until_stable();
        assert_eq!(
            simulation.phase(),
            Some(Phase::Succeeded),
            "{}",
            simulation.cluster.migrations.last().unwrap().message()
        );
        simulation.assert_all_on(target);
    }
}

#[test]
fn node_deleted_mid_migration_rejoins_on_the_cluster_network() {
    for (is_rolled_back, absent_rounds) in [(false, 200), (true, 200), (true, 2)] {
        let mut simulation = Simulation::new(3);
        let address = std::net::Ipv4Addr::new(192, 0, 2, 2);
        simulation.initial_hosts.retain(|host| *host != address);
        simulation
            .cluster
            .create_migration("it", "simple-bridge", &json!({}));
        let pin = |simulation: &Simulation| {
            simulation.cluster.machines[&address]
                .pin
                .as_ref()
                .map(|pin| pin.name.clone())
        };
        while pin(&simulation).as_deref() != Some(if is_rolled_back { "simple-bridge" } else { "calico" }) {
            simulation.run_round();
        }
        let machine = simulation.cluster.machines[&address].clone();
        simulation.cluster.remove_host(2);
        simulation.annotate(ROLLBACK, &is_rolled_back.to_string());
        (0..absent_rounds).for_each(|_| simulation.apply_event(&Event::Round));
        simulation.cluster.add_host(2);
        simulation.cluster.machines.insert(address, machine);
        simulation.initial_hosts.clear();
        simulation.run_until_stable();
        let (phase, network) = if is_rolled_back {
            (Phase::RolledBack, "calico")
        } else {
            (Phase::Succeeded, "simple-bridge")
        };
        let configs = &simulation.cluster.inventory.hosts()[1].status().unwrap().configs;
        assert_eq!((simulation.phase(), pin(&simulation)), (Some(phase), None));
        assert!(configs.iter().any(|config| config.name == network), "{configs:?}");
        let spec = simulation.cluster.inventory.hosts()[1].spec().unwrap();
        assert!(
            spec.active.as_deref() == Some(network) || configs.len() == 1,
            "{spec:?}"
        );
    }
}
