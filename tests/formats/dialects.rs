//! One small chain, written in every way that tools and people write it.

use crate::*;
use ctmc::formats::{InitialChoice, StateValues};

fn expected() -> Rates {
    Rates::from([((0, 1), 0.5), ((1, 0), 2.0), ((1, 2), 0.25), ((2, 0), 3.0)])
}

const BANNER: &str = "%%MatrixMarket matrix coordinate real general\n";

pub const TEXTS: &[(&str, &str)] = &[
    ("tra", "# Transitions (CTMC)\n3 4\n0 1 0.5 go\n1 2 0.25\n1 0 2\n2 0 3 back\n"),
    ("tra", "3 4\n0 0.5:1\n1 2:0:a 0.25:2\n2 3:0\n"),
    ("tra", "Rates of the pump\n\n3 5\n0;1;0,5\n1\t0\t1,5\n1 0 1/2\n1 2 2.5e-1\n2 0 3"),
    ("tra", "STATES 3\nTRANSITIONS 4\n1 2 0.5\n2 1 2\n2 3 0.25\n3 1 3\n"),
    ("tra", "CTMC\n0 1 0.5\n1 0 2\n1 2 0.25\n2 0 3\n"),
    ("mtx", "%%MatrixMarket matrix coordinate real general\n% note\n3 3 5\n3 1 3\n1 2 .5\n\n2 1 2\n2 3 .25\n1 3 0\n"),
    ("mtx", "%%matrixmarket MATRIX array real general\n3 3\n-0.5\n2\n3\n0.5\n-2.25\n0\n0\n0.25\n-3\n"),
    ("mtx", "%%MatrixMarket matrix array real general\n3 3\n-0.5\n0.5\n0\n2\n-2.3\n0.25\n3\n0\n-3\n"),
    ("aut", "des (0,4,3)\n(0,\"rate 0.5\",1)\n( 1 , \"f(a, b); rate 2\" , 0 )\n(1, rate 0.25, 2)\n(2,\"rate 3\",0)\n"),
    (
        "drn",
        "// c\n@type: CTMC\n@parameters\n\n@placeholders\n$a : 0.5\n@reward_models\nr\n@nr_states\n3\n@model\n\
         state 0 !$a [1] init \"two words\"\n\taction 0 [2]\n\t\t1 : $a\nstate 1 !2.25 [0]\n\taction go [0]\n\t\t0 : 2\n\
         \t\t2 : 1/4\nstate 2 !3 [0]\n\taction 0 [0]\n\t\t0 : 3\n",
    ),
    ("csv", "from,to,rate\n0,1,0.5\n1,0,2\n1,2,0.25\n2,0,3\n"),
    ("csv", "from,to,rate\n3,1,3\n1,2,0.5\n2,1,2\n2,3,0.25\n"),
    ("csv", "from,to,rate\n30,10,3\n10,20,0.5\n20,10,2\n20,30,0.25\n"),
    ("csv", "0,1,0.5\n1,0,2\n1,2,0.25\n2,0,3\n"),
    ("csv", "0 1 0.5\n1 0 2\n1 2 0.25\n2 0 3\n"),
    ("csv", "a,b,0.5\nb,a,2\nb,c,0.25\nc,a,3\n"),
    (
        "csv",
        "Pump, 2nd try;;;\n;;;\n;RATE (1/h);Target state;Source state\n;0,5;б;а\n;2;а;б\n\n;0,25;в;б\n;3;а;в\n;;;\n",
    ),
    ("csv", "sep=;\nvon;nach;Rate\na;b;0,5\nb;a;2\nb;c;0,25\nc;a;3\n"),
    (
        "csv",
        "From, To, Rate, Remark\n\"a\", \"b\", 0.5,\"x\ny\"\nb,a,2,\nb ,c,0.25,z\nc,a,3,\na,a,-0.5,\nb,b,−2.25,\nc,c,-3,\n",
    ),
    ("tsv", "from\tto\trate\nup, all\tb\t0,5\nb\tup,\u{a0}all\t2\nb\tc\t0,25\nc\tup, all\t3\n"),
    ("csv", ",a,b,c\na,-0.5,0.5,0\nb,2,-2.25,0.25\nc,3,0,-3\n"),
    ("csv", "Rates\nfrom/to;A;B;C;Note\nc;3;;;worst\na;;0,5;-\nb;2;;0,25;\n"),
    ("csv", "a,b,c,state\n0,0.5,0,a\n2,0,0.25,b\n3,0,0,c\n"),
    ("csv", "state,1,2,3\n1,0,0.5,0\n2,2,0,0.25\n3,3,0,0\n"),
    ("csv", "a,b,c\n0,0.5,0\n2,0,0.25\n3,0,0\n"),
    ("csv", "-0.5,0.5,0\n2,-2.25,0.25\n3,0,-3\n"),
];

#[test]
fn text_in_any_dialect_and_however_it_was_saved() {
    let folder = Folder::new();
    for (extension, text) in TEXTS {
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in
            [text.as_bytes().to_vec(), windows.into(), text.replace('\n', "\r").into(), utf16, gzipped(text.as_bytes())]
        {
            let store = folder.read(&format!("c.{extension}"), bytes).unwrap_or_else(|error| panic!("{text}\n{error}"));
            assert_eq!((rates(&store), initial(&store)), (expected(), vec![0]), "{text}");
        }
    }
}

pub fn numpy_archives() -> Vec<Vec<(&'static str, Vec<u8>)>> {
    let (rows, columns, data) = ([0., 1., 1., 2.], [1., 0., 2., 0.], [0.5, 2., 0.25, 3.]);
    let dense = [0., 0.5, 0., 2., 0., 0.25, 3., 0., 0.];
    vec![
        sparse("csr", 3., &[("indptr", "4,", &[0., 1., 3., 4.]), ("indices", "4,", &columns), ("data", "4,", &data)]),
        sparse(
            "csc",
            3.,
            &[
                ("indptr", "4,", &[0., 2., 3., 4.]),
                ("indices", "4,", &[1., 2., 0., 1.]),
                ("data", "4,", &[2., 3., 0.5, 0.25]),
            ],
        ),
        sparse("coo", 3., &[("row", "4,", &rows), ("col", "4,", &columns), ("data", "4,", &data)]),
        sparse("coo", 3., &[("coords", "2, 4", &[rows, columns].concat()), ("data", "4,", &data)]),
        sparse("bsr", 3., &[("indptr", "2,", &[0., 1.]), ("indices", "1,", &[0.]), ("data", "1, 3, 3", &dense)]),
        sparse(
            "dia",
            3.,
            &[("offsets", "3,", &[1., -1., -2.]), ("data", "3, 3", &[9., 0.5, 0.25, 2., 0., 9., 3., 9., 9.])],
        ),
        vec![("arr_0", npy("f8", "3, 3", &dense))],
    ]
}

#[test]
fn every_layout_of_numpy_and_scipy() {
    let folder = Folder::new();
    for members in numpy_archives() {
        assert_eq!(rates(&folder.read("c.npz", zipped(&members)).unwrap()), expected());
    }
    assert_eq!(rates(&folder.read("c.npy", &numpy_archives()[6][0].1).unwrap()), expected());
}

#[test]
fn states_are_numbered_as_the_file_does() {
    let folder = Folder::new();
    for (place, numbers) in
        [(0, [0., 1., 2.]), (3, [1., 2., 3.]), (5, [1., 2., 3.]), (11, [1., 2., 3.]), (12, [10., 20., 30.])]
    {
        let store = folder.read(&format!("c.{}", TEXTS[place].0), TEXTS[place].1).unwrap();
        assert_eq!(variable(&store, "state"), numbers);
    }
    assert_eq!(folder.read("c.csv", TEXTS[11].1).unwrap().states.named("3").unwrap(), Some(2));
    assert_eq!(label(&folder.read("c.csv", TEXTS[21].1).unwrap(), "b"), [0., 1., 0.]);
}

#[test]
fn a_wide_table_may_name_its_rows_in_the_last_column() {
    let rows: String = "abcdef".chars().map(|name| format!("1,0,0,0,0,2,{name}\n")).collect();
    assert_eq!(rates(&Folder::new().read("c.csv", format!("a,b,c,d,e,f,\n{rows}")).unwrap())[&(2, 5)], 2.0);
}

#[test]
fn a_drn_reward_model_may_have_no_name() {
    for (names, values) in [(" ", "3"), (" r ", "3, 1"), ("r  ", "1, 3")] {
        let text = format!("@reward_models\n{names}\n@nr_states\n1\n@model\nstate 0 !1 [{values}]\naction 0\n0 : 1\n");
        assert_eq!(reward(&Folder::new().read("c.drn", text).unwrap(), "")[0], [3.0]);
    }
}

#[test]
fn a_drn_label_with_brackets_is_no_reward() {
    let store = Folder::new().read("c.drn", "@nr_states\n1\n@model\nstate 0 !1 \"q[0]\"\naction 0\n0 : 1\n").unwrap();
    assert_eq!((reward_names(&store).len(), label(&store, "q[0]")), (0, vec![1.0]));
}

/// A UMB file of one state, with these further entries in its `transition-system` and these annotations.
fn read_umb(system: &str, annotations: &str) -> Result<Store> {
    let index = format!(
        r##"{{"format-version": 1, "transition-system": {{"time": "discrete", "#states": 1{system}}},
        "annotations": {{{annotations}}}}}"##
    );
    let members: [(&str, &[u8]); 3] = [
        ("index.json", index.as_bytes()),
        ("branch-to-target.bin", &[0; 8]),
        ("branch-to-probability.bin", &1f64.to_le_bytes()),
    ];
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
    }
    Folder::new().read("c.umb", archive.into_inner().unwrap())
}

#[test]
fn umb_rewards_keep_the_order_of_the_index() {
    let store = read_umb("", r#""rewards": {"wait": {}, "cost": {}, "use": {}}"#).unwrap();
    assert_eq!(reward_names(&store), ["wait", "cost", "use"]);
}

#[test]
fn a_missing_umb_member_is_not_read_as_zeros() {
    for (system, annotations, member) in [
        (r##", "#initial-states": 1"##, "", "state-is-initial.bin"),
        ("", r#""aps": {"up": {"applies-to": ["states"]}}"#, "aps/up/states"),
        ("", r#""rewards": {"cost": {"applies-to": ["branches"]}}"#, "rewards/cost/branches"),
    ] {
        let refusal = read_umb(system, annotations).err().unwrap().to_string();
        assert!(refusal.contains(member), "{refusal}");
    }
}

#[test]
fn a_name_after_many_numbers_is_still_a_name() {
    let lines: String = (0..100).map(|state| format!("{state},{},2\n", state + 1)).collect();
    let store = Folder::new().read("c.csv", format!("from,to,rate\n{lines}100,failed,1\n")).unwrap();
    assert_eq!((store.matrix.transitions(), store.states.named("failed").unwrap()), (101, Some(101)));
}

#[test]
fn quoted_line_breaks_survive_being_read_in_pieces() {
    let name = |state: u64| format!("\"state\n{state}\n\"\"x\"\"\"");
    let lines: String = (0..15_000).map(|state| format!("{},{},2\n", name(state), name(state + 1))).collect();
    let store = Folder::new().read("c.csv", format!("from,to,rate\n{lines}")).unwrap();
    assert_eq!(rates(&store), (0..15_000).map(|state| ((state, state + 1), 2.0)).collect());
    assert_eq!(store.states.named("state\n14000\n\"x\"").unwrap(), Some(14_000));
}

pub const PRISM_FILES: [(&str, &str); 5] = [
    ("c.sta", "# States\n(n,up)\n0:(-1,true)\n1:(0,false)\n2:(300,true)\n"),
    ("c.lab", "0=\"init\" 1=\"deadlock\" 2=\"far off\"\n1: 0\n2: 1 2\n"),
    ("c.srew", "# Reward structure \"cost\"\n# State rewards\n3 1\n1 7\n"),
    ("c.trew", "# Reward structure \"cost\"\n3 3\n0 1 10\n0 1 100\n1 1 1\n"),
    ("c.tra", "3 5\n0 1 0.5 a\n0 1 2 b\n1 1 3\n1 2 1\n2 2 1\n"),
];

#[test]
fn a_tra_file_brings_its_companions() {
    let folder = Folder::new();
    PRISM_FILES.iter().for_each(|(name, text)| drop(folder.put(name, text)));
    let store = folder.open("c.tra").unwrap();
    assert_eq!(rates(&store), Rates::from([((0, 1), 2.5), ((1, 1), 3.0), ((1, 2), 1.0)]));
    assert_eq!((variable(&store, "n"), variable(&store, "up")), (vec![-1., 0., 300.], vec![1., 0., 1.]));
    assert_eq!((initial(&store), label(&store, "far off")), (vec![1], vec![0., 0., 1.]));
    assert_eq!(reward(&store, "cost"), [[0., 7., 0.], [205., 3., 0.]]);

    for (place, first) in [(3, 1), (4, 0)] {
        let folder = Folder::new();
        folder.put("c.lab", format!("#DECLARATION\ninit up\n#END\n{} init up\n{} up\n", first + 1, first + 2));
        folder.put("c.srew", format!("{first} 4\n{} 1\n", first + 2));
        folder.put("c.trew", format!("{} {first} 2\n", first + 2));
        let store = folder.read("c.tra", TEXTS[place].1).unwrap();
        assert_eq!((initial(&store), label(&store, "up")), (vec![1], vec![0., 1., 1.]));
        assert_eq!(reward(&store, ""), [[4., 0., 1.], [0., 0., 6.]]);
    }
}

#[test]
fn what_a_matrix_holds_is_recognised_and_said() {
    let folder = Folder::new();
    let read = |body: &str| (rates(&folder.read("c.mtx", format!("{BANNER}{body}")).unwrap()), folder.take_notices());
    let pair = |forth, back| Rates::from([((0, 1), forth), ((1, 0), back)]);
    assert_eq!(read("2 2 4\n1 1 -2\n1 2 2\n2 1 3\n2 2 -3\n"), (pair(2.0, 3.0), String::new()));
    let (rates, notices) = read("2 2 4\n1 1 -2\n2 1 2\n1 2 3\n2 2 -3\n");
    assert!(rates == pair(2.0, 3.0) && notices.contains("transposed"));
    let (rates, notices) = read("2 2 4\n1 1 -0.17\n1 2 0.1667\n2 1 3\n2 2 -3\n");
    assert!(rates == pair(0.1667, 3.0) && notices.contains("recomputed"));
    let (rates, notices) = read("2 2 3\n1 1 0.9\n1 2 0.1\n2 1 1\n");
    assert!(rates[&(0, 1)] == 0.1 && notices.contains("probabilities"));
    let (rates, notices) = read("2 2 3\n1 1 0.9\n2 1 0.1\n1 2 1\n");
    assert!(rates[&(0, 1)] == 0.1 && notices.contains("transposed"));
    let symmetric = folder.read("c.mtx", "%%MatrixMarket matrix coordinate integer symmetric\n2 2 1\n2 1 4\n");
    assert_eq!(crate::rates(&symmetric.unwrap()), pair(4.0, 4.0));
}

#[test]
fn users_give_the_start_and_rewards() {
    let folder = Folder::new();
    let path = folder.put("c.csv", TEXTS[15].1);
    let given = |name, content: &[u8]| {
        let values = StateValues::File(folder.put(name, content));
        let initial = Some(InitialChoice::Distribution(values.clone()));
        formats::read(
            &folder.context,
            &path,
            &ImportOptions { initial, rewards: vec![("r".into(), values)], labels: Vec::new() },
        )
    };
    let files: [(_, &[u8]); 4] = [
        ("v.txt", b"0\n0.25\n0.75\n"),
        ("v.csv", b"State;Chance\r\nc;0,75\r\nb;0,25\r\n"),
        ("v.csv", b"1,0.25\n2,0.75\n"),
        ("v.npy", &npy("f8", "3,", &[0.0, 0.25, 0.75])),
    ];
    for (name, content) in files {
        let store = given(name, content).unwrap();
        assert!(matches!(&store.initial, Initial::Distribution(chances) if *chances == [(1, 0.25), (2, 0.75)]));
        assert_eq!(reward(&store, "r")[0], [0.0, 0.25, 0.75]);
    }
    for (content, cause) in
        [("1\n0\n", "2 values"), ("a,0.5\n", "sums to 0.5"), ("d,1\n", "no state \"d\""), ("a,1\na,0\n", "twice")]
    {
        let error = given("v.csv", content.as_bytes()).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn files_that_do_not_belong_together_are_refused() {
    let storm = "ctmc\n0 1 1\n1 2 1\n2 3 1\n";
    for (name, text, transitions, words) in [
        ("c.srew", "2 1\n0 5\n", PRISM_FILES[4].1, "header for 2 states"),
        ("c.srew", "2 0\n", PRISM_FILES[4].1, "header for 2 states"),
        ("c.srew", "3 2\n0 5\n2 1\n", storm, "header for 3 states"),
        ("c.trew", "9 1\n0 1 5\n", storm, "header for 9 states"),
        ("c.sta", "(n,n)\n0:(0,0)\n1:(0,1)\n2:(1,1)\n", PRISM_FILES[4].1, "two variables"),
    ] {
        let folder = Folder::new();
        folder.put(name, text);
        let refusal = folder.read("c.tra", transitions).err().expect(text).to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    let folder = Folder::new();
    let refusal = |name| folder.open(name).err().expect(name).to_string();
    PRISM_FILES.iter().for_each(|(name, text)| drop(folder.put(name, text)));
    folder.put("c.trew", "# Reward structure \"other\"\n3 0\n");
    assert!(refusal("c.tra").contains("rewards of \"other\""));
    folder.put("d.tra", PRISM_FILES[4].1);
    ["d1.srew", "d2.srew"].into_iter().for_each(|name| drop(folder.put(name, PRISM_FILES[2].1)));
    assert!(refusal("d.tra").contains("two reward structures"));
    folder.put("c.drn", "@type: CTMC\n@reward_models\na a\n@nr_states\n1\n@model\nstate 0 [1, 2]\n");
    assert!(refusal("c.drn").contains("two reward structures"));
}

#[test]
fn a_first_row_with_a_mistyped_number_is_no_heading() {
    let folder = Folder::new();
    let refusal = folder.read("c.csv", "up,down,n/a\ndown,up,2\ndown,lost,1\n").err().unwrap().to_string();
    assert!(refusal.contains("`n/a`"), "{refusal}");
    let chain = folder.put("c.csv", "from,to,rate\n1,2,2\n2,1,1\n");
    let read = |rewards: &str| {
        let rewards = vec![("cost".into(), formats::StateValues::File(folder.put("cost.csv", rewards)))];
        formats::read(&folder.context, &chain, &ImportOptions { rewards, ..ImportOptions::default() })
    };
    assert!(read("state,cost\n1,n/a\n2,5\n").err().unwrap().to_string().contains("line 2"));
    assert_eq!(reward(&read("Costs\nstate,cost\n2.0,5\n").unwrap(), "cost")[0], [0.0, 5.0]);
}

#[test]
fn names_that_nearly_agree_get_a_notice() {
    let folder = Folder::new();
    assert_eq!(folder.read("c.csv", "from,to,rate\nidle,busy,2\nbusy,Idle.,3\n").unwrap().matrix.states(), 3);
    assert!(folder.take_notices().contains(r#""idle" and "Idle." are read as two states"#));
}
