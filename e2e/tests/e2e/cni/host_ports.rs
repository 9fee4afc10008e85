//! Checks migrations with host ports, a host firewall and a ResourceQuota.

use std::time::Duration;

use brood_e2e::workloads::{build_object, build_workload_spec};
use serde_json::json;

use super::MigrationEnv;
use crate::support::wait_until;

pub(super) fn check_host_ports_firewall_and_quota(env: &MigrationEnv) {
    let cluster = &env.cluster;
    for name in ["one", "two"] {
        let ipam = json!({ "type": "host-local", "subnet": "${subnet}", "routes": [{ "dst": "0.0.0.0/0" }], "dataDir": "${ipamDir}" });
        let plugins = json!([{ "type": "ptp", "ipam": ipam }, { "type": "portmap", "capabilities": { "portMappings": true } }]);
        let conflist = json!({ "cniVersion": "0.4.0", "name": name, "plugins": plugins }).to_string();
        cluster.apply(&build_object(
            "brood.dev/v1alpha1",
            "CNIProvider",
            name,
            &json!({ "conflist": conflist }),
        ));
    }

    cluster.run("create quota none -n brood-system --hard=pods=0");
    cluster.wait("-n brood-system quota/none", "jsonpath={.status.hard.pods}=0");
    env.assert_rejected("switch --to one --yes --step-timeout 5s", "exceeded quota");
    cluster.run("delete -n brood-system quota/none");
    cluster.run("delete cnim --all");

    // This simulates a host with Docker, where FORWARD drops everything except the old pod CIDR.
    let forward =
        |rules: &str| env.run_on_all_nodes(&format!("for rule in {rules}; do iptables-nft $rule; done"));
    forward(
        "'-A FORWARD -s 10.244.0.0/16 -j ACCEPT' '-A FORWARD -d 10.244.0.0/16 -j ACCEPT' '-P FORWARD DROP'",
    );
    env.assert_rejected(
        "switch --to one --yes --step-timeout 60s",
        "back on simple-bridge, after worker-1: Probe: two pods on one cannot reach each other",
    );
    forward("'-P FORWARD ACCEPT'");

    let mut pinned = build_workload_spec("rooted", "trap exit TERM; sleep 1d & wait");
    pinned["template"]["spec"]["nodeName"] = "worker-2".into();
    cluster.apply(&build_object("apps/v1", "Deployment", "rooted", &pinned));
    cluster.run("rollout status deploy/rooted --timeout=100s");
    env.run_cni("switch --to one --yes --batch-size 2 --accept-disruption");

    let mut host_port_server =
        build_workload_spec("door", "trap exit TERM; nc -ll -p 80 -e echo open & wait");
    host_port_server["template"]["spec"]["containers"][0]["ports"] =
        json!([{ "containerPort": 80, "hostPort": 8080 }]);
    cluster.apply(&build_object("apps/v1", "DaemonSet", "door", &host_port_server));
    let wait_for_host_ports = || {
        for node in ["10.87.0.111:8080", "10.87.0.112:8080", "10.87.0.113:8080"] {
            let connect = || {
                anyhow::Ok(std::net::TcpStream::connect_timeout(
                    &node.parse()?,
                    Duration::from_secs(2),
                )?)
            };
            wait_until(&format!("{node} accepts connections"), || {
                cluster.run_in_network(connect).is_ok()
            });
        }
    };
    wait_for_host_ports();
    env.run_cni("switch --to two --yes --batch-size 2 --accept-disruption --keep-old");
    wait_for_host_ports();
    env.run_cni("rollback");
    wait_for_host_ports();
}
