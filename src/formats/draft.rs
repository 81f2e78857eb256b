//! Output that takes its name only when complete, so that a failed run loses nothing.

use crate::error::{AtPath, Result};
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// A file being written beside its destination. Dropping it leaves the destination as it was.
pub struct Draft {
    out: BufWriter<File>,
    /// Absent when writing straight into a device or pipe, which must not be replaced.
    temporary: Option<TempPath>,
    destination: PathBuf,
}

impl Draft {
    pub fn create(path: &Path) -> Result<Self> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            let out = BufWriter::new(File::options().write(true).open(path).at(path)?);
            return Ok(Self { out, temporary: None, destination: path.to_owned() });
        }
        // A link keeps pointing at the file that it names.
        let destination = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".ctmc-")
            .permissions(existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions()))
            .tempfile_in(destination.parent().unwrap_or(Path::new(".")))
            .at(path)?
            .into_parts();
        Ok(Self { out: BufWriter::with_capacity(1 << 16, file), temporary: Some(temporary), destination })
    }

    /// Puts all that was written on the disk, still under the temporary name.
    pub fn sync(&mut self) -> Result<()> {
        self.out.flush().at(&self.destination)?;
        if self.temporary.is_some() {
            self.out.get_ref().sync_all().at(&self.destination)?;
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        self.sync()?;
        let Some(temporary) = self.temporary else { return Ok(()) };
        temporary.persist(&self.destination).map_err(|failure| failure.error).at(&self.destination)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl Seek for Draft {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.out.seek(position)
    }
}
