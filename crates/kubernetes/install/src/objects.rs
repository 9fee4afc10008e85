//! Lists the objects of an installation by CRD group.

use anyhow::Result;
use brood_api::names::SYSTEM_NAMESPACE;
use brood_controller_runtime::manifests::PART_OF;
use brood_operator::install;
use serde_json::{Value, json};

use crate::{
    Group, Values,
    deployment::{self, ValueSource},
};

/// Returns the objects of `group`, or the core objects if `group` is `None`.
pub fn group_objects(group: Option<Group>) -> Vec<Value> {
    add_labels(match group {
        None => install::core_objects(),
        Some(Group::Sets) => install::cocoonset_objects(),
        Some(Group::Machines) => install::machine_objects(),
        Some(Group::Pools) => install::pool_objects(),
        Some(Group::Migrations) => brood_cni_migration::install::crd_and_rbac_objects(),
    })
}

pub fn operator_objects(values: &impl ValueSource) -> Vec<Value> {
    add_labels(deployment::build_objects(values))
}

pub fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

/// Deleting a CRD would delete users' resources, and deleting the namespace would delete the snapshot keys.
pub fn is_retained(object: &Value) -> bool {
    is_crd(object) || object["kind"] == "Namespace"
}

fn add_labels(objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mark = |mut object: Value| {
        object["metadata"]["labels"][PART_OF] = "brood".into();
        if is_retained(&object) {
            object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
            object["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] =
                "Prune=false,Delete=false".into();
        }
        object
    };
    objects.into_iter().map(mark).collect()
}

/// Returns the objects in an order in which they can be applied.
pub fn desired_objects(values: &Values) -> Vec<Value> {
    let groups = Group::ALL
        .into_iter()
        .filter(|group| values.groups.is_enabled(*group));
    let mut all = add_labels([
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": SYSTEM_NAMESPACE } }),
    ]);
    all.extend(
        group_objects(None)
            .into_iter()
            .chain(groups.flat_map(|group| group_objects(Some(group)))),
    );
    if !values.image.is_empty() {
        all.extend(operator_objects(&json!(values)));
    }
    all
}

pub fn to_yaml(objects: &[Value]) -> Result<String> {
    objects
        .iter()
        .map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?)))
        .collect()
}

/// Renders the objects that [`install`](crate::install) applies if no other product owns any of the CRDs.
pub fn render_manifest(values: &Values) -> Result<String> {
    to_yaml(&desired_objects(values))
}
