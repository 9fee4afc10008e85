//! Tests of the driver against a fake VMM and store.

mod fake;
mod harness;

use std::time::Duration;

use brood_protocol::Event;
use brood_supervisor_api::{
    CheckpointPause, ErrorReason, Phase, PowerState, ProbeFailure, RestartPolicy, TerminationReason,
};
use brood_vmm::ShutdownReason;
use fake::{Call, Content};
use harness::{Harness, create_spec, create_spec_with_persistent_drive};

use super::GuestEvent;

const SECOND: Duration = Duration::from_secs(1);

async fn start_and_hibernate() -> Harness {
    let mut vm = Harness::start(create_spec()).await;
    vm.update_spec(|spec| spec.desired.power = PowerState::Hibernate)
        .await;
    vm
}

async fn start_and_become_idle() -> Harness {
    let mut vm = Harness::start(create_spec()).await;
    vm.update_spec(|spec| spec.desired.idle_timeout = Some(4 * SECOND))
        .await;
    vm.run_for(6 * SECOND).await;
    assert!(vm.get_status().is_idle);
    vm
}

async fn start_and_pause_for_checkpoint() -> Harness {
    let mut vm = Harness::start(create_spec()).await;
    vm.update_spec(|spec| {
        spec.desired.snapshots.insert("checkpoint".into(), false);
        spec.desired.pause = Some(CheckpointPause {
            snapshot: "checkpoint".into(),
            timeout: 30 * SECOND,
        });
    })
    .await;
    assert_eq!(vm.take_calls(), [Call::Fork]);
    vm
}

#[tokio::test(start_paused = true)]
async fn failed_start_is_reported_and_retried_with_backoff() {
    let mut vm = Harness::create(create_spec());
    vm.get_host().failing_calls.insert(Call::Launch);
    vm.run_for(5 * SECOND).await;
    assert_eq!(vm.get_status().phase, Phase::Starting);
    assert_eq!(vm.get_status().error.unwrap().reason, ErrorReason::StartFailed);
    // The attempts are at 0, 1 and 3 seconds.
    assert_eq!(
        vm.take_calls()
            .iter()
            .filter(|call| **call == Call::Launch)
            .count(),
        3
    );

    vm.get_host().failing_calls.clear();
    vm.run_for(3 * SECOND).await;
    assert_eq!(vm.get_status().phase, Phase::Running);
    assert_eq!(vm.get_status().error, None);
}

#[tokio::test(start_paused = true)]
async fn failed_command_start_is_retried_in_the_same_guest() {
    let mut vm = Harness::create(create_spec());
    vm.get_host().failing_calls.insert(Call::StartCommand);
    vm.run_until_blocked().await;
    assert_eq!(vm.get_status().phase, Phase::Starting);
    vm.get_host().failing_calls.clear();
    vm.run_for(2 * SECOND).await;
    assert_eq!(vm.get_status().phase, Phase::Running);
    assert_eq!(vm.get_host().launched_from, [Content::Origin]);
}

#[tokio::test(start_paused = true)]
async fn termination_cancels_a_blocked_start() {
    let mut vm = Harness::create(create_spec());
    vm.get_host().blocked_calls.insert(Call::ResolveOrigin);
    let spec = vm.spec.clone();
    let terminate = async {
        tokio::time::sleep(SECOND).await;
        spec.send_modify(|spec| std::sync::Arc::make_mut(spec).desired.power = PowerState::Terminate(SECOND));
    };
    tokio::join!(vm.run_for(2 * SECOND), terminate);
    assert_eq!(vm.get_status().phase, Phase::Finished);
}

#[tokio::test(start_paused = true)]
async fn hibernation_is_durable_before_the_guest_is_killed_or_the_manifest_is_sent() {
    let vm = start_and_hibernate().await;
    let expected = [
        Call::Capture,
        Call::Commit,
        Call::WriteState,
        Call::Kill,
        Call::PushManifest,
        Call::WriteState,
    ];
    assert_eq!(vm.take_calls(), expected);
    assert_eq!(vm.get_status().phase, Phase::Hibernated);
}

#[tokio::test(start_paused = true)]
async fn failure_at_any_hibernation_stage_resumes_the_guest() {
    for stage in [Call::Capture, Call::Commit, Call::WriteState] {
        let mut vm = Harness::start(create_spec()).await;
        vm.get_host().failing_calls.insert(stage);
        vm.update_spec(|spec| spec.desired.power = PowerState::Hibernate)
            .await;
        let calls = vm.take_calls();
        assert_eq!(calls[calls.len() - 2..], [stage, Call::Resume]);
        assert_eq!(vm.get_status().phase, Phase::Running);
        assert_eq!(vm.get_status().hibernation, None);
        assert_eq!(
            vm.get_status().error.unwrap().reason,
            ErrorReason::HibernateFailed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn wake_restores_memory_and_is_not_a_restart() {
    let mut vm = start_and_hibernate().await;
    vm.update_spec(|spec| spec.desired.power = PowerState::Run).await;
    assert_eq!(vm.get_host().launched_from, [Content::Origin, Content::Memory]);
    assert_eq!(vm.get_status().restart_count, 0);
}

#[tokio::test(start_paused = true)]
async fn second_hibernation_deletes_the_first_snapshot() {
    let mut vm = start_and_hibernate().await;
    vm.update_spec(|spec| spec.desired.power = PowerState::Run).await;
    vm.update_spec(|spec| spec.desired.power = PowerState::Hibernate)
        .await;
    let (id, _) = vm.get_status().hibernation.unwrap();
    assert_eq!(Vec::from_iter(vm.get_host().snapshots.keys()), [&id]);
}

#[tokio::test(start_paused = true)]
async fn stopping_supervisor_hibernates_without_a_push() {
    let mut vm = Harness::start(create_spec()).await;
    vm.stopping.send_replace(true);
    vm.run_for(10 * SECOND).await;
    assert_eq!(
        vm.take_calls(),
        [Call::Capture, Call::Commit, Call::WriteState, Call::Kill]
    );
}

#[tokio::test(start_paused = true)]
async fn vm_with_a_hibernation_blocker_keeps_running_when_asked_to_hibernate() {
    let mut vm = Harness::start(create_spec()).await;
    vm.get_host().hibernation_blocker = Some("it uses virtiofs".into());
    vm.update_spec(|spec| spec.desired.power = PowerState::Hibernate)
        .await;
    assert_eq!(vm.take_calls(), []);
    assert_eq!(vm.get_status().phase, Phase::Running);
    assert_eq!(
        vm.get_status().error.unwrap().reason,
        ErrorReason::HibernateFailed
    );
}

#[tokio::test(start_paused = true)]
async fn stopping_supervisor_saves_the_disks_of_a_vm_with_a_hibernation_blocker() {
    let mut vm = Harness::start(create_spec()).await;
    vm.get_host().hibernation_blocker = Some("it uses virtiofs".into());
    vm.stopping.send_replace(true);
    vm.run_until_blocked().await;
    assert_eq!(vm.get_status().phase, Phase::Hibernated);

    let mut vm = vm.restart();
    vm.confirmed.cancel();
    vm.run_until_blocked().await;
    assert_eq!(vm.get_host().launched_from, [Content::Origin, Content::Disks]);
}

#[tokio::test(start_paused = true)]
async fn lost_vm_restarts_from_its_hibernation_only_after_the_node_confirms_it() {
    let mut vm = start_and_hibernate().await;
    vm.update_spec(|spec| spec.desired.power = PowerState::Run).await;
    let mut vm = vm.restart();
    vm.run_for(10 * SECOND).await;
    assert_eq!(vm.get_status().phase, Phase::Stopped);
    assert_eq!(
        vm.get_status().termination.unwrap().reason,
        TerminationReason::VMLost
    );

    vm.confirmed.cancel();
    vm.run_until_blocked().await;
    assert_eq!(
        vm.get_host().launched_from,
        [Content::Origin, Content::Memory, Content::Memory]
    );
    assert_eq!(vm.get_status().restart_count, 1);
}

#[tokio::test(start_paused = true)]
async fn recovered_hibernated_vm_reclaims_its_address() {
    let mut vm = start_and_hibernate().await.restart();
    tokio::time::timeout(SECOND, vm.driver.run()).await.unwrap_err();
    assert_eq!(vm.take_calls(), [Call::AttachNetwork]);
}

#[tokio::test(start_paused = true)]
async fn crashed_guest_restarts_from_its_disks() {
    let mut vm = Harness::start(create_spec()).await;
    vm.send_event(GuestEvent::Exited("crashed".into())).await;
    assert_eq!(
        vm.get_status().termination.unwrap().reason,
        TerminationReason::VMStopped
    );
    vm.run_for(2 * SECOND).await;
    assert_eq!(vm.get_host().launched_from, [Content::Origin, Content::Disks]);
    assert_eq!(vm.get_status().restart_count, 1);
}

#[tokio::test(start_paused = true)]
async fn command_exit_follows_the_restart_policy() {
    for (policy, exit_code, expected_calls) in [
        (
            RestartPolicy::Always,
            0,
            [Call::WriteState, Call::StartCommand, Call::WriteState],
        ),
        (
            RestartPolicy::OnFailure,
            1,
            [Call::WriteState, Call::StartCommand, Call::WriteState],
        ),
        (
            RestartPolicy::OnFailure,
            0,
            [Call::Kill, Call::ReleaseNetwork, Call::WriteState],
        ),
        (
            RestartPolicy::Never,
            1,
            [Call::Kill, Call::ReleaseNetwork, Call::WriteState],
        ),
    ] {
        let mut spec = create_spec();
        spec.workload.restart = policy;
        let mut vm = Harness::start(spec).await;
        vm.send_event(GuestEvent::CommandExited(Event::Exited(exit_code)))
            .await;
        vm.run_for(2 * SECOND).await;
        assert_eq!(
            vm.take_calls(),
            expected_calls,
            "{policy:?} with exit code {exit_code}"
        );
        assert_eq!(vm.get_status().termination.unwrap().exit_code, exit_code);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_domain_survives_a_reboot_under_restart_policy_never() {
    for (mut spec, expected_phase) in [
        (create_spec(), Phase::Finished),
        (create_spec_with_persistent_drive(), Phase::Running),
    ] {
        spec.workload.restart = RestartPolicy::Never;
        let mut vm = Harness::start(spec).await;
        vm.get_host().shutdown_reason = Some(ShutdownReason::Reboot);
        vm.send_event(GuestEvent::Exited("reset".into())).await;
        vm.run_for(2 * SECOND).await;
        assert_eq!(vm.get_status().phase, expected_phase);
    }
}

#[tokio::test(start_paused = true)]
async fn probe_failure_restarts_only_the_run_that_it_names() {
    let mut vm = Harness::start(create_spec()).await;
    let failure = ProbeFailure {
        restart_count: 0,
        message: "timeout".into(),
        grace_period: SECOND,
    };
    vm.update_spec(|spec| spec.desired.probe_failure = Some(failure))
        .await;
    vm.run_for(60 * SECOND).await;
    assert_eq!(
        vm.get_status().termination.unwrap().reason,
        TerminationReason::Unhealthy
    );
    assert_eq!(vm.get_status().restart_count, 1);
    assert_eq!(vm.get_host().launched_from, [Content::Origin]);
}

#[tokio::test(start_paused = true)]
async fn checkpoint_resumes_and_pushes_once_all_members_have_paused() {
    let mut vm = start_and_pause_for_checkpoint().await;
    vm.update_spec(|spec| _ = spec.desired.snapshots.insert("checkpoint".into(), true))
        .await;
    assert_eq!(
        vm.take_calls(),
        [Call::Resume, Call::PushManifest, Call::Commit, Call::WriteState]
    );
}

#[tokio::test(start_paused = true)]
async fn checkpoint_whose_pause_timed_out_is_never_pushed() {
    let mut vm = start_and_pause_for_checkpoint().await;
    vm.run_for(31 * SECOND).await;
    vm.update_spec(|spec| _ = spec.desired.snapshots.insert("checkpoint".into(), true))
        .await;
    assert_eq!(vm.take_calls(), [Call::Resume]);
    assert_eq!(vm.get_status().error.unwrap().reason, ErrorReason::PauseLapsed);
}

#[tokio::test(start_paused = true)]
async fn rollback_discards_queued_packets_and_keeps_the_replaced_snapshot() {
    let mut vm = start_and_hibernate().await;
    let (replaced, _) = vm.get_status().hibernation.unwrap();
    vm.take_calls();
    vm.get_host()
        .snapshots
        .insert("target".into(), Content::Checkpoint.into());
    vm.update_spec(|spec| spec.desired.rollback_target = Some(("target".into(), "digest".into())))
        .await;
    assert_eq!(vm.take_calls(), [Call::DiscardPackets, Call::WriteState]);
    assert_eq!(vm.get_status().cached_checkpoints, [replaced]);
    vm.update_spec(|spec| spec.desired.power = PowerState::Run).await;
    assert_eq!(
        vm.get_host().launched_from,
        [Content::Origin, Content::Checkpoint]
    );
}

#[tokio::test(start_paused = true)]
async fn busy_guest_does_not_become_idle() {
    let mut vm = Harness::start(create_spec()).await;
    vm.get_host().cpu_load = 0.5;
    vm.update_spec(|spec| spec.desired.idle_timeout = Some(4 * SECOND))
        .await;
    vm.run_for(60 * SECOND).await;
    assert_eq!(vm.get_status().phase, Phase::Running);
}

#[tokio::test(start_paused = true)]
async fn packet_wakes_an_idle_vm_even_after_a_supervisor_restart() {
    let mut vm = start_and_become_idle().await.restart();
    vm.confirmed.cancel();
    vm.run_for(60 * SECOND).await;
    assert!(vm.get_status().is_idle);
    vm.get_host().packet_signal.notify_one();
    vm.run_until_blocked().await;
    assert_eq!(vm.get_status().phase, Phase::Running);
    assert!(!vm.get_status().is_idle);
}

#[tokio::test(start_paused = true)]
async fn stream_wakes_an_idle_vm_despite_push_backoff() {
    let mut vm = Harness::start(create_spec()).await;
    vm.get_host().failing_calls.insert(Call::PushManifest);
    vm.update_spec(|spec| spec.desired.idle_timeout = Some(4 * SECOND))
        .await;
    vm.run_for(20 * SECOND).await;
    assert_eq!(vm.get_status().error.unwrap().reason, ErrorReason::PushFailed);
    let _stream = vm.streams.open();
    vm.run_until_blocked().await;
    assert_eq!(vm.get_status().phase, Phase::Running);
}

#[tokio::test(start_paused = true)]
async fn explicit_hibernation_stops_packets_from_waking_an_idle_vm() {
    let mut vm = start_and_become_idle().await;
    vm.update_spec(|spec| spec.desired.power = PowerState::Hibernate)
        .await;
    vm.get_host().packet_signal.notify_one();
    vm.run_until_blocked().await;
    assert_eq!(vm.get_status().phase, Phase::Hibernated);
    assert!(!vm.get_status().is_idle);
}

#[tokio::test(start_paused = true)]
async fn persistent_disks_are_saved_periodically_and_on_termination() {
    let mut vm = Harness::start(create_spec_with_persistent_drive()).await;
    vm.run_for(16 * SECOND).await;
    assert_eq!(vm.get_status().disks.saved.unwrap().number, 1);
    vm.update_spec(|spec| spec.desired.power = PowerState::Terminate(SECOND))
        .await;
    vm.run_for(2 * SECOND).await;
    let disks = vm.get_status().disks;
    assert_eq!(disks.saved.unwrap().number, 2);
    assert!(!disks.has_unsaved_writes);
    assert_eq!(vm.get_host().snapshots.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn removal_deletes_the_state_and_the_snapshots() {
    let mut vm = start_and_hibernate().await;
    vm.driver.remove().await.unwrap();
    assert_eq!(vm.get_host().persisted_status, None);
    assert_eq!(vm.get_host().snapshots.len(), 0);
}
