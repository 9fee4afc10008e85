//! Collects the cluster objects, other than nodes and pods, that the preflight checks read.

use std::collections::HashMap;

use anyhow::{Context, Result};
use brood_api::client::{Api, Object};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apps::v1::DaemonSet,
    core::v1::Service,
    discovery::v1::EndpointSlice,
    networking::v1::{NetworkPolicy, ServiceCIDR},
    policy::v1::PodDisruptionBudget,
};
use kube::{Client, ResourceExt, api::ListParams};
use serde_json::{Value, json};

use crate::api::{CNIProvider, CNIProviderSpec, Cidr, GATE_ENABLED, Gate, Setting};

const LIST_PAGE_SIZE: u32 = 500;

#[derive(Clone, Default)]
pub struct ClusterInfo {
    pub providers: Vec<Provider>,
    pub services: Vec<Cidr>,
    /// The fail-closed webhooks that are served by pods.
    pub webhooks: Vec<Webhook>,
    /// The PodDisruptionBudgets that currently allow no disruption.
    pub exhausted_budgets: Vec<String>,
    pub network_policies: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Provider {
    pub name: String,
    pub is_builtin: bool,
    pub spec: CNIProviderSpec,
    /// The provider's DaemonSet if it is installed, and whether its nodeSelector has the gate label.
    pub installed: Option<(Gate, bool)>,
    /// The objects that the provider's settings reference, by API path.
    pub objects: HashMap<String, Value>,
}

#[derive(Clone)]
pub struct Webhook {
    pub name: String,
    pub admits_pods: bool,
    pub ready_backends: usize,
}

impl Provider {
    pub fn read_setting<'a>(&self, setting: impl Into<Option<&'a Setting>>) -> Option<String> {
        let setting = setting.into()?;
        let step = |value: Value, key: &String| {
            let value = value
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or(value);
            key.parse::<usize>()
                .ok()
                .and_then(|index| value.get(index))
                .or(value.get(key))
                .cloned()
        };
        let object = setting
            .object
            .as_ref()
            .and_then(|path| self.objects.get(path))
            .cloned();
        match object.and_then(|object| setting.field.iter().try_fold(object, step)) {
            Some(Value::String(text)) if !text.is_empty() => Some(text),
            Some(value @ (Value::Number(_) | Value::Bool(_))) => Some(value.to_string()),
            _ => setting.value.clone(),
        }
    }

    pub fn label(&self) -> String {
        let candidate = self
            .spec
            .daemon_set
            .as_ref()
            .and_then(|daemon_set| daemon_set.label.clone());
        candidate.unwrap_or(format!("cni.brood.dev/{}", self.name))
    }

    async fn resolve(client: &Client, provider: CNIProvider) -> Result<Self> {
        let is_builtin = brood_controller_runtime::manifests::is_managed_by_brood(&provider);
        let mut result = Self {
            name: provider.name_any(),
            is_builtin,
            spec: provider.spec,
            ..Self::default()
        };
        if let Some(desired) = &result.spec.daemon_set {
            let named = list_paginated::<DaemonSet>(
                client,
                ListParams::default().fields(&format!("metadata.name={}", desired.name)),
            );
            let mut named = named.await?.into_iter();
            let Some(found) =
                named.find(|item| desired.namespace.is_none() || item.namespace() == desired.namespace)
            else {
                return Ok(result);
            };
            let gate = Gate {
                namespace: found.namespace().unwrap_or_default(),
                name: found.name_any(),
                label: result.label(),
            };
            let is_gated = json!(found.spec)["template"]["spec"]["nodeSelector"][&gate.label] == GATE_ENABLED;
            result.installed = Some((gate, is_gated));
        }
        let spec = &result.spec;
        let settings = [&spec.range, &spec.tunnel_port, &spec.mtu, &spec.bridge]
            .into_iter()
            .flatten();
        for path in settings
            .chain(spec.requires.iter().map(|item| &item.setting))
            .filter_map(|item| item.object.as_ref())
        {
            if !result.objects.contains_key(path) {
                let namespace = result
                    .installed
                    .as_ref()
                    .map_or("default", |(gate, _)| &gate.namespace);
                let request = http::Request::get(path.replace("${namespace}", namespace)).body(Vec::new())?;
                let object = default_if_not_found(client.request(request).await)
                    .with_context(|| format!("reading {path} for the CNIProvider {}", result.name))?;
                result.objects.insert(path.clone(), object);
            }
        }
        Ok(result)
    }
}

fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

fn default_if_not_found<T: Default>(response: kube::Result<T>) -> kube::Result<T> {
    match response {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(T::default()),
        other => other,
    }
}

pub async fn list_paginated<K>(client: &Client, params: ListParams) -> kube::Result<Vec<K>>
where
    K: Object,
{
    let api = Api::<K>::all(client.clone());
    let mut params = params.limit(LIST_PAGE_SIZE);
    let mut all = Vec::new();
    loop {
        let page = api.list(&params).await?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}

impl ClusterInfo {
    pub async fn collect(client: &Client) -> Result<Self> {
        let all = ListParams::default;
        let mut result = Self::default();
        for provider in list_paginated(client, all()).await? {
            result.providers.push(Provider::resolve(client, provider).await?);
        }
        let services = default_if_not_found(list_paginated::<ServiceCIDR>(client, all()).await)?.into_iter();
        result.services.extend(
            services
                .filter_map(|item| item.spec?.cidrs)
                .flatten()
                .filter_map(|text| text.parse::<Cidr>().ok()),
        );

        // Before Kubernetes 1.33 the Service CIDR is not exposed, but it contains this Service's cluster IP.
        if result.services.is_empty() {
            let first = Api::<Service>::namespaced(client.clone(), "default")
                .get("kubernetes")
                .await?;
            result.services.extend(
                first
                    .spec
                    .and_then(|spec| format!("{}/32", spec.cluster_ip?).parse::<Cidr>().ok()),
            );
        }

        let mutating = list_paginated::<MutatingWebhookConfiguration>(client, all())
            .await?
            .into_iter()
            .map(|item| json!(item));
        let validating = list_paginated::<ValidatingWebhookConfiguration>(client, all())
            .await?
            .into_iter()
            .map(|item| json!(item));
        for configuration in mutating.chain(validating) {
            for webhook in configuration["webhooks"].as_array().into_iter().flatten() {
                result.webhooks.extend(Webhook::resolve(client, webhook).await?);
            }
        }
        let is_exhausted = |budget: &&PodDisruptionBudget| {
            budget.status.as_ref().is_some_and(|status| {
                json!(status)["disruptionsAllowed"] == 0 && json!(status)["expectedPods"] != 0
            })
        };

        result.exhausted_budgets = list_paginated(client, all())
            .await?
            .iter()
            .filter(is_exhausted)
            .map(full_name)
            .collect();
        result.network_policies = list_paginated::<NetworkPolicy>(client, all())
            .await?
            .iter()
            .map(full_name)
            .collect();
        Ok(result)
    }
}

impl Webhook {
    async fn resolve(client: &Client, webhook: &Value) -> Result<Option<Self>> {
        let service = &webhook["clientConfig"]["service"];
        let (Some(namespace), Some(name)) = (service["namespace"].as_str(), service["name"].as_str()) else {
            return Ok(None);
        };
        if webhook["failurePolicy"] == "Ignore" {
            return Ok(None);
        }
        let service_selector = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        let slices = list_paginated::<EndpointSlice>(
            client,
            service_selector.fields(&format!("metadata.namespace={namespace}")),
        )
        .await?;
        let endpoints = slices
            .iter()
            .filter(|slice| slice.address_type == "IPv4")
            .map(|slice| json!(slice.endpoints));
        let ready = |endpoints: Value| {
            endpoints
                .as_array()
                .into_iter()
                .flatten()
                .filter(|item| item["conditions"]["ready"] != false)
                .count()
        };
        let contains_any = |list: &Value, desired: &[&str]| {
            list.as_array()
                .into_iter()
                .flatten()
                .any(|item| desired.iter().any(|value| item == value))
        };
        let admits_pods = webhook["rules"].as_array().into_iter().flatten().any(|rule| {
            contains_any(&rule["apiGroups"], &["", "*"])
                && contains_any(&rule["resources"], &["pods", "*", "*/*"])
                && contains_any(&rule["operations"], &["CREATE", "*"])
        });
        let name = webhook["name"].as_str().unwrap_or_default().into();
        Ok(Some(Self {
            name,
            admits_pods,
            ready_backends: endpoints.map(ready).sum(),
        }))
    }
}
