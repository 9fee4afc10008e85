//! Holds the observed state of a VirtualMachine, its instance and the instance's pod.

use std::{collections::BTreeSet, sync::Arc};

use brood_api::{
    hibernation::CocoonHibernation,
    kubevirt::{
        PRESERVE_ANNOTATION, VirtualMachine, VirtualMachineInstance, VirtualMachinePool, pool::Preservation,
    },
    objects::is_deleted,
    snapshot::VMSnapshot,
};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Resource, ResourceExt};

pub struct Observed {
    pub machine: Option<VirtualMachine>,
    pub instance: Option<VirtualMachineInstance>,
    pub pod: Option<Pod>,
    /// The VMSnapshots of every VM that has had this name.
    pub snapshots: Vec<Arc<VMSnapshot>>,
    pub hibernations: Vec<Arc<CocoonHibernation>>,
    /// The VM's pool, if the VM is being deleted and the pool is not.
    pub pool: Option<Arc<VirtualMachinePool>>,
    /// The clone sources that are data volumes rather than claims.
    pub data_volumes: BTreeSet<String>,
    /// A terminating namespace rejects new VMSnapshots.
    pub namespace_is_deleted: bool,
    pub now: Timestamp,
    /// A unique ID for any request that this plan creates.
    pub new_id: String,
}

pub fn is_owner(owner: &impl Resource, object: &impl ResourceExt) -> bool {
    object
        .owner_references()
        .iter()
        .any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

impl Observed {
    /// Returns the instance if the VM owns it.
    pub fn owned_instance(&self) -> Option<&VirtualMachineInstance> {
        self.instance.as_ref().filter(|instance| {
            self.machine
                .as_ref()
                .is_some_and(|machine| is_owner(machine, *instance))
        })
    }

    /// Returns the state that is preserved for the successor, if the VM is being deleted.
    pub fn preservation_on_delete(&self) -> Option<Preservation> {
        let machine = self.machine.as_ref().filter(|machine| is_deleted(*machine))?;
        Some(
            self.pool
                .as_ref()
                .map_or(Preservation::Disabled, |pool| preservation_for(pool, machine)),
        )
    }

    /// The cache may lack the node's last VMSnapshot, and one that is not transferred is garbage-collected
    /// with the VM.
    pub fn needs_uncached_snapshots(&self) -> bool {
        self.preservation_on_delete()
            .is_some_and(|preservation| preservation != Preservation::Disabled)
            && self.owned_instance().is_none()
    }
}

/// Returns the state that a deleted VM preserves for the next VM with its index.
fn preservation_for(pool: &VirtualMachinePool, machine: &VirtualMachine) -> Preservation {
    if machine.annotations().contains_key(PRESERVE_ANNOTATION) {
        return Preservation::Offline;
    }
    let strategy = pool.spec.scale_in_strategy.clone().unwrap_or_default();
    let proactive = strategy
        .proactive
        .and_then(|proactive| proactive.state_preservation);
    proactive
        .or(strategy
            .opportunistic
            .and_then(|opportunistic| opportunistic.state_preservation))
        .unwrap_or_default()
}
