//! Implements `brood lab infra`, which applies one bundle per node, shared by its lanes, and one bundle per
//! target.

mod delivery;
mod egress;
mod registry;
mod sing_box;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Lab, Mode, Report, State,
    cluster::{self, Bundle, Workload},
};

/// This differs from the field manager of Tekton's and Argo CD's manifests, because a single manager would
/// remove its own labels from a shared namespace.
const FIELD_MANAGER: &str = "brood-lab-infra";

impl Lab {
    pub async fn reconcile_infra(&self, mode: Mode) -> Result<Report> {
        // The objects are built first, so that a missing secret fails before anything is applied.
        let objects = self.build_target_objects().await?;
        let mut report = self.reconcile_node_infra(mode).await?;
        report
            .findings
            .extend(self.apply_target_bundle(objects, mode).await?.findings);
        Ok(report.with_data("sourceWorkspaceBootstrap", self.bootstrap_spec()))
    }

    /// Returns the flattened target settings that a checkout job consumes.
    fn bootstrap_spec(&self) -> Value {
        let target = &self.target;
        let tekton = &self.target.tekton;
        let mirror = &self.target.git_mirror;
        json!({
            "configPath": self.config.path,
            "targetId": target.id,
            "node": target.node,
            "lane": target.lane,
            "ciNamespace": target.ci_namespace,
            "serviceAccountName": tekton.service_account_name,
            "toolsImage": tekton.tools_image.output,
            "imagePullPolicy": tekton.tools_image.image_pull_policy,
            "gitReadUrl": mirror.read_url,
            "gitWriteUrl": mirror.write_url,
            "gitMirrorNamespace": mirror.namespace,
        })
    }

    pub(crate) async fn reconcile_node_infra(&self, mode: Mode) -> Result<Report> {
        let objects = [
            self.build_registry_objects(),
            self.build_egress_objects().await?,
            self.build_host_objects()?,
        ]
        .concat();
        let mut report = self.reconcile_host_infra(mode).await?;
        let hint = "check the image's name, and that the node can pull it";
        report.findings.extend(
            self.apply_and_wait(cluster::node_bundle_name(&self.node.id), objects, hint, mode)
                .await?
                .findings,
        );
        Ok(report)
    }

    pub(crate) async fn reconcile_target_infra(&self, mode: Mode) -> Result<Report> {
        self.apply_target_bundle(self.build_target_objects().await?, mode)
            .await
    }

    async fn build_target_objects(&self) -> Result<Vec<Value>> {
        let target = &self.target;
        let tekton = &self.target.tekton;
        let namespaces = [
            &target.ci_namespace,
            &target.runtime_namespace,
            &target.git_mirror.namespace,
            &target.argo.namespace,
            &tekton.git_workspace_secret.namespace,
            &tekton.runtime_observer_rbac.namespace,
            &tekton.argo_observer_rbac.namespace,
        ];
        let credentials = self.read_upstream_credentials()?;
        let password = self.get_or_generate_mirror_password().await?;
        let namespaces = namespaces.map(|name| cluster::build_namespace(name)).into();
        Ok([
            namespaces,
            self.build_mirror_objects(&credentials, &password)?,
            self.build_delivery_objects(&credentials, &password)?,
        ]
        .concat())
    }

    async fn apply_target_bundle(&self, objects: Vec<Value>, mode: Mode) -> Result<Report> {
        let hint = "run `brood lab tools-image build --confirm`, and then retry";
        self.apply_and_wait(cluster::target_bundle_name(&self.target), objects, hint, mode)
            .await
    }

    async fn apply_and_wait(
        &self,
        name: String,
        objects: Vec<Value>,
        image_pull_hint: &'static str,
        mode: Mode,
    ) -> Result<Report> {
        let mut workloads = Vec::from_iter(objects.iter().filter_map(Workload::from_object));
        let bundle = Bundle {
            name,
            manager: FIELD_MANAGER,
            namespace: "default",
            objects,
        };
        let mut report = Report::from(self.apply_bundle(bundle, mode).await?);
        let has_state = |workload: &Workload, state| {
            report
                .findings
                .iter()
                .any(|item| item.subject == workload.subject() && item.state == state)
        };
        workloads.retain(|workload| !has_state(workload, State::Create));
        for workload in &mut workloads {
            workload.image_pull_hint = Some(image_pull_hint).filter(|_| has_state(workload, State::Created));
        }
        if mode == Mode::Status || mode == Mode::Apply && self.options.wait {
            let timeout = (mode == Mode::Apply).then(|| self.options.effective_timeout(None));
            report
                .findings
                .extend(self.wait_for_readiness(&[], &workloads, timeout).await?);
        }
        Ok(report)
    }
}
