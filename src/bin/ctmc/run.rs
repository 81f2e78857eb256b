//! What one run of a command found. An experiment has a run for each combination of constants.

use ctmc::{Description, Entry, Likely, Marginal, Picture, Shortfall, Stats, Structure};

#[derive(Default)]
pub struct Run {
    /// The constants that the experiment varies.
    pub varied: Vec<(String, String)>,
    /// In decimal, since a model's diagram may count past 2^64.
    pub states: Option<String>,
    pub transitions: Option<String>,
    pub results: Vec<Entry>,
    pub stats: Option<Stats>,
    pub shortfall: Option<Shortfall>,
    pub summary: Summary,
    pub description: Option<Description>,
    pub structure: Option<Structure>,
    pub picture: Option<Picture>,
    pub verified: bool,
    pub reduced: Option<crate::lumping::Reduced>,
    pub comparison: Option<ctmc::Comparison>,
}

impl Run {
    /// Words that tell it from the other runs of its experiment.
    pub fn place(&self) -> String {
        if self.varied.is_empty() { String::new() } else { format!(" with {}", show_constants(&self.varied)) }
    }
}

/// The little that is kept of a distribution.
#[derive(Default)]
pub struct Summary {
    /// The time that it is for, under `transient`.
    pub time: Option<f64>,
    /// Whether it holds the time spent in each state, and not probabilities.
    pub durations: bool,
    pub likeliest: Vec<Likely>,
    pub marginals: Vec<Marginal>,
}

impl Summary {
    pub fn quantity(&self) -> String {
        let quantity = if self.durations { "time spent" } else { "probability" };
        self.time.map_or_else(|| quantity.to_owned(), |time| format!("{quantity} at t={}", crate::table::number(time)))
    }
}

/// Constants as `-c` takes them.
pub fn show_constants(constants: &[(String, String)]) -> String {
    constants.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}
