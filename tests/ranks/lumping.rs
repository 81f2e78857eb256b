//! Reducing and comparing chains that ranks share.

use crate::{agreed, grid, on_ranks};
use ctmc::{DistributionFile, Input, Properties, Result, Solver};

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

/// Rooms of machines, whose rates add up with different roundings on different ranks.
const ROOMS: &str = r#"ctmc
    module first a : [0..11]; [] a<11 -> (11-a)*0.1 : (a'=a+1); [] a>0 -> a*0.7 : (a'=a-1); endmodule
    module second = first [a=b] endmodule
    module third = first [a=c] endmodule
    module fourth = first [a=d] endmodule
    label "fine" = a+b+c=0;
    rewards "last" true : 0.1*d; endrewards"#;

#[test]
fn ranks_share_the_refinement_and_give_the_same_blocks() {
    let folder = tempfile::tempdir().unwrap();
    let asked = ["filter(count, a+b+c+d>30)", "filter(first, a+b+c+d, a+b+c+d>40)"];
    let job = |solver: Solver, start: &str, map: &str| -> Result<_> {
        let chain = solver.load(&Input::text("rooms.sm", format!("{ROOMS} {start}")))?;
        let whole = solver.reduce(&chain, None)?;
        solver.write_map(&whole, DistributionFile::create_for(&solver, folder.path().join(map))?)?;
        let properties = asked.into_iter().fold(Properties::new(), Properties::property);
        let part = solver.reduce(&chain, Some(&properties))?.chain;
        let values: Vec<_> = solver.check(&part, &properties)?.proved()?.results.iter().map(|it| it.value).collect();
        assert!(whole.drift < 1e-14 && solver.compare(&chain, &whole.chain)?.difference.is_none());
        Ok((solver.build(&whole.chain)?.states, solver.build(&part)?.states, values))
    };
    for (ranks, start) in [(2, ""), (3, "init a=11 & b+c+d=3 endinit")] {
        let alone = job(Solver::new(), start, "alone.npy").unwrap();
        assert_eq!((alone.0, alone.1), (Some(34 * 12), Some(45)));
        assert_eq!(agreed(ranks, |solver| job(solver, start, "shared.npy")), alone);
        let [alone, shared] = ["alone.npy", "shared.npy"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
        assert!(alone == shared);
    }
}

#[test]
fn ranks_refine_through_scratch_files() {
    let results = on_ranks(2, |ranks| {
        let (roomy, cramped) = (
            Solver::new().threads(1).ranks(ranks.clone())?,
            Solver::new().threads(1).memory(24 << 20).ranks(ranks.clone())?,
        );
        let chain = roomy.load(&Input::text("rooms.sm", ROOMS))?;
        roomy.build(&chain)?;
        Ok(roomy.build(&cramped.reduce(&chain, None)?.chain)?.states)
    });
    assert!(results.into_iter().all(|states| states.unwrap() == Some(34 * 12)));
}
