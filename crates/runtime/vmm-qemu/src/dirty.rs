//! Dirty page tracking through QEMU's page tables.
//!
//! Guest RAM is a private mapping, so its anonymous pages are those that the guest has written. Since Linux
//! 6.7, `PAGEMAP_SCAN` also write-protects them, so the next scan reports only pages written again. Older
//! kernels report every page written since QEMU started, and the store deduplicates them.

use std::{
    io::{self, IoSliceMut},
    ops::Range,
    os::fd::{AsRawFd, OwnedFd},
    sync::LazyLock,
};

use brood_store::MemoryLayer;
use fs_err::{File, os::unix::fs::FileExt};
use linux_raw_sys::general::{
    PAGE_IS_FILE, PAGE_IS_PRESENT, PAGE_IS_SWAPPED, PAGE_IS_WRITTEN, PM_SCAN_CHECK_WPASYNC,
    PM_SCAN_WP_MATCHING, UFFD_API, UFFD_FEATURE_WP_ASYNC, UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_WP,
    page_region, pm_scan_arg, uffdio_api, uffdio_range, uffdio_register,
};
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

const PAGE: u64 = brood_store::PAGE as u64;
/// `UFFD_USER_MODE_ONLY` needs no privilege, and the kernel resolves write-protect faults asynchronously.
pub const USERFAULTFD_FLAGS: u64 = UFFD_USER_MODE_ONLY as u64;

nix::ioctl_readwrite_bad!(uffd_api, linux_raw_sys::ioctl::UFFDIO_API, uffdio_api);
nix::ioctl_readwrite_bad!(
    uffd_register,
    linux_raw_sys::ioctl::UFFDIO_REGISTER,
    uffdio_register
);
nix::ioctl_readwrite!(
    pagemap_scan,
    linux_raw_sys::general::PROCFS_IOCTL_MAGIC,
    16,
    pm_scan_arg
);

pub fn supports_write_tracking() -> bool {
    static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: The system call takes only an integer.
        let fd = unsafe { libc::syscall(libc::SYS_userfaultfd, USERFAULTFD_FLAGS | libc::O_CLOEXEC as u64) };
        crate::syscall::to_owned_fd(fd)
            .and_then(|userfaultfd| enable_async_write_protect(&userfaultfd))
            .is_ok()
    });
    *IS_SUPPORTED
}

fn enable_async_write_protect(userfaultfd: &OwnedFd) -> io::Result<()> {
    let mut api = uffdio_api {
        api: UFFD_API.into(),
        features: UFFD_FEATURE_WP_ASYNC.into(),
        ioctls: 0,
    };
    // SAFETY: The ioctl reads and writes one `uffdio_api`.
    unsafe { uffd_api(userfaultfd.as_raw_fd(), &mut api) }?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scan {
    Exact,
    /// Also reports pages that were only read since the last scan, because excluding them requires a lookup
    /// of every mapped page.
    Quick,
}

pub struct DirtyPageTracker {
    pid: Pid,
    pagemap: File,
    ram: Range<u64>,
    incremental: bool,
    /// Whether a capture is in progress, or failed after it cleared dirty bits for pages that it then
    /// discarded.
    is_capture_pending: bool,
    needs_full_scan: bool,
}

impl DirtyPageTracker {
    pub fn new(pid: Pid, userfaultfd: Option<&OwnedFd>, ram: Range<u64>) -> io::Result<Self> {
        if let Some(userfaultfd) = userfaultfd {
            enable_async_write_protect(userfaultfd)?;
            let range = uffdio_range {
                start: ram.start,
                len: ram.end - ram.start,
            };
            let mut registration = uffdio_register {
                range,
                mode: UFFDIO_REGISTER_MODE_WP.into(),
                ioctls: 0,
            };
            // SAFETY: The ioctl reads and writes one `uffdio_register`.
            unsafe { uffd_register(userfaultfd.as_raw_fd(), &mut registration) }?;
        }
        let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
        Ok(Self {
            pid,
            pagemap,
            ram,
            incremental: userfaultfd.is_some(),
            is_capture_pending: false,
            needs_full_scan: false,
        })
    }

    pub fn is_incremental(&self) -> bool {
        self.incremental
    }

    pub fn begin_capture(&mut self) {
        self.needs_full_scan = std::mem::replace(&mut self.is_capture_pending, true);
    }

    pub fn finish_capture(&mut self) {
        self.is_capture_pending = false;
    }

    /// Copies the dirty pages into `layer`, and returns their ranges as guest RAM offsets.
    pub fn copy_dirty_pages(&mut self, layer: &mut MemoryLayer, scan: Scan) -> io::Result<Vec<Range<u64>>> {
        let needs_full_scan = std::mem::take(&mut self.needs_full_scan);
        let ranges = if self.incremental {
            self.scan_and_protect(needs_full_scan, scan)?
        } else {
            self.find_anonymous_pages()?
        };
        layer.add(&ranges, |range_group, buffer| {
            self.read_guest_memory(range_group, buffer)
        })?;
        Ok(ranges)
    }

    fn scan_and_protect(&self, needs_full_scan: bool, kind: Scan) -> io::Result<Vec<Range<u64>>> {
        let mut regions = vec![
            page_region {
                start: 0,
                end: 0,
                categories: 0
            };
            4096
        ];
        let mut ranges = Vec::new();
        let mut start = self.ram.start;
        while start < self.ram.end {
            let mut scan = pm_scan_arg {
                size: size_of::<pm_scan_arg>() as u64,
                flags: (PM_SCAN_WP_MATCHING | PM_SCAN_CHECK_WPASYNC).into(),
                start,
                end: self.ram.end,
                walk_end: 0,
                vec: regions.as_mut_ptr() as u64,
                vec_len: regions.len() as u64,
                max_pages: 0,
                category_inverted: 0,
                category_mask: if needs_full_scan {
                    0
                } else {
                    PAGE_IS_WRITTEN.into()
                },
                category_anyof_mask: (PAGE_IS_PRESENT | PAGE_IS_SWAPPED).into(),
                return_mask: if kind == Scan::Exact {
                    PAGE_IS_FILE.into()
                } else {
                    0
                },
            };
            // SAFETY: `regions` holds as many `page_region` structures as `scan` declares.
            let found = unsafe { pagemap_scan(self.pagemap.as_raw_fd(), &mut scan) }?;
            let found = regions[..found.unsigned_abs() as usize]
                .iter()
                .filter(|region| region.categories & u64::from(PAGE_IS_FILE) == 0);
            ranges.extend(found.map(|region| region.start - self.ram.start..region.end - self.ram.start));
            start = scan.walk_end;
        }
        Ok(ranges)
    }

    fn find_anonymous_pages(&self) -> io::Result<Vec<Range<u64>>> {
        const BATCH: usize = 1 << 15;
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const FILE: u64 = 1 << 61;
        let mut entries = vec![[0; 8]; BATCH];
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (index, address) in self.ram.clone().step_by(brood_store::PAGE).enumerate() {
            if index % BATCH == 0 {
                self.pagemap
                    .read_exact_at(entries.as_flattened_mut(), address / PAGE * 8)?;
            }
            let entry = u64::from_ne_bytes(entries[index % BATCH]);
            let offset = address - self.ram.start;
            if entry & PRESENT_OR_SWAPPED != 0 && entry & FILE == 0 {
                match ranges.last_mut() {
                    Some(last) if last.end == offset => last.end += PAGE,
                    _ => ranges.push(offset..offset + PAGE),
                }
            }
        }
        Ok(ranges)
    }

    fn read_guest_memory(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> io::Result<()> {
        let remote = |range: &Range<u64>| {
            Ok(RemoteIoVec {
                base: (self.ram.start + range.start).try_into()?,
                len: (range.end - range.start).try_into()?,
            })
        };
        let remote = ranges
            .iter()
            .map(remote)
            .collect::<Result<Vec<_>, std::num::TryFromIntError>>();
        let length = buffer.len();
        match process_vm_readv(
            self.pid,
            &mut [IoSliceMut::new(buffer)],
            &remote.map_err(io::Error::other)?,
        )? {
            copied if copied == length => Ok(()),
            _ => Err(io::Error::other(
                "process_vm_readv returned a short read of guest memory",
            )),
        }
    }
}
