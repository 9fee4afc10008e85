//! Reads the sources of a pod's environment and volumes: ConfigMaps, Secrets and the downward API.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use brood_api::{
    client::{Api, Object},
    quantity, vm,
};
use brood_supervisor_api::POD_ADDRESS_PLACEHOLDER;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Container, Pod, ResourceFieldSelector, Secret},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use crate::Node;

pub type Data = BTreeMap<String, Vec<u8>>;

pub struct Sources<'a> {
    pub node: &'a Node,
    pub pod: &'a Pod,
    pub container: &'a Container,
}

impl Sources<'_> {
    pub fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(
            self.node.client.clone(),
            &self.pod.namespace().unwrap_or_default(),
        )
    }

    pub async fn read_config_map(&self, name: &str, optional: Option<bool>) -> Result<Data> {
        let map = self
            .api::<ConfigMap>()
            .get_opt(name)
            .await?
            .or((optional == Some(true)).then(ConfigMap::default));
        let map = map.with_context(|| format!("the ConfigMap {name} does not exist"))?;
        let binary = map
            .binary_data
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, bytes.0));
        Ok(map
            .data
            .into_iter()
            .flatten()
            .map(|(key, text)| (key, text.into()))
            .chain(binary)
            .collect())
    }

    pub async fn read_secret(&self, name: &str, optional: Option<bool>) -> Result<Data> {
        let secret = self
            .api::<Secret>()
            .get_opt(name)
            .await?
            .or((optional == Some(true)).then(Secret::default));
        let secret = secret.with_context(|| format!("the Secret {name} does not exist"))?;
        Ok(secret
            .data
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, bytes.0))
            .collect())
    }

    /// The API server has already validated that `path` is a downward API field.
    pub fn resolve_field(&self, path: &str) -> String {
        let map = if path.starts_with("metadata.labels") {
            self.pod.labels()
        } else {
            self.pod.annotations()
        };
        match (path, path.split_once("['")) {
            (_, Some((_, key))) => map.get(key.trim_end_matches("']")).cloned().unwrap_or_default(),
            ("metadata.labels" | "metadata.annotations", _) => Vec::from_iter(
                map.iter()
                    .map(|(key, value)| format!("{key}={}", serde_json::json!(value))),
            )
            .join("\n"),
            ("status.podIP" | "status.podIPs", _) => POD_ADDRESS_PLACEHOLDER.into(),
            ("status.hostIP" | "status.hostIPs", _) => self.node.config.address.to_string(),
            _ => {
                let pod = serde_json::json!(self.pod);
                path.split('.')
                    .fold(&pod, |value, key| &value[key])
                    .as_str()
                    .unwrap_or_default()
                    .into()
            }
        }
    }

    /// An unset limit resolves to the amount that the guest is given.
    pub fn resolve_resource(&self, selector: &ResourceFieldSelector) -> Result<String> {
        let resources = self.container.resources.as_ref();
        let amount = match selector.resource.split_once('.') {
            Some(("requests", name)) => resources
                .and_then(|requirements| requirements.requests.as_ref()?.get(name))
                .map_or("0", |amount| &amount.0),
            Some(("limits", name @ "cpu")) => {
                vm::effective_resource(resources, name).map_or(vm::DEFAULT_CPU, |amount| &amount.0)
            }
            Some(("limits", name @ "memory")) => {
                vm::effective_resource(resources, name).map_or(vm::DEFAULT_MEMORY, |amount| &amount.0)
            }
            _ => bail!("resourceFieldRef: a VM has no {}", selector.resource),
        };
        let divisor = selector
            .divisor
            .as_ref()
            .map(quantity::parse_millis)
            .transpose()?
            .filter(|divisor| *divisor > 0);
        Ok(quantity::parse_millis(&Quantity(amount.into()))?
            .div_ceil(divisor.unwrap_or(1000))
            .to_string())
    }
}

pub fn single_container(pod: &Pod) -> Result<&Container> {
    match pod.spec.as_ref().map(|spec| &spec.containers[..]) {
        Some([container]) => Ok(container),
        _ => anyhow::bail!("spec.containers must have exactly one entry, which becomes the VM"),
    }
}
