//! Defines the public interface of exec and attach, and parses their requests.

mod session;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::mpsc;

use self::session::{Process, Role};
use crate::connection::bad_request;
use crate::frame::{Frame, STREAM_TYPE};
use crate::spdy;
use crate::websocket::{self, Channels, V4, V4_BASE64, V5};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct TerminalSize {
    #[serde(alias = "Width")]
    pub width: u16,
    #[serde(alias = "Height")]
    pub height: u16,
}

/// The options in the kubelet request's query string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessOptions {
    /// The command is empty for an attach.
    pub command: Vec<String>,
    pub stdin: bool,
    pub stdout: bool,
    /// This is never set together with `tty`, because a terminal has a single output.
    pub stderr: bool,
    pub tty: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Stdin(Bytes),
    /// This is sent at most once, and never by a version 4 WebSocket client, whose protocol cannot express
    /// it.
    StdinClosed,
    Resize(TerminalSize),
}

/// Output for a stream that the client did not request is discarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Exited(i32),
    /// The process has no exit code. The client displays this message.
    Failed(String),
}

/// Both channels are bounded. After the client disconnects, `output.closed()` completes, and `input` yields
/// the remaining input and then `None`.
#[derive(Debug)]
pub struct ProcessIo {
    pub input: mpsc::Receiver<Input>,
    pub output: mpsc::Sender<Output>,
}

/// Responds to an exec or attach request with an upgrade or a 4xx status, and spawns `process` after the
/// client's streams are open. The client receives all output before the exit status.
///
/// `process` is never cancelled. It detects a client disconnect through its [`ProcessIo`].
pub fn serve_process<F, Fut>(request: Request, process: F) -> Response
where
    F: FnOnce(ProcessOptions, ProcessIo) -> Fut + Send + 'static,
    Fut: Future<Output = ExitStatus> + Send + 'static,
{
    let options = ProcessOptions::parse_query(request.uri().query().unwrap_or_default());
    if !(options.stdin || options.stdout || options.stderr) {
        return bad_request("at least one of input, output and error must be 1").into_response();
    }
    if websocket::is_requested(&request) {
        websocket::accept(
            request,
            &[V5, V4, V4_BASE64],
            options.build_channels(),
            Process { options, process },
        )
    } else {
        spdy::accept(request, &[V5, V4], Process { options, process })
    }
    .into_response()
}

impl ProcessOptions {
    fn parse_query(query: &str) -> Self {
        let mut options = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "command" => options.command.push(value.into_owned()),
                "input" => options.stdin = value == "1",
                "output" => options.stdout = value == "1",
                "error" => options.stderr = value == "1",
                "tty" => options.tty = value == "1",
                _ => {}
            }
        }
        options.stderr &= !options.tty;
        options
    }

    /// Returns the streams that the client must open.
    fn roles(&self) -> Vec<Role> {
        let requested = [
            (Role::Stdin, self.stdin),
            (Role::Stdout, self.stdout),
            (Role::Stderr, self.stderr),
            (Role::Status, true),
            (Role::Resize, self.tty),
        ];
        requested
            .into_iter()
            .filter_map(|(role, requested)| requested.then_some(role))
            .collect()
    }

    fn build_channels(&self) -> Channels {
        let roles = self.roles();
        // Clients treat an empty message on the first writable channel as the signal that the server is
        // ready.
        let first_written = roles.iter().find(|&&role| role != Role::Stdin);
        Channels {
            opens: roles
                .iter()
                .map(|&role| Frame::open(role as _, &[(STREAM_TYPE, role.name())]))
                .collect(),
            initial_frames: Vec::from_iter(first_written.map(|&role| Frame::Data(role as _, Bytes::new()))),
        }
    }
}
