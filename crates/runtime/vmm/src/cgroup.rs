//! Per-VM cgroups (v1 or v2), which limit each VMM process to its guest's resources.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{Accelerator, VmResources};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
const NAME_PREFIX: &str = "brood-vms-";
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
const PERIOD_MICROS: u32 = 100_000;
const VMM_MEMORY_OVERHEAD: u64 = 256 << 20;
const TCG_CODE_CACHE_SIZE: u64 = 1 << 30;
const VMM_THREAD_LIMIT: u32 = 256;

/// The parent cgroup of all VMs of one supervisor.
pub struct CgroupParent {
    /// One directory for each controller. Under cgroup v2 all three are the same.
    directories: [PathBuf; 3],
    /// File locks that mark the directories as in use.
    _locks: Vec<fs_err::File>,
}

pub struct Cgroup {
    directories: [PathBuf; 3],
    _parent: Arc<CgroupParent>,
}

impl CgroupParent {
    pub fn create() -> io::Result<Arc<Self>> {
        Self::remove_stale();
        let name = format!("{NAME_PREFIX}{:x}", rand::random::<u64>());
        let directories = find_base_directories()?.map(|base| base.join(&name));
        let mut locks = Vec::new();
        for directory in dedup_directories(&directories) {
            // `remove_stale` takes the same lock, so it never sees a new directory before that is locked.
            let _lock = lock_directory(directory.parent().unwrap_or(directory))?;
            fs_err::create_dir(directory)?;
            locks.push(lock_directory(directory)?);
        }
        let this = Self {
            directories,
            _locks: locks,
        };
        // The VMs together get the CPU weight of one process for each host CPU.
        let cpu_count = std::thread::available_parallelism()?.get().min(100);
        if is_unified() {
            for directory in [Path::new(CGROUP_ROOT), &this.directories[0]] {
                fs_err::write(directory.join("cgroup.subtree_control"), "+memory +cpu +pids")?;
            }
            fs_err::write(
                this.directories[1].join("cpu.weight"),
                (100 * cpu_count).to_string(),
            )?;
        } else {
            fs_err::write(
                this.directories[1].join("cpu.shares"),
                (1024 * cpu_count).to_string(),
            )?;
        }
        Ok(Arc::new(this))
    }

    /// Removes the cgroups that killed supervisors left behind.
    pub fn remove_stale() {
        for base in find_base_directories().iter().flat_map(dedup_directories) {
            let _lock = lock_directory(base);
            for directory in list_subdirectories(base) {
                if directory
                    .file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with(NAME_PREFIX))
                    && std::fs::File::open(&directory).is_ok_and(|file| file.try_lock().is_ok())
                {
                    remove_cgroup_tree(&directory);
                }
            }
        }
    }

    /// Creates the cgroup of one VM. The limits add one CPU, and some memory and threads, for the VMM itself.
    pub fn create_child(
        self: &Arc<Self>,
        name: u32,
        resources: VmResources,
        accelerator: Accelerator,
    ) -> io::Result<Cgroup> {
        let directories = self
            .directories
            .clone()
            .map(|directory| directory.join(name.to_string()));
        let cgroup = Cgroup {
            directories,
            _parent: self.clone(),
        };
        dedup_directories(&cgroup.directories).try_for_each(fs_err::create_dir)?;
        let code_cache = if accelerator == Accelerator::Tcg {
            TCG_CODE_CACHE_SIZE
        } else {
            0
        };
        let files = if is_unified() {
            ["memory.max", "cpu.max", "pids.max"]
        } else {
            ["memory.limit_in_bytes", "cpu.cfs_quota_us", "pids.max"]
        };
        let limits = [
            resources.memory + resources.memory / 64 + VMM_MEMORY_OVERHEAD + code_cache,
            u64::from((resources.cpus + 1) * PERIOD_MICROS),
            u64::from(resources.cpus + VMM_THREAD_LIMIT),
        ];
        for ((directory, file), limit) in cgroup.directories.iter().zip(files).zip(limits) {
            match fs_err::write(directory.join(file), limit.to_string()) {
                // Cgroup v1 rejects a quota above the parent's, in which case the parent's quota applies.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput && file == "cpu.cfs_quota_us" => {}
                other => other?,
            }
        }
        Ok(cgroup)
    }
}

impl Cgroup {
    /// Opens the files to which a single-threaded process writes `0` to join this cgroup.
    pub fn open_join_files(&self) -> io::Result<Vec<std::fs::File>> {
        // Moving a thread through `tasks` avoids the RCU grace period that moving a process requires.
        let name = if is_unified() { "cgroup.procs" } else { "tasks" };
        let connection = |directory: &PathBuf| {
            Ok(fs_err::File::options()
                .write(true)
                .open(directory.join(name))?
                .into_file())
        };
        dedup_directories(&self.directories).map(connection).collect()
    }
}

impl Drop for CgroupParent {
    fn drop(&mut self) {
        dedup_directories(&self.directories).for_each(|directory| remove_cgroup_tree(directory));
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        dedup_directories(&self.directories).for_each(|directory| drop(std::fs::remove_dir(directory)));
    }
}

fn is_unified() -> bool {
    Path::new(CGROUP_ROOT).join("cgroup.controllers").exists()
}

/// Returns the base directory for each controller. Under v1 it is this process's cgroup, so that its limits
/// also apply. Cgroup v2 forbids child cgroups next to processes, so the root is used, as by a kubelet.
fn find_base_directories() -> io::Result<[PathBuf; 3]> {
    if is_unified() {
        return Ok([CGROUP_ROOT; 3].map(Into::into));
    }
    let memberships = fs_err::read_to_string("/proc/self/cgroup")?;
    Ok(CONTROLLERS.map(|controller| {
        let hierarchy_root = Path::new(CGROUP_ROOT).join(controller);
        let current = memberships.lines().find_map(|line| {
            let (names, path) = line.split_once(':')?.1.split_once(":/")?;
            names
                .split(',')
                .any(|name| name == controller)
                .then(|| hierarchy_root.join(path))
        });
        // Inside a container, the mounted root is already the process's cgroup.
        current
            .filter(|current| current.exists())
            .unwrap_or(hierarchy_root)
    }))
}

fn dedup_directories(directories: &[PathBuf; 3]) -> impl Iterator<Item = &PathBuf> {
    directories.chunk_by(PathBuf::eq).map(|group| &group[0])
}

fn lock_directory(directory: &Path) -> io::Result<fs_err::File> {
    let file = fs_err::File::open(directory)?;
    file.lock().map(|()| file)
}

fn list_subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
}

/// Removes a cgroup and its children. One that still has processes is left for `remove_stale`.
fn remove_cgroup_tree(directory: &Path) {
    list_subdirectories(directory)
        .chain([directory.into()])
        .for_each(|path| drop(std::fs::remove_dir(path)));
}
