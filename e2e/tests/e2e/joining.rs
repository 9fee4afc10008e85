//! Tests of a VM node that joins with a bootstrap token, on a host that also runs a kubelet.

use std::process::Command;

use brood_e2e::{Kubelet, REGISTRY, brood_command, create_scratch_dir, run_with_input};
use serde_json::{Value, json};

use crate::{
    support::{InteractiveProcess, TestCluster, build_pod, build_set, wait_until},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn node_joins_beside_a_kubelet_and_renews_its_certificates() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(1);
    let kubelet = Kubelet::start(&cluster).unwrap();
    let directory = create_scratch_dir().unwrap();
    let path = |name: &str| directory.path().join(name);
    std::fs::write(path("bootstrap"), cluster.create_bootstrap_kubeconfig().unwrap()).unwrap();
    let cni_conf_dir = "/run/brood/cluster/node-1-cni";
    let ipam = json!({ "type": "host-local", "subnet": "10.250.9.0/24", "dataDir": path("addresses") });
    let secondary_network = json!({ "cniVersion": "0.4.0", "name": "side", "type": "bridge", "bridge": "side0", "isGateway": true, "ipam": ipam });
    std::fs::write(
        cluster
            .resolve_path(&format!("{cni_conf_dir}/20-side.conf"))
            .unwrap(),
        secondary_network.to_string(),
    )
    .unwrap();

    // The processes also enter the cluster's PID namespace, so that they exit with the cluster.
    let host = cluster.find_component(&["supervisor run"]).unwrap().0.to_string();
    let spawn_on_host = |line: &str| {
        let mut command = Command::new("nsenter");
        command
            .args(["--target", &host, "--mount", "--net", "--pid", "env", "--chdir"])
            .arg(directory.path());
        command
            .env("NO_PROXY", "*")
            .arg(brood_command().get_program())
            .args(line.split(' '))
            .args(["--run-dir", "/run/brood/joined"]);
        InteractiveProcess::start(command)
    };
    let _supervisor = spawn_on_host(&format!(
        "supervisor run --data-dir data --cni-conf-dir {cni_conf_dir} --local-registry {REGISTRY}"
    ));
    let join = |extra_args: &str| {
        spawn_on_host(&format!(
            "node --name joined --address 10.87.0.11 --pool side --bootstrap-kubeconfig bootstrap --cert-dir pki{extra_args}"
        ))
    };
    let stop = |node: InteractiveProcess| {
        brood_e2e::Process(node.0.id().cast_signed()).children()[0]
            .kill()
            .unwrap()
    };
    let node = join("");
    let mut conflicting_node = spawn_on_host(&format!(
        "node --name {} --address 10.87.0.11 --port 10360 --bootstrap-kubeconfig bootstrap --cert-dir other",
        Kubelet::NAME
    ));

    for (name, agent) in [("near", json!({})), ("apart", json!({ "network": "side" }))] {
        let mut set = build_set(name, &agent);
        set["spec"]["nodePool"] = "side".into();
        cluster.apply(&set);
    }
    assert!(!conflicting_node.0.wait().unwrap().success());
    assert!(
        !cluster
            .run(&format!("get node/{} -o yaml", Kubelet::NAME))
            .contains("brood.dev/accelerator")
    );
    let server = build_pod(
        "web",
        "exec nc -ll -p 80 -e echo hello",
        &json!({}),
        &json!({ "nodeName": Kubelet::NAME }),
    );
    cluster.apply(&server);
    cluster.run("expose pod/web --port=80");
    ["near", "apart"]
        .iter()
        .for_each(|set| cluster.wait_for_set_ready(set));
    assert_eq!(cluster.get_pod_node("near-0"), "joined");
    assert!(cluster.get_pod_ip("near-0").starts_with("10.244.1."));
    assert!(cluster.get_pod_ip("apart-0").starts_with("10.250.9."));
    let request_script = format!(
        "nc -w 2 {} 80 || true",
        cluster.run("get service/web -o jsonpath={.spec.clusterIP}")
    );
    wait_until("the VM reaches the container's Service", || {
        cluster.run_shell("near-0", &request_script) == "hello"
    });

    // The operator approves only a VM node's own CSRs, and leaves the others to an administrator.
    let pending_csrs = || {
        let requests = cluster.get("csr")["items"].take();
        let pending_csrs = requests
            .as_array()
            .unwrap()
            .iter()
            .filter(|request| request["status"]["conditions"].is_null());
        Vec::from_iter(pending_csrs.map(|request| request["metadata"]["name"].as_str().unwrap().to_owned()))
    };
    assert_eq!(pending_csrs().len(), 1);
    kubelet.approve_csr(&cluster).unwrap();
    for (name, host) in [
        ("other-address", "10.87.0.1"),
        ("other-name", "kubernetes"),
        ("own", "10.87.0.11"),
    ] {
        let mut params = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "system:node:joined");
        params
            .distinguished_name
            .push(rcgen::DnType::OrganizationName, "system:nodes");
        let pem = params
            .serialize_request(&rcgen::KeyPair::generate().unwrap())
            .unwrap()
            .pem()
            .unwrap();
        let encoded = run_with_input(Command::new("base64").arg("-w0"), pem.as_bytes()).unwrap();
        let spec = json!({ "request": encoded, "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"] });
        let request = json!({ "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": { "name": name }, "spec": spec });
        let mut create = cluster.kubectl_command(&[
            "--as=system:node:joined",
            "--as-group=system:nodes",
            "create",
            "--validate=false",
            "-f",
            "-",
        ]);
        run_with_input(&mut create, request.to_string().as_bytes()).unwrap();
    }
    cluster.wait("csr/own", "condition=Approved");
    assert_eq!(pending_csrs(), ["other-address", "other-name"]);

    // After the token is deleted, both certificates are renewed with the existing client certificate.
    stop(node);
    cluster.run("delete secrets -n kube-system --field-selector type=bootstrap.kubernetes.io/token");
    let files = ["pki/client.json", "pki/server.json"].map(path);
    let read = |file| serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap();
    let old = files.each_ref().map(|file| {
        let mut stored = read(file);
        stored["renewAt"] = "2000-01-01T00:00:00Z".into();
        std::fs::write(file, stored.to_string()).unwrap();
        stored["certificate"].take()
    });
    let _node = join(" --min-free-disk 1Ei --min-free-memory 1Pi --memory 4Gi");
    wait_until("both certificates are renewed", || {
        files
            .iter()
            .zip(&old)
            .all(|(file, old)| read(file)["certificate"] != *old)
    });
    wait_until("the Service still responds", || {
        cluster.run_shell("near-0", &request_script) == "hello"
    });
    for condition in ["DiskPressure", "MemoryPressure"] {
        cluster.wait("node/joined", &format!("condition={condition}"));
    }
}
