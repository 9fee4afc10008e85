//! A running guest's disk: an immutable base volume and an overlay of written blocks.

use std::{io, ops::Range, sync::Arc};

use parking_lot::RwLock;

use crate::{FileLayer, PAGE, Result, Volume};

const PAGE_SIZE: u64 = PAGE as u64;

pub struct Disk {
    state: RwLock<State>,
}

struct State {
    base: Arc<Volume>,
    written: FileLayer,
}

impl State {
    fn new(base: Arc<Volume>) -> Result<Self> {
        Ok(Self {
            written: FileLayer::empty(&base.store.scratch(), base.size())?,
            base,
        })
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.base.read_with_overlay(Some(&self.written), offset, length)
    }

    fn check_range(&self, offset: u64, length: u64) -> Result<Range<u64>> {
        let end = offset.checked_add(length).filter(|end| *end <= self.base.size());
        Ok(offset..end.ok_or(io::Error::from(io::ErrorKind::FileTooLarge))?)
    }

    fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        let bytes = self.check_range(offset, data.len() as u64)?;
        let before = usize::try_from(offset % PAGE_SIZE).map_err(io::Error::other)?;
        let after = (before + data.len()).next_multiple_of(PAGE) - before - data.len();
        let start = offset - before as u64;
        if data.is_empty() || before + after == 0 {
            return Ok(self.written.write(start, data)?);
        }
        let pages = [&self.read(start, before)?, data, &self.read(bytes.end, after)?].concat();
        Ok(self.written.write(start, &pages)?)
    }
}

impl Disk {
    pub fn new(base: Arc<Volume>) -> Result<Self> {
        Ok(Self {
            state: State::new(base)?.into(),
        })
    }

    pub fn size(&self) -> u64 {
        self.state.read().base.size()
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.state.read().read(offset, length)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.state.write().write(offset, data)
    }

    pub fn zero(&self, offset: u64, length: u64) -> Result<()> {
        let mut state = self.state.write();
        let bytes = state.check_range(offset, length)?;
        let start = bytes.start.next_multiple_of(PAGE_SIZE).min(bytes.end);
        let end = (bytes.end - bytes.end % PAGE_SIZE).max(start);
        for edge in [bytes.start..start, end..bytes.end] {
            state.write(edge.start, &vec![0; edge.count()])?;
        }
        if start < end {
            let State { base, written } = &mut *state;
            written.zero(start..end, |window| base.has_data(window))?;
        }
        Ok(())
    }

    /// Returns whether the disk was written since its last snapshot.
    pub fn is_dirty(&self) -> bool {
        !self.state.read().written.is_empty()
    }

    /// Returns the current content as an immutable volume. Nothing is copied: later writes go to a new layer.
    pub fn snapshot(&self) -> Result<Arc<Volume>> {
        let mut state = self.state.write();
        let next = State::new(state.base.clone())?;
        let written = std::mem::replace(&mut state.written, next.written);
        state.base = state.base.with_layer(written);
        Ok(state.base.clone())
    }
}
