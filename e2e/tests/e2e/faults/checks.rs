//! The invariants that are checked during and after fault injection.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use rand::{SeedableRng, rngs::StdRng};

use super::{
    NODES,
    inject::{Fault, data_dir},
};
use crate::support::{TestCluster, file_size, list_files, wait_until};

/// The cached snapshots are the image, its resolved reference, the booted kernel and the template.
const CACHED_RECORDS: usize = 4;

/// Asserts that no VM runs on both nodes while `operation` runs. VMs are identified by pod name, which is
/// stable across moves.
pub fn assert_no_duplicate_vms_during(cluster: &TestCluster, operation: impl FnOnce()) {
    let list_running = async |node| {
        let supervisor = cluster.supervisor_client(node).unwrap();
        let query = async { tokio::try_join!(supervisor.list_vms(), supervisor.get_usage()) };
        let Ok(Ok((vms, list_running))) = tokio::time::timeout(Duration::from_secs(1), query).await else {
            return vec![];
        };
        Vec::from_iter(
            vms.into_iter()
                .filter(|vm| list_running.contains_key(&vm.pod.uid))
                .map(|vm| (vm.pod.name, vm.pod.uid)),
        )
    };
    let (stop_sender, stop_receiver) = mpsc::channel::<()>();
    let watch = async move {
        while stop_receiver.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
            let mut first = list_running(NODES[0]).await;
            let second = list_running(NODES[1]).await;
            // A VM that moved between the first two queries is absent from the third.
            let rechecked = list_running(NODES[0]).await;
            first.retain(|vm| rechecked.contains(vm));
            let names = BTreeSet::from_iter(first.iter().chain(&second).map(|(name, _)| name));
            assert_eq!(
                names.len(),
                first.len() + second.len(),
                "a VM is running on both nodes: {first:?} {second:?}"
            );
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(watch)
        });
        let _stop_sender = stop_sender;
        operation();
    });
}

/// Checks a write to a full disk explicitly, because random faults rarely coincide with one.
pub fn check_write_blocks_on_full_disk(cluster: &TestCluster) {
    let node = cluster.get_pod_node("work-0");
    let address = cluster.get_pod_ip("work-0");
    // A checkpoint starts a new disk layer, which has no blocks allocated yet.
    cluster.run_cli("checkpoint work cut");
    let count = cluster.query_worker(&address, "count").unwrap();
    Fault::FullDisk.inject(cluster, &node, &mut StdRng::seed_from_u64(0), &mut vec![]);
    std::thread::scope(|scope| {
        let write = scope.spawn(|| {
            cluster.query_worker(&address, &format!("count {}", count.rsplit(' ').next().unwrap()))
        });
        std::thread::sleep(Duration::from_secs(1));
        assert!(!write.is_finished(), "{:?}", write.join());
        Fault::FullDisk.recover(cluster, &node);
        assert_eq!(write.join().unwrap().unwrap(), count);
    });
}

/// Returns the size of the largest chunk store among the nodes.
pub fn max_stored_bytes(cluster: &TestCluster) -> u64 {
    let packs = |node| {
        list_files(&data_dir(cluster, node).join("store/packs"))
            .iter()
            .map(|pack| file_size(pack))
            .sum()
    };
    NODES.into_iter().map(packs).max().unwrap()
}

/// Deletes everything and checks for leaks. `image_bytes` is a node's store size for one new VM.
/// `lost_manifests` were journaled only by a lost node, so they may remain.
pub fn assert_no_leaks(cluster: &TestCluster, image_bytes: u64, lost_manifests: &[String]) {
    cluster.run("delete cs,ckpt --all --timeout=120s");
    wait_until("the pods are deleted", || {
        cluster.run("get pods -o name").is_empty()
    });
    cluster.run("delete vmsnapshots --all --timeout=120s");
    wait_until("no QEMU runs", || cluster.list_qemus().unwrap().is_empty());
    for node in NODES {
        let data = data_dir(cluster, node);
        let run = cluster.resolve_path("/run/brood").unwrap();
        for directory in [
            data.join("vms"),
            data.join("cni"),
            data.join("logs"),
            data.join("store/scratch"),
            run.join(node).join("netns"),
        ] {
            wait_until(&format!("{} is empty", directory.display()), || {
                list_files(&directory).is_empty()
            });
        }
        let leases = list_files(&run.join(format!("cluster/{node}-ipam")));
        assert!(
            !leases
                .iter()
                .any(|file| file.file_name().unwrap().to_string_lossy().starts_with("10.")),
            "{leases:?}"
        );
        let mounts = cluster.init_process().unwrap().read_proc_file("mounts");
        assert_eq!(
            mounts.matches(&format!(" /run/brood/{node}/")).count(),
            1,
            "{mounts}"
        );
        assert!(
            list_files(&data.join("store/records")).len() <= CACHED_RECORDS,
            "{node} leaked snapshots"
        );
    }
    wait_until("the chunks are collected", || {
        max_stored_bytes(cluster) <= image_bytes * 2
    });
    wait_until("the push journals are empty", || {
        NODES
            .iter()
            .all(|node| list_files(&data_dir(cluster, node).join("receipts")).is_empty())
    });
    wait_until("the registry has no snapshots", || {
        cluster
            .list_manifests()
            .iter()
            .all(|digest| lost_manifests.contains(digest))
    });
    eprintln!(
        "{} manifests that lost nodes had pushed remain",
        cluster.list_manifests().len()
    );
}
