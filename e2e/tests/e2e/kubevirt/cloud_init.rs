//! Tests of a cloud image that has its own boot loader, kernel and cloud-init.

use std::{collections::BTreeSet, process::Command};

use serde_json::json;

use super::{build_pool, build_vm, launcher_pod_name, with_clone_start};
use crate::{
    disks::{SERVER, start_file_server},
    support::{InteractiveProcess, TestCluster, builtin_image_dir, merge_objects},
    timeout::{LONG_TIMEOUT, TestTimeout},
};

#[test]
fn clones_run_cloud_init_once_and_get_unique_host_keys() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let data = "--from-literal=userdata=\u{feff}#cloud-config\r\nruncmd: ['sleep 3; cat /proc/sys/kernel/random/uuid >> /made']\r\n";
    let network = "--from-literal=networkdata={version: 2, ethernets: {enp0s3: {dhcp4: true, addresses: [172.31.9.9/32]}}}";
    cluster
        .kubectl(&["create", "secret", "generic", "init", data, network])
        .unwrap();
    let volumes = json!([
        { "name": "root", "containerDisk": { "image": "brood.local/debian-disk" } },
        { "name": "init", "cloudInitNoCloud": { "secretRef": { "name": "init" } } },
    ]);
    let disks = json!([{ "name": "root" }, { "name": "init", "cdrom": { "bus": "sata" } }]);
    let domain = json!({ "memory": { "guest": "512Mi" }, "devices": { "disks": disks } });
    let spec = json!({ "volumes": volumes, "readinessProbe": null, "terminationGracePeriodSeconds": 0, "domain": domain });
    cluster.apply(&with_clone_start(build_pool(
        &build_vm("ssh", &json!({}), &spec),
        &json!({ "replicas": 2 }),
    )));
    cluster.wait_for_pool_ready("ssh", 2);
    let count_distinct = |script: &str| {
        BTreeSet::from_iter((0..2).map(|index| cluster.run_in_vm(&format!("ssh-{index}"), script))).len()
    };
    for identity_script in [
        "cut -d ' ' -f 2 /etc/ssh/ssh_host_ed25519_key.pub",
        "hostname",
        "cat /etc/machine-id",
        "cat /sys/class/dmi/id/product_uuid",
    ] {
        assert_eq!(count_distinct(identity_script), 2, "{identity_script}");
    }
    assert_eq!(count_distinct("cat /made"), 1);
    assert!(cluster.run_in_vm("ssh-1", "ip -4 address").contains("172.31.9.9"));
    cluster.run_in_vm("ssh-0", "ssh-keyscan -T 60 -t ed25519 localhost 2>/dev/null | grep -F $(cut -d ' ' -f 2 /etc/ssh/ssh_host_ed25519_key.pub)");
}

#[test]
fn http_disk_boots_with_config_drive_and_shuts_down_by_acpi() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let directory = brood_e2e::create_scratch_dir().unwrap();
    let layout = brood_registry::Layout(builtin_image_dir("debian-disk"));
    let layer = layout
        .get_blob_path(&layout.read_manifest().unwrap().0.layers[0].digest)
        .unwrap();
    brood_e2e::run_with_input(
        Command::new("tar")
            .args(["--zstd", "-xf"])
            .arg(layer)
            .current_dir(directory.path()),
        b"",
    )
    .unwrap();
    let _server = start_file_server(&cluster, directory.path());
    let source = json!({ "http": { "url": format!("http://{SERVER}/disk/disk.img") } });
    let vm_overrides =
        json!({ "dataVolumeTemplates": [{ "metadata": { "name": "root" }, "spec": { "source": source } }] });
    let volumes = json!([
        { "name": "spare", "emptyDisk": { "capacity": "1Gi" } },
        { "name": "root", "dataVolume": { "name": "root" } },
        // The user data decodes to `#cloud-config` and `hostname: chosen`.
        { "name": "init", "cloudInitConfigDrive": { "userDataBase64": "I2Nsb3VkLWNvbmZpZwpob3N0bmFtZTogY2hvc2VuCg==" } },
    ]);
    let disks = json!([{ "name": "spare" }, { "name": "root", "bootOrder": 1, "disk": { "bus": "sata" } }]);
    let domain = json!({ "memory": { "guest": "512Mi" }, "devices": { "disks": disks, "interfaces": [{ "name": "default", "bridge": {}, "model": "e1000e" }] } });
    let probe = json!({ "tcpSocket": null, "guestAgentPing": {} });
    let dns_settings = json!({ "dnsPolicy": "None", "dnsConfig": { "nameservers": ["198.51.100.53"] } });
    let spec = json!({ "volumes": volumes, "domain": domain, "readinessProbe": probe, "terminationGracePeriodSeconds": 100 });
    cluster.apply(&build_vm(
        "pet",
        &vm_overrides,
        &merge_objects(spec, &dns_settings),
    ));
    cluster.run("wait vm/pet --for=condition=Ready --timeout=400s");
    let inspect_script = "hostname; ip -4 -o address show scope global | awk -F '[ /]+' '{ print $4 }'; findmnt -n -o SOURCE /; grep -c /etc/host /proc/mounts";
    let inspect_script = format!("{inspect_script}; curl -s -o /dev/null -w %{{http_code}} {SERVER}");
    assert_eq!(
        cluster.run_in_vm("pet", &inspect_script),
        format!(
            "chosen\n{}\n/dev/sda2\n0\n200",
            cluster.get_pod_ip(&launcher_pod_name("pet"))
        )
    );
    assert_eq!(
        cluster.run_in_vm("pet", "grep ^nameserver /etc/resolv.conf"),
        "nameserver 198.51.100.53"
    );
    let mut console =
        InteractiveProcess::start(cluster.kubectl_command(&["logs", "-f", &launcher_pod_name("pet")]));
    console.read_line();
    cluster.run_cli("stop pet");
    assert!(console.read_until("Power down"));
    assert!(
        cluster
            .get_field("vmsnap", ".items[*].spec.purpose")
            .contains("Disks")
    );
}
