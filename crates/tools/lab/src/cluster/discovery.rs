//! Object identity and API discovery.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use kube::core::Request;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Cluster;
use crate::json_str;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub api_version: String,
}

/// The plural name of each kind and whether it is namespaced, keyed by API version.
#[derive(Default)]
pub struct ApiDiscovery(BTreeMap<String, BTreeMap<String, (String, bool)>>);

impl ObjectId {
    pub fn from_object(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let [kind, namespace, name, api_version] = [
            &object["kind"],
            &metadata["namespace"],
            &metadata["name"],
            &object["apiVersion"],
        ]
        .map(|value| json_str(value).into());
        Self {
            kind,
            namespace,
            name,
            api_version,
        }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Returns a key without the version, so that an object keeps its identity when its API version changes.
    pub fn key(&self) -> String {
        format!("{}/{self}", self.group())
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            namespace,
            name,
            ..
        } = self;
        write!(
            formatter,
            "{kind} {namespace}{}{name}",
            if namespace.is_empty() { "" } else { "/" }
        )
    }
}

impl ApiDiscovery {
    /// Discovers the resources of `versions` concurrently.
    pub async fn discover<'a>(
        &mut self,
        cluster: &Cluster,
        versions: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let list_resources = async |version: &str| {
            let listed = if version.contains('/') {
                cluster.client.list_api_group_resources(version).await
            } else {
                cluster.client.list_core_api_resources(version).await
            };
            let resources = match listed {
                Err(kube::Error::Api(status)) if status.code == 404 => vec![],
                listed => listed.context("API discovery failed; check kubeRoute")?.resources,
            };
            let top_level = resources
                .into_iter()
                .filter(|resource| !resource.name.contains('/'));
            anyhow::Ok((
                version.to_owned(),
                top_level
                    .map(|resource| (resource.kind, (resource.name, resource.namespaced)))
                    .collect(),
            ))
        };
        self.0
            .extend(try_join_all(BTreeSet::from_iter(versions).into_iter().map(list_resources)).await?);
        Ok(())
    }

    /// Registers a CRD's kinds directly, because a newly applied CRD takes a moment to appear in discovery.
    pub fn register_crd(&mut self, crd: &Value) {
        let names = &crd["spec"]["names"];
        let spec = &crd["spec"];
        for version in crate::json_array(&spec["versions"]) {
            let kinds = self
                .0
                .entry(format!(
                    "{}/{}",
                    json_str(&spec["group"]),
                    json_str(&version["name"])
                ))
                .or_default();
            kinds.insert(
                json_str(&names["kind"]).into(),
                (json_str(&names["plural"]).into(), spec["scope"] == "Namespaced"),
            );
        }
    }

    fn find(&self, id: &ObjectId) -> Option<&(String, bool)> {
        self.0.get(&id.api_version)?.get(&id.kind)
    }

    pub fn is_namespaced(&self, id: &ObjectId) -> Option<bool> {
        self.find(id).map(|(_, is_namespaced)| *is_namespaced)
    }

    pub fn build_request(&self, id: &ObjectId) -> Option<Request> {
        let (plural, is_namespaced) = self.find(id)?;
        let scope = if *is_namespaced {
            format!("/namespaces/{}", id.namespace)
        } else {
            String::new()
        };
        let root = if id.group().is_empty() { "api" } else { "apis" };
        Some(Request::new(format!(
            "/{root}/{}{scope}/{plural}",
            id.api_version
        )))
    }
}
