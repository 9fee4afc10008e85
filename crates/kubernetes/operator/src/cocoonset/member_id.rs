//! Identifies the members of a set, and derives the desired state of each from the spec.

use std::fmt;

use brood_api::{
    cocoonset::{CocoonSet, SnapshotPolicy, ToolboxMode},
    machine::{Mode, VmSpec},
    names,
    objects::is_deleted,
    probe::{Address, Probe, Probes},
    snapshot::{SnapshotOwner, VMSnapshot},
};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::util::intstr::IntOrString};
use kube::ResourceExt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberId {
    Agent(u32),
    Toolbox(String),
}

pub const MAIN: MemberId = MemberId::Agent(0);

#[derive(Clone, Copy)]
pub struct DesiredMember<'a> {
    pub image: &'a str,
    pub mode: Mode,
    pub vm: &'a VmSpec,
}

pub fn is_owner(set: &CocoonSet, pod: &Pod) -> bool {
    pod.owner_references()
        .iter()
        .any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
}

impl fmt::Display for MemberId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(slot) => slot.fmt(formatter),
            Self::Toolbox(name) => name.fmt(formatter),
        }
    }
}

impl MemberId {
    /// Returns the members that should have a VM.
    pub fn all_desired(set: &CocoonSet) -> impl Iterator<Item = (Self, DesiredMember<'_>)> {
        let toolboxes = set
            .spec
            .toolboxes
            .iter()
            .map(|toolbox| Self::Toolbox(toolbox.name.clone()));
        let member_ids = (0..=set.spec.agent.replicas.unsigned_abs())
            .map(Self::Agent)
            .chain(toolboxes);
        member_ids.filter_map(|member_id| member_id.desired_in(set).map(|desired| (member_id, desired)))
    }

    pub fn from_pod(set: &CocoonSet, pod: &Pod) -> Option<Self> {
        let name = pod
            .metadata
            .name
            .as_ref()
            .filter(|_| is_owner(set, pod))?
            .strip_prefix(&set.name_any())?
            .strip_prefix('-')?;
        Some(Self::from_name(name))
    }

    pub fn from_name(name: &str) -> Self {
        name.parse()
            .map_or_else(|_| Self::Toolbox(name.into()), Self::Agent)
    }

    pub fn from_snapshot(snapshot: &VMSnapshot) -> Self {
        snapshot
            .spec
            .toolbox
            .clone()
            .map_or(Self::Agent(snapshot.spec.slot), Self::Toolbox)
    }

    pub fn desired_in<'a>(&self, set: &'a CocoonSet) -> Option<DesiredMember<'a>> {
        let agent = &Some(set).filter(|set| !is_deleted(*set))?.spec.agent;
        match self {
            Self::Agent(slot) => (*slot <= agent.replicas.unsigned_abs()).then_some(DesiredMember {
                image: &agent.image,
                mode: agent.mode,
                vm: &agent.vm,
            }),
            Self::Toolbox(name) => {
                let toolbox = set.spec.toolboxes.iter().find(|toolbox| toolbox.name == *name)?;
                let mode = match toolbox.mode {
                    ToolboxMode::Run => Mode::Run,
                    ToolboxMode::Clone => Mode::Clone,
                    ToolboxMode::Static => return None,
                };
                Some(DesiredMember {
                    image: toolbox.image.as_deref()?,
                    mode,
                    vm: &toolbox.vm,
                })
            }
        }
    }

    pub fn is_sub_agent(&self) -> bool {
        matches!(self, Self::Agent(1..))
    }

    pub fn role(&self) -> &'static str {
        match self {
            Self::Agent(0) => "main",
            Self::Agent(_) => "sub-agent",
            Self::Toolbox(_) => "toolbox",
        }
    }

    pub fn pod_name(&self, set: &CocoonSet) -> String {
        names::member_pod_name(&set.name_any(), self)
    }

    pub fn snapshot_owner(&self, set: &CocoonSet) -> SnapshotOwner {
        let (slot, toolbox) = match self {
            Self::Agent(slot) => (*slot, None),
            Self::Toolbox(name) => (0, Some(name.clone())),
        };
        let vm = names::vm_name(&set.namespace().unwrap_or_default(), &self.pod_name(set));
        SnapshotOwner {
            vm,
            set: Some(set.name_any()),
            set_uid: set.uid().unwrap_or_default(),
            slot,
            toolbox,
        }
    }

    /// Returns whether the snapshot policy saves this member's VM before it is deleted.
    pub fn is_saved_on_delete(&self, set: &CocoonSet) -> bool {
        match set.spec.snapshot_policy {
            SnapshotPolicy::Always => true,
            SnapshotPolicy::MainOnly => *self == MAIN,
            SnapshotPolicy::Never => false,
        }
    }
}

impl DesiredMember<'_> {
    pub fn probes(&self) -> Probes {
        let tcp_probe = |port| Probe {
            tcp_socket: Some(Address {
                port: IntOrString::Int(port),
                host: None,
            }),
            period_seconds: 1,
            ..Probe::default()
        };
        let mut probes = self.vm.probes.clone();
        probes.readiness_probe =
            probes
                .readiness_probe
                .or(self.vm.probe_port.filter(|port| *port > 0).map(tcp_probe));
        probes
    }
}
