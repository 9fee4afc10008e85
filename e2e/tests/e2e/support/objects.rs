//! Builds the Kubernetes objects that most tests apply.

use serde_json::{Value, json};

pub fn build_set(name: &str, agent: &Value) -> Value {
    let base = json!({ "image": "brood.local/busybox", "resources": { "limits": { "memory": "256Mi" } } });
    let spec = json!({ "agent": merge_objects(base, agent) });
    json!({ "apiVersion": "cocoonset.cocoonstack.io/v1", "kind": "CocoonSet", "metadata": { "name": name }, "spec": spec })
}

/// Builds a pod that runs a shell script. `container` and `spec` add or override fields.
pub fn build_pod(name: &str, script: &str, container: &Value, spec: &Value) -> Value {
    let base_container = json!({ "name": "vm", "image": "brood.local/busybox", "command": ["sh", "-c", script], "resources": { "limits": { "memory": "256Mi" } } });
    let base = json!({ "containers": [merge_objects(base_container, container)], "tolerations": [{ "key": "virtual-kubelet.io/provider", "operator": "Exists" }] });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": name } }, "spec": merge_objects(base, spec) })
}

pub fn merge_objects(mut base: Value, overrides: &Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(overrides.as_object().unwrap().clone());
    base
}
