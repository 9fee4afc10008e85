//! Times an operation on an otherwise idle host.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::report::Samples;

const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Waits for background work from the previous step to finish, so that it affects neither side.
pub async fn wait_for_idle_host() {
    let idle_seconds = || {
        std::fs::read_to_string("/proc/uptime")
            .ok()?
            .split_whitespace()
            .nth(1)?
            .parse::<f64>()
            .ok()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    for _ in 0..25 {
        let before = idle_seconds();
        tokio::time::sleep(IDLE_POLL_INTERVAL).await;
        if idle_seconds()
            .zip(before)
            .is_none_or(|(after, before)| after - before > (cores - 0.4) * IDLE_POLL_INTERVAL.as_secs_f64())
        {
            return;
        }
    }
}

pub async fn record_duration<T>(
    samples: &mut Samples,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    wait_for_idle_host().await;
    let start = Instant::now();
    let result = operation.await?;
    samples.add_duration(start.elapsed());
    Ok(result)
}
