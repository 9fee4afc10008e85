//! YAML parsing and serialization.

use anyhow::{Result, anyhow};
use serde_json::Value;

/// Parses the non-empty documents. Errors never quote the text, which may contain secrets.
pub fn parse_documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: 5_000_000, max_events: 10_000_000, max_documents: 20_000, max_depth: 128 },
        // Kubernetes parses `defaultMode: 0644` as octal.
        legacy_octal_numbers: true,
        strict_booleans: true,
        with_snippet: false,
    };
    let parsed: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?;
    Ok(parsed
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}

pub fn parse_single(text: &str) -> Result<Value> {
    let [document] = parse_documents(text)?.try_into().map_err(|documents: Vec<_>| {
        anyhow!("it has {} YAML documents, and should have one", documents.len())
    })?;
    Ok(document)
}

pub fn to_string(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}
