//! The startup and shutdown order of a cluster's components.

use std::cell::RefCell;

use anyhow::{Context, Error, Result};
use futures::future::{join_all, try_join_all};
use k8s_openapi::jiff::Timestamp;
use tokio::{sync::mpsc, time::timeout, try_join};

use super::{
    commands::ComponentCommands,
    process::{Program, Reaper},
    readiness::{self, wait_for_readyz, wait_until_listening},
    service::{DesiredState, STARTUP_TIMEOUT, Service},
};
use crate::plan;

/// Groups of components, in shutdown order.
#[derive(Clone, Copy, PartialEq)]
enum ShutdownTier {
    /// Controllers stop first, because they could start or modify VMs during the save.
    Controller,
    /// Supervisors run the VMs.
    Supervisor,
    Infrastructure,
    /// etcd stops last, because it exits promptly only after the API server has disconnected.
    Etcd,
}

pub struct Cluster {
    commands: ComponentCommands,
    reaper: Reaper,
    services: RefCell<Vec<(ShutdownTier, Service)>>,
}

impl Cluster {
    pub fn new(commands: ComponentCommands) -> Result<Self> {
        Ok(Self {
            commands,
            reaper: Reaper::start()?,
            services: RefCell::default(),
        })
    }

    /// Starts all components, and returns when the cluster is usable or any component fails.
    pub async fn start(&self, egress: bool) -> Result<()> {
        let (failures, mut first_failure) = mpsc::channel::<Error>(1);
        let launch = |tier, program| {
            let service = Service::start(program, self.reaper.clone(), failures.clone());
            self.services.borrow_mut().push((tier, service.clone()));
            service
        };
        if egress {
            launch(ShutdownTier::Infrastructure, self.commands.egress());
        }
        tokio::select! {
            biased;
            Some(failure) = first_failure.recv() => Err(failure),
            start_result = async { try_join!(self.start_kubernetes(&launch), self.start_storage(&launch)) } => {
                start_result.map(drop)
            }
        }
    }

    /// Starts the supervisors and the registry, which do not depend on the API server.
    async fn start_storage(&self, launch: &impl Fn(ShutdownTier, Program) -> Service) -> Result<()> {
        let commands = &self.commands;
        for node in &commands.network.nodes {
            launch(ShutdownTier::Supervisor, commands.supervisor(node)?);
        }
        let registry = launch(ShutdownTier::Infrastructure, commands.registry()?);
        registry.wait_until(wait_until_listening(plan::REGISTRY)).await?;
        registry
            .wait_until(readiness::push_images(&commands.home.images_dir()))
            .await
    }

    async fn start_kubernetes(&self, launch: &impl Fn(ShutdownTier, Program) -> Service) -> Result<()> {
        let commands = &self.commands;
        let start = Timestamp::now();
        // etcd starts first, because the API server waits one second before it retries a failed connection.
        launch(ShutdownTier::Etcd, commands.etcd()?)
            .wait_until(wait_until_listening(plan::ETCD))
            .await?;
        let api_server = launch(ShutdownTier::Infrastructure, commands.api_server()?);
        api_server
            .wait_until(wait_for_readyz(&commands.pki, plan::API_SERVER))
            .await?;
        let client = &readiness::build_admin_client(&commands.pki).await?;

        let scheduler = launch(ShutdownTier::Infrastructure, commands.scheduler()?);
        let start_brood = async {
            let install = commands.install()?;
            let log = install.log.clone();
            timeout(STARTUP_TIMEOUT, self.reaper.run(install))
                .await
                .map_err(|_| log.error_with_tail(format!("install timed out after {STARTUP_TIMEOUT:?}")))??;
            // The controller manager starts after the CRDs exist, because its garbage collector rediscovers
            // resource types only every 30 seconds.
            launch(ShutdownTier::Infrastructure, commands.controller_manager()?);
            launch(ShutdownTier::Controller, commands.operator()?);
            tokio::spawn(super::network::sync_pod_routes(client.clone()));
            try_join_all(commands.network.nodes.iter().map(async |node| {
                launch(ShutdownTier::Controller, commands.cni_agent(node)?);
                let service = launch(ShutdownTier::Controller, commands.node(node)?);
                service
                    .wait_until(readiness::wait_until_node_schedulable(
                        client,
                        &node.0.name(),
                        start,
                    ))
                    .await
            }))
            .await
        };
        try_join!(
            start_brood,
            api_server.wait_until(readiness::create_bootstrap_objects(client)),
            scheduler.wait_until(wait_for_readyz(&commands.pki, plan::SCHEDULER))
        )?;
        // kube-proxy starts last, because it reads its address from the Node object.
        for node in &commands.network.nodes {
            launch(ShutdownTier::Infrastructure, commands.kube_proxy(node)?);
        }
        Ok(())
    }

    /// Hibernates every VM to its node's disk. The caller must then call `stop` or `resume`.
    pub async fn save_vms(&self) -> Result<()> {
        self.stop_tier(ShutdownTier::Controller).await;
        let supervisors = self.list_services(ShutdownTier::Supervisor);
        let saves = self
            .commands
            .network
            .nodes
            .iter()
            .zip(&supervisors)
            .map(async |(node, supervisor)| {
                supervisor.set_desired_state(DesiredState::NoRestart);
                let save_result = self.reaper.run(self.commands.supervisor_stop(node)).await;
                save_result.with_context(|| format!("cannot hibernate the VMs of {}", node.0.name()))?;
                // The VMs are already saved, so a supervisor that does not exit can be killed with the other
                // components.
                let _ = timeout(STARTUP_TIMEOUT, supervisor.wait_until_stopped()).await;
                Ok(())
            });
        // Every save runs to completion, even if another one fails.
        join_all(saves).await.into_iter().collect()
    }

    pub fn resume(&self) {
        self.services
            .borrow()
            .iter()
            .for_each(|(_, service)| service.set_desired_state(DesiredState::Run));
    }

    pub async fn stop(&self) {
        for tier in [
            ShutdownTier::Controller,
            ShutdownTier::Supervisor,
            ShutdownTier::Infrastructure,
        ] {
            self.stop_tier(tier).await;
        }
        let garbage_collection = async {
            self.reaper
                .run(self.commands.registry_garbage_collection()?)
                .await
        };
        if let ((), Err(error)) = tokio::join!(self.stop_tier(ShutdownTier::Etcd), garbage_collection) {
            eprintln!("{error:#}");
        }
    }

    fn list_services(&self, selected_tier: ShutdownTier) -> Vec<Service> {
        let services = self.services.borrow();
        services
            .iter()
            .filter(|(tier, _)| *tier == selected_tier)
            .map(|(_, service)| service.clone())
            .collect()
    }

    async fn stop_tier(&self, tier: ShutdownTier) {
        join_all(self.list_services(tier).iter().map(Service::stop)).await;
    }
}
