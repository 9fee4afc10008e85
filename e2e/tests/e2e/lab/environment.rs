//! The lab test environment: a cluster with a real kubelet, a simulated machine, and a configuration for
//! both.

use std::process::Command;

use brood_e2e::{
    API_SERVER, Kubelet,
    lab::{ARGO_MANIFEST, TEKTON_MANIFESTS, corpus_path, images},
    run_with_input, start_kubelets,
};
use serde_json::{Value, json};

use super::user::{CommandResult, SECRET, User, with_changes};
use crate::support::TestCluster;

pub const NODE: &str = "10.87.0.111";
pub const FAKE_IMAGE: &str = "127.0.0.1:5000/stand-in:1";
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The fields are in drop order.
pub struct LabEnv {
    pub worker: Kubelet,
    pub cluster: TestCluster,
    pub user: User,
    pub config: Value,
}

fn build_config() -> Value {
    // Without a corpus, small fixtures with the same edge cases are used.
    let manifest = |corpus_file, fixture: &str| {
        corpus_path(corpus_file).unwrap_or(format!("{ROOT}/e2e/fixtures/lab/{fixture}").into())
    };
    let rewrites = |sources: &[String]| {
        Vec::from_iter(sources.iter().map(|source| json!({ "source": source, "pullImage": "public.example/stand-in:1", "target": FAKE_IMAGE })))
    };
    let tekton = ["controller", "entrypoint", "webhook", "events", "resolvers"]
        .map(|name| format!("ko://github.com/tektoncd/pipeline/cmd/{name}"));
    let argo = [
        "quay.io/argoproj/argocd:v3.5.1",
        "ghcr.io/dexidp/dex:v2.45.0",
        "public.ecr.aws/docker/library/redis:8.2.3-alpine",
    ]
    .map(String::from);
    json!({
        "nodes": { "lab": {
            "route": "lab",
            "registry": { "image": "brood.local/registry:1" },
            "egressProxy": { "hostProxyConfigRef": "proxy.yaml#host", "benchmarkUrls": [format!("http://{NODE}:8000/data")] },
        } },
        "targets": [{
            "node": "lab",
            "lane": "dev",
            "source": { "repository": format!("root@{NODE}:/var/lib/git/agents.git") },
            "gitMirror": { "githubTransport": {
                "privateKeySourceRef": "secrets.env", "privateKeySourceKey": "KEY", "privateKeySourceEncoding": "base64",
                "knownHostsSourceRef": "known_hosts",
            } },
            "tekton": {
                "install": {
                    "manifests": [{ "name": "pipeline", "url": manifest(TEKTON_MANIFESTS, "tekton.yaml") }],
                    "imageRewrites": rewrites(&tekton),
                    "readinessTimeoutSeconds": 120,
                    "runtimeProxy": { "enabled": true, "hostNetwork": true, "deployments": ["tekton-pipelines-controller"] },
                },
                "toolsImage": {
                    "dockerfileInline": { "lines": ["ARG TAG", "FROM tools:$TAG", "RUN git --version"] },
                    "buildArgs": { "TAG": 1 },
                    "publicBaseImages": ["docker.io/library/tools:1"],
                },
            },
            "argo": { "namespace": "delivery", "install": {
                "manifestUrl": manifest(ARGO_MANIFEST, "argo.yaml"),
                "imagePullPolicy": "IfNotPresent",
                "readinessTimeoutSeconds": 120,
                "imageRewrites": rewrites(&argo),
                "preloadImages": [argo[0]],
                "expectedDeployments": ["argocd-notifications-controller"],
            } },
        }],
    })
}

impl LabEnv {
    pub fn start() -> Self {
        let (cluster, worker, images) = std::thread::scope(|scope| {
            let images = scope.spawn(images::build_images);
            let cluster = TestCluster::up(1);
            let worker = start_kubelets(&cluster, 1).unwrap().remove(0);
            (cluster, worker, images.join().unwrap().unwrap())
        });
        let env = Self {
            user: User::new(&cluster),
            worker,
            cluster,
            config: build_config(),
        };
        let Self { cluster, user, .. } = &env;
        cluster
            .push_tree(&images.join("pause"), "/pause", "pause")
            .unwrap();
        cluster
            .push_layout(&images.join("tools.oci"), "library/tools:1")
            .unwrap();
        cluster
            .push_layout(&images.join("registry.oci"), "registry:1")
            .unwrap();
        cluster
            .push_layout(&images.join("stand-in.oci"), "stand-in:1")
            .unwrap();
        cluster
            .push_layout(&images.join("base.oci"), "library/busybox:1")
            .unwrap();
        // This adds host ports and persistent volumes, which k3s provides by default.
        let cni_config_path = "/etc/cni/net.d/10-brood.conflist";
        let mut network: Value =
            serde_json::from_str(&env.run_on_worker(&["cat", cni_config_path], "")).unwrap();
        network["plugins"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "type": "portmap", "capabilities": { "portMappings": true } }));
        env.run_on_worker(&["tee", cni_config_path], &network.to_string());
        for name in ["one", "two"] {
            let volume = json!({ "capacity": { "storage": "50Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": format!("/var/lib/volume-{name}") } });
            cluster.apply(&json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": volume }));
        }

        let mut kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(cluster.path().join("kubeconfig")).unwrap()).unwrap();
        kubeconfig["clusters"][0]["cluster"]["server"] = API_SERVER.into();
        user.write("k3s.yaml", kubeconfig.to_string());
        let tls = rcgen::generate_simple_self_signed([NODE.to_owned()]).unwrap();
        user.write("ca.pem", tls.cert.pem());
        user.write("tls.pem", tls.cert.pem() + &tls.signing_key.serialize_pem());
        user.write(
            "proxy.yaml",
            format!("host:\n  proxyUrl: http://lab:{SECRET}@127.0.0.1:3128\n"),
        );
        user.write("www/data", [0; 100_000]);
        user.add_host("root", NODE);
        run_with_input(
            Command::new("cp")
                .arg("-R")
                .arg(format!("{ROOT}/examples/lab/repository"))
                .arg(user.home()),
            b"",
        )
        .unwrap();
        user.run_shell(&format!(
            "printf 'KEY=%s\\r\\nTOKEN={SECRET}\\r\\n' $(base64 -w0 deploy) >secrets.env"
        ));

        let mounts = [
            ("user", "/user"),
            ("docker", "/opt/docker"),
            ("state", "/var/lib"),
        ]
        .map(|(name, path)| json!({ "name": name, "mountPath": path }));
        let container = json!({
            "name": "machine",
            "image": "brood.local/library/tools:1",
            "command": ["sh", "-c", include_str!("machine.sh")],
            "env": [{ "name": "SECRET", "value": SECRET }],
            "securityContext": { "privileged": true },
            "readinessProbe": { "tcpSocket": { "port": 22 }, "periodSeconds": 1 },
            "volumeMounts": mounts,
        });
        let volumes = json!([
            { "name": "user", "hostPath": { "path": user.home() } },
            { "name": "docker", "hostPath": { "path": images.join("docker") } },
            { "name": "state", "emptyDir": {} },
        ]);
        let spec = json!({ "hostNetwork": true, "containers": [container], "volumes": volumes });
        cluster.apply(
            &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "machine" }, "spec": spec }),
        );
        cluster.wait("pod/machine", "condition=Ready");
        env
    }

    #[track_caller]
    pub fn run_on_worker(&self, args: &[&str], input: &str) -> String {
        run_with_input(
            self.worker
                .command(args[0])
                .unwrap()
                .args(&args[1..])
                .env("NO_PROXY", "*")
                .env("no_proxy", "*"),
            input.as_bytes(),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn run_on_machine(&self, script: &str) -> String {
        self.cluster
            .run_shell("machine", &format!("set -e; cd /root/work; {script}"))
    }

    #[track_caller]
    pub fn run_lab(&self, line: &str, code: i32) -> CommandResult {
        self.user.run_lab(&self.config, line, code)
    }

    /// Runs `brood lab` with `changes` applied to the configuration by [`with_changes`].
    #[track_caller]
    pub fn run_lab_with(&self, changes: &Value, line: &str, code: i32) -> CommandResult {
        self.user
            .run_lab(&with_changes(&self.config, changes), line, code)
    }
}

impl Drop for LabEnv {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in ["get pods -A", "logs machine --tail=5"] {
                eprintln!(
                    "{}",
                    self.cluster
                        .kubectl(&Vec::from_iter(line.split(' ')))
                        .unwrap_or_default()
                );
            }
        }
    }
}
