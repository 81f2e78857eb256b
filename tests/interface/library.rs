//! What an embedder relies on, beyond the examples in the documentation.

use crate::assert_close;
use ctmc::{Error, Experiment, Input, Model, Observer, Progress, Query, Solver, Start, parse_numbers, parse_size};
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
