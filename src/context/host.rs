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

/// Most of the memory that is free or reclaimable, within the limits of a container or batch job.
pub fn usable_memory() -> u64 {
    static BYTES: OnceLock<u64> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let free = [group_room(), address_room()].into_iter().flatten().fold(system.available_memory(), u64::min);
        // The system needs some for page tables, which grow with the rest, and for its cache.
        free - (free / 10).min((1 << 30) + free / 64)
    })
}

/// The number after `name` in a table of one name and one number to a line.
fn figure(table: &str, name: &str) -> Option<u64> {
    let mut lines = table.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next() == Some(name)).then(|| words.next()?.parse().ok())?)
}

/// The least that the process's control group and those above it leave below their limits.
/// Batch schedulers set one on a nested group, and containers on the root that they show.
fn group_room() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let room_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, unreclaimable) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max", ["anon", "shmem"]),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            _ => return None,
        };
        let room = |group: &Path| {
            let read = |file| std::fs::read_to_string(Path::new(root).join(group).join(file)).ok();
            let (limit, usage) = (read(limit)?.trim().parse::<u64>().ok()?, read("memory.stat").unwrap_or_default());
            Some(limit.saturating_sub(unreclaimable.iter().filter_map(|name| figure(&usage, name)).sum()))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    };
    groups.lines().filter_map(room_in).min()
}

/// What `ulimit -v` leaves, once each thread has its stack and the allocator's arena.
fn address_room() -> Option<u64> {
    const PER_THREAD: u64 = 72 << 20;
    let limit = rustix::process::getrlimit(rustix::process::Resource::As).current?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let left = limit.saturating_sub(1024 * figure(&status, "VmSize:").unwrap_or(0));
    Some(left - (left / 2).min(PER_THREAD * (cores() as u64 + 3)))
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
