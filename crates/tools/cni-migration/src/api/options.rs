//! Parses the annotations that configure a migration, whose spec contains only the target.

use std::{collections::BTreeMap, num::NonZeroUsize, str::FromStr};

use k8s_openapi::jiff::SignedDuration;

use super::Cidr;

pub const PAUSED: &str = "brood.dev/paused";
pub const ROLLBACK: &str = "brood.dev/rollback";
pub const ATTEMPT: &str = "brood.dev/attempt";
pub const KEEP_OLD: &str = "brood.dev/keep-old";
pub const ACCEPT_DISRUPTION: &str = "brood.dev/accept-disruption";
pub const BATCH_SIZE: &str = "brood.dev/batch-size";
pub const STEP_TIMEOUT: &str = "brood.dev/step-timeout";
pub const RANGE: &str = "brood.dev/range";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub is_paused: bool,
    pub is_rollback_requested: bool,
    /// Changing this value retries the failed steps.
    pub attempt: String,
    pub keeps_old: bool,
    pub accepts_disruption: bool,
    batch_size: Option<NonZeroUsize>,
    step_timeout: Option<SignedDuration>,
    pub range: Option<Cidr>,
    /// The parse errors. No further node is migrated until they are corrected.
    pub errors: Vec<String>,
}

struct Reader<'a> {
    /// The `brood.dev/` annotations that have not been read yet, by key.
    unread: BTreeMap<&'a str, &'a str>,
    errors: Vec<String>,
}

impl Reader<'_> {
    fn read_option<T: FromStr>(&mut self, key: &str, expected: &str, is_valid: fn(&T) -> bool) -> Option<T> {
        let text = self.unread.remove(key)?;
        let value = text.trim().parse().ok().filter(is_valid);
        self.errors.extend(
            value
                .is_none()
                .then(|| format!("{key} is {text:?}; it must be {expected}")),
        );
        value
    }

    /// Unknown keys are errors, because a misspelled `keep-old` must not allow the cleanup to run.
    fn into_errors(self) -> Vec<String> {
        let unknown = |key| format!("{key} is not an option of a migration; correct or remove it");
        self.errors
            .into_iter()
            .chain(self.unread.into_keys().map(unknown))
            .collect()
    }

    fn read_flag(&mut self, key: &str) -> bool {
        self.read_option(key, "true or false", |_| true).unwrap_or(false)
    }
}

impl Options {
    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Self {
        let brood_annotations = annotations
            .iter()
            .filter(|(key, _)| key.starts_with("brood.dev/"));
        let mut reader = Reader {
            unread: brood_annotations.map(|(key, text)| (&**key, &**text)).collect(),
            errors: Vec::new(),
        };
        Self {
            is_paused: reader.read_flag(PAUSED),
            is_rollback_requested: reader.read_flag(ROLLBACK),
            attempt: reader
                .read_option(ATTEMPT, "any text", |_| true)
                .unwrap_or_default(),
            keeps_old: reader.read_flag(KEEP_OLD),
            accepts_disruption: reader.read_flag(ACCEPT_DISRUPTION),
            batch_size: reader.read_option(BATCH_SIZE, "a number from 1", |_| true),
            step_timeout: reader.read_option(
                STEP_TIMEOUT,
                "a duration from 1s to 720h",
                |time: &SignedDuration| (1..=720 * 3600).contains(&time.as_secs()),
            ),
            range: reader.read_option(RANGE, "an IPv4 range such as 10.245.0.0/16", |_| true),
            errors: reader.into_errors(),
        }
    }

    pub fn batch_size(&self, host_count: usize) -> usize {
        self.batch_size
            .map_or(host_count.div_ceil(10).max(1), NonZeroUsize::get)
    }

    pub fn step_timeout(&self) -> SignedDuration {
        self.step_timeout.unwrap_or(SignedDuration::from_mins(10))
    }
}
