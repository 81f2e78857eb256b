//! Random chains come back from every format as they went in.

use crate::*;
use ctmc::prism::{self, Constants};
use fastrand::Rng;

const ANNOTATED: [&str; 5] = ["tra", "tra.gz", "drn", "drn.gz", "umb"];
const BARE: [&str; 8] = ["mtx", "mtx.gz", "npz", "csv", "csv.gz", "tsv", "aut", "aut.gz"];

/// A model with deadlocks, self-loops, rates of any size, and at times several initial states.
pub fn random_chain(rng: &mut Rng, context: &Context) -> Store {
    let top = rng.i32(0..12);
    let start = if rng.bool() { format!("x={} & up", rng.i32(-3..=top)) } else { format!("x>{}", top - 2) };
    let mut text =
        format!("ctmc module m x : [-3..{top}]; up : bool;\n[] false -> 1 : true;\n[a] false -> 1 : true;\n");
    for _ in 0..rng.usize(0..50) {
        let rate = (0.1 + rng.f64()) * 10f64.powi(if rng.bool() { 0 } else { rng.i32(-100..100) });
        let (action, from, to) = (rng.choice(["", "a"]).unwrap(), rng.i32(-3..=top), rng.i32(-3..=top));
        text += &format!("[{action}] x={from} & up={} -> {rate:e} : (x'={to}) & (up'={});\n", rng.bool(), rng.bool());
    }
    text += &format!("endmodule init {start} endinit label \"Low_1\" = x<{}; label \"on\" = up;\n", rng.i32(-3..5));
    text += "rewards \"cost\" up : x/3; [a] true : 0.7; endrewards\n";
    if rng.bool() {
        text += "rewards \"Other\" [] x>0 : x; endrewards";
    }
    ctmc::generate::store(context, &prism::compile(context, "m.sm", &text, &Constants::new()).unwrap()).unwrap()
}

fn assert_close(found: impl IntoIterator<Item = f64>, expected: impl IntoIterator<Item = f64>) {
    let (found, expected) = (Vec::from_iter(found), Vec::from_iter(expected));
    assert_eq!(found.len(), expected.len());
    // A division and a product, and for rewards a sum over the row.
    found
        .iter()
        .zip(&expected)
        .for_each(|(a, b)| approx::assert_relative_eq!(a, b, epsilon = 0.0, max_relative = 1e-14));
}

#[test]
fn formats_with_room_keep_everything() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..25 {
        let store = random_chain(&mut rng, &Context::default());
        for extension in ANNOTATED {
            let (folder, name) = (Folder::new(), format!("c.{extension}"));
            formats::write(&folder.context, &store, &folder.path(&name)).unwrap();
            let back = folder.open(&name).unwrap();
            if extension == "umb" {
                assert!(rates(&back).keys().eq(rates(&store).keys()));
                assert_close(rates(&back).into_values(), rates(&store).into_values());
            } else {
                assert_eq!(rates(&back), rates(&store), "{extension}");
            }
            assert_eq!(initial(&back), initial(&store));
            for name in ["x", "up"].into_iter().filter(|_| !extension.starts_with("drn")) {
                assert_eq!(variable(&back, name), variable(&store, name));
            }
            // DRN declares no labels, so one that holds nowhere leaves no trace.
            for name in ["Low_1", "on"].into_iter().filter(|name| label(&store, name).contains(&1.0)) {
                assert_eq!(label(&back, name), label(&store, name));
            }
            assert_eq!(reward_names(&back), reward_names(&store));
            for name in store.vocabulary.rewards.iter().map(|reward| &reward.name) {
                assert_eq!(reward(&back, name)[0], reward(&store, name)[0]);
                assert_close(reward(&back, name)[1].clone(), reward(&store, name)[1].clone());
            }
        }
    }
}

#[test]
fn bare_formats_keep_every_bit_of_the_rates() {
    let (mut rng, folder) = (Rng::with_seed(2), Folder::new());
    for _ in 0..25 {
        let store = random_chain(&mut rng, &folder.context);
        for extension in BARE {
            let (name, is_generator) = (format!("c.{extension}"), extension.starts_with("mtx") || extension == "npz");
            formats::write(&folder.context, &store, &folder.path(&name)).unwrap();
            let (back, mut expected) = (folder.open(&name).unwrap(), rates(&store));
            expected.retain(|(from, to), _| from != to || !is_generator);
            assert_eq!((back.matrix.states(), rates(&back)), (store.matrix.states(), expected), "{extension}");
            let kept = if extension.starts_with("aut") { 1 } else { initial(&store).len() };
            assert_eq!(initial(&back), initial(&store)[..kept], "{extension}");
        }
    }
}

#[test]
fn an_initial_distribution_comes_back() {
    let folder = Folder::new();
    let mut store = folder.read("in.csv", "from,to,rate\n0,1,2\n1,2,3\n2,0,4\n").unwrap();
    store.initial = Initial::Distribution(vec![(1, 0.25), (2, 0.75)]);
    for extension in ANNOTATED.into_iter().chain(["mtx", "npz", "csv"]) {
        let name = format!("c.{extension}");
        formats::write(&folder.context, &store, &folder.path(&name)).unwrap();
        let back = folder.open(&name).unwrap();
        let Initial::Distribution(chances) = &back.initial else { panic!("{extension} gives a set of states") };
        assert_eq!(*chances, [(1, 0.25), (2, 0.75)], "{extension}");
        assert!(back.vocabulary.rewards.is_empty(), "{extension}");
    }
    // Someone chooses another start.
    folder.put("c.lab", "0=\"init\"\n0: 0\n");
    assert_eq!(initial(&folder.open("c.tra").unwrap()), [0]);
    assert!(folder.take_notices().contains("does not match"));
}

#[test]
fn a_named_chain_keeps_its_start_in_a_list_of_edges() {
    let folder = Folder::new();
    let store = folder.read("in.csv", "from,to,rate,ctmc_initial_count\na,c,2,0\nb,a,3,\nc,b,4,1\n").unwrap();
    formats::write(&folder.context, &store, &folder.path("out.csv")).unwrap();
    let back = folder.open("out.csv").unwrap();
    assert_eq!(back.states.name(initial(&back)[0]).unwrap().as_deref(), Some("c"));
    // These states take numerical order.
    assert_eq!(initial(&folder.read("in.csv", "from,to,rate,ctmc_initial_count\n30,10,2,1\n10,20,1,\n").unwrap()), [2]);
}

#[test]
fn names_that_a_format_cannot_spell_stay_apart() {
    let text = r#"ctmc module m x : bool; [] true -> (x'=!x); endmodule
        rewards "a b" true : 1; endrewards rewards "a/b" true : 2; endrewards rewards "a_b" true : 3; endrewards
        rewards true : 4; endrewards rewards "reward4" true : 5; endrewards"#;
    let context = Context::default();
    let store =
        ctmc::generate::store(&context, &prism::compile(&context, "m.sm", text, &Constants::new()).unwrap()).unwrap();
    for extension in ANNOTATED {
        let (folder, name) = (Folder::new(), format!("c.{extension}"));
        formats::write(&folder.context, &store, &folder.path(&name)).unwrap();
        let back = folder.open(&name).unwrap();
        let earned: Vec<_> = reward_names(&back).into_iter().map(|name| reward(&back, name)[0][0]).collect();
        assert_eq!(earned, [1.0, 2.0, 3.0, 4.0, 5.0], "{extension}");
        assert_eq!([reward(&back, "a_b")[0][0], reward(&back, "reward4")[0][0]], [3.0, 5.0]);
    }
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_come_back() {
    let folder = Folder::new();
    let names = ["=1+1", "-2", "@home", "007", "1/2", "TRUE", "'=x", "it's", "a,\"b\"\nc", "修理中", "2 up"];
    let quoted = names.map(|name| format!("\"{}\"", formats::spreadsheet_text(name).replace('"', "\"\"")));
    let rows: String =
        (0..names.len()).map(|it| format!("{},{},2\n", quoted[it], quoted[(it + 1) % names.len()])).collect();
    let store = folder.read("in.csv", format!("from,to,rate\n{rows}")).unwrap();
    store.save(&folder.context, &folder.path("store")).unwrap();
    let store = Store::open(&folder.context, &folder.path("store")).unwrap();
    formats::write(&folder.context, &store, &folder.path("out.csv")).unwrap();
    let mut written = csv::Reader::from_path(folder.path("out.csv")).unwrap();
    let sources: Vec<_> = written.records().map(|row| row.unwrap()[0].to_owned()).collect();
    assert_eq!(sources[..8], ["'=1+1", "'-2", "'@home", "'007", "'1/2", "'TRUE", "''=x", "it's"]);
    let back = folder.open("out.csv").unwrap();
    for (state, name) in (0..).zip(names) {
        assert_eq!(back.states.name(state).unwrap().as_deref(), Some(name));
        assert_eq!(back.states.named(name).unwrap(), Some(state));
    }
}

#[test]
fn a_failed_export_leaves_every_file_as_it_was() {
    let folder = Folder::new();
    let store = random_chain(&mut Rng::with_seed(3), &folder.context);
    let cancelled = Context::default();
    cancelled.cancelled.store(true, std::sync::atomic::Ordering::Relaxed);
    for extension in ANNOTATED.into_iter().chain(BARE) {
        let path = folder.put(&format!("old.{extension}"), "precious");
        assert!(formats::write(&cancelled, &store, &path).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), b"precious");
        std::fs::remove_file(path).unwrap();
    }
    // The last of several files cannot be written.
    let labels = folder.put("c.lab", "precious");
    std::fs::create_dir(folder.path("c.tra")).unwrap();
    assert!(formats::write(&folder.context, &store, &folder.path("c.tra")).is_err());
    assert_eq!(std::fs::read(labels).unwrap(), b"precious");
    assert_eq!(std::fs::read_dir(folder.place.path()).unwrap().count(), 2);
}

#[test]
fn an_export_does_not_adopt_another_chain_s_files() {
    let folder = Folder::new();
    let store = folder.read("in.csv", "from,to,rate\na,b,1\n").unwrap();
    folder.put("c.srew", "2 1\n0 5\n");
    let error = formats::write(&folder.context, &store, &folder.path("c.tra")).unwrap_err();
    assert!(error.to_string().contains("c.srew"), "{error}");
}

#[test]
fn a_chain_with_very_many_variables_comes_back() {
    const VARIABLES: usize = 17_000;
    // Runs of bits and of bytes of any length, with wider numbers between them.
    let mut rng = Rng::with_seed(5);
    let start: Vec<i32> = (0..VARIABLES)
        .map(|_| match rng.usize(..60) {
            0 => rng.i32(-300..300),
            1 => rng.i32(2..256),
            _ => rng.i32(0..2),
        })
        .collect();
    let declare = |(k, value): (usize, &i32)| format!("x{k} : [{}..{}] init {value};", value - 1, value + 1);
    let declared: String = start.iter().enumerate().map(declare).collect();
    let (first, last) = (start[0], start[VARIABLES - 1]);
    let text = format!(
        "ctmc module m {declared} [] x0={first} -> 2 : (x0'=x0-1) & (x{0}'={last}+1); endmodule",
        VARIABLES - 1
    );
    let mut moved = start.clone();
    (moved[0], moved[VARIABLES - 1]) = (first - 1, last + 1);
    let context = Context::default();
    let model = prism::compile(&context, "m.sm", text, &Constants::new()).unwrap();
    let store = ctmc::generate::store(&context, &model).unwrap();
    for name in ["c.tra", "c.umb"] {
        let folder = Folder::new();
        formats::write(&folder.context, &store, &folder.path(name)).unwrap();
        let back = folder.open(name).unwrap();
        assert_eq!((rates(&back), initial(&back)), (Rates::from([((1, 0), 2.0)]), vec![1]));
        // The variable `state` comes first.
        for field in 0..VARIABLES {
            assert_eq!(values(&back, &Expr::Field(field + 1)), [moved[field], start[field]].map(f64::from), "{name}");
        }
    }
}

#[test]
fn many_labels_are_refused_only_for_many_states() {
    let folder = Folder::new();
    folder.put("c.lab", (0..20_000).map(|k| format!("{k}=\"l{k}\" ")).collect::<String>() + "\n1: 19999\n");
    assert_eq!(label(&folder.read("c.tra", "2 1\n0 1 1\n").unwrap(), "l19999"), [0.0, 1.0]);
    let refusal = folder.read("c.tra", "2000000 1\n0 1 1\n").err().unwrap().to_string();
    assert!(refusal.contains("at most 16384 variables"), "{refusal}");
}
