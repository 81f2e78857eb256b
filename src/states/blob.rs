//! Read-only bytes that may be in memory or on disk.

use crate::error::{AtPath, Error, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

const PIECE: u64 = 1 << 18;

/// Clones share the bytes.
#[derive(Clone, Debug)]
pub struct Blob(Arc<Place>);

#[derive(Debug)]
enum Place {
    Memory(Vec<u8>),
    Disk { file: Arc<File>, path: PathBuf, offset: u64, length: u64, checksum: Option<u32>, verified: OnceLock<()> },
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Place::Memory(bytes)))
    }
}

impl Blob {
    /// Part of a file, which errors call `path`. A `checksum` is verified before the first read.
    pub fn on_disk(file: Arc<File>, path: PathBuf, offset: u64, length: u64, checksum: Option<u32>) -> Self {
        Self(Arc::new(Place::Disk { file, path, offset, length, checksum, verified: OnceLock::new() }))
    }

    pub fn length(&self) -> u64 {
        match &*self.0 {
            Place::Memory(bytes) => bytes.len() as u64,
            Place::Disk { length, .. } => *length,
        }
    }

    pub fn read_at(&self, position: u64, out: &mut [u8]) -> Result<()> {
        if position.saturating_add(out.len() as u64) > self.length() {
            return Err(Error::Input("the description of the states is cut short".into()));
        }
        self.verify()?;
        self.read_unverified(position, out)
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length() as usize];
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Hands all the bytes to `take`, a piece at a time, and returns their checksum.
    pub fn stream(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<u32> {
        let mut hasher = crc32fast::Hasher::new();
        let mut piece = Vec::new();
        for position in (0..self.length()).step_by(PIECE as usize) {
            piece.resize(PIECE.min(self.length() - position) as usize, 0);
            self.read_unverified(position, &mut piece)?;
            hasher.update(&piece);
            take(&piece)?;
        }
        let found = hasher.finalize();
        match &*self.0 {
            Place::Disk { path, checksum: Some(expected), .. } if *expected != found => Err(Error::Store {
                path: path.clone(),
                cause: "the description of the states is damaged (wrong checksum)".into(),
            }),
            _ => Ok(found),
        }
    }

    pub fn verify(&self) -> Result<()> {
        if let Place::Disk { checksum: Some(_), verified, .. } = &*self.0
            && verified.get().is_none()
        {
            self.stream(|_| Ok(()))?;
            let _ = verified.set(());
        }
        Ok(())
    }

    fn read_unverified(&self, position: u64, out: &mut [u8]) -> Result<()> {
        match &*self.0 {
            Place::Memory(bytes) => {
                out.copy_from_slice(&bytes[position as usize..][..out.len()]);
                Ok(())
            }
            Place::Disk { file, path, offset, .. } => file.read_exact_at(out, offset + position).at(path),
        }
    }
}
