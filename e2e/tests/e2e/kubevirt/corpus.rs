//! Tests of complete manifests: the example, and with `BROOD_CORPUS` also upstream manifests and KubeVirt's
//! schemas.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{IMAGE, start_cluster_with_image};
use crate::{
    support::list_files,
    timeout::{LONG_TIMEOUT, TestTimeout},
};

fn list_corpus_files(directory: &str) -> Vec<PathBuf> {
    std::env::var_os("BROOD_CORPUS")
        .iter()
        .flat_map(|corpus| list_files(&Path::new(corpus).join(directory)))
        .collect()
}

fn read_yaml(path: &Path) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// Returns the fields of `upstream_schema` that `brood_schema` would silently prune.
fn find_dropped_fields(upstream_schema: &Value, brood_schema: &Value, path: &str) -> Vec<String> {
    if brood_schema["x-kubernetes-preserve-unknown-fields"] == true
        || brood_schema["x-kubernetes-validations"][0]["rule"] == "size(self) == 0"
    {
        return vec![];
    }
    if upstream_schema["type"] == "array" {
        return find_dropped_fields(&upstream_schema["items"], &brood_schema["items"], path);
    }
    let fields = upstream_schema["properties"].as_object().into_iter().flatten();
    let field =
        |(name, schema): (&String, _)| match (&brood_schema["properties"][name], format!("{path}.{name}")) {
            (Value::Null, path) => vec![path],
            (brood_schema, path) => find_dropped_fields(schema, brood_schema, &path),
        };
    fields.flat_map(field).collect()
}

#[test]
fn upstream_manifests_are_accepted_and_pools_become_ready() {
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    let cluster = start_cluster_with_image(1);
    for (kind, group) in [
        ("virtualmachine", ""),
        ("virtualmachineinstance", ""),
        ("virtualmachinepool", "pool."),
    ] {
        let brood_schema = cluster.get(&format!("crd/{kind}s.{group}kubevirt.io"))["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        for path in list_corpus_files("schemas")
            .iter()
            .filter(|path| path.to_string_lossy().contains(&format!("kubevirt-{kind}-")))
        {
            let upstream_schema = read_yaml(path);
            let upstream_schema = upstream_schema.get("openAPIV3Schema").unwrap_or(&upstream_schema);
            assert_eq!(
                find_dropped_fields(
                    &upstream_schema["properties"]["spec"],
                    &brood_schema["properties"]["spec"],
                    "spec"
                ),
                [""; 0],
                "{path:?}"
            );
        }
    }
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/pool.yaml");
    for path in list_corpus_files("manifests").into_iter().chain([example]) {
        let mut object = read_yaml(&path);
        if !object["apiVersion"].as_str().unwrap().contains("kubevirt.io") {
            continue;
        }
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default")
            .to_owned();
        let create = |line: String| {
            cluster.kubectl(&Vec::from_iter(
                ["create", "-n", &namespace].into_iter().chain(line.split(' ')),
            ))
        };
        drop(create(format!("namespace {namespace}")));
        cluster
            .kubectl(&[
                "apply",
                "--dry-run=server",
                "--validate=strict",
                "-f",
                &path.to_string_lossy(),
            ])
            .unwrap();
        let Some(spec) = object.pointer_mut("/spec/virtualMachineTemplate/spec/template/spec") else {
            continue;
        };
        let mut prerequisites = Vec::from_iter(
            spec["priorityClassName"]
                .as_str()
                .map(|name| format!("priorityclass {name} --value=1")),
        );
        for volume in spec["volumes"].as_array_mut().unwrap() {
            volume
                .pointer_mut("/containerDisk/image")
                .into_iter()
                .for_each(|image| *image = IMAGE.into());
            let kinds = [
                ("/configMap/name", "configmap {} --from-literal=key=value"),
                ("/serviceAccount/serviceAccountName", "serviceaccount {}"),
                (
                    "/cloudInitNoCloud/secretRef/name",
                    "secret generic {} --from-literal=userdata=#cloud-config",
                ),
            ];
            prerequisites.extend(
                kinds.iter().filter_map(|(pointer, line)| {
                    Some(line.replace("{}", volume.pointer(pointer)?.as_str()?))
                }),
            );
        }
        prerequisites
            .into_iter()
            .for_each(|line| drop(create(line).unwrap()));
        // Each replica is a boot under emulation, and other tests cover scaling.
        object["spec"]["replicas"] = 1.into();
        cluster.apply(&object);
        let pool = format!(
            "vmpool/{} -n {namespace}",
            object["metadata"]["name"].as_str().unwrap()
        );
        cluster.run(&format!(
            "wait {pool} --for=jsonpath={{.status.readyReplicas}}=1 --timeout=400s"
        ));
        cluster.run(&format!("delete {pool} --cascade=foreground"));
    }
}
