//! Tests of checkpoints for a set whose members are on two nodes.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    support::{TestCluster, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, SOAK_TIMEOUT, TestTimeout},
};

const PAIR: [&str; 2] = ["pair-0", "pair-other"];

/// Starts a main agent and a toolbox on different nodes, which exchange a counter over TCP.
fn start_pair() -> TestCluster {
    let cluster = TestCluster::pooled(2);
    cluster.run("cordon node-2");
    let mut pair = build_set("pair", &json!({}));
    pair["spec"]["snapshotPolicy"] = "never".into();
    cluster.apply(&pair);
    cluster.wait_for_set_ready("pair");
    cluster.run("uncordon node-2");
    cluster.run("cordon node-1");
    let other = json!({ "name": "other", "image": "brood.local/busybox", "resources": pair["spec"]["agent"]["resources"] });
    cluster.patch_set("pair", &json!({ "toolboxes": [other] }));
    cluster.wait_for_set_ready("pair");
    cluster.run("uncordon node-1");
    assert_eq!(PAIR.map(|pod| cluster.get_pod_node(pod)), ["node-1", "node-2"]);
    PAIR.iter().for_each(|pod| drop(cluster.start_worker(pod)));
    cluster.query_pod_worker(PAIR[1], "serve");
    cluster.query_pod_worker(PAIR[0], &format!("serve {}", cluster.get_pod_ip(PAIR[1])));
    cluster
}

/// Sets the worker's counter unless `new` is 0, and returns the value, which the worker has verified in
/// memory and on disk.
fn update_counter(cluster: &TestCluster, pod: &str, new: u64) -> u64 {
    cluster
        .query_pod_worker(pod, &format!("count {new}"))
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[track_caller]
fn run_checkpoint(cluster: &TestCluster, name: &str, spec: &Value, phase: &str) -> Value {
    cluster.create_checkpoint(name, spec);
    cluster.wait(
        &format!("ckpt/{name}"),
        &format!("jsonpath={{.status.phase}}={phase}"),
    );
    cluster.get(&format!("ckpt/{name}"))["status"].take()
}

fn check_rollback_consistency(cluster: &TestCluster, rounds: u64) {
    let addresses = PAIR.map(|pod| cluster.get_pod_ip(pod));
    let query_both = |request: &str| {
        addresses
            .each_ref()
            .map(|address| cluster.query_worker(address, request).unwrap())
    };
    for round in 1..=rounds {
        let before = query_both(&format!("count {round}"));
        cluster.run_cli(&format!("checkpoint pair round-{round}"));
        query_both("count 1000");
        query_both("exchange");
        cluster.run_cli(&format!("rollback pair round-{round}"));
        query_both("exchange");
        assert_eq!(query_both("count"), before, "in round {round}");
    }
}

#[test]
#[ignore = "soak"]
fn two_vms_are_consistent_after_100_rollbacks() {
    let _timeout = TestTimeout::start(SOAK_TIMEOUT);
    check_rollback_consistency(&start_pair(), 100);
}

#[test]
fn set_rolls_back_branches_and_frees_unreferenced_snapshots() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = &start_pair();
    check_rollback_consistency(cluster, 2);
    cluster.run("delete ckpt --all");
    check_rollback_restores_members_and_is_undoable(cluster);
    check_failed_save_fails_checkpoint_and_resumes_members(cluster);
    check_branch_outlives_source_checkpoint_and_set(cluster);
}

fn check_rollback_restores_members_and_is_undoable(cluster: &TestCluster) {
    let checkpoint_spec = json!({ "set": "pair" });
    let rollback_spec = |name| json!({ "set": "pair", "rollBackTo": name });
    let uids = PAIR.map(|pod| cluster.get_pod_uid(pod));
    update_counter(cluster, "pair-0", 7);
    run_checkpoint(cluster, "narrow", &checkpoint_spec, "Ready");
    cluster.scale("pair", 1);
    update_counter(cluster, "pair-0", 8);
    update_counter(cluster, "pair-1", 9);
    let undo = run_checkpoint(cluster, "wide", &rollback_spec("narrow"), "Ready");
    assert_eq!(
        (&undo["parent"], undo["members"].as_array().unwrap().len()),
        (&json!("narrow"), 3)
    );
    cluster.wait_for_set_ready("pair");
    assert_eq!(cluster.run("get pods -o name"), "pod/pair-0\npod/pair-other");
    assert_eq!(update_counter(cluster, "pair-0", 0), 7);

    // A hibernated member is also rolled back, and stays hibernated.
    cluster.run_cli("hibernate pair-0");
    run_checkpoint(cluster, "redone", &rollback_spec("wide"), "Ready");
    cluster.wait_for_set_ready("pair");
    cluster.wait("cs/pair", "jsonpath={.status.agents[0].phase}=Hibernated");
    cluster.run_cli("wake pair-0");
    assert_eq!(
        (
            update_counter(cluster, "pair-0", 0),
            update_counter(cluster, "pair-1", 0)
        ),
        (8, 9)
    );
    assert_eq!(PAIR.map(|pod| cluster.get_pod_uid(pod)), uids);
    cluster.query_pod_worker("pair-0", "exchange");

    let rejected = run_checkpoint(cluster, "lost", &rollback_spec("nowhere"), "Failed");
    assert_eq!(rejected["conditions"][0]["reason"], "NoSuchCheckpoint");
    assert!(
        cluster
            .kubectl(&[
                "patch",
                "ckpt/wide",
                "--type=merge",
                "-p",
                r#"{"spec":{"set":"x"}}"#
            ])
            .is_err()
    );
}

fn check_failed_save_fails_checkpoint_and_resumes_members(cluster: &TestCluster) {
    cluster.set_registry_blocked(true);
    for (name, spec) in [
        ("unsaved", json!({ "set": "pair" })),
        ("not-undone", json!({ "set": "pair", "rollBackTo": "narrow" })),
    ] {
        assert_eq!(
            run_checkpoint(cluster, name, &spec, "Failed")["conditions"][0]["reason"],
            "PushFailed"
        );
        cluster.wait_for_set_ready("pair");
        cluster.query_pod_worker("pair-0", "exchange");
        assert_eq!(update_counter(cluster, "pair-0", 0), 8);
    }
    cluster.set_registry_blocked(false);

    // No member resumes until every member has paused.
    let stopped_node = cluster.find_component(&["brood node", "node-2"]).unwrap();
    stopped_node.send_signal(Signal::SIGSTOP).unwrap();
    cluster.create_checkpoint("late", &json!({ "set": "pair", "timeoutSeconds": 12 }));
    let is_paused = || {
        cluster
            .run("get pod/pair-0 -o jsonpath={.status.conditions}")
            .contains("paused")
    };
    wait_until("the main agent has paused", is_paused);
    update_counter(cluster, "pair-0", 0);
    assert_eq!(
        cluster.get("ckpt/late")["status"]["conditions"][0]["reason"],
        "TimedOut"
    );
    stopped_node.send_signal(Signal::SIGCONT).unwrap();
    cluster.query_pod_worker("pair-other", "exchange");
}

fn check_branch_outlives_source_checkpoint_and_set(cluster: &TestCluster) {
    let branch = |name: &str, from: &str| {
        let mut branch = build_set(name, &json!({}));
        branch["spec"] = cluster.get(&format!("ckpt/{from}"))["status"]["setSpec"].take();
        branch["spec"]["fromCheckpoint"] = from.into();
        branch["spec"]["hibernatePolicy"] = "release".into();
        branch["spec"]["suspend"] = false.into();
        cluster.apply(&branch);
        cluster.wait_for_set_ready(name);
    };
    let mut mismatched = build_set("misfit", &json!({ "image": "debian" }));
    mismatched["spec"]["fromCheckpoint"] = "wide".into();
    cluster.apply(&mismatched);
    cluster.wait("cs/misfit", "jsonpath={.status.conditions[0].reason}=OtherImage");
    cluster.run("delete cs/pair cs/misfit");
    branch("twig", "wide");
    assert_eq!(
        (
            cluster.query_pod_worker("twig-1", "ping"),
            update_counter(cluster, "twig-1", 10)
        ),
        ("twig-1".into(), 10)
    );
    assert_eq!(update_counter(cluster, "twig-0", 0), 8);

    // A checkpoint also works for VMs whose pods were released.
    cluster.suspend("twig");
    assert_eq!(
        run_checkpoint(cluster, "fork", &json!({ "set": "twig" }), "Ready")["parent"],
        "wide"
    );
    branch("leaf", "fork");
    cluster.run("delete cs/twig");
    cluster.run("delete ckpt --all");
    wait_until("only the leaf's manifests remain", || {
        cluster.list_manifests().len() == 3
    });
    // Killing the supervisors forces the VMs to restore from the registry.
    ["node-1", "node-2"].iter().for_each(|node| {
        cluster
            .find_component(&["supervisor run", node])
            .unwrap()
            .kill()
            .unwrap()
    });
    cluster.wait(
        "pods/leaf-0 pods/leaf-1",
        "jsonpath={.status.containerStatuses[0].restartCount}=1",
    );
    assert_eq!(
        (
            update_counter(cluster, "leaf-0", 0),
            update_counter(cluster, "leaf-1", 0)
        ),
        (8, 10)
    );
    cluster.run("delete cs/leaf");
    wait_until("the registry is empty", || cluster.list_manifests().is_empty());
}
