//! Tests of the KubeVirt-compatible resource types.

mod cloud_init;
mod corpus;
mod machines;
mod pools;
mod storage;

use std::process::Command;

use brood_e2e::{create_scratch_dir, run_with_input, worker::NATIVE};
use serde_json::{Value, json};

use crate::support::{TestCluster, builtin_image_dir, merge_objects, wait_until};

/// An image that listens on ports 22 and 7000, and contains the kernel modules that are not loaded at boot.
const IMAGE: &str = "brood.local/server";

const BUILD_IMAGE_SCRIPT: &str = r#"
tar --zstd -xf "$0"
mkdir modules
index=0
for module in fuse virtiofs cdrom isofs scsi_common scsi_mod virtio_scsi sr_mod; do
  cp "$(find "$1" -name $module.ko)" modules/$((index += 1))
done
printf '#!/bin/sh\nnc -ll -p 22 -e true & exec /worker\n' > serve
chmod 755 . serve worker"#;

fn start_cluster_with_image(nodes: u8) -> TestCluster {
    let cluster = TestCluster::pooled(nodes);
    let root = create_scratch_dir().unwrap();
    let layout = brood_registry::Layout(builtin_image_dir("busybox"));
    let layer = layout
        .get_blob_path(&layout.read_manifest().unwrap().0.layers[0].digest)
        .unwrap();
    let modules = brood_cluster::Home::from_env()
        .assets_dir()
        .join("kernel/lib/modules");
    std::fs::write(root.path().join("worker"), NATIVE.program).unwrap();
    run_with_input(
        Command::new("sh")
            .args(["-ec", BUILD_IMAGE_SCRIPT])
            .args([layer, modules])
            .current_dir(root.path()),
        b"",
    )
    .unwrap();
    cluster.push_tree(root.path(), "/serve", "server").unwrap();
    cluster
}

/// Builds a VirtualMachineInstance spec, with `overrides` applied as a JSON merge patch.
fn build_instance_spec(overrides: &Value) -> Value {
    let mut spec = json!({
        "domain": { "devices": {}, "resources": { "requests": { "memory": "192Mi", "cpu": "100m" } } },
        "volumes": [{ "name": "root", "containerDisk": { "image": IMAGE } }],
        "readinessProbe": { "tcpSocket": { "port": 7000 }, "periodSeconds": 1 },
    });
    json_patch::merge(&mut spec, overrides);
    spec
}

/// Builds a VirtualMachine. `vm_overrides` extends its spec, and `overrides` extends its instance's spec.
fn build_vm(name: &str, vm_overrides: &Value, overrides: &Value) -> Value {
    let spec = json!({ "runStrategy": "Always", "template": { "metadata": { "labels": { "app": name } }, "spec": build_instance_spec(overrides) } });
    json!({ "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": { "name": name }, "spec": merge_objects(spec, vm_overrides) })
}

/// Builds a pool that uses `vm` as its template and has the same name.
fn build_pool(vm: &Value, overrides: &Value) -> Value {
    let labels = json!({ "app": vm["metadata"]["name"] });
    let template = json!({ "metadata": { "labels": labels }, "spec": vm["spec"] });
    let spec = merge_objects(
        json!({ "selector": { "matchLabels": labels }, "virtualMachineTemplate": template }),
        overrides,
    );
    json!({ "apiVersion": "pool.kubevirt.io/v1beta1", "kind": "VirtualMachinePool", "metadata": vm["metadata"], "spec": spec })
}

fn with_clone_start(mut object: Value) -> Value {
    object["metadata"]["annotations"] = json!({ "brood.dev/start": "clone" });
    object
}

fn launcher_pod_name(vm: &str) -> String {
    format!("virt-launcher-{vm}")
}

impl TestCluster {
    fn get_field(&self, resource: &str, path: &str) -> String {
        self.kubectl(&["get", resource, "-o", &format!("jsonpath={{{path}}}")])
            .unwrap_or_default()
    }

    #[track_caller]
    fn merge_patch(&self, resource: &str, patch: &Value) {
        self.kubectl(&["patch", resource, "--type=merge", "-p", &patch.to_string()])
            .unwrap();
    }

    #[track_caller]
    fn wait_for_field(&self, resource: &str, path: &str, value: &str) {
        wait_until(&format!("{path} of {resource} is {value:?}"), || {
            self.get_field(resource, path) == value
        });
    }

    #[track_caller]
    fn wait_for_vm_status(&self, vm: &str, status: &str) {
        self.wait_for_field(&format!("vm/{vm}"), ".status.printableStatus", status);
    }

    #[track_caller]
    fn wait_for_vm_ready(&self, vm: &str) {
        self.wait(&format!("vm/{vm}"), "create");
        self.wait(&format!("vm/{vm}"), "condition=Ready");
    }

    /// Waits until the pool has observed its spec and has `count` VMs that are ready and up to date.
    #[track_caller]
    fn wait_for_pool_ready(&self, pool: &str, count: u32) {
        let pool = format!("vmpool/{pool}");
        let fields = "{.status.observedGeneration} {.status.replicas} {.status.readyReplicas} {.status.updatedReplicas}";
        let expected = format!(
            "{} {count} {count} {count}",
            self.get_field(&pool, ".metadata.generation")
        );
        let watch = self.watch_command(&pool, &format!("jsonpath={fields}{{\"\\n\"}}"), 400);
        assert!(
            crate::support::InteractiveProcess::start(watch).read_until(&expected),
            "{}",
            self.run("get vm,vmi -o yaml")
        );
    }

    /// Calls `change` and waits until `object` has a new UID. `kubectl wait --for=delete` can confuse the new
    /// object with the old one.
    #[track_caller]
    fn wait_for_replacement(&self, object: &str, change: impl FnOnce()) {
        let uid = || self.get_field(object, ".metadata.uid");
        let before = uid();
        change();
        wait_until(&format!("there is another {object}"), || {
            ![before.clone(), String::new()].contains(&uid())
        });
    }

    /// Calls `change` and waits until a new instance is ready.
    #[track_caller]
    fn wait_for_restart(&self, vm: &str, change: impl FnOnce()) {
        let instance = format!("vmi/{vm}");
        self.wait_for_replacement(&instance, change);
        self.wait(&instance, "condition=Ready");
        self.wait_for_vm_ready(vm);
    }

    #[track_caller]
    fn run_in_vm(&self, vm: &str, script: &str) -> String {
        self.run_shell(&launcher_pod_name(vm), script)
    }

    #[track_caller]
    fn assert_rejected(&self, object: &Value, expected_message: &str) {
        let rejection = self.try_apply(object).unwrap_err().to_string();
        assert!(
            rejection.contains(expected_message),
            "{expected_message}: {rejection}"
        );
    }
}
