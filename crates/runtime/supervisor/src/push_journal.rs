//! A journal of pushed manifests. An entry remains until the node confirms that a VMSnapshot references it.
//!
//! A crash or a cancelled request can occur between a push and its status report. Without the journal, that
//! manifest would leak in the registry.

use std::{collections::HashMap, path::PathBuf};

use anyhow::Result;
use brood_supervisor_api::PushJournalEntry;
use parking_lot::Mutex;

use tokio::sync::Notify;

pub struct PushJournal {
    directory: PathBuf,
    /// The entries, keyed by digest. The files serve only for recovery, and may be missing if the disk is
    /// full.
    entries: Mutex<HashMap<String, PushJournalEntry>>,
    /// Notified when an entry may have become orphaned.
    pub changed: Notify,
}

impl PushJournal {
    pub fn open(directory: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(&directory)?;
        let mut entries = HashMap::new();
        for entry in fs_err::read_dir(&directory)? {
            let path = entry?.path();
            match serde_json::from_slice::<PushJournalEntry>(&fs_err::read(&path)?) {
                Ok(entry) => drop(entries.insert(entry.digest.clone(), entry)),
                // A full disk or a power loss truncated the file.
                Err(_) => fs_err::remove_file(path)?,
            }
        }
        Ok(Self {
            directory,
            entries: entries.into(),
            changed: Notify::new(),
        })
    }

    /// Adds an entry without fsync, because losing it only leaks registry space.
    pub fn write(&self, entry: PushJournalEntry) {
        let write = || {
            anyhow::Ok(fs_err::write(
                self.get_entry_path(&entry),
                serde_json::to_vec(&entry)?,
            )?)
        };
        write().unwrap_or_else(|error| tracing::warn!("failed to write the push journal: {error:#}"));
        self.entries.lock().insert(entry.digest.clone(), entry);
    }

    pub fn list(&self) -> Vec<PushJournalEntry> {
        self.entries.lock().values().cloned().collect()
    }

    pub fn delete(&self, entry: &PushJournalEntry) -> Result<()> {
        self.entries.lock().remove(&entry.digest);
        match fs_err::remove_file(self.get_entry_path(entry)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn get_entry_path(&self, entry: &PushJournalEntry) -> PathBuf {
        self.directory
            .join(blake3::hash(entry.digest.as_bytes()).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unwritable_entry_stays_in_memory_and_torn_file_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let open = || PushJournal::open(directory.path().into()).unwrap();
        let files = || directory.path().read_dir().unwrap().count();
        let [complete, torn, unwritten] = ["whole", "torn", "unwritten"].map(|digest| PushJournalEntry {
            pod: brood_net::PodRef::default(),
            tenant: String::new(),
            snapshot: String::new(),
            digest: digest.into(),
        });
        let first = open();
        first.write(complete.clone());
        std::fs::write(first.get_entry_path(&torn), "{").unwrap();

        let second = open();
        assert_eq!((second.list(), files()), (vec![complete.clone()], 1));
        second.delete(&complete).unwrap();
        std::os::unix::fs::symlink("/dev/full", second.get_entry_path(&unwritten)).unwrap();
        second.write(unwritten.clone());
        assert_eq!(second.list(), std::slice::from_ref(&unwritten));
        second.delete(&unwritten).unwrap();
        assert_eq!((second.list(), files()), (vec![], 0));
    }
}
