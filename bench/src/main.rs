//! Benchmarks Brood and its baselines on the same guest in one run. `docs/performance.md` describes the
//! method.

mod api;
mod baseline;
mod checkpoints;
mod cni;
mod commands;
mod lab;
mod many_sets;
mod many_vms;
mod per_guest;
mod pools;
mod report;
mod scenarios;
mod simulated;
mod streams;
mod timing;

use anyhow::Result;
use brood_e2e::{Cluster, Guest, Kubelet};
use clap::{Parser, ValueEnum};
use per_guest::Bench;
use scenarios::{Environment, Scenario};

const GUESTS: [Guest; 3] = [Guest::MEDIUM, Guest::LARGE, Guest::PYTHON];

/// Benchmarks Brood against its baselines. Run it as root on an otherwise idle machine.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Arguments {
    /// [default: all]
    scenarios: Vec<Scenario>,
    /// The last two values apply to pool-scale-out [default: all]
    #[arg(long, value_parser = [&GUESTS.map(|guest| guest.name)[..], &pools::IMAGES].concat())]
    guest: Vec<String>,
    /// The number of samples per scenario. Slow scenarios take a quarter as many
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..))]
    samples: u16,
    /// Divides the sizes of many-vms and many-sets, for a small machine
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shrink: u16,
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let scenarios = if arguments.scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &arguments.scenarios
    };
    let is_selected =
        |guest: &str| arguments.guest.is_empty() || arguments.guest.iter().any(|name| name == guest);
    let [per_guest, with_kubelet, standalone] = [
        Environment::PerGuest,
        Environment::WithKubelet,
        Environment::Standalone,
    ]
    .map(|environment| {
        Vec::from_iter(
            scenarios
                .iter()
                .copied()
                .filter(|scenario| scenario.environment() == environment),
        )
    });
    let mut rows = Vec::new();
    let samples = arguments.samples.into();
    let mut report = |new: Vec<report::Row>| {
        rows.extend(new.into_iter().inspect(|row| eprintln!("{}", row.format_line())))
    };
    for guest in GUESTS
        .into_iter()
        .filter(|guest| is_selected(guest.name))
        .filter(|_| !per_guest.is_empty())
    {
        let cluster = Cluster::up(1)?;
        block_on_in_network(&cluster, async || {
            let bench = Bench::prepare(&cluster, guest, samples).await?;
            for scenario in &per_guest {
                report(bench.run(*scenario).await?);
            }
            Ok(())
        })?;
    }
    if !with_kubelet.is_empty() {
        let cluster = Cluster::up(1)?;
        let kubelet = Kubelet::start(&cluster)?;
        kubelet.approve_csr(&cluster)?;
        block_on_in_network(&cluster, async || {
            let streams = streams::Streams::prepare(&cluster).await?;
            for scenario in &with_kubelet {
                report(streams.run(*scenario, samples).await?);
            }
            Ok(())
        })?;
    }
    for scenario in standalone {
        report(match scenario {
            Scenario::ManyVms => many_vms::run(arguments.shrink.into())?,
            Scenario::ManySets => many_sets::run(arguments.shrink.into())?,
            Scenario::Commands => commands::run(samples)?,
            Scenario::CniSwitch => cni::run()?,
            Scenario::Checkpoint8 => checkpoints::measure_checkpoints(samples)?,
            Scenario::WakeOnConnect => checkpoints::measure_wake_on_connect(samples)?,
            Scenario::PoolScaleOut => pools::measure_scale_out(samples, is_selected)?,
            Scenario::PoolControlPlane => pools::measure_control_plane(samples)?,
            Scenario::LabApply => tokio::runtime::Runtime::new()?.block_on(lab::measure_apply(samples))?,
            _ => vec![],
        });
    }
    println!(
        "{}",
        if arguments.json {
            serde_json::to_string_pretty(&rows)?
        } else {
            report::format_table(&rows)
        }
    );
    Ok(())
}

/// Runs `operation` on a new runtime in the cluster's network namespace, which the runtime's threads inherit.
fn block_on_in_network(cluster: &Cluster, operation: impl AsyncFnOnce() -> Result<()> + Send) -> Result<()> {
    cluster.run_in_network(|| tokio::runtime::Runtime::new()?.block_on(operation()))
}
