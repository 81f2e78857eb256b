//! Damaged files are read or refused, and never cause a panic or pass the memory cap.

use crate::dialects::{PRISM_FILES, TEXTS, numpy_archives};
use crate::round_trip::random_chain;
use crate::*;
use fastrand::Rng;

#[path = "../support/mutate.rs"]
mod mutate;
use mutate::mutated;

/// Reads all of a store, as queries would.
fn walk(context: &Context, store: &Store) -> Result<()> {
    store.verify(context)?;
    store.matrix.for_each_tile(|tile| {
        tile.for_each_entry(|from, to, rate| assert!(from.max(to) < store.matrix.states() && rate > 0.0));
        Ok(())
    })?;
    let count = store.matrix.states().min(100) as usize;
    store.states.in_user_order(0, &mut vec![0; count])?;
    store.states.name(0)?;
    store.states.named("a")?;
    let labels = store.vocabulary.labels.iter().map(|label| &label.holds);
    let rewards = store.vocabulary.rewards.iter().flat_map(|reward| [&reward.state, &reward.transition]).flatten();
    labels.chain(rewards).try_for_each(|value| Evaluated::new(value, &*store.states).fill(0, &mut vec![0.0; count]))
}

/// Some variants must get through, or the test would only be trying the header.
fn fuzz(folder: &Folder, name: &str, opened: &str, rounds: usize, variant: &dyn Fn(&mut Rng) -> Vec<u8>) {
    let (mut rng, mut accepted) = (Rng::with_seed(rounds as u64), 0);
    for _ in 0..rounds {
        folder.put(name, variant(&mut rng));
        if let Ok(store) = folder.open(opened) {
            walk(&folder.context, &store).unwrap();
            accepted += 1;
        }
    }
    assert!(accepted > 0 && accepted < rounds, "{name}: {accepted} of {rounds}");
}

#[test]
fn text_formats() {
    let folder = Folder::new();
    for (extension, text) in TEXTS {
        let name = format!("c.{extension}");
        fuzz(&folder, &name, &name, 600, &|rng| mutated(rng, text.as_bytes()));
    }
    for (name, text) in PRISM_FILES {
        PRISM_FILES.iter().for_each(|(name, text)| drop(folder.put(name, text)));
        fuzz(&folder, name, "c.tra", 600, &|rng| mutated(rng, text.as_bytes()));
    }
}

#[test]
fn numpy_formats() {
    let folder = Folder::new();
    for members in numpy_archives() {
        let whole = zipped(&members);
        fuzz(&folder, "c.npz", "c.npz", 400, &|rng| {
            let (mut members, place) = (members.clone(), rng.usize(..members.len()));
            members[place].1 = mutated(rng, &members[place].1);
            if rng.u8(..4) == 0 { mutated(rng, &whole) } else { zipped(&members) }
        });
    }
}

#[test]
fn umb() {
    let folder = Folder::new();
    formats::write(&folder.context, &random_chain(&mut Rng::with_seed(5), &folder.context), &folder.path("c.umb"))
        .unwrap();
    let whole = gunzipped(&std::fs::read(folder.path("c.umb")).unwrap());
    fuzz(&folder, "c.umb", "c.umb", 4000, &|rng| {
        let mut builder = tar::Builder::new(Vec::new());
        let victim = if rng.bool() { 0 } else { rng.usize(..14) };
        for (place, member) in tar::Archive::new(&whole[..]).entries().unwrap().map(Result::unwrap).enumerate() {
            let (mut header, start) = (member.header().clone(), member.raw_file_position() as usize);
            let bytes = &whole[start..][..member.size() as usize];
            let bytes = if place == victim { mutated(rng, bytes) } else { bytes.to_vec() };
            header.set_size(bytes.len() as u64);
            header.set_cksum();
            builder.append(&header, &bytes[..]).unwrap();
        }
        if rng.u8(..8) == 0 { mutated(rng, &whole) } else { builder.into_inner().unwrap() }
    });
}

#[test]
fn stores() {
    let (folder, mut rng) = (Folder::new(), Rng::with_seed(6));
    let generated = random_chain(&mut Rng::with_seed(5), &folder.context);
    for store in [generated, folder.read("c.csv", TEXTS[15].1).unwrap()] {
        store.save(&folder.context, &folder.path("sound")).unwrap();
        let sound = std::fs::read(folder.path("sound")).unwrap();
        let read = |bytes: &[u8]| walk(&folder.context, &Store::open(&folder.context, &folder.put("damaged", bytes))?);
        read(&sound).unwrap();
        for _ in 0..2000 {
            let damaged = mutated(&mut rng, &sound);
            // Bytes put just before the catalogue belong to nothing, and so do no harm.
            if read(&damaged).is_ok() && damaged != sound {
                assert!(damaged.len() > sound.len());
                assert_eq!(rates(&Store::open(&folder.context, &folder.path("damaged")).unwrap()), rates(&store));
            }
        }
        // Adding a multiple of its polynomial leaves a CRC-32 as it was, so this reaches the parsers.
        for (start, shift) in (0..sound.len() - 6).flat_map(|start| (0..8).map(move |shift| (start, shift))) {
            let mut forged = sound.clone();
            let noise = (0x1_db71_0641u64 << shift).to_le_bytes();
            forged[start..].iter_mut().zip(noise).for_each(|(byte, noise)| *byte ^= noise);
            let _ = read(&forged);
        }
        // The catalogue, with its checksum made to fit.
        let (body, trailer) = sound.split_at(sound.len() - 20);
        let (blocks, catalogue) =
            body.split_at(body.len() - u64::from_le_bytes(trailer[..8].try_into().unwrap()) as usize);
        let forge = |catalogue: &[u8]| {
            let (length, checksum) = (catalogue.len() as u64, crc32fast::hash(catalogue));
            read(&[blocks, catalogue, &length.to_le_bytes(), &checksum.to_le_bytes(), &trailer[12..]].concat())
        };
        forge(catalogue).unwrap();
        (0..4000).for_each(|_| drop(forge(&mutated(&mut rng, catalogue))));
    }
}
