//! Prints results to standard output as human-readable text or as JSON.

use std::io::Write;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args, Clone, Copy)]
pub struct Output {
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
}

impl Output {
    /// Prints `value` as JSON, or `lines` as a table whose columns are separated by tabs.
    pub fn print(self, value: &impl Serialize, lines: impl IntoIterator<Item = String>) -> Result<()> {
        let mut writer = tabwriter::TabWriter::new(std::io::stdout().lock()).padding(3);
        match self.output {
            Some(Format::Json) => writeln!(writer, "{}", serde_json::to_string_pretty(value)?)?,
            None => lines
                .into_iter()
                .try_for_each(|line| writeln!(writer, "{line}"))?,
        }
        Ok(writer.flush()?)
    }
}
