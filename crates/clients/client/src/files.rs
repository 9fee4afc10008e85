//! Reads and writes guest files. The guest needs `sh` and the standard utilities, which BusyBox provides.

use anyhow::{Context, Result, ensure};

use crate::Session;

pub const MAX_READ_BYTES: usize = 1 << 20;
pub const MAX_WRITE_BYTES: usize = 4 << 20;
/// This is Linux's `PATH_MAX` without the terminating NUL.
const MAX_PATH_BYTES: usize = 4095;
/// Extra output capacity for the size line, or for an error that quotes a path.
const OVERHEAD_BYTES: usize = 2 * MAX_PATH_BYTES;

pub struct FilePart {
    pub data: Vec<u8>,
    /// The size of the whole file, as reported by its file system.
    pub size: u64,
    pub has_more: bool,
}

impl FilePart {
    /// Returns the data as text, or `None` if it is binary. A character that is split at the end is left for
    /// the next part.
    pub fn text(&self) -> Option<&str> {
        let length = match str::from_utf8(&self.data) {
            Ok(text) => text.len(),
            Err(error) if self.has_more && error.error_len().is_none() && error.valid_up_to() > 0 => {
                error.valid_up_to()
            }
            Err(_) => return None,
        };
        str::from_utf8(&self.data[..length])
            .ok()
            .filter(|text| !text.contains('\0'))
    }
}

fn validate_path(path: &str) -> Result<()> {
    ensure!(
        path.len() <= MAX_PATH_BYTES,
        "a path is at most {MAX_PATH_BYTES} bytes"
    );
    ensure!(
        path.starts_with('/') && !path.ends_with('/'),
        "{path:?} is not the absolute path of a file"
    );
    Ok(())
}

impl Session {
    pub async fn read_file(&self, vm: &str, path: &str, offset: u64, limit: usize) -> Result<FilePart> {
        validate_path(path)?;
        ensure!(
            (1..=MAX_READ_BYTES).contains(&limit),
            "one read is 1 to {MAX_READ_BYTES} bytes; read the rest with an offset"
        );
        // One extra byte shows whether more data follows, because files in /proc report no size.
        let first = offset.saturating_add(1).to_string();
        let count = (limit + 1).to_string();
        let response = self
            .run_helper_script(
                vm,
                include_str!("scripts/read.sh"),
                &[path, &first, &count],
                b"",
                limit + OVERHEAD_BYTES,
            )
            .await;
        let response = response.with_context(|| format!("reading {path}"))?;
        let mut parts = response.splitn(2, |byte| *byte == b'\n');
        let size = parts
            .next()
            .and_then(|line| str::from_utf8(line).ok()?.parse().ok());
        let (size, data) = size
            .zip(parts.next())
            .with_context(|| format!("{vm} returned no size for {path}"))?;
        Ok(FilePart {
            data: data[..data.len().min(limit)].into(),
            size,
            has_more: data.len() > limit,
        })
    }

    /// Replaces the file atomically and preserves its mode. Missing parent directories are created.
    pub async fn write_file(&self, vm: &str, path: &str, content: &[u8]) -> Result<()> {
        validate_path(path)?;
        ensure!(
            content.len() <= MAX_WRITE_BYTES,
            "one write is at most {MAX_WRITE_BYTES} bytes; write it in parts, and join them with cat"
        );
        let size = content.len().to_string();
        let updated = self
            .run_helper_script(
                vm,
                include_str!("scripts/write.sh"),
                &[path, &size],
                content,
                OVERHEAD_BYTES,
            )
            .await;
        updated.map(drop).with_context(|| format!("writing {path}"))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn text_read_in_parts_stays_valid_utf8(content in "\\PC{0,40}", limit in 4..12usize) {
            let mut read = String::new();
            while let rest @ [_, ..] = &content.as_bytes()[read.len()..] {
                let part = FilePart {
                    data: rest[..rest.len().min(limit)].into(),
                    size: 0,
                    has_more: rest.len() > limit,
                };
                prop_assert!(part.text().is_some_and(|text| !text.is_empty()));
                read.extend(part.text());
            }
            prop_assert_eq!(read, content);
        }
    }

    #[test]
    fn truncated_write_leaves_the_old_file_intact() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("file");
        fs_err::write(&path, "old")?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", include_str!("scripts/write.sh"), "sh"])
            .arg(&path)
            .arg("100");
        let mut shell = shell.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        shell
            .stdin
            .take()
            .context("no input")?
            .write_all(b"the first half")?;
        assert_eq!(shell.wait_with_output()?.stderr, b"the content was truncated\n");
        assert_eq!(
            (
                &*fs_err::read_to_string(&path)?,
                fs_err::read_dir(directory.path())?.count()
            ),
            ("old", 1)
        );
        Ok(())
    }
}
