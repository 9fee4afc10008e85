//! Creates, watches and expires PipelineRuns.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::REUSE_PARAMS;
use crate::{
    Finding, Lab, Mode, Report, State,
    cluster::{self, TEKTON_API_VERSION, find_condition},
    config::CachePolicy,
    json_str,
    mirror::MirrorJobResult,
    sha256, slugify,
};

const TARGET_LABEL: &str = "brood.dev/lab-target";
/// The benchmark profile label, which is empty for a build that deploys.
const PROFILE_LABEL: &str = "brood.dev/lab-profile";
/// A hash of the commit, its sequence number, the settings and the live Pipeline.
const INPUTS_LABEL: &str = "brood.dev/lab-inputs";
const BUILD_TIMEOUT_SECONDS: u32 = 3600;
/// The number of finished runs to retain for a target's builds, and for each of its profiles.
const RETAINED_RUNS: usize = 10;

/// The reason for pinning a commit.
#[derive(Clone, Copy, PartialEq)]
pub enum PinPurpose {
    Deployment,
    Benchmark,
}

pub struct RunSettings<'a> {
    pub profile: &'a str,
    pub prefix: &'a str,
    pub timeout_seconds: u32,
    /// See [`MirrorJobResult::sequence_number`].
    pub sequence_number: u32,
    pub params: Vec<(String, String)>,
}

/// A Tekton PipelineRun object as JSON.
pub struct PipelineRun(pub Value);

impl CachePolicy {
    pub(crate) fn params(&self) -> Vec<(String, String)> {
        let forbidden = [
            self.forbid_gitops_catalog_reuse || self.force_full_build,
            self.forbid_local_preheated_images || self.force_full_build,
            self.forbid_buildkit_cache,
            self.forbid_dependency_cache,
            self.forbid_registry_mirror,
        ];
        REUSE_PARAMS
            .iter()
            .zip(forbidden)
            .map(|(subject, is_forbidden)| (format!("reuse-{subject}"), (!is_forbidden).to_string()))
            .collect()
    }
}

impl PipelineRun {
    pub fn name(&self) -> &str {
        cluster::object_name(&self.0)
    }

    pub fn label_selector(&self) -> String {
        format!("tekton.dev/pipelineRun={}", self.name())
    }

    pub fn state(&self) -> State {
        match json_str(&find_condition(&self.0, "Succeeded")["status"]) {
            "True" => State::Ok,
            "False" => State::Failed,
            _ => State::Running,
        }
    }

    pub fn to_finding(&self) -> Finding {
        let message = find_condition(&self.0, "Succeeded")["message"].as_str();
        let detail = message.unwrap_or(if self.state() == State::Running {
            "Tekton has not started it; see `brood lab tekton status`"
        } else {
            ""
        });
        Finding::new(format!("PipelineRun {}", self.name()), self.state(), detail)
    }
}

/// Computes the value of [`INPUTS_LABEL`]. The run's name, which may occur in its catalog path, is excluded.
fn hash_inputs(run: &Value, sequence_number: u32, pipeline: &Value) -> String {
    let serialized = json!([run["spec"], sequence_number, pipeline["spec"]]).to_string();
    sha256(serialized.replace(cluster::object_name(run), ""))[..32].into()
}

/// Returns the finished runs beyond the retention limit. `runs` must be sorted oldest first.
fn list_expired_runs(runs: &[PipelineRun]) -> impl Iterator<Item = &PipelineRun> {
    runs.iter()
        .rev()
        .filter(|run| run.state() != State::Running)
        .skip(RETAINED_RUNS)
}

impl Lab {
    /// Lists the runs of `profile`, oldest first.
    async fn list_runs(&self, profile: &str) -> Result<Vec<PipelineRun>> {
        let labels = format!(
            "{TARGET_LABEL}={},{PROFILE_LABEL}={}",
            slugify(&self.target.id),
            slugify(profile)
        );
        let objects = self
            .cluster()
            .await?
            .list(
                TEKTON_API_VERSION,
                "PipelineRun",
                &self.target.ci_namespace,
                &labels,
            )
            .await?;
        Ok(objects.into_iter().map(PipelineRun).collect())
    }

    pub(crate) async fn get_latest_run(&self, profile: &str) -> Result<Option<PipelineRun>> {
        Ok(self.list_runs(profile).await?.pop())
    }

    /// Returns the Pipeline in the cluster, which lags behind the configuration until `infra apply`.
    async fn get_live_pipeline(&self) -> Result<Value> {
        let pipelines = self
            .cluster()
            .await?
            .api(TEKTON_API_VERSION, "Pipeline", &self.target.ci_namespace);
        let found = pipelines
            .get_opt(&self.target.tekton.pipeline_name)
            .await?
            .map(|pipeline| json!(pipeline));
        found.context(
            "there is no Pipeline yet; run `brood lab tekton apply` and `brood lab infra apply`, with --confirm",
        )
    }

    /// Syncs the mirror and pins `commit`, which defaults to the head of the source branch.
    pub(crate) async fn pin_commit(
        &self,
        commit: Option<&str>,
        purpose: PinPurpose,
    ) -> Result<MirrorJobResult> {
        let is_id =
            |commit: &str| (7..=64).contains(&commit.len()) && commit.chars().all(|c| c.is_ascii_hexdigit());
        ensure!(
            commit.is_none_or(is_id),
            "the commit must be an ID of at least 7 hexadecimal digits"
        );
        self.get_live_pipeline().await?;
        let action = if purpose == PinPurpose::Deployment {
            "pin-to-deploy"
        } else {
            "pin"
        };
        self.run_mirror_job(action, commit.unwrap_or_default()).await
    }

    /// Generates a unique name for a new run.
    pub(crate) fn generate_run_name(settings: &RunSettings) -> String {
        format!(
            "{}-{}",
            settings.prefix.trim_end_matches('-'),
            &uuid::Uuid::new_v4().simple().to_string()[..8]
        )
    }

    pub(crate) fn build_pipeline_run(
        &self,
        name: &str,
        commit: &str,
        settings: &RunSettings,
    ) -> Result<Value> {
        let params = [("commit".into(), commit.into())]
            .into_iter()
            .chain(settings.params.clone());
        let params = Vec::from_iter(
            params.map(|(name, value): (String, String)| json!({ "name": name, "value": value })),
        );
        let mut pod = json!({ "automountServiceAccountToken": false });
        if self.node.registry.needs_host_network()
            || self.node.pod_proxy()?.is_some_and(|proxy| proxy.is_loopback())
        {
            cluster::use_host_network(&mut pod);
        }
        let labels =
            json!({ TARGET_LABEL: slugify(&self.target.id), PROFILE_LABEL: slugify(settings.profile) });
        let spec = json!({
            "pipelineRef": { "name": self.target.tekton.pipeline_name },
            "params": params,
            "taskRunTemplate": { "serviceAccountName": self.target.tekton.service_account_name, "podTemplate": pod },
            "timeouts": { "pipeline": format!("{}s", settings.timeout_seconds) },
        });
        Ok(cluster::build_object(
            TEKTON_API_VERSION,
            "PipelineRun",
            &self.target.ci_namespace,
            name,
            json!({ "metadata": { "labels": labels }, "spec": spec }),
        ))
    }

    /// Creates `desired` and waits for it. With `allow_reuse`, the latest run is reused if it has the same
    /// inputs and has not failed. Also returns whether the run is new.
    pub(crate) async fn run_pipeline(
        &self,
        mut desired: Value,
        settings: &RunSettings<'_>,
        allow_reuse: bool,
    ) -> Result<(PipelineRun, bool)> {
        let cluster = self.cluster().await?;
        let inputs = hash_inputs(
            &desired,
            settings.sequence_number,
            &self.get_live_pipeline().await?,
        );
        desired["metadata"]["labels"][INPUTS_LABEL] = json!(inputs);
        let previous = self.list_runs(settings.profile).await?;
        let reused = previous.last().filter(|run| {
            allow_reuse && run.state() != State::Failed && run.0["metadata"]["labels"][INPUTS_LABEL] == inputs
        });
        let name = match &reused {
            Some(run) => run.name().into(),
            None => cluster.create(desired).await?,
        };
        self.report_progress(&format!("PipelineRun {}/{name}", self.target.ci_namespace));
        let runs = cluster.api(TEKTON_API_VERSION, "PipelineRun", &self.target.ci_namespace);
        for run in list_expired_runs(&previous) {
            cluster
                .delete(
                    TEKTON_API_VERSION,
                    "PipelineRun",
                    &self.target.ci_namespace,
                    run.name(),
                )
                .await?;
        }
        let poll = async || {
            let run = PipelineRun(json!(runs.get(&name).await?));
            let is_done = run.state() != State::Running;
            Ok((run, is_done))
        };
        // The timeout exceeds Tekton's own, so that Tekton's failure reason is reported.
        let timeout = if self.options.wait {
            self.options
                .effective_timeout(Some(settings.timeout_seconds.saturating_add(30)))
        } else {
            Duration::ZERO
        };
        Ok((
            self.watch_until(vec![runs.clone()], timeout, poll).await?,
            reused.is_none(),
        ))
    }

    pub(crate) async fn get_run_log(&self, run: &PipelineRun, lines: u32) -> Result<String> {
        self.cluster()
            .await?
            .get_logs(&self.target.ci_namespace, &run.label_selector(), lines)
            .await
    }

    /// Syncs the mirror, pins the commit, runs the Pipeline, and flushes the GitOps branch.
    pub async fn run_build(&self, commit: Option<&str>, mode: Mode) -> Result<Report> {
        if mode != Mode::Apply {
            let subject = commit.unwrap_or(&self.target.source.branch);
            return Ok(Report::single(
                "a PipelineRun",
                State::Create,
                format!("of {subject}, unless the latest run has built that commit"),
            ));
        }
        let MirrorJobResult {
            commit,
            sequence_number,
            ..
        } = self.pin_commit(commit, PinPurpose::Deployment).await?;
        let prefix = &self.target.tekton.pipeline_run_prefix;
        let settings = RunSettings {
            profile: "",
            prefix,
            timeout_seconds: BUILD_TIMEOUT_SECONDS,
            sequence_number,
            params: vec![],
        };
        let desired = self.build_pipeline_run(&Self::generate_run_name(&settings), &commit, &settings)?;
        let (run, is_new) = self.run_pipeline(desired, &settings, true).await?;
        let mut report = Report::from(vec![run.to_finding()]);
        match run.state() {
            State::Ok => {
                report.findings[0] = Finding {
                    state: if is_new { State::Created } else { State::Ok },
                    detail: commit.clone(),
                    ..run.to_finding()
                };
                report.findings.extend(self.flush_mirror(mode).await?.findings);
            }
            State::Failed => report.log = Report::from_log(&self.get_run_log(&run, 20).await?).log,
            _ => {}
        }
        Ok(report
            .with_data("commit", commit)
            .with_data("pipelineRun", run.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_hash_depends_on_sequence_and_pipeline_but_not_name() {
        let hash = |name: &str, sequence_number, tasks: &str| {
            let run = json!({ "metadata": { "name": name }, "spec": { "params": [format!("{name}.json")] } });
            hash_inputs(&run, sequence_number, &json!({ "spec": { "tasks": tasks } }))
        };
        assert_eq!(hash("dev-a", 1, "old"), hash("dev-b", 1, "old"));
        assert_ne!(hash("dev-a", 1, "old"), hash("dev-a", 3, "old"));
        assert_ne!(hash("dev-a", 1, "old"), hash("dev-a", 1, "new"));
    }

    #[test]
    fn only_finished_runs_beyond_the_newest_are_outdated() {
        let statuses = ["Unknown", "True", "False"]
            .into_iter()
            .chain(["True"; RETAINED_RUNS])
            .chain(["Unknown"]);
        let runs = Vec::from_iter(statuses.enumerate().map(|(index, status)| {
            let conditions = json!([{ "type": "Succeeded", "status": status }]);
            PipelineRun(
                json!({ "metadata": { "name": index.to_string() }, "status": { "conditions": conditions } }),
            )
        }));
        assert_eq!(
            Vec::from_iter(list_expired_runs(&runs).map(PipelineRun::name)),
            ["2", "1"]
        );
    }
}
