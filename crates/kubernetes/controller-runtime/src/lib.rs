//! The building blocks that all of Brood's controllers share.
//!
//! ```text
//! watch ─► index ─► queue ─► planner ─► executor ─► API server
//!            ▲        ▲ (backoff)           │
//!            └────────┴─────────────────────┘ waits for its own writes
//! ```
//!
//! A controller supplies the planner, a pure function from cached objects to a [`executor::Plan`].

pub mod backoff;
pub mod conditions;
pub mod executor;
pub mod index;
pub mod leader;
pub mod manifests;
pub mod monitor;
pub mod queue;

/// The operator's name in managed fields and Events.
pub const FIELD_MANAGER: &str = "brood-operator";
