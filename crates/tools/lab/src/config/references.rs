//! Resolves the configuration's references to other files and to secrets.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Config, Encoding, Node, Target, Transport, TransportMode, errors::suggest_alternative};
use crate::yaml;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A secret value. It implements neither `Debug` nor `Display`, so it cannot be printed by accident.
pub(crate) struct Secret(pub String);

/// The location of a secret.
pub(crate) struct SecretSource<'a> {
    /// A file path, or `env` for an environment variable.
    pub reference: &'a str,
    pub key: &'a str,
    pub encoding: Encoding,
}

/// Reads a UTF-8 file, strips any byte-order mark, and converts CRLF to LF.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let mut file = fs_err::File::open(path)?.take(MAX_FILE_BYTES + 1);
    file.read_to_string(&mut text)
        .with_context(|| format!("reading {}, which should be UTF-8", path.display()))?;
    ensure!(
        file.limit() > 0,
        "{} exceeds the 4 MiB limit; check the path",
        path.display()
    );
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Converts a `sourceRef` that is relative to the file `config_ref` into a path relative to the main
/// configuration.
pub(crate) fn resolve_sibling_path(config_ref: &str, source_ref: &str) -> String {
    if ["", "env"].contains(&source_ref) || source_ref.starts_with("~/") {
        return source_ref.into();
    }
    let file = config_ref.split_once('#').map_or(config_ref, |(file, _)| file);
    Path::new(file)
        .with_file_name(source_ref)
        .to_string_lossy()
        .into()
}

/// Returns the value of the last `KEY=value` line, with shell quoting removed.
fn parse_assignment(text: &str, key: &str) -> Option<String> {
    let value = text.lines().rev().find_map(|line| {
        line.trim()
            .trim_start_matches("export ")
            .strip_prefix(key)?
            .trim_start()
            .strip_prefix('=')
    })?;
    let value = value.trim();
    if value.starts_with(['"', '\'']) {
        // A quoted value may span several lines.
        shlex::Shlex::new(&text[value.as_ptr().addr() - text.as_ptr().addr()..]).next()
    } else {
        value.split(" #").next().map(|value| value.trim_end().into())
    }
}

impl Transport {
    /// Returns each secret's configuration field and location.
    pub(crate) fn secret_sources(&self) -> Vec<(&'static str, SecretSource<'_>)> {
        let source = |reference, key, encoding| SecretSource {
            reference,
            key,
            encoding,
        };
        match self.mode {
            TransportMode::Ssh => vec![
                (
                    "privateKeySourceRef",
                    source(
                        &self.private_key_source_ref,
                        &self.private_key_source_key,
                        self.private_key_source_encoding,
                    ),
                ),
                (
                    "knownHostsSourceRef",
                    source(
                        &self.known_hosts_source_ref,
                        &self.known_hosts_source_key,
                        self.known_hosts_source_encoding.unwrap_or_default(),
                    ),
                ),
            ],
            TransportMode::Https => {
                vec![(
                    "tokenSourceRef",
                    source(&self.token_source_ref, &self.token_source_key, Encoding::Plain),
                )]
            }
        }
    }
}

impl Config {
    /// Resolves `path` relative to the configuration file's directory, and expands `~/`.
    pub(crate) fn resolve_path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.path.parent().unwrap_or("".as_ref()).join(path),
        }
    }

    pub(crate) fn read_file(&self, path: impl AsRef<Path>) -> Result<String> {
        read_text(&self.resolve_path(&path.as_ref().to_string_lossy()))
    }

    /// Deserializes the mapping at `FILE[#KEY]`, where `KEY` may be a dotted path. Unknown fields are ignored
    /// because they may belong to another tool. Errors never quote a value, because the file may contain
    /// secrets.
    pub(crate) fn resolve_reference<T: DeserializeOwned>(&self, reference: &str) -> Result<T> {
        let (file, keys) = reference.split_once('#').unwrap_or((reference, ""));
        let into_mapping = |value| match value {
            Value::Object(fields) => Ok(fields),
            _ => bail!(
                "{reference} is not a YAML mapping; write `key: value` lines there, and name a secret's file in a sourceRef"
            ),
        };
        let mut fields = into_mapping(
            yaml::parse_single(&self.read_file(file)?).with_context(|| format!("reading {file}"))?,
        )?;
        for key in keys.split(['.', '/']).filter(|key| !key.is_empty()) {
            // YAML parses `TOKEN=a: b` as the key `TOKEN=a`, so such keys could leak a secret.
            let known = fields.keys().map(String::as_str).filter(|key| !key.contains('='));
            ensure!(
                fields.contains_key(key),
                "{file} has no {key}; {}",
                suggest_alternative(key, known)
            );
            fields = into_mapping(fields[key].take())?;
        }
        fields.retain(|_, value| !value.is_null());
        for (key, value) in &fields {
            if let Err(error) = serde_json::from_value::<T>(json!({ key: value })) {
                // Only the suffix of serde's message is used, because the prefix quotes the value.
                let message = error.to_string();
                let expected = message
                    .rsplit_once(", expected ")
                    .map_or("another", |(_, kind)| kind);
                bail!("{key} in {reference} has the wrong type; write {expected}");
            }
        }
        Ok(serde_json::from_value(fields.into())?)
    }

    /// Reads a secret. Errors never quote the file's content.
    pub(crate) fn read_secret(
        &self,
        &SecretSource {
            reference,
            key,
            encoding,
        }: &SecretSource,
    ) -> Result<Secret> {
        let value = match (reference, key) {
            ("env", _) => {
                std::env::var(key).map_err(|_| anyhow!("the environment variable {key:?} is not set"))?
            }
            (_, "") => self.read_file(reference)?,
            _ => {
                let text = self.read_file(reference)?;
                let field = || {
                    Some(
                        key.split('.')
                            .fold(&yaml::parse_single(&text).ok()?, |value, key| &value[key])
                            .as_str()?
                            .to_owned(),
                    )
                };
                parse_assignment(&text, key).or_else(field).with_context(|| {
                    format!("{reference} has no {key}; add it as {key}=VALUE, or in YAML as {key}: \"VALUE\"")
                })?
            }
        };
        let value = match encoding {
            Encoding::Plain => value,
            Encoding::Base64 => {
                let decoded = BASE64_STANDARD.decode(value.split_whitespace().collect::<String>());
                let decoded = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok());
                decoded.with_context(|| {
                    format!(
                        "the secret in {reference} is not base64-encoded text; check its encoding setting"
                    )
                })?
            }
        };
        ensure!(!value.trim().is_empty(), "the secret in {reference} is empty");
        Ok(Secret(value.trim().replace("\r\n", "\n")))
    }

    /// Returns the path of every file that contains a secret.
    pub(crate) fn list_secret_files(&self) -> Vec<PathBuf> {
        fn target_references(target: &Target) -> impl Iterator<Item = &str> {
            target
                .git_mirror
                .github_transport
                .secret_sources()
                .into_iter()
                .map(|(_, source)| source.reference)
        }
        fn node_reference(node: &Node) -> Option<&str> {
            Some(&node.egress_proxy.as_ref()?.source_ref)
        }
        let references = self
            .targets
            .iter()
            .flat_map(target_references)
            .chain(self.nodes.values().filter_map(node_reference));
        references
            .filter_map(|reference| self.resolve_path(reference).canonicalize().ok())
            .filter(|path| path.is_file())
            .collect()
    }
}
