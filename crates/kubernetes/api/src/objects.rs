//! Helper functions that apply to several kinds of object.

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use kube::ResourceExt;

use crate::names;

pub fn has_finalizer(object: &impl ResourceExt) -> bool {
    object.finalizers().iter().any(|name| name == names::FINALIZER)
}

pub fn is_deleted(object: &impl ResourceExt) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn find_condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == kind)
}

pub fn is_condition_true(pod: &Pod, kind: &str) -> bool {
    find_condition(pod, kind).is_some_and(|condition| condition.status == "True")
}

/// Returns whether the pod is in a terminal phase, Succeeded or Failed.
pub fn is_terminated(pod: &Pod) -> bool {
    matches!(
        pod.status.as_ref().and_then(|status| status.phase.as_deref()),
        Some("Succeeded" | "Failed")
    )
}

/// Removes the defaults from a status schema, so that a status contains only what the operator wrote.
pub fn remove_defaults(schema: &mut schemars::Schema) {
    let properties = schema
        .get_mut("properties")
        .and_then(|properties| properties.as_object_mut());
    for property in properties
        .into_iter()
        .flat_map(|properties_by_name| properties_by_name.values_mut())
        .filter_map(|item| item.as_object_mut())
    {
        property.remove("default");
    }
}
