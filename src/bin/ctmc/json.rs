//! A run as one line of JSON.

use crate::run::Run;
use ctmc::{Bounds, Description, Entry, RankStats, Stats, Structure, Value};

/// Keys with values that are JSON already, in the order that a reader wants them.
type Fields = Vec<(&'static str, String)>;

pub fn line(run: &Run) -> String {
    let mut fields = Fields::new();
    if !run.varied.is_empty() {
        fields.push(("constants", object(run.varied.iter().map(|(name, value)| (name.as_str(), value.clone())))));
    }
    let count = |count: &Option<String>| count.clone().unwrap_or_else(|| "null".into());
    fields.extend([("states", count(&run.states)), ("transitions", count(&run.transitions))]);
    fields.extend(run.description.iter().flat_map(description));
    fields.extend(run.structure.iter().flat_map(structure));
    if let Some(reduced) = &run.reduced {
        fields.extend([("original_states", reduced.original_states.to_string()), ("drift", number(reduced.drift))]);
    }
    fields.extend(run.comparison.iter().flat_map(comparison));
    if run.verified {
        fields.push(("verified", true.to_string()));
    }
    if !run.results.is_empty() || run.stats.as_ref().is_some_and(|stats| !stats.method.is_empty()) {
        fields.push(("results", array(run.results.iter().map(entry))));
    }
    if !run.summary.likeliest.is_empty() {
        let states = run
            .summary
            .likeliest
            .iter()
            .map(|likely| object([("state", string(&likely.state))].into_iter().chain(bounds(likely.value))));
        fields.push(("likeliest", array(states)));
    }
    fields.extend(run.shortfall.as_ref().map(|cause| ("unproved", string(&cause.to_string()))));
    fields.extend(run.stats.as_ref().map(|figures| ("stats", stats(figures))));
    object(fields)
}

fn entry(entry: &Entry) -> String {
    let mut fields = vec![("name", string(&entry.name))];
    fields.extend(entry.time.map(|time| ("time", number(time))));
    match entry.value {
        Value::Number(value) => fields.extend(bounds(value)),
        Value::Range { least, greatest: most } => fields.extend([
            ("value", array([number(least.value), number(most.value)])),
            ("lower", number(least.lower)),
            ("upper", number(most.upper)),
            ("min", object(bounds(least))),
            ("max", object(bounds(most))),
        ]),
        Value::Truth(truth) => fields.push(("value", truth.map_or_else(|| "null".into(), |truth| truth.to_string()))),
    }
    if let Some(trace) = &entry.trace {
        fields.push(("trace", array(trace.states.iter().map(|state| string(state)))));
        fields.extend(trace.loops_to.map(|step| ("loops_to", step.to_string())));
    }
    object(fields)
}

fn bounds(bounds: Bounds) -> Fields {
    vec![("value", number(bounds.value)), ("lower", number(bounds.lower)), ("upper", number(bounds.upper))]
}

fn stats(stats: &Stats) -> String {
    let mut fields = vec![
        ("method", string(stats.method)),
        ("passes", stats.passes.to_string()),
        ("generate_seconds", number(stats.generate_seconds)),
        ("solve_seconds", number(stats.solve_seconds)),
        ("store_bytes", stats.store_bytes.to_string()),
    ];
    fields.extend((!stats.ranks.is_empty()).then(|| ("ranks", array(stats.ranks.iter().map(rank)))));
    object(fields)
}

fn rank(stats: &RankStats) -> String {
    object([
        ("host", string(&stats.host)),
        ("states", stats.states.to_string()),
        ("computing_seconds", number(stats.computing_seconds)),
        ("reading_seconds", number(stats.reading_seconds)),
        ("waiting_seconds", number(stats.waiting_seconds)),
        ("bytes_sent", stats.bytes_sent.to_string()),
    ])
}

fn description(description: &Description) -> Fields {
    let variables = description.variables.iter().map(|variable| {
        object([
            ("name", string(&variable.name)),
            ("type", string(crate::views::type_name(variable.kind))),
            ("range", array([variable.range.0.to_string(), variable.range.1.to_string()])),
        ])
    });
    let names = |names: &[String]| array(names.iter().map(|name| string(name)));
    vec![
        ("variables", array(variables)),
        ("labels", names(&description.labels)),
        ("rewards", names(&description.rewards)),
    ]
}

fn structure(structure: &Structure) -> Fields {
    vec![
        ("initial_states", structure.initial_states.to_string()),
        ("closed_classes", structure.closed_classes.to_string()),
        ("transient_states", structure.transient_states.to_string()),
        ("largest_exit_rate", number(structure.largest_exit_rate)),
        ("store_bytes", structure.store_bytes.to_string()),
    ]
}

fn comparison(comparison: &ctmc::Comparison) -> Fields {
    let strings = |texts: &[String]| array(texts.iter().map(|text| string(text)));
    let mut fields =
        vec![("equivalent", comparison.difference.is_none().to_string()), ("shared", strings(&comparison.shared))];
    if let Some(difference) = &comparison.difference {
        fields.extend([
            ("path", array(difference.path.iter().map(|pair| strings(pair)))),
            ("cause", string(&difference.cause.to_string())),
            ("values", array(difference.values.map(number))),
        ]);
    }
    fields
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields: Vec<_> = fields.into_iter().map(|(key, value)| format!("{}: {value}", string(key))).collect();
    format!("{{{}}}", fields.join(", "))
}

fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(", "))
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn number(value: f64) -> String {
    if value.is_finite() { format!("{value:?}") } else { string(&value.to_string()) }
}
