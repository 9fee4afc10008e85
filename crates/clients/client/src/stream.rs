//! Implements the WebSocket connection to one guest process.
//!
//! The kube client's relay stops reading while a write is blocked, which deadlocks a command that writes
//! output as it reads input. The two directions are therefore independent here.

use std::pin::Pin;

use anyhow::{Context, Result, bail};
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::{api::AttachParams, core::Request};
use serde_json::json;
use tokio_tungstenite::tungstenite::{Bytes, Error, Message};

use crate::Session;

// The first byte of each message is one of these channel numbers.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

/// The maximum input size of one message.
pub const BUFFER_BYTES: usize = 32 << 10;

pub struct Input {
    sink: Pin<Box<dyn Sink<Message, Error = Error> + Send>>,
    can_close: bool,
}

pub struct Output(BoxStream<'static, Result<Message, Error>>);

pub enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    Exited(u8),
}

impl Session {
    /// Executes `command` in `pod`, or attaches to the pod's main process if `command` is `None`.
    pub(crate) async fn open_stream(
        &self,
        pod: &str,
        command: Option<&[String]>,
        options: &AttachParams,
    ) -> Result<(Input, Output)> {
        let pods = Request::new(self.api::<Pod>().resource_url());
        let request = match command {
            Some(command) => pods.exec(pod, command, options)?,
            None => pods.attach(pod, options)?,
        };
        let connection = self
            .client
            .connect(request)
            .await
            .with_context(|| format!("connecting to {pod}"))?;
        let can_close = connection.supports_stream_close();
        let (sink, stream) = connection.into_stream().split();
        Ok((
            Input {
                sink: Box::pin(sink),
                can_close,
            },
            Output(stream.boxed()),
        ))
    }
}

impl Input {
    pub async fn write(&mut self, data: &[u8]) -> Result<()> {
        for part in data.chunks(BUFFER_BYTES) {
            self.send(STDIN, part).await?;
        }
        Ok(())
    }

    pub async fn close(&mut self) -> Result<()> {
        if self.can_close {
            self.send(CLOSE, &[STDIN]).await
        } else {
            Ok(())
        }
    }

    pub async fn resize(&mut self, width: u16, height: u16) -> Result<()> {
        self.send(
            RESIZE,
            json!({ "Width": width, "Height": height }).to_string().as_bytes(),
        )
        .await
    }

    async fn send(&mut self, channel: u8, data: &[u8]) -> Result<()> {
        Ok(self
            .sink
            .send(Message::binary([&[channel], data].concat()))
            .await?)
    }
}

impl Output {
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            let message = self
                .0
                .try_next()
                .await?
                .context("the connection ended before the command did")?;
            let Message::Binary(data) = message else { continue };
            match *data {
                [STDOUT, ..] => return Ok(Event::Stdout(data.slice(1..))),
                [STDERR, ..] => return Ok(Event::Stderr(data.slice(1..))),
                [STATUS, _, ..] => return exit_code(serde_json::from_slice(&data[1..])?).map(Event::Exited),
                _ => {}
            }
        }
    }
}

fn exit_code(status: Status) -> Result<u8> {
    let mut causes = status
        .details
        .into_iter()
        .flat_map(|details| details.causes)
        .flatten();
    match causes.find(|message| message.reason.as_deref() == Some("ExitCode")) {
        Some(message) => Ok(message.message.unwrap_or_default().parse()?),
        None if status.status.as_deref() == Some("Success") => Ok(0),
        None => bail!(status.message.unwrap_or_default()),
    }
}
