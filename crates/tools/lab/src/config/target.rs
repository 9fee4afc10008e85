//! The configuration sections for builds and deployments. Doc comments in this file become JSON Schema
//! descriptions.

use std::collections::BTreeMap;

use super::PullPolicy;

choices! {
    AuthorityMode { Snapshot = "gitMirrorSnapshot" }
    Resolver { Mirror = "k8s-git-mirror" }
    MissingObjectPolicy { FailFast = "fail-fast" }
    RefreshPolicy { SyncFirst = "sync-before-snapshot" }
    MirrorProxyMode { NodeGlobal = "node-global", HostRoute = "host-route", Direct = "direct" }
    TransportMode { Ssh = "ssh", Https = "https" }
    Encoding { Plain = "plain", Base64 = "base64" }
    SecretOrigin { Transport = "gitMirror.githubTransport" }
    ManifestKind { Url = "url" }
    RuntimeProxyMode { HostRoute = "host-route" }
    SourceKind { Dockerfile = "dockerfile", Compose = "docker-compose" }
    ImageTagMode { Full = "full" }
}

sections! {
    #[schemars(extend("required" = ["node", "lane", "source", "gitMirror"]))]
    Target {
        id: String,
        node: String,
        lane: String,
        enabled: bool = true,
        ci_namespace: String,
        /// The namespace that Argo CD deploys to.
        runtime_namespace: String,
        source: Upstream,
        build: Build,
        gitops: Gitops,
        git_mirror: Mirror,
        tekton: Tekton,
        ci_build_benchmarks: Vec<Profile> = [Profile::default()],
        argo: Argo,
    }

    #[schemars(extend("required" = ["repository"]))]
    Upstream {
        /// OWNER/NAME on GitHub, or a git URL.
        repository: String,
        branch: String = "main",
        source_authority: Authority,
        source_snapshot: Snapshot,
    }

    /// A build reads only from the mirror. These restrictions cannot be disabled.
    Authority {
        mode: AuthorityMode,
        resolver: Resolver,
        #[schemars(extend("const" = false))]
        allow_host_git: bool,
        #[schemars(extend("const" = false))]
        allow_host_workspace: bool,
        #[schemars(extend("const" = false))]
        allow_github_direct_in_pipeline: bool,
    }

    Snapshot {
        /// Each built commit is pinned under PREFIX/COMMIT.
        stage_ref_prefix: String,
        missing_object_policy: MissingObjectPolicy,
        refresh_policy: RefreshPolicy,
    }

    /// The paths of build inputs and outputs in the repository.
    Build {
        /// Each subdirectory that has a Dockerfile is built as an image.
        images: String = "images",
        /// This directory is copied to the GitOps branch, with lab.invalid/NAME replaced by the built image.
        manifests: String = "deploy",
        /// The path of the image catalog on the GitOps branch.
        catalog_path: String,
    }

    Gitops {
        branch: String,
        path: String = "deploy",
    }

    #[schemars(extend("required" = ["githubTransport"]))]
    Mirror {
        namespace: String,
        service_read_name: String = "git-read",
        service_write_name: String = "git-write",
        cache_pvc_name: String = "git-mirror",
        cache_pvc_storage: String = "10Gi",
        /// A directory on the node to use instead of the PersistentVolumeClaim.
        cache_host_path: String,
        service_port: u16 = 8080u16,
        read_container_port: u16 = 8080u16,
        write_container_port: u16 = 8081u16,
        #[schemars(range(min = 1))]
        deployment_replicas: u32 = 1u32,
        secret_name: String = "git-mirror",
        sync_config_map_name: String = "git-mirror",
        sync_job_prefix: String = "git-sync",
        flush_job_prefix: String = "git-flush",
        read_url: String,
        write_url: String,
        /// The proxy through which sync and flush reach upstream.
        egress_proxy: Option<MirrorProxy>,
        github_transport: Transport,
    }

    MirrorProxy {
        mode: MirrorProxyMode,
        /// If false, a job connects directly when the proxy fails or the node has none.
        required: bool = true,
        /// Defaults to true for a proxy on the node's loopback address.
        pod_host_network: Option<bool>,
        /// Sets HTTP_PROXY and related variables in the pod. Git uses the proxy regardless.
        inject_pod_env: bool,
    }

    Transport {
        mode: TransportMode,

        private_key_secret_key: String = "ssh-privatekey",
        /// A file path, or `env` for an environment variable.
        private_key_source_ref: String,
        /// A key in that file, or a variable name. If omitted, the whole file is the value.
        private_key_source_key: String,
        private_key_source_encoding: Encoding,
        known_hosts_secret_key: String = "known_hosts",
        known_hosts_source_ref: String = "~/.ssh/known_hosts",
        known_hosts_source_key: String,
        known_hosts_source_encoding: Option<Encoding>,

        username: String = "x-access-token",
        token_secret_name: String = "git-mirror-token",
        token_secret_key: String = "token",
        token_source_ref: String,
        token_source_key: String,
        /// A PEM file of CA certificates to trust for upstream.
        ca_file: String,
    }

    Tekton {
        install: TektonInstall,
        pipeline_name: String,
        service_account_name: String,
        pipeline_run_prefix: String,
        git_workspace_secret: WorkspaceSecret,
        runtime_observer_rbac: Observer,
        argo_observer_rbac: Observer,
        tools_image: ToolsImage,
    }

    /// A copy of the upstream credentials for user-defined Tekton tasks.
    WorkspaceSecret {
        name: String,
        namespace: String,
        source_ref_from: SecretOrigin,
        private_key_secret_key: String = "ssh-privatekey",
        known_hosts_secret_key: String = "known_hosts",
    }

    /// RBAC that gives Tekton's service account read access to a namespace.
    Observer {
        namespace: String,
        role_name: String,
        role_binding_name: String,
    }

    Install {
        enabled: bool = true,
        source_kind: ManifestKind,
        version: String,
        field_manager: String = "brood-lab",
        /// Defaults to the policy in the manifest.
        image_pull_policy: Option<PullPolicy>,
        /// Images to pull into the node's container runtime before the manifest is applied.
        preload_images: Vec<String>,
        image_rewrites: Vec<Rewrite>,
        /// Defaults to all CRDs in the manifest.
        required_crds: Vec<String>,
        #[schemars(range(min = 1))]
        readiness_timeout_seconds: u32 = 600u32,
        runtime_proxy: RuntimeProxy,
    }

    TektonInstall {
        #[serde(flatten)]
        common: Install,
        manifests: Vec<Manifest>,
        /// Defaults to all namespaces in which the manifests have a Deployment.
        expected_deployment_namespaces: Vec<String>,
    }

    #[schemars(extend("required" = ["name", "url"]))]
    Manifest {
        name: String,
        /// A URL, or the path of a file or a directory.
        url: String,
    }

    #[schemars(extend("required" = ["source", "target"]))]
    Rewrite {
        /// The image reference as it appears in the manifest.
        source: String,
        /// The image to copy if the target is in the node's registry. Defaults to the source, with the
        /// manifest's digest.
        pull_image: String,
        target: String,
    }

    RuntimeProxy {
        /// Defaults to true if any workload is listed.
        enabled: Option<bool>,
        mode: RuntimeProxyMode,
        /// FILE[#KEY] with proxyUrl and noProxy. The default is the node's host-route proxy.
        config_ref: String,
        host_network: bool,
        inject_env: bool = true,
        deployments: Vec<String>,
        stateful_sets: Vec<String>,
    }

    /// The image that the mirror and the Pipeline run in.
    ToolsImage {
        output: String,
        image_pull_policy: PullPolicy = PullPolicy::Always,
        source_kind: SourceKind,
        /// The build context directory, which is sent to the builder.
        context: String,
        /// The Dockerfile's path, relative to the context.
        dockerfile: String,
        dockerfile_inline: Option<InlineDockerfile>,
        /// The Compose file's path, relative to the context.
        compose_file: String,
        build_args: BTreeMap<String, String>,
        /// The build's network mode. buildah supports only `host`.
        build_network: String,
        public_base_images: Vec<String>,
        /// The machine that builds the image: `node`, `local`, or a node ID.
        build_owner: String = "node",
        /// `buildah` or `docker`.
        build_mode: String = "buildah",
    }

    #[schemars(extend("required" = ["lines"]))]
    InlineDockerfile {
        filename: String = "Dockerfile",
        lines: Vec<String>,
    }

    Profile {
        profile: String = "no-mirror",
        /// FILE[#KEY] with the `images` and `manifests` that override the target's.
        runtime_lane_config_ref: String,
        pipeline_run_prefix: String,
        /// The template may use {node}, {lane}, {profile}, {commit} and {pipelineRun}.
        catalog_path_template: String = "benchmarks/{lane}/{profile}.json",
        image_tag_mode: ImageTagMode,
        #[schemars(range(min = 1))]
        pipeline_timeout_seconds: u32 = 3600u32,
        cache_policy: CachePolicy,
        /// Each entry is a task name, a step name, `queue` or `total`.
        required_timings: Vec<String> = ["checkout", "build", "gitops", "total"].map(String::from),
        /// Defaults to all built-in families.
        failure_families: Vec<String>,
    }

    CachePolicy {
        no_pipeline_run_reuse: bool = true,
        force_full_build: bool = true,
        forbid_gitops_catalog_reuse: bool = true,
        forbid_dependency_cache: bool = true,
        forbid_buildkit_cache: bool = true,
        forbid_registry_mirror: bool = true,
        forbid_local_preheated_images: bool = true,
    }

    Argo {
        namespace: String = "argocd",
        project_name: String,
        application_name: String,
        /// The path at which the GitOps branch stores a copy of the Application.
        application_file: String,
        install: ArgoInstall,
    }

    ArgoInstall {
        #[serde(flatten)]
        common: Install,
        /// A URL, or the path of a file or a directory.
        manifest_url: String,
        /// If both lists are empty, Brood waits for all workloads in the manifest.
        expected_deployments: Vec<String>,
        expected_stateful_sets: Vec<String>,
    }
}

impl Upstream {
    pub(crate) fn url(&self, transport: TransportMode) -> String {
        match transport {
            _ if self.repository.contains(':') => self.repository.clone(),
            TransportMode::Ssh => format!("ssh://git@github.com/{}", self.path()),
            TransportMode::Https => format!("https://github.com/{}", self.path()),
        }
    }

    /// Returns the repository's path on the mirror.
    pub(crate) fn path(&self) -> String {
        let path = match self.repository.split_once("://") {
            Some((_, rest)) => rest.split_once('/').map_or("", |(_, path)| path),
            None => self.repository.rsplit(':').next().unwrap_or_default(),
        };
        format!("{}.git", path.trim_matches(['/', '~']).trim_end_matches(".git"))
    }
}

impl RuntimeProxy {
    pub(crate) fn has_workloads(&self) -> bool {
        !self.deployments.is_empty() || !self.stateful_sets.is_empty()
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(self.has_workloads())
    }
}

impl Target {
    /// Returns the name of the Secret with which the Pipeline pushes to the mirror.
    pub(crate) fn push_secret_name(&self) -> String {
        format!("{}-mirror", self.tekton.pipeline_name)
    }
}
