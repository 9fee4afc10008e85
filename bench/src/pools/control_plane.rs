//! Measures a pool on simulated nodes. The baseline is a client that creates the same objects with the fewest
//! writes.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use brood_api::kubevirt::{self, VirtualMachine, VirtualMachineInstance};
use brood_e2e::Cluster;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams},
    runtime::{WatchStreamExt, watcher},
};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Pool;
use crate::{
    api, block_on_in_network,
    report::{Row, Samples},
    simulated::{self, SimulatedNodes, WatchScope},
    timing::{record_duration, wait_for_idle_host},
};

const NODE_COUNT: usize = 50;
const POOL_SIZE: i32 = 1000;
const LARGE_POOL_SIZE: i32 = 5000;
const MEMORY_LIMIT: u64 = 100 << 20;
const IDLE_PERIOD: Duration = Duration::from_secs(30);
const CONCURRENCY: usize = 64;
const IMAGE: &str = "brood.local/busybox";

pub fn measure_control_plane(samples: usize) -> Result<Vec<Row>> {
    let [mut times, mut writes, mut idle_writes, mut memory, mut growth] = <[[Samples; 2]; 5]>::default();
    for round in 0..samples.div_ceil(4) {
        let cluster = Cluster::up(1)?;
        cluster.kubectl(&["cordon", "node-1"])?;
        let measure = async || {
            let client = api::build_client(&cluster).await?;
            let operator = || cluster.find_component(&["brood operator"]);
            let nodes = SimulatedNodes::register(&client, NODE_COUNT).await?;
            let operation = async {
                Pool::create(&client, "model", IMAGE, "boot", Value::Null)
                    .await?
                    .scale(1)
                    .await?;
                let baseline = BaselineClient::from_template(&client, "model-0").await?;
                operator()?.send_signal(Signal::SIGSTOP)?;
                let before = count_writes(&client).await?;
                record_duration(&mut times[1], baseline.run()).await?;
                writes[1].add_count(count_writes(&client).await? - before);
                baseline.clear().await?;
                operator()?.kill()?;

                Pool::create(&client, "awake", IMAGE, "boot", Value::Null)
                    .await?
                    .scale(1)
                    .await?;
                let pool = Pool::create(&client, "pool", IMAGE, "boot", Value::Null).await?;
                let before = count_writes(&client).await?;
                record_duration(&mut times[0], pool.scale(POOL_SIZE)).await?;
                wait_for_idle_host().await;
                let after_scale_out = count_writes(&client).await?;
                writes[0].add_count(after_scale_out - before);
                if round == 0 {
                    tokio::time::sleep(IDLE_PERIOD).await;
                    idle_writes[0].add_count(count_writes(&client).await? - after_scale_out);
                    idle_writes[1].add_count(after_scale_out - before);
                    record_duration(&mut growth[0], pool.scale(LARGE_POOL_SIZE)).await?;
                    memory[0].add_bytes(operator()?.sum_proc_field("status", "VmHWM") << 10);
                    memory[1].add_bytes(MEMORY_LIMIT);
                }
                Ok(())
            };
            nodes.serve_during(WatchScope::NewPods, operation).await
        };
        block_on_in_network(&cluster, measure)?;
    }
    growth[1] = times[0].clone();
    let row = |suffix, size: i32, unit, pair, target| {
        Row::new(
            format!("pool-control-plane{suffix}"),
            format!("{size} VMs"),
            unit,
            pair,
            target,
        )
    };
    Ok(vec![
        row("", POOL_SIZE, "ms", times, Some(1.25)),
        row("-writes", POOL_SIZE, "writes", writes, None),
        row("-at-rest", POOL_SIZE, "writes", idle_writes, Some(0.0)),
        row("-growth", LARGE_POOL_SIZE, "ms", growth, None),
        row("-memory", LARGE_POOL_SIZE, "MiB", memory, Some(1.0)).with_limit_label(),
    ])
}

async fn count_writes(client: &Client) -> Result<usize> {
    simulated::count_writes(client, &["pods", "virtualmachine", "controllerrevisions"]).await
}

/// For each VM, creates three objects and writes two statuses, all copied from objects that the operator
/// created.
struct BaselineClient {
    client: Client,
    template_name: String,
    /// The collection URL and the JSON of the VM, its instance and its pod.
    objects: Vec<(String, Value)>,
}

impl BaselineClient {
    const LABEL: &str = "plain";

    async fn from_template(client: &Client, template_name: &str) -> Result<Self> {
        let mut objects = Vec::new();
        let namespace = Some("default");
        for (collection, name) in [
            (VirtualMachine::url_path(&(), namespace), template_name.into()),
            (
                VirtualMachineInstance::url_path(&(), namespace),
                template_name.into(),
            ),
            (Pod::url_path(&(), namespace), kubevirt::pod_name(template_name)),
        ] {
            let mut object: Value = client
                .request(http::Request::get(format!("{collection}/{name}")).body(vec![])?)
                .await?;
            let old = object["metadata"].take();
            object["metadata"] =
                json!({ "name": name, "labels": old["labels"], "annotations": old["annotations"] });
            object["metadata"]["labels"][Self::LABEL] = "yes".into();
            object["spec"]
                .as_object_mut()
                .and_then(|spec| spec.remove("nodeName"));
            objects.push((collection, object));
        }
        Ok(Self {
            client: client.clone(),
            template_name: template_name.into(),
            objects,
        })
    }

    async fn send(&self, method: &str, path: &str, body: String) -> Result<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", "application/json");
        Ok(self.client.request::<Value>(request.body(body.into())?).await?["metadata"].take())
    }

    async fn run(&self) -> Result<()> {
        let resource_versions = Mutex::new(BTreeMap::new());
        let create = async |index: i32| {
            let name = format!("plain-{index}");
            let mut owners = Value::Null;
            for (collection, object) in &self.objects {
                let mut body = json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"], "spec": object["spec"] });
                body["metadata"]["ownerReferences"] = owners;
                let metadata = self
                    .send(
                        "POST",
                        collection,
                        body.to_string().replace(&self.template_name, &name),
                    )
                    .await?;
                owners = json!([{ "apiVersion": object["apiVersion"], "kind": object["kind"], "name": name, "uid": metadata["uid"], "controller": true }]);
                resource_versions
                    .lock()
                    .insert((collection, name.clone()), metadata["resourceVersion"].clone());
            }
            anyhow::Ok(())
        };
        let report = async |pod: Pod| {
            let name = kubevirt::instance_name(&pod.name_any())
                .context("not an instance's pod")?
                .to_owned();
            for (collection, object) in self.objects[..2].iter().rev() {
                let metadata = json!({ "name": name, "resourceVersion": resource_versions.lock().get(&(collection, name.clone())) });
                let body = json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "status": object["status"] });
                self.send("PUT", &format!("{collection}/{name}/status"), body.to_string())
                    .await?;
            }
            anyhow::Ok(())
        };
        let running = watcher::Config::default()
            .labels(Self::LABEL)
            .fields("status.phase=Running");
        let running = watcher(Api::<Pod>::default_namespaced(self.client.clone()), running)
            .default_backoff()
            .applied_objects();
        let mut observed = std::collections::HashSet::new();
        let running = running
            .filter_map(|pod| std::future::ready(pod.ok().filter(|pod| observed.insert(pod.name_any()))));
        let creating = stream::iter(0..POOL_SIZE)
            .map(create)
            .buffer_unordered(CONCURRENCY)
            .try_collect::<()>();
        let reporting = running
            .take(POOL_SIZE.try_into()?)
            .map(report)
            .buffer_unordered(CONCURRENCY)
            .try_collect::<()>();
        tokio::try_join!(creating, reporting).map(drop)
    }

    async fn clear(&self) -> Result<()> {
        let client = &self.client;
        let delete_params = DeleteParams::default().grace_period(0);
        let selector = ListParams::default().labels(Self::LABEL);
        Api::<Pod>::default_namespaced(client.clone())
            .delete_collection(&delete_params, &selector)
            .await?;
        Api::<VirtualMachineInstance>::default_namespaced(client.clone())
            .delete_collection(&delete_params, &selector)
            .await?;
        Ok(Api::<VirtualMachine>::default_namespaced(client.clone())
            .delete_collection(&delete_params, &selector)
            .await
            .map(drop)?)
    }
}
