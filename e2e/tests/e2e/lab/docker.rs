//! Checks of the host-docker registry and of a tools image built from a Compose file, with a real Docker
//! daemon.

use std::{io::BufRead, process::Stdio};

use serde_json::json;

use super::{
    environment::LabEnv,
    user::{SECRET, with_changes},
};
use crate::support::wait_until;

const START_DOCKERD_SCRIPT: &str = "echo '{\"iptables\": false, \"storage-driver\": \"vfs\", \"bip\": \"10.251.0.1/24\", \"oom-score-adjust\": 0, \
    \"insecure-registries\": [\"10.87.0.1:5000\"]}' >/tmp/docker.json; setsid dockerd --config-file /tmp/docker.json >/tmp/docker.log 2>&1 &";

pub fn check_docker_builds(env: &LabEnv) {
    let user = &env.user;
    let config = json!({
        "imagePolicy": { "forbidPrivateOrNodeLocalImagesAsInputs": false },
        "nodes": { "docker": {
            "route": "lab",
            "registry": { "mode": "host-docker", "endpoint": "127.0.0.1:5001" },
            "k3s": { "install": {
                "enabled": false,
                "state": { "dir": "/var/lib/other" },
                "localRegistry": { "image": "10.87.0.1:5000/registry:1", "canonicalImage": "registry:stand-in" },
            } },
        } },
        "targets": [{
            "node": "docker",
            "lane": "side",
            "source": env.config["targets"][0]["source"],
            "gitMirror": { "githubTransport": { "privateKeySourceRef": "tools/key", "knownHostsSourceRef": "known_hosts" } },
            "tekton": { "toolsImage": { "sourceKind": "docker-compose", "context": "tools", "buildMode": "docker", "buildNetwork": "none" } },
        }],
    });
    user.write("tools/key", user.read("deploy"));
    user.write(
        "tools/compose.yaml",
        "services:\n  db: {image: none}\n  tools:\n    build: {context: ., args: [WORD=it's $$(here)]}\n",
    );
    let dockerfile = "FROM 10.87.0.1:5000/library/busybox:1\nARG WORD\nCOPY . /context\nRUN echo \"$WORD\"; ls /context; echo waiting; sleep 3\n";
    user.write("tools/Dockerfile", dockerfile);
    let policy = with_changes(&config, &json!({ "imagePolicy": {} }));
    user.run_lab(&policy, "tools-image build --confirm", 1)
        .assert_contains(&["imagePolicy forbids 10.87.0.1:5000/library/busybox:1"]);

    user.run_lab(&config, "infra plan", 1)
        .assert_contains(&["Docker is not responding on lab"]);
    env.run_on_machine(START_DOCKERD_SCRIPT);
    wait_until("Docker responds", || {
        env.run_on_machine("docker version >/dev/null 2>&1 && echo yes || true") == "yes"
    });
    // The command fails at the mirror, because its image is not built yet.
    let applied = user.run_lab(
        &with_changes(
            &config,
            &json!({ "targets/0/gitMirror/cacheHostPath": "/var/lib/side" }),
        ),
        "infra apply --confirm",
        1,
    );
    applied.assert_contains(&[
        "created   container brood-lab-registry",
        "failed    Deployment side-git/git-read",
        "tools-image build",
    ]);
    env.cluster.run("delete deployment git-read -n side-git");

    // The job survives when the command is killed.
    user.run_lab(&config, "tools-image status", 3)
        .assert_contains(&["it is not in the registry"]);
    let mut build = user
        .lab_command(&config, "tools-image build --confirm")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(
        std::io::BufReader::new(build.stderr.take().unwrap())
            .lines()
            .any(|line| line.unwrap().trim() == "waiting")
    );
    let connections = brood_e2e::Process(build.id().cast_signed()).children();
    build.kill().and_then(|()| build.wait()).unwrap();
    connections.into_iter().for_each(|ssh| drop(ssh.kill()));
    assert_eq!(
        user.run_lab(&config, "tools-image build --confirm -o json", 0)
            .changes(),
        [""; 0]
    );
    let log = user.run_lab(&config, "tools-image logs", 0);
    assert!(
        !log.assert_contains(&["it's $(here)\nDockerfile\ncompose.yaml\nwaiting"])
            .text
            .contains(SECRET)
    );
    user.run_lab(&config, "tools-image status", 0)
        .assert_contains(&["sha256:"]);

    user.write("tools/Dockerfile", dockerfile.replace("sleep 3", "exit 7"));
    user.run_lab(&config, "tools-image build --dry-run", 0)
        .assert_contains(&["not built from this source", "+RUN echo"]);
    user.run_lab(&config, "tools-image build --confirm", 1)
        .assert_contains(&["non-zero code: 7", "the build has failed"]);
    env.run_on_machine("docker stop -t 0 brood-lab-registry");
    user.run_lab(&config, "infra status", 3)
        .assert_contains(&["container brood-lab-registry: it was stopped"]);
}
