//! The top-level command line. Doc comments in this file are the `--help` text.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::options::{ClusterDir, RunDir, SupervisorOptions};

/// Virtual machines for AI agents on Kubernetes.
#[derive(Parser)]
#[command(name = "brood", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub scope: crate::kube_options::KubeOptions,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Vms(crate::vms::Command),
    /// Manage the images in the cluster's registry
    #[command(subcommand)]
    Image(crate::images::ImageCommand),
    /// Save running VMs as golden images, and publish them
    #[command(subcommand)]
    Snapshot(crate::images::SnapshotCommand),
    /// Switch the cluster's pod network, node by node
    #[command(subcommand)]
    Cni(crate::cni::Command),
    /// Provision a bare machine as a GitOps node from one YAML file
    Lab(crate::lab::Arguments),
    /// Print a shell completion script
    Completion { shell: clap_complete::Shell },
    /// Install Brood's dependencies: system packages, Kubernetes, the guest kernel and images
    Setup,
    /// Check this machine's prerequisites, and print how to fix any that are missing
    Doctor,
    /// Start a single-machine cluster in the background
    Up {
        #[command(flatten)]
        cluster: ClusterDir,
        /// The number of VM nodes [default: 1, or the previous count]
        #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
        nodes: Option<u8>,
        /// Disable outbound network access for guests and nodes, until --egress is passed
        #[arg(long)]
        no_egress: bool,
        /// Re-enable outbound network access
        #[arg(long, conflicts_with = "no_egress")]
        egress: bool,
    },
    /// Hibernate a cluster's VMs and stop it
    Down {
        #[command(flatten)]
        cluster: ClusterDir,
        /// Delete the cluster's data without saving the VMs
        #[arg(long)]
        destroy: bool,
    },
    /// Install Brood's CRDs, RBAC roles and operator into a Kubernetes cluster
    Install(crate::install::Install),
    /// Remove the RBAC roles and the operator. Custom resources, CRDs, snapshots and keys are retained
    Uninstall,
    /// Write the Helm chart, which has the same objects as `brood install`
    Chart { directory: PathBuf },
    /// Run the controllers
    Operator(crate::operator::Operator),
    /// Run a Kubernetes node whose pods are VMs, or join a host as one
    Node(Box<crate::node::Node>),
    /// Run or stop the daemon that hosts a node's VMs
    #[command(subcommand)]
    Supervisor(Supervisor),
    #[command(hide = true)]
    ClusterInit {
        #[arg(long)]
        dir: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Supervisor {
    /// Run until stopped. VMs that the previous run saved are woken
    Run {
        #[command(flatten)]
        supervisor: RunDir,
        #[command(flatten)]
        options: SupervisorOptions,
    },
    /// Hibernate every VM to this node's disk, and stop the supervisor
    Stop(RunDir),
}
