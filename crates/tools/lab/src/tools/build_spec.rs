//! Normalizes a Dockerfile, inline lines or a Compose file into one build spec, and archives it for the
//! builder.

use std::{
    io::{Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::dockerfile::{Variables, expand_variables};
use crate::{
    config::{Config, SourceKind, ToolsImage},
    json_array, json_str, yaml,
};

const MAX_CONTEXT_BYTES: u64 = 2 << 30;

pub struct BuildSpec {
    pub dockerfile: String,
    /// The file name that builders show in messages and use to locate the ignore file.
    pub filename: String,
    /// The context path, relative to the configuration file. `None` means an empty context.
    context: Option<PathBuf>,
    pub arguments: Variables,
    pub network: String,
    pub stage: String,
}

impl ToolsImage {
    /// Returns the name of the configuration field that supplies the Dockerfile.
    pub(super) fn source_field(&self) -> &'static str {
        match self.source_kind {
            SourceKind::Compose => "composeFile",
            SourceKind::Dockerfile if self.dockerfile_inline.is_some() => "dockerfileInline",
            SourceKind::Dockerfile => "dockerfile",
        }
    }
}

impl BuildSpec {
    pub fn read(config: &Config, image: &ToolsImage) -> Result<Self> {
        let context = Path::new(&image.context);
        let mut spec = Self {
            dockerfile: String::new(),
            filename: "Dockerfile".into(),
            context: (!image.context.is_empty()).then(|| context.into()),
            arguments: image.build_args.clone(),
            network: image.build_network.clone(),
            stage: String::new(),
        };
        match (image.source_kind, &image.dockerfile_inline) {
            (SourceKind::Compose, _) => {
                spec.load_compose(config, &context.join(&image.compose_file), &image.output)?
            }
            (_, Some(inline)) => {
                spec.dockerfile = inline.lines.join("\n") + "\n";
                spec.filename = inline.filename.clone();
            }
            (_, None) => spec.dockerfile = config.read_file(context.join(&image.dockerfile))?,
        }
        if let Some(context) = spec
            .context
            .as_ref()
            .map(|context| config.resolve_path(&context.to_string_lossy()))
        {
            ensure!(
                context.join(".").is_dir(),
                "the context {} is not a directory",
                context.display()
            );
        }
        Ok(spec)
    }

    /// Loads the build from a Compose file. Variables come from `buildArgs` instead of the environment, so
    /// that the build is reproducible.
    fn load_compose(&mut self, config: &Config, file: &Path, output: &str) -> Result<()> {
        let compose = yaml::parse_single(&config.read_file(file)?)
            .with_context(|| format!("reading {}", file.display()))?;
        let buildable = Vec::from_iter(
            compose["services"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(_, service)| service)
                .filter(|service| !service["build"].is_null()),
        );
        let service = buildable
            .iter()
            .find(|service| service["image"] == output)
            .or(buildable.first().filter(|_| buildable.len() == 1));
        let build = &service.with_context(|| {
            format!(
                "give one service in {} a `build`, and with several also `image: {output}`",
                file.display()
            )
        })?["build"];
        let build_args = self.arguments.clone();
        let interpolate = |value: &Value| {
            let raw = value.as_str().map_or_else(|| value.to_string(), String::from);
            anyhow::Ok(
                raw.split("$$")
                    .map(|part| expand_variables(part, &build_args))
                    .collect::<Result<Vec<_>>>()?
                    .join("$"),
            )
        };
        let mut context = build.as_str().unwrap_or(".").to_owned();
        let mut dockerfile = "Dockerfile".to_owned();
        for (key, value) in build.as_object().into_iter().flatten() {
            match key.as_str() {
                "context" => context = interpolate(value)?,
                "dockerfile" => dockerfile = interpolate(value)?,
                "dockerfile_inline" => self.dockerfile = json_str(value).replace("$$", "$"),
                "target" => self.stage = interpolate(value)?,
                "network" if self.network.is_empty() => self.network = interpolate(value)?,
                "network" => {}
                "args" => {
                    let listed = json_array(value)
                        .iter()
                        .filter_map(|pair| json_str(pair).split_once('='))
                        .map(|(name, value)| (name, value.into()));
                    let mapped = value
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(name, value)| (name.as_str(), value.clone()));
                    for (name, value) in listed
                        .chain(mapped)
                        .filter(|(_, value): &(&str, Value)| !value.is_null())
                    {
                        self.arguments.entry(name.into()).or_insert(interpolate(&value)?);
                    }
                }
                _ => bail!(
                    "build.{key} in {} is not supported; use context, dockerfile, dockerfile_inline, args, target or network",
                    file.display()
                ),
            }
        }
        let context = self.context.insert(file.with_file_name(context));
        if self.dockerfile.is_empty() {
            self.dockerfile = config.read_file(context.join(dockerfile))?;
        }
        Ok(())
    }

    /// Creates a deterministic archive of `recipe/FILENAME` and `context/`, and returns it with its digest.
    /// It excludes `.git` and the files from which the configuration reads secrets.
    pub fn create_archive(&self, config: &Config) -> Result<(std::fs::File, String)> {
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        let header = |kind, mode, size| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(size);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(1);
            header
        };
        let file = tar::EntryType::Regular;
        let directory = tar::EntryType::Directory;
        let name = Path::new("recipe").join(&self.filename);
        archive.append_data(
            &mut header(file, 0o644, self.dockerfile.len() as u64),
            name,
            self.dockerfile.as_bytes(),
        )?;
        archive.append_data(&mut header(directory, 0o755, 0), "context", std::io::empty())?;
        let root = self
            .context
            .as_ref()
            .map(|context| fs_err::canonicalize(config.resolve_path(&context.to_string_lossy()).join(".")))
            .transpose()?;
        let secrets = config.list_secret_files();
        let mut size = 0;
        let mut pending = Vec::from_iter(root.map(|root| (root, PathBuf::from("context"))));
        while let Some((from, to)) = pending.pop() {
            let mut entries = fs_err::read_dir(from)?.collect::<Result<Vec<_>, _>>()?;
            entries.sort_by_key(fs_err::DirEntry::file_name);
            for entry in entries
                .iter()
                .filter(|entry| entry.file_name() != ".git" && !secrets.contains(&entry.path()))
            {
                let metadata = entry.metadata()?;
                let name = to.join(entry.file_name());
                // Modes are normalized as in git, so that the checkout's umask does not affect the digest.
                let mode = if metadata.permissions().mode() & 0o100 == 0 {
                    0o644
                } else {
                    0o755
                };
                size += metadata.len();
                ensure!(
                    size <= MAX_CONTEXT_BYTES,
                    "the context exceeds 2 GiB; use a directory with only the files that the image needs"
                );
                if metadata.is_dir() {
                    archive.append_data(&mut header(directory, mode, 0), &name, std::io::empty())?;
                    pending.push((entry.path(), name));
                } else if metadata.is_symlink() {
                    archive.append_link(
                        &mut header(tar::EntryType::Symlink, mode, 0),
                        name,
                        fs_err::read_link(entry.path())?,
                    )?;
                } else if metadata.is_file() {
                    archive.append_data(
                        &mut header(file, mode, metadata.len()),
                        name,
                        fs_err::File::open(entry.path())?,
                    )?;
                }
            }
        }
        let mut file = archive.into_inner()?;
        let mut hasher = HashWriter(Default::default());
        file.rewind()?;
        std::io::copy(&mut file, &mut hasher)?;
        file.rewind()?;
        Ok((file, hasher.0.finish()))
    }
}

struct HashWriter(brood_registry::Hasher);

impl Write for HashWriter {
    fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
        self.0.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
