//! Reuses clusters between tests. Starting a cluster and booting its first template cost more CPU time than
//! most tests do.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Once},
    time::{Duration, Instant},
};

use brood_e2e::Cluster;

use super::{TestCluster, block_on, wait_until};

/// The resource types that are deleted in every namespace.
const WORKLOAD_TYPES: &str =
    "vmpool,vm,vmi,cs,ch,ckpt,deployments,daemonsets,replicasets,jobs,pods,vmsnap,quota,pvc";
/// The resource types that are deleted in the default namespace, except for the objects of a new cluster.
const CONFIG_TYPES: &str = "services,secrets,configmaps,serviceaccounts,controllerrevisions";
const CONFIG_SELECTOR: &str =
    "metadata.name!=kubernetes,metadata.name!=default,metadata.name!=kube-root-ca.crt";

/// Past this duration, an idle control plane has used about as much CPU time as a new one needs to start.
const MAX_IDLE_DURATION: Duration = Duration::from_mins(2);

/// Holds at most one cluster per node count, with the time of its release.
static IDLE_CLUSTERS: Mutex<BTreeMap<u8, (Arc<Cluster>, Instant)>> = Mutex::new(BTreeMap::new());

pub fn acquire_cluster(node_count: u8) -> Option<Arc<Cluster>> {
    let mut clusters = IDLE_CLUSTERS.lock().unwrap();
    let acquired = clusters.remove(&node_count);
    clusters.retain(|_, (_, released_at)| released_at.elapsed() < MAX_IDLE_DURATION);
    acquired.map(|(cluster, _)| cluster)
}

pub fn release_cluster(node_count: u8, cluster: Arc<Cluster>) {
    // The test harness has no teardown hook, and statics are never dropped.
    extern "C" fn destroy_idle_clusters() {
        IDLE_CLUSTERS.lock().unwrap().clear();
    }
    static REGISTRATION: Once = Once::new();
    // SAFETY: The callback is a function, so it is valid for the lifetime of the process.
    REGISTRATION.call_once(|| assert_eq!(unsafe { nix::libc::atexit(destroy_idle_clusters) }, 0));
    let _displaced = IDLE_CLUSTERS
        .lock()
        .unwrap()
        .insert(node_count, (cluster, Instant::now()));
}

/// Deletes the workloads, configuration and Events, uncordons the nodes, and restarts the supervisors, which
/// resets their metrics and stops their standby QEMUs. It fails the test if an object or a network leaks.
pub fn reset_cluster(cluster: &TestCluster, node_count: u8) {
    cluster.run("config set-context brood --namespace default");
    for set in cluster.run("get cs -o name").lines() {
        // This only avoids the cost of a final snapshot, so it may fail for a set that is being deleted.
        let skip_save = r#"{"spec":{"snapshotPolicy":"never"}}"#;
        let _ = cluster.kubectl(&["patch", set, "--type=merge", "-p", skip_save]);
    }
    // The deletion is repeated because a controller can create an object before it observes the deletion.
    let delete_workloads = format!("delete {WORKLOAD_TYPES} --all -A --grace-period=1 --wait=false -o name");
    wait_until("the test's workloads are deleted", || {
        cluster.run(&delete_workloads) == "No resources found"
    });
    wait_until("no network namespace remains", || cluster.count_networks() == 0);
    cluster.run(&format!(
        "delete {CONFIG_TYPES} --field-selector={CONFIG_SELECTOR}"
    ));
    cluster.run("delete --raw /api/v1/namespaces/default/events");
    cluster.run("uncordon -l kubernetes.io/hostname");

    for node in (1..=node_count).map(|number| format!("node-{number}")) {
        let supervisor = cluster.find_component(&["supervisor run", &node]).unwrap();
        supervisor.kill().unwrap();
        let client = cluster.supervisor_client(&node).unwrap();
        wait_until("the supervisor has restarted", || {
            block_on(client.list_vms()).is_ok()
        });
    }
    // A node is not Ready while its supervisor is down, and its taint is removed asynchronously.
    let get_health = r#"get nodes -o jsonpath={..conditions[?(@.type=="Ready")].status}{..taints}"#;
    wait_until("the nodes are schedulable", || {
        let health = cluster.run(get_health);
        !health.contains("False") && !health.contains("not-ready")
    });
}
