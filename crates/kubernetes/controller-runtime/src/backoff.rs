//! Capped exponential backoff.

use std::time::Duration;

use brood_api::errors::format_error_chain;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// The backoff for a failed reconcile or API write.
    pub const RECONCILE: Self = Self::new(Duration::from_millis(100), Duration::from_secs(60));
    /// The backoff for an operation that a running VM is waiting for.
    pub const FAST: Self = Self::new(Duration::from_millis(20), Duration::from_secs(2));

    pub const fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        Self {
            initial_delay,
            max_delay,
        }
    }

    /// Returns the delay after a failure that follows `previous_failures` consecutive others.
    pub fn delay(self, previous_failures: u32) -> Duration {
        self.initial_delay
            .saturating_mul(2u32.saturating_pow(previous_failures))
            .min(self.max_delay)
    }

    pub fn start(self) -> Delays {
        Delays {
            backoff: self,
            failure_count: 0,
        }
    }

    /// Calls `attempt` until it succeeds, and logs each error with the name of the `operation`.
    pub async fn retry_forever<T, F: Future<Output = anyhow::Result<T>>>(
        self,
        operation: &str,
        mut attempt: impl FnMut() -> F,
    ) -> T {
        let mut delays = self.start();
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => log_failure(operation, &error),
            }
            tokio::time::sleep(delays.next_delay()).await;
        }
    }
}

fn log_failure(operation: &str, error: &anyhow::Error) {
    tracing::warn!("{operation}: {}", format_error_chain(&**error));
}

/// The delays for one sequence of consecutive failures.
#[derive(Debug)]
pub struct Delays {
    backoff: Backoff,
    failure_count: u32,
}

impl Delays {
    /// Records a failure and returns the delay before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.backoff.delay(self.failure_count);
        self.failure_count = self.failure_count.saturating_add(1);
        delay
    }

    pub fn reset(&mut self) {
        self.failure_count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));

    #[test]
    fn delay_doubles_up_to_the_maximum() {
        let seconds = [0, 1, 2, 3, u32::MAX].map(|failures| BACKOFF.delay(failures).as_secs());
        assert_eq!(seconds, [1, 2, 4, 5, 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_forever_sleeps_between_attempts() {
        let start = tokio::time::Instant::now();
        let mut attempt_count = 0;
        let attempt = || {
            attempt_count += 1;
            std::future::ready(if attempt_count < 4 {
                Err(anyhow::anyhow!("failed"))
            } else {
                Ok(7)
            })
        };
        assert_eq!(BACKOFF.retry_forever("testing", attempt).await, 7);
        assert_eq!(start.elapsed(), Duration::from_secs(1 + 2 + 4));
    }
}
