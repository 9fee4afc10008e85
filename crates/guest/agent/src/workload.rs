//! Freezes and thaws the guest's processes through the cgroup freezer.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

const WORKLOAD_CGROUP: &str = "workload";

pub struct Workload {
    /// The `cgroup.procs` file of the cgroup for processes that the agent starts.
    pub procs_file: File,
    freezer: File,
    root: PathBuf,
    /// The other top-level cgroups that are currently frozen. This is `Some` only under the image's init
    /// system.
    frozen_system_cgroups: Option<Vec<File>>,
}

impl Workload {
    pub fn create(root: &Path, is_service: bool) -> io::Result<Self> {
        fs_err::create_dir_all(root.join(WORKLOAD_CGROUP))?;
        let open = |name| {
            File::options()
                .write(true)
                .open(root.join(WORKLOAD_CGROUP).join(name))
        };
        let members = open("cgroup.procs")?;
        let freezer = open("cgroup.freeze")?;
        Ok(Self {
            procs_file: members,
            freezer,
            root: root.into(),
            frozen_system_cgroups: is_service.then(Vec::new),
        })
    }

    /// Freezes all user processes. None can run user code after this returns, so it does not wait for those
    /// in the kernel, which a hung disk could block forever.
    pub fn freeze(&mut self) -> io::Result<()> {
        self.freezer.write_all_at(b"1", 0)?;
        let Some(frozen_cgroups) = &mut self.frozen_system_cgroups else {
            return Ok(());
        };
        for entry in fs_err::read_dir(&self.root)? {
            let path = entry?.path().join("cgroup.freeze");
            // A cgroup that its owner already froze must not be thawed later.
            if std::fs::read(&path).is_ok_and(|state| state.starts_with(b"0")) {
                let freezer = File::options().write(true).open(path);
                frozen_cgroups.extend(
                    freezer
                        .ok()
                        .filter(|freezer| freezer.write_all_at(b"1", 0).is_ok()),
                );
            }
        }
        Ok(())
    }

    pub fn thaw(&mut self) -> io::Result<()> {
        for freezer in self.frozen_system_cgroups.iter_mut().flat_map(std::mem::take) {
            // An empty cgroup may have been removed in the meantime.
            let _ = freezer.write_all_at(b"0", 0);
        }
        self.freezer.write_all_at(b"0", 0)
    }

    /// Kills the workload's processes. This has no effect on a kernel without `cgroup.kill`.
    pub fn kill_processes(&self) {
        let _ = std::fs::write(self.root.join(WORKLOAD_CGROUP).join("cgroup.kill"), "1");
    }
}

impl Drop for Workload {
    /// Thaws the guest, so that an agent failure does not leave it frozen.
    fn drop(&mut self) {
        let _ = self.thaw();
    }
}
