//! Builds the operator's Deployment.

use brood_api::names::SYSTEM_NAMESPACE;
use brood_controller_runtime::manifests::OPERATOR;
use serde_json::{Value, json};

use crate::Group;

const PORT: u16 = 10351;
/// This UID is unassigned on most hosts.
const USER_ID: u32 = 65532;
const DOCKER_CONFIG_DIR: &str = "/etc/brood/docker";
const REGISTRY_CA_DIR: &str = "/etc/brood/registry";

/// Provides the installation values by their chart keys, either as literals or as template expressions.
pub trait ValueSource {
    fn value(&self, key: &str) -> Value;
    /// Returns the argument `--name=VALUE`.
    fn flag(&self, name: &str, key: &str) -> Value;
    /// Returns `item` as a list entry unless the value of `key` is empty.
    fn item_if_set(&self, key: &str, item: Value) -> Vec<Value>;
}

/// Reads literal values from a JSON object.
impl ValueSource for Value {
    fn value(&self, key: &str) -> Value {
        self[key].clone()
    }

    fn flag(&self, name: &str, key: &str) -> Value {
        format!(
            "--{name}={}",
            self[key].as_str().map_or(self[key].to_string(), Into::into)
        )
        .into()
    }

    fn item_if_set(&self, key: &str, item: Value) -> Vec<Value> {
        Vec::from_iter((self[key] != "").then_some(item))
    }
}

/// Returns the ServiceAccount and the Deployment.
pub fn build_objects(values: &impl ValueSource) -> [Value; 2] {
    let mut arguments = vec![
        json!(format!("--listen=0.0.0.0:{PORT}")),
        values.flag("snapshot-repository", "snapshotRepository"),
    ];
    arguments.extend(Group::ALL.map(|group| values.flag(group.name(), group.name())));
    arguments.extend(values.item_if_set("localRegistry", values.flag("local-registry", "localRegistry")));
    arguments.extend(values.item_if_set(
        "registryCaSecret",
        json!(format!("--registry-ca={REGISTRY_CA_DIR}/ca.crt")),
    ));

    let mut volumes = Vec::new();
    let mut mounts = Vec::new();
    for (key, name, directory, field, file) in [
        (
            "registrySecret",
            "login",
            DOCKER_CONFIG_DIR,
            ".dockerconfigjson",
            "config.json",
        ),
        (
            "registryCaSecret",
            "authority",
            REGISTRY_CA_DIR,
            "ca.crt",
            "ca.crt",
        ),
    ] {
        let secret = json!({ "secretName": values.value(key), "items": [{ "key": field, "path": file }] });
        volumes.extend(values.item_if_set(key, json!({ "name": name, "secret": secret })));
        mounts.extend(values.item_if_set(
            key,
            json!({ "name": name, "mountPath": directory, "readOnly": true }),
        ));
    }

    let probe = |path, period| json!({ "httpGet": { "path": path, "port": "http" }, "periodSeconds": period, "timeoutSeconds": 5 });
    let container = json!({
        "name": "operator",
        "image": values.value("image"),
        "command": ["brood", "operator"],
        "args": arguments,
        "env": [{ "name": "DOCKER_CONFIG", "value": DOCKER_CONFIG_DIR }],
        "ports": [{ "name": "http", "containerPort": PORT }],
        "livenessProbe": probe("/healthz", 10),
        "readinessProbe": probe("/readyz", 2),
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" } },
        "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    });
    let labels = json!({ "app.kubernetes.io/name": OPERATOR });
    let anti_affinity = json!({ "weight": 100, "podAffinityTerm": { "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": labels } } });
    let pod = json!({
        "serviceAccountName": OPERATOR,
        "hostNetwork": values.value("hostNetwork"),
        "dnsPolicy": "ClusterFirstWithHostNet",
        "nodeSelector": { "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" },
        "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [anti_affinity] } },
        "securityContext": { "runAsNonRoot": true, "runAsUser": USER_ID, "runAsGroup": USER_ID, "seccompProfile": { "type": "RuntimeDefault" } },
        "imagePullSecrets": values.item_if_set("registrySecret", json!({ "name": values.value("registrySecret") })),
        "containers": [container],
        "volumes": volumes,
    });
    let scrape = json!({ "prometheus.io/scrape": "true", "prometheus.io/port": PORT.to_string() });
    let spec = json!({
        "replicas": values.value("replicas"),
        // With host networking, a new pod may need the port of an old pod.
        "strategy": { "rollingUpdate": { "maxUnavailable": 1 } },
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels, "annotations": scrape }, "spec": pod },
    });
    let metadata = json!({ "name": OPERATOR, "namespace": SYSTEM_NAMESPACE });
    [
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }),
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec }),
    ]
}
