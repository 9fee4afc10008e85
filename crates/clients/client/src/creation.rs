//! Creates a set from an image or a checkpoint.

use anyhow::{Context, Result, bail, ensure};
use brood_api::{
    cocoonset::{CocoonSet, Phase},
    names, quantity,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::{Map, Value, json};

use crate::Session;

/// An omitted field has the CRD's default, or the value from the checkpoint's set.
#[derive(Default)]
pub struct NewSet {
    pub from_checkpoint: Option<String>,
    pub agent: NewAgent,
    pub snapshot_policy: Option<String>,
    pub pool: Option<String>,
    pub idle_timeout: Option<String>,
    pub ttl: Option<String>,
}

#[derive(Default, PartialEq)]
pub struct NewAgent {
    pub image: Option<String>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
    pub storage: Option<String>,
    pub mode: Option<String>,
    pub os: Option<String>,
    pub vnc_port: Option<u16>,
}

/// Returns the non-null fields of `object`.
fn non_null_fields(object: &Value) -> Map<String, Value> {
    object
        .as_object()
        .cloned()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .collect()
}

impl NewAgent {
    fn to_spec(&self) -> Result<Value> {
        ensure!(
            self.image.is_some(),
            "give an image, or a checkpoint to start from"
        );
        for (name, size) in [
            ("cpu", &self.cpu),
            ("memory", &self.memory),
            ("storage", &self.storage),
        ] {
            size.clone()
                .map(|size| quantity::parse_units(&Quantity(size)))
                .transpose()
                .context(name)?;
        }
        let limits = non_null_fields(&json!({ "cpu": self.cpu, "memory": self.memory }));
        let agent = json!({
            "image": self.image, "mode": self.mode, "os": self.os, "storage": self.storage, "vncPort": self.vnc_port,
            "resources": (!limits.is_empty()).then(|| json!({ "limits": limits })),
        });
        Ok(non_null_fields(&agent).into())
    }
}

impl Session {
    /// Creates the set and waits until it is running.
    pub async fn create_set(&self, name: &str, new: &NewSet) -> Result<CocoonSet> {
        let mut spec = match &new.from_checkpoint {
            None => Map::from_iter([("agent".into(), new.agent.to_spec()?)]),
            Some(_) if new.agent != NewAgent::default() => {
                bail!("a set that starts from a checkpoint inherits its image and sizes; omit those")
            }
            Some(checkpoint) => {
                let spec = self.get_ready_checkpoint(checkpoint).await?.set_spec;
                let mut spec = non_null_fields(
                    &spec.with_context(|| format!("the checkpoint {checkpoint} has no status.setSpec"))?,
                );
                spec.retain(|field, _| !["suspend", "ttl"].contains(&field.as_str()));
                spec
            }
        };
        spec.extend(non_null_fields(&json!({
            "fromCheckpoint": new.from_checkpoint, "snapshotPolicy": new.snapshot_policy, "nodePool": new.pool,
            "idleTimeout": new.idle_timeout, "ttl": new.ttl,
        })));
        self.check_unambiguous(name).await?;
        let set = CocoonSet::new(name, serde_json::from_value(spec.into())?);
        self.wait_for_phase(
            &self.api().create(&Default::default(), &set).await?,
            Phase::Running,
        )
        .await
    }

    /// Set names take precedence over pod names, so such a set would shadow a member of another set.
    async fn check_unambiguous(&self, name: &str) -> Result<()> {
        let Some((prefix, slot)) = name.rsplit_once('-') else {
            return Ok(());
        };
        let Ok(slot) = slot.parse::<i32>() else {
            return Ok(());
        };
        let other = self.api::<CocoonSet>().get_opt(prefix).await?;
        ensure!(
            other.is_none_or(
                |other| slot > other.spec.agent.replicas || names::member_pod_name(prefix, slot) != name
            ),
            "{name} is a VM of the set {prefix}; choose another name"
        );
        Ok(())
    }
}
