//! Runs sync, pin and flush as Kubernetes Jobs on the mirror's volume.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::build_secret_projection;
use crate::{
    Finding, Lab, Mode, Report, State,
    cluster::{self, diagnose_pod, has_image_pull_failure},
    config::{MirrorProxyMode, TransportMode},
    json_str,
    proxy::percent_decode,
    yaml,
};

const JOB_TTL_SECONDS: u32 = 24 * 3600;
/// A Job may outlive the command's timeout, because the first fetch through a slow proxy can take hours.
const JOB_DEADLINE_HOURS: u64 = 6;
const CREDENTIALS_VARIABLE: &str = "PROXY_LOGIN";

#[derive(Serialize, Deserialize)]
pub struct MirrorJobResult {
    /// The source commit, or the GitOps branch's commit after a flush. It is empty if there is none.
    pub commit: String,
    /// The commit's position among the commits that were pinned for deployment, or 0.
    #[serde(skip_serializing)]
    #[serde(rename = "turn")]
    pub sequence_number: u32,
    unflushed: u32,
    changed: bool,
}

impl Lab {
    fn build_mirror_job(&self, action: &str, commit: &str) -> Result<Value> {
        let target = &self.target;
        let mirror = &self.target.git_mirror;
        let transport = &mirror.github_transport;
        let mut variables = vec![
            (
                "REPOSITORY",
                Url::parse(&mirror.read_url)?.path().trim_matches('/').into(),
            ),
            ("UPSTREAM", target.source.url(transport.mode)),
            ("GIT_USER", transport.username.clone()),
            ("BRANCH", target.source.branch.clone()),
            ("GITOPS", target.gitops.branch.clone()),
            (
                "STAGE_PREFIX",
                target.source.source_snapshot.stage_ref_prefix.clone(),
            ),
            ("COMMIT", commit.into()),
        ];
        let proxy_settings = mirror.egress_proxy.clone().unwrap_or_default();
        let proxy = match proxy_settings.mode {
            MirrorProxyMode::NodeGlobal => self.node.pod_proxy()?,
            MirrorProxyMode::HostRoute => self.node.host_route_proxy()?,
            MirrorProxyMode::Direct => None,
        };
        let proxy = proxy.filter(|proxy| {
            !proxy.is_bypassed_for(crate::image::parse_host(&super::known_hosts_name(
                &target.source.url(transport.mode),
            )))
        });
        if let Some(url) = proxy.as_ref().map(|proxy| &proxy.url) {
            let credentials = (!url.username().is_empty()).then(|| {
                percent_decode(&format!(
                    "{}:{}",
                    url.username(),
                    url.password().unwrap_or_default()
                ))
            });
            variables.extend([
                ("PROXY", url.to_string()),
                ("PROXY_HOST", url.host_str().unwrap_or_default().into()),
                ("PROXY_PORT", url.port().unwrap_or(80).to_string()),
                (CREDENTIALS_VARIABLE, credentials.unwrap_or_default()),
                ("PROXY_REQUIRED", proxy_settings.required.to_string()),
            ]);
        }
        let mut container = self.build_mirror_container(action, &["/etc/mirror/job", action], true);
        let injected = proxy
            .iter()
            .filter(|_| proxy_settings.inject_pod_env)
            .flat_map(|proxy| proxy.pod_env());
        container["env"] = variables
            .iter()
            .map(|(name, value)| cluster::build_env_var(name, value))
            .chain(injected)
            .collect();
        let secrets = match transport.mode {
            TransportMode::Ssh => json!([
                build_secret_projection(&mirror.secret_name, &transport.private_key_secret_key, "key"),
                build_secret_projection(
                    &mirror.secret_name,
                    &transport.known_hosts_secret_key,
                    "known_hosts"
                ),
            ]),
            TransportMode::Https => {
                json!([build_secret_projection(
                    &transport.token_secret_name,
                    &transport.token_secret_key,
                    "token"
                )])
            }
        };
        let mut pod = mirror.build_pod_spec(json!([container]), secrets);
        pod["restartPolicy"] = "Never".into();
        pod["automountServiceAccountToken"] = false.into();
        if proxy_settings
            .pod_host_network
            .unwrap_or(proxy.is_some_and(|proxy| proxy.is_loopback()))
        {
            cluster::use_host_network(&mut pod);
        }
        let prefix = if action == "flush" {
            &mirror.flush_job_prefix
        } else {
            &mirror.sync_job_prefix
        };
        Ok(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": { "generateName": format!("{}-", prefix.trim_end_matches('-')), "namespace": mirror.namespace },
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": self.options.effective_timeout(None).as_secs().max(JOB_DEADLINE_HOURS * 3600),
                "ttlSecondsAfterFinished": JOB_TTL_SECONDS,
                "template": { "spec": pod },
            },
        }))
    }

    pub(crate) async fn run_mirror_job(&self, action: &str, commit: &str) -> Result<MirrorJobResult> {
        let cluster = self.cluster().await?;
        let mirror = &self.target.git_mirror;
        let server = cluster
            .api("apps/v1", "Deployment", &mirror.namespace)
            .get_opt(mirror.workload_name())
            .await?;
        ensure!(
            server.is_some(),
            "there is no mirror yet; run `brood lab infra apply --confirm`"
        );
        let name = cluster.create(self.build_mirror_job(action, commit)?).await?;
        self.report_progress(&format!("Job {}/{name}", mirror.namespace));
        let poll = async || {
            let pod = cluster
                .list(
                    "v1",
                    "Pod",
                    &mirror.namespace,
                    &format!("batch.kubernetes.io/job-name={name}"),
                )
                .await?
                .pop()
                .unwrap_or_default();
            let is_done = has_image_pull_failure(&pod)
                || termination_state(&pod).is_object()
                || pod["status"]["phase"] == "Failed";
            Ok((pod, is_done))
        };
        let pod = self
            .watch_until(
                vec![cluster.api("v1", "Pod", &mirror.namespace)],
                self.options.effective_timeout(None),
                poll,
            )
            .await?;
        if has_image_pull_failure(&pod) {
            // Otherwise the Job would occupy a pod slot on the node until its deadline.
            cluster
                .delete("batch/v1", "Job", &mirror.namespace, &name)
                .await?;
        }
        let message = json_str(&termination_state(&pod)["message"]).trim();
        match termination_state(&pod)["exitCode"].as_i64() {
            Some(0) => {
                serde_json::from_str(message).with_context(|| format!("reading the result of the Job {name}"))
            }
            Some(_) => bail!(
                "the Job {name} failed:\n{}",
                crate::report::redact_url_credentials(message)
            ),
            None => {
                let warning = cluster
                    .get_latest_warning(
                        &mirror.namespace,
                        if pod.is_null() {
                            ("Job", &name)
                        } else {
                            ("Pod", cluster::object_name(&pod))
                        },
                    )
                    .await?;
                bail!(
                    "the Job {name} has not finished: {}",
                    diagnose_pod(&pod).or(warning).unwrap_or(format!(
                        "it keeps running for up to {JOB_DEADLINE_HOURS} hours; retry with a larger --timeout-seconds"
                    ))
                )
            }
        }
    }

    async fn run_mirror_action(&self, action: &str, branch: &str, mode: Mode) -> Result<Report> {
        if mode != Mode::Apply {
            let job = Finding::new(format!("a {action} Job"), State::Create, "");
            return Ok(vec![job.with_diff(
                "",
                &yaml::to_string(&redact_credentials(self.build_mirror_job(action, "")?)),
            )]
            .into());
        }
        let result = self.run_mirror_job(action, "").await?;
        let mut detail = if result.commit.is_empty() {
            "it has no commit yet".into()
        } else {
            result.commit.clone()
        };
        if result.unflushed > 0 {
            detail += &format!(
                "; {} has {} to flush",
                self.target.gitops.branch, result.unflushed
            );
        }
        let state = if result.changed { State::Updated } else { State::Ok };
        Ok(Report::single(format!("branch {branch}"), state, detail).with_data("mirror", result))
    }

    pub async fn sync_mirror(&self, mode: Mode) -> Result<Report> {
        self.run_mirror_action("sync", &self.target.source.branch, mode)
            .await
    }

    pub async fn flush_mirror(&self, mode: Mode) -> Result<Report> {
        self.run_mirror_action("flush", &self.target.gitops.branch, mode)
            .await
    }
}

/// Redacts the proxy credentials variable, because a diff redacts only credentials in URLs.
fn redact_credentials(mut job: Value) -> Value {
    let variables = job["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut();
    for variable in variables.into_iter().flatten() {
        if variable["name"] == CREDENTIALS_VARIABLE && variable["value"] != "" {
            variable["value"] = "***".into();
        }
    }
    job
}

fn termination_state(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]["state"]["terminated"]
}
