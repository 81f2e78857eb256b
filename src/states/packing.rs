//! A state as a *key*: a few words whose order is that of the state's variables, the first foremost.

use crate::simd::vectorised;

/// Where a variable lies in a key, as its distance from `low`.
#[derive(Clone, Copy, Debug)]
pub struct Digit {
    pub word: usize,
    pub shift: u32,
    pub bits: u32,
    pub low: i32,
}

#[derive(Clone, Debug)]
pub struct Packing {
    /// By variable. The last one ends at the last word's lowest bit.
    pub digits: Vec<Digit>,
    pub words: usize,
}

/// The bits that tell the values of a range apart.
pub fn bits_for((low, high): (i32, i32)) -> u32 {
    high.abs_diff(low).max(1).ilog2() + 1
}

impl Packing {
    pub fn new(ranges: impl IntoIterator<Item = (i32, i32)>) -> Self {
        let (mut word, mut shift) = (0, u64::BITS);
        let digit = |range: (i32, i32)| {
            let bits = bits_for(range);
            (word, shift) = if bits > shift { (word + 1, u64::BITS - bits) } else { (word, shift - bits) };
            Digit { word, shift, bits, low: range.0 }
        };
        let mut digits: Vec<_> = ranges.into_iter().map(digit).collect();
        digits.iter_mut().filter(|digit| digit.word == word).for_each(|digit| digit.shift -= shift);
        Self { digits, words: word + 1 }
    }

    pub fn pack(&self, state: &[i32]) -> Vec<u64> {
        let mut key = vec![0; self.words];
        self.digits.iter().zip(state).for_each(|(digit, &value)| digit.set(&mut key, value));
        key
    }

    pub fn unpack(&self, key: &[u64]) -> Vec<i32> {
        self.digits.iter().map(|digit| digit.value(key[digit.word])).collect()
    }
}

impl Digit {
    #[inline(always)]
    fn mask(self) -> u64 {
        (1 << self.bits) - 1
    }

    #[inline]
    pub fn set(self, key: &mut [u64], value: i32) {
        key[self.word] =
            key[self.word] & !(self.mask() << self.shift) | u64::from(value.abs_diff(self.low)) << self.shift;
    }

    /// The variable's value, given its word of a key.
    #[inline(always)]
    pub fn value(self, word: u64) -> i32 {
        self.low.wrapping_add((word >> self.shift & self.mask()) as i32)
    }

    /// `value` for many keys.
    #[inline]
    pub fn values(self, words: &[u64], out: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || {
                let words = &words[..out.len()];
                for lane in 0..out.len() {
                    out[lane] = self.value(words[lane]).into();
                }
            },
        );
    }
}
