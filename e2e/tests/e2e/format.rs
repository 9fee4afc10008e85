//! Tests that data from earlier releases still loads. Files under `fixtures` are immutable, so a new format
//! needs new files.

use std::{path::Path, process::Command, sync::Arc};

use brood_e2e::{
    Guest, Vm, create_scratch_dir, run_with_input,
    vm::{KEY, TENANT},
};
use brood_registry::{Registries, Settings};
use brood_store::{Remote, Snapshot, SnapshotName, Store};
use brood_supervisor_api::Origin;

use crate::{
    support::with_two_supervisors,
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1");

/// The fixture has two generations. In the first, page `n` of each volume is filled with `n`. The second sets
/// every third page to 0 and every fifth page to 255.
fn assert_matches_fixture(snapshot: &Snapshot) {
    assert_eq!(snapshot.devices, b"devices");
    assert_eq!(snapshot.working_set["memory"], [1, 0]);
    for (name, size) in [("memory", 256 << 20), ("disk", 10 << 30)] {
        let volume = &snapshot.volumes[name];
        assert_eq!(volume.size(), size);
        for page in 0..40u8 {
            let byte = if page % 5 == 0 {
                255
            } else if page % 3 == 0 {
                0
            } else {
                page
            };
            assert_eq!(
                volume.read(u64::from(page) * 4096, 4096).unwrap(),
                [byte; 4096],
                "{name} page {page}"
            );
        }
        assert_eq!(volume.read(size - 4, 4).unwrap(), b"last");
    }
}

fn copy_fixture(from: &str, to: &Path) {
    run_with_input(
        Command::new("cp")
            .arg("-rT")
            .arg(format!("{FIXTURES}/{from}"))
            .arg(to),
        b"",
    )
    .unwrap();
}

#[test]
fn format_1_store_opens() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let directory = create_scratch_dir().unwrap();
    copy_fixture("data/store", directory.path());
    let store: Arc<Store> = Store::open(directory.path()).unwrap();
    assert_matches_fixture(
        &store
            .load(&SnapshotName {
                tenant: TENANT.into(),
                id: "fixture".into(),
            })
            .unwrap()
            .unwrap(),
    );
}

/// The fixture requires a CPU feature that does not exist, so it also represents a snapshot from an
/// incompatible host.
#[test]
fn format_1_artifact_and_persisted_vm_load_and_incompatible_cpu_is_rejected() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |registry, mut nodes| {
        let target = format!("docker://{}/snapshots/{TENANT}:fixture", registry.address);
        let source = format!("oci:{FIXTURES}/artifact:fixture");
        run_with_input(
            Command::new("skopeo").args([
                "--insecure-policy",
                "copy",
                "--dest-tls-verify=false",
                &source,
                &target,
            ]),
            b"",
        )?;
        let index: serde_json::Value =
            serde_json::from_slice(&std::fs::read(format!("{FIXTURES}/artifact/index.json"))?)?;
        let digest = index["manifests"][0]["digest"].as_str().unwrap();

        let origin = Origin::Snapshot {
            id: "fixture".into(),
            digest: Some(digest.into()),
            keep_identity: true,
        };
        let mut pulled = Vm::create(&nodes[0].supervisor, Vm::build_spec(Guest::SMALL, origin)).await?;
        nodes[1].kill().await?;
        copy_fixture("data", &nodes[1].path().join("data"));
        nodes[1].restart().await?;
        let mut persisted = Vm::create(
            &nodes[1].supervisor,
            nodes[1].supervisor.list_vms().await?.remove(0),
        )
        .await?;
        for vm in [&mut pulled, &mut persisted] {
            let rejection = vm.wait_for_error().await?.message;
            assert!(
                rejection.contains("this node cannot restore the snapshot"),
                "{rejection}"
            );
        }

        let directory = create_scratch_dir()?;
        let registries = Registries::new(&Settings {
            local: Some(registry.url()),
            ca_files: vec![],
        })?;
        let remote = Remote::new(
            Store::open(directory.path())?,
            registries,
            format!("brood.local/snapshots/{TENANT}"),
        );
        remote.set_key(KEY);
        let snapshot = remote.pull(digest).await?;
        remote.fetch_all(&snapshot).await?;
        assert_matches_fixture(&snapshot);
        Ok(())
    });
}
