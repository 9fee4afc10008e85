//! The timers that wake the driver.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub struct Timer(Option<Instant>);

impl Timer {
    pub fn arm(&mut self, delay: Duration) {
        self.0 = Some(Instant::now() + delay);
    }

    pub fn disarm(&mut self) {
        self.0 = None;
    }

    pub fn is_armed(&self) -> bool {
        self.0.is_some()
    }

    /// Waits for the deadline and disarms the timer. It never completes while the timer is disarmed.
    pub async fn expire(&mut self) {
        wait_until(self.0).await;
        self.disarm();
    }
}

/// Waits for `deadline`, or forever if there is none.
pub async fn wait_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
