//! Builds `brood-guest` as a static binary to embed in the host binary, so that one file installs both.

use std::{env, error::Error, path::PathBuf, process::Command};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() -> Result<(), Box<dyn Error>> {
    // Clippy executes nothing, so it does not need a second build of the agent.
    if cfg!(clippy) {
        println!("cargo::rustc-env=BROOD_GUEST=/dev/null");
        return Ok(());
    }
    println!("cargo::rerun-if-changed=../../guest");
    // A separate target directory is required, because the outer build holds the lock on its own.
    let directory = PathBuf::from(env::var("OUT_DIR")?);
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--locked",
            "--package=brood-guest",
            "--profile=guest",
            "--target",
            TARGET,
            "--target-dir",
        ])
        .arg(&directory)
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static",
        )
        .env("CARGO_INCREMENTAL", "0")
        .status()?;
    if !status.success() {
        return Err("building brood-guest failed".into());
    }
    println!(
        "cargo::rustc-env=BROOD_GUEST={}",
        directory.join(TARGET).join("guest/brood-guest").display()
    );
    Ok(())
}
