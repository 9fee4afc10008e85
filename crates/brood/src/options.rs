//! Options that several commands share. Doc comments in this file are the `--help` text.

use std::path::PathBuf;

use clap::Args;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

#[derive(Args)]
pub struct ClusterDir {
    /// The cluster's data directory [default: $BROOD_HOME/cluster]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct RegistryOptions {
    /// The address of brood.local: HOST[:PORT][/PREFIX], prefixed with http:// if it has no TLS
    #[arg(long)]
    pub local_registry: Option<String>,
    /// A PEM file of CA certificates to trust for registries
    #[arg(long)]
    pub registry_ca: Vec<PathBuf>,
    /// The parent repository of each namespace's snapshot repository
    #[arg(long, default_value = "brood.local/snapshots")]
    pub snapshot_repository: String,
}

impl RegistryOptions {
    pub fn settings(&self) -> brood_registry::Settings {
        brood_registry::Settings {
            local: self.local_registry.clone(),
            ca_files: self.registry_ca.clone(),
        }
    }
}

#[derive(Args)]
pub struct RunDir {
    /// The directory for the supervisor's socket and mounts
    #[arg(long, default_value = "/run/brood/node")]
    pub run_dir: PathBuf,
}

#[derive(Args)]
pub struct SupervisorOptions {
    #[command(flatten)]
    pub registry: RegistryOptions,
    /// The directory for snapshots and VM metadata [default: $BROOD_HOME/node]
    #[arg(long)]
    pub data_dir: Option<PathBuf>,
    /// The directory of assets from `brood setup` [default: $BROOD_HOME/assets]
    #[arg(long)]
    pub assets: Option<PathBuf>,
    #[arg(long, default_value = brood_cluster::CNI_CONF_DIR)]
    pub cni_conf_dir: PathBuf,
    /// The cache size for images that no VM is using
    #[arg(long, default_value = "10Gi", value_parser = parse_size)]
    pub cache: u64,
    /// The maximum number of QEMU processes to prestart for forks and clones. Each uses about 12 MiB
    #[arg(long, default_value_t = 32)]
    pub standbys: usize,
}

pub fn parse_size(text: &str) -> Result<u64, brood_api::quantity::InvalidQuantity> {
    brood_api::quantity::parse_units(&Quantity(text.into()))
}
