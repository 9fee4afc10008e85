//! Installs Brood's objects in a cluster, and uninstalls them.

use anyhow::{Context, Result, ensure};
use brood_api::names::SYSTEM_NAMESPACE;
use brood_cni_migration::install as migrations;
use brood_controller_runtime::manifests::{
    OPERATOR, apply, display_name, is_managed_by_brood, resolve_api, wait_for_crd,
};
use futures::{FutureExt, future::try_join_all};
use k8s_openapi::{
    api::apps::v1::Deployment,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::{Value, json};

use crate::{Group, Values, objects};

/// Applies the objects and waits until the CRDs are established. Returns the names of the objects that were
/// deleted because their group is disabled.
pub async fn install(client: &Client, mut values: Values) -> Result<Vec<String>> {
    let deployments = Api::<DynamicObject>::namespaced_with(
        client.clone(),
        SYSTEM_NAMESPACE,
        &ApiResource::erase::<Deployment>(&()),
    );
    ensure!(
        !values.image.is_empty() || deployments.get_metadata_opt(OPERATOR).await?.is_none(),
        "the operator runs in this cluster as a Deployment; give --image and its other options again, or run `brood uninstall` first"
    );
    disable_foreign_groups(client, &mut values).await?;

    let (retained, others): (Vec<_>, Vec<_>) = objects::desired_objects(&values)
        .into_iter()
        .partition(objects::is_retained);
    try_join_all(retained.iter().map(|object| apply(client, object.clone()))).await?;
    for object in others {
        apply(client, object).await?;
    }
    try_join_all(crd_names(&retained).map(|name| wait_for_crd(client, name).map(anyhow::Ok))).await?;
    // The operator also applies the providers, but a subsequent command may run before it does.
    if values.groups.is_enabled(Group::Migrations) {
        migrations::apply_builtin_providers(client).await?;
    }
    delete_objects(
        client,
        Group::ALL
            .into_iter()
            .filter(|group| !values.groups.is_enabled(*group))
            .flat_map(all_group_objects),
    )
    .await
}

/// Returns the names of the deleted objects.
pub async fn uninstall(client: &Client) -> Result<Vec<String>> {
    // The operator is deleted before its RBAC objects.
    let operator = objects::operator_objects(&json!({})).into_iter().rev();
    delete_objects(
        client,
        operator
            .chain(Group::ALL.into_iter().flat_map(all_group_objects))
            .chain(objects::group_objects(None)),
    )
    .await
}

/// Disables the groups whose CRDs another product has installed.
async fn disable_foreign_groups(client: &Client, values: &mut Values) -> Result<()> {
    let api = Api::<DynamicObject>::all_with(
        client.clone(),
        &ApiResource::erase::<CustomResourceDefinition>(&()),
    );
    for group in [None].into_iter().chain(Group::ALL.map(Some)) {
        if group.is_some_and(|group| !values.groups.is_enabled(group)) {
            continue;
        }
        let existing =
            try_join_all(crd_names(&objects::group_objects(group)).map(|name| api.get_metadata_opt(name)))
                .await?;
        let Some(foreign) = existing
            .iter()
            .flatten()
            .find(|definition| !is_managed_by_brood(*definition))
        else {
            continue;
        };
        let message = format!(
            "another product has installed {}, which Brood will not overwrite",
            foreign.name_any()
        );
        let group = group.context(message.clone())?;
        // An installation without the CocoonSet CRD is usually a mistake, so it must be requested explicitly.
        ensure!(
            group != Group::Sets,
            "{message}; remove that, or give --cocoonset=false"
        );
        tracing::warn!("{message}, so continuing as with --{}=false", group.name());
        *values.groups.flag_mut(group) = false;
    }
    Ok(())
}

fn crd_names(objects: &[Value]) -> impl Iterator<Item = &str> {
    objects
        .iter()
        .filter(|object| objects::is_crd(object))
        .filter_map(|object| object["metadata"]["name"].as_str())
}

/// Returns the objects of `group`, including those that other commands create.
fn all_group_objects(group: Group) -> impl Iterator<Item = Value> {
    (group == Group::Migrations)
        .then(migrations::agent_objects)
        .into_iter()
        .flatten()
        .chain(objects::group_objects(Some(group)))
}

async fn delete_objects(client: &Client, objects: impl Iterator<Item = Value>) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    for object in objects.filter(|object| !objects::is_retained(object)) {
        let name = display_name(&object);
        let (api, object) = resolve_api(client, object)?;
        match api.delete(&object.name_any(), &Default::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            deleted => removed.push(
                deleted
                    .with_context(|| format!("deleting {name}"))
                    .map(|_| name)?,
            ),
        }
    }
    Ok(removed)
}
