//! A block on disk is a row of sections: arrays of whole numbers, each as narrow as its largest,
//! under LZ4 where that pays.

/// What is wrong with a block's bytes.
pub type Damage = &'static str;

const SAMPLE: usize = 1 << 14;
const CUT_SHORT: Damage = "it is cut short";

pub fn write<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T]) {
    fn narrow<T: Copy + Into<u64>, const WIDTH: usize>(values: &[T]) -> Vec<u8> {
        let mut narrow = vec![[0; WIDTH]; values.len()];
        for (out, &value) in narrow.iter_mut().zip(values) {
            out.copy_from_slice(&value.into().to_le_bytes()[..WIDTH]);
        }
        narrow.into_flattened()
    }
    let (width, bytes) = match values.iter().fold(0, |bits, &value| bits | value.into()) {
        0..=0xff => (1, narrow::<T, 1>(values)),
        0x100..=0xffff => (2, narrow::<T, 2>(values)),
        0x1_0000..=0xffff_ffff => (4, narrow::<T, 4>(values)),
        _ => (8, narrow::<T, 8>(values)),
    };
    // Decoding costs time on every pass, so a small gain is not worth having.
    let promising = match bytes.len() {
        0..256 => false,
        // Doubles that all differ are common, and slow to try whole.
        length if width == 8 && length > 4 * SAMPLE => {
            lz4_flex::block::compress(&bytes[..SAMPLE]).len() < SAMPLE / 8 * 7
        }
        _ => true,
    };
    let packed = promising.then(|| lz4_flex::block::compress(&bytes));
    let body = packed.as_ref().filter(|packed| packed.len() < bytes.len() / 4 * 3).unwrap_or(&bytes);
    out.push(width);
    out.extend((values.len() as u32).to_le_bytes());
    out.extend((body.len() as u32).to_le_bytes());
    out.extend(body);
}

/// Reads sections in turn.
pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub unpacked: &'a mut Vec<u8>,
    /// The memory that the sections may still fill, so that a false length allocates nothing.
    pub allowance: u64,
}

impl Reader<'_> {
    /// Replaces `out` by the next section, in which `make` turns each number into an element.
    #[inline(always)]
    pub fn read<T>(&mut self, out: &mut Vec<T>, mut make: impl FnMut(u64) -> T) -> Result<(), Damage> {
        #[inline(always)]
        fn widen<const WIDTH: usize>(bytes: &[u8]) -> impl Iterator<Item = u64> {
            bytes.as_chunks::<WIDTH>().0.iter().map(|narrow| {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(narrow);
                u64::from_le_bytes(wide)
            })
        }
        let (width, bytes) = self.next(size_of::<T>())?;
        out.clear();
        out.reserve_exact(bytes.len() / width);
        match width {
            1 => out.extend(widen::<1>(bytes).map(&mut make)),
            2 => out.extend(widen::<2>(bytes).map(&mut make)),
            4 => out.extend(widen::<4>(bytes).map(&mut make)),
            _ => out.extend(widen::<8>(bytes).map(&mut make)),
        }
        Ok(())
    }

    fn next(&mut self, element: usize) -> Result<(usize, &[u8]), Damage> {
        let (&[width], rest) = self.bytes.split_first_chunk().ok_or(CUT_SHORT)?;
        let (count, rest) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
        let (stored, rest) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*stored) as usize).ok_or(CUT_SHORT)?;
        self.bytes = rest;
        let (width, count) = (usize::from(width), u32::from_le_bytes(*count) as usize);
        if !matches!(width, 1 | 2 | 4 | 8) || width > element {
            return Err("a section has an impossible width");
        }
        self.allowance = self.allowance.checked_sub((count * element) as u64).ok_or("it is larger than declared")?;
        let length = count * width;
        if body.len() == length {
            return Ok((width, body));
        }
        if self.unpacked.len() < length {
            self.unpacked.resize(length, 0);
        }
        match lz4_flex::block::decompress_into(body, &mut self.unpacked[..length]) {
            Ok(found) if found == length => Ok((width, &self.unpacked[..length])),
            _ => Err("a section does not decompress"),
        }
    }
}
