//! The `brood image` and `brood snapshot` subcommands. Doc comments in this file are the `--help` text.

use std::path::{Path, PathBuf};

use anyhow::Result;
use brood_api::snapshot::VMSnapshot;
use brood_client::{ImageRow, Images};
use brood_cluster::Home;
use clap::{Args, Subcommand};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    kube_options::KubeOptions,
    options::{ClusterDir, RegistryOptions},
    output::Output,
};

/// Without --local-registry, the registry of `brood up` is used, which requires root.
#[derive(Args)]
pub struct RegistryLocation {
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    cluster: ClusterDir,
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Import a disk or an image into the registry as brood.local/NAME
    Import {
        /// A disk image file, an OCI layout or archive, or an image in another registry
        source: String,
        name: String,
        #[command(flatten)]
        place: RegistryLocation,
    },
    /// Build Brood's container image as an OCI layout. This requires root, but not Docker
    Build { directory: PathBuf },
    /// List the images in the registry
    #[command(visible_alias = "ls")]
    List {
        #[command(flatten)]
        place: RegistryLocation,
    },
    /// Remove an image from the registry. VMs that were started from it are unaffected
    #[command(visible_alias = "rm")]
    Remove {
        name: String,
        /// Remove the image even if it has other tags, which are removed too
        #[arg(long)]
        all_tags: bool,
        #[command(flatten)]
        place: RegistryLocation,
    },
}

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Save a running VM under a name that its namespace can use as an image. The VM keeps running
    Save {
        /// The name of a set or a pod
        vm: String,
        name: String,
    },
    /// List the saved VMs
    #[command(visible_alias = "ls")]
    List {
        /// Include the snapshots that back hibernated and forked VMs
        #[arg(short, long)]
        all: bool,
    },
    /// Copy a saved VM to any repository, where it can be referenced as an image
    Push {
        name: String,
        /// HOST/NAME[:TAG], or NAME[:TAG] for brood.local
        target: String,
        /// Remove the namespace's encryption. Anyone who can pull the snapshot can then read all of its
        /// memory and disk
        #[arg(long)]
        public: bool,
        #[command(flatten)]
        place: RegistryLocation,
    },
    /// Delete all snapshots with a name, or one snapshot by its ID
    #[command(visible_alias = "rm")]
    Remove { name: String },
}

impl RegistryLocation {
    fn open(self) -> Result<Images> {
        let mut settings = self.registry.settings();
        let mut network = None;
        if settings.local.is_none() {
            let dir = self.cluster.dir.unwrap_or(Home::from_env().default_cluster_dir());
            (settings.local, network) = Some(brood_cluster::open_registry(&dir)?).unzip();
        }
        Ok(Images {
            settings,
            network,
            snapshot_repository: self.registry.snapshot_repository,
        })
    }
}

fn print_stored(output: Output, row: &ImageRow) -> Result<()> {
    output.print(row, [format!("{} is {}", row.name, row.digest)])
}

fn print_removed(output: Output, names: &[String]) -> Result<()> {
    output.print(&names, names.iter().map(|name| format!("{name} is removed")))
}

pub fn build_image(directory: &Path, output: Output) -> Result<()> {
    brood_cluster::build_container_image(&Home::from_env(), directory, &crate::print_progress)?;
    output.print(&directory, [format!("The image is in {}", directory.display())])
}

pub fn run_image_command(command: ImageCommand, output: Output) -> Result<()> {
    match command {
        ImageCommand::Import {
            source,
            name,
            place: location,
        } => print_stored(output, &location.open()?.import(&source, &name)?),
        ImageCommand::Build { directory } => build_image(&directory, output),
        ImageCommand::List { place: location } => {
            let rows = location.open()?.list()?;
            let format_row = |row: &ImageRow| {
                format!(
                    "{}\t{}\t{} MiB\t{}",
                    row.name,
                    row.kind,
                    row.bytes.div_ceil(1 << 20),
                    row.digest
                )
            };
            output.print(
                &rows,
                ["NAME\tKIND\tSIZE\tDIGEST".into()]
                    .into_iter()
                    .chain(rows.iter().map(format_row)),
            )
        }
        ImageCommand::Remove {
            name,
            all_tags,
            place: location,
        } => print_removed(output, &location.open()?.remove(&name, all_tags)?),
    }
}

pub fn run_snapshot_command(command: SnapshotCommand, kube_options: &KubeOptions) -> Result<()> {
    match command {
        SnapshotCommand::Save { vm, name } => {
            let snapshot =
                kube_options.with_session(async |session| session.save_snapshot(&vm, &name).await)?;
            kube_options
                .output
                .print(&snapshot, [format!("{vm} is saved as {}", snapshot.spec.vm)])
        }
        SnapshotCommand::List { all } => {
            let snapshots = kube_options.with_session(async |session| session.list_snapshots(all).await)?;
            let format_row = |snapshot: &VMSnapshot| {
                let timestamp =
                    Timestamp::from_second(snapshot.spec.recorded_at / 1_000_000).unwrap_or_default();
                format!(
                    "{}\t{:?}\t{timestamp}\t{}",
                    snapshot.spec.vm,
                    snapshot.spec.purpose,
                    snapshot.name_any()
                )
            };
            kube_options.output.print(
                &snapshots,
                ["NAME\tPURPOSE\tSAVED\tID".into()]
                    .into_iter()
                    .chain(snapshots.iter().map(format_row)),
            )
        }
        SnapshotCommand::Push {
            name,
            target,
            public,
            place: location,
        } => {
            let golden =
                kube_options.with_session(async |session| session.locate_snapshot(&name, public).await)?;
            print_stored(kube_options.output, &location.open()?.publish(golden, &target)?)
        }
        SnapshotCommand::Remove { name } => print_removed(
            kube_options.output,
            &kube_options.with_session(async |session| session.remove_snapshots(&name).await)?,
        ),
    }
}
