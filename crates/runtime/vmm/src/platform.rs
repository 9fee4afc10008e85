//! The accelerator, machine type and CPU that a guest runs on, and whether a host can provide them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    Tcg,
}

impl Accelerator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Tcg => "tcg",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Platform {
    pub accelerator: Accelerator,
    pub machine: String,
    pub cpu_vendor: String,
    pub cpu_features: BTreeSet<String>,
}

impl Platform {
    /// Returns the platform for a guest that boots on this host.
    pub fn for_boot(&self) -> Self {
        let mut platform = self.clone();
        if self.accelerator == Accelerator::Tcg {
            // These flags advertise fast `rep movsb`, which TCG executes one byte at a time.
            platform
                .cpu_features
                .retain(|feature| !["erms", "fsrm"].contains(&feature.as_str()));
        }
        platform
    }

    /// Rejects a guest that depends on an accelerator, machine type or CPU feature that this platform lacks.
    pub fn check_compatibility(&self, guest: &Self) -> Result<()> {
        let missing_features: Vec<_> = guest
            .cpu_features
            .difference(&self.cpu_features)
            .map(String::as_str)
            .collect();
        let reason = if guest.accelerator != self.accelerator {
            format!(
                "it was taken under {} and this node uses {}",
                guest.accelerator.name(),
                self.accelerator.name()
            )
        } else if guest.machine != self.machine {
            format!(
                "its machine type is {:?} and this node has {}",
                guest.machine, self.machine
            )
        } else if guest.cpu_vendor != self.cpu_vendor {
            format!(
                "its CPU vendor is {:?} and this node's is {}",
                guest.cpu_vendor, self.cpu_vendor
            )
        } else if !missing_features.is_empty() {
            format!("this node's CPU lacks {}", missing_features.join(", "))
        } else {
            return Ok(());
        };
        Err(Error::Incompatible(reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_platform(features: &[&str]) -> Platform {
        Platform {
            accelerator: Accelerator::Kvm,
            machine: "pc-q35-7.2".into(),
            cpu_vendor: "AuthenticAMD".into(),
            cpu_features: features.iter().map(|name| (*name).into()).collect(),
        }
    }

    #[test]
    fn newer_cpu_runs_an_older_guest_but_not_the_reverse() {
        let host = create_platform(&["avx", "avx512f"]);
        let guest = create_platform(&["avx"]);
        host.check_compatibility(&guest).unwrap();
        assert!(guest.check_compatibility(&host).is_err());
    }

    #[test]
    fn each_incompatibility_is_named() {
        let host = create_platform(&["avx"]);
        for (guest, reason) in [
            (create_platform(&["avx", "amx-tile"]), "lacks amx-tile"),
            (
                Platform {
                    accelerator: Accelerator::Tcg,
                    ..host.clone()
                },
                "taken under tcg",
            ),
            (
                Platform {
                    machine: "pc,firmware=/x".into(),
                    ..host.clone()
                },
                "machine type",
            ),
            (
                Platform {
                    cpu_vendor: "GenuineIntel".into(),
                    ..host.clone()
                },
                "GenuineIntel",
            ),
        ] {
            assert!(
                host.check_compatibility(&guest)
                    .unwrap_err()
                    .to_string()
                    .contains(reason),
                "{reason}"
            );
        }
    }
}
