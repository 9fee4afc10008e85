//! Tests of installation: the binary, the Helm chart, the operator as a pod, and a node under systemd.

mod chart;
mod node_join;
mod operator;
mod release;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use brood_cluster::Home;
use brood_e2e::run_with_input;
use nix::sys::signal::Signal;

use crate::support::{TestCluster, wait_until};

const IMAGE: &str = "brood.local/brood:latest";

fn run_with_args(mut command: Command, line: &str) -> anyhow::Result<String> {
    run_with_input(command.args(line.split_whitespace()), b"")
}

#[track_caller]
fn assert_rejected(result: anyhow::Result<String>, expected_message: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(expected_message), "{error}");
}

/// Returns a Helm command that runs `verb` on the release `brood`, with Helm's state under `home_dir`.
fn helm_command(home_dir: &Path, verb: &str, chart: Option<&Path>) -> Command {
    let program =
        brood_cluster::ensure_program(&Home::from_env(), "helm", &|step| eprintln!("{step}")).unwrap();
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", home_dir)
        .args([verb, "brood"])
        .args(chart)
        .arg("--namespace=brood-system");
    command.env("KUBECONFIG", home_dir.join("kubeconfig"));
    command
}

/// Suspends the operator of `brood up`, which would be restarted if it were killed.
fn stop_builtin_operator(cluster: &TestCluster) {
    cluster.wait("-n brood-system lease/brood-operator", "create");
    cluster
        .find_component(&["brood operator"])
        .unwrap()
        .send_signal(Signal::SIGSTOP)
        .unwrap();
    cluster.run("-n brood-system delete lease/brood-operator");
}

/// A cluster that an installed binary started, outside the checkout.
struct Installation {
    cluster: TestCluster,
    program: PathBuf,
}

impl Installation {
    fn up(program: PathBuf) -> Self {
        let instance = Self {
            cluster: TestCluster::new(),
            program,
        };
        run_with_input(
            instance
                .command()
                .args(["up", "--no-egress", "--dir"])
                .arg(instance.cluster.path()),
            b"",
        )
        .unwrap();
        instance
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir("/")
            .env("KUBECONFIG", self.cluster.path().join("kubeconfig"));
        command
    }

    #[track_caller]
    fn run_brood(&self, line: &str) -> String {
        run_with_args(self.command(), line).unwrap()
    }

    /// Runs, forks, hibernates and wakes a set, and calls `while_hibernated` before the wake.
    fn run_main_workflow(&self, while_hibernated: impl FnOnce()) {
        self.run_brood("run job --image brood.local/busybox --memory 256Mi --timeout 2m");
        let checksum = self.cluster.start_worker("job-0");
        self.run_brood("fork job --timeout 2m");
        self.run_brood("hibernate job --timeout 2m");
        while_hibernated();
        self.run_brood("wake job --timeout 2m");
        assert_eq!(
            ["job-0", "job-1"].map(|pod| self.cluster.query_pod_worker(pod, "check")),
            [&*checksum; 2]
        );
    }

    fn kubectl_system(&self, line: &str) -> String {
        self.cluster.run(&format!("-n brood-system {line}"))
    }

    fn has_resource(&self, resource: &str) -> bool {
        !self
            .kubectl_system(&format!("get {resource} --ignore-not-found -o name"))
            .is_empty()
    }

    fn get_lease_holder(&self) -> String {
        let identity = self
            .kubectl_system("get lease/brood-operator --ignore-not-found -o jsonpath={.spec.holderIdentity}");
        identity.split('_').take(1).collect()
    }

    fn get_pod_endpoint(&self, pod: &str, path: &str) -> anyhow::Result<String> {
        self.cluster.kubectl(&[
            "get",
            "--raw",
            &format!("/api/v1/namespaces/brood-system/pods/{pod}:10351/proxy/{path}"),
        ])
    }

    /// Waits until a pod other than `old` holds the Lease and has synced its caches, and returns its name.
    fn wait_for_new_leader(&self, old: &str) -> String {
        wait_until("another operator is the leader", || {
            let pod = self.get_lease_holder();
            !["", old].contains(&&*pod) && self.get_pod_endpoint(&pod, "readyz").is_ok()
        });
        self.get_lease_holder()
    }

    #[track_caller]
    fn assert_no_rbac_errors(&self, pod: &str) {
        let log = self.kubectl_system(&format!("logs {pod}"));
        assert!(log.contains("watching"), "{log}");
        assert!(!log.contains("forbidden"), "{log}");
    }
}
