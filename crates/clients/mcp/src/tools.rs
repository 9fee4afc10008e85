//! Defines the tools and their arguments. The doc comments in this file are the descriptions that an agent
//! reads.

use anyhow::{Context, Result};
use brood_client::MAX_READ_BYTES;
use rmcp::model::Tool;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::name::Name;

pub const MAX_TIMEOUT_SECONDS: u64 = 3600;
pub const MAX_OUTPUT_BYTES: usize = 1 << 20;
pub const MAX_FORKS: u16 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    /// Start a new set, and wait until it runs. From an image it has one VM, NAME-0. From a checkpoint it has a
    /// copy of each of that checkpoint's VMs, with their processes running. Give exactly one of the two.
    #[schemars(extend("annotations" = Effect::Additive))]
    Create {
        /// The name of the set, at most 58 characters.
        name: Name,
        /// A container image, a disk's URL or a saved VM. A bare name, such as debian, is in the cluster's registry.
        image: Option<String>,
        from_checkpoint: Option<Name>,
        /// The CPU quantity, such as 2 or 500m. The default is 1. Valid only with image.
        cpu: Option<String>,
        /// The memory size, such as 2Gi. The default is 512Mi. Valid only with image.
        memory: Option<String>,
        /// The disk size. The default is 10Gi. Valid only with image.
        storage: Option<String>,
        /// A VM that is unused for this duration, such as 90s or 1h30m, is hibernated, and its next use wakes
        /// it.
        idle_timeout: Option<String>,
        /// The set is deleted this long after its creation, such as 8h or 7d.
        ttl: Option<String>,
        /// Selects the VMs that are saved when they are deleted. The default is always.
        #[schemars(extend("enum" = ["always", "main-only", "never", null]))]
        snapshot_policy: Option<String>,
    },
    /// List the sets with their VMs and states, and the checkpoints with their parents.
    #[schemars(extend("annotations" = Effect::ReadOnly))]
    List {},
    /// Run a shell command in a VM, and return its exit code and output. It has no input and no terminal, and
    /// each call is a new shell. On timeout, the command and its children are killed, and the output so far
    /// is returned. Start a server with & and redirect its output: background jobs outlive a command that
    /// exits normally.
    #[schemars(extend("annotations" = Effect::OpenWorld))]
    Exec {
        vm: Name,
        /// The command, which is passed to sh -c. At most 16 KiB.
        command: String,
        /// The working directory. The default is the image's working directory.
        directory: Option<String>,
        #[serde(default = "default_timeout_seconds")]
        #[schemars(range(min = 1, max = MAX_TIMEOUT_SECONDS))]
        timeout_seconds: u64,
        /// The limit for each of stdout and stderr. Longer output is truncated in the middle.
        #[serde(default = "default_max_bytes")]
        #[schemars(range(min = 1, max = MAX_OUTPUT_BYTES))]
        max_output_bytes: usize,
    },
    /// Read a file in a VM, or a part of it. If the result has next_offset, more data follows at that offset.
    #[schemars(extend("annotations" = Effect::ReadOnly))]
    ReadFile {
        vm: Name,
        /// An absolute path, which is used without shell expansion.
        path: String,
        /// The offset in bytes.
        #[serde(default)]
        offset: u64,
        /// The maximum number of bytes to read.
        #[serde(default = "default_max_bytes")]
        #[schemars(range(min = 1, max = MAX_READ_BYTES))]
        limit: usize,
        /// The preferred encoding. Data that is not UTF-8 text is always returned as base64. The result
        /// states the encoding.
        #[serde(default)]
        encoding: Encoding,
    },
    /// Create or atomically replace a file in a VM. Missing directories are created, and an existing file
    /// keeps its mode.
    #[schemars(extend("annotations" = Effect::DestructiveIdempotent))]
    WriteFile {
        vm: Name,
        /// An absolute path, which is used without shell expansion.
        path: String,
        /// The file content, at most 4 MiB after decoding.
        content: String,
        /// Use base64 for binary content.
        #[serde(default)]
        encoding: Encoding,
    },
    /// Create live copies of a set's main VM, with its current memory, processes and files, and return their
    /// names. The copies are independent afterwards.
    #[schemars(extend("annotations" = Effect::Additive))]
    Fork {
        set: Name,
        #[serde(default = "default_fork_count")]
        #[schemars(range(min = 1, max = MAX_FORKS))]
        count: u16,
    },
    /// Save the memory and disks of all of a set's VMs at one instant. The VMs keep running. You can roll
    /// back to the checkpoint, or create another set from it. It is retained after the set is deleted.
    #[schemars(extend("annotations" = Effect::Additive))]
    Checkpoint {
        set: Name,
        /// The checkpoint's name. By default, a name is generated.
        name: Option<Name>,
    },
    /// Restore all of a set's VMs to one of its checkpoints. VMs that were forked since are removed. The
    /// current state is saved first: to return to it, roll back to the checkpoint that the result names as
    /// undo.
    #[schemars(extend("annotations" = Effect::Destructive))]
    Rollback {
        set: Name,
        /// The checkpoint to restore. The default is the one that the set most recently created or rolled
        /// back to.
        checkpoint: Option<Name>,
    },
    /// Save a whole set or one VM, and stop it, which frees its memory. It accepts no commands until it is
    /// woken.
    #[schemars(extend("annotations" = Effect::Idempotent))]
    Hibernate { name: Name },
    /// Resume a hibernated set or VM from its saved state. A VM that is Idle wakes automatically.
    #[schemars(extend("annotations" = Effect::Idempotent))]
    Wake { name: Name },
    /// Delete a set and all its VMs. Returns the names under which its snapshot policy saved them, which
    /// create accepts as images. Its checkpoints are retained.
    #[schemars(extend("annotations" = Effect::DestructiveIdempotent))]
    Delete { set: Name },
    /// Permanently delete a checkpoint. Other checkpoints, and sets that started from it, do not depend on
    /// it.
    #[schemars(extend("annotations" = Effect::DestructiveIdempotent))]
    DeleteCheckpoint { name: Name },
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Text,
    Base64,
}

fn default_fork_count() -> u16 {
    1
}

fn default_timeout_seconds() -> u64 {
    60
}

fn default_max_bytes() -> usize {
    32 << 10
}

/// The side effects of a tool, from which a client decides whether to ask its user for confirmation.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(into = "Value")]
enum Effect {
    ReadOnly,
    Additive,
    Idempotent,
    DestructiveIdempotent,
    Destructive,
    OpenWorld,
}

impl From<Effect> for Value {
    fn from(effect: Effect) -> Self {
        json!({
            "readOnlyHint": effect == Effect::ReadOnly,
            "destructiveHint": matches!(effect, Effect::DestructiveIdempotent | Effect::Destructive | Effect::OpenWorld),
            "idempotentHint": matches!(effect, Effect::ReadOnly | Effect::Idempotent | Effect::DestructiveIdempotent),
            "openWorldHint": effect == Effect::OpenWorld,
        })
    }
}

/// Returns one tool description for each variant of [`Call`].
pub fn describe_tools() -> Result<Vec<Tool>> {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<Call>();
    let tool = |variant: &Value| {
        let (name, arguments) = variant["properties"].as_object()?.iter().next()?;
        let description = variant["description"].as_str()?.replace('\n', " ");
        let mut arguments = arguments.as_object()?.clone();
        // Some model APIs reject an object schema that has no `properties`.
        arguments.entry("properties").or_insert(json!({}));
        let tool = Tool::new(name.clone(), description, arguments);
        Some(tool.with_annotations(serde_json::from_value(variant["annotations"].clone()).ok()?))
    };
    let tools = schema
        .get("oneOf")
        .and_then(|variants| variants.as_array()?.iter().map(tool).collect());
    tools.context("the tool schema has an unexpected structure")
}
