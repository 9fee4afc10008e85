//! Installs Brood's three systemd services alongside k3s.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use brood_api::names::OPERATOR_USER;
use brood_cluster::unit::{self, BINARY, Service};
use serde_json::{Value, json};

use crate::{
    Finding, Lab, Mode, Report, State,
    config::{K3s, VmNode},
    host::{Job, ManagedFile, ManagedFiles, Script},
    json_array, json_str, sha256, yaml,
};

const K3S_DATA: &str = "/var/lib/rancher/k3s";
const SERVICES: [&str; 3] = [
    Service::Operator.name(),
    Service::Supervisor.name(),
    Service::Node.name(),
];

fn kubeconfig_path(component: &str) -> String {
    format!("/etc/brood-lab/{component}.kubeconfig")
}

/// Builds a kubeconfig that references the k3s admin certificate, which k3s renews. Each component
/// impersonates its own user.
fn build_kubeconfig(component: &str, server: &str, user: &str, groups: &[&str]) -> ManagedFile {
    let tls = format!("{K3S_DATA}/server/tls");
    let user = json!({
        "client-certificate": format!("{tls}/client-admin.crt"),
        "client-key": format!("{tls}/client-admin.key"),
        "as": user,
        "as-groups": groups,
    });
    let content = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "k3s", "cluster": { "server": server, "certificate-authority": format!("{tls}/server-ca.crt") } }],
        "users": [{ "name": component, "user": user }],
        "contexts": [{ "name": component, "context": { "cluster": "k3s", "user": component } }],
        "current-context": component,
    });
    ManagedFile::new(kubeconfig_path(component), &yaml::to_string(&content))
}

impl Lab {
    fn build_vm_node_files(
        &self,
        settings: &VmNode,
        k3s: &K3s,
        node: &Value,
        server: &str,
    ) -> Result<Vec<ManagedFile>> {
        let name = match settings.node_name.as_str() {
            "" => format!("{}-vms", json_str(&node["metadata"]["name"])),
            name => name.into(),
        };
        let address = json_array(&node["status"]["addresses"])
            .iter()
            .find(|address| address["type"] == "InternalIP");
        let address = json_str(&address.context("the k3s Node has no address yet")?["address"]);
        let proxy = String::from_iter(
            self.k3s_proxy_file()?
                .map(|file| unit::render_environment_file(&file.path)),
        );
        let after = format!("{}.service", k3s.service_name);
        let service = |service: Service, options: &[&str]| {
            ManagedFile::new(service.path(), &service.render_unit(&after, &proxy, options))
        };
        let registry = &format!("--local-registry=http://{}", self.node.registry.endpoint);
        let [operator, node] =
            ["operator", "node"].map(|component| format!("--kubeconfig={}", kubeconfig_path(component)));
        let cni_conf_arg = format!("--cni-conf-dir={K3S_DATA}/agent/etc/cni/net.d");
        let client_ca_arg = format!("--client-ca={K3S_DATA}/agent/client-ca.crt");
        let mut arguments = vec![&*node, "--name", &name, "--address", address, &client_ca_arg];
        if !settings
            .node_args
            .iter()
            .any(|arg| arg.starts_with("--cluster-dns"))
        {
            arguments.push("--cluster-dns=10.43.0.10");
        }
        arguments.extend(settings.node_args.iter().map(String::as_str));
        Ok(vec![
            build_kubeconfig("operator", server, OPERATOR_USER, &[]),
            build_kubeconfig("node", server, &format!("system:node:{name}"), &["system:nodes"]),
            service(Service::Operator, &[&operator, registry, "--leader-elect=false"]),
            service(Service::Supervisor, &[registry, &cni_conf_arg]),
            service(Service::Node, &arguments),
        ])
    }

    /// Reconciles the services. Removing the `brood` section does not stop them, because they may be running
    /// VMs.
    pub async fn reconcile_vm_node(&self, mode: Mode) -> Result<Report> {
        let Some((settings, k3s)) = self
            .node
            .brood
            .as_ref()
            .filter(|brood| brood.enabled)
            .zip(self.node.k3s.as_ref())
        else {
            return Ok(Report::default());
        };
        let job = Job::new(self.host(), format!("{}/brood", self.node.state_dir()), "vm-node");
        let query = k3s
            .set_node_variable(Script::new())
            .set("k3s", super::BINARY)
            .call(["fact", "kubeconfig", "cat", &k3s.kubeconfig_path()]);
        let facts = self
            .host()
            .gather_facts(&query.append(r#"fact node "$k3s" kubectl get node "$node" -o json"#))
            .await?;
        let (node, admin) = facts
            .get("node")
            .zip(facts.get("kubeconfig"))
            .context("k3s is not running; run `brood lab k3s install --confirm`")?;
        let (node, admin): (Value, _) = (serde_json::from_str(node)?, yaml::parse_single(admin)?);
        ensure!(
            node["status"]["nodeInfo"]["architecture"] == "amd64",
            "Brood runs only on x86-64 machines"
        );
        let desired = self.build_vm_node_files(
            settings,
            k3s,
            &node,
            json_str(&admin["clusters"][0]["cluster"]["server"]),
        )?;
        let files = ManagedFiles {
            index_path: format!("{}/files", job.dir),
            desired,
            shared_path: None,
        };

        let probe = files
            .add_probe(job.probe_script())
            .call(["fact", "binary", "sha256sum", BINARY]);
        let probe = SERVICES.iter().fold(probe, |probe, name| {
            probe.call(["fact", name, "systemctl", "is-active", name])
        });
        let (facts, run) = job.observe(&probe, mode == Mode::Apply).await?;
        let source: PathBuf = if settings.binary.is_empty() {
            std::env::current_exe()?
        } else {
            self.config.resolve_path(&settings.binary)
        };
        let program = fs_err::read(source)?;
        let is_current = facts.first_word("binary") == sha256(&program);
        let mut report = Report::from(files.compare(&facts, mode));
        report.add(
            BINARY,
            if is_current {
                State::Ok
            } else {
                State::for_change(facts.get("binary").is_some(), mode)
            },
            "",
        );
        let is_changed = |component: &str| {
            report
                .findings
                .iter()
                .any(|file| file.subject.contains(component) && file.state != State::Ok)
        };
        let needs_restart = |name: &&str| {
            !is_current || !run.has_succeeded() || facts.get(name).is_none() || is_changed(name)
        };
        let to_restart = Vec::from_iter(SERVICES.into_iter().filter(needs_restart));
        let to_restart = if is_changed(".kubeconfig") {
            SERVICES
                .into_iter()
                .filter(|name| *name != SERVICES[1] || to_restart.contains(name))
                .collect()
        } else {
            to_restart
        };
        for name in SERVICES {
            let state = if to_restart.contains(&name) {
                State::for_change(run.has_succeeded(), mode)
            } else {
                State::Ok
            };
            report.findings.push(Finding::new(
                name,
                state,
                if facts.get(name).is_some() || mode == Mode::Apply {
                    ""
                } else {
                    "it is not running"
                },
            ));
        }
        if mode != Mode::Apply || run.is_running || to_restart.is_empty() {
            report
                .findings
                .extend(run.to_failure_finding("the job").filter(|_| mode != Mode::Plan));
            return Ok(report);
        }
        if !is_current {
            self.host()
                .upload(&program[..], &format!("{}/brood", job.dir))
                .await?;
        }
        let script = Script::new()
            .export(&self.job_proxy_variables().await?)
            .set("binary", BINARY)
            .set("k3s_data", K3S_DATA);
        let script = files.write(
            script
                .set("kubeconfig", k3s.kubeconfig_path())
                .set("services", to_restart.join(" ")),
            &facts,
        );
        report.findings.extend(
            job.run("", &script.append(include_str!("vm-node.sh")))
                .await?
                .to_failure_finding("the job"),
        );
        Ok(report)
    }
}
