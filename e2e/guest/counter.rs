//! A counter that is stored both in memory and on disk, as pages whose content is derived from its value.

use std::{
    fs::File,
    io::{Error, Result},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

use crate::{Block, O_DIRECT, generate_page, to_block};

const PAGES: u64 = 64;

pub struct Counter {
    /// Identifies this process, so that a test can detect a reboot.
    process_id: u64,
    cached: Option<(u64, Vec<Block>)>,
}

fn build_pages(count: u64) -> Vec<Block> {
    let mut pages = Vec::from_iter((0..PAGES).map(|index| to_block(&generate_page(count * PAGES + index))));
    pages[0].0[..8].copy_from_slice(&count.to_le_bytes());
    pages
}

fn is_intact(count: u64, blocks: &[Block]) -> bool {
    blocks
        .iter()
        .map(|block| block.0)
        .eq(build_pages(count).iter().map(|block| block.0))
}

impl Counter {
    pub fn new(process_id: u64) -> Self {
        Self {
            process_id,
            cached: None,
        }
    }

    /// Returns the hostname, the process ID and the counter. A nonzero `new` sets the counter.
    pub fn update(&mut self, new: u64) -> Result<String> {
        let disk = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .custom_flags(O_DIRECT)
            .open("/count")?;
        let mut stored = build_pages(0);
        let mut count = 0;
        if disk.metadata()?.len() > 0 {
            (0..)
                .zip(&mut stored)
                .try_for_each(|(index, block)| disk.read_exact_at(&mut block.0, index * 4096))?;
            count = u64::from_le_bytes(std::array::from_fn(|index| stored[0].0[index]));
        }
        let (cached, memory) = self.cached.get_or_insert_with(|| (count, build_pages(count)));
        if *cached != count || !is_intact(count, &stored) || !is_intact(count, memory) {
            return Err(Error::other(format!(
                "the counter is {cached} in memory and {count} on disk, or one copy is corrupt"
            )));
        }
        if new > 0 {
            *cached = new;
            *memory = build_pages(new);
            (0..)
                .zip(&*memory)
                .try_for_each(|(index, block)| disk.write_all_at(&block.0, index * 4096))?;
            disk.sync_all()?;
        }
        Ok(format!(
            "{} {} {cached}",
            std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim(),
            self.process_id
        ))
    }
}
