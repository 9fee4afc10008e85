//! A cluster with kubectl and CLI helpers for tests.

use std::{io::BufRead, ops::Deref, path::PathBuf, process::Command, sync::Arc};

use brood_e2e::{Cluster, run_with_input, worker::NATIVE};
use serde_json::{Value, json};

use super::{InteractiveProcess, block_on, build_set, list_files, pool, wait_until};

const WAIT_TIMEOUT_FLAG: &str = "--timeout=120s";

pub struct TestCluster {
    cluster: Arc<Cluster>,
    /// The node count, if the cluster returns to the pool.
    pool_key: Option<u8>,
}

impl Drop for TestCluster {
    /// The cluster of a failed test is destroyed, which prints its logs.
    fn drop(&mut self) {
        if let Some(node_count) = self.pool_key.filter(|_| !std::thread::panicking()) {
            pool::reset_cluster(self, node_count);
            pool::release_cluster(node_count, self.cluster.clone());
        }
    }
}

impl Deref for TestCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl TestCluster {
    /// Creates the directory of a dedicated cluster without starting it.
    pub fn new() -> Self {
        Self::from_cluster(Cluster::new().unwrap())
    }

    /// Starts a dedicated cluster.
    pub fn up(node_count: u8) -> Self {
        Self::from_cluster(Cluster::up(node_count).unwrap())
    }

    /// Takes a cluster from the pool for this test's exclusive use, or starts one.
    ///
    /// It has no workloads, but keeps the images and booted templates of earlier tests. A test that asserts on
    /// those, or that changes what [`pool::reset_cluster`] does not restore, must use [`Self::up`].
    pub fn pooled(node_count: u8) -> Self {
        let cluster =
            pool::acquire_cluster(node_count).unwrap_or_else(|| Self::up(node_count).cluster.clone());
        Self {
            cluster,
            pool_key: Some(node_count),
        }
    }

    fn from_cluster(cluster: Cluster) -> Self {
        crate::timeout::destroy_on_abort(cluster.path());
        Self {
            cluster: Arc::new(cluster),
            pool_key: None,
        }
    }

    /// Returns how many VM operations of one kind the first node's supervisor has completed, from its metrics.
    pub fn count_operations(&self, operation: &str) -> u64 {
        let supervisor = self.supervisor_client("node-1").unwrap();
        let metrics = block_on(supervisor.get_metrics()).unwrap();
        let series = format!("brood_vm_operation_duration_seconds_count{{operation=\"{operation}\"}} ");
        // A series does not exist until its first observation.
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&series))
            .map_or(0, |count| count.parse().unwrap())
    }

    /// Runs kubectl with the space-separated arguments in `line`.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.kubectl(&line.split(' ').collect::<Vec<_>>()).unwrap()
    }

    pub fn try_apply(&self, object: &Value) -> anyhow::Result<String> {
        run_with_input(
            &mut self.kubectl_command(&["apply", "-f", "-"]),
            object.to_string().as_bytes(),
        )
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.try_apply(object).unwrap();
    }

    #[track_caller]
    pub fn get(&self, resource: &str) -> Value {
        serde_json::from_str(&self.run(&format!("get {resource} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn patch_set(&self, set: &str, spec: &Value) {
        self.kubectl(&[
            "patch",
            "cs",
            set,
            "--type=merge",
            "-p",
            &json!({ "spec": spec }).to_string(),
        ])
        .unwrap();
    }

    #[track_caller]
    pub fn wait(&self, resource: &str, condition: &str) {
        self.run(&format!("wait {resource} --for={condition} {WAIT_TIMEOUT_FLAG}"));
    }

    #[track_caller]
    pub fn wait_for_set_ready(&self, set: &str) {
        self.wait(&format!("cs/{set}"), "condition=Ready");
    }

    #[track_caller]
    pub fn wait_for_set_phase(&self, set: &str, phase: &str) {
        self.wait(
            &format!("cs/{set}"),
            &format!("jsonpath={{.status.phase}}={phase}"),
        );
    }

    #[track_caller]
    pub fn scale(&self, set: &str, replicas: u32) {
        self.run(&format!("scale cs/{set} --replicas={replicas}"));
        self.wait_for_set_ready(set);
    }

    #[track_caller]
    pub fn suspend(&self, set: &str) {
        self.patch_set(set, &json!({ "suspend": true }));
        self.wait_for_set_phase(set, "Suspended");
    }

    #[track_caller]
    pub fn wake(&self, set: &str) {
        self.patch_set(set, &json!({ "suspend": false }));
        self.wait_for_set_ready(set);
    }

    #[track_caller]
    pub fn run_shell(&self, pod: &str, script: &str) -> String {
        self.kubectl(&["exec", pod, "--", "sh", "-c", script]).unwrap()
    }

    pub fn get_pod_ip(&self, pod: &str) -> String {
        self.run(&format!("get pod {pod} -o jsonpath={{.status.podIP}}"))
    }

    pub fn get_pod_node(&self, pod: &str) -> String {
        self.run(&format!("get pod {pod} -o jsonpath={{.spec.nodeName}}"))
    }

    pub fn set_registry_blocked(&self, is_blocked: bool) {
        let block_rule = "table ip outage { chain input { type filter hook input priority 0; tcp dport 5000 reject with tcp reset; }; }";
        self.run_in_network(|| {
            run_with_input(
                Command::new("nft").arg(if is_blocked {
                    block_rule
                } else {
                    "delete table ip outage"
                }),
                b"",
            )
        })
        .unwrap();
    }

    pub fn get_pod_uid(&self, pod: &str) -> String {
        self.run(&format!("get pod {pod} -o jsonpath={{.metadata.uid}}"))
    }

    /// Returns a `brood` command that uses this cluster's kubeconfig.
    pub fn cli_command(&self, arguments: &[&str]) -> Command {
        let mut command = brood_e2e::brood_command();
        command
            .args(arguments)
            .env("KUBECONFIG", self.path().join("kubeconfig"));
        command
    }

    /// Runs `brood` with the space-separated arguments in `line`.
    pub fn try_cli(&self, line: &str) -> anyhow::Result<String> {
        run_with_input(&mut self.cli_command(&Vec::from_iter(line.split(' '))), b"")
    }

    #[track_caller]
    pub fn run_cli(&self, line: &str) -> String {
        self.try_cli(line).unwrap()
    }

    /// Waits until the pod's Ready condition equals `is_ready` and its message contains `expected_message`.
    #[track_caller]
    pub fn wait_for_readiness(&self, pod: &str, is_ready: bool, expected_message: &str) {
        let format = r#"jsonpath={.status.conditions[?(@.type=="Ready")]['status','message']}{"\n"}"#;
        let mut updates = InteractiveProcess::start(self.watch_command(&format!("pod/{pod}"), format, 150));
        let mut history = Vec::new();
        let found = (&mut updates.1).lines().map(Result::unwrap).any(|status| {
            history.push(status.clone());
            status.starts_with(if is_ready { "True" } else { "False" }) && status.contains(expected_message)
        });
        assert!(
            found,
            "{pod} never had Ready={is_ready} with {expected_message:?}: {history:?}"
        );
    }

    #[track_caller]
    pub fn wait_for_event(&self, object: &str, reason: &str, text: &str) {
        let events = format!(
            "get events --field-selector involvedObject.name={object},reason={reason} -o jsonpath={{..message}}"
        );
        wait_until(&format!("{object} has an Event {reason} with {text:?}"), || {
            Some(self.run(&events)).is_some_and(|found| !found.is_empty() && found.contains(text))
        });
    }

    /// Starts the worker in a pod, fills 32 MiB of its memory, and returns the checksum of that memory.
    pub fn start_worker(&self, pod: &str) -> String {
        run_with_input(
            &mut self.kubectl_command(&["exec", "-i", pod, "--", "sh", "-c", NATIVE.start_script]),
            NATIVE.program,
        )
        .unwrap();
        self.query_pod_worker(pod, "fill 32");
        self.query_pod_worker(pod, "check")
    }

    /// Creates a set, waits until it is ready, and starts the worker in its main agent. Returns the worker's
    /// checksum.
    pub fn start_set_with_worker(&self, name: &str) -> String {
        self.apply(&build_set(name, &json!({})));
        self.wait_for_set_ready(name);
        self.start_worker(&format!("{name}-0"))
    }

    #[track_caller]
    pub fn query_pod_worker(&self, pod: &str, request: &str) -> String {
        self.query_worker(&self.get_pod_ip(pod), request).unwrap()
    }

    /// Creates a Checkpoint without waiting for it.
    pub fn create_checkpoint(&self, name: &str, spec: &Value) {
        self.apply(&brood_e2e::workloads::build_object(
            "brood.dev/v1alpha1",
            "Checkpoint",
            name,
            spec,
        ));
    }

    /// Returns the digests of the snapshots in the registry, across all namespaces.
    pub fn list_manifests(&self) -> Vec<String> {
        let paths = list_files(
            &self
                .path()
                .join("registry/docker/registry/v2/repositories/snapshots"),
        );
        let digest = |file: &PathBuf| {
            Some(format!(
                "sha256:{}",
                file.parent()?
                    .to_str()?
                    .split_once("/_manifests/revisions/sha256/")?
                    .1
            ))
        };
        paths.iter().filter_map(digest).collect()
    }

    /// Counts the first node's network namespaces and CNI attachments.
    pub fn count_networks(&self) -> usize {
        list_files(&self.resolve_path("/run/brood/node-1/netns").unwrap()).len()
            + list_files(&self.path().join("nodes/node-1/cni")).len()
    }
}
