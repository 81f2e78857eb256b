//! The header of NumPy's `.npy` files.

use std::io::{self, Read};

const MAGIC: &[u8] = b"\x93NUMPY";
const LONGEST_HEADER: u32 = 1 << 16;

/// The start of a `.npy` file of doubles. Each value's little-endian bytes follow, row by row.
pub fn npy_header(shape: &[u64]) -> Vec<u8> {
    Header { element: "<f8".into(), by_column: false, shape: shape.to_vec() }.to_bytes()
}

pub(super) struct Header {
    /// NumPy's code for the type, such as `<f8`.
    pub element: String,
    pub by_column: bool,
    pub shape: Vec<u64>,
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let shape: String = self.shape.iter().map(|length| format!("{length},")).collect();
        let order = if self.by_column { "True" } else { "False" };
        let fields = format!("{{'descr': '{}', 'fortran_order': {order}, 'shape': ({shape}), }}", self.element);
        let before = MAGIC.len() + 4;
        let width = (before + fields.len() + 1).next_multiple_of(64) - before - 1;
        [MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes(), format!("{fields:width$}\n").as_bytes()].concat()
    }

    pub fn read(input: &mut dyn Read) -> io::Result<Self> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "this is no NumPy array of plain numbers");
        let (mut start, mut length) = ([0; 8], [0; 4]);
        input.read_exact(&mut start).map_err(|_| invalid())?;
        input.read_exact(&mut length[..if start[6] == 1 { 2 } else { 4 }])?;
        let length = u32::from_le_bytes(length);
        if !start.starts_with(MAGIC) || length > LONGEST_HEADER {
            return Err(invalid());
        }
        let mut fields = String::new();
        input.take(length.into()).read_to_string(&mut fields)?;
        Self::parse(&fields.replace('"', "'").replace(' ', "")).ok_or_else(invalid)
    }

    fn parse(fields: &str) -> Option<Self> {
        let between = |start: &str, end: char| Some(fields.split_once(start)?.1.split_once(end)?.0);
        let lengths = between("'shape':(", ')')?.split_terminator(',');
        Some(Self {
            element: between("'descr':'", '\'')?.into(),
            by_column: fields.contains("'fortran_order':True"),
            shape: lengths.map(|length| length.parse().ok()).collect::<Option<_>>()?,
        })
    }
}
