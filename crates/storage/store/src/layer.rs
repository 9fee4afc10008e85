//! Layers of dirty pages that have not been written to the chunk store yet.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::{BitAnd, BitOr, Range, Sub},
    os::unix::fs::FileExt,
    path::Path,
};

use memmap2::{Advice, MmapMut};
use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate},
    unistd::{Whence, lseek},
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{PAGE, WINDOW};

const PAGES_IN_WINDOW: usize = WINDOW / PAGE;

/// A set of pages in one window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pages(u16);

impl Pages {
    pub const ALL: Self = Self(u16::MAX);

    /// Returns the pages that overlap a byte range within the window.
    pub fn from_byte_range(bytes: &Range<usize>) -> Self {
        (bytes.start / PAGE..bytes.end.div_ceil(PAGE)).collect()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    pub fn contains(self, page: usize) -> bool {
        self.0 >> page & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..PAGES_IN_WINDOW).filter(move |page| self.contains(*page))
    }

    /// Returns the byte range of each contiguous run of pages.
    pub fn to_byte_ranges(self) -> impl Iterator<Item = Range<usize>> {
        let starts = self
            .iter()
            .filter(move |page| *page == 0 || !self.contains(page - 1));
        starts.map(move |start| start * PAGE..(start + (self.0 >> start).trailing_ones() as usize) * PAGE)
    }
}

impl FromIterator<usize> for Pages {
    fn from_iter<I: IntoIterator<Item = usize>>(pages: I) -> Self {
        Self(pages.into_iter().fold(0, |set, page| set | 1 << page))
    }
}

impl BitAnd for Pages {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Pages {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Pages {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// Splits a byte range into window indices and the byte range within each window.
pub fn split_into_windows(bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let size = WINDOW as u64;
    let clamp_to_window = move |window: u64, position: u64| {
        usize::try_from(position.saturating_sub(window * size)).map_or(WINDOW, |offset| offset.min(WINDOW))
    };
    (bytes.start / size..bytes.end.div_ceil(size)).map(move |window| {
        (
            window,
            clamp_to_window(window, bytes.start)..clamp_to_window(window, bytes.end),
        )
    })
}

pub trait Layer: Send + Sync {
    /// Returns the indices of the windows that have a dirty page, in ascending order.
    fn windows(&self) -> Vec<u64>;
    fn pages(&self, window: u64) -> Pages;
    /// Copies the dirty `pages` to their offsets in `out`, a buffer of one window.
    fn read(&self, window: u64, pages: Pages, out: &mut [u8]) -> io::Result<()>;
}

/// Pages copied from guest RAM in one or more rounds. The latest copy of a page takes precedence.
#[derive(Default)]
pub struct MemoryLayer {
    rounds: Vec<MmapMut>,
    /// The round index and buffer offset of each page.
    locations: BTreeMap<u64, [Option<(usize, usize)>; PAGES_IN_WINDOW]>,
}

impl MemoryLayer {
    /// Adds one round of whole pages. `copy` fills its buffer with the concatenated ranges, and is called
    /// from several threads with at most 1,024 ranges at a time.
    pub fn add(
        &mut self,
        ranges: &[Range<u64>],
        copy: impl Fn(&[Range<u64>], &mut [u8]) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        // A batch fills one huge page of the buffer.
        const BATCH: usize = 2 << 20;
        let mut batches = Vec::<Vec<Range<u64>>>::new();
        let mut length = 0;
        for mut range in ranges.iter().cloned() {
            while !range.is_empty() {
                let part = range.start..range.end.min(range.start + (BATCH - length % BATCH) as u64);
                batches.resize_with(length / BATCH + 1, Vec::new);
                batches[length / BATCH].push(part.clone());
                range.start = part.end;
                length += part.count();
            }
        }
        let mut buffer = MmapMut::map_anon(length)?;
        // Without huge pages, faulting the buffer in would cost more than the copy.
        let _ = buffer.advise(Advice::HugePage);
        buffer.advise(Advice::DontFork)?;
        buffer
            .par_chunks_mut(BATCH)
            .zip(&batches)
            .try_for_each(|(buffer, ranges)| copy(ranges, buffer))?;

        let mut offsets = (0..).step_by(PAGE);
        for (window, bytes) in ranges.iter().cloned().flat_map(split_into_windows) {
            let locations = self.locations.entry(window).or_default();
            for (page, offset) in Pages::from_byte_range(&bytes).iter().zip(&mut offsets) {
                locations[page] = Some((self.rounds.len(), offset));
            }
        }
        self.rounds.push(buffer);
        Ok(())
    }
}

impl Layer for MemoryLayer {
    fn windows(&self) -> Vec<u64> {
        self.locations.keys().copied().collect()
    }

    fn pages(&self, window: u64) -> Pages {
        let locations = self.locations.get(&window).into_iter().flatten();
        locations
            .enumerate()
            .filter_map(|(page, location)| location.map(|_| page))
            .collect()
    }

    fn read(&self, window: u64, pages: Pages, out: &mut [u8]) -> io::Result<()> {
        let locations = self.locations.get(&window).into_iter().flatten();
        for (page, location) in locations.enumerate().filter(|(page, _)| pages.contains(*page)) {
            if let Some((round, offset)) = *location {
                out[page * PAGE..][..PAGE].copy_from_slice(&self.rounds[round][offset..][..PAGE]);
            }
        }
        Ok(())
    }
}

/// Dirty pages, stored at their volume offsets in a sparse file.
pub struct FileLayer {
    file: File,
    changed: BTreeMap<u64, Pages>,
}

impl FileLayer {
    /// Creates a layer in an unlinked file, which is freed on drop.
    pub(crate) fn empty(directory: &Path, size: u64) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        file.set_len(size)?;
        Ok(Self {
            file,
            changed: BTreeMap::new(),
        })
    }

    /// Creates a layer from the data extents of a sparse file whose size is a multiple of the page size.
    pub fn from_sparse_file(file: File) -> io::Result<Self> {
        let mut layer = Self {
            file,
            changed: BTreeMap::new(),
        };
        let mut end = 0;
        loop {
            let start = match lseek(&layer.file, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(layer),
                other => other?,
            };
            end = lseek(&layer.file, start, Whence::SeekHole)?;
            layer.mark_dirty(split_into_windows(start.cast_unsigned()..end.cast_unsigned()));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changed.is_empty()
    }

    pub(crate) fn write(&mut self, offset: u64, pages: &[u8]) -> io::Result<()> {
        self.file.write_all_at(pages, offset)?;
        self.mark_dirty(split_into_windows(offset..offset + pages.len() as u64));
        Ok(())
    }

    /// Zeroes `pages`. Only windows with underlying data are tracked, so trimming an empty disk uses no
    /// memory.
    pub(crate) fn zero(&mut self, pages: Range<u64>, hides_data: impl Fn(u64) -> bool) -> io::Result<()> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(
            &self.file,
            punch,
            pages.start.cast_signed(),
            (pages.end - pages.start).cast_signed(),
        )?;
        self.mark_dirty(split_into_windows(pages).filter(|(window, _)| hides_data(*window)));
        Ok(())
    }

    fn mark_dirty(&mut self, windows: impl Iterator<Item = (u64, Range<usize>)>) {
        for (window, bytes) in windows {
            let changed = self.changed.entry(window).or_default();
            *changed = *changed | Pages::from_byte_range(&bytes);
        }
    }
}

impl Layer for FileLayer {
    fn windows(&self) -> Vec<u64> {
        self.changed.keys().copied().collect()
    }

    fn pages(&self, window: u64) -> Pages {
        self.changed.get(&window).copied().unwrap_or_default()
    }

    fn read(&self, window: u64, pages: Pages, out: &mut [u8]) -> io::Result<()> {
        let start = window * WINDOW as u64;
        pages.to_byte_ranges().try_for_each(|run| {
            self.file
                .read_exact_at(&mut out[run.clone()], start + run.start as u64)
        })
    }
}
