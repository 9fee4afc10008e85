//! Executes a plan's actions. Each action waits until the watch has delivered its write.

use brood_api::{
    client::{Api, Object},
    names::SYSTEM_NAMESPACE,
    vm::REWIRE,
};
use brood_controller_runtime::{
    conditions::{detail_from_condition, publish_event},
    executor::set_finalizer,
};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{EnvVar, Node, Pod, Service},
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::Controller;
use crate::{
    FIELD_MANAGER,
    api::{Artifacts, CNIMigration, CNINodeMigration, CORDONED, FINALIZER, GATE_ENABLED, Phase},
    plan::{Action, probe, steps::without_artifacts},
};

/// Returns delete parameters with a UID precondition, because pod names are reused.
fn delete_params_for(pod: &Pod) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: pod.uid(),
        resource_version: None,
    })
}

impl Controller {
    fn api<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn pod_api(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }

    pub(crate) async fn execute_action(&self, action: Action) -> kube::Result<()> {
        let post = &Default::default();
        let patch = &PatchParams::default();
        let mut updated = None;
        match action {
            Action::ApplyNodeNetwork(node_network) => {
                let stored = match node_network.resource_version() {
                    Some(_) => {
                        self.api()
                            .replace(&node_network.name_any(), post, &*node_network)
                            .await?
                    }
                    None => self.api().create(post, &*node_network).await?,
                };
                self.networks.wait_for_write(&stored).await;
            }
            // The resource version ensures that a concurrent cordon by another client is never attributed to
            // the migration.
            Action::Cordon(node, desired) => {
                let metadata = json!({ "resourceVersion": node.resource_version(), "annotations": { CORDONED: desired.then_some("true") } });
                self.patch_node(
                    &node.name_any(),
                    json!({ "metadata": metadata, "spec": { "unschedulable": desired.then_some(true) } }),
                )
                .await?;
            }
            Action::SetLabel { node, key, present } => {
                self.patch_node(
                    &node,
                    json!({ "metadata": { "labels": { key: present.then_some(GATE_ENABLED) } } }),
                )
                .await?;
            }
            Action::RemoveNodeArtifacts(node, artifacts) => {
                self.remove_node_artifacts(&node, &artifacts).await?
            }
            Action::GateDaemonSet(gate) => {
                let change = json!({ "spec": { "template": { "spec": { "nodeSelector": { gate.label: GATE_ENABLED } } } } });
                let sets = Api::<DaemonSet>::namespaced(self.client.clone(), &gate.namespace);
                sets.patch(&gate.name, patch, &Patch::Merge(change)).await?;
            }
            Action::Evict(pod) => {
                let params = EvictParams {
                    delete_options: Some(delete_params_for(&pod)),
                    ..EvictParams::default()
                };
                let pods = Api::<Pod>::namespaced(
                    self.no_retry_client.clone(),
                    &pod.namespace().unwrap_or_default(),
                );
                pods.evict(&pod.name_any(), &params).await?;
                updated = pods.get_opt(&pod.name_any()).await?;
            }
            Action::Rewire(pod, token) => {
                let change = json!({ "metadata": { "uid": pod.uid(), "annotations": { REWIRE: token } } });
                updated = Some(
                    self.pod_api(&pod)
                        .patch(&pod.name_any(), patch, &Patch::Merge(change))
                        .await?,
                );
            }
            Action::CreateProbe(mut pod) => {
                let service = Patch::Apply(probe::build_service());
                let service = self
                    .services()
                    .patch(
                        probe::SERVICE,
                        &PatchParams::apply(FIELD_MANAGER).force(),
                        &service,
                    )
                    .await?;
                let address = EnvVar {
                    name: "SERVICE".into(),
                    value: service.spec.and_then(|spec| spec.cluster_ip),
                    value_from: None,
                };
                let containers = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
                containers.for_each(|container| container.env.get_or_insert_default().push(address.clone()));
                updated = Some(self.pod_api(&pod).create(post, &pod).await?);
            }
            Action::DeleteProbe(pod) => {
                updated = self
                    .pod_api(&pod)
                    .delete(&pod.name_any(), &delete_params_for(&pod))
                    .await?
            }
            Action::ApplyNodeMigration(node_migration) => self.apply_node_migration(*node_migration).await?,
            Action::SetStatus(migration) => self.write_status(&migration).await?,
            Action::SetFinalizer(migration, present) => {
                let updated_migration = set_finalizer(&self.api(), &*migration, FINALIZER, present).await?;
                self.migrations.wait_for_write(&updated_migration).await;
            }
        }
        let pods = self.pods.borrow().clone();
        if let Some((pods, pod)) = pods.zip(updated) {
            pods.wait_for_write(&pod).await;
        }
        Ok(())
    }

    fn services(&self) -> Api<Service> {
        Api::namespaced(self.client.clone(), SYSTEM_NAMESPACE)
    }

    async fn patch_node(&self, name: &str, change: Value) -> kube::Result<()> {
        self.nodes
            .wait_for_write(
                &self
                    .api::<Node>()
                    .patch(name, &Default::default(), &Patch::Merge(change))
                    .await?,
            )
            .await;
        Ok(())
    }

    /// Makes one write for each call, because each write needs the resource version that it was planned from.
    async fn remove_node_artifacts(&self, node: &Node, artifacts: &Artifacts) -> kube::Result<()> {
        let cleaned = without_artifacts(node, artifacts);
        let name = node.name_any();
        let version = node.resource_version();
        if let Some(status) = cleaned.status.as_ref().filter(|_| cleaned.status != node.status) {
            let change = json!({ "metadata": { "resourceVersion": version }, "status": { "conditions": status.conditions } });
            self.nodes
                .wait_for_write(
                    &self
                        .api::<Node>()
                        .patch_status(&name, &Default::default(), &Patch::Merge(change))
                        .await?,
                )
                .await;
            return Ok(());
        }
        let removed = node
            .annotations()
            .keys()
            .filter(|key| !cleaned.annotations().contains_key(*key));
        let annotations = serde_json::Map::from_iter(removed.map(|key| (key.clone(), Value::Null)));
        let spec = json!({ "taints": cleaned.spec.and_then(|spec| spec.taints) });
        self.patch_node(
            &name,
            json!({ "metadata": { "resourceVersion": version, "annotations": annotations }, "spec": spec }),
        )
        .await
    }

    /// Only this controller writes CNINodeMigrations, so no resource version is needed.
    async fn apply_node_migration(&self, node_migration: CNINodeMigration) -> kube::Result<()> {
        let api = self.api::<CNINodeMigration>();
        let name = node_migration.name_any();
        let params = PatchParams::default();
        let stored = self
            .node_migrations
            .get(&Default::default())
            .into_iter()
            .find(|stored| stored.name_any() == name);
        match stored {
            None => drop(api.create(&Default::default(), &node_migration).await?),
            Some(stored) if stored.owner_references() == node_migration.owner_references() => {}
            Some(_) => {
                // The status is cleared first, because a crash could otherwise attribute the previous
                // migration's conditions to this one.
                api.patch_status(&name, &params, &Patch::Merge(json!({ "status": null })))
                    .await?;
                api.patch(
                    &name,
                    &params,
                    &Patch::Merge(
                        json!({ "metadata": { "ownerReferences": node_migration.owner_references() } }),
                    ),
                )
                .await?;
            }
        }
        self.node_migrations
            .wait_for_write(
                &api.patch_status(
                    &name,
                    &params,
                    &Patch::Merge(json!({ "status": node_migration.status })),
                )
                .await?,
            )
            .await;
        Ok(())
    }

    /// Writes the migration's status, and publishes an Event if the phase has changed.
    async fn write_status(&self, migration: &CNIMigration) -> kube::Result<()> {
        if migration.is_finished() && migration.migration_plan().is_some() {
            match self.services().delete(probe::SERVICE, &Default::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted?),
            }
        }
        let before = self
            .migrations
            .get(&Default::default())
            .into_iter()
            .find(|stored| stored.uid() == migration.uid());
        let stored = self
            .api()
            .replace_status(&migration.name_any(), &Default::default(), migration)
            .await?;
        self.migrations.wait_for_write(&stored).await;
        let phase = migration.phase();
        let message = migration.message();
        if before.is_none_or(|before| before.phase() != phase) {
            tracing::info!("{} is {phase:?}: {message}", migration.name_any());
            let is_failure = matches!(
                phase,
                Phase::Blocked | Phase::Refused | Phase::Failed | Phase::RollingBack
            );
            let latest = migration
                .status
                .iter()
                .filter_map(|status| status.conditions.last());
            latest.for_each(|latest| {
                publish_event(
                    &self.client,
                    migration.object_ref(&()),
                    is_failure,
                    &detail_from_condition(latest),
                )
            });
        }
        Ok(())
    }
}
