//! Manages the node's CNI configuration files and IPAM leases.

use std::{
    io::{ErrorKind, Write},
    net::Ipv4Addr,
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fs_err as fs;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::{Value, json};
use tokio::io::{Interest, unix::AsyncFd};

use super::Agent;
use crate::api::{Config, Network, NodeNetworkConfig, PINNED_CONFIG_FILE};

pub struct ConfigFile {
    pub path: PathBuf,
    pub summary: Config,
    content: Value,
}

pub struct ConfigWatcher(AsyncFd<OwnedFd>);

impl ConfigWatcher {
    pub async fn next(&self) -> Result<()> {
        let read = |events: &OwnedFd| Ok(rustix::io::read(events, &mut [0_u8; 4096])?);
        Ok(self.0.async_io(Interest::READABLE, read).await.map(drop)?)
    }
}

/// Returns the sorted entries of `directory`, or an empty list if it does not exist.
pub fn list_directory(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    let listing = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing?,
    };
    let named = listing
        .map(|entry| entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())));
    let mut all = named.collect::<Result<Vec<_>, _>>()?;
    all.sort();
    Ok(all)
}

impl Agent {
    pub(super) fn host_path(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(super) fn watch_configs(&self) -> Result<ConfigWatcher> {
        let directory = self.host_path(&self.conf_dir);
        fs::create_dir_all(&directory)?;
        let events =
            inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).context("starting inotify")?;
        inotify::add_watch(
            &events,
            &directory,
            WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE,
        )
        .with_context(|| format!("watching {}", directory.display()))?;
        // SAFETY: an `OwnedFd` keeps its descriptor open and unchanged until it is dropped.
        Ok(ConfigWatcher(unsafe { AsyncFd::register(events) }?))
    }

    pub(super) fn list_plugins(&self) -> Result<Vec<String>> {
        let listings = self
            .bin_dirs
            .iter()
            .map(|directory| list_directory(&self.host_path(directory)));
        Ok(listings
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .map(|(name, _)| name)
            .collect())
    }

    /// Returns the configurations in the order in which container runtimes select them.
    pub(super) fn read_configs(&self) -> Result<Vec<ConfigFile>> {
        let mut all = list_directory(&self.host_path(&self.conf_dir))?;
        all.retain(|(_, path)| {
            path.extension()
                .is_some_and(|end| end == "conflist" || end == "conf" || end == "json")
        });
        let read = |(name, path): (String, PathBuf)| {
            let content = serde_json::from_str(fs::read_to_string(&path)?.trim_start_matches('\u{feff}'))
                .with_context(|| format!("{name} is not valid JSON"))?;
            Ok(ConfigFile {
                summary: Config::summarize(&name, &content),
                path,
                content,
            })
        };
        all.into_iter().map(read).collect()
    }

    /// Returns the directory in which the host-local plugin stores this network's leases.
    pub(super) fn lease_directory(&self, file: &ConfigFile) -> Option<PathBuf> {
        let first = Config::plugin_chain(&file.content).first()?;
        let directory = first["ipam"]["dataDir"]
            .as_str()
            .filter(|path| !path.is_empty())
            .map_or(&*self.ipam_dir, Path::new);
        // A name that is not a single path component would resolve to the directory itself or to a path
        // outside it.
        let name = Path::new(&file.summary.name)
            .file_name()
            .filter(|name| **name == *file.summary.name)?;
        Some(self.host_path(directory).join(name))
    }

    pub(super) fn write_config(
        &self,
        NodeNetworkConfig { network, subnet, .. }: &NodeNetworkConfig,
    ) -> Result<()> {
        let Some(template) = &network.template else {
            return Ok(());
        };
        let subnet = subnet
            .with_context(|| format!("the range of {} has no free subnet for this node", network.name))?;
        let text = template.render(&subnet.to_string(), &self.ipam_dir.to_string_lossy());
        self.write_atomically(&format!("10-brood-{}.conflist", network.name), &text)
    }

    /// Copies the network's configuration to the pinned file, which persists even if the DaemonSet's pod
    /// removes the original.
    pub(super) fn pin_config(&self, network: &Network, in_use: Option<&[Ipv4Addr]>) -> Result<()> {
        let configs = self.read_configs()?;
        let config = configs
            .iter()
            .filter(|file| network.matcher.matches(&file.summary))
            .min_by_key(|file| file.summary.file == PINNED_CONFIG_FILE);
        let config =
            config.with_context(|| format!("the node has no CNI configuration of {}", network.name))?;
        // A runtime tears down a pod with the configuration that is current at that time, so a switch leaks
        // leases. No pod can allocate a lease from this network until its file sorts first.
        if let Some((in_use, leases)) = in_use
            .zip(self.lease_directory(config))
            .filter(|_| !network.matcher.matches(&configs[0].summary))
        {
            let is_leaked = |name: &str| name.parse().is_ok_and(|address| !in_use.contains(&address));
            list_directory(&leases)?
                .iter()
                .filter(|(name, _)| is_leaked(name))
                .try_for_each(|(_, path)| fs::remove_file(path))?;
        }
        let list = match &config.content {
            list if list["plugins"].is_array() => list.clone(),
            single => {
                json!({ "cniVersion": single["cniVersion"], "name": single["name"], "plugins": [single] })
            }
        };
        self.write_atomically(PINNED_CONFIG_FILE, &format!("{list:#}\n"))
    }

    /// Removes the pinned file unless pods would then get another network. Afterwards, any file that sorts
    /// first is treated as the user's choice.
    pub(super) fn unpin_config(&self, network: &Network) -> Result<()> {
        let configs = self.read_configs()?;
        let (pin, others): (Vec<_>, Vec<_>) = configs
            .iter()
            .partition(|file| file.summary.file == PINNED_CONFIG_FILE);
        match others.first() {
            Some(first) if network.matcher.matches(&first.summary) => {
                Ok(pin.iter().try_for_each(|pin| fs::remove_file(&pin.path))?)
            }
            Some(_) if !pin.is_empty() => self.pin_config(network, None),
            _ => Ok(()),
        }
    }

    /// Renames a temporary file within the directory, because containerd 1.6 misses a rename from another
    /// directory.
    fn write_atomically(&self, name: &str, text: &str) -> Result<()> {
        let directory = self.host_path(&self.conf_dir);
        if fs::read(directory.join(name)).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        // The name is fixed, so the next write replaces any file that a crash left behind.
        let temp_path = directory.join(".brood-draft");
        let mut file = fs::File::create(&temp_path)?;
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        tracing::info!("writing {name}");
        Ok(fs::rename(temp_path, directory.join(name))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ConfigMatcher;

    #[test]
    fn pin_selects_the_network_and_switching_back_frees_leaked_leases() {
        let root = tempfile::tempdir().unwrap();
        let agent = Agent {
            node: String::new(),
            root: root.path().into(),
            conf_dir: "/net.d".into(),
            bin_dirs: Vec::new(),
            ipam_dir: "/ipam".into(),
            probe_image: String::new(),
        };
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        let names = |directory| {
            Vec::from_iter(
                list_directory(&root.path().join(directory))
                    .unwrap()
                    .into_iter()
                    .map(|entry| entry.0),
            )
        };
        let network = |plugin: &str| Network {
            matcher: ConfigMatcher {
                plugin: plugin.into(),
                network: None,
            },
            ..Network::default()
        };
        let first = || agent.read_configs().unwrap().remove(0).summary.plugins.remove(0);
        write(
            "net.d/10-old.conf",
            "\u{feff}{\r\n\"name\": \"old\", \"type\": \"bridge\"}",
        );
        ["ipam/old/10.0.0.2", "ipam/old/10.0.0.3", "ipam/old/lock"]
            .iter()
            .for_each(|lease| write(lease, ""));

        agent.pin_config(&network("bridge"), Some(&[])).unwrap();
        write(
            "net.d/05-new.conflist",
            r#"{"name": "new", "plugins": [{"type": "ptp"}]}"#,
        );
        assert_eq!((first(), names("ipam/old").len()), ("bridge".into(), 3));
        agent.pin_config(&network("ptp"), Some(&[])).unwrap();
        assert_eq!(first(), "ptp");
        assert!(agent.pin_config(&network("absent"), None).is_err());

        agent
            .pin_config(&network("bridge"), Some(&[Ipv4Addr::new(10, 0, 0, 3)]))
            .unwrap();
        assert_eq!(names("ipam/old"), ["10.0.0.3", "lock"]);
        agent.unpin_config(&network("bridge")).unwrap();
        assert_eq!(first(), "bridge");
        fs::remove_file(root.path().join("net.d/05-new.conflist")).unwrap();
        agent.unpin_config(&network("bridge")).unwrap();
        assert_eq!(names("net.d"), ["10-old.conf"]);
        write("net.d/00-multus.conf", r#"{"name": "multus", "type": "multus"}"#);
        agent.unpin_config(&network("bridge")).unwrap();
        assert_eq!(first(), "multus");
    }
}
