//! Builds the QEMU command line. Paths are passed as JSON or as inherited file descriptors, so that none is
//! parsed as an option.
//!
//! The devices and their order are part of the snapshot format: device state loads only into an identical
//! machine.

use std::{
    fs::File,
    io,
    os::{
        fd::{OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    path::Path,
};

use brood_protocol::CHANNEL_NAME;
use brood_vmm::{Accelerator, BootFiles, Platform, VmResources};
use nix::sys::memfd::{MFdFlags, memfd_create};

use serde_json::json;

pub const QEMU: &str = "qemu-system-x86_64";

const MONITOR_FD: RawFd = 3;
const CHANNEL_FD: RawFd = 4;
pub(crate) const TAP_FD: RawFd = 5;
const KERNEL_FD: RawFd = 6;
const INITRAMFS_FD: RawFd = 7;
pub const INCOMING_FD: RawFd = 8;
pub const DEVICE_STATE_FD: RawFd = 9;
const EVENTS_FD: RawFd = 10;
/// File descriptors from this number up are allocated to drives and shares.
const FIRST_DYNAMIC_FD: RawFd = 11;

const MACHINE: &str = "memory-backend=ram,suppress-vmdesc=on,sata=off,smbus=off,usb=off,vmport=off,smm=off,i8042=off,graphics=off";
const SANDBOX: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";
const KERNEL_OPTIONS: &str =
    "console=ttyS0 quiet panic=-1 no_timer_check tsc=reliable rcupdate.rcu_expedited=1 cryptomgr.notests";

pub struct QemuCommand {
    pub(crate) arguments: Vec<String>,
    pub(crate) inherited: Vec<(RawFd, OwnedFd)>,
    /// Whether RAM is a shared snapshot file, whose read-write `open` must be changed to read-only.
    pub(crate) shares_memory_file: bool,
    pub(crate) accelerator: Accelerator,
    pub(crate) cpu: String,
    resources: VmResources,
}

impl QemuCommand {
    /// Creates a command with no memory or devices. The serial console is on standard input and output.
    pub fn new(resources: VmResources, platform: &Platform, host: &Platform) -> Self {
        let accelerator = platform.accelerator;
        let cpu = format_cpu_option(platform, host);
        let mut command = Self {
            arguments: vec![],
            inherited: vec![],
            shares_memory_file: false,
            resources,
            accelerator,
            cpu: cpu.clone(),
        };
        command.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
        ]);
        command.args(["-sandbox", SANDBOX, "-accel", accelerator.name(), "-cpu", &cpu]);
        command.args([
            "-machine",
            &format!("{},{MACHINE}", platform.machine),
            "-global",
            "apic-common.vapic=off",
        ]);
        command.args([
            "-smp",
            &resources.cpus.to_string(),
            "-m",
            &format!("{}B", resources.memory),
        ]);
        command
    }

    pub fn args<const N: usize>(&mut self, arguments: [&str; N]) -> &mut Self {
        self.arguments.extend(arguments.map(str::to_owned));
        self
    }

    pub fn add_monitor(&mut self) -> io::Result<UnixStream> {
        self.add_monitor_on_fd(MONITOR_FD)
    }

    /// Adds a second QMP monitor, whose events can be read while the first executes a command.
    pub(crate) fn add_event_monitor(&mut self) -> io::Result<UnixStream> {
        self.add_monitor_on_fd(EVENTS_FD)
    }

    fn add_monitor_on_fd(&mut self, fd: RawFd) -> io::Result<UnixStream> {
        self.args([
            "-chardev",
            &format!("socket,id=monitor{fd},fd={fd}"),
            "-mon",
            &format!("monitor{fd},mode=control"),
        ]);
        self.add_socket_pair(fd)
    }

    pub fn add_agent_channel(&mut self) -> io::Result<UnixStream> {
        self.args(["-chardev", &format!("socket,id=agent,fd={CHANNEL_FD}")]);
        self.args([
            "-device",
            "virtio-serial-pci,addr=1,max_ports=2",
            "-device",
            &format!("virtserialport,chardev=agent,nr=1,name={CHANNEL_NAME},id=agent-port"),
        ]);
        self.add_socket_pair(CHANNEL_FD)
    }

    pub fn use_anonymous_memory(&mut self) -> &mut Self {
        self.add_memory_backend(json!({ "qom-type": "memory-backend-ram" }))
    }

    /// Uses shareable RAM, which vhost-user devices require.
    pub(crate) fn use_shared_memory(&mut self) -> &mut Self {
        self.add_memory_backend(json!({ "qom-type": "memory-backend-memfd", "share": true }))
    }

    pub fn use_file_memory(&mut self, path: &Path, share: bool) -> io::Result<&mut Self> {
        Ok(self.add_memory_backend(
            json!({ "qom-type": "memory-backend-file", "mem-path": path_to_str(path)?, "share": share }),
        ))
    }

    pub(crate) fn use_private_memory(&mut self, path: &Path) -> io::Result<&mut Self> {
        self.shares_memory_file = true;
        self.use_file_memory(path, false)
    }

    fn add_memory_backend(&mut self, mut backend: serde_json::Value) -> &mut Self {
        backend["id"] = "ram".into();
        backend["size"] = self.resources.memory.into();
        // KSM would give one guest a side channel into another's memory.
        backend["merge"] = false.into();
        backend["dump"] = false.into();
        self.args(["-object", &backend.to_string()])
    }

    /// Boots the built-in kernel, with `options` appended to its command line.
    pub fn set_builtin_kernel(&mut self, files: &BootFiles, options: &str) -> io::Result<&mut Self> {
        self.inherited.push((KERNEL_FD, files.kernel.try_clone()?.into()));
        self.inherited
            .push((INITRAMFS_FD, files.initramfs.try_clone()?.into()));
        let [kernel, initramfs] = [KERNEL_FD, INITRAMFS_FD].map(|fd| format!("/proc/self/fd/{fd}"));
        self.set_kernel(kernel.as_ref(), Some(initramfs.as_ref()), options)
    }

    pub(crate) fn set_kernel(
        &mut self,
        kernel: &Path,
        initramfs: Option<&Path>,
        options: &str,
    ) -> io::Result<&mut Self> {
        // TCG does not execute speculatively, so the mitigations are unnecessary.
        let mitigations = if self.accelerator == Accelerator::Tcg {
            "off"
        } else {
            "auto"
        };
        if let Some(initramfs) = initramfs {
            self.args(["-initrd", path_to_str(initramfs)?]);
        }
        Ok(self.args([
            "-kernel",
            path_to_str(kernel)?,
            "-append",
            &format!("{KERNEL_OPTIONS} mitigations={mitigations} {options}"),
        ]))
    }

    /// Prepares to load device state. That stream has no configuration section, so QEMU cannot validate the
    /// machine type.
    pub fn add_incoming_migration(&mut self) -> io::Result<UnixStream> {
        self.args([
            "-incoming",
            "defer",
            "-global",
            "migration.send-configuration=off",
        ]);
        self.add_socket_pair(INCOMING_FD)
    }

    pub fn add_device_state_file(&mut self) -> io::Result<File> {
        let file = memfd_create("device-state", MFdFlags::MFD_CLOEXEC)?;
        self.inherited.push((DEVICE_STATE_FD, file.try_clone()?));
        Ok(file.into())
    }

    /// Returns a descriptor number above all that QEMU inherits.
    pub(crate) fn next_free_fd(&self) -> RawFd {
        self.inherited
            .iter()
            .map(|(number, _)| number + 1)
            .fold(FIRST_DYNAMIC_FD, RawFd::max)
    }

    /// Passes `fd` to QEMU, and returns its number in the child process.
    pub(crate) fn inherit_fd(&mut self, fd: OwnedFd) -> RawFd {
        self.inherited.push_mut((self.next_free_fd(), fd)).0
    }

    fn add_socket_pair(&mut self, number: RawFd) -> io::Result<UnixStream> {
        let (parent_end, child_end) = UnixStream::pair()?;
        self.inherited.push((number, child_end.into()));
        Ok(parent_end)
    }
}

pub(crate) fn path_to_str(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| {
        io::Error::other(format!(
            "path {} is not valid UTF-8, which QEMU requires",
            path.display()
        ))
    })
}

/// Returns the `-cpu` value: the host CPU without the features that the guest lacked at boot.
fn format_cpu_option(guest: &Platform, host: &Platform) -> String {
    // Five-level paging makes every TLB miss slower, and no guest is large enough to need it.
    let masked = host
        .cpu_features
        .difference(&guest.cpu_features)
        .map(String::as_str)
        .chain(["la57"]);
    masked.fold("max".to_owned(), |option, feature| {
        format!("{option},{feature}=off")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_option_masks_features_that_the_guest_lacked_at_boot() {
        let [host, guest] = [&["avx", "avx512f"][..], &["avx"]].map(|features| Platform {
            accelerator: Accelerator::Kvm,
            machine: String::new(),
            cpu_vendor: String::new(),
            cpu_features: features.iter().map(|name| (*name).into()).collect(),
        });
        assert_eq!(format_cpu_option(&guest, &host), "max,avx512f=off,la57=off");
    }
}
