//! What each state of a stored chain is: the way from its index to its variables.

mod blob;
mod function;
mod list;
mod packing;
mod ranking;
mod spill;
mod table;
mod user_order;

pub use blob::Blob;
pub use function::{Evaluated, show_state, valuation};
pub use list::List;
pub use packing::{Digit, Packing, bits_for};
pub use ranking::Ranking;
pub use spill::{HeldBlob, Spill, reserve_optional, reserve_share};
pub use table::{Block, Coding, Naming, Table};

use crate::error::Result;
use serde::{Deserialize, Serialize};

/// The fields of every state, by index in the store's order.
pub trait States: Send + Sync {
    /// Writes `field` of the states from `first` on into `out`.
    fn fill(&self, field: usize, first: u64, out: &mut [f64]) -> Result<()>;

    /// All fields of one state, if that costs little more than one of them.
    fn row(&self, _state: u64) -> Option<Vec<i32>> {
        None
    }

    /// The name that a matrix file gave this state, if it names them.
    fn name(&self, _state: u64) -> Result<Option<String>> {
        Ok(None)
    }

    /// The state that a matrix file gave this name.
    fn named(&self, _name: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Writes the store's indices of the states that the user sees from position `first` on.
    fn in_user_order(&self, first: u64, out: &mut [u64]) -> Result<()>;

    /// All that `load` needs.
    fn save(&self) -> Result<SavedStates>;
}

/// `States` as the store keeps them.
pub struct SavedStates {
    pub kind: StatesKind,
    pub blobs: Vec<Blob>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum StatesKind {
    Ranking,
    Table,
    List,
}

/// Rebuilds the description of `count` states with at least `fields` fields from untrusted bytes.
pub fn load(saved: SavedStates, count: u64, fields: usize) -> Result<std::sync::Arc<dyn States>> {
    match saved.kind {
        StatesKind::Ranking => Ok(std::sync::Arc::new(Ranking::load(&saved.blobs, count, fields)?)),
        StatesKind::List => Ok(std::sync::Arc::new(List::load(saved.blobs, count, fields)?)),
        StatesKind::Table => Ok(std::sync::Arc::new(Table::load(saved.blobs, count, fields)?)),
    }
}

/// A number for each state, made on demand so that it takes no vector.
pub trait StateFunction: Sync {
    /// Writes the values of the states from `first` on into `out`.
    fn fill(&self, first: u64, out: &mut [f64]) -> Result<()>;
}

impl<F: Fn(u64, &mut [f64]) -> Result<()> + Sync> StateFunction for F {
    fn fill(&self, first: u64, out: &mut [f64]) -> Result<()> {
        self(first, out)
    }
}
