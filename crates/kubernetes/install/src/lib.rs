//! Defines the objects that Brood installs in a cluster. The same definitions are applied, printed or
//! rendered as a Helm chart.

mod apply;
mod chart;
mod deployment;
mod objects;
mod token;
mod values;

pub use apply::{install, uninstall};
pub use chart::write_chart;
pub use objects::render_manifest;
pub use token::create_bootstrap_token;
pub use values::{Group, Groups, Values};
