//! Validates the settings of a node.

use super::reject_unused_fields;
use crate::{
    config::{
        errors::{ValidationErrors, child_path},
        *,
    },
    proxy::Proxy,
};

pub(super) fn validate_node(config: &Config, node: &Node, field_path: &str, errors: &mut ValidationErrors) {
    let field = |key: &str| child_path(field_path, key);
    if node.registry.mode == RegistryMode::HostDocker {
        let keys = "namespace deploymentName serviceName pvcName storage image imagePullPolicy containerPort listenHost listenPort hostNetwork";
        reject_unused_fields(keys, &field("registry"), node.registry.mode, errors);
    }
    if let Some(settings) = &node.k3s {
        validate_k3s(config, settings, &field("k3s"), errors);
    }
    let has_k3s = node.k3s.is_some() || node.brood.as_ref().is_none_or(|brood| !brood.enabled);
    errors.require(has_k3s, &field("brood"), "Brood requires k3s; add a k3s section");
    let Some(proxy) = &node.egress_proxy else { return };
    let field_path = &field("egressProxy");
    match proxy.mode {
        ProxyMode::HostRoute => {
            let keys = "image namespace serviceName port sourceConfigRef sourceFingerprint sourceRef sourceKey sourceType preferredOutbound";
            reject_unused_fields(keys, field_path, proxy.mode, errors);
            errors.check(
                &child_path(field_path, "proxyUrl"),
                Proxy::new(&proxy.proxy_url, &[]),
            );
        }
        ProxyMode::Service => {
            reject_unused_fields(
                "hostProxyConfigRef proxyEnvPath proxyUrl",
                field_path,
                proxy.mode,
                errors,
            );
            errors.require(
                !proxy.source_ref.is_empty(),
                &child_path(field_path, "sourceRef"),
                "it is required; name the file with the secret",
            );
            errors.require(
                proxy.preferred_outbound.is_none() || proxy.source_type != Some(SourceType::Shadowsocks),
                &child_path(field_path, "preferredOutbound"),
                "a Shadowsocks source has only one outbound; remove it, or write sourceType: subscription-url",
            );
        }
    }
}

fn validate_k3s(config: &Config, k3s: &K3s, field_path: &str, errors: &mut ValidationErrors) {
    let field = |key: &str| child_path(field_path, key);
    let name = &k3s.service_name;
    errors.require(
        name == "k3s" || name.starts_with("k3s-"),
        &field("serviceName"),
        "write k3s, or k3s-NAME",
    );
    let is_loaded_by_systemd =
        k3s.drop_in_path.contains(&format!("/{name}.service.d/")) && k3s.drop_in_path.ends_with(".conf");
    errors.require(
        is_loaded_by_systemd,
        &field("dropInPath"),
        format!("systemd would not read it; write /etc/systemd/system/{name}.service.d/NAME.conf"),
    );
    errors.require(
        k3s.exec_start_pre.iter().all(|args| !args.is_empty()),
        &field("execStartPre"),
        "remove the empty command",
    );
    let mut limits = k3s
        .server_args
        .iter()
        .filter_map(|arg| Some(arg.split_once("max-pods=")?.1));
    let is_consistent = limits.all(|max_pods| max_pods == k3s.kubelet.max_pods.to_string());
    errors.require(
        is_consistent,
        &field("serverArgs"),
        "its max-pods differs from kubelet.maxPods; set only kubelet.maxPods",
    );
    let Some(install) = &k3s.install else { return };
    if !install.host_proxy_config_ref.is_empty() {
        errors.check(
            &field("install.hostProxyConfigRef"),
            Proxy::from_reference(config, &install.host_proxy_config_ref),
        );
    }
    if install.enabled {
        errors.require(
            !install.version.is_empty(),
            &field("install.version"),
            "it is required; write a release, such as v1.34.1+k3s1",
        );
        let checksum = &install.expected_sha256;
        let is_valid_checksum = checksum.len() == 64 && checksum.chars().all(|c| c.is_ascii_hexdigit());
        errors.require(
            is_valid_checksum,
            &field("install.expectedSha256"),
            format!(
                "write the binary's 64 hexadecimal digits, from {}",
                install.sha256_url
            ),
        );
    }
}
