//! Implements the endpoint for `kubectl logs`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::StatusCode,
};
use brood_protocol::Event;
use brood_supervisor_api::{LogEntry, LogQuery};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{HttpError, find_vm_id};
use crate::Node;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    follow: bool,
    previous: bool,
    timestamps: bool,
    since_seconds: Option<u64>,
    since_time: Option<Timestamp>,
    tail_lines: Option<usize>,
    limit_bytes: Option<usize>,
}

pub async fn get_logs(
    State(node): State<Arc<Node>>,
    Path((namespace, pod, _container)): Path<(String, String, String)>,
    Query(options): Query<Options>,
) -> Result<Body, HttpError> {
    let query = LogQuery {
        previous: options.previous,
        follow: options.follow,
        only_new: false,
    };
    let opened = node
        .supervisor
        .read_log(&find_vm_id(&node, &namespace, &pod).await?, query)
        .await;
    // The sender is kept alive because the supervisor treats its closing as a client disconnect.
    let (sender, entries) = opened.map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))?;
    let state = (sender, entries, Formatter::new(&options, Timestamp::now()));
    Ok(Body::from_stream(futures::stream::try_unfold(
        state,
        async |(sender, mut entries, mut formatter)| {
            let entry = if formatter.remaining_bytes == 0 {
                None
            } else {
                entries.next().await?
            };
            anyhow::Ok(
                entry
                    .map(|entry| formatter.format(entry))
                    .transpose()?
                    .map(|text| (text, (sender, entries, formatter))),
            )
        },
    )))
}

struct Formatter {
    timestamps: bool,
    since: Timestamp,
    /// The last lines of the backlog and the number to retain, until the whole backlog has been read.
    tail: Option<(VecDeque<Vec<u8>>, usize)>,
    is_mid_line: bool,
    remaining_bytes: usize,
}

impl Formatter {
    fn new(options: &Options, now: Timestamp) -> Self {
        let recent = options
            .since_seconds
            .and_then(|seconds| now.checked_sub(Duration::from_secs(seconds)).ok());
        Self {
            timestamps: options.timestamps,
            since: options.since_time.or(recent).unwrap_or(Timestamp::MIN),
            tail: options.tail_lines.map(|count| (VecDeque::new(), count)),
            is_mid_line: false,
            remaining_bytes: options.limit_bytes.unwrap_or(usize::MAX),
        }
    }

    fn format(&mut self, entry: LogEntry) -> Result<Vec<u8>> {
        let mut text = match entry {
            LogEntry::Event(timestamp, Event::Stdout(data) | Event::Stderr(data)) => {
                self.format_lines(timestamp.try_into()?, &data)
            }
            LogEntry::Event(..) => vec![],
            LogEntry::CaughtUp => self
                .tail
                .take()
                .into_iter()
                .flat_map(|(lines, _)| lines)
                .flatten()
                .collect(),
        };
        text.truncate(self.remaining_bytes);
        self.remaining_bytes -= text.len();
        Ok(text)
    }

    fn format_lines(&mut self, timestamp: Timestamp, data: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        for part in data
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|_| timestamp >= self.since)
        {
            let starts_line = !std::mem::replace(&mut self.is_mid_line, !part.ends_with(b"\n"));
            let out = match &mut self.tail {
                Some((lines, count)) => {
                    lines.extend(starts_line.then(Vec::new));
                    lines.drain(..lines.len().saturating_sub(*count));
                    let Some(line) = lines.back_mut() else { continue };
                    line
                }
                None => &mut text,
            };
            if starts_line && self.timestamps {
                out.extend(format!("{timestamp:.9} ").bytes());
            }
            out.extend(part);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn tail_is_independent_of_chunk_boundaries(
            output in "[ab\n]{0,40}",
            step in 1..9usize,
            count in 0..6usize,
        ) {
            let options = Options { tail_lines: Some(count), timestamps: true, ..Options::default() };
            let mut formatter = Formatter::new(&options, Timestamp::UNIX_EPOCH);
            let parts = output
                .as_bytes()
                .chunks(step)
                .map(|part| LogEntry::Event(std::time::UNIX_EPOCH, Event::Stdout(part.into())));
            let text: Vec<u8> = parts
                .chain([LogEntry::CaughtUp])
                .flat_map(|entry| formatter.format(entry).unwrap())
                .collect();
            let lines: Vec<_> = output
                .split_inclusive('\n')
                .map(|line| format!("1970-01-01T00:00:00.000000000Z {line}"))
                .collect();
            prop_assert_eq!(
                String::from_utf8(text).unwrap(),
                lines[lines.len().saturating_sub(count)..].concat()
            );
        }
    }
}
