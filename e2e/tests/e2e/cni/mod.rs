//! Tests of CNI migration on three kubelets and a VM node, under traffic. All stages share one
//! cluster, because it is slow to start.

mod host_ports;
mod preflight;
mod rollback;
mod switch;

use std::time::Instant;

use brood_e2e::{
    run_with_input,
    traffic::run_under_traffic,
    workloads::{PTP_PROVIDER, Workloads, build_object},
};
use serde_json::{Value, json};

use crate::{
    support::TestCluster,
    timeout::{LONG_TIMEOUT, TestTimeout},
};

/// Prints all node state that a CNI can leave behind, except the veth links and addresses of transient pods.
/// Lines are deduplicated, because `iptables-save` can list a chain twice while kube-proxy changes its tables.
const NODE_STATE: &str = r#"
    ip -br link | cut -d' ' -f1 | grep -v ^veth; ip -br -4 address | grep -v ^veth | tr -s ' ' | cut -d' ' -f1,3-
    ip -4 route show table all | grep -v 'dev veth' | sed 's/ *linkdown//; s/ *$//'; ip rule
    nft list tables; { iptables-nft-save; ip6tables-nft-save; } | grep -e ^-A -e ' - ' | sort -u
    cd "$1" && ls -A && cat *; cd "$2" && for network in *; do echo "$network has $(ls "$network" | grep -c ^10) leases"; done"#;

/// The field order ensures that the kubelets are dropped before the cluster.
struct MigrationEnv {
    workloads: Workloads,
    cluster: TestCluster,
}

impl MigrationEnv {
    fn start() -> Self {
        let cluster = TestCluster::up(1);
        let workloads = Workloads::start(&cluster).unwrap();
        Self { workloads, cluster }
    }

    fn try_cni(&self, line: &str) -> Result<String, String> {
        self.cluster
            .try_cli(&format!("cni {line} --timeout=240s"))
            .map_err(|error| error.to_string())
    }

    #[track_caller]
    fn run_cni(&self, line: &str) -> String {
        self.try_cni(line)
            .unwrap_or_else(|error| panic!("{error}\n{}", self.cluster.run("get pods -A -o wide")))
    }

    #[track_caller]
    fn assert_rejected(&self, line: &str, expected_message: &str) {
        let error = self.try_cni(line).unwrap_err();
        assert!(error.contains(expected_message), "{error}");
    }

    fn run_on_all_nodes(&self, script: &str) -> Vec<String> {
        self.workloads.run_on_all_nodes(&self.cluster, script).unwrap()
    }

    fn get_node_state(&self) -> String {
        self.cluster.run("get nodes -o jsonpath={range.items[*]}{.metadata.labels}{.metadata.annotations}{.spec}{.status.conditions[*].type}{end}")
    }

    fn list_pod_addresses(&self) -> Vec<String> {
        let addresses = self.cluster.run("get pods -l app!=overlay -o jsonpath={..podIP}");
        addresses.split(' ').map(str::to_owned).collect()
    }

    fn create_migration(&self, name: &str, target: &str, annotations: &Value) {
        let mut migration = build_object(
            "network.deckhouse.io/v1alpha1",
            "CNIMigration",
            name,
            &json!({ "targetCNI": target }),
        );
        migration["metadata"]["annotations"] = annotations.clone();
        self.cluster.apply(&migration);
    }

    #[track_caller]
    fn wait_for_phase(&self, name: &str, phase: &str) -> Value {
        let condition = format!("--for=jsonpath={{.status.phase}}={phase}");
        if let Err(error) =
            self.cluster
                .kubectl(&["wait", &format!("cnim/{name}"), &condition, "--timeout=200s"])
        {
            panic!("{error}\n{}", self.cluster.run("get cnim,cninm,pods -A -o wide"));
        }
        self.cluster.get(&format!("cnim/{name}"))["status"].take()
    }

    /// Asserts that all pod addresses are in `range`, and that the VM can reach the Service.
    #[track_caller]
    fn assert_on_network(&self, range: &str) {
        let addresses = self.list_pod_addresses();
        assert!(
            addresses
                .iter()
                .all(|address| address.is_empty() || address.starts_with(range)),
            "{addresses:?}"
        );
        assert_eq!(
            self.cluster.run_shell(
                "agent-0",
                &format!("timeout 10 wget -qO- {}", self.workloads.service)
            ),
            "hello"
        );
    }
}

#[test]
fn migration_keeps_service_available() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let env = MigrationEnv::start();
    run_stages_under_traffic(
        &env,
        &[
            ("preflight", preflight::check_preflight_errors),
            (
                "broken target",
                rollback::check_broken_target_rolls_back_at_canary,
            ),
            ("deletion", rollback::check_deletion_rolls_back_all_pods),
            ("to ptp", switch::check_migration_survives_controller_kills),
            (
                "to the overlay",
                switch::check_failed_daemon_set_migration_resumes,
            ),
            ("from the overlay", switch::check_cleanup_removes_only_old_network),
        ],
    );
    // These migrations accept disruption, so they run without traffic.
    host_ports::check_host_ports_firewall_and_quota(&env);
}

type Stage = (&'static str, fn(&MigrationEnv));

fn run_stages_under_traffic(env: &MigrationEnv, stages: &[Stage]) {
    let start = Instant::now();
    let cluster = &env.cluster;
    let memory = env.cluster.start_worker("agent-0");
    run_with_input(
        &mut cluster.kubectl_command(&["apply", "-f", "-"]),
        PTP_PROVIDER.as_bytes(),
    )
    .unwrap();
    // These unrelated resources must survive every cleanup.
    env.run_on_all_nodes("ip link add other0 type bridge && ip route add blackhole 10.55.0.0/24 && iptables-nft -t nat -N OTHER");

    for (name, stage) in stages {
        eprintln!("{name} begins at {:.0?}", start.elapsed());
        let ((), stats) = run_under_traffic(cluster, &env.workloads.service, || stage(env)).unwrap();
        assert!(stats.request_count > 0, "{name}: {:#?}", stats.failures);
        assert!(stats.failures.is_empty(), "{name}: {:#?}", stats.failures);
    }
    assert_eq!(cluster.query_pod_worker("agent-0", "check"), memory);
    assert_eq!(cluster.run("get pod/agent-0 -o jsonpath={..restartCount}"), "0");
}
