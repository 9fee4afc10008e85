//! Reports manifests that this node pushed but that never got a VMSnapshot, so that the operator deletes
//! them.

use std::time::Duration;

use anyhow::Result;
use brood_api::{
    client::Api,
    objects::is_deleted,
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::SnapshotRef,
};
use brood_supervisor_api::PushJournalEntry;
use k8s_openapi::{api::core::v1::Namespace, jiff::Timestamp};
use kube::api::ListParams;

use crate::Node;

/// A manifest counts as orphaned only in its second scan, because its VMSnapshot may still be in flight in
/// the first.
const SCAN_INTERVAL: Duration = Duration::from_secs(5);

/// Scans the push journal periodically, and never returns.
pub async fn report_orphaned_manifests(node: &Node) {
    let mut observed = Vec::new();
    loop {
        tokio::time::sleep(SCAN_INTERVAL).await;
        let Ok(pending) = node.supervisor.list_orphaned_pushes().await else {
            continue;
        };
        if pending.is_empty() {
            // The call fails if the supervisor restarts, and the new supervisor may already have entries.
            let _ = node.supervisor.wait_for_orphaned_pushes().await;
        }
        let previous = std::mem::replace(&mut observed, pending);
        for entry in observed.iter().filter(|entry| previous.contains(entry)) {
            if let Err(error) = resolve_entry(node, entry).await {
                tracing::debug!("looking up the VMSnapshot of a pushed manifest: {error:#}");
                break;
            }
        }
    }
}

/// Returns whether the namespace `name` still has the UID `tenant` and is not terminating. The manifests of a
/// deleted namespace are retained.
pub async fn namespace_exists(node: &Node, name: &str, tenant: &str) -> Result<bool> {
    let namespace = Api::<Namespace>::all(node.client.clone())
        .get_metadata_opt(name)
        .await?;
    Ok(namespace.is_some_and(|namespace| {
        namespace.metadata.uid.as_deref() == Some(tenant) && !is_deleted(&namespace)
    }))
}

async fn resolve_entry(node: &Node, entry: &PushJournalEntry) -> Result<()> {
    let snapshots = Api::<VMSnapshot>::namespaced(node.client.clone(), &entry.pod.namespace);
    let named = snapshots
        .list(&ListParams::default().fields(&format!("metadata.name={}", entry.snapshot)))
        .await?;
    if !named.iter().any(|snapshot| snapshot.spec.digest == entry.digest)
        && namespace_exists(node, &entry.pod.namespace, &entry.tenant).await?
    {
        let snapshot_ref = SnapshotRef {
            snapshot: uuid::Uuid::new_v4().to_string(),
            digest: entry.digest.clone(),
        };
        let owner = SnapshotOwner {
            vm: entry.pod.name.clone(),
            ..SnapshotOwner::default()
        };
        snapshots
            .create(
                &Default::default(),
                &VMSnapshot::from_ref(
                    &snapshot_ref,
                    owner,
                    Purpose::Stray,
                    Some(&node.config.name),
                    Timestamp::now(),
                ),
            )
            .await?;
    }
    Ok(node.supervisor.acknowledge_push(entry.clone()).await?)
}
