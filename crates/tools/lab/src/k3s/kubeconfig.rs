//! Fetches and saves the admin kubeconfig of the node's k3s.

use std::io::Write;

use anyhow::{Context, Result};
use reqwest::Url;
use serde_json::json;

use crate::{Finding, Lab, Mode, State, config::K3s, host::Script, json_str, slugify, yaml};

impl K3s {
    pub(super) fn kubeconfig_path(&self) -> String {
        let mut args = super::normalize_args(&self.server_args).into_iter();
        let configured = args
            .find(|arg| arg == "--write-kubeconfig" || arg == "-o")
            .and(args.next());
        configured.unwrap_or("/etc/rancher/k3s/k3s.yaml".into())
    }
}

impl Lab {
    pub(crate) async fn fetch_kubeconfig(&self) -> Result<String> {
        let path = self.node.k3s.clone().unwrap_or_default().kubeconfig_path();
        let facts = self
            .host()
            .gather_facts(&Script::new().call(["fact", "kubeconfig", "cat", &path]))
            .await?;
        let kubeconfig = facts.get("kubeconfig").with_context(|| {
            format!(
                "{} has no {path}; run `brood lab k3s install --confirm`, or name a kubeconfig in kubeRoute",
                self.node.route
            )
        });
        kubeconfig.map(String::from)
    }

    /// Saves a kubeconfig for the user's kubectl. It is stored under `~/.kube`, where it cannot be committed
    /// by accident.
    pub(super) async fn save_kubeconfig(&self, original: &str, mode: Mode) -> Result<Finding> {
        let original = yaml::parse_single(original).context("reading the kubeconfig of k3s")?;
        let name = slugify(&self.node.id);
        let mut cluster = original["clusters"][0]["cluster"].clone();
        let mut server =
            Url::parse(json_str(&cluster["server"])).context("the kubeconfig of k3s has no server")?;
        // The server certificate may not include the hostname that the user's ssh configuration uses.
        cluster["tls-server-name"] = server.host_str().into();
        let address = self.host().resolve_hostname().await?;
        let address = if address.contains(':') {
            format!("[{address}]")
        } else {
            address
        };
        server
            .set_host(Some(&address))
            .context("ssh resolved an invalid hostname")?;
        cluster["server"] = server.as_str().trim_end_matches('/').into();
        let content = yaml::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": name, "cluster": cluster }],
            "users": [{ "name": name, "user": original["users"][0]["user"] }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            "current-context": name,
        }));
        let directory = std::env::home_dir()
            .context("there is no home directory")?
            .join(".kube/brood-lab");
        let path = directory.join(format!("{name}.yaml"));
        let state = match std::fs::read_to_string(&path) {
            Ok(existing) if existing == content => State::Ok,
            // A missing local kubeconfig does not indicate drift on the node.
            _ if mode == Mode::Status => {
                return Ok(Finding::new(
                    "the kubeconfig",
                    State::Ok,
                    "`brood lab k3s install --confirm` fetches it",
                ));
            }
            existing => State::for_change(existing.is_ok(), mode),
        };
        if mode == Mode::Apply && state != State::Ok {
            fs_err::create_dir_all(&directory)?;
            let mut file = tempfile::NamedTempFile::new_in(&directory)?;
            file.write_all(content.as_bytes())?;
            file.persist(&path)?;
        }
        Ok(Finding::new("the kubeconfig", state, path.display().to_string()))
    }
}
