//! Decides which pods to evict. The API server additionally enforces their PodDisruptionBudgets.

use std::collections::HashMap;

use brood_api::objects::{is_condition_true, is_deleted, is_terminated};
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;

use super::{Action, context::Rollout};
use crate::{
    api::Progress,
    hosts::{HostPod, Inventory, PodKind},
};

/// The time for which the last ready replica of a workload is protected while another replica starts.
const LAST_REPLICA_GRACE: SignedDuration = SignedDuration::from_mins(2);

#[derive(Default)]
struct Replicas {
    serving: usize,
    all: usize,
}

pub struct Evictions<'a> {
    /// The keys are controller UIDs.
    workloads: HashMap<&'a str, Replicas>,
    /// The time at which the protection of a last replica expires.
    pub requeue_at: Option<Timestamp>,
}

fn controller_uid(pod: &Pod) -> Option<&str> {
    Some(
        &pod.owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true))?
            .uid,
    )
}

impl<'a> Evictions<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut workloads = HashMap::<_, Replicas>::new();
        for pod in inventory.pods.iter().filter(|pod| !is_terminated(pod)) {
            if let Some(replicas) = controller_uid(pod).map(|uid| workloads.entry(uid).or_default()) {
                replicas.all += 1;
                replicas.serving += usize::from(is_condition_true(pod, "Ready") && !is_deleted(&**pod));
            }
        }
        Self {
            workloads,
            requeue_at: None,
        }
    }

    /// Plans the eviction of `host_pod` if it is allowed, and returns the reason why the pod still exists.
    pub fn evict(
        &mut self,
        rollout: &Rollout<'_>,
        progress: &Progress,
        host_pod: HostPod<'_>,
        actions: &mut Vec<Action>,
    ) -> String {
        let name = host_pod.name();
        let options = &rollout.options;
        match host_pod.kind {
            _ if is_deleted(host_pod.pod) => return format!("{name} is stopping"),
            PodKind::Static => return format!("{name} is a static pod, which only its node can restart"),
            PodKind::Bare if !options.accepts_disruption => {
                return format!("{name} has no controller to recreate it, so delete it manually");
            }
            _ => {}
        }
        let replicas = controller_uid(host_pod.pod).and_then(|uid| self.workloads.get_mut(uid));
        if let Some(replicas) =
            replicas.filter(|_| host_pod.is_serving() && host_pod.kind == PodKind::Replaceable)
        {
            let until =
                rollout.step_start_time(progress) + LAST_REPLICA_GRACE.min(options.step_timeout() / 2);
            if replicas.serving == 1 && replicas.all > 1 && rollout.input.now < until {
                self.requeue_at = Some(self.requeue_at.map_or(until, |deadline| deadline.min(until)));
                return format!("{name} is the last of its replicas that is ready");
            }
            replicas.serving -= 1;
        }
        actions.push(Action::Evict(host_pod.pod.clone().into()));
        format!("{name} is not evicted yet, because its disruption budget must allow it")
    }
}
