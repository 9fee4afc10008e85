//! Brood's CRD types, and the names and annotations that its components share.

#![expect(
    clippy::duplicated_attributes,
    reason = "clippy reports the repeated type of each printer column as a duplicate"
)]

mod annotation;
pub mod checkpoint;
pub mod client;
pub mod cocoonset;
pub mod connect;
pub mod errors;
pub mod fork;
pub mod hibernation;
pub mod kubevirt;
pub mod machine;
pub mod names;
pub mod objects;

pub mod period;
pub mod probe;
pub mod quantity;
pub mod reason;
pub mod snapshot;
pub mod vm;
