//! One process and its streams, or one forwarded connection.
//!
//! A session outlives its client, and also its process if that leaves children. Their output is then read and
//! discarded, because closing the pipes would kill a daemonized server with SIGPIPE on its next write.

use std::{
    collections::VecDeque,
    fs::File,
    io::{ErrorKind, Read, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use brood_protocol::{Control, Event, FLOW_CONTROL_WINDOW, MAX_DATA_SIZE};
use nix::{
    poll::PollFlags,
    pty::Winsize,
    sys::{
        signal::{Signal, kill},
        socket::{Shutdown, shutdown},
    },
    unistd::Pid,
};

use crate::spawn::Spawned;

const END_OF_TRANSMISSION: u8 = 4;
/// The maximum pipe size that an unprivileged process can set.
const PIPE_CAPACITY: usize = 1 << 20;

nix::ioctl_write_ptr_bad!(set_window_size, libc::TIOCSWINSZ, Winsize);

pub struct Session {
    pub pid: Option<Pid>,
    tty: bool,
    stdin: Option<File>,
    input: VecDeque<u8>,
    is_input_closed: bool,
    outputs: [Option<File>; 2],
    credit: usize,
    exit: Option<Exit>,
    attached: bool,
}

struct Exit {
    code: i32,
    /// Limits the output drained after exit, which a busy grandchild could otherwise extend indefinitely.
    drain_budget: usize,
}

impl Session {
    pub fn new(
        Spawned {
            pid,
            stdin,
            stdout,
            stderr,
        }: Spawned,
        tty: bool,
    ) -> Self {
        Self {
            pid,
            tty,
            stdin,
            input: VecDeque::new(),
            is_input_closed: false,
            outputs: [stdout, stderr],
            credit: FLOW_CONTROL_WINDOW,
            exit: None,
            attached: true,
        }
    }

    pub fn apply_control(&mut self, control: Control) {
        match control {
            Control::Input(data) => self.input.extend(data),
            Control::CloseInput => self.close_input(),
            Control::Resize { width, height } => {
                if let Some(terminal) = &self.outputs[0] {
                    let size = Winsize {
                        ws_row: height,
                        ws_col: width,
                        ws_xpixel: 0,
                        ws_ypixel: 0,
                    };
                    // SAFETY: The ioctl reads one `Winsize`. On a pipe it fails harmlessly.
                    let _ = unsafe { set_window_size(terminal.as_raw_fd(), &size) };
                }
            }
            Control::Signal(number) if self.exit.is_none() => {
                let _ = self
                    .pid
                    .zip(Signal::try_from(number).ok())
                    .map(|(pid, signal)| kill(pid, signal));
            }
            Control::Signal(_) => {}
            Control::Credit(bytes) => self.credit += bytes,
            Control::Detach => {
                self.attached = false;
                self.close_input();
                if self.pid.is_none() {
                    self.outputs[0] = None;
                }
            }
        }
    }

    /// Resets the flow control window, because a new host has no unacknowledged output.
    pub fn reattach(&mut self) {
        self.credit = FLOW_CONTROL_WINDOW;
    }

    pub fn set_exit_code(&mut self, code: i32) {
        self.exit.get_or_insert(Exit {
            code,
            drain_budget: 2 * PIPE_CAPACITY,
        });
    }

    pub fn is_attached(&self) -> bool {
        self.attached
    }

    pub fn is_finished(&self) -> bool {
        !self.attached && self.outputs.iter().all(Option::is_none)
    }

    /// Returns the descriptors and events on which [`Self::transfer_io`] can make progress.
    pub fn poll_interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let stdin = self.stdin.iter().filter(|_| !self.input.is_empty());
        let outputs = self
            .outputs
            .iter()
            .flatten()
            .filter(|_| !self.attached || self.credit > 0);
        stdin
            .map(|file| (file.as_fd(), PollFlags::POLLOUT))
            .chain(outputs.map(|file| (file.as_fd(), PollFlags::POLLIN)))
    }

    /// Transfers all input and output that is possible without blocking.
    pub fn transfer_io(&mut self, buffer: &mut [u8; MAX_DATA_SIZE], events: &mut Vec<Event>) {
        let consumed_bytes = self.write_input();
        if consumed_bytes > 0 && self.attached {
            events.push(Event::Credit(consumed_bytes));
        }
        // After exit, no poll event marks the end of the output, so it is read until it is drained.
        loop {
            let is_drained = [0, 1].map(|index| self.read_output(index, buffer, events)) == [true; 2];
            if self.pid.is_none() && self.outputs[0].is_none() {
                self.set_exit_code(0);
            }
            let Some(exit) = self.exit.as_ref().filter(|_| self.attached) else {
                return;
            };
            if is_drained || exit.drain_budget == 0 {
                events.push(Event::Exited(exit.code));
                self.attached = false;
                self.stdin = None;
            }
            if !self.attached || self.credit == 0 {
                return;
            }
        }
    }

    fn close_input(&mut self) {
        if !std::mem::replace(&mut self.is_input_closed, true) && self.tty {
            self.input.push_back(END_OF_TRANSMISSION);
        }
    }

    fn write_input(&mut self) -> usize {
        let queued = self.input.len();
        while let (Some(stdin), false) = (&mut self.stdin, self.input.is_empty()) {
            match stdin.write(self.input.as_slices().0) {
                Ok(written) => drop(self.input.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return queued - self.input.len(),
                Err(_) => self.stdin = None,
            }
        }
        self.input.clear();
        if let Some(socket) = self
            .stdin
            .take_if(|_| self.is_input_closed)
            .filter(|_| self.pid.is_none())
        {
            let _ = shutdown(socket.as_raw_fd(), Shutdown::Write);
        }
        queued
    }

    /// Reads once from an output stream, and returns whether the stream is drained.
    fn read_output(&mut self, index: usize, buffer: &mut [u8], events: &mut Vec<Event>) -> bool {
        let Some(file) = &mut self.outputs[index] else {
            return true;
        };
        let capacity = if self.attached {
            self.credit.min(buffer.len())
        } else {
            buffer.len()
        };
        if capacity == 0 {
            return false;
        }
        match file.read(&mut buffer[..capacity]) {
            Ok(length @ 1..) => {
                if self.attached {
                    self.credit -= length;
                    events.push([Event::Stdout, Event::Stderr][index](buffer[..length].to_vec()));
                }
                if let Some(exit) = &mut self.exit {
                    exit.drain_budget = exit.drain_budget.saturating_sub(length);
                }
                return false;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // A PTY master reports end of file as EIO.
            Ok(0) | Err(_) => self.outputs[index] = None,
        }
        true
    }
}
