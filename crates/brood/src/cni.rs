//! The `brood cni` subcommands. Doc comments in this file are the `--help` text.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use brood_cni_migration::{
    agent::Agent,
    api::{self, CNIMigration, Network, Phase},
    commands::Commands,
    install::{self, AgentConfig},
    preflight::PreflightResult,
};
use clap::{Args, Subcommand};
use kube::ResourceExt;

use crate::kube_options::KubeOptions;

#[derive(Subcommand)]
pub enum Command {
    /// Show the nodes' current network and the plan for a switch, without changing anything
    Plan {
        /// The name of the target CNIProvider
        #[arg(long)]
        to: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Show the plan, prompt for confirmation, and migrate the cluster to another network
    Switch {
        /// The name of the target CNIProvider
        #[arg(long)]
        to: String,
        #[command(flatten)]
        options: Options,
        /// Skip the confirmation prompt
        #[arg(short, long)]
        yes: bool,
        /// Return as soon as the migration is created
        #[arg(long)]
        no_wait: bool,
    },
    /// Show each node's progress until the migration completes or fails
    Watch,
    /// Stop the migration from starting on further nodes
    Pause,
    /// Resume a paused migration, and retry failed steps
    Resume,
    /// Migrate every node back, and remove the target network
    Rollback,
    /// Remove a retained old network and the objects of finished migrations
    Cleanup,
    /// An alias of `brood image build`
    Image { directory: PathBuf },
    /// Run an agent on every node that has a kubelet
    Install {
        /// The image from `brood image build`, in a registry that the nodes can pull from
        #[arg(long)]
        image: String,
        /// Any image with BusyBox, for the network probe pods [default: the agent's image]
        #[arg(long)]
        probe_image: Option<String>,
        #[arg(long, default_value = "/etc/cni/net.d")]
        cni_conf_dir: PathBuf,
        #[arg(long, default_value = "/opt/cni/bin")]
        cni_bin_dir: PathBuf,
        /// The API server's HOST:PORT [default: the `kubernetes` Service]
        #[arg(long)]
        api_server: Option<String>,
    },
    /// Run the CNI migration agent for one host
    Agent {
        /// The Node's name
        #[arg(long)]
        node: String,
        /// The mount point of the host's root file system. The other paths are host paths
        #[arg(long, default_value = "/")]
        host_root: PathBuf,
        #[arg(long, default_value = "/etc/cni/net.d")]
        cni_conf_dir: PathBuf,
        #[arg(long, default_values = ["/opt/cni/bin", "/usr/lib/cni"])]
        cni_bin_dir: Vec<PathBuf>,
        /// The directory of IPAM leases
        #[arg(long, default_value = "/var/lib/cni/networks")]
        ipam_dir: PathBuf,
        /// Any image with BusyBox, for the network probe pods
        #[arg(long)]
        probe_image: String,
    },
}

#[derive(Args)]
pub struct Options {
    /// The pod CIDR of a target that Brood provides [default: the provider's, or a free /16]
    #[arg(long)]
    range: Option<String>,
    /// The number of hosts to migrate concurrently after the canary [default: 10%]
    #[arg(long)]
    batch_size: Option<String>,
    /// The timeout of one step on one node [default: 10m]
    #[arg(long)]
    step_timeout: Option<String>,
    /// Keep the old network for rollback until `brood cni cleanup`
    #[arg(long)]
    keep_old: bool,
    /// Proceed even if pods would be lost or could not be rescheduled
    #[arg(long)]
    accept_disruption: bool,
}

impl Options {
    fn annotations(self) -> BTreeMap<String, String> {
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let options_by_key = [
            (api::RANGE, self.range),
            (api::BATCH_SIZE, self.batch_size),
            (api::STEP_TIMEOUT, self.step_timeout),
            (api::KEEP_OLD, flag(self.keep_old)),
            (api::ACCEPT_DISRUPTION, flag(self.accept_disruption)),
        ];
        options_by_key
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), value?)))
            .collect()
    }
}

fn format_preflight(preflight: &PreflightResult) -> Vec<String> {
    let network = |title, network: &Option<Network>| {
        let ranges = Vec::from_iter(network.as_ref()?.ranges.iter().map(ToString::to_string)).join(" ");
        Some(format!("{title}\t{} ({ranges})", network.as_ref()?.name))
    };
    let mut lines = Vec::from_iter(
        [
            network("From", &preflight.source),
            network("To", &preflight.target),
        ]
        .into_iter()
        .flatten(),
    );
    lines.extend(
        preflight
            .batches
            .iter()
            .enumerate()
            .map(|(index, nodes)| match index {
                0 => format!("Canary\t{}", nodes.join(" ")),
                _ => format!("Batch {index}\t{}", nodes.join(" ")),
            }),
    );
    lines.extend(preflight.notes.iter().map(|note| format!("Note\t{note}")));
    lines.extend(
        preflight
            .blockers
            .iter()
            .map(|blocker| format!("Blocked\t{blocker}")),
    );
    lines
}

fn confirm() -> Result<()> {
    eprint!("Switch? [y/N] ");
    let response = stdin().lines().next().transpose()?.unwrap_or_default();
    let hint = if stdin().is_terminal() {
        ""
    } else {
        "; pass --yes to skip the confirmation"
    };
    ensure!(
        matches!(&*response.trim().to_lowercase(), "y" | "yes"),
        "nothing was changed{hint}"
    );
    Ok(())
}

pub fn run(command: Command, kube_options: &KubeOptions) -> Result<()> {
    fn run_with_timeout<T>(
        kube_options: &KubeOptions,
        operation: impl AsyncFnOnce(Commands) -> Result<T>,
    ) -> Result<T> {
        kube_options.with_session(async |session| {
            let timeout_error = || {
                anyhow!(
                    "timed out after {:?}, but the migration continues; see `brood cni watch`",
                    session.timeout
                )
            };
            tokio::time::timeout(
                session.timeout,
                operation(Commands::new(session.client.clone()).await?),
            )
            .await
            .map_err(|_| timeout_error())?
        })
    }
    let is_blocked_or_stopped =
        |phase| matches!(phase, Phase::Failed | Phase::AwaitingCleanup | Phase::Blocked);
    let print_status = |migration: &CNIMigration, text: &str| {
        kube_options
            .output
            .print(migration, [format!("{} {text}", migration.name_any())])
    };
    let report_result = |migration: CNIMigration, success_phases: &[Phase]| {
        let text = format!("is {:?}: {}", migration.phase(), migration.message());
        ensure!(
            success_phases.contains(&migration.phase()),
            "{} {text}",
            migration.name_any()
        );
        print_status(&migration, &text)
    };
    let completed_phases = [Phase::Succeeded, Phase::AwaitingCleanup];
    match command {
        Command::Plan { to, options } => {
            let preflight = run_with_timeout(kube_options, async |cni| {
                cni.plan(to.as_deref(), &options.annotations()).await
            })?;
            kube_options
                .output
                .print(&preflight, format_preflight(&preflight))?;
            ensure!(preflight.blockers.is_empty(), "the preflight checks failed");
            Ok(())
        }
        Command::Switch {
            to,
            options,
            yes,
            no_wait,
        } => {
            let mut annotations = options.annotations();
            let preflight =
                run_with_timeout(kube_options, async |cni| cni.plan(Some(&to), &annotations).await)?;
            format_preflight(&preflight)
                .iter()
                .for_each(|line| eprintln!("{line}"));
            let Some(plan) = preflight.migration_plan() else {
                bail!("the preflight checks failed, and nothing was changed")
            };
            if !yes {
                confirm()?;
            }
            // The range is pinned so that the migration uses the one that the plan displayed.
            if let (Some(_), [range]) = (&plan.target.template, &plan.target.ranges[..]) {
                annotations.insert(api::RANGE.into(), range.to_string());
            }
            let migration = run_with_timeout(kube_options, async |cni| cni.start(&to, annotations).await)?;
            if no_wait {
                return print_status(&migration, "is created");
            }
            report_result(
                run_with_timeout(kube_options, async |cni| {
                    cni.watch_progress(&migration, is_blocked_or_stopped).await
                })?,
                &completed_phases,
            )
        }
        Command::Watch => {
            let final_state = kube_options.with_session(async |session| {
                let cni = Commands::new(session.client).await?;
                cni.watch_progress(&cni.find_latest().await?, |phase| {
                    phase != Phase::Blocked && is_blocked_or_stopped(phase)
                })
                .await
            });
            report_result(final_state?, &completed_phases)
        }
        Command::Pause => print_status(
            &run_with_timeout(kube_options, async |cni| cni.pause().await)?,
            "is paused",
        ),
        Command::Resume => print_status(
            &run_with_timeout(kube_options, async |cni| cni.resume().await)?,
            "is resumed",
        ),
        Command::Rollback => report_result(
            run_with_timeout(kube_options, async |cni| cni.roll_back().await)?,
            &[Phase::RolledBack],
        ),
        Command::Cleanup => {
            let names = run_with_timeout(kube_options, async |cni| cni.clean_up().await)?;
            kube_options.output.print(
                &names,
                names
                    .iter()
                    .map(|name| format!("{name} is finished, and its objects are removed")),
            )
        }
        Command::Image { directory } => crate::images::build_image(&directory, kube_options.output),
        Command::Install {
            image,
            probe_image,
            cni_conf_dir,
            cni_bin_dir,
            api_server,
        } => {
            let address = api_server.as_deref().map(|text| {
                let parts = text
                    .rsplit_once(':')
                    .and_then(|(host, port)| Some((host, port.parse().ok()?)));
                parts
                    .filter(|(host, _)| !host.is_empty() && !host.contains('/'))
                    .context("--api-server must be HOST:PORT")
            });
            let agents = AgentConfig {
                image: &image,
                probe_image: probe_image.as_ref().unwrap_or(&image),
                conf_dir: &cni_conf_dir,
                bin_dir: &cni_bin_dir,
                api_server: address.transpose()?,
            };
            run_with_timeout(kube_options, async |cni| {
                install::deploy_agents(&cni.0, &agents).await
            })
        }
        Command::Agent {
            node,
            host_root,
            cni_conf_dir,
            cni_bin_dir,
            ipam_dir,
            probe_image,
        } => {
            let conf_dir = std::path::absolute(cni_conf_dir)?;
            let ipam_dir = std::path::absolute(ipam_dir)?;
            let agent = Agent {
                node,
                root: host_root,
                conf_dir,
                bin_dirs: cni_bin_dir,
                ipam_dir,
                probe_image,
            };
            crate::run_async(async { agent.run(kube_options.connect().await?).await })
        }
    }
}
