//! The command under signals, caps and limits.

use serde_json::Value;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use tempfile::TempDir;

const STEADY: [&str; 2] = ["solve", "--steady-state"];
const TRANSIENT: [&str; 2] = ["transient", "--time=1,40"];

/// A folder with the model in it.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        std::fs::write(bench.path("model.sm"), super::QUEUES).unwrap();
        std::fs::create_dir(bench.path("scratch")).unwrap();
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, verb: [&str; 2], size: u32, options: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ctmc"));
        command.current_dir(self.0.path()).args(verb).args(["model.sm", "--json", "--scratch=scratch"]);
        command.arg(format!("-cK={size}")).args(options).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

fn json(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && output.stdout.is_empty() && message.contains(cause), "{message}");
}

/// Bounds on one true value must overlap.
#[track_caller]
fn assert_agree(a: &Value, b: &Value) {
    let [a, b] = [a, b].map(|run| run["results"].as_array().unwrap());
    assert!(a.len() == b.len() && !a.is_empty());
    for (a, b) in a.iter().zip(b) {
        assert!(a["lower"].as_f64() <= b["upper"].as_f64() && b["lower"].as_f64() <= a["upper"].as_f64(), "{a} {b}");
    }
}

fn records(folder: &Path) -> Vec<PathBuf> {
    let files = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "state")).collect()
}

fn signal(child: &std::process::Child, signal: i32) {
    // SAFETY: the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

#[test]
fn a_killed_run_resumes_to_the_same_answer() {
    for (verb, stop) in
        [(STEADY, libc::SIGKILL), (TRANSIENT, libc::SIGKILL), (STEADY, libc::SIGTERM), (TRANSIENT, libc::SIGINT)]
    {
        let bench = Bench::new();
        let clean = json(bench.command(verb, 50, &[]).output().unwrap());
        let mut command = bench.command(verb, 50, &["--checkpoint=progress", "--checkpoint-interval=0"]);
        // The first record is the generator's, the second the solver's, and a third the proof's.
        for wanted in 1..=if verb == STEADY { 3 } else { 2 } {
            let mut child = command.spawn().unwrap();
            let has_saved = || records(&bench.path("progress")).len() >= wanted;
            while child.try_wait().unwrap().is_none() {
                if has_saved() {
                    signal(&child, stop);
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(has_saved(), "{verb:?} ended with fewer than {wanted} records");
            let status = child.wait().unwrap();
            assert!(status.signal() == Some(stop) || status.success());
        }
        let resumed = bench.command(verb, 50, &["--checkpoint=progress"]).output().unwrap();
        assert!(String::from_utf8_lossy(&resumed.stderr).contains("resuming"));
        assert_agree(&json(resumed), &clean);
        assert_eq!(std::fs::read_dir(bench.path("scratch")).unwrap().count(), 0);
    }
}

#[test]
fn a_checkpoint_of_other_work_or_with_damage_is_refused() {
    let bench = Bench::new();
    let run = |verb, size| bench.command(verb, size, &["--checkpoint=progress"]).output().unwrap();
    assert_agree(&json(run(STEADY, 3)), &json(run(STEADY, 3)));
    assert_fails(run(STEADY, 4), "another chain or query");
    assert_fails(run(TRANSIENT, 3), "another chain or query");
    for record in records(&bench.path("progress")) {
        let mut bytes = std::fs::read(&record).unwrap();
        bytes[10] ^= 1;
        std::fs::write(record, bytes).unwrap();
    }
    assert_fails(run(STEADY, 3), ".state: the checkpoint is damaged");
    std::fs::write(bench.path("model.sm"), super::QUEUES.replace("2+", "3+")).unwrap();
    assert_fails(run(STEADY, 3), "another chain or query");
}

/// Sets a limit for the command alone.
fn limit(command: &mut Command, resource: rustix::process::Resource, bytes: u64) {
    let set = move || {
        // SAFETY: `signal` may be called between fork and exec.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(rustix::process::setrlimit(
            resource,
            rustix::process::Rlimit { current: Some(bytes), maximum: Some(bytes) },
        )?)
    };
    // SAFETY: `set` makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(set) };
}

#[test]
fn a_failed_write_keeps_the_old_store() {
    let bench = Bench::new();
    json(bench.command(["generate", "-oqueues.ctmc"], 2, &[]).output().unwrap());
    let old = std::fs::read(bench.path("queues.ctmc")).unwrap();
    let mut command = bench.command(["generate", "-oqueues.ctmc"], 30, &[]);
    limit(&mut command, rustix::process::Resource::Fsize, 10_000);
    assert_fails(command.output().unwrap(), "queues.ctmc");
    assert_eq!(std::fs::read(bench.path("queues.ctmc")).unwrap(), old);
    assert_eq!(std::fs::read_dir(bench.0.path()).unwrap().count(), 3);
}

/// Makes the system refuse io_uring to the command, as containers do.
#[cfg(target_os = "linux")]
fn forbid_rings(command: &mut Command) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: these are the arguments that prctl(2) gives, and the program outlives the call.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const program) != 0
        };
        if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `install` makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(install) };
}

#[cfg(target_os = "linux")]
#[test]
fn ordinary_users_stream_one_store_at_once_without_rings_or_locked_memory() {
    use std::os::unix::fs::PermissionsExt;
    const NOBODY: u32 = 65534;
    let bench = Bench::new();
    json(bench.command(["generate", "-oqueues.ctmc"], 45, &[]).output().unwrap());
    // Another user may not see the build folder. A copy made here could still be open when it is run.
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_ctmc")).arg(bench.path("ctmc")).status().unwrap().success());
    for (name, mode) in [("", 0o755), ("ctmc", 0o755), ("scratch", 0o777), ("queues.ctmc", 0o444)] {
        std::fs::set_permissions(bench.path(name), std::fs::Permissions::from_mode(mode)).unwrap();
    }
    let children = [false, true].map(|without_rings| {
        let mut command = Command::new(bench.path("ctmc"));
        command.current_dir(bench.0.path()).args(STEADY).args(["queues.ctmc", "--json", "--scratch=scratch"]);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        limit(&mut command, rustix::process::Resource::Memlock, 0);
        if without_rings {
            forbid_rings(&mut command);
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });
    let expected = json(bench.command(STEADY, 45, &[]).output().unwrap());
    children.into_iter().for_each(|child| assert_agree(&json(child.wait_with_output().unwrap()), &expected));
}

#[test]
fn more_vectors_than_memory_and_disk_hold_are_refused_with_the_amount() {
    let context = ctmc::context::Context::default();
    let engine = ctmc::engine::Engine::new(&context, super::queues(&context, 9).matrix).unwrap();
    engine.require_room(3).unwrap();
    let refusal = engine.require_room(1 << 40).unwrap_err().to_string();
    assert!(refusal.contains("needs 82") && refusal.contains("T of disk"), "{refusal}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_cap_below_one_vector_holds_and_changes_no_answer() {
    // A million states, or 8 MiB a vector, that mix in a few steps.
    let lamp =
        |k| format!("module m{k} x{k} : bool; [] !x{k} -> 1 : (x{k}'=true); [] x{k} -> K : (x{k}'=false); endmodule\n");
    let lamps: String = (0..20).map(lamp).collect();
    let bench = Bench::new();
    std::fs::write(bench.path("model.sm"), format!("ctmc const K; {lamps} label \"ends\" = x0 & x19;")).unwrap();
    for verb in [STEADY, ["transient", "--time=0.5"]] {
        let mut command = bench.command(verb, 2, &["--memory=20M", "--precision=1e-4"]);
        let mut child = command.spawn().unwrap();
        let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0);
        while child.try_wait().unwrap().is_none() {
            let text = std::fs::read_to_string(&status).unwrap_or_default();
            let kilobytes = text.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
            peak = kilobytes.unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_agree(&json(child.wait_with_output().unwrap()), &json(bench.command(verb, 2, &[]).output().unwrap()));
        assert!((1..=20 << 10).contains(&peak), "{verb:?} took {peak} kB");
    }
    assert_fails(bench.command(STEADY, 2, &["--memory=8M"]).output().unwrap(), "needs at least");
}
