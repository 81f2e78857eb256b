//! Seeded damage for fuzz tests.

use fastrand::Rng;

const STRANGERS: [&str; 26] = [
    "0",
    "1",
    "7",
    "-1",
    "1e308",
    "1e-320",
    "nan",
    "inf",
    "1/0",
    "4294967296",
    "1000000000000000000",
    "18446744073709551615",
    "\"",
    ",",
    ";",
    ":",
    "\n",
    "\r",
    " ",
    "(",
    ")",
    "[",
    "#",
    "é",
    "\0",
    "",
];

pub fn mutated(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let [start, other] = [(); 2].map(|()| rng.usize(..=bytes.len()));
        let end = bytes.len().min(start + rng.usize(..12));
        let stranger = rng.choice(STRANGERS).unwrap().bytes();
        match rng.u8(..12) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 => drop(bytes.splice(other..other, bytes[start..end].to_vec())),
            3 => bytes[start..end].fill(rng.choice([0, 0x7f, 0xff]).unwrap()),
            4..7 => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
            7 | 8 => drop(bytes.splice(start..start, stranger)),
            // Replacing a whole number keeps most files well formed.
            _ => {
                let start = start + bytes[start..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
                let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                bytes.splice(start..start + digits, stranger);
            }
        }
    }
    bytes
}
