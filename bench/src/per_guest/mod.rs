//! The per-guest scenarios. Brood and its baseline alternate, so that both are exposed to the same noise.

mod images;

use std::time::Duration;

use anyhow::{Context, Result};
use brood_e2e::{Cluster, Guest, Node, Process, REGISTRY, Vm};
use brood_supervisor_api::Client;
use futures::future::try_join_all;

use crate::{
    api::BenchSet,
    baseline::{Baselines, Qemu},
    report::{Row, Samples},
    scenarios::Scenario,
    timing::{record_duration, wait_for_idle_host},
};

pub const DIRTY_MEMORY_REQUEST: &str = "change 16";
const GENERATIONS: usize = 200;
const CLONE_COUNT: usize = 32;
/// The default period of a polling Kubernetes probe.
const PROBE_PERIOD: Duration = Duration::from_secs(10);
const UPLOAD_LIMIT_BYTES: u64 = 24 << 20;

pub struct Bench<'a> {
    cluster: &'a Cluster,
    supervisor: Client,
    baselines: Baselines,
    guest: Guest,
    samples: usize,
}

/// Brood's samples, followed by the baseline's.
type SamplePair = [Samples; 2];

impl<'a> Bench<'a> {
    pub async fn prepare(cluster: &'a Cluster, guest: Guest, samples: usize) -> Result<Self> {
        let baselines = Baselines::prepare(
            guest,
            cluster.path(),
            &brood_cluster::Home::from_env().assets_dir().join("kernel"),
        )
        .await?;
        Ok(Self {
            cluster,
            supervisor: cluster.supervisor_client("node-1")?,
            baselines,
            guest,
            samples,
        })
    }

    pub async fn run(&self, scenario: Scenario) -> Result<Vec<Row>> {
        let name = scenario.name();
        let row = |suffix: &str, unit, pair, target| {
            Row::new(
                format!("{name}{suffix}"),
                self.guest.name.into(),
                unit,
                pair,
                Some(target),
            )
        };
        let all_rounds = self.samples;
        let few_rounds = self.samples.div_ceil(4);
        Ok(match scenario {
            Scenario::Pause => vec![row("", "ms", self.measure_pause(all_rounds).await?, 1.0 / 20.0)],
            Scenario::PauseFirst => vec![row(
                "",
                "ms",
                self.measure_first_pause(few_rounds).await?,
                1.0 / 2.0,
            )],
            Scenario::Fork => vec![row("", "ms", self.measure_fork(all_rounds, 1).await?, 1.0 / 8.0)],
            Scenario::Clone => vec![row("", "ms", self.measure_clone(all_rounds).await?, 1.0 / 2.0)],
            Scenario::Fork32 => vec![row(
                "",
                "ms",
                self.measure_fork(few_rounds, CLONE_COUNT).await?,
                1.0 / 2.0,
            )],
            Scenario::CloneMemory => vec![row("", "MiB", self.measure_clone_memory(few_rounds).await?, 1.0)],
            Scenario::Hibernate => {
                let (times, sent) = self.measure_hibernate(few_rounds).await?;
                vec![
                    row("", "ms", times, 1.0 / 10.0),
                    row("-sent", "MiB", sent, 1.0).with_limit_label(),
                ]
            }
            Scenario::WakeRemote => {
                let (times, fetched) = self.measure_remote_wake(few_rounds).await?;
                vec![
                    row("", "ms", times, 1.0 / 5.0),
                    row("-fetched", "MiB", fetched, 1.0 / 10.0),
                ]
            }
            Scenario::Generation200 => vec![row("", "ms", self.measure_generations(all_rounds).await?, 1.25)],
            Scenario::ScaleToReady => {
                vec![row("", "ms", self.measure_scale_to_ready(all_rounds).await?, 2.0)]
            }
            Scenario::ReadyLatency => vec![
                row(
                    "",
                    "ms",
                    self.measure_ready_latency(all_rounds).await?,
                    1.0 / 100.0,
                )
                .with_limit_label(),
            ],
            Scenario::ImageFirstBoot => vec![
                row(
                    "",
                    "ms",
                    self.measure_first_boot(few_rounds, true).await?,
                    1.0 / 2.0,
                ),
                row(
                    "-empty-node",
                    "ms",
                    self.measure_first_boot(few_rounds, false).await?,
                    1.0 / 2.0,
                ),
            ],
            Scenario::ImageSecondBoot => {
                let (ready, executed) = self.measure_second_boot(few_rounds).await?;
                vec![
                    row("", "ms", ready, 1.0 / 10.0),
                    row("-exec", "ms", executed, 1.0 / 10.0),
                ]
            }
            _ => vec![],
        })
    }

    /// Starts a VM with filled memory that has already taken one snapshot.
    async fn start_parent(&self) -> Result<Vm> {
        let mut vm = Vm::start_with_data(&self.supervisor, self.guest).await?;
        vm.create_snapshot().await?;
        vm.release_snapshots().await?;
        Ok(vm)
    }

    async fn measure_stock_save(&self, stock: &mut Qemu, samples: &mut Samples) -> Result<()> {
        let file = self.baselines.create_temp_file()?;
        record_duration(samples, stock.save(file.as_file())).await
    }

    async fn measure_pause(&self, rounds: usize) -> Result<SamplePair> {
        let mut vm = self.start_parent().await?;
        let mut stock = self.baselines.start_with_data(false).await?;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            vm.query_worker(DIRTY_MEMORY_REQUEST).await?;
            wait_for_idle_host().await;
            brood.add_duration(vm.create_snapshot().await?.1.pause_duration);
            vm.release_snapshots().await?;
            stock.query_worker(DIRTY_MEMORY_REQUEST).await?;
            self.measure_stock_save(&mut stock, &mut baseline).await?;
        }
        vm.remove().await.map(|()| [brood, baseline])
    }

    async fn measure_first_pause(&self, rounds: usize) -> Result<SamplePair> {
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            let mut vm = Vm::start_with_data(&self.supervisor, self.guest).await?;
            wait_for_idle_host().await;
            brood.add_duration(vm.create_snapshot().await?.1.pause_duration);
            vm.remove().await?;
            self.measure_stock_save(&mut self.baselines.start_with_data(false).await?, &mut baseline)
                .await?;
        }
        Ok([brood, baseline])
    }

    async fn start_clones(&self, snapshot: &str, count: usize) -> Result<Vec<Vm>> {
        try_join_all((0..count).map(|_| Vm::clone_from_snapshot(&self.supervisor, self.guest, snapshot)))
            .await
    }

    async fn measure_one_fork(&self, vm: &mut Vm, count: usize, samples: &mut Samples) -> Result<()> {
        vm.query_worker(DIRTY_MEMORY_REQUEST).await?;
        let children = record_duration(samples, async {
            self.start_clones(&vm.request_snapshot().await?, count).await
        })
        .await?;
        vm.release_snapshots().await?;
        remove_all(children).await
    }

    async fn measure_fork(&self, rounds: usize, count: usize) -> Result<SamplePair> {
        let mut vm = self.start_parent().await?;
        let mut qemu = self.baselines.start_with_data(true).await?;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            self.measure_one_fork(&mut vm, count, &mut brood).await?;
            qemu.query_worker(DIRTY_MEMORY_REQUEST).await?;
            let networks = try_join_all((0..count).map(|_| self.baselines.create_network())).await?;
            let fork = async {
                let template = qemu.save_template().await?;
                let clones = try_join_all(
                    networks
                        .into_iter()
                        .map(|network| self.baselines.clone_from_template(network, &template)),
                )
                .await?;
                Ok((clones, template))
            };
            record_duration(&mut baseline, fork).await?;
        }
        vm.remove().await.map(|()| [brood, baseline])
    }

    async fn measure_clone(&self, rounds: usize) -> Result<SamplePair> {
        let mut vm = self.start_parent().await?;
        let snapshot = vm.create_snapshot().await?.0;
        let template = self
            .baselines
            .start_with_data(true)
            .await?
            .save_template()
            .await?;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            remove_all(record_duration(&mut brood, self.start_clones(&snapshot, 1)).await?).await?;
            let network = self.baselines.create_network().await?;
            record_duration(
                &mut baseline,
                self.baselines.clone_from_template(network, &template),
            )
            .await?;
        }
        vm.remove().await.map(|()| [brood, baseline])
    }

    /// Brood's figure includes the memory that the clones add to the supervisor and to standby QEMUs.
    async fn measure_clone_memory(&self, rounds: usize) -> Result<SamplePair> {
        let supervisor = self.cluster.find_component(&["supervisor run", "node-1"])?;
        let template = self
            .baselines
            .start_with_data(true)
            .await?
            .save_template()
            .await?;
        let mut vm = self.start_parent().await?;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            let snapshot = vm.create_snapshot().await?.0;
            let total = || {
                anyhow::Ok(
                    self.cluster
                        .list_qemus()?
                        .into_iter()
                        .chain([supervisor])
                        .map(Process::private_memory)
                        .sum::<u64>(),
                )
            };
            wait_for_idle_host().await;
            let before = total()?;
            let children = self.start_clones(&snapshot, CLONE_COUNT).await?;
            wait_for_idle_host().await;
            brood.add_bytes(total()?.saturating_sub(before) / CLONE_COUNT as u64);
            remove_all(children).await?;

            let clone = async |_| {
                self.baselines
                    .clone_from_template(self.baselines.create_network().await?, &template)
                    .await
            };
            let clones = try_join_all((0..CLONE_COUNT).map(clone)).await?;
            wait_for_idle_host().await;
            baseline.add_bytes(
                clones
                    .iter()
                    .map(|qemu| Process(qemu.process.pid().as_raw()).private_memory())
                    .sum::<u64>()
                    / CLONE_COUNT as u64,
            );
        }
        vm.remove().await.map(|()| [brood, baseline])
    }

    async fn measure_hibernate(&self, rounds: usize) -> Result<(SamplePair, SamplePair)> {
        let mut vm = Vm::start_with_data(&self.supervisor, self.guest).await?;
        let mut stock = self.baselines.start_with_data(false).await?;
        let ([mut brood, mut baseline], [mut sent, mut limit]) = Default::default();
        vm.hibernate().await?;
        for _ in 0..rounds {
            vm.wake().await?;
            vm.query_worker(DIRTY_MEMORY_REQUEST).await?;
            Samples::add_bytes(&mut sent, record_duration(&mut brood, vm.hibernate()).await?.1);
            Samples::add_bytes(&mut limit, UPLOAD_LIMIT_BYTES);
            stock.query_worker(DIRTY_MEMORY_REQUEST).await?;
            let file = self.baselines.create_temp_file()?;
            record_duration(&mut baseline, async {
                stock
                    .save(file.as_file())
                    .await
                    .and(self.baselines.upload(file.as_file()).await)
            })
            .await?;
        }
        vm.remove().await.map(|()| ([brood, baseline], [sent, limit]))
    }

    async fn measure_remote_wake(&self, rounds: usize) -> Result<(SamplePair, SamplePair)> {
        let mut vm = Vm::start_with_data(&self.supervisor, self.guest).await?;
        let (origin, size) = vm.hibernate().await?;
        vm.remove().await?;
        let saved = self.baselines.create_temp_file()?;
        self.baselines
            .start_with_data(false)
            .await?
            .save(saved.as_file())
            .await?;
        let parts = self.baselines.upload(saved.as_file()).await?;

        let ([mut brood, mut baseline], [mut fetched, mut total]) = Default::default();
        for _ in 0..rounds {
            let node = Node::start(1, &["--local-registry", REGISTRY]).await?;
            let wake = async {
                let vm = Vm::start(&node.supervisor, self.guest, origin.clone()).await?;
                vm.exec(&["true"], b"").await.map(|_| vm)
            };
            let vm = record_duration(&mut brood, wake).await?;
            Samples::add_bytes(&mut fetched, node.supervisor.get_host_info().await?.fetched_bytes);
            Samples::add_bytes(&mut total, size);
            vm.remove().await?;
            drop(node);

            let file = self.baselines.create_temp_file()?;
            let network = self.baselines.create_network().await?;
            let restore = async {
                self.baselines.download(&parts, file.as_file()).await?;
                let qemu = self.baselines.restore(network, file.path()).await?;
                qemu.exec(&["true"], b"").await.map(|()| qemu)
            };
            record_duration(&mut baseline, restore).await?;
        }
        Ok(([brood, baseline], [fetched, total]))
    }

    /// Measures a fork of a 200th-generation VM. The baseline is a fork of a first-generation VM.
    async fn measure_generations(&self, rounds: usize) -> Result<SamplePair> {
        let fork_repeatedly = async |generations| {
            let mut vm = self.start_parent().await?;
            for _ in 0..generations {
                vm.query_worker(DIRTY_MEMORY_REQUEST).await?;
                let child =
                    Vm::clone_from_snapshot(&self.supervisor, self.guest, &vm.request_snapshot().await?)
                        .await?;
                std::mem::replace(&mut vm, child).remove().await?;
            }
            anyhow::Ok(vm)
        };
        let mut last = fork_repeatedly(GENERATIONS).await?;
        let mut first = fork_repeatedly(1).await?;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            self.measure_one_fork(&mut last, 1, &mut brood).await?;
            self.measure_one_fork(&mut first, 1, &mut baseline).await?;
        }
        remove_all(vec![last, first]).await.map(|()| [brood, baseline])
    }

    async fn measure_ready_latency(&self, rounds: usize) -> Result<SamplePair> {
        let set = BenchSet::start_with_data(self.cluster, self.guest).await?;
        let mut period = Samples::default();
        period.add_duration(PROBE_PERIOD);
        let times = set.measure_ready_latency(rounds).await?;
        set.delete().await.map(|()| [times, period])
    }

    /// The baseline is Brood's own fork without the API server.
    async fn measure_scale_to_ready(&self, rounds: usize) -> Result<SamplePair> {
        let set = BenchSet::start_with_data(self.cluster, self.guest).await?;
        let mut vm = self.start_parent().await?;
        set.measure_scale_to_ready().await.context("the first fork")?;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            set.query_worker(DIRTY_MEMORY_REQUEST)?;
            wait_for_idle_host().await;
            brood.add_duration(set.measure_scale_to_ready().await?);
            self.measure_one_fork(&mut vm, 1, &mut baseline).await?;
        }
        set.delete().await?;
        vm.remove().await.map(|()| [brood, baseline])
    }
}

async fn remove_all(vms: Vec<Vm>) -> Result<()> {
    try_join_all(vms.into_iter().map(Vm::remove)).await.map(drop)
}
