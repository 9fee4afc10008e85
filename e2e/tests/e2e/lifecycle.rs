//! Tests that a set's VMs keep their state through scale-ups, moves, crashes and deletion.

use brood_supervisor_api::{DesiredState, PowerState};
use serde_json::json;

use crate::{
    support::{TestCluster, block_on, build_set, file_size, list_files, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn each_scale_up_forks_current_main_state_on_any_node() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    let first = cluster.start_set_with_worker("team");
    let original_node = cluster.get_pod_node("team-0");
    cluster.scale("team", 1);
    cluster.query_pod_worker("team-0", "change 4");
    let second = cluster.query_pod_worker("team-0", "check");
    cluster.scale("team", 2);
    cluster.query_pod_worker("team-0", "change 4");
    let third = cluster.query_pod_worker("team-0", "check");
    cluster.run(&format!("cordon {original_node}"));
    cluster.scale("team", 4);

    for (slot, checksum, is_on_original_node) in [
        (1, &first, true),
        (2, &second, true),
        (3, &third, false),
        (4, &third, false),
    ] {
        let pod = format!("team-{slot}");
        assert_eq!(
            (
                &cluster.query_pod_worker(&pod, "check"),
                cluster.get_pod_node(&pod) == original_node
            ),
            (checksum, is_on_original_node),
            "{pod}"
        );
    }
    let request_script = format!("echo ping | nc {} 7000", cluster.get_pod_ip("team-4"));
    assert_eq!(cluster.run_shell("team-1", &request_script), "team-4");

    cluster.scale("team", 1);
    assert_eq!(cluster.run("get pods -o name"), "pod/team-0\npod/team-1");
    wait_until("only the saved VMs have VMSnapshots", || {
        cluster.run("get vmsnap -o jsonpath={..purpose}") == "Saved Saved Saved"
    });
}

#[test]
fn pod_name_conflict_is_reported_without_repeated_snapshots() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.run("run held-1 --image=none");
    cluster.apply(&build_set("held", &json!({ "replicas": 1 })));
    cluster.wait_for_event("held", "RequestRefused", "\"held-1\" already exists");
    std::thread::sleep(std::time::Duration::from_secs(2));
    let snapshot_count = cluster.count_operations("snapshot");
    assert!(
        snapshot_count <= 2,
        "the main agent took {snapshot_count} snapshots"
    );
    assert_eq!(
        cluster.run("get pod/held-1 -o jsonpath={..image}{..ownerReferences}"),
        "none"
    );
    cluster.run("delete pod/held-1 --wait=false");
    cluster.wait_for_set_ready("held");
    assert_ne!(cluster.count_operations("snapshot"), 0);
}

#[test]
fn drain_moves_running_and_hibernated_vms_with_memory() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    let checksum = cluster.start_set_with_worker("mover");
    let identity = || cluster.run_shell("mover-0", "cat /etc/machine-id /proc/sys/kernel/random/boot_id");
    let before = identity();
    let original_node = cluster.get_pod_node("mover-0");
    let wait_until_moved = || {
        wait_until("the VM has moved", || {
            cluster.kubectl(&["exec", "mover-0", "--", "true"]).is_ok()
        })
    };

    cluster.run(&format!("drain {original_node} --timeout=120s"));
    wait_until_moved();
    cluster.wait_for_set_ready("mover");
    let other_node = cluster.get_pod_node("mover-0");
    assert_ne!(other_node, original_node);
    assert_eq!(
        (cluster.query_pod_worker("mover-0", "check"), identity()),
        (checksum, before.clone())
    );

    cluster.query_pod_worker("mover-0", "change 4");
    let checksum = cluster.query_pod_worker("mover-0", "check");
    cluster.suspend("mover");
    cluster.run(&format!("uncordon {original_node}"));
    cluster.run(&format!("drain {other_node} --timeout=120s"));
    cluster.wake("mover");
    assert_eq!(
        (
            cluster.get_pod_node("mover-0"),
            cluster.query_pod_worker("mover-0", "check"),
            identity()
        ),
        (original_node, checksum, before)
    );
}

#[test]
fn deleted_vm_snapshot_is_usable_only_in_its_namespace() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(1);
    let checksum = cluster.start_set_with_worker("old");
    let mut successor = build_set("successor", &json!({ "image": "vk-default-old-0:latest" }));
    successor["spec"]["snapshotPolicy"] = "never".into();
    // The node is cordoned, so the pod is created before the snapshot exists but pulls nothing yet.
    cluster.run("cordon node-1");
    cluster.apply(&successor);
    cluster.wait("pod/successor-0", "create");
    cluster.run("delete cs/old");
    let snapshot = cluster.get("vmsnap")["items"][0].clone();
    assert_eq!(
        (&snapshot["spec"]["vm"], &snapshot["spec"]["purpose"]),
        (&json!("vk-default-old-0"), &json!("Saved"))
    );

    let source = || cluster.run("get pods -o jsonpath={..annotations}");
    wait_until("the successor's pod references the snapshot", || {
        source().contains(snapshot["metadata"]["name"].as_str().unwrap())
    });
    cluster.run("uncordon node-1");
    cluster.wait_for_set_ready("successor");
    assert_eq!(
        (
            cluster.query_pod_worker("successor-0", "check"),
            cluster.query_pod_worker("successor-0", "ping")
        ),
        (checksum, "successor-0".into())
    );

    // The node has the snapshot cached, and the other namespace knows its ID and digest.
    cluster.run("create namespace other");
    cluster.wait("-n other serviceaccount/default", "create");
    let mut copied_snapshot =
        json!({ "apiVersion": snapshot["apiVersion"], "kind": snapshot["kind"], "spec": snapshot["spec"] });
    copied_snapshot["metadata"] = json!({ "name": snapshot["metadata"]["name"], "namespace": "other" });
    cluster.apply(&copied_snapshot);
    successor["metadata"]["namespace"] = "other".into();
    cluster.apply(&successor);
    cluster.wait(
        "-n other cs/successor",
        "jsonpath={.status.conditions[0].reason}=RestoreFailed",
    );
    cluster.run("delete namespace other");

    cluster.run("delete cs/successor");
    assert_eq!(
        cluster.get("vmsnap")["items"].as_array().unwrap().len(),
        1,
        "snapshotPolicy: never must not save a snapshot"
    );
    let count_manifests = || {
        list_files(&cluster.path().join("registry"))
            .iter()
            .filter(|path| {
                path.to_string_lossy().contains("snapshots/")
                    && path.to_string_lossy().contains("/revisions/")
            })
            .count()
    };
    assert_eq!(count_manifests(), 1);
    cluster.run("delete vmsnap --all");
    assert_eq!(count_manifests(), 0);
    // Only the image and its template remain, and they are much smaller than the worker's data.
    let stored_bytes = || {
        list_files(&cluster.path().join("nodes/node-1/store/packs"))
            .iter()
            .map(|pack| file_size(pack))
            .sum::<u64>()
    };
    wait_until("the VMs' chunks are collected", || stored_bytes() < 48 << 20);
    wait_until("the node's keys are withdrawn", || {
        cluster.get("-n brood-system secret/node-keys-node-1")["data"]
            .as_object()
            .is_none_or(|keys| keys.is_empty())
    });
    assert_eq!(
        cluster
            .run("get secrets -n brood-system -l brood.dev/key-of -o name")
            .lines()
            .count(),
        2,
        "no key is destroyed"
    );
}

#[test]
fn killing_node_or_operator_during_operation_loses_no_data() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let checksum = cluster.start_set_with_worker("calm");
    let main = cluster.list_qemus().unwrap()[0];
    let supervisor = cluster.supervisor_client("node-1").unwrap();
    // The components are killed as soon as the supervisor has received the request.
    let interrupt = |spec, is_requested: &dyn Fn(&DesiredState) -> bool| {
        let processes =
            [["brood node"], ["brood operator"]].map(|args| cluster.find_component(&args).unwrap());
        cluster.patch_set("calm", &spec);
        wait_until("the supervisor has the request", || {
            let specs = block_on(supervisor.list_vms()).unwrap();
            specs.iter().any(|spec| is_requested(&spec.desired))
        });
        processes.into_iter().for_each(|process| process.kill().unwrap());
    };

    interrupt(json!({ "agent": { "replicas": 3 } }), &|desired| {
        // The request is withdrawn once the forks have started, so a slow poll could miss it.
        !desired.snapshots.is_empty() || cluster.count_operations("snapshot") > 0
    });
    cluster.wait_for_set_ready("calm");
    assert!(cluster.list_qemus().unwrap().contains(&main));
    interrupt(json!({ "suspend": true }), &|desired| {
        desired.power == PowerState::Hibernate
    });
    cluster.wait_for_set_phase("calm", "Suspended");
    cluster.wake("calm");
    for slot in 0..=3 {
        assert_eq!(
            cluster.query_pod_worker(&format!("calm-{slot}"), "check"),
            checksum
        );
    }
}

#[test]
fn vms_restore_last_hibernation_after_supervisor_crash() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let checksum = cluster.start_set_with_worker("lost");
    cluster.suspend("lost");
    cluster.wake("lost");
    cluster.scale("lost", 1);
    cluster.query_pod_worker("lost-0", "change 1");
    let kill = || {
        cluster
            .find_component(&["supervisor run"])
            .unwrap()
            .kill()
            .unwrap()
    };
    kill();
    cluster.wait(
        "pod/lost-0",
        "jsonpath={.status.containerStatuses[0].restartCount}=1",
    );
    assert_eq!(
        cluster.run("get pod/lost-0 -o jsonpath={..lastState.terminated.reason}"),
        "VMLost"
    );
    assert_eq!(cluster.query_pod_worker("lost-0", "check"), checksum);
    wait_until("the fork is recreated", || {
        cluster.kubectl(&["exec", "lost-1", "--", "true"]).is_ok()
    });

    kill();
    cluster.run("delete cs/lost --timeout=60s");
    wait_until("no QEMU or network namespace remains", || {
        cluster.list_qemus().unwrap().is_empty() && cluster.count_networks() == 0
    });
}
