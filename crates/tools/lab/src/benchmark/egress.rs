//! Timed downloads from the node, through its proxy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::{
    Lab, Mode, Report, State,
    host::{Job, JobRun, Script},
    image,
    report::redact_url_credentials,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    samples: usize,
    /// Latency percentiles of the successful samples.
    milliseconds: BTreeMap<&'static str, f64>,
    bytes: u64,
    failures: BTreeMap<&'static str, usize>,
}

/// Classifies a failure from curl's exit code, the proxy's CONNECT status and the final HTTP status.
fn classify_failure(exit_code: u32, connect_status: u32, status: u32, url: &str) -> Option<&'static str> {
    Some(match (exit_code, connect_status, status) {
        (_, 407, _) | (_, _, 407) => "proxy-auth",
        (_, 400..500, _) => "proxy-denied",
        (_, 500.., _) => "proxy-upstream",
        (5 | 6, ..) => "dns",
        (7, ..) => "connect",
        (28, ..) => "timeout",
        (35 | 51 | 58..=60 | 77 | 83, ..) => "tls",
        (18 | 52 | 55 | 56 | 92, ..) => "reset",
        (1.., ..) => "other",
        // A registry's `/v2/` endpoint returns 401 to an anonymous client, which shows that it is reachable.
        (0, _, 401) if url.ends_with("/v2/") => return None,
        (0, _, 429) => "rate-limit",
        (0, _, 400..500) => "http-4xx",
        (0, _, 500..) => "http-5xx",
        _ => return None,
    })
}

fn summarize(result: &str) -> BTreeMap<String, Summary> {
    let mut samples_by_url = BTreeMap::<String, (Summary, Vec<f64>)>::new();
    for line in result.lines() {
        let [exit_code, connect_status, status, seconds, bytes, url] =
            Vec::from_iter(line.splitn(6, ' '))[..]
        else {
            continue;
        };
        let (summary, times) = samples_by_url.entry(redact_url_credentials(url)).or_default();
        let [exit_code, connect_status, status] =
            [exit_code, connect_status, status].map(|number| number.parse().unwrap_or(1));
        summary.samples += 1;
        match classify_failure(exit_code, connect_status, status, url) {
            Some(class) => *summary.failures.entry(class).or_default() += 1,
            None => {
                times.extend(
                    seconds
                        .replace(',', ".")
                        .parse()
                        .map(|seconds: f64| (seconds * 1e4).round() / 10.0),
                );
                summary.bytes += bytes.parse().unwrap_or(0);
            }
        }
    }
    let add_percentiles = |(url, (mut summary, mut times)): (String, (Summary, Vec<f64>))| {
        times.sort_by(f64::total_cmp);
        for (name, percent) in [("p50", 50), ("p90", 90), ("p99", 99)] {
            // Percentiles use the nearest-rank method.
            summary.milliseconds.extend(
                (times.len() * percent)
                    .div_ceil(100)
                    .checked_sub(1)
                    .map(|rank| (name, times[rank])),
            );
        }
        (url, summary)
    };
    samples_by_url.into_iter().map(add_percentiles).collect()
}

fn build_report(run: &JobRun) -> Report {
    let mut report = Report::from(Vec::from_iter(run.to_failure_finding("the benchmark")));
    let summaries = summarize(&run.result);
    for (
        url,
        Summary {
            samples,
            milliseconds,
            failures,
            ..
        },
    ) in &summaries
    {
        let times = milliseconds
            .iter()
            .map(|(name, time)| format!(", {name} {time} ms"));
        let failure_counts = failures.iter().map(|(class, count)| format!(", {count} {class}"));
        let successes = samples - failures.values().sum::<usize>();
        let state = if failures.is_empty() {
            State::Ok
        } else {
            State::Failed
        };
        report.add(
            url,
            state,
            format!(
                "{successes} of {samples}{}",
                String::from_iter(times.chain(failure_counts))
            ),
        );
    }
    report.with_data("urls", summaries)
}

impl Lab {
    fn egress_job(&self) -> Job<'_> {
        Job::new(
            self.host(),
            format!("{}/egress-benchmark", self.node.state_dir()),
            "egress-benchmark",
        )
    }

    /// Returns `benchmarkUrls`, or by default the upstream URLs that the configuration downloads from.
    fn list_egress_urls(&self) -> BTreeSet<String> {
        if let Some(proxy) = self
            .node
            .egress_proxy
            .as_ref()
            .filter(|proxy| !proxy.benchmark_urls.is_empty())
        {
            return proxy.benchmark_urls.iter().cloned().collect();
        }
        let tekton = &self.target.tekton;
        let argo = &self.target.argo.install;
        let bases = tekton
            .tools_image
            .public_base_images
            .iter()
            .filter_map(|base| image::parse(base).ok());
        let urls = bases
            .map(|base| format!("https://{}/v2/", base.resolve_registry()))
            .chain(
                self.node
                    .install()
                    .filter(|install| install.enabled)
                    .map(|install| install.sha256_url.clone()),
            )
            .chain(
                tekton
                    .install
                    .manifests
                    .iter()
                    .filter(|_| tekton.install.common.enabled)
                    .map(|manifest| manifest.url.clone()),
            )
            .chain(argo.common.enabled.then(|| argo.manifest_url.clone()));
        urls.filter(|url| url.contains("://")).collect()
    }

    pub async fn run_egress_benchmark(
        &self,
        samples: u32,
        sample_seconds: u32,
        mode: Mode,
    ) -> Result<Report> {
        let job = self.egress_job();
        let urls = self.list_egress_urls();
        if mode == Mode::Status {
            let (_, run) = job.observe(&job.probe_script(), false).await?;
            let report = build_report(&run);
            return Ok(if report.findings.is_empty() {
                Report::single("the benchmark", State::Create, "it has never run")
            } else {
                report
            });
        }
        ensure!(
            !urls.is_empty(),
            "the configuration has no URLs to download; set egressProxy.benchmarkUrls"
        );
        let proxy = self.resolve_host_egress_proxy().await?;
        let proxy_description = proxy.as_ref().map_or("with no proxy".into(), |proxy| {
            format!("through {}", proxy.address())
        });
        if mode == Mode::Plan {
            return Ok(Vec::from_iter(urls.iter().map(|url| {
                crate::Finding::new(
                    redact_url_credentials(url),
                    State::Create,
                    format!("{samples} samples {proxy_description}"),
                )
            }))
            .into());
        }
        let (_, previous) = job.observe(&job.probe_script(), true).await?;
        ensure!(
            !previous.is_running,
            "a benchmark is already running; see `brood lab egress-benchmark status`"
        );
        // Every sample goes through the proxy, regardless of `noProxy`.
        let mut variables = proxy.map(|proxy| proxy.variables()).unwrap_or_default();
        variables.retain(|(name, _)| !name.eq_ignore_ascii_case("no_proxy"));
        let script = Script::new()
            .append("unset no_proxy NO_PROXY http_proxy https_proxy HTTPS_PROXY all_proxy ALL_PROXY")
            .export(&variables);
        let script = script
            .set("seconds", sample_seconds)
            .append(include_str!("egress.sh"))
            .append(&format!("for _ in $(seq {samples}); do"));
        let script = urls
            .iter()
            .fold(script, |script, url| script.call(["sample", url]))
            .append("done");
        Ok(build_report(&job.run("", &script).await?)
            .with_data("proxy", redact_url_credentials(&proxy_description)))
    }

    pub async fn get_egress_benchmark_logs(&self, lines: u32) -> Result<Report> {
        self.egress_job().get_logs(lines).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_samples_that_succeed_are_timed() {
        let successes = String::from_iter(
            (1..=10)
                .rev()
                .map(|tenths| format!("0 200 200 {} 5 u\n", f64::from(tenths) / 10.0)),
        );
        let summary = &summarize(&format!(
            "{successes}28 200 000 30.0 0 u\n56 407 000 0.1 0 u\n0 000 503 0.1 9 u\n"
        ))["u"];
        assert_eq!((summary.samples, summary.bytes), (13, 50));
        assert_eq!(
            summary.milliseconds,
            [("p50", 500.0), ("p90", 900.0), ("p99", 1000.0)].into()
        );
        assert_eq!(
            summary.failures,
            [("http-5xx", 1), ("proxy-auth", 1), ("timeout", 1)].into()
        );
    }
}
