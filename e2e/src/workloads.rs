//! Container and VM workloads for CNI migration tests and benchmarks.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, Kubelet, brood_command, create_scratch_dir, run_with_input, start_kubelets};

pub const PTP_PROVIDER: &str = include_str!("../../examples/cni-provider.yaml");

/// An HTTP server on port 80. On SIGTERM it exits only after requests have stopped, however long kube-proxy
/// takes to remove its endpoint.
const SERVER_SCRIPT: &str = r#"mkdir /www; echo hello >/www/index.html; httpd -f -vv -h /www 2>>/calls &
drain() { while sleep 1.5; grep -q url /calls; do : >/calls; done; exit; }; trap ': >/calls; drain' TERM; wait"#;

/// Three kubelets and one VM node, each with a CNI agent. The Service `web` has three replicas and a
/// PodDisruptionBudget, the DaemonSet `sidekick` uses the pod network, and the VM `agent-0` is running.
pub struct Workloads {
    pub kubelets: Vec<Kubelet>,
    pub service: String,
}

impl Workloads {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let apply = |object: Value| {
            run_with_input(
                &mut cluster.kubectl_command(&["apply", "-f", "-"]),
                object.to_string().as_bytes(),
            )
        };
        let agent =
            json!({ "image": "brood.local/busybox", "resources": { "limits": { "memory": "256Mi" } } });
        let set = json!({ "agent": agent, "snapshotPolicy": "never" });
        apply(build_object(
            "cocoonset.cocoonstack.io/v1",
            "CocoonSet",
            "agent",
            &set,
        ))?;

        let layout = create_scratch_dir()?;
        let kubelets = std::thread::scope(|scope| {
            let image = scope.spawn(|| {
                run_with_input(brood_command().args(["cni", "image"]).arg(layout.path()), b"")?;
                cluster.push_layout(layout.path(), "brood")
            });
            let kubelets = start_kubelets(cluster, 3)?;
            image
                .join()
                .ok()
                .context("building the image panicked")?
                .map(|()| kubelets)
        })?;
        run_with_input(
            &mut Self::cni_command(
                cluster,
                "install --image brood.local/brood --probe-image brood.local/busybox",
            ),
            b"",
        )?;

        let mut web = build_workload_spec("web", SERVER_SCRIPT);
        web["replicas"] = 3.into();
        web["template"]["spec"]["containers"][0]["readinessProbe"] =
            json!({ "tcpSocket": { "port": 80 }, "periodSeconds": 1 });
        apply(build_object("apps/v1", "Deployment", "web", &web))?;
        apply(build_object(
            "apps/v1",
            "DaemonSet",
            "sidekick",
            &build_workload_spec("sidekick", "trap exit TERM; sleep 1d & wait"),
        ))?;
        apply(build_object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            &json!({ "selector": web["selector"], "minAvailable": 2 }),
        ))?;
        apply(build_object(
            "v1",
            "Service",
            "web",
            &json!({ "selector": { "app": "web" }, "ports": [{ "port": 80 }] }),
        ))?;
        for (namespace, resource) in [
            ("default", "deploy/web"),
            ("default", "ds/sidekick"),
            ("brood-system", "ds/brood-cni-agent"),
        ] {
            cluster.kubectl(&["rollout", "status", "-n", namespace, resource, "--timeout=120s"])?;
        }
        cluster.kubectl(&["wait", "cs/agent", "--for=condition=Ready", "--timeout=120s"])?;
        cluster.kubectl(&[
            "wait",
            "nodenetworks",
            "--all",
            "--for=jsonpath={.status.uplink.name}",
            "--timeout=60s",
        ])?;
        Ok(Self {
            kubelets,
            service: cluster.kubectl(&["get", "service/web", "-o", "jsonpath={.spec.clusterIP}"])?,
        })
    }

    /// Runs `script` on the VM node. Its first two arguments are the CNI configuration and IPAM lease
    /// directories.
    pub fn run_on_vm_node(cluster: &Cluster, script: &str, extra_args: &[&str]) -> Result<String> {
        let node = cluster.find_component(&["supervisor run"])?.0.to_string();
        let mut shell = Command::new("nsenter");
        shell.args([
            "--target", &node, "--net", "--mount", "--pid", "sh", "-c", script, "sh",
        ]);
        run_with_input(
            shell
                .args(["/run/brood/cluster/node-1-cni", "/run/brood/cluster/node-1-ipam"])
                .args(extra_args),
            b"",
        )
    }

    /// Runs `script` on every node with the same arguments as `run_on_vm_node`. The VM node's output is last.
    pub fn run_on_all_nodes(&self, cluster: &Cluster, script: &str) -> Result<Vec<String>> {
        let arguments = ["-c", script, "sh", "/etc/cni/net.d", "/var/lib/cni/networks"];
        let workers = self
            .kubelets
            .iter()
            .map(|node| run_with_input(node.command("sh")?.args(arguments), b""));
        workers
            .chain([Self::run_on_vm_node(cluster, script, &[])])
            .collect()
    }

    /// Returns a `brood cni` command with the space-separated arguments in `line`.
    pub fn cni_command(cluster: &Cluster, line: &str) -> Command {
        let mut command = brood_command();
        command
            .arg("cni")
            .args(line.split(' '))
            .env("KUBECONFIG", cluster.path().join("kubeconfig"));
        command
    }
}

pub fn build_object(version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// Builds the spec of a Deployment or DaemonSet that runs a shell script.
pub fn build_workload_spec(name: &str, script: &str) -> Value {
    let container = json!({ "name": name, "image": "brood.local/busybox", "imagePullPolicy": "IfNotPresent", "command": ["sh", "-c", script] });
    let labels = json!({ "app": name });
    json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } } })
}
