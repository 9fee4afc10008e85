//! Manages the k3s binary, its systemd unit and its configuration files on the node.

mod kubeconfig;
mod vm_node;

use anyhow::{Result, ensure};
use brood_cluster::unit;
use serde_json::{Value, json};

use crate::{
    Finding, Lab, Mode, Report, State,
    config::{K3s, K3sInstall},
    host::{Facts, Job, ManagedFile, ManagedFiles, Script},
    json_array, json_str, yaml,
};

pub const BINARY: &str = "/usr/local/bin/k3s";
/// A marker file in the job directory that exists from the first change until the restart. Without it, a run
/// that was interrupted between the two would look complete.
const RESTART_MARKER: &str = "restart-due";
/// The placeholder that k3s reports instead of a token.
const REDACTED: &str = "********";

pub fn is_absent(finding: &Finding) -> bool {
    finding.subject.ends_with(".service") && finding.state == State::Create
}

impl K3s {
    fn arguments(&self) -> Vec<String> {
        let has_max_pods = self.server_args.iter().any(|arg| arg.contains("max-pods="));
        let max_pods_arg =
            (!has_max_pods).then(|| format!("--kubelet-arg=max-pods={}", self.kubelet.max_pods));
        self.server_args.iter().cloned().chain(max_pods_arg).collect()
    }

    /// Appends code that sets `$node` to the name of the k3s Node.
    fn set_node_variable(&self, script: Script) -> Script {
        let mut args = normalize_args(&self.server_args).into_iter();
        let from_args = args.find(|arg| arg == "--node-name").and(args.next());
        let name = Some(self.node_status_name.clone())
            .filter(|name| !name.is_empty())
            .or(from_args);
        script
            .set("node", name.unwrap_or_default())
            .append(r#"node=${node:-$(uname -n | tr '[:upper:]' '[:lower:]')}"#)
    }
}

/// Splits `--flag=value` arguments as k3s does in its Node annotation. The annotation is used because k3s
/// hides its arguments from `ps`.
fn normalize_args(arguments: &[String]) -> Vec<String> {
    let split = |arg: &String| {
        Vec::from_iter(
            arg.splitn(if arg.starts_with("--") { 2 } else { 1 }, '=')
                .map(String::from),
        )
    };
    arguments.iter().flat_map(split).collect()
}

/// Compares arguments from the end, because k3s prepends those from its own configuration file.
fn args_match(running: &[String], desired: &[String], has_config_file: bool) -> bool {
    (running.len() == desired.len() || has_config_file && running.len() > desired.len())
        && running
            .iter()
            .rev()
            .zip(desired.iter().skip(1).rev())
            .all(|(actual, expected)| actual == expected || actual == REDACTED)
}

impl Lab {
    fn k3s_job(&self) -> Job<'_> {
        let mut job = Job::new(self.host(), format!("{}/k3s", self.node.state_dir()), "k3s");
        if let Some(install) = self.node.install() {
            job.log = install.state.log_path.clone();
            job.status = install.state.status_path.clone();
        }
        job
    }

    pub async fn get_k3s_logs(&self, lines: u32) -> Result<Report> {
        self.k3s_job().get_logs(lines).await
    }

    /// Returns the proxy environment file for k3s. If `infra` writes the same path, its content is used.
    fn k3s_proxy_file(&self) -> Result<Option<ManagedFile>> {
        let path = self.node.install().cloned().unwrap_or_default().proxy_env_path;
        Ok(
            match self.build_proxy_file()?.filter(|shared| shared.path == path) {
                None => self
                    .node
                    .host_proxy(&self.config)?
                    .map(|proxy| ManagedFile::new(path, &proxy.env_file())),
                shared => shared,
            },
        )
    }

    fn build_k3s_files(&self, k3s: &K3s) -> Result<ManagedFiles> {
        let proxy = self.k3s_proxy_file()?;
        let endpoint = &self.node.registry.endpoint;
        let mut unit = String::from("[Service]\n");
        unit.extend(proxy.iter().map(|file| unit::render_environment_file(&file.path)));
        unit.extend(
            k3s.exec_start_pre
                .iter()
                .map(|args| format!("ExecStartPre={}\n", unit::render_command(args))),
        );
        let registries_path = k3s.install.clone().unwrap_or_default().registries_yaml_path;
        unit += &format!(
            "ExecStart=\nExecStart={BINARY} {}\n",
            unit::render_command(self.k3s_arguments(k3s))
        );
        let registries = json!({ "mirrors": { endpoint: { "endpoint": [format!("http://{endpoint}")] } } });
        // The registry configuration is managed only if Brood installed k3s.
        let registries = k3s
            .install
            .as_ref()
            .map(|_| ManagedFile::new(registries_path, &yaml::to_string(&registries)));
        let desired = [ManagedFile::new(&k3s.drop_in_path, &unit)]
            .into_iter()
            .chain(registries)
            .chain(proxy)
            .collect();
        Ok(ManagedFiles {
            index_path: format!("{}/files", self.k3s_job().dir),
            desired,
            shared_path: self.build_proxy_file()?.map(|file| file.path),
        })
    }

    fn k3s_arguments(&self, k3s: &K3s) -> Vec<String> {
        let paths = k3s.install.iter().map(|install| &install.registries_yaml_path);
        let non_default = paths.filter(|path| **path != K3sInstall::default().registries_yaml_path);
        k3s.arguments()
            .into_iter()
            .chain(non_default.map(|path| format!("--private-registry={path}")))
            .collect()
    }

    pub async fn reconcile_k3s(&self, mode: Mode) -> Result<Report> {
        let Some(k3s) = &self.node.k3s else {
            return Ok(Report::single(
                "k3s",
                State::Ok,
                "the node has no k3s section, so its Kubernetes is unmanaged",
            ));
        };
        let job = self.k3s_job();
        let files = self.build_k3s_files(k3s)?;
        let probe = k3s
            .set_node_variable(files.add_probe(job.probe_script()))
            .set("service", &k3s.service_name)
            .set("binary", BINARY);
        let probe = probe
            .set("restart_due", RESTART_MARKER)
            .set("kubeconfig", k3s.kubeconfig_path())
            .append(include_str!("probe.sh"));
        let (mut facts, run) = job.observe(&probe, mode == Mode::Apply).await?;
        let install = k3s.install.as_ref().filter(|install| install.enabled);
        let is_installed = facts.get("binary").is_some() && facts.first_word("load") == "loaded";
        ensure!(
            facts.get("systemd").is_some(),
            "{} does not run systemd, which k3s requires",
            self.node.route
        );
        ensure!(
            is_installed || install.is_some(),
            "{} has no {}.service; set k3s.install.version to install it",
            self.node.route,
            k3s.service_name
        );

        let mut report = Report::from(files.compare(&facts, mode));
        let outdated_install =
            install.filter(|install| facts.first_word("binary") != install.expected_sha256);
        report.findings.extend(install.map(|install| {
            let state = outdated_install.map_or(State::Ok, |_| {
                State::for_change(facts.get("binary").is_some(), mode)
            });
            Finding::new(BINARY, state, &install.version)
        }));
        let is_changed = report.findings.iter().any(|finding| finding.state != State::Ok);
        let mut service = self.check_k3s_service(k3s, &facts, is_changed);
        let must_restart = service.state.is_pending();
        if mode == Mode::Apply && must_restart && !run.is_running {
            let download = install.filter(|_| outdated_install.is_some() || !is_installed);
            if job
                .run("", &self.build_k3s_script(k3s, download, &files, &facts)?)
                .await?
                .is_running
            {
                return Ok(Report::single(
                    "the job",
                    State::Running,
                    "see `brood lab k3s status`",
                ));
            }
            facts = self.host().gather_facts(&probe).await?;
            let current = self.check_k3s_service(k3s, &facts, false);
            service = match current.state {
                State::Ok => Finding {
                    state: State::for_change(is_installed, mode),
                    diff: String::new(),
                    ..service
                },
                _ => Finding {
                    state: State::Failed,
                    detail: format!(
                        "{}, even after a restart; does another drop-in set ExecStart?",
                        current.detail
                    ),
                    ..current
                },
            };
        } else if run.is_running || mode == Mode::Status && must_restart {
            report.findings.extend(run.to_failure_finding("the job"));
        }
        report.findings.push(service);
        if mode != Mode::Plan && facts.first_word("active") == "active" {
            report.findings.push(check_node_health(&facts, k3s));
        }
        if let Some(kubeconfig) = facts.get("kubeconfig") {
            report
                .findings
                .push(self.save_kubeconfig(kubeconfig, mode).await?);
        }
        Ok(report)
    }

    /// Returns a finding that states whether k3s must restart, and why.
    fn check_k3s_service(&self, k3s: &K3s, facts: &Facts, is_changed: bool) -> Finding {
        let finding =
            |state, reason: &str| Finding::new(format!("{}.service", k3s.service_name), state, reason);
        let node: Value = facts
            .get("node")
            .and_then(|node| serde_json::from_str(node).ok())
            .unwrap_or_default();
        let running: Option<Vec<String>> =
            serde_json::from_str(json_str(&node["metadata"]["annotations"]["k3s.io/node-args"])).ok();
        let desired = normalize_args(&self.k3s_arguments(k3s));
        let lines = |args: &[String]| String::from_iter(args.iter().map(|arg| format!("{arg}\n")));
        match running.filter(|running| !args_match(running, &desired, facts.get("config-file").is_some())) {
            _ if facts.first_word("load") != "loaded" => finding(State::Create, ""),
            _ if facts.first_word("active") != "active" => {
                finding(State::Update, &format!("it is {}", facts.first_word("active")))
            }
            Some(running) => finding(State::Update, "it is running with different arguments")
                .with_diff(&lines(&running), &lines(&desired)),
            None if is_changed => finding(State::Update, "a restart is required to apply the changes"),
            None if facts.get(RESTART_MARKER).is_some() => {
                finding(State::Update, "a restart is pending from an interrupted run")
            }
            None => finding(State::Ok, ""),
        }
    }

    fn build_k3s_script(
        &self,
        k3s: &K3s,
        download: Option<&K3sInstall>,
        files: &ManagedFiles,
        facts: &Facts,
    ) -> Result<Script> {
        let script = k3s
            .set_node_variable(Script::new())
            .set("service", &k3s.service_name)
            .set("binary", BINARY);
        let mut script = script
            .set("max_pods", k3s.kubelet.max_pods)
            .append(include_str!("install.sh"));
        if let Some(install) = download {
            script = script
                .export(
                    &self
                        .node
                        .host_proxy(&self.config)?
                        .map(|proxy| proxy.variables())
                        .unwrap_or_default(),
                )
                .set("version", &install.version)
                .set("channel", &install.channel)
                .set("expected", &install.expected_sha256)
                .set("sha256_url", &install.sha256_url)
                .set("binary_url", &install.binary_url)
                .set("script_url", &install.install_script_url)
                .set("connect_timeout", install.downloads.connect_timeout_seconds)
                .set("max_time", install.downloads.max_time_seconds)
                .set("retry", install.downloads.retry)
                .set("retry_delay", install.downloads.retry_delay_seconds)
                .append("fetch_and_verify");
        }
        let script = files.write(script.call(["touch", RESTART_MARKER]), facts);
        Ok(script
            .append(download.map_or("", |_| "install_k3s"))
            .append("restart_k3s")
            .call(["rm", RESTART_MARKER]))
    }
}

fn check_node_health(facts: &Facts, k3s: &K3s) -> Finding {
    let finding =
        |state, reason: &str| Finding::new(format!("Node {}", facts.first_word("name")), state, reason);
    let Some(node) = facts
        .get("node")
        .and_then(|node| serde_json::from_str::<Value>(node).ok())
    else {
        return finding(State::NotReady, "k3s has no such Node; check nodeStatusName");
    };
    let pods = json_str(&node["status"]["capacity"]["pods"]);
    let status = &node["status"];
    match json_array(&status["conditions"])
        .iter()
        .find(|condition| condition["type"] == "Ready")
    {
        Some(ready) if ready["status"] != "True" => finding(State::NotReady, json_str(&ready["message"])),
        None => finding(State::NotReady, "it has not reported a status yet"),
        _ if pods != k3s.kubelet.max_pods.to_string() => finding(
            State::NotReady,
            &format!("its capacity is {pods} pods, which differs from maxPods"),
        ),
        _ => finding(
            State::Ok,
            &format!("{}, {pods} pods", json_str(&status["nodeInfo"]["kubeletVersion"])),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_compared_as_k3s_reports_them() {
        let args = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        let desired = normalize_args(&args("server --token=x --kubelet-arg=max-pods=9"));
        for (running, has_file, expected) in [
            ("server --token ******** --kubelet-arg max-pods=9", false, true),
            ("server --token ******** --kubelet-arg max-pods=8", false, false),
            (
                "server --debug --token ******** --kubelet-arg max-pods=9",
                false,
                false,
            ),
            (
                "server --debug --token ******** --kubelet-arg max-pods=9",
                true,
                true,
            ),
            ("server --kubelet-arg max-pods=9", true, false),
        ] {
            assert_eq!(
                args_match(&args(running), &desired, has_file),
                expected,
                "{running}"
            );
        }
    }
}
