//! Resolves which configured bundle owns a stored inventory, even after a rename.
//!
//! Another configuration may share the cluster, so an unknown name does not prove that an inventory is
//! orphaned.

use super::{TEKTON_API_VERSION, discovery::ObjectId, stored::StoredInventory};
use crate::{
    config::{Config, Target},
    slugify,
};

pub fn node_bundle_name(id: &str) -> String {
    format!("node-{}", slugify(id))
}

pub fn target_bundle_name(target: &Target) -> String {
    format!("target-{}", slugify(&target.id))
}

pub fn argo_bundle_name(target: &Target) -> String {
    format!("argo-{}", target.argo.namespace)
}

/// Returns `node`, `target`, `argo` or `tekton`.
pub fn bundle_kind(bundle: &str) -> &str {
    bundle.split_once('-').map_or(bundle, |(kind, _)| kind)
}

pub struct OwnerResolver<'a> {
    pub config: &'a Config,
    /// The ID of the node whose cluster stores the inventories.
    pub node: &'a str,
    pub inventories: &'a [StoredInventory],
}

impl OwnerResolver<'_> {
    /// Returns the configured bundle that owns `inventory`, or `None` if the owner is uncertain.
    pub fn find_owner(&self, inventory: &StoredInventory) -> Option<String> {
        let nodes = self.config.nodes.keys().map(|id| node_bundle_name(id));
        let targets = self
            .config
            .targets
            .iter()
            .flat_map(|item| [target_bundle_name(item), argo_bundle_name(item)]);
        nodes
            .chain(targets)
            .find(|bundle| *bundle == inventory.bundle)
            .or_else(|| match bundle_kind(&inventory.bundle) {
                "target" => self.find_target(inventory).map(target_bundle_name),
                "node" => self
                    .has_only_configured_targets(inventory)
                    .then(|| node_bundle_name(self.node)),
                _ => None,
            })
    }

    /// Finds the target by its Pipeline, which is unique within a cluster.
    fn find_target(&self, inventory: &StoredInventory) -> Option<&Target> {
        self.config
            .targets
            .iter()
            .filter(|target| target.enabled && target.node == self.node)
            .find(|target| {
                let pipeline = ObjectId {
                    kind: "Pipeline".into(),
                    namespace: target.ci_namespace.clone(),
                    name: target.tekton.pipeline_name.clone(),
                    api_version: TEKTON_API_VERSION.into(),
                };
                inventory.entries.contains_key(&pipeline.key())
            })
    }

    fn has_only_configured_targets(&self, node: &StoredInventory) -> bool {
        let is_on_node = |item: &&StoredInventory| {
            bundle_kind(&item.bundle) == "target" && node_bundle_name(&item.node) == node.bundle
        };
        let targets = Vec::from_iter(self.inventories.iter().filter(is_on_node));
        !targets.is_empty() && targets.iter().all(|target| self.find_target(target).is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::{build_object, stored::Entry};

    #[test]
    fn inventory_owner_is_resolved_by_name_pipeline_or_targets() {
        let target = |id: &str, node: &str, lane: &str| json!({ "id": id, "node": node, "ciNamespace": "ci", "tekton": { "pipelineName": lane } });
        let targets = [target("new-dev", "new", "dev"), target("far-prod", "far", "prod")];
        let config = json!({ "nodes": { "new": {}, "far": {} }, "targets": targets });
        let config: Config = serde_json::from_value(config).unwrap();
        let inventory = |bundle: &str, lane: &str| {
            let id = ObjectId::from_object(&build_object(
                TEKTON_API_VERSION,
                "Pipeline",
                "ci",
                lane,
                json!({}),
            ));
            let entries = [(id.key(), Entry::unapplied(&id))].into();
            StoredInventory {
                bundle: bundle.into(),
                node: "old".into(),
                is_abandoned: false,
                entries,
            }
        };
        let owners = |inventories: &[StoredInventory]| {
            let resolver = OwnerResolver {
                config: &config,
                node: "new",
                inventories,
            };
            Vec::from_iter(
                inventories
                    .iter()
                    .map(|item| resolver.find_owner(item).unwrap_or_default()),
            )
        };
        let all = [
            inventory("node-old", ""),
            inventory("target-old-dev", "dev"),
            inventory("target-old-prod", "prod"),
        ];
        assert_eq!(owners(&all[..1]), [""]);
        assert_eq!(owners(&all[..2]), ["node-new", "target-new-dev"]);
        assert_eq!(owners(&all), ["", "target-new-dev", ""]);
        assert_eq!(
            owners(&[inventory("target-far-prod", "dev")]),
            ["target-far-prod"]
        );
    }
}
