//! The node's registry, which runs as a Deployment or as a Docker container on the host.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Finding, Lab, Mode, Report, State,
    cluster::{self, INVENTORY_NAMESPACE},
    config::{LocalRegistry, Registry, RegistryMode},
    host::{Facts, Job, ManagedFiles, Script},
    image, sha256,
};

impl Registry {
    fn is_on_pod_network(&self) -> bool {
        self.mode == RegistryMode::Workload && !self.host_network
    }

    /// Returns the address at which pods reach the registry.
    pub(crate) fn pod_address(&self) -> String {
        if self.is_on_pod_network() {
            format!(
                "{}.{}.svc:{}",
                self.service_name, self.namespace, self.listen_port
            )
        } else {
            self.endpoint.clone()
        }
    }

    pub(crate) fn needs_host_network(&self) -> bool {
        !self.is_on_pod_network() && image::is_loopback(&self.endpoint)
    }

    /// Returns the URL at which the host fetches the manifest of `image`.
    pub(crate) fn manifest_url(&self, image: &str) -> Result<String> {
        let parsed = image::parse(image)?;
        let version = parsed.digest().or(parsed.tag()).unwrap_or("latest");
        Ok(format!(
            "http://{}/v2/{}/manifests/{version}",
            self.endpoint,
            parsed.repository()
        ))
    }
}

impl Lab {
    pub(super) fn build_registry_objects(&self) -> Vec<Value> {
        let registry = &self.node.registry;
        let (RegistryMode::Workload, Ok(host)) = (registry.mode, registry.listen_host.parse::<IpAddr>())
        else {
            return vec![];
        };
        let Registry {
            namespace,
            deployment_name: name,
            listen_port,
            ..
        } = registry;
        let (address, port, probe) = if registry.host_network {
            let mut probe = cluster::tcp_probe(*listen_port);
            if !host.is_unspecified() {
                probe["tcpSocket"]["host"] = json!(host);
            }
            (
                SocketAddr::new(host, *listen_port).to_string(),
                json!({ "containerPort": listen_port, "hostPort": listen_port }),
                probe,
            )
        } else {
            let port =
                json!({ "containerPort": registry.container_port, "hostPort": listen_port, "hostIP": host });
            (
                format!(":{}", registry.container_port),
                port,
                cluster::tcp_probe(registry.container_port),
            )
        };
        let mut pod = json!({
            "containers": [{
                "name": "registry",
                "image": registry.image,
                "imagePullPolicy": registry.image_pull_policy,
                "env": [
                    { "name": "REGISTRY_HTTP_ADDR", "value": address },
                    { "name": "REGISTRY_STORAGE_DELETE_ENABLED", "value": "true" },
                ],
                "ports": [port],
                "readinessProbe": probe,
                "volumeMounts": [{ "name": "data", "mountPath": "/var/lib/registry" }],
            }],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": registry.pvc_name } }],
        });
        if registry.host_network {
            cluster::use_host_network(&mut pod);
        }
        let target_port = if registry.host_network {
            *listen_port
        } else {
            registry.container_port
        };
        vec![
            cluster::build_namespace(namespace),
            cluster::build_pvc(namespace, &registry.pvc_name, &registry.storage),
            cluster::build_deployment(namespace, name, 1, "", pod),
            cluster::build_service(namespace, &registry.service_name, name, *listen_port, target_port),
        ]
    }

    fn registry_container(&self) -> Option<LocalRegistry> {
        let mut container = self
            .node
            .install()
            .map(|install| install.local_registry.clone())
            .unwrap_or_default();
        container.apply_defaults(&self.node.registry);
        if container
            .bind
            .rsplit(']')
            .next()
            .is_some_and(|rest| rest.matches(':').count() < 2)
        {
            container.bind += ":5000";
        }
        (self.node.registry.mode == RegistryMode::HostDocker).then_some(container)
    }

    fn host_marker_name(&self) -> String {
        format!("brood-lab-host-{}", &sha256(&self.node.route)[..12])
    }

    /// Builds a ConfigMap that marks the host as having a managed file, so that the host is still contacted
    /// when the file must be removed.
    pub(super) fn build_host_objects(&self) -> Result<Vec<Value>> {
        Ok(Vec::from_iter(self.build_proxy_file()?.map(|file| {
            let fields = json!({ "data": { "route": self.node.route, "file": file.path } });
            cluster::build_object(
                "v1",
                "ConfigMap",
                INVENTORY_NAMESPACE,
                &self.host_marker_name(),
                fields,
            )
        })))
    }

    async fn has_host_marker(&self) -> Result<bool> {
        let config_maps = self.cluster().await?.api("v1", "ConfigMap", INVENTORY_NAMESPACE);
        let marker = config_maps.get_metadata_opt(&self.host_marker_name()).await;
        Ok(marker
            .context("cannot query the API server; check kubeRoute")?
            .is_some())
    }

    /// Reconciles the part of `infra` that is outside the cluster. The host is not contacted if it neither
    /// has nor needs any.
    pub(super) async fn reconcile_host_infra(&self, mode: Mode) -> Result<Report> {
        let container = self.registry_container();
        let proxy = self.build_proxy_file()?;
        if container.is_none() && proxy.is_none() && !self.has_host_marker().await? {
            return Ok(Report::default());
        }
        let job = Job::new(self.host(), format!("{}/infra", self.node.state_dir()), "infra");
        // k3s fails to start without its proxy file, so the file is removed only with the drop-in that
        // references it.
        let shared = self.node.install().map(|install| install.proxy_env_path.clone());
        let files = ManagedFiles {
            index_path: format!("{}/files", job.dir),
            desired: proxy.into_iter().collect(),
            shared_path: shared,
        };
        let docker = |script: Script, container: &LocalRegistry| {
            let script = script
                .set("name", &container.container_name)
                .set("bind", &container.bind)
                .set("image", &container.image);
            script
                .set("canonical", &container.canonical_image)
                .set("settings", hash_settings(container))
                .append(include_str!("registry.sh"))
        };
        let probe = container
            .iter()
            .fold(files.add_probe(job.probe_script()), |probe, container| {
                docker(probe, container).append("registry_facts")
            });
        let (facts, run) = job.observe(&probe, mode == Mode::Apply).await?;
        let mut report = Report::from(files.compare(&facts, mode));
        let mut script = files.write(Script::new(), &facts);
        if let Some(container) = &container {
            ensure!(
                facts.get("docker").is_some(),
                "Docker is not responding on {}; start it, or set the registry mode to k8s-workload",
                self.node.route
            );
            let (finding, action) = plan_container(container, &facts, mode);
            report.findings.push(finding);
            script = docker(script, container).append(action);
        }
        if mode == Mode::Apply
            && !run.is_running
            && report.findings.iter().any(|finding| finding.state != State::Ok)
        {
            report
                .findings
                .extend(job.run("", &script).await?.to_failure_finding("the job"));
        } else if run.is_running {
            report.findings.extend(run.to_failure_finding("the job"));
        }
        Ok(report)
    }
}

fn hash_settings(container: &LocalRegistry) -> String {
    sha256(format!("{} {}", container.bind, container.canonical_image))
}

/// Returns the container's finding, and the `registry.sh` function that reconciles it.
fn plan_container(container: &LocalRegistry, facts: &Facts, mode: Mode) -> (Finding, &'static str) {
    let finding =
        |state, reason| Finding::new(format!("container {}", container.container_name), state, reason);
    match (
        facts.get("started").map(|_| facts.first_word("started")),
        facts.first_word("settings"),
    ) {
        (None, _) => (finding(State::for_change(false, mode), ""), "registry_create"),
        (Some(_), actual) if !actual.is_empty() && actual != hash_settings(container) => (
            finding(State::for_change(true, mode), "its image or address has changed"),
            "registry_create",
        ),
        (Some("true"), "") => (
            finding(State::Ok, "it was not created by Brood, so it is unmanaged"),
            "",
        ),
        (Some("true"), _) => (finding(State::Ok, ""), ""),
        _ => (
            finding(State::for_change(true, mode), "it was stopped"),
            "registry_start",
        ),
    }
}
