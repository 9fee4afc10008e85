//! The interface through which requests reach a VM's driver and its running guest.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result, ensure};
use brood_protocol::{Control, GUEST_ADDRESS, Process};
use brood_store::SnapshotName;
use brood_supervisor_api::{
    ExecRequest, Phase, PowerState, PushJournalEntry, RpcError, Usage, VmError, VmSpec, stored::PersistedVm,
};
use brood_vmm::{HealthMonitor, Session};
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::watch,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    activity::{ActivityGuard, StreamCounter},
    backend::{GuestAccess, HostStore, HostVmm, Input, Runtime},
    driver::{self, Driver, Inputs},
    log::Log,
    metrics, workload,
};

type View = driver::View<GuestAccess>;

pub struct VmHandle {
    pub log: Arc<Log>,
    streams: StreamCounter,
    spec: watch::Sender<Arc<VmSpec>>,
    view: watch::Receiver<View>,
    confirmed: CancellationToken,
    removed: CancellationToken,
    detached: CancellationToken,
}

impl VmHandle {
    /// Returns the handle, and the future that drives the VM until it is removed or detached.
    pub fn create(
        runtime: &Arc<Runtime>,
        vm: PersistedVm,
        stopping: watch::Receiver<bool>,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        let host = &runtime.host;
        let pod = &vm.spec.pod;
        let span = tracing::info_span!("vm", pod = format!("{}/{}", pod.namespace, pod.name));
        if let Some(digest) = &vm.status.last_pushed {
            host.get_remote(&vm.spec.tenant).register_manifest(digest);
        }
        let log = Arc::new(Log::new(host.log_dir.join(&pod.uid)));
        let (spec, spec_receiver) = watch::channel(vm.spec);
        let streams = StreamCounter::default();
        let confirmed = CancellationToken::new();
        let inputs = Inputs {
            spec: spec_receiver,
            stopping,
            confirmed: confirmed.clone(),
            streams: streams.clone(),
        };
        let vmm = HostVmm::new(runtime.clone(), log.clone());
        let store = HostStore::new(runtime.clone());
        let mut driver = Driver::new(vmm, store, log.clone(), host.metrics.clone(), inputs, vm.status);
        let removed = CancellationToken::new();
        let detached = CancellationToken::new();
        let handle = Self {
            log,
            streams,
            spec,
            view: driver.subscribe(),
            confirmed,
            removed: removed.clone(),
            detached: detached.clone(),
        };
        let run = async move {
            tokio::select! {
                () = driver.run() => {}
                () = detached.cancelled() => {}
                () = removed.cancelled() => {
                    if let Err(error) = driver.remove().await {
                        tracing::error!("failed to remove the VM: {error:#}");
                    }
                }
            }
        };
        (Arc::new(handle), run.instrument(span))
    }

    pub fn set_spec(&self, spec: VmSpec) {
        self.spec.send_if_modified(|current| {
            let changed = **current != spec;
            *current = spec.into();
            changed
        });
        self.confirmed.cancel();
    }

    pub fn spec(&self) -> Arc<VmSpec> {
        self.spec.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.clone()
    }

    pub fn list_retained_snapshots(&self) -> Vec<SnapshotName> {
        let status = &self.view.borrow().status;
        let ids = status
            .hibernation
            .iter()
            .map(|(id, _)| id)
            .chain(status.disks.saved.iter().map(|save| &save.id));
        ids.map(|id| self.spec().snapshot_name(id)).collect()
    }

    /// Returns whether the status reports the manifest, or may do so once its push completes.
    pub fn reports_push(&self, entry: &PushJournalEntry) -> bool {
        let status = &self.view.borrow().status;
        let snapshots = status
            .hibernation
            .iter()
            .map(|(id, snapshot)| (id, snapshot))
            .chain(&status.snapshots);
        let mut matching = snapshots.filter(|(id, _)| **id == entry.snapshot);
        matching.any(|(_, snapshot)| {
            snapshot
                .pushed
                .as_ref()
                .is_none_or(|pushed| pushed.digest == entry.digest)
        })
    }

    /// Counts a stream or a probe. Only a stream wakes an idle VM or prevents it from hibernating.
    pub fn track_activity(&self, is_probe: bool) -> ActivityGuard {
        if is_probe {
            ActivityGuard::Probe(
                self.view
                    .borrow()
                    .guest
                    .as_ref()
                    .and_then(|guest| Some(guest.cpu_meter.clone()?.begin_probe())),
            )
        } else {
            self.streams.open()
        }
    }

    pub async fn exec(&self, exec: ExecRequest) -> Result<Session> {
        let GuestAccess { channel, origin, .. } = self.wait_for_guest().await?;
        ensure!(!self.view.borrow().status.is_agentless, RpcError::NoAgent);
        let defaults = workload::build_process(
            &self.spec(),
            &origin.metadata.run_config,
            self.view.borrow().status.address,
        );
        Ok(channel.spawn(Process {
            argv: exec.argv,
            stdin: exec.stdin,
            tty: exec.tty,
            ..defaults
        })?)
    }

    /// Connects through the agent, which can also reach loopback ports. Returns `None` if the port must be
    /// reached with [`Self::dial`].
    pub async fn connect(&self, port: u16) -> Result<Option<Session>> {
        let guest = self.wait_for_guest().await?;
        let uses_agent = !self.is_display_port(port) && !self.view.borrow().status.is_agentless;
        Ok(uses_agent.then(|| guest.channel.connect(port)).transpose()?)
    }

    /// Connects from the pod's network namespace to `host`, or by default to the guest.
    pub async fn dial(&self, host: Option<String>, port: u16) -> Result<TcpStream> {
        let address = match host {
            Some(host) => Some(self.resolve_ipv4(&host).await?),
            None => None,
        };
        let namespace = self
            .wait_for_guest()
            .await?
            .namespace
            .upgrade()
            .context("the VM has no network")?;
        let local_address = if self.is_display_port(port) {
            Ipv4Addr::LOCALHOST
        } else {
            GUEST_ADDRESS
        };
        let address = address
            .filter(|address| Some(*address) != self.view.borrow().status.address)
            .unwrap_or(local_address);
        if address != local_address {
            namespace.allow_local_egress().await?;
        }
        let socket = namespace.enter(|| Ok(TcpSocket::new_v4()?)).await?;
        drop(namespace);
        socket.set_nodelay(true)?;
        Ok(socket.connect((address, port).into()).await?)
    }

    /// Resolves `name` from the pod's host aliases and then on the node, as a kubelet does.
    async fn resolve_ipv4(&self, name: &str) -> Result<Ipv4Addr> {
        let spec = self.spec();
        let mut lines = spec.extra_hosts.lines().map(str::split_whitespace);
        if let Some(address) = lines.find_map(|mut fields| {
            fields
                .next()?
                .parse()
                .ok()
                .filter(|_| fields.any(|field| field == name))
        }) {
            return Ok(address);
        }
        let addresses = crate::host::resolve_ipv4((name, 0)).await?;
        Ok(*addresses
            .first()
            .context(format!("{name} has no IPv4 address"))?
            .ip())
    }

    fn is_display_port(&self, port: u16) -> bool {
        self.spec()
            .startup
            .vnc
            .as_ref()
            .is_some_and(|vnc| vnc.port == port)
    }

    pub async fn open_health_monitor(&self, enable_heartbeat: bool) -> Result<HealthMonitor> {
        Ok(HealthMonitor::new(
            self.wait_for_guest().await?.channel,
            enable_heartbeat,
        ))
    }

    /// Returns whether the guest is being paused, or is blocked on the registry or a full disk.
    pub fn is_stalled(&self) -> bool {
        let view = self.view.borrow();
        view.is_pausing
            || view
                .guest
                .as_ref()
                .is_none_or(|guest| guest.files.iter().any(|file| file.is_stalled()))
    }

    /// Reads the resource usage. This blocks while the kernel walks the guest's page tables.
    pub fn read_usage(&self) -> Option<Usage> {
        let pid = self.view.borrow().guest.as_ref()?.pid;
        metrics::read_usage(pid).ok()
    }

    /// Sends input to the VM's command or console. If that has exited, the last log entry reports it.
    pub async fn send_input(&self, control: Control) {
        let _activity = self.track_activity(false);
        if self.wait_for_guest().await.is_err() {
            return;
        }
        let input = self
            .view
            .borrow()
            .guest
            .as_ref()
            .and_then(|guest| guest.input.clone());
        match (input, control) {
            (Some(Input::Command(input)), control) => drop(input.send(control).await),
            (Some(Input::Console(serial)), Control::Input(bytes)) => drop(serial.send(&bytes).await),
            _ => {}
        }
    }

    /// Returns the running guest, after waiting for a wake that is in progress.
    async fn wait_for_guest(&self) -> Result<GuestAccess> {
        let is_waking = |view: &View| match view.status.phase {
            _ if view.status.is_idle => self.streams.has_open_streams(),
            Phase::Hibernated => self.spec().desired.power == PowerState::Run && view.status.error.is_none(),
            _ => view.is_entering_idle,
        };
        let View { status, guest, .. } = self.watch().wait_for(|view| !is_waking(view)).await?.clone();
        match (status.phase, guest) {
            (Phase::Running, Some(guest)) => Ok(guest),
            (Phase::Hibernated, _) => Err(RpcError::VmHibernated.into()),
            _ => Err(RpcError::VmNotRunning.into()),
        }
    }

    pub async fn wait_until_saved(&self) -> Result<(), VmError> {
        let is_saved = |View { status, .. }: &View| {
            let needs_disk_save = status.disks.has_unsaved_writes && self.spec().desired.persist_disks;
            !needs_disk_save && !matches!(status.phase, Phase::Running | Phase::Stopped)
        };
        let mut view = self.watch();
        match view
            .wait_for(|view| view.is_stopping && (is_saved(view) || view.status.error.is_some()))
            .await
        {
            Ok(view) if !is_saved(&view) => view.status.error.clone().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }

    pub async fn remove(&self) {
        self.removed.cancel();
        self.spec.closed().await;
    }

    /// Stops the driver and keeps the VM's persisted state.
    pub fn detach(&self) {
        self.detached.cancel();
    }
}
