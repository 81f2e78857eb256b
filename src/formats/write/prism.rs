//! PRISM's `.tra` file, with its `.lab`, `.sta`, `.srew` and `.trew` files.

use super::export::{Export, Fields, Row, Structure};
use super::output::Output;
use crate::context::Sealed;
use crate::error::{Error, Result};
use crate::formats::{beside, companion, has_extension, numbered_reward_files, without_gz};
use rustc_hash::FxHashSet;
use std::path::{Path, PathBuf};

/// What a file takes while it is open, with its buffers and its compressor.
const OPEN_BYTES: u64 = 512 << 10;
const MOST_OPEN: u64 = 128;

enum Part<'a> {
    Labels,
    Variables,
    StateRewards(&'a Structure, &'a str),
    TransitionRewards(&'a Structure, &'a str),
    Transitions,
}

pub fn write(export: &Export<'_>, path: &Path) -> Result<()> {
    let packed = if has_extension(path, "gz") { ".gz" } else { "" };
    let named = |ending: &str| beside(path, &format!("{ending}{packed}"));
    let mut parts = vec![(Part::Labels, named(".lab"))];
    if !export.variables.is_empty() {
        parts.push((Part::Variables, named(".sta")));
    }
    let names = export.spelled(export.reward_names(), "\"");
    for ((reward, name), number) in export.rewards.iter().zip(&names).zip(1..) {
        let number = if export.rewards.len() > 1 { format!("{number}") } else { String::new() };
        if let Some(other) = companion(path, &format!("{number}.tra")).filter(|_| !number.is_empty()) {
            return Err(in_the_way(&other, path));
        }
        parts.push((Part::StateRewards(reward, name), named(&format!("{number}.srew"))));
        if reward.transition.is_some() {
            parts.push((Part::TransitionRewards(reward, name), named(&format!("{number}.trew"))));
        }
    }
    parts.push((Part::Transitions, path.to_owned()));
    check_no_strays(path, &parts, export.rewards.len())?;
    let at_once = (export.context.memory.available() / 4 / OPEN_BYTES).clamp(1, MOST_OPEN.min(parts.len() as u64));
    let _held = export.context.memory.reserve(at_once * OPEN_BYTES, "writing the files")?;
    // No file takes its name until all are on the disk.
    let drafts = parts.chunks(at_once as usize).map(|parts| write_together(export, parts));
    drafts.collect::<Result<Vec<_>>>()?.into_iter().flatten().try_for_each(Sealed::commit)
}

/// One pass counts the lines of all these files, and another writes them.
fn write_together(export: &Export<'_>, parts: &[(Part<'_>, PathBuf)]) -> Result<Vec<Sealed>> {
    let mut files =
        parts.iter().map(|(part, path)| Ok((part, 0, Output::create(path)?))).collect::<Result<Vec<_>>>()?;
    export.for_each_row(Fields::Rewards, &mut |row| {
        files.iter_mut().for_each(|(part, lines, _)| *lines += part.lines(row) as u64);
        Ok(())
    })?;
    files.iter_mut().try_for_each(|(part, lines, out)| part.write_header(export, *lines, out))?;
    export.for_each_row(Fields::All, &mut |row| {
        files.iter_mut().try_for_each(|(part, _, out)| part.write_row(export, row, out))
    })?;
    files.into_iter().map(|(.., out)| out.finish()).collect()
}

fn in_the_way(other: &Path, path: &Path) -> Error {
    let (other, path) = (other.display(), path.display());
    Error::Usage(format!("{other} would be mixed up with the files of {path}; move it away, or choose another name"))
}

/// Refuses to leave a file that a reader would take for part of this chain.
fn check_no_strays(path: &Path, parts: &[(Part<'_>, PathBuf)], rewards: usize) -> Result<()> {
    let ours: FxHashSet<_> = parts.iter().map(|(_, ours)| without_gz(ours)).collect();
    let plain = [".sta", ".srew", ".trew"].map(|ending| companion(path, ending));
    let numbered = (1..=rewards + 1).filter(|_| rewards != 1).flat_map(|number| numbered_reward_files(path, number));
    plain
        .into_iter()
        .chain(numbered)
        .flatten()
        .find(|found| !ours.contains(&without_gz(found)))
        .map_or(Ok(()), |stray| Err(in_the_way(&stray, path)))
}

impl Part<'_> {
    /// How many lines a row gives, in the files whose header counts them.
    fn lines(&self, row: &Row<'_>) -> usize {
        match self {
            Self::StateRewards(reward, _) => usize::from(row.value(reward.state) != 0.0),
            Self::TransitionRewards(reward, _) if row.per_firing(reward) == 0.0 => 0,
            _ => row.transitions.len(),
        }
    }

    fn write_header(&self, export: &Export<'_>, lines: u64, out: &mut Output) -> Result<()> {
        match self {
            Self::Labels => {
                for (number, name) in export.spelled(export.label_names(), "\"").iter().enumerate() {
                    out.text(if number == 0 { "" } else { " " }).integer(number).text("=").quoted(name);
                }
                return out.end_line();
            }
            Self::Variables => {
                let names = export.spelled(export.variables.iter().map(|variable| &*variable.name), " ,;()\"");
                return out.text("(").text(names.join(",")).text(")").end_line();
            }
            Self::StateRewards(_, name) | Self::TransitionRewards(_, name) => {
                let kind = if matches!(self, Self::StateRewards(..)) { "State" } else { "Transition" };
                out.text("# Reward structure ").quoted(name).text(format!("\n# {kind} rewards\n"));
            }
            Self::Transitions => {}
        }
        out.integer(export.states).text(" ").integer(lines).end_line()
    }

    fn write_row(&self, export: &Export<'_>, row: &Row<'_>, out: &mut Output) -> Result<()> {
        match self {
            Self::Labels if export.labels_of(row).next().is_none() => Ok(()),
            Self::Labels => {
                out.integer(row.state).text(":");
                export.labels_of(row).fold(out, |out, label| out.text(" ").integer(label)).end_line()
            }
            Self::Variables => {
                out.integer(row.state);
                for (place, (variable, &value)) in export.variables.iter().zip(row.values).enumerate() {
                    if place == 0 { out.text(":(") } else { out.text(",") }.value(variable.kind, value);
                }
                out.text(")").end_line()
            }
            _ if self.lines(row) == 0 => Ok(()),
            Self::StateRewards(reward, _) => out.integer(row.state).text(" ").real(row.value(reward.state)).end_line(),
            Self::TransitionRewards(reward, _) => {
                let mean = row.per_firing(reward);
                row.transitions.iter().try_for_each(|item| out.triple(row.state, item.from, mean))
            }
            Self::Transitions => {
                row.transitions.iter().try_for_each(|item| out.triple(row.state, item.from, item.rate))
            }
        }
    }
}
