//! Tests of container image content, name resolution and pull authorization.

use std::process::Command;

use brood_e2e::{Guest, Node, Registry, Vm, create_scratch_dir, run_with_input};
use brood_registry::Layout;
use brood_supervisor_api::{Login, Origin, VmSpec};
use serde_json::{Value, json};

use crate::{
    bad_input::assert_pod_fails,
    support::{TestCluster, build_pod, build_set, builtin_image_dir, unshare_network},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

#[test]
fn multi_platform_layered_image_boots_with_metadata_intact() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::up(1);
    let directory = create_scratch_dir().unwrap();
    let script = r#"cp -r "$0" layout; mkdir -p root/etc root/bin; cd root
        touch etc/.wh.group bin/.wh.vi; echo text > file; ln file twin; ln -s file link
        chown 12:34 file; chmod 4750 file; python3 -c 'import os; os.setxattr("file", "user.colour", b"red")'
        tar --xattrs --numeric-owner -czf ../layer ."#;
    run_with_input(
        Command::new("sh")
            .args(["-ec", script])
            .arg(builtin_image_dir("debian"))
            .current_dir(directory.path()),
        b"",
    )
    .unwrap();
    let layout = Layout(directory.path().join("layout"));
    let mut manifest: Value = serde_json::from_slice(&layout.read_manifest().unwrap().1).unwrap();
    let layer = std::fs::read(directory.path().join("layer")).unwrap();
    // In Debian /bin is a symlink, which this layer replaces with a directory.
    manifest["layers"].as_array_mut().unwrap().push(
        layout
            .add_blob("application/vnd.oci.image.layer.v1.tar+gzip", &layer)
            .unwrap(),
    );
    layout.set_manifest(manifest.to_string().as_bytes()).unwrap();
    cluster.push_layout(&layout.0, "team/layered:amd64").unwrap();
    cluster
        .push_layout(&builtin_image_dir("busybox"), "team/layered:arm64")
        .unwrap();

    let entry = |layout: &Layout, architecture: &str| {
        let raw = layout.read_manifest().unwrap().1;
        let platform = json!({ "os": "linux", "architecture": architecture });
        json!({ "mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": brood_registry::digest(&raw), "size": raw.len(), "platform": platform })
    };
    let kind = "application/vnd.oci.image.index.v1+json";
    let amd64_entry = entry(&layout, "amd64");
    let index = json!({ "schemaVersion": 2, "mediaType": kind, "manifests": [entry(&Layout(builtin_image_dir("busybox")), "arm64"), amd64_entry] });
    let mut put = Command::new("curl");
    put.args([
        "--noproxy",
        "*",
        "-fsS",
        "-XPUT",
        "--data-binary",
        "@-",
        "-H",
        &format!("Content-Type: {kind}"),
    ]);
    put.arg(format!(
        "{}/v2/team/layered/manifests/latest",
        brood_e2e::REGISTRY
    ));
    cluster
        .run_in_network(|| run_with_input(&mut put, index.to_string().as_bytes()))
        .unwrap();

    ["first", "second"]
        .iter()
        .for_each(|name| cluster.apply(&build_set(name, &json!({ "image": "team/layered" }))));
    ["first", "second"]
        .iter()
        .for_each(|name| cluster.wait_for_set_ready(name));
    let inspect_script = r#"stat -c '%u:%g %a %h' /file; readlink /link; ls -A /bin /etc/group 2>&1
        python3 -c 'import os; print(os.getxattr("/twin", "user.colour"))'"#;
    assert_eq!(
        cluster.run_shell("first-0", inspect_script),
        "12:34 4750 2\nfile\nls: cannot access '/etc/group': No such file or directory\n/bin:\nb'red'"
    );
    assert_eq!(
        cluster.get("cs/second")["status"]["agents"][0]["imageID"],
        amd64_entry["digest"]
    );
    let pulls = cluster.run("get events --field-selector reason=Pulled -o jsonpath={..message}");
    assert_eq!(pulls.matches("Pulled team/layered").count(), 1, "{pulls}");

    // A running VM no longer needs its image, and a new VM follows its pull policy.
    cluster.run_brood(&["image", "remove", "team/layered"]).unwrap();
    let build_container = |policy: &str, image: &str| json!({ "image": image, "imagePullPolicy": policy, "command": ["/usr/bin/true"] });
    for (name, container) in [
        ("kept", build_container("IfNotPresent", "team/layered")),
        ("fresh", build_container("Always", "team/layered")),
        ("local", build_container("Never", "busybox")),
    ] {
        cluster.apply(&build_pod(
            name,
            "",
            &container,
            &json!({ "restartPolicy": "Never" }),
        ));
    }
    cluster.wait("pod/kept", "jsonpath={.status.phase}=Succeeded");
    assert_pod_fails(
        &cluster,
        "fresh",
        "ErrImagePull",
        "brood.local/team/layered is not in the registry",
    );
    assert!(
        !cluster
            .run("get pod/fresh -o jsonpath={..waiting.message}")
            .contains("docker.io")
    );
    assert_pod_fails(&cluster, "local", "ErrImageNeverPull", "imagePullPolicy is Never");
    cluster.patch_set(
        "second",
        &json!({ "agent": { "forcePull": true, "image": "team/layered:amd64" } }),
    );
    cluster.wait(
        "pod/second-0",
        "jsonpath={.spec.containers[0].imagePullPolicy}=Always",
    );
}

pub const HTPASSWD: &str = "ali:$2b$04$i948VEWKyapLL4qVhTt0puNYiRqj6mWmaZX4xxWgeAduY1tyf5FlC";

/// The test passes credentials to the supervisor directly, as a node does for a pull secret.
#[test]
fn registry_credentials_are_not_shared_between_namespaces() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    unshare_network();
    let keys = create_scratch_dir().unwrap();
    std::fs::write(keys.path().join("users"), HTPASSWD).unwrap();
    let registry = Registry::start_with(5000, |config| {
        config["auth"] = json!({ "htpasswd": { "realm": "test", "path": keys.path().join("users") } })
    });
    let registry = registry.unwrap();
    let mut copy = Command::new("skopeo");
    copy.args([
        "--insecure-policy",
        "copy",
        "--dest-tls-verify=false",
        "--dest-creds=ali:sesame",
    ]);
    run_with_input(
        copy.arg(format!("oci:{}", builtin_image_dir("busybox").display()))
            .arg(format!("docker://{}/secret", registry.address)),
        b"",
    )
    .unwrap();
    let test = async {
        let node = Node::start(1, &["--local-registry", &registry.url()]).await?;
        let start = async |tenant: &str, passwords: &[&str]| {
            let origin = Origin::Image {
                reference: format!("{}/secret", registry.address),
                from_template: false,
            };
            let mut spec = VmSpec {
                tenant: tenant.into(),
                ..Vm::build_spec(Guest::SMALL, origin)
            };
            let login = |password: &&str| Login {
                server: registry.address.clone(),
                user: "ali".into(),
                password: (*password).into(),
            };
            spec.startup.logins = passwords.iter().map(login).collect();
            spec.startup.pull = brood_supervisor_api::PullPolicy::IfNotPresent;
            Vm::create(&node.supervisor, spec)
                .await?
                .wait_until_running()
                .await
        };
        start("first", &["stale", "sesame"]).await?;
        assert!(
            start("second", &[])
                .await
                .unwrap_err()
                .to_string()
                .contains("denied access")
        );
        anyhow::Ok(())
    };
    tokio::runtime::Runtime::new().unwrap().block_on(test).unwrap();
}

#[test]
fn pull_secret_reaches_supervisor_once_created() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let cluster = TestCluster::pooled(1);
    cluster.apply(&build_pod(
        "private",
        "true",
        &json!({ "image": "team/absent" }),
        &json!({ "imagePullSecrets": [{ "name": "login" }] }),
    ));
    cluster.wait_for_event(
        "private",
        "FailedToRetrieveImagePullSecret",
        "login: the Secret does not exist",
    );
    cluster.run("create secret docker-registry login --docker-server=brood.local --docker-username=ali --docker-password=a:b");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let supervisor = cluster.supervisor_client("node-1").unwrap();
    let login = Login {
        server: "brood.local".into(),
        user: "ali".into(),
        password: "a:b".into(),
    };
    crate::support::wait_until("the supervisor has the credentials", || {
        runtime
            .block_on(supervisor.list_vms())
            .unwrap()
            .iter()
            .any(|vm| vm.startup.logins == [login.clone()])
    });
}

/// Leaves the set `system` running with only its main agent, because its boot is too slow to repeat.
pub fn check_systemd_image_boots_and_forks(cluster: &TestCluster) {
    let larger = json!({ "limits": { "memory": "512Mi" } });
    // There is no TCP probe, because under emulation sshd needs most of a vCPU to accept one each second.
    let mut set = build_set(
        "system",
        &json!({ "image": "debian-systemd", "resources": larger }),
    );
    set["spec"]["snapshotPolicy"] = "never".into();
    cluster.apply(&set);
    cluster.run("wait cs/system --for=condition=Ready --timeout=300s");
    cluster.run_shell(
        "system-0",
        "systemctl is-system-running --wait; systemctl start ssh",
    );
    cluster.scale("system", 1);
    assert_eq!(
        cluster.run_shell(
            "system-1",
            "cat /proc/1/comm; hostname; test -e /boot/vmlinuz-$(uname -r) && echo own"
        ),
        "systemd\nsystem-1\nown"
    );
    let key = |pod| cluster.run_shell(pod, "cat /etc/ssh/ssh_host_ed25519_key.pub 2>/dev/null || true");
    crate::support::wait_until("each has a host key of its own", || {
        !key("system-1").is_empty() && key("system-0") != key("system-1")
    });
    cluster.scale("system", 0);
}
