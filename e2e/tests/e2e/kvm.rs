//! Tests fork and wake on KVM. If the host has no working KVM, the test reruns itself inside a Brood guest
//! whose emulated CPU supports virtualization. That guest's kernel is too old for userfaultfd write
//! protection, so this also covers the fallback dirty page tracking and cgroup v2.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use brood_cluster::Home;
use brood_e2e::{Guest, Vm, brood_command, create_scratch_dir, run_with_input};
use brood_supervisor_api::Accelerator;
use serde_json::json;

use crate::{
    support::{TestCluster, build_set, with_two_supervisors},
    timeout::{LONG_TIMEOUT, TestTimeout},
};

const NESTED_VARIABLE: &str = "BROOD_TEST_NESTED";

#[test]
fn fork_and_wake_on_kvm() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let is_nested = std::env::var_os(NESTED_VARIABLE).is_some();
    if !is_nested
        && !run_with_input(brood_command().arg("doctor"), b"")
            .unwrap()
            .contains("KVM booted")
    {
        return run_nested();
    }
    with_two_supervisors(async |_registry, nodes| {
        let host = nodes[0].supervisor.get_host_info().await?;
        assert_eq!(
            host.platform.accelerator,
            Accelerator::Kvm,
            "{:?}",
            host.kvm_error
        );
        assert_eq!(host.cgroup_error, None);
        let guest = Guest {
            memory: 160 << 20,
            data_mib: 8,
            ..Guest::SMALL
        };
        let mut parent = Vm::start_with_data(&nodes[0].supervisor, guest).await?;
        crate::access::assert_cgroup_limits(nodes[0].process()?.children()[0], guest.memory);
        parent.create_snapshot().await?;
        parent.query_worker("change 1").await?;
        let checksum = parent.query_worker("check").await?;
        let mut child =
            Vm::clone_from_snapshot(&nodes[0].supervisor, guest, &parent.request_snapshot().await?).await?;
        parent.query_worker("change 1").await?;
        assert_eq!(child.query_worker("check").await?, checksum);
        parent.remove().await?;

        let (origin, _) = child.hibernate().await?;
        assert_eq!(
            Vm::start(&nodes[1].supervisor, guest, origin)
                .await?
                .query_worker("check")
                .await?,
            checksum
        );
        Ok(())
    });
}

fn run_nested() {
    let root = create_scratch_dir().unwrap();
    let test = std::env::current_exe().unwrap();
    copy_host_programs(root.path(), &test);
    let cluster = TestCluster::pooled(1);
    cluster.push_tree(root.path(), "/bin/true", "outer").unwrap();
    cluster.apply(&build_set("outer", &json!({ "image": "brood.local/outer", "mode": "run", "resources": { "limits": { "memory": "3Gi" } } })));
    cluster.wait_for_set_ready("outer");
    let script = r#"
        ln -s "$BROOD_HOME/assets/kernel/lib/modules" /lib/modules
        modprobe -a kvm-amd fuse tun veth bridge crc32c-intel nf_tables nft_reject_ipv4
        chmod 666 /dev/kvm
        exec "$0" --include-ignored --exact kvm::fork_and_wake_on_kvm"#;
    let home_variable = format!(
        "BROOD_HOME={}",
        Home::from_env().assets_dir().parent().unwrap().display()
    );
    let run = [
        "exec",
        "outer-0",
        "--",
        "env",
        &home_variable,
        &format!("{NESTED_VARIABLE}=1"),
        "sh",
        "-ec",
        script,
        test.to_str().unwrap(),
    ];
    assert!(
        cluster
            .kubectl(&run)
            .unwrap()
            .contains("test result: ok. 1 passed")
    );
}

/// Copies the programs that the test needs, with their libraries and data, to the same paths under `root`.
fn copy_host_programs(root: &Path, test: &Path) {
    let assets = Home::from_env().assets_dir();
    let plugins = brood_cluster::cni_bin_dirs()
        .into_iter()
        .flat_map(|directory| ["bridge", "host-local"].map(|name| directory.join(name)));
    let programs: Vec<PathBuf> = [
        test.into(),
        brood_command().get_program().into(),
        brood_cluster::locate_program(&Home::from_env(), "docker-registry").unwrap(),
    ]
    .into_iter()
    .chain(plugins.filter(|plugin| plugin.exists()))
    .collect();
    let script = r#"
        set -- "$@" $(command -v sh) $(which qemu-system-x86_64 nft mke2fs ip unshare modprobe env ln chmod true)
        libraries=$(ldd "$@" /usr/lib/x86_64-linux-gnu/qemu/accel-*x86_64.so | grep -o '/[^ ]* (' | cut -d' ' -f1)
        for link in bin sbin lib lib64; do mkdir -p "$ROOT/usr/$link"; ln -s "usr/$link" "$ROOT/$link"; done
        mkdir -p "$ROOT/var/tmp" "$ROOT/tmp"
        for file in "$@" $libraries /usr/lib/x86_64-linux-gnu/qemu/accel-*x86_64.so /usr/share/seabios/bios-256k.bin \
            /usr/share/qemu/linuxboot_dma.bin /etc/ssl/certs/ca-certificates.crt /etc/protocols \
            "$ASSETS/kernel" "$ASSETS/images/busybox"; do
            mkdir -p "$ROOT/${file%/*}"
            test -e "$ROOT/$file" || cp -rH "$file" "$ROOT/$file"
        done"#;
    let mut copy = Command::new("sh");
    run_with_input(
        copy.args(["-ec", script, "sh"])
            .args(programs)
            .env("ROOT", root)
            .env("ASSETS", assets),
        b"",
    )
    .unwrap();
}
