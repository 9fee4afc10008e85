//! The `brood node` subcommands. Doc comments in this file are the `--help` text.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use brood_cluster::{Home, JoinOptions};
use clap::{Args, Subcommand};

use crate::{
    forwarded::Forwarded,
    kube_options::{KubeOptions, parse_duration},
    options::{RunDir, SupervisorOptions, parse_size},
    run_async,
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Node {
    #[command(subcommand)]
    command: Option<Command>,
    /// The Node's name
    #[arg(long, required = true)]
    name: Option<String>,
    /// The address at which the API server can reach this node
    #[arg(long, required = true)]
    address: Option<IpAddr>,
    /// A kubeconfig with a bootstrap token, which the node uses to request its own certificates and then
    /// renews them
    #[arg(long)]
    bootstrap_kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    supervisor: RunDir,
    #[command(flatten)]
    options: NodeOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Create a bootstrap token, and print a kubeconfig with it for `brood node join`
    Token {
        /// The token's lifetime
        #[arg(long, default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
        /// The API server's URL for joining hosts [default: the URL in your kubeconfig]
        #[arg(long)]
        server: Option<String>,
    },
    /// Install or upgrade this host as a VM node under systemd
    Join {
        /// The output of `brood node token`, or - for standard input [default: the file of the previous join]
        token_file: Option<PathBuf>,
        /// The Node's name [default: HOSTNAME-vms]
        #[arg(long)]
        name: Option<String>,
        /// The address at which the API server can reach this node [default: the source address of the route
        /// to the API server]
        #[arg(long)]
        address: Option<IpAddr>,
        #[command(flatten)]
        node: Forwarded<NodeOptions>,
        #[command(flatten)]
        supervisor: Forwarded<SupervisorOptions>,
    },
}

#[derive(Args)]
struct NodeOptions {
    #[arg(long, default_value_t = 10350)]
    port: u16,
    /// The value of the label cocoonstack.io/pool
    #[arg(long, default_value = "default")]
    pool: String,
    /// The directory for the node's certificates [default: $BROOD_HOME/node/pki]
    #[arg(long)]
    cert_dir: Option<PathBuf>,
    /// The kubelet API's certificate [default: one that the cluster signs]
    #[arg(long, requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    #[arg(long, requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA for client certificates of the kubelet API [default: the cluster's CA]
    #[arg(long)]
    client_ca: Option<PathBuf>,
    /// The cluster's DNS servers
    #[arg(long, value_delimiter = ',')]
    cluster_dns: Vec<IpAddr>,
    #[arg(long, default_value = "cluster.local")]
    cluster_domain: String,
    /// The resolver configuration for guests with `dnsPolicy: Default`, or when there is no cluster DNS
    #[arg(long, default_value = "/etc/resolv.conf")]
    resolv_conf: PathBuf,
    /// Allocatable memory for guests [default: the host's memory minus --min-free-memory]
    #[arg(long, value_parser = parse_size)]
    memory: Option<u64>,
    /// The number of vCPUs per host CPU
    #[arg(long, default_value_t = 10.0)]
    cpu_overcommit: f64,
    /// The node reports MemoryPressure when less memory than this is available
    #[arg(long, default_value = "256Mi", value_parser = parse_size)]
    min_free_memory: u64,
    /// The node reports DiskPressure when the supervisor's disk has less free space than this
    #[arg(long, default_value = "2Gi", value_parser = parse_size)]
    min_free_disk: u64,
}

pub fn run(node: Node, mut kube_options: KubeOptions, home: &Home) -> Result<()> {
    match node.command {
        Some(Command::Token { ttl, server }) => run_async(async {
            let kubeconfig =
                brood_install::create_bootstrap_token(kube_options.load_config().await?, server, ttl).await?;
            kube_options
                .output
                .print(&kubeconfig, [format!("{kubeconfig:#}")])
        }),
        Some(Command::Join {
            token_file,
            name,
            address,
            node,
            supervisor,
        }) => {
            let read = |file: PathBuf| {
                if file.as_os_str() == "-" {
                    std::io::read_to_string(std::io::stdin())
                } else {
                    fs_err::read_to_string(file)
                }
            };
            let token = token_file.map(read).transpose()?;
            let options = JoinOptions {
                token,
                name,
                address,
                node_args: node.args,
                supervisor_args: supervisor.args,
                has_vms: brood_supervisor::has_persisted_vms,
            };
            let name = brood_cluster::join(options, &crate::print_progress)?;
            kube_options
                .output
                .print(&name, [format!("The node {name} is registered")])
        }
        None => {
            let options = node.options;
            let config = brood_node::Config {
                name: node.name.context("--name is required")?,
                address: node.address.context("--address is required")?,
                port: options.port,
                pool: options.pool,
                run_dir: node.supervisor.run_dir,
                uses_bootstrap_token: node.bootstrap_kubeconfig.is_some(),
                cert_dir: options.cert_dir.unwrap_or(home.default_node_dir().join("pki")),
                tls_files: options.tls_cert.zip(options.tls_key),
                client_ca: options.client_ca,
                resolv_conf: options.resolv_conf,
                cluster_dns: options.cluster_dns,
                cluster_domain: options.cluster_domain,
                memory: options.memory,
                cpu_overcommit: options.cpu_overcommit,
                min_free_memory: options.min_free_memory,
                min_free_disk: options.min_free_disk,
            };
            kube_options.kubeconfig = node.bootstrap_kubeconfig.or(kube_options.kubeconfig);
            run_async(async { brood_node::run(kube_options.load_config().await?, config).await })
        }
    }
}
