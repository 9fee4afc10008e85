//! Detects conflicts between two targets.

use crate::{
    config::{
        errors::{ValidationErrors, child_path},
        *,
    },
    slugify,
};

/// Rejects two targets that would overwrite each other's objects.
pub(super) fn validate_no_conflicts(
    previous: &Target,
    target: &Target,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    let mut require_distinct = |key: &str, has_conflict: bool, fix: &str| {
        errors.require(
            !has_conflict,
            &child_path(field_path, key),
            format!("it conflicts with the target {}; {fix}", previous.id),
        );
    };
    if !previous.enabled || !target.enabled {
        return;
    }
    if previous.node == target.node && previous.lane == target.lane {
        return require_distinct("lane", true, "choose another");
    }
    require_distinct(
        "id",
        slugify(&previous.id) == slugify(&target.id),
        "choose another",
    );
    let branch = |target: &Target| (target.source.repository.clone(), target.gitops.branch.clone());
    require_distinct(
        "gitops.branch",
        branch(previous) == branch(target),
        "choose another",
    );
    if previous.node != target.node {
        return;
    }
    let pipeline = |target: &Target| (target.ci_namespace.clone(), target.tekton.pipeline_name.clone());
    require_distinct(
        "tekton.pipelineName",
        pipeline(previous) == pipeline(target),
        "choose another",
    );
    let application = |target: &Target| {
        (
            target.argo.namespace.clone(),
            target.argo.application_name.clone(),
        )
    };
    require_distinct(
        "argo.applicationName",
        application(previous) == application(target),
        "choose another",
    );
    let project = |target: &Target| (target.argo.namespace.clone(), target.argo.project_name.clone());
    let scope = |target: &Target| {
        (
            target.git_mirror.read_url.clone(),
            target.runtime_namespace.clone(),
        )
    };
    require_distinct(
        "argo.projectName",
        project(previous) == project(target) && scope(previous) != scope(target),
        "choose another",
    );
    let bindings = |target: &Target| {
        [
            &target.tekton.runtime_observer_rbac,
            &target.tekton.argo_observer_rbac,
        ]
        .map(|observer| (observer.namespace.clone(), observer.role_binding_name.clone()))
    };
    let account = |target: &Target| {
        (
            target.ci_namespace.clone(),
            target.tekton.service_account_name.clone(),
        )
    };
    for (key, binding) in ["runtimeObserverRbac", "argoObserverRbac"]
        .into_iter()
        .zip(bindings(target))
    {
        require_distinct(
            &format!("tekton.{key}.roleBindingName"),
            bindings(previous).contains(&binding) && account(previous) != account(target),
            "choose another",
        );
    }
    let first = &previous.tekton.tools_image;
    let second = &target.tekton.tools_image;
    require_distinct(
        "tekton.toolsImage.output",
        first.output == second.output && first != second,
        "choose another, or build both in the same way",
    );
    let first = &previous.tekton.install;
    let second = &target.tekton.install;
    let urls =
        |install: &TektonInstall| Vec::from_iter(install.manifests.iter().map(|first| first.url.clone()));
    require_distinct(
        "tekton.install",
        first.common.enabled
            && second.common.enabled
            && (urls(first) != urls(second)
                || effective_settings(&first.common) != effective_settings(&second.common)),
        "a node has one Tekton, so use the same settings in both, or write enabled: false in one",
    );
    let first = &previous.argo.install;
    let second = &target.argo.install;
    if first.common.enabled && second.common.enabled {
        require_distinct(
            "argo.namespace",
            previous.argo.namespace != target.argo.namespace,
            "Argo CD's cluster-wide bindings name one namespace, so use the same namespace in both",
        );
        require_distinct(
            "argo.install",
            first.manifest_url != second.manifest_url
                || effective_settings(&first.common) != effective_settings(&second.common),
            "a node has one Argo CD, so use the same settings in both, or write enabled: false in one",
        );
    }
    let server = |target: &Target| {
        let (read_url, write_url, sync_job_prefix, flush_job_prefix, egress_proxy) = Default::default();
        let mirror = Mirror {
            read_url,
            write_url,
            sync_job_prefix,
            flush_job_prefix,
            egress_proxy,
            ..target.git_mirror.clone()
        };
        (mirror, target.tekton.tools_image.output.clone())
    };
    let first = &previous.git_mirror;
    let second = &target.git_mirror;
    let is_shared = first.namespace == second.namespace
        && (first.service_read_name == second.service_read_name || first.secret_name == second.secret_name);
    require_distinct(
        "gitMirror",
        is_shared && server(previous) != server(target),
        "use a separate namespace, or the same settings and tools image",
    );
}

/// Returns the settings that determine which objects an install applies.
fn effective_settings(install: &Install) -> impl PartialEq {
    let Install {
        version,
        field_manager,
        image_pull_policy,
        image_rewrites,
        runtime_proxy,
        ..
    } = install;
    let proxy = runtime_proxy.is_enabled().then(|| RuntimeProxy {
        enabled: None,
        ..runtime_proxy.clone()
    });
    (version, field_manager, image_pull_policy, image_rewrites, proxy)
}
