//! Tests of run strategies, devices and network bindings.

use serde_json::{Value, json};

use super::{
    IMAGE, build_instance_spec, build_vm, launcher_pod_name, start_cluster_with_image, with_clone_start,
};
use crate::{
    support::wait_until,
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn run_strategies_handle_each_termination_reason() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = start_cluster_with_image(1);
    let set_strategy =
        |set_strategy| cluster.merge_patch("vm/one", &json!({ "spec": { "runStrategy": set_strategy } }));
    let run_detached =
        |command: &str| drop(cluster.run_in_vm("one", &format!("(sleep 0.2; {command}) >/dev/null 2>&1 &")));
    let liveness_probe = json!({ "livenessProbe": { "exec": { "command": ["test", "!", "-e", "/sick"] }, "periodSeconds": 1, "failureThreshold": 1 } });
    cluster.apply(&with_clone_start(build_vm(
        "one",
        &json!({ "runStrategy": "Manual" }),
        &liveness_probe,
    )));
    cluster.wait_for_vm_status("one", "Stopped");
    cluster.run_cli("start one");
    cluster.wait_for_vm_ready("one");
    let status = cluster.get("vmi/one")["status"].take();
    let address = cluster.get_pod_ip(&launcher_pod_name("one"));
    assert_eq!(
        [
            &status["phase"],
            &status["nodeName"],
            &status["interfaces"][0]["ipAddress"]
        ],
        ["Running", "node-1", &address]
    );
    assert!(cluster.run("get vmi").contains(&address));
    assert!(cluster.run("get vm").contains("Running"));
    cluster.run_cli("stop one");
    assert_eq!(cluster.run("get vmi,pods -o name"), "");

    set_strategy("Always");
    cluster.wait_for_vm_ready("one");
    cluster.run_in_vm("one", "touch /scratch");
    cluster.wait_for_restart("one", || drop(cluster.run("delete vmi/one --wait=false")));
    cluster.run_in_vm("one", "test ! -e /scratch");
    cluster.wait_for_restart("one", || run_detached("poweroff -f"));

    // A guest reboot does not terminate the instance.
    let uid = cluster.get_field("vmi/one", ".metadata.uid");
    run_detached("touch /scratch; sync; reboot -f");
    cluster.wait_for_field(
        &format!("pod/{}", launcher_pod_name("one")),
        ".status.containerStatuses[0].restartCount",
        "1",
    );
    cluster.run_in_vm("one", "test -e /scratch");
    assert_eq!(cluster.get_field("vmi/one", ".metadata.uid"), uid);

    set_strategy("RerunOnFailure");
    cluster.wait_for_restart("one", || run_detached("touch /sick"));
    run_detached("poweroff -f");
    cluster.wait_for_vm_status("one", "Stopped");
    assert_eq!(cluster.get_field("vmi/one", ".status.phase"), "Succeeded");
    set_strategy("Once");
    cluster.wait_for_restart("one", || drop(cluster.run_cli("start one")));
    cluster.run(&format!("delete pod/{}", launcher_pod_name("one")));
    cluster.wait_for_vm_status("one", "Stopped");
    assert_eq!(cluster.get_field("vmi/one", ".status.phase"), "Failed");
    set_strategy("WaitAsReceiver");
    cluster.wait_for_vm_status("one", "WaitingForReceiver");
    cluster.merge_patch(
        "vm/one",
        &json!({ "spec": { "runStrategy": null, "running": true } }),
    );
    cluster.wait_for_vm_ready("one");
    cluster.run_cli("stop one");
    assert_eq!(cluster.get_field("vm/one", ".spec.running"), "false");

    cluster.apply(&build_vm(
        "tiny",
        &json!({}),
        &json!({ "domain": { "memory": { "guest": "1Mi" } } }),
    ));
    cluster.wait_for_field("vm/tiny", ".status.startFailure.consecutiveFailCount", "2");
    cluster.wait_for_event("tiny", "InvalidVM", "at least 16Mi");
    cluster.apply(&build_vm(
        "nowhere",
        &json!({}),
        &json!({ "nodeSelector": { "disk": "ssd" } }),
    ));
    cluster.wait_for_vm_status("nowhere", "ErrorUnschedulable");
}

#[test]
fn guest_devices_and_addresses_match_spec() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = start_cluster_with_image(1);
    cluster.run("create configmap settings --from-literal=Long-Name.conf=one");
    cluster.run("create secret generic key --from-literal=key=secret");
    cluster.run("create serviceaccount robot");
    cluster.run("create priorityclass high --value=9");
    let devices = json!({
        "disks": [
            { "name": "root" },
            { "name": "key", "serial": "KEY" },
            { "name": "spare", "disk": { "readonly": true } },
            { "name": "tools", "cdrom": { "bus": "scsi" } },
            { "name": "sata", "disk": { "bus": "sata" } },
            { "name": "usb", "disk": { "bus": "usb" } },
        ],
        "filesystems": [{ "name": "settings", "virtiofs": {} }, { "name": "account", "virtiofs": {} }],
        "rng": {},
    });
    let empty = |name| json!({ "name": name, "emptyDisk": { "capacity": "2Gi" } });
    let volumes = json!([
        { "name": "root", "containerDisk": { "image": IMAGE } },
        { "name": "key", "secret": { "secretName": "key" } },
        { "name": "tools", "configMap": { "name": "settings", "volumeLabel": "TOOLS" } },
        { "name": "settings", "configMap": { "name": "settings" } },
        { "name": "account", "serviceAccount": { "serviceAccountName": "robot" } },
        empty("spare"), empty("sata"), empty("usb"),
    ]);
    let domain = json!({ "devices": devices, "cpu": { "sockets": 1, "cores": 2 }, "memory": { "guest": "320Mi" }, "firmware": { "serial": "a,b=c" } });
    cluster.apply(&build_vm(
        "full",
        &json!({}),
        &json!({ "domain": domain, "volumes": volumes, "priorityClassName": "high" }),
    ));
    let interface = json!({ "name": "default", "masquerade": {}, "ports": [{ "port": 7000 }], "macAddress": "de:ad:00:00:be:af" });
    let domain = json!({ "devices": { "interfaces": [interface] }, "firmware": { "bootloader": { "efi": { "secureBoot": false } } } });
    let spec =
        build_instance_spec(&json!({ "domain": domain, "networks": [{ "name": "default", "pod": {} }] }));
    cluster.apply(&json!({ "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": { "name": "bare" }, "spec": spec }));
    cluster.wait_for_vm_ready("full");
    let run_in_guest = |script: &str| cluster.run_in_vm("full", script);
    run_in_guest(
        "for module in /modules/*; do insmod $module; done; mkdir /a /b /c /d; mount -t virtiofs settings /a; mount -t virtiofs account /b; mount -r -t iso9660 /dev/vdb /c",
    );
    let mount = "mountpoint -q /d || mount -r -t iso9660 LABEL=TOOLS /d 2>&1 || dmesg | tail -n 5";
    wait_until("the drive is found", || {
        let error = run_in_guest(mount);
        eprintln!("{error}");
        error.is_empty()
    });
    assert_eq!(
        run_in_guest(
            "cat /a/Long-Name.conf /b/namespace /c/key /d/Long-Name.conf; touch /a/new 2>&1 | grep -o Read-only"
        ),
        "onedefaultsecretoneRead-only"
    );
    assert_eq!(
        run_in_guest(
            "cat /sys/block/vdb/serial /sys/block/vdc/ro /sys/block/vdc/size /sys/class/dmi/id/product_serial"
        ),
        "KEY1\n4194304\na,b=c"
    );
    assert_eq!(
        run_in_guest("grep -c 'cpu cores.*2' /proc/cpuinfo; free -m | awk '/Mem/ { print ($2 > 256) }'"),
        "2\n1"
    );
    // These are the PCI IDs of Intel's AHCI controller, the xHCI controller and virtio-rng.
    assert_eq!(
        run_in_guest("cat /sys/bus/pci/devices/*/device | grep -c -e 2922 -e 000d -e 1005"),
        "3"
    );
    let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": { "token": run_in_guest("cat /b/token") } });
    let user = brood_e2e::run_with_input(
        &mut cluster.kubectl_command(&["create", "-f", "-", "-o", "jsonpath={.status.user.username}"]),
        review.to_string().as_bytes(),
    );
    assert_eq!(user.unwrap(), "system:serviceaccount:default:robot");
    cluster.merge_patch(
        "configmap/settings",
        &json!({ "data": { "Long-Name.conf": "two" } }),
    );
    wait_until("the share reflects its ConfigMap", || {
        run_in_guest("cat /a/Long-Name.conf") == "two"
    });
    assert_eq!(
        cluster.get_field(&format!("pod/{}", launcher_pod_name("full")), ".spec.priority"),
        "9"
    );
    assert!(
        cluster
            .try_cli("hibernate full")
            .unwrap_err()
            .to_string()
            .contains("filesystem settings uses virtiofs")
    );

    cluster.wait("vmi/bare", "condition=Ready");
    assert_eq!(
        ["full", "bare"].map(|vm| cluster.run_in_vm(vm, "ls /sys/firmware | grep -c efi; true")),
        ["0", "1"]
    );
    let get_addresses = |vm| {
        cluster.run_in_vm(
            vm,
            "ip -4 -o address show eth0 | awk -F '[ /]+' '{ print $4 }'; cat /sys/class/net/eth0/address",
        )
    };
    let [full, standalone] = ["full", "bare"].map(|vm| cluster.get_pod_ip(&launcher_pod_name(vm)));
    let mac = cluster.get_field("vmi/full", ".status.interfaces[0].mac");
    assert_eq!(
        [get_addresses("full"), get_addresses("bare")],
        [format!("{full}\n{mac}"), "192.0.0.2\nde:ad:00:00:be:af".into()]
    );
    let probe_ports = |from, to: &str| {
        cluster.run_in_vm(
            from,
            &format!("echo ping | nc -w 2 {to} 7000; nc -w 2 {to} 22 </dev/null && echo open; true"),
        )
    };
    assert_eq!(
        [probe_ports("full", &standalone), probe_ports("bare", &full)],
        ["bare", "full\nopen"]
    );
    cluster.run("label vmi/bare tier=front");
    cluster.wait_for_field(
        &format!("pod/{}", launcher_pod_name("bare")),
        ".metadata.labels.tier",
        "front",
    );

    // The guest keeps its old address, and is reachable at its pod's new address.
    cluster.run(&format!(
        "annotate pod/{} brood.dev/rewire=1",
        launcher_pod_name("full")
    ));
    cluster.wait(
        &format!("pod/{}", launcher_pod_name("full")),
        "condition=brood.dev/rewired",
    );
    let moved = cluster.get_pod_ip(&launcher_pod_name("full"));
    assert_eq!(
        (probe_ports("bare", &moved), get_addresses("full")),
        ("full\nopen".into(), format!("{full}\n{mac}"))
    );
    assert_ne!(moved, full);

    cluster.wait_for_restart("full", || drop(cluster.run_cli("restart full")));
    assert_eq!(
        get_addresses("full"),
        format!("{}\n{mac}", cluster.get_pod_ip(&launcher_pod_name("full")))
    );
    // A VM that cannot be hibernated does not block `brood down`.
    run_in_guest("touch /kept");
    cluster.run_brood(&["down"]).unwrap();
    cluster.run_brood(&["up", "--no-egress"]).unwrap();
    wait_until("the VM has booted from its disks", || {
        cluster
            .kubectl(&["exec", &launcher_pod_name("full"), "--", "test", "-e", "/kept"])
            .is_ok()
    });

    let build_vm_with = |overrides: Value| build_vm("bad", &json!({}), &overrides);
    let devices = |devices| build_vm_with(json!({ "domain": { "devices": devices } }));
    for (object, expected_message) in [
        (
            devices(json!({ "gpus": [{ "name": "gpu", "deviceName": "example.com/gpu" }] })),
            "gpus is not supported",
        ),
        (
            devices(json!({ "interfaces": [{ "name": "fast", "sriov": {} }] })),
            "sriov is not supported",
        ),
        (
            devices(json!({ "disks": [{ "name": "absent" }] })),
            "needs a volume of its name",
        ),
        (
            with_clone_start(devices(
                json!({ "interfaces": [{ "name": "default", "bridge": {} }] }),
            )),
            "cannot start as a clone",
        ),
        (
            with_clone_start(build_vm_with(
                json!({ "volumes": [{ "name": "root", "dataVolume": { "name": "one" } }] }),
            )),
            "use dataVolumeTemplates",
        ),
        (
            build_vm_with(json!({ "domain": { "firmware": { "bootloader": { "efi": {} } } } })),
            "secureBoot",
        ),
        (
            build_vm_with(json!({ "domain": { "resources": { "limits": { "example.com/gpu": 1 } } } })),
            "other than cpu and memory",
        ),
        (
            build_vm_with(
                json!({ "volumes": [{ "name": "root", "hostDisk": { "path": "/etc", "type": "Disk" } }] }),
            ),
            "hostDisk is not supported",
        ),
        (
            build_vm("bad", &json!({ "running": true }), &json!({})),
            "one of running and runStrategy",
        ),
    ] {
        cluster.assert_rejected(&object, expected_message);
    }
    let annotated = cluster.kubectl(&["annotate", "vm/full", "brood.dev/start=clone"]);
    assert!(
        annotated
            .unwrap_err()
            .to_string()
            .contains("cannot start as a clone")
    );
    assert!(
        cluster
            .kubectl(&[
                "patch",
                "vmi/bare",
                "--type=merge",
                "-p",
                r#"{"spec":{"hostname":"other"}}"#
            ])
            .is_err()
    );
}
