//! Defines the compact summary of each VM that the pool planner reads.

use brood_api::{
    kubevirt::{
        PRESERVE_ANNOTATION, REVISION_LABEL, VirtualMachine,
        machine::{FAILURE, PrintableStatus, RESTART_REQUIRED},
    },
    objects::is_deleted,
};
use brood_controller_runtime::conditions::find_true_condition;
use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, api::ObjectMeta};

pub struct Member {
    pub name: Box<str>,
    /// The UID of the owning pool.
    pub owner: Box<str>,
    version: Box<str>,
    labels: Box<[(Box<str>, Box<str>)]>,
    pub created_at: Timestamp,
    /// A stable pseudo-random rank for the Random sort policy.
    pub random_rank: u64,
    pub is_terminating: bool,
    pub is_ready: bool,
    /// Whether the VM is intentionally stopped or hibernated.
    pub is_suspended: bool,
    /// Whether the status reflects the current spec.
    pub is_observed: bool,
    pub is_restarting: bool,
    pub needs_restart: bool,
    /// Whether the data volumes will be transferred to the replacement VM.
    pub is_preserved: bool,
    pub failed_starts: i32,
    pub failing_since: Option<Timestamp>,
    /// The reason why the instance or its pod could not be created.
    pub failure: Option<Box<str>>,
}

pub fn index_of(machine: &str) -> u32 {
    machine
        .rsplit('-')
        .next()
        .and_then(|index| index.parse().ok())
        .unwrap_or_default()
}

impl Member {
    pub fn from_machine(machine: &VirtualMachine) -> Self {
        let status = machine.status.clone().unwrap_or_default();
        let has_status = machine.status.is_some();
        let is_restarting = !status.state_change_requests.is_empty();
        let owner = machine
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true));
        let random_rank = blake3::hash(machine.uid().unwrap_or_default().as_bytes());
        let is_suspended = match status.printable_status {
            // An instance that terminated by itself may indicate a bad template.
            PrintableStatus::Stopped => !status.created,
            other => [PrintableStatus::Paused, PrintableStatus::WaitingForReceiver].contains(&other),
        };
        Self {
            name: machine.name_any().into(),
            owner: owner.map_or("", |owner| &owner.uid).into(),
            version: machine.resource_version().unwrap_or_default().into(),
            labels: machine
                .labels()
                .iter()
                .map(|(key, value)| ((&**key).into(), (&**value).into()))
                .collect(),
            created_at: machine
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            random_rank: u64::from_le_bytes(std::array::from_fn(|index| random_rank.as_bytes()[index])),
            is_terminating: is_deleted(machine),
            is_ready: status.ready && !is_restarting && !is_deleted(machine),
            is_suspended: has_status && !is_restarting && is_suspended,
            is_observed: Some(status.observed_generation) == machine.metadata.generation,
            is_restarting,
            needs_restart: find_true_condition(&status.conditions, RESTART_REQUIRED).is_some(),
            is_preserved: machine.annotations().contains_key(PRESERVE_ANNOTATION),
            failed_starts: status
                .start_failure
                .map_or(0, |failure| failure.consecutive_fail_count),
            failing_since: status
                .conditions
                .first()
                .filter(|_| status.printable_status.is_failing())
                .map(|ready| ready.last_transition_time.0),
            failure: find_true_condition(&status.conditions, FAILURE)
                .map(|failure| (&*failure.message).into()),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels
            .iter()
            .find(|(label_key, _)| **label_key == *key)
            .map(|(_, value)| &**value)
    }

    pub fn is_up_to_date(&self) -> bool {
        self.is_observed && !self.is_restarting
    }

    pub fn revision(&self) -> &str {
        self.label(REVISION_LABEL).unwrap_or_default()
    }

    pub fn index(&self) -> u32 {
        index_of(&self.name)
    }

    /// Returns the name and resource version, which are sufficient for a write.
    pub fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some((*self.name).into()),
            resource_version: Some((*self.version).into()),
            ..ObjectMeta::default()
        }
    }
}
