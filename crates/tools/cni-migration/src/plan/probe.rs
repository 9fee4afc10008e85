//! Tests connectivity between the two networks with real pods. Server pods (role `witness`) start on the old
//! network and stay there until the end. A probe pod on each switched host connects to them, accepts a
//! connection from them, and connects to their Service. It also connects to a server on the new network (role
//! `pioneer`), because the old network's firewall rules may block only that path.

use std::collections::BTreeMap;

use brood_api::{
    names::SYSTEM_NAMESPACE,
    objects::{is_deleted, is_terminated},
};
use k8s_openapi::{
    api::core::v1::{
        Container, ContainerState, EnvVar, EnvVarSource, ObjectFieldSelector, Pod, PodSpec,
        ResourceRequirements, SecurityContext, Service, ServicePort, ServiceSpec, Toleration,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    Action,
    context::{HostMigration, Rollout, StepOutcome},
};
use crate::{
    api::{Progress, Stage, Step},
    hosts::{Host, HostPod, PROBE_LABEL, PodKind, is_ready},
};

pub const SERVICE: &str = "cni-witness";
pub const SERVER_ROLE: &str = "witness";
const TARGET_SERVER_ROLE: &str = "pioneer";
/// With two servers, every host has a server on another host.
const SERVER_COUNT: usize = 2;
/// Distinguishes a probe from that of an earlier attempt, and a server from that of an earlier migration.
const ROUND_ANNOTATION: &str = "brood.dev/cni-probe-round";
/// The probe retries for this long, because routes and Services can lag behind a new pod.
const PROBE_TIMEOUT_SECONDS: i64 = 30;

pub struct ProbeServers {
    /// The IP addresses of the ready servers.
    serving: Vec<String>,
    /// The reason why each other server is not ready, by host.
    pending: BTreeMap<String, String>,
    /// The IP address of the server on the target network, or the reason why it is not ready.
    target_server: Result<String, String>,
}

fn find_probe_pod<'a>(host: &Host<'a>, role: &str) -> Option<HostPod<'a>> {
    host.pods_of_kind(&[PodKind::Probe])
        .find(|host_pod| host_pod.pod.labels()[PROBE_LABEL] == role)
}

fn is_of_round(pod: &Pod, round: &str) -> bool {
    pod.annotations()
        .get(ROUND_ANNOTATION)
        .is_some_and(|candidate| candidate == round)
}

fn delete_action(pod: &Pod) -> Option<Action> {
    (!is_deleted(pod)).then(|| Action::DeleteProbe(pod.clone().into()))
}

fn container_state(pod: &Pod) -> Option<&ContainerState> {
    pod.status
        .as_ref()?
        .container_statuses
        .as_ref()?
        .first()?
        .state
        .as_ref()
}

fn not_running_message(host_pod: Option<HostPod<'_>>, role: &str) -> String {
    let waiting = host_pod.and_then(|host_pod| container_state(host_pod.pod)?.waiting.as_ref());
    let message = waiting.and_then(|waiting| waiting.message.as_ref().or(waiting.reason.as_ref()));
    match (host_pod, message) {
        (Some(host_pod), Some(message)) => {
            format!("the {role} pod {} has not started: {message}", host_pod.name())
        }
        _ => format!("waiting for the {role} pod"),
    }
}

/// Keeps a server on the first switched host for as long as any host has yet to be probed.
fn plan_target_server(
    rollout: &Rollout<'_>,
    host_migrations: &[HostMigration<'_>],
    round: &str,
    actions: &mut Vec<Action>,
) -> Result<String, String> {
    let is_needed = rollout.migration_plan.stage == Stage::Moving
        && host_migrations
            .iter()
            .any(|host_migration| host_migration.step() <= Step::Probe);
    let mut found = None;
    for HostMigration { host, .. } in host_migrations {
        let Some(target_server) = find_probe_pod(host, TARGET_SERVER_ROLE) else {
            continue;
        };
        let is_on_wrong_network = target_server
            .address()
            .is_some_and(|address| !rollout.migration_plan.target.contains(address));
        if !is_needed
            || is_on_wrong_network
            || is_terminated(target_server.pod)
            || !is_of_round(target_server.pod, round)
        {
            actions.extend(delete_action(target_server.pod));
        } else if is_ready(host.nodes[0]) && !is_deleted(target_server.pod) {
            let address = target_server.address().filter(|_| target_server.is_serving());
            found = Some(
                address
                    .map(|address| address.to_string())
                    .ok_or_else(|| not_running_message(Some(target_server), TARGET_SERVER_ROLE)),
            );
        }
    }
    found.unwrap_or_else(|| {
        let first = host_migrations.iter().find(|host_migration| {
            host_migration.step() >= Step::Probe && is_ready(host_migration.host.nodes[0])
        });
        let candidates = first.filter(|host_migration| {
            is_needed && find_probe_pod(host_migration.host, TARGET_SERVER_ROLE).is_none()
        });
        actions.extend(candidates.and_then(|host_migration| {
            create_action(rollout, host_migration.host, TARGET_SERVER_ROLE, round, &[])
        }));
        Err(not_running_message(None, TARGET_SERVER_ROLE))
    })
}

impl ProbeServers {
    /// Plans the server pods, and deletes every probe pod that is no longer needed.
    pub fn plan(
        rollout: &Rollout<'_>,
        host_migrations: &[HostMigration<'_>],
        actions: &mut Vec<Action>,
    ) -> Self {
        let round = rollout.migration.uid().unwrap_or_default();
        let target_server = plan_target_server(rollout, host_migrations, &round, actions);
        let mut servers = Self {
            serving: Vec::new(),
            pending: BTreeMap::new(),
            target_server,
        };
        let is_testing = rollout.migration_plan.stage == Stage::Moving;
        // A server frees its IP address only if it is deleted while its own network is active.
        let is_desired = |host_migration: &HostMigration<'_>| {
            is_testing || (rollout.migration_plan.is_rollback() && host_migration.step() <= Step::Switch)
        };
        let mut candidates = Vec::new();
        for host_migration in host_migrations {
            let host = host_migration.host;
            let is_node_ready = is_ready(host_migration.host.nodes[0]);
            let probe =
                find_probe_pod(host, "probe").filter(|_| !is_testing || host_migration.step() != Step::Probe);
            actions.extend(probe.and_then(|probe| delete_action(probe.pod)));
            match find_probe_pod(host, SERVER_ROLE) {
                Some(old)
                    if !is_desired(host_migration)
                        || is_terminated(old.pod)
                        || !is_of_round(old.pod, &round) =>
                {
                    actions.extend(delete_action(old.pod));
                }
                Some(server) if !is_testing || !is_node_ready || is_deleted(server.pod) => {}
                Some(server) => match server.address().filter(|_| server.is_serving()) {
                    Some(address) => servers.serving.push(address.to_string()),
                    None => drop(
                        servers
                            .pending
                            .insert(host.name(), not_running_message(Some(server), SERVER_ROLE)),
                    ),
                },
                None if is_testing && is_node_ready && host.status().is_some() => {
                    candidates.push(host_migration)
                }
                None => {}
            }
        }
        // If no host remains on the old network, a server on the new network still tests the paths between
        // nodes.
        let present = servers.serving.len() + servers.pending.len();
        let has_old = host_migrations
            .iter()
            .any(|host_migration| host_migration.step() < Step::Switch);
        let may_be_new = present == 0
            && !has_old
            && host_migrations
                .iter()
                .any(|host_migration| host_migration.step() <= Step::Probe);
        candidates.retain(|host_migration| {
            host_migration.step() <= Step::Queue || (may_be_new && host_migration.step() > Step::Switch)
        });
        candidates.reverse();
        candidates.sort_by_key(|host_migration| host_migration.host.kubelet().is_none());
        for host_migration in candidates.into_iter().take(SERVER_COUNT.saturating_sub(present)) {
            servers
                .pending
                .insert(host_migration.host.name(), not_running_message(None, SERVER_ROLE));
            actions.extend(create_action(
                rollout,
                host_migration.host,
                SERVER_ROLE,
                &round,
                &[],
            ));
        }
        servers
    }

    /// A host's server must have its IP address before the host switches.
    pub fn check_ready_on(&self, host: &Host<'_>) -> Result<(), String> {
        self.pending.get(&host.name()).cloned().map_or(Ok(()), Err)
    }
}

pub fn advance_probe(
    rollout: &Rollout<'_>,
    host: &Host<'_>,
    progress: &Progress,
    servers: &ProbeServers,
    actions: &mut Vec<Action>,
) -> StepOutcome {
    let migration_plan = rollout.migration_plan;
    let round = progress.since.0.as_microsecond().to_string();
    let old = &migration_plan.source.name;
    let new = &migration_plan.target.name;
    let ProbeServers {
        serving,
        target_server,
        ..
    } = servers;
    let peer_addresses = Vec::from_iter(serving.iter().chain(target_server).cloned());
    let Some(probe) = find_probe_pod(host, "probe") else {
        if serving.is_empty() {
            return StepOutcome::Waiting(not_running_message(None, SERVER_ROLE));
        } else if let Err(message) = target_server {
            return StepOutcome::Waiting(message.clone());
        }
        actions.extend(create_action(rollout, host, "probe", &round, &peer_addresses));
        return StepOutcome::Waiting(not_running_message(None, "probe"));
    };
    let code = container_state(probe.pod).and_then(|state| Some(state.terminated.as_ref()?.exit_code));
    let probed_addresses = probe
        .pod
        .annotations()
        .get(SERVERS_ANNOTATION)
        .map_or("", String::as_str);
    let are_servers_unchanged = probed_addresses
        .split(' ')
        .all(|item| peer_addresses.iter().any(|candidate| candidate == item));
    let message = match code {
        _ if !is_of_round(probe.pod, &round) => not_running_message(None, "probe"),
        Some(0) => return StepOutcome::Next(Step::Rewire),
        Some(10) => format!("new pods get no address of {new}"),
        _ if !are_servers_unchanged => not_running_message(None, "probe"),
        Some(11) => {
            return StepOutcome::Failed(format!(
                "a pod on {new} cannot reach one on {old} ({})",
                serving.join(" ")
            ));
        }
        Some(12) => {
            return StepOutcome::Failed(format!(
                "a pod on {old} ({}) cannot reach one on {new}",
                serving.join(" ")
            ));
        }
        Some(13) => return StepOutcome::Failed(format!("a pod on {new} cannot reach a Service")),
        Some(14) => {
            return StepOutcome::Failed(format!(
                "two pods on {new} cannot reach each other; if the nodes drop what they forward, as with Docker or ufw, accept {}",
                crate::format_list(&migration_plan.target.ranges)
            ));
        }
        Some(code) => {
            let name = probe.name();
            return StepOutcome::Failed(format!(
                "the probe {name} exited with status {code}; its image needs BusyBox's sh and nc"
            ));
        }
        None if is_terminated(probe.pod) => {
            let message = probe
                .pod
                .status
                .as_ref()
                .and_then(|status| status.message.as_deref());
            format!("the probe was not run: {:?}", message.unwrap_or_default())
        }
        None => return StepOutcome::Waiting(not_running_message(Some(probe), "probe")),
    };
    actions.extend(delete_action(probe.pod));
    StepOutcome::Waiting(message)
}

/// Lists the servers that a probe connects to. A failure is ignored if one of them has since been removed.
pub const SERVERS_ANNOTATION: &str = "brood.dev/cni-probe-witnesses";

fn create_action(
    rollout: &Rollout<'_>,
    host: &Host<'_>,
    role: &str,
    round: &str,
    servers: &[String],
) -> Option<Action> {
    let node = host.kubelet().unwrap_or(host.nodes[0]);
    // Kubernetes expands `$(NAME)` and unescapes `$$` to `$`.
    let script = include_str!("probe.sh").replace('$', "$$");
    let ranges = rollout.migration_plan.target.ranges.iter();
    let ranges =
        ranges.map(|range| format!("{}-{} ", range.network().to_bits(), range.broadcast().to_bits()));
    let timeout_seconds = PROBE_TIMEOUT_SECONDS.min(rollout.options.step_timeout().as_secs() / 4);
    let variable = |name: &str, value: String| EnvVar {
        name: name.into(),
        value: Some(value),
        value_from: None,
    };
    let pod_ip = EnvVarSource {
        field_ref: Some(ObjectFieldSelector {
            field_path: "status.podIP".into(),
            api_version: None,
        }),
        ..EnvVarSource::default()
    };
    let memory = |amount: &str| Some([("memory".into(), Quantity(amount.into()))].into());
    let container = Container {
        name: role.into(),
        image: Some(host.status()?.probe_image.clone()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(["sh", "-c", &script, "sh", role].map(Into::into).into()),
        env: Some(vec![
            variable("SCRIPT", script),
            variable("RANGES", String::from_iter(ranges)),
            variable("SERVERS", servers.join(" ")),
            variable("TIMEOUT_SECONDS", timeout_seconds.to_string()),
            EnvVar {
                name: "ADDRESS".into(),
                value: None,
                value_from: Some(pod_ip),
            },
        ]),
        // The pod requests no resources, so that a full node still admits it.
        resources: Some(ResourceRequirements {
            requests: memory("0"),
            limits: memory("256Mi"),
            claims: None,
        }),
        security_context: Some(SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(65534),
            allow_privilege_escalation: Some(false),
            ..SecurityContext::default()
        }),
        ..Container::default()
    };
    let metadata = ObjectMeta {
        name: Some(format!("cni-{role}-{}", node.uid()?)),
        namespace: Some(SYSTEM_NAMESPACE.into()),
        labels: Some([(PROBE_LABEL.into(), role.into())].into()),
        annotations: Some(
            [
                (ROUND_ANNOTATION.into(), round.into()),
                (SERVERS_ANNOTATION.into(), servers.join(" ")),
            ]
            .into(),
        ),
        ..ObjectMeta::default()
    };
    let spec = PodSpec {
        node_name: Some(node.name_any()),
        containers: vec![container],
        restart_policy: Some(if role == "probe" { "Never" } else { "Always" }.into()),
        tolerations: Some(vec![Toleration {
            operator: Some("Exists".into()),
            ..Toleration::default()
        }]),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(2),
        ..PodSpec::default()
    };
    Some(Action::CreateProbe(
        Pod {
            metadata,
            spec: Some(spec),
            status: None,
        }
        .into(),
    ))
}

pub fn build_service() -> Service {
    let port = ServicePort {
        port: 7300,
        protocol: Some("TCP".into()),
        ..ServicePort::default()
    };
    Service {
        metadata: ObjectMeta {
            name: Some(SERVICE.into()),
            ..ObjectMeta::default()
        },
        spec: Some(ServiceSpec {
            selector: Some([(PROBE_LABEL.into(), SERVER_ROLE.into())].into()),
            ports: Some(vec![port]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}
