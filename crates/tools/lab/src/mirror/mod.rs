//! The git mirror, which is one volume of bare repositories behind a read server and a write server.
//!
//! The mirror has no target-specific settings, so lanes can share it. Those settings are passed to each Job,
//! and only Jobs receive the upstream credentials.

mod jobs;

use std::{io::Write, process::Command};

use anyhow::{Context, Result, ensure};
pub use jobs::MirrorJobResult;
use k8s_openapi::api::core::v1::Secret as KubeSecret;
use kube::Api;
use reqwest::Url;
use serde_json::{Value, json};

use crate::{
    Lab, cluster,
    config::{Mirror, Secret, TransportMode},
    sha256,
};

pub const PUSH_USER: &str = "pipeline";
const PASSWORD_KEY: &str = "write-password";
const CA_KEY: &str = "ca.crt";
const SCRIPTS: [(&str, &str); 3] = [
    ("serve", include_str!("serve.sh")),
    ("update", include_str!("update.sh")),
    ("job", include_str!("job.sh")),
];

/// The credentials for the upstream repository.
pub enum UpstreamCredentials {
    Ssh { key: Secret, known_hosts: String },
    Https { token: Secret },
}

/// Returns the upstream server's name in `known_hosts` format.
fn known_hosts_name(url: &str) -> String {
    match Url::parse(url).ok().filter(Url::has_host) {
        Some(url) => {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            url.port()
                .filter(|port| *port != 22)
                .map_or(host.into(), |port| format!("[{host}]:{port}"))
        }
        None => url
            .split(':')
            .next()
            .and_then(|credentials| credentials.rsplit('@').next())
            .unwrap_or_default()
            .into(),
    }
}

/// Extracts only the keys of `host`, so that the user's other hosts are not copied into the cluster.
/// ssh-keygen is used because the names may be hashed.
fn find_host_keys(host: &str, Secret(known_hosts): &Secret) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    writeln!(file, "{known_hosts}")?;
    let found = Command::new("ssh-keygen")
        .args(["-q", "-F", host, "-f"])
        .arg(file.path())
        .output()
        .context("running ssh-keygen")?;
    ensure!(
        !found.stdout.is_empty(),
        "knownHostsSourceRef has no key for {host}; verify that host's key, and add it to the file"
    );
    Ok(String::from_utf8(found.stdout)?)
}

impl Mirror {
    fn workload_name(&self) -> &str {
        &self.service_read_name
    }

    /// Builds the pod spec that servers and Jobs share. Pod affinity schedules them on the node that has the
    /// volume.
    fn build_pod_spec(&self, containers: Value, secrets: Value) -> Value {
        let cache = match self.cache_host_path.as_str() {
            "" => json!({ "name": "cache", "persistentVolumeClaim": { "claimName": self.cache_pvc_name } }),
            path => json!({ "name": "cache", "hostPath": { "path": path, "type": "DirectoryOrCreate" } }),
        };
        let colocation = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": cluster::build_selector(self.workload_name()) } });
        json!({
            "containers": containers,
            "affinity": { "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [colocation] } },
            "securityContext": { "runAsUser": 0 },
            "volumes": [
                cache,
                { "name": "scripts", "configMap": { "name": self.sync_config_map_name, "defaultMode": 0o555 } },
                { "name": "secrets", "projected": { "defaultMode": 0o400, "sources": secrets } },
            ],
        })
    }
}

fn build_secret_projection(secret: &str, key: &str, file: &str) -> Value {
    json!({ "secret": { "name": secret, "items": [{ "key": key, "path": file }] } })
}

impl Lab {
    pub(crate) fn read_upstream_credentials(&self) -> Result<UpstreamCredentials> {
        let transport = &self.target.git_mirror.github_transport;
        let mut secrets = transport
            .secret_sources()
            .into_iter()
            .map(|(field, source)| self.config.read_secret(&source).context(field));
        let mut next = || secrets.next().context("the transport has no secret")?;
        if transport.mode == TransportMode::Https {
            return Ok(UpstreamCredentials::Https { token: next()? });
        }
        let Secret(key) = next()?;
        ensure!(
            key.contains("PRIVATE KEY-----"),
            "privateKeySourceRef does not reference a private key; check its key and its encoding"
        );
        let known_hosts = find_host_keys(
            &known_hosts_name(&self.target.source.url(transport.mode)),
            &next()?,
        )?;
        // ssh rejects a key that has no trailing newline.
        Ok(UpstreamCredentials::Ssh {
            key: Secret(key + "\n"),
            known_hosts,
        })
    }

    /// Returns the push password. It is generated once and stored only in the cluster.
    pub(crate) async fn get_or_generate_mirror_password(&self) -> Result<Secret> {
        let mirror = &self.target.git_mirror;
        let secrets = Api::<KubeSecret>::namespaced(self.cluster().await?.client.clone(), &mirror.namespace);
        let found = secrets
            .get_opt(&mirror.secret_name)
            .await
            .context("cannot query the API server; check kubeRoute")?;
        Ok(Secret(
            match found.and_then(|secret| secret.data?.remove(PASSWORD_KEY)) {
                Some(password) => String::from_utf8(password.0)?,
                None => uuid::Uuid::new_v4().simple().to_string(),
            },
        ))
    }

    fn build_mirror_container(&self, name: &str, command: &[&str], is_writable: bool) -> Value {
        let image = &self.target.tekton.tools_image;
        let mut mounts = vec![
            json!({ "name": "cache", "mountPath": "/cache", "readOnly": !is_writable }),
            json!({ "name": "scripts", "mountPath": "/etc/mirror" }),
        ];
        mounts.extend(is_writable.then(|| json!({ "name": "secrets", "mountPath": "/etc/secrets" })));
        json!({
            "name": name,
            "image": image.output,
            "imagePullPolicy": image.image_pull_policy,
            "command": command,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"], "add": ["NET_BIND_SERVICE"] } },
            "volumeMounts": mounts,
        })
    }

    pub(crate) fn build_mirror_objects(
        &self,
        credentials: &UpstreamCredentials,
        Secret(password): &Secret,
    ) -> Result<Vec<Value>> {
        let mirror = &self.target.git_mirror;
        let namespace = &mirror.namespace;
        let transport = &mirror.github_transport;
        let mut objects = Vec::new();
        let mut containers = Vec::new();
        let mut entries = vec![(PASSWORD_KEY, password.as_str())];
        match credentials {
            UpstreamCredentials::Ssh { key, known_hosts } => {
                entries.extend([
                    (&*transport.private_key_secret_key, &*key.0),
                    (&transport.known_hosts_secret_key, known_hosts),
                ]);
            }
            UpstreamCredentials::Https { token } if transport.token_secret_name == mirror.secret_name => {
                entries.push((&transport.token_secret_key, &token.0))
            }
            UpstreamCredentials::Https { token } => {
                objects.push(cluster::build_secret(
                    namespace,
                    &transport.token_secret_name,
                    [(&*transport.token_secret_key, &*token.0)],
                ));
            }
        }
        let mut files = json!(std::collections::BTreeMap::from(SCRIPTS));
        if !transport.ca_file.is_empty() {
            files[CA_KEY] = self.config.read_file(&transport.ca_file)?.into();
        }
        objects.push(cluster::build_secret(namespace, &mirror.secret_name, entries));
        objects.push(cluster::build_object(
            "v1",
            "ConfigMap",
            namespace,
            &mirror.sync_config_map_name,
            json!({ "data": files }),
        ));
        if mirror.cache_host_path.is_empty() {
            objects.push(cluster::build_pvc(
                namespace,
                &mirror.cache_pvc_name,
                &mirror.cache_pvc_storage,
            ));
        }
        for (role, service, port) in [
            ("read", &mirror.service_read_name, mirror.read_container_port),
            ("write", &mirror.service_write_name, mirror.write_container_port),
        ] {
            let mut container = self.build_mirror_container(
                role,
                &["/etc/mirror/serve", role, &port.to_string(), PUSH_USER],
                role == "write",
            );
            container["ports"] = json!([{ "containerPort": port }]);
            container["readinessProbe"] = cluster::tcp_probe(port);
            containers.push(container);
            objects.push(cluster::build_service(
                namespace,
                service,
                mirror.workload_name(),
                mirror.service_port,
                port,
            ));
        }
        let pod = mirror.build_pod_spec(
            containers.into(),
            json!([build_secret_projection(
                &mirror.secret_name,
                PASSWORD_KEY,
                "password"
            )]),
        );
        let revision = &sha256(format!("{SCRIPTS:?}{password}"))[..12];
        objects.push(cluster::build_deployment(
            namespace,
            mirror.workload_name(),
            mirror.deployment_replicas,
            revision,
            pod,
        ));
        Ok(objects)
    }
}
