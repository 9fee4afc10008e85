//! The guest side of the channel to the host.

use std::{
    fs::File,
    io::{Read, Write},
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result, ensure};
use brood_protocol::{Decoder, MAX_DATA_SIZE, MAX_FRAME_TO_GUEST, ToGuest, ToHost, VERSION};

pub struct Channel {
    port: File,
    decoder: Decoder,
    buffer: Vec<u8>,
}

impl Channel {
    pub fn open(path: &str) -> std::io::Result<Self> {
        let port = File::options().read(true).write(true).open(path)?;
        Ok(Self {
            port,
            decoder: Decoder::new(MAX_FRAME_TO_GUEST),
            buffer: vec![0; MAX_DATA_SIZE],
        })
    }

    pub fn send_hello(&mut self) -> Result<()> {
        self.send(&ToHost::Hello { version: VERSION })
    }

    /// Blocks until data arrives, and returns the complete messages.
    pub fn receive(&mut self) -> Result<Vec<ToGuest>> {
        let length = self
            .port
            .read(&mut self.buffer)
            .context("reading from the host")?;
        ensure!(length > 0, "the host closed the channel");
        self.decoder.buffer().extend_from_slice(&self.buffer[..length]);
        Ok(std::iter::from_fn(|| self.decoder.next_message().transpose()).collect::<Result<_, _>>()?)
    }

    pub fn send(&mut self, message: &ToHost) -> Result<()> {
        self.write(&brood_protocol::encode(message)?)
    }

    /// Writes encoded frames. It blocks only briefly, because flow control lets the host always read.
    pub fn write(&mut self, frames: &[u8]) -> Result<()> {
        self.port.write_all(frames).context("writing to the host")
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.port.as_fd()
    }
}
