//! Templates: snapshots of freshly booted guests without user data, from which VMs are cloned.
//!
//! Templates are never shared between tenants, because clones share a kernel address layout and hash keys.

use std::{pin::pin, sync::Arc};

use anyhow::Result;
use brood_image::BuiltImage;
use brood_store::{Snapshot, SnapshotName, Volume};
use brood_supervisor_api::{ProgressStage, VmSpec, stored::SnapshotMetadata};
use brood_vmm::{BootMode, GuestOs};
use futures::{
    FutureExt,
    future::{Either, select},
};

use super::ImageRequest;
use crate::{
    compatibility::select_profile,
    machine::Machine,
    network::Network,
    snapshot::{DISK, LoadedSnapshot},
    vmm_process::SpawnMode,
};

impl ImageRequest<'_> {
    /// Returns the image's template. A disk that starts no agent cannot be cloned, and is returned unchanged.
    pub(super) async fn get_template(&self, image: Arc<LoadedSnapshot>) -> Result<Arc<LoadedSnapshot>> {
        let Self { host, spec, .. } = *self;
        let boot = image.metadata.boot;
        if boot.is_firmware() && spec.startup.system != GuestOs::Linux {
            return Ok(image);
        }
        let create = async {
            let network = Network::create(host).await?;
            if boot == BootMode::Agent {
                let machine = Machine::restore(
                    host,
                    &self.combine_with_kernel_template(&image).await?,
                    &network,
                    Some(spec),
                )
                .await?;
                machine
                    .with_agent_timeout(machine.vm().channel().enter_root())
                    .await?;
                return self.capture_template(machine, network).await;
            }
            match self.boot_once(&image, spec, &network).await? {
                Some(machine) => self.capture_template(machine, network).await,
                None => Ok(image.clone()),
            }
        };
        self.get_or_create(
            self.get_template_name(&image.metadata.image, boot)?,
            create.boxed(),
        )
        .await
    }

    /// Boots `image` until its agent connects. Returns `None` if a disk image starts no agent.
    pub(super) async fn boot_once(
        &self,
        image: &Arc<LoadedSnapshot>,
        spec: &VmSpec,
        network: &Network,
    ) -> Result<Option<Machine>> {
        self.progress.report(
            ProgressStage::Booting,
            format!(
                "Booting {} once, to clone it when its agent has started",
                self.reference
            ),
        );
        network.serve_dhcp(None, &spec.resolv_conf).await?;
        let machine = Machine::boot(self.host, image, spec, network, None, SpawnMode::Boot).await?;
        match machine.wait_for_agent().await {
            Ok(()) => Ok(Some(machine)),
            Err(error) if image.metadata.boot.is_firmware() => {
                self.progress.report(
                    ProgressStage::Booting,
                    format!("{} will be booted, not cloned: {error:#}", self.reference),
                );
                machine.kill().await;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Boots the built-in kernel concurrently with the image pull.
    pub(super) async fn pull_while_booting_kernel(
        &self,
        pull: impl Future<Output = Result<Arc<LoadedSnapshot>>>,
    ) -> Result<Arc<LoadedSnapshot>> {
        if !self.from_template {
            return pull.await;
        }
        // A boot error is ignored here, because it recurs when the template is needed.
        match select(pin!(pull), pin!(self.get_kernel_template())).await {
            Either::Left((Ok(image), kernel_template)) if image.metadata.boot == BootMode::Agent => {
                kernel_template.map(|_| Ok(image)).await
            }
            Either::Left((pulled, _)) => pulled,
            Either::Right((_kernel_template, pull)) => pull.await,
        }
    }

    /// Returns a snapshot of the built-in kernel and agent before they mount the root disk. It serves every
    /// container image.
    async fn get_kernel_template(&self) -> Result<Arc<LoadedSnapshot>> {
        let Self { host, spec, .. } = *self;
        let create = async {
            let volumes = [(DISK.into(), Volume::zeros(&host.store, spec.resources.disk))].into();
            let empty_image = LoadedSnapshot::from_image(
                host,
                "",
                BuiltImage {
                    boot: BootMode::Agent,
                    run_config: Default::default(),
                    volumes,
                },
            )?;
            let network = Network::create(host).await?;
            let mut machine =
                Machine::boot(host, &empty_image, spec, &network, None, SpawnMode::DeferredRoot).await?;
            machine.wait_for_agent().await?;
            LoadedSnapshot::new(host, machine.capture(host).await?.0, None, None)
        };
        self.get_or_create(self.get_template_name("blank", BootMode::Agent)?, create.boxed())
            .await
    }

    async fn combine_with_kernel_template(&self, image: &LoadedSnapshot) -> Result<Arc<LoadedSnapshot>> {
        let kernel_template = self.get_kernel_template().await?;
        let guest = kernel_template.metadata.guest.clone();
        let metadata = serde_json::to_string(&SnapshotMetadata {
            guest,
            ..image.metadata.clone()
        })?;
        let mut snapshot = Snapshot {
            description: metadata,
            ..kernel_template.stored.clone()
        };
        snapshot.volumes.insert(DISK.into(), image.disk.clone());
        LoadedSnapshot::new(self.host, snapshot, None, None)
    }

    /// Captures the template, and reuses its VM as the first clone.
    async fn capture_template(&self, mut machine: Machine, network: Network) -> Result<Arc<LoadedSnapshot>> {
        let template = LoadedSnapshot::new(self.host, machine.capture(self.host).await?.0, None, None)?;
        machine.origin = template.clone();
        self.pool
            .get_or_init(|| self.standby_pools.get_or_create(&template))
            .offer(self.host, machine, network);
        Ok(template)
    }

    pub(super) fn get_template_name(&self, image: &str, boot: BootMode) -> Result<SnapshotName> {
        let Self { host, spec, .. } = self;
        // A full OS retains the name servers that it received by DHCP.
        let resolver = (boot != BootMode::Agent).then_some(&spec.resolv_conf);
        let machine = (spec.resources, select_profile(spec, boot)?, &host.platform);
        let fingerprint = serde_json::to_string(&(image, machine, resolver, host.boot_files.fingerprint()))?;
        Ok(spec.snapshot_name(&format!("template {fingerprint}")))
    }
}
