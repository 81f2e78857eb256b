//! Runs the binary in a folder of its own.

use crate::assert_close;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

/// The repair example, up for three quarters of the time.
const REPAIR: &str = "example:repair -c lambda=1,mu=3";

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn files(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ctmc"));
        command.args(words.split(' ')).current_dir(self.0.path());
        command
    }

    /// Standard output and standard error.
    #[track_caller]
    fn run(&self, words: &str, status: i32) -> [String; 2] {
        let output = self.command(words).output().unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{words}: {texts:?}");
        texts
    }

    #[track_caller]
    fn json_lines(&self, words: &str, status: i32) -> Vec<Value> {
        let [output, _] = self.run(&format!("{words} --json"), status);
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        let [object] = self.json_lines(words, 0).try_into().unwrap();
        object
    }
}

#[track_caller]
fn assert_results(output: &Value, expected: &[(&str, f64)]) {
    let results = output["results"].as_array().unwrap();
    assert_eq!(results.len(), expected.len(), "{output}");
    for (result, &(name, truth)) in results.iter().zip(expected) {
        let [lower, value, upper] = ["lower", "value", "upper"].map(|key| result[key].as_f64().unwrap());
        assert_eq!(result["name"], name);
        assert_close(value, truth);
        assert!(lower <= truth * (1.0 + 1e-14) && truth * (1.0 - 1e-14) <= upper, "{result} misses {truth}");
    }
}

fn down_at(time: f64) -> f64 {
    0.25 * (1.0 - (-4.0 * time).exp())
}

#[test]
fn steady_state_has_the_documented_json() {
    let output = Folder::new().json(&format!("solve --steady-state {REPAIR}"));
    assert_eq!([&output["states"], &output["transitions"]], [2, 2]);
    assert_results(&output, &[("up", 0.75), ("down", 0.25), ("repairs", 0.75)]);
    assert!(output["results"][0].get("time").is_none() && output["stats"]["method"].is_string());
    for figure in ["passes", "generate_seconds", "solve_seconds", "store_bytes"] {
        assert!(output["stats"][figure].is_number());
    }
}

#[test]
fn every_method_is_accepted() {
    for (method, _) in ctmc::Method::NAMES {
        let output = Folder::new().json(&format!("solve example:ring --method {method} -m state=1"));
        assert_results(&output, &[("state=1", 12.0 / 25.0)]);
    }
}

#[test]
fn measures_may_be_expressions_and_built_in_names() {
    let output = Folder::new().json(&format!("solve {REPAIR} -m time -m init -m deadlock -m working?2:6 -m !working"));
    assert_results(
        &output,
        &[("time", 1.0), ("init", 0.75), ("deadlock", 0.0), ("working?2:6", 3.0), ("!working", 0.25)],
    );
}

#[test]
fn a_chain_without_measures_shows_means_and_likeliest_states() {
    let [table, _] = Folder::new().run("solve example:ring", 0);
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let value = |name| rows.iter().find(|row| row.first() == Some(&name)).unwrap()[1].parse().unwrap();
    assert_close(value("state"), 48.0 / 25.0);
    assert_close(value("(state=1)"), 12.0 / 25.0);
}

#[test]
fn a_probability_near_one_shows_the_digits_of_its_complement() {
    let [table, _] = Folder::new().run("solve example:repair -c lambda=3e-9,mu=7 -m up", 0);
    assert!(table.contains("0.99999999957143") || table.contains("0.9999999995714"), "{table}");
}

#[test]
fn transient_takes_lists_and_ranges() {
    let output = Folder::new().json(&format!("transient {REPAIR} -m down -t 2,0:0.1:0.3"));
    let times = [2.0, 0.0, 0.1, 0.2, 0.3];
    assert_results(&output, &times.map(|time| ("down", down_at(time))));
    assert!(output["results"].as_array().unwrap().iter().map(|result| result["time"].as_f64().unwrap()).eq(times));

    let output = Folder::new().json(&format!("transient {REPAIR} -m down -t 2 --cumulative"));
    assert_results(&output, &[("down", 0.5 - down_at(2.0) / 4.0)]);
}

#[test]
fn passage_gives_a_curve_the_mean_and_quantiles() {
    let output = Folder::new().json(&format!("transient {REPAIR} --until down -t 1 --quantiles 0.5"));
    let reached = 1.0 - f64::exp(-1.0);
    assert_results(&output, &[("down", reached), ("eventually", 1.0), ("mean", 1.0), ("quantile 0.5", 2f64.ln())]);
}

#[test]
fn absorption_lists_the_likeliest_class_first() {
    let folder = Folder::new();
    folder.write("race.csv", "from,to,rate\nrun,lose,1\nrun,win,3\n");
    let output = folder.json("solve --absorption race.csv -m run");
    let expected = [("time to absorption", 0.25), ("time in run", 0.25), ("ends in win", 0.75), ("ends in lose", 0.25)];
    assert_results(&output, &expected);
}

#[test]
fn check_writes_truths_infinity_and_traces() {
    let output = Folder::new().json(&format!("check {REPAIR} -p S>0.5[working] -p R=?[C] -p A[G(working)]"));
    assert_eq!(output["results"][0], json!({"name": "S>0.5[working]", "value": true}));
    assert_eq!(output["results"][1]["value"], "inf");
    assert_eq!(output["results"][2]["trace"], json!(["(working=true)", "(working=false)"]));
}

#[test]
fn several_initial_states_give_a_range_or_their_mean() {
    let folder = Folder::new();
    folder.write("m.sm", "ctmc module m x:[0..3]; [] x>0 -> 1:(x'=x-1); endmodule init x>0 endinit");
    let range = &folder.json("check m.sm -p R{\"time\"}=?[F(x=0)]")["results"][0]["value"];
    assert_close(range[0].as_f64().unwrap(), 1.0);
    assert_close(range[1].as_f64().unwrap(), 3.0);
    assert_results(&folder.json("transient m.sm -t 0"), &[("x", 2.0)]);
    assert!(folder.run("transient m.sm -t 0", 0)[1].contains("3 initial states"));
}

#[test]
fn an_experiment_runs_every_combination_in_order() {
    let folder = Folder::new();
    folder.write("p.props", "const double T; \"fails\": P=? [ F<=T \"down\" ];");
    let lines = folder.json_lines("check example:repair p.props -c lambda=1:4,T=0.1:0.1:0.3", 0);
    assert_eq!(lines.len(), 12);
    for (index, line) in lines.iter().enumerate() {
        let (lambda, time) = (1 + index / 3, [0.1, 0.2, 0.3][index % 3]);
        assert_eq!(line["constants"], json!({"lambda": lambda, "T": time}));
        assert_results(line, &[("fails", -(-(lambda as f64) * time).exp_m1())]);
    }
    let [csv, _] = folder.run("transient example:repair -c mu=1:2 -t 0 -m down --csv", 0);
    assert_eq!(csv, "mu,time,measure,value,lower,upper\n1,0,down,0,0,0\n2,0,down,0,0,0\n");
}

#[test]
fn one_bad_combination_does_not_cost_the_others() {
    let folder = Folder::new();
    folder.write("m.sm", "ctmc const int N; module m x:bool; [] true -> (N=2 ? -1 : 1):(x'=!x); endmodule");
    assert_eq!(folder.json_lines("solve m.sm -c N=1:3", 1).len(), 2);
    assert!(folder.run("solve m.sm -c N=1:3", 1)[1].contains("with N=2"));
}

#[test]
fn distributions_are_written_as_csv_and_npy() {
    let folder = Folder::new();
    folder.run(&format!("transient {REPAIR} -t 0,0.5 -o p.csv"), 0);
    folder.run(&format!("transient {REPAIR} -t 0,0.5 -o p.npy"), 0);
    let csv = String::from_utf8(folder.bytes("p.csv")).unwrap();
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(
        [&rows[0][..], &rows[1][..2], &rows[2][..2]],
        [&["working", "t=0", "t=0.5"][..], &["false", "0"], &["true", "1"]]
    );
    assert!((rows[1][2].parse::<f64>().unwrap() - down_at(0.5)).abs() < 1e-6);

    let npy = folder.bytes("p.npy");
    let (header, values) = npy.split_at(npy.len() - 32);
    assert!(String::from_utf8_lossy(header).replace(' ', "").contains("'shape':(2,2"));
    let values = values.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes));
    assert!(values.eq(rows[1..].iter().flat_map(|row| &row[1..]).map(|cell| cell.parse::<f64>().unwrap())));
}

#[test]
fn a_store_and_an_export_answer_as_the_model_does() {
    let folder = Folder::new();
    assert_eq!(folder.json(&format!("generate {REPAIR} -o chain"))["states"], 2);
    assert_eq!(folder.json("info chain --verify")["verified"], true);
    assert_results(&folder.json("solve chain -m repairs"), &[("repairs", 0.75)]);
    folder.run("export chain -o chain.mtx", 0);
    folder.write("cost.txt", "8\n0\n");
    assert_results(&folder.json("solve chain.mtx --reward cost.txt"), &[("cost", 2.0)]);
    assert_results(&folder.json("transient chain.mtx --initial 1 -t 0 --label down=cost.txt"), &[("down", 1.0)]);
}

#[test]
fn info_counts_what_no_disk_could_hold() {
    let output = Folder::new().json("info example:line -c B=999");
    assert_eq!(output["states"], 16_000_000_000_u64);
    assert!(output.get("closed_classes").is_none());
    let output = Folder::new().json("info example:epidemic -c N=5");
    assert_eq!([&output["closed_classes"], &output["labels"]], [&json!(5), &json!(["over"])]);
}

#[test]
fn failures_have_their_status_and_name_their_cause() {
    let folder = Folder::new();
    folder.write("open.sm", "ctmc const int N; module m x:[0..N]; endmodule");
    for (words, status, cause) in [
        ("solve absent.sm", 1, "absent.sm"),
        ("solve example:absent", 1, "repair"),
        ("solve open.sm", 1, "-c N="),
        ("solve open.sm -c N=1,M=2", 1, "`M`"),
        ("solve example:ring -c N=1", 1, "`N`"),
        ("solve example:queue -m typo", 1, "typo"),
        ("solve example:queue -o absent/p.csv", 1, "absent/p.csv"),
        ("solve example:queue -o p.txt", 2, ".npy"),
        ("solve example:queue -c lines=2:3 -o p.csv", 2, "range"),
        ("solve example:queue -c lines=3:2", 2, "never reaches"),
        ("solve example:queue -c lines=1:1e12", 2, "more than"),
        ("solve example:queue -c lines", 2, "N=3"),
        ("solve example:queue --memory 12X", 2, "512M"),
        ("solve example:queue --precision 0", 2, "between 0 and 1"),
        ("solve example:queue --initial 3", 2, "only a matrix"),
        ("transient example:queue -t -1", 2, "negative"),
        ("transient example:queue --until full --quantiles 50", 2, "between 0 and 1"),
        ("generate open.sm -c N=1 -o ./open.sm", 2, "overwritten"),
        ("solve example:line -c B=30 --time-limit 0", 3, "time limit"),
    ] {
        let [output, errors] = folder.run(words, status);
        assert!(output.is_empty() && errors.contains(cause), "{words}: {output}{errors}");
    }
    assert_eq!(folder.files(), 1);
}

#[test]
fn an_unproved_run_prints_its_bounds_and_keeps_the_old_output() {
    let folder = Folder::new();
    folder.write("p.csv", "old");
    let lines = folder.json_lines("solve example:repair -c lambda=1,mu=2 -m up --precision 1e-30 -o p.csv", 3);
    assert_results(&lines[0], &[("up", 2.0 / 3.0)]);
    assert!(lines[0]["unproved"].is_string());
    assert_eq!((folder.bytes("p.csv"), folder.files()), (b"old".into(), 1));
}

#[test]
fn a_signal_cancels_and_leaves_no_file() {
    use rustix::process::{Pid, Signal, kill_process};
    for signal in [Signal::INT, Signal::TERM] {
        let folder = Folder::new();
        folder.write("page.html", "old");
        let mut command = folder.command("solve example:line -c B=1:200 --json --report page.html");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!((folder.bytes("page.html"), folder.files()), (b"old".into(), 1));
    }
}

#[test]
fn every_example_solves_and_every_shell_has_completions() {
    let folder = Folder::new();
    for example in ctmc::EXAMPLES {
        assert_ne!(folder.json(&format!("solve example:{}", example.name))["results"], json!([]));
        assert_eq!(folder.run(&format!("examples {}", example.name), 0)[0], example.text);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(folder.run(&format!("completions {shell}"), 0)[0].contains("steady-state"));
    }
}

#[test]
fn a_table_holds_a_very_long_name() {
    let [table, _] = Folder::new().run(&format!("check {REPAIR} -p {}1", "1+".repeat(40_000)), 0);
    assert!(table.ends_with("+1  40001\n"));
}

#[test]
fn an_export_may_have_more_files_than_can_be_open() {
    let rewards: String = (0..300).map(|k| format!("rewards \"r{k}\" x : {k}; endrewards ")).collect();
    let folder = Folder::new();
    folder.write("m.sm", &format!("ctmc module m x : bool; [] true -> (x'=!x); endmodule {rewards}"));
    let script = format!("ulimit -n 200 && '{}' export m.sm -o m.tra", env!("CARGO_BIN_EXE_ctmc"));
    assert!(Command::new("sh").args(["-c", &script]).current_dir(folder.0.path()).output().unwrap().status.success());
    assert_results(&folder.json("solve m.tra -m r299"), &[("r299", 149.5)]);
}

#[test]
fn thousands_of_variables_have_their_means_in_a_table_of_fit_size() {
    let variables: String = (0..3000).map(|k| format!("x{k} : [-1..300] init {};", k % 301)).collect();
    let folder = Folder::new();
    folder.write("wide.sm", &format!("ctmc module m {variables} [] x7=7 -> 2 : (x7'=-1) & (x2999'=0); endmodule"));
    let results = folder.json("transient wide.sm -t 1")["results"].clone();
    let stays = f64::exp(-2.0);
    for (variable, mean) in [(7, 8.0 * stays - 1.0), (300, 300.0), (2999, 290.0 * stays)] {
        assert!((results[variable]["value"].as_f64().unwrap() - mean).abs() < 1e-5 * mean, "x{variable}");
    }
    // The name of the last state is 30 kB long.
    let [output, _] = folder.run("solve --absorption wide.sm", 0);
    assert!(output.contains("x2999=0)") && output.len() < 1 << 20);
}
