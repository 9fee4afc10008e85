//! Invokes CNI plugins, as the CNI specification requires of a container runtime.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use brood_protocol::Address;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::Namespace;

const PLUGIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Cni {
    pub config_directory: PathBuf,
    pub plugin_directories: Vec<PathBuf>,
    /// Each attachment is recorded here before ADD runs, so that a crash does not leak an address.
    pub state_directory: PathBuf,
}

/// Identifies the pod to CNI plugins, some of which look it up to apply policies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// A CNI attachment. It is persisted, and a later release must be able to detach it.
#[derive(Serialize, Deserialize)]
pub struct Attachment {
    namespace: PathBuf,
    /// The configuration at ADD time, because the file may change before DEL.
    config: Value,
    arguments: String,
    result: Option<Value>,
}

impl Attachment {
    pub fn address(&self) -> Result<Address> {
        let addresses = self
            .result
            .iter()
            .flat_map(|result| result["ips"].as_array())
            .flatten();
        let mut addresses = addresses.filter_map(|ip| {
            let (ip, prefix) = ip["address"].as_str()?.split_once('/')?;
            Some(Address::with_host_subnet(ip.parse().ok()?, prefix.parse().ok()?))
        });
        addresses
            .next()
            .context("the CNI network gave the pod no IPv4 address, which a VM needs")
    }

    fn list_plugins(&self) -> Vec<Value> {
        let mut plugins = self.config["plugins"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![self.config.clone()]);
        for plugin in plugins.iter_mut().filter_map(Value::as_object_mut) {
            plugin.extend(["name", "cniVersion"].map(|key| (key.to_owned(), self.config[key].clone())));
        }
        plugins
    }

    fn id(&self) -> &std::ffi::OsStr {
        self.namespace.file_name().unwrap_or_default()
    }
}

impl Cni {
    /// Attaches `namespace` to the named network, or to the first one. `requested_address` is only a
    /// preference.
    pub async fn attach(
        &self,
        namespace: &Namespace,
        network: Option<&str>,
        pod: &PodRef,
        requested_address: Option<Ipv4Addr>,
    ) -> Result<Attachment> {
        let PodRef {
            namespace: pod_namespace,
            name,
            uid,
        } = pod;
        let arguments = format!(
            "IgnoreUnknown=1;K8S_POD_NAMESPACE={pod_namespace};K8S_POD_NAME={name};K8S_POD_UID={uid}"
        );
        let config = self.load_config(network)?;
        let mut attachment = Attachment {
            namespace: namespace.path().into(),
            config,
            arguments,
            result: None,
        };
        attachment
            .list_plugins()
            .iter()
            .try_for_each(|plugin| self.find_plugin(plugin).map(drop))?;
        fs_err::write(self.get_state_path(&attachment), serde_json::to_vec(&attachment)?)?;
        let added = async {
            if let Some(address) = requested_address {
                if self
                    .run_add(&mut attachment, &format!(";IP={address}"))
                    .await
                    .is_ok()
                {
                    return Ok(());
                }
                self.run_delete(&attachment).await?;
            }
            self.run_add(&mut attachment, "").await
        };
        if let Err(error) = added.await {
            if let Err(detach_error) = self.detach(&attachment).await {
                tracing::warn!("failed to clean up after a CNI ADD error: {detach_error:#}");
            }
            return Err(error);
        }
        Ok(attachment)
    }

    pub async fn detach(&self, attachment: &Attachment) -> Result<()> {
        self.run_delete(attachment).await?;
        Ok(fs_err::remove_file(self.get_state_path(attachment))?)
    }

    /// Detaches everything that an earlier process left attached. A failed detach is retried at the next
    /// start.
    pub async fn detach_all(&self) -> Result<()> {
        for entry in fs_err::read_dir(&self.state_directory)? {
            let path = entry?.path();
            match serde_json::from_slice(&fs_err::read(&path)?) {
                Ok(attachment) => {
                    if let Err(error) = self.detach(&attachment).await {
                        tracing::warn!("undoing {}: {error:#}", path.display());
                    }
                }
                // A crash truncated the file, so no plugin ran.
                Err(_) => fs_err::remove_file(path)?,
            }
        }
        Ok(())
    }

    fn get_state_path(&self, attachment: &Attachment) -> PathBuf {
        self.state_directory.join(attachment.id())
    }

    fn load_config(&self, network: Option<&str>) -> Result<Value> {
        let entries = fs_err::read_dir(&self.config_directory)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<Result<Vec<_>>>()?;
        paths.retain(|path| {
            path.extension().is_some_and(|extension| {
                extension == "conflist" || extension == "conf" || extension == "json"
            })
        });
        paths.sort();
        let mut names = Vec::new();
        for path in paths {
            let text = fs_err::read_to_string(&path)?;
            let config: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .with_context(|| format!("{} is not valid JSON", path.display()))?;
            if network.is_none_or(|name| config["name"] == name) {
                return Ok(config);
            }
            names.push(config["name"].to_string());
        }
        let directory = self.config_directory.display();
        match network {
            Some(name) => bail!(
                "{directory} has no CNI network {name:?}; it has [{}]",
                names.join(", ")
            ),
            None => bail!("{directory} has no CNI configuration; install a network plugin on this node"),
        }
    }

    async fn run_add(&self, attachment: &mut Attachment, extra_arguments: &str) -> Result<()> {
        attachment.result = None;
        for plugin in attachment.list_plugins() {
            let response = self
                .invoke_plugin("ADD", plugin, attachment, extra_arguments)
                .await?;
            attachment.result =
                Some(serde_json::from_slice(&response).context("the CNI plugin's result is not valid JSON")?);
        }
        attachment.address().map(drop)
    }

    async fn run_delete(&self, attachment: &Attachment) -> Result<()> {
        for plugin in attachment.list_plugins().into_iter().rev() {
            self.invoke_plugin("DEL", plugin, attachment, "").await?;
        }
        Ok(())
    }

    fn find_plugin(&self, plugin: &Value) -> Result<(String, PathBuf)> {
        let kind = plugin["type"]
            .as_str()
            .context("a plugin in the CNI configuration has no type")?;
        let program = self
            .plugin_directories
            .iter()
            .map(|directory| directory.join(kind))
            .find(|path| path.is_file());
        Ok((
            kind.into(),
            program.with_context(|| {
                format!("the CNI plugin {kind:?} is not in {:?}", self.plugin_directories)
            })?,
        ))
    }

    async fn invoke_plugin(
        &self,
        cni_command: &str,
        mut plugin: Value,
        attachment: &Attachment,
        extra_arguments: &str,
    ) -> Result<Vec<u8>> {
        let (kind, program) = self.find_plugin(&plugin)?;
        if let Some(result) = &attachment.result {
            plugin["prevResult"] = json!(result);
        }
        // An empty path tells a plugin that the namespace no longer exists.
        let namespace = Some(attachment.namespace.as_path())
            .filter(|path| path.exists())
            .unwrap_or(Path::new(""));
        let mut child = Command::new(program)
            .envs([("CNI_COMMAND", cni_command), ("CNI_IFNAME", "eth0")])
            .env("CNI_CONTAINERID", attachment.id())
            .env("CNI_NETNS", namespace)
            .env("CNI_ARGS", format!("{}{extra_arguments}", attachment.arguments))
            .env("CNI_PATH", std::env::join_paths(&self.plugin_directories)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("starting the CNI plugin {kind}"))?;
        let run = async {
            if let Some(mut stdin) = child.stdin.take() {
                stdin.write_all(plugin.to_string().as_bytes()).await?;
            }
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(PLUGIN_TIMEOUT, run).await;
        let output =
            output.with_context(|| format!("the CNI plugin {kind} timed out after {PLUGIN_TIMEOUT:?}"))??;
        ensure!(output.status.success(), "the CNI plugin {kind} failed: {}", {
            let response: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            response["msg"].as_str().map_or_else(
                || String::from_utf8_lossy(&output.stderr).trim().to_owned(),
                str::to_owned,
            )
        });
        Ok(output.stdout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_is_selected_by_name_or_by_file_order() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
        let cni = Cni {
            config_directory: directory.path().into(),
            plugin_directories: vec![],
            state_directory: "".into(),
        };
        assert!(
            cni.load_config(None)
                .unwrap_err()
                .to_string()
                .contains("install a network plugin")
        );

        write("05-notes.txt", "not a network");
        write("10-a.conflist", "\u{feff}{\r\n\"name\": \"first\"}\r\n");
        write("20-b.conf", r#"{"name": "second"}"#);
        assert_eq!(cni.load_config(None).unwrap()["name"], "first");
        assert_eq!(cni.load_config(Some("second")).unwrap()["name"], "second");
        assert!(
            cni.load_config(Some("third"))
                .unwrap_err()
                .to_string()
                .ends_with(r#"it has ["first", "second"]"#)
        );
    }
}
