//! Runs a pod's probes while its VM is running.

use std::sync::Arc;

use brood_api::{
    objects::{find_condition, is_condition_true},
    probe::Probes,
};
use brood_supervisor_api::{Phase, VmStatus};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::sources::single_container;
use crate::{
    Node,
    probe::{self, Health, ProbeTarget},
};

#[derive(Default)]
pub struct Prober {
    task: Option<ProbeTask>,
    /// The restart count of a run that hibernated before its startup probe succeeded.
    unstarted_restart_count: Option<u32>,
    /// The health when the VM became idle, which is reported until the VM has been woken and probed.
    idle_health: Option<Health>,
}

struct ProbeTask {
    restarts: u32,
    probes: Probes,
    health: watch::Receiver<Health>,
    _task: AbortOnDropHandle<()>,
}

impl Prober {
    /// Starts, restarts or stops the probes to match `status`. A malformed annotation leaves the probes
    /// unchanged.
    pub fn update_probes(
        &mut self,
        node: &Arc<Node>,
        pod: &Arc<Pod>,
        status: &VmStatus,
        is_first_status: bool,
    ) {
        let Ok(container) = single_container(pod) else {
            return;
        };
        if let Some(probe_task) = &self.task {
            self.unstarted_restart_count =
                (!probe_task.health.borrow().has_started).then_some(probe_task.restarts);
        }
        let idle_health = self.idle_health.take();
        self.idle_health = status
            .is_idle
            .then(|| idle_health.clone().unwrap_or(self.health()));
        let latest = self.task.take().filter(|probe_task| {
            status.phase == Phase::Running && probe_task.restarts == status.restart_count
        });
        let probes = probe::resolve_probes(pod, container)
            .ok()
            .or(latest.as_ref().map(|probe_task| probe_task.probes.clone()))
            .unwrap_or_default();
        if status.phase != Phase::Running
            || latest
                .as_ref()
                .is_some_and(|probe_task| probe_task.probes == probes)
        {
            self.task = latest;
            return;
        }
        let previous = latest
            .map(|probe_task| probe_task.health.borrow().clone())
            .or(idle_health)
            .or(is_first_status
                .then(|| health_from_pod_status(pod, status))
                .flatten());
        // A startup probe runs only until its first success, so a restored VM skips it.
        let has_started = previous.as_ref().map_or(
            status.is_restored && self.unstarted_restart_count != Some(status.restart_count),
            |previous| previous.has_started,
        );
        let (sender, health) = watch::channel(Health::initial(
            &probes,
            has_started,
            previous.map(|previous| previous.readiness),
        ));
        let subject = ProbeTarget {
            node: node.clone(),
            pod: pod.clone(),
            id: pod.uid().unwrap_or_default(),
            address: status
                .address
                .map(|address| address.to_string())
                .unwrap_or_default(),
            ports: container.ports.clone().unwrap_or_default(),
            run: status.restart_count,
            started_at: status.started_at.unwrap_or(std::time::UNIX_EPOCH),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(probe::run_probes(subject, probes.clone(), sender)));
        self.task = Some(ProbeTask {
            restarts: status.restart_count,
            probes,
            health,
            _task: task,
        });
    }

    pub fn health(&self) -> Health {
        self.task
            .as_ref()
            .map(|probe_task| probe_task.health.borrow().clone())
            .or(self.idle_health.clone())
            .unwrap_or(Health::UNPROBED)
    }

    /// Waits for a health change, and returns `None` if no probe task is running.
    pub async fn changed(&mut self) -> Option<()> {
        self.task.as_mut()?.health.changed().await.ok()
    }
}

/// Recovers the health that a previous process reported, so that a node restart does not mark a VM unready.
fn health_from_pod_status(pod: &Pod, status: &VmStatus) -> Option<Health> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    let message = find_condition(pod, "ContainersReady")?
        .message
        .clone()
        .unwrap_or_default();
    let readiness = if is_condition_true(pod, "ContainersReady") {
        Ok(message)
    } else {
        Err(message)
    };
    (container.restart_count == status.restart_count.cast_signed()
        && container.state.as_ref()?.running.is_some())
    .then_some(Health {
        has_started: container.started == Some(true),
        readiness,
        failure: None,
    })
}
