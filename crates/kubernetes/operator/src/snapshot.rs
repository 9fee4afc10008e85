//! Deletes a snapshot's manifest from the registry when its VMSnapshot is deleted.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use brood_api::{
    client::Api,
    names::FINALIZER,
    objects::{has_finalizer, is_deleted},
    reason::{Reason, StatusDetail},
    snapshot::{Purpose, VMSnapshot},
    vm::Report,
};
use brood_controller_runtime::{conditions::publish_event, executor::set_finalizer, queue::Key};
use brood_registry::{Error, Registries};
use kube::{Resource, ResourceExt};

use crate::cluster::{ClusterCache, kubevirt::name_label_key, owning_pod_key, set_key};

const ORPHAN_RECHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The interval is long because new registry settings require a restart, which retries immediately.
const RETRY_AFTER_REJECTION: Duration = Duration::from_secs(1800);

pub struct Collector {
    cluster: Arc<ClusterCache>,
    registries: Registries,
    repository: String,
}

impl Collector {
    pub fn new(cluster: Arc<ClusterCache>, registries: Registries, repository: String) -> Self {
        Self {
            cluster,
            registries,
            repository,
        }
    }

    pub async fn reconcile(&self, key: Key) -> Result<Option<Duration>> {
        let snapshot = self.cluster.snapshots.get(&key).pop();
        let snapshots = Api::<VMSnapshot>::namespaced(self.cluster.client.clone(), &key.0);
        let orphan = snapshot
            .as_ref()
            .filter(|snapshot| snapshot.spec.purpose == Purpose::Stray);
        let source_pods = orphan
            .map(|orphan| self.cluster.pods.get(&(key.0.clone(), orphan.spec.vm.clone())))
            .unwrap_or_default();
        if let Some(orphan) = orphan.filter(|orphan| !is_deleted(&***orphan)) {
            // While a pod's report references the digest, a planner may still create a VMSnapshot for it.
            let references_digest = |report: Report| {
                report
                    .snapshots
                    .into_values()
                    .chain(report.hibernation.map(|latest| latest.digest))
                    .any(|digest| digest == orphan.spec.digest)
            };
            if source_pods
                .iter()
                .any(|pod| references_digest(Report::from_pod(pod)))
            {
                return Ok(Some(ORPHAN_RECHECK_INTERVAL));
            }
            snapshots.delete(&key.1, &Default::default()).await?;
            return Ok(None);
        }
        let Some(snapshot) =
            snapshot.filter(|snapshot| is_deleted(&**snapshot) && has_finalizer(&**snapshot))
        else {
            return Ok(None);
        };
        let namespace = self
            .cluster
            .namespace(&key.0)
            .context("the namespace is not in the cache yet")?;
        let duplicates = self
            .cluster
            .snapshots_by_digest
            .get(&(key.0.clone(), snapshot.spec.digest.clone()));
        let is_shared = duplicates.iter().any(|is_deleted| !**is_deleted);
        // The VMSnapshot of a hibernated VM is recreated, so deleting it must not delete the manifest.
        let pods = set_key(&*snapshot).map(|set| self.cluster.pods_by_set.get(&set));
        let pods = pods
            .or(owning_pod_key(&snapshot).map(|pod| self.cluster.pods.get(&pod)))
            .unwrap_or_default();
        let instance = name_label_key(&snapshot).filter(|_| snapshot.spec.purpose == Purpose::Resume);
        let launchers = instance
            .iter()
            .flat_map(|instance| self.cluster.kubevirt.pods.get(instance));
        let launchers = launchers.filter_map(|pod| {
            pod.unpack()
                .ok()
                .filter(|pod| Report::from_pod(pod).is_hibernated)
                .map(Arc::new)
        });
        let pods = Vec::from_iter(pods.into_iter().chain(launchers));
        let mut hibernations = pods
            .iter()
            .filter(|pod| !is_deleted(&***pod))
            .filter_map(|pod| Report::from_pod(pod).hibernation);
        let is_shared =
            is_shared || hibernations.any(|snapshot_ref| snapshot_ref.digest == snapshot.spec.digest);
        // Deleting a namespace deletes its VMSnapshots. The key and the manifests are retained in case the
        // deletion was accidental.
        if !is_deleted(&*namespace) && !is_shared {
            let reference = format!(
                "{}/{}@{}",
                self.repository,
                namespace.uid().unwrap_or_default(),
                snapshot.spec.digest
            );
            match async { self.registries.open(&reference).await?.delete_manifest().await }.await {
                Ok(()) | Err(Error::NotFound { .. }) => {}
                Err(error) if error.is_transient() => return Err(error.into()),
                Err(error) => {
                    // The VMSnapshot is retained so that the manifest can be deleted after the settings are
                    // corrected.
                    let keeps_finalizer = matches!(error, Error::NoLocalRegistry | Error::Denied { .. });
                    let detail = StatusDetail::new(
                        Reason::NotDeleted,
                        format!("the snapshot stays in the registry: {error}"),
                    );
                    tracing::warn!("{}/{}: {}", key.0, key.1, detail.message);
                    publish_event(&self.cluster.client, snapshot.object_ref(&()), true, &detail);
                    if keeps_finalizer {
                        return Ok(Some(RETRY_AFTER_REJECTION));
                    }
                }
            }
        }
        match set_finalizer(&snapshots, &*snapshot, FINALIZER, false).await {
            // The response that removes the object has no new version to wait for, so the key can be
            // reconciled once more.
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            released => self.cluster.snapshots.wait_for_write(&released?).await,
        }
        Ok(None)
    }
}
