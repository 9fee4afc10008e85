//! Fault injection and recovery.

use std::process::Command;

use brood_e2e::{Process, run_with_input};
use nix::sys::signal::Signal;
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use super::model::DataLoss;
use crate::support::{TestCluster, list_files, wait_until};

/// The variants are in recovery order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Operator,
    Node,
    Qemu,
    /// Kills the supervisor, which owns the store.
    Supervisor,
    Registry,
    FullDisk,
    Partition,
    ApiServer,
    LostNode,
}

/// Returns the node's data directory in the cluster's mount namespace.
pub fn data_dir(cluster: &TestCluster, node: &str) -> std::path::PathBuf {
    cluster
        .resolve_path(&cluster.path().join("nodes").join(node).to_string_lossy())
        .unwrap()
}

fn mount_tmpfs(cluster: &TestCluster, node: &str, options: &str) -> anyhow::Result<String> {
    let mut mount = Command::new("nsenter");
    mount.args([
        "--target",
        &cluster.init_process()?.0.to_string(),
        "--mount",
        "--pid",
        "mount",
        "-t",
        "tmpfs",
        "-o",
        options,
        "none",
    ]);
    run_with_input(mount.arg(cluster.path().join("nodes").join(node)), b"")
}

/// Mounts a tmpfs as the node's data directory, so that the test can fill it.
pub fn mount_dedicated_disk(cluster: &TestCluster, node: &str) {
    mount_tmpfs(cluster, node, "size=8g").unwrap();
    kill_component(cluster, &["supervisor run", node]);
}

/// Retries until the component exists, because it may still be restarting after the previous fault.
fn signal_component(cluster: &TestCluster, patterns: &[&str], send: impl Fn(Process) -> anyhow::Result<()>) {
    wait_until(&format!("{patterns:?} runs"), || {
        cluster.find_component(patterns).and_then(&send).is_ok()
    });
}

fn kill_component(cluster: &TestCluster, patterns: &[&str]) {
    signal_component(cluster, patterns, Process::kill);
}

fn set_link(cluster: &TestCluster, node: &str, state: &str) {
    cluster
        .run_in_network(|| run_with_input(Command::new("ip").args(["link", "set", node, state]), b""))
        .unwrap();
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::Operator,
        Self::Node,
        Self::Qemu,
        Self::Supervisor,
        Self::Registry,
        Self::FullDisk,
        Self::Partition,
        Self::ApiServer,
        Self::LostNode,
    ];

    pub fn data_loss(self) -> DataLoss {
        match self {
            Self::Supervisor | Self::LostNode => DataLoss::NonDurable,
            Self::Qemu => DataLoss::Memory,
            _ => DataLoss::None,
        }
    }

    /// Injects the fault. For a lost node, the manifests in its push journal are added to `lost_manifests`.
    pub fn inject(
        self,
        cluster: &TestCluster,
        node: &str,
        rng: &mut StdRng,
        lost_manifests: &mut Vec<String>,
    ) {
        match self {
            Self::Operator => kill_component(cluster, &["brood operator"]),
            Self::Node => kill_component(cluster, &["brood node", node]),
            // Errors are ignored, because a QEMU may exit concurrently. It is not awaited, because it may be
            // blocked on disk I/O.
            Self::Qemu => drop(
                cluster
                    .list_qemus()
                    .unwrap()
                    .choose(&mut rng.fork())
                    .map(|qemu| qemu.send_signal(Signal::SIGKILL)),
            ),
            Self::Supervisor => kill_component(cluster, &["supervisor run", node]),
            Self::Registry => {
                cluster.set_registry_blocked(true);
                kill_component(cluster, &["docker-registry"]);
            }
            Self::FullDisk => wait_until("the disk is full", || {
                let space = nix::sys::statvfs::statvfs(&data_dir(cluster, node)).unwrap();
                mount_tmpfs(
                    cluster,
                    node,
                    &format!(
                        "remount,nr_blocks={}",
                        1.max(space.blocks() - space.blocks_free())
                    ),
                )
                .is_ok()
            }),
            Self::Partition => set_link(cluster, node, "down"),
            Self::ApiServer => kill_component(cluster, &["kube-apiserver"]),
            Self::LostNode => {
                set_link(cluster, node, "down");
                signal_component(cluster, &["brood node", node], |process| {
                    process.send_signal(Signal::SIGSTOP)
                });
                signal_component(cluster, &["supervisor run", node], |process| {
                    process.send_signal(Signal::SIGSTOP)
                });
                let journal_entries = list_files(&data_dir(cluster, node).join("receipts"))
                    .into_iter()
                    .filter_map(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
                lost_manifests.extend(
                    journal_entries.map(|entry: brood_supervisor_api::PushJournalEntry| entry.digest),
                );
                ["store", "vms", "receipts", "logs"]
                    .iter()
                    .for_each(|name| drop(std::fs::remove_dir_all(data_dir(cluster, node).join(name))));
                kill_component(cluster, &["supervisor run", node]);
            }
        }
    }

    pub fn recover(self, cluster: &TestCluster, node: &str) {
        match self {
            Self::Operator | Self::Node | Self::Qemu | Self::Supervisor => {}
            Self::Registry => {
                // The registry may already have been unblocked, so the rule is recreated before it is
                // deleted.
                cluster.set_registry_blocked(true);
                cluster.set_registry_blocked(false);
            }
            Self::FullDisk => drop(mount_tmpfs(cluster, node, "remount,size=8g").unwrap()),
            Self::Partition => set_link(cluster, node, "up"),
            Self::ApiServer => {
                wait_until("the API server is ready", || {
                    cluster.kubectl(&["get", "--raw=/readyz"]).is_ok()
                });
                // These are restarted because their watch backoff exceeds a minute after several outages.
                ["kube-scheduler", "kube-controller-manager"]
                    .iter()
                    .for_each(|name| kill_component(cluster, &[&format!("/{name} ")]));
            }
            Self::LostNode => fence_node(cluster, node),
        }
    }
}

/// Fences the node as an administrator would. The node then rejoins with no data.
fn fence_node(cluster: &TestCluster, node: &str) {
    signal_component(cluster, &["brood node", node], |process| {
        process.send_signal(Signal::SIGSTOP)
    });
    // Kubernetes would write this condition after 50 seconds.
    let unknown_status = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    cluster
        .kubectl(&[
            "patch",
            "node",
            node,
            "--subresource=status",
            "-p",
            &unknown_status.to_string(),
        ])
        .unwrap();
    let taint = |suffix| {
        cluster.kubectl(&[
            "taint",
            "node",
            node,
            "--overwrite",
            &format!("node.kubernetes.io/out-of-service=lost:NoExecute{suffix}"),
        ])
    };
    wait_until("the node is tainted", || taint("").is_ok());
    wait_until("the node's pods are deleted", || {
        cluster
            .run(&format!("get pods -o name --field-selector spec.nodeName={node}"))
            .is_empty()
    });
    wait_until("the taint is removed", || taint("-").is_ok());
    set_link(cluster, node, "up");
    kill_component(cluster, &["brood node", node]);
}
