//! Real clusters for the end-to-end tests and the benchmarks.

mod cluster;
mod guest;
mod kubelet;
mod kubelets;
pub mod lab;
pub mod manual;
mod node;
mod processes;
mod registry;
pub mod traffic;
pub mod vm;
pub mod worker;
pub mod workloads;

pub use cluster::{API_SERVER, Cluster, REGISTRY, brood_command, create_scratch_dir, run_with_input};
pub use guest::Guest;
pub use kubelet::Kubelet;
pub use kubelets::start_kubelets;
pub use node::Node;
pub use processes::Process;
pub use registry::Registry;
pub use vm::Vm;
