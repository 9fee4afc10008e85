//! Tests of `brood up`, `brood down` and `brood doctor`.

use std::{io::Write, net::TcpListener};

use brood_e2e::{brood_command, create_scratch_dir, run_with_input};
use serde_json::json;

use crate::{
    support::{TestCluster, build_set, run_command, unshare_network},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn down_cleans_up_host_and_up_restores_vms() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    unshare_network();
    let host_state = || {
        [
            run_command("ip -o link"),
            run_command("ss -Htuln"),
            run_command("nft list ruleset"),
        ]
    };
    let mounts = || {
        std::fs::read_to_string("/proc/self/mountinfo")
            .unwrap()
            .matches("brood")
            .count()
    };
    let before = host_state();
    let cluster = TestCluster::up(2);
    let other_cluster = TestCluster::up(1);
    let listeners = run_command("ss -Htuln");
    assert_eq!(listeners.lines().count(), 2, "{listeners}");
    assert!(
        listeners.lines().all(|line| line.contains(" 127.0.0.1:")),
        "{listeners}"
    );

    let checksum = cluster.start_set_with_worker("awake");
    cluster.scale("awake", 1);
    cluster.run_shell("awake-1", "echo unsynced > /file");
    let hibernated_checksum = cluster.start_set_with_worker("asleep");
    cluster.suspend("asleep");
    assert_eq!(other_cluster.get("cs")["items"], json!([]));
    drop(other_cluster);
    let addresses = || cluster.run("get pods -o jsonpath={..podIP}");
    let addresses_before = addresses();
    let processes = cluster.init_process().unwrap().list_process_tree();

    cluster.run_brood(&["down"]).unwrap();
    assert!(processes.iter().all(|process| process.command_line().is_empty()));
    assert_eq!((host_state(), mounts()), (before, 0));

    cluster.run_brood(&["up", "--no-egress"]).unwrap();
    assert_eq!(cluster.run_shell("awake-1", "cat /file"), "unsynced");
    cluster.wake("asleep");
    assert_eq!(addresses(), addresses_before);
    assert_eq!(
        ["awake-0", "awake-1", "asleep-0"].map(|pod| cluster.query_pod_worker(pod, "check")),
        [&*checksum, &checksum, &hibernated_checksum]
    );
    assert_eq!(cluster.run("get pods -o jsonpath={..restartCount}"), "0 0 0");

    cluster.run_brood(&["down", "--destroy"]).unwrap();
    assert!(!cluster.path().exists());
}

/// The external host is a server in this test's private network namespace.
#[test]
fn guest_egress_follows_no_egress_flag() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    unshare_network();
    run_command("ip link add outside up type veth peer name far");
    run_command("ip address add 198.51.100.7/24 dev outside");
    let server = TcpListener::bind("198.51.100.7:8080").unwrap();
    std::thread::spawn(move || {
        server
            .incoming()
            .flatten()
            .for_each(|mut stream| drop(stream.write_all(b"hello")))
    });

    let cluster = TestCluster::new();
    let request_script = "nc -w 3 198.51.100.7 8080 2>/dev/null || echo unreachable";
    cluster.run_brood(&["up"]).unwrap();
    cluster.apply(&build_set("curious", &json!({})));
    cluster.wait_for_set_ready("curious");
    assert_eq!(cluster.run_shell("curious-0", request_script), "hello");
    cluster.run_brood(&["down"]).unwrap();
    cluster.run_brood(&["up", "--no-egress"]).unwrap();
    assert_eq!(cluster.run_shell("curious-0", request_script), "unreachable");
    cluster.run_brood(&["down"]).unwrap();
    cluster.run_brood(&["up"]).unwrap();
    assert_eq!(cluster.run_shell("curious-0", request_script), "unreachable");
    assert!(
        cluster
            .run_brood(&["up", "--egress"])
            .unwrap_err()
            .to_string()
            .contains("run `brood down` first")
    );
}

#[test]
fn doctor_reports_missing_assets_with_fix() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    assert!(
        run_with_input(brood_command().arg("doctor"), b"")
            .unwrap()
            .contains("accelerator")
    );
    let empty = create_scratch_dir().unwrap();
    let report = run_with_input(brood_command().arg("doctor").env("BROOD_HOME", empty.path()), b"")
        .unwrap_err()
        .to_string();
    let mut rest = report
        .lines()
        .skip_while(|line| !(line.starts_with("missing") && line.contains("guest kernel")));
    assert!(rest.nth(1).unwrap().contains("brood setup"), "{report}");
}
