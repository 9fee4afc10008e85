//! The command line and configuration files of each cluster component.
//!
//! All components run in the cluster directory, and in the hub network namespace unless they enter a node's.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;
use fs_err as fs;
use serde_json::json;

use super::{
    namespaces::{HostNamespaces, Namespace},
    network::{self, Network},
    pki::{ADMIN, KUBELET_CLIENT, MASTERS_GROUP, Pki, User},
    process::{Log, Program},
};
use crate::{
    Home,
    dir::{self, ClusterDir},
    plan::{self, API_SERVER, Node, generated_path},
    setup::programs,
};

/// The shutdown grace period of components that have state to flush. The others are killed immediately.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The default client rate limits would throttle a burst of forks to 20 or 50 requests per second.
const HIGH_QPS: [&str; 3] = [
    "--kube-api-qps=2000",
    "--kube-api-burst=4000",
    "--leader-elect=false",
];

pub struct ComponentCommands {
    pub home: Home,
    pub pki: Pki,
    pub network: Network,
    dir: ClusterDir,
    host: HostNamespaces,
    /// The path is resolved once, because `/proc/self/exe` becomes invalid when the binary is replaced.
    brood_binary: PathBuf,
}

impl Program {
    fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.args([name.as_ref(), value.as_ref()])
    }

    fn with_grace_period(self) -> Self {
        Self {
            grace_period: GRACE_PERIOD,
            ..self
        }
    }
}

impl ComponentCommands {
    pub fn new(
        home: Home,
        dir: ClusterDir,
        pki: Pki,
        host: HostNamespaces,
        network: Network,
    ) -> Result<Self> {
        Ok(Self {
            home,
            pki,
            network,
            dir,
            host,
            brood_binary: env::current_exe()?,
        })
    }

    fn build_program(&self, name: &str, path: &Path, node: Option<&(Node, Namespace)>) -> Program {
        let (name, command) = match node {
            None => (name.to_owned(), Command::new(path)),
            Some((node, namespace)) => {
                let mut nsenter = Command::new("nsenter");
                nsenter.arg(format!("--net={}", namespace.path())).arg(path);
                (format!("{}-{name}", node.name()), nsenter)
            }
        };
        Program {
            log: Log::new(self.dir.log_path(&name)),
            name,
            command,
            grace_period: Duration::ZERO,
        }
    }

    /// Clears most of the environment, because these programs read settings from variables such as `ETCD_*`
    /// and `REGISTRY_*`.
    fn build_third_party_program(
        &self,
        name: &str,
        program: &str,
        node: Option<&(Node, Namespace)>,
    ) -> Result<Program> {
        let mut program = self.build_program(name, &programs::locate_program(&self.home, program)?, node);
        program
            .command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "GOGC"));
        Ok(program)
    }

    fn build_kubernetes_program(
        &self,
        name: &str,
        user: User,
        node: Option<&(Node, Namespace)>,
    ) -> Result<Program> {
        Ok(self
            .build_third_party_program(name, name, node)?
            .flag("--kubeconfig", self.pki.write_kubeconfig(user)?))
    }

    pub fn etcd(&self) -> Result<Program> {
        let url = format!("http://{}", plan::ETCD);
        Ok(self
            .build_third_party_program("etcd", "etcd", None)?
            .flag("--data-dir", dir::ETCD_DIR)
            .flag("--listen-client-urls", &url)
            .flag("--advertise-client-urls", &url)
            // Even a single-member etcd waits for an election timeout before it serves requests.
            // A shorter one would need more frequent heartbeats, which use CPU time while the cluster is idle.
            .args(["--heartbeat-interval=50", "--election-timeout=250"])
            .args(["--logger=zap", "--log-level=warn"])
            .with_grace_period())
    }

    pub fn api_server(&self) -> Result<Program> {
        let service = "kubernetes.default.svc.cluster.local";
        let hub = plan::HUB_ADDRESS.to_string();
        let service_address = plan::API_SERVICE.to_string();
        let short_names = service.match_indices('.').map(|(dot, _)| &service[..dot]);
        let hosts: Vec<_> = short_names
            .chain([service, "127.0.0.1", &hub, &service_address])
            .collect();
        let server_credential = self.pki.write_server_certificate("kube-apiserver", &hosts)?;
        let kubelet_client = self
            .pki
            .issue_client_certificate(KUBELET_CLIENT)?
            .into_files("kubelet-client")?;
        Ok(self
            .build_third_party_program("kube-apiserver", "kube-apiserver", None)?
            .flag("--etcd-servers", format!("http://{}", plan::ETCD))
            .flag("--bind-address", &hub)
            .flag("--advertise-address", &hub)
            .flag("--secure-port", API_SERVER.port().to_string())
            .flag("--service-cluster-ip-range", plan::SERVICE_CIDR)
            .flag("--tls-cert-file", server_credential.cert)
            .flag("--tls-private-key-file", server_credential.key)
            .flag("--client-ca-file", &self.pki.ca_file)
            .flag("--service-account-issuer", format!("https://{service}"))
            .flag("--service-account-key-file", &self.pki.token_public_key_file)
            .flag("--service-account-signing-key-file", &self.pki.token_key_file)
            .flag("--kubelet-client-certificate", kubelet_client.cert)
            .flag("--kubelet-client-key", kubelet_client.key)
            .flag("--kubelet-certificate-authority", &self.pki.ca_file)
            .flag("--kubelet-preferred-address-types", "InternalIP")
            .flag("--authorization-mode", "Node,RBAC")
            .flag("--enable-admission-plugins", "NodeRestriction")
            // This plugin taints every new Node until the controller manager starts. The controller manager
            // still taints unhealthy Nodes.
            .flag("--disable-admission-plugins", "TaintNodesByCondition")
            // Streaming lists require watch progress notifications, which are buggy in etcd 3.4.
            .flag("--feature-gates", "WatchList=false")
            // The deprecated ComponentStatus resource has the short name `cs`, which would shadow
            // CocoonSet's.
            .flag("--runtime-config", "/v1/componentstatuses=false")
            .args([
                "--enable-bootstrap-token-auth",
                "--allow-privileged",
                "--profiling=false",
            ]))
    }

    pub fn scheduler(&self) -> Result<Program> {
        let address = plan::SCHEDULER.ip().to_string();
        let server_credential = self.pki.write_server_certificate("kube-scheduler", &[&address])?;
        Ok(self
            .build_kubernetes_program(
                "kube-scheduler",
                User {
                    name: "system:kube-scheduler",
                    group: None,
                },
                None,
            )?
            .flag("--bind-address", address)
            .flag("--secure-port", plan::SCHEDULER.port().to_string())
            .flag("--tls-cert-file", server_credential.cert)
            .flag("--tls-private-key-file", server_credential.key)
            .args(HIGH_QPS))
    }

    pub fn controller_manager(&self) -> Result<Program> {
        // All controllers share one identity, because creating a service account and token for each takes
        // seconds.
        let user = User {
            name: "system:kube-controller-manager",
            group: MASTERS_GROUP,
        };
        Ok(self
            .build_kubernetes_program("kube-controller-manager", user, None)?
            .flag("--root-ca-file", &self.pki.ca_file)
            .flag("--cluster-signing-cert-file", &self.pki.ca_file)
            .flag(
                "--cluster-signing-key-file",
                self.pki.ca_file.with_extension("key"),
            )
            .flag("--service-account-private-key-file", &self.pki.token_key_file)
            // This period also determines how soon a recovered node is untainted.
            .flag("--node-monitor-period", "1s")
            .flag("--secure-port", "0")
            // Otherwise it requests a streaming list of every resource type and logs each rejection as an
            // error.
            .flag("--feature-gates", "WatchListClient=false")
            .args(HIGH_QPS))
    }

    pub fn kube_proxy(&self, node_namespace: &(Node, Namespace)) -> Result<Program> {
        Ok(self
            .build_kubernetes_program(
                "kube-proxy",
                User {
                    name: "system:kube-proxy",
                    group: None,
                },
                Some(node_namespace),
            )?
            .flag("--proxy-mode", "nftables")
            .flag("--hostname-override", node_namespace.0.name())
            .flag("--cluster-cidr", plan::POD_CIDR)
            // The conntrack table size is a host-wide setting. The other sysctls are per namespace.
            .flag("--conntrack-max-per-core", "0")
            .flag("--oom-score-adj", "0"))
    }

    pub fn registry(&self) -> Result<Program> {
        self.registry_command("registry", "serve")
    }

    /// Deletes the blobs of deleted manifests. This is safe only while the registry is stopped.
    pub fn registry_garbage_collection(&self) -> Result<Program> {
        self.registry_command("registry-gc", "garbage-collect")
    }

    fn registry_command(&self, name: &str, subcommand: &str) -> Result<Program> {
        let config = json!({
            "version": "0.1",
            "log": { "level": "error", "accesslog": { "disabled": true } },
            "storage": { "filesystem": { "rootdirectory": dir::REGISTRY_DIR }, "delete": { "enabled": true } },
            "http": { "addr": plan::REGISTRY },
        });
        let path = generated_path("registry.yml");
        fs::write(&path, config.to_string())?;
        Ok(self
            .build_third_party_program(name, "docker-registry", None)?
            .args([subcommand, &path]))
    }

    /// Runs slirp4netns in the host's mount and network namespaces, so that it uses the host's `resolv.conf`.
    pub fn egress(&self) -> Program {
        let HostNamespaces {
            network,
            mounts,
            init_pid,
        } = &self.host;
        self.build_program("slirp4netns", "nsenter".as_ref(), None)
            .args([
                format!("--net={}", network.path()),
                format!("--mount={}", mounts.path()),
            ])
            .args([
                "slirp4netns",
                "--configure",
                "--mtu=65520",
                "--disable-host-loopback",
            ])
            .args(["--enable-sandbox", "--enable-seccomp", "--netns-type=path"])
            .flag("--cidr", plan::EGRESS_CIDR)
            .args([&format!("/proc/{init_pid}/ns/net"), network::EGRESS_DEVICE])
    }

    pub fn install(&self) -> Result<Program> {
        let kubeconfig = self.pki.write_kubeconfig(ADMIN)?;
        Ok(self.build_program("install", &self.brood_binary, None).args([
            "install",
            "--kubeconfig",
            &kubeconfig,
        ]))
    }

    pub fn operator(&self) -> Result<Program> {
        Ok(self
            .build_program("operator", &self.brood_binary, None)
            .args(["operator", "--leader-elect=false"])
            .flag(
                "--kubeconfig",
                self.pki.write_kubeconfig(User {
                    name: "brood:operator",
                    group: None,
                })?,
            )
            .flag("--local-registry", plan::registry_url())
            .with_grace_period())
    }

    pub fn supervisor(&self, node_namespace @ (node, _): &(Node, Namespace)) -> Result<Program> {
        let data_dir = self.dir.path().join(dir::NODES_DIR).join(node.name());
        fs::create_dir_all(&data_dir)?;
        Ok(self
            .build_program("supervisor", &self.brood_binary, Some(node_namespace))
            .args(["supervisor", "run"])
            .flag("--data-dir", data_dir)
            .flag("--run-dir", node.run_dir())
            .flag("--assets", self.home.assets_dir())
            .flag("--cni-conf-dir", node.cni_conf_dir())
            .flag("--local-registry", plan::registry_url()))
    }

    pub fn supervisor_stop(&self, node_namespace @ (node, _): &(Node, Namespace)) -> Program {
        self.build_program("save", &self.brood_binary, Some(node_namespace))
            .args(["supervisor", "stop", "--run-dir", &node.run_dir()])
    }

    pub fn cni_agent(&self, node_namespace @ (node, _): &(Node, Namespace)) -> Result<Program> {
        let user = User {
            name: &format!("brood:cni-agent:{}", node.name()),
            group: Some("brood:cni-agents"),
        };
        Ok(self
            .build_program("cni-agent", &self.brood_binary, Some(node_namespace))
            .args([
                "cni",
                "agent",
                "--node",
                &node.name(),
                "--probe-image",
                "brood.local/busybox",
            ])
            .flag("--kubeconfig", self.pki.write_kubeconfig(user)?)
            .flag("--cni-conf-dir", node.cni_conf_dir())
            .flag("--ipam-dir", node.ipam_dir()))
    }

    pub fn node(&self, node_namespace @ (node, _): &(Node, Namespace)) -> Result<Program> {
        let name = node.name();
        let address = node.address().to_string();
        let user = User {
            name: &format!("system:node:{name}"),
            group: Some("system:nodes"),
        };
        let server_credential = self.pki.write_server_certificate(&name, &[&name, &address])?;
        let memory = nix::sys::sysinfo::sysinfo()?.ram_total() / self.network.nodes.len() as u64;
        Ok(self
            .build_program("kubelet", &self.brood_binary, Some(node_namespace))
            .args(["node", "--name", &name, "--address", &address, "--port", "10250"])
            .flag("--kubeconfig", self.pki.write_kubeconfig(user)?)
            .flag("--run-dir", node.run_dir())
            .flag("--tls-cert", server_credential.cert)
            .flag("--tls-key", server_credential.key)
            .flag("--client-ca", &self.pki.ca_file)
            .flag("--resolv-conf", network::resolv_conf_path())
            .flag("--memory", memory.to_string())
            .with_grace_period())
    }
}
