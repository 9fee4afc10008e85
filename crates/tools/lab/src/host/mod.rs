//! Runs shell scripts as root, locally or through the user's ssh.
//!
//! Scripts are sent on standard input, so that secrets in them do not appear in the process list.

mod files;
mod job;

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::*;
pub use files::{ManagedFile, ManagedFiles};
pub use job::{Job, JobRun};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

use crate::{Options, report::redact_url_credentials};

pub const PRELUDE: &str = include_str!("prelude.sh");
const RUN_AS_ROOT: &str = r#"if [ "$(id -u)" = 0 ]; then exec sh -c "$0"; else exec sudo -n sh -c "$0"; fi"#;
/// The exit code with which ssh reports its own errors.
const SSH_FAILURE_EXIT_CODE: i32 = 255;

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub route: &'a str,
    pub options: &'a Options,
}

/// A shell script under construction. Values are always inserted as quoted arguments.
#[derive(Clone)]
pub struct Script(String);

/// The output of each successful `fact NAME COMMAND…` call in a script, keyed by name.
pub struct Facts(BTreeMap<String, String>);

pub fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Script {
    pub fn new() -> Self {
        Self(PRELUDE.into())
    }

    pub fn set(self, name: &str, value: impl ToString) -> Self {
        self.append(&format!("{name}={}", shell_quote(&value.to_string())))
    }

    pub fn export(self, variables: &[(String, String)]) -> Self {
        variables.iter().fold(self, |script, (name, value)| {
            script.call(["export", &format!("{name}={value}")])
        })
    }

    pub fn call(self, args: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.append(&Vec::from_iter(args.into_iter().map(|arg| shell_quote(arg.as_ref()))).join(" "))
    }

    pub fn append(self, code: &str) -> Self {
        Self(self.0 + code + "\n")
    }
}

impl Facts {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn first_word(&self, name: &str) -> &str {
        self.get(name)
            .and_then(|text| text.split_whitespace().next())
            .unwrap_or_default()
    }
}

impl Host<'_> {
    pub fn is_local(self) -> bool {
        self.route == "local"
    }

    fn build_ssh_command(self, options: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(
            self.options
                .ssh_config
                .iter()
                .flat_map(|file| ["-F".as_ref(), file.as_os_str()]),
        );
        for option in [
            "BatchMode=yes",
            "StrictHostKeyChecking=yes",
            "ConnectTimeout=30",
            "ServerAliveInterval=15",
            "RemoteCommand=none",
        ] {
            ssh.args(["-o", option]);
        }
        ssh.arg("-T").args(options).args(["--", self.route]);
        ssh
    }

    fn spawn(self, mut command: Command) -> Result<Child> {
        let child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        child.with_context(|| format!("running {}", command.as_std().get_program().display()))
    }

    async fn wait_for_exit(self, child: Child) -> Result<()> {
        let output = child.wait_with_output().await?;
        let route = self.route;
        let stderr = redact_url_credentials(String::from_utf8_lossy(&output.stderr).trim());
        match output.status.code() {
            Some(0) => Ok(()),
            Some(SSH_FAILURE_EXIT_CODE) if !self.is_local() => bail!(
                "ssh cannot reach {route}: {stderr}\n`ssh {route}` must work non-interactively: verify and accept the host's key, and load your private key"
            ),
            _ if stderr.starts_with("sudo:") => {
                bail!("on {route}: {stderr}\nlog in as root, or allow sudo with no password")
            }
            _ => bail!("on {route}: {stderr}"),
        }
    }

    /// Runs the shell command `line` with `input` on stdin, and calls `on_line` for each line of stdout.
    async fn run_with_input(
        self,
        line: &str,
        mut input: impl AsyncRead + Unpin,
        mut on_line: impl FnMut(&str),
    ) -> Result<()> {
        let mut command = if self.is_local() {
            Command::new("sh")
        } else {
            self.build_ssh_command(&[])
        };
        if self.is_local() {
            command.args(["-c", RUN_AS_ROOT, line]);
        } else {
            command.arg(format!(
                "sh -c {} {}",
                shell_quote(RUN_AS_ROOT),
                shell_quote(line)
            ));
        }
        let mut child = self.spawn(command)?;
        let (mut stdin, stdout) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .context("the child process has no stdio pipes")?;
        let send = async move {
            tokio::io::copy(&mut input, &mut stdin)
                .await
                .and(stdin.shutdown().await)
        };
        let receive = async {
            let mut lines = BufReader::new(stdout).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                on_line(&String::from_utf8_lossy(&line));
            }
        };
        let (sent, (), exit_result) = tokio::join!(send, receive, self.wait_for_exit(child));
        exit_result.and(sent.map_err(Into::into))
    }

    async fn run_script(self, Script(code): &Script, on_line: impl FnMut(&str)) -> Result<()> {
        // The braces prevent a truncated script from running at all.
        self.run_with_input("sh", format!("{{\n{code}}} </dev/null\n").as_bytes(), on_line)
            .await
    }

    pub async fn gather_facts(self, script: &Script) -> Result<Facts> {
        let mut facts = BTreeMap::new();
        let parse_line = |line: &str| {
            if let Some((name, value)) = line.strip_prefix("fact ").and_then(|rest| rest.rsplit_once(' ')) {
                let value = BASE64_STANDARD.decode(value).unwrap_or_default();
                facts.insert(name.into(), String::from_utf8_lossy(&value).into());
            }
        };
        let timeout = self.options.default_timeout.max(Duration::from_secs(60));
        let response = tokio::time::timeout(timeout, self.run_script(script, parse_line)).await;
        response.map_err(|_| anyhow!("{} did not respond within {timeout:?}", self.route))??;
        Ok(Facts(facts))
    }

    pub async fn upload(self, content: impl AsyncRead + Unpin, path: &str) -> Result<()> {
        let path = shell_quote(path);
        let line = format!(
            r#"umask 077 && mkdir -p "$(dirname {path})" && cat >{path}.part && mv {path}.part {path}"#
        );
        self.run_with_input(&line, content, |_| {}).await
    }

    /// Returns the hostname that the user's ssh configuration resolves for this machine.
    pub async fn resolve_hostname(self) -> Result<String> {
        if self.is_local() {
            return Ok("127.0.0.1".into());
        }
        let settings = String::from_utf8(self.build_ssh_command(&["-G"]).output().await?.stdout)?;
        Ok(settings
            .lines()
            .find_map(|line| line.strip_prefix("hostname "))
            .context("`ssh -G` printed no hostname")?
            .into())
    }

    /// Forwards a local loopback port to the remote `address` until the returned child is dropped.
    pub async fn open_tunnel(self, address: &str) -> Result<(u16, Child)> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let forward = format!("127.0.0.1:{port}:{address}");
        // A multiplexed connection would keep the port open after the child exits.
        let mut ssh = self.build_ssh_command(&[
            "-o",
            "ExitOnForwardFailure=yes",
            "-o",
            "ControlPath=none",
            "-L",
            &forward,
        ]);
        ssh.arg("echo; exec cat");
        let mut child = self.spawn(ssh)?;
        if child
            .stdout
            .as_mut()
            .context("ssh has no stdout pipe")?
            .read_u8()
            .await
            .is_err()
        {
            return self
                .wait_for_exit(child)
                .await
                .and(Err(anyhow!("ssh has closed the tunnel")));
        }
        Ok((port, child))
    }
}
