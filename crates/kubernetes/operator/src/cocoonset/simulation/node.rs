//! Models a node, which runs the VM of each pod and reports its state.

use brood_api::{
    objects::{has_finalizer, is_deleted, is_terminated},
    vm::{Annotation, MachineConfig, Report, Request, SnapshotRef},
};
use kube::ResourceExt;

use super::model::{Simulation, is_desired, set_condition};

impl Simulation {
    pub(super) fn run_node(&mut self, name: &str) {
        let is_restoring = self.is_restoring();
        let pod = self.api_server.pods.get_mut(name).unwrap();
        if is_deleted(pod) && !has_finalizer(pod) {
            self.api_server.pods.remove(name);
            return;
        }
        let mut report = Report::from_pod(pod);
        let request = Request::from_pod(pod).unwrap();
        let uid = pod.uid().unwrap();
        let spec = pod.spec.clone().unwrap();
        let node = spec.node_name.unwrap();
        if is_terminated(pod) || (report.machine_id.is_none() && is_deleted(pod)) {
            return;
        }
        if report.machine_id.is_none() {
            let mut guest_state = (uid.clone(), 0);
            if let Some(source) = MachineConfig::from_pod(pod).unwrap().source {
                let found = self
                    .snapshots
                    .get(source.digest.as_ref().unwrap_or(&source.snapshot))
                    .filter(|(source_node, _)| *source_node == node || source.digest.is_some());
                let Some((_, saved)) = found else { return };
                if source.keep_identity {
                    guest_state = saved.clone();
                    report.is_hibernated = request.hibernate.is_some() && !source.is_cold_boot;
                    report.hibernation = report.is_hibernated.then(|| SnapshotRef {
                        snapshot: source.snapshot,
                        digest: source.digest.unwrap(),
                    });
                }
            }
            assert!(
                is_restoring
                    || self
                        .expected_state
                        .get(name)
                        .is_none_or(|expected| *expected == guest_state),
                "{name} has {guest_state:?}, not {:?}",
                self.expected_state[name]
            );
            report.machine_id = Some(guest_state.0.clone());
            self.guests.insert(uid.clone(), guest_state);
        }
        let guest_state = self.guests.get_mut(&uid).unwrap();
        let pending_pause = request
            .pause
            .clone()
            .filter(|id| request.snapshots.get(id) == Some(&false));
        let was_paused =
            std::mem::replace(&mut report.paused, pending_pause.clone()).is_some() && pending_pause.is_some();
        guest_state.1 += u32::from(!was_paused && (!report.is_hibernated || request.hibernate.is_none()));
        for id in request.snapshots.keys() {
            self.snapshots
                .entry(id.clone())
                .or_insert((node.clone(), guest_state.clone()));
        }
        report.snapshots = request
            .snapshots
            .into_iter()
            .filter(|(_, push)| *push)
            .map(|(id, _)| (id.clone(), id))
            .collect();
        if !std::mem::replace(&mut report.is_hibernated, request.hibernate.is_some()) && report.is_hibernated
        {
            let snapshot = format!("sleep-{uid}-{}-{}", guest_state.1, self.clock);
            self.snapshots
                .insert(snapshot.clone(), (node, guest_state.clone()));
            report.hibernation = Some(SnapshotRef {
                digest: snapshot.clone(),
                snapshot,
            });
        }
        if let Some(revert) = request.revert {
            guest_state.clone_from(&self.snapshots[&revert.digest].1);
            report.machine_id = Some(guest_state.0.clone());
            report.hibernation = Some(revert);
        }
        let is_desired = [&self.api_server.set, &self.cache.set]
            .iter()
            .all(|set| is_desired(set, name, spec.containers[0].image.as_deref()));
        if !is_restoring && (self.expected_state.contains_key(name) || (is_desired && !is_deleted(pod))) {
            self.expected_state.insert(name.into(), guest_state.clone());
        }
        report.request = request.id;
        set_condition(pod, "Ready", request.hibernate.is_none(), None);
        set_condition(
            pod,
            Report::CONDITION,
            true,
            Some(serde_json::json!(report).to_string()),
        );
    }
}
