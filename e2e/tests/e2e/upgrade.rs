//! Tests that the last commit runs the VMs that a released build stored. Both are installed by `cargo install`,
//! so uncommitted changes are not tested.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use brood_e2e::{manual::repository_root, run_with_input, workloads::build_object};
use serde_json::{Value, json};

use crate::{
    support::TestCluster,
    timeout::{SOAK_TIMEOUT, TestTimeout},
};

const RELEASED_COMMIT: &str = "aed41a0";
const DATABASE_POD: &str = "virt-launcher-database";

/// Installs `revision` of the checkout under the cargo target directory, and returns the path of its binary.
fn install_revision(revision: &str) -> PathBuf {
    let checkout = repository_root().canonicalize().unwrap();
    let mut rev_parse = Command::new("git");
    let commit = run_with_input(
        rev_parse.args(["rev-parse", revision]).current_dir(&checkout),
        b"",
    )
    .unwrap();
    let cache_dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let install_root = cache_dir.join(format!("install-{commit}"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["install", "--locked", "--debug", "brood", "--rev", &commit])
        .arg(format!("--git=file://{}", checkout.display()))
        .arg("--root")
        .arg(&install_root)
        .env("CARGO_TARGET_DIR", cache_dir.join("install-target"))
        .current_dir("/");
    run_with_input(&mut cargo, b"").unwrap();
    install_root.join("bin/brood").canonicalize().unwrap()
}

/// The state of a guest's worker, which an upgrade must preserve.
#[derive(Debug, PartialEq)]
struct WorkerState {
    memory_checksum: String,
    /// The hostname, the random ID of the worker process, and a counter that is verified in memory and on disk.
    counter: String,
}

fn read_worker_state(cluster: &TestCluster, pod: &str) -> WorkerState {
    // An exec waits for a VM that is still waking, which a TCP connection does not.
    cluster.run_shell(pod, "true");
    WorkerState {
        memory_checksum: cluster.query_pod_worker(pod, "check"),
        counter: cluster.query_pod_worker(pod, "count"),
    }
}

/// Changes the worker's memory and disk, and returns its new state.
fn update_worker_state(cluster: &TestCluster, pod: &str, counter: u64) -> WorkerState {
    cluster.query_pod_worker(pod, "change 1");
    cluster.query_pod_worker(pod, &format!("count {counter}"));
    read_worker_state(cluster, pod)
}

fn build_vm_with_data_volume() -> Value {
    let instance = json!({
        "domain": { "devices": {}, "memory": { "guest": "256Mi" } },
        "terminationGracePeriodSeconds": 5,
        "volumes": [
            { "name": "root", "containerDisk": { "image": "brood.local/busybox" } },
            { "name": "data", "dataVolume": { "name": "data" } },
        ],
    });
    let data_volume = json!({
        "metadata": { "name": "data" },
        "spec": { "source": { "blank": {} }, "storage": { "resources": { "requests": { "storage": "16Mi" } } } },
    });
    let spec = json!({ "runStrategy": "Always", "dataVolumeTemplates": [data_volume], "template": { "spec": instance } });
    build_object("kubevirt.io/v1", "VirtualMachine", "database", &spec)
}

#[test]
#[ignore = "upgrade"]
fn vms_stored_by_released_build_run_after_upgrade() {
    let _timeout = TestTimeout::start(SOAK_TIMEOUT);
    let released_binary = install_revision(RELEASED_COMMIT);
    let current_binary = install_revision("HEAD");
    let cluster = &TestCluster::new();
    let run_binary = |binary: &Path, args: &[&str]| {
        let mut command = Command::new(binary);
        command
            .args(args)
            .env("KUBECONFIG", cluster.path().join("kubeconfig"))
            .current_dir("/");
        run_with_input(&mut command, b"").unwrap();
    };
    let run_released = |args: &[&str]| run_binary(&released_binary, args);
    let get_supervisor_binary = || {
        let supervisor = cluster.find_component(&["supervisor run"]).unwrap();
        std::fs::read_link(format!("/proc/{}/exe", supervisor.0)).unwrap()
    };
    let cluster_dir = cluster.path().to_str().unwrap();
    run_released(&["up", "--no-egress", "--dir", cluster_dir]);
    assert_eq!(get_supervisor_binary(), released_binary);

    cluster.apply(&build_vm_with_data_volume());
    cluster.start_set_with_worker("running");
    let checkpointed_main = update_worker_state(cluster, "running-0", 1);
    run_released(&["fork", "running"]);
    let checkpointed_fork = update_worker_state(cluster, "running-1", 2);
    run_released(&["checkpoint", "running", "before-upgrade"]);
    let running_main = update_worker_state(cluster, "running-0", 3);
    let running_fork = update_worker_state(cluster, "running-1", 4);
    cluster.run_shell("running-0", "echo unsynced > /file");

    cluster.start_set_with_worker("hibernated");
    let saved = update_worker_state(cluster, "hibernated-0", 5);
    run_released(&["snapshot", "save", "hibernated", "golden"]);
    let hibernated = update_worker_state(cluster, "hibernated-0", 6);
    run_released(&["hibernate", "hibernated"]);

    // This set has no pod, so it can wake only from its VMSnapshot and the registry.
    cluster.start_set_with_worker("released");
    let released = update_worker_state(cluster, "released-0", 7);
    cluster.patch_set("released", &json!({ "hibernatePolicy": "release" }));
    cluster.suspend("released");

    cluster.wait("vm/database", "condition=Ready");
    cluster.run_shell(DATABASE_POD, "echo -n saved > /dev/vdb; sync");
    run_released(&["restart", "database"]);
    cluster.run_shell(
        DATABASE_POD,
        "echo -n +live | dd of=/dev/vdb bs=1 seek=5 conv=notrunc; sync",
    );

    run_released(&["down", "--dir", cluster_dir]);
    run_binary(&current_binary, &["up", "--dir", cluster_dir]);
    assert_eq!(get_supervisor_binary(), current_binary);

    assert_eq!(read_worker_state(cluster, "running-0"), running_main);
    assert_eq!(read_worker_state(cluster, "running-1"), running_fork);
    assert_eq!(cluster.run_shell("running-0", "cat /file"), "unsynced");
    assert_eq!(
        cluster.run_shell(DATABASE_POD, "head -c 10 /dev/vdb"),
        "saved+live"
    );
    assert_eq!(cluster.run("get pods -o jsonpath={..restartCount}"), "0 0 0 0");

    for (set, expected) in [("hibernated", hibernated), ("released", released)] {
        cluster.run_cli(&format!("wake {set}"));
        assert_eq!(read_worker_state(cluster, &format!("{set}-0")), expected);
    }

    assert_eq!(cluster.run_cli("fork running"), "running-2");
    cluster.run_cli("run restored --image golden --memory 256Mi");
    for (pod, source_pod, source) in [
        ("running-2", "running-0", running_main),
        ("restored-0", "hibernated-0", saved),
    ] {
        let expected = WorkerState {
            counter: source.counter.replace(source_pod, pod),
            ..source
        };
        assert_eq!(read_worker_state(cluster, pod), expected);
    }

    cluster.run_cli("rollback running before-upgrade");
    assert_eq!(read_worker_state(cluster, "running-0"), checkpointed_main);
    assert_eq!(read_worker_state(cluster, "running-1"), checkpointed_fork);

    // A restart discards the instance, so this fails if the data volume is no longer persistent.
    cluster.run_cli("restart database");
    assert_eq!(
        cluster.run_shell(DATABASE_POD, "head -c 10 /dev/vdb"),
        "saved+live"
    );
}
