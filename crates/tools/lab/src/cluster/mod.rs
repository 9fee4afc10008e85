//! The client for the node's Kubernetes cluster, and builders for common objects.

mod apply;
mod discovery;
mod inventory;
mod ownership;
mod readiness;
mod stored;

use anyhow::{Context, Result};
pub use apply::Bundle;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, LogParams},
    config::Kubeconfig,
};
pub use ownership::{argo_bundle_name, node_bundle_name, target_bundle_name};
pub use readiness::{Workload, diagnose_pod, has_image_pull_failure};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::{Lab, image, json_array, json_str};

pub const FIELD_MANAGER: &str = "brood-lab";
/// The namespace in which Brood stores a lab's inventories.
pub const INVENTORY_NAMESPACE: &str = "kube-system";
pub const TEKTON_API_VERSION: &str = "tekton.dev/v1";
pub const RBAC_API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub struct Cluster {
    pub client: Client,
    _tunnel: Option<Child>,
}

/// Adds the type and object metadata to `fields`. An empty `namespace` means that the object is
/// cluster-scoped.
pub fn build_object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

pub fn build_namespace(name: &str) -> Value {
    build_object("v1", "Namespace", "", name, json!({}))
}

pub fn build_secret<'a>(
    namespace: &str,
    name: &str,
    entries: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Value {
    let encode = |(key, value): (&str, &str)| (key.to_owned(), json!(k8s_openapi::ByteString(value.into())));
    build_object(
        "v1",
        "Secret",
        namespace,
        name,
        json!({ "data": serde_json::Map::from_iter(entries.into_iter().map(encode)) }),
    )
}

pub fn build_pvc(namespace: &str, name: &str, size: &str) -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } });
    build_object(
        "v1",
        "PersistentVolumeClaim",
        namespace,
        name,
        json!({ "spec": spec }),
    )
}

/// Returns the pod selector label of a lab Deployment.
pub fn build_selector(deployment: &str) -> Value {
    json!({ "brood.dev/lab-workload": deployment })
}

pub fn build_service(namespace: &str, name: &str, deployment: &str, port: u16, target_port: u16) -> Value {
    let spec = json!({ "selector": build_selector(deployment), "ports": [{ "port": port, "targetPort": target_port }] });
    build_object("v1", "Service", namespace, name, json!({ "spec": spec }))
}

/// Returns a strategy that stops the old pod first, because the new pod needs its host port or volume.
pub fn no_surge_strategy() -> Value {
    json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } })
}

/// Builds a Deployment whose pods restart when `revision` changes.
pub fn build_deployment(namespace: &str, name: &str, replicas: u32, revision: &str, mut pod: Value) -> Value {
    pod["automountServiceAccountToken"] = false.into();
    pod["enableServiceLinks"] = false.into();
    let metadata =
        json!({ "labels": build_selector(name), "annotations": { "brood.dev/lab-revision": revision } });
    let spec = json!({
        "replicas": replicas,
        "strategy": no_surge_strategy(),
        "selector": { "matchLabels": build_selector(name) },
        "template": { "metadata": metadata, "spec": pod },
    });
    build_object("apps/v1", "Deployment", namespace, name, json!({ "spec": spec }))
}

/// Builds an environment variable, escaping `$` because Kubernetes expands `$(NAME)` in values.
pub fn build_env_var(name: &str, value: &str) -> Value {
    json!({ "name": name, "value": value.replace('$', "$$") })
}

pub fn use_host_network(pod: &mut Value) {
    pod["hostNetwork"] = true.into();
    pod["dnsPolicy"] = "ClusterFirstWithHostNet".into();
}

/// Builds a readiness probe that succeeds as soon as `port` accepts connections.
pub fn tcp_probe(port: u16) -> Value {
    json!({ "tcpSocket": { "port": port }, "periodSeconds": 2 })
}

pub fn find_condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    json_array(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

pub fn object_name(object: &Value) -> &str {
    json_str(&object["metadata"]["name"])
}

impl Cluster {
    pub async fn connect(lab: &Lab) -> Result<Self> {
        let options = &lab.options;
        let route = lab.node.kubeconfig();
        let is_node_k3s = route.is_none() && options.kubeconfig.is_none() && options.context.is_none();
        let file = match (&options.kubeconfig, route) {
            _ if is_node_k3s => Kubeconfig::from_yaml(&lab.fetch_kubeconfig().await?),
            (Some(path), _) => Kubeconfig::read_from(path),
            (None, None | Some(("", _))) => Kubeconfig::read(),
            (None, Some((path, _))) => Kubeconfig::read_from(lab.config.resolve_path(path)),
        };
        let route_context = route
            .map(|(_, context)| context.to_owned())
            .filter(|context| !context.is_empty() && options.kubeconfig.is_none());
        let config = async {
            anyhow::Ok(
                brood_api::connect::load_context(file?, options.context.clone().or(route_context)).await?,
            )
        };
        let mut config = config
            .await
            .with_context(|| format!("loading the kubeRoute of {}", lab.node.id))?;
        let host = config.cluster_url.host().unwrap_or_default().to_owned();
        let mut tunnel = None;
        if is_node_k3s && !lab.host().is_local() {
            // An SSH tunnel means that only the SSH port has to be reachable.
            let (port, child) = lab
                .host()
                .open_tunnel(&format!(
                    "{host}:{}",
                    config.cluster_url.port_u16().unwrap_or(443)
                ))
                .await?;
            config
                .tls_server_name
                .get_or_insert(image::parse_host(&host).into());
            config.cluster_url = format!("https://127.0.0.1:{port}").parse()?;
            tunnel = Some(child);
        }
        if is_node_k3s || image::is_loopback(&host) {
            config.proxy_url = None;
        }
        Ok(Self {
            client: brood_api::connect::create_client(config)?,
            _tunnel: tunnel,
        })
    }

    /// Returns an API handle. `kind` must have a regular plural.
    pub fn api(&self, api_version: &str, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    /// Creates `object` and returns the name that the API server assigned.
    pub async fn create(&self, object: Value) -> Result<String> {
        let discovery::ObjectId {
            api_version,
            kind,
            namespace,
            ..
        } = discovery::ObjectId::from_object(&object);
        let mut request = kube::core::Request::new(self.api(&api_version, &kind, &namespace).resource_url())
            .create(&Default::default(), serde_json::to_vec(&object)?)?;
        *request.uri_mut() = format!(
            "{}?fieldManager={FIELD_MANAGER}&fieldValidation=Strict",
            request.uri().path()
        )
        .parse()?;
        let created: Value = self
            .client
            .request(request)
            .await
            .with_context(|| format!("creating a {kind}"))?;
        Ok(object_name(&created).into())
    }

    /// Deletes an object and its dependents. A missing object is not an error.
    pub async fn delete(&self, api_version: &str, kind: &str, namespace: &str, name: &str) -> Result<()> {
        match self
            .api(api_version, kind, namespace)
            .delete(name, &DeleteParams::background())
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted
                .map(drop)
                .with_context(|| format!("deleting the {kind} {namespace}/{name}")),
        }
    }

    /// Lists objects, oldest first. The list is empty if the cluster does not serve `kind`.
    pub async fn list(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Value>> {
        let mut objects = match self
            .api(api_version, kind, namespace)
            .list(&ListParams::default().labels(labels))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => vec![],
            listed => listed.with_context(|| format!("listing each {kind}"))?.items,
        };
        objects.sort_by_key(|object| (object.creation_timestamp(), object.name_any()));
        Ok(objects.iter().map(|object| json!(object)).collect())
    }

    /// Returns the last `lines` lines of each container's log, for the pods that match `labels`.
    pub async fn get_logs(&self, namespace: &str, labels: &str, lines: u32) -> Result<String> {
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let mut combined = String::new();
        for pod in self.list("v1", "Pod", namespace, labels).await? {
            for container in ["initContainers", "containers"]
                .iter()
                .flat_map(|key| json_array(&pod["spec"][key]))
            {
                let container = json_str(&container["name"]);
                let log_params = LogParams {
                    container: Some(container.into()),
                    tail_lines: Some(lines.into()),
                    ..Default::default()
                };
                let log = api.logs(object_name(&pod), &log_params).await;
                let log = log.unwrap_or_else(|error| {
                    diagnose_pod(&pod).unwrap_or_else(|| brood_api::errors::format_error_chain(&error))
                });
                combined.extend(
                    log.lines()
                        .map(|line| format!("[{}/{container}] {line}\n", object_name(&pod))),
                );
            }
        }
        Ok(combined)
    }
}
