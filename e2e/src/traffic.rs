//! A load generator that sends 20 requests per second to a Service from a node.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};

use crate::Cluster;

const REQUEST_INTERVAL: Duration = Duration::from_millis(50);
/// A request that takes longer than this counts as failed.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct TrafficStats {
    pub request_count: usize,
    /// The start time and the error of each failed request.
    pub failures: Vec<String>,
}

fn send_request(service: SocketAddr) -> Result<()> {
    let mut stream = TcpStream::connect_timeout(&service, REQUEST_TIMEOUT)?;
    let mut response = String::new();
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    ensure!(response.ends_with("hello\n"), "unexpected response {response:?}");
    Ok(())
}

/// Sends requests to port 80 of `service` while `operation` runs. The client runs on the first VM node,
/// because no pod keeps its address through a migration. Each request uses a new connection and its own
/// thread.
pub fn run_under_traffic<T>(
    cluster: &Cluster,
    service: &str,
    operation: impl FnOnce() -> T,
) -> Result<(T, TrafficStats)> {
    let service = SocketAddr::new(service.parse()?, 80);
    let node = fs_err::File::open(format!(
        "/proc/{}/ns/net",
        cluster.find_component(&["supervisor run", "node-1"])?.0
    ))?;
    let (stop_sender, stop_receiver) = mpsc::channel::<()>();
    let client = thread::spawn(move || {
        setns(node, CloneFlags::CLONE_NEWNET)?;
        let (failure_sender, failure_receiver) = mpsc::channel();
        let start = Instant::now();
        let mut request_count = 0;
        while stop_receiver.recv_timeout((REQUEST_INTERVAL * request_count).saturating_sub(start.elapsed()))
            == Err(RecvTimeoutError::Timeout)
        {
            let failure_sender = failure_sender.clone();
            let elapsed = start.elapsed();
            thread::spawn(move || {
                send_request(service)
                    .map_err(|error| failure_sender.send(format!("at {elapsed:.1?}: {error}")))
            });
            request_count += 1;
        }
        drop(failure_sender);
        anyhow::Ok(TrafficStats {
            request_count: request_count as usize,
            failures: failure_receiver.into_iter().collect(),
        })
    });
    let result = operation();
    drop(stop_sender);
    Ok((result, client.join().ok().context("the client panicked")??))
}
