//! Generates the configuration's JSON Schema, and validates a file against it.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use super::{
    Config,
    errors::{ValidationErrors, child_path, suggest_alternative},
};
use crate::{json_array, json_str};

pub fn generate_schema() -> Value {
    let forbid_unknown_fields = |schema: &mut Schema| {
        if schema.get("properties").is_some() {
            schema.insert("additionalProperties".into(), false.into());
            // An object needs no default, because each of its fields has one.
            schema.remove("default");
        }
        let is_derived = schema
            .get("default")
            .is_some_and(|default| default == "" || default == 0);
        if is_derived {
            schema.remove("default");
        }
        // An optional string field also accepts null.
        let required = schema.get("required").cloned().unwrap_or_default();
        let fields = schema
            .get_mut("properties")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten();
        for (_, field) in fields.filter(|(key, _)| !json_array(&required).iter().any(|name| name == *key)) {
            if field["type"] == "string" && field.get("enum").is_none() {
                field["type"] = ["string", "null"].into();
            }
        }
    };
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings
        .with_transform(RecursiveTransform(forbid_unknown_fields))
        .into_generator()
        .into_root_schema_for::<Config>()
        .into()
}

/// Returns the parts of the file that match the schema, or `None` if it cannot be parsed.
pub(crate) fn parse_config(text: &str, errors: &mut ValidationErrors) -> Option<Config> {
    let options = serde_saphyr::options! { with_snippet: false, non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString };
    let mut documents = match serde_saphyr::from_multiple_with_options::<Value>(text, options) {
        Ok(documents) => documents,
        Err(error) => {
            let line = error
                .location()
                .and_then(|location| location.line().try_into().ok());
            errors.add_on_line(
                line.unwrap_or(1),
                error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            );
            return None;
        }
    };
    documents.retain(|document| !document.is_null());
    let [document] = &mut documents[..] else {
        errors.add(
            "",
            format!(
                "it has {} YAML documents; write one, with nodes and targets",
                documents.len()
            ),
        );
        return None;
    };
    let is_valid = validate_value(document, &generate_schema(), "", errors);
    errors.check(
        "",
        serde_json::from_value(is_valid.then(|| document.take())?).map_err(Into::into),
    )
}

/// Removes the invalid parts of `value`, and returns false if the whole value is invalid.
fn validate_value(value: &mut Value, schema: &Value, field: &str, errors: &mut ValidationErrors) -> bool {
    let kind = schema["type"]
        .as_str()
        .unwrap_or_else(|| json_str(&schema["type"][0]));
    // Scalars are coerced, because YAML parses `1.10` as a number and users often quote numbers.
    match (kind, &*value) {
        ("string", Value::Number(_) | Value::Bool(_)) => {
            *value = errors
                .raw_scalar(field)
                .map_or_else(|| value.to_string(), String::from)
                .into();
        }
        ("integer" | "boolean", Value::String(text)) => {
            *value = serde_json::from_str(text).unwrap_or_else(|_| value.take());
        }
        _ => {}
    }
    let message = match (kind, &mut *value) {
        ("object", Value::Object(_)) => return validate_fields(value, schema, field, errors),
        ("array", Value::Array(elements)) => {
            for (index, item) in elements.iter_mut().enumerate() {
                validate_or_reset(item, &schema["items"], &child_path(field, index), errors);
            }
            return true;
        }
        ("string", Value::String(choice)) => {
            let known = Vec::from_iter(json_array(&schema["enum"]).iter().filter_map(Value::as_str));
            (!known.is_empty() && !known.contains(&choice.as_str())).then(|| {
                format!(
                    "{choice:?} is not a valid value; {}",
                    suggest_alternative(choice, known)
                )
            })
        }
        ("integer", _) => {
            let minimum = schema["minimum"].as_u64().unwrap_or(0);
            let maximum = schema["maximum"]
                .as_u64()
                .unwrap_or(i32::MAX.unsigned_abs().into());
            let is_in_range = value
                .as_u64()
                .is_some_and(|number| (minimum..=maximum).contains(&number));
            (!is_in_range).then(|| format!("write an integer from {minimum} to {maximum}"))
        }
        ("boolean", Value::Bool(_)) => None,
        ("boolean", _) => Some("write true or false".into()),
        ("array", _) => Some("write a list, such as [a, b]".into()),
        ("object", _) => Some("write a mapping, such as `key: value`".into()),
        _ => Some("write a string, quoted if it contains `: `".into()),
    };
    let constant = schema.get("const").filter(|constant| *constant != value);
    let message = message
        .or(constant.map(|constant| format!("only {constant} is supported; write that, or omit the field")));
    message.map(|message| errors.add(field, message)).is_none()
}

/// Replaces an invalid value with an empty one, which preserves the indexes of later items and the IDs of
/// nodes.
fn validate_or_reset(value: &mut Value, schema: &Value, field: &str, errors: &mut ValidationErrors) {
    if !validate_value(value, schema, field, errors) {
        *value = match json_str(&schema["type"]) {
            "object" => serde_json::Map::new().into(),
            "array" => Value::Array(vec![]),
            "integer" => 0.into(),
            _ => schema["enum"].get(0).cloned().unwrap_or("".into()),
        };
    }
}

fn validate_fields(value: &mut Value, schema: &Value, field: &str, errors: &mut ValidationErrors) -> bool {
    let Some(fields) = value.as_object_mut() else {
        return false;
    };
    let Some(known) = schema["properties"].as_object() else {
        for (key, value) in fields {
            validate_or_reset(
                value,
                &schema["additionalProperties"],
                &child_path(field, key),
                errors,
            );
        }
        return true;
    };
    for key in json_array(&schema["required"]).iter().map(json_str) {
        let is_set = fields
            .get(key)
            .is_some_and(|value| !value.is_null() && value != "");
        errors.require(is_set, &child_path(field, key), "it is required; add it");
    }
    fields.retain(|key, value| match known.get(key) {
        Some(schema) => {
            !value.is_null() && validate_value(value, schema, &child_path(field, key), errors) && value != ""
        }
        // Top-level `x-` keys hold YAML anchors, as in a Compose file.
        None if field.is_empty() && key.starts_with("x-") => false,
        None => {
            errors.add(
                &child_path(field, key),
                format!(
                    "unknown key; {}",
                    suggest_alternative(key, known.keys().map(String::as_str))
                ),
            );
            false
        }
    });
    true
}
