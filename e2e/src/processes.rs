//! Inspects and signals a cluster's processes from the host.

use anyhow::{Context, Result};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(pub i32);

impl Process {
    /// Reads `/proc/PID/FILE`, and returns an empty string if the process has exited.
    pub fn read_proc_file(self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    pub fn command_line(self) -> String {
        self.read_proc_file("cmdline").replace('\0', " ")
    }

    pub fn children(self) -> Vec<Self> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0))
            .into_iter()
            .flatten()
            .flatten();
        let lists: Vec<_> = threads
            .map(|thread| self.read_proc_file(&format!("task/{}/children", thread.file_name().display())))
            .collect();
        lists
            .iter()
            .flat_map(|list| list.split_whitespace())
            .filter_map(|pid| pid.parse().ok().map(Self))
            .collect()
    }

    /// Returns this process's descendants, followed by the process itself.
    pub fn list_process_tree(self) -> Vec<Self> {
        let descendants = self.children().into_iter().flat_map(Self::list_process_tree);
        descendants.chain([self]).collect()
    }

    /// Returns the CPU time of all threads, including exited ones, or zero if the process has exited.
    pub fn cpu_time(self) -> std::time::Duration {
        let clock = nix::time::clock_getcpuclockid(Pid::from_raw(self.0));
        clock
            .and_then(|clock| clock.now())
            .map(Into::into)
            .unwrap_or_default()
    }

    /// Returns the memory that no other process maps, in bytes.
    pub fn private_memory(self) -> u64 {
        self.sum_proc_field("smaps_rollup", "Private_") << 10
    }

    /// Sums the values of the lines in `/proc/PID/FILE` that start with `prefix`.
    pub fn sum_proc_field(self, file: &str, prefix: &str) -> u64 {
        let text = self.read_proc_file(file);
        text.lines()
            .filter(|line| line.starts_with(prefix))
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok())
            .sum()
    }

    pub fn send_signal(self, signal: Signal) -> Result<()> {
        kill(Pid::from_raw(self.0), signal).with_context(|| format!("sending {signal} to {}", self.0))
    }

    /// Sends SIGKILL and waits for the process to exit.
    pub fn kill(self) -> Result<()> {
        let pid = rustix::process::Pid::from_raw(self.0).context("no such process")?;
        let handle = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?;
        self.send_signal(Signal::SIGKILL)?;
        poll(
            &mut [PollFd::new(std::os::fd::AsFd::as_fd(&handle), PollFlags::POLLIN)],
            PollTimeout::NONE,
        )?;
        Ok(())
    }
}
