//! Resolves the sources of a VM's drives: claims on this host, and snapshots of persistent disks.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brood_api::{
    client::Api,
    kubevirt::NAME_LABEL,
    names,
    objects::is_deleted,
    quantity,
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::{Annotation, Request, SnapshotRef},
};
use brood_hardware::{CLAIM_FILE, DomainSpec, DriveSource};
use brood_supervisor_api::{DiskSave, ResolvedDrive, VmSpec};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ListParams};

use super::sources::Sources;
use crate::Node;

/// Returns the resolved drives, and the template for the VMSnapshots of the VM's own disks. It queries the
/// API server, because a cache could lack the last snapshot of the previous pod.
pub async fn resolve_drives(
    sources: &Sources<'_>,
    domain: &DomainSpec,
) -> Result<(BTreeMap<String, ResolvedDrive>, Option<String>)> {
    let name = sources.pod.labels().get(NAME_LABEL).cloned().unwrap_or_default();
    let vm = names::vm_name(&sources.pod.namespace().unwrap_or_default(), &name);
    let find_latest = async |disk: &str, is_owned: bool| {
        let label = ListParams::default().labels(&format!("{}{disk}", names::DISK_LABEL));
        let is_owned = |snapshot: &VMSnapshot| {
            !is_owned || (snapshot.spec.vm == vm && snapshot.spec.set_uid == domain.machine_uuid)
        };
        let snapshots = sources.api::<VMSnapshot>().list(&label).await?.into_iter();
        anyhow::Ok(
            snapshots
                .filter(|snapshot| is_owned(snapshot) && !is_deleted(snapshot))
                .max_by_key(|snapshot| snapshot.spec.recorded_at),
        )
    };
    let from_snapshot = |snapshot: VMSnapshot, disk: &str| ResolvedDrive::Persistent {
        snapshot: snapshot.name_any(),
        digest: snapshot.spec.digest,
        disk: disk.into(),
    };
    // Snapshots are timestamped from the start of their run, so that a partitioned node cannot supersede its
    // successor, and never earlier than their base snapshot, regardless of clock skew.
    let mut found = BTreeMap::new();
    let mut run_start = Timestamp::now().as_microsecond();
    for (drive, drive_spec) in &domain.drive_specs {
        let source = async {
            if let Some(disk) = &drive_spec.persistent_name
                && let Some(snapshot) = find_latest(disk, true).await?
            {
                run_start = run_start.max(snapshot.spec.recorded_at);
                return Ok(Some(from_snapshot(snapshot, disk)));
            }
            match &drive_spec.source {
                DriveSource::CopyOf(disk) if let Some(snapshot) = find_latest(disk, false).await? => {
                    Ok(Some(from_snapshot(snapshot, disk)))
                }
                DriveSource::CopyOf(claim) | DriveSource::Claim(claim) => {
                    resolve_claim(sources, claim).await.map(Some)
                }
                _ => Ok(None),
            }
        };
        found.extend(
            source
                .await
                .with_context(|| format!("volume {drive}"))?
                .map(|source| (drive.clone(), source)),
        );
    }
    let Some(owner) = Request::from_pod(sources.pod)?.disk_owner else {
        return Ok((found, None));
    };
    let snapshot_owner = SnapshotOwner {
        vm,
        set_uid: domain.machine_uuid.clone(),
        ..SnapshotOwner::default()
    };
    let placeholder = SnapshotRef {
        snapshot: String::new(),
        digest: String::new(),
    };
    let node = &sources.node.config.name;
    let mut template = VMSnapshot::from_ref(
        &placeholder,
        snapshot_owner,
        Purpose::Disks,
        Some(node),
        Timestamp::from_microsecond(run_start)?,
    );
    let disks = domain
        .persistent_drives()
        .map(|(_, disk)| (format!("{}{disk}", names::DISK_LABEL), String::new()));
    template
        .labels_mut()
        .extend(disks.chain([(NAME_LABEL.into(), name)]));
    template.owner_references_mut().push(owner);
    Ok((found, Some(serde_json::to_string(&template)?)))
}

async fn resolve_claim(sources: &Sources<'_>, name: &str) -> Result<ResolvedDrive> {
    let mut claims = sources
        .pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten())
        .filter_map(|volume| volume.persistent_volume_claim.as_ref());
    claims
        .find(|claim| claim.claim_name == name)
        .with_context(|| format!("the data volume {name} has not been saved yet; start its VM"))?;
    let claim = sources.api::<PersistentVolumeClaim>().get(name).await?;
    let uid = claim.uid();
    let claim = claim.spec.unwrap_or_default();
    let unbound = || format!("the claim {name} is not bound");
    let volume = claim.volume_name.with_context(unbound)?;
    let volume = Api::<PersistentVolume>::all(sources.node.client.clone())
        .get(&volume)
        .await?
        .spec
        .unwrap_or_default();
    // The binding is verified because a claim can reference any volume by name.
    ensure!(volume.claim_ref.is_some_and(|bound| bound.uid == uid), unbound());
    let mut path = PathBuf::from(match (volume.local, volume.host_path) {
        (Some(local), _) => local.path,
        (_, Some(host)) => {
            if matches!(host.type_.as_deref(), None | Some("" | "DirectoryOrCreate")) {
                fs_err::create_dir_all(&host.path)?;
            }
            host.path
        }
        _ => bail!(
            "the claim {name} is on a {} volume, which is not supported; use a local or hostPath one, or dataVolumeTemplates",
            volume
                .csi
                .map_or("remote".into(), |csi| format!("CSI ({})", csi.driver))
        ),
    });
    if volume.volume_mode.as_deref() != Some("Block") {
        path.push(CLAIM_FILE);
    }
    let size = claim
        .resources
        .and_then(|resources| resources.requests?.remove("storage"))
        .context("the claim has no storage request")?;
    Ok(ResolvedDrive::Host {
        path,
        size: quantity::parse_units(&size)?.next_multiple_of(1 << 20),
    })
}

/// Creates the VMSnapshot for a disk save, and returns the ID of the save.
pub async fn create_disk_snapshot(
    node: &Node,
    vm_spec: &VmSpec,
    (save, digest): &(DiskSave, String),
) -> Result<String> {
    let mut snapshot: VMSnapshot = serde_json::from_str(
        vm_spec
            .volume_owner
            .as_ref()
            .context("the VM has no persistent disk")?,
    )?;
    snapshot.metadata.name = Some(save.id.clone());
    snapshot.spec.digest = digest.clone();
    snapshot.spec.recorded_at += i64::from(save.number);
    match Api::namespaced(node.client.clone(), &vm_spec.pod.namespace)
        .create(&Default::default(), &snapshot)
        .await
    {
        // The VMSnapshot already exists, or the namespace is deleted or terminating.
        Err(kube::Error::Api(status))
            if matches!(status.code, 404 | 409) || is_namespace_terminating(&status) => {}
        created => drop(created?),
    }
    Ok(save.id.clone())
}

fn is_namespace_terminating(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}
