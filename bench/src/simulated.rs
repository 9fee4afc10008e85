//! Simulated nodes that run no VMs, and immediately report each of their pods as ready.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Result;
use brood_api::{
    names,
    objects::find_condition,
    vm::{Annotation, Report, Request},
};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::sync::Mutex;

/// The pods that the simulated nodes watch.
#[derive(Clone, Copy)]
pub enum WatchScope {
    /// This uses less CPU, and is sufficient if no pod's request changes.
    NewPods,
    AllPods,
}

pub struct SimulatedNodes {
    client: Client,
    names: Vec<String>,
}

/// A pod's address and the ID of the last acknowledged request. The lock serializes the pod's status updates.
type SimulatedGuest = Arc<(Ipv4Addr, Mutex<Option<String>>)>;

impl SimulatedNodes {
    pub async fn register(client: &Client, count: usize) -> Result<Self> {
        let names = Vec::from_iter((0..count).map(|index| format!("simulated-{index}")));
        for name in &names {
            let capacity = json!({ "cpu": "1000", "memory": "1Ti", "pods": "250" });
            let status = json!({ "capacity": capacity, "allocatable": capacity, "conditions": [{ "type": "Ready", "status": "True" }] });
            let labels = json!({ names::ACCELERATOR_LABEL: "kvm", names::POOL_LABEL: "default" });
            let node = json!({ "metadata": { "name": name, "labels": labels }, "status": status });
            Api::<Node>::all(client.clone())
                .create(&Default::default(), &serde_json::from_value(node)?)
                .await?;
        }
        Ok(Self {
            client: client.clone(),
            names,
        })
    }

    /// Renews leases and reports pod statuses while `operation` runs.
    pub async fn serve_during(
        &self,
        watch_scope: WatchScope,
        operation: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        tokio::select! {
            result = operation => result,
            result = self.renew_leases() => result,
            result = self.report_pod_status(watch_scope) => result,
        }
    }

    async fn renew_leases(&self) -> Result<()> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let mut interval = tokio::time::interval(Duration::from_secs(10) / u32::try_from(self.names.len())?);
        let renew = async |name: &String| {
            let spec = json!({ "renewTime": MicroTime(Timestamp::now()) });
            let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": name }, "spec": spec });
            Ok(leases
                .patch(name, &PatchParams::apply("bench"), &Patch::Apply(lease))
                .await
                .map(drop)?)
        };
        // Renewals are concurrent, because a busy API server would otherwise delay them until pods are marked
        // unready.
        let ticks = futures::stream::poll_fn(|context| interval.poll_tick(context).map(Some));
        ticks
            .zip(futures::stream::iter(self.names.iter().cycle()))
            .map(|(_, name)| Ok(name))
            .try_for_each_concurrent(None, renew)
            .await
    }

    async fn report_pod_status(&self, watch_scope: WatchScope) -> Result<()> {
        let pods = &Api::<Pod>::default_namespaced(self.client.clone());
        let mut guests = HashMap::<_, SimulatedGuest>::new();
        let mut addresses = Ipv4Addr::new(10, 99, 0, 1)..;
        let report_status = |pod: Pod| {
            let new = || {
                Arc::new((
                    addresses.next().unwrap_or(Ipv4Addr::UNSPECIFIED),
                    Mutex::default(),
                ))
            };
            let guest = guests.entry(pod.uid()).or_insert_with(new).clone();
            async move {
                let is_marked_unready =
                    find_condition(&pod, "Ready").is_some_and(|ready| ready.status == "False");
                let request = Request::from_pod(&pod)?.id;
                let mut last_request = guest.1.lock().await;
                if last_request.replace(request.clone()).as_ref() == Some(&request) && !is_marked_unready {
                    return Ok(());
                }
                let report = Report {
                    request,
                    machine_id: pod.uid(),
                    ..Report::default()
                };
                let conditions = json!([{ "type": "Ready", "status": "True" }, { "type": Report::CONDITION, "status": "True", "message": json!(report).to_string() }]);
                let status =
                    json!({ "status": { "phase": "Running", "podIP": guest.0, "conditions": conditions } });
                Ok(pods
                    .patch_status(&pod.name_any(), &Default::default(), &Patch::Strategic(status))
                    .await
                    .map(drop)?)
            }
        };
        let watcher_config = watcher::Config::default().fields(match watch_scope {
            WatchScope::NewPods => "spec.nodeName!=,status.phase=Pending",
            WatchScope::AllPods => "spec.nodeName!=",
        });
        let updates = watcher(pods.clone(), watcher_config)
            .default_backoff()
            .applied_objects();
        updates
            .filter_map(async |pod| pod.ok())
            .map(Ok)
            .try_for_each_concurrent(64, report_status)
            .await
    }
}

/// Returns the API server's count of writes to resources whose names start with one of `resources`. It
/// includes writes by the scheduler and the nodes.
pub async fn count_writes(client: &Client, resources: &[&str]) -> Result<usize> {
    let metrics = client
        .request_text(http::Request::get("/metrics").body(vec![])?)
        .await?;
    let is_write = |line: &&str| {
        let has_label = |label: &str, values: &[&str]| {
            values
                .iter()
                .any(|value| line.contains(&format!("{label}=\"{value}")))
        };
        line.starts_with("apiserver_request_total{")
            && has_label("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && has_label(",resource", resources)
    };
    Ok(metrics
        .lines()
        .filter(is_write)
        .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok())
        .sum())
}
