//! Runs a driver against the fakes, on Tokio's paused clock.

use std::{sync::Arc, time::Duration};

use brood_hardware::{DomainSpec, DriveSource, DriveSpec};
use brood_supervisor_api::{Origin, VmResources, VmSpec, VmStatus};
use parking_lot::MutexGuard;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::fake::{Call, FakeHost, FakeState};
use crate::{
    activity::StreamCounter,
    driver::{Driver, GuestEvent, Inputs},
    log::Log,
};

pub fn create_spec() -> VmSpec {
    VmSpec {
        pod: Default::default(),
        tenant: "tenant".into(),
        key: None,
        resources: VmResources {
            cpus: 1,
            memory: 1 << 20,
            disk: 1 << 20,
        },
        origin: Origin::Image {
            reference: "image".into(),
            from_template: false,
        },
        startup: Default::default(),
        hostname: "host".into(),
        extra_hosts: String::new(),
        resolv_conf: String::new(),
        network: None,
        workload: Default::default(),
        mounts: vec![],
        agent_timeout: Duration::from_secs(1),
        desired: Default::default(),
        final_snapshot_metadata: None,
        domain: None,
        resolved_drives: [].into(),
        volume_owner: None,
    }
}

pub fn create_spec_with_persistent_drive() -> VmSpec {
    let drive = DriveSpec {
        source: DriveSource::Blank,
        size: None,
        persistent_name: Some("data".into()),
    };
    let mut spec = create_spec();
    spec.domain = Some(DomainSpec {
        drive_specs: [("data".into(), drive)].into(),
        ..Default::default()
    });
    spec.desired.persist_disks = true;
    spec
}

pub struct Harness {
    pub driver: Driver<FakeHost, FakeHost>,
    pub stopping: watch::Sender<bool>,
    pub confirmed: CancellationToken,
    pub streams: StreamCounter,
    pub spec: watch::Sender<Arc<VmSpec>>,
    host: FakeHost,
    _log_directory: TempDir,
}

impl Harness {
    /// Creates a driver that the node has not confirmed yet, as after a supervisor restart.
    pub fn recover(host: FakeHost, spec: VmSpec, status: VmStatus) -> Self {
        let log_directory = tempfile::tempdir().unwrap();
        let log = Arc::new(Log::new(log_directory.path().join("log")));
        let spec = watch::Sender::new(Arc::new(spec));
        let stopping = watch::Sender::new(false);
        let confirmed = CancellationToken::new();
        let streams = StreamCounter::default();
        let inputs = Inputs {
            spec: spec.subscribe(),
            stopping: stopping.subscribe(),
            confirmed: confirmed.clone(),
            streams: streams.clone(),
        };
        let driver = Driver::new(host.clone(), host.clone(), log, Arc::default(), inputs, status);
        Self {
            driver,
            stopping,
            confirmed,
            streams,
            spec,
            host,
            _log_directory: log_directory,
        }
    }

    pub fn create(spec: VmSpec) -> Self {
        let harness = Self::recover(FakeHost::default(), spec, VmStatus::default());
        harness.confirmed.cancel();
        harness
    }

    /// Returns a running VM, with the calls of its start cleared.
    pub async fn start(spec: VmSpec) -> Self {
        let mut harness = Self::create(spec);
        harness.run_until_blocked().await;
        harness.take_calls();
        harness
    }

    /// Simulates a killed supervisor: only the store and the persisted status survive.
    pub fn restart(self) -> Self {
        let status = self.get_host().persisted_status.clone().unwrap();
        self.take_calls();
        Self::recover(self.host.clone(), VmSpec::clone(&self.spec.borrow()), status)
    }

    pub async fn run_for(&mut self, duration: Duration) {
        tokio::time::timeout(duration, self.driver.reconcile())
            .await
            .unwrap_err();
    }

    /// The paused clock advances only when every task is blocked, so this is deterministic.
    pub async fn run_until_blocked(&mut self) {
        self.run_for(Duration::from_millis(1)).await;
    }

    pub async fn update_spec(&mut self, update: impl FnOnce(&mut VmSpec)) {
        self.spec.send_modify(|spec| update(Arc::make_mut(spec)));
        self.run_until_blocked().await;
    }

    pub async fn send_event(&mut self, event: GuestEvent) {
        self.get_host()
            .guest_events
            .as_ref()
            .unwrap()
            .send(event)
            .unwrap();
        self.run_until_blocked().await;
    }

    pub fn get_host(&self) -> MutexGuard<'_, FakeState> {
        self.host.0.lock()
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.get_host().calls)
    }

    pub fn get_status(&self) -> VmStatus {
        self.driver.subscribe().borrow().status.clone()
    }
}
