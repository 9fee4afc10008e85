//! Benchmarks of a lab's network egress and CI builds.

mod build;
mod egress;
