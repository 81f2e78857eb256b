//! The program under `mpirun`.

use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

const CTMC: &str = env!("CARGO_BIN_EXE_ctmc");
const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/grid.sm");
/// `timeout` turns a hang into a failure.
const MPIRUN: [&str; 7] = ["timeout", "150", "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"];

fn launch(ranks: usize, arguments: &[&str]) -> Output {
    let mut command = Command::new(MPIRUN[0]);
    command.args(&MPIRUN[1..]).args(["-n", &ranks.to_string(), CTMC]).args(arguments).output().unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Fails unless the output is one JSON object.
fn json(output: &Output) -> Value {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn assert_same_results(found: &Value, expected: &Value) {
    let bounds = |run: &Value| ["lower", "upper"].map(|end| run["results"][1][end].as_f64().unwrap());
    let ([low, high], [least, most]) = (bounds(found), bounds(expected));
    assert!(low <= most && least <= high, "{found} against {expected}");
}

#[test]
fn three_ranks_answer_once_and_write_one_file() {
    let folder = tempfile::tempdir().unwrap();
    let [split, whole, rows] = ["split", "whole", "rows.csv"].map(|name| format!("{}/{name}", folder.path().display()));
    json(&launch(3, &["generate", MODEL, "-c", "K=32", "-o", &split, "--json"]));
    let found = json(&launch(3, &["transient", "-t", "40", &split, "-o", &rows, "--json"]));
    let ranks = found["stats"]["ranks"].as_array().unwrap();
    assert!(ranks.len() == 3 && ranks.iter().all(|rank| rank["bytes_sent"].as_u64() > Some(100_000)), "{found}");
    assert_eq!(std::fs::read_to_string(rows).unwrap().lines().count(), 1 + 2 * 33 * 33 * 33);

    json(&Command::new(CTMC).args(["merge", &split, "-o", &whole, "--json"]).output().unwrap());
    let alone = Command::new(CTMC).args(["transient", "-t", "40", &whole, "--json"]).output().unwrap();
    assert_same_results(&found, &json(&alone));
}

#[test]
fn ranks_reduce_to_one_store() {
    let folder = tempfile::tempdir().unwrap();
    let small = format!("{}/small", folder.path().display());
    let reduced = json(&launch(3, &["reduce", MODEL, "-c", "K=32", "-o", &small, "--json"]));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1, "{reduced}");
    assert_eq!(json(&launch(2, &["compare", MODEL, &small, "-c", "K=32", "--json"]))["equivalent"], true);
}

#[test]
fn a_fault_on_one_rank_is_told_once() {
    let output = launch(3, &["solve", MODEL, "-c", "K=32", "-m", "1/(3*K-a-b-c)"]);
    let said = text(&output.stderr);
    assert_eq!((output.status.code(), said.matches("error: ").count()), (Some(1), 1), "{said}");
    assert!(said.contains("a=32, b=32, c=32") && output.stdout.is_empty(), "{said}");
}

#[test]
fn ranks_with_different_commands_are_refused() {
    for (other, words) in [(["-m", "b"], "has `measure: b` where rank 0 has `measure: a`"), (["--n", "o"], "'--n'")] {
        let second = [":", "-n", "1", CTMC, "solve", MODEL, "-c", "K=32"];
        let output = launch(1, &[&second[4..], &["-m", "a"], &second, &other].concat());
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(words) && output.stdout.is_empty(), "{said}");
    }
}

/// Two network namespaces joined by a cable, which are removed with this.
struct Network([String; 2]);

impl Network {
    fn new() -> Self {
        let network = Self([0, 1].map(|node| format!("ctmc-test-{}-{node}", std::process::id())));
        let ip = |words: String| assert!(Command::new("ip").args(words.split(' ')).status().unwrap().success());
        let [first, second] = &network.0;
        network.0.iter().for_each(|name| ip(format!("netns add {name}")));
        ip(format!("-n {first} link add cable type veth peer name cable netns {second}"));
        for (name, host) in network.0.iter().zip(1..) {
            ip(format!("-n {name} address add 10.77.0.{host}/24 dev cable"));
            ip(format!("-n {name} link set cable up"));
            ip(format!("-n {name} link set lo up"));
        }
        network
    }

    /// A rank in each namespace, with a folder of its own. `mpirun` reaches the second as it would another machine.
    fn job(&self, folder: &Path, arguments: &[&str]) -> Command {
        let agent = folder.join("agent");
        let script = format!("#!/bin/sh\nshift\nexec ip netns exec {} sh -c \"$*\"\n", self.0[1]);
        std::fs::write(&agent, script).unwrap();
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0[0]]).args(MPIRUN);
        command.args(["--mca", "plm_rsh_agent", &format!("sh {}", agent.display())]);
        command.args("--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include cable".split(' '));
        command.args("--mca oob_tcp_if_include cable --mca rtc ^hwloc --host 10.77.0.1,10.77.0.2 -n 2".split(' '));
        let rank = format!(
            "own={}/$OMPI_COMM_WORLD_RANK; mkdir -p $own; echo $$ > $own/pid; \
             exec \"$@\" --scratch $own --checkpoint $own/saved --checkpoint-interval 0.1",
            folder.display()
        );
        command.args(["sh", "-c", &rank, "rank", CTMC]).args(arguments).stdin(Stdio::null());
        command
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| drop(Command::new("ip").args(["netns", "delete", name]).status()));
    }
}

/// Whether a save of the iteration has its number. That is the smallest kind of record.
fn has_saved(folder: &Path) -> bool {
    let entries = folder.join("1/saved/rank-1-of-2").read_dir().into_iter().flatten().flatten();
    let records = entries.filter(|entry| entry.path().extension().is_some_and(|ending| ending == "state"));
    records.filter_map(|entry| entry.metadata().ok()).any(|record| record.len() < 20)
}

#[test]
#[ignore = "makes network namespaces, which takes root"]
fn over_tcp_a_killed_rank_ends_the_job_and_it_resumes() {
    let network = Network::new();
    kill_and_resume(&network, ["transient", "-t", "300"]);
    kill_and_resume(&network, ["solve", "--method", "gauss-seidel"]);
}

fn kill_and_resume(network: &Network, command: [&str; 3]) {
    let folder = tempfile::tempdir().unwrap();
    let arguments = [&command[..], &[MODEL, "-c", "K=44", "--threads", "1", "--json"]].concat();
    let mut job = network.job(folder.path(), &arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !has_saved(folder.path()) {
        if job.try_wait().unwrap().is_some() {
            let said: Vec<_> = BufReader::new(job.stderr.unwrap()).lines().collect();
            panic!("the job ended before it saved: {said:?}");
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let pid = std::fs::read_to_string(folder.path().join("1/pid")).unwrap().trim().parse().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), rustix::process::Signal::KILL).unwrap();
    let killed = job.wait_with_output().unwrap();
    assert_eq!((killed.status.code(), text(&killed.stdout)), (Some(137), String::new()), "{}", text(&killed.stderr));

    let resumed = network.job(folder.path(), &arguments).output().unwrap();
    let expected = json(&Command::new(CTMC).args(arguments).output().unwrap());
    assert_same_results(&json(&resumed), &expected);
    assert!(text(&resumed.stderr).contains("resuming from the checkpoint"), "{}", text(&resumed.stderr));
}
