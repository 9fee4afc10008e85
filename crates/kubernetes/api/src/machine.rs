//! Defines the VM fields that agents and toolboxes share. `kubectl explain` shows the doc comments in this
//! file.

use k8s_openapi::{
    api::core::v1::{EnvFromSource, LocalObjectReference, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::probe::Probes;

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VmSpec {
    /// The guest operating system, which determines the VM's devices.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self != 'macos'").message("os: macos is not supported; use linux, windows or android"))]
    pub os: Os,
    /// The firmware for a bootable disk image. By default it is detected from the partition table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<Firmware>,
    /// The name of a CNI network on the node. The default is the node's first network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The size of the thin-provisioned disk. The default is 10Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
    /// The guest is sized by the limits, then by the requests, and otherwise has 1 vCPU and 512Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Sources of environment variables for the processes that start in the VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_from: Option<Vec<EnvFromSource>>,
    /// Each VM receives its own token for this service account. If the field is omitted, no token is mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// Secrets that contain the credentials for the image's registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// If true, the image is resolved, or its URL is downloaded, at every start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_pull: Option<bool>,
    /// Named guest ports, for use by probes and Services.
    #[schemars(length(max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<Vec<Port>>,
    /// Serves the display over VNC on this port of the pod's IP address. The password is in the Secret
    /// POD-vnc.
    #[schemars(range(min = 0, max = 65535))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vnc_port: Option<i32>,
    /// The connection protocol. The default is vnc if vncPort is set, and otherwise adb for android, rdp for
    /// windows, and ssh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conn_type: Option<ConnType>,
    /// If there is no readinessProbe, the VM is ready when this TCP port accepts connections.
    #[schemars(range(min = 0, max = 65535))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_port: Option<i32>,
    #[serde(flatten)]
    pub probes: Probes,
    /// This field has no effect, because every VM runs on QEMU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// This field has no effect.
    #[serde(rename = "noDirectIO")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_direct_io: Option<bool>,
}

impl VmSpec {
    pub fn display_port(&self) -> Option<u16> {
        self.vnc_port?.try_into().ok().filter(|port| *port > 0)
    }

    pub fn connection_type(&self) -> ConnType {
        self.conn_type.unwrap_or(match self.os {
            _ if self.display_port().is_some() => ConnType::Vnc,
            Os::Android => ConnType::Adb,
            Os::Windows => ConnType::Rdp,
            Os::Linux | Os::Macos => ConnType::Ssh,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    #[schemars(length(max = 15), regex(pattern = "^([0-9]+-?)*[a-z](-?[a-z0-9])*$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    #[serde(default)]
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

impl Protocol {
    /// Returns the spelling that a pod spec uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Clone,
    Run,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    #[default]
    Linux,
    Windows,
    Android,
    // This variant exists so that validation can reject it with a specific message.
    Macos,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ConnType {
    Ssh,
    Rdp,
    Vnc,
    Adb,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    CloudHypervisor,
    Firecracker,
}
