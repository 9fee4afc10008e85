//! Checks `brood node join` on a host that runs systemd.

use std::{path::Path, process::Command};

use brood_cluster::Home;
use brood_e2e::{Kubelet, REGISTRY, run_with_input};
use serde_json::{Value, json};

use super::{Installation, assert_rejected, run_with_args};
use crate::support::build_set;

/// Joins the worker's host as a VM node, and runs the set `near` on it.
pub(super) fn check_node_join(installation: &Installation, worker: &Kubelet, directory: &Path) {
    let cluster = &installation.cluster;
    let home_dir = directory.join("100% $HOME");
    std::fs::create_dir_all(home_dir.join("assets")).unwrap();
    run_with_input(
        Command::new("cp").arg("-a").args([
            Home::from_env().assets_dir().join("kernel"),
            home_dir.join("assets"),
        ]),
        b"",
    )
    .unwrap();
    let join = |line: &str, token: &str| {
        let mut command = worker.command(installation.program.to_str().unwrap()).unwrap();
        // An upgrade must work without repeating any setting of the first join.
        command
            .env_remove("BROOD_HOME")
            .envs((!token.is_empty()).then_some(("BROOD_HOME", &home_dir)));
        run_with_input(
            command.args(["node", "join"]).args(line.split_whitespace()),
            token.as_bytes(),
        )
    };
    let systemctl = |line| run_with_args(worker.command("systemctl").unwrap(), line).unwrap();
    let processes = || {
        [
            "show --value -p MainPID brood-supervisor",
            "show --value -p MainPID brood-node",
        ]
        .map(systemctl)
    };

    assert_rejected(join("", ""), "brood node token");
    let token = cluster.create_bootstrap_kubeconfig().unwrap();
    let mut invalid_token: Value = serde_json::from_str(&token).unwrap();
    invalid_token["users"][0]["user"]["token"] = "abcdef.0123456789abcdef".into();
    assert_rejected(join("-", &invalid_token.to_string()), "the token is invalid");
    assert_rejected(
        join("- --cni-conf-dir /absent", &token),
        "has no CNI configuration",
    );

    let output_text = join(
        &format!("- --pool near --memory 2Gi --local-registry {REGISTRY}"),
        &token,
    )
    .unwrap();
    assert_eq!(output_text, "The node worker-1-vms is registered");
    assert_eq!(
        cluster.get("node/worker-1-vms")["status"]["addresses"][0]["address"],
        "10.87.0.111"
    );
    assert!(systemctl("show -p Wants multi-user.target").contains("brood-node.service"));
    let mut joined_set = build_set("near", &json!({}));
    joined_set["spec"]["nodePool"] = "near".into();
    cluster.apply(&joined_set);

    let before = processes();
    join("", "").unwrap();
    assert_eq!(processes(), before);
    cluster.wait_for_set_ready("near");
    for line in ["--name other", "--data-dir /other"] {
        assert_rejected(join(line, ""), "kubectl drain worker-1-vms");
    }
    join("--memory 3Gi", "").unwrap();
    let after = processes();
    assert_eq!(after[0], before[0], "{before:?} {after:?}");
    assert_ne!(after[1], before[1], "{before:?} {after:?}");
    let node = cluster.get("node/worker-1-vms");
    assert_eq!(
        [
            &node["status"]["capacity"]["memory"],
            &node["metadata"]["labels"]["cocoonstack.io/pool"]
        ],
        ["3Gi", "near"]
    );
    assert_eq!(
        (
            cluster.get_pod_node("near-0"),
            cluster.run_shell("near-0", "echo hello")
        ),
        ("worker-1-vms".into(), "hello".into())
    );
}
