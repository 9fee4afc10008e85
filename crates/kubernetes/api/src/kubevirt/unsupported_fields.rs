//! Schema transforms that add the KubeVirt fields which Brood does not implement. Each `names` argument is a
//! space-separated list of fields.

use schemars::Schema;
use serde_json::{Value, json};

const UNSUPPORTED_MESSAGE: &str = "is not supported by Brood; remove it";

fn add_fields(names: &'static str, field: impl Fn(&str) -> Value) -> impl Fn(&mut Schema) {
    move |schema| {
        let properties = schema.ensure_object().entry("properties").or_insert(json!({}));
        names
            .split_whitespace()
            .for_each(|name| properties[name] = field(name));
    }
}

fn add_validated_fields(
    names: &'static str,
    schema: Value,
    rule: &'static str,
    message_suffix: &'static str,
) -> impl Fn(&mut Schema) {
    add_fields(names, move |name| {
        let mut schema = schema.clone();
        let message = format!("{name} {message_suffix}");
        schema["x-kubernetes-validations"] = json!([{ "rule": rule, "message": message }]);
        schema["description"] = message.into();
        schema
    })
}

fn any_object_schema() -> Value {
    json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

pub fn reject_objects(names: &'static str) -> impl Fn(&mut Schema) {
    add_validated_fields(names, any_object_schema(), "false", UNSUPPORTED_MESSAGE)
}

pub fn reject_lists(names: &'static str) -> impl Fn(&mut Schema) {
    add_validated_fields(
        names,
        json!({ "type": "array", "items": any_object_schema() }),
        "size(self) == 0",
        UNSUPPORTED_MESSAGE,
    )
}

pub fn reject_string_lists(names: &'static str) -> impl Fn(&mut Schema) {
    add_validated_fields(
        names,
        json!({ "type": "array", "items": { "type": "string" } }),
        "size(self) == 0",
        UNSUPPORTED_MESSAGE,
    )
}

pub fn reject_flags(names: &'static str) -> impl Fn(&mut Schema) {
    add_validated_fields(names, json!({ "type": "boolean" }), "!self", UNSUPPORTED_MESSAGE)
}

/// Rejects the number or string fields in `names`.
pub fn reject_scalars(names: &'static str) -> impl Fn(&mut Schema) {
    add_validated_fields(
        names,
        json!({ "x-kubernetes-int-or-string": true }),
        "false",
        UNSUPPORTED_MESSAGE,
    )
}

pub fn require_true(names: &'static str) -> impl Fn(&mut Schema) {
    add_validated_fields(
        names,
        json!({ "type": "boolean" }),
        "self",
        "cannot be false in Brood; remove it",
    )
}

/// Rejects `enabled: false` for the features in `names`.
pub fn require_enabled(names: &'static str) -> impl Fn(&mut Schema) {
    let mut feature = any_object_schema();
    feature["properties"] = json!({ "enabled": { "type": "boolean" } });
    add_validated_fields(
        names,
        feature,
        "!has(self.enabled) || self.enabled",
        "cannot be turned off in Brood; remove it",
    )
}

/// Adds the string field `name`, restricted to `values`, all of which match Brood's fixed behaviour.
pub fn allow_only_values(name: &'static str, values: &'static str) -> impl Fn(&mut Schema) {
    add_fields(
        name,
        move |_| json!({ "type": "string", "enum": Vec::from_iter(values.split(' ').chain([""])) }),
    )
}

/// Accepts and ignores the fields in `names`, which tune behaviour that is invisible to the guest or absent
/// from Brood.
pub fn ignore_fields(names: &'static str) -> impl Fn(&mut Schema) {
    add_fields(
        names,
        |_| json!({ "x-kubernetes-preserve-unknown-fields": true, "description": "It has no effect." }),
    )
}
