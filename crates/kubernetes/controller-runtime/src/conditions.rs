//! Builds status conditions, writes status subresources and publishes Events.

use brood_api::{
    client::{Api, Object},
    reason::{ReadyStatus, StatusDetail},
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Client, Resource, ResourceExt,
    api::Patch,
    core::object::HasStatus,
    runtime::events::{Event, EventType, Recorder},
};
use serde::Serialize;
use serde_json::json;

use crate::{FIELD_MANAGER, index::Index};

const MAX_EVENT_MESSAGE_BYTES: usize = 1024;

/// Builds one condition for each type and truth value in `kinds`, all with the same `detail`.
///
/// A condition keeps its transition time from `previous` if its truth value has not changed.
pub fn build_conditions(
    object: &impl Resource,
    previous: &[Condition],
    kinds: &[(&str, bool)],
    detail: &StatusDetail,
    now: Timestamp,
) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for &(kind, is_true) in kinds {
        let status = if is_true { "True" } else { "False" }.to_owned();
        let unchanged = previous
            .iter()
            .find(|old| old.type_ == kind && old.status == status);
        conditions.push(Condition {
            type_: kind.into(),
            status,
            reason: detail.reason.clone(),
            message: detail.message.clone(),
            observed_generation: object.meta().generation,
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        });
    }
    conditions
}

pub fn find_true_condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions
        .iter()
        .find(|condition| condition.type_ == kind && condition.status == "True")
}

pub fn detail_from_condition(condition: &Condition) -> StatusDetail {
    StatusDetail {
        reason: condition.reason.clone(),
        message: condition.message.clone(),
    }
}

/// Patches the status of `object` unless it already equals `status`, and publishes an Event if the reason of
/// its Ready condition has changed.
pub async fn write_status<K, S>(client: &Client, index: &Index<K>, object: &K, status: &S) -> kube::Result<()>
where
    K: Object<Scope = NamespaceResourceScope> + HasStatus<Status = S>,
    S: ReadyStatus + PartialEq + Serialize,
{
    if object.status() == Some(status) {
        return Ok(());
    }
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let patch = Patch::Merge(json!({ "metadata": { "uid": object.uid() }, "status": status }));
    match api
        .patch_status(&object.name_any(), &Default::default(), &patch)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
        updated => index.wait_for_write(&updated?).await,
    }
    let previous = object.status().and_then(S::ready_condition);
    if let Some(current) = status.ready_condition()
        && previous.is_none_or(|previous| previous.reason != current.reason)
    {
        publish_event(
            client,
            object.object_ref(&()),
            status.is_failed(),
            &detail_from_condition(current),
        );
    }
    Ok(())
}

/// Publishes an Event in the background.
pub fn publish_event(client: &Client, object: ObjectReference, is_failure: bool, detail: &StatusDetail) {
    let length = detail.message.floor_char_boundary(MAX_EVENT_MESSAGE_BYTES);
    let event = Event {
        type_: if is_failure {
            EventType::Warning
        } else {
            EventType::Normal
        },
        reason: detail.reason.clone(),
        note: Some(detail.message[..length].into()),
        action: "Reconcile".into(),
        secondary: None,
    };
    let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
    tokio::spawn(async move {
        recorder
            .publish(&event, &object)
            .await
            .inspect_err(|error| tracing::warn!(%error))
    });
}

#[cfg(test)]
mod tests {
    use brood_api::reason::Reason;
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn transition_time_changes_only_with_the_truth_value() {
        let pod = Pod::default();
        let detail = StatusDetail::new(Reason::Ready, "");
        let [first, second] = [1, 2].map(|seconds| Timestamp::from_second(seconds).unwrap());
        let previous = build_conditions(&pod, &[], &[("A", true), ("B", true)], &detail, first);
        let current = build_conditions(&pod, &previous, &[("A", true), ("B", false)], &detail, second);
        let times = Vec::from_iter(current.iter().map(|condition| condition.last_transition_time.0));
        assert_eq!(times, [first, second]);
    }
}
