//! Generates the Helm chart by serializing the objects as YAML and replacing placeholders with template
//! expressions.

use std::{cell::RefCell, path::Path};

use anyhow::{Context, Result, ensure};
use clap::{Args, FromArgMatches};
use fs_err as fs;
use serde_json::{Value, json};

use crate::{Group, Values, deployment::ValueSource, objects};

const GENERATED_NOTICE: &str = "Made by `brood chart`. Change the definitions in Rust, and run that again.";
const PLACEHOLDER_PREFIX: &str = "HELM_PLACEHOLDER_";

pub fn write_chart(directory: &Path) -> Result<()> {
    let is_writable = !directory.exists()
        || fs::read_dir(directory)?.next().is_none()
        || fs::read_to_string(directory.join("Chart.yaml")).is_ok_and(|text| text.contains(GENERATED_NOTICE));
    ensure!(
        is_writable,
        "{} is not empty and is not Brood's chart; choose another directory",
        directory.display()
    );
    let write = |name: &str, text: &str| fs::write(directory.join(name), text);
    let write_template = |name: &str, text: &str| {
        write(
            &format!("templates/{name}.yaml"),
            &format!("{{{{- /* {GENERATED_NOTICE} */}}}}\n{text}"),
        )
    };
    fs::create_dir_all(directory.join("templates"))?;

    let version = env!("CARGO_PKG_VERSION");
    let chart = json!({
        "apiVersion": "v2", "name": "brood", "description": "Virtual machines for AI agents on Kubernetes",
        // Kubernetes 1.30 is the first release with ValidatingAdmissionPolicy.
        "kubeVersion": ">=1.30.0-0", "version": version, "appVersion": version,
    });
    write(
        "Chart.yaml",
        &format!("# {GENERATED_NOTICE}\n{}", serde_saphyr::to_string(&chart)?),
    )?;
    let schema = values_schema();
    write("values.schema.json", &format!("{schema:#}\n"))?;
    write("values.yaml", &render_defaults(&schema)?)?;

    let placeholders = Placeholders::default();
    let operator = escape_yaml(&objects::operator_objects(&placeholders))?;
    write_template(
        "operator",
        &(include_str!("checks.tpl").to_owned() + &placeholders.substitute(&operator)?),
    )?;
    write_template("core", &render_group(None)?)?;
    for group in Group::ALL {
        let condition = String::from_iter(
            group
                .required_groups()
                .map(|required| format!(" .Values.{}", required.name())),
        );
        write_template(
            group.name(),
            &format!(
                "{{{{- if and{condition} }}}}\n{}{{{{- end }}}}\n",
                render_group(Some(group))?
            ),
        )?;
    }
    Ok(())
}

fn render_group(group: Option<Group>) -> Result<String> {
    let objects = objects::group_objects(group);
    let remedy = group.map_or("remove it".into(), |group| format!("set {}=false", group.name()));
    let guard = |definition: &Value| {
        let name = &definition["metadata"]["name"];
        let spec = &definition["spec"];
        let kind = [
            &spec["group"],
            &spec["versions"][0]["name"],
            &spec["names"]["kind"],
        ]
        .map(|part| part.as_str().unwrap_or_default())
        .join("/");
        let arguments =
            format!(r#""name" {name} "kind" {kind:?} "fix" {remedy:?} "served" .Capabilities.APIVersions"#);
        format!("{{{{- include \"brood.refuseForeign\" (dict {arguments}) }}}}\n")
    };
    Ok(
        String::from_iter(objects.iter().filter(|object| objects::is_crd(object)).map(guard))
            + &escape_yaml(&objects)?,
    )
}

/// Serializes `objects` and escapes anything that Helm would evaluate as an expression.
fn escape_yaml(objects: &[Value]) -> Result<String> {
    Ok(objects::to_yaml(objects)?.replace("{{", r#"{{ "{{" }}"#))
}

/// Returns the values schema, with which Helm rejects a misspelled key.
fn values_schema() -> Value {
    let properties = schemars::schema_for!(Values).to_value()["properties"].take();
    // A parent chart adds the `global` key.
    json!({ "type": "object", "properties": properties, "patternProperties": { "^global$": {} }, "additionalProperties": false })
}

fn render_defaults(schema: &Value) -> Result<String> {
    let no_flags = Values::augment_args(clap::Command::new("install")).try_get_matches_from(["install"])?;
    let values = json!(Values::from_arg_matches(&no_flags)?);
    let entry = |(key, value): (&String, &Value)| {
        format!(
            "\n# {}.\n{key}: {value}\n",
            schema["properties"][key]["description"]
                .as_str()
                .unwrap_or_default()
                .replace('\n', "\n# ")
        )
    };
    Ok(format!(
        "# {GENERATED_NOTICE}\n{}",
        String::from_iter(values.as_object().into_iter().flatten().map(entry))
    ))
}

enum Expression {
    /// The expression replaces a scalar.
    Value(String),
    /// The control action replaces a list item.
    Control(String),
}

/// Each placeholder is `PLACEHOLDER_PREFIX` followed by the index of its expression.
#[derive(Default)]
struct Placeholders(RefCell<Vec<Expression>>);

impl Placeholders {
    fn add(&self, expression: Expression) -> Value {
        let mut all = self.0.borrow_mut();
        all.push(expression);
        format!("{PLACEHOLDER_PREFIX}{}", all.len() - 1).into()
    }

    fn substitute(&self, yaml: &str) -> Result<String> {
        let line = |line: &str| {
            let Some((before, number)) = line.split_once(PLACEHOLDER_PREFIX) else {
                return Ok(format!("{line}\n"));
            };
            Ok(
                match self
                    .0
                    .borrow()
                    .get(number.parse::<usize>()?)
                    .context("a placeholder is unknown")?
                {
                    // The value is rendered as JSON so that user input remains a single scalar.
                    Expression::Value(value) => format!("{before}{{{{ {value} | toJson }}}}\n"),
                    Expression::Control(action) => {
                        format!("{}{{{{- {action} }}}}\n", before.trim_end_matches("- "))
                    }
                },
            )
        };
        yaml.lines().map(line).collect()
    }
}

impl ValueSource for Placeholders {
    fn value(&self, key: &str) -> Value {
        self.add(Expression::Value(format!(".Values.{key}")))
    }

    fn flag(&self, name: &str, key: &str) -> Value {
        self.add(Expression::Value(format!(
            r#"printf "--{name}=%v" .Values.{key}"#
        )))
    }

    fn item_if_set(&self, key: &str, item: Value) -> Vec<Value> {
        vec![
            self.add(Expression::Control(format!("if .Values.{key}"))),
            item,
            self.add(Expression::Control("end".into())),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMITTED_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../deploy/helm/brood");
    const UPDATE_VARIABLE: &str = "BROOD_UPDATE_CHART";

    #[test]
    fn default_values_are_valid_yaml() -> Result<()> {
        let schema = values_schema();
        let values: Value = serde_saphyr::from_str(&render_defaults(&schema)?)?;
        let list_keys = |object: &Value| object.as_object().map(|map| Vec::from_iter(map.keys().cloned()));
        assert_eq!(list_keys(&values), list_keys(&schema["properties"]));
        Ok(())
    }

    #[test]
    fn committed_chart_is_current() -> Result<()> {
        if std::env::var_os(UPDATE_VARIABLE).is_some() {
            write_chart(Path::new(COMMITTED_CHART))?;
        }
        let generated_chart = tempfile::tempdir()?;
        write_chart(generated_chart.path())?;
        let diff = std::process::Command::new("diff")
            .args(["-rq", COMMITTED_CHART])
            .arg(generated_chart.path())
            .output()?;
        assert!(
            diff.status.success(),
            "the chart is out of date; run this test with {UPDATE_VARIABLE}=1\n{}",
            String::from_utf8_lossy(&diff.stdout)
        );
        Ok(())
    }
}
