//! Matches a pool's VMs against selectors, and sorts them for scale-in and updates.

use std::collections::BTreeMap;

use brood_api::kubevirt::pool::{SelectionPolicy, SortPolicy};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::cluster::pool_member::Member;

/// `value` is the label's value. An unknown operator matches nothing.
fn matches_requirement(value: Option<&str>, operator: &str, values: &Option<Vec<String>>) -> bool {
    let values = values.as_deref().unwrap_or_default();
    let number = |text: &str| text.parse::<i64>().ok();
    let numbers = || {
        value
            .and_then(number)
            .zip(values.first().and_then(|bound| number(bound)))
    };
    match operator {
        "In" | "NotIn" => values.iter().any(|candidate| Some(&**candidate) == value) == (operator == "In"),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

pub fn matches_selector(selector: &LabelSelector, member: &Member) -> bool {
    selector
        .match_labels
        .iter()
        .flatten()
        .all(|(key, value)| member.label(key) == Some(value))
        && selector
            .match_expressions
            .iter()
            .flatten()
            .all(|term| matches_requirement(member.label(&term.key), &term.operator, &term.values))
}

/// Sorts `members` so that the preferred candidates come first. `node_labels` returns the labels of a VM's
/// node.
pub fn sort_by_policy(
    members: &mut [&Member],
    policy: Option<&SelectionPolicy>,
    node_labels: impl Fn(&Member) -> BTreeMap<String, String>,
) {
    let selectors = policy.and_then(|policy| policy.selectors.as_ref());
    let sort = policy.and_then(|policy| policy.sort_policy);
    let is_selected = |member: &Member| {
        let Some(selectors) = selectors else { return true };
        let is_on_node = selectors
            .node_selector_requirement_matcher
            .as_ref()
            .is_none_or(|terms| {
                let labels = node_labels(member);
                terms.iter().all(|term| {
                    matches_requirement(
                        labels.get(&term.key).map(String::as_str),
                        &term.operator,
                        &term.values,
                    )
                })
            });
        is_on_node
            && selectors
                .label_selector
                .as_ref()
                .is_none_or(|selector| matches_selector(selector, member))
    };
    members.sort_by_cached_key(|member| {
        let index = i128::from(member.index());
        let age = i128::from(member.created_at.as_second());
        let rank = match sort {
            // A suspended VM has more state to lose than a failed one.
            None => (
                i128::from(member.is_ready) * 2 + i128::from(member.is_suspended),
                -index,
            ),
            Some(SortPolicy::AscendingOrder) => (index, 0),
            Some(SortPolicy::DescendingOrder) => (-index, 0),
            Some(SortPolicy::Oldest) => (age, index),
            Some(SortPolicy::Newest) => (-age, -index),
            Some(SortPolicy::Random) => (member.random_rank.into(), 0),
        };
        (!is_selected(member), rank)
    });
}

#[cfg(test)]
mod tests {
    use brood_api::kubevirt::{
        VirtualMachine,
        machine::{MachineStatus, PrintableStatus},
    };
    use serde_json::{Value, json};

    use super::*;

    fn make_member(index: u32, year: u32, printable_status: PrintableStatus, created: bool) -> Member {
        let metadata = json!({ "name": format!("web-{index}"), "uid": index.to_string(), "creationTimestamp": format!("{year}-01-01T00:00:00Z") });
        let status = MachineStatus {
            printable_status,
            created,
            ready: printable_status == PrintableStatus::Running,
            ..Default::default()
        };
        Member::from_machine(&VirtualMachine {
            metadata: serde_json::from_value(metadata).unwrap(),
            spec: Default::default(),
            status: Some(status),
        })
    }

    #[test]
    fn sorts_by_each_policy() {
        // VM 0 terminated by itself, and VM 2 was stopped by the user.
        let members = [
            make_member(0, 2022, PrintableStatus::Stopped, true),
            make_member(1, 2020, PrintableStatus::Running, true),
            make_member(2, 2023, PrintableStatus::Stopped, false),
            make_member(10, 2021, PrintableStatus::Running, true),
        ];
        let order = |policy: Value| {
            let mut members = Vec::from_iter(&members);
            let policy = serde_json::from_value::<Option<SelectionPolicy>>(policy).unwrap();
            sort_by_policy(&mut members, policy.as_ref(), |member| {
                [("rack".into(), member.index().to_string())].into()
            });
            Vec::from_iter(members.into_iter().map(Member::index))
        };
        assert_eq!(order(Value::Null), [0, 2, 10, 1]);
        assert_eq!(order(json!({ "sortPolicy": "DescendingOrder" })), [10, 2, 1, 0]);
        assert_eq!(order(json!({ "sortPolicy": "Oldest" })), [1, 10, 0, 2]);
        assert_eq!(order(json!({ "sortPolicy": "Newest" })), [2, 0, 10, 1]);
        let racks = json!({ "nodeSelectorRequirementMatcher": [{ "key": "rack", "operator": "Gt", "values": ["1"] }] });
        assert_eq!(
            order(json!({ "sortPolicy": "AscendingOrder", "selectors": racks })),
            [2, 10, 0, 1]
        );
    }
}
