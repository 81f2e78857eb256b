//! Models whose states are listed one by one.

use crate::oracle::{breadth_first, compile};
use crate::random::{compare_by, valuations};
use crate::scale::modules;
use ctmc::context::{Budget, Context, Observer};
use ctmc::generate::{self, Way};
use ctmc::states::{self, Blob};
use ctmc::{Input, Loopback, Query, Ranks, Solver};
use fastrand::Rng;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

fn scrambled(size: u32) -> String {
    format!(
        "ctmc const N = {size}; module m x : [0..N-1]; y : [0..N-1]; [] true -> 1 : (x'=mod(31*x+17*y+1, N));
         [] true -> 1+x/N : (y'=mod(x*y+7, N)); [] x!=y -> 0.5 : (x'=y) & (y'=mod(x+1, N)); endmodule"
    )
}

fn compare(way: Way, text: &str) -> Option<usize> {
    let model = compile(text);
    compare_by(way, &model, &breadth_first(&model), &mut Rng::with_seed(0))
}

#[test]
fn the_list_takes_over_only_where_the_diagram_is_slow() {
    assert!(generate::explore(&Context::default(), &compile(&scrambled(211))).unwrap().reachable().is_none());
    assert_eq!(compare(Way::Quicker, &scrambled(211)), Some(211 * 211));
    let queues = modules(5, |i| format!("x{i} : [0..9]; [] x{i}<9 -> (x{i}'=x{i}+1); [] x{i}>0 -> (x{i}'=x{i}-1);"));
    assert!(generate::explore(&Context::default(), &compile(&queues)).unwrap().into_plan().unwrap().order.is_some());
}

#[test]
fn a_hopeless_search_gets_little_work() {
    // The diagram spends long on the last two variables before it learns of the others' 10^8 states.
    let wheels = modules(8, |i| format!("x{i} : [0..9]; [] true -> (x{i}'=mod(x{i}+1, 10));"));
    let boxes = "module b y : [1..1500]; z : [1..1500];
        [] (y+1)*z<=1500 -> (y'=y+1); [] y*(z+1)<=1500 -> (z'=z+1); [] y>1 -> (y'=y-1); [] z>1 -> (z'=z-1); endmodule";
    let work = Arc::new(AtomicU64::new(0));
    let counted = work.clone();
    let meter = move |more| {
        counted.fetch_add(more, Ordering::Relaxed);
        Ok(())
    };
    let context = Context { meter: Some(Arc::new(meter)), ..Context::default() };
    let mut space = generate::explore(&context, &compile(&format!("{wheels}{boxes}"))).unwrap();
    assert_eq!(space.states(), (100_000_000 * (1..=1500u64).map(|y| 1500 / y).sum::<u64>()).into());
    let own = space.reachable().unwrap().diagram.forest.work;
    assert!(own > 1 << 21 && work.load(Ordering::Relaxed) < own + (1 << 25), "{own} of {work:?}");
}

#[test]
fn the_matrix_does_not_depend_on_the_threads() {
    let keys = [1, 3].map(|threads| {
        let context = Context { threads: Some(threads), ..Context::default() };
        generate::store(&context, &compile(&scrambled(211))).unwrap().matrix.key().to_string()
    });
    assert_eq!(keys[0], keys[1]);
}

#[test]
fn keys_grow_as_the_variables_need_and_may_take_many_words() {
    let place = |i: usize| {
        let (next, step) = ((i + 1) % 20, 3i32.pow(i as u32) * if i.is_multiple_of(2) { 1 } else { -1 });
        format!(
            "t{i} : bool init {}; x{i} : int; [a{i}] t{i} -> (t{i}'=false); [a{next}] true -> (t{i}'=true);
             [] t{i} & x{i}=0 & used<2 -> 1+{i} : (x{i}'={step}); [] x{i}!=0 -> (x{i}'=0);",
            i == 0
        )
    };
    let used = (0..20).map(|i| format!("(x{i}=0 ? 0 : 1)")).collect::<Vec<_>>().join("+");
    assert_eq!(compare(Way::List, &format!("{} formula used = {used};", modules(20, place))), Some(20 * 211));
}

#[test]
fn conservation_laws_hide_no_state() {
    let mut random = Rng::with_seed(3);
    for _ in 0..200 {
        let mut command = |module: usize| {
            let shifts = [0, 1, 2].map(|own| (3 * module + own, random.i32(-1..2) * random.i32(1..3)));
            let guards = shifts.map(|(x, shift)| format!("x{x}+({shift})>=0 & x{x}+({shift})<=5")).join(" & ");
            let updates = shifts.map(|(x, shift)| match (random.u32(..24), shift < 0) {
                (0, _) => format!("(x{x}'=1)"),
                (_, is_down) => format!("(x{x}'=x{x}{}{})", if is_down { '-' } else { '+' }, shift.abs()),
            });
            format!("[{}] {guards} -> {};", ["", "a", "a"][random.usize(..3)], updates.join(" & "))
        };
        let module = |i| {
            let variables = [0, 1, 2].map(|own| format!("x{} : [0..5] init 2;", 3 * i + own)).concat();
            format!("module m{i} {variables} {} {} endmodule\n", command(i), command(i))
        };
        assert!(compare(Way::List, &format!("ctmc {}", [0, 1].map(module).concat())).is_some());
    }
}

#[test]
fn a_key_may_be_all_ones() {
    let previous = |i: usize| if i == 0 { "true".into() } else { format!("x{}", i - 1) };
    let all = (0..64).map(|i| format!("(x{i}'=false)")).collect::<Vec<_>>().join("&");
    let flags: String = (0..64).map(|i| format!("x{i} : bool; ")).collect();
    let rules: String = (0..64).map(|i| format!("[] !x{i} & {} -> (x{i}'=true); ", previous(i))).collect();
    assert_eq!(compare(Way::List, &format!("ctmc module m {flags} {rules} [] x63 -> {all}; endmodule")), Some(65));
}

#[test]
fn notes_that_do_not_fit_go_to_disk() {
    let keys = [26 << 20, 1 << 30].map(|cap| {
        let context = Context { memory: Budget::new(cap), threads: Some(1), ..Context::default() };
        let space = generate::explore_by(&context, &compile(&scrambled(401)), Way::List).unwrap();
        space.into_store(None).unwrap().matrix.key().to_string()
    });
    assert_eq!(keys[0], keys[1]);
}

#[test]
fn a_list_that_does_not_fit_says_so() {
    struct Notices(Mutex<String>);
    impl Observer for Notices {
        fn notice(&self, text: &str) {
            self.0.lock().unwrap().push_str(text);
        }
    }
    let notices = Arc::new(Notices(Mutex::default()));
    let context = Context { memory: Budget::new(14 << 20), observer: Some(notices.clone()), ..Context::default() };
    let error = generate::explore(&context, &compile(&scrambled(3001))).err().unwrap();
    assert!(error.to_string().contains("--memory"), "{error}");
    assert!(notices.0.lock().unwrap().contains("far slower, since the list of states needs"));
}

#[test]
fn a_damaged_list_is_refused_or_safe_to_read() {
    let space = generate::explore_by(&Context::default(), &compile(&scrambled(23)), Way::List).unwrap();
    let (count, list) = (usize::try_from(space.states()).unwrap(), space.into_plan().unwrap().states);
    let (whole, mut random, mut refused) = (list.save().unwrap().blobs[0].to_vec().unwrap(), Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let (mut bytes, mut saved) = (whole.clone(), list.save().unwrap());
        bytes[random.usize(..whole.len())] = random.u8(..);
        saved.blobs[0] = Blob::from(bytes);
        let Ok(loaded) = states::load(saved, count as u64, 2) else {
            refused += 1;
            continue;
        };
        assert_eq!(valuations(&*loaded, count, 2, &mut random).len(), count);
        assert!(loaded.fill(0, count as u64 - 3, &mut [0.0; 7]).is_err());
    }
    assert!(refused > 500);
}

#[test]
fn ranks_share_the_matrix_of_a_list() {
    let solve = |solver: Solver| {
        let chain = solver.load(&Input::text("scrambled.sm", scrambled(101)))?;
        let solution = solver.steady_state(&chain, &Query::new().measure("x<y"))?.proved()?;
        Ok((solution.transitions, solution.get("x<y").unwrap()))
    };
    assert!(generate::explore(&Context::default(), &compile(&scrambled(101))).unwrap().reachable().is_none());
    let (transitions, alone) = solve(Solver::new()).unwrap();
    std::thread::scope(|scope| {
        for link in Loopback::connect(3) {
            scope.spawn(|| {
                let (count, shared) = Ranks::run(Box::new(link), |ranks| {
                    ranks.split_from(1);
                    solve(Solver::new().threads(1).ranks(ranks.clone())?)
                })
                .unwrap();
                assert!(count == transitions && shared.lower <= alone.upper && alone.lower <= shared.upper);
            });
        }
    });
}

#[test]
fn ranks_that_number_the_states_differently_refuse_to_go_on() {
    let model = compile(
        "ctmc module m x : [0..2]; y : [0..3000]; [] x<2 -> (x'=x+1); [] y<3000 -> 2 : (y'=y+1);
         [] y>0 -> y : (y'=y-1); endmodule",
    );
    std::thread::scope(|scope| {
        for (link, way) in Loopback::connect(2).into_iter().zip([Way::List, Way::Diagram]) {
            let model = &model;
            scope.spawn(move || {
                let outcome = Ranks::run(Box::new(link), |ranks| {
                    ranks.split_from(1);
                    let context = Context { ranks: Some(ranks.clone()), threads: Some(1), ..Context::default() };
                    generate::explore_by(&context, model, way)?.into_store(None).map(drop)
                });
                let error = outcome.unwrap_err().to_string();
                assert!(error.contains("the same --memory"), "{error}");
            });
        }
    });
}
