//! Benchmark samples and result rows.

use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add_duration(&mut self, duration: Duration) {
        self.0.push(duration.as_secs_f64() * 1000.0);
    }

    pub fn add_bytes(&mut self, bytes: u64) {
        self.0.push(bytes as f64 / f64::from(1 << 20));
    }

    pub fn add_value(&mut self, value: f64) {
        self.0.push(value);
    }

    pub fn add_count(&mut self, number: usize) {
        self.0.push(number as f64);
    }

    /// Uses the nearest-rank method, so with fewer than 100 samples p99 is the maximum.
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }
}

#[derive(Serialize)]
pub struct Row {
    scenario: String,
    guest: String,
    unit: &'static str,
    brood: f64,
    brood_p99: f64,
    baseline: f64,
    baseline_p99: f64,
    /// Brood's median divided by the baseline's median.
    ratio: f64,
    /// The maximum acceptable ratio, if the scenario has a target.
    target: Option<f64>,
    samples: usize,
    /// Whether `baseline` is a constant instead of a measurement.
    #[serde(skip)]
    is_limit: bool,
}

impl Row {
    pub fn new(
        scenario: String,
        guest: String,
        unit: &'static str,
        [brood, baseline]: [Samples; 2],
        target: Option<f64>,
    ) -> Self {
        Self {
            scenario,
            guest,
            unit,
            brood: brood.percentile(50),
            brood_p99: brood.percentile(99),
            baseline: baseline.percentile(50),
            baseline_p99: baseline.percentile(99),
            ratio: brood.percentile(50) / baseline.percentile(50),
            target,
            samples: brood.0.len(),
            is_limit: false,
        }
    }

    /// Marks the baseline as a constant, which the table labels as a limit.
    pub fn with_limit_label(self) -> Self {
        Self {
            is_limit: true,
            ..self
        }
    }

    pub fn format_line(&self) -> String {
        let Self {
            scenario,
            guest,
            unit,
            brood,
            brood_p99,
            baseline,
            baseline_p99,
            ratio,
            target,
            ..
        } = self;
        let baseline_cells = if self.is_limit {
            format!("limit: {baseline:.1} {unit} |")
        } else {
            format!("{baseline:.1} {unit} | {baseline_p99:.1}")
        };
        let target_cells = target.map_or("| ".into(), |target| {
            format!(
                "{target:.3} | {}",
                if *ratio <= target { "met" } else { "**missed**" }
            )
        });
        format!(
            "| `{scenario}` | {guest} | {brood:.1} {unit} | {brood_p99:.1} | {baseline_cells} | {ratio:.3} | {target_cells} |"
        )
    }
}

pub fn format_table(rows: &[Row]) -> String {
    let header = "| Scenario | Guest | Brood | p99 | Baseline | p99 | Ratio | Target | |\n|---|---|--:|--:|--:|--:|--:|--:|---|";
    rows.iter().fold(header.to_owned(), |table, row| {
        format!("{table}\n{}", row.format_line())
    })
}
