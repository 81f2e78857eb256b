//! Models that are wide, deep, huge or endless.

use crate::oracle::{State, breadth_first, compile, disguise};
use crate::random::{compare, valuations};
use ctmc::Error;
use ctmc::context::{Budget, Context};
use ctmc::generate::{self, Plan, StateSpace, Way};
use ctmc::store::{Columns, Tiling};
use fastrand::Rng;
use num_bigint::BigUint;

/// Builds the diagram in 100 MB.
fn try_explore(text: &str) -> ctmc::Result<StateSpace> {
    generate::explore_by(
        &Context { memory: Budget::new(100 << 20), ..Context::default() },
        &compile(text),
        Way::Diagram,
    )
}

pub fn explore(text: &str) -> StateSpace {
    try_explore(text).unwrap_or_else(|error| panic!("{error}"))
}

fn refusal(text: &str) -> Error {
    try_explore(text).err().expect("the model should be refused")
}

/// The states in the order of their indices.
fn states_of(plan: &Plan, variables: usize) -> Vec<State> {
    valuations(&*plan.states, plan.tiling.states() as usize, variables, &mut Rng::with_seed(0))
}

pub fn modules(count: usize, body: impl Fn(usize) -> String) -> String {
    (0..count).fold("ctmc\n".into(), |text: String, i| text + &format!("module m{i} {} endmodule\n", body(i)))
}

#[test]
fn counts_are_exact_past_64_bits_and_thousands_of_levels_fit_the_stack() {
    let text = modules(3000, |i| format!("x{i} : [0..2]; [] x{i}<2 -> (x{i}'=x{i}+1); [reset] true -> (x{i}'=0);"));
    let mut space = explore(&text);
    let states = BigUint::from(3u8).pow(3000);
    assert_eq!(space.states(), states);
    assert_eq!(space.transitions().unwrap(), &states * 2000u32 + &states - 1u8);
    assert!(matches!(space.into_plan(), Err(Error::Resources(_))));
}

#[test]
fn a_deep_diagram_is_read_without_recursion() {
    let previous = |i: usize| if i == 0 { "true".into() } else { format!("x{}", i - 1) };
    let text = modules(600, |i| format!("x{i} : bool; [] !x{i} & {} -> (x{i}'=true);", previous(i)));
    assert_eq!(compare(&compile(&text), &mut Rng::with_seed(0)), Some(601));
}

#[test]
fn a_deep_variable_is_read_from_any_state_on() {
    const STATIONS: usize = 600;
    let station = |i: usize| {
        let (first, before) = (i == 0, (i + STATIONS - 1) % STATIONS);
        format!("x{i} : bool init {first}; [a{i}] x{i} -> (x{i}'=false); [a{before}] true -> (x{i}'=true);")
    };
    let plan = explore(&modules(STATIONS, station)).into_plan().unwrap();
    let states = states_of(&plan, STATIONS);
    for field in (0..STATIONS).step_by(23) {
        let holder = states.iter().position(|state| state[field] == 1).unwrap() as u64;
        for first in [0, 1, 299] {
            let mut values = [0.5; 301];
            plan.states.fill(field, first, &mut values).unwrap();
            assert!(values.iter().zip(first..).all(|(&value, index)| value == f64::from(index == holder)));
        }
    }
}

#[test]
fn a_guard_may_read_every_variable() {
    let busy = (0..100).map(|i| format!("x{i}")).collect::<Vec<_>>().join("+");
    let body = |i| format!("x{i} : [0..1]; [] x{i}=0 & busy<4 -> (x{i}'=1); [] x{i}=1 -> (x{i}'=0);");
    let mut space = explore(&format!("{}formula busy = {busy};", modules(100, body)));
    assert_eq!(space.states(), (1 + 100 + 4950 + 161_700 + 3_921_225u32).into());
    assert_eq!(space.transitions().unwrap(), (2 * (100 + 2 * 4950 + 3 * 161_700 + 4 * 3_921_225u32)).into());
}

#[test]
fn a_wide_variable_under_a_narrow_one_is_lifted() {
    let mut space = explore(
        "ctmc module queue phase : [0..1]; n : [0..200000];
         [] phase=0 -> (phase'=1); [] phase=1 & n<200000 -> (phase'=0) & (n'=n+1); [] n>0 -> (n'=n-1); endmodule",
    );
    assert_eq!(space.states(), 400_002u32.into());
    assert_eq!(space.transitions().unwrap(), 800_001u32.into());
    let (plan, mut shown) = (space.into_plan().unwrap(), [0; 3]);
    plan.states.in_user_order(199_999, &mut shown).unwrap();
    let states = states_of(&plan, 2);
    assert_eq!(shown.map(|index| &states[index as usize][..]), [[0, 199_999], [0, 200_000], [1, 0]]);
}

#[test]
fn so_is_one_that_has_no_event_of_its_own() {
    // In the declared order its nodes alone would take 10 GB.
    let mut space = explore(
        "ctmc module queue busy : [0..3]; n : [0..50000]; [] busy<3 -> (busy'=busy+1); [] busy>0 -> (busy'=busy-1);
         [] busy=3 & n<50000 -> (n'=n+1); [] busy<3 & n>0 -> n : (busy'=busy+1) & (n'=n-1); endmodule",
    );
    assert_eq!((space.states(), space.reachable().unwrap().diagram.order()), (200_004u32.into(), &[1, 0][..]));
    assert!(space.reachable().unwrap().diagram.forest.work < 10_000_000);
}

#[test]
fn a_bad_declared_order_is_replaced() {
    let declare = |name| (0..40).map(|i| format!("{name}{i} : bool; ")).collect::<String>();
    let flips: String =
        (0..40).map(|i| format!("[] a{0} = a{0} -> (a{i}'=!a{i}) & (b{i}'=!b{i}); ", i.max(1) - 1)).collect();
    let space = explore(&format!("ctmc module m {} {} {flips} endmodule", declare("a"), declare("b")));
    assert_eq!(space.states(), (1u64 << 40).into());
}

#[test]
fn huge_ranges_cost_nothing() {
    let text = "ctmc module m x : [-2000000000..2000000000]; y : int;
        [] x<=1000000000 -> (x'=x+1000000000); [] y>-2000000000 -> (y'=y-500000000); endmodule";
    assert_eq!(compare(&compile(text), &mut Rng::with_seed(0)), Some(25));
    assert_eq!(explore(&format!("{text} init x=0 & y>-2 & y<=0 endinit")).states(), 30u8.into());
    assert!(refusal(&format!("{text} init x=0 endinit")).to_string().contains("initial states needs"));
}

#[test]
fn a_model_needs_no_variables() {
    let mut space = explore("ctmc module m [] true -> 2 : true; endmodule");
    assert_eq!((space.states(), space.transitions().unwrap()), (1u8.into(), 0u8.into()));
}

#[test]
fn an_endless_space_is_refused_by_name() {
    let text = "ctmc module m phase : [0..2]; spare : [0..3]; backlog : int;
        [turn] phase<2 -> (phase'=phase+1); [arrive] phase=2 -> (phase'=0) & (backlog'=backlog+1);
        [] backlog>0 -> (backlog'=backlog-1); [] true -> (spare'=mod(spare+1, 4)); endmodule";
    assert!(refusal(text).to_string().contains("no end: `backlog` is unbounded, since firing"));
    // Nothing can be proved of a black box.
    let mut hidden = compile(text);
    disguise(&mut hidden, || true);
    let context = Context { memory: Budget::new(13 << 20), ..Context::default() };
    let error = generate::explore(&context, &hidden).err().unwrap().to_string();
    assert!(error.contains("may have no end: `backlog` has no declared bound"), "{error}");
}

#[test]
fn so_is_one_that_repeats_no_sequence() {
    let model = compile("ctmc module m x : int; y : int; [] x<y -> (x'=x+1); [] x=y -> (x'=0) & (y'=y+1); endmodule");
    let error = generate::explore(&Context::default(), &model).err().unwrap().to_string();
    assert!(error.contains("may have no end") && error.contains("lifts this limit"), "{error}");
}

/// A shortage of memory names the variables that the limit would, and comes much sooner.
#[test]
fn a_bound_in_a_rate_a_step_or_another_variable_is_not_taken_for_none() {
    for commands in [
        "[] true -> max(0, 100000000-x) : (x'=x+1);",
        "[] y=0 -> (y'=1000000); [] x<y -> (x'=x+1);",
        "[] n>0 -> (n'=n-1) & (x'=x+1000); [] true -> (y'=mod(31*y+x+1, 1000003));",
    ] {
        let model = compile(&format!("ctmc module m n : int init 200; x : int; y : int; {commands} endmodule"));
        let context = Context { memory: Budget::new(13 << 20), ..Context::default() };
        let error = generate::explore(&context, &model).err().unwrap().to_string();
        assert!(error.contains("--memory") && !error.contains("no end"), "{commands}: {error}");
    }
}

#[test]
fn a_far_bound_is_not_taken_for_none() {
    for guard in ["n<300000", "n!=300000"] {
        let space = explore(&format!("ctmc module m n : int; [] {guard} -> (n'=n+1); endmodule"));
        assert_eq!(space.states(), 300_001u32.into());
    }
}

#[test]
fn nor_is_one_that_only_a_single_value_shows() {
    for (range, guard) in
        [("int", "n!=1100000"), ("int", "n/1000*n!=1210000000"), ("[1..2000000000]", "mod(n, 1100000)!=0")]
    {
        let space = explore(&format!("ctmc module m n : {range} init 1; [] {guard} -> (n'=n+1); endmodule"));
        assert_eq!(space.states(), 1_100_000u32.into());
    }
}

#[test]
fn a_variable_that_runs_out_of_a_huge_range_is_refused_by_name() {
    let error = refusal(
        "ctmc module m x : [0..2000000000]; y : [0..2000000000];
         [] true -> (x'=x+1); [] x>0 -> (x'=x-1) & (y'=y+1); endmodule",
    );
    assert!(error.to_string().contains("`x` would become 2000000001"), "{error}");
}

#[test]
fn dead_nodes_are_collected_and_live_ones_are_capped() {
    // The counter `b` grows by one node a step, which takes several times the cap in all.
    let tandem = "ctmc module m a : [0..1]; b : [0..1000]; c : [0..7];
        [] a=0 -> (a'=1); [] a=1 & b<1000 -> (a'=0) & (b'=b+1); [] a=1 & b=1000 & c<7 -> (b'=0) & (c'=c+1); endmodule";
    let context = Context { memory: Budget::new(14 << 20), ..Context::default() };
    assert_eq!(generate::explore(&context, &compile(tandem)).unwrap().states(), 16_009u32.into());
    let counter = compile("ctmc module m n : [0..2000000000]; [] n<2000000000 -> (n'=n+1); endmodule");
    let error = generate::explore(&context, &counter).err().unwrap();
    assert!(matches!(error, Error::Resources(_)) && error.to_string().contains("--memory"), "{error}");
}

#[test]
fn exploring_can_be_cancelled() {
    let context = Context::default();
    context.cancelled.store(true, std::sync::atomic::Ordering::Relaxed);
    let counter = compile("ctmc module m n : [0..2000000000]; [] n<2000000000 -> (n'=n+1); endmodule");
    assert!(matches!(generate::explore(&context, &counter), Err(Error::Cancelled)));
}

#[test]
fn a_guard_on_every_event_leaves_saturation_quick() {
    let queues = modules(12, |i| format!("x{i} : [0..9]; [] x{i}<9 -> (x{i}'=x{i}+1); [] x{i}>0 -> (x{i}'=x{i}-1);"));
    let total = (0..12).map(|i| format!("x{i}")).collect::<Vec<_>>().join("+");
    let mut model = compile(&format!("{queues} label \"go\" = {total}<107;"));
    let go = model.vocabulary.labels.iter().find(|label| label.name == "go").unwrap().holds.clone();
    model.events.iter_mut().for_each(|event| event.guards.push(go.clone()));
    let mut space = generate::explore(&Context::default(), &model).unwrap();
    assert_eq!(space.states(), 999_999_999_999u64.into());
    assert!(space.reachable().unwrap().diagram.forest.work < 1_000_000);
}

#[test]
fn tiles_of_a_product_form_a_grid_near_the_ideal_width() {
    let text = modules(3, |i| format!("x{i} : [0..59]; [] x{i}<59 -> (x{i}'=x{i}+1); [] x{i}>0 -> (x{i}'=x{i}-1);"));
    let tiling = explore(&text).into_plan().unwrap().tiling;
    let ideal = Tiling::ideal_width(216_000);
    for tile in 0..tiling.tiles() {
        let (columns, first_plane) = (tiling.columns(tile), tiling.columns(tile % 4));
        assert!((ideal * 3 / 4..=ideal).contains(&(columns.end - columns.start)));
        assert_eq!((columns.start % 60, columns.start % 3600), (0, first_plane.start));
    }
}

#[test]
fn a_product_of_rates_that_no_double_holds_is_refused() {
    let space = explore(&modules(2, |i| format!("x{i} : bool; [a] !x{i} -> 1e-200 : (x{i}'=true);")));
    assert!(space.into_plan().is_err_and(|error| error.to_string().contains("too small")));
}

#[test]
fn rearranging_the_declared_order_keeps_the_direction_of_every_transition() {
    let part_within = "ctmc module a x : [0..3] init 3; y : [0..3]; [] x>0 & y<3 -> (x'=x-1) & (y'=y+1);
            [go] y>0 -> (y'=y-1); [back] x<3 -> (x'=x+1); endmodule
        module b p : [0..3] init 3; q : [0..3]; [] p>0 -> (p'=p-1) & (q'=q+1); [] q>0 -> (p'=p+1) & (q'=q-1); endmodule
        module c z : [0..3]; [go] z<3 -> (z'=z+1); [back] z>0 -> (z'=z-1); endmodule";
    let flag_between = modules(2, |i| {
        format!(
            "n{i} : [0..63]; f{i} : bool; [] !f{i} -> (f{i}'=true); [] f{i} & n{i}<63 -> (n{i}'=n{i}+1) & (f{i}'=false);"
        )
    });
    let declared_early = "ctmc global g : [0..2]; module a x : [0..2]; [] x<2 -> (x'=x+1); endmodule
        module b y : [0..2]; [] y<2 -> (y'=y+1) & (g'=2-y); endmodule";
    for (text, order) in
        [(part_within, &[0, 1, 4, 2, 3][..]), (&flag_between, &[0, 2, 1, 3]), (declared_early, &[1, 0, 2])]
    {
        let mut space = explore(text);
        assert_eq!(space.reachable().unwrap().diagram.order(), order);
        let states = states_of(&space.into_plan().unwrap(), order.len());
        let index_of: std::collections::BTreeMap<_, _> = states.iter().zip(0..).collect();
        for (from, row) in breadth_first(&compile(text)).rows {
            assert!(row.keys().all(|to| from.cmp(to) == index_of[&from].cmp(&index_of[to])));
        }
    }
}

#[test]
fn rates_and_guards_may_differ_in_every_state() {
    let walk = |down: &str| {
        format!(
            "ctmc formula place = x+25*y+625*z; module a x : [0..24]; y : [0..24];
             [] x<24 -> 1+pow(place,0.5)-floor(pow(place,0.5)) : (x'=x+1) + mod(place,3) : true;
             [] y<24 & x*x+y*y+z*z<900 -> mod(place,7) : (y'=y+1); [] y>0 -> {down} : (y'=y-1);
             [up] true -> 1/(1+place) : true; [up] x>0 -> 2 : (x'=x-1); endmodule
             module b z : [0..24]; [up] z<24 -> max(0,x*y-z*z/9) : (z'=z+1); endmodule"
        )
    };
    let states = compare(&compile(&walk("place/(z+1)")), &mut Rng::with_seed(0));
    assert!(states.is_some_and(|states| (10_000..25 * 25 * 25).contains(&states)), "{states:?}");
    // A fault in one state among them all.
    assert_eq!(compare(&compile(&walk("(place=7777 ? -1 : place)")), &mut Rng::with_seed(0)), None);
}

#[test]
fn such_rates_take_no_memory() {
    let step = |v: &str| format!("{v} : [0..69]; [] {v}<69 -> 1+1/(1+x+70*y+4900*z) : ({v}'={v}+1);");
    let model = compile(&format!("ctmc module m {} endmodule", ["x", "y", "z"].map(step).join(" ")));
    // One entry for each transition would take 64 MB.
    let context = Context { memory: Budget::new(16 << 20), ..Context::default() };
    assert_eq!(
        generate::explore_by(&context, &model, Way::Diagram).unwrap().into_plan().unwrap().tiling.states(),
        343_000
    );
}

#[test]
fn a_dense_matrix_gets_narrow_tiles_and_a_dense_tile_is_refused_before_it_is_whole() {
    let coins = modules(16, |i| format!("x{i} : [0..1]; [a] true -> 1 : (x{i}'=0) + 2 : (x{i}'=1);"));
    let Plan { tiling, source, .. } = explore(&coins).into_plan().unwrap();
    assert_eq!(tiling.columns(0), 0..8);
    // Its 67 million transitions would take 2 GB.
    let error = source.reader().unwrap().read(0..1024, &mut Columns::default()).unwrap_err();
    assert!(matches!(error, Error::Resources(_)), "{error}");
}

#[test]
fn a_wide_variable_keeps_its_exceptions() {
    for (range, top) in [("[-3000..3000]", 3000), ("int", 2500)] {
        let text = format!(
            "ctmc module a n : {range} init 0; on : bool; [] n<{top} & n!=1777 -> 2 : (n'=n+1) + 0.3 : (n'=min(n+3,{top}));
             [] n>-700 & (on | n>=1234) -> 1.5+n/4000 : (n'=n-1); [] n>1000 & n<=2000 -> 0.1 : (n'=1500) & (on'=!on);
             [both] n<100 -> 3 : (n'=n+2); [both] n>50 & n<900 -> 5 : (n'=n+2); [both] mod(n,97)=0 -> (n'=n<0 ? 0 : 5); endmodule
             module b m : [0..2]; [both] true -> (m'=n>400 ? 2 : 1); endmodule"
        );
        assert!(compare(&compile(&text), &mut Rng::with_seed(0)).is_some_and(|states| states > 10_000));
    }
}
