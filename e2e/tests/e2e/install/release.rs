//! Tests a release archive, from its Helm installation to its removal.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use brood_e2e::{REGISTRY, brood_command, create_scratch_dir, run_with_input, start_kubelets};
use serde_json::{Value, json};

use super::{
    IMAGE, Installation, assert_rejected, helm_command, node_join::check_node_join, run_with_args,
    stop_builtin_operator,
};
use crate::{
    support::wait_until,
    timeout::{LONG_TIMEOUT, TestTimeout},
};

#[test]
fn release_is_installed_by_helm_and_a_node_joins_under_systemd() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let directory = create_scratch_dir().unwrap();
    let mut release = Command::new(brood_e2e::manual::repository_root().join("scripts/release"));
    let archive = run_with_input(
        release
            .env("BROOD_PROFILE", "dev")
            .arg(directory.path())
            .arg(brood_command().get_program()),
        b"",
    )
    .unwrap();
    let unpack = r#"sha256sum --check "$0.sha256" && tar -xf "$0" --strip-components=1"#;
    run_with_input(
        Command::new("sh")
            .args(["-c", unpack, &archive])
            .current_dir(directory.path()),
        b"",
    )
    .unwrap();

    let [program, chart, layout] = ["brood", "chart", "layout"].map(|name| directory.path().join(name));
    let mut build = Command::new(&program);
    build.args(["image", "build"]).arg(&layout);
    let build = std::thread::spawn(move || run_with_input(&mut build, b""));
    let installation = &Installation::up(program);
    let cluster = &installation.cluster;
    let mut worker = start_kubelets(cluster, 1).unwrap().remove(0);
    build.join().unwrap().unwrap();
    cluster.push_layout(&layout, "brood").unwrap();

    // Helm must create the deleted CRDs and adopt the others.
    stop_builtin_operator(cluster);
    assert!(
        installation
            .run_brood("uninstall")
            .contains("ClusterRole brood:operator is removed")
    );
    cluster.run("delete crds cocoonsets.cocoonset.cocoonstack.io cniproviders.brood.dev");

    installation.kubectl_system("create secret docker-registry login --docker-server=example.com --docker-username=a --docker-password=b");
    let ca_certificate = std::fs::read(cluster.path().join("keys/ca.crt")).unwrap();
    let create = [
        "create",
        "secret",
        "generic",
        "authority",
        "-n",
        "brood-system",
        "--from-file=ca.crt=/dev/stdin",
    ];
    run_with_input(&mut cluster.kubectl_command(&create), &ca_certificate).unwrap();
    let values =
        format!("image={IMAGE},localRegistry={REGISTRY},registrySecret=login,registryCaSecret=authority");
    let deploy = |verb, extra_args: &str| {
        run_with_args(
            helm_command(cluster.path(), verb, Some(&chart)),
            &format!("--set {values}{extra_args}"),
        )
    };
    deploy("install", " --take-ownership").unwrap();
    assert!(
        cluster
            .run("get crds -o jsonpath={.items[*].metadata.generation}")
            .split(' ')
            .all(|count| count == "1")
    );
    installation.kubectl_system("rollout status deploy/brood-operator --timeout=120s");
    let first = installation.wait_for_new_leader("");
    let inspect_script =
        "id -u; grep -c example.com $DOCKER_CONFIG/config.json; test -s /etc/ssl/certs/ca-certificates.crt";
    assert_eq!(
        cluster
            .kubectl(&[
                "exec",
                "-n",
                "brood-system",
                &first,
                "--",
                "sh",
                "-c",
                inspect_script
            ])
            .unwrap(),
        "65532\n1"
    );

    cluster.apply(&build_pool());
    worker.start_systemd(cluster).unwrap();
    check_node_join(installation, &worker, directory.path());
    cluster.wait("vmpool/pool", "jsonpath={.status.readyReplicas}=1");
    assert!(installation.has_resource("cniprovider/flannel"));
    // VMSnapshots are deleted only after the operator has reached the registry.
    cluster.suspend("near");
    cluster.run("delete cs/near vmpool/pool --cascade=foreground --timeout=120s");
    cluster.run("delete vmsnapshots --all --timeout=120s");

    installation.run_main_workflow(|| {
        let metrics = installation.get_pod_endpoint(&first, "metrics").unwrap();
        let sets = r#"brood_operator_reconciles_total{controller="sets"} "#;
        assert!(
            metrics
                .lines()
                .any(|line| line.strip_prefix(sets).is_some_and(|count| count != "0")),
            "{metrics}"
        );
        assert!(metrics.contains("brood_operator_leader 1"));
        assert!(metrics.contains(r#"queue_depth{controller="pools"}"#));
        let pods = installation.kubectl_system("get pods -o jsonpath={.items[*].metadata.name}");
        let standby = pods.split(' ').find(|pod| *pod != first).unwrap();
        assert!(
            installation
                .get_pod_endpoint(standby, "metrics")
                .unwrap()
                .contains("brood_operator_leader 0")
        );
        assert_eq!(installation.get_pod_endpoint(standby, "healthz").unwrap(), "ok");
        installation.assert_no_rbac_errors(&first);

        // The handover must be faster than the Lease's expiry.
        let start = Instant::now();
        installation.kubectl_system(&format!("delete pod/{first} --wait=false"));
        wait_until("the Lease has a new holder", || {
            !["", &*first].contains(&&*installation.get_lease_holder())
        });
        assert!(start.elapsed() < Duration::from_secs(12));

        let retained_uids = || {
            installation.kubectl_system(
                "get secrets,vmsnapshots,cs -A -l !owner -o jsonpath={.items[*].metadata.uid}",
            )
        };
        let before = retained_uids();
        assert!(installation.has_resource("secrets -l brood.dev/key-of=default"));
        assert!(installation.has_resource("vmsnapshots -A"));
        run_with_args(helm_command(cluster.path(), "uninstall", None), "").unwrap();
        installation
            .kubectl_system("wait pods -l app.kubernetes.io/name=brood-operator --for=delete --timeout=120s");
        assert!(!installation.has_resource("clusterrole/brood:operator"));
        assert_eq!(retained_uids(), before);

        // The operator may have lost its RBAC permissions before it could release the Lease.
        installation.kubectl_system("delete lease/brood-operator");
        deploy("install", ",replicas=1,pools=false,cni=false").unwrap();
    });
    let second = installation.wait_for_new_leader("");
    installation.assert_no_rbac_errors(&second);
    assert!(installation.has_resource("crd/virtualmachinepools.pool.kubevirt.io"));
    assert!(!installation.has_resource("clusterrole/brood:pools-operator"));

    // `brood install` adopts Helm's objects, and does not modify another product's CRDs.
    assert_rejected(run_with_args(installation.command(), "install"), "give --image");
    cluster.run("label crd/virtualmachines.kubevirt.io app.kubernetes.io/part-of-");
    assert_rejected(deploy("upgrade", ""), "set kubevirt=false");
    let removed = installation.run_brood(&format!(
        "install --image {IMAGE} --local-registry any --replicas 1 --cocoonset=false"
    ));
    for role in ["cocoonset", "kubevirt"] {
        assert!(
            removed.contains(&format!("ClusterRole brood:{role}-operator is removed")),
            "{removed}"
        );
    }
    installation.wait_for_new_leader(&second);
    installation.run_brood("uninstall");
    assert!(!installation.has_resource("deploy/brood-operator"));
    assert_eq!(installation.run_brood("exec job -- echo alive"), "alive");
}

fn build_pool() -> Value {
    let metadata = json!({ "labels": { "app": "pool" } });
    let instance = json!({
        "domain": { "devices": {}, "resources": { "requests": { "memory": "256Mi" } } },
        "volumes": [{ "name": "root", "containerDisk": { "image": "brood.local/pause" } }],
    });
    let vm = json!({ "runStrategy": "Always", "template": { "spec": instance } });
    let spec = json!({
        "replicas": 1, "selector": { "matchLabels": metadata["labels"] },
        "virtualMachineTemplate": { "metadata": metadata, "spec": vm },
    });
    brood_e2e::workloads::build_object("pool.kubevirt.io/v1beta1", "VirtualMachinePool", "pool", &spec)
}
