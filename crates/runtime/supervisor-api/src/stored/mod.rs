//! The types that the supervisor writes to disk or to a registry.
//!
//! Every later release must read them. A new field needs a serde default, and a renamed field keeps its stored
//! spelling through `#[serde(rename)]`. Any other change needs a new format version and a migration.

mod snapshot;
mod vm;

pub use snapshot::{CommandState, GuestMetadata, SnapshotMetadata};
pub use vm::{DecodeError, PersistedVm, PushJournalEntry};
