//! Forks, hibernates, wakes and removes VMs. Each operation waits for its completion.

use anyhow::{Context, Result, anyhow, bail, ensure};
use brood_api::{
    checkpoint::Head,
    cocoonset::{CocoonSet, Phase},
    errors::format_error_chain,
    fork::AbortedFork,
    hibernation::{self, CocoonHibernation, CocoonHibernationSpec, Desire, PodRef},
    kubevirt::NAME_LABEL,
    names,
    reason::Reason,
    snapshot::{Purpose, VMSnapshot},
    vm::Annotation,
};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, Preconditions},
};
use serde_json::{Value, json};

use crate::{Session, Target, progress::WaitState};

/// Labels the CocoonHibernations that this client creates with the name of the pod's set, if it has one.
const HIBERNATED_IN_LABEL: &str = "brood.dev/hibernated-in";

pub(crate) const AWAITING_OPERATOR: &str = "Waiting for the operator";

pub(crate) fn condition_message(conditions: &[Condition]) -> String {
    conditions
        .first()
        .map(|condition| condition.message.clone())
        .unwrap_or_default()
}

/// The operator removes the annotation when the cleanup is complete.
fn has_aborted_fork(set: &CocoonSet) -> bool {
    set.annotations().contains_key(AbortedFork::KEY)
}

impl Session {
    /// Returns the set and the pod names of the new sub-agents. If one sub-agent fails, all of them are
    /// removed.
    pub async fn fork(&self, name: &str, count: u16) -> Result<(CocoonSet, Vec<String>)> {
        let name = match self.resolve_target(name).await? {
            Target::Set(set) => set.name_any(),
            Target::Pod(pod) => {
                let set = pod
                    .labels()
                    .get(names::SET_LABEL)
                    .filter(|set| names::member_pod_name(set, 0) == name);
                set.cloned().with_context(|| {
                    format!("only a set's main agent can be forked; to copy {name}, use `brood snapshot save` and `brood run`")
                })?
            }
        };
        let sets = self.api::<CocoonSet>();
        let all = ListParams::default();
        loop {
            let (set, others) = tokio::try_join!(sets.get(&name), sets.list_metadata(&all))?;
            ensure!(
                !set.spec.suspend,
                "{name} is hibernated; run `brood wake {name}` first"
            );
            // A second aborted fork would overwrite the annotation, and the first one's VMs would be saved.
            if has_aborted_fork(&set) {
                self.wait_for_fork_cleanup(&name).await?;
                continue;
            }
            let before = set.spec.agent.replicas;
            let after = set.spec.agent.replicas + i32::from(count);
            let pods = Vec::from_iter((before + 1..=after).map(|slot| names::member_pod_name(&name, slot)));
            if let Some(other) = others
                .iter()
                .map(ResourceExt::name_any)
                .find(|other| pods.contains(other))
            {
                bail!("a new sub-agent would have the name of the set {other}; remove that set first");
            }
            let Some(scaled) = self.scale(&set, after, None).await? else {
                continue;
            };
            return match self.wait_for_phase(&scaled, Phase::Running).await {
                Ok(set) => Ok((set, pods)),
                Err(error) => match self.abort_fork(&scaled, before).await {
                    Ok(true) => Err(anyhow!("{error}\nNo sub-agent was added")),
                    Ok(false) => Err(error),
                    Err(cleanup_error) => Err(anyhow!(
                        "{error}\nThe new sub-agents may not be removed yet: {}",
                        format_error_chain(&*cleanup_error)
                    )),
                },
            };
        }
    }

    /// Returns `None` if the set has changed since it was read, so that concurrent forks get distinct
    /// sub-agents.
    async fn scale(
        &self,
        set: &CocoonSet,
        replicas: i32,
        aborted_fork: Option<&AbortedFork>,
    ) -> Result<Option<CocoonSet>> {
        let mut patch = json!({
            "metadata": { "resourceVersion": set.resource_version() },
            "spec": { "agent": { "replicas": replicas } },
        });
        if let Some((key, value)) = aborted_fork.map(Annotation::to_entry) {
            patch["metadata"]["annotations"] = json!({ key: value });
        }
        match self.patch_set(&set.name_any(), patch).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            scaled => Ok(Some(scaled?)),
        }
    }

    /// Reverts the scale-up `scaled` to `replicas`, and waits until its pods and snapshots are deleted.
    ///
    /// Returns `false` and changes nothing unless the set has failed at the generation of `scaled`,
    /// because a fork that is merely slow continues.
    async fn abort_fork(&self, scaled: &CocoonSet, replicas: i32) -> Result<bool> {
        let name = &scaled.name_any();
        let fork = AbortedFork {
            set_uid: scaled.uid().unwrap_or_default(),
            generation: scaled.metadata.generation.unwrap_or_default(),
            first_slot: replicas.unsigned_abs() + 1,
        };
        let version = |set: &CocoonSet| (set.uid(), set.metadata.generation);
        loop {
            let current = self.api::<CocoonSet>().get(name).await?;
            let has_failed = current
                .status
                .as_ref()
                .is_some_and(|status| status.phase == Phase::Failed);
            if !has_failed || version(&current) != version(scaled) {
                return Ok(false);
            }
            if self.scale(&current, replicas, Some(&fork)).await?.is_some() {
                break;
            }
        }
        self.wait_for_fork_cleanup(name).await?;
        Ok(true)
    }

    async fn wait_for_fork_cleanup(&self, name: &str) -> Result<()> {
        let evaluate = |current: Option<&CocoonSet>| match current.filter(|set| has_aborted_fork(set)) {
            Some(_) => WaitState::Waiting("Removing the sub-agents of a failed fork".into()),
            None => WaitState::Done,
        };
        self.wait_until(name, name, evaluate).await.map(drop)
    }

    /// Hibernates or wakes a set or a single pod, and returns the resource that holds the desired state.
    pub async fn set_desire(&self, name: &str, desire: Desire) -> Result<Value> {
        let suspend = desire == Desire::Hibernate;
        match self.resolve_target(name).await? {
            Target::Pod(pod) => Ok(json!(self.apply_hibernation(&pod, desire).await?)),
            Target::Set(_) => {
                let set = self
                    .patch_set(name, json!({ "spec": { "suspend": suspend } }))
                    .await?;
                if !suspend {
                    self.wake_members(&set).await?;
                }
                Ok(json!(
                    self.wait_for_phase(&set, if suspend { Phase::Suspended } else { Phase::Running })
                        .await?
                ))
            }
        }
    }

    /// Deletes a set or a pod, and returns the names under which its VMs were saved.
    pub async fn remove(&self, name: &str) -> Result<Vec<String>> {
        let with_uid = |uid| {
            DeleteParams::default().preconditions(Preconditions {
                uid,
                resource_version: None,
            })
        };
        match self.resolve_target(name).await? {
            Target::Pod(pod) => {
                if let Some(set) = pod.labels().get(names::SET_LABEL) {
                    bail!(
                        "{name} is in the set {set}, which would recreate it; remove the set, or use `kubectl scale`"
                    );
                }
                if let Some(machine) = pod.labels().get(NAME_LABEL) {
                    bail!("{machine} is a KubeVirt VM; use `brood stop`, or `kubectl delete`");
                }
                self.api::<Pod>().delete(name, &with_uid(pod.uid())).await?;
                let evaluate =
                    |current: Option<&Pod>| match current.filter(|current| current.uid() == pod.uid()) {
                        None => WaitState::Done,
                        Some(_) => WaitState::Waiting(format!("Stopping {name}")),
                    };
                self.wait_until(name, name, evaluate).await.map(|_| vec![])
            }
            Target::Set(set) => {
                let deleted = self.api::<CocoonSet>().delete(name, &with_uid(set.uid())).await?;
                let generation = deleted.and_then(|set| set.metadata.generation);
                let evaluate = |current: Option<&CocoonSet>| match current
                    .filter(|current| current.uid() == set.uid())
                    .map(|current| &current.status)
                {
                    None => WaitState::Done,
                    Some(Some(status))
                        if status.phase == Phase::Failed
                            && Some(status.observed_generation) >= generation
                            && is_saving(&status.conditions) =>
                    {
                        WaitState::Failed(format!(
                            "{}. The set is retained until it is saved, or its snapshotPolicy is never",
                            condition_message(&status.conditions)
                        ))
                    }
                    Some(_) => WaitState::Waiting(format!("Removing {name}")),
                };
                self.wait_until(name, name, evaluate).await?;
                let is_owned = |snapshot: &VMSnapshot| {
                    snapshot.spec.purpose == Purpose::Saved
                        && Some(&snapshot.spec.set_uid) == set.metadata.uid.as_ref()
                };
                let snapshots = self
                    .api()
                    .list(&ListParams::default().labels(&format!("{}={name}", names::SET_LABEL)))
                    .await?;
                let saved = std::collections::BTreeSet::from_iter(
                    snapshots
                        .into_iter()
                        .filter(is_owned)
                        .map(|snapshot| snapshot.spec.vm),
                );
                Ok(saved.into_iter().collect())
            }
        }
    }

    /// Wakes the members that this client hibernated individually. `updated` has `suspend` set to false.
    async fn wake_members(&self, updated: &CocoonSet) -> Result<()> {
        let name = &updated.name_any();
        let api = self.api::<CocoonHibernation>();
        let hibernations = api
            .list(&ListParams::default().labels(&format!("{HIBERNATED_IN_LABEL}={name}")))
            .await?;
        if hibernations.items.is_empty() {
            return Ok(());
        }
        // Until it has observed the update, the operator would report that `suspend` keeps the pod
        // hibernated.
        let is_observed = |current: &CocoonSet| {
            current.status.as_ref().map(|status| status.observed_generation) >= updated.metadata.generation
        };
        let evaluate = |current: Option<&CocoonSet>| {
            if current.is_none_or(is_observed) {
                WaitState::Done
            } else {
                WaitState::Waiting(AWAITING_OPERATOR.into())
            }
        };
        self.wait_until(name, name, evaluate).await?;
        for hibernation in hibernations {
            match self.api().get_opt(&hibernation.spec.pod_ref.name).await? {
                Some(pod) => drop(self.apply_hibernation(&pod, Desire::Wake).await?),
                None => drop(api.delete(&hibernation.name_any(), &Default::default()).await?),
            }
        }
        Ok(())
    }

    async fn patch_set(&self, set: &str, patch: Value) -> kube::Result<CocoonSet> {
        self.api()
            .patch(set, &Default::default(), &Patch::Merge(patch))
            .await
    }

    /// Waits until the operator has observed `updated` and the set is in the phase `expected`. If `updated`
    /// has no generation, the latest one is used.
    pub(crate) async fn wait_for_phase(&self, updated: &CocoonSet, expected: Phase) -> Result<CocoonSet> {
        let name = &updated.name_any();
        let evaluate = |current: Option<&CocoonSet>| {
            let Some(current) = current.filter(|current| current.uid() == updated.uid()) else {
                return WaitState::Failed(format!("{name} has been deleted"));
            };
            let generation = updated.metadata.generation.or(current.metadata.generation);
            let is_restoring = Head::from_object(current)
                .ok()
                .flatten()
                .is_some_and(|head| head.is_restoring);
            match current
                .status
                .as_ref()
                .filter(|status| Some(status.observed_generation) >= generation)
            {
                None => WaitState::Waiting(AWAITING_OPERATOR.into()),
                Some(status) if status.phase == expected && !is_restoring => WaitState::Done,
                Some(status) if status.phase == Phase::Failed => {
                    WaitState::Failed(condition_message(&status.conditions))
                }
                Some(_) if current.spec.suspend != updated.spec.suspend => {
                    WaitState::Failed(format!("another client has changed `suspend` of {name}"))
                }
                Some(status) => WaitState::Waiting(format!(
                    "{:?}: {}",
                    status.phase,
                    condition_message(&status.conditions)
                )),
            }
        };
        self.wait_until(name, name, evaluate)
            .await?
            .context("the set was deleted")
    }

    /// The CocoonHibernation has the same owner as the pod, so a later pod with the same name does not start
    /// hibernated.
    async fn apply_hibernation(&self, pod: &Pod, desire: Desire) -> Result<CocoonHibernation> {
        let name = pod.name_any();
        let hibernations = self.api::<CocoonHibernation>();
        let hibernation_name = format!("brood-{name}");
        let mut hibernation = CocoonHibernation::new(
            &hibernation_name,
            CocoonHibernationSpec {
                pod_ref: PodRef { name: name.clone() },
                desire,
            },
        );
        let set = pod
            .owner_references()
            .iter()
            .find(|owner| owner.kind == "CocoonSet");
        hibernation
            .labels_mut()
            .extend(set.map(|set| (HIBERNATED_IN_LABEL.into(), set.name.clone())));
        let instance = pod
            .owner_references()
            .iter()
            .find(|owner| owner.kind == "VirtualMachineInstance");
        let owner = set.or(instance).cloned().or(pod.owner_ref(&())).map(|mut owner| {
            owner.controller = None;
            owner.block_owner_deletion = None;
            owner
        });
        hibernation.owner_references_mut().extend(owner);
        let updated = hibernations
            .patch(
                &hibernation_name,
                &kube::api::PatchParams::apply("brood").force(),
                &Patch::Apply(&hibernation),
            )
            .await?;

        let evaluate = |current: Option<&CocoonHibernation>| {
            let Some(current) = current.filter(|current| current.spec.desire == desire) else {
                return WaitState::Failed(format!(
                    "another client has changed the CocoonHibernation {hibernation_name}"
                ));
            };
            let status = current
                .status
                .as_ref()
                .filter(|status| Some(status.observed_generation) >= updated.metadata.generation);
            let Some(status) = status else {
                return WaitState::Waiting(AWAITING_OPERATOR.into());
            };
            let is_blocked = status.conditions.first().is_some_and(|first| {
                matches!(first.reason.parse(), Ok(Reason::HeldAsleep | Reason::PodNotFound))
            });
            match status.phase {
                hibernation::Phase::Hibernated | hibernation::Phase::Active => WaitState::Done,
                phase if is_blocked || phase == hibernation::Phase::Failed => {
                    WaitState::Failed(condition_message(&status.conditions))
                }
                phase => WaitState::Waiting(format!("{phase:?}: {}", condition_message(&status.conditions))),
            }
        };
        let result = self.wait_until(&hibernation_name, &name, evaluate).await;
        if desire == Desire::Wake {
            hibernations
                .delete(&hibernation_name, &Default::default())
                .await?;
        }
        result?.context("the CocoonHibernation was deleted")
    }
}

/// A set that failed to start keeps that reason until its pods are deleted, so only save errors count.
fn is_saving(conditions: &[Condition]) -> bool {
    conditions.first().is_some_and(|first| {
        matches!(
            first.reason.parse(),
            Ok(Reason::HibernateFailed | Reason::PushFailed)
        )
    })
}
