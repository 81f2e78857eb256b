//! Files that appear under their name only when complete.

use crate::error::{AtPath, Result};
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Lets `fill` write a new file, which then replaces whatever is at `path` in one step.
/// A failure or a crash before that leaves `path` as it was. A pipe or device is written in place.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let existing = std::fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fill(&mut File::options().write(true).open(path).at(path)?);
    }
    // Through a symbolic link, replace the file and not the link.
    let target = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path)).at(path)?;
    let folder = target.parent().unwrap_or(&target);
    let finish = |file: &mut File| {
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions()).at(path)?;
        }
        fill(file)?;
        file.sync_all().at(path)
    };
    let mut names = tempfile::Builder::new();
    names.prefix(".ctmc-").permissions(Permissions::from_mode(0o666));
    let named = match nameless::create(folder) {
        Some(mut file) => {
            finish(&mut file)?;
            names.make_in(folder, |name| nameless::link(&file, name)).at(path)?.into_temp_path()
        }
        None => {
            let mut file = names.tempfile_in(folder).map_err(|error| error.kind().into()).at(path)?;
            finish(file.as_file_mut())?;
            file.into_temp_path()
        }
    };
    named.persist(&target).map_err(|failure| failure.error).at(path)?;
    File::open(folder).and_then(|folder| folder.sync_all()).at(folder)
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
