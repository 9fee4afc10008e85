//! The network of a VM.
//!
//! ```text
//! guest 192.0.0.2 ── tap0 ── [ pod namespace: guest ⇄ pod address ] ── eth0 ── CNI
//! ```
//!
//! NAT hides the pod address from the guest, so a new pod address requires no change in the guest. A bridged
//! guest, which is configured with the pod address, gets a second translation at the tap.

mod cni;
mod dhcp;
mod namespace;
mod nat;
mod traffic;

pub use cni::{Attachment, Cni, PodRef};
pub use dhcp::Lease;
pub use namespace::Namespace;
pub use nat::NatRules;
pub use traffic::PacketListener;

const TAP: &str = "tap0";
