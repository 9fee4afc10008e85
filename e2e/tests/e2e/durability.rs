//! Tests of snapshot durability across generations, crashes, outages and corruption.

use std::{process::Stdio, time::Duration};

use brood_e2e::{Guest, Vm};
use brood_supervisor_api::{Phase, PowerState};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::{
    support::{corrupt_file, list_files, with_two_supervisors},
    timeout::{DEFAULT_TIMEOUT, LONG_TIMEOUT, SOAK_TIMEOUT, TestTimeout},
};

const GUEST: Guest = Guest::SMALL;
/// This guest is too large for the background download to finish during the wake.
const LARGE: Guest = Guest {
    memory: 512 << 20,
    data_mib: 256,
    ..GUEST
};

#[test]
fn data_survives_4_rounds_of_fork_and_remote_wake() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    run_fork_and_remote_wake_rounds(4);
}

#[test]
#[ignore = "soak"]
fn data_survives_50_rounds_of_fork_and_remote_wake() {
    let _timeout = TestTimeout::start(SOAK_TIMEOUT);
    run_fork_and_remote_wake_rounds(50);
}

/// Each round's VM is the previous round's child, woken on the other node. `check` also verifies every page
/// of the memory and the disk that the guest writes continuously.
fn run_fork_and_remote_wake_rounds(rounds: usize) {
    with_two_supervisors(async |_registry, nodes| {
        // The first VM is booted instead of cloned, to also cover snapshots of anonymous memory.
        let mut vm = Vm::start_with_data(
            &nodes[0].supervisor,
            Guest {
                from_template: false,
                ..GUEST
            },
        )
        .await?;
        vm.query_worker("churn").await?;
        let mut writes = 0;
        for round in 0..rounds {
            let local = &nodes[round % 2].supervisor;
            let remote = &nodes[1 - round % 2].supervisor;
            vm.query_worker("change 2").await?;
            // In half of the rounds the child is cloned from a second snapshot, and so starts in a standby
            // QEMU.
            if round % 4 < 2 {
                Vm::clone_from_snapshot(local, GUEST, &vm.request_snapshot().await?)
                    .await?
                    .remove()
                    .await?;
                vm.release_snapshots().await?;
                vm.exec(&["sleep", "0.5"], b"").await?;
                vm.query_worker("change 2").await?;
            }
            let mut child = Vm::clone_from_snapshot(local, GUEST, &vm.request_snapshot().await?).await?;
            let checksum = vm.query_worker("check").await?;
            vm.query_worker("change 1").await?;
            vm.remove().await?;

            let (origin, _) = child.hibernate().await?;
            child.remove().await?;
            vm = Vm::start(remote, GUEST, origin).await?;
            assert_eq!(vm.query_worker("check").await?, checksum, "round {round}");
            let before = std::mem::replace(&mut writes, vm.query_worker("writes").await?.parse::<u64>()?);
            assert!(writes > before, "the guest stopped writing in round {round}");
        }
        Ok(())
    });
}

/// strace delays each sync, rename, unlink and send of the supervisor. Each round kills the supervisor one
/// system call later, until a hibernation completes.
#[test]
fn kill_at_each_save_step_loses_no_committed_data() {
    const TRACED_SYSCALLS: &str = "fdatasync,fsync,rename,renameat,renameat2,unlink,writev";
    let _timeout = TestTimeout::start(LONG_TIMEOUT);
    with_two_supervisors(async |_registry, mut nodes| {
        let mut vm = Vm::start_with_data(&nodes[0].supervisor, Guest { data_mib: 8, ..GUEST }).await?;
        let mut saved = vm.query_worker("check").await?;
        vm.hibernate().await?;
        vm.wake().await?;
        let mut outcome_counts = [0, 0];
        for round in 0.. {
            vm.query_worker("change 1").await?;
            let newest = vm.query_worker("check").await?;
            let mut strace = Command::new("strace")
                .args([
                    "-f",
                    "-e",
                    &format!("trace={TRACED_SYSCALLS}"),
                    "-e",
                    &format!("inject={TRACED_SYSCALLS}:delay_enter=10ms"),
                    "-e",
                    "signal=none",
                ])
                .args(["-p", &nodes[round % 2].process()?.0.to_string()])
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?;
            let mut syscalls = BufReader::new(strace.stderr.take().unwrap()).lines();
            syscalls.next_line().await?;
            let steps = async {
                for _ in 0..=round {
                    while !syscalls.next_line().await?.unwrap().contains("(DELAYED)") {}
                }
                anyhow::Ok(())
            };
            let has_completed = tokio::select! { stepped = steps => stepped.map(|()| false)?, done = vm.hibernate() => done.map(|_| true)? };
            let was_reported = vm.status.phase == Phase::Hibernated;
            nodes[round % 2]
                .process()?
                .send_signal(nix::sys::signal::Signal::SIGKILL)?;
            strace.kill().await?;
            nodes[round % 2].restart().await?;

            let mut hibernated_vm = vm.reconnect().await?;
            let (origin, _) = hibernated_vm.hibernate().await?;
            hibernated_vm.remove().await?;
            vm = Vm::start(&nodes[1 - round % 2].supervisor, GUEST, origin).await?;
            let actual = vm.query_worker("check").await?;
            assert!(
                actual == newest || (actual == saved && !was_reported),
                "round {round}"
            );
            outcome_counts[usize::from(actual == newest)] += 1;
            saved = actual;
            if has_completed {
                break;
            }
        }
        assert!(
            outcome_counts.iter().all(|count| *count >= 3),
            "too few kills on each side of the commit: {outcome_counts:?}"
        );
        Ok(())
    });
}

#[test]
fn registry_outage_stalls_a_lazy_wake_and_a_push_and_both_recover() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |mut registry, nodes| {
        let mut vm = Vm::start_with_data(&nodes[0].supervisor, LARGE).await?;
        let checksum = vm.query_worker("check").await?;
        registry.kill()?;
        vm.update_desired_state(|desired| desired.power = PowerState::Hibernate)
            .await?;
        assert_eq!(
            vm.wait_for_error().await?.reason,
            brood_supervisor_api::ErrorReason::PushFailed
        );
        assert_eq!(vm.status.hibernation.as_ref().unwrap().1.pushed, None);
        registry.restart()?;
        let (origin, sent) = vm.hibernate().await?;

        let woken = Vm::start(&nodes[1].supervisor, LARGE, origin).await?;
        registry.kill()?;
        assert!(nodes[1].supervisor.get_host_info().await?.fetched_bytes < sent / 4 * 3);
        let mut check = std::pin::pin!(woken.query_worker("check"));
        assert!(timeout(Duration::from_secs(5), &mut check).await.is_err());
        registry.restart()?;
        assert_eq!(check.await?, checksum);
        Ok(())
    });
}

#[test]
fn vm_blocked_on_registry_reports_error_and_can_terminate() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |mut registry, nodes| {
        let (origin, _) = Vm::start_with_data(&nodes[0].supervisor, LARGE)
            .await?
            .hibernate()
            .await?;
        let mut woken = Vm::start(&nodes[1].supervisor, LARGE, origin).await?;
        registry.kill()?;
        let read_all = [
            "sh",
            "-c",
            "dd if=/dev/vda of=/dev/null bs=1M iflag=direct; echo check | nc localhost 7000",
        ];
        assert!(
            timeout(Duration::from_secs(2), woken.exec(&read_all, b""))
                .await
                .is_err()
        );
        woken
            .update_desired_state(|desired| desired.power = PowerState::Hibernate)
            .await?;
        assert!(
            woken
                .wait_for_error()
                .await?
                .message
                .contains("still to be downloaded")
        );
        woken
            .update_desired_state(|desired| desired.power = PowerState::Terminate(Duration::ZERO))
            .await?;
        woken
            .watch_status(|status| (status.phase == Phase::Finished).then_some(()))
            .await?;
        assert_eq!(nodes[1].process()?.children(), []);
        Ok(())
    });
}

#[test]
fn persisted_vm_is_not_woken_until_its_spec_is_resent() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |_registry, mut nodes| {
        let vm = Vm::start_with_data(&nodes[0].supervisor, GUEST).await?;
        let checksum = vm.query_worker("check").await?;
        nodes[0].supervisor.stop().await?;
        nodes[0].restart().await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(nodes[0].process()?.children(), []);
        let mut vm = vm.reconnect().await?;
        vm.wait_until_running().await?;
        assert_eq!(vm.query_worker("check").await?, checksum);
        Ok(())
    });
}

#[test]
fn corrupt_chunk_is_refetched_or_rejected() {
    let _timeout = TestTimeout::start(DEFAULT_TIMEOUT);
    with_two_supervisors(async |registry, mut nodes| {
        let mut vm = Vm::start_with_data(&nodes[0].supervisor, GUEST).await?;
        let checksum = vm.query_worker("check").await?;
        let (origin, _) = vm.hibernate().await?;

        corrupt_file(&list_files(&nodes[0].store_dir().join("packs"))[0]);
        nodes[0].restart().await?;
        let mut vm = vm.reconnect().await?;
        vm.wake().await?;
        assert_eq!(vm.query_worker("check").await?, checksum);
        assert!(
            nodes[0].supervisor.get_host_info().await?.fetched_bytes > 0,
            "the registry's copy was not needed"
        );

        // The corruption is detected at startup if the chunk is in the working set, and otherwise on first
        // read.
        list_files(&registry.storage_dir())
            .iter()
            .take(2)
            .for_each(|pack| corrupt_file(pack));
        let mut corrupted_vm = Vm::create(&nodes[1].supervisor, Vm::build_spec(GUEST, origin)).await?;
        match corrupted_vm.wait_until_running().await {
            Err(rejection) => assert!(
                rejection.to_string().contains("failed verification"),
                "{rejection}"
            ),
            Ok(()) => {
                assert!(
                    corrupted_vm
                        .exec(&["sh", "-c", "echo check | nc localhost 7000"], b"")
                        .await
                        .is_err()
                );
                let termination = corrupted_vm
                    .watch_status(|status| status.termination.clone())
                    .await?;
                assert!(
                    termination.message.contains("memory could not be read"),
                    "{}",
                    termination.message
                );
            }
        }
        Ok(())
    });
}
