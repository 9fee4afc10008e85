//! Checks of plans, drift, pruning, both proxy modes and the egress benchmark.

use serde_json::json;

use super::{
    environment::{FAKE_IMAGE, LabEnv, NODE},
    user::{SECRET, with_changes},
};

pub fn check_before_install(env: &LabEnv) {
    env.run_lab("infra plan", 1)
        .assert_contains(&["has no key for 10.87.0.111"]);
    env.run_lab("tools-image status", 1)
        .assert_contains(&["Host key verification failed", "accept the host's key"]);
    env.user.write(
        "known_hosts",
        format!("elsewhere {0}{NODE} {0}", env.user.read("host.pub")),
    );

    let plan = env.run_lab("infra plan -o json", 0);
    plan.assert_contains(&[
        "Secret dev-git/git-mirror",
        "+HTTPS_PROXY='http://***@127.0.0.1:3128'",
        "+kind: Deployment",
        "does not serve tekton.dev/v1",
    ]);
    let bootstrap = &plan.report["sourceWorkspaceBootstrap"];
    assert_eq!(
        bootstrap["gitWriteUrl"],
        "http://git-write.dev-git.svc:8080/var/lib/git/agents.git"
    );
    assert_eq!(bootstrap.as_object().unwrap().len(), 11);
    env.run_lab("infra apply", 1)
        .assert_contains(&["nothing was changed; pass --confirm"]);
    env.run_lab("mirror sync --dry-run", 0)
        .assert_contains(&["PROXY_LOGIN"]);
    env.run_lab("mirror sync --confirm", 1)
        .assert_contains(&["there is no mirror yet"]);
    let no_key = json!({ "targets/0/gitMirror/githubTransport/privateKeySourceKey": "KYE" });
    env.run_lab_with(&no_key, "infra apply --confirm", 1)
        .assert_contains(&["secrets.env has no KYE"]);
    assert!(
        !env.cluster
            .run("get namespaces,configmaps -A -o name")
            .contains("lab")
    );
    assert_eq!(
        env.run_on_machine("ls /etc /var/lib | grep -c brood || true"),
        "0"
    );
}

pub fn check_drift_and_pruning(env: &LabEnv) {
    let cluster = &env.cluster;
    let is_authorized = |line: &str| {
        cluster
            .kubectl(&Vec::from_iter(
                format!("auth can-i --as system:serviceaccount:dev-ci:dev-pipeline {line}").split(' '),
            ))
            .is_ok()
    };
    assert!(is_authorized("list cocoonsets -n dev"));
    assert!(is_authorized("get applications -n delivery"));
    assert!(!is_authorized("get secrets -n dev"));
    assert!(!is_authorized("delete pods -n dev"));
    let known_hosts =
        cluster.run("get secret dev-upstream -n dev-ci -o go-template={{.data.known_hosts|base64decode}}");
    assert!(known_hosts.starts_with(NODE));
    assert_eq!(known_hosts.lines().count(), 1);

    check_orphaned_target(env);
    cluster.run(r#"patch service git-read -n dev-git --type=json -p [{"op":"replace","path":"/spec/ports/0/targetPort","value":1}]"#);
    cluster.run("delete rolebinding dev-argo-observer -n delivery");
    cluster.run("label service git-write -n dev-git theirs=too");
    env.run_on_machine("echo edited >>/etc/brood-lab/proxy.env");
    env.run_lab("infra status", 3)
        .assert_contains(&["-edited", "targetPort: 1\n", "targetPort: 8080\n"]);
    assert_eq!(
        env.run_lab("infra apply --confirm -o json", 0).changes(),
        [
            "updated /etc/brood-lab/proxy.env",
            "created RoleBinding delivery/dev-argo-observer",
            "updated Service dev-git/git-read"
        ]
    );

    let benchmark = env.run_lab("egress-benchmark benchmark --samples 3 --confirm -o json", 0);
    let data = &benchmark.report["urls"][format!("http://{NODE}:8000/data")];
    assert_eq!(data["bytes"], 300_000, "{data}");
    assert!(data["milliseconds"]["p90"].as_f64().unwrap() > 0.0, "{data}");
    assert_eq!(env.run_on_machine("grep -c 'GET .*/data' /tmp/proxy.log"), "3");
    let urls = json!({ "nodes/lab/egressProxy/benchmarkUrls": [format!("http://{NODE}:8000/none"), format!("https://{NODE}:8443/"), format!("https://{NODE}:1/")] });
    env.run_lab_with(&urls, "egress-benchmark benchmark --samples 2 --confirm", 1)
        .assert_contains(&["0 of 2, 2 http-4xx", "0 of 2, 2 tls", "0 of 2, 2 proxy-upstream"]);
    env.run_lab("egress-benchmark status", 3)
        .assert_contains(&["2 tls"]);
    assert_eq!(
        env.run_lab("egress-benchmark logs --tail-lines 2 -o json", 0)
            .report["log"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    check_immutable_fields(env);
    check_node_rename(env);
    check_in_cluster_proxy(env);
}

/// The target that the Docker check created is retained until the user marks it as abandoned.
fn check_orphaned_target(env: &LabEnv) {
    let abandon_command = "label configmap brood-lab-target-docker-side -n kube-system --overwrite brood.dev/lab-inventory=abandoned";
    env.run_lab("infra status", 0).assert_contains(&[
        "kept      ConfigMap kube-system/brood-lab-target-docker-side",
        abandon_command,
    ]);
    env.cluster.run(abandon_command);
    env.run_lab("infra apply --confirm", 0).assert_contains(&[
        "pruned    Application argocd/side",
        "pruned    Secret side-ci/side-mirror",
        "kept      Namespace side-git",
    ]);
}

fn check_immutable_fields(env: &LabEnv) {
    let changes = json!({
        "targets/0/tekton/argoObserverRbac": { "roleName": "other", "roleBindingName": "dev-argo-observer" },
        "targets/0/gitMirror/cachePvcStorage": "1Gi",
    });
    for (line, code) in [("infra status", 3), ("infra apply --confirm", 1)] {
        let output_text = env.run_lab_with(&changes, line, code);
        output_text.assert_contains(&[
            "failed    RoleBinding delivery/dev-argo-observer: its roleRef",
            "`kubectl delete rolebinding dev-argo-observer -n delivery`",
            "failed    PersistentVolumeClaim dev-git/git-mirror",
            "restore the old value",
        ]);
        assert!(!output_text.text.contains("prune"), "{}", output_text.text);
    }
}

/// After the node and its target are renamed, the old target's objects are still pruned.
fn check_node_rename(env: &LabEnv) {
    let changes = json!({ "nodes": { "new": env.config["nodes"]["lab"] }, "targets/0/node": "new" });
    assert_eq!(
        env.run_lab_with(&changes, "infra apply --confirm -o json", 0)
            .changes(),
        [
            "pruned ConfigMap kube-system/brood-lab-node-lab",
            "pruned ConfigMap kube-system/brood-lab-target-lab-dev",
            "pruned Role delivery/other"
        ]
    );
}

/// Moves the registry to the host network, the proxy into the cluster, and the mirror to another namespace, a
/// host path and HTTPS.
fn check_in_cluster_proxy(env: &LabEnv) {
    let LabEnv { cluster, user, .. } = env;
    user.write(
        &format!("www/{SECRET}"),
        format!("hy2://{SECRET}@h.example:443\nvless://{SECRET}@v.example:443?security=reality&pbk=key\n"),
    );
    user.write("subscription", format!("http://{NODE}:8000/{SECRET}\n"));
    let config = with_changes(
        &env.config,
        &json!({
            "nodes/lab/kubeRoute": "k3s.yaml",
            "nodes/lab/registry/hostNetwork": true,
            "nodes/lab/egressProxy": {
                "mode": "k8s-service-cluster-ip", "image": FAKE_IMAGE, "sourceRef": "subscription", "preferredOutbound": "vless-reality",
                "benchmarkUrls": [format!("http://{NODE}:8000/data")],
            },
            "targets/0/source/repository": format!("https://{NODE}:8443/agents.git"),
            "targets/0/gitMirror": {
                "namespace": "moved", "cacheHostPath": "/var/lib/mirror", "egressProxy": { "required": false },
                "githubTransport": { "mode": "https", "username": "lab", "tokenSourceRef": "secrets.env", "tokenSourceKey": "TOKEN", "caFile": "ca.pem" },
            },
            "targets/0/tekton/install/runtimeProxy": null,
        }),
    );
    let config_with = |changes| with_changes(&config, &changes);
    user.run_lab(
        &config_with(json!({ "nodes/lab/egressProxy/sourceFingerprint": "sha256:0000000" })),
        "infra plan",
        1,
    )
    .assert_contains(&["sourceFingerprint"]);
    user.run_lab(&config, "infra plan", 0).assert_contains(&[
        "prune     Deployment dev-git/git-read",
        "kept      PersistentVolumeClaim dev-git/git-mirror",
    ]);
    user.run_lab(&config, "infra apply --confirm", 0)
        .assert_contains(&[
            "pruned    Secret dev-git/git-mirror",
            "kept      Namespace dev-git",
        ]);
    assert_eq!(env.run_on_machine("ls -A /etc/brood-lab"), "");
    assert_eq!(
        cluster.run("get deployments,services,secrets,pvc -n dev-git -o name"),
        "persistentvolumeclaim/git-mirror"
    );
    let settings = cluster.run("exec deployment/egress-proxy -n lab-egress -- cat /etc/sing-box/config.json");
    assert!(settings.contains("v.example"), "{settings}");
    assert!(!settings.contains("h.example"), "{settings}");

    // A second lane shares the mirror, and does not prune it when the lane switches to its own.
    let mut two_lanes =
        config_with(json!({ "targets/0/tekton/toolsImage/output": "127.0.0.1:5000/brood-lab/tools:dev" }));
    two_lanes["targets"] = json!([
        two_lanes["targets"][0],
        with_changes(&two_lanes["targets"][0], &json!({ "lane": "two" }))
    ]);
    let created = user
        .run_lab(&two_lanes, "infra apply --lane two --confirm -o json", 0)
        .changes();
    assert!(
        created
            .iter()
            .all(|change| change.starts_with("created") && change.contains("two")),
        "{created:?}"
    );
    two_lanes["targets"][1]["gitMirror"]["namespace"] = "apart".into();
    assert!(
        !user
            .run_lab(&two_lanes, "infra plan --lane two -o json", 0)
            .changes()
            .concat()
            .contains("prune")
    );

    // With `route: local`, the command runs on the worker, in that node's namespaces.
    let local = user.lab_command(
        &config_with(json!({ "nodes/lab/route": "local" })),
        "egress-benchmark benchmark --confirm",
    );
    let args = Vec::from_iter(local.get_args().skip(1).map(|arg| arg.to_str().unwrap()));
    let output_text = env.run_on_worker(
        &[&["env", "--chdir", user.home().to_str().unwrap()], &args[..]].concat(),
        "",
    );
    assert!(output_text.contains("5 of 5, p50"), "{output_text}");
    assert!(
        cluster
            .run("logs deployment/egress-proxy -n lab-egress")
            .contains(":8000/data")
    );

    // The test cluster has no DNS, so the Job cannot resolve this optional proxy and connects directly.
    let head = env.run_on_machine("git rev-parse main");
    user.run_lab(&config, "mirror sync --confirm", 0)
        .assert_contains(&[&head]);
    let write = super::delivery::mirror_url(env, "moved", "git-write", "agents.git");
    env.run_on_machine(&format!("git clone -q -b gitops/dev {write} /tmp/moved; cd /tmp/moved; git commit -q --allow-empty -m https; git push -q"));
    user.run_lab(&config, "mirror flush --confirm", 0);
    assert_eq!(
        env.run_on_machine("git -C /var/lib/git/agents.git log -1 --format=%s gitops/dev"),
        "https"
    );
    user.run_lab(
        &config_with(json!({ "targets/0/gitMirror/githubTransport/username": "other" })),
        "mirror sync --confirm",
        1,
    )
    .assert_contains(&["Authentication failed", "githubTransport"]);
}
