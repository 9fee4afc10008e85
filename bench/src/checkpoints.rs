//! Measures checkpoints and rollbacks of eight VMs, and the time to first byte from an idle VM.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use brood_api::checkpoint::{Checkpoint, CheckpointSpec, Phase};
use brood_e2e::{Cluster, Guest, Node, REGISTRY, Vm};
use futures::future::try_join_all;
use kube::{Api, runtime::wait::await_condition};

use crate::{
    api::{self, BenchSet},
    baseline::{Baselines, Qemu},
    block_on_in_network,
    per_guest::DIRTY_MEMORY_REQUEST,
    report::{Row, Samples},
    timing::{record_duration, wait_for_idle_host},
};

const GUEST: Guest = Guest::MEDIUM;
const MEMBER_COUNT: u32 = 8;

struct StockVms {
    baselines: Baselines,
    vms: Vec<Qemu>,
}

impl StockVms {
    async fn restore(&mut self, saved: &[&std::path::Path]) -> Result<Duration> {
        self.vms.clear();
        let networks = try_join_all(saved.iter().map(|_| self.baselines.create_network())).await?;
        wait_for_idle_host().await;
        let start = Instant::now();
        let restore = async |(network, saved): (_, &&std::path::Path)| {
            let qemu = self.baselines.restore(network, saved).await?;
            qemu.query_worker("ping").await.map(|_| qemu)
        };
        self.vms = try_join_all(networks.into_iter().zip(saved).map(restore)).await?;
        Ok(start.elapsed())
    }

    /// Dirties memory and saves every VM. Also returns the times until the files were written and until they
    /// were uploaded.
    async fn save(&mut self) -> Result<(Vec<tempfile::NamedTempFile>, [Duration; 2])> {
        try_join_all(
            self.vms
                .iter()
                .map(|qemu| qemu.query_worker(DIRTY_MEMORY_REQUEST)),
        )
        .await?;
        let files = self
            .vms
            .iter()
            .map(|_| self.baselines.create_temp_file())
            .collect::<Result<Vec<_>>>()?;
        wait_for_idle_host().await;
        let start = Instant::now();
        try_join_all(
            self.vms
                .iter_mut()
                .zip(&files)
                .map(|(qemu, file)| qemu.save(file.as_file())),
        )
        .await?;
        let written = start.elapsed();
        try_join_all(files.iter().map(|file| self.baselines.upload(file.as_file()))).await?;
        Ok((files, [written, start.elapsed()]))
    }
}

async fn create_checkpoint(
    checkpoints: &Api<Checkpoint>,
    name: &str,
    roll_back_to: Option<String>,
) -> Result<()> {
    let spec = CheckpointSpec {
        roll_back_to,
        ..CheckpointSpec::for_set("bench")
    };
    checkpoints
        .create(&Default::default(), &Checkpoint::new(name, spec))
        .await?;
    let is_finished = |item: Option<&Checkpoint>| {
        item.is_some_and(|item| matches!(item.phase(), Phase::Ready | Phase::Failed))
    };
    let finished = await_condition(checkpoints.clone(), name, is_finished)
        .await?
        .context("the checkpoint was deleted")?;
    ensure!(finished.phase() == Phase::Ready, "{:?}", finished.status);
    Ok(())
}

pub fn measure_checkpoints(samples: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::up(1)?;
    let [mut saves, mut local_saves, mut rollbacks, mut local_rollbacks] = <[[Samples; 2]; 4]>::default();
    block_on_in_network(&cluster, async || {
        let checkpoints = Api::default_namespaced(api::build_client(&cluster).await?);
        let set = BenchSet::start_with_data(&cluster, GUEST).await?;
        let members = set.scale(MEMBER_COUNT - 1).await?;
        let query_all = async |request: &'static str| {
            let query = |address: &String| {
                let address = address.clone();
                tokio::task::spawn_blocking(move || api::query_worker(&address, request))
            };
            try_join_all(members.iter().map(query))
                .await?
                .into_iter()
                .collect::<Result<Vec<_>>>()
        };
        create_checkpoint(&checkpoints, "first", None).await?;

        let kernel = brood_cluster::Home::from_env().assets_dir().join("kernel");
        let mut stock = StockVms {
            baselines: Baselines::prepare(GUEST, cluster.path(), &kernel).await?,
            vms: vec![],
        };
        let first = stock.baselines.create_temp_file()?;
        stock
            .baselines
            .start_with_data(false)
            .await?
            .save(first.as_file())
            .await?;
        stock.restore(&[first.path(); MEMBER_COUNT as usize]).await?;

        for round in 0..samples.div_ceil(4) {
            let name = format!("round-{round}");
            query_all(DIRTY_MEMORY_REQUEST).await?;
            record_duration(&mut saves[0], create_checkpoint(&checkpoints, &name, None)).await?;
            query_all(DIRTY_MEMORY_REQUEST).await?;
            let roll_back = async {
                create_checkpoint(&checkpoints, &format!("undo-{round}"), Some(name)).await?;
                set.wait_until_running().await?;
                query_all("ping").await
            };
            record_duration(&mut rollbacks[0], roll_back).await?;

            let (files, [written, uploaded]) = stock.save().await?;
            local_saves[1].add_duration(written);
            saves[1].add_duration(uploaded);
            let (_, [written, uploaded]) = stock.save().await?;
            let restored = stock
                .restore(&Vec::from_iter(files.iter().map(|file| file.path())))
                .await?;
            local_rollbacks[1].add_duration(written + restored);
            rollbacks[1].add_duration(uploaded + restored);
        }
        Ok(())
    })?;
    local_saves[0] = saves[0].clone();
    local_rollbacks[0] = rollbacks[0].clone();
    let row = |(name, pair): (&str, _)| Row::new(name.into(), GUEST.name.into(), "ms", pair, Some(0.1));
    Ok([
        ("checkpoint-8", saves),
        ("checkpoint-8-no-upload", local_saves),
        ("rollback-8", rollbacks),
        ("rollback-8-no-upload", local_rollbacks),
    ]
    .map(row)
    .into())
}

/// The baseline is Brood's own clone. A node without standbys simulates a VM whose standby has expired.
pub fn measure_wake_on_connect(samples: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::up(1)?;
    let [mut with_standby, mut without_standby] = <[[Samples; 2]; 2]>::default();
    block_on_in_network(&cluster, async || {
        let supervisor = cluster.supervisor_client("node-1")?;
        let node_without_standbys =
            Node::start(1, &["--local-registry", REGISTRY, "--standbys", "0"]).await?;
        let mut parent = Vm::start_with_data(&supervisor, GUEST).await?;
        let snapshot = parent.create_snapshot().await?.0;
        let mut idle_vms = [
            Vm::start_with_data(&supervisor, GUEST).await?,
            Vm::start_with_data(&node_without_standbys.supervisor, GUEST).await?,
        ];
        for vm in &mut idle_vms {
            vm.update_desired_state(|desired| desired.idle_timeout = Some(Duration::from_secs(1)))
                .await?;
        }
        for _ in 0..samples {
            for (vm, [times, _]) in idle_vms.iter_mut().zip([&mut with_standby, &mut without_standby]) {
                vm.watch_status(|status| {
                    status
                        .hibernation
                        .as_ref()
                        .filter(|_| status.is_idle)?
                        .1
                        .pushed
                        .clone()
                })
                .await?;
                record_duration(times, vm.query_worker("ping")).await?;
                vm.wait_until_running().await?;
            }
            record_duration(
                &mut with_standby[1],
                Vm::clone_from_snapshot(&supervisor, GUEST, &snapshot),
            )
            .await?
            .remove()
            .await?;
        }
        Ok(())
    })?;
    without_standby[1] = with_standby[1].clone();
    let row = |(name, pair): (&str, _)| Row::new(name.into(), GUEST.name.into(), "ms", pair, Some(2.0));
    Ok([
        ("wake-on-connect", with_standby),
        ("wake-on-connect-late", without_standby),
    ]
    .map(row)
    .into())
}
