//! Implements the probes that evaluate data which the guest agent pushes.

use brood_api::probe::{Probe, Threshold};
use brood_protocol::GuestInfo;
use brood_supervisor_api::{GuestHealth, Heartbeat};
use regex::Regex;

use super::{ProbeResult, re2, truncate_output};

pub enum Check {
    Heartbeat(Heartbeat),
    /// Each entry is a key, its original pattern and the compiled pattern.
    Info(Vec<(String, String, Regex)>),
}

impl Check {
    /// Returns the action name and the check. `ignore` is called with a message for each invalid pattern.
    pub fn from_probe(probe: &Probe, mut ignore: impl FnMut(String)) -> Option<(&'static str, Self)> {
        if probe.guest_agent_ping.is_some() {
            return Some(("guestAgentPing", Self::Heartbeat(Heartbeat::Green)));
        }
        if let Some(action) = &probe.guest_heartbeat {
            let minimum = if action.threshold_status == Threshold::Yellow {
                Heartbeat::Yellow
            } else {
                Heartbeat::Green
            };
            return Some(("guestHeartbeat", Self::Heartbeat(minimum)));
        }
        let entries = probe.guest_info.iter().filter_map(|entry| {
            let key = format!("{}{}", GuestInfo::PREFIX, entry.key);
            let pattern = entry.pattern();
            let regex = re2::compile(&pattern);
            let regex = regex.map_err(|message| {
                ignore(format!(
                    "the pattern {pattern:?} for {key} is ignored, because it is not RE2: {message}"
                ))
            });
            Some((key, pattern, regex.ok()?))
        });
        (!probe.guest_info.is_empty()).then(|| ("guestInfo", Self::Info(entries.collect())))
    }

    pub fn is_awaiting_heartbeat(&self, guest_health: &GuestHealth) -> bool {
        matches!(self, Self::Heartbeat(_)) && guest_health.heartbeat == Heartbeat::Gray
    }

    pub fn evaluate(&self, guest_health: &GuestHealth) -> ProbeResult {
        match self {
            Self::Heartbeat(minimum) => {
                let message = format!("the heartbeat is {:?}", guest_health.heartbeat).to_lowercase();
                if guest_health.heartbeat >= *minimum {
                    Ok(message)
                } else {
                    Err(message)
                }
            }
            Self::Info(entries) => {
                let evaluate_entry =
                    |(key, pattern, regex): &(String, String, Regex)| match guest_health.info.get(key) {
                        None => Err(format!("{key} is not set")),
                        Some(value) if regex.is_match(value) => Ok(format!("{key} matches {pattern:?}")),
                        Some(value) => Err(format!(
                            "{key} is {:?}, which does not match {pattern:?}",
                            truncate_output(value)
                        )),
                    };
                let message = entries
                    .iter()
                    .map(evaluate_entry)
                    .collect::<Result<Vec<_>, _>>()?;
                Ok(if message.is_empty() {
                    "the probe has no valid pattern".into()
                } else {
                    message.join(", ")
                })
            }
        }
    }
}
