//! Pool benchmarks: cloned versus booted VMs, and the control plane alone.

mod control_plane;

use anyhow::Result;
use brood_api::kubevirt::{START_ANNOTATION, VirtualMachinePool};
use brood_e2e::Cluster;
pub use control_plane::measure_control_plane;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::Patch, runtime::wait::await_condition};
use serde_json::{Value, json};

use crate::{
    api, block_on_in_network,
    report::{Row, Samples},
    timing::record_duration,
};

pub const IMAGES: [&str; 2] = ["busybox", "debian-disk"];
const REPLICA_COUNT: i32 = 20;

struct Pool {
    api: Api<VirtualMachinePool>,
    name: String,
}

impl Pool {
    /// Creates a pool with no replicas. A VM with a bootable disk is ready when its agent, which starts last,
    /// responds.
    async fn create(
        client: &Client,
        name: &str,
        image: &str,
        start_mode: &str,
        probe: Value,
    ) -> Result<Self> {
        let labels = json!({ "labels": { "app": name } });
        let instance = json!({
            "domain": { "devices": {}, "resources": { "requests": { "memory": "512Mi", "cpu": "100m" } } },
            "volumes": [{ "name": "root", "containerDisk": { "image": image } }],
            "readinessProbe": probe,
            "terminationGracePeriodSeconds": 0,
        });
        let vm = json!({ "metadata": labels, "spec": { "runStrategy": "Always", "template": { "metadata": labels, "spec": instance } } });
        let spec = json!({ "replicas": 0, "selector": { "matchLabels": labels["labels"] }, "virtualMachineTemplate": vm });
        let mut pool = VirtualMachinePool::new(name, serde_json::from_value(spec)?);
        let api = Api::default_namespaced(client.clone());
        pool.annotations_mut()
            .insert(START_ANNOTATION.into(), start_mode.into());
        api.create(&Default::default(), &pool).await?;
        Ok(Self {
            api,
            name: name.into(),
        })
    }

    /// Scales the pool and waits until its status reports all replicas ready.
    async fn scale(&self, replicas: i32) -> Result<()> {
        self.api
            .patch(
                &self.name,
                &Default::default(),
                &Patch::Merge(json!({ "spec": { "replicas": replicas } })),
            )
            .await?;
        let is_scaled = |pool: Option<&VirtualMachinePool>| {
            pool.and_then(|pool| pool.status.as_ref())
                .is_some_and(|status| [status.replicas, status.ready_replicas] == [replicas; 2])
        };
        Ok(await_condition(self.api.clone(), &self.name, is_scaled)
            .await
            .map(drop)?)
    }

    /// Scales the pool to zero and waits until its pods are deleted.
    async fn scale_to_zero(&self, previous_replicas: i32) -> Result<()> {
        self.scale(0).await?;
        let pods = Api::<Pod>::default_namespaced(self.api.clone().into_client());
        for index in 0..previous_replicas {
            let pod = brood_api::kubevirt::pod_name(&format!("{}-{index}", self.name));
            await_condition(pods.clone(), &pod, |pod: Option<&Pod>| pod.is_none()).await?;
        }
        Ok(())
    }
}

/// The bootable disk has one sample, because 20 full boots take many minutes.
pub fn measure_scale_out(samples: usize, is_selected: impl Fn(&str) -> bool) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (image, rounds) in IMAGES
        .into_iter()
        .zip([samples.div_ceil(4), 1])
        .filter(|(image, _)| is_selected(image))
    {
        let [mut first, mut repeated, mut booted] = <[Samples; 3]>::default();
        for _ in 0..rounds {
            let cluster = Cluster::up(1)?;
            block_on_in_network(&cluster, async || {
                let client = api::build_client(&cluster).await?;
                let image = format!("brood.local/{image}");
                // The image is pulled first so that neither side pays for the download.
                let puller = Pool::create(&client, "puller", &image, "boot", Value::Null).await?;
                puller.scale(1).await?;
                puller.scale_to_zero(1).await?;
                let probe = || json!({ "guestAgentPing": {} });
                let clones = Pool::create(&client, "cloned", &image, "clone", probe()).await?;
                for times in [&mut first, &mut repeated] {
                    record_duration(times, clones.scale(REPLICA_COUNT)).await?;
                    clones.scale_to_zero(REPLICA_COUNT).await?;
                }
                record_duration(
                    &mut booted,
                    Pool::create(&client, "booted", &image, "boot", probe())
                        .await?
                        .scale(REPLICA_COUNT),
                )
                .await
            })?;
        }
        rows.push(Row::new(
            "pool-scale-out".into(),
            image.into(),
            "ms",
            [repeated, booted.clone()],
            Some(1.0 / 20.0),
        ));
        rows.push(Row::new(
            "pool-scale-out-first".into(),
            image.into(),
            "ms",
            [first, booted],
            Some(1.0 / 20.0),
        ));
    }
    Ok(rows)
}
