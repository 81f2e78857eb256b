use ctmc::context::Context;
use ctmc::store::{Block, Cached, Columns, Draft, Encoder, Expected, Matrix, Run, Store, Tiling, Unpacker};
use ctmc::{Error, Input, Query, Solver};

#[test]
fn a_block_has_the_bytes_that_the_manual_shows() {
    let manual = include_str!("../../docs/store-format.md");
    let example = manual.split("```text").nth(1).unwrap().split("```").next().unwrap();
    let is_hex = |word: &&str| word.bytes().all(|digit| digit.is_ascii_hexdigit());
    let shown: String = example.lines().flat_map(|line| line.split_whitespace().take_while(is_hex)).collect();
    let matrix = Matrix::from_triples(&Context::default(), 3, &[(0, 1, 1.0), (1, 2, 1.0), (2, 0, 2.0)]).unwrap();
    let Some(Cached::Packed(bytes)) = matrix.in_memory(0) else { panic!("a small matrix stays in memory") };
    assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), shown);
}

#[test]
fn indices_and_offsets_pass_32_bits() {
    let states = (1 << 33) + 100_000;
    let tiling = Tiling::uniform(states);
    let last = tiling.tiles() - 1;
    let diagonal = |row, column| (0..20).map(move |k| (row + k, column + k)).collect::<Vec<_>>();
    let scattered = (1..=200).rev().map(|k| (states - 30_000_000 * k, states - k)).collect();
    for (tile, pairs, plain) in
        [(0, diagonal(states - 20, 0), false), (last, diagonal(0, states - 20), false), (last, scattered, true)]
    {
        let runs = pairs.iter().map(|&(row, column)| Run { row, column, length: 1, rate: 2.0 }).collect();
        let mut draft = Draft::default();
        Encoder::default().encode(&tiling, tile, &mut Columns { runs, ..Columns::default() }, &mut draft).unwrap();
        let ((bytes, unpacked_bytes), mut block) = (draft.pack(states), Block::default());
        let expected = Expected { tiling: &tiling, tiles: tile..tile + 1, unpacked_bytes, checked: false };
        Unpacker::default().unpack(&bytes, &expected, &mut block).unwrap();
        let mut found = Vec::new();
        block.tile(tile).for_each_entry(|from, to, _| found.push((from, to)));
        assert_eq!((found, block.tile(tile).plain().is_some()), (pairs, plain));
    }
}

/// The files in `version-1` are never written again: every later release must read them.
#[test]
fn stores_of_version_1_open_whole() {
    let solver = Solver::new().precision(1e-10);
    for (store, source) in [("line.ctmc", "line.sm"), ("server.ctmc", "server.csv"), ("wide.ctmc", "wide.sm")] {
        let load = |file| solver.load(&Input::new(format!("tests/store/version-1/{file}"))).unwrap();
        let (stored, fresh) = (load(store), load(source));
        assert!(solver.verify(&stored).unwrap());
        let solve = |chain| solver.steady_state(chain, &Query::new().distribution(true)).unwrap().proved().unwrap();
        let (stored, fresh) = (solve(&stored), solve(&fresh));
        assert_eq!((stored.states, stored.transitions), (fresh.states, fresh.transitions));
        assert_eq!(stored.results.len(), fresh.results.len());
        for entry in &fresh.results {
            assert!(stored.get(&entry.name).unwrap().contains(fresh.get(&entry.name).unwrap().value), "{}", entry.name);
        }
        let [stored, fresh] = [stored, fresh].map(|solution| solution.distributions[0].to_vec().unwrap());
        approx::assert_abs_diff_eq!(&stored[..], &fresh[..], epsilon = 1e-10);
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_an_error_that_names_the_file() {
    let (context, folder) = (Context::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("queues.ctmc");
    super::queues(&context, 1).save(&context, &path).unwrap();
    let whole = std::fs::read(&path).unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Store::open(&context, &path)?.verify(&context)
    };
    read(&whole).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&flipped[..], &whole[..at]] {
            assert!(matches!(read(damaged), Err(Error::Store { path: named, .. }) if named == path), "byte {at}");
        }
    }
}

#[test]
fn saving_replaces_only_a_store() {
    let (context, folder) = (Context::default(), tempfile::tempdir().unwrap());
    let (notes, store) = (folder.path().join("notes.txt"), folder.path().join("queues.ctmc"));
    std::fs::write(&notes, "mine").unwrap();
    assert!(super::queues(&context, 1).save(&context, &notes).unwrap_err().to_string().contains("not a store"));
    assert_eq!(std::fs::read_to_string(&notes).unwrap(), "mine");

    super::queues(&context, 1).save(&context, &store).unwrap();
    let (earlier, larger) = (Store::open(&context, &store).unwrap(), super::queues(&context, 2));
    let cancelled = Context { cancelled: std::sync::Arc::new(true.into()), ..Context::default() };
    assert!(matches!(larger.save(&cancelled, &store), Err(Error::Cancelled)));
    assert_eq!(Store::open(&context, &store).unwrap().matrix.states(), 8);
    larger.save(&context, &store).unwrap();
    assert_eq!(Store::open(&context, &store).unwrap().matrix.states(), 27);
    earlier.verify(&context).unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
}
