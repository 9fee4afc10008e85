//! Managed files on a host. An index file on the host lists them, so that files removed from the
//! configuration can be deleted.

use super::{Facts, Script};
use crate::{Finding, Mode, State};

const HEADER: &str = "# Written by `brood lab`, which undoes any edit.\n";
/// The suffix for the backup of a file that Brood did not write.
const BACKUP_SUFFIX: &str = ".before-brood-lab";

pub struct ManagedFile {
    pub path: String,
    pub content: String,
}

pub struct ManagedFiles {
    pub index_path: String,
    pub desired: Vec<ManagedFile>,
    /// A path that another index manages, which is retained even if this index listed it.
    pub shared_path: Option<String>,
}

impl ManagedFile {
    pub fn new(path: impl Into<String>, content: &str) -> Self {
        Self {
            path: path.into(),
            content: format!("{HEADER}{content}"),
        }
    }
}

impl ManagedFiles {
    pub fn add_probe(&self, script: Script) -> Script {
        let script = script.call(["fact", "index", "cat", &self.index_path]);
        self.desired.iter().fold(script, |script, file| {
            script.call(["fact", &file.path, "cat", &file.path])
        })
    }

    fn list_stale_paths<'a>(&self, facts: &'a Facts) -> impl Iterator<Item = &'a str> {
        let listed = facts
            .get("index")
            .unwrap_or_default()
            .lines()
            .filter(|line| line.starts_with('/'));
        let is_undesired = |path: &&str| self.desired.iter().all(|file| file.path != *path);
        listed
            .filter(is_undesired)
            .filter(|path| self.shared_path.as_deref() != Some(path))
    }

    pub fn compare(&self, facts: &Facts, mode: Mode) -> Vec<Finding> {
        let compare = |ManagedFile { path, content }: &ManagedFile| match facts.get(path) {
            Some(actual) if actual == content => Finding::new(path, State::Ok, ""),
            // The existing content is omitted from the diff because it may contain passwords.
            Some(actual) if !actual.starts_with(HEADER) => {
                let detail =
                    format!("it was not written by Brood, so a backup is kept as {path}{BACKUP_SUFFIX}");
                Finding::new(path, State::for_change(true, mode), detail)
                    .with_diff("", if mode == Mode::Apply { "" } else { content })
            }
            actual if mode == Mode::Apply => {
                Finding::new(path, State::for_change(actual.is_some(), mode), "")
            }
            actual => Finding::new(path, State::for_change(actual.is_some(), mode), "")
                .with_diff(actual.unwrap_or_default(), content),
        };
        self.desired
            .iter()
            .map(compare)
            .chain(
                self.list_stale_paths(facts)
                    .map(|path| Finding::new(path, State::for_removal(mode), "")),
            )
            .collect()
    }

    pub fn write(&self, script: Script, facts: &Facts) -> Script {
        let script =
            self.list_stale_paths(facts)
                .fold(script.append(include_str!("files.sh")), |script, path| {
                    script.call([
                        "remove_managed_file",
                        path,
                        HEADER.trim_end(),
                        &format!("{path}{BACKUP_SUFFIX}"),
                    ])
                });
        let paths = String::from_iter(self.desired.iter().map(|file| format!("{}\n", file.path)));
        let script = script.call(["put", &self.index_path, &format!("format 1\n{paths}")]);
        let changed = self
            .desired
            .iter()
            .filter(|file| facts.get(&file.path) != Some(&file.content));
        changed.fold(script, |mut script, ManagedFile { path, content }| {
            if facts.get(path).is_some_and(|actual| !actual.starts_with(HEADER)) {
                script = script.call([
                    "cp",
                    "-p",
                    "--backup=numbered",
                    path,
                    &format!("{path}{BACKUP_SUFFIX}"),
                ]);
            }
            script.call(["put", path, content])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_file_is_replaced_by_its_backup() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
        let read = |name: &str| std::fs::read_to_string(path(name)).ok();
        let file = |name: &&str| ManagedFile::new(path(name), "ours");
        let names = ["replaced", "new", "taken-back", "shared"];
        let apply = |desired, shared| {
            let known = names.iter().filter_map(|name| Some((path(name), read(name)?)));
            let facts = Facts(
                known
                    .chain(read("index").map(|list| ("index".into(), list)))
                    .collect(),
            );
            let Script(code) = ManagedFiles {
                index_path: path("index"),
                desired,
                shared_path: shared,
            }
            .write(Script::new(), &facts);
            assert!(
                std::process::Command::new("sh")
                    .args(["-c", &code])
                    .status()
                    .unwrap()
                    .success()
            );
        };
        std::fs::write(path("replaced"), "theirs").unwrap();
        apply(names.iter().map(file).collect(), None);
        let managed_content = Some(file(&"new").content);
        assert_eq!(read("replaced"), managed_content);
        std::fs::write(path("taken-back"), "theirs").unwrap();
        apply(vec![], Some(path("shared")));
        assert_eq!(
            names.map(read),
            [
                Some("theirs".into()),
                None,
                Some("theirs".into()),
                managed_content
            ]
        );
    }
}
