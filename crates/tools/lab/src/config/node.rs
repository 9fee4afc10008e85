//! The configuration sections for a machine. Doc comments in this file become JSON Schema descriptions.

use super::PullPolicy;

choices! {
    RegistryMode { Workload = "k8s-workload", HostDocker = "host-docker" }
    ProxyMode { HostRoute = "host-route", Service = "k8s-service-cluster-ip" }
    SourceType { Subscription = "subscription-url", Shadowsocks = "master-shadowsocks" }
    Outbound { VlessReality = "vless-reality", Hysteria2 = "hysteria2" }
}

const REGISTRY_IMAGE: &str = "docker.io/library/registry:2.8.3";

sections! {
    #[schemars(extend("required" = ["route"]))]
    Node {
        /// The node ID, which must equal its key.
        id: String,
        /// `local`, or an SSH destination.
        route: String,
        /// `k3s` for the node's own cluster, or KUBECONFIG[#CONTEXT].
        kube_route: String = "k3s",
        /// If omitted, Kubernetes on the node is not managed.
        k3s: Option<K3s>,
        registry: Registry,
        egress_proxy: Option<EgressProxy>,
        /// Also installs the machine as a VM node.
        brood: Option<VmNode>,
    }

    K3s {
        /// `k3s`, or `k3s-NAME`.
        service_name: String = "k3s",
        drop_in_path: String,
        /// The name of the k3s Node. Defaults to the hostname.
        node_status_name: String,
        /// Commands to run before each start, each as a list of arguments.
        exec_start_pre: Vec<Vec<String>>,
        /// If omitted, k3s must already be installed.
        install: Option<K3sInstall>,
        server_args: Vec<String>,
        kubelet: Kubelet,
    }

    Kubelet {
        #[schemars(range(min = 1))]
        max_pods: u32 = 110u32,
    }

    K3sInstall {
        enabled: bool = true,
        /// The release channel that is passed to the install script.
        channel: String = "stable",
        version: String,
        install_script_url: String,
        binary_url: String,
        sha256_url: String,
        /// The SHA-256 of the k3s binary. It must match the checksum file.
        expected_sha256: String,
        /// FILE[#KEY] with proxyUrl and noProxy. The default is the node's host-route proxy.
        host_proxy_config_ref: String,
        proxy_env_path: String = "/etc/brood-lab/k3s-proxy.env",
        registries_yaml_path: String = "/etc/rancher/k3s/registries.yaml",
        local_registry: LocalRegistry,
        state: JobState,
        downloads: Downloads,
    }

    /// The container of a host-docker registry.
    LocalRegistry {
        container_name: String = "brood-lab-registry",
        /// The image to pull.
        image: String,
        /// The tag under which the image is run.
        canonical_image: String = REGISTRY_IMAGE,
        /// ADDRESS:PORT[:CONTAINER_PORT] on the host.
        bind: String,
    }

    /// The paths at which jobs on the host store their state.
    JobState {
        dir: String = "/var/lib/brood-lab",
        log_path: String,
        status_path: String,
    }

    Downloads {
        #[schemars(range(min = 1))]
        connect_timeout_seconds: u32 = 15u32,
        #[schemars(range(min = 1))]
        max_time_seconds: u32 = 900u32,
        retry: u32 = 5u32,
        retry_delay_seconds: u32 = 3u32,
    }

    Registry {
        mode: RegistryMode,
        /// The HOST:PORT at which the node reaches the registry. Image names use it too.
        endpoint: String,
        namespace: String = "lab-registry",
        deployment_name: String = "registry",
        service_name: String = "registry",
        pvc_name: String = "registry",
        storage: String = "50Gi",
        image: String = REGISTRY_IMAGE,
        image_pull_policy: PullPolicy,
        container_port: u16 = 5000u16,
        /// The address and port to listen on, on the node.
        listen_host: String,
        listen_port: u16,
        host_network: bool,
    }

    EgressProxy {
        mode: ProxyMode,
        /// The name of the proxy's Deployment, or its display name in reports.
        client_name: String = "egress-proxy",
        /// Hosts that bypass the proxy, in addition to the node's and the cluster's addresses.
        no_proxy: Vec<String>,
        /// The URLs that egress-benchmark fetches. Defaults to the URLs that this configuration downloads.
        benchmark_urls: Vec<String>,

        /// FILE[#KEY] with proxyUrl and noProxy.
        host_proxy_config_ref: String,
        /// The path of the proxy environment file that is written on the host.
        proxy_env_path: String = "/etc/brood-lab/proxy.env",
        proxy_url: String,

        /// A sing-box image.
        image: String,
        namespace: String = "lab-egress",
        service_name: String = "egress-proxy",
        port: u16 = 10808u16,
        /// FILE[#KEY] with defaults for the source fields, and a Shadowsocks server.
        source_config_ref: String,
        /// A prefix of the secret's SHA-256.
        source_fingerprint: String,
        source_ref: String,
        source_key: String,
        source_type: Option<SourceType>,
        preferred_outbound: Option<Outbound>,
    }

    VmNode {
        enabled: bool = true,
        /// The binary to install. Defaults to the running binary.
        binary: String,
        /// Defaults to the name of the k3s Node with the suffix `-vms`.
        node_name: String,
        /// Extra arguments for `brood node`.
        node_args: Vec<String>,
    }

    /// The content of the file that hostProxyConfigRef or runtimeProxy.configRef references.
    HostProxy {
        proxy_url: String,
        no_proxy: Vec<String>,
    }

    /// The content of the file that sourceConfigRef references.
    ProxySource {
        image: String,
        source_fingerprint: String,
        source_ref: String,
        source_key: String,
        source_type: Option<SourceType>,
        preferred_outbound: Option<Outbound>,
        server: String,
        port: u16,
        method: String,
    }
}

impl Node {
    pub(crate) fn install(&self) -> Option<&K3sInstall> {
        self.k3s.as_ref()?.install.as_ref()
    }

    pub(crate) fn state_dir(&self) -> String {
        self.install()
            .map_or_else(|| JobState::default().dir, |install| install.state.dir.clone())
    }

    pub(crate) fn proxy_with_mode(&self, mode: ProxyMode) -> Option<&EgressProxy> {
        self.egress_proxy.as_ref().filter(|proxy| proxy.mode == mode)
    }

    /// Returns the kubeconfig path and the context, either of which may be empty, or `None` for the node's
    /// own k3s.
    pub(crate) fn kubeconfig(&self) -> Option<(&str, &str)> {
        let is_node_k3s =
            self.kube_route == "k3s" || self.kube_route.ends_with(":k3s") && !self.kube_route.contains('#');
        (!is_node_k3s).then(|| self.kube_route.split_once('#').unwrap_or((&self.kube_route, "")))
    }
}
