//! Runs the planner against a cluster model, and checks its invariants after every write.

pub mod model;
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;
use model::{Cluster, Machine, network_of, owner};

use crate::{
    api::{CORDONED, Options, PAUSED, Phase, ROLLBACK, Stage, Step},
    hosts::PROBE_LABEL,
    plan::{self, Action, PlanInput},
    preflight::{ClusterInfo, run_preflight},
};

#[derive(Clone)]
pub struct Simulation {
    pub cluster: Cluster,
    cluster_info: ClusterInfo,
    available_since: Timestamp,
    /// The hosts that existed at the start, which must be able to reach every pod at all times.
    initial_hosts: Vec<std::net::Ipv4Addr>,
}

#[derive(Clone, Debug)]
enum Event {
    /// The controller plans, executes the writes that the bit mask selects, and crashes.
    Crash(u16),
    /// The controller is unavailable for longer than the step timeout.
    Outage,
    Agent(usize),
    DaemonSets(usize),
    ReplicaSet(usize),
    Kubelet(usize),
    Round,
    Pause(bool),
    Join,
    Leave,
    Rollback,
    Delete,
}

impl Simulation {
    /// Creates a cluster in which all pods are running.
    pub fn new(hosts: u8) -> Self {
        let cluster = Cluster::new(hosts);
        let mut simulation = Self {
            cluster_info: cluster.get_cluster_info(),
            cluster,
            available_since: Timestamp::default(),
            initial_hosts: Vec::new(),
        };
        simulation.run_until_stable();
        simulation.initial_hosts = simulation.cluster.machines.keys().copied().collect();
        simulation
    }

    fn plan(&self) -> Vec<Action> {
        let Cluster {
            inventory,
            migrations,
            node_migrations,
            now,
            ..
        } = &self.cluster;
        let preflight = plan::find_current(migrations)
            .filter(|item| item.migration_plan().is_none())
            .map(|item| {
                run_preflight(
                    inventory,
                    &self.cluster_info,
                    Some(&item.spec.target_cni),
                    &Options::from_annotations(item.annotations()),
                    *now,
                )
            });
        plan::plan(&PlanInput {
            inventory,
            migrations,
            node_migrations,
            preflight: preflight.as_ref(),
            now: *now,
            available_since: self.available_since,
            rejection: None,
        })
        .actions
    }

    fn apply_action(&mut self, action: Action) {
        let serving = self.cluster.count_serving();
        self.cluster.apply_action(action);
        assert!(
            serving == 0 || self.cluster.count_serving() > 0,
            "the last replica was evicted"
        );
        self.check_invariants();
    }

    /// Runs one step of every actor except the controller.
    fn step_other_actors(&mut self) {
        for node in self.cluster.inventory.nodes.clone() {
            self.cluster.run_agent(&node);
            self.cluster.run_daemon_sets(&node);
            self.cluster.run_replica_set(&node);
        }
        self.cluster
            .inventory
            .pods
            .clone()
            .iter()
            .for_each(|pod| self.cluster.run_kubelet(pod));
        self.check_invariants();
    }

    fn run_round(&mut self) {
        self.plan()
            .into_iter()
            .for_each(|action| self.apply_action(action));
        self.step_other_actors();
    }

    pub fn run_until_stable(&mut self) {
        for _ in 0..1000 {
            let before = self.cluster.version;
            self.run_round();
            if self.cluster.version == before {
                return;
            }
        }
        panic!("the simulation did not converge: {:#?}", self.plan());
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.cluster.edit_migration("it", |migration| {
            drop(migration.annotations_mut().insert(key.into(), value.into()))
        });
    }

    fn apply_event(&mut self, event: &Event) {
        let node =
            |index: &usize| self.cluster.inventory.nodes[index % self.cluster.inventory.nodes.len()].clone();
        match event {
            Event::Crash(write_mask) => {
                let actions = self
                    .plan()
                    .into_iter()
                    .enumerate()
                    .filter(|(index, _)| write_mask >> (index % 16) & 1 == 1);
                actions.rev().for_each(|(_, action)| self.apply_action(action));
            }
            Event::Outage => {
                self.cluster.now += SignedDuration::from_hours(1);
                self.available_since = self.cluster.now;
                self.step_other_actors();
            }
            Event::Agent(index) => self.cluster.run_agent(&node(index)),
            Event::DaemonSets(index) => self.cluster.run_daemon_sets(&node(index)),
            Event::ReplicaSet(index) => self.cluster.run_replica_set(&node(index)),
            Event::Kubelet(index) => {
                let pods = &self.cluster.inventory.pods;
                self.cluster.run_kubelet(&pods[index % pods.len()].clone());
            }
            Event::Round => self.run_round(),
            Event::Pause(is_paused) => self.annotate(PAUSED, &is_paused.to_string()),
            Event::Join if !self.cluster.machines.keys().any(|host| host.octets()[3] == 9) => {
                self.cluster.add_host(9)
            }
            Event::Join => {}
            Event::Leave => self.cluster.remove_host(2),
            Event::Rollback => self.annotate(ROLLBACK, "true"),
            Event::Delete => {
                let now = self.cluster.now;
                self.cluster.edit_migration("it", |migration| {
                    migration.metadata.deletion_timestamp = Some(Time(now))
                });
                // A foreground deletion removes the dependents first.
                self.cluster.node_migrations.clear();
            }
        }
        self.cluster.now += SignedDuration::from_millis(1);
        self.check_invariants();
    }

    fn check_invariants(&self) {
        let Cluster {
            inventory,
            machines,
            migrations,
            ..
        } = &self.cluster;
        let is_on_initial_host = |pod: &k8s_openapi::api::core::v1::Pod| {
            pod.spec.as_ref().unwrap().node_name.as_deref() != Some("host-9")
        };
        let pods = inventory
            .pods
            .iter()
            .filter(|pod| !pod.labels().contains_key(PROBE_LABEL) && is_on_initial_host(pod));
        for network in pods.filter_map(|pod| network_of(pod)).collect::<BTreeSet<_>>() {
            for (host, machine) in machines
                .iter()
                .filter(|(host, _)| self.initial_hosts.contains(host))
            {
                assert!(
                    machine.files.contains_key(network),
                    "{host} cannot reach the pods on {network}"
                );
            }
        }
        let subnets = inventory
            .networks
            .iter()
            .flat_map(|node_network| &node_network.spec.networks)
            .filter_map(|network_config| network_config.subnet);
        assert_eq!(
            subnets.clone().count(),
            subnets.collect::<BTreeSet<_>>().len(),
            "two nodes have the same subnet"
        );
        if let Some(migration) = plan::find_current(migrations).filter(|item| {
            item.migration_plan()
                .is_some_and(|migration_plan| migration_plan.stage == Stage::Moving)
        }) {
            let steps = inventory
                .networks
                .iter()
                .filter_map(|node_network| node_network.spec.progress.as_ref());
            let steps = steps
                .filter(|progress| Some(&progress.migration) == migration.metadata.uid.as_ref())
                .map(|progress| progress.step);
            let draining = steps
                .clone()
                .filter(|step| (Step::Cordon..=Step::Switch).contains(step))
                .count();
            let is_canary =
                steps.clone().all(|step| step <= Step::Switch) && machines.len() >= self.initial_hosts.len();
            assert!(
                draining
                    <= if is_canary {
                        1
                    } else {
                        Options::from_annotations(migration.annotations()).batch_size(machines.len())
                    }
            );
        }
    }

    fn phase(&self) -> Option<Phase> {
        self.cluster.migrations.last().map(|migration| migration.phase())
    }

    /// Returns the state that a rollback must restore on the initial hosts.
    fn node_state(&self) -> Vec<(Machine, String)> {
        let hosts = self.cluster.inventory.hosts();
        let describe = |host: &crate::hosts::Host<'_>| {
            let nodes = host.nodes.iter().map(|node| {
                format!(
                    "{:?}",
                    (node.labels(), node.annotations(), &node.spec, &node.status)
                )
            });
            (
                self.cluster.machines[&host.address().unwrap()].clone(),
                nodes.collect(),
            )
        };
        hosts
            .iter()
            .filter(|host| !["host-2", "host-9"].contains(&&*host.name()))
            .map(describe)
            .collect()
    }

    #[track_caller]
    fn assert_all_on(&self, network: &str) {
        let Cluster {
            inventory, machines, ..
        } = &self.cluster;
        for machine in machines.values() {
            assert!(
                machine.pin.is_none() && machine.files.keys().eq([network]),
                "{machine:?}"
            );
            assert_eq!(
                machine.routes,
                if network == "simple-bridge" {
                    machines.len() - 1
                } else {
                    0
                }
            );
        }
        for pod in &inventory.pods {
            assert!(
                !pod.labels().contains_key(PROBE_LABEL),
                "the probe pod {} was not deleted",
                pod.name_any()
            );
            assert!(
                network_of(pod).is_none_or(|candidate| candidate == network),
                "{} is not on {network}",
                pod.name_any()
            );
        }
        assert!(
            inventory
                .pods
                .iter()
                .any(|pod| owner(pod).is_empty() && network_of(pod).is_some()),
            "the VM was deleted"
        );
        assert!(
            inventory
                .nodes
                .iter()
                .all(|node| !node.annotations().contains_key(CORDONED))
        );
        assert_eq!(self.cluster.count_serving(), model::REPLICAS);
    }
}
