//! The event loop. One thread handles host messages, sessions and the reaping duties of PID 1.

use std::{convert::Infallible, os::fd::AsFd, time::Instant};

use anyhow::{Context, Result};
use brood_protocol::{
    Control, Event, GuestInit, HEARTBEAT_PERIOD, HOST_KEY_SESSION, MAIN_SESSION, MAX_DATA_SIZE, SessionId,
    ToGuest, ToHost,
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        resource::{Resource, setrlimit},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
};

use crate::{
    connections,
    context::GuestContext,
    identity,
    mounts::Mounts,
    network, service,
    session::Session,
    spawn::{self, Spawned},
};

struct Agent {
    context: GuestContext,
    child_signals: SignalFd,
    buffer: Box<[u8; MAX_DATA_SIZE]>,
    sessions: Vec<SessionEntry>,
    mounts: Mounts,
    main_has_run: bool,
    /// This is resent after a restore, because the snapshot may predate the host's receipt of it.
    main_exit_event: Option<Event>,
    frozen: bool,
    /// Only a guest that was frozen at some point can be a clone.
    was_ever_frozen: bool,
    /// This flag and the next are cleared on each resume.
    is_newly_initialized: bool,
    has_new_identity: bool,
    next_heartbeat_at: Option<Instant>,
}

struct SessionEntry {
    id: SessionId,
    session: Session,
    /// Whether an event occurred that may let the session make progress.
    needs_poll: bool,
}

pub fn run(context: GuestContext) -> Result<Infallible> {
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    setrlimit(Resource::RLIMIT_NOFILE, 1 << 16, 1 << 16)?;
    raise_priority()?;
    let mut agent = Agent {
        context,
        child_signals: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
        buffer: Box::new([0; MAX_DATA_SIZE]),
        sessions: Vec::new(),
        mounts: Mounts::default(),
        main_has_run: false,
        main_exit_event: None,
        frozen: true,
        was_ever_frozen: false,
        is_newly_initialized: true,
        has_new_identity: false,
        next_heartbeat_at: None,
    };
    loop {
        if agent.frozen || agent.wait_for_events()? {
            agent
                .context
                .channel
                .receive()?
                .into_iter()
                .try_for_each(|message| agent.handle_message(message))?;
        }
        if !agent.frozen {
            agent.poll_sessions()?;
            agent.send_heartbeat()?;
        }
    }
}

/// Raises the agent's priority, so that a busy guest still responds promptly. Children start at normal
/// priority.
fn raise_priority() -> Result<()> {
    let policy = libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK;
    // SAFETY: The first call only reads the parameter, and the second takes only integers.
    unsafe {
        Errno::result(libc::sched_setscheduler(
            0,
            policy,
            &libc::sched_param { sched_priority: 0 },
        ))?;
        Errno::result(libc::setpriority(libc::PRIO_PROCESS, 0, -20))?;
    }
    Ok(())
}

/// Truncates an error message, which may quote user input that exceeds the frame size.
fn truncate_error(error: &anyhow::Error) -> String {
    format!("{error:#}").chars().take(1024).collect()
}

impl Agent {
    /// Blocks until an event occurs, and returns whether the channel is readable.
    fn wait_for_events(&mut self) -> Result<bool> {
        let agent_fds = [
            self.context.channel.as_fd(),
            self.child_signals.as_fd(),
            self.context.guest_info.as_fd(),
        ];
        let mut poll_fds = Vec::from(agent_fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let mut session_indices = Vec::new();
        for (index, entry) in self.sessions.iter().enumerate() {
            for (fd, flags) in entry.session.poll_interests() {
                poll_fds.push(PollFd::new(fd, flags));
                session_indices.push(index);
            }
        }
        let heartbeat_timeout = self
            .next_heartbeat_at
            .map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut poll_fds, heartbeat_timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<bool> = poll_fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        for (index, ready) in session_indices.into_iter().zip(&ready[agent_fds.len()..]) {
            self.sessions[index].needs_poll |= ready;
        }
        if ready[1] {
            self.reap_children()?;
        }
        if let Some(notification) = ready[2]
            .then(|| self.context.guest_info.serve_request())
            .flatten()
        {
            self.send(&notification)?;
        }
        Ok(ready[0])
    }

    fn send_heartbeat(&mut self) -> Result<()> {
        if self
            .next_heartbeat_at
            .is_some_and(|deadline| deadline <= Instant::now())
        {
            self.next_heartbeat_at = Some(Instant::now() + HEARTBEAT_PERIOD);
            self.send(&ToHost::Heartbeat)?;
        }
        Ok(())
    }

    fn reap_children(&mut self) -> Result<()> {
        self.child_signals.read_signal()?;
        loop {
            let (pid, code) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as i32),
                Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) => return Ok(()),
                _ => continue,
            };
            for entry in self
                .sessions
                .iter_mut()
                .filter(|entry| entry.session.pid == Some(pid))
            {
                entry.session.set_exit_code(code);
                entry.needs_poll = true;
            }
        }
    }

    fn handle_message(&mut self, message: ToGuest) -> Result<()> {
        match message {
            ToGuest::Freeze => {
                self.context.workload.freeze()?;
                self.frozen = true;
                self.was_ever_frozen = true;
                self.send(&ToHost::Done)
            }
            ToGuest::Initialize(init) => {
                self.initialize(&init)?;
                self.send(&ToHost::Done)
            }
            ToGuest::Prewarm => {
                // This fails harmlessly if the user has firewalled the loopback interface.
                let _ = network::prewarm_tcp_stack();
                self.send(&ToHost::Done)
            }
            ToGuest::Resume { unix_nanos } => {
                self.resume(unix_nanos)?;
                self.send(&ToHost::Done)
            }
            ToGuest::Mount(mounts) => {
                let result = self.mounts.set(mounts);
                self.send_result(result)
            }
            ToGuest::SetHosts(hosts) => self.send_result(
                self.context
                    .identity
                    .iter()
                    .try_for_each(|files| files.set_hosts(&hosts)),
            ),
            ToGuest::Flush => {
                nix::unistd::sync();
                self.send(&ToHost::Done)
            }
            ToGuest::StartHeartbeat => {
                self.next_heartbeat_at = Some(Instant::now());
                Ok(())
            }
            ToGuest::EnterRoot => self.send(&ToHost::Done),
            ToGuest::Spawn(id, process) => {
                // As in a container restart, all processes of the previous run are killed.
                if id == MAIN_SESSION && std::mem::replace(&mut self.main_has_run, true) {
                    self.context.workload.kill_processes();
                }
                self.open_session(
                    id,
                    spawn::spawn(&process, &self.context.workload.procs_file),
                    process.tty,
                )
            }
            ToGuest::Connect(id, port) => self.open_session(id, spawn::connect(port), false),
            ToGuest::Session(id, control) => {
                let mut attached = self
                    .sessions
                    .iter_mut()
                    .filter(|entry| entry.session.is_attached());
                if let Some(entry) = attached.find(|entry| entry.id == id) {
                    entry.session.apply_control(control);
                    entry.needs_poll = true;
                }
                Ok(())
            }
        }
    }

    fn open_session(&mut self, id: SessionId, spawned: Result<Spawned>, tty: bool) -> Result<()> {
        let event = match spawned {
            Ok(spawned) => {
                let event = spawned.pid.is_none().then_some(Event::Connected);
                self.sessions.push(SessionEntry {
                    id,
                    session: Session::new(spawned, tty),
                    needs_poll: false,
                });
                event
            }
            Err(error) => Some(Event::Failed(truncate_error(&error))),
        };
        if id == MAIN_SESSION {
            self.main_exit_event.clone_from(&event);
        }
        event.map_or(Ok(()), |event| self.send(&ToHost::Session(id, event)))
    }

    fn initialize(&mut self, init: &GuestInit) -> Result<()> {
        self.context
            .entropy
            .reseed(init.entropy)
            .context("reseeding the random generator")?;
        if let Some(files) = &self.context.identity {
            if let Some(identity) = &init.identity {
                files.apply_identity(identity)?;
                self.has_new_identity = true;
            }
            files.set_resolver(&init.resolv_conf)?;
        }
        if init.reset_connections {
            // An image's own kernel may lack `SOCK_DESTROY`.
            let reset = connections::reset_remote_connections(&self.context.sock_diag);
            reset.unwrap_or_else(|error| eprintln!("aborting connections: {error:#}"));
        }
        for entry in self
            .sessions
            .iter_mut()
            .filter(|entry| entry.session.is_attached())
        {
            match entry.id {
                MAIN_SESSION => entry.session.reattach(),
                _ => entry.session.apply_control(Control::Detach),
            }
            entry.needs_poll = true;
        }
        self.is_newly_initialized = true;
        self.next_heartbeat_at = None;
        Ok(())
    }

    fn resume(&mut self, unix_nanos: u64) -> Result<()> {
        let is_newly_initialized = std::mem::take(&mut self.is_newly_initialized);
        identity::set_clock(unix_nanos, !is_newly_initialized)?;
        self.context.workload.thaw()?;
        self.frozen = false;
        if is_newly_initialized {
            let exit_event = self
                .main_exit_event
                .clone()
                .map(|exit_event| ToHost::Session(MAIN_SESSION, exit_event));
            let messages = Vec::from_iter(self.context.guest_info.list_notifications().chain(exit_event));
            messages.iter().try_for_each(|message| self.send(message))?;
        }
        if std::mem::take(&mut self.has_new_identity) && self.context.is_service {
            let spawned = spawn::spawn(
                &service::build_renewal_process(self.was_ever_frozen),
                &self.context.workload.procs_file,
            );
            self.open_session(HOST_KEY_SESSION, spawned, false)?;
        }
        Ok(())
    }

    fn poll_sessions(&mut self) -> Result<()> {
        let mut events = Vec::new();
        let mut frames = Vec::new();
        for entry in &mut self.sessions {
            if std::mem::take(&mut entry.needs_poll) {
                entry.session.transfer_io(&mut self.buffer, &mut events);
            }
            for event in events.drain(..) {
                if let (MAIN_SESSION, Event::Exited(_)) = (entry.id, &event) {
                    self.main_exit_event = Some(event.clone());
                }
                frames.extend(brood_protocol::encode(&ToHost::Session(entry.id, event))?);
            }
        }
        self.sessions.retain(|entry| !entry.session.is_finished());
        self.context.channel.write(&frames)
    }

    fn send_result(&mut self, result: Result<()>) -> Result<()> {
        self.send(&result.map_or_else(
            |error| ToHost::Rejected(truncate_error(&error)),
            |()| ToHost::Done,
        ))
    }

    fn send(&mut self, message: &ToHost) -> Result<()> {
        self.context.channel.send(message)
    }
}
