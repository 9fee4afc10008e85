//! Two startup changes that stock QEMU has no option for, applied with ptrace.
//!
//! - A userfaultfd covers only the process that created it, so the call is injected into QEMU.
//! - QEMU before 8.2 opens a copy-on-write memory file for writing. Clones share that file, and it rejects
//!   writers, so the `open` is changed to read-only.
//!
//! The tracer detaches before any guest code runs.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    sys::{
        ptrace::{self, Options},
        signal::Signal,
        wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid},
    },
    unistd::Pid,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

use crate::{dirty, syscall::to_owned_fd};

const SYSCALL_INSTRUCTION: i64 = 0x050f;

#[derive(Clone)]
pub struct TraceSetup {
    /// Traps an `openat` whose only flag is `O_RDWR`. QEMU's other calls also set `O_CLOEXEC`.
    memory_open_filter: Option<BpfProgram>,
}

impl TraceSetup {
    pub fn new(shares_memory_file: bool) -> io::Result<Self> {
        let filter = || -> Result<BpfProgram, seccompiler::BackendError> {
            let flags =
                SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::O_RDWR as u64)?;
            let rules = [(libc::SYS_openat, vec![SeccompRule::new(vec![flags])?])].into();
            SeccompFilter::new(
                rules,
                SeccompAction::Allow,
                SeccompAction::Trace(0),
                TargetArch::x86_64,
            )?
            .try_into()
        };
        Ok(Self {
            memory_open_filter: shares_memory_file
                .then(filter)
                .transpose()
                .map_err(io::Error::other)?,
        })
    }

    /// Enables tracing. The child calls this immediately before exec.
    pub fn apply_in_child(&self) -> io::Result<()> {
        if let Some(filter) = &self.memory_open_filter {
            seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())?;
        }
        Ok(ptrace::traceme()?)
    }
}

/// Applies both changes, and returns QEMU's userfaultfd if the kernel supports write tracking.
pub fn trace_startup(pid: Pid, pidfd: &OwnedFd, trace_setup: &TraceSetup) -> io::Result<Option<OwnedFd>> {
    expect_trap(pid)?;
    let userfaultfd = dirty::supports_write_tracking()
        .then(|| inject_userfaultfd(pid, pidfd))
        .transpose()?;
    if trace_setup.memory_open_filter.is_some() {
        if !run_to_memory_open(pid)? {
            return Ok(None);
        }
        let mut registers = ptrace::getregs(pid)?;
        registers.rdx = libc::O_RDONLY as u64;
        ptrace::setregs(pid, registers)?;
    }
    ptrace::detach(pid, None)?;
    Ok(userfaultfd)
}

fn inject_userfaultfd(pid: Pid, pidfd: &OwnedFd) -> io::Result<OwnedFd> {
    let saved_registers = ptrace::getregs(pid)?;
    let entry = saved_registers.rip as ptrace::AddressType;
    let code = ptrace::read(pid, entry)?;
    ptrace::write(pid, entry, SYSCALL_INSTRUCTION)?;
    let call = libc::user_regs_struct {
        rax: libc::SYS_userfaultfd as u64,
        rdi: dirty::USERFAULTFD_FLAGS,
        ..saved_registers
    };
    ptrace::setregs(pid, call)?;
    ptrace::step(pid, None)?;
    expect_trap(pid)?;
    let number = ptrace::getregs(pid)?.rax;
    ptrace::write(pid, entry, code)?;
    ptrace::setregs(pid, saved_registers)?;
    // SAFETY: The system call takes only integers.
    to_owned_fd(unsafe { libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), number, 0) })
}

/// Runs QEMU until it opens the memory file. Returns false if QEMU exits first, and leaves it unreaped for
/// the monitoring thread.
fn run_to_memory_open(pid: Pid) -> io::Result<bool> {
    ptrace::setoptions(pid, Options::PTRACE_O_TRACESECCOMP)?;
    let mut pending = None;
    loop {
        ptrace::cont(pid, pending)?;
        match waitid(
            Id::Pid(pid),
            WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT,
        )? {
            WaitStatus::Exited(..) | WaitStatus::Signaled(..) => return Ok(false),
            _ => match waitpid(pid, None)? {
                WaitStatus::Stopped(_, signal) => pending = Some(signal),
                _ => return Ok(true),
            },
        }
    }
}

fn expect_trap(pid: Pid) -> io::Result<()> {
    match waitpid(pid, None)? {
        WaitStatus::Stopped(_, Signal::SIGTRAP) => Ok(()),
        other => Err(io::Error::other(format!(
            "expected SIGTRAP from QEMU during startup, got {other:?}"
        ))),
    }
}
