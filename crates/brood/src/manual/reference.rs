//! Generates `docs/reference` from the CRDs, and tests that the committed pages are up to date.

use std::collections::HashMap;

use anyhow::Result;
use brood_api::{
    checkpoint::Checkpoint,
    cocoonset::CocoonSet,
    hibernation::CocoonHibernation,
    kubevirt::{VirtualMachine, VirtualMachineInstance, VirtualMachinePool},
    snapshot::VMSnapshot,
};
use brood_cni_migration::api::{CNIMigration, CNINodeMigration, CNIProvider, NodeNetwork};
use brood_e2e::manual::{heading_anchor, repository_root};
use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1 as meta, util::intstr::IntOrString},
    schemars::{JsonSchema, schema_for},
};
use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

const UPDATE_VARIABLE: &str = "BROOD_UPDATE_REFERENCE";

/// A built-in Kubernetes type, which the reference does not describe again.
struct KubernetesType {
    name: String,
    schema: Value,
}

fn describe_kubernetes_type<T: JsonSchema>() -> KubernetesType {
    KubernetesType {
        name: T::schema_name().rsplit('.').next().unwrap_or_default().into(),
        schema: json!(schema_for!(T)),
    }
}

fn iter_properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flat_map(Map::iter)
}

fn iter_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn as_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn format_code(value: &Value) -> String {
    format!(
        "`{}`",
        value
            .as_str()
            .filter(|text| !text.is_empty())
            .map_or(value.to_string(), Into::into)
    )
}

struct ReferenceWriter {
    kubernetes_types: Vec<KubernetesType>,
    /// The page and heading at which each object type was first described.
    type_locations: HashMap<String, (String, String)>,
    page: String,
}

impl ReferenceWriter {
    fn new() -> Self {
        let kubernetes_types = vec![
            describe_kubernetes_type::<core::Affinity>(),
            describe_kubernetes_type::<core::EnvFromSource>(),
            describe_kubernetes_type::<core::ExecAction>(),
            describe_kubernetes_type::<core::HTTPHeader>(),
            describe_kubernetes_type::<core::LocalObjectReference>(),
            describe_kubernetes_type::<core::PodDNSConfig>(),
            describe_kubernetes_type::<core::ResourceRequirements>(),
            describe_kubernetes_type::<core::Toleration>(),
            describe_kubernetes_type::<core::TopologySpreadConstraint>(),
            describe_kubernetes_type::<meta::Condition>(),
            describe_kubernetes_type::<meta::LabelSelector>(),
            describe_kubernetes_type::<meta::LabelSelectorRequirement>(),
            describe_kubernetes_type::<meta::MicroTime>(),
            describe_kubernetes_type::<meta::Time>(),
            describe_kubernetes_type::<IntOrString>(),
            describe_kubernetes_type::<Quantity>(),
        ];
        Self {
            kubernetes_types,
            type_locations: HashMap::new(),
            page: String::new(),
        }
    }

    fn render_page(&mut self, definition: &Value, guide: &str) -> String {
        let names = &definition["names"];
        let versions = &definition["versions"];
        let kind = as_str(&names["kind"]);
        let schema = &versions[0]["schema"]["openAPIV3Schema"];
        self.page = format!("{}.md", kind.to_lowercase());
        let served_versions = iter_array(versions)
            .map(|version| format!("`{}/{}`", as_str(&definition["group"]), as_str(&version["name"])));
        let resource_names = [&names["plural"]]
            .into_iter()
            .chain(iter_array(&names["shortNames"]))
            .map(format_code);
        let mut page = format!(
            "# {kind} reference\n\n<!-- Generated from the CRD types. To update it: {UPDATE_VARIABLE}=1 cargo test --workspace --bin brood reference -->\n\n\
            {} [The manual](../{guide}.md) explains how to use it.\n\n| API version | Names | Scope |\n|---|---|---|\n| {} | {} | {} |\n",
            self.get_description(schema),
            Vec::from_iter(served_versions).join(", "),
            Vec::from_iter(resource_names).join(", "),
            as_str(&definition["scope"]),
        );
        page += &render_rules(schema);
        for (name, property) in
            iter_properties(schema).filter(|(_, property)| iter_properties(property).next().is_some())
        {
            self.type_locations.insert(
                property["properties"].to_string(),
                (self.page.clone(), name.clone()),
            );
            page += &self.render_section(name, property);
        }
        page
    }

    /// Renders an object's table, followed by the tables of nested objects that are not yet documented.
    fn render_section(&mut self, path: &str, object: &Value) -> String {
        let mut rows = String::new();
        let mut nested_sections = String::new();
        let mut rejected = vec![];
        let mut ignored = vec![];
        for (name, field) in iter_properties(object) {
            match self.get_description(field) {
                description if description.ends_with("not supported by Brood; remove it") => {
                    rejected.push(format!("`{name}`"))
                }
                description if description == "It has no effect." => ignored.push(format!("`{name}`")),
                description => {
                    let kind = self.render_type(&format!("{path}.{name}"), field, &mut nested_sections);
                    let default = match field.get("default").filter(|default| !default.is_null()) {
                        None if iter_array(&object["required"]).any(|required| required == name) => {
                            "required".into()
                        }
                        default => default.map(format_code).unwrap_or_default(),
                    };
                    let cells = [format!("`{name}`"), kind, default, description]
                        .map(|cell| cell.replace('|', "\\|"));
                    rows += &format!("| {} |\n", cells.join(" | "));
                }
            }
        }
        let mut section = format!("\n## `{path}`\n");
        section.extend(
            (!rows.is_empty())
                .then(|| format!("\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n{rows}")),
        );
        for (title, names) in [("Accepted, with no effect", ignored), ("Rejected", rejected)] {
            section.extend((!names.is_empty()).then(|| format!("\n{title}: {}.\n", names.join(", "))));
        }
        section + &render_rules(object) + &nested_sections
    }

    fn render_type(&mut self, path: &str, schema: &Value, nested_sections: &mut String) -> String {
        if iter_properties(schema).next().is_some() {
            return self.render_object(path, schema, nested_sections);
        }
        let bounds =
            |low: &str, high: &str, unit: &str| match [&schema[low], &schema[high]].map(Value::as_f64) {
                [Some(low), Some(high)] => format!(", {low} to {high}{unit}"),
                [Some(low), None] => format!(", at least {low}{unit}"),
                [None, Some(high)] => format!(", at most {high}{unit}"),
                [None, None] => String::new(),
            };
        let values = Vec::from_iter(
            iter_array(&schema["enum"])
                .filter(|value| !value.is_null())
                .map(format_code),
        );
        match as_str(&schema["type"]) {
            _ if !values.is_empty() => values.join(", "),
            "array" => {
                let item = self.render_type(&format!("{path}[]"), &schema["items"], nested_sections);
                format!("list of {item}{}", bounds("minItems", "maxItems", ""))
            }
            "object" if schema["additionalProperties"].is_object() => {
                format!(
                    "map of {}",
                    self.render_type(
                        &format!("{path}.*"),
                        &schema["additionalProperties"],
                        nested_sections
                    )
                )
            }
            "string" if schema["format"] == "date-time" => "time".into(),
            "string" => format!("string{}", bounds("minLength", "maxLength", " characters")),
            "" => "number or string".into(),
            other => format!("{other}{}", bounds("minimum", "maximum", "")),
        }
    }

    fn render_object(&mut self, path: &str, schema: &Value, nested_sections: &mut String) -> String {
        let summarize = |schema| {
            Vec::from_iter(
                iter_properties(schema).map(|(name, field)| (name.clone(), field["description"].clone())),
            )
        };
        if let Some(known) = self
            .kubernetes_types
            .iter()
            .find(|known| summarize(&known.schema) == summarize(schema))
        {
            return format!("Kubernetes' {}", known.name);
        }
        let properties_key = schema["properties"].to_string();
        if !self.type_locations.contains_key(&properties_key) {
            self.type_locations
                .insert(properties_key.clone(), (self.page.clone(), path.into()));
            *nested_sections += &self.render_section(path, schema);
        }
        let (page, heading) = &self.type_locations[&properties_key];
        format!(
            "[object]({}#{})",
            if *page == self.page { "" } else { page },
            heading_anchor(heading)
        )
    }

    /// Returns the field's description. A description inherited from a built-in Kubernetes type is omitted.
    fn get_description(&self, schema: &Value) -> String {
        let is_kubernetes_type = self
            .kubernetes_types
            .iter()
            .any(|known| known.schema["description"] == schema["description"]);
        if is_kubernetes_type {
            String::new()
        } else {
            as_str(&schema["description"]).replace('\n', " ")
        }
    }
}

fn render_rules(object: &Value) -> String {
    let rules = iter_array(&object["x-kubernetes-validations"]).filter_map(|rule| rule["message"].as_str());
    let rules = String::from_iter(rules.map(|message| format!("- {message}\n")));
    if rules.is_empty() {
        rules
    } else {
        format!("\nRules:\n\n{rules}")
    }
}

#[test]
fn reference_is_current() -> Result<()> {
    let kinds = [
        (CocoonSet::crd(), "cocoonset"),
        (CocoonHibernation::crd(), "hibernation"),
        (Checkpoint::crd(), "checkpoints"),
        (VMSnapshot::crd(), "snapshot-format"),
        (VirtualMachineInstance::crd(), "virtual-machines"),
        (VirtualMachine::crd(), "virtual-machines"),
        (VirtualMachinePool::crd_with_all_versions(), "pools"),
        (CNIMigration::crd(), "cni-migration"),
        (CNINodeMigration::crd(), "cni-migration"),
        (CNIProvider::crd(), "cni-migration"),
        (NodeNetwork::crd(), "cni-migration"),
    ];
    let mut writer = ReferenceWriter::new();
    for (definition, guide) in kinds {
        let page = writer.render_page(&json!(definition.spec), guide);
        let path = repository_root().join("docs/reference").join(&writer.page);
        if std::env::var_os(UPDATE_VARIABLE).is_some() {
            fs_err::write(&path, &page)?;
        }
        assert!(
            fs_err::read_to_string(&path)? == page,
            "{} is out of date; run this test with {UPDATE_VARIABLE}=1",
            writer.page
        );
    }
    Ok(())
}
