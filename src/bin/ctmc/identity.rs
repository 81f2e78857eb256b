//! Describes the command's chain and query, so that a checkpoint or a rank can tell them from any other.

use crate::arguments::Arguments;
use crate::session::named_file;
use clap::CommandFactory;
use ctmc::context::Key;
use ctmc::{Error, Result};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// A run may resume with other resources, or other output.
const FREE_TO_CHANGE: [&str; 11] = [
    "memory",
    "threads",
    "time_limit",
    "scratch",
    "checkpoint",
    "checkpoint_interval",
    "json",
    "csv",
    "quiet",
    "output",
    "report",
];
/// The arguments that may name a file to read.
const FILES: [&str; 6] = ["input", "second", "file", "initial", "reward", "label"];
/// So much of each end of a file is hashed. Records are also keyed by their whole model or matrix.
const END: u64 = 1 << 20;

/// A line for each argument, with a file's content in place of its name.
pub fn of_command() -> Result<String> {
    let command = Arguments::command();
    let matches = match command.clone().try_get_matches() {
        Ok(matches) => matches,
        Err(refusal) => return Ok(refusal.to_string()),
    };
    let Some((name, given)) = matches.subcommand() else { return Ok(String::new()) };
    let mut lines = format!("command: {name}\n");
    let arguments = command.find_subcommand(name).into_iter().flat_map(|command| command.get_arguments());
    for id in arguments.map(|argument| argument.get_id().as_str()).filter(|id| !FREE_TO_CHANGE.contains(id)) {
        for value in given.try_get_raw(id).ok().flatten().into_iter().flatten() {
            let text = value.to_string_lossy();
            let (name, path) = match id {
                "reward" | "label" => named_file(&text),
                _ => ("a file", Path::new(value)),
            };
            lines += &if FILES.contains(&id) && path.is_file() {
                let hash = hash(path).map_err(|source| Error::Io { path: path.into(), source })?;
                format!("{id}: {name} with hash {hash}\n")
            } else {
                format!("{id}: {text}\n")
            };
        }
    }
    Ok(lines)
}

fn hash(path: &Path) -> io::Result<Key> {
    let (mut file, mut ends) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    (&mut file).take(END).read_to_end(&mut ends)?;
    file.seek(SeekFrom::Start(length.saturating_sub(END).max(END)))?;
    file.read_to_end(&mut ends)?;
    Ok(Key::of(&(length, ends)))
}
