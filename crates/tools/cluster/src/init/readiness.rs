//! Readiness checks and bootstrap steps for a starting cluster.

use std::{fmt::Debug, net::SocketAddrV4, path::Path, pin::pin};

use anyhow::{Context, Result};
use brood_registry::{LOCAL_HOST, Registries};
use fs_err as fs;
use futures::StreamExt;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Namespace, Node, ServiceAccount},
        rbac::v1::ClusterRoleBinding,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, Config, Resource,
    api::{Patch, PatchParams},
    config::Kubeconfig,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{
    pki::{ADMIN, KUBELET_CLIENT, Pki},
    retry_until_ok,
};
use crate::{oci, plan};

trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Object for K {}

pub async fn wait_until_listening(address: SocketAddrV4) -> Result<()> {
    retry_until_ok(|| TcpStream::connect(address)).await;
    Ok(())
}

/// Waits until the `/readyz` endpoint of a Kubernetes component succeeds.
pub async fn wait_for_readyz(pki: &Pki, address: SocketAddrV4) -> Result<()> {
    let ca_certificate = reqwest::Certificate::from_pem(pki.ca_pem.as_bytes())?;
    let admin = pki.issue_client_certificate(ADMIN)?;
    let identity = reqwest::Identity::from_pem((admin.cert + &admin.key).as_bytes())?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([ca_certificate])
        .identity(identity)
        .build()?;
    let url = format!("https://{address}/readyz");
    retry_until_ok(|| async { client.get(&url).send().await?.error_for_status() }).await;
    Ok(())
}

/// Pushes each OCI layout in `images` as `NAME:latest`, unless the registry already has that tag.
pub async fn push_images(images: &Path) -> Result<()> {
    let settings = brood_registry::Settings {
        local: Some(plan::registry_url()),
        ..Default::default()
    };
    let registries = Registries::new(&settings)?;
    for layout in fs::read_dir(images)? {
        let layout = layout?;
        let reference = format!("{LOCAL_HOST}/{}:latest", layout.file_name().display());
        let repository = registries.open(&reference).await?;
        match repository.fetch_manifest().await {
            Err(brood_registry::Error::NotFound { .. }) => {
                // Linking is an optimization. The push uploads any blob that could not be linked.
                let _ = oci::link_blobs(
                    &layout.path(),
                    crate::dir::REGISTRY_DIR.as_ref(),
                    &layout.file_name().to_string_lossy(),
                );
                oci::push_layout(&layout.path(), &repository).await
            }
            found => found.map(drop).map_err(Into::into),
        }
        .with_context(|| format!("cannot push {}", layout.path().display()))?;
    }
    Ok(())
}

pub async fn build_admin_client(pki: &Pki) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(pki.write_kubeconfig(ADMIN)?)?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &Default::default())
        .await?
        .try_into()?)
}

/// Authorizes the API server to call the kubelet API, and creates the default service account. Pods are
/// rejected without that account, and the controller manager would create it only later.
pub async fn create_bootstrap_objects(client: &Client) -> Result<()> {
    // The API server creates this namespace asynchronously, and may report ready before it exists.
    watch_until(Api::<Namespace>::all(client.clone()), "default", |_| true).await;
    apply(
        Api::<ServiceAccount>::namespaced(client.clone(), "default"),
        "default",
        json!({}),
    )
    .await?;
    let binding = json!({
        "roleRef": { "kind": "ClusterRole", "name": "system:kubelet-api-admin" },
        "subjects": [{ "kind": "User", "name": KUBELET_CLIENT.name }],
    });
    apply(
        Api::<ClusterRoleBinding>::all(client.clone()),
        KUBELET_CLIENT.name,
        binding,
    )
    .await
}

async fn apply<K: Object>(api: Api<K>, name: &str, mut object: Value) -> Result<()> {
    object["apiVersion"] = K::api_version(&()).into();
    object["kind"] = K::kind(&()).into();
    object["metadata"]["name"] = name.into();
    let applied = api
        .patch(
            name,
            &PatchParams::apply("brood-cluster").force(),
            &Patch::Apply(object),
        )
        .await;
    applied
        .map(drop)
        .with_context(|| format!("cannot create the {} {name}", K::kind(&())))
}

/// Waits until the node can run pods. Its status may be stale from the previous run, so this first waits for
/// a Lease renewal after `start_time`.
pub async fn wait_until_node_schedulable(client: &Client, name: &str, start_time: Timestamp) -> Result<()> {
    let is_renewed = |lease: Lease| {
        lease
            .spec
            .and_then(|spec| spec.renew_time)
            .is_some_and(|renew_time| renew_time.0 >= start_time)
    };
    watch_until(
        Api::namespaced(client.clone(), "kube-node-lease"),
        name,
        is_renewed,
    )
    .await;
    watch_until(Api::all(client.clone()), name, is_schedulable).await;
    Ok(())
}

fn is_schedulable(node: Node) -> bool {
    let conditions = node
        .status
        .and_then(|status| status.conditions)
        .unwrap_or_default();
    let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    let unhealthy_taints = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
    conditions
        .iter()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True")
        && !taints
            .iter()
            .any(|taint| unhealthy_taints.contains(&taint.key.as_str()))
}

async fn watch_until<K: Object>(api: Api<K>, name: &str, predicate: impl Fn(K) -> bool) {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let updates = pin!(watcher(api, config).default_backoff().applied_objects());
    updates
        .any(|update| std::future::ready(update.is_ok_and(&predicate)))
        .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_is_schedulable_when_ready_without_health_taints() {
        let node = |ready: &str, taint: &str| {
            let spec = json!({ "taints": [{ "key": taint, "effect": "NoSchedule" }] });
            let status = json!({ "conditions": [{ "type": "Ready", "status": ready }] });
            serde_json::from_value(json!({ "spec": spec, "status": status })).unwrap()
        };
        assert!(is_schedulable(node("True", "virtual-kubelet.io/provider")));
        assert!(!is_schedulable(node("Unknown", "virtual-kubelet.io/provider")));
        assert!(!is_schedulable(node("True", "node.kubernetes.io/unreachable")));
    }
}
