//! The store as one file. `docs/store-format.md` describes it.

use super::directory::{BlockEntry, Directory};
use super::fragments::Fragments;
use super::matrix::{BlockFile, Matrix};
use super::{Initial, Store};
use crate::context::{Context, Progress};
use crate::error::{AtPath, Error, Result};
use crate::model::Vocabulary;
use crate::states::{self, Blob, SavedStates, StatesKind};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

const MAGIC: [u8; 8] = *b"\x89CTMC\r\n\x1a";
const VERSION: u32 = 1;
const HEADER: u64 = 12;
/// The catalogue's length and checksum, then the magic bytes again.
const TRAILER: u64 = 20;

#[derive(Serialize, Deserialize)]
struct Catalogue {
    directory: Directory,
    initial: Initial,
    /// Nothing needs to know, so no store claims it.
    known_reachable: bool,
    states_kind: StatesKind,
    /// Position, length and checksum.
    blobs: Vec<(u64, u64, u32)>,
    vocabulary: Vocabulary,
}

impl Store {
    pub fn is_store(first_bytes: &[u8]) -> bool {
        first_bytes.starts_with(&MAGIC)
    }

    pub fn open(context: &Context, path: &Path) -> Result<Self> {
        let file = Arc::new(File::open(path).at(path)?);
        let damaged = |cause: &str| Error::Store { path: path.to_owned(), cause: cause.into() };
        let (catalogue, fragments, end) = read_catalogue(context, &file, path)?;
        let Catalogue { directory, initial, states_kind, blobs, vocabulary, .. } = catalogue;
        let in_file = |&(position, length, _): &(u64, u64, u32)| position.saturating_add(length) <= end;
        let has_blocks = match &fragments {
            Some(fragments) => directory.is_valid(BlockFile::SPAN) && fragments.is_valid(&directory),
            None => directory.is_valid(end),
        };
        if !has_blocks || !initial.fits(directory.tiling.states()) || !blobs.iter().all(in_file) {
            return Err(damaged("the catalogue contradicts itself"));
        }
        let blob = |(position, length, sum)| Blob::on_disk(file.clone(), path.to_owned(), position, length, Some(sum));
        let saved = SavedStates { kind: states_kind, blobs: blobs.into_iter().map(blob).collect() };
        let states =
            states::load(saved, directory.tiling.states(), vocabulary.variables.len()).map_err(
                |error| match error {
                    Error::Input(cause) => damaged(&cause),
                    other => other,
                },
            )?;
        let matrix = Arc::new(Matrix::open(context, directory, BlockFile::new(file, path.to_owned()), fragments)?);
        Ok(Self { matrix, vocabulary, initial, states })
    }

    /// Fails unless a store may be written at `path`: nothing is there, or another store is.
    pub fn check_destination(path: &Path) -> Result<()> {
        let mut start = Vec::new();
        match File::open(path).and_then(|file| file.take(HEADER).read_to_end(&mut start)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error).at(path),
            Ok(_) if start.is_empty() || Self::is_store(&start) => Ok(()),
            Ok(_) => Err(Error::Input(format!(
                "{} exists and is not a store; remove it or choose another name",
                path.display()
            ))),
        }
    }

    /// Writes the store, which appears at `path` only when complete. Replaces only another store.
    /// Each rank writes a manifest there, and its own blocks as a fragment beside it.
    pub fn save(&self, context: &Context, path: &Path) -> Result<()> {
        Self::check_destination(path)?;
        let replaced = File::open(path).ok().and_then(|file| read_catalogue(context, &file, path).ok()?.1);
        let apart =
            self.matrix.split().map(|split| Fragments::write(context, &self.matrix, split, path)).transpose()?;
        crate::context::write_whole(path, |file| {
            let mut out = BufWriter::new(file);
            self.write(context, apart.as_ref(), &mut |bytes| out.write_all(bytes).at(path))?;
            out.flush().at(path)
        })?;
        replaced.inspect(|replaced| replaced.remove(path, apart.as_ref().map(|(fragments, _)| fragments)));
        Ok(())
    }

    /// The whole store on rank 0, and nothing on the others. All ranks must call it.
    pub fn gathered(&self, context: &Context) -> Result<Option<Self>> {
        Ok(self.matrix.gathered(context)?.map(|matrix| Self { matrix, ..self.clone() }))
    }

    /// Leaves the blocks out if they are `apart`, in fragments.
    fn write(
        &self,
        context: &Context,
        apart: Option<&(Fragments, Directory)>,
        put: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        put(&MAGIC)?;
        put(&VERSION.to_le_bytes())?;
        let mut position = HEADER;
        let _held = context.memory.reserve(2 * self.matrix.directory.memory_bytes(), "writing the store")?;
        let mut directory = apart.map_or(&self.matrix.directory, |(_, directory)| directory).clone();
        for (index, entry) in directory.blocks.iter_mut().enumerate().filter(|_| apart.is_none()) {
            context.check_cancelled()?;
            let (packed, bytes) = self.matrix.to_save(index)?;
            put(&bytes)?;
            *entry = BlockEntry { position, ..packed };
            position += entry.length;
            let fraction = Some(index as f64 / self.matrix.blocks() as f64);
            context.progress(Progress { stage: "saving", fraction, ..Progress::default() });
        }
        let saved = self.states.save()?;
        let mut blobs = Vec::new();
        for blob in &saved.blobs {
            blobs.push((position, blob.length(), blob.stream(&mut *put)?));
            position += blob.length();
        }
        let catalogue = Catalogue {
            directory,
            initial: self.initial.clone(),
            known_reachable: false,
            states_kind: saved.kind,
            blobs,
            vocabulary: self.vocabulary.clone(),
        };
        let bytes = match apart {
            Some((fragments, _)) => postcard::to_stdvec(&(catalogue, fragments)),
            None => postcard::to_stdvec(&catalogue),
        };
        let bytes = bytes.expect("every part of a catalogue has a known length");
        put(&bytes)?;
        put(&(bytes.len() as u64).to_le_bytes())?;
        put(&crc32fast::hash(&bytes).to_le_bytes())?;
        put(&MAGIC)
    }

    /// Reads every checksum.
    pub fn verify(&self, context: &Context) -> Result<()> {
        for block in 0..self.matrix.blocks() {
            context.keep_going()?;
            self.matrix.to_save(block)?;
        }
        self.matrix.for_each_own_tile(|_| context.keep_going())?;
        self.states.save()?.blobs.iter().try_for_each(Blob::verify)
    }
}

/// Also returns where the catalogue starts.
fn read_catalogue(context: &Context, file: &File, path: &Path) -> Result<(Catalogue, Option<Fragments>, u64)> {
    let damaged = |cause: &str| Error::Store { path: path.to_owned(), cause: cause.into() };
    let cut_short = || damaged("the store is cut short, or its end is damaged");
    let read = |position: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, position).at(path).map(|()| bytes)
    };
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let end =
        file.metadata().at(path)?.len().checked_sub(TRAILER).filter(|&end| end >= HEADER).ok_or_else(cut_short)?;
    let header = read(0, HEADER)?;
    if !Store::is_store(&header) {
        return Err(damaged("this is not a store"));
    }
    let version = number(&header[MAGIC.len()..]);
    if version != u64::from(VERSION) {
        return Err(damaged(&format!("the store has format version {version}, and this ctmc reads version {VERSION}")));
    }
    let trailer = read(end, TRAILER)?;
    let length = number(&trailer[..8]);
    let start = end.checked_sub(length).filter(|_| trailer.ends_with(&MAGIC)).ok_or_else(cut_short)?;
    let _held = context.memory.reserve(length, &format!("the catalogue of {}", path.display()))?;
    let bytes = read(start, length)?;
    if u64::from(crc32fast::hash(&bytes)) != number(&trailer[8..12]) {
        return Err(damaged("the catalogue is damaged: wrong checksum"));
    }
    let unreadable = |error| damaged(&format!("the catalogue is damaged: {error}"));
    let (catalogue, rest) = postcard::take_from_bytes(&bytes).map_err(unreadable)?;
    let fragments = (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose().map_err(unreadable)?;
    Ok((catalogue, fragments, start))
}
