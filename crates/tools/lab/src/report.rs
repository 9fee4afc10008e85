//! The findings and changes that an action reports.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Ok,
    Create,
    Update,
    Prune,
    Created,
    Updated,
    Pruned,
    /// The resource was removed from the configuration, but is retained because it may hold data.
    Kept,
    Running,
    NotReady,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub subject: String,
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub diff: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    /// Machine-readable results for JSON output.
    #[serde(flatten)]
    pub data: Map<String, Value>,
}

impl State {
    /// Returns the state of a resource that differs from its desired state.
    pub(crate) fn for_change(exists: bool, mode: Mode) -> Self {
        match (exists, mode) {
            (false, Mode::Apply) => Self::Created,
            (true, Mode::Apply) => Self::Updated,
            (false, _) => Self::Create,
            (true, _) => Self::Update,
        }
    }

    /// Returns the state of a resource that must be removed.
    pub(crate) fn for_removal(mode: Mode) -> Self {
        if mode == Mode::Apply {
            Self::Pruned
        } else {
            Self::Prune
        }
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Prune)
    }

    pub fn is_unhealthy(self) -> bool {
        matches!(self, Self::Running | Self::NotReady | Self::Failed)
    }
}

impl Finding {
    pub(crate) fn new(subject: impl Into<String>, state: State, detail: impl AsRef<str>) -> Self {
        Self {
            subject: subject.into(),
            state,
            detail: redact_url_credentials(detail.as_ref()),
            diff: String::new(),
        }
    }

    pub(crate) fn with_diff(self, before: &str, after: &str) -> Self {
        let diff = similar::TextDiff::from_lines(before, after)
            .unified_diff()
            .missing_newline_hint(false)
            .to_string();
        Self {
            diff: redact_url_credentials(&diff),
            ..self
        }
    }
}

impl Report {
    pub fn is_healthy(&self) -> bool {
        !self
            .findings
            .iter()
            .any(|finding| finding.state.is_pending() || finding.state.is_unhealthy())
    }

    pub(crate) fn single(subject: impl Into<String>, state: State, detail: impl AsRef<str>) -> Self {
        Self::from(vec![Finding::new(subject, state, detail)])
    }

    pub(crate) fn from_log(log: &str) -> Self {
        Self {
            log: log.lines().map(redact_url_credentials).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, subject: impl Into<String>, state: State, detail: impl AsRef<str>) {
        self.findings.push(Finding::new(subject, state, detail));
    }

    pub(crate) fn with_data(mut self, key: &str, value: impl Serialize) -> Self {
        self.data.insert(key.into(), serde_json::json!(value));
        self
    }
}

impl From<Vec<Finding>> for Report {
    fn from(findings: Vec<Finding>) -> Self {
        Self {
            findings,
            ..Self::default()
        }
    }
}

/// Redacts the credentials in each URL in `text`. Except in SSH URLs, a username without a password is
/// redacted too, because it may be a token.
pub(crate) fn redact_url_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut redacted = String::from(parts.next().unwrap_or_default());
    for rest in parts {
        let end = rest
            .find(|c: char| c == '/' || c.is_whitespace())
            .unwrap_or(rest.len());
        let is_secret = |at_index: &usize| !redacted.ends_with("ssh") || rest[..*at_index].contains(':');
        redacted += &match rest[..end].rfind('@').filter(is_secret) {
            Some(at_index) => format!("://***{}", &rest[at_index..]),
            None => format!("://{rest}"),
        };
    }
    redacted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_credentials_are_redacted() {
        assert_eq!(
            redact_url_credentials(
                "a=http://ali:s@me@proxy:1/x@y ssh://git@host/r http://h:1 me@x http://token@h"
            ),
            "a=http://***@proxy:1/x@y ssh://git@host/r http://h:1 me@x http://***@h"
        );
    }
}
