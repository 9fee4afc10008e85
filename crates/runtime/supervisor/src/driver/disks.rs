//! Saves of the drives that outlive a VM's pod. They are saved periodically, and when the VM stops.

use std::time::Duration;

use anyhow::Result;
use brood_supervisor_api::{DiskSave, Phase};
use uuid::Uuid;

use super::{Driver, Guest, Store, Vmm};

/// This approximately bounds the writes that are lost with a node.
const SAVE_INTERVAL: Duration = Duration::from_secs(15);

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    pub(super) fn schedule_disk_save(&mut self) {
        if self.spec.has_persistent_drives() {
            self.status.disks.has_unsaved_writes = true;
            self.disk_saves.timer.arm(SAVE_INTERVAL);
        }
    }

    pub(super) async fn save_disks(&mut self) -> Result<()> {
        let is_baseline_saved = std::mem::take(&mut self.disk_saves.is_baseline_saved);
        let snapshot = match self.state.guest_mut() {
            Some(guest) if is_baseline_saved && !guest.has_dirty_persistent_disks(&self.spec) => None,
            Some(guest) => Some(guest.snapshot_persistent_disks(&self.spec).await?),
            None if self.status.phase == Phase::Hibernated => self.load_restore_source().await?,
            // A lost VM has no source. Its hibernation snapshot is not used, as it may predate the last save.
            None => self.state.get_source(),
        };
        if let Some(snapshot) = snapshot {
            self.commit_disk_save(snapshot).await?;
        }
        self.status.disks.has_unsaved_writes = false;
        self.disk_saves.is_baseline_saved = true;
        if self.state.active().is_some() {
            self.schedule_disk_save();
        } else {
            self.persist_state().await;
        }
        Ok(())
    }

    async fn commit_disk_save(&mut self, snapshot: V::Snapshot) -> Result<()> {
        let number = self.status.disks.saved.as_ref().map_or(1, |last| last.number + 1);
        let save = DiskSave {
            id: Uuid::new_v4().to_string(),
            number,
        };
        let disks = self.store.extract_persistent_disks(&self.spec, &snapshot)?;
        self.store
            .commit(&self.spec.snapshot_name(&save.id), &disks)
            .await?;
        let superseded = self.status.disks.saved.replace(save);
        self.store.write_state(&self.spec, self.status.clone()).await?;
        superseded.map_or(Ok(()), |old| self.store.delete(&self.spec.snapshot_name(&old.id)))
    }
}
