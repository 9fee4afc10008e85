//! The VM subcommands. Doc comments in this file are the `--help` text.

mod checkpoints;
mod run;

use std::process::ExitCode;

use anyhow::Result;
use brood_api::hibernation::Desire;
use brood_client::{PowerAction, Streams, VmRow};
use clap::Subcommand;
use futures::future::join_all;
use serde_json::json;

use crate::kube_options::KubeOptions;

#[derive(Subcommand)]
pub enum Command {
    /// Start a set, with one VM from an image or with all VMs of a checkpoint
    Run(Box<run::Run>),
    /// List the VMs and checkpoints as a tree of their ancestry
    #[command(visible_alias = "list")]
    Ls {
        #[arg(short = 'A', long)]
        all_namespaces: bool,
    },
    /// Create live copies of a set's main agent
    Fork {
        name: String,
        #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..10_000))]
        count: u16,
    },
    #[command(flatten)]
    Checkpoints(checkpoints::Command),
    /// Run a command in a VM, and exit with its status
    Exec {
        /// Forward standard input
        #[arg(short = 'i', long)]
        stdin: bool,
        /// Allocate a TTY
        #[arg(short, long)]
        tty: bool,
        /// The name of a set, a VirtualMachine or a pod
        name: String,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Open a VM's serial console, or a shell if it has no console
    Console {
        /// The name of a set, a VirtualMachine or a pod
        name: String,
    },
    /// Save a set or one VM to the registry, and stop it
    Hibernate {
        /// The name of a set, a VirtualMachine or a pod
        name: String,
    },
    /// Resume a hibernated set or VM
    Wake {
        /// The name of a set, a VirtualMachine or a pod
        name: String,
    },
    /// Start a VirtualMachine
    Start { name: String },
    /// Shut a VirtualMachine down
    Stop { name: String },
    /// Shut a VirtualMachine down, and start it from its current template
    Restart { name: String },
    /// Delete sets, after saving their VMs according to their snapshot policy
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
        /// Delete checkpoints instead of sets
        #[arg(long)]
        checkpoint: bool,
    },
    /// Run an MCP server on standard input and output that exposes the namespace's VMs as agent tools
    Mcp,
}

pub fn run(command: Command, kube_options: &KubeOptions) -> Result<ExitCode> {
    let set_desire = |name: String, set_desire, state: &str| {
        kube_options.output.print(
            &kube_options.with_session(async |session| session.set_desire(&name, set_desire).await)?,
            [format!("{name} is {state}")],
        )
    };
    let switch = |name: String, switch, state: &str| {
        kube_options.output.print(
            &kube_options.with_session(async |session| session.set_power(&name, switch).await)?,
            [format!("{name} is {state}")],
        )
    };
    match command {
        Command::Run(options) => options.run(kube_options)?,
        Command::Checkpoints(command) => checkpoints::run(command, kube_options)?,
        Command::Mcp => kube_options.with_session(brood_mcp::serve)?,
        Command::Ls { all_namespaces } => {
            let listing = kube_options.with_session(async |session| session.list(all_namespaces).await)?;
            let mut lines = vec!["NAMESPACE\tNAME\tROLE\tSTATE\tIP\tNODE\tMEMORY\tIMAGE".to_owned()];
            lines.extend(listing.tree().into_iter().map(format_row));
            let without_namespace = |line: String| line.split_once('\t').unwrap_or_default().1.to_owned();
            kube_options.output.print(
                &listing.rows,
                lines.into_iter().map(|line| {
                    if all_namespaces {
                        line
                    } else {
                        without_namespace(line)
                    }
                }),
            )?;
        }
        Command::Fork { name, count } => {
            let (set, pods) = kube_options.with_session(async |session| session.fork(&name, count).await)?;
            let agents = set.status.into_iter().flat_map(|status| status.agents);
            let forks = Vec::from_iter(agents.filter(|agent| pods.contains(&agent.member.pod_name)));
            kube_options.output.print(&forks, pods)?;
        }
        Command::Exec {
            stdin,
            tty,
            name,
            command,
        } => {
            return kube_options
                .with_session(async |session| session.exec(&name, &command, Streams { stdin, tty }).await)
                .map(Into::into);
        }
        Command::Console { name } => {
            return kube_options
                .with_session(async |session| session.console(&name).await)
                .map(Into::into);
        }
        Command::Hibernate { name } => set_desire(name, Desire::Hibernate, "hibernated")?,
        Command::Wake { name } => set_desire(name, Desire::Wake, "running")?,
        Command::Start { name } => switch(name, PowerAction::Start, "running")?,
        Command::Stop { name } => switch(name, PowerAction::Stop, "stopped")?,
        Command::Restart { name } => switch(name, PowerAction::Restart, "running")?,
        Command::Rm {
            names,
            checkpoint: true,
        } => {
            for name in names {
                kube_options.with_session(async |session| session.remove_checkpoint(&name).await)?;
                kube_options
                    .output
                    .print(&json!({ "name": name }), [format!("{name} is removed")])?;
            }
        }
        Command::Rm {
            names,
            checkpoint: false,
        } => {
            let removals = kube_options.with_session(async |session| {
                Ok(join_all(names.iter().map(|name| session.remove(name))).await)
            })?;
            // Successful removals are printed first, because the first failure returns an error.
            let (succeeded, failed): (Vec<_>, Vec<_>) = names
                .iter()
                .zip(removals)
                .partition(|(_, removal)| removal.is_ok());
            for (name, saved) in succeeded.into_iter().chain(failed) {
                let saved = saved?;
                let notes = saved.iter().map(|vm| format!("  saved as {vm}:latest"));
                kube_options.output.print(
                    &json!({ "name": name, "saved": saved }),
                    [format!("{name} is removed")].into_iter().chain(notes),
                )?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn format_row((tree_prefix, row): (String, &VmRow)) -> String {
    let details = [&row.ip, &row.node, &row.memory, &row.image]
        .map(|cell| cell.as_deref().unwrap_or("-"))
        .join("\t");
    format!(
        "{}\t{tree_prefix}{}\t{}\t{}\t{details}",
        row.namespace, row.name, row.role, row.state
    )
}
