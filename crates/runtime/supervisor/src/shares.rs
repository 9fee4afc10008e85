//! virtiofs shares. Each is a directory that a virtiofsd process exports read-only.

use std::{
    ffi::CString,
    os::unix::{
        ffi::OsStrExt,
        net::{UnixListener, UnixStream},
    },
    path::Path,
    process::Stdio,
};

use anyhow::{Context, Result};
use brood_supervisor_api::VmSpec;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::workload::get_volume_files;

/// The virtiofsd package installs the first path, and QEMU before version 8 installs the second.
const VIRTIOFSD_PATHS: [&str; 2] = ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"];

pub struct VirtiofsShare {
    volume: String,
    _server: Child,
    directory: TempDir,
}

impl VirtiofsShare {
    /// Starts virtiofsd, and also returns the VMM's socket. virtiofsd exits when that socket closes.
    pub fn serve(parent: &Path, spec: &VmSpec, volume: &str) -> Result<(Self, UnixStream)> {
        let program = VIRTIOFSD_PATHS.into_iter().find(|path| Path::new(path).exists());
        let program = program.context("`filesystems` need virtiofsd; install that package on the node")?;
        let directory = tempfile::tempdir_in(parent)?;
        let files = directory.path().join("files");
        let socket = directory.path().join("socket");
        fs_err::create_dir(&files)?;
        brood_image::media::write_files(&files, get_volume_files(spec, volume)?)?;
        let listener = UnixListener::bind(&socket)?;
        let stream = UnixStream::connect(&socket)?;
        let mut command = Command::new(program);
        let source = files.to_string_lossy().replace('\\', r"\\").replace(',', r"\,");
        command.args(["--fd=0", "-o", &format!("source={source}"), "-o", "log_level=err"]);
        command
            .env_clear()
            .stdin(std::os::fd::OwnedFd::from(listener))
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let files = CString::new(files.as_os_str().as_bytes())?;
        let remount_read_only = move || {
            let none = None::<&str>;
            let files = files.as_c_str();
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
            mount(Some(files), files, none, MsFlags::MS_BIND, none)?;
            Ok(mount(
                none,
                files,
                none,
                MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY,
                none,
            )?)
        };
        // SAFETY: `remount_read_only` only makes system calls and does not allocate.
        let server = unsafe { command.pre_exec(remount_read_only) }
            .spawn()
            .context("starting virtiofsd")?;
        Ok((
            Self {
                volume: volume.into(),
                _server: server,
                directory,
            },
            stream,
        ))
    }

    pub fn update(&self, spec: &VmSpec) -> Result<()> {
        brood_image::media::write_files(
            &self.directory.path().join("files"),
            get_volume_files(spec, &self.volume)?,
        )
    }
}
