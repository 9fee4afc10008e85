//! The inventory of each bundle's applied objects. It is stored in a ConfigMap so that removed objects can be
//! pruned.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};

use serde_json::{Value, json};

use super::{
    FIELD_MANAGER, INVENTORY_NAMESPACE as NAMESPACE, build_object, object_name,
    ownership::{OwnerResolver, bundle_kind},
    stored::{Entries, Entry, StoredInventory},
};
use crate::{Finding, Lab, Mode, State, json_str, sha256};

const PREFIX: &str = "brood-lab-";
const LABEL: &str = "brood.dev/lab-inventory";
/// The label value with which a user marks a bundle as no longer part of any configuration.
const ABANDONED: &str = "abandoned";
const FORMAT: &str = "1";

#[derive(Default)]
pub struct Inventory {
    bundle: String,
    /// Whether the ConfigMap must be rewritten even if the entries are unchanged.
    is_stale: bool,
    /// The bundles whose entries this inventory has adopted.
    inherited: Vec<String>,
    /// Bundles of the same kind that are not in this configuration, but may be in another.
    orphans: Vec<String>,
    pub entries: Entries,
    /// The keys of objects that other bundles also own, such as a mirror that two lanes share.
    pub shared_keys: BTreeSet<String>,
}

/// Hashes the applied content and the fields that `manager` owns. Any client that changes or removes such a
/// field takes over its ownership, so an unchanged fingerprint means no drift. Only metadata is needed, which
/// avoids a server-side dry run of a megabyte-sized CRD.
pub fn compute_fingerprint(sent_digest: &str, live: &Value, manager: &str) -> String {
    let metadata = &live["metadata"];
    let managed_fields = Vec::from_iter(
        crate::json_array(&metadata["managedFields"])
            .iter()
            .filter(|entry| entry["manager"] == manager),
    );
    sha256(json!([sent_digest, metadata["uid"], managed_fields]).to_string())[..32].into()
}

impl StoredInventory {
    fn parse(config_map: &Value) -> Result<Self> {
        let corruption_message = || {
            format!(
                "the ConfigMap {NAMESPACE}/{} is corrupt or was written by another version of Brood; delete it",
                object_name(config_map)
            )
        };
        ensure!(config_map["data"]["format"] == FORMAT, corruption_message());
        let entries: Vec<Entry> = serde_json::from_str(json_str(&config_map["data"]["objects"]))
            .with_context(corruption_message)?;
        Ok(Self {
            bundle: object_name(config_map)
                .strip_prefix(PREFIX)
                .with_context(corruption_message)?
                .into(),
            node: json_str(&config_map["data"]["node"]).into(),
            is_abandoned: config_map["metadata"]["labels"][LABEL] == ABANDONED,
            entries: entries.into_iter().map(|entry| (entry.id.key(), entry)).collect(),
        })
    }
}

impl Inventory {
    pub async fn read(lab: &Lab, bundle: &str) -> Result<Self> {
        let config_maps = lab
            .cluster()
            .await?
            .list("v1", "ConfigMap", NAMESPACE, LABEL)
            .await?;
        let stored_inventories = config_maps
            .iter()
            .map(StoredInventory::parse)
            .collect::<Result<Vec<_>>>()?;
        let resolver = OwnerResolver {
            config: &lab.config,
            node: &lab.node.id,
            inventories: &stored_inventories,
        };
        let mut inventory = Self {
            bundle: bundle.into(),
            ..Self::default()
        };
        for stored in &stored_inventories {
            let owner = resolver.find_owner(stored);
            let is_orphan = owner.is_none() && bundle_kind(&stored.bundle) == bundle_kind(bundle);
            if stored.bundle == bundle {
                inventory.is_stale |= stored.node != lab.node.id || stored.is_abandoned;
                inventory.entries.extend(stored.entries.clone());
            } else if owner.as_deref() == Some(bundle) || is_orphan && stored.is_abandoned {
                inventory.is_stale = true;
                inventory.inherited.push(stored.bundle.clone());
                inventory.entries = stored
                    .entries
                    .clone()
                    .into_iter()
                    .chain(inventory.entries)
                    .collect();
            } else {
                inventory.shared_keys.extend(stored.entries.keys().cloned());
                inventory.orphans.extend(is_orphan.then(|| stored.bundle.clone()));
            }
        }
        Ok(inventory)
    }

    pub async fn write(&mut self, lab: &Lab, entries: Entries) -> Result<()> {
        if entries == self.entries && !self.is_stale {
            return Ok(());
        }
        let data = json!({
            "format": FORMAT,
            "node": lab.node.id,
            "metadata": json!(lab.config.metadata).to_string(),
            "objects": json!(Vec::from_iter(entries.values())).to_string(),
        });
        let name = format!("{PREFIX}{}", self.bundle);
        let config_map = build_object(
            "v1",
            "ConfigMap",
            NAMESPACE,
            &name,
            json!({ "metadata": { "labels": { LABEL: "" } }, "data": data }),
        );
        let cluster = lab.cluster().await?;
        cluster
            .api("v1", "ConfigMap", NAMESPACE)
            .patch(
                &name,
                &PatchParams::apply(FIELD_MANAGER).force(),
                &Patch::Apply(config_map),
            )
            .await
            .context("writing the inventory")?;
        for bundle in self.inherited.iter().filter(|_| self.is_stale) {
            cluster
                .delete("v1", "ConfigMap", NAMESPACE, &format!("{PREFIX}{bundle}"))
                .await?;
        }
        self.entries = entries;
        self.is_stale = false;
        Ok(())
    }

    /// Returns findings for the inventories that are no longer in the configuration.
    pub fn findings(&self, mode: Mode) -> impl Iterator<Item = Finding> {
        let subject = |bundle: &str| format!("ConfigMap {NAMESPACE}/{PREFIX}{bundle}");
        let inherited = self.inherited.iter().map(move |bundle| {
            Finding::new(
                subject(bundle),
                State::for_removal(mode),
                format!("{PREFIX}{} adopts its entries", self.bundle),
            )
        });
        inherited.chain(self.orphans.iter().map(move |bundle| {
            let hint = format!(
                "it lists objects that are not in this configuration; if no other configuration uses them, mark them for pruning with `kubectl label configmap {PREFIX}{bundle} -n {NAMESPACE} --overwrite {LABEL}={ABANDONED}`"
            );
            Finding::new(subject(bundle), State::Kept, hint)
        }))
    }
}
