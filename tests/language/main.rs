//! Expressions, the PRISM language, and the checking of properties.

mod expressions;
mod fuzz;
mod limits;
mod logic;
mod models;
mod properties;

use ctmc::Result;
use ctmc::analysis::{Goal, Method};
use ctmc::bounds::Bounds;
use ctmc::check::{self, Outcome, Value};
use ctmc::context::Context;
use ctmc::engine::Engine;
use ctmc::prism::{self, Constants, PropertyList};
use ctmc::store::Store;

const GOAL: Goal = Goal { precision: 1e-6, method: Method::Auto, distribution: false };

struct Chain {
    store: Store,
    engine: Engine,
}

impl Chain {
    fn build(context: &Context, text: &str) -> Result<Self> {
        let store = ctmc::generate::store(context, &prism::compile(context, "model.sm", text, &Constants::new())?)?;
        Ok(Self { engine: Engine::new(context, store.matrix.clone())?, store })
    }

    #[track_caller]
    fn new(text: &str) -> Self {
        Self::build(&Context::default(), text).unwrap_or_else(|error| panic!("{error}"))
    }

    fn check(&self, file: &str) -> Result<Vec<Outcome>> {
        self.check_list(
            &PropertyList::parse(self.engine.context(), "file.props", file.to_owned().into())?,
            &Constants::new(),
        )
    }

    fn check_list(&self, list: &PropertyList<'_>, constants: &Constants) -> Result<Vec<Outcome>> {
        let properties = list.compile(&self.store.vocabulary, constants, &|_| Ok(None))?;
        Ok(check::check(&self.engine, &self.store, &properties, GOAL)?.outcomes)
    }

    #[track_caller]
    fn outcome(&self, property: &str) -> Outcome {
        self.check(property).unwrap_or_else(|error| panic!("{error}")).pop().unwrap()
    }

    #[track_caller]
    fn number(&self, property: &str) -> Bounds {
        match self.outcome(property) {
            Outcome { value: Value::Number(value), shortfall: None, .. } => value,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn holds(&self, property: &str) -> bool {
        match self.outcome(property) {
            Outcome { value: Value::Truth(Some(holds)), shortfall: None, .. } => holds,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn expect(&self, property: &str, expected: f64) {
        assert_encloses(self.number(property), expected, property);
    }

    #[track_caller]
    fn exactly(&self, property: &str, expected: f64) {
        assert_eq!(self.number(property), Bounds::exact(expected), "{property}");
    }
}

/// The expected values are computed in doubles, so they get a little slack.
#[track_caller]
fn assert_encloses(value: Bounds, expected: f64, what: &str) {
    let slack = if expected.is_finite() { 1e-11 * expected.abs() } else { 0.0 };
    assert!(value.lower <= expected + slack && expected - slack <= value.upper, "{what}: {value:?} misses {expected}");
    assert!(value.meets(GOAL.precision), "{what}: {value:?} is too wide");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().unwrap_or_else(|| panic!("accepted, instead of: {words}")).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
