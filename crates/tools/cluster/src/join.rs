//! Joins this host to a cluster as a VM node, with the supervisor and the node as systemd services.

use std::{
    net::{IpAddr, ToSocketAddrs, UdpSocket},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use brood_registry::digest;
use fs_err as fs;
use kube::config::Kubeconfig;
use serde::{Deserialize, Serialize};

use crate::{
    Home, Progress,
    dir::{PRIVATE_MODE, PUBLIC_MODE, create_dir_with_mode, write_file_atomically},
    home::HOME_VARIABLE,
    host, setup,
    unit::{self, BINARY, Service},
};

pub const CNI_CONF_DIR: &str = "/etc/cni/net.d";
const FORMAT_VERSION: u32 = 1;
const CONFIG_DIR: &str = "/etc/brood";
const TOKEN_FILE: &str = "/etc/brood/bootstrap.kubeconfig";
const JOIN_CONFIG_FILE: &str = "/etc/brood/join.json";
const API_TIMEOUT: Duration = Duration::from_secs(20);

pub struct JoinOptions {
    /// A kubeconfig with a bootstrap token. It defaults to the one from the previous join.
    pub token: Option<String>,
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    /// Extra `--flag=value` options for each service. Each one overrides the same flag from the previous
    /// join.
    pub node_args: Vec<String>,
    pub supervisor_args: Vec<String>,
    /// Returns whether a supervisor's data directory contains VMs.
    pub has_vms: fn(&Path) -> bool,
}

/// The persisted options of previous joins, so that an upgrade need not repeat them.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct JoinConfig {
    format: u32,
    home: PathBuf,
    name: Option<String>,
    address: Option<IpAddr>,
    node: Vec<String>,
    supervisor: Vec<String>,
}

impl JoinConfig {
    fn read() -> Result<Self> {
        if !Path::new(JOIN_CONFIG_FILE).exists() {
            return Ok(Self::default());
        }
        let config: Self = serde_json::from_slice(&fs::read(JOIN_CONFIG_FILE)?)
            .with_context(|| format!("{JOIN_CONFIG_FILE} is corrupt; repair or delete it"))?;
        ensure!(
            config.format <= FORMAT_VERSION,
            "{JOIN_CONFIG_FILE} was written by a newer release; join with that release"
        );
        Ok(config)
    }

    fn get_supervisor_flag(&self, flag: &str) -> Option<PathBuf> {
        self.supervisor
            .iter()
            .find_map(|arg| arg.strip_prefix(flag)?.strip_prefix('='))
            .map(Into::into)
    }

    fn data_dir(&self) -> PathBuf {
        self.get_supervisor_flag("--data-dir")
            .unwrap_or(Home(self.home.clone()).default_node_dir())
    }

    /// Rejects options that would orphan existing VMs or leave new VMs without a CNI network.
    fn validate(&self, previous: &Self, has_vms: fn(&Path) -> bool) -> Result<()> {
        if let Some(name) = previous.name.as_ref().filter(|_| has_vms(&previous.data_dir())) {
            ensure!(
                (&self.name, self.data_dir()) == (&previous.name, previous.data_dir()),
                "{name} has VMs in {}, which a different node name or data directory would orphan; run `kubectl drain {name}` first",
                previous.data_dir().display()
            );
        }
        let cni_conf_dir = self
            .get_supervisor_flag("--cni-conf-dir")
            .unwrap_or(CNI_CONF_DIR.into());
        ensure!(
            cni_conf_dir
                .read_dir()
                .is_ok_and(|mut files| files.next().is_some()),
            "{} has no CNI configuration; add one, or pass the kubelet's directory as --cni-conf-dir",
            cni_conf_dir.display()
        );
        Ok(())
    }
}

fn merge_flags(old: Vec<String>, new: Vec<String>) -> Vec<String> {
    let flag = |arg: &String| arg.split('=').next().unwrap_or_default().to_owned();
    let mut merged = Vec::from_iter(
        old.into_iter()
            .filter(|old| !new.iter().any(|new| flag(new) == flag(old))),
    );
    merged.extend(new);
    // Sorting makes the unit file deterministic for a given set of options.
    merged.sort_by_key(flag);
    merged
}

/// Returns the Node's name after it has registered. A service whose inputs are unchanged is not restarted.
pub fn join(options: JoinOptions, progress: Progress) -> Result<String> {
    host::require_root("joining")?;
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "this host does not run systemd; start `brood supervisor run` and `brood node` with another service manager"
    );
    let previous = JoinConfig::read()?;
    let previous_home = previous.name.is_some().then(|| Home(previous.home.clone()));
    let home = &Home::from_env_override()
        .or(previous_home)
        .unwrap_or_else(Home::from_env);
    let name = options
        .name
        .or(previous.name.clone())
        .map_or_else(default_name, Ok)?;
    ensure!(
        is_node_name(&name),
        "{name:?} is not a valid Node name; --name takes at most 63 characters from a-z, 0-9, - and ."
    );
    let previous_token = fs::read_to_string(TOKEN_FILE).ok();
    let token = options
        .token
        .or(previous_token.clone())
        .context("this host has not joined yet; pass the file that `brood node token` printed")?;
    // A reused token is not verified, because it may have expired and a node with certificates does not need
    // it.
    let is_new = previous_token.as_ref() != Some(&token);
    let cluster = host::build_runtime()?.block_on(read_token(&token, is_new))?;
    let join_config = JoinConfig {
        format: FORMAT_VERSION,
        home: home.0.clone(),
        name: Some(name.clone()),
        address: options.address.or(previous.address),
        node: merge_flags(previous.node.clone(), options.node_args),
        supervisor: merge_flags(previous.supervisor.clone(), options.supervisor_args),
    };
    join_config.validate(&previous, options.has_vms)?;
    let address = join_config
        .address
        .map_or_else(|| detect_local_address(&cluster), Ok)?;

    setup::setup_node(home, progress)?;
    let program = fs::read(std::env::current_exe()?)?;
    if !fs::read(BINARY).is_ok_and(|installed| installed == program) {
        progress(&format!("Installing {BINARY}"));
        write_file_atomically(BINARY.as_ref(), &program, PUBLIC_MODE)?;
    }
    create_dir_with_mode(CONFIG_DIR.as_ref(), PRIVATE_MODE)?;
    write_file_atomically(TOKEN_FILE.as_ref(), &token, 0o600)?;
    write_file_atomically(
        JOIN_CONFIG_FILE.as_ref(),
        serde_json::to_vec_pretty(&join_config)?,
        0o600,
    )?;

    let settings =
        unit::render_environment(HOME_VARIABLE, home.0.to_str().context("BROOD_HOME is not UTF-8")?);
    let identity_args = [
        format!("--name={name}"),
        format!("--address={address}"),
        format!("--bootstrap-kubeconfig={TOKEN_FILE}"),
    ];
    let program = digest(&program);
    let node = [&identity_args[..], &join_config.node].concat();
    for (service, args, secret) in [
        (Service::Supervisor, &join_config.supervisor, ""),
        (Service::Node, &node, &token),
    ] {
        let text = service.render_unit("network-online.target", &settings, args);
        write_file_atomically(service.path().as_ref(), &text, 0o644)?;
        start_service(
            service,
            &digest([&program, &text, secret].concat().as_bytes()),
            progress,
        )?;
    }
    Ok(name)
}

/// Starts `service`, or restarts it if `revision`, the hash of its inputs, has changed. The revision is
/// stored last, so that an interrupted join is retried.
fn start_service(service: Service, revision: &str, progress: Progress) -> Result<()> {
    let name = service.name();
    let revision_file = Path::new(CONFIG_DIR).join(format!("{}.revision", service.name()));
    let systemctl = |args: &[&str]| host::run_command(Command::new("systemctl").args(args));
    let is_current =
        fs::read_to_string(&revision_file).is_ok_and(|previous_token| previous_token == revision);
    if !is_current {
        write_file_atomically(&revision_file, "", 0o600)?;
        progress(&format!("Starting {name}"));
    }
    // `systemctl enable` also reloads the unit file.
    systemctl(&["enable", name])?;
    systemctl(&[if is_current { "start" } else { "restart" }, name])
        .with_context(|| format!("{name} failed to start; see `journalctl -u {name}`"))?;
    write_file_atomically(&revision_file, revision, 0o600)
}

async fn read_token(text: &str, should_verify: bool) -> Result<kube::Config> {
    // The parse error is discarded because it could quote the token.
    let file = Kubeconfig::from_yaml(text)
        .ok()
        .context("the token file is not a kubeconfig; create one with `brood node token`")?;
    let cluster = kube::Config::from_custom_kubeconfig(file, &Default::default())
        .await
        .context("reading the token's kubeconfig")?;
    ensure!(
        cluster.auth_info.token.is_some(),
        "the kubeconfig has no token; create one with `brood node token`"
    );
    if should_verify {
        let mut direct = cluster.clone();
        // The service does not inherit this shell's proxy, so the check must not use it.
        direct.proxy_url = None;
        let client = kube::Client::try_from(direct)?;
        let unreachable_message = || {
            format!(
                "cannot reach {}; run `brood node token` with a --server that this host can reach",
                cluster.cluster_url
            )
        };
        match tokio::time::timeout(API_TIMEOUT, client.apiserver_version())
            .await
            .with_context(unreachable_message)?
        {
            Err(kube::Error::Api(status)) if status.code == 401 => {
                anyhow::bail!(
                    "the token is invalid or expired, or the API server does not accept bootstrap tokens; create a new one with `brood node token`"
                )
            }
            response => drop(response.with_context(unreachable_message)?),
        }
    }
    Ok(cluster)
}

/// Returns `HOSTNAME-vms`, because a kubelet may already be registered under the bare hostname.
fn default_name() -> Result<String> {
    let host = nix::unistd::gethostname()?.to_string_lossy().to_lowercase();
    Ok(format!("{}-vms", host.split('.').next().unwrap_or_default()))
}

/// Validates a Node name. It is also used as a label value, which limits it to 63 characters.
fn is_node_name(name: &str) -> bool {
    let is_label = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part
                .bytes()
                .all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 63 && name.split('.').all(is_label)
}

/// Returns the source address for traffic to the API server. Connecting a UDP socket selects a route without
/// sending a packet.
fn detect_local_address(cluster: &kube::Config) -> Result<IpAddr> {
    let find = || {
        let server = (cluster.cluster_url.host()?, 443)
            .to_socket_addrs()
            .ok()?
            .find(|server| server.is_ipv4())?;
        let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
        socket
            .connect(server)
            .and_then(|()| socket.local_addr())
            .ok()
            .map(|local_address| local_address.ip())
            .filter(|local_address| !local_address.is_loopback())
    };
    find().context("cannot detect the address at which the API server reaches this host; pass --address")
}

#[cfg(test)]
mod tests {
    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../e2e/fixtures/golden/join-options.jsonl");
        let decoded: super::JoinConfig = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
