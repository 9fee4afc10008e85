//! Tests of agent workflows: CLI checkpoints, `brood mcp`, and the try-patches example.

use std::{path::PathBuf, process::Command};

use brood_e2e::{manual::repository_root, run_with_input};
use serde_json::{Value, json};

use crate::{
    cli::assert_cli_fails,
    support::{TestCluster, python_tool},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn agent_branches_rolls_back_and_tries_patches() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    std::thread::scope(|scope| {
        scope.spawn(|| check_mcp_with_official_client(&cluster));
        check_checkpoint_tree(&cluster);
        check_try_patches_example(&cluster);
    });
}

fn check_checkpoint_tree(cluster: &TestCluster) {
    let read_note = |vm: &str| cluster.run_cli(&format!("exec {vm} -- cat /note"));
    cluster.run_cli(
        "run trunk --image busybox --memory 256Mi --snapshot-policy never --ttl 1d --idle-timeout 1h",
    );
    assert_cli_fails(cluster, "rollback trunk", "trunk has no checkpoint");
    assert_cli_fails(cluster, "checkpoint tronk", "no set named tronk");
    cluster.run_shell("trunk-0", "echo one >/note");
    assert_eq!(cluster.run_cli("checkpoint trunk first"), "first");
    cluster.run_shell("trunk-0", "echo two >/note");
    let rollback_output = cluster.run_cli("rollback trunk");
    assert_eq!(read_note("trunk"), "one");
    let (_, undo) = rollback_output
        .split_once("to undo: brood rollback trunk ")
        .unwrap();
    let undo_result: Value =
        serde_json::from_str(&cluster.run_cli(&format!("rollback trunk {undo} -o json"))).unwrap();
    assert_eq!(read_note("trunk"), "two");
    cluster.run_cli(&format!(
        "rm --checkpoint {}",
        undo_result["undo"].as_str().unwrap()
    ));

    assert_cli_fails(cluster, "run branch --from first --memory 1Gi", "omit those");
    assert_cli_fails(cluster, "run branch --from last", "no checkpoint named last");
    assert_cli_fails(cluster, "run branch --from first --ttl soon", "such as 90s");
    cluster.run_cli("run branch --from first");
    assert_eq!(read_note("branch"), "one");
    let spec = &cluster.get("cs/branch")["spec"];
    assert_eq!((&spec["idleTimeout"], &spec["ttl"]), (&json!("1h"), &Value::Null));
    assert_cli_fails(cluster, "rollback branch", "a checkpoint of another set");
    let branch_checkpoint = cluster.run_cli("checkpoint branch");

    // Returns the tree prefix, name and role of each row.
    let tree = || {
        let table = cluster.run_cli("ls");
        let end = table.find("STATE").unwrap();
        let row_prefix = |line: &str| String::from_iter(line.chars().take(end));
        Vec::from_iter(
            table
                .lines()
                .skip(1)
                .map(|line| Vec::from_iter(row_prefix(line).split_whitespace()).join(" ")),
        )
    };
    assert_eq!(
        tree(),
        [
            "trunk set",
            "├─ trunk-0 main",
            "└─ first checkpoint",
            "├─ branch set",
            "│ ├─ branch-0 main",
            &format!("│ └─ {branch_checkpoint} checkpoint"),
            &format!("└─ {undo} checkpoint"),
        ]
    );
    let sets: Value = serde_json::from_str(&cluster.run_cli("ls -o json")).unwrap();
    assert_eq!(
        (&sets[0]["fromCheckpoint"], &sets[1]["checkpoints"]),
        (&json!("first"), &json!(["first", undo]))
    );
    assert_eq!(cluster.run_cli("checkpoints trunk").lines().count(), 3);

    cluster.patch_set("trunk", &json!({ "idleTimeout": "1s" }));
    cluster.wait("cs/trunk", "jsonpath={.status.agents[0].phase}=Idle");
    assert!(
        cluster
            .run_cli("ls")
            .lines()
            .any(|line| line.contains("trunk-0") && line.contains(" Idle "))
    );
    cluster.run_cli("rm trunk branch");
    cluster.run_cli(&format!("rm --checkpoint {undo}"));
    assert_eq!(
        tree(),
        ["first checkpoint", &format!("└─ {branch_checkpoint} checkpoint")]
    );
}

fn write_account_kubeconfig(cluster: &TestCluster, account: &str) -> PathBuf {
    let mut config: Value = serde_json::from_str(&cluster.run("config view --raw -o json")).unwrap();
    config["users"][0]["user"] =
        json!({ "token": cluster.run(&format!("-n agents create token {account}")) });
    let path = cluster.path().join(format!("{account}.kubeconfig"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

fn check_mcp_with_official_client(cluster: &TestCluster) {
    cluster.run("create namespace agents");
    cluster.run("-n agents apply -f ../examples/mcp-account.yaml");
    cluster.run("-n agents create role viewer --verb=get,list --resource=pods,cocoonsets");
    cluster.run("-n agents create rolebinding viewer --role=viewer --serviceaccount=agents:default");
    cluster.wait("-n agents serviceaccount/default", "create");
    cluster.run("-n agents run plain --image=never-scheduled");
    cluster.run("-n agents create quota vms --hard=pods=5");
    cluster.wait("-n agents quota/vms", "jsonpath={.status.hard.pods}=5");
    let mut client = python_tool("python");
    client.arg("-").arg(brood_e2e::brood_command().get_program());
    client.args(["mcp", "default"].map(|account| write_account_kubeconfig(cluster, account)));
    run_with_input(&mut client, include_bytes!("mcp_client.py")).unwrap();
}

fn check_try_patches_example(cluster: &TestCluster) {
    let programs = PathBuf::from(brood_e2e::brood_command().get_program()).with_file_name("");
    let mut script = Command::new(repository_root().join("examples/try-patches/run.sh"));
    script.env(
        "PATH",
        format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()),
    );
    let report = run_with_input(script.env("KUBECONFIG", cluster.path().join("kubeconfig")), b"").unwrap();
    let lines_ending_with = |suffix| Vec::from_iter(report.lines().filter(|line| line.ends_with(suffix)));
    assert!(report.contains("FAILED (failures=1)"), "{report}");
    assert_eq!(lines_ending_with(".diff fails").len(), 7, "{report}");
    assert_eq!(
        lines_ending_with(".diff passes"),
        ["agenda-5: 5-take-the-later-end.diff passes"]
    );

    cluster.run_cli(
        report
            .lines()
            .find_map(|line| line.split_once("with: brood "))
            .unwrap()
            .1,
    );
    assert!(
        cluster
            .run_shell("next-0", "cat /repository/agenda.py")
            .contains("max(spans[-1][1], end)")
    );
}
