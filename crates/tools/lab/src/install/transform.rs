//! Transformations of a product's manifest. Each one is idempotent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::{
    cluster::{self, object_name},
    config::{Install, Rewrite, RuntimeProxy, suggest_alternative},
    json_array, json_str,
    proxy::Proxy,
};

fn list_mut<'a>(value: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value
        .get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

fn pod_mut(object: &mut Value) -> Option<&mut Value> {
    let path = match json_str(&object["kind"]) {
        "Pod" => "/spec",
        "CronJob" => "/spec/jobTemplate/spec/template/spec",
        _ => "/spec/template/spec",
    };
    object.pointer_mut(path)
}

fn containers_mut(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = pod
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

impl Install {
    /// Returns the rewrite rule for `image`. A rule's source also matches the same reference with a digest.
    pub(super) fn find_rewrite(&self, image: &str) -> Option<&Rewrite> {
        let find = |image: &str| self.image_rewrites.iter().find(|rewrite| rewrite.source == image);
        find(image).or_else(|| find(image.split_once('@')?.0))
    }

    pub(crate) fn rewrite<'a>(&'a self, image: &'a str) -> &'a str {
        self.find_rewrite(image).map_or(image, |rewrite| &rewrite.target)
    }
}

/// Applies the image rewrites, and returns the original references that were replaced.
pub fn rewrite_images(objects: &mut [Value], install: &Install) -> BTreeSet<String> {
    let mut replaced = BTreeSet::new();
    let mut rewrite = |value: Option<&mut Value>| {
        let Some(Value::String(arg)) = value else { return };
        // Tekton's controller receives images as `-flag IMAGE` or `-flag=IMAGE` arguments.
        let (flag, image) = arg.split_at(
            arg.find('=')
                .filter(|_| arg.starts_with('-'))
                .map_or(0, |index| index + 1),
        );
        if let Some(rewrite) = install.find_rewrite(image) {
            replaced.insert(image.to_owned());
            *arg = format!("{flag}{}", rewrite.target);
        }
    };
    for container in objects.iter_mut().filter_map(pod_mut).flat_map(containers_mut) {
        rewrite(container.get_mut("image"));
        ["args", "command"]
            .iter()
            .for_each(|key| list_mut(container, key).for_each(|arg| rewrite(Some(arg))));
        list_mut(container, "env").for_each(|variable| rewrite(variable.get_mut("value")));
        if let Some(policy) = install.image_pull_policy {
            container["imagePullPolicy"] = json!(policy);
        }
    }
    replaced
}

/// Moves objects and RBAC subjects from the namespace `from` to the namespace `to`.
pub fn rewrite_namespace(objects: &mut [Value], from: &str, to: &str) {
    for object in objects {
        let subjects = list_mut(object, "subjects").filter_map(|subject| subject.get_mut("namespace"));
        subjects
            .filter(|namespace| *namespace == from)
            .for_each(|namespace| *namespace = to.into());
        object
            .pointer_mut("/metadata/namespace")
            .filter(|namespace| *namespace == from)
            .into_iter()
            .for_each(|namespace| *namespace = to.into());
    }
}

pub fn inject_runtime_proxy(
    objects: &mut [Value],
    settings: &RuntimeProxy,
    proxy: Proxy,
    default_namespace: &str,
) -> Result<()> {
    // The components call each other by short Service names, which must bypass the proxy.
    let proxy = proxy.with_no_proxy(
        objects
            .iter()
            .filter(|object| object["kind"] == "Service")
            .map(object_name),
    );
    let mut host_network_namespaces = BTreeSet::new();
    let mut ports = BTreeMap::new();
    let selected = settings
        .deployments
        .iter()
        .map(|name| ("Deployment", name))
        .chain(settings.stateful_sets.iter().map(|name| ("StatefulSet", name)));
    for (kind, workload_name) in selected {
        let Some(workload) = objects
            .iter_mut()
            .find(|object| object["kind"] == kind && object_name(object) == workload_name)
        else {
            let known = objects
                .iter()
                .filter(|object| object["kind"] == kind)
                .map(object_name);
            bail!(
                "runtimeProxy names the {kind} {workload_name}, which the manifest lacks; {}",
                suggest_alternative(workload_name, known)
            );
        };
        let pod = &mut workload["spec"]["template"]["spec"];
        for container in containers_mut(pod).filter(|_| settings.inject_env) {
            let added = proxy.pod_env();
            let retained = json_array(&container["env"])
                .iter()
                .filter(|old| added.iter().all(|new| new["name"] != old["name"]));
            container["env"] = retained.chain(&added).cloned().collect();
        }
        if !settings.host_network {
            continue;
        }
        cluster::use_host_network(pod);
        for port in json_array(&pod["containers"])
            .iter()
            .flat_map(|container| json_array(&container["ports"]))
        {
            if let Some(other) = ports
                .insert(port["containerPort"].to_string(), workload_name)
                .filter(|other| *other != workload_name)
            {
                bail!(
                    "{other} and {workload_name} both listen on {}, so only one can have hostNetwork; remove the other from runtimeProxy",
                    port["containerPort"]
                );
            }
        }
        if kind == "Deployment" && workload["spec"]["strategy"]["type"] != "Recreate" {
            workload["spec"]["strategy"] = cluster::no_surge_strategy();
        }
        host_network_namespaces.insert(
            workload["metadata"]["namespace"]
                .as_str()
                .unwrap_or(default_namespace)
                .to_owned(),
        );
    }
    // Pod Security admission allows hostNetwork only at the privileged level.
    for namespace in objects.iter_mut().filter(|object| {
        object["kind"] == "Namespace" && host_network_namespaces.contains(object_name(object))
    }) {
        if let Some(level) = namespace.pointer_mut("/metadata/labels/pod-security.kubernetes.io~1enforce") {
            *level = "privileged".into();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn rewrite_replaces_all_sources_and_is_idempotent(
            args in vec("(-i=)?(copy/)?[ab]{1,2}(@d)?", 5),
            sources in vec("[ab]{1,2}", 0..4),
        ) {
            let rewrite = |source: &String| Rewrite {
                source: source.clone(),
                target: format!("copy/{source}"),
                ..Rewrite::default()
            };
            let install =
                Install { image_rewrites: sources.iter().map(rewrite).collect(), ..Install::default() };
            let settings =
                RuntimeProxy { deployments: vec!["d".into()], host_network: true, ..RuntimeProxy::default() };
            let pod = json!({
                "initContainers": [{ "image": args[0] }],
                "containers": [{ "image": args[1], "args": args[2..4], "env": [{ "name": "I", "value": args[4] }] }],
            });
            let mut objects = [cluster::build_object(
                "apps/v1",
                "Deployment",
                "n",
                "d",
                json!({ "spec": { "template": { "spec": pod } } }),
            )];
            let mut transform = || {
                rewrite_images(&mut objects, &install);
                inject_runtime_proxy(&mut objects, &settings, Proxy::new("http://proxy:1", &[]).unwrap(), "n")
                    .unwrap();
                objects[0].to_string()
            };
            let first_pass = transform();
            prop_assert_eq!(&transform(), &first_pass);
            for source in &sources {
                prop_assert!(
                    [format!("\"{source}\""), format!("={source}\""), format!("\"{source}@")]
                        .iter()
                        .all(|old| !first_pass.contains(old)),
                    "{}",
                    first_pass
                );
            }
        }
    }
}
