//! The task for one pod, which sends the VM's spec to the supervisor and writes the VM's status to the pod.
//!
//! ```text
//! prepare ──► manage ──► finished ──► pod released or deleted ──► remove the VM
//!    │ ▲        │ ▲
//!    └─┘        └─┘     retried while a Secret is missing, or the supervisor is unreachable
//! ```

mod dns;
mod drives;
mod environment;
mod error;
mod health;
mod image;
mod reporter;
mod sources;
mod status;
mod teardown;
mod unsupported;
mod vm_spec;
mod volumes;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use brood_api::{
    client::Api,
    objects::{has_finalizer, is_deleted, is_terminated},
    vm::{Annotation, MachineConfig, Report},
};
use brood_controller_runtime::backoff::Backoff;
use brood_protocol::Mount;
use brood_supervisor_api::{Login, Phase, VmPolicy, VmSpec, VmStatus};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use health::Prober;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use reporter::Reporter;
use status::Observation;
use tokio::sync::watch;
use vm_spec::SpecError;
use volumes::Volumes;

use self::error::{PodError, PodErrorReason};
use crate::{Node, peers::HostsWatch, retry_forever};

pub use teardown::tear_down_vm;

const SUPERVISOR_BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
const DEPENDENCY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

pub async fn run(node: Arc<Node>, pod: watch::Receiver<Arc<Pod>>, adopted: Option<VmSpec>) {
    let current = pod.borrow().clone();
    let mut watched = pod.clone();
    let hosts = MachineConfig::from_pod(&current)
        .ok()
        .and_then(|machine| machine.hosts);
    let peers = hosts.map(|name| {
        node.peers
            .subscribe(&node.client, current.namespace().unwrap_or_default(), name)
    });
    let mut task = PodTask {
        reporter: Reporter::start(node.clone(), pod.clone()),
        node: &node,
        pod,
        peers,
        vm_spec: adopted,
    };
    tokio::select! {
        _ = task.run_lifecycle() => {}
        _ = watched.wait_for(|_| false) => {}
    }
    tear_down_vm(&node, &current.uid().unwrap_or_default(), task.vm_spec).await;
}

struct PodTask<'a> {
    node: &'a Arc<Node>,
    pod: watch::Receiver<Arc<Pod>>,
    reporter: Reporter,
    peers: Option<Arc<HostsWatch>>,
    /// The spec is set from the creation of the VM until its teardown.
    vm_spec: Option<VmSpec>,
}

/// A change in an object that the pod references.
enum Update {
    Mounts(Vec<Mount>),
    Logins(Vec<Login>),
}

impl PodTask<'_> {
    fn current_pod(&mut self) -> Arc<Pod> {
        self.pod.borrow_and_update().clone()
    }

    async fn run_lifecycle(&mut self) -> Result<()> {
        let mut volumes = Volumes::default();
        if self.vm_spec.is_none() {
            self.vm_spec = self.prepare_spec(&mut volumes).await?;
        }
        if self.vm_spec.is_some() {
            let mounts = volumes
                .watch_mounts(self.node.clone(), self.pod.clone())
                .map(Update::Mounts);
            let logins = image::watch_credentials(self.node.clone(), self.current_pod()).map(Update::Logins);
            let mut updates = stream::select(mounts, logins).boxed();
            let mut delays = SUPERVISOR_BACKOFF.start();
            while let Err(error) = self.manage_vm(&mut updates).await {
                let error = PodError {
                    reason: PodErrorReason::SupervisorDown,
                    message: format!("{error:#}"),
                };
                self.reporter.report(Observation::Unknown(error));
                tokio::time::sleep(delays.next_delay()).await;
            }
        }
        let pod = self.pod.wait_for(|pod| is_released(pod)).await?.clone();
        let uid = pod.uid().unwrap_or_default();
        tear_down_vm(self.node, &uid, self.vm_spec.clone()).await;
        self.vm_spec = None;
        self.reporter.flush().await;
        let pods = Api::<Pod>::namespaced(self.node.client.clone(), &pod.namespace().unwrap_or_default());
        let delete_params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions {
                uid: Some(uid),
                resource_version: None,
            });
        let delete = || async {
            match pods.delete(&pod.name_any(), &delete_params).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
                deleted => Ok(deleted.map(drop)?),
            }
        };
        retry_forever("deleting a pod", delete).await;
        Ok(())
    }

    /// Returns `None` if the pod must not have a VM.
    async fn prepare_spec(&mut self, volumes: &mut Volumes) -> Result<Option<VmSpec>> {
        let mut delays = DEPENDENCY_BACKOFF.start();
        loop {
            let pod = self.current_pod();
            // Restarting the VM would replace its saved disks with older ones, and a terminating pod would
            // wait indefinitely for a save.
            let is_final = is_deleted(&*pod)
                || MachineConfig::from_pod(&pod)
                    .is_ok_and(|machine| !VmPolicy::for_domain(machine.domain.as_ref()).restarts_from_origin);
            if is_final && Report::from_pod(&pod).machine_id.is_some() && !is_terminated(&pod) {
                let error = PodError {
                    reason: PodErrorReason::VMLost,
                    message: "the node has lost the VM's persisted state".into(),
                };
                self.reporter.report(Observation::Rejected(error));
                return Ok(None);
            }
            if is_terminated(&pod) || is_deleted(&*pod) {
                return Ok(None);
            }
            match vm_spec::build_initial_spec(self.node, &pod, volumes).await {
                Ok(vm_spec) => return Ok(Some(vm_spec)),
                Err(SpecError::Transient(error)) => self.reporter.report(Observation::Waiting(error)),
                Err(SpecError::Ignored(error)) => {
                    self.reporter.report(Observation::Waiting(error));
                    return Ok(None);
                }
                Err(SpecError::Permanent(error)) => {
                    self.reporter.report(Observation::Rejected(error));
                    return Ok(None);
                }
            }
            // The failure is a missing Secret or ConfigMap, or an unreachable API server.
            let _ = tokio::time::timeout(
                delays.next_delay(),
                self.pod.wait_for(|pod| pod.metadata.deletion_timestamp.is_some()),
            )
            .await;
        }
    }

    /// Runs until the VM has finished or must be torn down, or the supervisor disconnects.
    async fn manage_vm(&mut self, updates: &mut BoxStream<'_, Update>) -> Result<()> {
        let mut keys = self.node.keys.subscribe();
        let mut hosts = self.peers.as_ref().map(|hosts_watch| hosts_watch.hosts.clone());
        let mut prober = Prober::default();
        let mut status = None::<VmStatus>;
        let mut connection = None;
        loop {
            let pod = self.current_pod();
            let vm_spec = self.vm_spec.as_mut().context("the VM has been torn down")?;
            let peers = hosts.as_mut().and_then(|hosts| hosts.borrow_and_update().clone());
            vm_spec::update_spec(vm_spec, &pod, &keys.borrow_and_update(), peers);
            let health = prober.health();
            // An unready VM must not become idle, because no Service would route the packet that wakes it.
            vm_spec
                .desired
                .idle_timeout
                .take_if(|_| health.readiness.is_err());
            vm_spec.desired.probe_failure = health.failure;
            if is_released(&pod) && vm_spec.final_snapshot_metadata.is_some() {
                return Ok(());
            }
            let (sent, (spec_sender, statuses)) = match &mut connection {
                Some(connection) => connection,
                None => connection.insert((
                    vm_spec.clone(),
                    self.node.supervisor.manage_vm(vm_spec.clone()).await?,
                )),
            };
            if sent != vm_spec {
                spec_sender.send(vm_spec).await?;
                sent.clone_from(vm_spec);
            }
            let is_first_status = status.is_none();
            let unregistered_save = status
                .as_ref()
                .and_then(|status| status.disks.get_unregistered_save(&sent.desired));
            let create_snapshot = async {
                let save = unregistered_save?;
                Some(
                    retry_forever("creating the VMSnapshot of a disk save", || {
                        drives::create_disk_snapshot(self.node, sent, save)
                    })
                    .await,
                )
            };
            tokio::select! {
                next = statuses.next() => status = Some(next?.context("the supervisor has disconnected")?),
                changed = self.pod.changed() => changed?,
                changed = keys.changed() => changed?,
                Some(()) = async { hosts.as_mut()?.changed().await.ok() } => {}
                Some(()) = prober.changed() => {}
                Some(id) = create_snapshot => vm_spec.desired.registered_disk_save = Some(id),
                Some(update) = updates.next() => match update {
                    Update::Mounts(mounts) => vm_spec.mounts = mounts,
                    Update::Logins(logins) => vm_spec.startup.logins = logins,
                },
            }
            let Some(status) = &status else { continue };
            prober.update_probes(self.node, &self.pod.borrow(), status, is_first_status);
            let status = status.clone();
            if status.phase == Phase::Starting && status.error.is_some() {
                vm_spec::refresh_drives(self.node, &pod, vm_spec).await;
            }
            // The successor starts from the latest VMSnapshot as soon as this pod terminates, so termination
            // waits for the disks.
            if status.phase == Phase::Finished && !status.disks.is_synced(&vm_spec.desired) {
                self.reporter
                    .report(Observation::SavingDisks(status.error.map(Into::into)));
                continue;
            }
            let has_finished = status.phase == Phase::Finished;
            self.reporter
                .report(Observation::Vm(status.into(), prober.health()));
            if has_finished {
                return Ok(());
            }
        }
    }
}

/// Returns whether the pod is deleted and the operator has removed its finalizer.
fn is_released(pod: &Pod) -> bool {
    is_deleted(pod) && !has_finalizer(pod)
}
