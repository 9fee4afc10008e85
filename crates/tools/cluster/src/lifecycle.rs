//! The host-side implementation of `brood up` and `brood down`.

use std::{
    env,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use fs_err as fs;
use nix::sched::{CloneFlags, unshare};

use crate::{
    Home, Progress,
    control::{self, InitProcess},
    dir::{ClusterDir, Settings},
    home::HOME_VARIABLE,
    host, plan, setup,
};

#[derive(Clone, Debug)]
pub struct UpOptions {
    pub dir: PathBuf,
    /// The node count. `None` keeps the current count, which is 1 for a new cluster.
    pub nodes: Option<u8>,
    /// Whether the cluster has outbound network access. `None` keeps the current setting, which is true for a
    /// new cluster.
    pub egress: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct RunningCluster {
    pub kubeconfig: PathBuf,
    pub kubectl: PathBuf,
    pub api_url: String,
    pub nodes: u8,
}

/// Starts a cluster in the background unless it is running, and returns once it is usable.
pub fn start_cluster(home: &Home, options: &UpOptions, progress: Progress) -> Result<RunningCluster> {
    host::require_root("starting a cluster")?;
    fs::create_dir_all(&options.dir)?;
    let dir = ClusterDir::open(&options.dir)?;
    let _lock = dir.lock()?;
    let current = dir.read_settings()?.unwrap_or_default();
    let desired = options.apply_to(current)?;

    if InitProcess::find_responsive(&dir)?.is_some() {
        ensure!(
            desired == current,
            "the cluster is running with different settings; run `brood down` first"
        );
        progress("The cluster is already running");
    } else {
        setup(home, progress)?;
        progress("Starting the cluster");
        dir.save_settings(&desired)?;
        dir.create_layout()?;
        start_init(home, &dir)?;
    }
    let settings = dir
        .read_settings()?
        .context("the cluster directory was emptied during startup")?;
    Ok(RunningCluster {
        kubeconfig: dir.kubeconfig(),
        kubectl: dir.kubectl(),
        api_url: settings.api_url(),
        nodes: settings.nodes,
    })
}

/// Hibernates a cluster's VMs and stops it. With `destroy`, kills the cluster and deletes its directory
/// instead.
pub fn stop_cluster(dir: &Path, destroy: bool, progress: Progress) -> Result<()> {
    host::require_root("stopping a cluster")?;
    let report_absent = || progress(&format!("There is no cluster in {}", dir.display()));
    if !dir.try_exists()? {
        report_absent();
        return Ok(());
    }
    let dir = ClusterDir::open(dir)?;
    let _lock = dir.lock()?;
    if dir.read_settings()?.is_none() {
        report_absent();
    } else if destroy {
        progress("Destroying the cluster");
        InitProcess::find(&dir)?.map(InitProcess::kill).transpose()?;
        dir.delete()?;
        brood_vmm::CgroupParent::remove_stale();
    } else if let Some(init) = InitProcess::find_responsive(&dir)? {
        progress("Hibernating the VMs and stopping the cluster");
        init.stop(&dir)?;
    } else {
        progress("The cluster is not running");
    }
    Ok(())
}

/// Returns the URL of a running cluster's registry, and the network namespace in which it is reachable.
pub fn open_registry(dir: &Path) -> Result<(String, OwnedFd)> {
    host::require_root("accessing a cluster's registry")?;
    let init = dir
        .exists()
        .then(|| InitProcess::find(&ClusterDir::open(dir)?))
        .transpose()?
        .flatten();
    let init = init.with_context(|| {
        format!(
            "no cluster is running in {}; run `brood up`, or pass --dir or --local-registry",
            dir.display()
        )
    })?;
    Ok((plan::registry_url(), init.open_network_namespace()?))
}

impl UpOptions {
    fn apply_to(&self, mut settings: Settings) -> Result<Settings> {
        let nodes = self.nodes.unwrap_or(settings.nodes);
        ensure!(
            (1..=plan::MAX_NODES).contains(&nodes),
            "a cluster has 1 to {} nodes",
            plan::MAX_NODES
        );
        ensure!(
            nodes >= settings.nodes,
            "the cluster has {} nodes and cannot shrink, because each may hold the only copy of a VM; keep the node count, or recreate the cluster after `brood down --destroy`",
            settings.nodes
        );
        settings.nodes = nodes;
        settings.egress = self.egress.unwrap_or(settings.egress);
        Ok(settings)
    }
}

fn start_init(home: &Home, dir: &ClusterDir) -> Result<()> {
    let (parent_socket, child_socket) = UnixStream::pair()?;
    let log = fs::OpenOptions::new()
        .append(true)
        .create(true)
        .open(dir.log_path("init"))?
        .into_file();
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["cluster-init", "--dir"])
        .arg(dir.path())
        .current_dir(dir.path());
    command
        .stdin(OwnedFd::from(child_socket))
        .stdout(log.try_clone()?)
        .stderr(log);
    let no_proxy = build_no_proxy();
    command
        .env(HOME_VARIABLE, &home.0)
        .env("NO_PROXY", &no_proxy)
        .env("no_proxy", &no_proxy);

    let mut init = spawn_as_pid_1(command)?;
    let start_result = control::read_response(parent_socket, dir);
    if start_result.is_err() {
        init.wait()?;
    }
    start_result
}

/// Returns the caller's `NO_PROXY` entries plus all cluster-internal addresses.
fn build_no_proxy() -> String {
    let inherited = ["NO_PROXY", "no_proxy"]
        .into_iter()
        .flat_map(env::var)
        .filter(|list| !list.is_empty());
    // The hub address is listed separately for clients that do not support CIDR ranges.
    let cluster = [
        "localhost",
        "127.0.0.1",
        &plan::HUB_ADDRESS.to_string(),
        plan::INFRASTRUCTURE_CIDR,
        plan::POD_CIDR,
        plan::SERVICE_CIDR,
    ];
    inherited
        .chain(cluster.map(str::to_owned))
        .collect::<Vec<_>>()
        .join(",")
}

fn spawn_as_pid_1(mut command: Command) -> Result<Child> {
    let detach = || {
        // Inherited pipes and locks must be closed, or they would stay open for the cluster's lifetime.
        // SAFETY: The call takes no pointers, and only sets a flag on file descriptors.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(nix::unistd::setsid().map(drop)?)
    };
    // SAFETY: `detach` makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(detach) };
    // `unshare` affects all later children of the calling thread, so it runs on a dedicated thread.
    let spawner = thread::spawn(move || {
        unshare(CloneFlags::CLONE_NEWPID).context("cannot create a PID namespace; see `brood doctor`")?;
        command.spawn().context("cannot start the cluster's init")
    });
    spawner
        .join()
        .map_err(|_| anyhow!("starting the cluster's init panicked"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_count_is_persisted_and_cannot_shrink() {
        let up = |nodes, settings| {
            UpOptions {
                dir: "".into(),
                nodes,
                egress: None,
            }
            .apply_to(settings)
        };
        let two_nodes = up(Some(2), Settings::default()).unwrap();
        assert_eq!(up(None, two_nodes).unwrap().nodes, 2);
        assert_eq!(up(Some(3), two_nodes).unwrap().nodes, 3);
        assert!(
            up(Some(1), two_nodes)
                .unwrap_err()
                .to_string()
                .contains("cannot shrink")
        );
        for nodes in [0, 245] {
            assert!(
                up(Some(nodes), two_nodes)
                    .unwrap_err()
                    .to_string()
                    .contains("1 to 244 nodes")
            );
        }
    }
}
