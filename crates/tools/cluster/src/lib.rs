//! Host setup, and the single-machine cluster that `brood up` runs.

mod control;
mod dir;
mod doctor;
mod home;
mod host;
mod init;
mod join;
mod lifecycle;
pub mod oci;
mod plan;
mod setup;
pub mod unit;

pub use doctor::{CheckResult, CheckStatus, run_host_checks};
pub use home::Home;
pub use host::cni_bin_dirs;
pub use init::run_init;
pub use join::{CNI_CONF_DIR, JoinOptions, join};
pub use lifecycle::{RunningCluster, UpOptions, open_registry, start_cluster, stop_cluster};
pub use setup::{container_image::build_container_image, ensure_program, programs::locate_program, setup};

/// A callback that receives a description of each step when the step starts.
pub type Progress<'a> = &'a dyn Fn(&str);
