//! Server-side apply of a bundle. Objects are applied in phases, concurrently within each phase, and removed
//! objects are then pruned.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions, ValidationDirective};
use serde_json::{Value, json};

use super::{
    Cluster,
    discovery::{ApiDiscovery, ObjectId},
    inventory::{Inventory, compute_fingerprint},
    stored::{Entries, Entry},
};
use crate::{Finding, Lab, Mode, State, json_array, json_str, sha256, yaml};

const PARALLEL_REQUESTS: usize = 16;
const CRD_KIND: &str = "CustomResourceDefinition";

/// Objects that are applied together. An object that is removed from its bundle is pruned.
pub struct Bundle<'a> {
    pub name: String,
    pub manager: &'a str,
    /// The default namespace for namespaced objects.
    pub namespace: &'a str,
    pub objects: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ApplyPhase {
    Namespaces,
    /// CRDs, and objects that pods need before they start.
    Prerequisites,
    Workloads,
    /// Webhooks go last, because they could reject other objects while their servers are starting.
    Webhooks,
}

fn get_apply_phase(id: &ObjectId) -> ApplyPhase {
    match id.group() {
        "" if id.kind == "Namespace" => ApplyPhase::Namespaces,
        "admissionregistration.k8s.io" => ApplyPhase::Webhooks,
        "" if id.kind != "Pod" => ApplyPhase::Prerequisites,
        group if group.ends_with(".k8s.io") => ApplyPhase::Prerequisites,
        _ => ApplyPhase::Workloads,
    }
}

/// Returns the reason why the object must never be pruned automatically, if there is one.
fn get_retention_reason(id: &ObjectId, live: &Value) -> Option<&'static str> {
    match (id.group(), id.kind.as_str()) {
        ("", "PersistentVolumeClaim" | "PersistentVolume") => Some("it holds data"),
        ("", "Namespace") | (_, CRD_KIND) => Some("deleting it would cascade to other objects"),
        ("", "Pod") => Some("it may be a VM"),
        (group, _)
            if ["cocoonstack.io", "kubevirt.io", "brood.dev"]
                .iter()
                .any(|suffix| group.ends_with(suffix)) =>
        {
            Some("it holds VMs")
        }
        ("argoproj.io", _) if !json_array(&live["metadata"]["finalizers"]).is_empty() => {
            Some("deleting it would cascade to the resources that it deployed")
        }
        _ if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" => {
            Some("deleting it would cascade to its volumes")
        }
        _ if json_array(&live["spec"]["template"]["spec"]["tolerations"])
            .iter()
            .any(|item| item["key"] == brood_api::names::TAINT_KEY) =>
        {
            Some("its pods may be VMs")
        }
        _ => None,
    }
}

/// Returns a finding if the API server rejected `object` because it changes an immutable field.
fn diagnose_immutable_field(id: &ObjectId, object: &Value, error: &anyhow::Error) -> Option<Finding> {
    const IMMUTABLE_PATTERNS: [&str; 6] = [
        "immutable",
        "cannot change",
        "may not change",
        "can not be less",
        "can be resized",
        "updates to statefulset",
    ];
    let Some(kube::Error::Api(status)) = error.downcast_ref() else {
        return None;
    };
    if ![403, 422].contains(&status.code)
        || !IMMUTABLE_PATTERNS
            .iter()
            .any(|pattern| status.message.contains(pattern))
    {
        return None;
    }
    let status_cause = status.details.iter().flat_map(|details| &details.causes).next();
    let field = status_cause.map_or("spec", |status_cause| &status_cause.field);
    let fix = match get_retention_reason(id, object) {
        Some(retention_reason) => {
            format!("{retention_reason}, so restore the old value, or rename it to create a new object")
        }
        None => {
            let scope = if id.namespace.is_empty() {
                String::new()
            } else {
                format!(" -n {}", id.namespace)
            };
            format!(
                "run `kubectl delete {} {}{scope}`, and apply again",
                id.kind.to_lowercase(),
                id.name
            )
        }
    };
    Some(Finding::new(
        id.to_string(),
        State::Failed,
        format!("its {field} field is immutable; {fix}"),
    ))
}

/// Removes the status and server-managed metadata so that two objects can be compared.
fn strip_server_fields(mut object: Value) -> Value {
    object.as_object_mut().map(|fields| fields.remove("status"));
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| {
            [
                "name",
                "namespace",
                "labels",
                "annotations",
                "finalizers",
                "ownerReferences",
            ]
            .contains(&key.as_str())
        });
    }
    object
}

/// Attaches a diff to `finding`. For a Secret, the diff shows only which keys change.
fn with_diff(finding: Finding, mut before: Value, mut after: Value) -> Finding {
    if after["kind"] == "Secret" {
        let old = before["data"].clone();
        for (object, changed) in [(&mut before, ""), (&mut after, "(a new value)")] {
            // kubectl keeps a copy of the values in an annotation.
            for settings in ["/data", "/stringData", "/metadata/annotations"] {
                for (key, value) in object
                    .pointer_mut(settings)
                    .and_then(Value::as_object_mut)
                    .into_iter()
                    .flatten()
                {
                    let is_new = settings == "/data" && !changed.is_empty() && old[key] != *value;
                    *value = if is_new { changed } else { "(hidden)" }.into();
                }
            }
        }
    }
    let [before, after] = [before, after].map(|object| {
        if object.is_null() {
            String::new()
        } else {
            yaml::to_string(&object)
        }
    });
    finding.with_diff(&before, &after)
}

struct Applier<'a> {
    cluster: &'a Cluster,
    kinds: ApiDiscovery,
    manager: &'a str,
    mode: Mode,
}

impl Applier<'_> {
    /// Returns `None` if the object, its namespace or its resource type does not exist.
    async fn send_request(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Option<Value>> {
        match self.cluster.client.request(request?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            response => Ok(Some(response?)),
        }
    }

    /// Applies or dry-runs `object`, and returns the finding and the inventory entry.
    async fn apply_object(
        &self,
        id: &ObjectId,
        object: &Value,
        stored_fingerprint: &str,
    ) -> Result<(Finding, Entry)> {
        let finding = |state| Finding::new(id.to_string(), state, "");
        let Some(collection) = self.kinds.build_request(id) else {
            let state = if self.mode == Mode::Apply {
                State::NotReady
            } else {
                State::Create
            };
            let reason = format!(
                "the cluster does not serve {} yet; install its CRDs, for example with `brood lab up`",
                id.api_version
            );
            return Ok((Finding::new(id.to_string(), state, reason), Entry::unapplied(id)));
        };
        let digest = sha256(serde_json::to_vec(object)?);
        // Secrets have no fingerprint, because the inventory is readable by more users than a Secret is.
        let get_fingerprint = |live: &Value| {
            if id.kind == "Secret" {
                String::new()
            } else {
                compute_fingerprint(&digest, live, self.manager)
            }
        };
        let entry = |live: &Value| Entry {
            id: id.clone(),
            uid: json_str(&live["metadata"]["uid"]).into(),
            fingerprint: get_fingerprint(live),
        };
        let before = self
            .send_request(collection.get_metadata(&id.name, &Default::default()))
            .await?;
        ensure!(
            before
                .as_ref()
                .is_none_or(|live| live["metadata"]["deletionTimestamp"].is_null()),
            "the object is terminating; retry after it is deleted"
        );
        if let Some(unchanged) = before
            .as_ref()
            .map(entry)
            .filter(|current| !stored_fingerprint.is_empty() && current.fingerprint == stored_fingerprint)
        {
            return Ok((finding(State::Ok), unchanged));
        }
        let mut params = PatchParams::apply(self.manager)
            .force()
            .validation(ValidationDirective::Strict);
        if self.mode == Mode::Apply {
            let after: Value = self
                .cluster
                .client
                .request(collection.patch_metadata(&id.name, &params, &Patch::Apply(object))?)
                .await?;
            let is_same = |before: &Value| {
                let [old, new] = [&before["metadata"], &after["metadata"]];
                // A new resourceVersion does not imply a change: a controller may have written the status,
                // and a Namespace gets a new version when only its managed fields change.
                old["resourceVersion"] == new["resourceVersion"]
                    || id.kind == "Namespace"
                        && ["labels", "annotations"].iter().all(|key| old[key] == new[key])
                    || !new["generation"].is_null()
                        && old["generation"] == new["generation"]
                        && get_fingerprint(before) == get_fingerprint(&after)
            };
            let state = if before.as_ref().is_some_and(is_same) {
                State::Ok
            } else {
                State::for_change(before.is_some(), self.mode)
            };
            return Ok((finding(state), entry(&after)));
        }
        params.dry_run = true;
        if before.is_none() && id.kind == CRD_KIND {
            return Ok((finding(State::Create), Entry::unapplied(id)));
        }
        let (live, dry_run) = tokio::try_join!(
            self.send_request(collection.get(&id.name, &Default::default())),
            self.send_request(collection.patch(&id.name, &params, &Patch::Apply(object)))
        )?;
        let found = match live
            .map(strip_server_fields)
            .zip(dry_run.map(strip_server_fields))
        {
            Some((live, dry_run)) if live == dry_run => finding(State::Ok),
            Some((live, dry_run)) => with_diff(finding(State::Update), live, dry_run),
            None => with_diff(finding(State::Create), Value::Null, object.clone()),
        };
        Ok((found, Entry::unapplied(id)))
    }

    async fn prune(&self, Entry { id, uid, .. }: &Entry) -> Result<Option<Finding>> {
        let Some(collection) = self.kinds.build_request(id) else {
            return Ok(None);
        };
        let Some(live) = self
            .send_request(collection.get(&id.name, &Default::default()))
            .await?
        else {
            return Ok(None);
        };
        let finding = |state, reason: &str| Ok(Some(Finding::new(id.to_string(), state, reason)));
        let is_applied = json_array(&live["metadata"]["managedFields"])
            .iter()
            .any(|entry| entry["manager"] == self.manager);
        if !is_applied && live["metadata"]["uid"] != *uid {
            return finding(State::Kept, "it was created by another field manager");
        }
        if let Some(retention_reason) = get_retention_reason(id, &live) {
            return finding(
                State::Kept,
                &format!("it was removed from the configuration, but {retention_reason}"),
            );
        }
        if self.mode != Mode::Apply {
            return finding(State::Prune, "");
        }
        let preconditions = Preconditions {
            uid: Some(json_str(&live["metadata"]["uid"]).into()),
            resource_version: None,
        };
        self.send_request(
            collection.delete(&id.name, &DeleteParams::background().preconditions(preconditions)),
        )
        .await?;
        finding(State::Pruned, "")
    }
}

impl Lab {
    pub(crate) async fn apply_bundle(
        &self,
        Bundle {
            name,
            manager,
            namespace,
            objects,
        }: Bundle<'_>,
        mode: Mode,
    ) -> Result<Vec<Finding>> {
        let cluster = self.cluster().await?;
        let mut kinds = ApiDiscovery::default();
        let versions = objects.iter().map(|object| json_str(&object["apiVersion"]));
        let ((), mut inventory) =
            tokio::try_join!(kinds.discover(cluster, versions), Inventory::read(self, &name))?;
        objects
            .iter()
            .filter(|object| object["kind"] == CRD_KIND)
            .for_each(|crd| kinds.register_crd(crd));

        let mut desired = BTreeMap::new();
        for mut object in objects {
            let mut id = ObjectId::from_object(&object);
            match kinds.is_namespaced(&id) {
                Some(true) if id.namespace.is_empty() => {
                    id.namespace = namespace.into();
                    object["metadata"]["namespace"] = json!(namespace);
                }
                Some(false) => id.namespace.clear(),
                _ => {}
            }
            // As with kubectl, the last duplicate wins.
            desired.insert(id.key(), (id, object));
        }
        let unapplied_entry =
            |(key, (id, _)): (&String, &(ObjectId, Value))| (key.clone(), Entry::unapplied(id));
        if mode == Mode::Apply {
            // The inventory is written first, so that an interrupted run leaves no untracked objects.
            inventory
                .write(
                    self,
                    desired
                        .iter()
                        .map(unapplied_entry)
                        .chain(inventory.entries.clone())
                        .collect(),
                )
                .await?;
        }

        let mut applier = Applier {
            cluster,
            kinds,
            manager,
            mode,
        };
        let mut findings = Vec::new();
        let mut entries = Entries::new();
        for phase in [
            ApplyPhase::Namespaces,
            ApplyPhase::Prerequisites,
            ApplyPhase::Workloads,
            ApplyPhase::Webhooks,
        ] {
            let mut phase_objects =
                Vec::from_iter(desired.iter().filter(|(_, (id, _))| get_apply_phase(id) == phase));
            phase_objects.sort_by_key(|(_, (id, _))| id.kind != CRD_KIND);
            if mode == Mode::Apply && phase == ApplyPhase::Workloads {
                let is_used = |(_, crd): &&(ObjectId, Value)| {
                    phase_objects.iter().any(|(_, (id, _))| {
                        crd["spec"]["names"]["kind"] == id.kind && crd["spec"]["group"] == id.group()
                    })
                };
                let used = desired
                    .values()
                    .filter(|(id, _)| id.kind == CRD_KIND)
                    .filter(is_used);
                self.wait_for_crds(&Vec::from_iter(used.map(|(id, _)| id.name.clone())))
                    .await?;
            }
            let apply_one = async |(key, (id, object)): (&String, &(ObjectId, Value))| {
                let stored_fingerprint = inventory.entries.get(key).map_or("", |entry| &entry.fingerprint);
                let (finding, entry) = match applier.apply_object(id, object, stored_fingerprint).await {
                    Err(error) => match diagnose_immutable_field(id, object, &error) {
                        Some(finding) => (finding, Entry::unapplied(id)),
                        None => return Err(error.context(format!("applying {id}"))),
                    },
                    Ok(applied) => applied,
                };
                anyhow::Ok((finding, (key.clone(), entry)))
            };
            let mut applied: Vec<_> = stream::iter(phase_objects)
                .map(apply_one)
                .buffer_unordered(PARALLEL_REQUESTS)
                .try_collect()
                .await?;
            applied.sort_by(|(item, _), (other, _)| item.subject.cmp(&other.subject));
            for (finding, (key, entry)) in applied {
                findings.push(finding);
                entries.insert(key, entry);
            }
        }

        findings.extend(inventory.findings(mode));
        // Pruning is skipped after a failure, because an object that was not updated may still reference a
        // removed one.
        if findings.iter().any(|finding| finding.state == State::Failed) {
            return Ok(findings);
        }
        let removed = inventory
            .entries
            .iter()
            .filter(|(key, _)| !desired.contains_key(*key) && !inventory.shared_keys.contains(*key));
        let mut removed = Vec::from_iter(removed.map(|(_, entry)| entry));
        removed.sort_by_key(|entry| std::cmp::Reverse(get_apply_phase(&entry.id)));
        applier
            .kinds
            .discover(cluster, removed.iter().map(|entry| entry.id.api_version.as_str()))
            .await?;
        for entry in removed {
            findings.extend(
                applier
                    .prune(entry)
                    .await
                    .with_context(|| format!("pruning {}", entry.id))?,
            );
        }
        if mode == Mode::Apply {
            inventory.write(self, entries).await?;
        }
        Ok(findings)
    }

    async fn wait_for_crds(&self, names: &[String]) -> Result<()> {
        match self
            .wait_for_readiness(names, &[], Some(self.options.effective_timeout(None)))
            .await?
            .iter()
            .find(|finding| finding.state != State::Ok)
        {
            Some(finding) => bail!("{}: {}", finding.subject, finding.detail),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::build_secret;

    #[test]
    fn secret_diff_shows_keys_and_hides_values() {
        let [before, after] =
            ["first", "second"].map(|value| build_secret("n", "s", [("same", "constant"), ("token", value)]));
        let encoded = [
            &before["data"]["token"],
            &after["data"]["token"],
            &after["data"]["same"],
        ]
        .map(|value| json_str(value).to_owned());
        let diff = with_diff(Finding::new("", State::Update, ""), before, after).diff;
        assert!(diff.contains("+  token: (a new value)"), "{diff}");
        assert!(!diff.contains("+  same"), "{diff}");
        assert!(encoded.iter().all(|value| !diff.contains(value)), "{diff}");
    }
}
