//! Checks of the git mirror and the Pipeline.

use serde_json::{Value, json};

use super::environment::{LabEnv, NODE};
use crate::support::wait_until;

const REPOSITORY_PATH: &str = "var/lib/git/agents.git";
const UPSTREAM_GIT: &str = "git -C /var/lib/git/agents.git";

/// Returns the URL of a mirror Service. The URL of the write Service includes credentials.
pub fn mirror_url(env: &LabEnv, namespace: &str, service: &str, path: &str) -> String {
    let address = env.cluster.run(&format!(
        "get service {service} -n {namespace} -o jsonpath={{.spec.clusterIP}}"
    ));
    let password = env
        .cluster
        .run("get secret dev-mirror -n dev-ci -o go-template={{.data.password|base64decode}}");
    let credentials = if service == "git-write" {
        format!("pipeline:{password}@")
    } else {
        String::new()
    };
    format!("http://{credentials}{address}:8080/{path}")
}

fn read_catalog(env: &LabEnv) -> Value {
    serde_json::from_str(&env.run_on_machine(&format!("{UPSTREAM_GIT} show gitops/dev:catalog/dev.json")))
        .unwrap()
}

fn copy_image(env: &LabEnv, from: &str, to: &str) {
    let [from, to] = [from, to].map(|image| format!("docker://{image}"));
    env.run_on_worker(
        &[
            "skopeo",
            "--insecure-policy",
            "copy",
            "--src-tls-verify=false",
            "--dest-tls-verify=false",
            &from,
            &to,
        ],
        "",
    );
}

pub fn check_up(env: &LabEnv) {
    // The registry starts, but the mirror cannot start until the tools image exists.
    env.run_lab("infra apply --confirm --no-wait", 1)
        .assert_contains(&[
            "created   Deployment lab-registry/registry",
            "not-ready Pipeline dev-ci/dev",
        ]);
    env.cluster.run("delete deployment git-read -n dev-git");
    env.cluster
        .run("rollout status deployment/registry -n lab-registry --timeout=120s");
    // The example's base image goes into the local registry, which the Pipeline tries before Docker Hub.
    copy_image(
        env,
        "10.87.0.1:5000/library/busybox:1",
        "127.0.0.1:5000/library/debian:12-slim",
    );

    let first = env.run_lab("up --confirm", 0);
    first.assert_contains(&["git version", "Application delivery/dev", "PipelineRun dev-"]);
    assert_eq!(env.run_lab("up --confirm -o json", 0).changes(), [""; 0]);
    assert_eq!(
        read_catalog(env)["commit"],
        env.run_on_machine("git rev-parse HEAD")
    );
    assert!(
        env.run_on_machine("cat /tmp/proxy.log")
            .contains(&format!("CONNECT {NODE}:22"))
    );
    let application = env.run_on_machine(&format!("{UPSTREAM_GIT} show gitops/dev:argocd/dev.yaml"));
    assert!(
        application.contains("targetRevision: gitops/dev"),
        "{application}"
    );

    // The test applies the manifest instead of Argo CD. The image is copied because the VM node uses another
    // registry.
    let image = read_catalog(env)["images"]["agent"]["image"]
        .as_str()
        .unwrap()
        .to_owned();
    let manifest = env.run_on_machine(&format!("{UPSTREAM_GIT} show gitops/dev:deploy/agents.yaml"));
    assert!(
        image.starts_with("127.0.0.1:5000/dev/agent@sha256:"),
        "{manifest}"
    );
    assert!(manifest.contains(&format!("image: {image} ")), "{manifest}");
    copy_image(env, &image, "10.87.0.1:5000/dev/agent:built");
    let manifest = manifest.replace(&image, "brood.local/dev/agent:built");
    brood_e2e::run_with_input(
        &mut env.cluster.kubectl_command(&["apply", "-f", "-"]),
        manifest.as_bytes(),
    )
    .unwrap();
}

pub fn check_builds(env: &LabEnv) {
    env.cluster.wait_for_set_ready("agents");
    assert_eq!(
        env.cluster.run_shell("agents-0", "cat /workspace/task.md"),
        "Keep the tests passing."
    );
    check_mirror_services(env);

    // Only a manifest changes, so the image is reused and no VM is replaced.
    let before = read_catalog(env);
    let commit = env.run_on_machine("sed -i s/512Mi/1Gi/ deploy/agents.yaml; git commit -qam More; git push -q origin main; git rev-parse HEAD");
    env.run_lab("build --confirm", 0).assert_contains(&[&commit]);
    assert_eq!(
        (&read_catalog(env)["commit"], &read_catalog(env)["images"]),
        (&json!(commit), &before["images"])
    );
    assert!(
        env.run_on_machine(&format!("{UPSTREAM_GIT} show gitops/dev:deploy/agents.yaml"))
            .contains("1Gi")
    );
    let count_runs = || {
        env.cluster
            .run("get pipelineruns.tekton.dev -n dev-ci -o name")
            .lines()
            .count()
    };
    env.run_lab(&format!("build --confirm --commit {}", "a".repeat(40)), 1)
        .assert_contains(&["missing object"]);
    assert_eq!(count_runs(), 2);

    check_build_benchmark(env);
    // A pinned commit survives a rewrite of the upstream history.
    env.run_on_machine("git reset -q --hard HEAD~2; git push -qf origin main");
    check_diverged_branches(env);
    let refs = env.run_on_machine(&format!(
        "git ls-remote {}",
        mirror_url(env, "dev-git", "git-read", REPOSITORY_PATH)
    ));
    assert!(refs.contains(&format!("refs/snapshots/dev/{commit}")), "{refs}");
    assert!(
        refs.contains(&format!(
            "{}\trefs/heads/main",
            before["commit"].as_str().unwrap()
        )),
        "{refs}"
    );
    // Neither the second `up` nor a benchmark consumed a build sequence number.
    let build_refs = Vec::from_iter(refs.lines().filter(|line| line.contains("refs/builds/")));
    assert_eq!(build_refs[1..], [format!("{commit}\trefs/builds/gitops/dev/2")]);
}

fn check_mirror_services(env: &LabEnv) {
    let [read, write] =
        ["git-read", "git-write"].map(|service| mirror_url(env, "dev-git", service, REPOSITORY_PATH));
    let anonymous = format!("http://{}", write.split_once('@').unwrap().1);
    let first = env.run_on_machine("git rev-parse HEAD");
    for (url, refspec, expected_message) in [
        (&read, "HEAD:refs/heads/gitops/dev", "403"),
        (
            &anonymous,
            "HEAD:refs/heads/gitops/dev",
            "could not read Username",
        ),
        (
            &write.replace("pipeline:", "pipeline:x"),
            "HEAD:refs/heads/gitops/dev",
            "Authentication failed",
        ),
        (&write, "+HEAD:refs/heads/gitops/dev", "non-fast-forward"),
        (&write, "HEAD:refs/heads/other", "only a GitOps branch"),
        (
            &write,
            &format!(":refs/snapshots/dev/{first}"),
            "only a GitOps branch",
        ),
    ] {
        let output_text =
            env.run_on_machine(&format!("! GIT_TERMINAL_PROMPT=0 git push {url} {refspec} 2>&1"));
        assert!(output_text.contains(expected_message), "{refspec}: {output_text}");
    }
}

fn check_diverged_branches(env: &LabEnv) {
    let write = mirror_url(env, "dev-git", "git-write", REPOSITORY_PATH);
    let commit = |clone: &str, change: &str| {
        env.run_on_machine(&format!("cd /tmp/{clone}; git pull -q --ff-only; {change}; git add .; git commit -q -m {clone}; git push -q"))
    };
    env.run_on_machine(&format!(
        "git clone -q -b gitops/dev {write} /tmp/mirror; git clone -q -b gitops/dev /{REPOSITORY_PATH} /tmp/upstream"
    ));
    // Git uses chunked transfer encoding for a push of this size.
    commit("mirror", "head -c 3000000 /dev/urandom >large; echo ours >note");
    commit("upstream", "echo theirs >note; touch theirs");
    assert_eq!(
        env.run_lab("mirror sync --confirm -o json", 0).report["mirror"]["unflushed"],
        2
    );
    env.run_lab("mirror flush --confirm", 1)
        .assert_contains(&["CONFLICT", "note", "both are kept"]);
    commit("upstream", "rm note");
    env.run_lab("mirror flush --confirm", 0);
    let files = env.run_on_machine(&format!("{UPSTREAM_GIT} ls-tree --name-only gitops/dev | xargs"));
    assert_eq!(files, "argocd benchmarks catalog deploy large note theirs");
}

fn check_build_benchmark(env: &LabEnv) {
    let dockerfile = r"FROM 127.0.0.1:5000/library/debian:12-slim\nRUN %s\n";
    env.run_on_machine(&format!(
        "mkdir -p good/agent bad/agent; printf '{dockerfile}' true >good/agent/Dockerfile
        printf '{dockerfile}' 'echo write: No space left on device; false' >bad/agent/Dockerfile
        git add .; git commit -qm Benchmarks; git push -q origin main"
    ));
    env.user
        .write("lanes.yaml", "good: {images: good}\nbad: {images: bad}\n");
    let profile = |name: &str| json!({ "profile": name, "runtimeLaneConfigRef": format!("lanes.yaml#{name}"), "requiredTimings": ["queue", "images", "gitops", "total"] });
    let profiles = json!({ "targets/0/ciBuildBenchmarks": [profile("good"), profile("bad")] });
    let run = |line: &str, code| env.run_lab_with(&profiles, &format!("ci-build-benchmark {line}"), code);
    run("status", 1).assert_contains(&["--profile"]);
    run("benchmark --profile good --dry-run", 0).assert_contains(&["reuse-layers"]);
    let timings = run("benchmark --profile good --confirm -o json", 0).report["timings"].take();
    assert!(
        timings["total"].as_u64().unwrap() >= timings["build"].as_u64().unwrap().max(1),
        "{timings}"
    );
    run("logs --profile good", 0).assert_contains(&["Building agent"]);
    run("benchmark --profile bad --confirm --no-wait", 0).assert_contains(&["running"]);
    wait_until("the run has failed", || {
        env.cluster
            .run("get pipelineruns.tekton.dev -n dev-ci -o jsonpath={..reason}")
            .contains("Failed")
    });
    assert_eq!(
        run("status --profile bad -o json", 3).report["failureFamily"],
        "disk"
    );
}
