//! The egress proxy, which is either an environment file on the host or a sing-box Deployment.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::sing_box;
use crate::{
    Lab, cluster,
    config::{EgressProxy, Encoding, ProxyMode, ProxySource, Secret, SecretSource, SourceType},
    host::ManagedFile,
    sha256,
};

const MAX_SUBSCRIPTION_BYTES: usize = 4 << 20;

impl Lab {
    pub(crate) fn build_proxy_file(&self) -> Result<Option<ManagedFile>> {
        let configured = self
            .node
            .proxy_with_mode(ProxyMode::HostRoute)
            .zip(self.node.host_route_proxy()?);
        Ok(configured.map(|(settings, proxy)| ManagedFile::new(&settings.proxy_env_path, &proxy.env_file())))
    }

    async fn resolve_outbound(&self, proxy: &EgressProxy) -> Result<Value> {
        let source = SecretSource {
            reference: &proxy.source_ref,
            key: &proxy.source_key,
            encoding: Encoding::Plain,
        };
        let Secret(secret) = self.config.read_secret(&source)?;
        ensure!(
            sha256(&secret).starts_with(
                &proxy
                    .source_fingerprint
                    .trim_start_matches("sha256:")
                    .to_lowercase()
            ),
            "the secret in {} does not match sourceFingerprint; if the change is intended, update the fingerprint",
            proxy.source_ref
        );
        match proxy.source_type.unwrap_or_default() {
            SourceType::Subscription => {
                let links = self
                    .download(&secret, MAX_SUBSCRIPTION_BYTES)
                    .await
                    .context("fetching the subscription")?;
                sing_box::select_outbound(&links, proxy.preferred_outbound)
            }
            SourceType::Shadowsocks if secret.starts_with("ss://") => {
                sing_box::select_outbound(&secret, None)
            }
            SourceType::Shadowsocks => {
                let server = Some(&proxy.source_config_ref).filter(|reference| !reference.is_empty());
                let server = server
                    .map(|reference| self.config.resolve_reference::<ProxySource>(reference))
                    .transpose()?;
                let server = server.filter(|server| {
                    !server.server.is_empty() && server.port != 0 && !server.method.is_empty()
                });
                let server = server.context(
                    "use an ss:// link as the secret, or set server, port and method in sourceConfigRef",
                )?;
                Ok(sing_box::build_shadowsocks_outbound(
                    &server.server,
                    server.port,
                    &server.method,
                    &secret,
                ))
            }
        }
    }

    pub(super) async fn build_egress_objects(&self) -> Result<Vec<Value>> {
        let Some(proxy) = self.node.proxy_with_mode(ProxyMode::Service) else {
            return Ok(vec![]);
        };
        let EgressProxy {
            namespace,
            client_name: name,
            port,
            ..
        } = proxy;
        // This is not checked at load time, because every other action works without the image.
        ensure!(
            !proxy.image.is_empty(),
            "set egressProxy.image to a sing-box image"
        );
        let outbound = self
            .resolve_outbound(proxy)
            .await
            .context("configuring the egress proxy")?;
        let settings = format!("{:#}", sing_box::build_config(*port, outbound));
        let pod = json!({
            "containers": [{
                "name": "sing-box",
                "image": proxy.image,
                "command": ["sing-box", "run", "-c", "/etc/sing-box/config.json"],
                "ports": [{ "containerPort": port }],
                "readinessProbe": cluster::tcp_probe(*port),
                "securityContext": { "allowPrivilegeEscalation": false, "runAsUser": 65534, "capabilities": { "drop": ["ALL"] } },
                "volumeMounts": [{ "name": "settings", "mountPath": "/etc/sing-box" }],
            }],
            "volumes": [{ "name": "settings", "secret": { "secretName": name } }],
        });
        // The hash is truncated so that it cannot be used to verify a guessed password.
        let revision = &sha256(&settings)[..6];
        Ok(vec![
            cluster::build_namespace(namespace),
            cluster::build_secret(namespace, name, [("config.json", settings.as_str())]),
            cluster::build_deployment(namespace, name, 1, revision, pod),
            cluster::build_service(namespace, &proxy.service_name, name, *port, *port),
        ])
    }
}
