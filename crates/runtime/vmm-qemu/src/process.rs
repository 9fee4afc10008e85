//! The QEMU process. It is confined before exec, monitored by a thread, and killed on drop.

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::Command,
    time::Duration,
};

use brood_vmm::{Cgroup, Confinement, Error, ExitStatus, Result, SerialConsole};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    sched::{CloneFlags, setns},
    sys::{prctl, signal::Signal, wait::WaitStatus},
    unistd::{self, Gid, Pid, Uid},
};
use tokio::sync::{oneshot, watch};

use crate::{
    QEMU, QemuCommand,
    syscall::to_owned_fd,
    tracee::{self, TraceSetup},
};

const VMM_NAME: &str = "QEMU";
/// How long to wait for the exit status, since a socket closes slightly before its process is reaped.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(2);

pub struct QemuProcess {
    child: ChildHandle,
    serial: SerialConsole,
    exit: watch::Receiver<Option<ExitStatus>>,
}

struct ChildHandle {
    pid: Pid,
    pidfd: OwnedFd,
    userfaultfd: Option<OwnedFd>,
}

impl QemuProcess {
    pub async fn spawn(command: QemuCommand, mut confinement: Option<Confinement>) -> Result<Self> {
        let cgroup = confinement
            .as_mut()
            .and_then(|confinement| confinement.cgroup.take());
        let (stdin_reader, stdin_writer) = io::pipe()?;
        let (serial, console_writer) = SerialConsole::new(stdin_writer, "qemu-system")?;
        let console = serial.clone();
        let (start_sender, start_result) = oneshot::channel();
        let (exit_sender, exit) = watch::channel(None);
        // `PR_SET_PDEATHSIG` kills QEMU when the spawning thread exits, so this thread lives as long as QEMU.
        std::thread::Builder::new()
            .name("qemu".into())
            .stack_size(128 << 10)
            .spawn(move || {
                let (child, output) = match spawn_qemu(command, confinement, cgroup.as_ref(), stdin_reader) {
                    Ok(child) => child,
                    Err(error) => return drop(start_sender.send(Err(error))),
                };
                let pid = child.pid;
                drop(start_sender.send(Ok(child)));
                console_writer.copy_from(output);
                let status = nix::sys::wait::waitpid(pid, None).unwrap_or(WaitStatus::StillAlive);
                drop(cgroup);
                let console_summary = console.summarize_error();
                exit_sender.send_replace(Some(ExitStatus {
                    vmm_name: VMM_NAME,
                    status,
                    console_summary,
                }));
            })?;
        let child = start_result
            .await
            .map_err(io::Error::other)?
            .map_err(|error| Error::Spawn(VMM_NAME, error))?;
        Ok(Self { child, serial, exit })
    }

    pub fn pid(&self) -> Pid {
        self.child.pid
    }

    pub fn serial(&self) -> &SerialConsole {
        &self.serial
    }

    pub(crate) fn userfaultfd(&self) -> Option<&OwnedFd> {
        self.child.userfaultfd.as_ref()
    }

    pub async fn wait_for_exit(&self) -> ExitStatus {
        let exit = self
            .exit
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| exit.clone());
        exit.unwrap_or(ExitStatus {
            vmm_name: VMM_NAME,
            status: WaitStatus::StillAlive,
            console_summary: None,
        })
    }

    pub async fn kill(&self) {
        self.child.kill();
        self.wait_for_exit().await;
    }

    /// Awaits `operation`. If it failed because QEMU exited, the error is replaced by the exit status.
    pub async fn with_exit_status<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        match operation.await {
            Err(error @ (Error::Io(_) | Error::ChannelClosed)) => Err(self.get_exit_error_or(error).await),
            other => other,
        }
    }

    pub(crate) async fn get_exit_error_or(&self, error: Error) -> Error {
        tokio::time::timeout(EXIT_GRACE_PERIOD, self.wait_for_exit())
            .await
            .map_or(error, Error::Exited)
    }
}

impl ChildHandle {
    fn kill(&self) {
        // SAFETY: The system call takes integers and a null pointer. It fails only if QEMU has already
        // exited.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.pidfd.as_raw_fd(),
                libc::SIGKILL,
                0usize,
                0,
            )
        };
    }
}

impl Drop for ChildHandle {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn_qemu(
    qemu: QemuCommand,
    confinement: Option<Confinement>,
    cgroup: Option<&Cgroup>,
    stdin_reader: io::PipeReader,
) -> io::Result<(ChildHandle, io::PipeReader)> {
    let trace_setup = confinement
        .as_ref()
        .map(|_| TraceSetup::new(qemu.shares_memory_file))
        .transpose()?;
    let (output, output_writer) = io::pipe()?;
    let mut command = Command::new(QEMU);
    command
        .args(&qemu.arguments)
        .stdin(stdin_reader)
        .stdout(output_writer.try_clone()?)
        .stderr(output_writer);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir("/")
        .process_group(0);

    // Each descriptor is first moved above all target numbers, so that one `dup2` cannot close another's
    // source.
    let first_free_fd = qemu.next_free_fd();
    let relocate = |(number, fd): (i32, OwnedFd)| {
        Ok((
            number,
            to_owned_fd(fcntl(fd, FcntlArg::F_DUPFD_CLOEXEC(first_free_fd))?.into())?,
        ))
    };
    let inherited = qemu
        .inherited
        .into_iter()
        .map(relocate)
        .collect::<io::Result<Vec<_>>>()?;
    let kvm_group = std::fs::metadata("/dev/kvm")
        .map(|device| device.gid())
        .ok()
        .filter(|gid| *gid != 0);
    let groups = Vec::from_iter(kvm_group.map(Gid::from_raw));
    let child_trace_setup = trace_setup.clone();
    let is_clone = qemu.shares_memory_file;
    let join_files = cgroup
        .map(Cgroup::open_join_files)
        .transpose()?
        .unwrap_or_default();
    let prepare = move || {
        join_files
            .iter()
            .try_for_each(|join_file| unistd::write(join_file, b"0").map(drop))?;
        if let Some(Confinement {
            uid,
            network_namespace,
            ..
        }) = &confinement
        {
            network_namespace
                .iter()
                .try_for_each(|namespace| setns(namespace, CloneFlags::CLONE_NEWNET))?;
            unistd::setgroups(&groups)?;
            unistd::setgid(Gid::from_raw(*uid))?;
            unistd::setuid(Uid::from_raw(*uid))?;
        }
        for (number, fd) in &inherited {
            // SAFETY: Any descriptor with this number is the child's copy, which exec would close anyway.
            Errno::result(unsafe { libc::dup2(fd.as_raw_fd(), *number) })?;
        }
        // A clone's RAM is file-backed, so transparent huge pages would only inflate QEMU's heap and code
        // cache.
        prctl::set_thp_disable(is_clone)?;
        // This must follow `setuid`, which clears the parent-death signal.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        child_trace_setup
            .as_ref()
            .map_or(Ok(()), TraceSetup::apply_in_child)
    };
    // SAFETY: Between fork and exec, `prepare` only makes system calls and does not allocate.
    let pid = Pid::from_raw(unsafe { command.pre_exec(prepare) }.spawn()?.id().cast_signed());
    drop(command);

    // SAFETY: The system call takes only integers.
    let pidfd = to_owned_fd(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
    let mut child = ChildHandle {
        pid,
        pidfd,
        userfaultfd: None,
    };
    if let Some(trace_setup) = trace_setup {
        child.userfaultfd = tracee::trace_startup(pid, &child.pidfd, &trace_setup).inspect_err(|_| {
            child.kill();
            let _ = nix::sys::wait::waitpid(pid, None);
        })?;
    }
    Ok((child, output))
}
