//! Checks that a migration is rejected before it changes anything.

use brood_e2e::{
    run_with_input,
    workloads::{build_object, build_workload_spec},
};
use serde_json::json;

use super::MigrationEnv;
use crate::support::{build_pod, wait_until};

pub(super) fn check_preflight_errors(env: &MigrationEnv) {
    let cluster = &env.cluster;
    let plan = env.run_cni("plan --to ptp --batch-size 2");
    let normalized = Vec::from_iter(plan.split_whitespace()).join(" ");
    assert!(
        normalized.starts_with("From simple-bridge (10.244.1.0/24 10.244.101.0/24 10.244.102.0/23) To ptp (10.245.0.0/16) Canary worker-1 Batch 1 worker-2 worker-3 Batch 2 node-1"),
        "{plan}"
    );
    env.assert_rejected("plan --to simple-bridge", "on simple-bridge already");
    env.assert_rejected(
        "plan --to cilium",
        "`cni.brood.dev/cilium: enabled` in the nodeSelector",
    );
    env.assert_rejected("plan --to ptp --range 10.96.0.0/12", "10.96.0.0/16 of Services");
    env.assert_rejected("plan --to ptp --step-timeout soon", "must be a duration");
    env.assert_rejected("switch --to ptp", "nothing was changed");
    env.assert_rejected("pause", "there is no migration");

    // Flannel is installed, but its node selector matches no node.
    let mut flannel = build_workload_spec("flannel", "true");
    flannel["template"]["spec"]["nodeSelector"] = json!({ "cni.brood.dev/flannel": "enabled" });
    cluster.apply(&build_object("apps/v1", "DaemonSet", "kube-flannel-ds", &flannel));
    cluster
        .run(r#"create configmap kube-flannel-cfg --from-literal=net-conf.json={"Network":"10.244.0.0/16"}"#);
    env.assert_rejected("plan --to flannel", "would both use the Nodes' podCIDR");

    cluster.apply(&build_pod(
        "bare",
        "sleep 1d",
        &json!({}),
        &json!({ "nodeName": "worker-2", "terminationGracePeriodSeconds": 1 }),
    ));
    let webhook = json!({
        "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": { "service": { "namespace": "default", "name": "absent" } },
        "objectSelector": { "matchLabels": { "guarded": "yes" } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"] }],
    });
    let kind = "ValidatingWebhookConfiguration";
    cluster.apply(&json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "guard" }, "webhooks": [webhook] }));
    env.create_migration("blocked", "weave", &json!({}));
    let status = env.wait_for_phase("blocked", "Blocked");
    let message = status["conditions"][0]["message"].as_str().unwrap();
    for expected_message in [
        "no CNIProvider weave",
        "recreate the pods default/bare",
        "webhooks guard.example.com",
    ] {
        assert!(message.contains(expected_message), "{message}");
    }
    env.create_migration("second", "ptp", &json!({}));
    env.wait_for_phase("second", "Refused");
    let change = cluster.kubectl(&[
        "patch",
        "cnim/blocked",
        "--type=merge",
        "-p",
        r#"{"spec":{"targetCNI":"ptp"}}"#,
    ]);
    assert!(
        change
            .unwrap_err()
            .to_string()
            .contains("targetCNI cannot change")
    );
    cluster.run(&format!("delete cnim/second cnim/blocked pod/bare {kind}/guard"));

    let report_as = |node: &str| {
        let user = format!("--as=brood:cni-agent:{node} --as-group=brood:cni-agents");
        let line = format!(
            "{user} replace --raw /apis/brood.dev/v1alpha1/nodenetworks/node-1/status?dryRun=All -f -"
        );
        run_with_input(
            &mut cluster.kubectl_command(&Vec::from_iter(line.split(' '))),
            cluster.get("nodenetwork/node-1").to_string().as_bytes(),
        )
    };
    cluster.run("create clusterrole put --verb=update --resource=nodenetworks/status");
    cluster.run("create clusterrolebinding put --clusterrole=put --group=brood:cni-agents");
    wait_until("an agent reports on its own node", || report_as("node-1").is_ok());
    assert!(
        report_as("worker-1")
            .unwrap_err()
            .to_string()
            .contains("only on its own node")
    );
}
