//! Models that a caller has put together wrongly.

use crate::oracle::compile;
use ctmc::context::Context;
use ctmc::generate;
use ctmc::model::{Factor, Model, Start};
use std::sync::Arc;

/// Reads and writes `variables`, and always makes the same move.
struct Stubborn {
    variables: Vec<usize>,
    rate: f64,
    values: Vec<i32>,
}

impl Factor for Stubborn {
    fn reads(&self) -> &[usize] {
        &self.variables
    }

    fn writes(&self) -> &[usize] {
        &self.variables
    }

    fn moves(&self, _: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> ctmc::Result<()> {
        emit(self.rate, &self.values);
        Ok(())
    }
}

fn assert_refused(cause: &str, spoil: impl FnOnce(&mut Model)) {
    let mut model = compile("ctmc module m x : [0..1]; y : [0..1]; z : [0..1]; [] x=0 -> (x'=1); endmodule");
    spoil(&mut model);
    let error = generate::explore(&Context::default(), &model).err().expect(cause).to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_wrong_factor_is_refused_with_its_cause() {
    for (variables, rate, values, cause) in [
        (vec![3], 1.0, vec![0], "does not exist"),
        (vec![2, 1], 1.0, vec![0, 0], "do not ascend"),
        (vec![0], 1.0, vec![0], "twice"),
        (vec![1], -1.0, vec![1], "(x=0, y=0, z=0)"),
        (vec![1], f64::NAN, vec![1], "(x=0, y=0, z=0)"),
        (vec![1], 1.0, vec![2], "(x=0, y=0, z=0)"),
        (vec![1], 1.0, vec![], "(x=0, y=0, z=0)"),
    ] {
        assert_refused(cause, |model| model.events[0].factors.push(Arc::new(Stubborn { variables, rate, values })));
    }
}

#[test]
fn so_is_a_wrong_start() {
    for (starts, cause) in [
        (vec![], "no state"),
        (vec![(vec![0], 1.0)], "one value for each"),
        (vec![(vec![0, 0, 0], -1.0)], "negative"),
        (vec![(vec![0, 5, 0], 1.0)], "`y` is outside its range"),
    ] {
        assert_refused(cause, |model| model.start = Start::Distribution(starts));
    }
}
