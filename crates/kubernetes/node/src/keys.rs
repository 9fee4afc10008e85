//! Watches the snapshot encryption keys that the operator has granted to this node.

use brood_api::{client::Api, names};
use brood_supervisor_api::Key;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::WatchStreamExt;

use crate::Node;

pub async fn watch_keys(node: &Node) {
    let secrets = Api::<Secret>::namespaced(node.client.clone(), names::SYSTEM_NAMESPACE);
    let mut versions = secrets
        .watch_object(&names::node_keys_secret_name(&node.config.name))
        .backoff(brood_api::connect::reconnect_backoff())
        .boxed();
    while let Some(version) = versions.next().await {
        match version {
            Ok(secret) => {
                let entries = secret.and_then(|secret| secret.data).into_iter().flatten();
                node.keys.send_replace(
                    entries
                        .filter_map(|(uid, key)| Some((uid, Key(key.0.try_into().ok()?))))
                        .collect(),
                );
            }
            // The watch is forbidden until the operator has reconciled this node.
            Err(error) => tracing::debug!(%error, "waiting for snapshot keys"),
        }
    }
}
