//! Implements leader election: only the operator that holds the Lease runs the controllers.
//!
//! Each candidate measures time with its own monotonic clock, so the hosts' clocks need not be synchronized.
//!
//! ```text
//! candidate ── Lease free, or unchanged for LEASE_DURATION ──► leader ── signal ──► releases the Lease
//!                                                                 └── no renewal for RENEW_DEADLINE ──► error
//! ```

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use brood_api::{client::Api, errors::format_error_chain, names::SYSTEM_NAMESPACE};
use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Client, runtime::WatchStreamExt};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::monitor;

pub const LEASE_NAME: &str = "brood-operator";
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The rest of the lease duration after this deadline is a margin for in-flight writes.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum ElectionMode {
    /// The operator runs the controllers only while it is the leader.
    Elected,
    /// The operator always runs the controllers, and repeatedly takes the Lease so that elected operators
    /// stay on standby.
    Exclusive,
}

/// Runs `work` until it fails or the process receives SIGTERM or SIGINT.
pub async fn run_as_leader(
    election: Election,
    mode: ElectionMode,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut shutdown_signal = pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    let mut acquired_at = None;
    if mode == ElectionMode::Elected {
        tokio::select! {
            since = election.acquire_lease() => acquired_at = Some(since),
            () = &mut shutdown_signal => return Ok(()),
        }
    }
    monitor::set_leading(true);
    let lease_lost = async {
        match acquired_at {
            Some(since) => election.renew_until_lost(since).await,
            None => match election.force_acquire_forever().await {},
        }
    };
    // The branches are biased so that a process that was suspended past its deadline does no more work.
    let result = tokio::select! {
        biased;
        error = lease_lost => return Err(error),
        () = shutdown_signal => Ok(()),
        result = work => result,
    };
    if mode == ElectionMode::Elected {
        election.release_lease().await;
    }
    result
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
}

impl Election {
    /// `host` is informational and need not be unique.
    pub fn new(client: Client, host: &str) -> Self {
        Self {
            leases: Api::namespaced(client, SYSTEM_NAMESPACE),
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
        }
    }

    /// Returns the time at which the successful write was sent.
    async fn acquire_lease(&self) -> Instant {
        let mut versions = self.leases.watch_object(LEASE_NAME).default_backoff().boxed();
        let mut observed = None::<Lease>;
        let mut deadline = None;
        loop {
            tokio::select! {
                biased;
                Some(version) = versions.next() => match version {
                    Err(error) => tracing::warn!("watching the Lease {LEASE_NAME}: {}", format_error_chain(&error)),
                    Ok(version) if deadline.is_some() && version == observed => {}
                    Ok(version) => {
                        // If the Lease was deleted, its holder may not have noticed yet.
                        let identity = version.as_ref().or(observed.as_ref()).and_then(holder_identity);
                        let is_held_by_other = identity.is_some_and(|identity| identity != self.identity);
                        if is_held_by_other && deadline.is_none() {
                            tracing::info!("standing by for {}", identity.unwrap_or_default());
                        }
                        monitor::set_ready(is_held_by_other);
                        deadline = Some(Instant::now() + if is_held_by_other { LEASE_DURATION } else { Duration::ZERO });
                        observed = version;
                    }
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    let sent_at = Instant::now();
                    match timeout(RENEW_DEADLINE, self.write_lease(observed.clone())).await {
                        Ok(Ok(_)) => {
                            tracing::info!("leading, as {}", self.identity);
                            return sent_at;
                        }
                        Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                        Ok(Err(error)) => tracing::warn!("taking the Lease {LEASE_NAME}: {}", format_error_chain(&error)),
                        Err(_) => tracing::warn!("taking the Lease {LEASE_NAME}: the request timed out"),
                    }
                    deadline = Some(Instant::now() + RETRY_PERIOD);
                }
            }
        }
    }

    /// Fails if the Lease has changed since it was `observed`.
    async fn write_lease(&self, observed: Option<Lease>) -> kube::Result<Lease> {
        let exists = observed.is_some();
        let mut lease = observed.unwrap_or_default();
        lease.metadata.name = Some(LEASE_NAME.into());
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        match exists {
            true => self.leases.replace(LEASE_NAME, &Default::default(), &lease).await,
            false => self.leases.create(&Default::default(), &lease).await,
        }
    }

    /// Renews the Lease, and returns the reason why this process must stop leading.
    async fn renew_until_lost(&self, mut renewed: Instant) -> anyhow::Error {
        loop {
            let attempt = async {
                sleep(RETRY_PERIOD).await;
                let sent_at = Instant::now();
                let Some(lease) = self.get_owned_lease().await? else {
                    return Ok(None);
                };
                self.write_lease(Some(lease)).await.map(|_| Some(sent_at))
            };
            tokio::select! {
                biased;
                () = sleep_until(renewed + RENEW_DEADLINE) => {
                    return anyhow!("the Lease {LEASE_NAME} has not been renewed for {RENEW_DEADLINE:?}, so another operator may lead");
                }
                result = attempt => match result {
                    Ok(Some(sent_at)) => renewed = sent_at,
                    Ok(None) => return anyhow!("the Lease {LEASE_NAME} has been deleted or taken, so another operator may lead"),
                    Err(error) => tracing::warn!("renewing the Lease {LEASE_NAME}: {}", format_error_chain(&error)),
                },
            }
        }
    }

    async fn force_acquire_forever(&self) -> Infallible {
        loop {
            let attempt = async { self.write_lease(self.leases.get_opt(LEASE_NAME).await?).await };
            if let Ok(Err(error)) = timeout(RENEW_DEADLINE, attempt).await {
                tracing::debug!("taking the Lease {LEASE_NAME}: {}", format_error_chain(&error));
            }
            sleep(RENEW_DEADLINE / 2).await;
        }
    }

    /// Releases the Lease so that the next leader need not wait for it to expire.
    async fn release_lease(&self) {
        let release = async {
            let Some(mut lease) = self.get_owned_lease().await? else {
                return Ok(());
            };
            lease.spec.get_or_insert_default().holder_identity = None;
            self.leases
                .replace(LEASE_NAME, &Default::default(), &lease)
                .await
                .map(drop)
        };
        if !matches!(timeout(RETRY_PERIOD, release).await, Ok(Ok(()))) {
            tracing::warn!(
                "the Lease {LEASE_NAME} could not be released, so the next leader waits for it to expire"
            );
        }
    }

    async fn get_owned_lease(&self) -> kube::Result<Option<Lease>> {
        Ok(self
            .leases
            .get_opt(LEASE_NAME)
            .await?
            .filter(|lease| holder_identity(lease) == Some(&self.identity)))
    }
}

fn holder_identity(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|identity| !identity.is_empty())
}
