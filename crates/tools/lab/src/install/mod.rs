//! Installs Tekton and Argo CD from their upstream manifests.

mod manifest;
mod preload;
mod transform;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    Lab, Mode, Report, State,
    cluster::{self, Bundle, Workload},
    config::{Install, suggest_alternative},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Tekton,
    Argo,
}

impl Product {
    fn command(self) -> &'static str {
        if self == Self::Tekton { "tekton" } else { "argo" }
    }
}

/// Returns the items of `known` whose names are in `selected`. An unknown name is an error.
fn select_by_name<'a, T>(
    known: &'a [T],
    get_name: fn(&T) -> &str,
    selected: &[String],
    field: &str,
) -> Result<Vec<&'a T>> {
    if let Some(unknown) = selected
        .iter()
        .find(|name| known.iter().all(|item| get_name(item) != *name))
    {
        bail!(
            "{field} names {unknown}, which the manifest lacks; {}",
            suggest_alternative(unknown, BTreeSet::from_iter(known.iter().map(get_name)))
        );
    }
    Ok(known
        .iter()
        .filter(|item| selected.iter().any(|name| name == get_name(item)))
        .collect())
}

impl Lab {
    /// Returns the product's install settings and its default namespace.
    fn install_settings(&self, product: Product) -> (&Install, &str) {
        match product {
            Product::Tekton => (&self.target.tekton.install.common, "tekton-pipelines"),
            Product::Argo => (&self.target.argo.install.common, &self.target.argo.namespace),
        }
    }

    /// Returns the product's transformed objects, and the image references that were replaced in them.
    async fn build_product_objects(&self, product: Product) -> Result<(Vec<Value>, BTreeSet<String>)> {
        let (install, namespace) = self.install_settings(product);
        let mut objects = Vec::new();
        if product == Product::Argo {
            objects.push(cluster::build_namespace(namespace));
            objects.extend(
                self.load_manifest(&self.target.argo.install.manifest_url, &install.version)
                    .await?,
            );
            transform::rewrite_namespace(&mut objects, "argocd", namespace);
        } else {
            for manifest in &self.target.tekton.install.manifests {
                objects.extend(self.load_manifest(&manifest.url, &install.version).await?);
            }
        }
        let replaced = transform::rewrite_images(&mut objects, install);
        for rewrite in &install.image_rewrites {
            if !replaced
                .iter()
                .any(|image| install.find_rewrite(image) == Some(rewrite))
            {
                self.report_progress(&format!(
                    "imageRewrites has {}, which the manifest does not use",
                    rewrite.source
                ));
            }
        }
        let proxy_settings = &install.runtime_proxy;
        if proxy_settings.is_enabled() {
            transform::inject_runtime_proxy(
                &mut objects,
                proxy_settings,
                proxy_settings.resolve(&self.config, &self.node)?,
                namespace,
            )?;
        }
        Ok((objects, replaced))
    }

    fn list_expected_workloads(&self, product: Product, objects: &[Value]) -> Result<Vec<Workload>> {
        let mut workloads = Vec::from_iter(objects.iter().filter_map(Workload::from_object));
        for workload in workloads
            .iter_mut()
            .filter(|workload| workload.namespace.is_empty())
        {
            workload.namespace = self.install_settings(product).1.into();
        }
        let (sets, deployments): (Vec<_>, Vec<_>) = workloads
            .iter()
            .cloned()
            .partition(|workload| workload.kind == "StatefulSet");
        let tekton = &self.target.tekton.install;
        let argo = &self.target.argo.install;
        let selected = match product {
            Product::Tekton => select_by_name(
                &workloads,
                |item| &item.namespace,
                &tekton.expected_deployment_namespaces,
                "expectedDeploymentNamespaces",
            )?,
            Product::Argo => [
                select_by_name(
                    &deployments,
                    |item| &item.name,
                    &argo.expected_deployments,
                    "expectedDeployments",
                )?,
                select_by_name(
                    &sets,
                    |item| &item.name,
                    &argo.expected_stateful_sets,
                    "expectedStatefulSets",
                )?,
            ]
            .concat(),
        };
        Ok(if selected.is_empty() {
            workloads.clone()
        } else {
            selected.into_iter().cloned().collect()
        })
    }

    pub async fn reconcile_product(&self, product: Product, mode: Mode) -> Result<Report> {
        let (install, namespace) = self.install_settings(product);
        if !install.enabled {
            return Ok(Report::single(
                product.command(),
                State::Ok,
                "its install is disabled, so it is unmanaged",
            ));
        }
        let (objects, replaced) = self.build_product_objects(product).await?;
        let mut workloads = self.list_expected_workloads(product, &objects)?;
        let mut crds = install.required_crds.clone();
        if crds.is_empty() {
            crds.extend(
                objects
                    .iter()
                    .filter(|object| object["kind"] == "CustomResourceDefinition")
                    .map(|object| cluster::object_name(object).into()),
            );
        }
        let mut report = Report::from(self.preload_images(product, install, &replaced, mode).await?);
        if mode == Mode::Apply && !report.is_healthy() {
            return Ok(report);
        }
        let name = if product == Product::Argo {
            cluster::argo_bundle_name(&self.target)
        } else {
            "tekton".into()
        };
        report.findings.extend(
            self.apply_bundle(
                Bundle {
                    name,
                    manager: &install.field_manager,
                    namespace,
                    objects,
                },
                mode,
            )
            .await?,
        );
        if mode == Mode::Status || mode == Mode::Apply && self.options.wait {
            let is_missing = |subject: String| {
                report
                    .findings
                    .iter()
                    .any(|item| item.subject == subject && item.state == State::Create)
            };
            workloads.retain(|workload| !is_missing(workload.subject()));
            crds.retain(|name| !is_missing(format!("CustomResourceDefinition {name}")));
            let timeout = (mode == Mode::Apply).then(|| {
                self.options
                    .effective_timeout(Some(install.readiness_timeout_seconds))
            });
            report
                .findings
                .extend(self.wait_for_readiness(&crds, &workloads, timeout).await?);
        }
        Ok(report)
    }

    /// Returns the logs of the preload job and of the expected workloads.
    pub async fn get_install_logs(&self, product: Product, lines: u32) -> Result<Report> {
        let cluster = self.cluster().await?;
        let install = self.install_settings(product).0;
        let has_job = install
            .rewrites_into(&self.node.registry.endpoint)
            .next()
            .is_some()
            || !install.preload_images.is_empty();
        let mut report = if has_job {
            self.preload_job(product).get_logs(lines).await?
        } else {
            Report::default()
        };
        for workload in
            self.list_expected_workloads(product, &self.build_product_objects(product).await?.0)?
        {
            match cluster
                .api("apps/v1", &workload.kind, &workload.namespace)
                .get_opt(&workload.name)
                .await?
            {
                Some(live) => report.log.extend(
                    Report::from_log(
                        &cluster
                            .get_logs(&workload.namespace, &Workload::pod_labels(&live.data), lines)
                            .await?,
                    )
                    .log,
                ),
                None => report.add(workload.subject(), State::Create, "it does not exist"),
            }
        }
        Ok(report)
    }
}
