//! Tests that the Helm chart renders what `brood install` applies.

use std::collections::BTreeMap;

use brood_e2e::{REGISTRY, brood_command, create_scratch_dir, run_with_input};
use serde_json::{Value, json};

use super::{IMAGE, assert_rejected, helm_command, run_with_args};
use crate::{
    support::merge_objects,
    timeout::{DEFAULT_TIMEOUT, TestTimeout},
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/brood");

/// Parses objects, keyed by kind, namespace and name. Nulls become empty lists, because a template renders an
/// empty list as null.
fn parse_objects(yaml: &str) -> BTreeMap<String, Value> {
    fn normalize(value: &mut Value) {
        match value {
            Value::Null => *value = json!([]),
            Value::Array(items) => items.iter_mut().for_each(normalize),
            Value::Object(fields) => fields.values_mut().for_each(normalize),
            _ => {}
        }
    }
    let with_key = |mut object: Value| {
        let key = format!(
            "{} {} {}",
            object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]
        );
        normalize(&mut object);
        (key, object)
    };
    let documents = serde_saphyr::from_multiple::<Value>(yaml).unwrap().into_iter();
    documents
        .filter(|object| !object.is_null() && object["kind"] != "Namespace")
        .map(with_key)
        .collect()
}

#[test]
fn chart_has_the_objects_of_brood_install() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    let home_dir = create_scratch_dir().unwrap();
    let template = |values: &Value| {
        let mut command = helm_command(home_dir.path(), "template", Some(CHART.as_ref()));
        run_with_input(command.arg("--values=-"), values.to_string().as_bytes())
    };
    let special_characters = "http://a: {{ b }} #'\"\n- c";
    let all_values = json!({
        "image": IMAGE, "replicas": 3, "hostNetwork": true, "localRegistry": special_characters, "snapshotRepository": "example.com/vms",
        "registrySecret": "007", "registryCaSecret": "true", "cocoonset": false, "kubevirt": false,
    });
    let minimal_values = json!({ "image": IMAGE, "localRegistry": REGISTRY });
    for values in [
        minimal_values.clone(),
        merge_objects(minimal_values, &json!({ "pools": false, "cni": false })),
        all_values,
    ] {
        let flag = |(key, value): (&String, &Value)| {
            let name = String::from_iter(key.chars().map(|c| {
                if c.is_uppercase() {
                    format!("-{c}")
                } else {
                    c.into()
                }
            }));
            match key.as_str() {
                "hostNetwork" => "--host-network".into(),
                _ => format!(
                    "--{}={}",
                    name.to_lowercase(),
                    value.as_str().map_or(value.to_string(), Into::into)
                ),
            }
        };
        let flags = values.as_object().unwrap().iter().map(flag);
        let install_objects = parse_objects(
            &run_with_input(brood_command().args(["install", "--dry-run"]).args(flags), b"").unwrap(),
        );
        let helm_objects = parse_objects(&template(&values).unwrap());
        assert_eq!(
            Vec::from_iter(install_objects.keys()),
            Vec::from_iter(helm_objects.keys())
        );
        install_objects
            .iter()
            .for_each(|(key, object)| assert_eq!(*object, helm_objects[key], "{key}"));
        let has_pools = install_objects
            .keys()
            .any(|key| key.contains("virtualmachinepools"));
        assert_eq!(has_pools, values["pools"] != false && values["kubevirt"] != false);
    }
    assert_rejected(template(&json!({})), "brood image build");
    assert_rejected(
        template(&json!({ "image": IMAGE, "kubeVirt": false })),
        "kubeVirt",
    );
    let wrong_namespace = helm_command(home_dir.path(), "template", Some(CHART.as_ref()));
    assert_rejected(
        run_with_args(wrong_namespace, "--namespace=default --set image=any"),
        "--namespace brood-system",
    );
    assert_rejected(template(&json!({ "image": IMAGE })), "set localRegistry");
    assert_rejected(
        run_with_args(brood_command(), "install --dry-run --image any"),
        "give --local-registry",
    );

    // Argo CD renders charts like this, with a list of served API versions and no cluster lookups.
    let render_with_kubevirt = |extra_args: &str| {
        let line = "--api-versions kubevirt.io/v1/VirtualMachine --set image=any,localRegistry=any";
        run_with_args(
            helm_command(home_dir.path(), "template", Some(CHART.as_ref())),
            &format!("{line}{extra_args}"),
        )
    };
    assert_rejected(render_with_kubevirt(""), "set kubevirt=false");
    render_with_kubevirt(",kubevirt=false").unwrap();
    render_with_kubevirt(" --api-versions brood.dev/v1alpha1/VMSnapshot").unwrap();
}
