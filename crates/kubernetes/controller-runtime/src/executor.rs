//! Defines the output of a planner, and executes its API writes concurrently.

use std::time::Duration;

use brood_api::{
    client::{Api, Object},
    reason::{Reason, StatusDetail},
};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

const MAX_CONCURRENT_WRITES: usize = 16;

pub struct Plan<A> {
    /// The actions are independent: any of them can fail or be skipped, and they can run in any order.
    pub actions: Vec<A>,
    pub requeue_after: Option<Duration>,
}

impl<A> Default for Plan<A> {
    fn default() -> Self {
        Self {
            actions: Vec::new(),
            requeue_after: None,
        }
    }
}

impl<A> Plan<A> {
    /// Requests another reconcile after at most `delay`.
    pub fn requeue(&mut self, delay: Duration) {
        self.requeue_after = Some(self.requeue_after.map_or(delay, |current| current.min(delay)));
    }
}

/// The errors of the writes that failed.
#[derive(Default)]
pub struct WriteErrors(pub Vec<kube::Error>);

impl WriteErrors {
    /// Returns the first write that the API server rejected for a reason other than a race.
    pub fn find_rejection(&self) -> Option<StatusDetail> {
        self.0.iter().find_map(|error| match error {
            kube::Error::Api(status) if status.code != 404 && status.reason != "Conflict" => {
                Some(StatusDetail::new(Reason::RequestRefused, &status.message))
            }
            _ => None,
        })
    }

    pub fn into_result(self) -> anyhow::Result<()> {
        self.0
            .into_iter()
            .next()
            .map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Calls `write` for each of `actions` with bounded concurrency. A failure does not cancel the others.
pub async fn execute_all<A, F: Future<Output = kube::Result<()>>>(
    actions: impl IntoIterator<Item = A>,
    write: impl Fn(A) -> F,
) -> WriteErrors {
    run_writes(&mut actions.into_iter().map(|action| write(action).boxed_local())).await
}

async fn run_writes<'a>(
    writes: &mut dyn Iterator<Item = LocalBoxFuture<'a, kube::Result<()>>>,
) -> WriteErrors {
    let mut results = stream::iter(writes).buffer_unordered(MAX_CONCURRENT_WRITES);
    let mut errors = WriteErrors::default();
    while let Some(result) = results.next().await {
        errors.0.extend(result.err());
    }
    errors
}

/// Returns the finalizers of `metadata` with `finalizer` added or removed.
pub fn updated_finalizers<'a>(
    metadata: &'a ObjectMeta,
    finalizer: &'a str,
    is_present: bool,
) -> Vec<&'a str> {
    let existing = metadata.finalizers.iter().flatten().map(String::as_str);
    existing
        .filter(|name| *name != finalizer)
        .chain(is_present.then_some(finalizer))
        .collect()
}

/// Adds or removes `finalizer`. The write fails if `object` has changed since it was read.
pub async fn set_finalizer<K: Object>(
    api: &Api<K>,
    object: &K,
    finalizer: &str,
    is_present: bool,
) -> kube::Result<K> {
    let metadata = object.meta();
    let finalizers = updated_finalizers(metadata, finalizer, is_present);
    let patch =
        json!({ "metadata": { "resourceVersion": metadata.resource_version, "finalizers": finalizers } });
    let name = metadata.name.as_deref().unwrap_or_default();
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kube::core::Status;

    use super::*;

    fn api_error(code: u16, reason: &str) -> kube::Error {
        kube::Error::Api(Status::failure(reason, reason).with_code(code).boxed())
    }

    #[test]
    fn requeue_keeps_the_shortest_delay() {
        let mut plan = Plan::<()>::default();
        for seconds in [5, 2, 9] {
            plan.requeue(Duration::from_secs(seconds));
        }
        assert_eq!(plan.requeue_after, Some(Duration::from_secs(2)));
    }

    #[test]
    fn races_are_not_rejections() {
        let mut errors = WriteErrors(vec![api_error(404, "NotFound"), api_error(409, "Conflict")]);
        assert_eq!(errors.find_rejection(), None);
        errors.0.push(api_error(403, "Forbidden"));
        assert_eq!(
            errors.find_rejection(),
            Some(StatusDetail::new(Reason::RequestRefused, "Forbidden"))
        );
    }

    #[tokio::test]
    async fn failed_write_does_not_cancel_the_others() {
        let write_count = Cell::new(0);
        let errors = execute_all(0..40, async |index| {
            write_count.set(write_count.get() + 1);
            if index % 20 == 0 {
                Err(api_error(500, "InternalError"))
            } else {
                Ok(())
            }
        })
        .await;
        assert_eq!(write_count.get(), 40);
        assert_eq!(errors.0.len(), 2);
    }
}
