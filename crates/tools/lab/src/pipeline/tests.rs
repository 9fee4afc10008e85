//! Tests of the step scripts, which run with real git in a temporary directory.

use std::process::Command;

use tempfile::TempDir;

/// A temporary directory that replaces a pod's `/work`, and contains a source and a mirror repository.
struct Workspace(TempDir);

impl Workspace {
    fn with_files(files: &str) -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        let script = r#"git init -q --bare /work/mirror; git init -q /work/source; cd /work/source
            for file in $FILES; do mkdir -p "$(dirname "$file")"; echo "$file" >"$file"; done
            git add .; git commit -qm First"#;
        workspace.run(script, &[("FILES", files)]).unwrap();
        workspace
    }

    /// Returns the script's stdout on success, and its stderr on failure.
    fn run(&self, script: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let root = self.0.path().to_str().unwrap();
        let script = format!("{}{script}", crate::host::PRELUDE).replace("/work", root);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        for role in ["AUTHOR", "COMMITTER"] {
            shell
                .env(format!("GIT_{role}_NAME"), "Ali")
                .env(format!("GIT_{role}_EMAIL"), "ali@example.com");
        }
        shell.envs(["READ_URL", "WRITE_URL"].map(|name| (name, format!("{root}/mirror"))));
        shell.env("RESULT", format!("{root}/result")).envs([
            ("IMAGES", "images"),
            ("MANIFESTS", "deploy"),
            ("GITOPS", "gitops/dev"),
            ("GITOPS_PATH", "deploy"),
            ("CATALOG", "catalog.json"),
            ("APPLICATION_FILE", "application.yaml"),
            ("APPLICATION", ""),
            ("PREFIX", "registry/dev"),
            ("BUILT", ""),
            ("DEPLOY", "true"),
        ]);
        let output = shell.envs(variables.iter().copied()).output().unwrap();
        let to_text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            Ok(to_text(&output.stdout))
        } else {
            Err(to_text(&output.stderr))
        }
    }

    fn commit(&self, variables: &[(&str, &str)]) -> Result<String, String> {
        self.run(
            concat!("rm -rf /work/gitops\n", include_str!("commit.sh")),
            variables,
        )
    }
}

#[test]
fn manifest_in_a_subdirectory_needs_kustomize_or_helm() {
    let plan = |files: &str| Workspace::with_files(files).run(include_str!("plan.sh"), &[]);
    assert!(
        plan("deploy/a.yaml deploy/vms/b.yaml")
            .unwrap_err()
            .contains("not deploy deploy/vms/b.yaml")
    );
    assert!(plan("deploy/vms/kustomization.yaml").is_err());
    for files in [
        "deploy/kustomization.yaml deploy/vms/b.yaml",
        "deploy/Chart.yaml deploy/templates/b.yaml",
    ] {
        assert!(plan(files).is_ok(), "{files}");
    }
    assert!(plan("deploy/a.yaml deploy/notes/README.md").is_ok());
}

#[test]
fn older_build_does_not_overwrite_newer_deployment() {
    let workspace = Workspace::with_files("deploy/a.yaml");
    let new_commit = "cd /work/source; git commit -q --allow-empty -m Next; git rev-parse HEAD";
    let [first, second, third] = [(); 3].map(|()| workspace.run(new_commit, &[]).unwrap());
    let pin = |sequence_number: u32, commit: &str| {
        let script = format!(
            "git -C /work/source push -q /work/mirror {commit}:refs/builds/gitops/dev/{sequence_number}"
        );
        workspace.run(&script, &[]).unwrap();
    };
    let deploy = |commit: &str| workspace.commit(&[("COMMIT", commit)]);
    for (sequence_number, commit) in [(9, &first), (10, &second), (11, &third)] {
        pin(sequence_number, commit);
    }
    deploy(&second).unwrap();
    assert!(
        deploy(&first)
            .unwrap_err()
            .contains(&format!("a later build has deployed {second}"))
    );
    deploy(&third).unwrap();
    pin(12, &first);
    deploy(&first).unwrap();
    assert!(
        workspace
            .run("git -C /work/mirror show gitops/dev:catalog.json", &[])
            .unwrap()
            .contains(&first)
    );
}

#[test]
fn image_is_reused_only_for_same_git_tree() {
    // The registry is faked by a file that lists the pushed tags.
    const REGISTRY: &str = r#"
        digest_of() { grep -qxF "${1##*/}" /work/pushed && echo sha256:d; }
        buildah() { for last; do :; done; echo "${last##*:}" >>/work/pushed; echo sha256:d >/work/digest; }
    "#;
    let workspace = Workspace::with_files("deploy/a.yaml");
    let build = |commit: &str, tree: &str| {
        let variables =
            "ENDPOINT=r REGISTRY=r LANE=dev REUSE_MIRROR=true REUSE_DEPENDENCIES=false REUSE_LAYERS=false
            REUSE_CATALOG=true REUSE_IMAGES=true EARLIER_CATALOGS='benchmarks/*.json'";
        let script = [variables, REGISTRY, include_str!("images.sh")].join("\n");
        workspace
            .run(
                &script,
                &[("COMMIT", commit), ("PLANNED", &format!("agent={tree}"))],
            )
            .unwrap()
    };
    assert_eq!(build("c1", "a"), "Building agent");
    assert_eq!(build("c1", "b"), "Building agent");
    assert_eq!(build("c1", "a"), "agent is already built from this commit");

    workspace.run("echo sha256:d >>/work/pushed", &[]).unwrap();
    for catalog in ["benchmarks/run-1.json", "benchmarks/run-2.json"] {
        workspace
            .commit(&[
                ("COMMIT", "c1"),
                ("DEPLOY", "false"),
                ("CATALOG", catalog),
                ("BUILT", "agent=a=sha256:d"),
            ])
            .unwrap();
    }
    assert_eq!(build("c2", "a"), "agent has not changed");
    assert_eq!(build("c2", "b"), "Building agent");
}
