//! Defines the annotations with which a client aborts a failed fork.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{annotation::Annotation, cocoonset::CocoonSet};

/// Annotates a forked pod with the generation of its CocoonSet when the pod was created.
pub const FORK_GENERATION_ANNOTATION: &str = "brood.dev/fork-generation";

/// A CocoonSet annotation that identifies a scale-up which the client has reverted.
///
/// The operator deletes the sub-agents of that scale-up without a final snapshot, regardless of
/// `snapshotPolicy`. It removes the annotation after their pods and fork snapshots are deleted, which
/// tells the client that the cleanup is complete. The type is persisted, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AbortedFork {
    /// The UID of the set, which prevents a match in a set that was created from a copied manifest.
    pub set_uid: String,
    /// The generation of the set after the scale-up.
    pub generation: i64,
    /// The lowest slot that the scale-up added.
    pub first_slot: u32,
}

impl Annotation for AbortedFork {
    const KEY: &'static str = "brood.dev/aborted-fork.v1";
}

impl AbortedFork {
    /// Returns whether the aborted scale-up of `set` created `pod`, which is the member in `slot`.
    pub fn includes(&self, set: &CocoonSet, slot: u32, pod: &Pod) -> bool {
        let generation = pod.annotations().get(FORK_GENERATION_ANNOTATION);
        set.metadata.uid.as_ref() == Some(&self.set_uid)
            && slot >= self.first_slot
            && generation.and_then(|text| text.parse().ok()) == Some(self.generation)
    }
}
