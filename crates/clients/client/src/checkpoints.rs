//! Creates checkpoints of a set and rolls back to them. Each operation waits for its completion.

use anyhow::{Context, Result, bail, ensure};
use brood_api::{
    checkpoint::{Checkpoint, CheckpointSpec, CheckpointStatus, Head, Phase},
    cocoonset::{self, CocoonSet},
    vm::Annotation,
};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    Session,
    progress::WaitState,
    sets::{AWAITING_OPERATOR, condition_message},
};

/// The maximum value that the CRD accepts.
const MAX_TIMEOUT_SECONDS: u64 = 86400;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub set: String,
    /// The checkpoint that was restored.
    pub checkpoint: String,
    /// The new checkpoint that contains the state before the rollback.
    pub undo: String,
}

/// Returns a sort key. `takenAt` breaks ties, because creation timestamps have a resolution of one second.
pub(crate) fn creation_order(checkpoint: &Checkpoint) -> (Option<Timestamp>, Timestamp) {
    let taken = checkpoint
        .status
        .as_ref()
        .and_then(|status| status.taken_at.as_ref());
    (
        checkpoint.creation_timestamp().map(|time_limit| time_limit.0),
        taken.map_or(Timestamp::MAX, |time_limit| time_limit.0),
    )
}

impl Session {
    /// Creates a checkpoint. If `name` is `None`, a name is generated from the set's name.
    pub async fn create_checkpoint(&self, set: &str, name: Option<&str>) -> Result<Checkpoint> {
        // A mistyped set name would leave a failed checkpoint that occupies `name`.
        self.get_set(set).await?;
        self.create_and_wait(name, &format!("{set}-"), CheckpointSpec::for_set(set))
            .await
    }

    /// Rolls back to `checkpoint`, or to the set's head if `checkpoint` is `None`.
    pub async fn roll_back(&self, name: &str, checkpoint: Option<&str>) -> Result<Rollback> {
        let mut set = self.get_set(name).await?;
        let checkpoint = match (checkpoint, Head::from_object(&set)?) {
            (Some(specified), _) => specified.to_owned(),
            (None, Some(head)) => head.checkpoint,
            (None, None) => bail!("{name} has no checkpoint; `brood checkpoint {name}` takes one"),
        };
        ensure!(
            Some(self.get_ready_checkpoint(&checkpoint).await?.set_uid) == set.uid(),
            "{checkpoint} is a checkpoint of another set; `brood run NAME --from {checkpoint}` starts a new set from it"
        );
        let spec = CheckpointSpec {
            roll_back_to: Some(checkpoint.clone()),
            ..CheckpointSpec::for_set(name)
        };
        let undo = self
            .create_and_wait(None, &format!("{name}-undo-"), spec)
            .await?
            .name_any();
        // The rollback may have changed the set's spec, and therefore its generation.
        set.metadata.generation = None;
        let phase = if set.spec.suspend {
            cocoonset::Phase::Suspended
        } else {
            cocoonset::Phase::Running
        };
        let result = self.wait_for_phase(&set, phase).await;
        result.with_context(|| format!("{name} was rolled back, and {undo} contains its previous state"))?;
        Ok(Rollback {
            set: name.into(),
            checkpoint,
            undo,
        })
    }

    /// Returns the checkpoints, oldest first.
    pub async fn list_checkpoints(&self, set: Option<&str>) -> Result<Vec<Checkpoint>> {
        let mut all = self.api::<Checkpoint>().list(&Default::default()).await?.items;
        all.retain(|checkpoint| set.is_none_or(|set| checkpoint.spec.set == set));
        all.sort_by_key(creation_order);
        Ok(all)
    }

    pub async fn remove_checkpoint(&self, name: &str) -> Result<()> {
        if let Some(terminating) = self.api::<Checkpoint>().delete(name, &Default::default()).await? {
            let evaluate = |current: Option<&Checkpoint>| match current
                .filter(|current| current.uid() == terminating.uid())
            {
                None => WaitState::Done,
                Some(_) => WaitState::Waiting(format!("Removing {name}")),
            };
            self.wait_until(name, name, evaluate).await?;
        }
        Ok(())
    }

    pub(crate) async fn get_ready_checkpoint(&self, name: &str) -> Result<CheckpointStatus> {
        let found = self.api::<Checkpoint>().get_opt(name).await?;
        let found = found.with_context(|| self.not_found_message("checkpoint", name, "brood checkpoints"))?;
        let status = found.status.unwrap_or_default();
        let phase = status.phase;
        let message = condition_message(&status.conditions);
        ensure!(
            phase == Phase::Ready,
            "the checkpoint {name} is {phase:?}, not Ready: {message}"
        );
        Ok(status)
    }

    async fn get_set(&self, name: &str) -> Result<CocoonSet> {
        self.api()
            .get_opt(name)
            .await?
            .with_context(|| self.not_found_message("set", name, "brood ls"))
    }

    async fn create_and_wait(
        &self,
        name: Option<&str>,
        prefix: &str,
        mut spec: CheckpointSpec,
    ) -> Result<Checkpoint> {
        let timeout_seconds = self.timeout.as_secs().min(MAX_TIMEOUT_SECONDS).try_into()?;
        spec.timeout_seconds = spec.timeout_seconds.max(timeout_seconds);
        let mut new = Checkpoint::new("", spec);
        new.metadata.name = name.map(Into::into);
        new.metadata.generate_name = name.is_none().then(|| prefix.into());
        let updated = self.api().create(&Default::default(), &new).await?;
        let name = &updated.name_any();
        let evaluate = |current: Option<&Checkpoint>| match current
            .filter(|current| current.uid() == updated.uid())
            .map(|current| &current.status)
        {
            None => WaitState::Failed(format!("the checkpoint {name} has been deleted")),
            Some(None) => WaitState::Waiting(AWAITING_OPERATOR.into()),
            Some(Some(CheckpointStatus {
                phase, conditions, ..
            })) => match phase {
                Phase::Ready => WaitState::Done,
                Phase::Failed => WaitState::Failed(format!(
                    "the checkpoint {name} failed: {}",
                    condition_message(conditions)
                )),
                _ => WaitState::Waiting(format!("{phase:?}: {}", condition_message(conditions))),
            },
        };
        self.wait_until(name, &updated.spec.set, evaluate)
            .await?
            .context("the checkpoint was deleted")
    }
}
