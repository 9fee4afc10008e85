//! Uploads of snapshots to the registry. They run in the background, and do not block other steps.

use std::{collections::HashMap, task::Poll};

use anyhow::{Context, Result};
use brood_store::PushResult;
use brood_supervisor_api::ErrorReason;
use futures::FutureExt;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Driver, Store, Vmm, plan};
use crate::error::WithReason;

/// The uploads in progress, keyed by snapshot ID.
#[derive(Default)]
pub struct Pushes(HashMap<String, AbortOnDropHandle<Result<PushResult>>>);

impl Pushes {
    pub fn contains(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    /// Waits for an upload to finish, and removes it. This is cancel-safe.
    pub async fn next(&mut self) -> (String, Result<PushResult>) {
        let (id, result) = std::future::poll_fn(|context| {
            let finished = self
                .0
                .iter_mut()
                .find_map(|(id, push)| match push.poll_unpin(context) {
                    Poll::Ready(result) => {
                        Some((id.clone(), result.unwrap_or_else(|error| Err(error.into()))))
                    }
                    Poll::Pending => None,
                });
            finished.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.0.remove(&id);
        (id, result)
    }
}

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    pub(super) async fn update_pushes(&mut self) {
        let planned = plan::plan_pushes(&self.spec.desired, &self.status);
        self.pushes.0.retain(|id, _| planned.contains(id));
        for id in planned {
            if self.pushes.contains(&id) || self.backoff.timer.is_armed() {
                continue;
            }
            match self.find_snapshot(&id).await.with_reason(ErrorReason::PushFailed) {
                Ok(snapshot) => self.start_push(&id, snapshot, None),
                Err(error) => self.back_off(error),
            }
        }
    }

    /// Finds a fork, a disk save or the hibernation snapshot.
    async fn find_snapshot(&mut self, id: &str) -> Result<V::Snapshot> {
        let snapshot = if let Some((snapshot, _)) = self.forks.get(id) {
            Some(snapshot.clone())
        } else if self
            .status
            .disks
            .get_unpushed_save()
            .is_some_and(|save| save.id == id)
        {
            self.store.load(&self.spec.snapshot_name(id), None).await?
        } else {
            self.load_restore_source().await?
        };
        snapshot.with_context(|| format!("snapshot {id} no longer exists on this node"))
    }

    pub(super) fn start_push(
        &mut self,
        id: &str,
        snapshot: V::Snapshot,
        committed: Option<CancellationToken>,
    ) {
        self.pushes
            .0
            .insert(id.into(), self.store.push(&self.spec, id, snapshot, committed));
    }

    pub(super) async fn handle_push_result(&mut self, id: &str, result: Result<PushResult>) {
        let pushed = match result.with_reason(ErrorReason::PushFailed) {
            Ok(pushed) => pushed,
            Err(error) => return self.back_off(error),
        };
        tracing::info!(id, pushed.sent_bytes, "pushed");
        self.report_success();
        self.status.last_pushed = Some(pushed.digest.clone());
        if let Some(save) = self.status.disks.saved.clone().filter(|save| save.id == id) {
            self.status.disks.pushed = Some((save, pushed.digest.clone()));
        }
        let hibernation = self
            .status
            .hibernation
            .as_mut()
            .filter(|(current, _)| current == id)
            .map(|(_, snapshot)| snapshot);
        if let Some(snapshot) = hibernation.or(self.status.snapshots.get_mut(id)) {
            snapshot.pushed = Some(pushed);
        }
        if self.spec.desired.is_checkpoint(id) {
            // The status is published first, so that a checkpoint does not wait for the local commit.
            self.publish();
            self.cache_checkpoint(id).await;
        }
        self.persist_state().await;
    }
}
