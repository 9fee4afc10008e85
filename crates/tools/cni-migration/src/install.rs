//! Builds the objects that migrations require: the CRDs, the built-in providers, the RBAC objects and the
//! agents.

use std::path::Path;

use anyhow::Result;
use brood_api::names::{ACCELERATOR_LABEL, SYSTEM_NAMESPACE};
use brood_controller_runtime::manifests::{
    MANAGED_BY, apply, crd_watch_rule, operator_role, policy_rule, restrict_to_names,
    role_with_account_binding,
};
use kube::{Client, CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use crate::api::{CNIMigration, CNINodeMigration, CNIProvider, NodeNetwork};

/// The name of the agent's DaemonSet and ServiceAccount.
const AGENT: &str = "brood-cni-agent";
/// An agent that runs outside a pod authenticates as the user `brood:cni-agent:NODE` in this group.
pub const AGENT_GROUP: &str = "brood:cni-agents";
const PROVIDERS: [(&str, &str); 4] = [
    ("simple-bridge", include_str!("../providers/simple-bridge.yaml")),
    ("flannel", include_str!("../providers/flannel.yaml")),
    ("cilium", include_str!("../providers/cilium.yaml")),
    ("calico", include_str!("../providers/calico.yaml")),
];

/// The configuration of the agent DaemonSet.
pub struct AgentConfig<'a> {
    pub image: &'a str,
    pub probe_image: &'a str,
    pub conf_dir: &'a Path,
    pub bin_dir: &'a Path,
    /// The API server host and port, which override the `kubernetes` Service.
    pub api_server: Option<(&'a str, u16)>,
}

pub fn builtin_providers() -> Result<Vec<CNIProvider>> {
    let read = |(_, text)| {
        let mut provider: CNIProvider = serde_saphyr::from_str(text)?;
        provider.labels_mut().insert(MANAGED_BY.into(), "brood".into());
        Ok(provider)
    };
    PROVIDERS.into_iter().map(read).collect()
}

/// Applies the built-in providers. They are not part of [`crd_and_rbac_objects`], because Helm cannot apply a
/// CRD and its objects in one pass.
pub async fn apply_builtin_providers(client: &Client) -> Result<()> {
    futures::future::try_join_all(
        builtin_providers()?
            .iter()
            .map(|provider| apply(client, json!(provider))),
    )
    .await
    .map(drop)
}

/// Returns the CRDs and the RBAC objects.
pub fn crd_and_rbac_objects() -> Vec<Value> {
    let kinds = [
        CNIMigration::crd(),
        CNINodeMigration::crd(),
        CNIProvider::crd(),
        NodeNetwork::crd(),
    ];
    kinds
        .iter()
        .map(|kind| json!(kind))
        .chain(rbac_objects())
        .collect()
}

fn rbac_objects() -> Vec<Value> {
    const WRITE_VERBS: [&str; 6] = ["get", "list", "watch", "create", "update", "patch"];
    let controller = vec![
        crd_watch_rule(&[CNIMigration::crd_name(), CNIProvider::crd_name()]),
        restrict_to_names(
            policy_rule("brood.dev", &["cniproviders"], &["create", "patch"]),
            &PROVIDERS.map(|(name, _)| name),
        ),
        policy_rule(
            "network.deckhouse.io",
            &[
                "cnimigrations",
                "cnimigrations/status",
                "cnimigrations/finalizers",
                "cninodemigrations",
                "cninodemigrations/status",
            ],
            &WRITE_VERBS,
        ),
        policy_rule("brood.dev", &["nodenetworks"], &WRITE_VERBS),
        policy_rule("brood.dev", &["cniproviders"], &["list"]),
        policy_rule("", &["nodes", "nodes/status"], &["patch"]),
        policy_rule("", &["pods/eviction"], &["create"]),
        policy_rule("apps", &["daemonsets"], &["list", "patch"]),
        // The preflight checks need the remaining rules.
        policy_rule("", &["configmaps"], &["get"]),
        restrict_to_names(policy_rule("", &["services"], &["get"]), &["kubernetes"]),
        policy_rule(
            "crd.projectcalico.org",
            &["ippools", "felixconfigurations"],
            &["get"],
        ),
        policy_rule(
            "admissionregistration.k8s.io",
            &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
            &["list"],
        ),
        policy_rule("discovery.k8s.io", &["endpointslices"], &["list"]),
        policy_rule(
            "networking.k8s.io",
            &["servicecidrs", "networkpolicies"],
            &["list"],
        ),
        policy_rule("policy", &["poddisruptionbudgets"], &["list"]),
    ];
    let service = restrict_to_names(
        policy_rule("", &["services"], &["create", "patch", "delete"]),
        &[crate::plan::probe::SERVICE],
    );
    let agent = vec![
        policy_rule("brood.dev", &["nodenetworks"], &["list", "watch"]),
        policy_rule("brood.dev", &["nodenetworks/status"], &["patch"]),
    ];
    let pairs = [
        role_with_account_binding(
            &json!({ "name": "brood:cni-agent" }),
            ("Group", AGENT_GROUP),
            AGENT,
            agent,
        ),
        operator_role(&json!({ "name": "brood:operator-cni" }), controller),
        operator_role(
            &json!({ "name": "brood:operator-cni", "namespace": SYSTEM_NAMESPACE }),
            vec![service],
        ),
        agent_admission_policy(),
    ];
    pairs.into_iter().flatten().collect()
}

/// Restricts each agent to its own node's status, which RBAC cannot express.
fn agent_admission_policy() -> [Value; 2] {
    const NAME: &str = "cni-agents.brood.dev";
    let account = format!("system:serviceaccount:{SYSTEM_NAMESPACE}:{AGENT}");
    let is_agent =
        format!("request.userInfo.username == '{account}' || '{AGENT_GROUP}' in request.userInfo.groups");
    let is_owned = "request.userInfo.username == 'brood:cni-agent:' + request.name || \
        request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])";
    let resources = json!({ "apiGroups": ["brood.dev"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["nodenetworks/status"] });
    let policy = json!({
        "matchConstraints": { "resourceRules": [resources] },
        "matchConditions": [{ "name": "agent", "expression": is_agent }],
        "validations": [{ "expression": is_owned, "message": "an agent reports only on its own node" }],
    });
    let binding = json!({ "policyName": NAME, "validationActions": ["Deny"] });
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": NAME }, "spec": spec })
    })
}

/// Returns the objects that [`deploy_agents`] creates, without the DaemonSet's spec.
pub fn agent_objects() -> [Value; 2] {
    [("v1", "ServiceAccount"), ("apps/v1", "DaemonSet")].map(|(version, kind)| {
        json!({ "apiVersion": version, "kind": kind, "metadata": { "name": AGENT, "namespace": SYSTEM_NAMESPACE } })
    })
}

/// Deploys an agent on every node that has a kubelet.
pub async fn deploy_agents(client: &Client, agents: &AgentConfig<'_>) -> Result<()> {
    let mut env =
        vec![json!({ "name": "NODE", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } })];
    if let Some((host, port)) = agents.api_server {
        env.push(json!({ "name": "KUBERNETES_SERVICE_HOST", "value": host }));
        env.push(json!({ "name": "KUBERNETES_SERVICE_PORT", "value": port.to_string() }));
    }
    let container = json!({
        "name": "agent",
        "image": agents.image,
        "command": [
            "brood", "cni", "agent", "--node=$(NODE)", "--host-root=/host",
            format!("--cni-conf-dir={}", agents.conf_dir.display()),
            format!("--cni-bin-dir={}", agents.bin_dir.display()),
            format!("--probe-image={}", agents.probe_image),
        ],
        "env": env,
        "resources": { "requests": { "cpu": "10m", "memory": "32Mi" } },
        "securityContext": { "privileged": true },
        "volumeMounts": [{ "name": "host", "mountPath": "/host" }, { "name": "xtables-lock", "mountPath": "/run/xtables.lock" }],
    });
    let not_for_vms =
        json!({ "matchExpressions": [{ "key": ACCELERATOR_LABEL, "operator": "DoesNotExist" }] });
    let pod = json!({
        "hostNetwork": true,
        "serviceAccountName": AGENT,
        "priorityClassName": "system-node-critical",
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{ "operator": "Exists" }],
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [not_for_vms] } } },
        "containers": [container],
        "volumes": [
            { "name": "host", "hostPath": { "path": "/" } },
            { "name": "xtables-lock", "hostPath": { "path": "/run/xtables.lock", "type": "FileOrCreate" } },
        ],
    });
    let labels = json!({ "app.kubernetes.io/name": AGENT });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let [account, mut daemon_set] = agent_objects();
    daemon_set["spec"] = spec;
    apply(client, account).await?;
    apply(client, daemon_set).await
}
