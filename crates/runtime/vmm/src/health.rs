//! Guest-reported health: the heartbeat status and guestinfo.

use std::{sync::Arc, time::Duration};

use brood_protocol::{GuestInfo, ToGuest};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{AgentInstance, Channel, channel::ChannelStatus};

/// The maximum age of the last heartbeat for each status.
const HEARTBEAT_THRESHOLDS: [(Heartbeat, Duration); 2] = [
    (Heartbeat::Green, Duration::from_secs(3)),
    (Heartbeat::Yellow, Duration::from_secs(10)),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Heartbeat {
    /// No heartbeat has been received yet.
    #[default]
    Gray,
    Red,
    Yellow,
    Green,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuestHealth {
    pub heartbeat: Heartbeat,
    pub info: Arc<GuestInfo>,
}

pub struct HealthMonitor {
    channel: Channel,
    status: watch::Receiver<ChannelStatus>,
    /// Heartbeats are sent only on request, so that idle guests use no CPU.
    enable_heartbeat: bool,
    heartbeat_requested_from: Option<AgentInstance>,
}

impl HealthMonitor {
    pub fn new(channel: Channel, enable_heartbeat: bool) -> Self {
        Self {
            status: channel.subscribe(),
            channel,
            enable_heartbeat,
            heartbeat_requested_from: None,
        }
    }

    /// Returns the current health, and the time at which the status degrades if no heartbeat arrives.
    pub fn read(&mut self) -> (GuestHealth, Option<Instant>) {
        let (agent, health, degrades_at) = {
            let status = self.status.borrow_and_update();
            let (heartbeat, degrades_at) =
                classify_heartbeat(status.has_heartbeat, status.last_heartbeat_at, Instant::now());
            // A restored guest keeps its agent. Version 1 has no heartbeat, and must not fail probes for
            // that.
            let heartbeat = if status.agent.is_some_and(|agent| agent.version < 2) {
                Heartbeat::Green
            } else {
                heartbeat
            };
            (
                status.agent,
                GuestHealth {
                    heartbeat,
                    info: status.info.clone(),
                },
                degrades_at,
            )
        };
        if self.enable_heartbeat
            && std::mem::replace(&mut self.heartbeat_requested_from, agent) != agent
            && agent.is_some_and(|agent| agent.version >= 2)
        {
            // If the channel is closed, `wait_for_change` reports it.
            let _ = self.channel.send(&ToGuest::StartHeartbeat);
        }
        (health, degrades_at)
    }

    /// Waits until the health may have changed. Returns false once the channel has closed.
    pub async fn wait_for_change(&mut self, degrades_at: Option<Instant>) -> bool {
        tokio::select! {
            changed = self.status.changed() => changed.is_ok(),
            Some(()) = async { sleep_until(degrades_at?).await; Some(()) } => true,
        }
    }
}

/// `last_heartbeat_at` is `None` while the host has the guest frozen.
fn classify_heartbeat(
    has_heartbeat: bool,
    last_heartbeat_at: Option<Instant>,
    now: Instant,
) -> (Heartbeat, Option<Instant>) {
    match last_heartbeat_at {
        _ if !has_heartbeat => (Heartbeat::Gray, None),
        None => (Heartbeat::Green, None),
        Some(last_heartbeat_at) => {
            let current = HEARTBEAT_THRESHOLDS
                .into_iter()
                .find(|(_, max_age)| now < last_heartbeat_at + *max_age);
            current.map_or((Heartbeat::Red, None), |(heartbeat, max_age)| {
                (heartbeat, Some(last_heartbeat_at + max_age))
            })
        }
    }
}
