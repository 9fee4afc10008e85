//! The Tekton Pipeline, with the tasks checkout, build and gitops.
//!
//! Each task fetches the pinned commit from the mirror, so the tasks share no volume, and the pod that runs
//! the repository's Dockerfiles has no credentials.

mod run;
#[cfg(test)]
mod tests;

use anyhow::Result;
pub use run::{PinPurpose, PipelineRun, RunSettings};
use serde_json::{Value, json};

use crate::{
    Lab,
    cluster::{self, TEKTON_API_VERSION},
    slugify, yaml,
};

/// The caches that a run may reuse. Each is a Pipeline parameter that defaults to true.
const REUSE_PARAMS: [&str; 5] = ["catalog", "images", "layers", "dependencies", "mirror"];

fn env_from_param(name: &str) -> Value {
    json!({ "name": name.to_uppercase().replace('-', "_"), "value": format!("$(params.{name})") })
}

impl Lab {
    /// Builds a step. Values are passed only as environment variables, because Tekton substitutes them into a
    /// script unquoted.
    fn build_step(&self, name: &str, script: &str, env: Vec<Value>) -> Value {
        let image = &self.target.tekton.tools_image;
        json!({
            "name": name,
            "image": image.output,
            "imagePullPolicy": image.image_pull_policy,
            "env": env,
            "volumeMounts": [{ "name": "work", "mountPath": "/work" }],
            "script": format!("#!/bin/sh\n{}{script}", crate::host::PRELUDE),
        })
    }

    /// Builds a task that fetches the commit and then runs `step`. `inputs` maps its parameters to the values
    /// that the Pipeline passes.
    fn build_task(
        &self,
        name: &str,
        inputs: &[(String, String)],
        mut step: Value,
        volumes: &[Value],
    ) -> Value {
        let target = &self.target;
        let fetch = vec![
            env_from_param("commit"),
            cluster::build_env_var("READ_URL", &target.git_mirror.read_url),
            cluster::build_env_var("STAGE_PREFIX", &target.source.source_snapshot.stage_ref_prefix),
        ];
        let step_env = crate::json_array(&step["env"]).iter().cloned();
        let result = json!({ "name": "RESULT", "value": "$(results.out.path)" });
        step["env"] = inputs
            .iter()
            .map(|(name, _)| env_from_param(name))
            .chain(step_env)
            .chain([result])
            .collect();
        json!({
            "name": name,
            "params": Vec::from_iter(inputs.iter().map(|(name, value)| json!({ "name": name, "value": value }))),
            "taskSpec": {
                "params": Vec::from_iter(inputs.iter().map(|(name, _)| json!({ "name": name, "type": "string" }))),
                "results": [{ "name": "out", "type": "string" }],
                "steps": [self.build_step("fetch", include_str!("fetch.sh"), fetch), step],
                "volumes": ([&[json!({ "name": "work", "emptyDir": {} })], volumes].concat()),
            },
        })
    }

    pub(crate) fn build_pipeline(&self) -> Result<Value> {
        let target = &self.target;
        let registry = &self.node.registry;
        let lane = &slugify(&self.target.lane);
        let variables = |pairs: &[(&str, &str)]| {
            Vec::from_iter(
                pairs
                    .iter()
                    .map(|(name, value)| cluster::build_env_var(name, value)),
            )
        };
        let inputs = |params: &[String], result: Option<(&str, &str)>| {
            let passed = params
                .iter()
                .map(|name| (name.clone(), format!("$(params.{name})")));
            Vec::from_iter(
                passed
                    .chain(result.map(|(name, task)| (name.into(), format!("$(tasks.{task}.results.out)")))),
            )
        };
        let names = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        let reuse = REUSE_PARAMS.map(|cache_kind| format!("reuse-{cache_kind}"));
        let prefix = &format!("{}/{lane}", registry.endpoint);
        let branch = &target.gitops.branch;

        let plan = self.build_step("plan", include_str!("plan.sh"), vec![]);
        let checkout = self.build_task(
            "checkout",
            &inputs(&names("commit images manifests"), None),
            plan,
            &[],
        );

        let address = &registry.pod_address();
        let mut env = variables(&[
            ("READ_URL", &target.git_mirror.read_url),
            ("GITOPS", branch),
            ("ENDPOINT", &registry.endpoint),
            ("REGISTRY", address),
            ("LANE", lane),
        ]);
        let mirror = reqwest::Url::parse(&target.git_mirror.read_url)?;
        env.extend(
            self.node
                .pod_proxy()?
                .into_iter()
                .flat_map(|proxy| proxy.with_no_proxy(mirror.host_str()).pod_env()),
        );
        let mut images = self.build_step("images", include_str!("images.sh"), env);
        images["securityContext"] = json!({ "privileged": true, "runAsUser": 0 });
        images["volumeMounts"] =
            json!([images["volumeMounts"][0], { "name": "cache", "mountPath": "/cache" }]);
        let cache = json!({ "name": "cache", "hostPath": { "path": format!("/var/cache/brood-lab/{lane}"), "type": "DirectoryOrCreate" } });
        let params = [&names("commit images earlier-catalogs")[..], &reuse].concat();
        let build = self.build_task(
            "build",
            &inputs(&params, Some(("planned", "checkout"))),
            images,
            &[cache],
        );

        let mut env = variables(&[
            ("WRITE_URL", &target.git_mirror.write_url),
            ("GITOPS", branch),
            ("GITOPS_PATH", target.gitops.path.trim_end_matches('/')),
            ("PREFIX", prefix),
            ("APPLICATION_FILE", &target.argo.application_file),
            ("APPLICATION", &yaml::to_string(&self.build_application())),
        ]);
        for (name, key) in [("GIT_USER", "username"), ("GIT_PASSWORD", "password")] {
            env.push(json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": target.push_secret_name(), "key": key } } }));
        }
        let commit = self.build_step("commit", include_str!("commit.sh"), env);
        let gitops = self.build_task(
            "gitops",
            &inputs(
                &names("commit manifests catalog deploy"),
                Some(("built", "build")),
            ),
            commit,
            &[],
        );

        let build_settings = &target.build;
        let defaults = [
            ("images", &*build_settings.images),
            ("manifests", &build_settings.manifests),
            ("catalog", &build_settings.catalog_path),
            ("earlier-catalogs", &build_settings.catalog_path),
            ("deploy", "true"),
        ];
        let defaults = defaults
            .into_iter()
            .chain(reuse.iter().map(|name| (name.as_str(), "true")));
        let params =
            defaults.map(|(name, default)| json!({ "name": name, "type": "string", "default": default }));
        let spec = json!({
            "params": Vec::from_iter([json!({ "name": "commit", "type": "string" })].into_iter().chain(params)),
            "tasks": [checkout, build, gitops],
        });
        Ok(cluster::build_object(
            TEKTON_API_VERSION,
            "Pipeline",
            &target.ci_namespace,
            &target.tekton.pipeline_name,
            json!({ "spec": spec }),
        ))
    }
}
