//! A program that is restarted whenever it exits.
//!
//! ```text
//! idle ──desired: Run──► running ──exits, desired: Run──► reported, backing off ──► idle
//!   ▲                       │
//!   └───────────────────────┘ exits under NoRestart, or is terminated under Stop
//! ```
//!
//! A spawn failure is handled like an exit.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::process::{Log, Program, Reaper};

/// The timeout of each startup step. It is long enough for a heavily loaded host.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(90);

const MIN_BACKOFF: Duration = Duration::from_millis(100);
/// The backoff is reset for a program that ran for longer than this.
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum DesiredState {
    Run,
    /// The program keeps running, but is not restarted when it exits.
    NoRestart,
    Stop,
}

#[derive(Clone)]
pub struct Service {
    name: String,
    log: Log,
    desired_state: watch::Sender<DesiredState>,
    running: watch::Receiver<bool>,
}

impl Service {
    /// Starts `program`, and reports each unexpected exit to `failures`.
    pub fn start(program: Program, reaper: Reaper, failures: mpsc::Sender<Error>) -> Self {
        let (desired_state, desired_state_receiver) = watch::channel(DesiredState::Run);
        let (running_sender, running) = watch::channel(false);
        let service = Self {
            name: program.name.clone(),
            log: program.log.clone(),
            desired_state,
            running,
        };
        tokio::spawn(run_with_restarts(
            program,
            reaper,
            desired_state_receiver,
            running_sender,
            failures,
        ));
        service
    }

    pub fn set_desired_state(&self, desired_state: DesiredState) {
        self.desired_state.send_replace(desired_state);
    }

    pub async fn wait_until_stopped(&self) {
        // An error means that the restart task has exited, so the program is not running.
        let _ = self.running.clone().wait_for(|running| !running).await;
    }

    pub async fn stop(&self) {
        self.set_desired_state(DesiredState::Stop);
        self.wait_until_stopped().await;
    }

    /// Waits for `ready`. On timeout, the error includes the tail of this service's log.
    pub async fn wait_until<T>(&self, ready: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout_message = || format!("{} is not ready after {STARTUP_TIMEOUT:?}", self.name);
        timeout(STARTUP_TIMEOUT, ready)
            .await
            .map_err(|_| self.log.error_with_tail(timeout_message()))?
    }
}

async fn run_with_restarts(
    mut program: Program,
    reaper: Reaper,
    mut desired_state: watch::Receiver<DesiredState>,
    running: watch::Sender<bool>,
    failures: mpsc::Sender<Error>,
) {
    let mut backoff = MIN_BACKOFF;
    while wait_for_desired_state(&mut desired_state, DesiredState::Run).await {
        let start_time = Instant::now();
        running.send_replace(true);
        let exit_reason = match reaper.spawn(&mut program) {
            Ok(mut process) => tokio::select! {
                status = process.wait() => Some(status.to_string()),
                _ = wait_for_desired_state(&mut desired_state, DesiredState::Stop) => {
                    process.terminate(program.grace_period).await;
                    None
                }
            },
            Err(error) => Some(format!("{error:#}")),
        };
        running.send_replace(false);
        let Some(exit_reason) = exit_reason.filter(|_| *desired_state.borrow() == DesiredState::Run) else {
            continue;
        };

        let event = format!("{} exited ({exit_reason})", program.name);
        eprintln!("{event}");
        let _ = failures.try_send(program.log.error_with_tail(event));
        backoff = if start_time.elapsed() > MAX_BACKOFF {
            MIN_BACKOFF
        } else {
            MAX_BACKOFF.min(backoff * 2)
        };
        sleep(backoff).await;
    }
}

/// Returns false if the service is dropped before its desired state becomes `expected`.
async fn wait_for_desired_state(
    desired_state: &mut watch::Receiver<DesiredState>,
    expected: DesiredState,
) -> bool {
    desired_state
        .wait_for(|desired_state| *desired_state == expected)
        .await
        .is_ok()
}
