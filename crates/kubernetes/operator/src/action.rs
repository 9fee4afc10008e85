//! Defines the actions that the CocoonSet and standalone pod planners emit, and the API writes that execute
//! them.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use brood_api::{
    checkpoint::{Checkpoint, CheckpointStatus, Head},
    client::{Api, Object},
    cocoonset::{CocoonSet, CocoonSetSpec},
    fork::AbortedFork,
    names,
    snapshot::VMSnapshot,
    vm::Annotation,
};
use brood_controller_runtime::{
    FIELD_MANAGER,
    conditions::write_status,
    executor::{self, WriteErrors, execute_all, set_finalizer},
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Pod, Secret},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

use crate::cluster::ClusterCache;

/// VNC authentication uses only the first eight characters of a password.
const PASSWORD_LENGTH: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    SetFinalizer {
        set: Arc<CocoonSet>,
        present: bool,
    },
    Annotate {
        pod: String,
        entry: (String, String),
    },
    /// Creates the pod, and the Secret with a new VNC password unless that Secret exists.
    CreatePod(Box<Pod>, Option<Box<Secret>>),
    /// Creates the Secret with a new VNC password unless it exists.
    CreatePassword(Box<Secret>),
    DeletePod(String),
    ReleasePod(String),
    ApplySnapshot(Box<VMSnapshot>),
    /// Creates the VMSnapshot and removes the save request from the pod.
    CompleteSave {
        pod: String,
        snapshot: Box<VMSnapshot>,
    },
    DeleteSnapshot(String),
    SetHosts(Box<ConfigMap>),
    /// Moves the checkpoint head. A rollback replaces the set's spec in the same write.
    SetHead {
        set: Arc<CocoonSet>,
        head: Head,
        spec: Option<Box<CocoonSetSpec>>,
    },
    DeleteSet(Arc<CocoonSet>),
    /// Removes the [`AbortedFork`] annotation, unless the set has changed since it was read.
    ClearAbortedFork(Arc<CocoonSet>),
    SetCheckpointStatus(Arc<Checkpoint>, Box<CheckpointStatus>),
}

pub type Plan = executor::Plan<Action>;

pub struct Executor<'a> {
    cluster: &'a ClusterCache,
    namespace: &'a str,
    /// The pods that the plan was computed from, by name.
    pods: HashMap<String, &'a Pod>,
}

impl<'a> Executor<'a> {
    pub fn new(cluster: &'a ClusterCache, namespace: &'a str, pods: &'a [Arc<Pod>]) -> Self {
        Self {
            cluster,
            namespace,
            pods: pods.iter().map(|pod| (pod.name_any(), &**pod)).collect(),
        }
    }

    pub async fn run(&self, mut actions: Vec<Action>) -> WriteErrors {
        // A snapshot takes longer than pod scheduling, so snapshot requests are sent first.
        actions.sort_by_key(|action| !matches!(action, Action::Annotate { .. }));
        execute_all(actions, |action| self.execute(action)).await
    }

    fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), self.namespace)
    }

    /// Pod names are reused, so every write to a pod includes the expected UID.
    fn pod_uid(&self, pod: &str) -> Option<String> {
        self.pods.get(pod)?.uid()
    }

    async fn execute(&self, action: Action) -> kube::Result<()> {
        tracing::debug!(?action);
        let cluster = self.cluster;
        let pods = self.api::<Pod>();
        let apply = PatchParams::apply(FIELD_MANAGER).force();
        let mut updated = None;
        match action {
            Action::CreatePod(pod, secret) => {
                if let Some(secret) = secret {
                    self.create_password(*secret).await?;
                }
                updated = Some(pods.create(&Default::default(), &pod).await?);
            }
            Action::CreatePassword(secret) => self.create_password(*secret).await?,
            Action::Annotate {
                pod,
                entry: (key, value),
            } => updated = Some(self.annotate(&pod, &key, value.into()).await?),
            Action::DeletePod(name) => {
                let preconditions = Preconditions {
                    uid: self.pod_uid(&name),
                    resource_version: None,
                };
                updated = pods
                    .delete(&name, &DeleteParams::default().preconditions(preconditions))
                    .await?;
            }
            Action::ReleasePod(name) => {
                if let Some(pod) = self.pods.get(&name) {
                    updated = Some(set_finalizer(&pods, *pod, names::FINALIZER, false).await?);
                }
            }
            Action::ApplySnapshot(snapshot) => self.apply_snapshot(*snapshot).await?,
            Action::CompleteSave { pod, snapshot } => {
                let key = format!("{}{}", names::SAVE_ANNOTATION, snapshot.name_any());
                self.apply_snapshot(*snapshot).await?;
                updated = Some(self.annotate(&pod, &key, Value::Null).await?);
            }
            Action::DeleteSnapshot(name) => {
                if let Some(snapshot) = self
                    .api::<VMSnapshot>()
                    .delete(&name, &Default::default())
                    .await?
                {
                    cluster.snapshots_by_set.wait_for_write(&snapshot).await;
                }
            }
            Action::SetHosts(map) => {
                cluster
                    .hosts_by_set
                    .wait_for_write(
                        &self
                            .api::<ConfigMap>()
                            .patch(&map.name_any(), &apply, &Patch::Apply(&map))
                            .await?,
                    )
                    .await;
            }
            Action::SetHead { set, head, spec } => {
                let api = self.api::<CocoonSet>();
                let name = set.name_any();
                let (key, value) = head.to_entry();
                let updated_set = match spec.filter(|spec| **spec != set.spec) {
                    Some(spec) => {
                        let mut new = CocoonSet {
                            spec: *spec,
                            ..(*set).clone()
                        };
                        new.annotations_mut().insert(key, value);
                        api.replace(&name, &Default::default(), &new).await?
                    }
                    None => {
                        let patch =
                            json!({ "metadata": { "uid": set.uid(), "annotations": { key: value } } });
                        api.patch(&name, &Default::default(), &Patch::Merge(patch))
                            .await?
                    }
                };
                cluster.sets.wait_for_write(&updated_set).await;
            }
            Action::ClearAbortedFork(set) => {
                let patch = Patch::Merge(json!({ "metadata": {
                    "resourceVersion": set.resource_version(),
                    "annotations": { AbortedFork::KEY: null },
                } }));
                let updated_set = self
                    .api::<CocoonSet>()
                    .patch(&set.name_any(), &Default::default(), &patch)
                    .await?;
                cluster.sets.wait_for_write(&updated_set).await;
            }
            Action::DeleteSet(set) => {
                // The precondition guards against a concurrent increase of `ttl`.
                let preconditions = Preconditions {
                    uid: set.uid(),
                    resource_version: set.resource_version(),
                };
                let deleted = self
                    .api::<CocoonSet>()
                    .delete(
                        &set.name_any(),
                        &DeleteParams::default().preconditions(preconditions),
                    )
                    .await?;
                if let Some(set) = deleted {
                    cluster.sets.wait_for_write(&set).await;
                }
            }
            Action::SetCheckpointStatus(checkpoint, status) => {
                write_status(
                    &cluster.client,
                    &cluster.checkpoints_by_set,
                    &*checkpoint,
                    &status,
                )
                .await?;
            }
            Action::SetFinalizer { set, present } => {
                cluster
                    .sets
                    .wait_for_write(&set_finalizer(&self.api(), &*set, names::FINALIZER, present).await?)
                    .await
            }
        }
        if let Some(pod) = updated {
            cluster.pods_by_set.wait_for_write(&pod).await;
        }
        Ok(())
    }

    async fn annotate(&self, pod: &str, key: &str, value: Value) -> kube::Result<Pod> {
        let patch = json!({ "metadata": { "uid": self.pod_uid(pod), "annotations": { key: value } } });
        self.api()
            .patch(pod, &Default::default(), &Patch::Merge(patch))
            .await
    }

    async fn apply_snapshot(&self, snapshot: VMSnapshot) -> kube::Result<()> {
        let updated = self
            .api::<VMSnapshot>()
            .patch(
                &snapshot.name_any(),
                &PatchParams::apply(FIELD_MANAGER).force(),
                &Patch::Apply(&snapshot),
            )
            .await?;
        self.cluster.snapshots_by_set.wait_for_write(&updated).await;
        Ok(())
    }

    async fn create_password(&self, secret: Secret) -> kube::Result<()> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH);
        let secret = Secret {
            string_data: Some([(names::VNC_PASSWORD_KEY.into(), password)].into()),
            ..secret
        };
        match self.api().create(&Default::default(), &secret).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => created.map(drop),
        }
    }
}
