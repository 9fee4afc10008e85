//! The FUSE server for [`FuseFiles`]: one unlistable directory of files named by inode number.

use std::{
    borrow::Cow,
    ffi::OsStr,
    sync::{Arc, atomic::Ordering},
    time::{Duration, UNIX_EPOCH},
};

use brood_store::{Error, WINDOW};
use fuser::{
    Errno, FallocateFlags, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    KernelConfig, LockOwner, OpenAccMode, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen,
    ReplyWrite, Request, WriteFlags,
};

use super::{FileContent, FileKind, FileSource, FuseFiles};

const CACHE_TTL: Duration = Duration::from_secs(u32::MAX as u64);
/// A larger read-ahead slows a clone down, because its first page faults are scattered.
const READ_AHEAD: u32 = 64 << 10;
const MAX_WRITE: u32 = 1 << 20;
/// Requests blocked on the registry occupy background slots, and must not starve other guests.
const MAX_BACKGROUND: u16 = 4096;
/// The kernel has no event for freed disk space, so a write is retried at this interval.
const DISK_FULL_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const MAX_WORKING_SET_WINDOWS: usize = 768;

pub struct Server(pub Arc<FuseFiles>);

enum Operation<'a> {
    Read(usize),
    Write(Cow<'a, [u8]>),
    Zero(u64),
}

impl Operation<'_> {
    fn run(&self, content: &FileContent, offset: u64) -> Result<Vec<u8>, Error> {
        match (self, content) {
            (Self::Read(length), FileContent::Memory(volume)) => volume.read(offset, *length),
            (Self::Read(length), FileContent::Disk(disk)) => disk.read(offset, *length),
            (Self::Write(data), FileContent::Disk(disk)) => disk.write(offset, data).map(|()| vec![]),
            (Self::Zero(length), FileContent::Disk(disk)) => disk.zero(offset, *length).map(|()| vec![]),
            (_, FileContent::Memory(_)) => Err(std::io::Error::from_raw_os_error(libc::EROFS).into()),
        }
    }

    fn into_owned(self) -> Operation<'static> {
        match self {
            Self::Read(length) => Operation::Read(length),
            Self::Write(data) => Operation::Write(data.into_owned().into()),
            Self::Zero(length) => Operation::Zero(length),
        }
    }
}

impl Server {
    /// Replies immediately if the chunks are local. Otherwise a task replies after fetching them, which keeps
    /// the FUSE threads free. A write to a full disk also waits in a task, because QEMU pauses the guest
    /// permanently on ENOSPC.
    fn serve(
        &self,
        INodeNo(inode): INodeNo,
        offset: u64,
        operation: Operation<'_>,
        reply: impl FnOnce(Result<Vec<u8>, Errno>) + Send + 'static,
    ) {
        let Some(file) = self.0.get(inode) else {
            return reply(Err(Errno::ESTALE));
        };
        let Some(FileSource { content, remote }) = file.source.get() else {
            return reply(Err(Errno::EIO));
        };
        if let (FileKind::Memory, Operation::Read(length)) = (file.kind, &operation) {
            let mut accessed_windows = file.accessed_windows.lock();
            let windows = offset / WINDOW as u64..(offset + *length as u64).div_ceil(WINDOW as u64);
            let capacity = MAX_WORKING_SET_WINDOWS - accessed_windows.len();
            accessed_windows.extend(windows.take(capacity));
        }
        let mut result = operation.run(content, offset);
        let is_retryable =
            |error: &Error| error.is_disk_full() || (matches!(error, Error::Missing(_)) && remote.is_some());
        if !result.as_ref().is_err_and(is_retryable) {
            return reply(result.map_err(to_errno));
        }
        let remote = remote.clone();
        let operation = operation.into_owned();
        let content = content.clone();
        let stalled_requests = file.stalled_requests.clone();
        let cancellation = file.cancellation.clone();
        stalled_requests.fetch_add(1, Ordering::Relaxed);
        self.0.runtime.spawn(async move {
            let complete = async {
                loop {
                    match (result, &remote) {
                        (Err(Error::Missing(ids)), Some(remote)) => remote.fetch(ids).await?,
                        (Err(error), _) if error.is_disk_full() => {
                            tokio::time::sleep(DISK_FULL_RETRY_INTERVAL).await
                        }
                        (result, _) => return result,
                    }
                    result = operation.run(&content, offset);
                }
            };
            let result = cancellation.run_until_cancelled(complete).await;
            stalled_requests.fetch_sub(1, Ordering::Relaxed);
            reply(result.map_or(Err(Errno::ESTALE), |result| result.map_err(to_errno)));
        });
    }

    fn get_attributes(&self, ino: INodeNo) -> Option<FileAttr> {
        let (kind, perm, size) = match ino {
            INodeNo::ROOT => (FileType::Directory, 0o111, 0),
            _ => (FileType::RegularFile, 0o600, self.0.get(ino.0)?.size),
        };
        Some(FileAttr {
            ino,
            size,
            kind,
            perm,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        })
    }
}

fn to_errno(error: Error) -> Errno {
    tracing::error!(%error, "failed to serve guest memory or disk");
    match error {
        Error::Io(error) => error.into(),
        _ => Errno::EIO,
    }
}

impl Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // Each call fails only if the value exceeds the kernel's limit, which then applies.
        let _ = config.set_max_readahead(READ_AHEAD);
        let _ = config.set_max_write(MAX_WRITE);
        let _ = config.set_max_background(MAX_BACKGROUND);
        Ok(())
    }

    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let inode = name
            .to_str()
            .and_then(|name| name.parse().ok())
            .filter(|inode| *inode != INodeNo::ROOT.0);
        match inode.and_then(|inode| self.get_attributes(INodeNo(inode))) {
            Some(attributes) => reply.entry(&CACHE_TTL, &attributes, Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.get_attributes(ino) {
            Some(attributes) => reply.attr(&CACHE_TTL, &attributes),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let file = self.0.get(ino.0).filter(|file| {
            request
                .uid()
                .is_some_and(|uid| file.allowed_uids.lock().contains(&uid))
        });
        let caching = match file.map(|file| file.kind) {
            // A writer could modify the page cache that sibling clones map.
            Some(FileKind::Memory) if flags.acc_mode() == OpenAccMode::O_RDONLY => {
                FopenFlags::FOPEN_KEEP_CACHE
            }
            // Direct I/O is avoided, because it writes pinned guest pages without marking them dirty.
            Some(FileKind::Disk) => FopenFlags::empty(),
            _ => return reply.error(Errno::EACCES),
        };
        reply.opened(FileHandle(0), caching | FopenFlags::FOPEN_NOFLUSH);
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.serve(
            ino,
            offset,
            Operation::Read(size as usize),
            |result| match result {
                Ok(data) => reply.data(&data),
                Err(errno) => reply.error(errno),
            },
        );
    }

    fn write(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let length = data.len().try_into().unwrap_or(MAX_WRITE);
        self.serve(
            ino,
            offset,
            Operation::Write(data.into()),
            move |result| match result {
                Ok(_) => reply.written(length),
                Err(errno) => reply.error(errno),
            },
        );
    }

    fn fallocate(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
        reply: ReplyEmpty,
    ) {
        if !mode.intersects(FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_ZERO_RANGE) {
            return reply.ok();
        }
        self.serve(ino, offset, Operation::Zero(length), |result| match result {
            Ok(_) => reply.ok(),
            Err(errno) => reply.error(errno),
        });
    }
}
