//! A work queue that reconciles many keys concurrently, but never the same key twice at once.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use brood_api::errors::format_error_chain;
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::{sync::mpsc, task::AbortHandle};

use crate::{backoff::Backoff, monitor::ControllerMetrics};

const MAX_CONCURRENT_RECONCILES: usize = 64;

/// A namespace and a name. The namespace is empty for a cluster-scoped object.
pub type Key = (String, String);

/// A successful reconcile can return a delay after which its key is requeued.
pub type ReconcileResult = anyhow::Result<Option<Duration>>;

pub struct WorkQueue {
    sender: mpsc::UnboundedSender<Key>,
    receiver: mpsc::UnboundedReceiver<Key>,
}

impl Default for WorkQueue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }
}

struct ScheduledRequeue {
    failure_count: u32,
    timer: AbortHandle,
}

impl WorkQueue {
    pub fn sender(&self) -> mpsc::UnboundedSender<Key> {
        self.sender.clone()
    }

    /// Runs `reconcile` for each queued key, and never returns. An error is retried with backoff.
    pub async fn serve<F: Future<Output = ReconcileResult>>(self, reconcile: impl Fn(Key) -> F) {
        self.run(ControllerMetrics::default(), &|key| reconcile(key).boxed_local())
            .await;
    }

    /// Like [`Self::serve`], but also records metrics under the name `controller`.
    pub async fn serve_with_metrics<F: Future<Output = ReconcileResult>>(
        self,
        controller: &'static str,
        reconcile: impl Fn(Key) -> F,
    ) {
        self.run(ControllerMetrics::for_controller(controller), &|key| {
            reconcile(key).boxed_local()
        })
        .await;
    }

    /// The reconciler is a trait object so that this loop is compiled once for all controllers.
    async fn run<'a>(
        mut self,
        metrics: ControllerMetrics,
        reconcile: &dyn Fn(Key) -> LocalBoxFuture<'a, ReconcileResult>,
    ) {
        let mut dirty = HashSet::new();
        let mut in_progress = HashSet::new();
        // A key is in `pending` if it is dirty and not in progress.
        let mut pending = VecDeque::<Key>::new();
        let mut requeues = HashMap::<Key, ScheduledRequeue>::new();
        let mut reconciles = FuturesUnordered::new();
        loop {
            while reconciles.len() < MAX_CONCURRENT_RECONCILES
                && let Some(key) = pending.pop_front()
            {
                dirty.remove(&key);
                in_progress.insert(key.clone());
                let future = metrics.measure_reconcile(reconcile(key.clone()));
                reconciles.push(future.map(|result| (key, result)));
            }
            metrics.set_depth(pending.len());
            tokio::select! {
                biased;
                Some(key) = self.receiver.recv() => {
                    if dirty.insert(key.clone()) && !in_progress.contains(&key) {
                        pending.push_back(key);
                    }
                }
                Some((key, result)) = reconciles.next() => {
                    in_progress.remove(&key);
                    if dirty.contains(&key) {
                        pending.push_back(key.clone());
                    }
                    let previous = requeues.remove(&key).inspect(|requeue| requeue.timer.abort());
                    let previous_failures = previous.map_or(0, |requeue| requeue.failure_count);
                    if let Some(requeue) = self.schedule_requeue(&key, result, previous_failures) {
                        requeues.insert(key, requeue);
                    }
                }
            }
        }
    }

    fn schedule_requeue(
        &self,
        key: &Key,
        result: ReconcileResult,
        previous_failures: u32,
    ) -> Option<ScheduledRequeue> {
        let (failure_count, delay) = match result {
            Ok(delay) => (0, delay?),
            Err(error) => {
                tracing::warn!("{}/{}: {}", key.0, key.1, format_error_chain(&*error));
                (previous_failures + 1, Backoff::RECONCILE.delay(previous_failures))
            }
        };
        let sender = self.sender();
        let key = key.clone();
        let timer = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            drop(sender.send(key));
        });
        Some(ScheduledRequeue {
            failure_count,
            timer: timer.abort_handle(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// Queues one key and returns the start time, in milliseconds, of each reconcile in ten seconds.
    async fn record_start_times(
        reconcile: impl AsyncFn(usize, mpsc::UnboundedSender<Key>) -> ReconcileResult,
    ) -> Vec<u128> {
        let queue = WorkQueue::default();
        let sender = queue.sender();
        let start = Instant::now();
        let start_times = RefCell::new(Vec::new());
        sender.send(Key::default()).unwrap();
        let server = queue.serve(|_| {
            start_times.borrow_mut().push(start.elapsed().as_millis());
            reconcile(start_times.borrow().len(), sender.clone())
        });
        timeout(Duration::from_secs(10), server).await.unwrap_err();
        start_times.take()
    }

    #[tokio::test(start_paused = true)]
    async fn changes_during_a_reconcile_coalesce_into_one_more() {
        let start_times = record_start_times(async |attempt, sender| {
            if attempt == 1 {
                (0..3).try_for_each(|_| sender.send(Key::default()))?;
            }
            sleep(Duration::from_secs(1)).await;
            Ok(None)
        });
        assert_eq!(start_times.await, [0, 1000]);
    }

    #[tokio::test(start_paused = true)]
    async fn errors_back_off_and_success_resets_the_delay() {
        let start_times = record_start_times(async |attempt, _| match attempt {
            1 | 2 | 4 => anyhow::bail!("failed"),
            3 => Ok(Some(Duration::from_secs(1))),
            _ => Ok(None),
        });
        assert_eq!(start_times.await, [0, 100, 300, 1300, 1400]);
    }
}
