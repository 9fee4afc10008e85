//! Creates the bootstrap token with which a host joins the cluster as a VM node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brood_api::{client::Api, names::BOOTSTRAP_GROUP};
use k8s_openapi::{ByteString, api::core::v1::Secret, jiff::Timestamp};
use kube::api::ObjectMeta;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

/// Creates a token and returns a kubeconfig that contains it. `server` is the API server URL that the host
/// uses.
pub async fn create_bootstrap_token(
    cluster: kube::Config,
    server: Option<String>,
    ttl: Duration,
) -> Result<Value> {
    let server = server.unwrap_or_else(|| cluster.cluster_url.to_string());
    ensure!(
        server.starts_with("https://"),
        "{server} is not an https:// URL; give one with --server"
    );
    let random = |length| {
        Alphanumeric
            .sample_string(&mut rand::rng(), length)
            .to_lowercase()
    };
    let id = random(6);
    let secret = random(16);
    let expiration = format!("{:.0}", Timestamp::now().checked_add(ttl)?);
    let data = [
        ("description", "Joins VM nodes"),
        ("token-id", &id),
        ("token-secret", &secret),
        ("usage-bootstrap-authentication", "true"),
        ("auth-extra-groups", BOOTSTRAP_GROUP),
        ("expiration", &expiration),
    ];
    let token = Secret {
        type_: Some("bootstrap.kubernetes.io/token".into()),
        metadata: ObjectMeta {
            name: Some(format!("bootstrap-token-{id}")),
            ..ObjectMeta::default()
        },
        string_data: Some(data.map(|(key, value)| (key.into(), value.into())).into()),
        ..Secret::default()
    };
    let secrets =
        Api::<Secret>::namespaced(brood_api::connect::create_client(cluster.clone())?, "kube-system");
    secrets
        .create(&Default::default(), &token)
        .await
        .context("creating the bootstrap token")?;

    let ca_certificates = cluster.root_cert.map(|all| {
        let blocks = Vec::from_iter(all.into_iter().map(|item| pem::Pem::new("CERTIFICATE", item)));
        ByteString(pem::encode_many(&blocks).into())
    });
    let cluster_entry = json!({ "server": server.trim_end_matches('/'), "certificate-authority-data": ca_certificates, "tls-server-name": cluster.tls_server_name });
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "cluster", "cluster": cluster_entry }],
        "users": [{ "name": "token", "user": { "token": format!("{id}.{secret}") } }],
        "contexts": [{ "name": "join", "context": { "cluster": "cluster", "user": "token" } }],
        "current-context": "join",
    }))
}
