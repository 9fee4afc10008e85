//! Tests of a node's metrics, other API clients, and recovery from component failures.

use std::time::{Duration, Instant};

use brood_e2e::run_with_input;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    support::{InteractiveProcess, TestCluster, build_pod, build_set, python_tool, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn node_reports_capacity_and_vm_usage() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.start_set_with_worker("busy");
    cluster.scale("busy", 1);
    cluster.suspend("busy");
    cluster.wake("busy");
    cluster.query_pod_worker("busy-0", "check");
    let read = |path: &str| cluster.run(&format!("get --raw /api/v1/nodes/node-1/proxy/{path}"));

    let summary: Value = serde_json::from_str(&read("stats/summary")).unwrap();
    let main = summary["pods"]
        .as_array()
        .unwrap()
        .iter()
        .find(|pod| pod["podRef"]["name"] == "busy-0")
        .unwrap();
    let number = |value: &Value| value.as_u64().unwrap();
    assert!(
        (16 << 20..400 << 20).contains(&number(&main["containers"][0]["memory"]["workingSetBytes"])),
        "{main}"
    );
    assert!(number(&main["cpu"]["usageCoreNanoSeconds"]) > 0, "{main}");
    assert!(number(&main["network"]["rxBytes"]) > 0, "{main}");
    assert!(
        number(&summary["node"]["fs"]["availableBytes"]) < number(&summary["node"]["fs"]["capacityBytes"])
    );

    let resources = read("metrics/resource");
    for prefix in [
        "node_cpu_usage_seconds_total ",
        r#"container_memory_working_set_bytes{container="agent",namespace="default",pod="busy-1"} "#,
    ] {
        assert_eq!(
            resources
                .lines()
                .find(|line| line.starts_with(prefix))
                .unwrap()
                .split(' ')
                .count(),
            3,
            "{resources}"
        );
    }
    let metrics = read("metrics");
    for (operation, count) in [
        ("clone", 1),
        ("fork", 1),
        ("snapshot", 1),
        ("hibernate", 2),
        ("wake", 2),
    ] {
        let line =
            format!("brood_vm_operation_duration_seconds_count{{operation=\"{operation}\"}} {count}\n");
        assert!(metrics.contains(&line), "{line} is not in {metrics}");
    }

    let cpu_count = std::thread::available_parallelism().unwrap().get();
    assert_eq!(
        cluster.run("get node/node-1 -o jsonpath={.status.allocatable.cpu}"),
        (cpu_count * 10).to_string()
    );
    for condition in ["MemoryPressure=False", "DiskPressure=False", "brood.dev/Cgroups"] {
        cluster.wait("node/node-1", &format!("condition={condition}"));
    }
}

#[test]
fn python_client_execs_and_forwards_ports() {
    const CLIENT: &str = r#"
import sys
from kubernetes import client, config, stream
config.load_kube_config(sys.argv[1])
api = client.CoreV1Api()
data = bytes(range(256)) * 400
command = ["sh", "-c", f"head -c {len(data)}; echo complaint >&2; exit 5"]
run = stream.stream(api.connect_get_namespaced_pod_exec, "echo", "default", command=command,
    stdin=True, stdout=True, stderr=True, binary=True, _preload_content=False)
run.write_stdin(data)
run.run_forever(60)
print(run.read_stdout() == data, run.read_stderr(), run.returncode)
socket = stream.portforward(api.connect_get_namespaced_pod_portforward, "echo", "default", ports="9000").socket(9000)
socket.sendall(b"\x00\xff")
print(socket.recv(9), api.read_namespaced_pod_log("echo", "default", _preload_content=False).data)
"#;
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let probe = json!({ "readinessProbe": { "tcpSocket": { "port": 9000 }, "periodSeconds": 1 } });
    cluster.apply(&build_pod(
        "echo",
        "echo up; exec nc -ll -p 9000 -e cat",
        &probe,
        &json!({}),
    ));
    cluster.wait("pod/echo", "condition=Ready");
    let printed = run_with_input(
        python_tool("python")
            .args(["-c", CLIENT])
            .arg(cluster.path().join("kubeconfig")),
        b"",
    );
    assert_eq!(printed.unwrap(), "True b'complaint\\n' 5\nb'\\x00\\xff' b'up\\n'");
}

#[test]
fn vm_survives_api_outage_and_is_saved_after_forced_delete() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.run("create serviceaccount robot");
    cluster.apply(&build_set("tough", &json!({ "serviceAccountName": "robot" })));
    cluster.wait_for_set_ready("tough");
    let checksum = cluster.start_worker("tough-0");
    let address = cluster.get_pod_ip("tough-0");
    let token = || {
        cluster.kubectl(&[
            "exec",
            "tough-0",
            "--",
            "cat",
            "/var/run/secrets/kubernetes.io/serviceaccount/token",
        ])
    };
    let first_token = token().unwrap();

    // The node restarts while the API server is unavailable, so it cannot list its pods.
    let api_server = cluster
        .find_component(&["kube-apiserver", "--etcd-servers"])
        .unwrap();
    api_server.send_signal(Signal::SIGSTOP).unwrap();
    cluster.find_component(&["brood node"]).unwrap().kill().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(cluster.query_worker(&address, "check").unwrap(), checksum);
    api_server.send_signal(Signal::SIGCONT).unwrap();
    wait_until("the VM has a new token", || {
        token().is_ok_and(|token| token != first_token)
    });
    assert_eq!(cluster.run("get pod/tough-0 -o jsonpath={..restartCount}"), "0");

    // Neither the operator nor the node observes the pod's deletion.
    let components = [["brood operator"], ["brood node"]].map(|args| cluster.find_component(&args).unwrap());
    components
        .iter()
        .for_each(|component| component.send_signal(Signal::SIGSTOP).unwrap());
    for object in ["cs/tough", "pod/tough-0"] {
        cluster.run(&format!(
            r#"patch {object} --type=merge -p {{"metadata":{{"finalizers":null}}}}"#
        ));
        cluster.run(&format!("delete {object} --force --ignore-not-found"));
    }
    components.iter().for_each(|component| component.kill().unwrap());
    wait_until("the VM is saved", || {
        cluster.run("get vmsnap -o jsonpath={..vm}") == "vk-default-tough-0"
    });
    wait_until("no QEMU or network namespace remains", || {
        cluster.list_qemus().unwrap().is_empty() && cluster.count_networks() == 0
    });
    cluster.apply(&build_set("successor", &json!({ "image": "vk-default-tough-0" })));
    cluster.wait_for_set_ready("successor");
    assert_eq!(cluster.query_pod_worker("successor-0", "check"), checksum);
}

/// The latency is printed but not asserted. The test shows that a crash is reported without waiting for a
/// poll.
#[test]
fn crash_is_reported_before_restart() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_set("frail", &json!({})));
    cluster.wait_for_set_ready("frail");
    let machine_id = cluster.run_shell("frail-0", "echo kept > /file; sync; cat /etc/machine-id");
    let states = r#"jsonpath={..restartCount}/{..ready}/{..waiting.message}{"\n"}"#;
    let mut watch = InteractiveProcess::start(cluster.watch_command("pod/frail-0", states, 150));
    assert_eq!(watch.read_line(), "0/true/");
    let start = Instant::now();
    cluster.list_qemus().unwrap()[0].kill().unwrap();
    assert_eq!(watch.read_line(), "0/false/QEMU was killed by SIGKILL");
    println!("the crash was reported after {:?}", start.elapsed());
    assert_eq!(watch.read_line(), "1/true/");
    assert_eq!(
        cluster.run_shell("frail-0", "cat /file /etc/machine-id"),
        format!("kept\n{machine_id}")
    );
}
