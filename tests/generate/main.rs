//! The generator, against a plain one and at the edges of what models do.

mod listing;
mod logic;
mod malformed;
mod oracle;
mod random;
mod scale;
mod split;
