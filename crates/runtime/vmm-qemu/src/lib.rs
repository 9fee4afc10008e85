//! Boots, snapshots and restores a guest with QEMU.

mod command;
mod devices;
mod dirty;

mod domain_devices;
mod platform;
mod process;
mod qmp;
mod syscall;
mod tracee;
mod vm;

pub use command::{DEVICE_STATE_FD, INCOMING_FD, QEMU, QemuCommand};
pub use devices::UEFI_FIRMWARE;
pub use platform::detect_platform;
pub use process::QemuProcess;
pub use qmp::Qmp;
pub use vm::QemuVm;
