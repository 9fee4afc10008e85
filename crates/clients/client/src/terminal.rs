//! Implements `exec` and `console`, which connect this process's standard streams to a guest process.

use std::io::IsTerminal;

use anyhow::Result;
use brood_api::vm::Report;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::AttachParams};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    signal::unix::{SignalKind, signal},
};

use crate::{
    Session,
    stream::{BUFFER_BYTES, Event, Input},
};

/// This is the byte that Ctrl-] sends.
const ESCAPE: u8 = 0x1d;
const SHELL: &str = "command -v bash >/dev/null && exec bash -l; exec sh -l";

#[derive(Clone, Copy)]
pub struct Streams {
    pub stdin: bool,
    /// This flag applies only if standard input is a terminal.
    pub tty: bool,
}

/// Keeps the terminal in raw mode until this value is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = termios::tcgetattr(std::io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &self.0);
    }
}

impl Session {
    /// Returns the command's exit code.
    pub async fn exec(&self, name: &str, command: &[String], streams: Streams) -> Result<u8> {
        self.attach_terminal(&self.resolve_pod(name).await?, Some(command), streams)
            .await
    }

    /// Attaches to the serial console of a full operating system, or otherwise starts a shell.
    pub async fn console(&self, name: &str) -> Result<u8> {
        let pod = self.resolve_pod(name).await?;
        let streams = Streams {
            stdin: true,
            tty: true,
        };
        if Report::from_pod(&pod).has_console {
            eprintln!(
                "This is the serial console of {}. Press Enter for a prompt, and Ctrl-] to leave.",
                pod.name_any()
            );
            return self.attach_terminal(&pod, None, streams).await;
        }
        self.attach_terminal(&pod, Some(&["sh", "-c", SHELL].map(Into::into)), streams)
            .await
    }

    async fn attach_terminal(&self, pod: &Pod, command: Option<&[String]>, streams: Streams) -> Result<u8> {
        let is_raw = streams.stdin && streams.tty && std::io::stdin().is_terminal();
        let tty = is_raw && command.is_some();
        let options = AttachParams::default().stdin(streams.stdin).tty(tty).stderr(!tty);
        let (mut input, mut output) = self.open_stream(&pod.name_any(), command, &options).await?;
        let _raw = is_raw.then(RawMode::enter).transpose()?;

        let forward_input = async {
            let mut stdin = tokio::io::stdin();
            let mut resized = signal(SignalKind::window_change())?;
            let mut is_open = streams.stdin;
            if tty {
                send_size(&mut input).await?;
            }
            loop {
                let mut data = Vec::with_capacity(BUFFER_BYTES);
                tokio::select! {
                    _ = resized.recv(), if tty => send_size(&mut input).await?,
                    length = stdin.read_buf(&mut data), if is_open => {
                        if is_raw && command.is_none() && data.contains(&ESCAPE) {
                            return anyhow::Ok(0);
                        }
                        is_open = length? > 0;
                        if is_open { input.write(&data).await? } else { input.close().await? }
                    }
                    else => std::future::pending().await,
                }
            }
        };
        let forward_output = async {
            let mut stdout = tokio::io::stdout();
            let mut stderr = tokio::io::stderr();
            loop {
                match output.next().await? {
                    Event::Stdout(data) => stdout.write_all(&data).await.and(stdout.flush().await)?,
                    Event::Stderr(data) => stderr.write_all(&data).await.and(stderr.flush().await)?,
                    Event::Exited(code) => return Ok(code),
                }
            }
        };
        // An exited command accepts no more input, but its status must still be read.
        tokio::select! { code = forward_output => code, Ok(code) = forward_input => Ok(code) }
    }
}

async fn send_size(input: &mut Input) -> Result<()> {
    let size = termios::tcgetwinsize(std::io::stdin())?;
    input.resize(size.ws_col, size.ws_row).await
}
