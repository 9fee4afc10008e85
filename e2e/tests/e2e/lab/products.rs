//! Checks of Tekton's and Argo CD's manifests after `up` has applied them.

use serde_json::json;

use super::environment::{FAKE_IMAGE, LabEnv, NODE};

pub fn check_product_installs(env: &LabEnv) {
    let cluster = &env.cluster;
    let controller =
        cluster.get("deployment/tekton-pipelines-controller -n tekton-pipelines")["spec"]["template"]["spec"]
            .take();
    let container = &controller["containers"][0];
    assert_eq!(controller["hostNetwork"], true);
    assert_eq!(container["args"][1], FAKE_IMAGE);
    assert!(container["env"].to_string().contains("HTTPS_PROXY"));
    let subject_namespace =
        cluster.run("get clusterrolebinding argocd-server -o jsonpath={.subjects[0].namespace}");
    assert_eq!(subject_namespace, "delivery");
    let images = cluster.run("get deployments,statefulsets -n delivery -o jsonpath={..template..image}");
    assert!(images.split(' ').all(|image| image == FAKE_IMAGE), "{images}");
    assert!(
        !cluster
            .run("get deployments,statefulsets -n delivery -o jsonpath={..imagePullPolicy}")
            .contains("Always")
    );

    assert_eq!(env.run_on_machine("cat /tmp/pulled"), FAKE_IMAGE);

    env.run_lab("tekton status", 0);
    let other = json!({ "source": "a", "pullImage": "public.example/stand-in:2", "target": FAKE_IMAGE });
    env.run_lab_with(
        &json!({ "targets/0/argo/install/imageRewrites": [other] }),
        "argo status",
        3,
    )
    .assert_contains(&[&format!(
        "update    {FAKE_IMAGE}: a copy of public.example/stand-in:2"
    )]);
    env.run_lab("tekton logs", 0).assert_contains(&[
        "Pushing 127.0.0.1:5000/stand-in:1",
        "a stand-in, given -entrypoint-image",
    ]);
    env.run_lab("argo logs", 0)
        .assert_contains(&["given /usr/local/bin/argocd-notifications"]);
    let both_deployments = json!({ "targets/0/tekton/install/runtimeProxy/deployments": ["tekton-pipelines-controller", "tekton-pipelines-webhook"] });
    env.run_lab_with(&both_deployments, "tekton apply --confirm", 1)
        .assert_contains(&["only one can have hostNetwork"]);
    let expected = |name: &str| json!({ "targets/0/argo/install/expectedDeployments": [name] });
    env.run_lab_with(&expected("argocd-rediss"), "argo status", 1)
        .assert_contains(&["did you mean argocd-redis?"]);
    env.run_lab_with(
        &expected("argocd-redis"),
        "argo apply --confirm --timeout-seconds 1",
        1,
    )
    .assert_contains(&[
        "not-ready Deployment delivery/argocd-redis: secret-init",
        "not found",
    ]);

    // A manifest from a URL loses objects between versions. It forms a separate bundle because it has another
    // namespace.
    let object = |api: &str, kind: &str, name: &str| json!({ "apiVersion": api, "kind": kind, "metadata": { "name": name } });
    let mut set = crate::support::build_set("precious", &json!({}));
    set["spec"]["nodePool"] = "none".into();
    // This image has no `latest` tag, so it can be copied only by digest.
    let inspect =
        "skopeo inspect --tls-verify=false --format {{.Digest}} docker://10.87.0.1:5000/library/busybox:1";
    let digest = env.run_on_worker(&Vec::from_iter(inspect.split(' ')), "");
    let rewrite = json!({ "source": "public.example/library/busybox", "target": "127.0.0.1:5000/pinned:1" });
    let container = json!({ "name": "main", "image": format!("public.example/library/busybox@{digest}") });
    let mut job = object("batch/v1", "Job", "pinned");
    job["spec"] = json!({ "suspend": true, "template": { "spec": { "restartPolicy": "Never", "containers": [container] } } });
    let manifest_versions = [
        vec![object("v1", "ConfigMap", "old"), set, job.clone()],
        vec![object("v1", "ConfigMap", "new"), job.clone()],
        vec![
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "new" }, "datum": {} }),
            job,
        ],
    ];
    let apply = |version: usize, code| {
        // Each version has its own file, because the server caches a file's size for one second.
        env.user.write(
            &format!("www/install-{version}.yaml"),
            String::from_iter(
                manifest_versions[version]
                    .iter()
                    .map(|object| format!("---\r\n{object}\r\n")),
            ),
        );
        let install = json!({ "manifestUrl": format!("http://{NODE}:8000/install-{version}.yaml"), "version": version, "imageRewrites": [rewrite] });
        env.run_lab_with(
            &json!({ "targets/0/argo": { "namespace": "small", "install": install } }),
            "argo apply --confirm -o json",
            code,
        )
    };
    apply(0, 0).assert_contains(&[&format!("a copy of public.example/library/busybox@{digest}")]);
    assert_eq!(
        apply(1, 0).changes(),
        [
            "created ConfigMap small/new",
            "kept ConfigMap kube-system/brood-lab-argo-delivery",
            "kept CocoonSet small/precious",
            "pruned ConfigMap small/old"
        ]
    );
    apply(2, 1).assert_contains(&["applying ConfigMap small/new", "datum"]);

    // Deleting the workloads also stops the fake pods that cannot start.
    cluster.run("delete deployments,statefulsets --all -n delivery --wait=false");
    env.run_lab("argo status", 3)
        .assert_contains(&["create    Deployment delivery/argocd-redis"]);
}
