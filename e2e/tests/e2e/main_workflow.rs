//! Tests of the main workflow with real kubectl: create a set, fork it, hibernate it and wake it.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use brood_e2e::run_with_input;
use serde_json::{Value, json};

use crate::{
    support::{InteractiveProcess, TestCluster, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
const PODS: [&str; 5] = ["demo-0", "demo-1", "demo-2", "demo-3", "demo-4"];
const IDENTITY: &str = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id";

fn http_get(cluster: &TestCluster, pod: &str, path: &str) -> Value {
    let address = cluster.get_pod_ip(pod);
    let mut stream = cluster
        .run_in_network(|| Ok(TcpStream::connect((address.as_str(), 8000))?))
        .unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn assert_clock_is_synchronized(cluster: &TestCluster, pod: &str) {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let before = now();
    let guest = cluster.run_shell(pod, "date +%s").parse().unwrap();
    assert!(
        (before - 1..=now()).contains(&guest),
        "the clock of {pod} is {guest} at host time {before}"
    );
}

#[test]
fn set_forks_hibernates_and_wakes() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster
        .kubectl(&["apply", "-f", &format!("{EXAMPLES}/cocoonset.yaml")])
        .unwrap();
    cluster.wait_for_set_ready("demo");
    let server = std::fs::read(format!("{EXAMPLES}/index-server.py")).unwrap();
    run_with_input(
        &mut cluster.kubectl_command(&["exec", "-i", "demo-0", "--", "python3", "-"]),
        &server,
    )
    .unwrap();
    let lookup = http_get(&cluster, "demo-0", "/lookup/word7");
    assert_eq!(lookup["documents"].as_array().unwrap().len(), 3);
    let parent = cluster.list_qemus().unwrap();
    cluster.run_shell(
        "demo-0",
        "echo synced > /root/synced; sync; echo unsynced > /root/unsynced",
    );

    cluster.scale("demo", 4);
    let status = &cluster.get("cs/demo")["status"];
    assert_eq!(
        (&status["phase"], &status["readyAgents"], &status["desiredAgents"]),
        (&json!("Running"), &json!(5), &json!(5))
    );
    assert_eq!(
        cluster
            .run("get cs --no-headers")
            .split_whitespace()
            .take(4)
            .collect::<Vec<_>>(),
        ["demo", "Running", "5", "5"]
    );
    let mut identities = Vec::new();
    let mut snapshots = HashSet::new();
    for (slot, pod) in PODS.into_iter().enumerate() {
        let response = http_get(&cluster, pod, "/lookup/word7");
        assert_eq!(
            (&response["documents"], &response["pid"], &response["host"]),
            (&lookup["documents"], &lookup["pid"], &json!(pod))
        );
        assert_eq!(
            cluster.run_shell(pod, "cat /root/synced /root/unsynced"),
            "synced\nunsynced"
        );
        assert_clock_is_synchronized(&cluster, pod);
        http_get(&cluster, pod, &format!("/note/{pod}"));
        identities.push(cluster.run_shell(pod, IDENTITY));

        let mut agent = json!({
            "slot": slot, "role": if slot == 0 { "main" } else { "sub-agent" }, "podName": pod, "phase": "Running",
            "vmName": format!("vk-default-{pod}"), "vmID": identities[slot].lines().nth(1), "ip": cluster.get_pod_ip(pod), "connType": "ssh", "imageID": cluster.run("get pod/demo-0 -o jsonpath={..imageID}"),
        });
        if slot > 0 {
            agent["forkedFrom"] = "vk-default-demo-0".into();
            snapshots.insert(
                cluster.get(&format!("pod/{pod}"))["metadata"]["annotations"]["brood.dev/machine.v1"]
                    .to_string(),
            );
        }
        assert_eq!(status["agents"][slot], agent);
    }
    assert_eq!(snapshots.len(), 1, "one snapshot serves the scale-up");
    assert_eq!(
        identities
            .iter()
            .flat_map(|identity| identity.lines())
            .collect::<HashSet<_>>()
            .len(),
        15
    );
    let children: Vec<_> = cluster
        .list_qemus()
        .unwrap()
        .into_iter()
        .filter(|qemu| !parent.contains(qemu))
        .collect();
    assert!(children.len() >= 4);
    for child in children {
        assert!(
            child.private_memory() < (1 << 30) / 10,
            "{} MiB",
            child.private_memory() >> 20
        );
    }

    cluster.suspend("demo");
    wait_until("no QEMU remains", || cluster.list_qemus().unwrap().is_empty());
    let rejection = cluster.kubectl(&["exec", "demo-0", "--", "true"]).unwrap_err();
    assert!(rejection.to_string().contains("hibernated"), "{rejection}");
    std::thread::sleep(Duration::from_secs(3)); // The guests' clocks fall behind during this delay.
    cluster.wake("demo");
    for (pod, identity) in PODS.into_iter().zip(identities) {
        let response = http_get(&cluster, pod, "/lookup/word7");
        assert_eq!(
            response,
            json!({ "host": pod, "pid": lookup["pid"], "notes": [pod], "documents": lookup["documents"] })
        );
        assert_eq!(
            cluster.run_shell(pod, "sync; echo 3 > /proc/sys/vm/drop_caches; cat /root/note"),
            pod
        );
        assert_eq!(cluster.run_shell(pod, IDENTITY), identity);
        assert_clock_is_synchronized(&cluster, pod);
    }

    cluster.run("delete cs/demo");
    assert_eq!(cluster.get("pods")["items"], json!([]));
    wait_until("no QEMU or network namespace remains", || {
        cluster.list_qemus().unwrap().is_empty() && cluster.count_networks() == 0
    });
}

/// The watcher busy-loops, so it reads the identity at the moment that the clone thaws it.
#[test]
fn clone_gets_unique_identity_before_any_process_runs() {
    const WATCHER: &str = r#"
import os, socket
boot_id = lambda: open("/proc/sys/kernel/random/boot_id").read()
history, names = [], (socket.gethostname(), open("/etc/machine-id").read(), boot_id())
print(flush=True)
if os.fork() == 0:
    while socket.gethostname() == names[0]:
        history = history[-3:] + [os.urandom(16).hex()]
    print(os.urandom(16).hex(), open("/etc/machine-id").read() != names[1], boot_id() != names[2], file=open("/first", "w"))
"#;
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_set("twins", &json!({ "image": "brood.local/debian" })));
    cluster.wait_for_set_ready("twins");
    cluster
        .kubectl(&["exec", "twins-0", "--", "python3", "-c", WATCHER])
        .unwrap();
    cluster.scale("twins", 3);
    let read_first_values = |slot| {
        cluster.run_shell(
            &format!("twins-{slot}"),
            "until test -s /first; do sleep 0.1; done; cat /first",
        )
    };
    let first_readings: HashSet<_> = (1..=3).map(read_first_values).collect();
    assert_eq!(first_readings.len(), 3, "{first_readings:?}");
    assert!(
        first_readings
            .iter()
            .all(|first_reading| first_reading.ends_with("True True")),
        "{first_readings:?}"
    );
}

#[test]
fn fork_keeps_parent_connections_and_aborts_child_copies() {
    const ECHO: &str = r#"
import os, socket
listener, local = socket.create_server(("", 9000)), socket.create_server(("127.0.0.1", 9001))
near, far = socket.create_connection(("127.0.0.1", 9001)), local.accept()[0]
if os.fork() == 0:
    peer = listener.accept()[0]
    try:
        while True:
            peer.sendall(peer.recv(64))
    except OSError as error:
        near.send(b"local")
        print(type(error).__name__, far.recv(5).decode(), file=open("/socket-ended", "w"))
"#;
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_set("talk", &json!({ "image": "brood.local/debian" })));
    cluster.wait_for_set_ready("talk");
    cluster
        .kubectl(&["exec", "talk-0", "--", "python3", "-c", ECHO])
        .unwrap();
    let address = cluster.get_pod_ip("talk-0");
    let mut socket = BufReader::new(
        cluster
            .run_in_network(|| Ok(TcpStream::connect((address.as_str(), 9000))?))
            .unwrap(),
    );
    let mut echo = |text: &str| {
        writeln!(socket.get_mut(), "{text}").unwrap();
        assert_eq!((&mut socket).lines().next().unwrap().unwrap(), text);
    };
    let script = "cat; echo still-alive; echo ended > /stream-ended";
    let mut exec = InteractiveProcess::start(
        cluster.kubectl_command(&["exec", "-i", "talk-0", "--", "sh", "-c", script]),
    );
    echo("before");
    assert_eq!(exec.send_line("before"), "before");

    cluster.scale("talk", 1);
    echo("after");
    assert_eq!(exec.send_line("after"), "after");
    let wait_script = "timeout 10 sh -c 'until test -s /socket-ended -a -s /stream-ended; do sleep 0.1; done'; cat /*-ended";
    assert_eq!(
        cluster.run_shell("talk-1", wait_script),
        "ConnectionAbortedError local\nended"
    );
    assert_eq!(cluster.run_shell("talk-0", "ls / | grep -c ended || true"), "0");
}

#[test]
fn exec_passes_bytes_and_exit_codes_and_guest_resources_match_spec() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.run("create secret generic api --from-literal=TOKEN=a$b;'c");
    let resources = json!({ "requests": { "cpu": "500m", "memory": "200Mi" }, "limits": { "cpu": "1500m", "memory": "384Mi" } });
    let agent = json!({ "mode": "run", "storage": "2Gi", "resources": resources, "envFrom": [{ "secretRef": { "name": "api" } }] });
    cluster.apply(&build_set("shape", &agent));
    cluster.wait_for_set_ready("shape");
    assert_eq!(
        cluster.run_shell("shape-0", "nproc; cat /sys/block/vda/size; echo \"$TOKEN\""),
        "2\n4194304\na$b;'c"
    );
    let memory: u64 = cluster
        .run_shell("shape-0", "awk '/MemTotal/ { print $2 }' /proc/meminfo")
        .parse()
        .unwrap();
    assert!((320 << 10..384 << 10).contains(&memory), "{memory} KiB");
    let hairpin_script = format!(
        "nc -l -p 81 -e echo hairpin & until netstat -ltn | grep -q ':81 '; do sleep 0.1; done; nc {} 81",
        cluster.get_pod_ip("shape-0")
    );
    assert_eq!(cluster.run_shell("shape-0", &hairpin_script), "hairpin");

    let input: Vec<u8> = (0..8u32 << 20)
        .map(|index| index.wrapping_mul(2_654_435_761).to_be_bytes()[0])
        .collect();
    let file = cluster.path().join("input");
    std::fs::write(&file, &input).unwrap();
    for websockets in ["true", "false"] {
        let mut exec = cluster.kubectl_command(&[
            "exec",
            "-i",
            "shape-0",
            "--",
            "sh",
            "-c",
            "cat; echo complaint >&2; exit 42",
        ]);
        exec.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
            .stdin(std::fs::File::open(&file).unwrap());
        let exit_output = exec.output().unwrap();
        assert_eq!(exit_output.status.code(), Some(42));
        assert!(exit_output.stdout == input);
        assert!(exit_output.stderr.starts_with(b"complaint\n"));
    }
    let missing = cluster
        .kubectl(&["exec", "shape-0", "--", "no-such-program"])
        .unwrap_err()
        .to_string();
    assert!(missing.contains("No such file"), "{missing}");
}
