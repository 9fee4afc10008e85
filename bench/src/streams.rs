//! Compares a VM's streams with a container's, through the same API server.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use brood_e2e::{API_SERVER, Cluster, Kubelet, Process, run_with_input};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::AttachParams, runtime::wait::await_condition};
use serde_json::json;
use tokio::task::block_in_place;

use crate::{
    api,
    report::{Row, Samples},
    scenarios::Scenario,
    timing::{record_duration, wait_for_idle_host},
};

/// The pod and node names for Brood, followed by those for the baseline.
const PODS: [(&str, &str); 2] = [("vm", "node-1"), ("container", Kubelet::NAME)];
const SIZES_MIB: [usize; 2] = [1, 256];

pub struct Streams<'a> {
    cluster: &'a Cluster,
    pods: Api<Pod>,
    qemu: Process,
}

/// Generates data that does not compress.
fn generate_incompressible(mebibytes: usize) -> Vec<u8> {
    (0..(mebibytes as u64) << 17)
        .flat_map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes())
        .collect()
}

impl<'a> Streams<'a> {
    pub async fn prepare(cluster: &'a Cluster) -> Result<Self> {
        let pods = Api::<Pod>::default_namespaced(api::build_client(cluster).await?);
        for (name, node) in PODS {
            let command = ["nc", "-ll", "-p", "9000", "-e", "cat"];
            let container = json!({ "name": name, "image": "brood.local/busybox", "command": command, "resources": { "limits": { "memory": "1Gi" } } });
            let pod = json!({ "metadata": { "name": name }, "spec": { "nodeName": node, "containers": [container] } });
            pods.create(&Default::default(), &serde_json::from_value(pod)?)
                .await?;
            await_condition(pods.clone(), name, api::is_ready).await?;
        }
        Ok(Self {
            cluster,
            pods,
            qemu: cluster.list_qemus()?.pop().context("the VM has no QEMU")?,
        })
    }

    pub async fn run(&self, scenario: Scenario, samples: usize) -> Result<Vec<Row>> {
        if scenario == Scenario::Exec {
            let row = |suffix, times| Row::new(scenario.name() + suffix, "1g".into(), "ms", times, Some(0.5));
            return Ok(vec![
                row("", self.measure_exec(samples, false).await?),
                row("-kubectl", self.measure_exec(samples, true).await?),
            ]);
        }
        let mut rows = Vec::new();
        for size in SIZES_MIB {
            let data = generate_incompressible(size);
            let mut times = <[Samples; 2]>::default();
            let [mut emulator, mut total] = Default::default();
            for _ in 0..samples.div_ceil(4) {
                for ((pod, _), times) in PODS.iter().zip(&mut times) {
                    wait_for_idle_host().await;
                    let before = self.qemu.cpu_time();
                    let elapsed = block_in_place(|| {
                        if scenario == Scenario::Copy {
                            self.measure_copy(pod, &data)
                        } else {
                            self.measure_port_forward(pod, &data)
                        }
                    })?;
                    times.add_duration(elapsed);
                    if *pod == "vm" {
                        Samples::add_duration(&mut emulator, self.qemu.cpu_time().saturating_sub(before));
                        Samples::add_duration(&mut total, elapsed);
                    }
                }
            }
            let input = format!("{size} MiB");
            rows.push(Row::new(scenario.name(), input.clone(), "ms", times, None));
            rows.push(Row::new(
                scenario.name() + "-emulator",
                input,
                "ms",
                [emulator, total],
                None,
            ));
        }
        Ok(rows)
    }

    async fn measure_exec(&self, rounds: usize, use_kubectl: bool) -> Result<[Samples; 2]> {
        let mut times = <[Samples; 2]>::default();
        for _ in 0..rounds {
            for ((pod, _), times) in PODS.iter().zip(&mut times) {
                let run = async {
                    if use_kubectl {
                        return block_in_place(|| {
                            self.cluster
                                .kubectl(&["--server", API_SERVER, "exec", pod, "--", "true"])
                        })
                        .map(drop);
                    }
                    let mut process = self.pods.exec(pod, ["true"], &AttachParams::default()).await?;
                    let status = process
                        .take_status()
                        .context("the exec session has no status channel")?
                        .await;
                    ensure!(
                        status.and_then(|status| status.status).as_deref() == Some("Success"),
                        "`true` failed in {pod}"
                    );
                    Ok(())
                };
                record_duration(times, run).await?;
            }
        }
        Ok(times)
    }

    /// Measures a copy into the pod and back.
    fn measure_copy(&self, pod: &str, data: &[u8]) -> Result<Duration> {
        let directory = tempfile::tempdir_in(self.cluster.path())?;
        fs_err::write(directory.path().join("there"), data)?;
        let remote_path = format!("{pod}:/tmp/file");
        let start = std::time::Instant::now();
        for [from, to] in [["there", &remote_path], [&remote_path, "back"]] {
            run_with_input(
                self.cluster
                    .kubectl_command(&["--server", API_SERVER, "cp", from, to])
                    .current_dir(directory.path()),
                b"",
            )?;
        }
        let elapsed = start.elapsed();
        ensure!(
            fs_err::read(directory.path().join("back"))? == data,
            "the copy from {pod} differs"
        );
        Ok(elapsed)
    }

    /// Measures a round trip through an echo server on a new connection.
    fn measure_port_forward(&self, pod: &str, data: &[u8]) -> Result<Duration> {
        let arguments = [
            "--server",
            API_SERVER,
            "port-forward",
            "--address=127.0.0.1",
            pod,
            ":9000",
        ];
        let mut kubectl = self
            .cluster
            .kubectl_command(&arguments)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(kubectl.stdout.take().context("kubectl has no stdout pipe")?).lines();
        let first = lines
            .next()
            .context("kubectl exited before it printed an address")??;
        let mut echoed = vec![1; data.len()];
        let start = std::time::Instant::now();
        let socket = TcpStream::connect(
            first
                .split(' ')
                .nth(2)
                .context("kubectl printed no forwarding address")?,
        )?;
        std::thread::scope(|scope| {
            scope.spawn(|| (&socket).write_all(data));
            (&socket).read_exact(&mut echoed)
        })?;
        let elapsed = start.elapsed();
        kubectl.kill().and_then(|()| kubectl.wait())?;
        ensure!(echoed == data, "the echo from {pod} differs");
        Ok(elapsed)
    }
}
