//! Tests of logs, attach, terminals, copies and port forwarding with real kubectl.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    process::Stdio,
};

use brood_e2e::run_with_input;
use serde_json::json;

use crate::{
    support::{InteractiveProcess, TestCluster, build_pod, file_size, list_files, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn logs_and_attach_follow_the_pods_own_command() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let script = "seq 3; echo oops >&2; while read line; do eval $line; done";
    cluster.apply(&build_pod(
        "talker",
        script,
        &json!({ "stdin": true }),
        &json!({}),
    ));
    cluster.wait("pod/talker", "condition=Ready");
    wait_until("the pod has written its log", || {
        cluster.run("logs talker") == "1\n2\n3\noops"
    });
    assert_eq!(
        ["--tail=2", "--limit-bytes=3", "--since-time=2999-01-01T00:00:00Z"]
            .map(|option| cluster.run(&format!("logs talker {option}"))),
        ["3\noops", "1\n2", ""]
    );
    let timestamped = cluster.run("logs talker --timestamps --tail=1 --since=1h");
    assert!(timestamped.starts_with("20"), "{timestamped}");
    assert!(timestamped.ends_with("Z oops"), "{timestamped}");
    assert!(cluster.kubectl(&["logs", "talker", "--previous"]).is_err());

    let mut follower =
        InteractiveProcess::start(cluster.kubectl_command(&["logs", "-f", "--tail=1", "talker"]));
    assert_eq!(follower.read_line(), "oops");
    let mut attached = InteractiveProcess::start(cluster.kubectl_command(&["attach", "-qi", "talker"]));
    assert_eq!(
        (attached.send_line("echo heard"), follower.read_line()),
        ("heard".into(), "heard".into())
    );
    drop(attached);

    // The log follower is not read during the burst, and must not block the output.
    let mut reattached = InteractiveProcess::start(cluster.kubectl_command(&["attach", "-qi", "talker"]));
    assert_eq!(
        reattached.send_line("echo flood; head -c 40000000 /dev/zero; echo; echo last"),
        "flood"
    );
    wait_until("the output burst is logged", || {
        cluster.run("logs talker --tail=1") == "last"
    });
    let log_bytes: u64 = list_files(&cluster.path().join("nodes/node-1/logs"))
        .iter()
        .map(|file| file_size(file))
        .sum();
    assert!((10 << 20..21 << 20).contains(&log_bytes), "{log_bytes}");
}

#[test]
fn terminal_resizes_and_handles_ctrl_c() {
    const TERMINAL: &str = r#"
import fcntl, os, pty, struct, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
def expect(text):
    seen = b""
    while text not in seen:
        seen += os.read(terminal, 99)
expect(b"ready")
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
expect(b"33 111")
os.write(terminal, b"\x03")
expect(b"interrupted")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_pod("shell", "sleep 999", &json!({}), &json!({})));
    cluster.wait("pod/shell", "condition=Ready");
    let script = "trap 'echo interrupted; exit 9' INT; echo ready; while :; do stty size; sleep 0.2; done";
    let mut python = std::process::Command::new("timeout");
    python
        .args(["60", "python3", "-c", TERMINAL])
        .arg(cluster.path().join("bin/kubectl"));
    assert_eq!(
        run_with_input(
            python.args(["exec", "-it", "shell", "--", "sh", "-c", script]),
            b""
        )
        .unwrap(),
        "9"
    );
}

#[test]
fn large_streams_use_bounded_memory_despite_stalled_stream() {
    // This is three times the allowed growth in memory, so buffering a stream fails the test.
    const SIZE: usize = 96 << 20;
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    let mut pipe = build_pod("pipe", "exec nc -ll -p 9000 -e cat", &json!({}), &json!({}));
    pipe["metadata"]["annotations"] = json!({ "brood.dev/probes.v1": r#"{"readinessProbe":{"guestHeartbeat":{"thresholdStatus":"yellow"}}}"# });
    cluster.apply(&pipe);
    cluster.wait("pod/pipe", "condition=Ready");
    let components = [["brood node"], ["supervisor run"]].map(|args| cluster.find_component(&args).unwrap());
    let _stalled =
        InteractiveProcess::start(cluster.kubectl_command(&["exec", "pipe", "--", "cat", "/dev/zero"]));
    let peak = || components.map(|component| component.sum_proc_field("status", "VmHWM:") >> 10);
    let before = peak();

    let data: Vec<u8> = (0..SIZE as u64 / 8)
        .flat_map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes())
        .collect();
    let mut exec = cluster
        .kubectl_command(&["exec", "-i", "pipe", "--", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = exec.stdin.take().unwrap();
    let mut echoed = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| input.write_all(&data).map(|()| drop(input)).unwrap());
        exec.stdout.take().unwrap().read_to_end(&mut echoed).unwrap();
    });
    assert!(exec.wait().unwrap().success());
    assert!(echoed == data);

    let mut forward = InteractiveProcess::start(cluster.kubectl_command(&[
        "port-forward",
        "--address=127.0.0.1",
        "pipe",
        ":9000",
    ]));
    let socket = TcpStream::connect(forward.read_line().split(' ').nth(2).unwrap()).unwrap();
    let component = &data[..];
    let mut echoed = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (&socket)
                .write_all(component)
                .and_then(|()| socket.shutdown(Shutdown::Write))
                .unwrap()
        });
        (&socket).read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == component);
    assert!(
        peak()
            .iter()
            .zip(before)
            .all(|(after, before)| after - before < 32),
        "{before:?} to {:?} MiB",
        peak()
    );

    let upload_path = cluster.path().join("there");
    let download_path = cluster.path().join("back");
    std::fs::write(&upload_path, &data[..3 << 20]).unwrap();
    cluster
        .kubectl(&["cp", upload_path.to_str().unwrap(), "pipe:/tmp/file"])
        .unwrap();
    cluster
        .kubectl(&["cp", "pipe:/tmp/file", download_path.to_str().unwrap()])
        .unwrap();
    assert!(std::fs::read(download_path).unwrap() == data[..3 << 20]);
    assert_eq!(
        cluster.run("get events --field-selector reason=Unhealthy -o name"),
        "",
        "the streams delayed the heartbeat"
    );
}
