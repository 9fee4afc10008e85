//! Tests of idle hibernation, wake on use, and a set's TTL.

use std::{
    io::Read,
    net::TcpStream,
    time::{Duration, Instant},
};

use brood_e2e::worker;
use serde_json::json;

use crate::{
    support::{InteractiveProcess, TestCluster, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

#[test]
fn idle_vm_hibernates_and_wakes_once_on_use() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = &TestCluster::pooled(1);
    let checksum = cluster.start_set_with_worker("idle");
    let probes = json!({
        "readinessProbe": { "tcpSocket": { "port": worker::PORT }, "periodSeconds": 1 },
        "livenessProbe": { "exec": { "command": ["true"] }, "periodSeconds": 2 },
    });
    cluster.patch_set("idle", &json!({ "agent": probes }));
    cluster.run("expose pod/idle-0 --name=idle --port=7000");
    cluster.wait("cs/idle", "jsonpath={.status.observedGeneration}=2");
    cluster.wait_for_readiness("idle-0", true, "is open");
    let mut endpoint = cluster.kubectl_command(&[
        "get",
        "endpointslices",
        "-l",
        "kubernetes.io/service-name=idle",
        "--watch",
    ]);
    endpoint.args(["-o", r#"jsonpath={.endpoints[0].conditions.ready}{"\n"}"#]);
    let mut endpoint = InteractiveProcess::start(endpoint);
    assert!(endpoint.read_until("true"));

    let count_wakes = || cluster.count_operations("wake");
    let count_hibernations = || cluster.count_operations("hibernate");
    let wait_until_idle = || wait_until("the VM hibernates", || count_hibernations() == count_wakes() + 1);
    let assert_stays_running = |activity: &str| {
        let before = count_hibernations();
        std::thread::sleep(IDLE_TIMEOUT * 2);
        assert_eq!(
            count_hibernations(),
            before,
            "the VM hibernated despite {activity}"
        );
    };

    let address = cluster.get_pod_ip("idle-0");
    // A background job keeps the vCPU busy until it is killed.
    let job = cluster.run_shell("idle-0", "while :; do :; done >/dev/null 2>&1 & echo $!");
    cluster.patch_set("idle", &json!({ "idleTimeout": "2s" }));
    assert_stays_running("a job");
    let mut stream =
        InteractiveProcess::start(cluster.kubectl_command(&["exec", "-i", "idle-0", "--", "sh"]));
    assert_eq!(stream.send_line(&format!("kill {job}; echo done")), "done");
    assert_stays_running("a stream");
    drop(stream);
    let start = Instant::now();
    while start.elapsed() < IDLE_TIMEOUT * 2 {
        cluster.query_worker(&address, "ping").unwrap();
        std::thread::sleep(IDLE_TIMEOUT / 4);
    }
    assert_eq!(count_hibernations(), 0, "the VM hibernated despite traffic");

    wait_until_idle();
    cluster.wait("cs/idle", "jsonpath={.status.agents[0].phase}=Idle");
    wait_until("the snapshot is pushed", || {
        cluster.run("get vmsnapshots").contains("Resume")
    });
    assert_eq!(count_wakes(), 0, "a probe woke the VM");

    // The clients run in the node's namespace, where kube-proxy implements the Service.
    let service = cluster.run("get service/idle -o jsonpath={.spec.clusterIP}");
    let node = format!(
        "/proc/{}/ns/net",
        cluster.find_component(&["supervisor run"]).unwrap().0
    );
    let ping = |address: &str| {
        nix::sched::setns(
            std::fs::File::open(&node).unwrap(),
            nix::sched::CloneFlags::CLONE_NEWNET,
        )
        .unwrap();
        worker::send_request(TcpStream::connect((address, worker::PORT)).unwrap(), "ping").unwrap()
    };
    std::thread::scope(|scope| {
        let clients = Vec::from_iter(
            [&address, &service]
                .repeat(25)
                .into_iter()
                .map(|address| scope.spawn(|| ping(address))),
        );
        clients
            .into_iter()
            .for_each(|client| assert_eq!(client.join().unwrap(), "idle-0"));
    });
    assert_eq!(count_wakes(), 1);
    wait_until_idle();

    // Neither a pending heartbeat nor a connection whose client has exited counts as activity.
    cluster.patch_set("idle", &json!({ "agent": { "readinessProbe": { "tcpSocket": null, "guestHeartbeat": {}, "periodSeconds": 30 } } }));
    cluster.run_shell(
        "idle-0",
        "nc -ll -p 7001 -e sh -c 'echo; exec sleep 999' >/dev/null 2>&1 &",
    );
    cluster.wait_for_readiness("idle-0", true, "green");
    wait_until_idle();
    let forward = |port: &str| {
        let mut forward = InteractiveProcess::start(cluster.kubectl_command(&[
            "port-forward",
            "--address=127.0.0.1",
            "idle-0",
            port,
        ]));
        let stream = TcpStream::connect(forward.read_line().split(' ').nth(2).unwrap()).unwrap();
        (forward, stream)
    };
    let (kubectl, mut stale_connection) = forward(":7001");
    stale_connection.read_exact(&mut [0]).unwrap();
    drop(kubectl);
    wait_until_idle();
    endpoint.0.kill().unwrap();
    assert!(
        !endpoint.read_until("false"),
        "the VM was removed from its Service's endpoints"
    );

    // The VM stays idle after a supervisor restart, and a fork does not wake it.
    cluster
        .find_component(&["supervisor run"])
        .unwrap()
        .kill()
        .unwrap();
    cluster.scale("idle", 1);
    cluster.scale("idle", 0);
    assert_eq!(cluster.get("cs/idle")["status"]["agents"][0]["phase"], "Idle");
    assert_eq!(cluster.run_shell("idle-0", "hostname"), "idle-0");

    cluster.wait("cs/idle", "jsonpath={.status.agents[0].phase}=Idle");
    let (_kubectl, stream) = forward(":7000");
    assert_eq!(worker::send_request(stream, "check").unwrap(), checksum);

    cluster.wait("cs/idle", "jsonpath={.status.agents[0].phase}=Idle");
    cluster.suspend("idle");
    let connect = cluster.run_in_network(|| {
        Ok(TcpStream::connect_timeout(
            &format!("{address}:7000").parse()?,
            IDLE_TIMEOUT / 2,
        )?)
    });
    assert!(connect.is_err());
    assert!(
        cluster
            .try_cli("exec idle -- true")
            .unwrap_err()
            .to_string()
            .contains("hibernated")
    );
    cluster.wake("idle");
    assert_eq!(cluster.run("get pod/idle-0 -o jsonpath={..restartCount}"), "0");

    for invalid_ttl in ["0s", "soon", "1.5h"] {
        let mut set = build_set("bad", &json!({}));
        set["spec"]["ttl"] = invalid_ttl.into();
        assert!(
            cluster
                .try_apply(&set)
                .unwrap_err()
                .to_string()
                .contains("such as 90s")
        );
    }
    let created_at: u64 = crate::support::run_command(&format!(
        "date +%s -d {}",
        cluster.run("get cs/idle -o jsonpath={.metadata.creationTimestamp}")
    ))
    .parse()
    .unwrap();
    let age = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - created_at;
    let ttl = age() + 3;
    cluster.patch_set("idle", &json!({ "ttl": format!("{ttl}s") }));
    cluster.wait("cs/idle", "delete");
    assert!(age() >= ttl);
    assert!(cluster.run("get vmsnapshots").contains("Saved"));
}
