//! The configuration file. `docs/lab-config.md` documents each field.

/// Declares configuration sections. An empty string means that the loader derives the value.
macro_rules! sections {
    (@or) => { Default::default() };
    (@or $default:expr) => { $default.into() };
    ($($(#[$meta:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $kind:ty $(= $default:expr)?,)* })*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name { $($(#[$about])* pub $field: $kind,)* }

        #[allow(clippy::derivable_impls, reason = "the impl is derivable only for sections with no explicit defaults")]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: sections!(@or $($default)?),)* }
            }
        }
    )*};
}

/// Declares string enums. The first variant is the default.
macro_rules! choices {
    ($($name:ident { $first:ident = $word:literal $(, $other:ident = $spelling:literal)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            #[default]
            #[serde(rename = $word)]
            $first,
            $(#[serde(rename = $spelling)] $other,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(match self { Self::$first => $word, $(Self::$other => $spelling,)* })
            }
        }
    )*};
}

pub(crate) mod errors;
pub(crate) mod json_schema;
mod node;
pub(crate) mod references;
mod target;

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
pub(crate) use errors::suggest_alternative;
pub use errors::{InvalidConfig, ValidationError};
pub use json_schema::generate_schema;
pub use node::*;
pub(crate) use references::{Secret, SecretSource};
pub use target::*;

pub const DEFAULT_PATH: &str = "config/hwlab-node-control-plane.yaml";
pub(crate) const STARTER_CONFIG: &str = include_str!("starter.yaml");

choices! {
    PullPolicy { IfNotPresent = "IfNotPresent", Always = "Always", Never = "Never" }
}

sections! {
    #[schemars(title = "brood lab", extend("required" = ["nodes", "targets"]))]
    Config {
        /// The format version of this file.
        #[schemars(extend("const" = 1))]
        version: u32 = 1u32,
        /// An informational label for readers of the file.
        kind: String = "hwlab-node-control-plane",
        metadata: Metadata,
        image_policy: ImagePolicy,
        /// The machines, keyed by ID.
        nodes: BTreeMap<String, Node>,
        /// The build and deployment targets.
        targets: Vec<Target>,
        #[serde(skip)]
        path: PathBuf,
    }

    /// Metadata that is stored in the cluster with the inventory of applied objects.
    Metadata {
        owner: String,
        related_issues: Vec<u32>,
    }

    /// Restrictions on the inputs and the output of the tools image build.
    ImagePolicy {
        /// Each base image needs a digest, or a tag other than latest.
        require_reproducible_build_source: bool = true,
        /// Each base image must be in a public registry, and listed in publicBaseImages.
        forbid_private_or_node_local_images_as_inputs: bool = true,
        allow_node_local_registry_as_build_output: bool = true,
        required_source_kinds: Vec<SourceKind> = [SourceKind::Dockerfile, SourceKind::Compose],
    }
}

impl Config {
    /// Writes the starter configuration. Fails if `path` exists.
    pub fn init(path: &Path) -> Result<()> {
        path.parent().into_iter().try_for_each(fs_err::create_dir_all)?;
        let mut file = fs_err::File::create_new(path).context("edit that file, or pass another --config")?;
        Ok(file.write_all(STARTER_CONFIG.as_bytes())?)
    }

    /// Returns the configuration with defaults applied and URL credentials redacted.
    pub fn to_redacted_json(&self) -> serde_json::Value {
        fn redact(value: &mut serde_json::Value) {
            match value {
                serde_json::Value::String(text) => *text = crate::report::redact_url_credentials(text),
                serde_json::Value::Array(values) => values.iter_mut().for_each(redact),
                serde_json::Value::Object(fields) => fields.values_mut().for_each(redact),
                _ => {}
            }
        }
        let mut values = serde_json::json!(self);
        redact(&mut values);
        values
    }

    pub(crate) fn select_target(&self, node: Option<&str>, lane: Option<&str>) -> Result<&Target> {
        let matching = self.targets.iter().filter(|target| {
            node.is_none_or(|node| node == target.node) && lane.is_none_or(|lane| lane == target.lane)
        });
        let (enabled, disabled): (Vec<_>, Vec<_>) = matching.partition(|target| target.enabled);
        let enabled_targets = self.targets.iter().filter(|target| target.enabled);
        let choices = Vec::from_iter(
            enabled_targets.map(|target| format!("\n  --node {} --lane {}", target.node, target.lane)),
        )
        .concat();
        match (&enabled[..], &disabled[..]) {
            ([only], _) => Ok(only),
            ([], [first, ..]) => bail!("the target {} is disabled; set `enabled: true`", first.id),
            ([], []) => bail!("no target has that node and lane; choose one of:{choices}"),
            _ => bail!("there are several targets; choose one of:{choices}"),
        }
    }
}
