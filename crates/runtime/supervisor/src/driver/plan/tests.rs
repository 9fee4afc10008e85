use brood_store::PushResult;
use brood_supervisor_api::CheckpointPause;
use proptest::{collection::btree_map, option, prelude::*, test_runner::RngSeed};

use super::*;

fn arbitrary_desired_state() -> impl Strategy<Value = DesiredState> {
    let power = prop_oneof![
        4 => Just(PowerState::Run),
        4 => Just(PowerState::Hibernate),
        1 => Just(PowerState::Terminate(Duration::ZERO)),
    ];
    let probe_failure = (0..3u32).prop_map(|restart_count| ProbeFailure {
        restart_count,
        message: String::new(),
        grace_period: Duration::ZERO,
    });
    let pause = "[a-c]".prop_map(|snapshot| CheckpointPause {
        snapshot,
        timeout: Duration::ZERO,
    });
    let snapshots = btree_map("[a-c]", any::<bool>(), 0..3);
    (
        power,
        snapshots,
        option::of(probe_failure),
        option::of("[ab]"),
        option::of(pause),
        option::of(("[xy]", "digest")),
        any::<bool>(),
    )
        .prop_map(
            |(power, snapshots, probe_failure, network_change, pause, rollback_target, persist_disks)| {
                DesiredState {
                    power,
                    snapshots,
                    probe_failure,
                    network_change,
                    pause,
                    rollback_target,
                    persist_disks,
                    ..DesiredState::default()
                }
            },
        )
}

/// Applies planned steps and pushes to a model of the status until none is left, and returns the steps.
fn converge(desired: &DesiredState, status: &mut VmStatus, is_stopping: bool) -> Vec<Step> {
    status
        .snapshots
        .retain(|id, _| desired.snapshots.contains_key(id));
    let mut steps = Vec::new();
    let observe = |steps: &[Step]| Observation {
        is_stopping,
        has_config_drift: !steps.contains(&Step::SyncConfig),
        has_idle_timed_out: !steps.contains(&Step::HibernateIdle),
        is_wake_requested: true,
        has_pause_timed_out: true,
        is_disk_save_due: !steps.contains(&Step::SaveDisks),
        ..Observation::default()
    };
    while let Some(step) = plan_step(desired, status, observe(&steps)) {
        assert!(
            status.paused_for.is_none() || step == Step::Unpause,
            "{step:?} during a pause"
        );
        match &step {
            Step::Start => {
                status.restart_count += u32::from(status.phase == Phase::Stopped);
                status.phase = Phase::Running;
                status.is_idle = false;
                status.disks.has_unsaved_writes = true;
            }
            Step::RestartUnhealthy(_) => status.phase = Phase::Stopped,
            Step::ChangeNetwork(token) => status.applied_network_change = Some(token.clone()),
            Step::SaveDisks => status.disks.has_unsaved_writes = status.phase == Phase::Running,
            Step::SyncConfig => assert_eq!(status.phase, Phase::Running),
            Step::Snapshot(id) => {
                assert_eq!(
                    status.snapshots.insert(id.clone(), SnapshotStatus::default()),
                    None
                );
                status.paused_for = Some(id.clone()).filter(|id| desired.pauses_after(id));
                if status.paused_for.is_some() {
                    assert_eq!(plan_step(desired, status, Observation::default()), None);
                }
            }
            Step::Unpause => status.paused_for = None,
            Step::Hibernate | Step::HibernateIdle | Step::HibernateDisks => {
                status.phase = Phase::Hibernated;
                status.is_idle = step == Step::HibernateIdle;
                status.hibernation = Some(Default::default());
                if status.is_idle {
                    assert_eq!(plan_lifecycle_step(desired, status, Observation::default()), None);
                }
            }
            Step::RollBack { id, .. } => status.hibernation = Some((id.clone(), SnapshotStatus::default())),
            Step::Terminate(_) => status.phase = Phase::Finished,
        }
        steps.push(step);
        assert!(steps.len() < 18, "no convergence after {steps:?}");
    }
    for id in plan_pushes(desired, status) {
        let snapshot = status
            .snapshots
            .get_mut(&id)
            .or(status.hibernation.as_mut().map(|(_, snapshot)| snapshot));
        snapshot.unwrap().pushed = Some(PushResult {
            digest: String::new(),
            sent_bytes: 0,
        });
    }
    steps
}

fn assert_matches_desired_state(desired: &DesiredState, status: &VmStatus) {
    if desired.network_change.is_some() {
        assert_eq!(status.applied_network_change, desired.network_change);
    }
    assert!(status.snapshots.keys().eq(desired.snapshots.keys()));
    for (id, is_pushed) in &desired.snapshots {
        assert!(
            !is_pushed || status.snapshots[id].pushed.is_some(),
            "{id} was not pushed"
        );
    }
    if desired.power == PowerState::Run {
        return assert_eq!(status.phase, Phase::Running);
    }
    assert_eq!(status.phase, Phase::Hibernated);
    let (id, hibernation) = status.hibernation.as_ref().unwrap();
    assert!(hibernation.pushed.is_some());
    if let Some((target, _)) = &desired.rollback_target {
        assert_eq!(id, target);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn vm_converges_to_the_desired_state(
        history in prop::collection::vec((arbitrary_desired_state(), any::<bool>(), any::<bool>()), 1..12),
    ) {
        let mut status = VmStatus::default();
        for (desired, has_crashed, is_stopping) in history {
            if has_crashed && status.phase == Phase::Running {
                status.phase = Phase::Stopped;
            }
            let previous_phase = status.phase;
            let steps = converge(&desired, &mut status, is_stopping);
            prop_assert!(plan_pushes(&desired, &status).is_empty());
            if desired.persist_disks && status.phase != Phase::Running {
                prop_assert!(!status.disks.has_unsaved_writes);
            }
            if previous_phase == Phase::Finished {
                prop_assert!(steps.iter().all(|step| *step == Step::SaveDisks));
            } else if is_stopping {
                prop_assert!(matches!(status.phase, Phase::Starting | Phase::Hibernated));
            } else if let PowerState::Terminate(_) = desired.power {
                prop_assert_eq!(status.phase, Phase::Finished);
            } else {
                assert_matches_desired_state(&desired, &status);
                if desired.power == PowerState::Hibernate && previous_phase == Phase::Hibernated {
                    prop_assert!(!steps.contains(&Step::Start));
                }
            }
        }
    }
}

#[test]
fn backoff_delays_every_step_except_unpause() {
    let observed = Observation {
        is_backing_off: true,
        ..Observation::default()
    };
    let mut status = VmStatus::default();
    assert_eq!(plan_step(&DesiredState::default(), &status, observed), None);
    status.paused_for = Some("checkpoint".into());
    assert_eq!(
        plan_step(&DesiredState::default(), &status, observed),
        Some(Step::Unpause)
    );
}

#[test]
fn periodic_disk_save_ignores_backoff_but_waits_for_the_previous_push() {
    let desired = DesiredState {
        persist_disks: true,
        ..DesiredState::default()
    };
    let mut status = VmStatus {
        phase: Phase::Running,
        ..VmStatus::default()
    };
    status.disks.has_unsaved_writes = true;
    let mut observed = Observation {
        is_backing_off: true,
        is_disk_save_due: true,
        ..Observation::default()
    };
    assert_eq!(plan_step(&desired, &status, observed), Some(Step::SaveDisks));
    observed.is_pushing_disks = true;
    assert_eq!(plan_step(&desired, &status, observed), None);
}

#[test]
fn delays_double_up_to_their_limits() {
    assert_eq!(
        [1, 2, 3, 99].map(|count| get_restart_delay(count).as_secs()),
        [1, 2, 4, 300]
    );
    assert_eq!(
        [1, 2, 3, 99].map(|count| get_retry_delay(count).as_secs()),
        [1, 2, 4, 60]
    );
}
