//! The parts of running a guest that do not depend on the VMM: launch parameters, process confinement, the
//! serial console and the guest agent channel. `brood-vmm-qemu` builds on them.

mod boot_files;
mod cgroup;
mod channel;
mod confinement;
mod console;
mod error;
mod health;
mod launch;
mod platform;
mod profile;
mod session;
mod throttle;

pub use boot_files::{AGENT_BINARY, BootFiles};
pub use cgroup::{Cgroup, CgroupParent};
pub use channel::{AgentInstance, Channel};
pub use confinement::Confinement;
pub use console::{ConsoleWriter, SerialConsole};
pub use error::{Error, ExitStatus, Result};
pub use health::{GuestHealth, HealthMonitor, Heartbeat};
pub use launch::{Capture, DeviceBackends, Devices, DriveBackend, LaunchConfig, ShutdownReason, StartMode};
pub use platform::{Accelerator, Platform};
pub use profile::{BootMode, GuestOs, MachineProfile, VIDEO_MEMORY_SIZE, VmResources};
pub use session::{Session, SessionInput};
pub use throttle::Throttle;
