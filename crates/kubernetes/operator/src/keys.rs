//! Manages the snapshot encryption keys: one key for each namespace UID, and one Secret for each node with
//! only the keys of the namespaces that the node hosts.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use brood_api::{client::Api, names};
use brood_controller_runtime::{manifests, queue::Key};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use serde_json::json;

use crate::cluster::ClusterCache;

pub struct KeyReconciler {
    cluster: Arc<ClusterCache>,
    /// The last written grant, by node name.
    granted: Mutex<HashMap<String, Grant>>,
}

/// A node's UID, the namespace UIDs of its pods, and the namespace UIDs of its VMs that have no pod.
type Grant = (Option<String>, BTreeSet<String>, BTreeSet<String>);

impl KeyReconciler {
    pub fn new(cluster: Arc<ClusterCache>) -> Self {
        Self {
            cluster,
            granted: Mutex::default(),
        }
    }

    pub async fn reconcile(&self, key: Key) -> Result<Option<Duration>> {
        let Some(node) = self.cluster.nodes.get(&key).pop() else {
            self.granted.lock().remove(&key.1);
            return Ok(None);
        };
        let hosted: BTreeSet<_> = self.cluster.pods_by_node.get(&key).into_iter().collect();
        let identify = |name: Arc<String>| Some((self.cluster.namespace(&name)?.uid()?, name));
        let hosted: Option<BTreeMap<_, _>> = hosted.into_iter().map(identify).collect();
        let hosted = hosted.context("a pod's namespace is not in the cache yet")?;
        let tenant_ids = node
            .annotations()
            .get(names::TENANTS_ANNOTATION)
            .map(|list| list.split(','))
            .into_iter()
            .flatten();
        let retained: BTreeSet<_> = tenant_ids
            .filter(|uid| !uid.is_empty() && !hosted.contains_key(*uid))
            .map(str::to_owned)
            .collect();
        let grant = (node.uid(), hosted.keys().cloned().collect(), retained.clone());
        if self.granted.lock().get(&key.1) == Some(&grant) {
            return Ok(None);
        }

        // A VM can outlive its pod until it is saved. The node's annotation can retain an existing key but
        // never grants a new one.
        let name = names::node_keys_secret_name(&key.1);
        let mut data = BTreeMap::new();
        if !retained.is_empty() {
            data = self
                .secrets()
                .get_opt(&name)
                .await?
                .and_then(|secret| secret.data)
                .unwrap_or_default();
            data.retain(|uid, _| retained.contains(uid));
        }
        for (uid, name) in hosted {
            data.insert(uid.clone(), self.get_or_create_key(&uid, &name).await?);
        }
        let metadata = json!({ "name": name, "namespace": names::SYSTEM_NAMESPACE, "ownerReferences": [node.owner_ref(&())] });
        let mut read_rule = manifests::policy_rule("", &["secrets"], &["get", "list", "watch"]);
        read_rule["resourceNames"] = json!([name]);
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
        let access = manifests::role_with_binding(
            &metadata,
            ("User", &format!("system:node:{}", key.1)),
            vec![read_rule],
        );
        for object in [secret].into_iter().chain(access) {
            manifests::apply(&self.cluster.client, object).await?;
        }
        self.granted.lock().insert(key.1, grant);
        Ok(None)
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.cluster.client.clone(), names::SYSTEM_NAMESPACE)
    }

    /// The Secret is created rather than applied, so that the loser of a race fails and then reads the
    /// winner's key.
    async fn get_or_create_key(&self, uid: &str, namespace: &str) -> Result<ByteString> {
        let secrets = self.secrets();
        let name = names::key_secret_name(uid);
        let secret = match secrets.get_opt(&name).await? {
            Some(secret) => secret,
            None => {
                let labels = Some([("brood.dev/key-of".to_owned(), namespace.to_owned())].into());
                let secret = Secret {
                    metadata: ObjectMeta {
                        name: Some(name.clone()),
                        labels,
                        ..ObjectMeta::default()
                    },
                    immutable: Some(true),
                    data: Some(
                        [(
                            names::KEY_FIELD.to_owned(),
                            ByteString(rand::random::<[u8; 32]>().into()),
                        )]
                        .into(),
                    ),
                    ..Secret::default()
                };
                secrets.create(&Default::default(), &secret).await?
            }
        };
        secret
            .data
            .and_then(|mut data| data.remove(names::KEY_FIELD))
            .with_context(|| format!("the Secret {name} has no key"))
    }
}
