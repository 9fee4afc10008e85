//! A rate limiter for guest output. The reader sleeps, which applies back-pressure without dropping data.

use std::time::{Duration, Instant};

pub struct Throttle {
    per_second: u32,
    /// The time by which all consumed units would have passed at the configured rate.
    virtual_time: Instant,
}

impl Throttle {
    /// The allowed burst, expressed as time at the configured rate.
    const BURST: Duration = Duration::from_secs(1);

    pub fn new(per_second: u32) -> Self {
        Self {
            per_second,
            virtual_time: Instant::now(),
        }
    }

    pub async fn consume(&mut self, amount: usize) {
        let delay = self.compute_delay(amount, Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Consumes `amount` units, and returns how long the caller must wait.
    pub(crate) fn compute_delay(&mut self, amount: usize, now: Instant) -> Duration {
        self.virtual_time = self.virtual_time.max(now) + Duration::from_secs(amount as u64) / self.per_second;
        (self.virtual_time - now).saturating_sub(Self::BURST)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn sustained_load_is_limited_to_the_rate_after_one_burst(idle in 0..99u64, amounts in vec(0..999usize, 0..99)) {
            let mut throttle = Throttle::new(1000);
            let start = Instant::now() + Duration::from_secs(idle);
            let end = amounts.iter().fold(start, |now, amount| now + throttle.compute_delay(*amount, now));
            let total = Duration::from_millis(amounts.iter().sum::<usize>() as u64);
            prop_assert_eq!(end - start, total.saturating_sub(Throttle::BURST));
        }
    }
}
