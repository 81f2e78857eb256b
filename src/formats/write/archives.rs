//! The binary formats: UMB and SciPy's `.npz`. One pass sets each array aside, and the archive is
//! then put together from them.

use super::export::{Export, Fields};
use super::output::Sink;
use crate::context::Draft;
use crate::error::{AtPath, Result};
use crate::expr::Type;
use crate::formats::npy::Header;
use crate::states::{Blob, Spill};
use serde_json::{Map, Value, json};
use std::io::{self, Write};
use std::path::Path;
use zip::write::{SimpleFileOptions, ZipWriter};

/// Writes the generator in compressed rows. SciPy ignores the extra members that say where it starts.
pub fn write_npz(export: &Export<'_>, path: &Path) -> Result<()> {
    let mut zip = ZipWriter::new(Draft::create(path)?);
    let [mut offsets, mut columns, mut data, mut initial, mut shares] =
        std::array::from_fn(|_| Spill::new(export.context));
    let is_narrow = i32::try_from(export.states).is_ok();
    offsets.write(&[0; 8])?;
    export.for_each_row(Fields::None, &mut |row| {
        for (column, value) in row.generator() {
            columns.write(&column.to_le_bytes()[..if is_narrow { 4 } else { 8 }])?;
            data.write(&value.to_le_bytes())?;
        }
        if let Some(share) = row.start {
            initial.write(&row.state.to_le_bytes())?;
            shares.write(&share.to_le_bytes())?;
        }
        offsets.write(&(data.length() / 8).to_le_bytes())
    })?;
    let mut members = vec![
        ("format", "|S3", Blob::from(b"csr".to_vec()).into()),
        ("shape", "<i8", Blob::from(export.states.to_le_bytes().repeat(2)).into()),
        ("indptr", "<i8", offsets.finish()?),
        ("indices", if is_narrow { "<i4" } else { "<i8" }, columns.finish()?),
        ("data", "<f8", data.finish()?),
        ("initial", "<i8", initial.finish()?),
    ];
    if let Some((share, _)) = export.shares {
        members.push((share.name(), "<f8", shares.finish()?));
    }
    let options = SimpleFileOptions::default().compression_level(Some(1)).large_file(true);
    for (name, element, held) in members {
        let shape = match element {
            "|S3" => Vec::new(),
            "<i4" => vec![held.blob.length() / 4],
            _ => vec![held.blob.length() / 8],
        };
        zip.start_file(format!("{name}.npy"), options).map_err(io::Error::from).at(path)?;
        zip.write_all(&Header { element: element.into(), by_column: false, shape }.to_bytes()).at(path)?;
        held.blob.stream(|bytes| export.context.keep_going().and_then(|()| zip.write_all(bytes).at(path)))?;
    }
    zip.finish().map_err(io::Error::from).at(path)?.commit()
}

/// Bits packed from the lowest up.
struct Bits<'a> {
    bytes: Spill<'a>,
    pending: u128,
    count: u32,
}

impl<'a> Bits<'a> {
    fn new(export: &Export<'a>) -> Self {
        Self { bytes: Spill::new(export.context), pending: 0, count: 0 }
    }

    fn push(&mut self, value: u64, bits: u32) -> Result<()> {
        self.pending |= u128::from(value) << self.count;
        self.count += bits;
        if self.count >= 64 {
            self.bytes.write(&(self.pending as u64).to_le_bytes())?;
            (self.pending, self.count) = (self.pending >> 64, self.count - 64);
        }
        Ok(())
    }

    /// The bytes, padded to a multiple of `unit`.
    fn finish(mut self, unit: u32) -> Result<Spill<'a>> {
        self.bytes.write(&self.pending.to_le_bytes()[..self.count.div_ceil(8).next_multiple_of(unit) as usize])?;
        Ok(self.bytes)
    }
}

/// How each variable is stored: its least value, and its bits.
fn packing(export: &Export<'_>) -> Result<Vec<(i64, u32)>> {
    let packed = export.variables.iter().zip(export.ranges()?).map(|(variable, (low, high))| match variable.kind {
        Type::Bool => (0, 1),
        Type::Int => (low as i64, (high as i64).abs_diff(low as i64).max(1).ilog2() + 1),
        Type::Real => (0, 64),
    });
    Ok(packed.collect())
}

/// An identifier of the few characters that UMB allows, short enough for a plain tar header.
fn identifier(name: &str, place: usize) -> String {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte == b'_' || byte.is_ascii_digit();
    if (1..=50).contains(&name.len()) && name.bytes().all(allowed) { name.into() } else { format!("-{place}") }
}

/// The index is sorted by identifier, and properties choose a reward structure by its place there.
fn reward_identifier(export: &Export<'_>, place: usize) -> String {
    format!("{place:0width$}", width = export.rewards.len().to_string().len().max(5))
}

fn index(export: &Export<'_>, branches: u64, packing: &[(i64, u32)], padding: u32) -> Value {
    let double = json!({"type": "double", "size": 64});
    let mut index = json!({
        "format-version": 1,
        "format-revision": 0,
        "file-data": {"tool": "ctmc", "tool-version": env!("CARGO_PKG_VERSION")},
        "transition-system": {
            "time": "stochastic", "#players": 0, "#states": export.states, "#initial-states": export.initial.len(),
            "#choices": export.states, "#choice-actions": 0, "#branches": branches, "#branch-actions": 0,
            "#observations": 0, "branch-probability-type": double, "exit-rate-type": double,
        },
    });
    for (place, name) in export.label_names().into_iter().enumerate().skip(1) {
        index["annotations"]["aps"][identifier(name, place)] =
            json!({"alias": name, "applies-to": ["states"], "type": {"type": "bool", "size": 1}});
    }
    for (place, reward) in export.rewards.iter().enumerate() {
        let kinds =
            &["states", "choices"][usize::from(!reward.is_on_states())..=usize::from(reward.transition.is_some())];
        index["annotations"]["rewards"][reward_identifier(export, place)] =
            json!({"alias": reward.name, "applies-to": kinds, "type": double});
    }
    let mut variables = Vec::new();
    for (variable, &(low, bits)) in export.variables.iter().zip(packing) {
        let kind = match variable.kind {
            Type::Bool => "bool",
            Type::Int => "uint",
            Type::Real => "double",
        };
        let mut item = Map::from_iter([
            ("name".into(), json!(variable.name)),
            ("type".into(), json!({"type": kind, "size": bits})),
        ]);
        item.extend((low != 0).then(|| ("offset".into(), low.into())));
        variables.push(Value::from(item));
    }
    variables.extend((padding > 0).then(|| json!({"padding": padding})));
    if !variables.is_empty() {
        index["valuations"] = json!({"states": {"unique": true, "classes": [{"variables": variables}]}});
    }
    index
}

/// Transition rewards go on choices, as Storm puts them: on branches it cannot accumulate them.
pub fn write_umb(export: &Export<'_>, path: &Path) -> Result<()> {
    let mut sink = Sink::create(path, true)?;
    if export.rewards.iter().any(|reward| reward.transition.is_some()) {
        export
            .context
            .notice("Storm reads this file's transition rewards, but PRISM ignores them; give PRISM a .tra file");
    }
    let spill = || Spill::new(export.context);
    let (packing, names) = (packing(export)?, export.label_names());
    let padding = packing.iter().map(|(_, bits)| bits).sum::<u32>().wrapping_neg() % 8;
    let [mut offsets, mut targets, mut chances, mut exits] = std::array::from_fn(|_| spill());
    let mut labels: Vec<_> = names.iter().map(|_| Bits::new(export)).collect();
    let mut rewards: Vec<_> = export.rewards.iter().map(|_| [spill(), spill()]).collect();
    let mut records = Bits::new(export);
    offsets.write(&[0; 8])?;
    export.for_each_row(Fields::All, &mut |row| {
        let exit = row.total_rate();
        exits.write(&exit.to_le_bytes())?;
        for item in row.transitions {
            targets.write(&item.from.to_le_bytes())?;
            chances.write(&(item.rate / exit).to_le_bytes())?;
        }
        offsets.write(&(targets.length() / 8).to_le_bytes())?;
        let mut holding = export.labels_of(row).peekable();
        for (place, bits) in labels.iter_mut().enumerate() {
            bits.push(holding.next_if_eq(&place).is_some().into(), 1)?;
        }
        for (reward, [on_states, on_choices]) in export.rewards.iter().zip(&mut rewards) {
            if reward.is_on_states() {
                on_states.write(&row.value(reward.state).to_le_bytes())?;
            }
            if reward.transition.is_some() {
                on_choices.write(&row.per_firing(reward).to_le_bytes())?;
            }
        }
        for ((variable, &(low, bits)), &value) in export.variables.iter().zip(&packing).zip(row.values) {
            records
                .push(if variable.kind == Type::Real { value.to_bits() } else { (value as i64).abs_diff(low) }, bits)?;
        }
        records.push(0, padding)
    })?;

    let mut text = spill();
    text.write(index(export, targets.length() / 8, &packing, padding).to_string().as_bytes())?;
    let mut members = vec![
        ("index.json".to_owned(), text),
        ("choice-to-branches.bin".into(), offsets),
        ("branch-to-target.bin".into(), targets),
        ("branch-to-probability.bin".into(), chances),
        ("state-to-exit-rate.bin".into(), exits),
        ("valuations/states/valuations.bin".into(), records.finish(1)?),
    ];
    for (place, (name, bits)) in names.into_iter().zip(labels).enumerate() {
        let member = format!("annotations/aps/{}/states/values.bin", identifier(name, place));
        members.push((if place == 0 { "state-is-initial.bin".into() } else { member }, bits.finish(8)?));
    }
    for (place, arrays) in rewards.into_iter().enumerate() {
        let member = |kind| format!("annotations/rewards/{}/{kind}/values.bin", reward_identifier(export, place));
        members.extend(["states", "choices"].map(member).into_iter().zip(arrays));
    }
    for (name, bytes) in members.into_iter().filter(|(_, bytes)| bytes.length() > 0) {
        append(export, &mut sink, path, &name, &bytes.finish()?.blob)?;
    }
    sink.write_all(&[0; 2 * TAR_BLOCK]).and_then(|()| sink.finish()).at(path)?.commit()
}

const TAR_BLOCK: usize = 512;

fn append(export: &Export<'_>, sink: &mut Sink, path: &Path, name: &str, blob: &Blob) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_path(name).at(path)?;
    header.set_size(blob.length());
    header.set_mode(0o644);
    header.set_cksum();
    sink.write_all(header.as_bytes()).at(path)?;
    blob.stream(|bytes| export.context.keep_going().and_then(|()| sink.write_all(bytes).at(path)))?;
    sink.write_all(&[0; TAR_BLOCK][..blob.length().wrapping_neg() as usize % TAR_BLOCK]).at(path)
}
