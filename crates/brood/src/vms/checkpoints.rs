//! The checkpoint subcommands. Doc comments in this file are the `--help` text.

use anyhow::Result;
use brood_api::checkpoint::Checkpoint;
use brood_client::Rollback;
use clap::Subcommand;
use kube::ResourceExt;

use crate::kube_options::KubeOptions;

#[derive(Subcommand)]
pub enum Command {
    /// Take a consistent snapshot of every VM in a set, and print the checkpoint's name. The VMs keep running
    Checkpoint {
        set: String,
        /// [default: the set's name with a random suffix]
        name: Option<String>,
    },
    /// List the checkpoints, oldest first. `brood rm --checkpoint` deletes one
    Checkpoints {
        /// List only the checkpoints of sets with this name
        set: Option<String>,
    },
    /// Restore every VM in a set from a checkpoint. The current state is saved first, so this can be undone
    Rollback {
        set: String,
        /// [default: the checkpoint that the set last created or rolled back to]
        checkpoint: Option<String>,
    },
}

pub fn run(command: Command, kube_options: &KubeOptions) -> Result<()> {
    match command {
        Command::Checkpoint { set, name } => {
            let created = kube_options
                .with_session(async |session| session.create_checkpoint(&set, name.as_deref()).await)?;
            kube_options.output.print(&created, [created.name_any()])
        }
        Command::Checkpoints { set } => {
            let checkpoints =
                kube_options.with_session(async |session| session.list_checkpoints(set.as_deref()).await)?;
            let header = "NAME\tSET\tPHASE\tVMS\tPARENT\tTAKEN".into();
            kube_options.output.print(
                &checkpoints,
                [header].into_iter().chain(checkpoints.iter().map(format_row)),
            )
        }
        Command::Rollback { set, checkpoint } => {
            let rollback = kube_options
                .with_session(async |session| session.roll_back(&set, checkpoint.as_deref()).await)?;
            let Rollback {
                set,
                checkpoint,
                undo,
            } = &rollback;
            let lines = [
                format!("{set} is back at {checkpoint}"),
                format!("  to undo: brood rollback {set} {undo}"),
            ];
            kube_options.output.print(&rollback, lines)
        }
    }
}

fn format_row(checkpoint: &Checkpoint) -> String {
    let name = checkpoint.name_any();
    let set = &checkpoint.spec.set;
    let status = checkpoint.status.clone().unwrap_or_default();
    let taken_at = status.taken_at.map(|time| format!("{:.0}", time.0));
    let [parent, taken_at] = [status.parent, taken_at].map(|cell| cell.unwrap_or("-".into()));
    format!(
        "{name}\t{set}\t{:?}\t{}\t{parent}\t{taken_at}",
        status.phase,
        status.members.len()
    )
}
