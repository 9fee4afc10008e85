//! Writes a pod's status and Events. The writer is a separate task, so an API server outage blocks no VM, and
//! only the latest pending observation is written.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use brood_api::{
    client::Api,
    objects::{find_condition, is_condition_true, is_terminated},
};
use brood_supervisor_api::{Phase, VmStatus};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::{ResourceExt, api::Patch, runtime::events::EventType};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinHandle};

use super::status::{Observation, READINESS_GATES_NOT_READY, build_pod_status, describe_termination};
use crate::{Node, events, retry_forever};

/// A VM that starts within this period is reported as Running in a single write.
const START_GRACE: Duration = Duration::from_millis(500);

/// Probe Events are rate-limited because the guest controls how often its probe fails.
const MIN_PROBE_EVENT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Reporter {
    last_probe_event: Option<Instant>,
    observations: Option<watch::Sender<Option<Observation>>>,
    writer: JoinHandle<()>,
    node: Arc<Node>,
    pod: watch::Receiver<Arc<Pod>>,
}

impl Reporter {
    pub fn start(node: Arc<Node>, pod: watch::Receiver<Arc<Pod>>) -> Self {
        let (observations, receiver) = watch::channel(None);
        Self {
            last_probe_event: None,
            observations: Some(observations),
            writer: tokio::spawn(write_statuses(node.clone(), pod.clone(), receiver)),
            node,
            pod,
        }
    }

    pub fn report(&mut self, observation: Observation) {
        let Some(observations) = &self.observations else {
            return;
        };
        let previous = observations.borrow().clone();
        if !observations
            .send_if_modified(|latest| latest.replace(observation.clone()).as_ref() != Some(&observation))
        {
            return;
        }
        let publish = |kind, reason: &str, message: &str| {
            events::publish_event(&self.node, &self.pod.borrow(), kind, reason, message)
        };
        if let Some(error) = observation
            .error()
            .filter(|new| previous.as_ref().and_then(Observation::error).as_ref() != Some(new))
        {
            publish(EventType::Warning, error.reason.as_str(), &error.message);
        }
        let Observation::Vm(now, health) = &observation else {
            return;
        };
        let (previous, was_ready) = match &previous {
            Some(Observation::Vm(previous, health)) => (
                Some(previous),
                previous.phase == Phase::Running && health.readiness.is_ok(),
            ),
            _ => (None, false),
        };
        if let Some(progress) = now
            .progress
            .as_ref()
            .filter(|progress| previous.and_then(|previous| previous.progress.as_ref()) != Some(progress))
        {
            publish(EventType::Normal, progress.stage.into(), &progress.message);
        }
        if let Some((kind, reason, message)) = previous.and_then(|previous| transition_event(previous, now)) {
            publish(kind, reason, &message);
        }
        if let (true, Err(observed), None) = (was_ready, &health.readiness, &health.failure)
            && self
                .last_probe_event
                .is_none_or(|timestamp| timestamp.elapsed() > MIN_PROBE_EVENT_INTERVAL)
        {
            publish(EventType::Warning, "Unhealthy", observed);
            self.last_probe_event = Some(Instant::now());
        }
    }

    /// Waits until the last observation has been written.
    pub async fn flush(&mut self) {
        self.observations = None;
        let _ = (&mut self.writer).await;
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

fn transition_event<'a>(previous: &VmStatus, now: &'a VmStatus) -> Option<(EventType, &'a str, String)> {
    match (previous.phase, now.phase, &now.termination) {
        (Phase::Starting | Phase::Stopped, Phase::Running, _) => {
            Some((EventType::Normal, "Started", "The VM is running".into()))
        }
        (Phase::Hibernated, Phase::Running, _) => {
            Some((EventType::Normal, "Woken", "The VM is running again".into()))
        }
        (Phase::Running, Phase::Hibernated, _) if now.is_idle => Some((
            EventType::Normal,
            "Idle",
            "The VM is hibernated until its next use".into(),
        )),
        (Phase::Running, Phase::Hibernated, _) => Some((
            EventType::Normal,
            "Hibernated",
            "The VM is saved and stopped".into(),
        )),
        (Phase::Running, Phase::Stopped, Some(termination)) => Some((
            EventType::Warning,
            termination.reason.into(),
            describe_termination(termination),
        )),
        _ => None,
    }
}

async fn write_statuses(
    node: Arc<Node>,
    mut pod: watch::Receiver<Arc<Pod>>,
    mut observations: watch::Receiver<Option<Observation>>,
) {
    let is_only_starting = |observation: &Observation| matches!(observation, Observation::Vm(status, _) if status.phase == Phase::Starting && status.error.is_none());
    let is_significant = |observation: &Option<Observation>| {
        observation
            .as_ref()
            .is_some_and(|observed| !is_only_starting(observed))
    };
    let _ = tokio::time::timeout(START_GRACE, observations.wait_for(is_significant)).await;

    let mut last_written = pod.borrow().status.clone().unwrap_or_default();
    let mut is_last = false;
    loop {
        let current = pod.borrow_and_update().clone();
        let observation = observations.borrow_and_update().clone();
        if let Some(observation) = observation.filter(|_| !is_terminated(&current)) {
            let status = build_pod_status(
                &current,
                &last_written,
                &observation,
                node.config.address,
                SystemTime::now(),
            );
            if status != last_written || was_marked_not_ready(&current) {
                retry_forever("writing a pod's status", || {
                    patch_status(&node, &current, &status)
                })
                .await;
                last_written = status;
            }
        }
        if is_last {
            return;
        }
        is_last = tokio::select! { changed = observations.changed() => changed, changed = pod.changed() => changed }.is_err();
    }
}

/// Kubernetes marks the pods of an unresponsive node as not ready, and the node must revert that.
fn was_marked_not_ready(pod: &Pod) -> bool {
    let is_gated = find_condition(pod, "Ready")
        .is_some_and(|ready| ready.reason.as_deref() == Some(READINESS_GATES_NOT_READY));
    is_condition_true(pod, "ContainersReady") && !is_condition_true(pod, "Ready") && !is_gated
}

/// A strategic merge patch preserves the conditions of other writers. Stale fields of this node are cleared
/// with explicit nulls.
async fn patch_status(node: &Node, pod: &Pod, status: &PodStatus) -> Result<()> {
    let mut status = json!(status);
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        for field in ["reason", "message"] {
            condition[field] = condition[field].take();
        }
    }
    if let Value::Array(addresses) = &mut status["podIPs"] {
        addresses.push(json!({ "$patch": "replace" }));
    }
    let patch = Patch::Strategic(json!({ "metadata": { "uid": pod.uid() }, "status": status }));
    let pods = Api::<Pod>::namespaced(node.client.clone(), &pod.namespace().unwrap_or_default());
    match pods
        .patch_status(&pod.name_any(), &Default::default(), &patch)
        .await
    {
        // The pod was deleted or replaced, or the status is invalid, so a retry cannot succeed.
        Err(kube::Error::Api(rejection)) if matches!(rejection.code, 404 | 422) => {
            tracing::warn!(rejection.message)
        }
        other => drop(other?),
    }
    Ok(())
}
