//! Models the API server's storage, with resource versions, generations, finalizers and garbage collection.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kubevirt::write::{Kind, Verb, Write};

#[derive(Clone, Default)]
pub struct Store {
    pub objects: BTreeMap<Kind, BTreeMap<String, Arc<Value>>>,
    pub version: u64,
    pub now: Timestamp,
}

impl Store {
    pub fn get_raw(&self, kind: Kind, name: &str) -> Option<&Value> {
        Some(self.objects.get(&kind)?.get(name)?)
    }

    pub fn get<K: DeserializeOwned>(&self, kind: Kind, name: &str) -> Option<K> {
        Some(K::deserialize(self.get_raw(kind, name)?).unwrap())
    }

    pub fn names(&self, kind: Kind) -> Vec<String> {
        self.objects
            .get(&kind)
            .into_iter()
            .flat_map(BTreeMap::keys)
            .cloned()
            .collect()
    }

    pub fn list_objects<K: DeserializeOwned>(&self, kind: Kind) -> Vec<Arc<K>> {
        self.names(kind)
            .iter()
            .filter_map(|name| self.get(kind, name).map(Arc::new))
            .collect()
    }

    /// Returns `None` if the API server would reject the write.
    pub fn write(
        &mut self,
        Write {
            kind,
            verb,
            name,
            mut body,
        }: Write,
    ) -> Option<()> {
        let Some(old) = self.get_raw(kind, &name) else {
            (verb == Verb::Create).then_some(())?;
            let metadata = json!({ "namespace": "default", "uid": format!("uid-{}", self.version), "generation": 1, "creationTimestamp": self.now });
            json_patch::merge(&mut body["metadata"], &metadata);
            self.put(kind, name, body);
            return Some(());
        };
        let version_field = if verb == Verb::Delete {
            "preconditions"
        } else {
            "metadata"
        };
        (verb != Verb::Create
            && body[version_field]["resourceVersion"] == old["metadata"]["resourceVersion"])
            .then_some(())?;
        match verb {
            Verb::Delete => self.delete(kind, &name),
            Verb::Replace => self.update_object(kind, &name, |object| {
                object["metadata"] = body["metadata"].take();
                object["spec"] = body["spec"].take();
            }),
            Verb::SetStatus => {
                self.update_object(kind, &name, |object| object["status"] = body["status"].take())
            }
            Verb::Merge | Verb::Create => self.merge(kind, &name, &body),
        }
        Some(())
    }

    pub fn merge(&mut self, kind: Kind, name: &str, patch: &Value) {
        self.update_object(kind, name, |object| json_patch::merge(object, patch));
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        if self
            .get_raw(kind, name)
            .is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
        {
            self.merge(
                kind,
                name,
                &json!({ "metadata": { "deletionTimestamp": self.now } }),
            );
        }
    }

    pub fn update_object(&mut self, kind: Kind, name: &str, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.get_raw(kind, name) else {
            return;
        };
        let mut new = old.clone();
        change(&mut new);
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] = (old["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        if new != *old {
            self.put(kind, name.into(), new);
        }
    }

    fn put(&mut self, kind: Kind, name: String, mut object: Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        // A pod is removed by its node. The finalizer of a VMSnapshot is not modelled.
        let has_finalizer_hold =
            kind == Kind::Pod || (kind != Kind::Snapshot && object["metadata"]["finalizers"][0].is_string());
        let objects = self.objects.entry(kind).or_default();
        match object["metadata"]["deletionTimestamp"].is_null() || has_finalizer_hold {
            true => objects.insert(name, object.into()),
            false => objects.remove(&name),
        };
    }

    pub fn collect_garbage(&mut self) {
        let all = Vec::from_iter(self.objects.iter().flat_map(|(kind, objects)| {
            objects
                .iter()
                .map(|(name, object)| (*kind, name.clone(), object.clone()))
        }));
        for (kind, name, object) in &all {
            let owner = &object["metadata"]["ownerReferences"][0]["uid"];
            if owner.is_string() && !all.iter().any(|(.., other)| other["metadata"]["uid"] == *owner) {
                self.delete(*kind, name);
            }
        }
    }
}
