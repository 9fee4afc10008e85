//! Tests of snapshots as OCI artifacts: what a registry stores, and copying between registries.

use std::process::Command;

use brood_e2e::{Guest, Node, Registry, Vm, create_scratch_dir, run_with_input, vm::TENANT};
use brood_supervisor_api::{Key, Origin, VmResources, VmSpec};
use serde_json::json;

use crate::{
    support::{list_files, run_command, with_two_supervisors},
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

const GUEST: Guest = Guest::SMALL;

#[test]
fn registry_receives_only_new_chunks_and_no_plaintext() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |registry, mut nodes| {
        let mut vm = Vm::start_with_data(&nodes[0].supervisor, GUEST).await?;
        // The secret is long and random, so that compression alone would not hide it.
        let write_secret_script = "head -c 300000 /dev/urandom | tee /secret > /dev/shm/secret; sync; od -An -tx1 -j 100000 -N 16 /secret";
        let secret = vm.exec(&["sh", "-c", write_secret_script], b"").await?;
        let secret: Vec<u8> = secret
            .split_whitespace()
            .map(|byte| u8::from_str_radix(byte, 16).unwrap())
            .collect();
        let (_, first) = vm.hibernate().await?;
        let contains_bytes = |directory: &std::path::Path, text: &[u8]| {
            list_files(directory).iter().any(|file| {
                std::fs::read(file).is_ok_and(|data| data.windows(text.len()).any(|window| window == text))
            })
        };
        assert!(
            contains_bytes(&nodes[0].store_dir(), &secret),
            "the search must find the secret in the unencrypted store"
        );
        assert!(!contains_bytes(&registry.storage_dir(), &secret));
        assert!(!contains_bytes(&registry.storage_dir(), b"pc-q35"));

        // Uploads stay incremental after a supervisor restart, and for a forked child.
        nodes[0].restart().await?;
        let mut vm = vm.reconnect().await?;
        vm.wake().await?;
        vm.query_worker("change 4").await?;
        let (_, second) = vm.hibernate().await?;
        let mut child =
            Vm::clone_from_snapshot(&nodes[0].supervisor, GUEST, &vm.request_snapshot().await?).await?;
        let (origin, third) = child.hibernate().await?;
        assert!(first > 64 << 20, "{first} {second} {third}");
        assert!((4 << 20..8 << 20).contains(&second), "{first} {second} {third}");
        assert!(third < 3 << 20, "{first} {second} {third}");

        let get_rejection = async |change: fn(VmSpec) -> VmSpec| {
            let mut vm = Vm::create(
                &nodes[1].supervisor,
                change(Vm::build_spec(GUEST, origin.clone())),
            )
            .await?;
            let error = vm.wait_for_error().await?;
            vm.remove().await.map(|()| error.message)
        };
        assert!(
            get_rejection(|spec| VmSpec {
                key: Some(Key([8; 32])),
                ..spec
            })
            .await?
            .contains("cannot be decrypted with this namespace's key")
        );
        let larger = get_rejection(|spec| VmSpec {
            resources: VmResources {
                cpus: 2,
                ..spec.resources
            },
            ..spec
        })
        .await?;
        assert!(larger.contains("has 1 CPU, 256Mi of memory"), "{larger}");
        assert!(larger.contains("requests 2 CPU"), "{larger}");
        Ok(())
    });
}

#[test]
fn skopeo_copies_snapshot_to_registry_with_tls_and_auth() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |mut registry, nodes| {
        let mut parent = Vm::start_with_data(&nodes[0].supervisor, GUEST).await?;
        parent.hibernate().await?;
        let mut child =
            Vm::clone_from_snapshot(&nodes[0].supervisor, GUEST, &parent.request_snapshot().await?).await?;
        child.query_worker("change 4").await?;
        let checksum = child.query_worker("check").await?;
        let (origin, _) = child.hibernate().await?;
        let Origin::Snapshot { id, .. } = &origin else {
            unreachable!()
        };

        let keys = create_scratch_dir()?;
        let path = |name: &str| keys.path().join(name);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        std::fs::write(path("ca.crt"), identity.cert.pem())?;
        std::fs::write(path("key.pem"), identity.signing_key.serialize_pem())?;
        std::fs::write(path("users"), crate::images::HTPASSWD)?;
        let private = Registry::start_with(5001, |config| {
            config["http"]["tls"] = json!({ "certificate": path("ca.crt"), "key": path("key.pem") });
            config["auth"] = json!({ "htpasswd": { "realm": "test", "path": path("users") } });
        })?;
        let [from, to] = [&registry, &private]
            .map(|target| format!("docker://{}/snapshots/{TENANT}:{id}", target.address));
        run_command(&format!(
            "skopeo --insecure-policy copy --src-tls-verify=false --dest-tls-verify=false --dest-creds=ali:sesame {from} {to}"
        ));
        registry.kill()?;

        let ca_certificate = path("ca.crt").to_string_lossy().into_owned();
        let node = Node::start(
            3,
            &[
                "--local-registry",
                &private.address,
                "--registry-ca",
                &ca_certificate,
            ],
        )
        .await?;
        let mut rejected = Vm::create(&node.supervisor, Vm::build_spec(GUEST, origin.clone())).await?;
        assert!(rejected.wait_for_error().await?.message.contains("denied access"));
        rejected.remove().await?;

        let mut login = Command::new("skopeo");
        login.args([
            "login",
            "--tls-verify=false",
            "-u",
            "ali",
            "-p",
            "sesame",
            &private.address,
            "--authfile",
        ]);
        run_with_input(login.arg(node.path().join("config.json")), b"")?;
        let mut node = node;
        node.restart().await?;
        let mut vm = Vm::start(&node.supervisor, GUEST, origin).await?;
        assert_eq!(vm.query_worker("check").await?, checksum);
        vm.exec(
            &[
                "sh",
                "-c",
                "echo 3 > /proc/sys/vm/drop_caches; cat /bin/busybox > /dev/null",
            ],
            b"",
        )
        .await?;
        assert!(vm.hibernate().await?.1 < 8 << 20);
        Ok(())
    });
}

#[test]
fn garbage_collected_packs_are_uploaded_again() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |mut registry, nodes| {
        let mut vm = Vm::start_with_data(&nodes[0].supervisor, GUEST).await?;
        let checksum = vm.query_worker("check").await?;
        let (Origin::Snapshot { id, .. }, first) = vm.hibernate().await? else {
            unreachable!()
        };
        run_command(&format!(
            "skopeo delete --tls-verify=false docker://{}/snapshots/{TENANT}:{id}",
            registry.address
        ));
        registry.collect_garbage()?;

        vm.wake().await?;
        let (origin, second) = vm.hibernate().await?;
        assert!(second > first * 9 / 10, "{first} then {second}");
        assert_eq!(
            Vm::start(&nodes[1].supervisor, GUEST, origin)
                .await?
                .query_worker("check")
                .await?,
            checksum
        );
        Ok(())
    });
}
