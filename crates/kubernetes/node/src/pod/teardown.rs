//! Tears down a VM after its pod is released. The snapshot policy is enforced even if the operator was
//! bypassed, for example because a user removed the pod's finalizer.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use brood_api::{
    client::Api,
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::SnapshotRef,
};
use brood_supervisor_api::{DesiredState, Key, Phase, PowerState, Receiver, Sender, VmSpec, VmStatus};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use tokio::sync::watch;

use crate::{Node, orphans::namespace_exists, retry_forever};

pub async fn tear_down_vm(node: &Node, id: &str, vm_spec: Option<VmSpec>) {
    let owner = |vm_spec: &VmSpec| {
        serde_json::from_str::<SnapshotOwner>(vm_spec.final_snapshot_metadata.as_ref()?).ok()
    };
    if let Some((vm_spec, owner)) = vm_spec.as_ref().zip(vm_spec.as_ref().and_then(owner)) {
        retry_forever("saving a VM that has no pod", || {
            save_final_snapshot(node, vm_spec.clone(), owner.clone())
        })
        .await;
    }
    if let Some(vm_spec) = vm_spec.filter(|vm_spec| vm_spec.desired.persist_disks) {
        retry_forever("saving the disks of a VM that has no pod", || {
            persist_disks(node, vm_spec.clone())
        })
        .await;
    }
    retry_forever("removing a VM", || async {
        Ok(node.supervisor.remove_vm(id).await?)
    })
    .await;
}

/// A VM without a pod, whose spec is resent whenever its encryption key changes.
struct OrphanedVm {
    vm_spec: VmSpec,
    keys: watch::Receiver<HashMap<String, Key>>,
    spec_sender: Sender<VmSpec>,
    statuses: Receiver<VmStatus>,
}

impl OrphanedVm {
    async fn connect(node: &Node, mut vm_spec: VmSpec) -> Result<Self> {
        let mut keys = node.keys.subscribe();
        vm_spec.key = keys.borrow_and_update().get(&vm_spec.tenant).cloned();
        let (spec_sender, statuses) = node.supervisor.manage_vm(vm_spec.clone()).await?;
        Ok(Self {
            vm_spec,
            keys,
            spec_sender,
            statuses,
        })
    }

    async fn update_desired(&mut self, change: impl FnOnce(&mut DesiredState)) -> Result<()> {
        change(&mut self.vm_spec.desired);
        self.vm_spec.key = self.keys.borrow_and_update().get(&self.vm_spec.tenant).cloned();
        Ok(self.spec_sender.send(&self.vm_spec).await?)
    }

    async fn next_status(&mut self) -> Result<VmStatus> {
        loop {
            tokio::select! {
                status = self.statuses.next() => return status?.context("the supervisor has disconnected"),
                Ok(()) = self.keys.changed() => self.update_desired(|_| ()).await?,
            }
        }
    }
}

async fn persist_disks(node: &Node, mut vm_spec: VmSpec) -> Result<()> {
    if !namespace_exists(node, &vm_spec.pod.namespace, &vm_spec.tenant).await? {
        return Ok(());
    }
    vm_spec.desired.power = PowerState::Terminate(Duration::ZERO);
    let mut vm = OrphanedVm::connect(node, vm_spec).await?;
    loop {
        let status = vm.next_status().await?;
        if let Some(save) = status.disks.get_unregistered_save(&vm.vm_spec.desired) {
            let recorded = super::drives::create_disk_snapshot(node, &vm.vm_spec, save).await?;
            vm.update_desired(|desired| desired.registered_disk_save = Some(recorded))
                .await?;
        }
        if status.phase == Phase::Finished && status.disks.is_synced(&vm.vm_spec.desired) {
            return Ok(());
        }
    }
}

async fn save_final_snapshot(node: &Node, mut vm_spec: VmSpec, owner: SnapshotOwner) -> Result<()> {
    if !namespace_exists(node, &vm_spec.pod.namespace, &vm_spec.tenant).await? {
        return Ok(());
    }
    let snapshots = Api::<VMSnapshot>::namespaced(node.client.clone(), &vm_spec.pod.namespace);
    vm_spec.desired = DesiredState {
        power: PowerState::Hibernate,
        ..DesiredState::default()
    };
    let mut vm = OrphanedVm::connect(node, vm_spec).await?;
    let mut is_first = true;
    let (snapshot_ref, started_at) = loop {
        let status = vm.next_status().await?;
        let was_first = std::mem::take(&mut is_first);
        let latest = match (status.phase, vm.vm_spec.desired.snapshots.keys().next()) {
            (Phase::Starting | Phase::Finished, _) => return Ok(()),
            (Phase::Hibernated, None) => status.hibernation,
            (Phase::Hibernated, Some(id)) => {
                status.snapshots.get(id).map(|state| (id.clone(), state.clone()))
            }
            _ => None,
        };
        let Some((snapshot, Some(pushed))) = latest.map(|(id, state)| (id, state.pushed)) else {
            continue;
        };
        if !was_first {
            break (
                SnapshotRef {
                    snapshot,
                    digest: pushed.digest,
                },
                status.started_at,
            );
        }
        // The operator has usually created the VMSnapshot. Otherwise the registry may have deleted the
        // manifest, so it is pushed again.
        if !snapshots
            .list_metadata(&ListParams::default().fields(&format!("metadata.name={snapshot}")))
            .await?
            .items
            .is_empty()
        {
            return Ok(());
        }
        vm.update_desired(|desired| {
            desired
                .snapshots
                .extend([(uuid::Uuid::new_v4().to_string(), true)])
        })
        .await?;
    };
    // The timestamp is the VM's start time, so that a partitioned node cannot supersede the snapshots of its
    // successor.
    let timestamp = started_at
        .and_then(|timestamp| timestamp.try_into().ok())
        .unwrap_or(Timestamp::now());
    let snapshot = VMSnapshot::from_ref(
        &snapshot_ref,
        owner,
        Purpose::Saved,
        Some(&node.config.name),
        timestamp,
    );
    match snapshots.create(&Default::default(), &snapshot).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => Ok(created.map(drop)?),
    }
}
