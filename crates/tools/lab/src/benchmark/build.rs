//! A timed Pipeline run. It writes a separate catalog and deploys nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Finding, Lab, Mode, Report, State,
    cluster::{TEKTON_API_VERSION, find_condition},
    config::{Profile, Target, suggest_alternative},
    json_array, json_str,
    pipeline::{PinPurpose, PipelineRun, RunSettings},
    slugify, yaml,
};

/// Log patterns by failure family. Root causes are listed before the steps that they break, because the first
/// match wins.
const FAILURE_FAMILIES: [(&str, &[&str]); 13] = [
    ("missing-object", &["missing object"]),
    ("out-of-memory", &["oomkilled", "out of memory"]),
    ("disk", &["no space left"]),
    ("rate-limit", &["toomanyrequests", "too many requests"]),
    (
        "proxy",
        &["proxyconnect", "connect tunnel failed", "proxy authentication"],
    ),
    ("dns", &["no such host", "could not resolve", "failure resolving"]),
    ("tls", &["x509", "certificate verif", "tls handshake"]),
    (
        "auth",
        &[
            "unauthorized",
            "authentication failed",
            "access to the resource is denied",
        ],
    ),
    ("timeout", &["timed out", "timeout", "deadline exceeded"]),
    (
        "image-pull",
        &["imagepull", "manifest unknown", "initializing source"],
    ),
    (
        "git-mirror",
        &["the mirror does not answer", "the mirror refuses"],
    ),
    ("registry-push", &["to the registry has failed"]),
    ("build", &["the build of"]),
];

/// Classifies a failure. A custom family matches if its name, with dashes read as spaces, occurs in
/// `failure_text`.
fn classify_failure(failure_text: &str, families: &[String]) -> String {
    let failure_text = failure_text.to_lowercase();
    let is_known = |name: &&String| FAILURE_FAMILIES.iter().any(|(known, _)| known == name);
    let custom = families.iter().filter(|name| !is_known(name)).find(|name| {
        failure_text
            .replace('-', " ")
            .contains(&name.to_lowercase().replace('-', " "))
    });
    let mut known = FAILURE_FAMILIES
        .iter()
        .filter(|(name, _)| families.is_empty() || families.iter().any(|listed| listed == name));
    let known = known.find(|(_, patterns)| patterns.iter().any(|pattern| failure_text.contains(pattern)));
    custom
        .map(String::as_str)
        .or(known.map(|(name, _)| *name))
        .unwrap_or("unclassified")
        .into()
}

/// Returns durations in seconds, which is the resolution of Kubernetes timestamps. Steps with the same name
/// are summed across tasks.
fn collect_timings(run: &Value, tasks: &[Value]) -> BTreeMap<String, i64> {
    let mut durations = BTreeMap::new();
    let mut add_duration = |name: &str, from: &Value, to: &Value| {
        if let (Ok(from), Ok(to)) = (
            json_str(from).parse::<Timestamp>(),
            json_str(to).parse::<Timestamp>(),
        ) {
            *durations.entry(name.to_owned()).or_default() += to.as_second() - from.as_second();
        }
    };
    add_duration(
        "total",
        &run["status"]["startTime"],
        &run["status"]["completionTime"],
    );
    for task in tasks {
        let status = &task["status"];
        add_duration(
            json_str(&task["metadata"]["labels"]["tekton.dev/pipelineTask"]),
            &status["startTime"],
            &status["completionTime"],
        );
        add_duration(
            "queue",
            &status["startTime"],
            &status["steps"][0]["terminated"]["startedAt"],
        );
        for step in json_array(&status["steps"]) {
            add_duration(
                json_str(&step["name"]),
                &step["terminated"]["startedAt"],
                &step["terminated"]["finishedAt"],
            );
        }
    }
    durations
}

impl Profile {
    pub(crate) fn catalog_path(&self, target: &Target, commit: &str, run: &str) -> Result<String> {
        let values = [
            ("node", &*slugify(&target.node)),
            ("lane", &slugify(&target.lane)),
            ("profile", &slugify(&self.profile)),
            ("commit", commit),
            ("pipelineRun", run),
        ];
        let path = values
            .iter()
            .fold(self.catalog_path_template.clone(), |path, (name, value)| {
                path.replace(&format!("{{{name}}}"), value)
            });
        ensure!(
            !path.contains(['{', '}']),
            "use only {{node}}, {{lane}}, {{profile}}, {{commit}} and {{pipelineRun}}"
        );
        let is_outside_deployment = path != target.build.catalog_path
            && !std::path::Path::new(&path).starts_with(&target.gitops.path);
        ensure!(
            is_outside_deployment,
            "a benchmark must not change what is deployed; put it outside gitops.path and build.catalogPath"
        );
        Ok(path)
    }
}

impl Lab {
    fn find_profile(&self, name: Option<&str>) -> Result<&Profile> {
        let profiles = &self.target.ci_build_benchmarks;
        profiles
            .iter()
            .find(|profile| name.map_or(profiles.len() == 1, |name| name == profile.profile))
            .with_context(|| {
                format!(
                    "--profile must name one of ciBuildBenchmarks; {}",
                    suggest_alternative(
                        name.unwrap_or_default(),
                        profiles.iter().map(|profile| &*profile.profile)
                    )
                )
            })
    }

    async fn evaluate_benchmark(&self, run: &PipelineRun, profile: &Profile) -> Result<Report> {
        let tasks = self
            .cluster()
            .await?
            .list(
                TEKTON_API_VERSION,
                "TaskRun",
                &self.target.ci_namespace,
                &run.label_selector(),
            )
            .await?;
        let mut report = Report::from(vec![run.to_finding()]);
        let timings = collect_timings(&run.0, &tasks);
        for name in &profile.required_timings {
            match timings.get(name) {
                Some(seconds) => report.add(name, State::Ok, format!("{seconds} s")),
                None if run.state() != State::Ok => {}
                None => report.add(
                    name,
                    State::Failed,
                    format!(
                        "the run has no such timing; {}",
                        suggest_alternative(name, timings.keys().map(String::as_str))
                    ),
                ),
            }
        }
        if run.state() == State::Failed {
            report.log = Report::from_log(&self.get_run_log(run, 20).await?).log;
            let failed_conditions = tasks
                .iter()
                .chain([&run.0])
                .map(|object| find_condition(object, "Succeeded"))
                .filter(|failed_condition| failed_condition["status"] == "False");
            let messages = failed_conditions.map(|failed_condition| {
                format!(
                    "{} {}",
                    json_str(&failed_condition["reason"]),
                    json_str(&failed_condition["message"])
                )
            });
            let termination_reasons = tasks
                .iter()
                .flat_map(|task| json_array(&task["status"]["steps"]))
                .map(|step| json_str(&step["terminated"]["reason"]).into());
            let family = classify_failure(
                &Vec::from_iter(messages.chain(termination_reasons).chain(report.log.clone())).join("\n"),
                &profile.failure_families,
            );
            report.add("the failure's family", State::Failed, &family);
            report = report.with_data("failureFamily", family);
        }
        Ok(report
            .with_data("pipelineRun", run.name())
            .with_data("timings", timings)
            .with_data("cachePolicy", &profile.cache_policy))
    }

    pub async fn run_build_benchmark(&self, name: Option<&str>, mode: Mode) -> Result<Report> {
        let profile = self.find_profile(name)?;
        if mode == Mode::Status {
            return match self.get_latest_run(&profile.profile).await? {
                Some(run) => self.evaluate_benchmark(&run, profile).await,
                None => Ok(Report::single(
                    &profile.profile,
                    State::Create,
                    "it has never run",
                )),
            };
        }
        let commit = if mode == Mode::Apply {
            self.pin_commit(None, PinPurpose::Benchmark).await?.commit
        } else {
            "COMMIT".into()
        };
        let mut settings = RunSettings {
            profile: &profile.profile,
            prefix: &profile.pipeline_run_prefix,
            timeout_seconds: profile.pipeline_timeout_seconds,
            sequence_number: 0,
            params: profile.cache_policy.params(),
        };
        let name = Self::generate_run_name(&settings);
        settings.params.extend([
            ("deploy".into(), "false".into()),
            (
                "catalog".into(),
                profile.catalog_path(&self.target, &commit, &name)?,
            ),
            (
                "earlier-catalogs".into(),
                profile.catalog_path(&self.target, "*", "*")?,
            ),
        ]);
        let lane = match profile.runtime_lane_config_ref.as_str() {
            "" => json!({}),
            reference => self.config.resolve_reference(reference)?,
        };
        settings.params.extend(
            ["images", "manifests"]
                .iter()
                .filter_map(|key| Some((key.to_string(), lane[key].as_str()?.into()))),
        );
        let desired = self.build_pipeline_run(&name, &commit, &settings)?;
        if mode == Mode::Plan {
            return Ok(vec![
                Finding::new("a PipelineRun", State::Create, "").with_diff("", &yaml::to_string(&desired)),
            ]
            .into());
        }
        let (run, _) = self
            .run_pipeline(desired, &settings, !profile.cache_policy.no_pipeline_run_reuse)
            .await?;
        self.evaluate_benchmark(&run, profile).await
    }

    pub async fn get_build_benchmark_logs(&self, name: Option<&str>, lines: u32) -> Result<Report> {
        let profile = &self.find_profile(name)?.profile;
        Ok(match self.get_latest_run(profile).await? {
            Some(run) => Report {
                findings: vec![run.to_finding()],
                ..Report::from_log(&self.get_run_log(&run, lines).await?)
            },
            None => Report::single(profile, State::Create, "it has never run"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_is_classified_by_root_cause_among_listed_families() {
        let log = "npm ERR! lookup: No such host\nthe build of agent has failed";
        for (families, expected) in [
            ("", "dns"),
            ("build tls", "build"),
            ("dns npm-err", "npm-err"),
            ("tls", "unclassified"),
        ] {
            assert_eq!(
                classify_failure(
                    log,
                    &Vec::from_iter(families.split_whitespace().map(String::from))
                ),
                expected
            );
        }
    }
}
