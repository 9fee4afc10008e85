//! Per-instance guest state: the RNG seed, the clock, the hostname and the machine IDs.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use brood_protocol::{Identity, TEMPLATE_UUID};
use nix::{
    mount::{MsFlags, mount},
    time::ClockId,
};

use crate::filesystem::STATE_DIRECTORY;

#[repr(C)]
struct Seed {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

nix::ioctl_write_ptr_bad!(add_entropy, nix::request_code_write!(b'R', 3, 8), Seed);
nix::ioctl_none!(reseed_generator, b'R', 7);

pub struct Entropy(File);

impl Entropy {
    pub fn open() -> Result<Self> {
        Ok(Self(File::open("/dev/urandom")?))
    }

    /// Adds entropy and forces a reseed. The kernel RNG would otherwise keep its key for up to a minute.
    pub fn reseed(&self, bytes: [u8; 32]) -> Result<()> {
        // SAFETY: `Seed` is a `rand_pool_info` followed by the `length` bytes that it declares.
        unsafe {
            add_entropy(
                self.0.as_raw_fd(),
                &Seed {
                    bits: 256,
                    length: 32,
                    bytes,
                },
            )?;
            reseed_generator(self.0.as_raw_fd())?;
        }
        Ok(())
    }
}

/// Open tmpfs files that are bind-mounted over the image's. A clone updates each with one write, regardless
/// of user changes to the disk.
pub struct IdentityFiles {
    hostname: File,
    hosts: File,
    resolv_conf: File,
    machine_id: File,
    boot_id: File,
    /// The DMI files that would otherwise be identical in every clone.
    firmware: Vec<File>,
}

impl IdentityFiles {
    pub fn install() -> Result<Self> {
        // The kernel lets a nested sandbox mount /proc only if an instance without overmounts is visible.
        crate::filesystem::mount("proc", &format!("{STATE_DIRECTORY}/proc"), "proc", "")?;
        fs_err::create_dir_all("/etc")?;
        let firmware = [
            "/sys/class/dmi/id/product_uuid",
            "/sys/class/dmi/id/product_serial",
        ];
        let is_template_uuid =
            |path: &&str| std::fs::read_to_string(path).is_ok_and(|id| id.trim() == TEMPLATE_UUID);
        Ok(Self {
            hostname: bind_mount_over("/etc/hostname")?,
            hosts: bind_mount_over("/etc/hosts")?,
            resolv_conf: bind_mount_over("/etc/resolv.conf")?,
            machine_id: bind_mount_over("/etc/machine-id")?,
            boot_id: bind_mount_over("/proc/sys/kernel/random/boot_id")?,
            firmware: firmware
                .into_iter()
                .filter(is_template_uuid)
                .map(bind_mount_over)
                .collect::<Result<_>>()?,
        })
    }

    pub fn apply_identity(&self, identity: &Identity) -> Result<()> {
        nix::unistd::sethostname(&identity.hostname).context("setting the hostname")?;
        overwrite_file(&self.hostname, &format!("{}\n", identity.hostname))?;
        self.set_hosts(&identity.hosts)?;
        overwrite_file(&self.machine_id, &format!("{}\n", identity.machine_id))?;
        for file in &self.firmware {
            let groups = [0..8, 8..12, 12..16, 16..20, 20..32]
                .map(|digits| identity.machine_id.get(digits).unwrap_or_default());
            overwrite_file(file, &format!("{}\n", groups.join("-")))?;
        }
        overwrite_file(&self.boot_id, &format!("{}\n", identity.boot_id))
    }

    pub fn set_hosts(&self, hosts: &str) -> Result<()> {
        overwrite_file(&self.hosts, hosts)
    }

    pub fn set_resolver(&self, resolv_conf: &str) -> Result<()> {
        overwrite_file(&self.resolv_conf, resolv_conf)
    }
}

/// Sets the clock. `forward_only` is used after a pause, when the host's timestamp may be older than the
/// guest's clock.
pub fn set_clock(unix_nanos: u64, forward_only: bool) -> Result<()> {
    let now = Duration::from_nanos(unix_nanos).into();
    if !forward_only || ClockId::CLOCK_REALTIME.now()? < now {
        ClockId::CLOCK_REALTIME.set_time(now)?;
    }
    Ok(())
}

fn bind_mount_over(target: &str) -> Result<File> {
    let target = Path::new(target);
    // Images often have a dangling symlink here, whose target only an init system would create.
    if target.is_symlink() && !target.exists() {
        fs_err::remove_file(target)?;
    }
    if !target.exists() {
        fs_err::File::create(target)?;
    }
    let source = Path::new(STATE_DIRECTORY).join(target.file_name().unwrap_or_default());
    // The content is copied, because the image's services read it until the host sends an identity.
    let content = fs_err::read(target)?;
    let is_mounted = source.exists();
    let file = File::create(&source)?;
    file.write_all_at(&content, 0)?;
    if is_mounted {
        return Ok(file);
    }
    mount(
        Some(&source),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .with_context(|| format!("mounting over {}", target.display()))?;
    Ok(file)
}

fn overwrite_file(mut file: &File, text: &str) -> Result<()> {
    file.write_all_at(text.as_bytes(), 0)?;
    if file.seek(SeekFrom::End(0))? > text.len() as u64 {
        file.set_len(text.len() as u64)?;
    }
    Ok(())
}
