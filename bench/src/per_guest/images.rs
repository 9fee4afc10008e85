//! Measures the first and second boot of an image.

use std::time::Instant;

use anyhow::Result;
use brood_e2e::{Guest, Node, REGISTRY, Vm};
use brood_supervisor_api::Origin;

use super::{Bench, SamplePair};
use crate::{report::Samples, timing::record_duration};

impl Bench<'_> {
    /// Starts a VM and waits until its agent responds, which makes it ready.
    async fn start_image(&self, node: &Node, image: &str) -> Result<Vm> {
        Vm::start(
            &node.supervisor,
            self.guest,
            Origin::Image {
                reference: image.into(),
                from_template: true,
            },
        )
        .await
    }

    /// With `is_warm_node`, the node first runs a VM from another image.
    pub(super) async fn measure_first_boot(&self, rounds: usize, is_warm_node: bool) -> Result<SamplePair> {
        let other = if self.guest.image == Guest::MEDIUM.image {
            Guest::PYTHON
        } else {
            Guest::MEDIUM
        }
        .image;
        let [mut brood, mut baseline] = SamplePair::default();
        for _ in 0..rounds {
            let node = Node::start(1, &["--local-registry", REGISTRY]).await?;
            if is_warm_node {
                self.start_image(&node, other).await?.remove().await?;
            }
            record_duration(&mut brood, self.start_image(&node, self.guest.image))
                .await?
                .remove()
                .await?;
            drop(node);
            let directory = brood_e2e::create_scratch_dir()?;
            let network = self.baselines.create_network().await?;
            let boot = async {
                self.baselines
                    .pull(directory.path())
                    .await
                    .map(|()| self.baselines.boot(network, None))?
                    .await
            };
            record_duration(&mut baseline, boot).await?;
        }
        Ok([brood, baseline])
    }

    /// Each round uses a new node, because a third VM would get a standby QEMU.
    pub(super) async fn measure_second_boot(&self, rounds: usize) -> Result<(SamplePair, SamplePair)> {
        let ([mut brood, mut baseline], [mut brood_exec, mut baseline_exec]) = Default::default();
        for _ in 0..rounds {
            let node = Node::start(1, &["--local-registry", REGISTRY]).await?;
            self.start_image(&node, self.guest.image).await?.remove().await?;
            let start_vm = async {
                let start = Instant::now();
                let vm = self.start_image(&node, self.guest.image).await?;
                Samples::add_duration(&mut brood, start.elapsed());
                vm.exec(&["true"], b"").await.map(|_| vm)
            };
            record_duration(&mut brood_exec, start_vm).await?.remove().await?;
            drop(node);
            self.baselines.reset_disk()?;
            let network = self.baselines.create_network().await?;
            let boot = async {
                let start = Instant::now();
                let qemu = self.baselines.boot(network, None).await?;
                Samples::add_duration(&mut baseline, start.elapsed());
                qemu.exec(&["true"], b"").await.map(|()| qemu)
            };
            record_duration(&mut baseline_exec, boot).await?;
        }
        Ok(([brood, baseline], [brood_exec, baseline_exec]))
    }
}
