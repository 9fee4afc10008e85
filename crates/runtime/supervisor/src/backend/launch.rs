//! Boots or restores a guest while its network is attached, and then resumes it.

use std::sync::Arc;

use anyhow::Result;
use brood_supervisor_api::{ErrorReason, VmSpec, VmStatus, stored::CommandState};
use brood_vmm::{AgentInstance, BootMode};
use uuid::Uuid;

use super::guest::{HostGuest, initialize_agent};
use crate::{
    error::WithReason, host::Host, log::Log, machine::Machine, network::Network, snapshot::LoadedSnapshot,
    standby::Standby, vmm_process::SpawnMode,
};

pub struct Launch<'a> {
    pub host: &'a Arc<Host>,
    pub log: &'a Arc<Log>,
    pub spec: &'a Arc<VmSpec>,
    pub network: &'a Network,
    pub snapshot: &'a Arc<LoadedSnapshot>,
    pub keeps_identity: bool,
}

impl Launch<'_> {
    pub async fn run(&self, status: &mut VmStatus, standby: Option<Standby>) -> Result<HostGuest> {
        let Self { spec, snapshot, .. } = *self;
        let woken_guest = snapshot.metadata.guest.as_ref().filter(|_| self.keeps_identity);
        let previous_address = woken_guest.and_then(|guest| guest.address);
        let expects_same_address = previous_address.is_some() && previous_address == status.address;
        status.bridge_address = status
            .bridge_address
            .or(woken_guest.and_then(|guest| guest.bridge_address));

        let connect = async {
            Ok(self
                .network
                .connect(spec, status)
                .await
                .with_reason(ErrorReason::NetworkFailed)?
                .address)
        };
        let prepare = async {
            let mut machine = self.start_machine(status, standby).await?;
            machine.metadata.needs_identity |= woken_guest.is_none();
            machine.machine_id = Some(self.choose_machine_id(status));
            let agent = machine.vm().channel().agent();
            if agent.is_some() {
                let reset_connections = machine.metadata.address.is_some() && !expects_same_address;
                initialize_agent(&mut machine, spec, reset_connections).await?;
                tracing::debug!("guest initialized");
            }
            anyhow::Ok((machine, agent))
        };
        let (address, (mut machine, agent)) = tokio::try_join!(connect, prepare)?;
        if agent.is_some() && expects_same_address && previous_address != Some(address) {
            // CNI assigned another address after all, so the connections must be reset.
            initialize_agent(&mut machine, spec, true).await?;
        }
        machine.metadata.address = Some(address);
        let mut guest = self.resume_guest(machine, agent).await?;

        status.address = Some(address);
        status.machine_id = guest.machine.machine_id.clone();
        status.image = Some(snapshot.metadata.image.clone());
        status.is_agentless = agent.is_none();
        status.is_restored = snapshot.memory.is_some() && snapshot.metadata.machine_id.is_some();
        status.has_console = guest.uses_console(spec);
        if status.has_console {
            guest.follow_console(woken_guest.is_none());
        }
        Ok(guest)
    }

    fn choose_machine_id(&self, status: &VmStatus) -> String {
        let restored_id = self
            .snapshot
            .metadata
            .machine_id
            .clone()
            .filter(|_| self.keeps_identity);
        let domain_id = self
            .spec
            .domain
            .as_ref()
            .map(|domain| domain.machine_uuid.replace('-', ""));
        restored_id
            .or(status.machine_id.clone())
            .or(domain_id)
            .unwrap_or_else(|| Uuid::new_v4().simple().to_string())
    }

    async fn start_machine(&self, status: &VmStatus, standby: Option<Standby>) -> Result<Machine> {
        let Self {
            host,
            spec,
            network,
            snapshot,
            ..
        } = *self;
        if snapshot.metadata.boot != BootMode::Agent {
            network
                .serve_dhcp(status.bridge_address, &spec.resolv_conf)
                .await
                .with_reason(ErrorReason::NetworkFailed)?;
        }
        let mut machine = match standby {
            Some(standby) => standby.activate(snapshot, spec.agent_timeout).await?,
            None if snapshot.memory.is_some() => {
                Machine::restore(host, snapshot, network, Some(spec)).await?
            }
            None => {
                Machine::boot(
                    host,
                    snapshot,
                    spec,
                    network,
                    status.bridge_address,
                    SpawnMode::Boot,
                )
                .await?
            }
        };
        if !snapshot.metadata.boot.is_firmware() && snapshot.memory.is_none() {
            machine.wait_for_agent().await?;
        }
        if let Some(vnc) = &spec.startup.vnc {
            machine.vm_mut().serve_display(vnc.port, &vnc.password).await?;
        }
        Ok(machine)
    }

    async fn resume_guest(&self, machine: Machine, agent: Option<AgentInstance>) -> Result<HostGuest> {
        let mut command_session = None;
        if agent.is_some() {
            // The sessions are attached before the guest runs, or their first output would be lost.
            let channel = machine.vm().channel();
            command_session =
                (machine.metadata.command == CommandState::Running).then(|| channel.open_main_session(None));
            let is_os_clone = self.snapshot.memory.is_some()
                && !self.keeps_identity
                && self.snapshot.metadata.boot != BootMode::Agent;
            let host_key_session =
                (is_os_clone && self.spec.policy().awaits_host_keys).then(|| channel.open_host_key_session());
            machine.resume().await?;
            if let Some(mut session) = host_key_session.transpose()? {
                machine
                    .with_agent_timeout(async { Ok(session.next().await) })
                    .await?;
            }
        }
        let mut guest = HostGuest::new(
            self.host.clone(),
            self.log.clone(),
            machine,
            &self.network.namespace,
            agent,
            self.spec,
        );
        if let Some(session) = command_session.transpose()? {
            guest.follow_command(session);
        }
        Ok(guest)
    }
}
