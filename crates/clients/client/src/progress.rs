//! Waits for the result of an operation and reports its progress on standard error.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use brood_api::client::Object;
use brood_registry::ProgressCallback;
use futures::{StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Event};
use kube::{
    ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};

use crate::Session;

/// The maximum number of Events that an error message quotes.
const MAX_QUOTED_EVENTS: usize = 3;

pub enum WaitState {
    Done,
    Waiting(String),
    Failed(String),
}

/// A status line that is updated in place on a terminal. Otherwise each change is printed as a new line.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar)
    }

    pub fn set_message(&self, text: String) {
        if self.0.is_hidden() && self.0.message() != text {
            eprintln!("  {text}");
        }
        self.0.set_message(text);
    }
}

/// Creates a progress bar that is removed when the returned meter is dropped.
pub fn progress_bar(title: &str, bytes: u64) -> Result<ProgressCallback> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(bytes)
        .with_style(style)
        .with_message(title.to_owned());
    if bar.is_hidden() {
        eprintln!("  {title}: {} MiB", bytes.div_ceil(1 << 20));
    }
    Ok(Arc::new(move |transferred_bytes| bar.inc(transferred_bytes)))
}

impl Session {
    /// Watches the object `name` until `evaluate` returns a terminal state. Progress is taken from the Events
    /// of the set or pod `subject`.
    pub(crate) async fn wait_until<K>(
        &self,
        name: &str,
        subject: &str,
        evaluate: impl Fn(Option<&K>) -> WaitState,
    ) -> Result<Option<K>>
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        let spinner = Spinner::new();
        let watch = async {
            let mut versions = self.api::<K>().watch_object(name).default_backoff().boxed();
            loop {
                match versions.next().await.context("the watch has ended")? {
                    // A missing watch permission is not transient, so it is not retried.
                    Err(
                        watcher::Error::InitialListFailed(kube::Error::Api(status))
                        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                        | watcher::Error::WatchError(status),
                    ) if status.code == 403 => {
                        return Err(anyhow!(
                            "the operation on {subject} continues, but cannot be watched: {}",
                            status.message
                        ));
                    }
                    Err(error) => spinner.set_message(brood_api::errors::format_error_chain(&error)),
                    Ok(version) => match evaluate(version.as_ref()) {
                        WaitState::Done => return Ok(version),
                        WaitState::Waiting(text) => spinner.set_message(text),
                        WaitState::Failed(message) => return Err(anyhow!(message)),
                    },
                }
            }
        };
        let result = tokio::select! {
            result = watch => result,
            Ok(never) = self.show_progress_events(subject, &spinner) => never,
            () = tokio::time::sleep(self.timeout) => {
                Err(anyhow!("{subject} is not done after {:?}, and the operation continues: {}", self.timeout, spinner.0.message()))
            }
        };
        match result {
            Err(error) => Err(anyhow!(
                "{error}{}",
                self.format_warnings(subject, &error.to_string()).await
            )),
            done => done,
        }
    }

    /// Download progress is available only from the node's Events.
    async fn show_progress_events<T>(&self, subject: &str, spinner: &Spinner) -> Result<T> {
        let config = watcher::Config::default().fields("source=brood-node,type=Normal");
        let mut events = self.api::<Event>().watch(config).boxed();
        loop {
            if let watcher::Event::Apply(event) = events.try_next().await?.context("the watch has ended")?
                && is_about(&event, subject)
                && matches!(event.reason.as_deref(), Some("Pulling" | "Pulled" | "Booting"))
            {
                spinner.set_message(event.message.unwrap_or_default());
            }
        }
    }

    /// Formats the latest warning Events that `message` does not already contain, one on each line.
    async fn format_warnings(&self, subject: &str, error_message: &str) -> String {
        let listed = self
            .api::<Event>()
            .list(&ListParams::default().fields("type=Warning"))
            .await;
        let mut events = Vec::from_iter(
            listed
                .into_iter()
                .flatten()
                .filter(|event| is_about(event, subject)),
        );
        events.sort_by_key(|event| std::cmp::Reverse(event.creation_timestamp()));
        let mut text = String::new();
        let mut quoted = 0;
        for Event {
            involved_object,
            reason,
            message,
            ..
        } in events
        {
            let [name, reason, message] =
                [involved_object.name, reason, message].map(Option::unwrap_or_default);
            if quoted < MAX_QUOTED_EVENTS && !error_message.contains(&message) && !text.contains(&message) {
                text += &format!("\n  {name}: {reason}: {message}");
                quoted += 1;
            }
        }
        text
    }
}

/// The pods of a set are named after the set with a suffix.
fn is_about(event: &Event, subject: &str) -> bool {
    let rest = event
        .involved_object
        .name
        .as_ref()
        .and_then(|name| name.strip_prefix(subject));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}
