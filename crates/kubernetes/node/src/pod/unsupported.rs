//! Rejects pod fields that would affect the guest but that this node does not implement.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

/// Each rule is a field path and the only subfields that are allowed under it. A list in the path matches
/// each of its items.
const RULES: [(&str, &[&str]); 22] = [
    ("spec.initContainers", &[]),
    ("spec.hostNetwork", &[]),
    ("spec.hostPID", &[]),
    ("spec.hostIPC", &[]),
    ("spec.activeDeadlineSeconds", &[]),
    ("spec.setHostnameAsFQDN", &[]),
    ("spec.resourceClaims", &[]),
    ("spec.resources", &[]),
    (
        "spec.securityContext",
        &[
            "runAsUser",
            "runAsGroup",
            "runAsNonRoot",
            "fsGroup",
            "supplementalGroups",
        ],
    ),
    (
        "spec.volumes",
        &[
            "name",
            "configMap",
            "secret",
            "downwardAPI",
            "projected",
            "emptyDir",
            "persistentVolumeClaim",
        ],
    ),
    (
        "spec.volumes.projected.sources",
        &["configMap", "secret", "downwardAPI", "serviceAccountToken"],
    ),
    (
        "spec.containers.volumeMounts",
        &["name", "mountPath", "readOnly", "subPath"],
    ),
    ("spec.containers.volumeDevices", &[]),
    (
        "spec.containers.securityContext",
        &[
            "runAsUser",
            "runAsGroup",
            "runAsNonRoot",
            "allowPrivilegeEscalation",
            "privileged",
        ],
    ),
    ("spec.containers.lifecycle", &[]),
    ("spec.containers.livenessProbe.grpc", &[]),
    ("spec.containers.readinessProbe.grpc", &[]),
    ("spec.containers.startupProbe.grpc", &[]),
    ("spec.containers.restartPolicy", &[]),
    ("spec.containers.ports.hostPort", &[]),
    ("spec.containers.resources.limits", &["cpu", "memory"]),
    (
        "spec.containers.env.valueFrom",
        &["configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef"],
    ),
];

pub fn reject_unsupported_fields(pod: &Pod) -> Result<()> {
    let pod = json!(pod);
    for (path, allowed) in RULES {
        for value in find_values(&pod, path) {
            let fields = value
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, value)| is_set(value));
            match fields
                .map(|(name, _)| name)
                .find(|name| !allowed.contains(&name.as_str()))
            {
                _ if allowed.is_empty() && is_set(value) => {
                    bail!("{path} is not supported in a VM; remove it")
                }
                Some(name) => bail!("{path}.{name} is not supported in a VM; remove it"),
                None => {}
            }
        }
    }
    let mut empty_dirs = find_values(&pod, "spec.volumes.emptyDir").into_iter();
    if empty_dirs.any(|volume| volume["medium"] != "Memory" && is_set(&volume["sizeLimit"])) {
        bail!("spec.volumes.emptyDir.sizeLimit is supported in a VM only with `medium: Memory`; remove it");
    }
    Ok(())
}

fn find_values<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match (value, path.split_once('.').unwrap_or((path, ""))) {
        (Value::Array(items), _) => items.iter().flat_map(|item| find_values(item, path)).collect(),
        (_, ("", _)) => vec![value],
        (_, (key, rest)) => find_values(&value[key], rest),
    }
}

fn is_set(value: &Value) -> bool {
    ![Value::Null, json!(false), json!({})].contains(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_a_field_by_name_only_when_set() {
        let rejected_field = |container: Value| {
            let pod =
                json!({ "spec": { "securityContext": {}, "hostPID": false, "containers": [container] } });
            reject_unsupported_fields(&serde_json::from_value(pod).unwrap())
                .map_err(|rejection| rejection.to_string().split(' ').next().unwrap().to_owned())
        };
        assert_eq!(
            rejected_field(json!({ "securityContext": { "runAsUser": 1, "readOnlyRootFilesystem": false } })),
            Ok(())
        );
        let ports = json!([{ "containerPort": 1 }, { "containerPort": 2, "hostPort": 2 }]);
        assert_eq!(
            rejected_field(json!({ "ports": ports })),
            Err("spec.containers.ports.hostPort".into())
        );
        let gpu = json!({ "resources": { "limits": { "cpu": "1", "example.com/gpu": "1" } } });
        assert_eq!(
            rejected_field(gpu),
            Err("spec.containers.resources.limits.example.com/gpu".into())
        );
    }
}
