//! Switches a live cluster's pod network, node by node. `docs/cni-migration.md` is the manual.
//!
//! ```text
//! CNIMigration ─► preflight ─► planner ─► NodeNetwork.spec ─► agent ─► files, routes, rules
//! CNIProvider ───────┘          │  ▲                            │
//!              Nodes and pods ◄─┘  └──── NodeNetwork.status ◄───┘
//! ```

pub mod agent;
pub mod api;
pub mod commands;
pub mod controller;
mod hosts;
pub mod install;
mod plan;
pub mod preflight;
#[cfg(test)]
mod simulation;

/// The controller's name in managed fields and Events.
const FIELD_MANAGER: &str = "brood-cni";

/// Returns whether `text` matches `pattern`, in which `*` is a wildcard.
fn matches_glob(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((head, rest)) => text.strip_prefix(head).is_some_and(|text| {
            text.char_indices()
                .map(|(index, _)| index)
                .chain([text.len()])
                .any(|index| matches_glob(rest, &text[index..]))
        }),
    }
}

fn matches_any_glob(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| matches_glob(pattern, text))
}

/// Joins the first few `items`, so that a message stays short on a large cluster.
fn format_list(items: impl IntoIterator<Item: ToString>) -> String {
    const MAX_SHOWN: usize = 10;
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    match items.split_at_checked(MAX_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
