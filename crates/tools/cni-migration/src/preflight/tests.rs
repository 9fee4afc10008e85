use std::sync::Arc;

use serde_json::{Value, json};

use super::{ClusterInfo, PreflightResult, Provider, run_preflight};
use crate::{
    api::{ACCEPT_DISRUPTION, NodeNetworkStatus, Options, RANGE},
    simulation::{Simulation, model::Cluster},
};

/// A cluster of three hosts that run Calico.
struct Fixture(Cluster, ClusterInfo);

impl Fixture {
    fn new() -> Self {
        let cluster = Simulation::new(3).cluster;
        let cluster_info = cluster.get_cluster_info();
        Self(cluster, cluster_info)
    }

    fn provider(&mut self, name: &str) -> &mut Provider {
        self.1
            .providers
            .iter_mut()
            .find(|provider| provider.name == name)
            .unwrap()
    }

    fn set_cilium_option(&mut self, key: &str, value: &str) {
        self.provider("cilium")
            .objects
            .values_mut()
            .for_each(|map| map["data"][key] = value.into());
    }

    /// Returns the NodeNetwork status of host-2.
    fn report(&mut self) -> &mut NodeNetworkStatus {
        Arc::make_mut(&mut self.0.inventory.networks[1])
            .status
            .as_mut()
            .unwrap()
    }

    fn run_preflight(&self, target: &str, annotations: Value) -> PreflightResult {
        let options = Options::from_annotations(&serde_json::from_value(annotations).unwrap());
        run_preflight(&self.0.inventory, &self.1, Some(target), &options, self.0.now)
    }
}

#[test]
fn healthy_cluster_passes_and_nodes_on_one_host_share_a_batch() {
    let fixture = Fixture::new();
    let preflight = fixture.run_preflight("simple-bridge", json!({}));
    assert_eq!(preflight.blockers, [""; 0]);
    assert_eq!(
        preflight.batches,
        [vec!["host-1", "host-1-vms"], vec!["host-2"], vec!["host-3"]]
    );
    let migration_plan = preflight.migration_plan().unwrap();
    assert_eq!(
        (
            &*migration_plan.source.name,
            migration_plan.target.ranges[0].to_string()
        ),
        ("calico", "10.244.0.0/16".into())
    );
    assert!(
        fixture
            .run_preflight("cilium", json!({ "example.com/owner": "me" }))
            .migration_plan()
            .is_some()
    );
    assert!(
        fixture
            .run_preflight("cilium", json!({ "brood.dev/keepold": "true" }))
            .blockers[0]
            .contains("is not an option")
    );
    assert!(
        fixture
            .run_preflight("simple-bridge", json!({ RANGE: "10.50.0.0/23" }))
            .blockers[0]
            .contains("no room for a /24")
    );
}

#[test]
fn each_fault_produces_exactly_one_blocker() {
    type Fault = fn(&mut Fixture);
    let faults: [(&str, Fault, &str); 18] = [
        (
            "cilium",
            |fixture| fixture.set_cilium_option("tunnel-port", "vxlan"),
            "make it a number",
        ),
        (
            "simple-bridge",
            |fixture| {
                fixture.provider("simple-bridge").spec.range =
                    serde_json::from_value(json!({ "object": "/api/absent" })).unwrap()
            },
            "is not known",
        ),
        (
            "cilium",
            |fixture| fixture.set_cilium_option("cluster-pool-ipv4-cidr", "10.0.0.0/8"),
            "overlaps 10.10.0.0/16 of calico",
        ),
        (
            "cilium",
            |fixture| fixture.set_cilium_option("cluster-pool-ipv4-cidr", "ten"),
            "\"ten\" is not an IPv4 range",
        ),
        (
            "simple-bridge",
            |fixture| fixture.1.network_policies.push("a/deny".into()),
            "not enforce the NetworkPolicies a/deny",
        ),
        (
            "cilium",
            |fixture| fixture.set_cilium_option("cni-exclusive", "true"),
            "cni.exclusive=false",
        ),
        (
            "cilium",
            |fixture| fixture.provider("cilium").installed.as_mut().unwrap().1 = false,
            "in the nodeSelector",
        ),
        (
            "cilium",
            |fixture| fixture.report().tunnels = [("vxlan.calico".into(), 8472)].into(),
            "vxlan.calico has the UDP port 8472",
        ),
        (
            "cilium",
            |fixture| fixture.report().has_strict_rp_filter = true,
            "host-2 drop",
        ),
        (
            "cilium",
            |fixture| {
                fixture.provider("cilium").spec.mtu =
                    serde_json::from_value(json!({ "value": "9000" })).unwrap()
            },
            "lower it to 1500",
        ),
        (
            "cilium",
            |fixture| fixture.report().seen_at = None,
            "no agent reports from host-2",
        ),
        (
            "cilium",
            |fixture| fixture.report().configs[0].name = "other".into(),
            "host-2 lack the network",
        ),
        (
            "cilium",
            |fixture| {
                fixture
                    .0
                    .edit_node("host-3", |node| node.status.as_mut().unwrap().conditions = None)
            },
            "not ready: host-3",
        ),
        (
            "cilium",
            |fixture| fixture.1.providers.retain(|provider| provider.name != "calico"),
            "no CNIProvider recognises",
        ),
        (
            "simple-bridge",
            |fixture| fixture.report().plugins.retain(|name| name != "portmap"),
            "portmap is missing on host-2",
        ),
        (
            "simple-bridge",
            |fixture| fixture.report().configs[0].bridge = Some("brood0".into()),
            "share the bridge brood0",
        ),
        (
            "simple-bridge",
            |fixture| fixture.report().uplink.as_mut().unwrap().subnet = "192.0.2.2/32".parse().unwrap(),
            "host-2 share no subnet",
        ),
        (
            "simple-bridge",
            |fixture| fixture.provider("simple-bridge").spec.conflist = Some("{".into()),
            "not valid JSON",
        ),
    ];
    for (target, fault, message) in faults {
        let mut fixture = Fixture::new();
        fault(&mut fixture);
        let blockers = fixture.run_preflight(target, json!({})).blockers;
        assert!(
            blockers.len() == 1 && blockers[0].contains(message),
            "{message}: {blockers:?}"
        );
    }
}

#[test]
fn unschedulable_pod_blocks_unless_disruption_is_accepted() {
    let owners = json!([{ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true }]);
    let pod = |name: &str, node: &str, memory: &str| {
        let container = json!({ "name": "db", "resources": { "requests": { "memory": memory } } });
        json!({ "metadata": { "name": name, "ownerReferences": owners }, "spec": { "nodeName": node, "containers": [container] } })
    };
    let mut fixture = Fixture::new();
    fixture.0.add_pod(pod("db-0", "host-1", "3Gi"));
    fixture.0.add_pod(pod("db-1", "host-2", "3Gi"));
    assert_eq!(fixture.run_preflight("cilium", json!({})).blockers, [""; 0]);
    fixture.0.edit_node("host-3", |node| {
        node.spec =
            serde_json::from_value(json!({ "taints": [{ "key": "gpu", "effect": "NoSchedule" }] })).unwrap();
    });
    assert!(
        fixture.run_preflight("cilium", json!({})).blockers[0]
            .contains("room for default/db-0, default/db-1")
    );
    let accepted = fixture.run_preflight("cilium", json!({ ACCEPT_DISRUPTION: "true" }));
    assert_eq!(accepted.blockers, [""; 0]);
    assert!(accepted.notes[0].contains("default/db-0"));
}

#[test]
fn reads_a_setting_from_embedded_json() {
    let mut fixture = Fixture::new();
    let flannel = fixture.provider("flannel");
    let data = json!({
        "net-conf.json": r#"{"Network": "10.42.0.0/16", "Backend": {"Port": 4790}}"#,
        "cni-conf.json": r#"{"plugins": [{"delegate": {"hairpinMode": true}}]}"#,
    });
    flannel
        .objects
        .values_mut()
        .for_each(|map| *map = json!({ "data": data }));
    let found = [
        &flannel.spec.range,
        &flannel.spec.tunnel_port,
        &flannel.spec.bridge,
    ]
    .map(|setting| flannel.read_setting(setting).unwrap());
    assert_eq!(found, ["10.42.0.0/16", "4790", "cni0"]);
}
