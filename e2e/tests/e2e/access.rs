//! Tests of access control for the kubelet API, VM files and cluster services.

use std::{
    io::Write,
    net::{TcpListener, UdpSocket},
    path::Path,
    process::Command,
};

use brood_e2e::{Guest, Process, Vm, run_with_input};
use serde_json::json;

use crate::{
    support::{TestCluster, build_set, list_files, run_command, wait_until, with_two_supervisors},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn kubelet_api_serves_only_authorized_callers() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    // The reset of a pooled cluster briefly taints its node.
    let cluster = TestCluster::up(1);
    let node = cluster.get("node/node-1");
    assert_eq!(node["metadata"]["labels"]["cocoonstack.io/pool"], "default");
    assert!(matches!(
        node["metadata"]["labels"]["brood.dev/accelerator"].as_str(),
        Some("kvm" | "tcg")
    ));
    assert_eq!(
        node["spec"]["taints"],
        json!([{ "key": "virtual-kubelet.io/provider", "value": "cocoon", "effect": "NoSchedule" }])
    );
    let get_renew_time = || cluster.get("-n kube-node-lease lease/node-1")["spec"]["renewTime"].clone();
    let first_renewal = get_renew_time();

    let get_http_status = |path: &str, token: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "--noproxy",
            "*",
            "-ks",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            &format!("https://10.87.0.11:10250{path}"),
        ]);
        if !token.is_empty() {
            curl.args(["-H", &format!("Authorization: Bearer {token}")]);
        }
        cluster.run_in_network(|| run_with_input(&mut curl, b"")).unwrap()
    };
    let create_token = |verb: &str| {
        cluster.run(&format!("create serviceaccount {verb}"));
        cluster.run(&format!(
            "create clusterrole {verb}-proxy --verb={verb} --resource=nodes/proxy"
        ));
        cluster.run(&format!("create clusterrolebinding {verb}-proxy --clusterrole={verb}-proxy --serviceaccount=default:{verb}"));
        cluster.run(&format!("create token {verb}"))
    };
    let reader = create_token("get");
    let creator = create_token("create");
    let exec = "/exec/default/absent/agent?command=true&output=1";
    assert_eq!(
        [
            get_http_status(exec, ""),
            get_http_status(exec, "forged"),
            get_http_status("/healthz", "")
        ],
        ["401"; 3]
    );
    assert_eq!(
        [
            get_http_status(exec, &reader),
            get_http_status(exec, &cluster.run("create token default"))
        ],
        ["403"; 2]
    );
    assert_eq!(
        [
            get_http_status("/healthz", &reader),
            get_http_status(exec, &creator)
        ],
        ["200", "404"]
    );

    let as_node = |resource: &str| {
        cluster.kubectl(&[
            "--as=system:node:node-1",
            "--as-group=system:nodes",
            "get",
            "-n",
            "brood-system",
            resource,
        ])
    };
    crate::support::wait_until("the node may read its keys", || {
        as_node("secret/node-keys-node-1").is_ok()
    });
    assert!(as_node("secrets").is_err());
    crate::support::wait_until("the lease is renewed", || get_renew_time() != first_renewal);
}

#[test]
fn guest_and_its_qemu_are_confined() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_set("wild", &json!({ "replicas": 1 })));
    cluster.wait_for_set_ready("wild");
    let can_connect = |address: &str, seconds: u8| {
        cluster.run_shell(
            "wild-0",
            &format!("nc -w {seconds} {address} -e true 2>/dev/null && echo yes || echo no"),
        )
    };
    assert_eq!(can_connect("10.87.0.1 6443", 30), "yes");
    assert_eq!(
        ["10.87.0.1 5000", "10.87.0.11 10250"].map(|address| can_connect(address, 2)),
        ["no", "no"]
    );

    // A standby QEMU for the next fork may still be starting.
    let mut qemus = Vec::new();
    wait_until("every QEMU has mapped its memory file", || {
        qemus = cluster.list_qemus().unwrap();
        qemus
            .iter()
            .all(|qemu| qemu.read_proc_file("smaps").contains("/files/"))
    });
    let uids: std::collections::HashSet<_> = qemus
        .iter()
        .map(|qemu| qemu.sum_proc_field("status", "Uid:"))
        .collect();
    assert_eq!(uids.len(), qemus.len(), "{uids:?}");
    assert!(!uids.contains(&0), "{uids:?}");
    for qemu in qemus {
        assert_eq!(
            (
                qemu.sum_proc_field("status", "Seccomp:"),
                qemu.sum_proc_field("status", "NoNewPrivs:")
            ),
            (2, 1)
        );
        assert_cgroup_limits(qemu, 256 << 20);
        // A QEMU with write access to its memory file could modify the memory of sibling VMs.
        let maps = qemu.read_proc_file("smaps");
        let memory_file = maps.split_once("/files/").unwrap().1.lines().next().unwrap();
        let path = cluster
            .resolve_path(&format!("/run/brood/node-1/files/{memory_file}"))
            .unwrap();
        assert_eq!(
            std::fs::File::open(path).unwrap_err().kind(),
            std::io::ErrorKind::PermissionDenied
        );
        let descriptors = list_files(format!("/proc/{}/fdinfo", qemu.0).as_ref());
        let is_memory = |info: &&std::path::PathBuf| {
            let link = std::fs::read_link(info.to_string_lossy().replace("fdinfo", "fd"));
            link.is_ok_and(|target| target.ends_with(format!("files/{memory_file}")))
        };
        let info = std::fs::read_to_string(descriptors.iter().find(is_memory).unwrap()).unwrap();
        assert!(
            info.lines()
                .any(|line| line.starts_with("flags:") && line.ends_with('0')),
            "opened for writing: {info}"
        );
    }
}

/// Asserts the cgroup limits of a guest with one vCPU, under cgroup v1 or v2.
pub fn assert_cgroup_limits(qemu: Process, memory: u64) {
    let memberships = qemu.read_proc_file("cgroup");
    let read_limit = |controller: &str, files: [&str; 2]| {
        let found = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let cgroup = Path::new("/sys/fs/cgroup").join(controllers).join(&path[1..]);
            let is_vm_cgroup = path.contains("brood-vms-")
                && (controllers.is_empty() || controllers.split(',').any(|kind| kind == controller));
            files
                .iter()
                .filter(|_| is_vm_cgroup)
                .find_map(|file| std::fs::read_to_string(cgroup.join(file)).ok())
        });
        found
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    assert!(
        (memory..memory + (3 << 29)).contains(&read_limit("memory", ["memory.max", "memory.limit_in_bytes"]))
    );
    assert_eq!(
        (
            read_limit("cpu", ["cpu.max", "cpu.cfs_quota_us"]),
            read_limit("pids", ["pids.max"; 2])
        ),
        (200_000, 257)
    );
}

/// Only the VM's own firewall is active in this test. The fake servers run in a test network namespace behind
/// the node.
#[test]
fn guest_firewall_blocks_link_local_node_services_and_spoofing() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |_registry, nodes| {
        let serve_greeting = |server: TcpListener| {
            std::thread::spawn(move || {
                server
                    .incoming()
                    .flatten()
                    .for_each(|mut stream| drop(stream.write_all(b"hello")))
            })
        };
        let node = nix::unistd::gettid();
        let datagrams = std::sync::mpsc::channel();
        let remote_network = std::thread::spawn(move || {
            crate::support::unshare_network();
            run_command(&format!(
                "ip link add far up type veth peer name near netns {node}"
            ));
            run_command("ip address add 198.51.100.7/24 dev far");
            run_command("ip address add 169.254.77.7/32 dev far");
            run_command("ip route add default via 198.51.100.1");
            datagrams
                .0
                .send(UdpSocket::bind("0.0.0.0:8080").unwrap())
                .unwrap();
            TcpListener::bind("0.0.0.0:8080").unwrap()
        });
        serve_greeting(remote_network.join().unwrap());
        serve_greeting(TcpListener::bind("0.0.0.0:8080")?);
        run_command("ip link set near up");
        run_command("ip address add 198.51.100.1/24 dev near");
        run_command("ip route add 169.254.77.7 via 198.51.100.7");
        std::net::TcpStream::connect("169.254.77.7:8080")?;

        let vm = Vm::start_with_data(
            &nodes[0].supervisor,
            Guest {
                data_mib: 1,
                ..Guest::SMALL
            },
        )
        .await?;
        let script = "for host in 198.51.100.7 169.254.77.7 198.51.100.1 10.250.1.1; do nc -w 2 $host 8080 2>/dev/null || echo -n refused; echo; done";
        assert_eq!(
            vm.exec(&["sh", "-c", script], b"").await?,
            "hello\nrefused\nrefused\nrefused"
        );

        let script = "send() { timeout 3 nslookup -port=8080 -type=a $1 198.51.100.7 >/dev/null 2>&1; true; }
            ip address add 10.250.1.99/32 dev eth0; ip route add 198.51.100.7 via 192.0.0.1 src 10.250.1.99; send forged
            ip route del 198.51.100.7; send honest";
        vm.exec(&["sh", "-c", script], b"").await?;
        let socket = datagrams.1.recv()?;
        let mut first = [0; 512];
        socket.set_nonblocking(true)?;
        let sender = socket.recv_from(&mut first)?.1.ip();
        assert_eq!(Some(sender), vm.status.address.map(Into::into));
        assert!(String::from_utf8_lossy(&first).contains("honest"));
        Ok(())
    });
}
