//! A store written by several ranks: a fragment of blocks from each, and a manifest with all the rest.

use super::directory::{BlockEntry, Directory};
use super::matrix::{BlockFile, Home, Matrix};
use super::split::{Split, check_same_chain};
use crate::context::{Context, Key, Progress, write_whole};
use crate::error::{AtPath, Error, Result};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// What a manifest has after its catalogue. A block is in the fragment of its first tile's owner.
#[derive(Serialize, Deserialize)]
pub(super) struct Fragments {
    count: u32,
    /// In their names, so that a new store spoils no fragment of the one that it replaces.
    stamp: u32,
    owners: Vec<u32>,
}

impl Fragments {
    pub fn is_valid(&self, directory: &Directory) -> bool {
        self.owners.len() == directory.tiling.tiles()
            && self.count <= BlockFile::MOST_FILES
            && self.owners.iter().all(|&owner| owner < self.count)
    }

    fn path(&self, manifest: &Path, fragment: u32) -> PathBuf {
        let mut name = manifest.as_os_str().to_owned();
        name.push(format!(".{:08x}.{fragment}", self.stamp));
        name.into()
    }

    /// Writes this rank's fragment, and waits for the others'. Returns the manifest's directory too.
    pub fn write(context: &Context, matrix: &Matrix, split: &Split, manifest: &Path) -> Result<(Self, Directory)> {
        let stamp = crc32fast::hash(Key::of(&(matrix.key(), &split.owners)).to_string().as_bytes());
        let fragments = Self { count: split.ranks.count() as u32, stamp, owners: split.owners.to_vec() };
        let path = fragments.path(manifest, split.ranks.rank() as u32);
        write_whole(&path, |file| {
            let mut out = BufWriter::new(file);
            for block in (0..matrix.blocks()).filter(|&block| split.owns(matrix.tiles_of(block).start)) {
                context.check_cancelled()?;
                out.write_all(&matrix.packed(block)?).at(&path)?;
                let fraction = Some(block as f64 / matrix.blocks() as f64);
                context.progress(Progress { stage: "saving", fraction, ..Progress::default() });
            }
            out.flush().at(&path)
        })?;
        split.ranks.gather(&())?;
        let mut directory = Directory { blocks: matrix.whole().to_vec(), ..matrix.directory.clone() };
        let mut ends = vec![0; split.ranks.count()];
        for block in &mut directory.blocks {
            let end = &mut ends[split.owner(block.tiles.start)];
            (block.position, *end) = (*end, *end + block.length);
        }
        Ok((fragments, directory))
    }

    /// Removes the fragments that can be seen here, unless they are those of `successor` too.
    pub fn remove(&self, manifest: &Path, successor: Option<&Self>) {
        let kept = successor.filter(|successor| successor.stamp == self.stamp).map_or(0, |same| same.count);
        // Another rank may have been quicker, and one left behind does no harm.
        (kept..self.count).for_each(|fragment| drop(std::fs::remove_file(self.path(manifest, fragment))));
    }

    /// Opens the fragments with these blocks, whose positions then say in which each is.
    fn open<'a>(&self, manifest: &Path, blocks: impl Iterator<Item = &'a mut BlockEntry>) -> Result<Option<BlockFile>> {
        let mut files = Vec::new();
        let mut opened = vec![None; self.count as usize];
        for block in blocks {
            let fragment = self.owners[block.tiles.start];
            let damaged = |cause: String| Error::Store { path: self.path(manifest, fragment), cause };
            let (place, length) = match &mut opened[fragment as usize] {
                Some(found) => *found,
                absent => {
                    let path = self.path(manifest, fragment);
                    let file = match File::open(&path) {
                        Err(error) if error.kind() == ErrorKind::NotFound => Err(damaged(format!(
                            "this fragment of the store is missing; copy it here, or use {} ranks, \
                             placed as when the store was written",
                            self.count
                        ))),
                        file => file.at(&path),
                    }?;
                    let length = file.metadata().at(&path)?.len();
                    files.push(file.into());
                    *absent.insert((files.len() - 1, length))
                }
            };
            if block.position + block.length > length {
                return Err(damaged("this fragment of the store is cut short".into()));
            }
            block.position += place as u64 * BlockFile::SPAN;
        }
        let mut files = files.into_iter();
        Ok(files.next().map(|file| BlockFile { file, path: manifest.to_owned(), further: files.collect() }))
    }
}

impl Matrix {
    /// The matrix of the store in `file`, or this rank's part of it.
    pub(super) fn open(
        context: &Context,
        mut directory: Directory,
        file: BlockFile,
        fragments: Option<Fragments>,
    ) -> Result<Self> {
        let mut split = None;
        if let Some(ranks) = context.ranks.as_ref() {
            let checksums: Vec<u32> = directory.blocks.iter().map(|block| block.checksum).collect();
            let written_by = fragments.as_ref().map(|fragments| (fragments.count, fragments.stamp));
            check_same_chain(ranks, Key::of(&(&directory.tiling, checksums, written_by)))?;
            split = match fragments.as_ref().filter(|fragments| fragments.count as usize == ranks.count()) {
                Some(fragments) => Some(Split::new(ranks, fragments.owners.clone())),
                None if ranks.would_split(directory.tiling.states()) => Some(Split::of_directory(ranks, &directory)?),
                None => None,
            };
        }
        let needed = |block: &BlockEntry| split.as_ref().is_none_or(|split| split.needs(block));
        let bytes = vec![None; directory.blocks.iter().filter(|block| needed(block)).count()];
        let file = match fragments {
            Some(fragments) => fragments.open(&file.path, directory.blocks.iter_mut().filter(|block| needed(block)))?,
            None => Some(file),
        };
        let home = Home { bytes, file: file.map(Into::into), _held: None };
        match split {
            Some(split) => Self::divided(context, directory, home, split),
            None => Self::new(context, directory, home),
        }
    }
}
