//! Validates the settings of a target.

use reqwest::Url;

use super::reject_unused_fields;
use crate::loader::formats::is_safe_relative_path;
use crate::{
    config::{
        errors::{ValidationErrors, child_path},
        *,
    },
    image, tools,
};

pub(super) fn validate_target(
    config: &Config,
    target: &Target,
    node: &Node,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    let field = |key: &str| child_path(field_path, key);
    validate_mirror(config, target, node, field_path, errors);
    let gitops = &target.gitops;
    let tekton = &target.tekton;
    errors.require(
        gitops.branch != target.source.branch,
        &field("gitops.branch"),
        "builds would commit to their own source; choose another branch",
    );
    for (key, path) in [
        ("build.catalogPath", &target.build.catalog_path),
        ("argo.applicationFile", &target.argo.application_file),
    ] {
        let is_outside = !std::path::Path::new(path).starts_with(&gitops.path);
        errors.require(
            is_outside,
            &field(key),
            "Argo CD would deploy it; put it outside gitops.path",
        );
    }
    validate_install(
        config,
        &tekton.install.common,
        node,
        &field("tekton.install"),
        errors,
    );
    validate_install(
        config,
        &target.argo.install.common,
        node,
        &field("argo.install"),
        errors,
    );
    for (key, message) in tools::list_policy_violations(config, target, node) {
        errors.add_unconditionally(&field(&format!("tekton.toolsImage.{key}")), message);
    }
    for (index, profile) in target.ci_build_benchmarks.iter().enumerate() {
        let field = |key: &str| field(&format!("ciBuildBenchmarks.{index}.{key}"));
        let is_unique = target.ci_build_benchmarks[..index]
            .iter()
            .all(|previous| previous.profile != profile.profile);
        errors.require(
            is_unique,
            &field("profile"),
            "an earlier profile has this name; choose another",
        );
        if !profile.runtime_lane_config_ref.is_empty() {
            errors.check(
                &field("runtimeLaneConfigRef"),
                config.resolve_reference::<Build>(&profile.runtime_lane_config_ref),
            );
        }
        errors.check(
            &field("catalogPathTemplate"),
            profile.catalog_path(target, "", ""),
        );
    }
}

fn validate_mirror(
    config: &Config,
    target: &Target,
    node: &Node,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    let mirror = &target.git_mirror;
    let repository = &target.source.repository;
    let transport = &mirror.github_transport;
    let field = |key: &str| format!("{field_path}.gitMirror.{key}");
    let url = Url::parse(repository).ok().filter(Url::has_host);
    let source = &child_path(field_path, "source.repository");
    let is_http_url = url.as_ref().is_some_and(|url| url.scheme().starts_with("http"));
    let has_credentials = url
        .as_ref()
        .is_some_and(|url| url.password().is_some() || is_http_url && !url.username().is_empty());
    errors.require(
        !has_credentials,
        source,
        "remove the credentials from the URL, and set them in gitMirror.githubTransport",
    );
    errors.require(
        is_safe_relative_path(&target.source.path())
            && !repository.starts_with('-')
            && repository.contains([':', '/']),
        source,
        "write OWNER/NAME on GitHub, or a git URL",
    );
    let scheme = url.as_ref().map_or("ssh", Url::scheme);
    errors.require(
        !repository.contains(':') || scheme == transport.mode.to_string(),
        source,
        format!(
            "githubTransport has the mode {0}; write a URL for {0}, or change the mode",
            transport.mode
        ),
    );
    let other_mode_keys = match transport.mode {
        TransportMode::Ssh => "username tokenSecretName tokenSecretKey tokenSourceRef tokenSourceKey caFile",
        TransportMode::Https => {
            "privateKeySecretKey privateKeySourceRef privateKeySourceKey privateKeySourceEncoding \
             knownHostsSecretKey knownHostsSourceRef knownHostsSourceKey knownHostsSourceEncoding"
        }
    };
    reject_unused_fields(other_mode_keys, &field("githubTransport"), transport.mode, errors);
    for (key, source) in transport.secret_sources() {
        let field = &field(&child_path("githubTransport", key));
        errors.require(
            !source.reference.is_empty(),
            field,
            "it is required; name the file with the secret, or env",
        );
        errors.require(
            !source.reference.contains("PRIVATE KEY"),
            field,
            "name the file with the secret, not the secret",
        );
    }
    if !transport.ca_file.is_empty() {
        errors.check(
            &field("githubTransport.caFile"),
            config.read_file(&transport.ca_file),
        );
    }
    errors.require(
        mirror.read_container_port != mirror.write_container_port,
        &field("writeContainerPort"),
        "the read service has this port; choose another",
    );
    errors.require(
        mirror.service_read_name != mirror.service_write_name,
        &field("serviceWriteName"),
        "the read service has this name; choose another",
    );
    let path = |url: &str| {
        Url::parse(url)
            .map(|url| url.path().trim_matches('/').to_owned())
            .unwrap_or_default()
    };
    if errors.is_present(&field("readUrl")) || errors.is_present(&field("writeUrl")) {
        errors.require(
            is_safe_relative_path(&path(&mirror.read_url)),
            &field("readUrl"),
            "end it with the repository's path, such as /example/agents.git",
        );
        errors.require(
            path(&mirror.read_url) == path(&mirror.write_url),
            &field("writeUrl"),
            "its path differs from that of readUrl; make them the same",
        );
    }
    if let Some(proxy) = mirror.egress_proxy.as_ref().filter(|proxy| proxy.required) {
        let exists = match proxy.mode {
            MirrorProxyMode::Direct => true,
            MirrorProxyMode::NodeGlobal => node.egress_proxy.is_some(),
            MirrorProxyMode::HostRoute => node.proxy_with_mode(ProxyMode::HostRoute).is_some(),
        };
        errors.require(
            exists,
            &field("egressProxy.mode"),
            format!(
                "the node {} has no such egressProxy; add one, or write direct",
                node.id
            ),
        );
    }
}

fn validate_install(
    config: &Config,
    install: &Install,
    node: &Node,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    for (index, rewrite) in install.image_rewrites.iter().enumerate() {
        let field = |key: &str| format!("{field_path}.imageRewrites.{index}.{key}");
        let is_unique = install.image_rewrites[..index]
            .iter()
            .all(|previous| previous.source != rewrite.source);
        errors.require(
            is_unique,
            &field("source"),
            "an earlier rewrite has this source; remove one",
        );
        let is_final = install.rewrite(&rewrite.target) == rewrite.target;
        errors.require(
            is_final,
            &field("target"),
            "another rule would rewrite this target again; write the final name",
        );
        let is_copied = image::is_in_registry(&rewrite.target, &node.registry.endpoint);
        errors.require(
            !is_copied || !rewrite.target.contains('@'),
            &field("target"),
            "a copy may get another digest; write a tag",
        );
        let is_duplicate = install.image_rewrites[..index]
            .iter()
            .any(|previous| previous.target == rewrite.target && previous.pull_image != rewrite.pull_image);
        errors.require(
            !is_copied || !is_duplicate,
            &field("target"),
            "an earlier rewrite copies another image to it; choose another",
        );
    }
    let proxy = &install.runtime_proxy;
    let field = |key: &str| format!("{field_path}.runtimeProxy.{key}");
    if proxy.is_enabled() {
        errors.require(
            proxy.has_workloads(),
            &field("deployments"),
            "name the workloads that need the proxy",
        );
        if let Some(resolved) = errors.check(&field("configRef"), proxy.resolve(config, node)) {
            let is_reachable = proxy.host_network || !proxy.inject_env || !resolved.is_loopback();
            errors.require(
                is_reachable,
                &field("hostNetwork"),
                "the proxy is on the node's loopback address; write true",
            );
        }
    }
}
