//! Builds the guest worker as a static binary, which runs in any image.

use std::{env, error::Error, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=guest");
    let status = Command::new(env::var("RUSTC")?)
        .args([
            "--edition=2024",
            "-O",
            "-Ctarget-feature=+crt-static",
            "-Cstrip=symbols",
            "guest/worker.rs",
            "--out-dir",
        ])
        .arg(env::var("OUT_DIR")?)
        .status()?;
    if status.success() {
        Ok(())
    } else {
        Err("building the guest worker failed".into())
    }
}
