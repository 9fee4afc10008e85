//! Registry credentials, as found in an image pull secret.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// The format is `HOST[:PORT][/PATH]`, with an optional URL scheme. `*` matches one DNS label.
    pub server: String,
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.user, self.server)
    }
}

impl Login {
    pub(crate) fn matches_reference(&self, reference: &str) -> bool {
        let server = self
            .server
            .split_once("://")
            .map_or(&*self.server, |(_, remainder)| remainder)
            .trim_end_matches('/');
        let (pattern, prefix) = server.split_once('/').unwrap_or((server, ""));
        let (host, path) = reference.split_once('/').unwrap_or((reference, ""));
        let pattern = if matches!(pattern, "index.docker.io" | "registry-1.docker.io") {
            "docker.io"
        } else {
            pattern
        };
        let [pattern, host] = [pattern, host].map(|name| Vec::from_iter(name.split('.')));
        pattern.len() == host.len()
            && pattern.iter().zip(host).all(|(pattern, label)| *pattern == "*" || *pattern == label)
            // Docker configurations put the API version in the path position.
            && (matches!(prefix, "" | "v1" | "v2") || format!("{path}/").starts_with(&format!("{prefix}/")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn login_matches_only_its_own_server() {
        for (server, reference, expected) in [
            ("https://index.docker.io/v1/", "docker.io/library/debian", true),
            ("*.example.com", "eu.example.com/app", true),
            ("example.com/team", "example.com/team/app", true),
            ("example.com/team", "example.com/teamwork/app", false),
            ("example.com", "example.com:5000/app", false),
            ("example.com", "example.com.test/app", false),
            ("*.example.com", "example.com/app", false),
        ] {
            let login = Login {
                server: server.into(),
                user: String::new(),
                password: String::new(),
            };
            assert_eq!(
                login.matches_reference(reference),
                expected,
                "{server} for {reference}"
            );
        }
    }
}
