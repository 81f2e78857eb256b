//! Turns results into a chart for each measure, over time or over a constant.

use super::chart::{self, COLOURS, Curve};
use crate::run::{Run, show_constants};
use crate::table::number;
use ctmc::{Entry, Value};
use std::collections::HashMap;

const MOST_CHARTS: usize = 60;

pub fn over_time(runs: &[Run]) -> Vec<String> {
    charts(runs, "time", &|run, entry| Some((entry.time?, show_constants(&run.varied))))
}

pub fn over_constants(runs: &[Run]) -> Vec<String> {
    let over = |(index, (name, _)): (usize, &(String, String))| {
        charts(runs, name, &|run, entry| {
            let mut others = run.varied.clone();
            let (_, value) = others.remove(index);
            others.extend(entry.time.map(|time| ("t".into(), number(time))));
            Some((value.parse().ok()?, show_constants(&others)))
        })
    };
    runs.iter().take(1).flat_map(|run| run.varied.iter().enumerate()).flat_map(over).collect()
}

/// Says where along the axis a result lies, and on which curve.
type Placing<'a> = &'a dyn Fn(&Run, &Entry) -> Option<(f64, String)>;

fn charts(runs: &[Run], across: &str, place: Placing<'_>) -> Vec<String> {
    let mut measures: Vec<(&str, Vec<Curve>, HashMap<String, usize>)> = Vec::new();
    for (run, entry) in runs.iter().flat_map(|run| run.results.iter().map(move |entry| (run, entry))) {
        let (Value::Number(bounds), Some((x, name))) = (entry.value, place(run, entry)) else { continue };
        if measures.len() < MOST_CHARTS && !measures.iter().any(|measure| measure.0 == entry.name) {
            measures.push((&entry.name, Vec::new(), HashMap::new()));
        }
        let Some((_, curves, by_name)) = measures.iter_mut().find(|measure| measure.0 == entry.name) else { continue };
        let curve = *by_name.entry(name.clone()).or_insert_with(|| {
            curves.push(Curve { name, points: Vec::new() });
            curves.len() - 1
        });
        curves[curve].points.extend(bounds.value.is_finite().then_some((x, bounds)));
    }
    let chart = |(title, mut curves, _): (&str, Vec<Curve>, _)| {
        curves.retain(|curve| curve.points.len() > 1);
        // More curves than colours cannot be told apart, so an even sample stands for them.
        let stride = curves.len().div_ceil(COLOURS).max(1);
        let mut curves: Vec<_> = curves.into_iter().step_by(stride).collect();
        curves.iter_mut().for_each(|curve| curve.points.sort_by(|a, b| a.0.total_cmp(&b.0)));
        (!curves.is_empty()).then(|| chart::curves(title, across, &curves))
    };
    measures.into_iter().filter_map(chart).collect()
}
