//! Runs guest commands for programmatic callers. The guest cannot exceed the caller's time and memory limits.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::{FutureExt, future::pending};
use kube::{ResourceExt, api::AttachParams};
use tokio::time::timeout;

use crate::{
    Session,
    bounded_buffer::BoundedBuffer,
    stream::{Event, Input, Output},
};

/// The script is sent in a URL, where percent-encoding can triple its size.
const MAX_SCRIPT_BYTES: usize = 16 << 10;
/// The time that a killed command has to report its exit.
const KILL_GRACE_PERIOD: Duration = Duration::from_secs(10);

pub struct CapturedOutput {
    /// The exit code, or `None` if the command timed out.
    pub exit_code: Option<u8>,
    pub stdout: BoundedBuffer,
    pub stderr: BoundedBuffer,
}

impl CapturedOutput {
    fn new(limit: usize) -> Self {
        Self {
            exit_code: None,
            stdout: BoundedBuffer::new(limit),
            stderr: BoundedBuffer::new(limit),
        }
    }

    async fn read_until_exit(&mut self, output: &mut Output) -> Result<u8> {
        loop {
            match output.next().await? {
                Event::Stdout(data) => self.stdout.push(&data),
                Event::Stderr(data) => self.stderr.push(&data),
                Event::Exited(code) => return Ok(code),
            }
        }
    }
}

impl Session {
    /// Runs a shell script and retains `limit` bytes of each stream. The script and its children are killed
    /// after `time_limit`, or if the future is dropped. If the script exits normally, its background jobs
    /// keep running.
    pub async fn run_shell(
        &self,
        vm: &str,
        script: &str,
        directory: &str,
        time_limit: Duration,
        limit: usize,
    ) -> Result<CapturedOutput> {
        ensure!(
            script.len() + directory.len() <= MAX_SCRIPT_BYTES,
            "a command is at most {MAX_SCRIPT_BYTES} bytes; write it to a file, and run that"
        );
        let (mut input, mut output) = self
            .start_script(vm, include_str!("scripts/guard.sh"), &[script, directory])
            .await?;
        let mut captured = CapturedOutput::new(limit);
        match timeout(time_limit, captured.read_until_exit(&mut output)).await {
            Ok(code) => captured.exit_code = Some(code?),
            Err(_) => {
                // If the guest does not respond, closing the connection also kills the command.
                let kill = async {
                    input
                        .write(b"\n")
                        .await
                        .and(captured.read_until_exit(&mut output).await)
                };
                let _ = timeout(KILL_GRACE_PERIOD, kill).await;
            }
        }
        Ok(captured)
    }

    /// Runs one of Brood's helper scripts, which must succeed and print at most `limit` bytes.
    pub(crate) async fn run_helper_script(
        &self,
        vm: &str,
        script: &str,
        arguments: &[&str],
        content: &[u8],
        limit: usize,
    ) -> Result<Vec<u8>> {
        let (mut input, mut output) = self.start_script(vm, script, arguments).await?;
        let mut captured = CapturedOutput::new(limit);
        // A failed script stops reading its input, but its error message must still be read.
        let write_input = input.write(content).then(|_| pending());
        let exchange = async {
            tokio::select! { code = captured.read_until_exit(&mut output) => code, never = write_input => never }
        };
        let code = timeout(self.timeout, exchange)
            .await
            .map_err(|_| self.timeout_error(vm))??;
        ensure!(code == 0, "{}", captured.stderr.text().trim_end());
        ensure!(
            captured.stdout.omitted_bytes() == 0,
            "{vm} sent more output than the limit"
        );
        Ok(captured.stdout.bytes())
    }

    /// Starts `script`. `arguments` are passed without shell expansion.
    async fn start_script(&self, vm: &str, script: &str, arguments: &[&str]) -> Result<(Input, Output)> {
        ensure!(
            !arguments.concat().contains('\0'),
            "a command or a path cannot contain a NUL character"
        );
        let command = Vec::from_iter(
            ["sh", "-c", script, "sh"]
                .iter()
                .chain(arguments)
                .map(|&arg| arg.into()),
        );
        let open = async {
            let pod = self.resolve_pod(vm).await?.name_any();
            self.open_stream(&pod, Some(&command), &AttachParams::default().stdin(true))
                .await
        };
        timeout(self.timeout, open)
            .await
            .map_err(|_| self.timeout_error(vm))?
    }

    fn timeout_error(&self, vm: &str) -> anyhow::Error {
        anyhow!("{vm} did not respond within {:?}", self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
        time::Instant,
    };

    use anyhow::Context;

    use super::*;

    #[test]
    fn closing_stdin_kills_all_process_groups_before_the_next_command() -> Result<()> {
        let script = "timeout 60 sh -c 'echo started; sleep 60'; echo next";
        let mut guard = Command::new("setsid");
        guard.args(["sh", "-c", include_str!("scripts/guard.sh"), "sh", script, "."]);
        let mut guard = guard.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let start = Instant::now();
        let mut lines = BufReader::new(guard.stdout.take().context("no output")?).lines();
        assert_eq!(lines.next().transpose()?.as_deref(), Some("started"));
        drop(guard.stdin.take());
        // The pipe reaches end of file when the last process that holds it exits.
        assert_eq!((lines.count(), guard.wait()?.code()), (0, None));
        assert!(start.elapsed() < Duration::from_secs(50));
        Ok(())
    }
}
