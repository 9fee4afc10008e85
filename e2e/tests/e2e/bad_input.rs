//! Tests that invalid VMs report an error in their status and in an Event, and leak no resources.

use brood_e2e::create_scratch_dir;
use serde_json::{Value, json};

use crate::{
    support::{TestCluster, build_pod, build_set, builtin_image_dir, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[track_caller]
pub fn assert_pod_fails(cluster: &TestCluster, pod: &str, reason: &str, expected_message: &str) {
    cluster.wait(&format!("pod/{pod}"), "create");
    cluster.wait(
        &format!("pod/{pod}"),
        &format!("jsonpath={{.status.containerStatuses[0].state.waiting.reason}}={reason}"),
    );
    let message = cluster.run(&format!(
        "get pod/{pod} -o jsonpath={{.status.containerStatuses[0].state.waiting.message}}"
    ));
    assert!(message.contains(expected_message), "{message}");
    cluster.wait_for_event(pod, reason, expected_message);
}

#[test]
fn start_failures_are_reported_and_leak_nothing() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let root = create_scratch_dir().unwrap();
    std::fs::write(root.path().join("proc"), "in the way").unwrap();
    cluster.push_tree(root.path(), "/bin/sh", "broken").unwrap();

    let cases = [
        (
            "missing",
            json!({ "image": "brood.local/later" }),
            "ErrImagePull",
            "brood.local/later is not in the registry",
        ),
        (
            "garbled",
            json!({ "image": "brood.local/a,b c" }),
            "ErrImagePull",
            "is not an image reference",
        ),
        (
            "tiny",
            json!({ "resources": { "limits": { "memory": "16Mi" } } }),
            "InvalidVM",
            "memory is 16Mi, and a VM needs at least 128Mi",
        ),
        (
            "cramped",
            json!({ "image": "brood.local/debian", "storage": "100Mi" }),
            "ErrImagePull",
            "raise `storage`",
        ),
        (
            "broken",
            json!({ "image": "brood.local/broken" }),
            "StartFailed",
            "/proc",
        ),
        (
            "lost",
            json!({ "network": "nowhere" }),
            "NetworkFailed",
            "no CNI network \"nowhere\"",
        ),
        (
            "needy",
            json!({ "envFrom": [{ "secretRef": { "name": "absent" } }] }),
            "CreateContainerConfigError",
            "absent",
        ),
    ];
    for (name, agent, reason, expected_message) in &cases {
        cluster.apply(&build_set(name, agent));
        assert_pod_fails(&cluster, &format!("{name}-0"), reason, expected_message);
        cluster.wait_for_set_phase(name, "Failed");
        assert!(
            cluster
                .run(&format!(
                    "get cs/{name} -o jsonpath={{.status.conditions[0].message}}"
                ))
                .contains(expected_message)
        );
        if *name != "missing" {
            cluster.run(&format!("delete cs/{name}"));
        }
    }

    // No guest boots within one second, so this one always times out.
    let large_resources = json!({ "resources": { "limits": { "memory": "8Gi", "cpu": 16 }, "requests": { "memory": "1Mi", "cpu": 1 } } });
    let mut timed_out_pod = build_pod("silent", "true", &large_resources, &json!({}));
    timed_out_pod["metadata"]["annotations"] =
        json!({ "brood.dev/machine.v1": r#"{"mode":"run","timeoutSeconds":1}"# });
    cluster.apply(&timed_out_pod);
    assert_pod_fails(&cluster, "silent", "StartFailed", "the guest did not boot");
    cluster.run("delete pod/silent");
    wait_until("no QEMU or network namespace remains", || {
        cluster.list_qemus().unwrap().is_empty() && cluster.count_networks() == 0
    });

    cluster
        .push_layout(&builtin_image_dir("busybox"), "later")
        .unwrap();
    cluster.wait_for_set_ready("missing");
}

#[test]
fn api_server_rejects_invalid_set_fields() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let assert_rejected = |object: &Value, expected_message: &str| {
        let rejection = cluster.try_apply(object).unwrap_err().to_string();
        assert!(rejection.contains(expected_message), "{rejection}");
    };
    let probe = |probe: Value| json!({ "readinessProbe": probe });
    let invalid = build_set(
        "bad",
        &probe(json!({ "guestInfo": [{ "key": "a", "value": "[" }] })),
    );
    wait_until("the admission policy is enforced", || {
        let input = invalid.to_string();
        brood_e2e::run_with_input(
            &mut cluster.kubectl_command(&["create", "--dry-run=server", "-f", "-"]),
            input.as_bytes(),
        )
        .is_err()
    });
    for (agent, expected_message) in [
        (json!({ "replicas": -1 }), "spec.agent.replicas"),
        (json!({ "image": "" }), "spec.agent.image"),
        (json!({ "mode": "fly" }), "spec.agent.mode"),
        (json!({ "os": "macos" }), "os: macos is not supported"),
        (json!({ "connType": "telnet" }), "spec.agent.connType"),
        (
            probe(json!({ "tcpSocket": { "port": 1 }, "guestHeartbeat": {} })),
            "at most one of",
        ),
        (
            probe(json!({ "guestHeartbeat": { "thresholdStatus": "red" } })),
            "thresholdStatus",
        ),
        (probe(json!({ "timeoutSeconds": 61 })), "timeoutSeconds"),
        (probe(json!({ "periodSeconds": 0 })), "periodSeconds"),
        (
            probe(json!({ "guestInfo": [{ "key": "a", "value": "(?=x)" }] })),
            "error parsing regexp",
        ),
    ] {
        assert_rejected(&build_set("bad", &agent), expected_message);
    }
    assert_rejected(&build_set(&"x".repeat(59), &json!({})), "at most 58 characters");
    let tool = |name: &str| json!({ "name": name, "image": "x" });
    for (toolboxes, expected_message) in [
        (
            json!([tool("a"), tool("a")]),
            "spec.toolboxes[1]: Duplicate value",
        ),
        (json!([tool("12")]), "cannot be only digits"),
        (json!([tool(&"x".repeat(60))]), "at most 62 characters together"),
        (json!([{ "name": "a" }]), "needs an image"),
        (
            json!([{ "name": "a", "mode": "static", "staticVMID": "x" }]),
            "needs staticIP",
        ),
        (
            json!([{ "name": "a", "mode": "static", "staticIP": "192.0.2.1" }]),
            "needs staticVMID",
        ),
    ] {
        let mut invalid_set = build_set("bad", &json!({}));
        invalid_set["spec"]["toolboxes"] = toolboxes;
        assert_rejected(&invalid_set, expected_message);
    }

    let manifest = "\u{feff}# A comment\r\n---\r\napiVersion: cocoonset.cocoonstack.io/v1\r\nkind: CocoonSet\r\nmetadata: {name: fixed}\r\n\
        spec: {suspend: true, agent: {image: a, storage: 4294967296, resources: {limits: {cpu: '0.5'}}}}\r\n---\r\n";
    brood_e2e::run_with_input(
        &mut cluster.kubectl_command(&["apply", "-f", "-"]),
        manifest.as_bytes(),
    )
    .unwrap();
    cluster.wait_for_set_phase("fixed", "Suspended");
    assert_rejected(
        &build_set("fixed", &json!({ "image": "a", "storage": "1Gi" })),
        "storage cannot shrink",
    );

    // The schema accepts this number, but it overflows the operator's integer type.
    let spec = json!({ "vm": "x", "digest": format!("sha256:{}", "0".repeat(64)), "purpose": "Saved", "setUid": "x", "slot": 1u64 << 40, "recordedAt": 0 });
    cluster.apply(&json!({ "apiVersion": "brood.dev/v1alpha1", "kind": "VMSnapshot", "metadata": { "name": "odd" }, "spec": spec }));
    cluster
        .find_component(&["brood operator"])
        .unwrap()
        .kill()
        .unwrap();

    cluster.patch_set("fixed", &json!({ "hibernatePolicy": "release" }));
    cluster.wait("cs/fixed", "jsonpath={.status.observedGeneration}=2");
}
