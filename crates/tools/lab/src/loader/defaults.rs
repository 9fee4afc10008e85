//! Defaults that are derived from other fields.

use crate::{
    config::{errors::ValidationErrors, *},
    image, slugify, tools,
};

const TEKTON_VERSION: &str = "v1.15.0";
const ARGO_VERSION: &str = "v3.5.1";

fn set_default(field: &mut String, default: impl Into<String>) {
    if field.is_empty() {
        *field = default.into();
    }
}

pub(super) fn apply_defaults(config: &mut Config, errors: &mut ValidationErrors) {
    let mut nodes = std::mem::take(&mut config.nodes);
    for (id, node) in &mut nodes {
        set_default(&mut node.id, id);
        apply_registry_defaults(&mut node.registry);
        node.k3s
            .iter_mut()
            .for_each(|settings| apply_k3s_defaults(settings, &node.registry));
        if let Some(proxy) = &mut node.egress_proxy {
            apply_egress_proxy_defaults(proxy, config, &format!("nodes.{id}.egressProxy"), errors);
        }
    }
    for settings in &mut config.targets {
        apply_target_defaults(settings, nodes.get(&settings.node).unwrap_or(&Node::default()));
    }
    config.nodes = nodes;
}

fn apply_registry_defaults(registry: &mut Registry) {
    if registry.listen_port == 0 {
        let port = registry
            .endpoint
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse().ok());
        registry.listen_port = port.unwrap_or(5000);
    }
    let host = image::parse_host(&registry.endpoint);
    let listen_host = match host {
        "" | "localhost" => "127.0.0.1",
        _ if host.parse::<std::net::IpAddr>().is_ok() => host,
        _ => "0.0.0.0",
    };
    set_default(&mut registry.listen_host, listen_host);
    set_default(
        &mut registry.endpoint,
        format!(
            "{}:{}",
            registry.listen_host.replace("0.0.0.0", "127.0.0.1"),
            registry.listen_port
        ),
    );
}

fn apply_k3s_defaults(k3s: &mut K3s, registry: &Registry) {
    set_default(
        &mut k3s.drop_in_path,
        format!(
            "/etc/systemd/system/{}.service.d/50-brood-lab.conf",
            k3s.service_name
        ),
    );
    if k3s.server_args.first().is_none_or(|first| first != "server") {
        k3s.server_args.insert(0, "server".into());
    }
    let Some(install) = &mut k3s.install else { return };
    let tag = install.version.replace('+', "%2B");
    let release = format!("https://github.com/k3s-io/k3s/releases/download/{tag}");
    set_default(
        &mut install.install_script_url,
        format!("https://raw.githubusercontent.com/k3s-io/k3s/{tag}/install.sh"),
    );
    set_default(&mut install.binary_url, format!("{release}/k3s"));
    set_default(&mut install.sha256_url, format!("{release}/sha256sum-amd64.txt"));
    install.expected_sha256 = install
        .expected_sha256
        .trim_start_matches("sha256:")
        .to_lowercase();
    set_default(
        &mut install.state.log_path,
        format!("{}/k3s/log", install.state.dir),
    );
    set_default(
        &mut install.state.status_path,
        format!("{}/k3s/status", install.state.dir),
    );
    install.local_registry.apply_defaults(registry);
}

impl LocalRegistry {
    pub(crate) fn apply_defaults(&mut self, registry: &Registry) {
        set_default(&mut self.image, &self.canonical_image);
        set_default(
            &mut self.bind,
            format!("{}:{}", registry.listen_host, registry.listen_port),
        );
    }
}

fn apply_egress_proxy_defaults(
    proxy: &mut EgressProxy,
    config: &Config,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    if !proxy.host_proxy_config_ref.is_empty()
        && let Some(HostProxy { proxy_url, no_proxy }) = errors.check(
            &format!("{field_path}.hostProxyConfigRef"),
            config.resolve_reference(&proxy.host_proxy_config_ref),
        )
    {
        set_default(&mut proxy.proxy_url, proxy_url);
        proxy.no_proxy.extend(no_proxy);
    }
    if !proxy.source_config_ref.is_empty()
        && let Some(source) = errors.check(
            &format!("{field_path}.sourceConfigRef"),
            config.resolve_reference::<ProxySource>(&proxy.source_config_ref),
        )
    {
        set_default(&mut proxy.image, source.image);
        set_default(&mut proxy.source_fingerprint, source.source_fingerprint);
        set_default(
            &mut proxy.source_ref,
            references::resolve_sibling_path(&proxy.source_config_ref, &source.source_ref),
        );
        set_default(&mut proxy.source_key, source.source_key);
        let implied = (!source.server.is_empty()).then_some(SourceType::Shadowsocks);
        proxy.source_type = proxy.source_type.or(source.source_type).or(implied);
        proxy.preferred_outbound = proxy.preferred_outbound.or(source.preferred_outbound);
    }
}

fn apply_target_defaults(target: &mut Target, node: &Node) {
    let lane = &slugify(&target.lane);
    set_default(&mut target.id, format!("{}-{lane}", slugify(&target.node)));
    set_default(&mut target.ci_namespace, format!("{lane}-ci"));
    set_default(&mut target.runtime_namespace, lane);
    set_default(&mut target.gitops.branch, format!("gitops/{lane}"));
    set_default(&mut target.build.catalog_path, format!("catalog/{lane}.json"));
    let prefix = &mut target.source.source_snapshot.stage_ref_prefix;
    *prefix = prefix
        .replace("{branch}", &target.source.branch)
        .trim_end_matches('/')
        .into();
    set_default(prefix, format!("refs/snapshots/{lane}"));

    let mirror = &mut target.git_mirror;
    set_default(&mut mirror.namespace, format!("{lane}-git"));
    for (url, service) in [
        (&mut mirror.read_url, &mirror.service_read_name),
        (&mut mirror.write_url, &mirror.service_write_name),
    ] {
        set_default(
            url,
            format!(
                "http://{service}.{}.svc:{}/{}",
                mirror.namespace,
                mirror.service_port,
                target.source.path()
            ),
        );
    }
    mirror.egress_proxy.get_or_insert(MirrorProxy {
        required: node.egress_proxy.is_some(),
        ..Default::default()
    });

    let argo = &mut target.argo;
    set_default(&mut argo.project_name, lane);
    set_default(&mut argo.application_name, lane);
    set_default(
        &mut argo.application_file,
        format!("argocd/{}.yaml", argo.application_name),
    );
    let version = apply_install_defaults(&mut argo.install.common, ARGO_VERSION);
    set_default(
        &mut argo.install.manifest_url,
        format!("https://raw.githubusercontent.com/argoproj/argo-cd/{version}/manifests/install.yaml"),
    );

    let tekton = &mut target.tekton;
    let version = apply_install_defaults(&mut tekton.install.common, TEKTON_VERSION);
    if tekton.install.manifests.is_empty() {
        let url = format!("https://github.com/tektoncd/pipeline/releases/download/{version}/release.yaml");
        tekton.install.manifests.push(Manifest {
            name: "pipeline".into(),
            url,
        });
    }
    set_default(&mut tekton.pipeline_name, lane);
    set_default(&mut tekton.service_account_name, format!("{lane}-pipeline"));
    set_default(&mut tekton.pipeline_run_prefix, lane);
    set_default(&mut tekton.git_workspace_secret.name, format!("{lane}-upstream"));
    set_default(&mut tekton.git_workspace_secret.namespace, &target.ci_namespace);
    for (observer, namespace, role_suffix) in [
        (
            &mut tekton.runtime_observer_rbac,
            &target.runtime_namespace,
            "runtime",
        ),
        (&mut tekton.argo_observer_rbac, &argo.namespace, "argo"),
    ] {
        set_default(&mut observer.namespace, namespace);
        set_default(&mut observer.role_name, format!("{lane}-{role_suffix}-observer"));
        set_default(&mut observer.role_binding_name, &observer.role_name);
    }
    apply_tools_image_defaults(
        &mut tekton.tools_image,
        &format!("{}/brood-lab/tools:{lane}", node.registry.endpoint),
    );
    for profile in &mut target.ci_build_benchmarks {
        set_default(
            &mut profile.pipeline_run_prefix,
            format!("{lane}-{}", slugify(&profile.profile)),
        );
    }
}

fn apply_install_defaults(install: &mut Install, version: &str) -> String {
    set_default(&mut install.version, version);
    install
        .image_rewrites
        .iter_mut()
        .for_each(|rewrite| set_default(&mut rewrite.pull_image, &rewrite.source));
    install.version.clone()
}

fn apply_tools_image_defaults(image: &mut ToolsImage, output: &str) {
    set_default(&mut image.output, output);
    match image.source_kind {
        SourceKind::Compose => set_default(&mut image.compose_file, "compose.yaml"),
        SourceKind::Dockerfile if image.dockerfile_inline.is_some() => {}
        SourceKind::Dockerfile if !image.context.is_empty() => {
            set_default(&mut image.dockerfile, "Dockerfile")
        }
        SourceKind::Dockerfile if !image.dockerfile.is_empty() => {}
        SourceKind::Dockerfile => {
            let lines = tools::DEFAULT_DOCKERFILE.lines().map(String::from).collect();
            image.dockerfile_inline = Some(InlineDockerfile {
                lines,
                ..Default::default()
            });
            image.public_base_images.push(tools::DEFAULT_BASE.into());
        }
    }
}
