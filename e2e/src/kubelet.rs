//! A real kubelet with containerd.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use brood_cluster::Home;
use fs_err as fs;
use serde_json::json;
use tempfile::TempDir;

use crate::{Cluster, Process, REGISTRY, create_scratch_dir, run_with_input, worker};

pub struct Kubelet {
    pub name: String,
    process: Child,
    directory: TempDir,
    /// The name of the kubelet's serving certificate signing request.
    csr_name: String,
    systemd: Option<Child>,
}

/// The network namespace that a kubelet runs in.
pub(crate) enum NetworkMode {
    /// The kubelet shares the namespace, CNI and kube-proxy of the cluster's first VM node.
    FirstNode,
    /// The kubelet has its own namespace on the cluster's bridge, which the `ip` batch in `ip_commands`
    /// configures.
    Dedicated { ip_commands: String, cni_config: String },
}

impl Kubelet {
    pub const NAME: &str = "host-1";

    /// Starts a kubelet on the first VM node's host and joins it with a bootstrap token. Its serving
    /// certificate is not approved yet.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        push_sandbox_image(cluster)?;
        let mut kubelet = Self::spawn(cluster, Self::NAME, "10.87.0.11", &NetworkMode::FirstNode)?;
        kubelet.wait_until_joined(cluster).map(|()| kubelet)
    }

    pub(crate) fn spawn(cluster: &Cluster, name: &str, address: &str, host: &NetworkMode) -> Result<Self> {
        let directory = create_scratch_dir()?;
        let path = |name: &str| directory.path().join(name);
        fs::create_dir(path("bin"))?;
        for program in [
            "kubelet",
            "containerd",
            "containerd-shim-runc-v2",
            "runc",
            "kube-proxy",
        ] {
            let source =
                brood_cluster::ensure_program(&Home::from_env(), program, &|step| eprintln!("{step}"))?;
            let source = fs::canonicalize(source)?;
            let link_path = path("bin").join(program);
            // Hard links let several kubelets share the binaries' page cache.
            fs::hard_link(&source, &link_path).or_else(|_| fs::copy(&source, &link_path).map(drop))?;
        }
        let plugins = brood_cluster::cni_bin_dirs()
            .into_iter()
            .find(|directory| directory.join("bridge").exists());
        let plugins = plugins.context("there are no CNI plugins")?;
        let (network_owner, runtime) = match host {
            NetworkMode::FirstNode => (
                cluster.find_component(&["supervisor run", "node-1"])?,
                render_containerd_config(&plugins, "/run/brood/cluster/node-1-cni"),
            ),
            NetworkMode::Dedicated {
                ip_commands,
                cni_config,
            } => {
                fs::write(path("links"), ip_commands)?;
                fs::write(path("10-brood.conflist"), cni_config)?;
                (
                    cluster.init_process()?,
                    render_containerd_config("/opt/cni/bin".as_ref(), "/etc/cni/net.d"),
                )
            }
        };
        fs::write(path("containerd.toml"), runtime)?;
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "port": 10260, "healthzPort": 0, "serverTLSBootstrap": true,
            "authentication": { "x509": { "clientCAFile": cluster.path().join("keys/ca.crt") } },
            "cgroupDriver": "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "oomScoreAdj": 0,
            "failSwapOn": false, "makeIPTablesUtilChains": false, "resolvConf": "",
            "evictionHard": { "memory.available": "1Mi" }, "imageGCHighThresholdPercent": 100,
            "volumePluginDir": "/var/lib/plugins",
        });
        fs::write(path("kubelet.json"), config.to_string())?;
        fs::write(path("bootstrap"), cluster.create_bootstrap_kubeconfig()?)?;
        fs::write(path("kubelet.sh"), include_str!("kubelet.sh"))?;

        let log = fs::File::create(cluster.path().join(format!("logs/{name}.log")))?.into_file();
        let process = Command::new("sh")
            .args(["kubelet.sh", &network_owner.0.to_string(), name, address])
            .arg(plugins)
            .env_clear()
            .env(
                "PATH",
                format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", path("bin").display()),
            )
            .current_dir(directory.path())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        Ok(Self {
            name: name.into(),
            process,
            directory,
            csr_name: String::new(),
            systemd: None,
        })
    }

    /// Waits until the Node is ready and has requested its serving certificate.
    pub(crate) fn wait_until_joined(&mut self, cluster: &Cluster) -> Result<()> {
        for condition in ["--for=create", "--for=condition=Ready"] {
            cluster.kubectl(&["wait", &format!("node/{}", self.name), condition, "--timeout=90s"])?;
        }
        let mut watch = cluster
            .kubectl_command(&["get", "csr", "--watch", "--no-headers", "--request-timeout=90s"])
            .stdout(Stdio::piped())
            .spawn()?;
        let mut rows = BufReader::new(watch.stdout.take().context("kubectl has no stdout pipe")?)
            .lines()
            .map_while(Result::ok);
        let row = rows.find(|row| row.contains(&format!("system:node:{} ", self.name)));
        watch.kill().and_then(|()| watch.wait())?;
        self.csr_name = row
            .context("the kubelet did not request a serving certificate")?
            .split(' ')
            .take(1)
            .collect();
        Ok(())
    }

    /// Approves the serving certificate, which Kubernetes does not do automatically.
    pub fn approve_csr(&self, cluster: &Cluster) -> Result<()> {
        cluster
            .kubectl(&["certificate", "approve", &self.csr_name])
            .map(drop)
    }

    /// Returns a command that runs `program` in this node's namespaces.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command.args([
            "--target",
            &self.init_pid()?,
            "--mount",
            "--net",
            "--pid",
            "--uts",
            program,
        ]);
        Ok(command)
    }

    /// Starts systemd, with a private `/usr/local/bin`, on a node from
    /// [`start_kubelets`](crate::start_kubelets). It exits with the node.
    pub fn start_systemd(&mut self, cluster: &Cluster) -> Result<()> {
        fs::write(
            self.directory.path().join("systemd.sh"),
            include_str!("kubelet-systemd.sh"),
        )?;
        let log = fs::File::create(cluster.path().join("logs/systemd-init.log"))?.into_file();
        let mut manager = Command::new("sh")
            .args(["systemd.sh", &self.init_pid()?, &self.name])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(self.directory.path())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()?;
        let mut lines = BufReader::new(manager.stdout.take().context("systemd has no stdout pipe")?).lines();
        self.systemd = Some(manager);
        Ok(lines.next().context("systemd has not started")?.map(drop)?)
    }

    fn init_pid(&self) -> Result<String> {
        Ok(Process(self.process.id().cast_signed())
            .children()
            .pop()
            .context("the node's init process has exited")?
            .0
            .to_string())
    }
}

/// Pushes the worker as the pod sandbox image, which only needs a program that never exits.
pub(crate) fn push_sandbox_image(cluster: &Cluster) -> Result<()> {
    let root = create_scratch_dir()?;
    fs::write(root.path().join("pause"), worker::NATIVE.program)?;
    run_with_input(Command::new("chmod").args(["-R", "755"]).arg(root.path()), b"")?;
    cluster.push_tree(root.path(), "/pause", "pause")
}

fn render_containerd_config(plugins: &Path, cni_conf_dir: &str) -> String {
    let plugins = plugins.display();
    format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "brood.local/pause:latest"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "{cni_conf_dir}" }}
        registry.mirrors."brood.local".endpoint = ["{REGISTRY}"]"#
    )
}

impl Drop for Kubelet {
    /// Killing the init process of the PID namespace also kills the containers.
    fn drop(&mut self) {
        Process(self.process.id().cast_signed())
            .children()
            .into_iter()
            .for_each(|init| drop(init.kill()));
        let _ = self.process.wait();
        let _ = self.systemd.as_mut().map(Child::wait);
        for cgroup in fs::read_to_string(self.directory.path().join("cgroups"))
            .unwrap_or_default()
            .lines()
        {
            let _ = Command::new("find")
                .args([cgroup, "-depth", "-type", "d", "-delete"])
                .status();
        }
    }
}
