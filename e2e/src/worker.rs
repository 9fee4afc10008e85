//! The client for the worker program that tests and benchmarks run in guests. `guest/worker.rs` lists its
//! requests.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use anyhow::{Result, ensure};

pub const PORT: u16 = 7000;

/// A worker program, and a shell script that reads it from stdin, starts it and exits once it is listening.
#[derive(Clone, Copy)]
pub struct Worker {
    pub program: &'static [u8],
    pub start_script: &'static str,
}

pub const NATIVE: Worker = Worker {
    program: include_bytes!(concat!(env!("OUT_DIR"), "/worker")),
    start_script: "cat > /worker && chmod +x /worker && (/worker &) | head -n 1",
};

pub const PYTHON: Worker = Worker {
    program: include_bytes!("../guest/worker.py"),
    start_script: "cat > /worker.py && (python3 /worker.py &) | head -n 1",
};

pub fn send_request(mut stream: TcpStream, request: &str) -> Result<String> {
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    stream.write_all(format!("{request}\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    ensure!(
        !response.is_empty() && !response.starts_with("error"),
        "{request}: {response:?}"
    );
    Ok(response.trim().into())
}
