//! Waits for CRDs and workloads to become ready, and diagnoses those that do not.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use futures::{StreamExt, future::try_join_all, stream};
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use super::{Cluster, discovery::ObjectId, find_condition, object_name};
use crate::{Finding, Lab, State, json_array, json_str};

const CRD_TYPE: (&str, &str) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");

#[derive(Clone)]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The hint to report for an image pull failure. It is set only for a new workload, whose failure cannot
    /// be a stale backoff.
    pub image_pull_hint: Option<&'static str>,
}

impl Workload {
    pub fn from_object(object: &Value) -> Option<Self> {
        let ObjectId {
            kind,
            namespace,
            name,
            ..
        } = ObjectId::from_object(object);
        ["Deployment", "StatefulSet"]
            .contains(&kind.as_str())
            .then_some(Self {
                kind,
                namespace,
                name,
                image_pull_hint: None,
            })
    }

    pub fn subject(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }

    pub fn pod_labels(object: &Value) -> String {
        let labels = object["spec"]["selector"]["matchLabels"]
            .as_object()
            .into_iter()
            .flatten();
        Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", json_str(value)))).join(",")
    }
}

/// Returns the reason why a pod is not running, if its status has one.
pub fn diagnose_pod(pod: &Value) -> Option<String> {
    let scheduled = find_condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return Some(format!(
            "{}: {}",
            json_str(&scheduled["reason"]),
            json_str(&scheduled["message"])
        ));
    }
    iter_container_statuses(pod).find_map(|container| {
        let name = json_str(&container["name"]);
        let state = &container["state"];
        let terminated = [&state["terminated"], &container["lastState"]["terminated"]]
            .into_iter()
            .find(|terminated| terminated.is_object());
        match (state["waiting"]["reason"].as_str(), terminated) {
            _ if container["ready"] == true => None,
            (None | Some("CrashLoopBackOff"), Some(terminated)) if terminated["exitCode"] != 0 => {
                Some(format!(
                    "{name} exited with code {} ({}): {}",
                    terminated["exitCode"],
                    json_str(&terminated["reason"]),
                    json_str(&terminated["message"]).trim()
                ))
            }
            (None | Some("ContainerCreating" | "PodInitializing"), _) => None,
            (Some(reason), _) => Some(format!(
                "{name}: {reason}: {}",
                json_str(&state["waiting"]["message"])
            )),
        }
    })
}

/// Returns whether a container of `pod` is waiting for an image that cannot be pulled.
pub fn has_image_pull_failure(pod: &Value) -> bool {
    iter_container_statuses(pod).any(|container| {
        let reason = json_str(&container["state"]["waiting"]["reason"]);
        matches!(
            reason,
            "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName"
        )
    })
}

fn iter_container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .iter()
        .flat_map(|key| json_array(&pod["status"][key]))
}

fn is_rolled_out(workload: &Value) -> bool {
    let status = &workload["status"];
    let desired = workload["spec"]["replicas"].as_u64().unwrap_or(1);
    status["observedGeneration"] == workload["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "readyReplicas"]
            .iter()
            .all(|key| status[key].as_u64().unwrap_or(0) == desired)
}

impl Cluster {
    /// Returns the message of the latest Warning event for an object.
    pub async fn get_latest_warning(
        &self,
        namespace: &str,
        (kind, name): (&str, &str),
    ) -> Result<Option<String>> {
        let fields = format!("type=Warning,involvedObject.kind={kind},involvedObject.name={name}");
        let events = self
            .api("v1", "Event", namespace)
            .list(&kube::api::ListParams::default().fields(&fields))
            .await?;
        let latest = events
            .iter()
            .map(|event| &event.data)
            .max_by_key(|event| json_str(&event["lastTimestamp"]));
        Ok(latest.map(|event| json_str(&event["message"]).into()))
    }

    async fn check_workload(&self, workload: &Workload) -> Result<Finding> {
        let finding = |state, reason: &str| Ok(Finding::new(workload.subject(), state, reason));
        let Some(live) = self
            .api("apps/v1", &workload.kind, &workload.namespace)
            .get_opt(&workload.name)
            .await?
        else {
            return finding(State::Failed, "it does not exist");
        };
        let live = json!(live);
        if is_rolled_out(&live) {
            return finding(State::Ok, "");
        }
        let pods = self
            .list("v1", "Pod", &workload.namespace, &Workload::pod_labels(&live))
            .await?;
        let newest = pods.iter().rfind(|pod| {
            find_condition(pod, "Ready")["status"] != "True" && pod["metadata"]["deletionTimestamp"].is_null()
        });
        let replica_failure = find_condition(&live, "ReplicaFailure")["message"]
            .as_str()
            .map(String::from);
        let reason = match replica_failure.or(newest.and_then(diagnose_pod)) {
            None => {
                self.get_latest_warning(
                    &workload.namespace,
                    newest.map_or((&workload.kind, &workload.name), |pod| ("Pod", object_name(pod))),
                )
                .await?
            }
            known => known,
        };
        let ready = live["status"]["readyReplicas"].as_u64().unwrap_or(0);
        let reason = reason.unwrap_or_else(|| {
            format!(
                "{ready} of {} pods are ready, and the rollout is in progress",
                live["spec"]["replicas"]
            )
        });
        match workload
            .image_pull_hint
            .filter(|_| newest.is_some_and(has_image_pull_failure))
        {
            Some(hint) => finding(State::Failed, &format!("{reason}; {hint}")),
            None => finding(State::NotReady, &reason),
        }
    }

    async fn check_crd(&self, name: &str) -> Result<Finding> {
        let live = json!(self.api(CRD_TYPE.0, CRD_TYPE.1, "").get_opt(name).await?);
        let names = find_condition(&live, "NamesAccepted");
        let (state, reason) = match find_condition(&live, "Established")["status"].as_str() {
            _ if live.is_null() => (State::Failed, "it does not exist"),
            Some("True") => (State::Ok, ""),
            _ if names["status"] == "False" => (State::Failed, json_str(&names["message"])),
            _ => (State::NotReady, "it is not established yet"),
        };
        Ok(Finding::new(format!("{} {name}", CRD_TYPE.1), state, reason))
    }
}

impl Lab {
    /// Calls `poll` after every change in `watched`, until it reports completion or `timeout` expires. `poll`
    /// returns its current value and whether it is done.
    pub(crate) async fn watch_until<T>(
        &self,
        watched: Vec<Api<DynamicObject>>,
        timeout: Duration,
        mut poll: impl AsyncFnMut() -> Result<(T, bool)>,
    ) -> Result<T> {
        let watches = watched
            .into_iter()
            .map(|api| watcher(api, Default::default()).default_backoff().boxed());
        let mut changes = stream::select_all(watches).ready_chunks(1024);
        let deadline = tokio::time::Instant::now() + timeout;
        loop {
            let (value, is_done) = poll().await?;
            if is_done || tokio::time::Instant::now() >= deadline {
                return Ok(value);
            }
            let _ = tokio::time::timeout_at(deadline, changes.next()).await;
        }
    }

    /// Returns findings for the CRDs and workloads that are not ready. Without `timeout`, it checks once and
    /// does not wait.
    pub(crate) async fn wait_for_readiness(
        &self,
        crds: &[String],
        workloads: &[Workload],
        timeout: Option<Duration>,
    ) -> Result<Vec<Finding>> {
        let cluster = self.cluster().await?;
        let timeout = timeout.unwrap_or_default();
        let mut reported = BTreeSet::new();
        let mut evaluate = |findings: Vec<Finding>| {
            let waiting = Vec::from_iter(findings.iter().filter(|finding| finding.state == State::NotReady));
            for line in waiting
                .iter()
                .map(|finding| format!("{}: {}", finding.subject, finding.detail))
            {
                if !timeout.is_zero() && reported.insert(line.clone()) {
                    self.report_progress(&line);
                }
            }
            let is_done = waiting.is_empty() || findings.iter().any(|finding| finding.state == State::Failed);
            Ok((findings, is_done))
        };
        let poll = async || evaluate(try_join_all(crds.iter().map(|name| cluster.check_crd(name))).await?);
        let mut findings = self
            .watch_until(vec![cluster.api(CRD_TYPE.0, CRD_TYPE.1, "")], timeout, poll)
            .await?;

        let namespaces = BTreeSet::from_iter(workloads.iter().map(|workload| &workload.namespace));
        let kinds = [
            ("apps/v1", "Deployment"),
            ("apps/v1", "StatefulSet"),
            ("v1", "Pod"),
        ];
        let watched = namespaces
            .iter()
            .flat_map(|namespace| kinds.map(|(version, kind)| cluster.api(version, kind, namespace)));
        let timeout = if findings.iter().all(|finding| finding.state == State::Ok) {
            timeout
        } else {
            Duration::ZERO
        };
        let poll = async || {
            evaluate(try_join_all(workloads.iter().map(|workload| cluster.check_workload(workload))).await?)
        };
        findings.extend(self.watch_until(watched.collect(), timeout, poll).await?);
        findings.retain(|finding| finding.state != State::Ok);
        Ok(findings)
    }
}
