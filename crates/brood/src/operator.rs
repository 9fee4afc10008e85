//! The `brood operator` command. Doc comments in this file are the `--help` text.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use brood_controller_runtime::{
    leader::{self, Election, ElectionMode},
    monitor,
};
use brood_install::{Group, Groups};
use brood_operator::Config;
use clap::{ArgAction, Args};
use futures::future::try_join_all;
use tokio::net::TcpListener;

use crate::{kube_options::KubeOptions, options::RegistryOptions};

#[derive(Args)]
pub struct Operator {
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    groups: Groups,
    /// Reconcile only while holding the Lease brood-system/brood-operator. If false, take the Lease from any
    /// other holder; never run two operators that way
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    leader_elect: bool,
    /// Serve /healthz, /readyz and /metrics at this ADDRESS:PORT
    #[arg(long)]
    listen: Option<SocketAddr>,
}

pub async fn run(
    Operator {
        registry,
        groups,
        leader_elect,
        listen,
    }: Operator,
    kube_options: &KubeOptions,
) -> Result<()> {
    let config = Config {
        registries: registry.settings(),
        snapshot_repository: registry.snapshot_repository,
        has_sets: groups.is_enabled(Group::Sets),
        has_machines: groups.is_enabled(Group::Machines),
        has_pools: groups.is_enabled(Group::Pools),
    };
    let client = kube_options.connect().await?;
    let mut controllers = vec![brood_operator::run(client.clone(), config)];
    if groups.is_enabled(Group::Migrations) {
        controllers.push(brood_cni_migration::controller::run(
            kube_options.load_config().await?,
        ));
    }
    let host = nix::unistd::gethostname()?;
    let election = Election::new(client, &host.to_string_lossy());
    let election_mode = if leader_elect {
        ElectionMode::Elected
    } else {
        ElectionMode::Exclusive
    };
    let controllers_future = leader::run_as_leader(election, election_mode, async {
        try_join_all(controllers).await.map(drop)
    });
    let Some(address) = listen else {
        return controllers_future.await;
    };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("listening at {address}"))?;
    tokio::select! { result = controllers_future => result, result = monitor::serve(listener) => result }
}
