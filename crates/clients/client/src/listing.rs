//! Lists the VMs and checkpoints together with their lineage.

use std::collections::HashMap;

use anyhow::Result;
use brood_api::{
    checkpoint::{Checkpoint, Head},
    client::Api,
    cocoonset::{CocoonSet, MemberStatus},
    machine::VmSpec,
    objects::{find_condition, is_condition_true, is_deleted},
    vm::{self, Annotation, MachineConfig, Report},
};
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    Session,
    checkpoints::creation_order,
    lineage::{Lineage, Parent},
    tree,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VmRow {
    pub namespace: String,
    pub name: String,
    /// One of set, main, sub-agent, toolbox, vm, pod or checkpoint.
    pub role: String,
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// The source image, unless the VM was forked from its parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The main agent and toolboxes of a set, or the forks of a main agent.
    pub children: Vec<VmRow>,
    /// The checkpoint that a set started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_checkpoint: Option<String>,
    /// The checkpoint that a set most recently created, rolled back to, or started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    /// The checkpoints of a set, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<String>,
}

/// The keys are namespaces and names.
type Pods = HashMap<(String, String), Pod>;

pub struct Listing {
    /// The sets and the standalone VMs.
    pub rows: Vec<VmRow>,
    /// The checkpoints, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// One row for each entry of `checkpoints`.
    checkpoint_rows: Vec<VmRow>,
    /// The parent of each entry of `rows` followed by `checkpoint_rows`, as an index into that concatenation.
    parents: Vec<Option<usize>>,
}

impl Session {
    pub async fn list(&self, all_namespaces: bool) -> Result<Listing> {
        let client = || self.client.clone();
        let (sets, pods, checkpoints) = match all_namespaces {
            true => (
                Api::<CocoonSet>::all(client()),
                Api::<Pod>::all(client()),
                Api::all(client()),
            ),
            false => (self.api(), self.api(), self.api()),
        };
        let list_params = Default::default();
        let checkpoints = async {
            match checkpoints.list(&list_params).await {
                // The caller is not authorized to list checkpoints, or the CRD is not installed.
                Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => Ok(vec![]),
                listed => listed.map(|list| list.items),
            }
        };
        let (sets, pods, checkpoints) =
            tokio::try_join!(sets.list(&list_params), pods.list(&list_params), checkpoints)?;
        Ok(Listing::new(&sets.items, pods.items, checkpoints))
    }
}

impl Listing {
    fn new(sets: &[CocoonSet], pods: Vec<Pod>, mut checkpoints: Vec<Checkpoint>) -> Self {
        checkpoints.sort_by_key(creation_order);
        let mut pods: Pods = pods
            .into_iter()
            .map(|pod| ((pod.namespace().unwrap_or_default(), pod.name_any()), pod))
            .collect();
        let lineage = Lineage::new(sets, &checkpoints);
        let mut rows = Vec::from_iter(
            sets.iter()
                .map(|set| (set_row(set, &mut pods), lineage.parent_of_set(set))),
        );
        let mut checkpoint_rows = Vec::new();
        for checkpoint in &checkpoints {
            let name = checkpoint.name_any();
            let mut state = format!("{:?}", checkpoint.phase());
            if let Some((set, _)) = lineage.owner(checkpoint).map(|index| &mut rows[index]) {
                set.checkpoints.push(name.clone());
                state.extend((set.head.as_ref() == Some(&name)).then_some(" (head)"));
            }
            let namespace = checkpoint.namespace().unwrap_or_default();
            checkpoint_rows.push(VmRow {
                namespace,
                name,
                role: "checkpoint".into(),
                state,
                ..VmRow::default()
            });
        }
        let standalone = pods
            .values()
            .filter(|pod| find_condition(pod, Report::CONDITION).is_some());
        rows.extend(standalone.map(|pod| (pod_row(pod), None)));

        let mut rows = Vec::from_iter(rows.into_iter().enumerate());
        rows.sort_by(|(_, (a, _)), (_, (b, _))| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        let indexes = HashMap::<_, usize>::from_iter(rows.iter().map(|(index, _)| *index).zip(0..));
        let (rows, row_parents): (Vec<_>, Vec<_>) = rows.into_iter().map(|(_, row)| row).unzip();
        let index_of = |parent| match parent {
            Parent::Set(index) => indexes[&index],
            Parent::Checkpoint(index) => rows.len() + index,
        };
        let parents = row_parents
            .into_iter()
            .chain(checkpoints.iter().map(|item| lineage.parent_of_checkpoint(item)));
        let parents = parents.map(|parent| parent.map(index_of)).collect();
        Self {
            rows,
            checkpoints,
            checkpoint_rows,
            parents,
        }
    }

    /// Returns every VM, set and checkpoint, each with the tree prefix that connects it to its parent.
    pub fn tree(&self) -> Vec<(String, &VmRow)> {
        // Members directly follow their set, so they are drawn before its checkpoints.
        let mut rows = Vec::new();
        let mut parents = Vec::new();
        let mut indexes = Vec::new();
        for top in self.rows.iter().chain(&self.checkpoint_rows) {
            indexes.push(rows.len());
            let mut pending = vec![(top, None)];
            while let Some((row, parent)) = pending.pop() {
                pending.extend(row.children.iter().rev().map(|child| (child, Some(rows.len()))));
                rows.push(row);
                parents.push(parent);
            }
        }
        for (index, parent) in indexes.iter().zip(&self.parents) {
            parents[*index] = parent.map(|parent| indexes[parent]);
        }
        tree::draw_forest(&parents)
            .into_iter()
            .map(|(node, prefix)| (prefix, rows[node]))
            .collect()
    }
}

fn format_memory(resources: Option<&ResourceRequirements>) -> Option<String> {
    Some(
        vm::effective_resource(resources, "memory")
            .map_or(vm::DEFAULT_MEMORY, |amount| &amount.0)
            .into(),
    )
}

fn pod_row(pod: &Pod) -> VmRow {
    let spec = pod.spec.clone().unwrap_or_default();
    let status = pod.status.clone().unwrap_or_default();
    let container = spec.containers.first();
    let machine = pod.labels().get(brood_api::kubevirt::NAME_LABEL);
    let guest = MachineConfig::from_pod(pod)
        .ok()
        .and_then(|machine| Some(format!("{}Mi", machine.domain?.memory >> 20)));
    let waiting = || {
        status
            .container_statuses
            .as_ref()?
            .first()?
            .state
            .as_ref()?
            .waiting
            .as_ref()?
            .reason
            .clone()
    };
    let state = match status.phase.clone().unwrap_or_default() {
        _ if is_deleted(pod) => "Terminating".into(),
        _ if Report::from_pod(pod).is_idle => "Idle".into(),
        _ if is_condition_true(pod, "Ready") => "Ready".into(),
        phase if phase == "Running" => waiting().unwrap_or("NotReady".into()),
        phase => waiting().unwrap_or(phase),
    };
    VmRow {
        namespace: pod.namespace().unwrap_or_default(),
        name: machine.cloned().unwrap_or(pod.name_any()),
        role: if machine.is_some() { "vm" } else { "pod" }.into(),
        state,
        memory: guest.or(format_memory(
            container.and_then(|container| container.resources.as_ref()),
        )),
        image: container.and_then(|container| container.image.clone()),
        ip: status.pod_ip,
        node: spec.node_name,
        ..VmRow::default()
    }
}

/// Builds the row of `set`, and removes its members from `pods`.
fn set_row(set: &CocoonSet, pods: &mut Pods) -> VmRow {
    let namespace = set.namespace().unwrap_or_default();
    let status = set.status.clone().unwrap_or_default();
    let mut member = |role: &str, member: &MemberStatus, vm: Option<&VmSpec>, image: Option<&String>| {
        let row = pods
            .remove(&(namespace.clone(), member.pod_name.clone()))
            .as_ref()
            .map(pod_row);
        let row = row.unwrap_or_else(|| VmRow {
            namespace: namespace.clone(),
            name: member.pod_name.clone(),
            state: member.phase.clone(),
            ip: member.ip.clone(),
            memory: vm.and_then(|vm| format_memory(vm.resources.as_ref())),
            ..VmRow::default()
        });
        VmRow {
            role: role.into(),
            image: image.cloned(),
            ..row
        }
    };
    let agent = &set.spec.agent;
    let mut children = Vec::<VmRow>::new();
    for row in &status.agents {
        let vm = member(
            &row.role,
            &row.member,
            Some(&agent.vm),
            Some(&agent.image).filter(|_| row.slot == 0),
        );
        match children.first_mut().filter(|first| first.role == "main") {
            Some(main) => main.children.push(vm),
            None => children.push(vm),
        }
    }
    for row in &status.toolboxes {
        let is_static = row.member.pod_name.is_empty();
        let spec = set
            .spec
            .toolboxes
            .iter()
            .find(|spec| spec.name == row.name && !is_static);
        let vm = member(
            "toolbox",
            &row.member,
            spec.map(|spec| &spec.vm),
            spec.and_then(|spec| spec.image.as_ref()),
        );
        children.push(if is_static {
            VmRow {
                name: row.name.clone(),
                state: "Static".into(),
                ..vm
            }
        } else {
            vm
        });
    }
    let state = if is_deleted(set) {
        "Terminating".into()
    } else {
        format!("{:?}", status.phase)
    };
    VmRow {
        namespace,
        name: set.name_any(),
        role: "set".into(),
        state,
        children,
        from_checkpoint: set.spec.from_checkpoint.clone(),
        head: Head::from_object(set).ok().flatten().map(|head| head.checkpoint),
        ..VmRow::default()
    }
}
