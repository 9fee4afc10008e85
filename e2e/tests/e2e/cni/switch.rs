//! Checks migrations that complete despite failures, and their cleanup.

use std::collections::HashSet;

use brood_e2e::{
    run_with_input,
    workloads::{Workloads, build_object, build_workload_spec},
};
use serde_json::json;

use super::{MigrationEnv, NODE_STATE};
use crate::support::{InteractiveProcess, build_pod, merge_objects, wait_until};

const OVERLAY: &str = include_str!("../../../src/overlay.sh");

pub(super) fn check_migration_survives_controller_kills(env: &MigrationEnv) {
    let cluster = &env.cluster;
    let steps = "get nodenetworks --watch --no-headers -o custom-columns=:.spec.progress.step --request-timeout=250s --watch-only";
    let mut steps = InteractiveProcess::start(cluster.kubectl_command(&Vec::from_iter(steps.split(' '))));
    env.create_migration("plain", "ptp", &json!({}));
    let mut observed_steps = HashSet::from(["Done".to_owned()]);
    while observed_steps.len() < 13 {
        let step = steps.read_line();
        assert!(
            !step.is_empty(),
            "the migration stalled after steps {observed_steps:?}: {}",
            cluster.run("get cnim,cninm")
        );
        if observed_steps.insert(step.clone()) {
            wait_until("the operator runs", || {
                cluster
                    .find_component(&["brood operator"])
                    .and_then(brood_e2e::Process::kill)
                    .is_ok()
            });
            if step == "Purge" {
                cluster.find_component(&["cni agent"]).unwrap().kill().unwrap();
            }
        }
    }
    let status = env.wait_for_phase("plain", "Succeeded");
    let counts =
        ["currentCNI", "nodesTotal", "nodesSucceeded", "nodesFailed"].map(|field| status[field].clone());
    assert_eq!(counts, [json!("simple-bridge"), json!(4), json!(4), json!(0)]);
    let last = status["conditions"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&last["type"], &last["status"]),
        (&json!("Succeeded"), &json!("True"))
    );
    assert_eq!(
        cluster.run(r#"get cninm/node-1 -o jsonpath={.metadata.ownerReferences[0].name},{.status.conditions[?(@.status=="True")].type}"#),
        "plain,Prepared Cordoned Drained Switched PodsRecreated Verified VMsRewired Uncordoned OldCNIStopped CleanedUp"
    );
    env.assert_on_network("10.245.");
    for state in env.run_on_all_nodes(NODE_STATE) {
        assert!(
            !["cni0", "10.244.", "brood has", "10-brood.conflist", "00-00"]
                .iter()
                .any(|old| state.contains(old)),
            "{state}"
        );
    }
    env.assert_rejected("rollback", "run `brood cni switch --to simple-bridge`");
    // The guest firewall still applies after the old bridge is removed.
    assert_eq!(cluster.run_shell("agent-0", "for port in 6443 5000; do nc -w 3 10.87.0.1 $port </dev/null >/dev/null 2>&1 && echo $port; done; true"), "6443");
}

pub(super) fn check_failed_daemon_set_migration_resumes(env: &MigrationEnv) {
    let cluster = &env.cluster;
    let leftovers = json!({
        "links": ["overlay.*"], "routeTables": [77], "iptablesChains": ["OVERLAY-*"], "iptablesComments": ["overlay *"],
        "nftTables": ["overlay"], "files": ["/run/brood/overlay-*"], "nodeConditions": ["OverlayIsUp"], "nodeAnnotations": ["overlay.example.com/*"],
    });
    let provider = json!({
        "recognise": { "plugin": "bridge", "network": "overlay" }, "daemonSet": { "name": "overlay" },
        "range": { "value": "10.99.0.0/16" }, "tunnelPort": { "value": "8472" }, "tunnelOverhead": 50, "leaves": leftovers,
    });
    cluster.apply(&build_object(
        "brood.dev/v1alpha1",
        "CNIProvider",
        "overlay",
        &provider,
    ));
    // The overlay's configuration file sorts before that of the current network.
    let mut overlay = build_workload_spec(
        "overlay",
        r#"sh -c "$SCRIPT" sh /net.d /var/lib/cni/networks 05-overlay.conf || exit; trap exit TERM; sleep 1d & wait"#,
    );
    let spec = &mut overlay["template"]["spec"];
    let container = json!({
        "image": "brood.local/brood", "securityContext": { "privileged": true }, "env": [{ "name": "SCRIPT", "value": OVERLAY }],
        "volumeMounts": [{ "name": "networks", "mountPath": "/net.d" }],
    });
    *spec = json!({
        "containers": [merge_objects(spec["containers"][0].take(), &container)], "hostNetwork": true,
        "nodeSelector": { "cni.brood.dev/overlay": "enabled" }, "volumes": [{ "name": "networks", "hostPath": { "path": "/etc/cni/net.d" } }],
    });
    cluster.apply(&build_object("apps/v1", "DaemonSet", "overlay", &overlay));
    env.assert_rejected("plan --to overlay", "cannot run on node-1");
    Workloads::run_on_vm_node(cluster, OVERLAY, &["90-overlay.conf"]).unwrap();
    wait_until("the CNI agent has reported the overlay", || {
        env.try_cni("plan --to overlay").is_ok()
    });

    // A pod without a controller is created after the preflight, and must not be evicted.
    env.create_migration(
        "halting",
        "overlay",
        &json!({ "brood.dev/paused": "true", "brood.dev/batch-size": "2" }),
    );
    cluster.wait("cnim/halting", "condition=NodesPrepared");
    env.wait_for_phase("halting", "Paused");
    cluster.apply(&build_pod(
        "bare",
        "sleep 1d",
        &json!({}),
        &json!({ "nodeName": "worker-1", "terminationGracePeriodSeconds": 1 }),
    ));
    cluster.wait("pod/bare", "condition=Ready");
    env.assert_on_network("10.245.");
    env.run_cni("resume");
    cluster.wait("cninm/worker-1", "condition=Cordoned");
    cluster.run("annotate cnim/halting brood.dev/step-timeout=1s");
    let status = env.wait_for_phase("halting", "Failed");
    assert!(
        status["failedSummary"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("default/bare has no controller"),
        "{status}"
    );
    cluster.run("delete pod/bare");
    cluster.run("annotate cnim/halting brood.dev/step-timeout-");
    env.run_cni("resume");
    cluster.wait("cninm/worker-1", "condition=Switched");
    cluster
        .find_component(&["kube-apiserver"])
        .unwrap()
        .kill()
        .unwrap();
    wait_until("the API server is ready", || {
        cluster.kubectl(&["get", "--raw=/readyz"]).is_ok()
    });
    env.run_cni("watch");
    env.assert_on_network("10.99.");
}

pub(super) fn check_cleanup_removes_only_old_network(env: &MigrationEnv) {
    let cluster = &env.cluster;
    // This simulates a CNI DaemonSet that was installed before Brood.
    cluster.run(r#"patch ds/overlay --type=json -p [{"op":"remove","path":"/spec/template/spec/nodeSelector"},{"op":"replace","path":"/spec/updateStrategy/rollingUpdate/maxUnavailable","value":3}]"#);
    cluster.run("rollout status ds/overlay --timeout=100s");
    cluster.run("annotate node/worker-2 overlay.example.com/mac=1");
    cluster.run(r#"patch node/worker-2 --subresource=status -p {"status":{"conditions":[{"type":"NetworkUnavailable","status":"False","reason":"OverlayIsUp"}]}}"#);
    env.run_on_all_nodes("mkdir -p /run/brood/overlay-state && touch /run/brood/overlay-state/subnet");

    // These belong to the host, although they are within the overlay's CIDR.
    env.run_on_all_nodes("ip link add own0 up type bridge && ip address add 10.99.200.1/24 dev own0 && ip route add 10.99.201.0/24 via 10.99.200.9");

    let mut switch = Workloads::cni_command(cluster, "switch --to simple-bridge --keep-old --batch-size 2");
    assert!(
        run_with_input(&mut switch, b"y\n")
            .unwrap()
            .contains("is AwaitingCleanup")
    );
    env.assert_on_network("10.244.");
    assert!(
        env.run_on_all_nodes(NODE_STATE)
            .iter()
            .all(|state| state.contains("overlay.1"))
    );
    env.run_cni("cleanup");
    for routes in env.run_on_all_nodes("ip route show dev own0; ip link delete own0") {
        assert!(routes.contains("src 10.99.200.1"), "{routes}");
        assert!(routes.contains("10.99.201.0/24 via"), "{routes}");
    }
    for state in env.run_on_all_nodes(&format!("{NODE_STATE}; ls /run/brood")) {
        let state = state.to_lowercase();
        assert!(
            !["overlay", "10.99.", "table 77", "lookup 77"]
                .iter()
                .any(|old| state.contains(old)),
            "{state}"
        );
        assert!(
            ["other0", "blackhole 10.55.0.0/24", ":other", "kube-proxy"]
                .iter()
                .all(|other| state.contains(other)),
            "{state}"
        );
    }
    let nodes = env.get_node_state();
    assert!(
        !["overlay", "NetworkUnavailable", "unschedulable", "cordoned"]
            .iter()
            .any(|old| nodes.contains(old)),
        "{nodes}"
    );
    assert_eq!(
        cluster.run("get cnim,pods -l app!=web,app!=sidekick -o name"),
        "pod/agent-0"
    );
    env.assert_on_network("10.244.");
}
