//! Loads and validates the configuration file.
//!
//! Loading continues after an error so that all errors are reported together. `json_schema` drops values that
//! violate the schema, `defaults` fills in derived values, and `rules` validates the result.

mod defaults;
mod formats;
mod rules;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::{Config, errors::ValidationErrors, json_schema, references};

impl Config {
    /// Loads and validates the file. Validation failures are returned as an
    /// [`InvalidConfig`](crate::config::InvalidConfig).
    pub fn load(path: &Path) -> Result<Self> {
        let text = references::read_text(path)
            .context("run `brood lab init` to write a starter file, or pass --config")?;
        let mut errors = ValidationErrors::new(&text);
        let config = json_schema::parse_config(&text, &mut errors).map(|mut config: Self| {
            config.path = path.into();
            defaults::apply_defaults(&mut config, &mut errors);
            rules::validate_config(&config, &mut errors);
            config
        });
        errors.into_result(path)?;
        config.context("the file is empty")
    }
}
