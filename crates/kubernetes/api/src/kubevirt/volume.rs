//! Defines the volumes that back an instance's disks and file systems.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::LocalObjectReference, apimachinery::pkg::api::resource::Quantity};
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use super::{EmptyObject, unsupported_fields::*};

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("containerPath downwardAPI downwardMetrics ephemeral hostDisk memoryDump sysprep"))]
#[schemars(extend("minProperties" = 2, "maxProperties" = 2))]
pub struct Volume {
    /// The name by which a disk or file system references this volume.
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// An ephemeral disk from an image. Guest writes are discarded when the instance terminates.
    pub container_disk: Option<ContainerDisk>,
    /// The cloud-init data, attached as a NoCloud disk.
    pub cloud_init_no_cloud: Option<CloudInit>,
    /// The cloud-init data, attached as an OpenStack config drive.
    pub cloud_init_config_drive: Option<CloudInit>,
    /// An empty disk that is discarded when the instance terminates.
    pub empty_disk: Option<EmptyDisk>,
    /// A ConfigMap whose keys are exposed as files.
    pub config_map: Option<ConfigMapVolume>,
    /// A Secret whose keys are exposed as files.
    pub secret: Option<SecretVolume>,
    /// A service account whose token is exposed as a file.
    pub service_account: Option<ServiceAccountVolume>,
    /// A claim that is bound to a local or hostPath volume. The disk is the raw file disk.img, or the block
    /// device.
    pub persistent_volume_claim: Option<ClaimVolume>,
    /// References one of the VM's dataVolumeTemplates.
    pub data_volume: Option<DataVolume>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_scalars("path"))]
pub struct ContainerDisk {
    /// A containerDisk image. An ordinary container image is also accepted, and boots with Brood's kernel.
    #[schemars(length(min = 1, max = 4096))]
    pub image: String,
    /// Same as imagePullPolicy in a container.
    #[schemars(extend("enum" = ["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: Option<String>,
    /// The name of a Secret that contains the registry credentials.
    pub image_pull_secret: Option<String>,
}

#[skip_serializing_none]
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("[has(self.userData), has(self.userDataBase64), has(self.secretRef)].filter(given, given).size() <= 1")
        .message("choose one of userData, userDataBase64 and secretRef"),
    validation = Rule::new("[has(self.networkData), has(self.networkDataBase64), has(self.networkDataSecretRef)].filter(given, given).size() <= 1")
        .message("choose one of networkData, networkDataBase64 and networkDataSecretRef"),
)]
pub struct CloudInit {
    #[schemars(length(max = 32768))]
    pub user_data: Option<String>,
    #[schemars(length(max = 32768))]
    pub user_data_base64: Option<String>,
    /// References a Secret that has the key userdata.
    pub secret_ref: Option<LocalObjectReference>,
    #[schemars(length(max = 32768))]
    pub network_data: Option<String>,
    #[schemars(length(max = 32768))]
    pub network_data_base64: Option<String>,
    /// References a Secret that has the key networkdata.
    pub network_data_secret_ref: Option<LocalObjectReference>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EmptyDisk {
    /// The disk size. The disk is thin-provisioned.
    pub capacity: Quantity,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapVolume {
    pub name: String,
    pub optional: Option<bool>,
    #[schemars(length(max = 32))]
    pub volume_label: Option<String>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecretVolume {
    pub secret_name: String,
    pub optional: Option<bool>,
    #[schemars(length(max = 32))]
    pub volume_label: Option<String>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccountVolume {
    pub service_account_name: String,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = ignore_fields("hotpluggable"))]
pub struct ClaimVolume {
    pub claim_name: String,
    pub read_only: Option<bool>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = ignore_fields("hotpluggable"))]
pub struct DataVolume {
    /// The name of an entry in dataVolumeTemplates, or otherwise of a PersistentVolumeClaim.
    pub name: String,
}

/// A disk that persists for the lifetime of its VM. It is stored in Brood's registry, and no
/// PersistentVolumeClaim is created for it.
#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = ignore_fields("apiVersion kind status"))]
pub struct DataVolumeTemplate {
    pub metadata: DataVolumeMetadata,
    pub spec: DataVolumeSpec,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct DataVolumeMetadata {
    #[schemars(
        length(min = 1, max = 63),
        regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    )]
    pub name: String,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("sourceRef"), transform = reject_lists("checkpoints"), transform = reject_flags("finalCheckpoint"))]
#[schemars(transform = allow_only_values("contentType", "kubevirt"), transform = ignore_fields("preallocation priorityClassName"))]
pub struct DataVolumeSpec {
    /// The initial content, which is used only until the disk has been provisioned. The default is blank.
    pub source: Option<DataSource>,
    pub storage: Option<Storage>,
    pub pvc: Option<Storage>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("gcs imageio s3 snapshot upload vddk"), extend("maxProperties" = 1))]
pub struct DataSource {
    /// An empty disk.
    pub blank: Option<EmptyObject>,
    /// The URL of a disk image.
    pub http: Option<HttpSource>,
    /// A containerDisk reference with the prefix docker://.
    pub registry: Option<RegistrySource>,
    /// Another VM's data volume, or a claim on a local or hostPath volume, in the same namespace.
    pub pvc: Option<ClaimSource>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_scalars("certConfigMap secretRef"), transform = reject_string_lists("extraHeaders secretExtraHeaders"))]
pub struct HttpSource {
    #[schemars(length(max = 4096), regex(pattern = "^https?://"))]
    pub url: String,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_scalars("certConfigMap imageStream secretRef"), transform = reject_objects("platform"))]
#[schemars(transform = ignore_fields("pullMethod"))]
pub struct RegistrySource {
    #[schemars(length(max = 4096), regex(pattern = "^docker://"))]
    pub url: String,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimSource {
    pub name: String,
    pub namespace: Option<String>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("dataSource dataSourceRef selector"), transform = reject_scalars("volumeName"))]
#[schemars(transform = ignore_fields("accessModes storageClassName volumeAttributesClassName volumeMode"))]
pub struct Storage {
    /// The requested size. The disk grows to the request at its next start, and never shrinks.
    pub resources: Option<StorageResources>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[schemars(transform = reject_lists("claims"), transform = ignore_fields("limits"))]
pub struct StorageResources {
    pub requests: Option<BTreeMap<String, Quantity>>,
}
