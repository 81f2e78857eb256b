//! What an embedder relies on, beyond the examples in the documentation.

use crate::assert_close;
use ctmc::{
    Error, Experiment, Input, Model, Observer, Progress, Properties, Query, Solver, Start, parse_numbers, parse_size,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

fn line(buffer: u32) -> Input {
    Input::new("example:line").constant("B", buffer)
}

#[test]
fn ranges_give_the_numbers_that_were_meant() {
    assert_eq!(parse_numbers("-0.3:0.1:0.1").unwrap(), [-0.3, -0.2, -0.1, 0.0, 0.1]);
    assert_eq!(parse_numbers("3:-1:1,1/4,2:2").unwrap(), [3.0, 2.0, 1.0, 0.25, 2.0]);
    assert_eq!(parse_numbers("1e-9:1e-9:3.5e-9").unwrap(), [1e-9, 2e-9, 3e-9]);
    for wrong in ["", "1:0:2", "1:0:1", "2:1", "1:2:3:4", "inf", "nan", "1/0", "0:1e-300:1e300"] {
        assert!(matches!(parse_numbers(wrong), Err(Error::Usage(_))), "{wrong}");
    }
    assert!(Experiment::parse("a=1:2000,b=1:2000").is_err() && Experiment::parse("a=1,a=2").is_err());
}

#[test]
fn sizes_are_powers_of_1024() {
    assert_eq!(
        ["128M", "1.5GiB", "2 kb", "100"].map(|text| parse_size(text).unwrap()),
        [128 << 20, 3 << 29, 2048, 100]
    );
    assert!(["", "M", "-1M", "0", "1Q"].iter().all(|text| parse_size(text).is_err()));
}

#[test]
fn a_distribution_agrees_with_its_variables_marginals_and_measures() {
    let solver = Solver::new();
    let query = Query::new().measure("parts2").measure("parts2=3").distribution(true);
    let solution = solver.steady_state(&solver.load(&line(7)).unwrap(), &query).unwrap().proved().unwrap();
    let distribution = &solution.distributions[0];
    let (values, mut parts) = (distribution.to_vec().unwrap(), vec![0.0; 16 * 8 * 8 * 8]);
    distribution.read_variable("parts2", 0, &mut parts).unwrap();
    let mean: f64 = values.iter().zip(&parts).map(|(probability, parts)| probability * parts).sum();
    assert!((mean - solution.get("parts2").unwrap().value).abs() < 2e-5);

    let mut piece = [0.0; 5];
    distribution.read(4094, &mut piece).unwrap();
    assert_eq!(piece, values[4094..4099]);
    assert!(distribution.read(u64::MAX, &mut piece).is_err());

    let marginals = distribution.marginals().unwrap();
    let marginal = marginals.iter().find(|marginal| marginal.variable == "parts2").unwrap();
    assert_eq!((marginal.first, marginal.width, marginal.bins.len()), (0, 1, 8));
    assert!((marginal.bins[3].value - solution.get("parts2=3").unwrap().value).abs() < 2e-6);
    let likeliest = distribution.likeliest(3).unwrap();
    assert_eq!((likeliest.len(), likeliest[0].value.value), (3, values.into_iter().fold(0.0, f64::max)));
}

struct Canceller(Arc<AtomicBool>);

impl Observer for Canceller {
    fn progress(&self, _: &Progress<'_>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_cancelled_chain_can_be_solved_on_the_callers_pool() {
    let flag = Arc::new(AtomicBool::new(false));
    let cancelled = Solver::new().cancel_flag(flag.clone()).observer(Arc::new(Canceller(flag)));
    let chain = cancelled.load(&line(12)).unwrap();
    assert!(matches!(cancelled.steady_state(&chain, &Query::new()), Err(Error::Cancelled)));

    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let solver = Solver::new().pool(pool.clone());
    let query = Query::new().measure("throughput").measure("up1 & parts1<B");
    let solution = pool.install(|| solver.steady_state(&chain, &query)).unwrap().proved().unwrap();
    // Parts leave the line as fast as the first machine, of rate 1, feeds it.
    let [leaving, entering] = [0, 1].map(|index| solution.results[index].value.number().unwrap());
    assert!(leaving.lower <= entering.upper && entering.lower <= leaving.upper);
}

#[test]
fn a_small_chain_needs_no_scratch_folder() {
    let solver = Solver::new().scratch("/no/such/folder");
    let chain = solver.load_transitions((0..10).map(|state| (state, (state + 1) % 10, 1.0))).unwrap();
    let solution = solver.steady_state(&chain, &Query::new()).unwrap().proved().unwrap();
    assert_close(solution.get("state").unwrap().value, 4.5);
}

#[test]
fn a_model_may_be_utf16_or_have_latin1_comments() {
    let (folder, text) = (tempfile::tempdir().unwrap(), "ctmc module m x:[0..2]; [] x<2 -> (x'=x+1); endmodule // ");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, [text.as_bytes(), b"Gr\xf6\xdfe"].concat()] {
        let (solver, path) = (Solver::new(), folder.path().join("model.sm"));
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(solver.build(&solver.load(&Input::new(path)).unwrap()).unwrap().states, Some(3));
    }
}

#[test]
fn a_malformed_model_is_refused() {
    let text = "ctmc module m x:[0..1]; [go] x=0 -> (x'=1); endmodule label \"end\" = x=1;";
    let sound = ctmc::prism::compile(&Default::default(), "model", text, &ctmc::Constants::new()).unwrap();
    assert!(Solver::new().load_model(sound.clone()).is_ok());
    let faults: [fn(&mut Model); 6] = [
        |model| model.vocabulary.variables[0].range = (1, 0),
        |model| model.vocabulary.labels[0].holds = ctmc::Expr::Field(1),
        |model| model.start = Start::Distribution(vec![(vec![0, 0], 1.0)]),
        |model| model.start = Start::Distribution(vec![(vec![0], 0.5)]),
        |model| model.events[0].factors.clear(),
        |model| model.events[0].factors.extend_from_within(..),
    ];
    for fault in faults {
        let mut model = sound.clone();
        fault(&mut model);
        assert!(matches!(Solver::new().load_model(model), Err(Error::Input(_))));
    }
}

#[test]
fn a_reduced_chain_answers_alike_after_an_export() {
    let text = r#"ctmc module a x : bool; [] !x -> 1 : (x'=true); endmodule module b = a [x=y] endmodule
        init !(x & y) endinit label "one" = x != y; rewards true : 9; endrewards rewards x | y : 2; endrewards"#;
    let (solver, folder) = (Solver::new(), tempfile::tempdir().unwrap());
    let asked = [r#"filter(count, "one")"#, r#"filter(sum, R{2}=? [ I=0 ])"#];
    let properties = asked.into_iter().fold(Properties::new(), Properties::property);
    let reduced = solver.reduce(&solver.load(&Input::text("pair.sm", text)).unwrap(), Some(&properties)).unwrap().chain;
    let uncounted = solver.reduce(&reduced, None).unwrap().chain;
    assert!(solver.check(&uncounted, &properties).unwrap_err().to_string().contains("how many states"));
    for extension in ["tra", "drn", "umb", "mtx", "npz", "csv"] {
        let path = folder.path().join(format!("small.{extension}"));
        solver.export(&reduced, &path).unwrap();
        let back = solver.load(&Input::new(path)).unwrap();
        let start = solver.transient(&back, &[0.0], &Query::new().measure("state=1")).unwrap().proved().unwrap();
        // Two of the three initial states are in the second block, and Matrix Market counts from 1.
        assert_close(start.get("state=1").unwrap().value, if extension == "mtx" { 1.0 / 3.0 } else { 2.0 / 3.0 });
        if back.vocabulary().rewards.len() == 1 {
            let results = solver.check(&back, &properties).unwrap().proved().unwrap().results;
            results
                .iter()
                .zip([2.0, 6.0])
                .for_each(|(entry, truth)| assert_close(entry.value.number().unwrap().value, truth));
            assert!(solver.check(&back, &Properties::new().property("R{1}=? [ S ]")).is_err());
        } else {
            assert!(["mtx", "npz", "csv"].contains(&extension));
        }
    }
}

#[test]
fn long_texts_and_expanding_properties_count_against_the_cap() {
    let (solver, folder) = (Solver::new().memory(24 << 20), tempfile::tempdir().unwrap());
    let (path, model) = (folder.path().join("long.sm"), "ctmc module m x : [0..1]; [] x=0 -> (x'=1); endmodule //");
    let load = |mebibytes: usize| {
        std::fs::write(&path, model.to_owned() + &"c".repeat(mebibytes << 20)).unwrap();
        solver.load(&Input::new(&path))
    };
    assert!(matches!(load(16), Err(Error::Resources(_))));
    let chain = load(8).unwrap();
    let doubling: String = (0..19).map(|k| format!("formula f{} = f{k}*f{k};", k + 1)).collect();
    for text in [format!("formula f0 = x; {doubling} S=? [ f19>0 ]"), format!("S=? [ x{}>0 ]", "+x".repeat(200_000))] {
        assert!(matches!(solver.check(&chain, &Properties::text("long.props", text)), Err(Error::Resources(_))));
    }
    std::fs::File::create(&path).unwrap().set_len((64 << 20) + 1).unwrap();
    assert!(Solver::new().load(&Input::new(&path)).err().unwrap().to_string().contains("at most 64 MiB"));
    assert!(Properties::file(&path).unwrap_err().to_string().contains("at most 4 MiB"));
}
