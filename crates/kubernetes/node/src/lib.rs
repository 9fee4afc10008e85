//! The kubelet of a VM node, which runs each pod as one VM.
//!
//! It translates between Kubernetes and the supervisor and is stateless, so it can be restarted at any time.
//! Running VMs depend neither on it nor on the API server.

mod credentials;
mod events;
mod keys;
mod orphans;
mod peers;
mod pod;
mod pods;
mod probe;
mod registration;
mod server;
mod tunnel;

use std::{collections::HashMap, net::IpAddr, path::PathBuf, sync::Arc};

use anyhow::Result;
use brood_controller_runtime::backoff::Backoff;
use brood_supervisor_api::{Client as Supervisor, Key};
use futures::future::LocalBoxFuture;
use kube::Client;
use pods::Pods;
use tokio::sync::watch;

pub struct Config {
    pub name: String,
    pub address: IpAddr,
    pub port: u16,
    pub pool: String,
    /// The supervisor's runtime directory.
    pub run_dir: PathBuf,
    /// Whether the kubeconfig contains a bootstrap token, with which the node requests its own certificate.
    pub uses_bootstrap_token: bool,
    /// The directory in which issued certificates are stored.
    pub cert_dir: PathBuf,
    /// The paths of a serving certificate and its key, which replace the certificate from the cluster.
    pub tls_files: Option<(PathBuf, PathBuf)>,
    /// The CA file for client certificates. The default is the cluster's CA.
    pub client_ca: Option<PathBuf>,
    pub resolv_conf: PathBuf,
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: String,
    /// The memory for guests, in bytes. The default is the host's memory minus `min_free_memory`.
    pub memory: Option<u64>,
    pub cpu_overcommit: f64,
    /// Below this number of free bytes, the node reports memory pressure and receives no new pods.
    pub min_free_memory: u64,
    pub min_free_disk: u64,
}

struct Node {
    config: Config,
    client: Client,
    supervisor: Supervisor,
    pods: Pods,
    peers: peers::Peers,
    /// The snapshot encryption keys, by namespace UID.
    keys: watch::Sender<HashMap<String, Key>>,
}

pub fn run(cluster: kube::Config, config: Config) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(serve(cluster, config))
}

async fn serve(cluster: kube::Config, config: Config) -> Result<()> {
    let ca_certificates = cluster.root_cert.clone().unwrap_or_default();
    let (client, client_renewal) = credentials::create_client(cluster, &config).await?;
    let node = Arc::new(Node {
        supervisor: Supervisor::new(&config.run_dir),
        pods: Pods::default(),
        peers: peers::Peers::default(),
        keys: watch::Sender::default(),
        client,
        config,
    });
    // The port is bound before registration, so that a node that reports Ready accepts connections.
    let certificate = credentials::ServingCertificate::open(&node.config)?;
    let server = server::bind(node.clone(), certificate.clone(), ca_certificates.clone()).await?;
    let registered = registration::register(&node).await?;
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    let work = async {
        tokio::join!(
            server,
            registration::run_heartbeats(&node, registered),
            keys::watch_keys(&node),
            orphans::report_orphaned_manifests(&node),
            pods::watch_pods(&node)
        );
        Ok(())
    };
    tokio::try_join!(work, client_renewal, certificate.renew(&node, &ca_certificates)).map(drop)
}

/// Retries `attempt` until it succeeds. It is meant for transient outages of the API server or the supervisor.
async fn retry_forever<T, F: Future<Output = Result<T>>>(operation: &str, attempt: impl FnMut() -> F) -> T {
    Backoff::FAST.retry_forever(operation, attempt).await
}
