//! Tests of the command line.

use std::process::Command;

use brood_e2e::{create_scratch_dir, run_with_input};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    support::{TestCluster, builtin_image_dir},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[track_caller]
pub fn assert_cli_fails(cluster: &TestCluster, line: &str, expected_message: &str) {
    let failure = cluster.try_cli(line).unwrap_err().to_string();
    assert!(failure.contains("exit status: 1"), "{failure}");
    assert!(failure.contains(expected_message), "{failure}");
}

#[test]
fn set_is_run_forked_hibernated_woken_and_removed() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(2);
    cluster.run("create namespace team");
    cluster.wait("-n team serviceaccount/default", "create");
    assert_eq!(
        cluster.run_cli("-n team run pal --image busybox --memory 256Mi --context brood"),
        "pal is running"
    );
    assert_cli_fails(
        &cluster,
        "fork pal",
        "the namespace default has no set or pod named pal",
    );
    assert_cli_fails(
        &cluster,
        "ls --context broody",
        r#"no context "broody"; its contexts are ["brood"]"#,
    );
    cluster.run("config set-context brood --namespace team");
    let checksum = cluster.start_worker("pal-0");
    assert_eq!(cluster.run_cli("fork pal --count 2"), "pal-1\npal-2");
    let fork: Value = serde_json::from_str(&cluster.run_cli("fork pal-0 -o json")).unwrap();
    assert_eq!(
        (&fork[0]["podName"], &fork[0]["forkedFrom"]),
        (&"pal-3".into(), &"vk-team-pal-0".into())
    );
    assert_cli_fails(&cluster, "fork pal-1", "only a set's main agent");
    assert_cli_fails(&cluster, "rm pal-1", "would recreate it");

    assert_eq!(cluster.run_cli("hibernate pal-2"), "pal-2 is hibernated");
    let table = cluster.run_cli("ls");
    let row = |index| Vec::from_iter(table.lines().nth(index).unwrap().split_whitespace()).join(" ");
    assert_eq!(
        row(2),
        format!(
            "└─ pal-0 main Ready {} {} 256Mi busybox",
            cluster.get_pod_ip("pal-0"),
            cluster.get_pod_node("pal-0")
        )
    );
    assert!(row(4).starts_with("├─ pal-2 sub-agent Hibernated"), "{table}");
    let tree: Value = serde_json::from_str(&cluster.run_cli("ls -A -n default -o json")).unwrap();
    assert_eq!(tree[0]["children"][0]["children"][2]["name"], "pal-3");

    cluster.run_cli("hibernate pal");
    assert_cli_fails(&cluster, "exec pal -- true", "hibernated");
    assert_cli_fails(&cluster, "fork pal", "brood wake pal");
    assert_cli_fails(&cluster, "wake pal-1", "`suspend` of the CocoonSet pal");
    cluster.run_cli("wake pal");
    assert_eq!(cluster.query_pod_worker("pal-2", "check"), checksum);

    // The input exceeds all intermediate buffers, so both directions must make progress concurrently.
    let input = "0123456789abcde\n".repeat(2 << 20) + "end";
    assert!(
        run_with_input(
            &mut cluster.cli_command(&["exec", "-i", "pal-1", "cat"]),
            input.as_bytes()
        )
        .unwrap()
            == input
    );
    let exit_output = cluster
        .cli_command(&["exec", "pal", "--", "sh", "-c", "echo oops >&2; exit 42"])
        .output()
        .unwrap();
    assert_eq!(
        (exit_output.status.code(), &exit_output.stderr[..]),
        (Some(42), &b"oops\n"[..])
    );
    let mut console = Command::new("script");
    console
        .args(["-qec", "stty rows 33; exec \"$BROOD\" console pal", "/dev/null"])
        .env("BROOD", brood_e2e::brood_command().get_program());
    let mut console = crate::support::InteractiveProcess::start({
        console.env("KUBECONFIG", cluster.path().join("kubeconfig"));
        console
    });
    console.send_line("while sleep 0.1; do echo $(hostname) $(stty size); done");
    assert!(console.read_until("pal-0 33"));

    assert!(
        cluster
            .run_cli("rm pal")
            .ends_with("saved as vk-team-pal-3:latest")
    );
    assert_eq!(cluster.run("get cs,ch,pods -o name"), "");
    assert_cli_fails(
        &cluster,
        "run bad --image team/absent",
        "brood.local/team/absent is not in the registry",
    );
    cluster.run_cli("rm bad");
    assert_cli_fails(
        &cluster,
        "run vast --image busybox --memory 900Gi --timeout 1s",
        "is not done after",
    );
    cluster.wait_for_event("vast-0", "FailedScheduling", "Insufficient memory");
    assert_cli_fails(&cluster, "wake vast --timeout 3s", "Insufficient memory");
    assert_cli_fails(
        &cluster,
        "run odd --image busybox --memory 1GB",
        "memory: \"1GB\" is not a size",
    );
    assert!(cluster.run_cli("completion bash").contains("hibernate"));
    crate::manual::check_documented_manifests(&cluster);
}

#[test]
fn images_are_imported_and_only_public_snapshots_cross_namespaces() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(1);
    let directory = create_scratch_dir().unwrap();
    let archive = directory.path().join("image.tar");
    run_with_input(
        Command::new("tar")
            .arg("-cf")
            .arg(&archive)
            .arg(".")
            .current_dir(builtin_image_dir("busybox")),
        b"",
    )
    .unwrap();
    cluster.push_layout(&archive, "base:1").unwrap();
    cluster
        .run_brood(&["image", "import", "brood.local/base:1", "base:2"])
        .unwrap();
    let list_images = || {
        Vec::from_iter(
            cluster
                .run_brood(&["image", "list"])
                .unwrap()
                .lines()
                .skip(1)
                .map(|line| line.split(' ').next().unwrap().replace("brood.local/", "")),
        )
    };
    assert_eq!(
        list_images(),
        [
            "base:1",
            "base:2",
            "busybox:latest",
            "debian:latest",
            "debian-disk:latest",
            "debian-systemd:latest"
        ]
    );
    let get_error = |arguments: &[&str]| cluster.run_brood(arguments).unwrap_err().to_string();
    assert!(
        get_error(&[
            "image",
            "import",
            &cluster.path().join("kubeconfig").to_string_lossy(),
            "x"
        ])
        .contains("neither a disk")
    );
    assert!(get_error(&["image", "import", "./absent.qcow2", "x"]).contains("neither a file"));

    cluster.run_cli("run maker --image base:1 --memory 256Mi");
    assert!(get_error(&["image", "remove", "base:1"]).contains("--all-tags"));
    cluster
        .run_brood(&["image", "remove", "base:1", "--all-tags"])
        .unwrap();
    let checksum = cluster.start_worker("maker-0");
    assert_eq!(
        cluster.run_cli("snapshot save maker gold"),
        "maker is saved as gold"
    );
    assert!(
        cluster
            .run_cli("snapshot list")
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("gold ")
    );
    let push = |extra_args: &[&str]| {
        run_with_input(
            cluster
                .cli_command(&["snapshot", "push", "gold"])
                .args(extra_args)
                .arg("--dir")
                .arg(cluster.path()),
            b"",
        )
        .unwrap()
    };
    push(&["gold/private"]);
    push(&["gold/public:v1", "--public"]);
    cluster.run_cli("snapshot remove gold");
    assert_eq!(cluster.run("get vmsnap -o name"), "");
    assert_eq!(list_images()[4..], ["gold/private:latest", "gold/public:v1"]);

    cluster.run_cli("run own --image gold/private --memory 256Mi");
    assert_eq!(cluster.query_pod_worker("own-0", "check"), checksum);
    cluster.run("create namespace other");
    cluster.wait("-n other serviceaccount/default", "create");
    cluster.run("config set-context brood --namespace other");
    assert_cli_fails(
        &cluster,
        "run thief --image gold/private --memory 256Mi",
        "cannot be decrypted with this namespace's key",
    );
    cluster.run_cli("run guest --image gold/public:v1 --memory 256Mi");
    assert_eq!(
        (
            cluster.query_pod_worker("guest-0", "check"),
            cluster.query_pod_worker("guest-0", "ping")
        ),
        (checksum, "guest-0".into())
    );
    assert_cli_fails(
        &cluster,
        "run larger --image gold/public:v1",
        "boot its disk with `mode: run`",
    );
    cluster.run_cli("run booted --image gold/public:v1 --mode run");
    assert_eq!(
        cluster.run_shell("booted-0", "test -s /worker && ! pidof worker && echo disk"),
        "disk"
    );
}

#[test]
fn fork_waits_for_the_cleanup_of_a_failed_fork() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.run_cli("run retry --image busybox --memory 256Mi");
    let operator = cluster.find_component(&["brood operator"]).unwrap();
    operator.send_signal(Signal::SIGSTOP).unwrap();
    cluster.run("annotate cs/retry brood.dev/aborted-fork.v1={}");

    assert_cli_fails(&cluster, "fork retry --timeout 2s", "sub-agents of a failed fork");
    assert_eq!(cluster.get("cs/retry")["spec"]["agent"]["replicas"], 0);
    operator.send_signal(Signal::SIGCONT).unwrap();
    assert_eq!(cluster.run_cli("fork retry"), "retry-1");
}
