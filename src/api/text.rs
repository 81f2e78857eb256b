//! Reads the text of a model, a net or a properties file.

use crate::context::Context;
use crate::error::{AtPath, Error, Result};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const PIECE: u64 = 1 << 18;

/// UTF-8, or UTF-16 with its mark. Other bytes, as in an old file's comments, are replaced.
/// `kind` says what the file should be. The text is known to fit in memory, where the caller must reserve it.
pub(super) fn read_text(context: &Context, path: &Path, longest: u64, kind: &str) -> Result<String> {
    let purpose = format!("reading {}", path.display());
    let mut file = encoding_rs_io::DecodeReaderBytes::new(File::open(path).at(path)?);
    let (mut bytes, mut held) = (Vec::new(), context.memory.reserve(0, &purpose)?);
    while (&mut file).take(PIECE).read_to_end(&mut bytes).at(path)? as u64 == PIECE {
        context.keep_going()?;
        if bytes.len() as u64 > longest {
            break;
        }
        held.resize(bytes.len() as u64 + PIECE, &purpose)?;
    }
    if bytes.len() as u64 > longest {
        return Err(Error::Input(format!(
            "{}: {kind} has at most {} MiB; a matrix file needs its extension, such as .mtx or .tra",
            path.display(),
            longest >> 20
        )));
    }
    String::from_utf8(bytes).or_else(|error| {
        let invalid: usize = error.as_bytes().utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
        held.resize(2 * (error.as_bytes().len() + invalid) as u64, &purpose)?;
        Ok(String::from_utf8_lossy(error.as_bytes()).into_owned())
    })
}
