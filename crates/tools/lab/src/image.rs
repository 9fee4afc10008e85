//! Parsing and classification of image references.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
pub use oci_client::Reference;

/// Parses a reference, defaulting to Docker Hub and the `latest` tag.
pub fn parse(image: &str) -> Result<Reference> {
    image
        .parse()
        .map_err(|_| anyhow!("{image:?} is not an image reference; write it as HOST/NAME:TAG"))
}

/// Returns the fully qualified reference. The tag is dropped if there is a digest, because some builders
/// reject both together.
pub fn to_pull_reference(image: &str) -> Result<String> {
    let parsed = parse(image)?;
    Ok(match parsed.digest() {
        Some(digest) => format!("{}/{}@{digest}", parsed.registry(), parsed.repository()),
        None => parsed.whole(),
    })
}

pub fn is_in_registry(image: &str, registry: &str) -> bool {
    image.split_once('/').is_some_and(|(host, _)| host == registry)
}

/// Returns the host part of `HOST[:PORT]`.
pub fn parse_host(address: &str) -> &str {
    let host = address
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(address, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

pub fn is_loopback(address: &str) -> bool {
    let host = parse_host(address);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Returns whether `address` is reachable only from one machine or a private network.
pub fn is_private(address: &str) -> bool {
    let host = parse_host(address);
    match host.parse() {
        Ok(IpAddr::V4(ip)) => {
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_unspecified()
        }
        Ok(IpAddr::V6(ip)) => ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local(),
        Err(_) => host.rsplit_once('.').is_none_or(|(_, top_level_domain)| {
            [
                "local",
                "localhost",
                "localdomain",
                "internal",
                "lan",
                "svc",
                "arpa",
            ]
            .contains(&top_level_domain)
        }),
    }
}
