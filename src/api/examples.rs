//! The models and matrices that are built in as `example:NAME`.

use crate::error::{Error, Result};

/// A model or matrix that is built into the library.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Example {
    /// What follows `example:`.
    pub name: &'static str,
    /// Its file in the source's `matrices` folder.
    pub file: &'static str,
    /// What it is, in a few words.
    pub summary: &'static str,
    /// The values of the constants that the caller does not give.
    pub defaults: &'static [(&'static str, &'static str)],
    /// The file's content.
    pub text: &'static str,
}

macro_rules! example {
    ($name:literal, $extension:literal, $summary:literal $(, $constant:ident = $value:literal)*) => {
        Example {
            name: $name,
            file: concat!($name, $extension),
            summary: $summary,
            defaults: &[$((stringify!($constant), stringify!($value))),*],
            text: include_str!(concat!("../../matrices/", $name, $extension)),
        }
    };
}

/// Every built-in example.
pub const EXAMPLES: &[Example] = &[
    example!("repair", ".sm", "a machine that fails and is repaired", lambda = 0.01, mu = 0.5),
    example!("queue", ".sm", "a call centre", lines = 9, agents = 4, arrival = 0.8),
    example!("line", ".sm", "a production line of any size", B = 5),
    example!("raid", ".sm", "a disk array that loses its data in the end", disks = 8, parity = 2),
    example!("epidemic", ".sm", "an outbreak that dies out", N = 20, contact = 0.5),
    example!("server", ".csv", "a list of transitions between named states"),
    example!("ring", ".mtx", "a generator matrix"),
];

impl Example {
    /// The example of this name.
    pub fn named(name: &str) -> Result<&'static Self> {
        EXAMPLES.iter().find(|example| example.name == name).ok_or_else(|| {
            let names: Vec<_> = EXAMPLES.iter().map(|example| example.name).collect();
            Error::Input(format!("there is no example `{name}`; the examples are {}", names.join(", ")))
        })
    }
}
