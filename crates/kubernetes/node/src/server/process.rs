//! Implements the endpoints for `kubectl exec` and `kubectl attach`, which connect the client's streams to a
//! guest process.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::{
    extract::{Path, Request, State},
    response::Response,
};
use brood_protocol::{Control, Event};
use brood_streams::{ExitStatus, Input, Output, ProcessIo, TerminalSize, serve_process};
use brood_supervisor_api::{ExecRequest, LogEntry, LogQuery, Message, Receiver, Sender};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{HttpError, find_vm_id};
use crate::Node;

pub async fn exec(
    State(node): State<Arc<Node>>,
    Path((namespace, pod, _container)): Path<(String, String, String)>,
    request: Request,
) -> Result<Response, HttpError> {
    let id = find_vm_id(&node, &namespace, &pod).await?;
    Ok(serve_process(request, async move |options, io| {
        let exec = ExecRequest {
            argv: options.command,
            stdin: options.stdin,
            tty: options.tty,
            is_probe: false,
        };
        let termination = async {
            let (controls, events) = node.supervisor.exec(&id, exec).await?;
            relay(controls, into_stream(events).boxed(), io, true).await
        };
        termination.await.unwrap_or_else(to_failure)
    }))
}

pub async fn attach(
    State(node): State<Arc<Node>>,
    Path((namespace, pod, _container)): Path<(String, String, String)>,
    request: Request,
) -> Result<Response, HttpError> {
    let id = find_vm_id(&node, &namespace, &pod).await?;
    let stdin_once = node
        .pods
        .find(&namespace, &pod)
        .and_then(|pod| pod.spec.as_ref()?.containers.first()?.stdin_once);
    Ok(serve_process(request, async move |_, io| {
        let termination = async {
            let (controls, log) = node
                .supervisor
                .read_log(
                    &id,
                    LogQuery {
                        only_new: true,
                        follow: true,
                        previous: false,
                    },
                )
                .await?;
            let events = into_stream(log).try_filter_map(async |entry| match entry {
                // kubectl expects an attach to succeed regardless of the command's exit code.
                LogEntry::Event(_, Event::Exited(_)) => Ok(Some(Event::Exited(0))),
                LogEntry::Event(_, event) => Ok(Some(event)),
                LogEntry::CaughtUp => Ok(None),
            });
            relay(controls, events.boxed(), io, stdin_once == Some(true)).await
        };
        termination.await.unwrap_or_else(to_failure)
    }))
}

fn to_failure(error: anyhow::Error) -> ExitStatus {
    ExitStatus::Failed(format!("{error:#}"))
}

fn into_stream<T: Message>(receiver: Receiver<T>) -> impl Stream<Item = Result<T>> {
    stream::try_unfold(receiver, async |mut receiver| {
        Ok(receiver.next().await?.map(|entry| (entry, receiver)))
    })
}

async fn relay(
    mut controls: Sender<Control>,
    mut events: BoxStream<'_, Result<Event>>,
    ProcessIo { mut input, output }: ProcessIo,
    closes_stdin: bool,
) -> Result<ExitStatus> {
    // This future completes after the client has disconnected and all its input has been forwarded.
    let forward_input = async {
        while let Some(input) = input.recv().await {
            let control = match input {
                Input::Stdin(data) => Control::Input(data.into()),
                Input::StdinClosed if closes_stdin => Control::CloseInput,
                Input::StdinClosed => continue,
                Input::Resize(TerminalSize { width, height }) => Control::Resize { width, height },
            };
            // A send to an exited process fails, but the process's last event must still be read.
            let _ = controls.send(&control).await;
        }
        if closes_stdin {
            let _ = controls.send(&Control::CloseInput).await;
        }
        bail!("the client has disconnected")
    };
    let forward_output = async {
        loop {
            let data = match events
                .try_next()
                .await?
                .context("the VM's command is not running")?
            {
                Event::Stdout(data) => Output::Stdout(data.into()),
                Event::Stderr(data) => Output::Stderr(data.into()),
                Event::Exited(code) => return Ok(ExitStatus::Exited(code)),
                Event::Failed(message) => return Ok(ExitStatus::Failed(message)),
                Event::Credit(_) | Event::Connected => continue,
            };
            // Output is discarded after the client disconnects, so that the process can keep reading its
            // input.
            let _ = output.send(data).await;
        }
    };
    tokio::select! { termination = forward_output => termination, termination = forward_input => termination }
}
