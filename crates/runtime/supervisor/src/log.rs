//! The on-disk log of a VM's command, used for logs and attach. Readers tail the files, so a slow reader
//! neither blocks the guest nor uses memory.

use std::{
    io::{Seek, SeekFrom, Write},
    path::PathBuf,
    time::SystemTime,
};

use anyhow::Result;
use brood_protocol::{Decoder, Event, MAX_FRAME_TO_HOST};
use brood_supervisor_api::{LogEntry, LogQuery, RpcError, Sender};
use parking_lot::Mutex;

use tokio::{io::AsyncReadExt, sync::watch};

/// The log rotates at this size. Each run keeps its current file and one rotated file.
const ROTATE_SIZE: u64 = 10 << 20;
const CURRENT: [&str; 2] = ["current.1", "current"];
const PREVIOUS: [&str; 2] = ["previous.1", "previous"];

pub struct Log {
    directory: PathBuf,
    file: Mutex<Option<fs_err::File>>,
    state: watch::Sender<LogState>,
}

#[derive(Clone, Copy, Default)]
struct LogState {
    rotation_count: u64,
    /// Whether more entries can be appended, so that followers keep waiting.
    is_open: bool,
    run_count: u64,
}

impl Log {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            file: Mutex::default(),
            state: watch::Sender::default(),
        }
    }

    /// Starts a new run. The current log becomes the previous log.
    pub fn begin_run(&self) -> Result<()> {
        let mut file = self.file.lock();
        *file = None;
        for (current, previous) in CURRENT
            .into_iter()
            .zip(PREVIOUS)
            .map(|(a, b)| (self.directory.join(a), self.directory.join(b)))
        {
            if current.exists() {
                fs_err::rename(current, previous)?;
            } else if previous.exists() {
                fs_err::remove_file(previous)?;
            }
        }
        self.state.send_modify(|state| state.run_count += 1);
        Ok(())
    }

    pub fn set_open(&self, is_open: bool) {
        self.state.send_modify(|state| state.is_open = is_open);
    }

    pub fn append(&self, event: Event) -> Result<()> {
        let [older, newer] = CURRENT.map(|name| self.directory.join(name));
        let mut slot = self.file.lock();
        let file = match &mut *slot {
            Some(file) => file,
            None => {
                fs_err::create_dir_all(&self.directory)?;
                slot.insert(fs_err::File::options().create(true).append(true).open(&newer)?)
            }
        };
        let frame = brood_protocol::encode(&LogEntry::Event(SystemTime::now(), event))?;
        let length = file.metadata()?.len();
        // A partial frame would corrupt all later entries.
        file.write_all(&frame)
            .or_else(|error| file.set_len(length).and(Err(error)))?;
        let is_full = length > ROTATE_SIZE;
        if is_full {
            *slot = None;
            fs_err::rename(newer, older)?;
        }
        self.state
            .send_modify(|state| state.rotation_count += u64::from(is_full));
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        self.set_open(false);
        if self.directory.exists() {
            fs_err::remove_dir_all(&self.directory)?;
        }
        Ok(())
    }

    pub fn validate_query(&self, query: LogQuery) -> Result<()> {
        let exists = !query.previous || PREVIOUS.iter().any(|name| self.directory.join(name).exists());
        Ok(exists.then_some(()).ok_or(RpcError::NoPreviousRun)?)
    }

    pub async fn read(&self, query: LogQuery, entries: &mut Sender<LogEntry>) -> Result<()> {
        let mut state = self.state.subscribe();
        let names = if query.previous { PREVIOUS } else { CURRENT };
        let open = |name: &str| Reader::open(self.directory.join(name), query.only_new);
        let (mut observed, [mut older, mut newer]) = {
            let _guard = self.file.lock();
            (*state.borrow_and_update(), names.map(open))
        };
        older.send_available(entries).await?;
        newer.send_available(entries).await?;
        entries.send(&LogEntry::CaughtUp).await?;

        while query.follow && !query.previous && observed.is_open {
            state.changed().await?;
            let open = |name: &str| Reader::open(self.directory.join(name), false);
            let (now, [mut rotated, current]) = {
                let _guard = self.file.lock();
                (*state.borrow_and_update(), CURRENT.map(open))
            };
            newer.send_available(entries).await?;
            if now.run_count != observed.run_count {
                break;
            }
            let rotation_count = now.rotation_count - observed.rotation_count;
            let files_read = u64::from(newer.file.is_some());
            if rotation_count > files_read {
                rotated.send_available(entries).await?;
            }
            if rotation_count >= files_read {
                newer = current;
                newer.send_available(entries).await?;
            }
            observed = now;
        }
        Ok(())
    }
}

struct Reader {
    /// This is `None` if the file does not exist.
    file: Option<tokio::fs::File>,
    decoder: Decoder,
}

impl Reader {
    fn open(path: PathBuf, at_end: bool) -> Self {
        let start = if at_end {
            SeekFrom::End(0)
        } else {
            SeekFrom::Start(0)
        };
        let file = std::fs::File::open(path).and_then(|mut file| file.seek(start).map(|_| file.into()));
        Self {
            file: file.ok(),
            decoder: Decoder::new(2 * MAX_FRAME_TO_HOST),
        }
    }

    async fn send_available(&mut self, entries: &mut Sender<LogEntry>) -> Result<()> {
        while let Some(file) = &mut self.file {
            let buffer = self.decoder.buffer();
            buffer.reserve(MAX_FRAME_TO_HOST);
            if file.read_buf(buffer).await? == 0 {
                break;
            }
            while let Some(entry) = self.decoder.next_message()? {
                entries.send(&entry).await?;
            }
        }
        Ok(())
    }
}
