//! Wraps a VM's pod together with its parsed annotations and report.

use std::{collections::BTreeMap, time::Duration};

use brood_api::{
    names,
    objects::{is_condition_true, is_deleted, is_terminated},
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::{Annotation, MachineConfig, Report, Request, SnapshotRef, SnapshotSource},
};
use k8s_openapi::{
    api::core::v1::{Pod, Toleration},
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::action::Action;

pub struct VmPod<'a> {
    pub pod: &'a Pod,
    pub machine: MachineConfig,
    pub request: Request,
    pub report: Report,
}

impl<'a> VmPod<'a> {
    pub fn new(pod: &'a Pod) -> Self {
        Self {
            pod,
            machine: MachineConfig::from_pod(pod).unwrap_or_default(),
            request: Request::from_pod(pod).unwrap_or_default(),
            report: Report::from_pod(pod),
        }
    }

    pub fn name(&self) -> String {
        self.pod.name_any()
    }

    pub fn node(&self) -> Option<&str> {
        self.pod.spec.as_ref()?.node_name.as_deref()
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        let created = self.pod.creation_timestamp().map_or(now, |time| time.0);
        now.duration_since(created).try_into().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        is_deleted(self.pod)
    }

    /// A Ready condition that predates a hibernation request is ignored.
    pub fn is_ready(&self) -> bool {
        is_condition_true(self.pod, "Ready") && self.request.hibernate.is_none() && !self.is_terminating()
    }

    /// Returns whether the pod has a running or hibernated guest that can be saved.
    pub fn has_state(&self) -> bool {
        self.report.machine_id.is_some() && !is_terminated(self.pod)
    }

    pub fn has_acknowledged(&self) -> bool {
        self.report.request == self.request.id
    }

    /// Returns the snapshot that fulfils the current hibernation request.
    pub fn hibernation(&self) -> Option<&SnapshotRef> {
        self.report.hibernation.as_ref().filter(|_| {
            self.report.is_hibernated && self.request.hibernate.is_some() && self.has_acknowledged()
        })
    }

    /// Returns the source snapshot that the pod's parent has yet to create or push.
    pub fn pending_source(&self) -> Option<&SnapshotSource> {
        let is_waiting = self.report.machine_id.is_none() && !self.is_terminating();
        self.machine
            .source
            .as_ref()
            .filter(|source| is_waiting && source.digest.is_none())
    }

    /// Returns the annotation that requests `desired` under `new_id`, or `None` if `desired` is already
    /// requested.
    pub fn request_annotation(&self, desired: Request, new_id: &str) -> Option<(String, String)> {
        let is_requested = Request {
            id: self.request.id.clone(),
            ..desired.clone()
        } == self.request;
        (!is_requested).then(|| {
            Request {
                id: new_id.into(),
                ..desired
            }
            .to_entry()
        })
    }

    pub fn request_action(&self, desired: Request, new_id: &str) -> Option<Action> {
        Some(Action::Annotate {
            pod: self.name(),
            entry: self.request_annotation(desired, new_id)?,
        })
    }

    /// Handles the user's save requests. Returns the snapshots to request from the node, and the actions that
    /// create a VMSnapshot for each pushed snapshot.
    pub fn plan_saves(&self, now: Timestamp) -> (BTreeMap<String, bool>, Vec<Action>) {
        let requested = self
            .pod
            .annotations()
            .iter()
            .filter(|_| self.has_state() && !self.is_terminating());
        let requested = Vec::from_iter(
            requested.filter_map(|(key, name)| Some((key.strip_prefix(names::SAVE_ANNOTATION)?, name))),
        );
        let save_action = |(id, name): &(&str, &String)| {
            let snapshot_ref = SnapshotRef {
                snapshot: (*id).into(),
                digest: self.report.snapshots.get(*id)?.clone(),
            };
            let owner = SnapshotOwner {
                vm: (*name).clone(),
                ..SnapshotOwner::default()
            };
            Some(Action::CompleteSave {
                pod: self.name(),
                snapshot: VMSnapshot::from_ref(&snapshot_ref, owner, Purpose::Saved, self.node(), now).into(),
            })
        };
        (
            requested.iter().map(|(id, _)| ((*id).into(), true)).collect(),
            requested.iter().filter_map(save_action).collect(),
        )
    }
}

/// Pods tolerate an unreachable node indefinitely, so a VM never starts elsewhere until its node has released
/// it.
pub fn vm_tolerations() -> Vec<Toleration> {
    let tolerate = |(key, effect): (&str, &str)| Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(effect.into()),
        ..Toleration::default()
    };
    [
        (names::TAINT_KEY, "NoSchedule"),
        ("node.kubernetes.io/not-ready", "NoExecute"),
        ("node.kubernetes.io/unreachable", "NoExecute"),
    ]
    .map(tolerate)
    .into()
}
