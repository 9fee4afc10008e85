//! Tests of CocoonSet toolboxes, spec changes, and releasing and moving pods, on two nodes.

use serde_json::{Value, json};

use crate::{
    support::{TestCluster, build_set, merge_objects, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

fn build_toolbox(name: &str, overrides: &Value) -> Value {
    merge_objects(
        json!({ "name": name, "image": "busybox", "resources": { "limits": { "memory": "256Mi" } } }),
        overrides,
    )
}

/// Patches the set, and waits until the operator has observed the change and the set is ready.
#[track_caller]
fn patch_and_wait(cluster: &TestCluster, set: &str, spec: &Value) {
    cluster.patch_set(set, spec);
    let generation = cluster.run(&format!("get cs/{set} -o jsonpath={{.metadata.generation}}"));
    cluster.wait(
        &format!("cs/{set}"),
        &format!("jsonpath={{.status.observedGeneration}}={generation}"),
    );
    cluster.wait_for_set_ready(set);
}

#[test]
fn toolboxes_run_with_agents_and_set_releases_pods_and_moves() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    let mut team = build_set(
        "team",
        &json!({ "replicas": 1, "backend": "firecracker", "noDirectIO": true }),
    );
    let static_toolbox = json!({ "name": "desk", "mode": "static", "staticIP": "192.0.2.9", "staticVMID": "far-away", "os": "windows" });
    team["spec"]["toolboxes"] = json!([
        build_toolbox("db", &json!({ "connType": "adb" })),
        build_toolbox("copy", &json!({ "mode": "clone" })),
        static_toolbox
    ]);
    cluster.apply(&team);
    cluster.wait_for_set_ready("team");
    let status = cluster.get("cs/team")["status"].take();
    assert_eq!(
        [
            &status["readyAgents"],
            &status["readyToolboxes"],
            &status["desiredToolboxes"]
        ],
        [2, 3, 3]
    );
    assert_eq!(
        [
            &status["toolboxes"][0]["connType"],
            &status["toolboxes"][1]["connType"]
        ],
        ["adb", "ssh"]
    );
    assert_eq!(
        status["toolboxes"][2],
        json!({ "name": "desk", "ip": "192.0.2.9", "vmID": "far-away", "phase": "Running", "connType": "rdp" })
    );
    let roles = r"get pods -o jsonpath={..labels.cocoonset\.cocoonstack\.io/role}/{.items[*].metadata.name}";
    assert_eq!(
        cluster.run(roles),
        "main sub-agent toolbox toolbox/team-0 team-1 team-copy team-db"
    );

    let pods = ["team-0", "team-1", "team-db"];
    let checksums = pods.map(|pod| cluster.start_worker(pod));
    let wait_for_name_resolution = || {
        let script = "for host in db team-db team-0; do echo ping | nc -w 2 $host 7000; done 2>&1; grep -c 192.0.2.9.*desk /etc/hosts; true";
        wait_until("the members resolve each other's names", || {
            cluster.run_shell("team-1", script) == "team-db\nteam-db\nteam-0\n1"
        });
    };
    wait_for_name_resolution();

    cluster.patch_set("team", &json!({ "hibernatePolicy": "release" }));
    cluster.suspend("team");
    assert_eq!(cluster.run("get pods -o name"), "");
    assert_eq!(
        cluster.run("get cs/team -o jsonpath={.status.agents[*].phase}"),
        "Hibernated Hibernated"
    );
    cluster.wake("team");
    let other_node = if cluster.get_pod_node("team-0") == "node-1" {
        "node-2"
    } else {
        "node-1"
    };
    patch_and_wait(&cluster, "team", &json!({ "nodeName": other_node }));
    assert_eq!(
        cluster.run("get pods -o jsonpath={.items[*].spec.nodeName}"),
        [other_node; 4].join(" ")
    );
    assert_eq!(pods.map(|pod| cluster.query_pod_worker(pod, "check")), checksums);
    wait_for_name_resolution();
    for phase in [
        "Pending",
        "Running",
        "Suspending",
        "Suspended",
        "Waking",
        "Migrating",
    ] {
        cluster.wait_for_event("team", phase, "");
    }

    cluster.patch_set("team", &json!({ "snapshotPolicy": "main-only" }));
    cluster.run("delete cs/team");
    wait_until("only the main agent is saved", || {
        cluster.run("get vmsnap -o jsonpath={..vm}") == "vk-default-team-0"
    });
}

#[test]
fn spec_change_restarts_only_affected_vms_and_keeps_disks() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    cluster.run("label node/node-2 cocoonstack.io/snapshot-cpu-class=new");
    let mut app = build_set("app", &json!({ "storage": "1Gi" }));
    app["spec"]["snapshotCompatibilityClass"] = "new".into();
    app["spec"]["toolboxes"] = json!([build_toolbox("db", &json!({ "mode": "clone", "storage": "1Gi" }))]);
    cluster.apply(&app);
    cluster.wait_for_set_ready("app");
    assert_eq!(
        [cluster.get_pod_node("app-0"), cluster.get_pod_node("app-db")],
        ["node-2"; 2]
    );
    let toolbox = cluster.get_pod_uid("app-db");
    let checksum = cluster.start_worker("app-0");
    let machine_id = cluster.run_shell("app-0", "echo unsynced > /file; cat /etc/machine-id");

    // A resource request affects only scheduling, so the guest does not restart.
    patch_and_wait(
        &cluster,
        "app",
        &json!({ "agent": { "resources": { "requests": { "cpu": "500m" } } } }),
    );
    assert_eq!(
        cluster.run("get pod/app-0 -o jsonpath={.spec.containers[0].resources.requests.cpu}"),
        "500m"
    );
    assert_eq!(cluster.query_pod_worker("app-0", "check"), checksum);

    patch_and_wait(
        &cluster,
        "app",
        &json!({ "agent": { "storage": "2Gi", "resources": { "limits": { "cpu": "2" } } } }),
    );
    let inspect_script = "cat /file /etc/machine-id; nproc; df -m / | awk 'END { print ($2 > 1800) }'; pidof worker || echo restarted";
    assert_eq!(
        cluster.run_shell("app-0", inspect_script),
        format!("unsynced\n{machine_id}\n2\n1\nrestarted")
    );

    cluster
        .push_layout(&crate::support::builtin_image_dir("busybox"), "other")
        .unwrap();
    let same_size = json!({ "limits": { "cpu": null } });
    patch_and_wait(
        &cluster,
        "app",
        &json!({ "agent": { "image": "other", "storage": "1Gi", "resources": same_size } }),
    );
    assert_eq!(cluster.run_shell("app-0", "test -e /file || echo new"), "new");
    assert_eq!(
        cluster.run(r#"get vmsnap -o jsonpath={.items[?(@.spec.purpose=="Saved")].spec.vm}"#),
        "vk-default-app-0"
    );
    assert_eq!(cluster.get_pod_uid("app-db"), toolbox);
    cluster.run("label node/node-2 cocoonstack.io/snapshot-cpu-class-");
}

#[test]
fn failed_save_blocks_deletion_until_policy_changes() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    cluster.start_set_with_worker("kept");
    cluster.set_registry_blocked(true);
    let rejection = cluster.try_cli("rm kept").unwrap_err().to_string();
    assert!(rejection.contains("is unavailable"), "{rejection}");
    assert!(rejection.contains("snapshotPolicy"), "{rejection}");
    assert_eq!(cluster.run("get pods -o name"), "pod/kept-0");
    cluster.patch_set("kept", &json!({ "snapshotPolicy": "never" }));
    cluster.wait("cs/kept", "delete");
    assert_eq!(cluster.run("get pods,vmsnap -o name"), "");
    cluster.set_registry_blocked(false);
}

#[test]
fn unreachable_node_keeps_vms_until_fenced() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(2);
    let checksum = cluster.start_set_with_worker("far");
    cluster.suspend("far");
    cluster.wake("far");
    let original_node = cluster.get_pod_node("far-0");
    let uid = cluster.get_pod_uid("far-0");
    let node = cluster.find_component(&["brood node", &original_node]).unwrap();
    node.send_signal(nix::sys::signal::Signal::SIGSTOP).unwrap();
    // Kubernetes would write this condition after 50 seconds.
    let unknown_status = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    cluster
        .kubectl(&[
            "patch",
            "node",
            &original_node,
            "--subresource=status",
            "-p",
            &unknown_status.to_string(),
        ])
        .unwrap();
    wait_until("the node is tainted", || {
        cluster
            .run(&format!("get node/{original_node} -o jsonpath={{..taints}}"))
            .contains("NoExecute")
    });
    assert_eq!(
        (
            cluster.get_pod_uid("far-0"),
            cluster.query_pod_worker("far-0", "check")
        ),
        (uid.clone(), checksum.clone())
    );

    cluster.run(&format!(
        "taint node {original_node} node.kubernetes.io/out-of-service=lost:NoExecute"
    ));
    wait_until("the pod is replaced", || {
        cluster
            .kubectl(&["get", "pod/far-0", "-o", "jsonpath={.metadata.uid}"])
            .is_ok_and(|current| current != uid)
    });
    cluster.wait("pod/far-0", "condition=Ready");
    assert_ne!(cluster.get_pod_node("far-0"), original_node);
    assert_eq!(cluster.query_pod_worker("far-0", "check"), checksum);
    node.kill().unwrap();
    let supervisor = cluster
        .find_component(&["supervisor run", &original_node])
        .unwrap();
    wait_until("the fenced node's VM is stopped", || {
        supervisor.children().is_empty()
    });
}

#[test]
fn failed_member_is_recreated_with_backoff() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    cluster.apply(&build_set("frail", &json!({ "replicas": 1 })));
    cluster.wait_for_set_ready("frail");
    let first = cluster.get_pod_uid("frail-1");
    // With all nodes cordoned, the replacement never becomes ready, so the next failure is consecutive.
    cluster.run("cordon node-1 node-2");
    let fail = |failures: u32| {
        cluster
            .run(r#"patch pod/frail-1 --subresource=status --type=merge -p {"status":{"phase":"Failed"}}"#);
        cluster.wait(
            "cs/frail",
            &format!("jsonpath={{.status.rebuilds[*].failures}}={failures}"),
        );
    };
    let wait_for_replacement = |old: &str| {
        let current = || cluster.kubectl(&["get", "pod/frail-1", "-o", "jsonpath={.metadata.uid}"]);
        wait_until("the pod is replaced", || {
            current().is_ok_and(|current| current != old)
        });
    };
    fail(1);
    wait_for_replacement(&first);
    let creation_time = || -> k8s_openapi::jiff::Timestamp {
        cluster
            .run("get pod/frail-1 -o jsonpath={.metadata.creationTimestamp}")
            .parse()
            .unwrap()
    };
    let second = cluster.get_pod_uid("frail-1");
    let start = creation_time();
    fail(2);
    cluster.run("uncordon node-1 node-2");
    wait_for_replacement(&second);
    assert!(
        creation_time().duration_since(start).as_secs() >= 20,
        "{start} {}",
        creation_time()
    );
    cluster.wait_for_set_ready("frail");
    assert_eq!(cluster.get("cs/frail")["status"]["rebuilds"], json!([]));
}

/// With `BROOD_CORPUS`, this also applies upstream CocoonSet manifests.
#[test]
fn set_starts_from_a_golden_snapshot_by_its_bare_name() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    cluster.run_cli("run golden --image busybox --cpu 2 --memory 4Gi --storage 20Gi --snapshot-policy never");
    let checksum = cluster.start_worker("golden-0");
    cluster.run_cli("snapshot save golden ubuntu-dev-base");
    cluster.run_cli("rm golden");

    let size = json!({ "limits": { "cpu": "2", "memory": "4Gi" }, "requests": { "memory": "1Gi" } });
    let local_manifest = build_set(
        "own",
        &json!({ "image": "ubuntu-dev-base", "replicas": 1, "storage": "20Gi", "resources": size }),
    );
    let corpus = std::env::var_os("BROOD_CORPUS")
        .map(|corpus| crate::support::list_files(&std::path::Path::new(&corpus).join("manifests")));
    let upstream = corpus
        .into_iter()
        .flatten()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .filter(|text| text.contains("kind: CocoonSet"));
    for manifest in [local_manifest.to_string()].into_iter().chain(upstream) {
        let created = brood_e2e::run_with_input(
            &mut cluster.kubectl_command(&["apply", "-f", "-", "-o", "jsonpath={.metadata.name}"]),
            manifest.as_bytes(),
        )
        .unwrap();
        cluster.wait_for_set_ready(&created);
        assert_eq!(
            cluster.query_pod_worker(&format!("{created}-1"), "check"),
            checksum
        );
        cluster.run(&format!("delete cs/{created}"));
    }
}
