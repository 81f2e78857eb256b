//! What the machine offers, asked once and only when needed.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// The machine's cores, whether or not this process may use them.
pub fn installed_cores() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1)
}

/// Which cores this process may use, as text that is the same for processes that share them.
pub fn allowed_cores() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap_or_default().into()
}

/// Nine tenths of the memory that is free or reclaimable, within any container's limit.
pub fn usable_memory() -> u64 {
    static BYTES: OnceLock<u64> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        system.available_memory().min(group_limit().unwrap_or(u64::MAX)) / 10 * 9
    })
}

/// The tightest memory limit on the process's control group and those above it.
/// Batch schedulers set it on a nested group, and containers on the root that they show.
fn group_limit() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read =
            |group: &Path| std::fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

/// The first of the usual temporary folders that is on a real disk and can be written.
pub fn scratch_folder() -> PathBuf {
    [std::env::temp_dir(), "/var/tmp".into()]
        .into_iter()
        .find(|folder| !is_in_memory(folder) && tempfile::tempfile_in(folder).is_ok())
        .unwrap_or_else(|| ".".into())
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    rustix::fs::statfs(folder).is_ok_and(|system| matches!(system.f_type as u32, TMPFS | RAMFS))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_folder: &Path) -> bool {
    false
}

/// Hands freed memory back to the system, so that it no longer counts as resident.
pub fn release_freed_memory() {
    // SAFETY: `malloc_trim` has no preconditions, and is thread-safe.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
