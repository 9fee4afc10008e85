//! Implements the operations of the command line. VMs and snapshots are accessed only through the Kubernetes
//! API.

mod bounded_buffer;
mod capture;
mod checkpoints;
mod creation;
mod files;
mod images;
mod lineage;
mod listing;
mod machines;
mod progress;
mod sets;
mod snapshots;
mod stream;
mod terminal;
mod tree;

use std::time::Duration;

use anyhow::{Context, Result};
use brood_api::{
    client::{Api, Object},
    cocoonset::CocoonSet,
    names,
    objects::find_condition,
    vm::Report,
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Pod};
use kube::ResourceExt;

pub use bounded_buffer::BoundedBuffer;
pub use capture::CapturedOutput;
pub use checkpoints::Rollback;
pub use creation::{NewAgent, NewSet};
pub use files::{FilePart, MAX_READ_BYTES, MAX_WRITE_BYTES};
pub use images::{ImageRow, Images};
pub use listing::{Listing, VmRow};
pub use machines::PowerAction;
pub use snapshots::SavedSnapshot;
pub use terminal::Streams;

/// A client for one namespace of one cluster.
pub struct Session {
    pub client: kube::Client,
    /// The timeout for each operation.
    pub timeout: Duration,
    /// If true, container pods are treated as nonexistent.
    pub only_vms: bool,
}

/// The object that a name resolves to. The lookup order is a set, a pod, and then a VirtualMachine's pod.
enum Target {
    Set(Box<CocoonSet>),
    Pod(Box<Pod>),
}

impl Session {
    fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    fn not_found_message(&self, kind: &str, name: &str, list_command: &str) -> String {
        let namespace = self.client.default_namespace();
        format!("the namespace {namespace} has no {kind} named {name}; `{list_command}` lists them")
    }

    async fn resolve_target(&self, name: &str) -> Result<Target> {
        let sets = self.api::<CocoonSet>();
        let pods = self.api::<Pod>();
        let (set, pod) = tokio::join!(sets.get_opt(name), pods.get_opt(name));
        if let Some(set) = set? {
            return Ok(Target::Set(set.into()));
        }

        let is_visible = |pod: &Pod| {
            let is_member = pod
                .owner_references()
                .iter()
                .any(|owner| owner.kind == "CocoonSet");
            !self.only_vms || is_member || find_condition(pod, Report::CONDITION).is_some()
        };
        let pod = match pod?.filter(is_visible) {
            None => pods
                .get_opt(&brood_api::kubevirt::pod_name(name))
                .await?
                .filter(is_visible),
            found => found,
        };
        let kind = if self.only_vms { "set or VM" } else { "set or pod" };
        let pod = pod.with_context(|| self.not_found_message(kind, name, "brood ls"))?;
        Ok(Target::Pod(pod.into()))
    }

    /// Resolves `name` to a pod. The name of a set resolves to its main agent.
    async fn resolve_pod(&self, name: &str) -> Result<Pod> {
        match self.resolve_target(name).await? {
            Target::Pod(pod) => Ok(*pod),
            Target::Set(_) => {
                let main = self.api().get_opt(&names::member_pod_name(name, 0)).await?;
                main.with_context(|| {
                    format!("{name} has no VM now; if it is hibernated, run `brood wake {name}`")
                })
            }
        }
    }
}
