//! End-to-end tests with real Kubernetes, QEMU, CNI plugins and registries. They require root.

#![expect(
    clippy::unwrap_used,
    reason = "a panic is how a test fails, and it prints the cluster's logs"
)]

mod access;
mod agents;
mod bad_input;
mod checkpoints;
mod cli;
mod cluster;
mod cni;
mod disks;
mod durability;
mod faults;
mod format;
mod golden;
mod hibernations;
mod idle;
mod images;
mod install;
mod joining;
mod kubevirt;
mod kvm;
mod lab;
mod lifecycle;
mod main_workflow;
mod manual;
mod node;
mod pods;
mod probes;
mod registries;
mod sets;
mod streams;
mod support;
mod timeout;
mod upgrade;
