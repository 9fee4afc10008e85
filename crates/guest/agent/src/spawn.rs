//! Starts a user process with pipes or a pseudoterminal.

use std::{
    ffi::CString,
    fs::File,
    io::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use brood_protocol::{GUEST_ADDRESS, Privileges, Process};
use nix::{
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    sys::{
        resource::{Resource, setrlimit},
        signal::SigSet,
    },
    unistd::{self, Gid, Pid, Uid},
};

use crate::account;

const MAX_OPEN_FILES: u64 = 1 << 20;

nix::ioctl_write_int_bad!(set_controlling_terminal, libc::TIOCSCTTY);

/// The agent's non-blocking ends of the streams. With a PTY, `stdin` and `stdout` are both the master.
pub struct Spawned {
    /// This is `None` for a forwarded connection.
    pub pid: Option<Pid>,
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
}

pub fn connect(port: u16) -> Result<Spawned> {
    let attempt =
        |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), Duration::from_secs(1));
    let fallback_addresses = [Ipv6Addr::LOCALHOST.into(), GUEST_ADDRESS.into()];
    let stream = attempt(Ipv4Addr::LOCALHOST.into()).or_else(|error| {
        fallback_addresses
            .into_iter()
            .find_map(|other| attempt(other).ok())
            .ok_or(error)
    });
    let stream = stream.with_context(|| format!("connecting to port {port} in the guest"))?;
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    let file = File::from(OwnedFd::from(stream));
    Ok(Spawned {
        pid: None,
        stdin: Some(file.try_clone()?),
        stdout: Some(file),
        stderr: None,
    })
}

pub fn spawn(process: &Process, cgroup_procs: &File) -> Result<Spawned> {
    let (program, arguments) = process.argv.split_first().context("no command was given")?;
    let account = account::lookup_account(process.user.as_deref().unwrap_or("0"))?;
    let Privileges {
        group,
        extra_groups,
        require_non_root: refuse_root,
        no_new_privileges: forbid_escalation,
    } = process.privileges.clone();
    let uid = Uid::from_raw(account.uid);
    let gid = Gid::from_raw(group.unwrap_or(account.gid));
    ensure!(
        !(refuse_root && uid.is_root()),
        "runAsNonRoot is set and the user is root; set runAsUser"
    );
    let groups: Vec<Gid> = account
        .groups
        .into_iter()
        .chain(extra_groups)
        .map(Gid::from_raw)
        .chain([gid])
        .collect();
    let directory = process.working_dir.as_deref().unwrap_or("/");
    fs_err::create_dir_all(directory)?;
    let directory = CString::new(directory)?;

    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("HOME", account.home);
    if process.tty {
        command.env("TERM", "xterm");
    }
    command.envs(process.env.iter().cloned());

    let [stdin, stdout, stderr] = if process.tty {
        let terminal = nix::pty::openpty(None, None)?;
        for fd in [&terminal.master, &terminal.slave] {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        unistd::fchown(&terminal.slave, Some(uid), None)?;
        command
            .stdin(terminal.slave.try_clone()?)
            .stdout(terminal.slave.try_clone()?)
            .stderr(terminal.slave);
        [Some(terminal.master.try_clone()?), Some(terminal.master), None]
    } else {
        // The user must own the pipes to reopen them through /dev/stdout.
        let pipe = || -> Result<(OwnedFd, OwnedFd)> {
            let pipe_fds = unistd::pipe2(OFlag::O_CLOEXEC)?;
            unistd::fchown(&pipe_fds.0, Some(uid), None)?;
            Ok(pipe_fds)
        };
        let input = process.stdin.then(pipe).transpose()?.unzip();
        let output = pipe()?;
        let errors = pipe()?;
        command
            .stdin(input.0.map_or_else(Stdio::null, Stdio::from))
            .stdout(output.1)
            .stderr(errors.1);
        [input.1, Some(output.0), Some(errors.0)]
    }
    .map(|fd| fd.map(File::from));
    for fd in [&stdin, &stdout, &stderr].into_iter().flatten() {
        fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }

    let cgroup_procs = cgroup_procs.try_clone()?;
    let tty = process.tty;
    let prepare = move || {
        (&cgroup_procs).write_all(b"0")?;
        SigSet::empty().thread_set_mask()?;
        setrlimit(Resource::RLIMIT_NOFILE, MAX_OPEN_FILES, MAX_OPEN_FILES)?;
        unistd::setsid()?;
        if tty {
            // SAFETY: The ioctl takes an integer, and descriptor 0 is the terminal.
            unsafe { set_controlling_terminal(0, 0) }?;
        }
        unistd::chdir(directory.as_c_str())?;
        unistd::setgroups(&groups)?;
        unistd::setgid(gid)?;
        if forbid_escalation {
            nix::sys::prctl::set_no_new_privs()?;
        }
        Ok(unistd::setuid(uid)?)
    };
    // SAFETY: The agent is single-threaded, so the forked child may call any function.
    let child = unsafe { command.pre_exec(prepare) }
        .spawn()
        .with_context(|| format!("starting {program:?}"))?;
    Ok(Spawned {
        pid: Some(Pid::from_raw(child.id().cast_signed())),
        stdin,
        stdout,
        stderr,
    })
}
