//! A compressed matrix must give the chain that its entries give one by one.

use crate::sorting::{SIDE, exits, queues};
use crate::*;
use ctmc::Compressed;
use ctmc::formats::{Importer, InitialChoice, StateValues};
use fastrand::Rng;

type Triples = Vec<(u64, u64, f64)>;

fn import(context: &Context, states: u64, triples: &Triples, by_columns: bool) -> ctmc::Result<Store> {
    let mut lines: Vec<_> = triples.iter().map(|&(i, j, v)| if by_columns { (j, i, v) } else { (i, j, v) }).collect();
    lines.sort_by_key(|entry| entry.0);
    let starts: Vec<_> = (0..=states).map(|line| lines.partition_point(|entry| entry.0 < line)).collect();
    let (indices, values): (Vec<_>, Vec<_>) = lines.iter().map(|&(_, index, value)| (index as i32, value)).unzip();
    let matrix = Compressed { by_columns, starts: &starts, indices: &indices, values: &values };
    Importer::new(context, None).finish_with(matrix, &options(states))
}

fn one_by_one(states: u64, triples: &Triples) -> ctmc::Result<Store> {
    let mut importer = Importer::new(&Context::default(), Some(states));
    triples.iter().try_for_each(|&(from, to, value)| importer.push(from, to, value))?;
    importer.finish(&options(states))
}

fn options(states: u64) -> ImportOptions {
    let rewards = vec![("number".into(), StateValues::Dense((0..states).map(|state| state as f64).collect()))];
    ImportOptions { initial: Some(InitialChoice::State("2".into())), rewards, labels: Vec::new() }
}

/// Rates have few digits, so that repeats add up alike in any order.
fn shapes(rng: &mut Rng) -> Vec<(u64, Triples)> {
    let mut scattered = |states: u64, count: u64, reach: u64| {
        let entry = |_| {
            let from = rng.u64(..states);
            (from, (from + rng.u64(..reach)) % states, f64::from(rng.u8(..)) / 8.0)
        };
        (states, (0..count).map(entry).collect())
    };
    let mut shapes = vec![
        scattered(5, 12, 5),
        scattered(40, 9000, 4),
        scattered(3001, 20_000, 5),
        scattered(17_000, 140_000, 17_000),
    ];
    let mut numbers = Vec::from_iter(0..SIDE.pow(3));
    for _ in 0..2 {
        shapes.push((SIDE.pow(3), queues(&numbers).into_iter().map(|((from, to), rate)| (from, to, rate)).collect()));
        rng.shuffle(&mut numbers);
    }
    shapes
}

fn with_diagonal(states: u64, rates: &Triples) -> Triples {
    let (mut sums, mut entries) = (vec![0.0; states as usize], rates.clone());
    entries.retain(|(from, to, _)| from != to);
    entries.iter().for_each(|&(from, _, rate)| sums[from as usize] -= rate);
    entries.extend((0..).zip(sums).map(|(state, sum)| (state, state, sum)));
    entries
}

#[test]
fn rows_and_columns_give_the_same_chain_as_single_entries() {
    let folder = Folder::new();
    for (case, (states, bare)) in shapes(&mut Rng::with_seed(3)).into_iter().enumerate() {
        let generator = with_diagonal(states, &bare);
        let transposed = generator.iter().map(|&(from, to, value)| (to, from, value)).collect();
        for (kind, triples) in [bare, generator, transposed].iter().enumerate() {
            let expected = one_by_one(states, triples).unwrap();
            let found = import(&folder.context, states, triples, (case + kind) % 2 == 1).unwrap();
            found.save(&folder.context, &folder.path("store")).unwrap();
            for found in [Store::open(&folder.context, &folder.path("store")).unwrap(), found] {
                assert_eq!(rates(&found), rates(&expected), "case {case}, kind {kind}");
                assert_eq!(found.matrix.transitions(), expected.matrix.transitions());
                let by_user = |store: &Store| {
                    let exits = exits(&store.matrix);
                    order(store).into_iter().map(|state| exits[state as usize]).collect::<Vec<_>>()
                };
                assert_eq!(by_user(&found), by_user(&expected));
                assert_eq!((initial(&found), reward(&found, "number")), (vec![2], reward(&expected, "number")));
            }
        }
    }
}

#[test]
fn a_matrix_that_would_crowd_the_memory_is_packed() {
    let (states, triples) = shapes(&mut Rng::with_seed(3)).swap_remove(3);
    let found = import(&capped(20), states, &triples, false).unwrap();
    assert!(found.matrix.stored_bytes().unwrap() < found.matrix.unpacked_bytes());
    assert_eq!(rates(&found), rates(&one_by_one(states, &triples).unwrap()));
}

#[test]
fn wrong_entries_are_named() {
    let good = [(0, 1, 1.0), (1, 2, 2.0), (2, 0, 3.0)];
    for wrong in [(1, 0, -1.0), (1, 0, f64::NAN), (1, 1, f64::INFINITY), (1, 1, -7.0), (1, 3, 1.0), (1, u64::MAX, 1.0)]
    {
        let triples = [&good[..], &[wrong]].concat();
        let error = import(&Context::default(), 3, &triples, false).err().unwrap();
        assert_eq!(error.to_string(), one_by_one(3, &triples).err().unwrap().to_string());
    }
    for starts in [&[][..], &[1, 2], &[0, 2, 1], &[0, 1, 3], &[0, -1, 2]] {
        let matrix = Compressed { by_columns: false, starts, indices: &[1, 0], values: &[1.0, 1.0] };
        let error = Importer::new(&Context::default(), None).finish_with(matrix, &Default::default()).err().unwrap();
        assert!(error.to_string().contains("must ascend"), "{error}");
    }
}
