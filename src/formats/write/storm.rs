//! Storm's DRN files.

use super::export::{Export, Fields, Structure};
use super::output::Output;
use crate::error::Result;
use std::path::Path;

pub fn write(export: &Export<'_>, path: &Path) -> Result<()> {
    let mut out = Output::create(path)?;
    out.text("@type: CTMC\n@value_type: double\n@parameters\n\n@reward_models\n");
    for name in export.spelled(export.reward_names(), " \";#%@/") {
        out.text(name).text(" ");
    }
    out.text(format!("\n@nr_states\n{0}\n@nr_choices\n{0}\n@model", export.states)).end_line()?;
    let rewards = |out: &mut Output, value: &dyn Fn(&Structure) -> f64| {
        for (place, reward) in export.rewards.iter().enumerate() {
            out.text(if place == 0 { " [" } else { ", " }).real(value(reward));
        }
        out.text(if export.rewards.is_empty() { "" } else { "]" });
    };
    let labels = export.spelled(export.label_names(), "\"");
    export.for_each_row(Fields::LabelsAndRewards, &mut |row| {
        out.text("state ").integer(row.state).text(" !").real(row.total_rate());
        rewards(&mut out, &|reward| row.value(reward.state));
        for name in export.labels_of(row).map(|label| &labels[label]) {
            let is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if is_plain {
                out.text(" ").text(name)
            } else {
                out.text(" ").quoted(name)
            };
        }
        out.text("\n\taction 0");
        rewards(&mut out, &|reward| row.per_firing(reward));
        out.end_line()?;
        row.transitions
            .iter()
            .try_for_each(|item| out.text("\t\t").integer(item.from).text(" : ").real(item.rate).end_line())
    })?;
    out.finish()?.commit()
}
