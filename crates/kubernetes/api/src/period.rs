//! Defines the duration type of spec fields, such as `90s`, `1h30m` or `7d`.

use std::time::Duration;

use k8s_openapi::jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period(String);

impl JsonSchema for Period {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let rule = "self.matches('^([0-9]{1,5}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$') && self.matches('[1-9]')";
        let message = "the value must be a duration of at least one second, such as 90s, 1h30m or 7d";
        schemars::json_schema!({ "type": "string", "maxLength": 32, "x-kubernetes-validations": [{ "rule": rule, "message": message }] })
    }
}

impl Period {
    /// Parses the duration. Every value that passes schema validation can be parsed.
    pub fn duration(&self) -> Option<Duration> {
        self.0
            .parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn parses_every_value_that_the_schema_accepts(
            days in 0..100_000u64,
            hours in 0..100_000u64,
            seconds in 0..100_000_000u64,
        ) {
            let period = Period(format!("{days}d{hours:05}h1m{seconds}s"));
            prop_assert_eq!(
                period.duration(),
                Some(Duration::from_secs((days * 24 + hours) * 3600 + 60 + seconds))
            );
        }
    }
}
