//! Tests of the operator's leader election and registry access.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use brood_e2e::{Process, brood_command};
use nix::sys::signal::Signal;
use serde_json::json;

use super::stop_builtin_operator;
use crate::{
    support::{InteractiveProcess, TestCluster, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn partitioned_leader_exits_before_failover() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(1);
    let operator = || {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec "$0" operator 2>&1"#])
            .arg(brood_command().get_program());
        command.env("KUBECONFIG", cluster.path().join("kubeconfig"));
        InteractiveProcess::start(command)
    };
    cluster.wait("-n brood-system lease/brood-operator", "create");
    let mut first = operator();
    assert!(first.read_until("standing by"));
    stop_builtin_operator(&cluster);
    assert!(first.read_until("leading"));
    let mut second = operator();

    // A suspended leader cannot renew. The standby waits for the Lease to expire, and the old leader exits
    // when it resumes.
    let paused = Process(first.0.id().cast_signed());
    let start = Instant::now();
    paused.send_signal(Signal::SIGSTOP).unwrap();
    assert!(second.read_until("leading"));
    assert!(start.elapsed() > Duration::from_secs(12));
    paused.send_signal(Signal::SIGCONT).unwrap();
    assert!(first.read_until("has not been renewed"));
    assert!(!first.0.wait().unwrap().success());

    let server = cluster.find_component(&["kube-apiserver --etcd"]).unwrap();
    let start = Instant::now();
    server.send_signal(Signal::SIGSTOP).unwrap();
    assert!(second.read_until("has not been renewed"));
    assert!(!second.0.wait().unwrap().success());
    assert!(start.elapsed() < Duration::from_secs(13));
}

#[test]
fn snapshot_is_retained_until_operator_can_reach_registry() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(1);
    stop_builtin_operator(&cluster);
    let mut without_registry = brood_command();
    without_registry
        .arg("operator")
        .env("KUBECONFIG", cluster.path().join("kubeconfig"));
    let mut other = InteractiveProcess::start(without_registry);

    let digest = format!("sha256:{}", "0".repeat(64));
    let spec =
        json!({ "vm": "a", "digest": digest, "purpose": "Saved", "setUid": "b", "slot": 0, "recordedAt": 1 });
    let mut snapshot = brood_e2e::workloads::build_object("brood.dev/v1alpha1", "VMSnapshot", "old", &spec);
    snapshot["metadata"]["finalizers"] = json!(["brood.dev/snapshots"]);
    cluster.apply(&snapshot);
    cluster.run("delete vmsnapshot/old --wait=false");
    cluster.wait_for_event("old", "NotDeleted", "--local-registry");
    cluster.run("get vmsnapshot/old");

    // The built-in operator can reach the registry, and takes the Lease back.
    cluster
        .find_component(&["brood operator"])
        .unwrap()
        .send_signal(Signal::SIGCONT)
        .unwrap();
    wait_until("the VMSnapshot is deleted", || {
        cluster.run("get vmsnapshots -o name").is_empty()
    });
    assert!(!other.0.wait().unwrap().success());
}
