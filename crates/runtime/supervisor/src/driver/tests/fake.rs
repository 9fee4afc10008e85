//! An in-memory VMM and store. They record each call, and can be told to fail or block it.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use brood_protocol::Event;
use brood_store::{PushResult, SnapshotName};
use brood_supervisor_api::{VmSpec, VmStatus, stored::SnapshotMetadata};
use brood_vmm::ShutdownReason;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    driver::{Fork, Guest, GuestEvent, LoadSample, Snapshot, StartSource, Store, Vmm},
    image::ProgressReporter,
    metrics::Operation,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    ResolveOrigin,
    Launch,
    StartCommand,
    Fork,
    Capture,
    Resume,
    Kill,
    Commit,
    PushManifest,
    WriteState,
    AttachNetwork,
    ReleaseNetwork,
    DiscardPackets,
    Prewarm,
}

/// Identifies the content of a snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Origin,
    Memory,
    Disks,
    Checkpoint,
}

#[derive(Clone)]
pub struct FakeSnapshot(pub Content, Arc<SnapshotMetadata>);

impl From<Content> for FakeSnapshot {
    fn from(content: Content) -> Self {
        Self(content, Arc::default())
    }
}

impl Snapshot for FakeSnapshot {
    fn metadata(&self) -> &SnapshotMetadata {
        &self.1
    }
}

#[derive(Default)]
pub struct FakeState {
    pub calls: Vec<Call>,
    pub failing_calls: HashSet<Call>,
    pub blocked_calls: HashSet<Call>,
    pub launched_from: Vec<Content>,
    pub snapshots: HashMap<String, FakeSnapshot>,
    pub persisted_status: Option<VmStatus>,
    pub shutdown_reason: Option<ShutdownReason>,
    pub cpu_load: f64,
    pub hibernation_blocker: Option<String>,
    pub guest_events: Option<mpsc::UnboundedSender<GuestEvent>>,
    pub packet_signal: Arc<Notify>,
}

#[derive(Clone, Default)]
pub struct FakeHost(pub Arc<Mutex<FakeState>>);

impl FakeHost {
    fn record(&self, call: Call) -> Result<()> {
        let mut state = self.0.lock();
        state.calls.push(call);
        ensure!(
            !state.failing_calls.contains(&call),
            "injected failure of {call:?}"
        );
        Ok(())
    }

    async fn record_async(&self, call: Call) -> Result<()> {
        self.record(call)?;
        if self.0.lock().blocked_calls.contains(&call) {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

impl Vmm for FakeHost {
    type Snapshot = FakeSnapshot;
    type Guest = FakeGuest;
    type Standby = ();
    type PacketListener = Arc<Notify>;
    type ForkLease = ();

    async fn resolve_origin(
        &mut self,
        _: &Arc<VmSpec>,
        _: &mut VmStatus,
        _: ProgressReporter,
    ) -> Result<Option<StartSource<FakeSnapshot>>> {
        self.record_async(Call::ResolveOrigin).await?;
        Ok(Some(StartSource {
            snapshot: Content::Origin.into(),
            keeps_identity: false,
        }))
    }

    fn check_compatibility(&self, _: &VmSpec, _: &FakeSnapshot) -> Result<()> {
        Ok(())
    }

    async fn launch(
        &mut self,
        _: &Arc<VmSpec>,
        status: &mut VmStatus,
        source: StartSource<FakeSnapshot>,
        _: Option<()>,
    ) -> Result<(FakeGuest, Operation)> {
        self.record_async(Call::Launch).await?;
        status.machine_id = Some("machine".into());
        let (sender, events) = mpsc::unbounded_channel();
        let mut state = self.0.lock();
        state.launched_from.push(source.snapshot.0);
        state.guest_events = Some(sender);
        Ok((
            FakeGuest {
                host: self.clone(),
                events,
            },
            Operation::Boot,
        ))
    }

    async fn fork(&self, _: &mut FakeGuest, _: &VmSpec, _: &str) -> Result<Fork<Self>> {
        self.record_async(Call::Fork).await?;
        Ok(Fork {
            snapshot: Content::Memory.into(),
            lease: (),
            pause_duration: Duration::ZERO,
        })
    }

    fn lease_snapshot(&self, _: &FakeSnapshot) {}

    fn prepare_forks(&self, _: &mut FakeGuest, _: FakeSnapshot, (): ()) {}

    async fn prewarm(&self, _: &VmSpec, _: &FakeSnapshot) -> Result<Option<()>> {
        self.record(Call::Prewarm).map(Some)
    }

    async fn kill_standby(&self, (): ()) {}

    async fn attach_network(&mut self, _: &Arc<VmSpec>, _: &mut VmStatus) -> Result<()> {
        self.record(Call::AttachNetwork)
    }

    async fn reattach_network(&self, _: &Arc<VmSpec>, _: &VmStatus) -> Result<Option<Ipv4Addr>> {
        self.record(Call::AttachNetwork)
            .map(|()| Some(Ipv4Addr::LOCALHOST))
    }

    fn release_network(&mut self) {
        self.record(Call::ReleaseNetwork).unwrap();
    }

    async fn count_forwarded_packets(&self) -> Result<u64> {
        Ok(0)
    }

    async fn listen_for_packets(&self) -> Result<Arc<Notify>> {
        Ok(self.0.lock().packet_signal.clone())
    }

    async fn wait_for_packet(listener: &Arc<Notify>) {
        listener.notified().await;
    }

    async fn queue_padding_packet(&self) -> Result<()> {
        Ok(())
    }

    fn discard_queued_packets(&self) -> Result<()> {
        self.record(Call::DiscardPackets)
    }
}

pub struct FakeGuest {
    host: FakeHost,
    events: mpsc::UnboundedReceiver<GuestEvent>,
}

impl Guest for FakeGuest {
    type Snapshot = FakeSnapshot;
    type Access = ();

    fn get_access(&self) {}

    fn accepts_input(&self) -> bool {
        true
    }

    fn has_agent(&self) -> bool {
        true
    }

    fn find_hibernation_blocker(&self) -> Option<String> {
        self.host.0.lock().hibernation_blocker.clone()
    }

    fn set_address(&mut self, _: Ipv4Addr) {}

    fn poll_config_drift(&mut self, _: &VmSpec) -> bool {
        false
    }

    async fn sync_config(&mut self, _: &VmSpec, _: &mut VmStatus) -> Result<()> {
        Ok(())
    }

    fn start_command(&mut self, _: &VmSpec, _: &VmStatus) -> Result<()> {
        self.host.record(Call::StartCommand)
    }

    async fn stop_command(&mut self, _: Duration) -> Option<Event> {
        Some(Event::Exited(0))
    }

    fn mark_command_exited(&mut self) {}

    async fn next_event(&mut self) -> GuestEvent {
        self.events.recv().await.unwrap()
    }

    async fn wait_for_exit(&self) -> String {
        std::future::pending().await
    }

    fn reset_load(&self) {}

    fn sample_load(&self) -> LoadSample {
        LoadSample {
            cpu_load: Some(self.host.0.lock().cpu_load),
            is_stalled: false,
        }
    }

    fn has_runnable_thread(&self) -> bool {
        false
    }

    async fn fetch_origin(&self) -> Result<()> {
        Ok(())
    }

    async fn flush(&mut self, _: Duration) -> Result<()> {
        Ok(())
    }

    async fn capture(&mut self, _: &VmSpec) -> Result<FakeSnapshot> {
        self.host.record(Call::Capture).map(|()| Content::Memory.into())
    }

    async fn resume(&mut self) -> Result<()> {
        self.host.record(Call::Resume)
    }

    fn has_dirty_persistent_disks(&self, _: &VmSpec) -> bool {
        true
    }

    async fn snapshot_persistent_disks(&mut self, _: &VmSpec) -> Result<FakeSnapshot> {
        Ok(Content::Disks.into())
    }

    async fn shut_down(&mut self, _: Duration) -> bool {
        true
    }

    async fn kill(&mut self) {
        self.host.record(Call::Kill).unwrap();
    }

    async fn take_shutdown_reason(&mut self) -> Option<ShutdownReason> {
        self.host.0.lock().shutdown_reason.take()
    }

    fn snapshot_all_disks(&self) -> Result<FakeSnapshot> {
        Ok(Content::Disks.into())
    }
}

impl Store for FakeHost {
    type Snapshot = FakeSnapshot;

    async fn load(&self, name: &SnapshotName, _: Option<&str>) -> Result<Option<FakeSnapshot>> {
        Ok(self.0.lock().snapshots.get(&name.id).cloned())
    }

    async fn publish(&self, _: &SnapshotName, _: &FakeSnapshot) {}

    async fn commit(&self, name: &SnapshotName, snapshot: &FakeSnapshot) -> Result<()> {
        // Yielding gives a concurrent push the chance to send its manifest too early.
        tokio::task::yield_now().await;
        self.record_async(Call::Commit).await?;
        self.0.lock().snapshots.insert(name.id.clone(), snapshot.clone());
        Ok(())
    }

    async fn cache(&self, name: &SnapshotName, snapshot: &FakeSnapshot) -> Result<()> {
        self.commit(name, snapshot).await
    }

    fn delete(&self, name: &SnapshotName) -> Result<()> {
        self.0.lock().snapshots.remove(&name.id);
        Ok(())
    }

    fn push(
        &self,
        _: &Arc<VmSpec>,
        id: &str,
        _: FakeSnapshot,
        committed: Option<CancellationToken>,
    ) -> AbortOnDropHandle<Result<PushResult>> {
        let host = self.clone();
        let digest = format!("digest-{id}");
        AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(committed) = committed {
                committed.cancelled().await;
            }
            host.record_async(Call::PushManifest).await?;
            Ok(PushResult {
                digest,
                sent_bytes: 0,
            })
        }))
    }

    fn extract_persistent_disks(&self, _: &VmSpec, _: &FakeSnapshot) -> Result<FakeSnapshot> {
        Ok(Content::Disks.into())
    }

    async fn write_state(&self, _: &Arc<VmSpec>, status: VmStatus) -> Result<()> {
        self.record(Call::WriteState)?;
        self.0.lock().persisted_status = Some(status);
        Ok(())
    }

    fn delete_state(&self, _: &VmSpec) -> Result<()> {
        self.0.lock().persisted_status = None;
        Ok(())
    }

    fn notify_snapshots_changed(&self) {}
}
