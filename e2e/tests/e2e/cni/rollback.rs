//! Checks that a rollback restores the state of every node.

use brood_e2e::workloads::build_object;
use serde_json::json;

use super::{MigrationEnv, NODE_STATE};

pub(super) fn check_broken_target_rolls_back_at_canary(env: &MigrationEnv) {
    // The provider configures no gateway, so its pods are unreachable.
    let ipam = json!({ "type": "host-local", "subnet": "${subnet}", "dataDir": "${ipamDir}" });
    let plugin = json!({ "type": "bridge", "bridge": "broken0", "ipMasq": true, "ipam": ipam });
    let conflist = json!({ "cniVersion": "0.4.0", "name": "broken", "plugins": [plugin] }).to_string();
    env.cluster.apply(&build_object(
        "brood.dev/v1alpha1",
        "CNIProvider",
        "broken",
        &json!({ "conflist": conflist }),
    ));
    // The canary is drained first, so that its IPAM leases are the same before and after the rollback.
    env.cluster
        .run("drain worker-1 --ignore-daemonsets --timeout=100s");
    env.cluster.run("rollout status deploy/web --timeout=100s");
    let state = || (env.run_on_all_nodes(NODE_STATE), env.get_node_state());
    let before = state();
    let vm = env.cluster.get_pod_ip("agent-0");

    env.assert_rejected("switch --to broken --yes --step-timeout 30s", "every node is back on simple-bridge, after worker-1: Probe: a pod on broken cannot reach one on simple-bridge");
    env.cluster.run("rollout status ds/sidekick --timeout=100s");
    let after = state();
    assert!(
        after == before,
        "before:\n{}\n{}\nafter:\n{}\n{}",
        before.0.join("\n\n"),
        before.1,
        after.0.join("\n\n"),
        after.1
    );
    assert_eq!(env.cluster.get_pod_ip("agent-0"), vm);
    let status = env.cluster.get("cnim")["items"][0]["status"].take();
    assert_eq!(
        (
            &status["nodesSucceeded"],
            &status["nodesFailed"],
            &status["failedSummary"][0]["node"]
        ),
        (&json!(0), &json!(1), &json!("worker-1"))
    );
    assert_eq!(
        env.cluster
            .run("get cninm/worker-2 -o jsonpath={.status.conditions[*].type}"),
        "Prepared Cordoned RolledBack"
    );
    assert_eq!(
        env.cluster
            .run("get pods,services -n brood-system -l !app.kubernetes.io/name -o name"),
        ""
    );
    env.cluster.run("uncordon worker-1");
    env.assert_on_network("10.244.");
}

pub(super) fn check_deletion_rolls_back_all_pods(env: &MigrationEnv) {
    // Pods may be rescheduled on other nodes, so only the total lease count is compared.
    let state = || {
        let mut state = env.run_on_all_nodes(NODE_STATE).join("\n");
        let mut leases = 0;
        while let Some((head, rest)) = state.split_once("brood has ") {
            let (count, rest) = rest.split_once(" leases").unwrap();
            leases += count.parse::<usize>().unwrap();
            state = format!("{head}{rest}");
        }
        (state, env.get_node_state(), leases)
    };
    let before = state();
    env.create_migration(
        "regretted",
        "ptp",
        &json!({ "brood.dev/keep-old": "true", "brood.dev/batch-size": "2" }),
    );
    env.wait_for_phase("regretted", "AwaitingCleanup");
    env.assert_on_network("10.245.");
    env.cluster
        .run("delete cnim/regretted --cascade=foreground --timeout=200s");
    env.cluster.run("rollout status ds/sidekick --timeout=100s");
    env.cluster.run("rollout status deploy/web --timeout=100s");
    assert_eq!(state(), before);
    env.assert_on_network("10.244.");
}
