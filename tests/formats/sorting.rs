//! The external sort, and the renumbering that users must not see.

use crate::*;
use ctmc::formats::{Importer, InitialChoice, StateValues};
use ctmc::rows::{self, Entry, Sorted, Sorter, Spool};
use fastrand::Rng;

pub fn exits(matrix: &Matrix) -> Vec<(f64, f64)> {
    let mut exits = Vec::new();
    let visit = matrix.for_each_tile(|tile| {
        exits.extend(tile.columns().map(|state| (tile.exit_rate(state), tile.exit_remainder(state))));
        Ok(())
    });
    visit.map(|()| exits).unwrap()
}

#[test]
fn a_sort_through_the_disk_is_stable_for_skewed_keys() {
    let (context, mut rng) = (capped(12), Rng::with_seed(1));
    let (keys, mut spool) = (100_000, Spool::new(&context));
    let mut expected = vec![Vec::new(); keys as usize];
    for from in 0..600_000 {
        let to = if rng.bool() { rng.u64(..keys) } else { 500 + rng.u64(..40) };
        spool.push(Entry { from, to, rate: 1.0 }).unwrap();
        expected[to as usize].push(from);
    }
    let sorted = Sorted::new(&context, spool, keys).unwrap();
    let mut cursor = sorted.cursor(&context).unwrap();
    for (key, expected) in (0..).zip(expected) {
        assert!(cursor.items(key).unwrap().iter().map(|item| item.from).eq(expected));
    }
}

#[test]
fn columns_and_exit_rates_are_exact_in_memory_and_beyond_it() {
    for (context, states, count) in
        [(Context::default(), 7, 30), (capped(256), 3000, 40_000), (capped(24), 50_000, 300_000)]
    {
        let (mut rng, mut sorter) = (Rng::with_seed(states), Sorter::new(&context, states));
        // Rates are multiples of 2^-70, so integers hold the sums that doubles cannot.
        let (mut expected, mut sums) = (Rates::new(), vec![0i128; states as usize]);
        for _ in 0..count {
            let (from, to) = (rng.u64(..states), rng.u64(..states));
            let units = i128::from(rng.u8(1..)) << if to % 2 == 0 { 70 } else { 0 };
            sorter.push(from, to, units as f64 / 2f64.powi(70)).unwrap();
            *expected.entry((from, to)).or_default() += units as f64 / 2f64.powi(70);
            sums[from as usize] += if from == to { 0 } else { units };
        }
        let matrix = sorter.finish().unwrap();
        assert_eq!(entries(&matrix), expected);
        let units = |part: f64| (part * 2f64.powi(70)) as i128;
        assert!(exits(&matrix).into_iter().map(|(sum, remainder)| units(sum) + units(remainder)).eq(sums));
        let reversed = rows::transpose(&context, &matrix).unwrap();
        assert_eq!(entries(&reversed), expected.into_iter().map(|((from, to), rate)| ((to, from), rate)).collect());
        assert_eq!(exits(&reversed), exits(&matrix));
    }
}

pub const SIDE: u64 = 28;

/// Three independent queues, with state `s` of the lexicographic order numbered `numbers[s]`.
pub fn queues(numbers: &[u64]) -> Rates {
    let mut rates = Rates::new();
    for (state, &number) in (0..).zip(numbers) {
        for (step, rate) in
            [(1, 1.0), (SIDE, 3.0), (SIDE * SIDE, 5.0)].into_iter().filter(|(step, _)| state / step % SIDE > 0)
        {
            let below = numbers[(state - step) as usize];
            rates.extend([((below, number), rate), ((number, below), rate + 1.0)]);
        }
    }
    rates
}

fn import(rates: &Rates, options: &ImportOptions) -> Store {
    let mut importer = Importer::new(&Context::default(), None);
    rates.iter().for_each(|(&(from, to), &rate)| importer.push(from, to, rate).unwrap());
    importer.finish(options).unwrap()
}

#[test]
fn a_shuffled_chain_is_renumbered_unseen() {
    let mut numbers: Vec<_> = (0..SIDE.pow(3)).collect();
    let counting: Vec<_> = numbers.iter().map(|&number| number as f64).collect();
    let natural = import(&queues(&numbers), &ImportOptions::default());
    assert_eq!(order(&natural), numbers);

    Rng::with_seed(1).shuffle(&mut numbers);
    let options = ImportOptions {
        initial: Some(InitialChoice::State("77".into())),
        rewards: vec![("number".into(), StateValues::Dense(counting.clone()))],
        labels: vec![("five".into(), StateValues::Sparse(vec![(5, 1.0)]))],
    };
    let (folder, shuffled) = (Folder::new(), import(&queues(&numbers), &options));
    shuffled.save(&folder.context, &folder.path("store")).unwrap();
    let shuffled = Store::open(&folder.context, &folder.path("store")).unwrap();
    assert_eq!(rates(&shuffled), queues(&numbers));
    assert_eq!(initial(&shuffled), [77]);
    assert_eq!(variable(&shuffled, "state"), counting);
    assert_eq!(reward(&shuffled, "number")[0], counting);
    assert_eq!(label(&shuffled, "five").iter().rposition(|&holds| holds == 1.0), Some(5));
    // Left as it came, it would take several bytes for each transition.
    assert!(shuffled.matrix.stored_bytes().unwrap() < shuffled.matrix.transitions() / 2);

    formats::write(&capped(24), &shuffled, &folder.path("c.drn")).unwrap();
    assert_eq!(rates(&folder.open("c.drn").unwrap()), queues(&numbers));
}

#[test]
fn variables_give_the_order_where_a_file_has_them() {
    let (folder, mut numbers) = (Folder::new(), Vec::from_iter(0..SIDE.pow(3)));
    Rng::with_seed(2).shuffle(&mut numbers);
    let digits = |state: u64| format!("{},{},{}", state / SIDE / SIDE, state / SIDE % SIDE, state % SIDE);
    let valuations: String =
        (0..).zip(&numbers).map(|(state, number)| format!("{number}:({})\n", digits(state))).collect();
    folder.put("c.sta", format!("(a,b,c)\n{valuations}"));
    let lines: String = queues(&numbers).iter().map(|((from, to), rate)| format!("{from} {to} {rate}\n")).collect();
    let store = folder.read("c.tra", format!("ctmc\n{lines}")).unwrap();
    let order = order(&store);
    assert!(numbers.iter().map(|&number| order[number as usize]).eq(0..SIDE.pow(3)));
}

#[test]
fn threads_report_the_first_fault_with_its_line() {
    let mut lines: Vec<_> = (0..100_000).map(|state| format!("{state} {} 0.5", state + 1)).collect();
    (lines[61_234], lines[80_000]) = ("7 8 -1".into(), "7 x".into());
    let error = Folder::new().read("c.tra", format!("ctmc\n{}", lines.join("\n"))).err().unwrap();
    assert!(error.to_string().contains("line 61236: the rate -1.0 is negative"), "{error}");
}
