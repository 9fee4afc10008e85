//! Tests of data volumes, PersistentVolumeClaims and a pool's state preservation.

use serde_json::{Value, json};

use super::{IMAGE, build_pool, build_vm, launcher_pod_name, start_cluster_with_image, with_clone_start};
use crate::{
    support::{TestCluster, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

fn build_data_volume(name: &str, source: &Value, size: &str) -> Value {
    json!({ "metadata": { "name": name }, "spec": { "source": source, "storage": { "resources": { "requests": { "storage": size } } } } })
}

fn build_volume_refs(disks: &[&str]) -> Value {
    json!({ "volumes": Vec::from_iter(disks.iter().map(|name| json!({ "name": name, "dataVolume": { "name": name } }))) })
}

/// Drains the VM's node, and keeps it cordoned while `while_cordoned` runs.
fn drain_vm_node(cluster: &TestCluster, vm: &str, while_cordoned: impl FnOnce()) {
    let node = cluster.get_pod_node(&launcher_pod_name(vm));
    cluster.run(&format!(
        "drain {node} --pod-selector=vm.kubevirt.io/name={vm} --timeout=100s"
    ));
    while_cordoned();
    assert_ne!(cluster.get_pod_node(&launcher_pod_name(vm)), node);
    cluster.run(&format!("uncordon {node}"));
}

#[test]
fn data_volumes_survive_restart_update_drain_and_node_loss() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = start_cluster_with_image(2);
    let root = build_data_volume(
        "root",
        &json!({ "registry": { "url": format!("docker://{IMAGE}") } }),
        "256Mi",
    );
    let disks =
        json!({ "dataVolumeTemplates": [root, build_data_volume("data", &json!({ "blank": {} }), "16Mi")] });
    cluster.apply(&build_pool(
        &build_vm("db", &disks, &build_volume_refs(&["root", "data"])),
        &json!({}),
    ));
    let patch_pool = |spec| cluster.merge_patch("vmpool/db", &json!({ "spec": spec }));
    let append_log = |text: &str| drop(cluster.run_in_vm("db-0", &format!("echo {text} >> /log")));
    let read_log = || cluster.run_in_vm("db-0", "head -c 4 /dev/vdb; xargs < /log");
    cluster.wait_for_pool_ready("db", 1);
    cluster.run_in_vm("db-0", "echo -n raw: > /dev/vdb");
    append_log("restart");
    cluster.wait_for_restart("db-0", || drop(cluster.run("delete vmi/db-0 --wait=false")));
    append_log("drain");
    drain_vm_node(&cluster, "db-0", || cluster.wait_for_vm_ready("db-0"));
    assert_eq!(read_log(), "raw:restart drain");

    // A data volume that is removed from the template keeps its data, and grows when it is added back with a
    // larger size.
    let template = |disks: Value, names| {
        patch_pool(
            json!({ "virtualMachineTemplate": { "spec": { "dataVolumeTemplates": disks, "template": { "spec": build_volume_refs(names) } } } }),
        )
    };
    template(json!([root]), &["root"]);
    cluster.wait_for_pool_ready("db", 1);
    template(
        json!([root, build_data_volume("data", &json!({ "blank": {} }), "32Mi")]),
        &["root", "data"],
    );
    cluster.wait_for_pool_ready("db", 1);
    assert_eq!(cluster.run_in_vm("db-0", "cat /sys/block/vdb/size"), "65536");

    let list_snapshots = || cluster.get_field("vmsnap", ".items[*].metadata.name");
    cluster.run_in_vm("db-0", "echo crash >> /log; sync");
    let before = list_snapshots();
    wait_until("the running VM's disks are saved", || {
        list_snapshots()
            .split(' ')
            .any(|snapshot_name| !before.contains(snapshot_name))
    });
    let supervisor = cluster
        .find_component(&[
            "supervisor run",
            &cluster.get_pod_node(&launcher_pod_name("db-0")),
        ])
        .unwrap();
    cluster.wait_for_restart("db-0", || supervisor.kill().unwrap());
    assert_eq!(read_log(), "raw:restart drain crash");

    let copy = json!({ "dataVolumeTemplates": [build_data_volume("own", &json!({ "pvc": { "name": "root-0", "namespace": "default" } }), "256Mi")] });
    cluster.apply(&build_vm("copy", &copy, &build_volume_refs(&["own"])));
    cluster.wait_for_vm_ready("copy");
    assert_eq!(cluster.run_in_vm("copy", "xargs < /log"), "restart drain crash");
    cluster.run("delete vm/copy");

    // A node that has lost a VM's persisted state does not restart that pod.
    let node = cluster.get_pod_node(&launcher_pod_name("db-0"));
    let [kubelet, supervisor] = ["brood node", "supervisor run"]
        .map(|component| cluster.find_component(&[component, &node]).unwrap());
    cluster.wait_for_restart("db-0", || {
        [&kubelet, &supervisor]
            .into_iter()
            .for_each(|component| component.send_signal(nix::sys::signal::Signal::SIGSTOP).unwrap());
        for entry in std::fs::read_dir(cluster.path().join(format!("nodes/{node}/vms"))).unwrap() {
            std::fs::remove_file(entry.unwrap().path()).unwrap();
        }
        [supervisor, kubelet]
            .into_iter()
            .for_each(|component| component.kill().unwrap());
    });
    assert_eq!(read_log(), "raw:restart drain crash");

    let scale_in_and_out = |preservation: &str| {
        patch_pool(
            json!({ "replicas": 0, "scaleInStrategy": { "proactive": { "statePreservation": preservation } } }),
        );
        cluster.wait("vm/db-0", "delete");
        patch_pool(json!({ "replicas": 1 }));
        cluster.wait_for_pool_ready("db", 1);
    };
    append_log("offline");
    scale_in_and_out("Offline");
    assert_eq!(read_log(), "raw:restart drain crash offline");
    cluster.query_pod_worker(&launcher_pod_name("db-0"), "fill 16");
    let checksum = cluster.query_pod_worker(&launcher_pod_name("db-0"), "check");
    scale_in_and_out("Online");
    assert_eq!(
        cluster.query_pod_worker(&launcher_pod_name("db-0"), "check"),
        checksum
    );
    scale_in_and_out("Disabled");
    cluster.run_in_vm("db-0", "test ! -e /log");
    cluster.run("delete vmpool/db");
    cluster.wait_for_field("vmsnap,pods", ".items[*].metadata.name", "");
}

#[test]
fn vm_hibernates_and_an_evicted_one_moves_with_its_memory() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = start_cluster_with_image(2);
    cluster.apply(&with_clone_start(build_pool(
        &build_vm("cache", &json!({}), &json!({ "evictionStrategy": "LiveMigrate" })),
        &json!({}),
    )));
    cluster.wait_for_pool_ready("cache", 1);
    let pod = launcher_pod_name("cache-0");
    let uid = cluster.get_field("vmi/cache-0", ".metadata.uid");
    cluster.query_pod_worker(&pod, "fill 16");
    let checksum = cluster.query_pod_worker(&pod, "check");
    drain_vm_node(&cluster, "cache-0", || cluster.wait_for_vm_ready("cache-0"));
    assert_eq!(cluster.query_pod_worker(&pod, "check"), checksum);
    cluster.run_cli("hibernate cache-0");
    cluster.wait_for_vm_status("cache-0", "Paused");
    drain_vm_node(&cluster, "cache-0", || {
        wait_until("the VM has a new pod", || {
            cluster.get_field(&format!("pod/{pod}"), ".status.phase") == "Running"
        })
    });
    cluster.wait_for_vm_status("cache-0", "Paused");
    cluster.run_cli("wake cache-0");
    assert_eq!(
        (
            cluster.query_pod_worker(&pod, "check"),
            cluster.get_field("vmi/cache-0", ".metadata.uid")
        ),
        (checksum, uid)
    );

    // A terminating namespace rejects new VMSnapshots, so the deletion must not wait for one.
    cluster.run("create namespace doomed");
    let mut terminating_vm = build_vm(
        "doomed",
        &json!({}),
        &json!({ "evictionStrategy": "LiveMigrate" }),
    );
    terminating_vm["metadata"]["namespace"] = "doomed".into();
    cluster.apply(&terminating_vm);
    cluster.run("wait -n doomed vm/doomed --for=condition=Ready --timeout=200s");
    let evicted =
        json!({ "status": { "conditions": [{ "type": "DisruptionTarget", "status": "True" }] } }).to_string();
    cluster
        .kubectl(&[
            "patch",
            "-n=doomed",
            "pod/virt-launcher-doomed",
            "--subresource=status",
            "-p",
            &evicted,
        ])
        .unwrap();
    cluster.run("delete namespace doomed --timeout=200s");
}

#[test]
fn pvc_is_written_in_place_by_one_vm_at_a_time() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = start_cluster_with_image(1);
    let directory = brood_e2e::create_scratch_dir().unwrap();
    let pvc = |name: &str, source: Value| {
        let shared = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": name });
        let volume = crate::support::merge_objects(
            crate::support::merge_objects(source, &shared),
            &json!({ "capacity": { "storage": "8Mi" } }),
        );
        let pvc = crate::support::merge_objects(
            shared,
            &json!({ "resources": { "requests": { "storage": "8Mi" } } }),
        );
        for (kind, spec) in [("PersistentVolume", volume), ("PersistentVolumeClaim", pvc)] {
            cluster.apply(
                &json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name }, "spec": spec }),
            );
        }
    };
    let start = |name: &str, vm_overrides: &Value, disk: Value| {
        let volumes = json!([{ "name": "root", "containerDisk": { "image": IMAGE } }, crate::support::merge_objects(json!({ "name": "data" }), &disk)]);
        cluster.apply(&build_vm(name, vm_overrides, &json!({ "volumes": volumes })));
    };
    let start_with_pvc = |name: &str, pvc: &str| {
        start(
            name,
            &json!({}),
            json!({ "persistentVolumeClaim": { "claimName": pvc } }),
        )
    };
    let assert_vm_fails = |name: &str, expected_message: &str| {
        wait_until(expected_message, || {
            cluster
                .get_field(&format!("vm/{name}"), ".status.conditions[0].message")
                .contains(expected_message)
        });
        cluster.run(&format!("delete vm/{name}"));
    };
    start_with_pvc("writer", "local");
    cluster.wait_for_vm_status("writer", "ErrorPvcNotFound");
    let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"] }] });
    pvc(
        "local",
        json!({ "local": { "path": directory.path() }, "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } }),
    );
    cluster.wait_for_vm_ready("writer");
    cluster.run_in_vm("writer", "echo -n hello > /dev/vdb");
    start_with_pvc("second", "local");
    assert_vm_fails("second", "another VM is using");
    let unbound_pvc = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": "local", "volumeName": "local", "resources": { "requests": { "storage": "8Mi" } } });
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "thief" }, "spec": unbound_pvc }));
    let annotation = cluster.get_field(
        &format!("pod/{}", launcher_pod_name("writer")),
        r".metadata.annotations.brood\.dev/machine\.v1",
    );
    let mut spec: Value =
        serde_json::from_str(&cluster.get_field(&format!("pod/{}", launcher_pod_name("writer")), ".spec"))
            .unwrap();
    spec = serde_json::from_str(&spec.to_string().replace("\"local\"", "\"thief\"")).unwrap();
    let annotations = json!({ "brood.dev/machine.v1": annotation.replace("\"local\"", "\"thief\"") });
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "thief", "annotations": annotations }, "spec": spec }));
    wait_until("the unbound PVC is rejected", || {
        cluster
            .get_field("pod/thief", ".status.containerStatuses[0].state")
            .contains("the claim thief is not bound")
    });

    ["hibernate writer", "wake writer", "hibernate writer"]
        .into_iter()
        .for_each(|line| drop(cluster.run_cli(line)));
    let file = std::fs::File::options()
        .write(true)
        .open(directory.path().join("disk.img"))
        .unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"behind its back", 512).unwrap();
    cluster.run("delete cocoonhibernations --all");
    wait_until("the wake fails on the modified disk", || {
        cluster
            .get_field("vm/writer", ".status.conditions[0].message")
            .contains("was modified while the VM was hibernated")
    });
    cluster.run_cli("stop writer");
    let disk = std::fs::read(directory.path().join("disk.img")).unwrap();
    assert_eq!((&disk[..5], disk.len()), (&b"hello"[..], 8 << 20));

    let copy = json!({ "dataVolumeTemplates": [build_data_volume("own", &json!({ "pvc": { "name": "local" } }), "16Mi")] });
    start("copy", &copy, json!({ "dataVolume": { "name": "own" } }));
    cluster.wait_for_vm_ready("copy");
    assert_eq!(cluster.run_in_vm("copy", "head -c 5 /dev/vdb"), "hello");

    std::fs::write(
        directory.path().join("disk.img"),
        crate::disks::build_boot_sector(),
    )
    .unwrap();
    let volumes =
        json!([{ "name": "root", "persistentVolumeClaim": { "claimName": "local", "readOnly": true } }]);
    let domain = json!({ "resources": { "requests": { "memory": "64M", "cpu": 1 } } });
    cluster.apply(&build_vm(
        "booter",
        &json!({}),
        &json!({ "volumes": volumes, "domain": domain, "readinessProbe": null }),
    ));
    cluster.wait_for_vm_ready("booter");
    wait_until("the boot sector has run", || {
        cluster
            .run(&format!("logs {}", launcher_pod_name("booter")))
            .contains("booted")
    });
    ["hibernate booter", "wake booter"]
        .into_iter()
        .for_each(|line| drop(cluster.run_cli(line)));
    assert!(
        cluster
            .run_cli("ls")
            .lines()
            .any(|row| row.starts_with("booter") && row.contains("61Mi"))
    );

    let small = directory.path().join("small");
    std::fs::create_dir(&small).unwrap();
    let mut mount = std::process::Command::new("nsenter");
    mount.args([
        "--mount",
        "--target",
        &cluster.find_component(&["supervisor run"]).unwrap().0.to_string(),
    ]);
    brood_e2e::run_with_input(
        mount
            .args(["mount", "-t", "tmpfs", "-o", "size=1m", "none"])
            .arg(&small),
        b"",
    )
    .unwrap();
    pvc("small", json!({ "hostPath": { "path": small } }));
    start_with_pvc("cramped", "small");
    cluster.wait_for_vm_ready("cramped");
    let overfill = "dd if=/dev/urandom of=/dev/vdb bs=1M count=2 conv=fsync 2>/dev/null || echo full";
    assert_eq!(cluster.run_in_vm("cramped", overfill), "full");

    let linked = directory.path().join("linked");
    std::fs::create_dir(&linked).unwrap();
    std::os::unix::fs::symlink("../disk.img", linked.join("disk.img")).unwrap();
    pvc("linked", json!({ "hostPath": { "path": linked } }));
    start_with_pvc("sly", "linked");
    assert_vm_fails("sly", "symbolic link");
    pvc(
        "remote",
        json!({ "csi": { "driver": "disks.example.com", "volumeHandle": "one" } }),
    );
    start_with_pvc("far", "remote");
    assert_vm_fails("far", "CSI (disks.example.com)");
}
