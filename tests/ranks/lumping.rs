//! Reducing and comparing chains that ranks share.

use crate::{agreed, grid};
use ctmc::{Properties, Result, Solver};

#[test]
fn ranks_reduce_and_compare_as_one_process_does() {
    let job = |solver: Solver| -> Result<_> {
        let (chain, other) = (solver.load(&grid(18))?, solver.load(&grid(19))?);
        let reduced = solver.reduce(&chain, Some(&Properties::new().property(r#"S=? ["crowded"]"#)))?.chain;
        let differences = [solver.compare(&chain, &reduced)?.difference, solver.compare(&chain, &other)?.difference];
        assert!(differences[0].is_none());
        Ok((solver.build(&reduced)?.transitions, differences[1].as_ref().expect("the queues differ").path.len()))
    };
    assert_eq!(agreed(3, job), job(Solver::new()).unwrap());
}
