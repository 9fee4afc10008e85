//! The cluster's init process. It is PID 1 in private PID, mount and network namespaces, so the
//! kernel cleans up the whole cluster when it exits, even after a crash.
//!
//! ```text
//! starting ──usable──► running ──`down` or SIGTERM──► saving ──saved──► stopping ──► exit
//!    │                    ▲                             │                  ▲
//!    │                    └───── a node cannot save ────┘                  │
//!    └── a component fails, `up` disconnects, or SIGTERM: try to save ────┘
//! ```
//!
//! A component that exits during startup fails the startup. After startup, it is restarted.

mod access;
mod cluster;
mod commands;
mod namespaces;
mod network;
mod pki;
mod process;
mod readiness;
mod relay;
mod service;

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    io::AsyncReadExt,
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use self::{cluster::Cluster, commands::ComponentCommands, network::Network, pki::Pki};
use crate::{Home, control, dir::ClusterDir, host};

/// Runs a cluster until it is stopped. The calling process must have been spawned by `brood up`, and must
/// still be single-threaded.
pub fn run_init(dir: &Path) -> Result<()> {
    ensure!(
        std::process::id() == 1,
        "this command is internal; run `brood up` instead"
    );
    let parent_socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let result = run(dir, &parent_socket);
    control::send_response(&parent_socket, &result);
    result
}

fn run(dir: &Path, parent_socket: &UnixStream) -> Result<()> {
    // The relay and the supervisors need file descriptors in proportion to the number of streams and VMs.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    let dir = ClusterDir::open(dir)?;
    let (_pid_lock, host_pid) = control::lock_pid_file(&dir)?;
    let mut settings = dir.read_settings()?.context("the cluster's directory is empty")?;
    let listener = relay::listen(settings.port)?;
    settings.port = listener.local_addr()?.port();
    dir.save_settings(&settings)?;

    let host = namespaces::unshare_from_host(host_pid)?;
    let network = Network::create(&settings, &dir)?;
    let pki = Pki::open(&dir)?;
    let home = Home::from_env();
    access::write_client_files(&home, &dir, &pki, &settings)?;
    let commands = ComponentCommands::new(home, dir, pki, host, network)?;

    host::build_runtime()?.block_on(async {
        tokio::spawn(relay::serve(tokio::net::TcpListener::from_std(listener)?));
        supervise(&Cluster::new(commands)?, settings.egress, parent_socket).await
    })
}

async fn supervise(cluster: &Cluster, egress: bool, parent_socket: &UnixStream) -> Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let control_listener = UnixListener::bind(control::socket_path())?;

    let start_result = tokio::select! {
        start_result = cluster.start(egress) => start_result,
        _ = sigterm.recv() => Err(anyhow!("the cluster received SIGTERM during startup")),
        _ = wait_for_hangup(parent_socket) => Err(anyhow!("`brood up` was interrupted")),
    };
    if start_result.is_err() {
        // A node that has already started may have woken its VMs.
        let save_result = timeout(service::STARTUP_TIMEOUT, cluster.save_vms()).await;
        eprintln!("saved VMs after a failed start: {save_result:?}");
        cluster.stop().await;
        return start_result;
    }
    control::send_response(parent_socket, &start_result);

    loop {
        let stop_client = tokio::select! {
            stop_client = wait_for_stop_request(&control_listener) => Some(stop_client),
            _ = sigterm.recv() => None,
        };
        let save_result = cluster.save_vms().await;
        match &save_result {
            Ok(()) => cluster.stop().await,
            Err(error) => {
                eprintln!("{error:#}");
                cluster.resume();
            }
        }
        let save_result = save_result
            .context("the cluster is still running to avoid data loss (`--destroy` discards the VMs)");
        if let Some(stop_client) = stop_client {
            control::send_response(&stop_client, &save_result);
        }
        if save_result.is_ok() {
            return save_result;
        }
    }
}

/// Responds to pings until a client requests a stop, and returns that client's socket.
async fn wait_for_stop_request(control_listener: &UnixListener) -> UnixStream {
    loop {
        let (mut client, _) = retry_until_ok(|| control_listener.accept()).await;
        match (client.read_u8().await, client.into_std()) {
            (Ok(control::STOP_REQUEST), Ok(client)) => return client,
            (_, Ok(client)) => control::send_response(&client, &Ok(())),
            (_, Err(error)) => eprintln!("cannot respond to a control request: {error}"),
        }
    }
}

/// Waits for `brood up` to disconnect. It sends no data, so its socket becomes readable only at EOF.
async fn wait_for_hangup(parent_socket: &UnixStream) -> io::Result<()> {
    parent_socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(parent_socket.try_clone()?)?
        .readable()
        .await
}

/// Polls `attempt` until it succeeds. This is for conditions with no notification, such as server readiness
/// or recovery from a failed accept.
async fn retry_until_ok<T, E, F: Future<Output = Result<T, E>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(_) => sleep(Duration::from_millis(25)).await,
        }
    }
}
