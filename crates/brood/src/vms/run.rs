//! The `brood run` command. Doc comments in this file are the `--help` text.

use anyhow::Result;
use brood_client::{NewAgent, NewSet};
use clap::Args;

use crate::kube_options::KubeOptions;

#[derive(Args)]
pub struct Run {
    name: String,
    /// A container image, a containerDisk, a disk image URL, or a snapshot
    #[arg(long, required_unless_present = "from")]
    image: Option<String>,
    /// Start copies of this checkpoint's VMs, with the spec that its set had
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<String>,
    /// [default: 1]
    #[arg(long)]
    cpu: Option<String>,
    /// [default: 512Mi]
    #[arg(long)]
    memory: Option<String>,
    /// [default: 10Gi]
    #[arg(long)]
    storage: Option<String>,
    /// Boot the image, or clone it from one boot on each node [default: clone]
    #[arg(long, value_parser = ["clone", "run"])]
    mode: Option<String>,
    /// [default: linux]
    #[arg(long, value_parser = ["linux", "windows", "android"])]
    os: Option<String>,
    /// Serve the display on this port, with the password in the Secret NAME-0-vnc
    #[arg(long)]
    vnc_port: Option<u16>,
    /// Which VMs are saved before they are destroyed [default: always]
    #[arg(long, value_parser = ["always", "main-only", "never"])]
    snapshot_policy: Option<String>,
    /// Use the nodes whose label cocoonstack.io/pool has this value [default: default]
    #[arg(long)]
    pool: Option<String>,
    /// Hibernate a VM that is idle for this long until its next use, such as 90s or 1h30m
    #[arg(long, value_name = "TIME")]
    idle_timeout: Option<String>,
    /// Delete the set after this long, such as 8h or 7d
    #[arg(long, value_name = "TIME")]
    ttl: Option<String>,
}

impl Run {
    pub fn run(self, kube_options: &KubeOptions) -> Result<()> {
        let Self {
            name,
            image,
            from,
            cpu,
            memory,
            storage,
            mode,
            os,
            vnc_port,
            snapshot_policy,
            pool,
            idle_timeout,
            ttl,
        } = self;
        let agent = NewAgent {
            image,
            cpu,
            memory,
            storage,
            mode,
            os,
            vnc_port,
        };
        let new_set = NewSet {
            from_checkpoint: from,
            agent,
            snapshot_policy,
            pool,
            idle_timeout,
            ttl,
        };
        let set = kube_options.with_session(async |session| session.create_set(&name, &new_set).await)?;
        kube_options.output.print(&set, [format!("{name} is running")])
    }
}
