//! Tests of CocoonHibernation on two nodes.

use serde_json::{Value, json};

use crate::{
    support::{TestCluster, build_pod, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

fn build_hibernation(name: &str, pod: &str, desire: &str) -> Value {
    let spec = json!({ "podRef": { "name": pod }, "desire": desire });
    json!({ "apiVersion": "cocoonset.cocoonstack.io/v1", "kind": "CocoonHibernation", "metadata": { "name": name }, "spec": spec })
}

#[track_caller]
fn wait_for_phase(cluster: &TestCluster, name: &str, phase: &str) {
    let generation = cluster.run(&format!("get ch/{name} -o jsonpath={{.metadata.generation}}"));
    cluster.wait(
        &format!("ch/{name}"),
        &format!("jsonpath={{.status.observedGeneration}}={generation}"),
    );
    cluster.wait(
        &format!("ch/{name}"),
        &format!("jsonpath={{.status.phase}}={phase}"),
    );
}

#[test]
fn member_hibernation_and_set_suspend_do_not_conflict() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    let request = |name: &str, desire: &str, phase: &str| {
        cluster.apply(&build_hibernation(name, "crew-0", desire));
        wait_for_phase(&cluster, name, phase);
    };
    request("first", "Wake", "Pending");
    let checksum = cluster.start_set_with_worker("crew");
    wait_for_phase(&cluster, "first", "Active");
    assert!(
        cluster
            .try_apply(&build_hibernation("first", "other", "Wake"))
            .unwrap_err()
            .to_string()
            .contains("podRef cannot change")
    );
    assert!(
        cluster
            .try_apply(&build_hibernation("odd", "crew-0", "Unknown"))
            .unwrap_err()
            .to_string()
            .contains("spec.desire")
    );

    ["Hibernate", "Wake", "Hibernate", "Wake"]
        .iter()
        .for_each(|desire| cluster.apply(&build_hibernation("first", "crew-0", desire)));
    wait_for_phase(&cluster, "first", "Active");
    cluster.query_pod_worker("crew-0", "change 1");
    let changed = cluster.query_pod_worker("crew-0", "check");
    assert_ne!(changed, checksum);
    request("first", "Hibernate", "Hibernated");

    // The fork runs on the other node, so its state comes from the registry.
    let is_hibernated = || {
        cluster
            .kubectl(&["exec", "crew-0", "--", "true"])
            .is_err_and(|error| error.to_string().contains("hibernated"))
    };
    let original_node = cluster.get_pod_node("crew-0");
    cluster.run(&format!("cordon {original_node}"));
    assert_eq!(cluster.run_cli("fork crew"), "crew-1");
    assert!(is_hibernated());
    assert_ne!(cluster.get_pod_node("crew-1"), original_node);
    assert_eq!(cluster.query_pod_worker("crew-1", "check"), changed);

    cluster.suspend("crew");
    cluster.wake("crew");
    assert!(is_hibernated());
    cluster.suspend("crew");
    request("first", "Wake", "Pending");
    request("second", "Hibernate", "Hibernated");
    cluster.wake("crew");
    request("first", "Hibernate", "Hibernated");
    cluster.run("delete ch/first");
    assert!(is_hibernated());
    cluster.run("delete ch/second");
    cluster.wait("pod/crew-0", "condition=Ready");
    assert_eq!(cluster.query_pod_worker("crew-0", "check"), changed);

    cluster.run(&format!("uncordon {original_node}"));
    cluster.suspend("crew");
    cluster.run("delete cs/crew");
    cluster.apply(&build_set("crew", &json!({})));
    cluster.wait_for_set_ready("crew");
    assert_eq!(cluster.run_shell("crew-0", "pidof worker || echo new"), "new");
}

#[test]
fn standalone_pod_hibernates_and_failed_push_is_retried() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    cluster.apply(&build_pod("standalone", "exec sleep 999", &json!({}), &json!({})));
    cluster.wait("pod/standalone", "condition=Ready");
    let checksum = cluster.start_worker("standalone");
    cluster.set_registry_blocked(true);
    cluster.apply(&build_hibernation("hibernation", "standalone", "Hibernate"));
    wait_for_phase(&cluster, "hibernation", "Failed");
    cluster.set_registry_blocked(false);
    wait_for_phase(&cluster, "hibernation", "Hibernated");
    assert_eq!(cluster.run("get vmsnap -o jsonpath={..purpose}"), "Resume");
    cluster.apply(&build_hibernation("hibernation", "standalone", "Wake"));
    wait_for_phase(&cluster, "hibernation", "Active");
    assert_eq!(
        (
            cluster.query_pod_worker("standalone", "check"),
            cluster.run("get pod/standalone -o jsonpath={..restartCount}")
        ),
        (checksum, "0".into())
    );
    cluster.run_cli("rm standalone");
    wait_until("the pod's snapshot is deleted", || {
        cluster.run("get vmsnap -o name").is_empty()
    });
}
