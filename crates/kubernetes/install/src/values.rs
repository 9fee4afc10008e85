//! Defines the installation options. The doc comments in this file are the help text of `brood install` and
//! of the chart.

use anyhow::{Result, ensure};
use clap::{ArgAction, Args};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Args, Clone, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Values {
    /// The image from `brood image build` for the operator's Deployment. Without it, `brood install` creates
    /// no Deployment
    #[arg(long, default_value = "", hide_default_value = true)]
    pub image: String,
    /// The number of operator replicas, one of which is the leader
    #[arg(long, default_value_t = 2, requires = "image")]
    pub replicas: u8,
    /// Run the operator with host networking, which a CNI migration requires
    #[arg(long, requires = "image")]
    pub host_network: bool,
    /// The address of brood.local: HOST[:PORT][/PREFIX], prefixed with http:// if it has no TLS
    #[arg(long, default_value = "", hide_default_value = true, requires = "image")]
    pub local_registry: String,
    /// The parent repository of the per-namespace snapshot repositories
    #[arg(long, default_value = "brood.local/snapshots", requires = "image")]
    pub snapshot_repository: String,
    /// A docker-registry Secret in brood-system that is used to pull the image and to delete snapshots
    #[arg(long, default_value = "", hide_default_value = true, requires = "image")]
    pub registry_secret: String,
    /// A Secret in brood-system whose ca.crt contains the CA certificates to trust for registries
    #[arg(long, default_value = "", hide_default_value = true, requires = "image")]
    pub registry_ca_secret: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub groups: Groups,
}

#[derive(Args, Clone, Copy, JsonSchema, Serialize)]
pub struct Groups {
    /// Serve CocoonSet, CocoonHibernation and Checkpoint
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    cocoonset: bool,
    /// Serve VirtualMachine and VirtualMachineInstance
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    kubevirt: bool,
    /// Serve VirtualMachinePool, unless kubevirt is false
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pools: bool,
    /// Serve CNIMigration and its related CRDs
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    cni: bool,
}

impl Values {
    /// Validates the values. The chart enforces the same rule.
    pub fn validate(&self) -> Result<()> {
        let is_local = self.snapshot_repository.starts_with("brood.local/");
        ensure!(
            self.image.is_empty() || !is_local || !self.local_registry.is_empty(),
            "the operator could not delete snapshots; give --local-registry or --snapshot-repository with the same value as on the nodes"
        );
        Ok(())
    }
}

/// A group of CRDs that are enabled and disabled together.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Sets,
    Machines,
    Pools,
    Migrations,
}

impl Group {
    pub(crate) const ALL: [Self; 4] = [Self::Sets, Self::Machines, Self::Pools, Self::Migrations];

    /// Returns the group's flag name, which is also its key in the chart's values.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sets => "cocoonset",
            Self::Machines => "kubevirt",
            Self::Pools => "pools",
            Self::Migrations => "cni",
        }
    }

    /// Returns this group and the groups that it depends on.
    pub(crate) fn required_groups(self) -> impl Iterator<Item = Self> {
        [self]
            .into_iter()
            .chain((self == Self::Pools).then_some(Self::Machines))
    }
}

impl Groups {
    pub fn is_enabled(mut self, group: Group) -> bool {
        group.required_groups().all(|required| *self.flag_mut(required))
    }

    pub(crate) fn flag_mut(&mut self, group: Group) -> &mut bool {
        match group {
            Group::Sets => &mut self.cocoonset,
            Group::Machines => &mut self.kubevirt,
            Group::Pools => &mut self.pools,
            Group::Migrations => &mut self.cni,
        }
    }
}
