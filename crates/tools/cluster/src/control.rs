//! The control protocol between `brood up` or `brood down` and a cluster's init process.
//!
//! Init reports its startup result on standard input, which is a socket. After startup, it accepts one-byte
//! requests on its control socket unless it is saving VMs or stopping. Every response is one JSON-encoded
//! `Result`.

use std::{
    io::{Read, Write},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
};

use anyhow::{Context, Result, anyhow};
use fs_err as fs;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FlockOperation, fcntl_lock},
    io::{Errno, retry_on_intr},
    process::{Flock, FlockType, Pid, PidfdFlags, Signal, fcntl_getlk, pidfd_open, pidfd_send_signal},
};

use crate::{dir::ClusterDir, plan};

const PING_REQUEST: u8 = b'?';
pub const STOP_REQUEST: u8 = b'!';

pub fn socket_path() -> String {
    plan::generated_path("control.sock")
}

/// Locks the PID file, which identifies the caller as the cluster's init until the file is dropped. Also
/// returns the caller's host PID, so the host's `/proc` must still be mounted.
pub fn lock_pid_file(dir: &ClusterDir) -> Result<(fs::File, String)> {
    let host_pid = fs::read_link("/proc/self")?.display().to_string();
    let file = fs::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .open(dir.pid_file())?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).context("the cluster is already running")?;
    file.set_len(0)?;
    writeln!(&file, "{host_pid}")?;
    Ok((file, host_pid))
}

/// Sends `result` to `client`. Write errors are ignored because a disconnected client needs no response.
pub fn send_response(client: &UnixStream, result: &Result<()>) {
    let _ = serde_json::to_writer(client, &result.as_ref().map_err(|error| format!("{error:#}")));
    let _ = client.shutdown(Shutdown::Both);
}

pub fn read_response(mut init: UnixStream, dir: &ClusterDir) -> Result<()> {
    let mut response = String::new();
    let result = init
        .read_to_string(&mut response)
        .ok()
        .and_then(|_| serde_json::from_str(&response).ok());
    let result: Result<(), String> = result
        .with_context(|| format!("init exited unexpectedly; see {}", dir.log_path("init").display()))?;
    result.map_err(|error| anyhow!(error))
}

/// A handle to a running cluster's init process, for use from the host.
pub struct InitProcess {
    pid: Pid,
    pidfd: OwnedFd,
}

impl InitProcess {
    /// Finds init by querying the lock holder, because the PID in the file may be stale or reused.
    pub fn find(dir: &ClusterDir) -> Result<Option<Self>> {
        if !dir.pid_file().exists() {
            return Ok(None);
        }
        let file = fs::File::open(dir.pid_file())?;
        let get_lock_holder = || fcntl_getlk(&file, &Flock::from(FlockType::WriteLock));
        let Some(lock) = get_lock_holder()? else {
            return Ok(None);
        };
        let pid = lock
            .pid
            .context("the cluster runs in another PID namespace; run this command from that namespace")?;
        match pidfd_open(pid, PidfdFlags::empty()) {
            // If the lock is still held, the PID was not reused before `pidfd_open`.
            Ok(pidfd) => Ok(get_lock_holder()?.map(|_| Self { pid, pidfd })),
            Err(Errno::SRCH) => Ok(None),
            Err(error) => Err(error).context("cannot open a pidfd for the cluster's init process"),
        }
    }

    /// Like `find`, but waits for an init that is exiting, such as after SIGTERM or an interrupted `up`, and
    /// then returns `None`.
    pub fn find_responsive(dir: &ClusterDir) -> Result<Option<Self>> {
        match Self::find(dir)? {
            Some(init) if init.send_request(PING_REQUEST, dir).is_err() => init.wait().map(|()| None),
            found => Ok(found),
        }
    }

    pub fn open_network_namespace(&self) -> Result<OwnedFd> {
        Ok(fs::File::open(format!("/proc/{}/ns/net", self.pid))?
            .into_file()
            .into())
    }

    pub fn stop(self, dir: &ClusterDir) -> Result<()> {
        self.send_request(STOP_REQUEST, dir)?;
        self.wait()
    }

    fn send_request(&self, request: u8, dir: &ClusterDir) -> Result<()> {
        let socket = format!("/proc/{}/root{}", self.pid, socket_path());
        let mut init = UnixStream::connect(socket).context("cannot connect to the cluster's init process")?;
        init.write_all(&[request])?;
        read_response(init, dir)
    }

    pub fn kill(self) -> Result<()> {
        match pidfd_send_signal(&self.pidfd, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => self.wait(),
            Err(error) => Err(error).context("cannot kill the cluster's init"),
        }
    }

    /// Waits for init to exit. The kernel reports the exit of PID 1 only after its PID namespace is empty.
    fn wait(self) -> Result<()> {
        retry_on_intr(|| poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], None))?;
        Ok(())
    }
}
