//! Starts, stops and restarts VirtualMachines. Each operation waits for its completion.

use anyhow::{Context, Result, ensure};
use brood_api::kubevirt::{
    VirtualMachine,
    machine::{PrintableStatus, RunStrategy, StateChange},
};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use crate::{Session, progress::WaitState, sets::AWAITING_OPERATOR};

#[derive(Clone, Copy, PartialEq)]
pub enum PowerAction {
    Start,
    Stop,
    Restart,
}

impl Session {
    /// Unless the run strategy is Manual, stopping a VM sets it to Halted, and starting a Halted VM sets it
    /// to Always.
    pub async fn set_power(&self, name: &str, action: PowerAction) -> Result<VirtualMachine> {
        let api = self.api::<VirtualMachine>();
        let namespace = self.client.default_namespace();
        let machine = api
            .get_opt(name)
            .await?
            .with_context(|| format!("the namespace {namespace} has no VirtualMachine named {name}"))?;
        let strategy = machine.spec.effective_run_strategy();
        let options = Default::default();
        ensure!(
            strategy != RunStrategy::WaitAsReceiver,
            "{name} waits for a migration; change its runStrategy"
        );
        ensure!(
            strategy != RunStrategy::Halted || action != PowerAction::Restart,
            "{name} is stopped; run `brood start {name}`"
        );
        let updated = if strategy == RunStrategy::Halted
            || (action == PowerAction::Stop && strategy != RunStrategy::Manual)
        {
            let (is_on, strategy) = if action == PowerAction::Start {
                (true, RunStrategy::Always)
            } else {
                (false, RunStrategy::Halted)
            };
            let spec = if machine.spec.running.is_some() {
                json!({ "running": is_on })
            } else {
                json!({ "runStrategy": strategy })
            };
            api.patch(name, &options, &Patch::Merge(json!({ "spec": spec })))
                .await?
        } else {
            let requests = [
                (PowerAction::Start, StateChange::STOP),
                (PowerAction::Stop, StateChange::START),
            ];
            let requests = Vec::from_iter(
                requests
                    .into_iter()
                    .filter(|(skipped_for, _)| *skipped_for != action)
                    .map(|(_, request)| request),
            );
            api.patch_status(
                name,
                &options,
                &Patch::Merge(json!({ "status": { "stateChangeRequests": requests } })),
            )
            .await?
        };
        let expected = if action == PowerAction::Stop {
            PrintableStatus::Stopped
        } else {
            PrintableStatus::Running
        };
        let evaluate = |current: Option<&VirtualMachine>| {
            let Some(current) = current.filter(|current| current.uid() == updated.uid()) else {
                return WaitState::Failed(format!("{name} has been deleted"));
            };
            let Some(status) = current
                .status
                .as_ref()
                .filter(|status| Some(status.observed_generation) >= updated.metadata.generation)
            else {
                return WaitState::Waiting(AWAITING_OPERATOR.into());
            };
            let state = status.printable_status;
            let message = crate::sets::condition_message(&status.conditions);
            match state {
                _ if !status.state_change_requests.is_empty() && state != PrintableStatus::Error => {
                    WaitState::Waiting(format!("{state:?}: {message}"))
                }
                _ if state == expected => WaitState::Done,
                PrintableStatus::Paused => {
                    WaitState::Failed(format!("{name} is hibernated; run `brood wake {name}`"))
                }
                _ if state.is_failing() || state == PrintableStatus::Stopped => {
                    WaitState::Failed(format!("{state:?}: {message}"))
                }
                _ => WaitState::Waiting(format!("{state:?}: {message}")),
            }
        };
        self.wait_until(name, name, evaluate)
            .await?
            .context("the VM was deleted")
    }
}
