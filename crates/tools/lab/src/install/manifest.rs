//! Loads a product's manifest from a URL, a file or a directory.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Lab, json_str, sha256, yaml};

const MAX_MANIFEST_BYTES: usize = 64 << 20;

fn cache_dir() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from);
    Some(
        configured
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("brood-lab"),
    )
}

/// Parses the two halves of a large file in parallel, because parsing takes half the time of a no-op apply. A
/// line that starts with `---` is always a document boundary.
fn parse_documents(text: &str) -> Result<Vec<Value>> {
    let starts = text
        .match_indices("\n---\n")
        .map(|(offset, _)| offset + 1)
        .filter(|_| text.len() > 256 << 10);
    let Some(middle) = starts.min_by_key(|offset| offset.abs_diff(text.len() / 2)) else {
        return yaml::parse_documents(text);
    };
    let (first, second) = std::thread::scope(|scope| {
        let second = scope.spawn(|| yaml::parse_documents(&text[middle..]));
        (yaml::parse_documents(&text[..middle]), second.join())
    });
    match second {
        Ok(Ok(second)) => Ok(first?.into_iter().chain(second).collect()),
        // The whole text is parsed again so that the error has the correct line number.
        _ => yaml::parse_documents(text),
    }
}

fn parse_objects(manifest: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for mut document in parse_documents(manifest)? {
        match document.get_mut("items") {
            Some(Value::Array(listed)) => objects.append(listed),
            _ => objects.push(document),
        }
    }
    let is_object = |object: &Value| {
        [
            &object["apiVersion"],
            &object["kind"],
            &object["metadata"]["name"],
        ]
        .iter()
        .all(|field| !json_str(field).is_empty())
    };
    ensure!(
        objects.iter().all(is_object),
        "a document has no apiVersion, kind or name, so this is not a manifest; it may be a proxy's error page"
    );
    Ok(objects)
}

fn read_objects(path: &Path) -> Result<Vec<Value>> {
    if !path.is_dir() {
        ensure!(
            fs_err::metadata(path)?.len() <= MAX_MANIFEST_BYTES as u64,
            "{} exceeds the 64 MiB limit",
            path.display()
        );
        return parse_objects(&fs_err::read_to_string(path)?)
            .with_context(|| format!("reading {}", path.display()));
    }
    let mut paths = fs_err::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.is_dir() && !path.is_symlink()
            || path
                .extension()
                .is_some_and(|kind| kind == "yaml" || kind == "yml" || kind == "json")
    });
    paths.sort();
    Ok(paths
        .iter()
        .map(|path| read_objects(path))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

impl Lab {
    /// Loads a manifest. A URL is cached per version, so later runs work offline and get the same content.
    pub(super) async fn load_manifest(&self, url: &str, version: &str) -> Result<Vec<Value>> {
        let cached =
            || cache_dir().map(|dir| dir.join(format!("{}.yaml", sha256(format!("{url} {version}")))));
        let local_path = if url.contains("://") {
            cached().filter(|path| path.exists())
        } else {
            Some(self.config.resolve_path(url))
        };
        let redacted_url = crate::report::redact_url_credentials(url);
        let objects = match local_path {
            Some(path) => read_objects(&path)?,
            None => {
                self.report_progress(&format!("Fetching {redacted_url}"));
                let body = self.download(url, MAX_MANIFEST_BYTES).await;
                let body = body
                    .with_context(|| format!("fetching {redacted_url} (a local file can be used instead)"))?;
                let objects = parse_objects(&body).with_context(|| format!("reading {redacted_url}"))?;
                if let Some((dir, path)) = cache_dir().zip(cached()).filter(|_| !objects.is_empty()) {
                    fs_err::create_dir_all(&dir)?;
                    let mut file = tempfile::NamedTempFile::new_in(dir)?;
                    file.write_all(body.as_bytes())?;
                    file.persist(path)?;
                }
                objects
            }
        };
        // Applying an empty manifest would prune every object.
        ensure!(!objects.is_empty(), "{redacted_url} has no objects");
        Ok(objects)
    }
}
