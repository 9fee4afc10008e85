//! Publishes pod Events in the background. A node is authorized to write only core/v1 Events.

use brood_api::client::Api;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt, api::ObjectMeta, runtime::events::EventType};

use crate::Node;

const MAX_EVENT_MESSAGE_BYTES: usize = 1024;

pub fn publish_event(node: &Node, pod: &Pod, kind: EventType, reason: &str, message: &str) {
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", pod.name_any())),
            ..ObjectMeta::default()
        },
        involved_object: pod.object_ref(&()),
        type_: Some(format!("{kind:?}")),
        reason: Some(reason.into()),
        message: Some(message[..message.floor_char_boundary(MAX_EVENT_MESSAGE_BYTES)].into()),
        source: Some(EventSource {
            component: Some("brood-node".into()),
            host: Some(node.config.name.clone()),
        }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    let events = Api::namespaced(node.client.clone(), &pod.namespace().unwrap_or_default());
    tokio::spawn(async move {
        if let Err(error) = events.create(&Default::default(), &event).await {
            tracing::warn!(
                "publishing an Event: {}",
                brood_api::errors::format_error_chain(&error)
            );
        }
    });
}
