//! Computes the parent of each set and checkpoint in the lineage tree.

use std::collections::HashMap;

use brood_api::{checkpoint::Checkpoint, cocoonset::CocoonSet};
use kube::ResourceExt;

use crate::checkpoints::creation_order;

/// Identifies a parent by its index in the list of sets or checkpoints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parent {
    Set(usize),
    Checkpoint(usize),
}

pub struct Lineage<'a> {
    checkpoints: &'a [Checkpoint],
    /// The checkpoint indexes, by namespace and name.
    by_name: HashMap<(Option<String>, String), usize>,
    /// The set indexes, by UID.
    sets: HashMap<String, usize>,
}

fn set_uid(checkpoint: &Checkpoint) -> Option<&String> {
    checkpoint.status.as_ref().map(|status| &status.set_uid)
}

impl<'a> Lineage<'a> {
    pub fn new(sets: &[CocoonSet], checkpoints: &'a [Checkpoint]) -> Self {
        let named = checkpoints
            .iter()
            .map(|checkpoint| (checkpoint.namespace(), checkpoint.name_any()));
        let sets = sets.iter().map(|set| set.uid().unwrap_or_default());
        Self {
            checkpoints,
            by_name: named.zip(0..).collect(),
            sets: sets.zip(0..).collect(),
        }
    }

    /// Returns the index of the checkpoint's set, if that set still exists.
    pub fn owner(&self, checkpoint: &Checkpoint) -> Option<usize> {
        self.sets.get(set_uid(checkpoint)?).copied()
    }

    /// Returns the checkpoint that `set` started from. A newer checkpoint with the same name is not its
    /// parent.
    pub fn parent_of_set(&self, set: &CocoonSet) -> Option<Parent> {
        let index = *self
            .by_name
            .get(&(set.namespace(), set.spec.from_checkpoint.clone()?))?;
        let origin = &self.checkpoints[index];
        (origin.creation_timestamp() <= set.creation_timestamp()
            && set_uid(origin) != set.metadata.uid.as_ref())
        .then_some(Parent::Checkpoint(index))
    }

    /// The parent of a branch's first checkpoint is the branch's set, while that set exists.
    pub fn parent_of_checkpoint(&self, checkpoint: &Checkpoint) -> Option<Parent> {
        let name = checkpoint.status.as_ref()?.parent.clone();
        let parent = name.and_then(|name| self.by_name.get(&(checkpoint.namespace(), name)).copied());
        let parent =
            parent.filter(|index| creation_order(&self.checkpoints[*index]) < creation_order(checkpoint));
        let is_of_same_set = |index: &usize| set_uid(&self.checkpoints[*index]) == set_uid(checkpoint);
        (parent.filter(is_of_same_set).map(Parent::Checkpoint))
            .or(self.owner(checkpoint).map(Parent::Set))
            .or(parent.map(Parent::Checkpoint))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn reused_name_is_not_a_parent_and_a_deleted_parent_falls_back_to_the_set() -> serde_json::Result<()> {
        let metadata = |name, second: u8| json!({ "name": name, "uid": name, "creationTimestamp": format!("2026-01-01T00:00:0{second}Z") });
        let set = |name, second, from: &str| {
            let spec = json!({ "agent": { "image": "busybox" }, "fromCheckpoint": from });
            from_value::<CocoonSet>(json!({ "metadata": metadata(name, second), "spec": spec }))
        };
        let checkpoint = |name, second, set: &str, parent: &str| {
            let status = json!({ "setUid": set, "parent": parent });
            from_value(
                json!({ "metadata": metadata(name, second), "spec": { "set": set }, "status": status }),
            )
        };
        let sets = [set("trunk", 0, "late")?, set("branch", 3, "first")?];
        let checkpoints = [
            checkpoint("first", 1, "trunk", "late")?,
            checkpoint("second", 2, "trunk", "first")?,
            checkpoint("of-branch", 4, "branch", "first")?,
            checkpoint("of-lost-branch", 5, "lost", "second")?,
            checkpoint("late", 6, "lost", "gone")?,
        ];
        let lineage = Lineage::new(&sets, &checkpoints);
        let set = Parent::Set;
        let checkpoint = Parent::Checkpoint;
        assert_eq!(
            sets.each_ref().map(|item| lineage.parent_of_set(item)),
            [None, Some(checkpoint(0))]
        );
        assert_eq!(
            checkpoints
                .each_ref()
                .map(|item| lineage.parent_of_checkpoint(item)),
            [
                Some(set(0)),
                Some(checkpoint(0)),
                Some(set(1)),
                Some(checkpoint(1)),
                None
            ]
        );
        Ok(())
    }
}
