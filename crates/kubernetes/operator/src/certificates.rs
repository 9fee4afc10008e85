//! Approves the serving certificates of VM nodes, because Kubernetes never approves those automatically.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use brood_api::client::Api;
use brood_controller_runtime::queue::Key;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Node};
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use x509_parser::{
    certification_request::X509CertificationRequest,
    extensions::{GeneralName, ParsedExtension},
    prelude::FromDer,
};

use crate::cluster::ClusterCache;

const USAGES: [&str; 3] = ["server auth", "digital signature", "key encipherment"];

/// Approves the node's valid requests. Other requests stay pending until an administrator decides or the Node
/// is updated.
pub async fn reconcile(cluster: &ClusterCache, key: &Key) -> Result<()> {
    let Some(node) = cluster.nodes.get(key).pop() else {
        return Ok(());
    };
    for request in cluster.requests_by_node.get(key) {
        if let Err(error) = validate_request(&request, &node) {
            tracing::warn!("not approving {}: {error:#}", request.name_any());
            continue;
        }
        let approval = json!({ "type": "Approved", "status": "True", "reason": "BroodNode", "message": "the request names only the requesting node" });
        let patch = json!({ "metadata": { "resourceVersion": request.resource_version() }, "status": { "conditions": [approval] } });
        let requests = Api::<CertificateSigningRequest>::all(cluster.client.clone());
        cluster
            .requests_by_node
            .wait_for_write(
                &requests
                    .patch_subresource(
                        "approval",
                        &request.name_any(),
                        &Default::default(),
                        &Patch::Merge(patch),
                    )
                    .await?,
            )
            .await;
    }
    Ok(())
}

fn validate_request(request: &CertificateSigningRequest, node: &Node) -> Result<()> {
    let spec = &request.spec;
    ensure!(
        spec.groups.iter().flatten().any(|group| group == "system:nodes"),
        "the requester is not in the group system:nodes"
    );
    ensure!(
        spec.usages
            .iter()
            .flatten()
            .all(|usage| USAGES.contains(&usage.as_str())),
        "the request has a key usage other than server authentication"
    );
    let (_, pem) = x509_parser::pem::parse_x509_pem(&spec.request.0)?;
    let (_, parsed) = X509CertificationRequest::from_der(&pem.contents)?;
    let subject = &parsed.certification_request_info.subject;
    let names = Vec::from_iter(
        subject
            .iter_common_name()
            .chain(subject.iter_organization())
            .map(|name| name.as_str().ok()),
    );
    ensure!(
        names == [spec.username.as_deref(), Some("system:nodes")],
        "the request's subject is not the node"
    );

    let addresses = node
        .status
        .iter()
        .flat_map(|status| status.addresses.iter().flatten());
    let addresses = Vec::from_iter(addresses.filter_map(|address| address.address.parse::<IpAddr>().ok()));
    for extension in parsed
        .requested_extensions()
        .context("the request has no subject alternative names")?
    {
        let ParsedExtension::SubjectAlternativeName(hosts) = extension else {
            ensure!(
                matches!(
                    extension,
                    ParsedExtension::KeyUsage(_) | ParsedExtension::ExtendedKeyUsage(_)
                ),
                "the request has an unsupported extension"
            );
            continue;
        };
        for host in &hosts.general_names {
            let is_owned = match *host {
                GeneralName::DNSName(name) => name == node.name_any(),
                GeneralName::IPAddress(bytes) => addresses.iter().any(|address| match address {
                    IpAddr::V4(address) => address.octets() == bytes,
                    IpAddr::V6(address) => address.octets() == bytes,
                }),
                _ => false,
            };
            ensure!(is_owned, "{host} is not a name or address of the node");
        }
    }
    Ok(())
}
