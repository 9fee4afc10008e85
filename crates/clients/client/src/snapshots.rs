//! Manages saved VMs, which a set or a pod can use as its image.

use anyhow::{Context, Result, ensure};
use brood_api::{
    client::Api,
    kubevirt::NAME_LABEL,
    names,
    objects::{is_deleted, is_terminated},
    snapshot::{Purpose, VMSnapshot},
    vm::Report,
};
use brood_store::Key;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{Session, progress::WaitState};

/// The location of a saved VM, relative to the parent snapshot repository.
pub struct SavedSnapshot {
    pub(crate) tenant: String,
    pub(crate) digest: String,
    /// The namespace's encryption key, if the snapshot must be re-encrypted for publication.
    pub(crate) key: Option<Key>,
}

impl Session {
    /// Saves a snapshot of `vm` under `name`. The VM keeps running.
    pub async fn save_snapshot(&self, vm: &str, name: &str) -> Result<VMSnapshot> {
        let name = names::saved_vm_name(name);
        let is_valid_name = |part: &str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte))
        };
        ensure!(
            name.len() <= 253 && is_valid_name(name),
            "{name:?} cannot name a snapshot; use lower-case letters, digits, and - _ or ."
        );
        let pod = self.resolve_pod(vm).await?;
        let id = uuid::Uuid::new_v4().to_string();
        let vm = &pod.name_any();
        let request = &format!("{}{id}", names::SAVE_ANNOTATION);
        ensure!(
            Report::from_pod(&pod).machine_id.is_some() && !is_terminated(&pod),
            "{vm} has no VM that is running or hibernated"
        );
        ensure!(
            !pod.labels().contains_key(NAME_LABEL),
            "a KubeVirt VM cannot be saved as an image; clone its data volume instead"
        );
        let annotate = async |name: Value| {
            let patch = json!({ "metadata": { "uid": pod.uid(), "annotations": { request: name } } });
            self.api::<Pod>()
                .patch(vm, &Default::default(), &Patch::Merge(patch))
                .await
        };
        annotate(name.into()).await?;
        // The operator removes the annotation after it has created the VMSnapshot.
        let evaluate = |current: Option<&Pod>| match current.filter(|current| current.uid() == pod.uid()) {
            Some(current) if !current.annotations().contains_key(request) => WaitState::Done,
            Some(current) if !is_deleted(current) && !is_terminated(current) => {
                match Report::from_pod(current).error {
                    Some(error) => WaitState::Failed(error.message),
                    None => WaitState::Waiting(format!("Saving {vm} to the registry")),
                }
            }
            _ => WaitState::Failed(format!("{vm} ended before it was saved")),
        };
        if let Err(error) = self.wait_until(vm, vm, evaluate).await {
            let _ = annotate(Value::Null).await;
            return Err(error);
        }
        Ok(self.api().get(&id).await?)
    }

    /// Returns the snapshots, oldest first. Those whose purpose is not `Saved` belong to existing VMs, and
    /// are included only if `all` is true.
    pub async fn list_snapshots(&self, all: bool) -> Result<Vec<VMSnapshot>> {
        let mut snapshots = self.api::<VMSnapshot>().list(&Default::default()).await?.items;
        snapshots.retain(|snapshot| all || snapshot.spec.purpose == Purpose::Saved);
        snapshots.sort_by_key(|snapshot| snapshot.spec.recorded_at);
        Ok(snapshots)
    }

    /// Deletes the snapshot with the ID `name`, or every snapshot with that name. Returns the deleted IDs.
    pub async fn remove_snapshots(&self, name: &str) -> Result<Vec<String>> {
        let ids = Vec::from_iter(self.find_snapshots(name).await?.iter().map(ResourceExt::name_any));
        for id in &ids {
            self.api::<VMSnapshot>().delete(id, &Default::default()).await?;
            let evaluate = |current: Option<&VMSnapshot>| {
                current.map_or(WaitState::Done, |_| {
                    WaitState::Waiting(format!("Removing {id} from the registry"))
                })
            };
            self.wait_until(id, id, evaluate).await?;
        }
        Ok(ids)
    }

    /// Locates the latest snapshot named `name`. If `is_public` is true, the caller must be authorized to
    /// read the namespace's key.
    pub async fn locate_snapshot(&self, name: &str, is_public: bool) -> Result<SavedSnapshot> {
        let digest = self
            .find_snapshots(name)
            .await?
            .pop()
            .map(|snapshot| snapshot.spec.digest)
            .unwrap_or_default();
        let namespace = Api::<Namespace>::all(self.client.clone())
            .get_metadata(self.client.default_namespace())
            .await?;
        let tenant = namespace.uid().unwrap_or_default();
        let mut key = None;
        if is_public {
            let secrets = Api::<Secret>::namespaced(self.client.clone(), names::SYSTEM_NAMESPACE);
            let secret = secrets
                .get(&names::key_secret_name(&tenant))
                .await
                .context("reading the namespace's key")?;
            let bytes = secret
                .data
                .and_then(|mut data| data.remove(names::KEY_FIELD)?.0.try_into().ok());
            key = Some(Key(bytes.context("the namespace's key is corrupt")?));
        }
        Ok(SavedSnapshot { tenant, digest, key })
    }

    async fn find_snapshots(&self, name: &str) -> Result<Vec<VMSnapshot>> {
        let mut snapshots = self.list_snapshots(false).await?;
        snapshots
            .retain(|snapshot| snapshot.spec.vm == names::saved_vm_name(name) || snapshot.name_any() == name);
        ensure!(
            !snapshots.is_empty(),
            "no saved VM has the name or ID {name}; `brood snapshot list` lists them"
        );
        Ok(snapshots)
    }
}
