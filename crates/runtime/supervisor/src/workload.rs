//! Builds the identity, command, environment and files that are sent to a guest.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use brood_protocol::{Address, File, Identity, Process};
use brood_registry::RunConfig;
use brood_supervisor_api::{POD_ADDRESS_PLACEHOLDER, VmSpec};
use uuid::Uuid;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Merges the pod's command with the image's, following the Kubernetes rules.
pub fn build_process(spec: &VmSpec, image: &RunConfig, address: Option<Ipv4Addr>) -> Process {
    let expand_address = |text: &String| {
        text.replace(
            POD_ADDRESS_PLACEHOLDER,
            &address.map(|address| address.to_string()).unwrap_or_default(),
        )
    };
    let workload = &spec.workload;
    let argv = match &workload.command {
        Some(command) => [Some(command), workload.args.as_ref()],
        None => [
            image.entrypoint.as_ref(),
            workload.args.as_ref().or(image.cmd.as_ref()),
        ],
    };
    let default_env = [("PATH", DEFAULT_PATH), ("HOSTNAME", &spec.hostname)];
    let from_image = image
        .env
        .iter()
        .flatten()
        .filter_map(|entry| entry.split_once('='));
    let env = default_env
        .into_iter()
        .chain(from_image)
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let override_or_default = |pod: &Option<String>, image: &Option<String>| {
        pod.clone().or(image.clone()).filter(|text| !text.is_empty())
    };
    Process {
        argv: argv.into_iter().flatten().flatten().map(expand_address).collect(),
        env: env
            .chain(
                workload
                    .env
                    .iter()
                    .map(|(name, value)| (name.clone(), expand_address(value))),
            )
            .collect(),
        working_dir: override_or_default(&workload.working_dir, &image.working_dir),
        user: override_or_default(&workload.user, &image.user),
        privileges: workload.privileges.clone(),
        stdin: workload.stdin,
        tty: workload.tty,
    }
}

pub fn render_hosts(
    VmSpec {
        hostname,
        extra_hosts,
        ..
    }: &VmSpec,
    bridge_address: Option<Address>,
) -> String {
    let ip = bridge_address.unwrap_or(Address::FIXED).ip;
    format!(
        "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{ip}\t{hostname}\n{extra_hosts}"
    )
}

pub fn build_identity(spec: &VmSpec, machine_id: &str, bridge_address: Option<Address>) -> Identity {
    Identity {
        hostname: spec.hostname.clone(),
        hosts: render_hosts(spec, bridge_address),
        machine_id: machine_id.to_owned(),
        boot_id: Uuid::new_v4().to_string(),
    }
}

pub fn get_volume_files<'a>(spec: &'a VmSpec, volume: &str) -> Result<&'a [File]> {
    spec.find_volume_files(volume)
        .with_context(|| format!("the pod has no file volume named {volume}"))
}
