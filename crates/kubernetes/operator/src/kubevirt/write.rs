//! Defines the writes that the KubeVirt planners emit, and sends them to the API server.

use std::cell::RefCell;

use brood_api::{
    kubevirt::{VirtualMachine, VirtualMachineInstance, VirtualMachinePool},
    snapshot::VMSnapshot,
};
use brood_controller_runtime::executor::{self, WriteErrors, execute_all, updated_finalizers};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::PartialObjectMeta,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::ClusterCache;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Pool,
    Revision,
    Machine,
    Instance,
    Pod,
    Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Replace,
    Merge,
    SetStatus,
    Delete,
}

/// Every write except a create fails if the object has changed since it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub kind: Kind,
    pub verb: Verb,
    pub name: String,
    pub body: Value,
}

pub type Plan = executor::Plan<Write>;

impl Kind {
    fn resource(self) -> ApiResource {
        match self {
            Self::Pool => ApiResource::erase::<VirtualMachinePool>(&()),
            Self::Revision => ApiResource::erase::<ControllerRevision>(&()),
            Self::Machine => ApiResource::erase::<VirtualMachine>(&()),
            Self::Instance => ApiResource::erase::<VirtualMachineInstance>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::Snapshot => ApiResource::erase::<VMSnapshot>(&()),
        }
    }

    fn write(self, verb: Verb, metadata: &ObjectMeta, body: Value) -> Write {
        Write {
            kind: self,
            verb,
            name: metadata.name.clone().unwrap_or_default(),
            body,
        }
    }

    pub fn create(self, object: &(impl Resource + Serialize)) -> Write {
        self.write(Verb::Create, object.meta(), json!(object))
    }

    pub fn replace(self, object: &(impl Resource + Serialize)) -> Write {
        self.write(Verb::Replace, object.meta(), json!(object))
    }

    /// Merges `fields` into the object's metadata.
    pub fn patch_metadata(self, metadata: &ObjectMeta, mut fields: Value) -> Write {
        fields["resourceVersion"] = json!(metadata.resource_version);
        self.write(Verb::Merge, metadata, json!({ "metadata": fields }))
    }

    pub fn set_finalizer(self, metadata: &ObjectMeta, name: &str, is_present: bool) -> Write {
        let finalizers = updated_finalizers(metadata, name, is_present);
        self.patch_metadata(metadata, json!({ "finalizers": finalizers }))
    }

    pub fn set_status(self, object: &ObjectMeta, status: &impl Serialize) -> Write {
        let ApiResource {
            api_version, kind, ..
        } = self.resource();
        let metadata = json!({ "name": object.name, "resourceVersion": object.resource_version });
        self.write(
            Verb::SetStatus,
            object,
            json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "status": status }),
        )
    }

    pub fn delete(self, metadata: &ObjectMeta) -> Write {
        self.write(
            Verb::Delete,
            metadata,
            json!({ "preconditions": { "resourceVersion": metadata.resource_version } }),
        )
    }
}

/// Returns after the watches have delivered the successful writes. A conflict is not a failure, because the
/// conflicting write triggers another reconcile.
pub async fn execute_writes(
    cluster: &ClusterCache,
    namespace: &str,
    writes: impl IntoIterator<Item = Write>,
) -> WriteErrors {
    let completed = RefCell::new(Vec::new());
    let errors = execute_all(writes, async |write| {
        let kind = write.kind;
        let updated = send_write(cluster, namespace, write).await?;
        completed
            .borrow_mut()
            .extend(updated.map(|updated| (kind, updated)));
        Ok(())
    })
    .await;
    // Waiting only after the last response keeps watch latency from limiting the write rate.
    let cache = &cluster.kubevirt;
    for (kind, updated) in completed.take() {
        match kind {
            Kind::Pool => cache.pools.wait_for_write(&updated).await,
            Kind::Revision => cache.revisions.wait_for_write(&updated).await,
            Kind::Machine => cache.members.wait_for_write(&updated).await,
            Kind::Instance => cache.instances.wait_for_write(&updated).await,
            Kind::Pod => cache.pods.wait_for_write(&updated).await,
            Kind::Snapshot => cache.snapshots.wait_for_write(&updated).await,
        }
    }
    errors
}

/// Returns `None` if the write conflicted or the object was deleted.
async fn send_write(
    cluster: &ClusterCache,
    namespace: &str,
    write: Write,
) -> kube::Result<Option<PartialObjectMeta>> {
    tracing::debug!(?write);
    let Write {
        kind,
        verb,
        name,
        body,
    } = write;
    let collection = kube::api::DynamicObject::url_path(&kind.resource(), Some(namespace));
    let (method, path) = match verb {
        Verb::Create => ("POST", collection),
        Verb::Replace => ("PUT", format!("{collection}/{name}")),
        Verb::Merge => ("PATCH", format!("{collection}/{name}")),
        Verb::SetStatus => ("PUT", format!("{collection}/{name}/status")),
        Verb::Delete => ("DELETE", format!("{collection}/{name}")),
    };
    let request = http::Request::builder()
        .method(method)
        .uri(format!(
            "{path}?fieldManager={}",
            brood_controller_runtime::FIELD_MANAGER
        ))
        .header(
            "content-type",
            if verb == Verb::Merge {
                "application/merge-patch+json"
            } else {
                "application/json"
            },
        )
        .body(body.to_string().into_bytes());
    match cluster
        .client
        .request::<PartialObjectMeta>(request.map_err(kube::Error::HttpError)?)
        .await
    {
        Err(kube::Error::Api(status))
            if verb != Verb::Create && (status.code == 404 || status.reason == "Conflict") =>
        {
            Ok(None)
        }
        response => response.map(Some),
    }
}
