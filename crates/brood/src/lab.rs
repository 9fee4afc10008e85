//! The `brood lab` subcommands. Doc comments in this file are the `--help` text.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use brood_lab::{
    Lab, Mode, Options, Product, Report, State,
    config::{self, Config, InvalidConfig},
};
use clap::{Args, Subcommand, ValueEnum, value_parser};
use serde_json::json;

use crate::kube_options::KubeOptions;

/// The exit code of `status` when a resource has drifted or is not ready.
const DRIFT_EXIT_CODE: u8 = 3;
/// The maximum number of lines of each diff in human-readable output.
const MAX_DIFF_LINES: usize = 120;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Options for labs")]
struct CommonOptions {
    #[arg(long, global = true, default_value = config::DEFAULT_PATH)]
    config: PathBuf,
    /// Select a target, together with --lane [default: the only target's node]
    #[arg(long, global = true)]
    node: Option<String>,
    #[arg(long, global = true)]
    lane: Option<String>,
    /// Apply the changes. Without this flag they are only shown
    #[arg(long, global = true)]
    confirm: bool,
    /// Show the changes without applying them
    #[arg(long, global = true, conflicts_with = "confirm")]
    dry_run: bool,
    /// The timeout of each wait [default: the configured value, or else --timeout]
    #[arg(long, global = true, value_parser = value_parser!(u32).range(1..))]
    timeout_seconds: Option<u32>,
    /// Return as soon as a job has started or the objects are applied
    #[arg(long, global = true)]
    no_wait: bool,
    /// The number of lines to show from each log
    #[arg(long, global = true, default_value_t = 100)]
    tail_lines: u32,
    /// An ssh configuration file to use instead of your own
    #[arg(long, global = true, env = "BROOD_SSH_CONFIG")]
    ssh_config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a starter configuration
    Init,
    /// Validate the configuration, without access to a node or to secrets
    Validate,
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Run every step in order, from installing k3s to the first build
    Up,
    /// Manage k3s on the node
    K3s { action: K3sAction },
    /// Manage the registry, the proxy, the git mirror, the Pipeline and the Application
    Infra { action: InfraAction },
    /// Manage the image that the mirror and the Pipeline run in
    ToolsImage { action: ImageAction },
    /// Manage Tekton Pipelines
    Tekton { action: InstallAction },
    /// Manage Argo CD
    Argo { action: InstallAction },
    /// Manage Brood's own services on the node
    VmNode { action: InfraAction },
    /// Fetch upstream commits into the mirror, or push the GitOps branch upstream
    Mirror { action: MirrorAction },
    /// Sync, pin a commit, run the Pipeline on it, and flush
    Build {
        /// [default: the head of the source's branch]
        #[arg(long)]
        commit: Option<String>,
    },
    /// Time downloads from the node, through its proxy
    EgressBenchmark {
        action: BenchmarkAction,
        #[arg(long, default_value = "no-mirror", value_parser = ["no-mirror"])]
        profile: String,
        /// The number of samples for each URL
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=10_000))]
        samples: u32,
        #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
        sample_timeout_seconds: u32,
    },
    /// Time a run of the Pipeline
    CiBuildBenchmark {
        action: BenchmarkAction,
        /// One of ciBuildBenchmarks [default: the only one]
        #[arg(long)]
        profile: Option<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum K3sAction {
    Plan,
    Install,
    Status,
    Logs,
}

#[derive(Clone, Copy, ValueEnum)]
enum InfraAction {
    Plan,
    Status,
    Apply,
}

#[derive(Clone, Copy, ValueEnum)]
enum ImageAction {
    Status,
    Build,
    Logs,
}

#[derive(Clone, Copy, ValueEnum)]
enum InstallAction {
    Status,
    Apply,
    Logs,
}

#[derive(Clone, Copy, ValueEnum)]
enum MirrorAction {
    Sync,
    Flush,
}

#[derive(Clone, Copy, ValueEnum)]
enum BenchmarkAction {
    Benchmark,
    Status,
    Logs,
}

#[derive(Clone, Copy, PartialEq)]
enum ActionKind {
    Plan,
    Status,
    Logs,
    Change,
}

impl Command {
    fn action_kind(&self) -> ActionKind {
        match self {
            Self::K3s {
                action: K3sAction::Plan,
            }
            | Self::Infra {
                action: InfraAction::Plan,
            }
            | Self::VmNode {
                action: InfraAction::Plan,
            } => ActionKind::Plan,
            Self::K3s {
                action: K3sAction::Status,
            }
            | Self::Infra {
                action: InfraAction::Status,
            }
            | Self::VmNode {
                action: InfraAction::Status,
            }
            | Self::ToolsImage {
                action: ImageAction::Status,
            }
            | Self::Tekton {
                action: InstallAction::Status,
            }
            | Self::Argo {
                action: InstallAction::Status,
            }
            | Self::EgressBenchmark {
                action: BenchmarkAction::Status,
                ..
            }
            | Self::CiBuildBenchmark {
                action: BenchmarkAction::Status,
                ..
            } => ActionKind::Status,
            Self::K3s {
                action: K3sAction::Logs,
            }
            | Self::ToolsImage {
                action: ImageAction::Logs,
            }
            | Self::Tekton {
                action: InstallAction::Logs,
            }
            | Self::Argo {
                action: InstallAction::Logs,
            }
            | Self::EgressBenchmark {
                action: BenchmarkAction::Logs,
                ..
            }
            | Self::CiBuildBenchmark {
                action: BenchmarkAction::Logs,
                ..
            } => ActionKind::Logs,
            _ => ActionKind::Change,
        }
    }

    async fn execute(&self, lab: &Lab, mode: Mode, line_count: u32) -> Result<Report> {
        let product = if matches!(self, Self::Tekton { .. }) {
            Product::Tekton
        } else {
            Product::Argo
        };
        match (self, self.action_kind()) {
            (Self::Init | Self::Validate | Self::Schema, _) => Ok(Report::default()),
            (Self::Up, _) => lab.reconcile_all(mode).await,
            (Self::K3s { .. }, ActionKind::Logs) => lab.get_k3s_logs(line_count).await,
            (Self::K3s { .. }, _) => lab.reconcile_k3s(mode).await,
            (Self::Infra { .. }, _) => lab.reconcile_infra(mode).await,
            (Self::ToolsImage { .. }, ActionKind::Logs) => lab.get_tools_image_logs(line_count).await,
            (Self::ToolsImage { .. }, _) => lab.reconcile_tools_image(mode).await,
            (Self::Tekton { .. } | Self::Argo { .. }, ActionKind::Logs) => {
                lab.get_install_logs(product, line_count).await
            }
            (Self::Tekton { .. } | Self::Argo { .. }, _) => lab.reconcile_product(product, mode).await,
            (Self::VmNode { .. }, _) => lab.reconcile_vm_node(mode).await,
            (
                Self::Mirror {
                    action: MirrorAction::Sync,
                },
                _,
            ) => lab.sync_mirror(mode).await,
            (
                Self::Mirror {
                    action: MirrorAction::Flush,
                },
                _,
            ) => lab.flush_mirror(mode).await,
            (Self::Build { commit }, _) => lab.run_build(commit.as_deref(), mode).await,
            (Self::EgressBenchmark { .. }, ActionKind::Logs) => {
                lab.get_egress_benchmark_logs(line_count).await
            }
            (
                Self::EgressBenchmark {
                    samples,
                    sample_timeout_seconds,
                    ..
                },
                _,
            ) => {
                lab.run_egress_benchmark(*samples, *sample_timeout_seconds, mode)
                    .await
            }
            (Self::CiBuildBenchmark { profile, .. }, ActionKind::Logs) => {
                lab.get_build_benchmark_logs(profile.as_deref(), line_count).await
            }
            (Self::CiBuildBenchmark { profile, .. }, _) => {
                lab.run_build_benchmark(profile.as_deref(), mode).await
            }
        }
    }
}

pub fn run(Arguments { command, common }: Arguments, kube_options: &KubeOptions) -> Result<ExitCode> {
    let path = &common.config;
    let print_success = |value, line: String| {
        kube_options
            .output
            .print(&value, [line])
            .map(|()| ExitCode::SUCCESS)
    };
    match command {
        Command::Schema => {
            return print_success(
                config::generate_schema(),
                format!("{:#}", config::generate_schema()),
            );
        }
        Command::Init => {
            Config::init(path)?;
            return print_success(
                json!({ "path": path }),
                format!(
                    "Wrote {}. Edit it, then run `brood lab up --dry-run`.",
                    path.display()
                ),
            );
        }
        _ => {}
    }
    let config = Config::load(path);
    if let Some(invalid) = config
        .as_ref()
        .err()
        .and_then(|error| error.downcast_ref::<InvalidConfig>())
    {
        kube_options.output.print(invalid, [])?;
    }
    let config = config?;
    if matches!(command, Command::Validate) {
        return print_success(
            json!({ "path": path, "problems": [], "config": config.to_redacted_json() }),
            format!("{} is valid.", path.display()),
        );
    }
    let options = Options {
        ssh_config: common.ssh_config,
        kubeconfig: kube_options.kubeconfig.clone(),
        context: kube_options.context.clone(),
        timeout: common
            .timeout_seconds
            .map(|seconds| Duration::from_secs(seconds.into())),
        default_timeout: kube_options.timeout,
        wait: !common.no_wait,
        progress: |line| eprintln!("  {line}"),
    };
    let lab = Lab::new(config, common.node.as_deref(), common.lane.as_deref(), options)?;
    let action_kind = command.action_kind();
    let mode = match action_kind {
        ActionKind::Change if common.confirm => Mode::Apply,
        ActionKind::Change | ActionKind::Plan => Mode::Plan,
        ActionKind::Status | ActionKind::Logs => Mode::Status,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let report = runtime.block_on(Box::pin(command.execute(&lab, mode, common.tail_lines)))?;
    kube_options
        .output
        .print(&report, format_report(&report, action_kind != ActionKind::Logs))?;

    let has_state =
        |predicate: fn(State) -> bool| report.findings.iter().any(|finding| predicate(finding.state));
    Ok(match (action_kind, mode) {
        (ActionKind::Status, _) if !report.is_healthy() => ExitCode::from(DRIFT_EXIT_CODE),
        (_, Mode::Apply) if has_state(|state| matches!(state, State::Failed | State::NotReady)) => {
            ExitCode::FAILURE
        }
        (_, Mode::Apply) if has_state(|state| state == State::Running) && !common.no_wait => {
            ExitCode::FAILURE
        }
        (ActionKind::Change, Mode::Plan) if !common.dry_run && has_state(State::is_pending) => {
            eprintln!("brood: nothing was changed; pass --confirm to apply these changes");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    })
}

/// Formats the report. Findings that are OK and have no detail are only counted.
fn format_report(report: &Report, with_count: bool) -> Vec<String> {
    let mut lines = Vec::from_iter(report.log.iter().map(|line| line.replace('\t', "    ")));
    let (unchanged, reported): (Vec<_>, Vec<_>) = report
        .findings
        .iter()
        .partition(|finding| finding.state == State::Ok && finding.detail.is_empty());
    for finding in reported {
        let state = json!(finding.state);
        let detail = if finding.detail.is_empty() {
            String::new()
        } else {
            format!(": {}", finding.detail)
        };
        lines.push(format!(
            "{:<9} {}{detail}",
            state.as_str().unwrap_or_default(),
            finding.subject
        ));
        let diff = Vec::from_iter(finding.diff.lines());
        lines.extend(
            diff.iter()
                .take(MAX_DIFF_LINES)
                .map(|line| format!("    {}", line.replace('\t', "    "))),
        );
        lines.extend((diff.len() > MAX_DIFF_LINES).then(|| {
            format!(
                "    and {} more lines; use -o json to see them",
                diff.len() - MAX_DIFF_LINES
            )
        }));
    }
    lines.extend(
        (with_count && !unchanged.is_empty()).then(|| format!("{:<9} {} unchanged", "ok", unchanged.len())),
    );
    lines
}
