//! A VM that is managed through the supervisor's socket, as `brood node` manages it.

use std::{net::TcpStream, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use brood_protocol::{Control, Event};
use brood_supervisor_api::{
    Client, DesiredState, ExecRequest, Key, Origin, Phase, PodRef, PowerState, Receiver, Sender,
    SnapshotStatus, VmError, VmSpec, VmStatus, Workload,
};
use uuid::Uuid;

use crate::{Guest, worker};

pub const TENANT: &str = "tenant";
pub const KEY: Key = Key([7; 32]);
const STATUS_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Vm {
    supervisor: Client,
    spec: VmSpec,
    spec_sender: Sender<VmSpec>,
    status_receiver: Receiver<VmStatus>,
    pub status: VmStatus,
}

impl Vm {
    pub fn build_spec(guest: Guest, origin: Origin) -> VmSpec {
        let uid = Uuid::new_v4().to_string();
        VmSpec {
            pod: PodRef {
                namespace: TENANT.into(),
                name: uid.clone(),
                uid: uid.clone(),
            },
            tenant: TENANT.into(),
            key: Some(KEY),
            resources: guest.resources(),
            origin,
            startup: Default::default(),
            final_snapshot_metadata: None,
            domain: None,
            resolved_drives: [].into(),
            volume_owner: None,
            hostname: uid,
            extra_hosts: String::new(),
            resolv_conf: String::new(),
            network: None,
            workload: Workload {
                keep_alive: true,
                ..Workload::default()
            },
            mounts: vec![],
            agent_timeout: STATUS_TIMEOUT,
            desired: DesiredState::default(),
        }
    }

    /// Sends `spec` to the supervisor without waiting for the VM to start.
    pub async fn create(supervisor: &Client, spec: VmSpec) -> Result<Self> {
        let (spec_sender, status_receiver) = supervisor.manage_vm(spec.clone()).await?;
        Ok(Self {
            supervisor: supervisor.clone(),
            spec,
            spec_sender,
            status_receiver,
            status: VmStatus::default(),
        })
    }

    /// Resends the spec after the supervisor has restarted.
    pub async fn reconnect(self) -> Result<Self> {
        Self::create(&self.supervisor, self.spec).await
    }

    pub async fn start(supervisor: &Client, guest: Guest, origin: Origin) -> Result<Self> {
        let mut vm = Self::create(supervisor, Self::build_spec(guest, origin)).await?;
        vm.wait_until_running().await.map(|()| vm)
    }

    /// Starts a VM, runs the worker in it, and fills its memory.
    pub async fn start_with_data(supervisor: &Client, guest: Guest) -> Result<Self> {
        let vm = Self::start(
            supervisor,
            guest,
            Origin::Image {
                reference: guest.image.into(),
                from_template: guest.from_template,
            },
        )
        .await?;
        vm.exec(&["sh", "-c", guest.worker.start_script], guest.worker.program)
            .await?;
        vm.query_worker(&guest.fill_request()).await.map(|_| vm)
    }

    /// Starts a clone, and waits until its worker responds with the clone's hostname at the clone's address.
    pub async fn clone_from_snapshot(supervisor: &Client, guest: Guest, snapshot: &str) -> Result<Self> {
        let origin = Origin::Snapshot {
            id: snapshot.into(),
            digest: None,
            keep_identity: false,
        };
        let vm = Self::start(supervisor, guest, origin).await?;
        ensure!(
            vm.query_worker("ping").await? == vm.spec.hostname,
            "a different VM responded"
        );
        Ok(vm)
    }

    /// Waits until `extract` returns a value for the status of the latest request. Errors in the status are
    /// ignored.
    pub async fn watch_status<T>(&mut self, extract: impl Fn(&VmStatus) -> Option<T>) -> Result<T> {
        loop {
            let next = tokio::time::timeout(STATUS_TIMEOUT, self.status_receiver.next()).await;
            self.status = next
                .with_context(|| format!("timed out with status {:?}", self.status))??
                .context("the supervisor closed the connection")?;
            if let Some(extract) =
                extract(&self.status).filter(|_| self.status.request == self.spec.desired.request)
            {
                return Ok(extract);
            }
        }
    }

    pub async fn wait_for_error(&mut self) -> Result<VmError> {
        self.watch_status(|status| status.error.clone()).await
    }

    async fn wait_until<T>(&mut self, extract: impl Fn(&VmStatus) -> Option<T>) -> Result<T> {
        Ok(self
            .watch_status(|status| status.error.clone().map(Err).or_else(|| extract(status).map(Ok)))
            .await??)
    }

    pub async fn update_desired_state(&mut self, change: impl FnOnce(&mut DesiredState)) -> Result<()> {
        change(&mut self.spec.desired);
        self.spec.desired.request = Uuid::new_v4().to_string();
        Ok(self.spec_sender.send(&self.spec).await?)
    }

    pub async fn wait_until_running(&mut self) -> Result<()> {
        self.wait_until(|status| (status.phase == Phase::Running).then_some(()))
            .await
    }

    /// Requests a snapshot and returns its ID without waiting.
    pub async fn request_snapshot(&mut self) -> Result<String> {
        let id = Uuid::new_v4().to_string();
        self.update_desired_state(|desired| desired.snapshots = [(id.clone(), false)].into())
            .await?;
        Ok(id)
    }

    pub async fn create_snapshot(&mut self) -> Result<(String, SnapshotStatus)> {
        let id = self.request_snapshot().await?;
        let status = self
            .wait_until(|status| status.snapshots.get(&id).cloned())
            .await?;
        Ok((id, status))
    }

    pub async fn release_snapshots(&mut self) -> Result<()> {
        self.update_desired_state(|desired| desired.snapshots.clear())
            .await?;
        self.wait_until(|_| Some(())).await
    }

    /// Hibernates the VM and waits for the push. Returns the origin from which another node can wake it, and
    /// the bytes uploaded.
    pub async fn hibernate(&mut self) -> Result<(Origin, u64)> {
        self.update_desired_state(|desired| desired.power = PowerState::Hibernate)
            .await?;
        self.wait_until(|status| {
            let (id, snapshot) = status
                .hibernation
                .clone()
                .filter(|_| status.phase == Phase::Hibernated)?;
            let pushed = snapshot.pushed?;
            Some((
                Origin::Snapshot {
                    id,
                    digest: Some(pushed.digest),
                    keep_identity: true,
                },
                pushed.sent_bytes,
            ))
        })
        .await
    }

    pub async fn wake(&mut self) -> Result<()> {
        self.update_desired_state(|desired| desired.power = PowerState::Run)
            .await?;
        self.wait_until_running().await
    }

    pub async fn query_worker(&self, request: &str) -> Result<String> {
        let request = request.to_owned();
        let address = self.status.address.context("the VM has no address")?;
        tokio::task::spawn_blocking(move || {
            worker::send_request(TcpStream::connect((address, worker::PORT))?, &request)
        })
        .await?
    }

    pub async fn exec(&self, argv: &[&str], input: &[u8]) -> Result<String> {
        let exec = ExecRequest {
            argv: argv.iter().map(|arg| (*arg).into()).collect(),
            stdin: !input.is_empty(),
            tty: false,
            is_probe: false,
        };
        let (mut controls, mut events) = self.supervisor.exec(&self.spec.pod.uid, exec).await?;
        if !input.is_empty() {
            controls.send(&Control::Input(input.into())).await?;
            controls.send(&Control::CloseInput).await?;
        }
        let mut output = Vec::new();
        loop {
            match events.next().await? {
                Some(Event::Exited(0)) => return Ok(String::from_utf8(output)?.trim_end().into()),
                Some(Event::Stdout(data)) => output.extend(data),
                other => bail!("unexpected event from a guest command: {other:?}"),
            }
        }
    }

    pub async fn remove(self) -> Result<()> {
        Ok(self.supervisor.remove_vm(&self.spec.pod.uid).await?)
    }
}
