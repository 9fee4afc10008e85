//! Drives Brood through the API server.

use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use brood_api::{
    cocoonset::{CocoonSet, CocoonSetStatus, Phase},
    objects::is_condition_true,
};
use brood_e2e::{API_SERVER, Cluster, Guest, run_with_input, worker};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    api::{AttachParams, Patch},
    config::Kubeconfig,
    runtime::{wait::await_condition, watcher::watch_object},
};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{report::Samples, timing::record_duration};

pub struct BenchSet {
    sets: Api<CocoonSet>,
    pods: Api<Pod>,
    main_address: String,
}

pub async fn build_client(cluster: &Cluster) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(cluster.path().join("kubeconfig"))?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.cluster_url = API_SERVER.parse()?;
    config.proxy_url = None;
    Ok(brood_api::connect::create_client(config)?)
}

pub fn is_ready(pod: Option<&Pod>) -> bool {
    pod.is_some_and(|pod| is_condition_true(pod, "Ready"))
}

pub fn query_worker(address: &str, request: &str) -> Result<String> {
    worker::send_request(TcpStream::connect((address, worker::PORT))?, request)
}

impl BenchSet {
    /// Creates a set, runs the worker in its main agent, and fills its memory.
    pub async fn start_with_data(cluster: &Cluster, guest: Guest) -> Result<Self> {
        let client = build_client(cluster).await?;
        let sets = Api::default_namespaced(client.clone());
        let pods = Api::<Pod>::default_namespaced(client);
        let agent = json!({ "image": guest.image, "resources": { "limits": { "memory": guest.resources().memory.to_string() } } });
        let set = CocoonSet::new(
            "bench",
            serde_json::from_value(json!({ "agent": agent, "snapshotPolicy": "never" }))?,
        );
        sets.create(&Default::default(), &set).await?;
        let main = await_condition(pods.clone(), "bench-0", is_ready).await?;

        let exec_args = [
            "--server",
            API_SERVER,
            "exec",
            "-i",
            "bench-0",
            "--",
            "sh",
            "-c",
            guest.worker.start_script,
        ];
        run_with_input(&mut cluster.kubectl_command(&exec_args), guest.worker.program)?;
        let instance = Self {
            sets,
            pods,
            main_address: main
                .and_then(|pod| pod.status?.pod_ip)
                .context("the pod has no IP address")?,
        };
        instance.query_worker(&guest.fill_request())?;
        Ok(instance)
    }

    pub fn query_worker(&self, request: &str) -> Result<String> {
        query_worker(&self.main_address, request)
    }

    /// Scales the set, and returns the address of each agent.
    pub async fn scale(&self, replicas: u32) -> Result<Vec<String>> {
        let patch = Patch::Merge(json!({ "spec": { "agent": { "replicas": replicas } } }));
        self.sets.patch("bench", &Default::default(), &patch).await?;
        Ok(self
            .wait_until_running()
            .await?
            .agents
            .into_iter()
            .filter_map(|agent| agent.member.ip)
            .collect())
    }

    pub async fn wait_until_running(&self) -> Result<CocoonSetStatus> {
        let is_running = |set: &CocoonSet| {
            set.status.as_ref().is_some_and(|status| {
                status.phase == Phase::Running && Some(status.observed_generation) == set.metadata.generation
            })
        };
        let set = await_condition(self.sets.clone(), "bench", |set: Option<&CocoonSet>| {
            set.is_some_and(is_running)
        })
        .await?;
        set.and_then(|set| set.status).context("the set was deleted")
    }

    /// Raises `replicas` to 1, measures the time until a watch reports the pod Ready, and scales back to 0.
    pub async fn measure_scale_to_ready(&self) -> Result<Duration> {
        let mut updates = watch_object(self.pods.clone(), "bench-1").boxed();
        updates.try_next().await?;
        let scale = async |replicas: u32| {
            let patch = Patch::Merge(json!({ "spec": { "agent": { "replicas": replicas } } }));
            self.sets.patch("bench", &Default::default(), &patch).await
        };
        let start = Instant::now();
        scale(1).await?;
        while !is_ready(updates.try_next().await?.flatten().as_ref()) {}
        let elapsed = start.elapsed();
        scale(0).await?;
        while updates.try_next().await?.flatten().is_some() {}
        Ok(elapsed)
    }

    /// Measures the time from a `vmware-rpctool` request in the guest until a watch reports the pod Ready.
    pub async fn measure_ready_latency(&self, rounds: usize) -> Result<Samples> {
        let probe = json!({ "guestInfo": [{ "key": "ready", "value": "yes" }] });
        self.sets
            .patch(
                "bench",
                &Default::default(),
                &Patch::Merge(json!({ "spec": { "agent": { "readinessProbe": probe } } })),
            )
            .await?;
        let script =
            r#"while read value; do vmware-rpctool "info-set guestinfo.ready $value" >/dev/null; done"#;
        let mut shell = self
            .pods
            .exec(
                "bench-0",
                ["sh", "-c", script],
                &AttachParams::default().stdin(true),
            )
            .await?;
        let mut input = shell.stdin().context("the exec session has no stdin")?;
        let mut times = Samples::default();
        let mut updates = watch_object(self.pods.clone(), "bench-0").boxed();
        for _ in 0..rounds {
            input.write_all(b"no\n").await?;
            while is_ready(updates.try_next().await?.flatten().as_ref()) {}
            let become_ready = async {
                input.write_all(b"yes\n").await?;
                while !is_ready(updates.try_next().await?.flatten().as_ref()) {}
                Ok(())
            };
            record_duration(&mut times, become_ready).await?;
        }
        Ok(times)
    }

    pub async fn delete(self) -> Result<()> {
        self.sets.delete("bench", &Default::default()).await?;
        Ok(
            await_condition(self.sets, "bench", |set: Option<&CocoonSet>| set.is_none())
                .await
                .map(drop)?,
        )
    }
}
