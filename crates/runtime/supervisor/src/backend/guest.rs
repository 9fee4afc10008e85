//! A running guest: its machine, its command, and the configuration that its agent has received.
//!
//! The agent of a disk image starts some time after the guest, if at all, so configuration can be needed at
//! any point.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::Result;
use brood_net::Namespace;
use brood_protocol::{Control, Event, GuestInit, Mount, Process};
use brood_supervisor_api::{ErrorReason, VmSpec, VmStatus, stored::CommandState};
use brood_vmm::{AgentInstance, BootMode, Channel, SerialConsole, Session, SessionInput, ShutdownReason};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    activity::CpuMeter,
    driver::{Guest, GuestEvent, LoadSample},
    error::WithReason,
    files::FuseFile,
    host::Host,
    log::Log,
    machine::Machine,
    snapshot::{LoadedSnapshot, list_persistent_volumes},
    standby::StandbyPool,
    workload,
};

/// The handles through which requests reach a running guest.
#[derive(Clone)]
pub struct GuestAccess {
    pub channel: Channel,
    pub origin: Arc<LoadedSnapshot>,
    pub pid: i32,
    pub files: Vec<Arc<FuseFile>>,
    pub namespace: Weak<Namespace>,
    pub cpu_meter: Option<Arc<CpuMeter>>,
    pub input: Option<Input>,
}

/// The destination of an attached client's input.
#[derive(Clone)]
pub enum Input {
    Command(SessionInput),
    Console(SerialConsole),
}

struct RunningCommand {
    input: SessionInput,
    /// This task copies the output to the log, and returns the final event.
    task: AbortOnDropHandle<Event>,
}

pub struct HostGuest {
    host: Arc<Host>,
    log: Arc<Log>,
    command: Option<RunningCommand>,
    /// The task that copies the serial console to the log.
    console_task: Option<AbortOnDropHandle<()>>,
    pub machine: Machine,
    namespace: Weak<Namespace>,
    cpu_meter: Option<Arc<CpuMeter>>,
    /// The agent instance that was initialized, and the mounts that were last applied.
    configured_agent: Option<AgentInstance>,
    applied_mounts: Vec<Mount>,
    /// The agent instance at the last drift check.
    observed_agent: Option<AgentInstance>,
    /// The memory file for the next fork, and the standbys that have mapped it.
    pub next_fork: Option<(Arc<FuseFile>, Arc<StandbyPool>)>,
    /// The standby pool of the guest's origin, retained for the next clone of that origin.
    pub origin_standbys: Option<Arc<StandbyPool>>,
}

/// Sends its identity and configuration to an agent that has just started or been restored. It stays frozen.
pub async fn initialize_agent(machine: &mut Machine, spec: &VmSpec, reset_connections: bool) -> Result<()> {
    let machine_id = machine
        .machine_id
        .as_deref()
        .filter(|_| machine.metadata.needs_identity);
    let identity = machine_id.map(|id| workload::build_identity(spec, id, machine.metadata.bridge_address));
    let resolv_conf = spec.resolv_conf.clone();
    machine
        .initialize_guest(GuestInit {
            entropy: rand::random(),
            identity,
            resolv_conf,
            reset_connections,
        })
        .await?;
    if std::mem::take(&mut machine.metadata.needs_identity) {
        machine.metadata.extra_hosts = spec.extra_hosts.clone();
    }
    update_hosts(machine, spec).await?;
    Ok(machine
        .update_mounts(spec)
        .await
        .with_reason(ErrorReason::FailedMount)?)
}

/// Protocol version 1 cannot update `/etc/hosts`, so the hosts of such a guest never count as stale.
fn has_stale_hosts(machine: &Machine, spec: &VmSpec) -> bool {
    machine
        .vm()
        .channel()
        .agent()
        .is_some_and(|agent| agent.version >= 2)
        && machine.metadata.extra_hosts != spec.extra_hosts
}

async fn update_hosts(machine: &mut Machine, spec: &VmSpec) -> Result<()> {
    if has_stale_hosts(machine, spec) {
        let hosts = workload::render_hosts(spec, machine.metadata.bridge_address);
        machine
            .with_agent_timeout(machine.vm().channel().set_hosts(hosts))
            .await?;
        machine.metadata.extra_hosts = spec.extra_hosts.clone();
    }
    Ok(())
}

fn append_to_log(log: &Log, event: Event) {
    log.append(event)
        .unwrap_or_else(|error| tracing::debug!("dropping output: {error:#}"));
}

fn list_volume_names(spec: &VmSpec) -> Vec<String> {
    list_persistent_volumes(spec)
        .into_iter()
        .map(|(volume, _)| volume)
        .collect()
}

impl HostGuest {
    /// `agent` is the instance that has been initialized with `spec`, if the guest has one.
    pub fn new(
        host: Arc<Host>,
        log: Arc<Log>,
        machine: Machine,
        namespace: &Arc<Namespace>,
        agent: Option<AgentInstance>,
        spec: &VmSpec,
    ) -> Self {
        Self {
            host,
            log,
            command: None,
            console_task: None,
            cpu_meter: CpuMeter::new(machine.vm().process().pid()).ok(),
            machine,
            namespace: Arc::downgrade(namespace),
            configured_agent: agent,
            applied_mounts: spec.mounts.clone(),
            observed_agent: agent,
            next_fork: None,
            origin_standbys: None,
        }
    }

    /// Copies the command's output to the log until the command exits.
    pub fn follow_command(&mut self, mut session: Session) {
        let input = session.input();
        let log = self.log.clone();
        let task = tokio::spawn(async move {
            loop {
                let event = session.next().await;
                let final_event = matches!(event, Event::Exited(_) | Event::Failed(_)).then(|| event.clone());
                append_to_log(&log, event);
                if let Some(final_event) = final_event {
                    return final_event;
                }
            }
        });
        self.command = Some(RunningCommand {
            input,
            task: AbortOnDropHandle::new(task),
        });
    }

    /// Returns whether the guest is a full OS without a command, whose serial console serves as its log.
    pub fn uses_console(&self, spec: &VmSpec) -> bool {
        self.machine.metadata.profile.boot != BootMode::Agent
            && self.build_process(spec, None).argv.is_empty()
    }

    pub fn follow_console(&mut self, is_new_run: bool) {
        let mut serial = self.machine.vm().process().serial().clone();
        let log = self.log.clone();
        if is_new_run && let Err(error) = log.begin_run() {
            tracing::warn!("failed to start a new log: {error:#}");
        }
        self.console_task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(text) = serial.next().await {
                append_to_log(&log, Event::Stdout(text));
            }
        })));
    }

    fn build_process(&self, spec: &VmSpec, address: Option<Ipv4Addr>) -> Process {
        workload::build_process(spec, &self.machine.origin.metadata.run_config, address)
    }

    fn get_agent(&self) -> Option<AgentInstance> {
        self.machine.vm().channel().agent()
    }
}

impl Guest for HostGuest {
    type Snapshot = Arc<LoadedSnapshot>;
    type Access = GuestAccess;

    fn get_access(&self) -> GuestAccess {
        let vm = self.machine.vm();
        GuestAccess {
            channel: vm.channel().clone(),
            origin: self.machine.origin.clone(),
            pid: vm.process().pid().as_raw(),
            files: self.machine.files().cloned().collect(),
            namespace: self.namespace.clone(),
            cpu_meter: self.cpu_meter.clone(),
            input: match (&self.command, &self.console_task) {
                (Some(command), _) => Some(Input::Command(command.input.clone())),
                (None, Some(_)) => Some(Input::Console(vm.process().serial().clone())),
                (None, None) => None,
            },
        }
    }

    fn accepts_input(&self) -> bool {
        self.command.is_some() || self.console_task.is_some()
    }

    fn has_agent(&self) -> bool {
        self.get_agent().is_some()
    }

    fn find_hibernation_blocker(&self) -> Option<String> {
        self.machine
            .metadata
            .device_config
            .as_ref()?
            .find_hibernation_blocker()
    }

    fn set_address(&mut self, address: Ipv4Addr) {
        self.machine.metadata.address = Some(address);
    }

    fn poll_config_drift(&mut self, spec: &VmSpec) -> bool {
        self.observed_agent = self.get_agent();
        let can_apply_mounts = self.configured_agent.is_some() || !spec.policy().mounts_volumes_in_guest;
        self.observed_agent != self.configured_agent
            || (can_apply_mounts && self.applied_mounts != spec.mounts)
            || has_stale_hosts(&self.machine, spec)
    }

    async fn sync_config(&mut self, spec: &VmSpec, status: &mut VmStatus) -> Result<()> {
        let agent = self.get_agent();
        if agent != self.configured_agent {
            self.machine.metadata.needs_identity = true;
            if agent.is_some() {
                initialize_agent(&mut self.machine, spec, false).await?;
                self.machine.resume().await?;
                self.applied_mounts = spec.mounts.clone();
            }
            self.configured_agent = agent;
            status.is_agentless = agent.is_none();
            return self.start_command(spec, status);
        }
        update_hosts(&mut self.machine, spec).await?;
        if self.applied_mounts != spec.mounts {
            self.machine.update_mounts(spec).await?;
            self.applied_mounts = spec.mounts.clone();
        }
        Ok(())
    }

    fn start_command(&mut self, spec: &VmSpec, status: &VmStatus) -> Result<()> {
        let process = self.build_process(spec, status.address);
        let keep_alive = spec.workload.keep_alive;
        let should_start = match self.machine.metadata.command {
            _ if status.has_console || self.configured_agent.is_none() => false,
            CommandState::NotStarted => !(keep_alive && process.argv.is_empty()),
            CommandState::Running => false,
            CommandState::Exited => !keep_alive,
        };
        if should_start {
            self.log.begin_run()?;
            self.follow_command(self.machine.vm().channel().open_main_session(Some(process))?);
            self.machine.metadata.command = CommandState::Running;
        }
        Ok(())
    }

    async fn stop_command(&mut self, grace_period: Duration) -> Option<Event> {
        let RunningCommand { input, task } = self.command.take()?;
        input.send(Control::Signal(libc::SIGTERM)).await.ok()?;
        tokio::time::timeout(grace_period, task).await.ok()?.ok()
    }

    fn mark_command_exited(&mut self) {
        self.command = None;
        self.machine.metadata.command = CommandState::Exited;
    }

    async fn next_event(&mut self) -> GuestEvent {
        let vm = self.machine.vm();
        let command_exit = async { (&mut self.command.as_mut()?.task).await.ok() };
        tokio::select! {
            biased;
            error = vm.wait_for_exit() => GuestEvent::Exited(error.to_string()),
            Some(event) = command_exit => GuestEvent::CommandExited(event),
            Ok(_) = vm.channel().wait_for_agent_change(self.observed_agent) => GuestEvent::AgentChanged,
        }
    }

    async fn wait_for_exit(&self) -> String {
        self.machine.vm().wait_for_exit().await.to_string()
    }

    fn reset_load(&self) {
        self.cpu_meter.iter().for_each(|meter| meter.reset());
    }

    fn sample_load(&self) -> LoadSample {
        LoadSample {
            cpu_load: self.cpu_meter.as_ref().and_then(|meter| meter.take_load()),
            is_stalled: self.machine.files().any(|file| file.is_stalled()),
        }
    }

    fn has_runnable_thread(&self) -> bool {
        self.cpu_meter
            .as_ref()
            .is_some_and(|meter| meter.has_runnable_thread())
    }

    async fn fetch_origin(&self) -> Result<()> {
        self.machine.origin.fetch_all().await
    }

    async fn flush(&mut self, timeout: Duration) -> Result<()> {
        self.machine.flush(timeout).await
    }

    async fn capture(&mut self, spec: &VmSpec) -> Result<Self::Snapshot> {
        let (stored, _) = self.machine.capture(&self.host).await?;
        LoadedSnapshot::new(&self.host, stored, Some(self.host.get_remote(&spec.tenant)), None)
    }

    async fn resume(&mut self) -> Result<()> {
        self.machine.resume_after_capture().await
    }

    fn has_dirty_persistent_disks(&self, spec: &VmSpec) -> bool {
        self.machine.has_dirty_disks(&list_volume_names(spec))
    }

    async fn snapshot_persistent_disks(&mut self, spec: &VmSpec) -> Result<Self::Snapshot> {
        self.machine
            .snapshot_running_disks(&self.host, &list_volume_names(spec))
            .await
    }

    async fn shut_down(&mut self, grace_period: Duration) -> bool {
        self.machine.shut_down(grace_period).await
    }

    async fn kill(&mut self) {
        // The command is detached first, so that the kill is not logged as its exit.
        self.command = None;
        self.next_fork = None;
        self.origin_standbys = None;
        self.machine.kill().await;
        if let Some(task) = self.console_task.take() {
            // This lets the final console output reach the log.
            let _ = task.await;
        }
    }

    async fn take_shutdown_reason(&mut self) -> Option<ShutdownReason> {
        self.machine.vm_mut().take_shutdown_reason().await
    }

    fn snapshot_all_disks(&self) -> Result<Self::Snapshot> {
        self.machine.snapshot_all_disks(&self.host)
    }
}
