//! Runs the probes for one run of a VM.
//!
//! ```text
//! startup probe ──passes──► readiness and liveness probes
//!    └────fails────► ProbeFailure ◄────liveness fails────┘
//! ```

mod active;
mod passive;
mod re2;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use brood_api::{
    probe::{Probe, Probes},
    vm::Annotation,
};
use brood_supervisor_api::ProbeFailure;
use k8s_openapi::api::core::v1::{Container, ContainerPort, Pod};
use kube::runtime::events::EventType;
use passive::Check;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};

use crate::{Node, events, retry_forever};

/// The success or failure message of a probe attempt.
type ProbeResult = Result<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub has_started: bool,
    /// The message starts with the probe's name, and is empty if there is no probe.
    pub readiness: ProbeResult,
    pub failure: Option<ProbeFailure>,
}

pub struct ProbeTarget {
    pub node: Arc<Node>,
    pub pod: Arc<Pod>,
    pub id: String,
    pub address: String,
    pub ports: Vec<ContainerPort>,
    /// The restart count at the start of this run.
    pub run: u32,
    pub started_at: SystemTime,
}

/// Merges the annotation's probes over the container's probes, and drops any probe that has no action.
pub fn resolve_probes(pod: &Pod, container: &Container) -> anyhow::Result<Probes> {
    let container_probes: Probes = serde_json::from_value(serde_json::json!(container))?;
    let annotated = Probes::from_pod(pod)?;
    let has_action = |probe: &Probe| {
        active::action_name(probe).is_some()
            || probe.guest_agent_ping.is_some()
            || probe.guest_heartbeat.is_some()
            || !probe.guest_info.is_empty()
    };
    Ok(Probes {
        readiness_probe: annotated
            .readiness_probe
            .or(container_probes.readiness_probe)
            .filter(has_action),
        liveness_probe: annotated
            .liveness_probe
            .or(container_probes.liveness_probe)
            .filter(has_action),
        startup_probe: annotated
            .startup_probe
            .or(container_probes.startup_probe)
            .filter(has_action),
    })
}

impl Health {
    pub const UNPROBED: Self = Self {
        has_started: true,
        readiness: Ok(String::new()),
        failure: None,
    };

    /// `previous` is the readiness of this run before the node restarted or the probes changed.
    pub fn initial(probes: &Probes, has_started: bool, previous: Option<ProbeResult>) -> Self {
        let has_started = has_started || probes.startup_probe.is_none();
        let waiting = |name| Err(format!("{name} has not passed yet"));
        let readiness = match (has_started, &probes.readiness_probe, previous) {
            (false, ..) => waiting("startupProbe"),
            (true, None, _) => Ok(String::new()),
            (true, Some(_), previous) => previous.unwrap_or(waiting("readinessProbe")),
        };
        Self {
            has_started,
            readiness,
            failure: None,
        }
    }
}

pub async fn run_probes(target: ProbeTarget, probes: Probes, health: watch::Sender<Health>) {
    let report_failure = |probe: &Probe, message: String| {
        let pod_grace = target
            .pod
            .spec
            .as_ref()
            .and_then(|spec| spec.termination_grace_period_seconds);
        let grace = Duration::from_secs(
            probe
                .termination_grace_period_seconds
                .or(pod_grace)
                .unwrap_or_default()
                .max(1)
                .unsigned_abs(),
        );
        health.send_modify(|health| {
            health.readiness = Err(message.clone());
            health.failure = Some(ProbeFailure {
                restart_count: target.run,
                message,
                grace_period: grace,
            });
        });
    };
    if let Some(probe) = probes
        .startup_probe
        .as_ref()
        .filter(|_| !health.borrow().has_started)
    {
        match run_probe(&target, "startupProbe", probe, None, Some).await {
            Ok(_) => drop(health.send_replace(Health::initial(&probes, true, None))),
            Err(message) => return report_failure(probe, message),
        }
    }
    let readiness = async {
        let is_passing = Some(health.borrow().readiness.is_ok());
        let publish_readiness = |result: ProbeResult| {
            health.send_if_modified(|health| {
                std::mem::replace(&mut health.readiness, result.clone()) != result
            });
            None::<()>
        };
        run_probe(
            &target,
            READINESS,
            probes.readiness_probe.as_ref()?,
            is_passing,
            publish_readiness,
        )
        .await;
        Some(())
    };
    let liveness = async {
        let probe = probes.liveness_probe.as_ref()?;
        report_failure(
            probe,
            run_probe(&target, "livenessProbe", probe, Some(true), Result::err).await,
        );
        Some(())
    };
    tokio::select! { Some(()) = readiness => {}, Some(()) = liveness => {}, else => {} }
}

const READINESS: &str = "readinessProbe";

/// Calls `decide` with each result that meets its threshold, until `decide` returns a value.
async fn run_probe<T>(
    target: &ProbeTarget,
    name: &str,
    probe: &Probe,
    is_passing: Option<bool>,
    decide: impl Fn(ProbeResult) -> Option<T>,
) -> T {
    let seconds = |count: i32| Duration::from_secs(count.max(0).unsigned_abs().into());
    let warn = |message: String| {
        events::publish_event(
            &target.node,
            &target.pod,
            EventType::Warning,
            "InvalidProbe",
            &format!("{name}: {message}"),
        )
    };
    let passive_check = Check::from_probe(probe, warn);
    let period = seconds(probe.period_seconds.max(1));
    let action = passive_check
        .as_ref()
        .map(|(action, _)| *action)
        .or(active::action_name(probe))
        .unwrap_or_default();
    let fails_immediately = passive_check.is_some() && name == READINESS;
    let thresholds = [
        probe
            .failure_threshold
            .unwrap_or(if fails_immediately { 1 } else { 3 }),
        probe.success_threshold.unwrap_or(1),
    ];
    let mut counter = ThresholdCounter {
        thresholds,
        is_passing,
        streak: (false, 0),
    };
    let delay = seconds(probe.initial_delay_seconds.unwrap_or_default())
        .saturating_sub(target.started_at.elapsed().unwrap_or_default());
    if !delay.is_zero() {
        sleep(delay).await;
    }

    // Pushed data takes a moment to arrive, and that delay must not count as a failure.
    let mut periods = interval_at(
        Instant::now()
            + if passive_check.is_some() {
                period
            } else {
                Duration::ZERO
            },
        period,
    );
    periods.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let supervisor = &target.node.supervisor;
    let mut subscription = None;
    let mut guest_health = Default::default();
    loop {
        let (result, is_periodic) = match (&passive_check, &mut subscription) {
            (Some((_, check)), None) => {
                let needs_heartbeats = matches!(check, Check::Heartbeat(_));
                subscription = Some(
                    retry_forever("subscribing to guest health", || async {
                        Ok(supervisor.watch_health(&target.id, needs_heartbeats).await?)
                    })
                    .await,
                );
                continue;
            }
            (Some((_, check)), Some((_, updates))) => tokio::select! {
                biased;
                updates = updates.next() => {
                    let Ok(Some(updates)) = updates else {
                        // The guest has stopped. This task is cancelled unless another guest has replaced it.
                        subscription = None;
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    guest_health = updates;
                    // A guest that has just woken has not sent its first heartbeat yet.
                    if counter.is_passing == Some(true) && check.is_awaiting_heartbeat(&guest_health) {
                        continue;
                    }
                    (check.evaluate(&guest_health), false)
                }
                _ = periods.tick() => (check.evaluate(&guest_health), true),
            },
            (None, _) => {
                periods.tick().await;
                let probe_timeout = seconds(probe.timeout_seconds.max(1));
                let attempt = timeout(probe_timeout, active::execute_probe(target, probe)).await;
                (
                    attempt.map_or(Err(format!("no response in {probe_timeout:?}")), |message| {
                        message.map_err(|error| format!("{error:#}"))
                    }),
                    true,
                )
            }
        };
        if result.is_err()
            && (!(is_periodic || fails_immediately)
                || supervisor.is_stalled(&target.id).await.unwrap_or(true))
        {
            continue;
        }
        let describe = |message| format!("{name} {action}: {message}");
        if counter.record_result(result.is_ok(), is_periodic)
            && let Some(decision) = decide(result.map(describe).map_err(describe))
        {
            return decision;
        }
    }
}

struct ThresholdCounter {
    /// The failure threshold and the success threshold.
    thresholds: [i32; 2],
    is_passing: Option<bool>,
    streak: (bool, i32),
}

impl ThresholdCounter {
    /// Returns whether the result has met its threshold. A result between two periods can end or start a
    /// streak, but only periodic results extend it.
    fn record_result(&mut self, passed: bool, is_periodic: bool) -> bool {
        let (kind, length) = self.streak;
        self.streak = (
            passed,
            if kind == passed && length > 0 {
                length.saturating_add(is_periodic.into())
            } else {
                1
            },
        );
        if self.streak.1 >= self.thresholds[usize::from(passed)] {
            self.is_passing = Some(passed);
        }
        self.is_passing == Some(passed)
    }
}

/// Truncates guest output to a length that is suitable for a status message.
fn truncate_output(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn state_follows_the_last_streak_that_reached_its_threshold(
            failures in 1..4,
            successes in 1..4,
            results in vec(any::<bool>(), 0..30),
        ) {
            let mut counter = ThresholdCounter { thresholds: [failures, successes], is_passing: None, streak: (false, 0) };
            results.iter().for_each(|passed| {
                counter.record_result(*passed, true);
            });
            let reaches_threshold = |streak: &&[bool]| {
                i32::try_from(streak.len()).unwrap() >= if streak[0] { successes } else { failures }
            };
            prop_assert_eq!(
                counter.is_passing,
                results.chunk_by(bool::eq).rfind(reaches_threshold).map(|streak| streak[0])
            );
        }
    }
}
