//! The serial console of a guest, and the recent output that explains an exit.

use std::{
    collections::VecDeque,
    io::{self, Read},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::watch};

use crate::{Error, Result, Throttle};

/// The size is enough to hold a kernel stack trace and the lines before it.
const BUFFER_SIZE: usize = 64 << 10;
const MAX_SUMMARY_LENGTH: usize = 300;
const BYTES_PER_SECOND: u32 = 128 << 10;

/// The input and output of a guest's serial port. The VMM's own messages appear in the output too.
#[derive(Clone)]
pub struct SerialConsole {
    output: watch::Receiver<Arc<Mutex<ConsoleBuffer>>>,
    input: Arc<tokio::sync::Mutex<pipe::Sender>>,
}

/// Feeds a [`SerialConsole`], whose output ends when this is dropped.
pub struct ConsoleWriter(watch::Sender<Arc<Mutex<ConsoleBuffer>>>);

impl SerialConsole {
    /// `vmm_prefix` is the text with which the VMM starts its own error messages.
    pub fn new(input: io::PipeWriter, vmm_prefix: &'static str) -> io::Result<(Self, ConsoleWriter)> {
        let input = Arc::new(pipe::Sender::from_owned_fd(input.into())?.into());
        let buffer = ConsoleBuffer {
            vmm_prefix,
            tail: VecDeque::new(),
            unread: 0,
        };
        let (sender, output) = watch::channel(Arc::new(Mutex::new(buffer)));
        Ok((Self { output, input }, ConsoleWriter(sender)))
    }

    /// Returns the output since the last read by any clone, or `None` once the VMM has exited.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        let has_more = |console: &Arc<Mutex<ConsoleBuffer>>| {
            text = console.lock().take_unread();
            !text.is_empty()
        };
        self.output.wait_for(has_more).await.ok()?;
        Some(text)
    }

    pub async fn send(&self, input_bytes: &[u8]) -> io::Result<()> {
        self.input.lock().await.write_all(input_bytes).await
    }

    /// Returns the most relevant error line in the output so far.
    pub fn summarize_error(&self) -> Option<String> {
        self.output.borrow().lock().summarize_error()
    }

    pub async fn wait_for_output(&self, text: &str) -> Result<()> {
        let has_text = |console: &Arc<Mutex<ConsoleBuffer>>| console.lock().contains(text);
        self.output
            .clone()
            .wait_for(has_text)
            .await
            .map(drop)
            .map_err(|_| Error::ChannelClosed)
    }
}

impl ConsoleWriter {
    /// Copies `output` to the console at a limited rate, and blocks until end of file.
    pub fn copy_from(&self, mut output: impl Read) {
        let mut buffer = [0; 1024];
        let mut throttle = Throttle::new(BYTES_PER_SECOND);
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            self.0
                .send_modify(|console| console.lock().append(&buffer[..length]));
            // Each read is charged at least 64 bytes, because its cost is mostly fixed.
            std::thread::sleep(throttle.compute_delay(length.max(64), Instant::now()));
        }
    }
}

struct ConsoleBuffer {
    vmm_prefix: &'static str,
    tail: VecDeque<u8>,
    /// The number of bytes at the end of `tail` that have not been read.
    unread: usize,
}

impl ConsoleBuffer {
    fn append(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(BUFFER_SIZE));
        self.unread = (self.unread + bytes.len()).min(BUFFER_SIZE);
    }

    fn take_unread(&mut self) -> Vec<u8> {
        self.tail
            .range(self.tail.len() - std::mem::take(&mut self.unread)..)
            .copied()
            .collect()
    }

    fn contains(&mut self, text: &str) -> bool {
        String::from_utf8_lossy(self.tail.make_contiguous()).contains(text)
    }

    /// Returns the line that best explains a failure, sanitized for a status message.
    fn summarize_error(&mut self) -> Option<String> {
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.contains("warning:"))
            .collect();
        // The markers are in order of priority.
        let markers = ["brood-guest:", self.vmm_prefix, "Kernel panic", "Out of memory"];
        let marked = markers
            .iter()
            .find_map(|marker| lines.iter().find_map(|line| line.get(line.find(marker)?..)));
        Some(
            marked
                .or(lines.last().copied())?
                .trim()
                .chars()
                .filter(|c| !c.is_control())
                .take(MAX_SUMMARY_LENGTH)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_is_the_marked_line_without_control_characters() {
        let mut console = ConsoleBuffer {
            vmm_prefix: "vmm:",
            tail: VecDeque::new(),
            unread: 0,
        };
        console.append(&[b'x'; 100_000]);
        console.append(b"\r\nKernel panic - \x1b[2Jno memory\r\nstack trace\r\n");
        assert_eq!(console.summarize_error().unwrap(), "Kernel panic - [2Jno memory");
        assert_eq!(console.tail.len(), BUFFER_SIZE);
    }
}
