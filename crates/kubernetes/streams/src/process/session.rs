//! Runs one exec or attach session: it waits for the client's streams, relays both directions, and reports
//! the exit status.

use std::collections::BTreeMap;
use std::io;

use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{ExitStatus, Input, Output, ProcessIo, ProcessOptions};
use crate::connection::{Incoming, Outgoing, Session};
use crate::frame::{Frame, STREAM_TYPE, StreamId};
use crate::limits::{MAX_RESIZE_BYTES, OPEN_TIMEOUT, QUEUE_FRAMES};

/// The purpose of a stream. The discriminants are the WebSocket channel numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Stdin = 0,
    Stdout = 1,
    Stderr = 2,
    Status = 3,
    Resize = 4,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdin => "stdin",
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
            Self::Status => "error",
            Self::Resize => "resize",
        }
    }
}

type Streams = BTreeMap<Role, StreamId>;

pub struct Process<F> {
    pub options: ProcessOptions,
    pub process: F,
}

impl<F, Fut> Session for Process<F>
where
    F: FnOnce(ProcessOptions, ProcessIo) -> Fut + Send + 'static,
    Fut: Future<Output = ExitStatus> + Send + 'static,
{
    async fn run(self, incoming: Incoming, outgoing: Outgoing) -> io::Result<()> {
        let (to_process, input) = mpsc::channel(QUEUE_FRAMES);
        let (output, from_process) = mpsc::channel(QUEUE_FRAMES);
        let mut reader = Reader {
            incoming,
            outgoing: outgoing.clone(),
            input: to_process,
            pending_roles: self.options.roles(),
            streams: Streams::new(),
            stdin_closed: false,
            partial_size: Vec::new(),
        };
        let streams = timeout(OPEN_TIMEOUT, reader.open_streams()).await??;
        let process = tokio::spawn((self.process)(self.options, ProcessIo { input, output }));
        let writing = outgoing.while_connected(write_output(process, from_process, streams, &outgoing));
        tokio::join!(reader.read_input(), writing);
        Ok(())
    }
}

struct Reader {
    incoming: Incoming,
    outgoing: Outgoing,
    input: mpsc::Sender<Input>,
    pending_roles: Vec<Role>,
    streams: Streams,
    stdin_closed: bool,
    partial_size: Vec<u8>,
}

impl Reader {
    async fn open_streams(&mut self) -> io::Result<Streams> {
        while !self.pending_roles.is_empty() {
            let frame = self.incoming.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
            self.handle(frame).await;
        }
        Ok(self.streams.clone())
    }

    async fn read_input(mut self) {
        while let Some(frame) = tokio::select! {
            frame = self.incoming.recv() => frame,
            () = self.input.closed() => None,
        } {
            self.handle(frame).await;
        }
    }

    async fn handle(&mut self, frame: Frame) {
        let has_role = |role, stream| self.streams.get(&role) == Some(&stream);
        let is_stdin = |stream| has_role(Role::Stdin, stream) && !self.stdin_closed;
        match frame {
            Frame::Open(stream, headers) => {
                let name = headers.get(STREAM_TYPE).map(String::as_str);
                let Some(index) = self
                    .pending_roles
                    .iter()
                    .position(|role| Some(role.name()) == name)
                else {
                    return self.outgoing.send(Frame::Reset(stream)).await;
                };
                self.streams.insert(self.pending_roles.remove(index), stream);
                self.outgoing.send(Frame::Accept(stream)).await;
            }
            Frame::Data(stream, data) if is_stdin(stream) => self.send_input(Input::Stdin(data)).await,
            Frame::Finish(stream) | Frame::Reset(stream) if is_stdin(stream) => {
                self.stdin_closed = true;
                self.send_input(Input::StdinClosed).await;
            }
            Frame::Data(stream, data) if has_role(Role::Resize, stream) => self.resize(&data).await,
            _ => {}
        }
    }

    /// Terminal sizes are a sequence of JSON objects that can span frames. Invalid input is skipped.
    async fn resize(&mut self, data: &[u8]) {
        let text = [&std::mem::take(&mut self.partial_size), data].concat();
        let mut sizes = serde_json::Deserializer::from_slice(&text).into_iter();
        while let Some(size) = sizes.next() {
            let rest = &text[sizes.byte_offset()..];
            match size {
                Ok(size) => self.send_input(Input::Resize(size)).await,
                Err(error) if error.is_eof() && rest.len() <= MAX_RESIZE_BYTES => {
                    self.partial_size = rest.into()
                }
                Err(error) => tracing::debug!(%error, "invalid terminal size"),
            }
        }
    }

    async fn send_input(&self, input: Input) {
        self.input.send(input).await.ok();
    }
}

async fn write_output(
    mut process: JoinHandle<ExitStatus>,
    mut output: mpsc::Receiver<Output>,
    streams: Streams,
    outgoing: &Outgoing,
) {
    let streams = &streams;
    let write = |role, data| async move {
        if let Some(&stream) = streams.get(&role) {
            outgoing.write(stream, data).await;
        }
    };
    let write_chunk = |output| match output {
        Output::Stdout(data) => write(Role::Stdout, data),
        Output::Stderr(data) => write(Role::Stderr, data),
    };
    let exit_status = loop {
        tokio::select! {
            Some(output) = output.recv() => write_chunk(output).await,
            exit_status = &mut process => break exit_status.unwrap_or_else(|panic| ExitStatus::Failed(panic.to_string())),
        }
    };
    // A sender that outlives the process must not delay the exit status.
    output.close();
    while let Some(output) = output.recv().await {
        write_chunk(output).await;
    }
    write(Role::Status, to_status_json(exit_status).to_string().into()).await;
    for &stream in streams.values() {
        outgoing.send(Frame::Finish(stream)).await;
    }
}

/// Converts `exit_status` into a `metav1.Status`.
fn to_status_json(exit_status: ExitStatus) -> serde_json::Value {
    match exit_status {
        ExitStatus::Exited(0) => json!({ "metadata": {}, "status": "Success" }),
        ExitStatus::Exited(code) => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with exit code {code}"),
            "details": { "causes": [{ "reason": "ExitCode", "message": code.to_string() }] },
        }),
        ExitStatus::Failed(message) => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "InternalError",
            "message": message,
            "code": 500,
        }),
    }
}
