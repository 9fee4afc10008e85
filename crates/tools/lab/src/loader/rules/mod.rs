//! Validation that JSON Schema cannot express, such as references and cross-field constraints.

mod conflicts;
mod node;
mod target;

use serde_json::json;

use self::{conflicts::validate_no_conflicts, node::validate_node, target::validate_target};
use super::formats;
use crate::config::{
    errors::{ValidationErrors, child_path},
    *,
};

pub(super) fn validate_config(config: &Config, errors: &mut ValidationErrors) {
    formats::validate_formats(&json!(config), "", "", errors);
    errors.require(!config.targets.is_empty(), "targets", "add a target");
    for (id, settings) in &config.nodes {
        let field_path = &format!("nodes.{id}");
        errors.require(
            settings.id == *id,
            &child_path(field_path, "id"),
            format!("the ID differs from its key; write {id}"),
        );
        validate_node(config, settings, field_path, errors);
    }
    for (index, settings) in config.targets.iter().enumerate() {
        let field_path = &format!("targets.{index}");
        match config.nodes.get(&settings.node) {
            Some(node) if settings.enabled => validate_target(config, settings, node, field_path, errors),
            Some(_) => {}
            None if config.nodes.is_empty() => errors.add("nodes", "add a node"),
            None => {
                let hint = suggest_alternative(&settings.node, config.nodes.keys().map(String::as_str));
                errors.add(
                    &child_path(field_path, "node"),
                    format!("there is no node {}; {hint}", settings.node),
                );
            }
        }
        config.targets[..index]
            .iter()
            .for_each(|previous| validate_no_conflicts(previous, settings, field_path, errors));
    }
}

/// Rejects fields that belong to another mode, instead of silently ignoring them.
fn reject_unused_fields(
    keys: &str,
    field_path: &str,
    mode: impl std::fmt::Display,
    errors: &mut ValidationErrors,
) {
    for field in keys.split_whitespace().map(|key| child_path(field_path, key)) {
        let is_set =
            errors.is_present(&field) && !matches!(errors.raw_scalar(&field), Some("" | "~" | "null"));
        errors.require(
            !is_set,
            &field,
            format!("the mode {mode} does not use it; remove it, or change the mode"),
        );
    }
}
