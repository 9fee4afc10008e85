//! Defines the CRD types. `kubectl explain` shows their doc comments.

#![expect(
    clippy::duplicated_attributes,
    reason = "clippy reports the repeated type of each printer column as a duplicate"
)]

mod cidr;
mod migration;
mod node;
mod options;
mod provider;

pub use cidr::Cidr;
pub use migration::*;
pub use node::*;
pub use options::*;
pub use provider::*;

brood_api::impl_object!(CNIMigration, CNINodeMigration, CNIProvider, NodeNetwork);
