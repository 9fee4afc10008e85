//! Builds RBAC objects, applies untyped manifests, and waits for CRDs.

use anyhow::{Context, Result};
use brood_api::{client::UntypedApi, names};
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::WatchStreamExt,
};
use serde_json::{Value, json};

use crate::FIELD_MANAGER;

/// The value `brood` for this label marks an object as Brood's.
pub const PART_OF: &str = "app.kubernetes.io/part-of";

/// The value `brood` for this label also marks an object as Brood's, but Helm overwrites it.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The name of the operator's Deployment and ServiceAccount.
pub const OPERATOR: &str = "brood-operator";

pub const READ_VERBS: [&str; 3] = ["get", "list", "watch"];

pub const WRITE_VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub fn is_managed_by_brood(object: &impl ResourceExt) -> bool {
    [PART_OF, MANAGED_BY]
        .iter()
        .any(|label| object.labels().get(*label).is_some_and(|owner| owner == "brood"))
}

/// Waits until the CRD `definition` is established and labelled as Brood's. It never returns if another
/// product owns the CRD.
pub async fn wait_for_crd(client: &Client, definition: &str) {
    let resource = ApiResource::erase::<CustomResourceDefinition>(&());
    let versions = UntypedApi::new(client.clone(), resource, None)
        .watch_object(definition)
        .default_backoff();
    let is_served = |crd: DynamicObject| is_managed_by_brood(&crd) && is_crd_established(&crd);
    versions
        .any(async |version| version.ok().flatten().is_some_and(is_served))
        .await;
}

/// The CRD is read untyped, because its schema is expensive to compile and is not needed.
fn is_crd_established(crd: &DynamicObject) -> bool {
    let mut conditions = crd.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

/// Returns the RBAC rule that [`wait_for_crd`] requires.
pub fn crd_watch_rule(definitions: &[&str]) -> Value {
    restrict_to_names(
        policy_rule(
            "apiextensions.k8s.io",
            &["customresourcedefinitions"],
            &["list", "watch"],
        ),
        definitions,
    )
}

/// Parses `object` and returns it with the API endpoint for its kind and namespace.
pub fn resolve_api(client: &Client, object: Value) -> Result<(Api<DynamicObject>, DynamicObject)> {
    let object: DynamicObject = serde_json::from_value(object)?;
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("the object has no kind")?)?;
    let resource = ApiResource::from_gvk(&kind);
    let api = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    Ok((api, object))
}

/// Returns the object's kind and name.
pub fn display_name(object: &Value) -> String {
    [&object["kind"], &object["metadata"]["name"]]
        .map(|field| field.as_str().unwrap_or_default())
        .join(" ")
}

pub async fn apply(client: &Client, object: Value) -> Result<()> {
    let name = display_name(&object);
    let (api, object) = resolve_api(client, object)?;
    let applied = api
        .patch(
            &object.name_any(),
            &PatchParams::apply(FIELD_MANAGER).force(),
            &Patch::Apply(&object),
        )
        .await;
    applied.map(drop).with_context(|| format!("applying {name}"))
}

pub fn policy_rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({ "apiGroups": [group], "resources": resources, "verbs": verbs })
}

pub fn restrict_to_names(mut rule: Value, names: &[&str]) -> Value {
    rule["resourceNames"] = json!(names);
    rule
}

/// Like [`role_with_binding`], but also binds a ServiceAccount in Brood's namespace, for a component that can
/// run on a host or in a pod.
pub fn role_with_account_binding(
    metadata: &Value,
    subject: (&str, &str),
    account: &str,
    rules: Vec<Value>,
) -> [Value; 2] {
    let [role, mut binding] = role_with_binding(metadata, subject, rules);
    let account = json!({ "kind": "ServiceAccount", "name": account, "namespace": names::SYSTEM_NAMESPACE });
    binding["subjects"] = json!([binding["subjects"][0], account]);
    [role, binding]
}

pub fn operator_role(metadata: &Value, rules: Vec<Value>) -> [Value; 2] {
    role_with_account_binding(metadata, ("User", names::OPERATOR_USER), OPERATOR, rules)
}

/// Builds a role and its binding. They are cluster-scoped unless `metadata` has a namespace.
pub fn role_with_binding(metadata: &Value, subject: (&str, &str), rules: Vec<Value>) -> [Value; 2] {
    let role =
        json!({ "apiVersion": RBAC, "kind": role_kind(metadata), "metadata": metadata, "rules": rules });
    [role, role_binding(metadata, &metadata["name"], subject)]
}

fn role_kind(metadata: &Value) -> &'static str {
    if metadata["namespace"].is_null() {
        "ClusterRole"
    } else {
        "Role"
    }
}

pub fn role_binding(metadata: &Value, role: &Value, (kind, subject): (&str, &str)) -> Value {
    json!({
        "apiVersion": RBAC, "kind": format!("{}Binding", role_kind(metadata)), "metadata": metadata,
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": role_kind(metadata), "name": role },
        "subjects": [{ "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": subject }],
    })
}

/// Builds ClusterRoles that aggregate into the built-in `view` and `edit` roles. Each entry of `kinds` is an
/// API group and its resources.
pub fn aggregated_user_roles(prefix: &str, kinds: &[(&str, &[&str])]) -> [Value; 2] {
    [("view", &READ_VERBS[..]), ("edit", &WRITE_VERBS)].map(|(level, verbs)| {
        json!({
            "apiVersion": RBAC,
            "kind": "ClusterRole",
            "metadata": { "name": format!("{prefix}{level}"), "labels": { format!("rbac.authorization.k8s.io/aggregate-to-{level}"): "true" } },
            "rules": Vec::from_iter(kinds.iter().map(|(group, resources)| policy_rule(group, resources, verbs))),
        })
    })
}
