//! Progress reports for a slow start.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use brood_registry::ProgressCallback;
use brood_supervisor_api::{Progress, ProgressStage};
use parking_lot::Mutex;

/// Reports are rate-limited, because each becomes a Kubernetes Event.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ProgressReporter(pub Arc<dyn Fn(Progress) + Send + Sync>);

impl ProgressReporter {
    pub fn report(&self, stage: ProgressStage, message: String) {
        self.0(Progress { stage, message });
    }

    /// Runs `pull` and reports its progress. `size` is the download size, if known.
    pub async fn track_pull<T, F: Future<Output = Result<T>>>(
        &self,
        name: &str,
        size: Option<u64>,
        pull: impl FnOnce(ProgressCallback) -> F,
    ) -> Result<T> {
        let start = Instant::now();
        let this = self.clone();
        let title = format!("Pulling {name}");
        self.report(ProgressStage::Pulling, title.clone());
        let state = Mutex::new((0, start));
        let total = size.map(|size| format!(" of {}", size >> 20)).unwrap_or_default();
        let meter = move |bytes: u64| {
            let (done, reported_at) = &mut *state.lock();
            *done += bytes;
            if reported_at.elapsed() > REPORT_INTERVAL {
                *reported_at = Instant::now();
                this.report(
                    ProgressStage::Pulling,
                    format!("{title}: {}{total} MiB", *done >> 20),
                );
            }
        };
        let pulled = pull(Arc::new(meter)).await?;
        self.report(
            ProgressStage::Pulled,
            format!("Pulled {name} in {:.1?}", start.elapsed()),
        );
        Ok(pulled)
    }
}
