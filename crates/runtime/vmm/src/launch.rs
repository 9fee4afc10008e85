//! The inputs that start a VMM, and the results of stopping or capturing its guest.

use std::{
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use brood_hardware::DeviceConfig;
use brood_protocol::Address;
use brood_store::Volume;

use crate::{BootFiles, Confinement, MachineProfile, Platform, VmResources};

pub struct LaunchConfig<'a> {
    pub resources: VmResources,
    /// The platform on which the guest booted, which stays fixed for its lifetime.
    pub platform: &'a Platform,
    pub host: &'a Platform,
    pub start: StartMode<'a>,
    pub profile: MachineProfile,
    pub devices: Devices<'a>,
    /// The address to pass to a directly booted kernel, if it is not the fixed address.
    pub address: Option<Address>,
    pub tap: OwnedFd,
    pub confinement: Confinement,
}

pub enum StartMode<'a> {
    BuiltinKernel(&'a BootFiles),
    /// Boots the built-in kernel up to the point where it would mount the root disk.
    DeferredRoot(&'a BootFiles),
    Kernel {
        kernel: PathBuf,
        initramfs: Option<PathBuf>,
    },
    Firmware,
    /// `memory` is mapped copy-on-write, and is not read before the state is loaded. `agent` is the guest
    /// agent's protocol version.
    Restore {
        memory: PathBuf,
        agent: Option<u32>,
    },
}

pub enum Devices<'a> {
    /// `seed` is the cloud-init seed image.
    Standard {
        disk: PathBuf,
        seed: Option<PathBuf>,
    },
    Domain(DeviceBackends<'a>),
}

/// The host-side backends of a `DeviceConfig`'s drives and shares, in the same order.
pub struct DeviceBackends<'a> {
    pub device_config: &'a DeviceConfig,
    pub drives: Vec<DriveBackend>,
    /// Each socket is connected to a virtiofsd process.
    pub shares: Vec<UnixStream>,
}

pub enum DriveBackend {
    Fuse(PathBuf),
    /// A host file or block device, already opened with the drive's access mode.
    HostFile(OwnedFd),
}

/// The cause of a guest-initiated shutdown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShutdownReason {
    PowerOff,
    Reboot,
}

/// The state of a paused guest, excluding its disks.
pub struct Capture {
    pub memory: Arc<Volume>,
    pub devices: Vec<u8>,
    pub video: Option<Vec<u8>>,
    /// The protocol version of the frozen agent. A guest without an agent is paused without freezing.
    pub agent: Option<u32>,
    /// The time at which user processes stopped running.
    pub frozen_at: Instant,
    /// The RAM offsets written just before the pause, which the guest will probably access first on resume.
    pub last_written: Vec<u64>,
}
