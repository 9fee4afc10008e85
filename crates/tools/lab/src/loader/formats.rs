//! Format validation for names, paths, URLs and sizes.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use reqwest::Url;
use serde_json::Value;

use crate::{
    config::errors::{ValidationErrors, child_path},
    image,
    proxy::Proxy,
    slugify,
};

fn is_name(text: &str, max_length: usize, punctuation: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= max_length
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || punctuation.contains(c))
}

/// Returns whether `text` is a valid git ref or a relative path that stays inside a repository.
pub(super) fn is_safe_relative_path(text: &str) -> bool {
    let is_valid_segment = |segment: &str| {
        !segment.is_empty()
            && !segment.starts_with(['.', '-'])
            && !segment.ends_with(".lock")
            && segment
                .chars()
                .all(|c| c.is_alphanumeric() || "._-+{}".contains(c))
    };
    !text.contains("..") && text.split('/').all(is_valid_segment)
}

/// Recursively validates each string against the format that its key implies.
pub(super) fn validate_formats(value: &Value, field: &str, key: &str, errors: &mut ValidationErrors) {
    let text = match value {
        Value::Object(_) if key == "buildArgs" => return,
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, value)| validate_formats(value, &child_path(field, key), key, errors));
        }
        Value::Array(elements) => {
            return elements
                .iter()
                .enumerate()
                .for_each(|(index, item)| validate_formats(item, &child_path(field, index), key, errors));
        }
        Value::String(text) if !text.is_empty() && errors.is_present(field) => text,
        _ => return,
    };
    let is_http_url = || Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    let (is_valid, expected_format) = match key {
        "lines" | "serverArgs" | "execStartPre" | "nodeArgs" => (!text.contains('\0'), "text with no NUL"),
        _ if text.contains(char::is_control) => (false, "a single line"),
        "lane" | "profile" => (
            (1..=30).contains(&slugify(text).len()),
            "1 to 30 letters, digits and dashes",
        ),
        "stageRefPrefix" => (
            text.starts_with("refs/")
                && is_safe_relative_path(text)
                && text
                    .split('/')
                    .nth(1)
                    .is_some_and(|top| !["heads", "tags", "upstream", "flushed", "builds"].contains(&top)),
            "a dedicated prefix under refs/, such as refs/snapshots/dev",
        ),
        "branch" => (is_safe_relative_path(text), "a branch name, such as main"),
        "path"
        | "catalogPath"
        | "catalogPathTemplate"
        | "applicationFile"
        | "images"
        | "manifests"
        | "filename" => (
            is_safe_relative_path(text.trim_end_matches('/')),
            "a path inside the repository, such as deploy/dev",
        ),
        "route" => (
            !text.starts_with('-') && !text.contains(' '),
            "local, or an SSH destination such as root@lab",
        ),
        "endpoint" => (
            !text.contains('/')
                && image::parse(&format!("{text}/x")).is_ok_and(|parsed| parsed.registry() == text),
            "HOST:PORT, with no http://",
        ),
        "listenHost" => (text.parse::<std::net::IpAddr>().is_ok(), "an IP address"),
        "storage" | "cachePvcStorage" => (
            brood_api::quantity::parse_units(&Quantity(text.clone())).is_ok(),
            "a size, such as 10Gi",
        ),
        "image" | "canonicalImage" | "output" | "pullImage" | "target" | "preloadImages"
        | "publicBaseImages" => (image::parse(text).is_ok(), "an image, as HOST/NAME:TAG"),
        "url" | "manifestUrl" => (
            !text.contains("://") || is_http_url(),
            "an http or https URL, or a path",
        ),
        "proxyUrl" => (
            Proxy::new(text, &[]).is_ok(),
            "an HTTP proxy, as http://HOST:PORT",
        ),
        _ if key.ends_with("Url") || key.ends_with("Urls") => (is_http_url(), "an http or https URL"),
        _ if key == "dir" || key.ends_with("Path") => {
            (text.starts_with('/') && !text.ends_with('/'), "an absolute path")
        }
        _ if key.ends_with("SecretKey") => (
            is_name(&text.to_lowercase(), 253, "-._"),
            "letters, digits, dots, dashes and underscores",
        ),
        _ if key.ends_with("Prefix") => (
            is_name(text.trim_end_matches('-'), 50, "-"),
            "up to 50 lowercase letters, digits and dashes",
        ),
        _ if key.ends_with("amespace")
            || key.starts_with("service") && key.ends_with("Name") && key != "serviceAccountName" =>
        {
            (
                is_name(text, 63, "-"),
                "up to 63 lowercase letters, digits and dashes",
            )
        }
        _ if key.ends_with("Name") => (
            is_name(text, 253, "-._:"),
            "lowercase letters, digits, dashes and dots",
        ),
        _ => return,
    };
    errors.require(is_valid, field, format!("write {expected_format}"));
}
