//! Defines the standard Kubernetes probes and the guest agent probes. `kubectl explain` shows the doc
//! comments in this file.

use k8s_openapi::{
    api::core::v1::{ExecAction, HTTPHeader},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::annotation::Annotation;

/// As a pod annotation, each probe overrides the container's probe and can change while the VM runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Probes {
    /// The probe that determines whether the VM is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readiness_probe: Option<Probe>,
    /// A VM that fails this probe is restarted from its disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub liveness_probe: Option<Probe>,
    /// The other probes start after this probe succeeds. A VM that fails it is restarted from its disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_probe: Option<Probe>,
}

impl Annotation for Probes {
    const KEY: &'static str = "brood.dev/probes.v1";
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new(
    "[has(self.tcpSocket), has(self.httpGet), has(self.exec), has(self.guestAgentPing), has(self.guestHeartbeat), \
     has(self.guestInfo) && size(self.guestInfo) > 0].filter(given, given).size() <= 1"
).message("a probe has at most one of tcpSocket, httpGet, exec, guestAgentPing, guestHeartbeat and guestInfo"))]
pub struct Probe {
    /// Succeeds if the port accepts a TCP connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpGet>,
    /// Succeeds if the command exits with status 0 in the guest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<ExecAction>,
    /// Succeeds while the guest's heartbeat status is green.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest_agent_ping: Option<AgentPing>,
    /// Succeeds while the guest's heartbeat status is at or above the threshold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest_heartbeat: Option<GuestHeartbeat>,
    /// Checks keys that the guest sets with vmware-rpctool. Every entry must match.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub guest_info: Vec<GuestInfoEntry>,
    /// The timeout of one attempt.

    #[serde(default = "default_probe_seconds")]
    #[schemars(range(min = 1, max = 60))]
    pub timeout_seconds: i32,
    /// The interval between attempts.
    #[serde(default = "default_probe_seconds")]
    #[schemars(range(min = 1))]
    pub period_seconds: i32,
    /// The delay before the first attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub initial_delay_seconds: Option<i32>,
    /// The number of consecutive successes that are required. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub success_threshold: Option<i32>,
    /// The number of consecutive failures that are required. The default is 3, or 1 for a readiness probe
    /// that queries the guest agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub failure_threshold: Option<i32>,
    /// The shutdown grace period after a probe failure. The default is the pod's grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub termination_grace_period_seconds: Option<i64>,
}

fn default_probe_seconds() -> i32 {
    10
}

impl Default for Probe {
    fn default() -> Self {
        Self {
            tcp_socket: None,
            http_get: None,
            exec: None,
            guest_agent_ping: None,
            guest_heartbeat: None,
            guest_info: vec![],
            timeout_seconds: default_probe_seconds(),
            period_seconds: default_probe_seconds(),
            initial_delay_seconds: None,
            success_threshold: None,
            failure_threshold: None,
            termination_grace_period_seconds: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// A port number, or the name of one of the VM's ports.
    #[schemars(extend("minimum" = 1, "maximum" = 65535, "maxLength" = 15, "pattern" = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub port: IntOrString,
    /// The host to connect to from the pod's network namespace. The default is the VM itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

/// Succeeds if the HTTP status code is from 200 to 399.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpGet {
    #[serde(flatten)]
    pub address: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The URL scheme. With HTTPS, the certificate is not verified.
    #[serde(default)]
    pub scheme: Scheme,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub http_headers: Vec<HTTPHeader>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentPing {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GuestHeartbeat {
    /// Green requires a heartbeat in the last 3 seconds, and yellow in the last 10 seconds.
    #[serde(default)]
    pub threshold_status: Threshold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Threshold {
    Yellow,
    #[default]
    Green,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GuestInfoEntry {
    /// The key, which is always prefixed with "guestinfo.".
    #[schemars(length(min = 1, max = 256))]
    pub key: String,
    /// An RE2 pattern, which may match any part of the value. An empty pattern matches every value.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "any_scalar_schema")]
    pub value: Value,
}

/// Accepts any scalar, because YAML parses `true` as a boolean and `1` as a number although both are intended
/// as strings.
fn any_scalar_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}

impl GuestInfoEntry {
    pub fn pattern(&self) -> String {
        match &self.value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
}
