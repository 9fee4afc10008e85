//! The child processes of init.
//!
//! PID 1 inherits every orphan and must call `wait` for any child, which would steal exit statuses from
//! `tokio::process`. One task therefore reaps all children and sends each status to its registered waiter.
//! The runtime is single-threaded, so that task cannot run between a spawn and its registration.

use std::{
    collections::HashMap,
    io::{Read, Seek, SeekFrom},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow};
use fs_err as fs;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};

use crate::host;

/// A command that can be spawned repeatedly.
pub struct Program {
    pub name: String,
    pub command: Command,
    pub log: Log,
    /// The delay between SIGTERM and SIGKILL.
    pub grace_period: Duration,
}

/// The part of a log file that is written after this value is created.
#[derive(Clone)]
pub struct Log {
    path: PathBuf,
    start: u64,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self {
            start: path.metadata().map_or(0, |file| file.len()),
            path,
        }
    }

    /// Returns an error that consists of `message` and the last lines of the log.
    pub fn error_with_tail(&self, message: String) -> Error {
        const MAX_TAIL_BYTES: u64 = 16 << 10;
        let read = || -> std::io::Result<String> {
            let mut file = fs::File::open(&self.path)?;
            let mut tail = Vec::new();
            file.seek(SeekFrom::Start(
                file.metadata()?
                    .len()
                    .saturating_sub(MAX_TAIL_BYTES)
                    .max(self.start),
            ))?;
            file.read_to_end(&mut tail)?;
            Ok(host::tail_lines(&tail))
        };
        anyhow!(
            "{message}; {} ends with:\n{}",
            self.path.display(),
            read().unwrap_or_else(|e| e.to_string())
        )
    }
}

#[derive(Clone, Default)]
pub struct Reaper(Arc<Mutex<HashMap<Pid, watch::Sender<Option<ExitStatus>>>>>);

impl Reaper {
    pub fn start() -> Result<Self> {
        let mut sigchld = signal(SignalKind::child())?;
        let reaper = Self::default();
        let waiters = reaper.0.clone();
        tokio::spawn(async move {
            while sigchld.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    if let Some(waiter) = waiters.lock().remove(&pid) {
                        waiter.send_replace(Some(ExitStatus::from_raw(status.as_raw())));
                    }
                }
            }
        });
        Ok(reaper)
    }

    pub fn spawn(&self, program: &mut Program) -> Result<Process> {
        let log = fs::OpenOptions::new()
            .append(true)
            .create(true)
            .open(&program.log.path)?
            .into_file();
        let command = program
            .command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let pid = Pid::from_child(&child);
        let (waiter, status) = watch::channel(None);
        self.0.lock().insert(pid, waiter);
        Ok(Process { pid, status })
    }

    /// Runs `program` once, and returns an error unless it exits successfully.
    pub async fn run(&self, mut program: Program) -> Result<()> {
        match self.spawn(&mut program)?.wait().await {
            status if status.success() => Ok(()),
            status => Err(program
                .log
                .error_with_tail(format!("{} failed ({status})", program.name))),
        }
    }
}

pub struct Process {
    pid: Pid,
    status: watch::Receiver<Option<ExitStatus>>,
}

impl Process {
    pub async fn wait(&mut self) -> ExitStatus {
        // The reaper drops the sender only after it has sent the exit status.
        let _ = self.status.wait_for(Option::is_some).await;
        self.status.borrow().unwrap_or_default()
    }

    pub async fn terminate(&mut self, grace_period: Duration) {
        self.send_signal(Signal::TERM);
        if timeout(grace_period, self.wait()).await.is_err() {
            self.send_signal(Signal::KILL);
            self.wait().await;
        }
    }

    fn send_signal(&self, signal: Signal) {
        // The PID cannot be reused until the child is reaped, so the signal cannot reach another process.
        if self.status.borrow().is_none() {
            let _ = kill_process(self.pid, signal);
        }
    }
}
