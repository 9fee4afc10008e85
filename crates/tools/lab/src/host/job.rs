//! Long-running jobs on a host. A job survives a dropped connection, and stores its log and exit status on
//! the host.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{Facts, Host, Script};
use crate::{Finding, Report, State, report::redact_url_credentials};

const FORMAT: u32 = 1;
/// The number of log lines that an error message includes.
const ERROR_LOG_LINES: usize = 5;

pub struct Job<'a> {
    pub host: Host<'a>,
    /// The job's state and working directory, in which it may write a `result` file.
    pub dir: String,
    pub log: String,
    pub status: String,
    /// The subcommand name in `brood lab COMMAND logs`.
    command: &'static str,
}

#[derive(Deserialize)]
struct JobStatus {
    format: u32,
    inputs: String,
    exit: Option<u8>,
}

/// The state of a job's latest run.
pub struct JobRun {
    pub is_running: bool,
    status: Option<JobStatus>,
    pub result: String,
    log: String,
}

impl JobRun {
    pub fn read(facts: &Facts) -> Result<Self> {
        let status: Option<JobStatus> = facts
            .get("status")
            .map(serde_json::from_str)
            .transpose()
            .context("the job's status file is corrupt; delete it")?;
        ensure!(
            status.as_ref().is_none_or(|status| status.format == FORMAT),
            "another version of Brood wrote the job's status file; delete it"
        );
        let [result, log] =
            ["result", "log"].map(|name| facts.get(name).unwrap_or_default().trim().to_owned());
        Ok(Self {
            is_running: facts.get("running").is_some(),
            status,
            result,
            log,
        })
    }

    pub fn has_succeeded(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.exit == Some(0))
    }

    pub fn has_built(&self, inputs: &str) -> bool {
        self.has_succeeded() && self.status.as_ref().is_some_and(|status| status.inputs == inputs)
    }

    /// Returns a finding for a run that is in progress or has failed, and `None` otherwise.
    pub fn to_failure_finding(&self, subject: &str) -> Option<Finding> {
        let last_line = self.log.lines().last().unwrap_or_default();
        match self.status.as_ref()?.exit {
            _ if self.is_running => Some(Finding::new(subject, State::Running, last_line)),
            Some(0) => None,
            Some(_) => Some(Finding::new(subject, State::Failed, last_line)),
            None => Some(Finding::new(
                subject,
                State::Failed,
                "the job was interrupted; run it again",
            )),
        }
    }
}

impl<'a> Job<'a> {
    pub fn new(host: Host<'a>, dir: String, command: &'static str) -> Self {
        Self {
            host,
            log: format!("{dir}/log"),
            status: format!("{dir}/status"),
            dir,
            command,
        }
    }

    fn script(&self) -> Script {
        let script = Script::new()
            .set("job_dir", &self.dir)
            .set("job_log", &self.log)
            .set("job_status", &self.status);
        script.append(include_str!("job.sh"))
    }

    /// Returns a script prefix that reports the facts that [`JobRun::read`] parses.
    pub fn probe_script(&self) -> Script {
        self.script().append(&format!("job_facts {ERROR_LOG_LINES}"))
    }

    /// Gathers the facts of a script that starts with [`Self::probe_script`]. With `should_wait`, it first
    /// waits for a run that an earlier command started.
    pub async fn observe(&self, script: &Script, should_wait: bool) -> Result<(Facts, JobRun)> {
        let mut facts = self.host.gather_facts(script).await?;
        if should_wait && self.host.options.wait && JobRun::read(&facts)?.is_running {
            (self.host.options.progress)("Waiting for the job that is already running");
            self.follow_log(self.script().append(&format!("job_follow {ERROR_LOG_LINES}")))
                .await?;
            facts = self.host.gather_facts(script).await?;
        }
        JobRun::read(&facts).map(|run| (facts, run))
    }

    async fn follow_log(&self, script: Script) -> Result<()> {
        let options = self.host.options;
        let command = self.command;
        let stream = self
            .host
            .run_script(&script, |line| (options.progress)(&redact_url_credentials(line)));
        let timeout = options.effective_timeout(None);
        let result = tokio::time::timeout(timeout, stream)
            .await
            .unwrap_or_else(|_| Err(anyhow!("timed out after {timeout:?}")));
        result.map_err(|error| {
            anyhow!("{error}\nA job that has started keeps running; see `brood lab {command} status`")
        })
    }

    /// Runs the job, and returns an error if it fails. With `--no-wait`, the returned run may still be in
    /// progress.
    pub async fn run(&self, inputs: &str, Script(code): &Script) -> Result<JobRun> {
        let start = self.script().call(["job_start", inputs, code]);
        self.follow_log(if self.host.options.wait {
            start.append("job_follow +1")
        } else {
            start
        })
        .await?;
        let run = JobRun::read(&self.host.gather_facts(&self.probe_script()).await?)?;
        ensure!(
            run.is_running || run.has_succeeded(),
            "the job on {} failed; its log is {}, and ends with:\n{}",
            self.host.route,
            self.log,
            redact_url_credentials(&run.log)
        );
        Ok(run)
    }

    pub async fn get_logs(&self, lines: u32) -> Result<Report> {
        let run = JobRun::read(
            &self
                .host
                .gather_facts(&self.script().append(&format!("job_facts {lines}")))
                .await?,
        )?;
        let mut report = Report::from_log(&run.log);
        report.findings.extend(run.to_failure_finding("the job"));
        if run.status.is_none() {
            report.add(
                "the job",
                State::Create,
                format!("it has never run on {}", self.host.route),
            );
        }
        Ok(report)
    }
}
