//! Maintains the `/etc/hosts` entries through which a set's members resolve each other.

use std::{collections::HashSet, time::Duration};

use brood_api::names;
use kube::ResourceExt;

use super::{
    member_id::MemberId,
    objects,
    view::{Member, View},
};
use crate::action::{Action, Plan};

/// Every write is sent to every member, so while a set larger than this grows, the ConfigMap is written only
/// when the entry count has doubled.
const BATCHING_THRESHOLD: usize = 16;
/// A pod that has no IP address after this timeout no longer delays the write.
const POD_IP_TIMEOUT: Duration = Duration::from_secs(30);

pub fn plan_hosts_update(view: &View<'_>, plan: &mut Plan) {
    let View {
        observed,
        set,
        members,
        ..
    } = view;
    let address =
        |member: &Member<'_>| Some((member.pod.status.as_ref()?.pod_ip.clone()?, member.id.clone()));
    let static_toolboxes = set
        .spec
        .toolboxes
        .iter()
        .map(|toolbox| (toolbox, MemberId::Toolbox(toolbox.name.clone())));
    let static_toolboxes = static_toolboxes
        .filter(|(_, member_id)| member_id.desired_in(set).is_none())
        .filter_map(|(toolbox, member_id)| Some((toolbox.static_ip.clone()?, member_id)));
    let line = |(address, member_id): (String, MemberId)| match &member_id {
        MemberId::Agent(_) => format!("{address}\t{}\n", member_id.pod_name(set)),
        MemberId::Toolbox(name) => format!("{address}\t{} {name}\n", member_id.pod_name(set)),
    };
    let desired_members = || members.values().filter(|member| member.change.is_some());
    let text = String::from_iter(
        desired_members()
            .filter_map(address)
            .chain(static_toolboxes)
            .map(line),
    );
    let existing = observed
        .hosts
        .iter()
        .find(|map| map.name_any() == objects::hosts_config_map_name(set));
    let existing = existing
        .and_then(|map| map.data.as_ref()?.get(names::HOSTS_KEY))
        .map_or("", String::as_str);
    if existing == text || observed.namespace_is_deleted {
        return;
    }
    let [old, new] = [existing, &text].map(|text| HashSet::<&str>::from_iter(text.lines()));
    let can_defer = members.len() > BATCHING_THRESHOLD && new.len() < 2 * old.len() && old.is_subset(&new);
    let without_address = desired_members().filter(|member| address(member).is_none());
    match without_address
        .filter_map(|member| POD_IP_TIMEOUT.checked_sub(member.age(observed.now)))
        .max()
        .filter(|_| can_defer)
    {
        Some(remaining) => plan.requeue(remaining),
        None => plan.actions.push(Action::SetHosts(
            objects::build_hosts_config_map(set, text).into(),
        )),
    }
}
