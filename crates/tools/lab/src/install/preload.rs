//! Copies and pulls images onto the node before a product's pods need them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::Product;
use crate::{
    Finding, Lab, Mode, State,
    config::{Install, Rewrite},
    host::Job,
    image, k3s, sha256,
};

impl Install {
    pub(super) fn rewrites_into(&self, registry: &str) -> impl Iterator<Item = &Rewrite> {
        self.image_rewrites
            .iter()
            .filter(move |rewrite| image::is_in_registry(&rewrite.target, registry))
    }

    /// Maps each rewrite target in `registry` to the image to copy, given the references that were `replaced`
    /// in the manifest.
    fn plan_copies(&self, registry: &str, replaced: &BTreeSet<String>) -> Result<BTreeMap<&str, String>> {
        let mut copies = BTreeMap::new();
        for rewrite in self.rewrites_into(registry) {
            let is_pinned =
                |image: &&String| image.contains('@') && self.find_rewrite(image) == Some(rewrite);
            let pinned = Vec::from_iter(replaced.iter().filter(is_pinned));
            ensure!(
                pinned.len() < 2,
                "the manifest has {} with several digests; write a rewrite for each, with the digest in its source",
                rewrite.source
            );
            let pinned = pinned
                .first()
                .copied()
                .filter(|_| rewrite.pull_image == rewrite.source);
            copies.insert(
                &*rewrite.target,
                image::to_pull_reference(pinned.unwrap_or(&rewrite.pull_image))?,
            );
        }
        Ok(copies)
    }
}

impl Lab {
    pub(super) fn preload_job(&self, product: Product) -> Job<'_> {
        Job::new(
            self.host(),
            format!("{}/{}", self.node.state_dir(), product.command()),
            product.command(),
        )
    }

    /// Returns the path of the file on the node that records the source and the digest of `target`.
    fn copy_metadata_path(&self, target: &str) -> String {
        format!("{}/copies/{}", self.node.state_dir(), sha256(target))
    }

    /// Copies and pulls the images. The node is not contacted if there are none.
    pub(super) async fn preload_images(
        &self,
        product: Product,
        install: &Install,
        replaced: &BTreeSet<String>,
        mode: Mode,
    ) -> Result<Vec<Finding>> {
        let copies = install.plan_copies(&self.node.registry.endpoint, replaced)?;
        let job = self.preload_job(product);
        let pulls = Vec::from_iter(install.preload_images.iter().map(|image| install.rewrite(image)));
        if copies.is_empty() && pulls.is_empty() {
            return Ok(vec![]);
        }
        let crictl = |args: [&str; 2]| {
            Vec::from_iter(
                self.node
                    .k3s
                    .iter()
                    .map(|_| k3s::BINARY)
                    .chain(["crictl"])
                    .chain(args)
                    .map(String::from),
            )
        };
        let mut probe = job.probe_script();
        for target in copies.keys() {
            probe = probe.call([
                "fact",
                &format!("copy {target}"),
                "digest_of",
                &self.node.registry.manifest_url(target)?,
            ]);
            probe = probe.call([
                "fact",
                &format!("receipt {target}"),
                "cat",
                &self.copy_metadata_path(target),
            ]);
        }
        for image in &pulls {
            probe = probe.call(
                ["fact".into(), format!("pull {image}")]
                    .into_iter()
                    .chain(crictl(["inspecti", image])),
            );
        }
        let (facts, run) = job.observe(&probe, mode == Mode::Apply).await?;
        if run.is_running {
            return Ok(run.to_failure_finding("the preload").into_iter().collect());
        }
        let is_outdated = |target: &str| {
            let fact = |fact_kind: &str| {
                facts
                    .get(&format!("{fact_kind} {target}"))
                    .unwrap_or_default()
                    .trim()
            };
            copies
                .get(target)
                .is_some_and(|source| fact("receipt") != format!("{source} {}", fact("copy")))
        };
        let state = |fact_kind: &str, image: &str| match facts.get(&format!("{fact_kind} {image}")) {
            Some(_) if !is_outdated(image) => State::Ok,
            found => State::for_change(found.is_some(), mode),
        };
        let copied = copies.iter().map(|(target, source)| {
            Finding::new(*target, state("copy", target), format!("a copy of {source}"))
        });
        let pulled = pulls
            .iter()
            .map(|image| Finding::new(*image, state("pull", image), "in the node's container runtime"));
        let mut findings = Vec::from_iter(copied.chain(pulled));
        if findings.iter().all(|finding| finding.state == State::Ok) {
            return Ok(findings);
        }
        if mode != Mode::Apply {
            findings.extend(run.to_failure_finding("the last preload"));
            return Ok(findings);
        }
        let mut script = self.builder_script(self.copy_tool(), &self.job_proxy_variables().await?);
        for (target, source) in copies
            .iter()
            .filter(|(target, _)| state("copy", target) != State::Ok)
        {
            let url = self.node.registry.manifest_url(target)?;
            script = script.append("ensure_builder").call([
                "copy",
                source,
                target,
                &url,
                &self.copy_metadata_path(target),
            ]);
        }
        for image in pulls.iter().filter(|image| state("pull", image) != State::Ok) {
            script = script.call(crictl(["pull", image]));
        }
        findings.extend(job.run("", &script).await?.to_failure_finding("the preload"));
        Ok(findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_uses_digest_pinned_by_manifest() {
        let [first, second] = ["1", "2"].map(|digit| format!("a.example/x:v1@sha256:{}", digit.repeat(64)));
        let copy = |pull_image: &str, replaced: &[&str]| {
            let source = "a.example/x:v1".into();
            let target = "node:5000/x:v1".into();
            let image_rewrites = vec![Rewrite {
                source,
                pull_image: pull_image.into(),
                target,
            }];
            let replaced = replaced.iter().map(ToString::to_string).collect();
            let install = Install {
                image_rewrites,
                ..Install::default()
            };
            install
                .plan_copies("node:5000", &replaced)
                .map(|copies| copies["node:5000/x:v1"].clone())
        };
        assert_eq!(
            copy("a.example/x:v1", &[&first]).unwrap(),
            first.replace(":v1", "")
        );
        assert_eq!(
            copy("a.example/x:v1", &["a.example/x:v1"]).unwrap(),
            "a.example/x:v1"
        );
        assert_eq!(copy("b.example/x:v1", &[&first]).unwrap(), "b.example/x:v1");
        assert!(
            copy("a.example/x:v1", &[&first, &second])
                .unwrap_err()
                .to_string()
                .contains("several digests")
        );
    }
}
