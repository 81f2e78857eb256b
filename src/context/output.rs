//! Files that appear under their name only when complete.

use crate::error::{AtPath, Result};
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// Lets `fill` write a new file, which then replaces whatever is at `path` in one step.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut draft = Draft::create(path)?;
    fill(draft.out.get_mut())?;
    draft.commit()
}

/// A new file for `path`. A failure or a crash before `commit` leaves `path` as it was.
/// A pipe or device is written in place.
pub struct Draft {
    out: BufWriter<File>,
    path: PathBuf,
    /// Through a symbolic link, the file is replaced and not the link.
    target: PathBuf,
    place: Place,
}

enum Place {
    Device,
    Nameless,
    Named(TempPath),
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(".ctmc-");
    names
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

impl Draft {
    pub fn create(path: &Path) -> Result<Self> {
        let existing = std::fs::metadata(path).ok();
        let target = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path)).at(path)?;
        let (file, place) = if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            (File::options().write(true).open(path).at(path)?, Place::Device)
        } else if let Some(file) = nameless::create(folder_of(&target)) {
            (file, Place::Nameless)
        } else {
            let create = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
            let (file, name) = temporary_names().make_in(folder_of(&target), create).at(path)?.into_parts();
            (file, Place::Named(name))
        };
        if let Some(existing) = existing.filter(std::fs::Metadata::is_file) {
            file.set_permissions(existing.permissions()).at(path)?;
        }
        Ok(Self { out: BufWriter::with_capacity(1 << 16, file), path: path.to_owned(), target, place })
    }

    /// Puts all that was written on the disk, and closes the file, so that any number can wait for their names.
    pub fn seal(mut self) -> Result<Sealed> {
        let (path, file) = (&self.path, self.out.flush().map(|()| self.out.get_ref()).at(&self.path)?);
        let name = match self.place {
            Place::Device => None,
            Place::Nameless => {
                file.sync_all().at(path)?;
                let link = |name: &Path| nameless::link(file, name);
                Some(temporary_names().make_in(folder_of(&self.target), link).at(path)?.into_temp_path())
            }
            Place::Named(name) => file.sync_all().map(|()| Some(name)).at(path)?,
        };
        Ok(Sealed { name, path: self.path, target: self.target })
    }

    pub fn commit(self) -> Result<()> {
        self.seal()?.commit()
    }
}

/// A complete file under a temporary name, which goes if this is dropped.
pub struct Sealed {
    name: Option<TempPath>,
    path: PathBuf,
    target: PathBuf,
}

impl Sealed {
    pub fn commit(self) -> Result<()> {
        let (Some(name), folder) = (self.name, folder_of(&self.target)) else { return Ok(()) };
        name.persist(&self.target).map_err(|failure| failure.error).at(&self.path)?;
        File::open(folder).and_then(|folder| folder.sync_all()).at(folder)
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

/// A file with no name until it is complete leaves nothing behind, even after SIGKILL.
#[cfg(target_os = "linux")]
mod nameless {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?;
        Path::new("/proc/self/fd").exists().then(|| file.into())
    }

    pub fn link(file: &File, name: &Path) -> std::io::Result<()> {
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::fs::File;
    use std::path::Path;

    pub fn create(_folder: &Path) -> Option<File> {
        None
    }

    pub fn link(_file: &File, _name: &Path) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
