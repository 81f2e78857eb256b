//! Buffers that outlive a pass, so that the next allocates nothing large.

use super::window::Window;
use crate::error::Result;
use crate::store::{Block, Unpacker};
use std::sync::Mutex;

/// One thread's buffers.
#[derive(Default)]
pub struct Workspace {
    pub unpacker: Unpacker,
    /// One for each vector that a pass gathers from.
    pub windows: Vec<Window>,
    /// Pieces of vectors on disk.
    pub copies: Vec<Vec<f64>>,
    pub inflow: Vec<f64>,
    pub exit: Vec<f64>,
}

#[derive(Default)]
pub struct Workspaces {
    idle: Mutex<Vec<Workspace>>,
    blocks: Mutex<Vec<Block>>,
}

impl Workspaces {
    pub fn with(&self, work: impl FnOnce(&mut Workspace) -> Result<()>) -> Result<()> {
        let idle = || self.idle.lock().expect("no thread panicked");
        let mut workspace =
            idle().pop().unwrap_or_else(|| Workspace { windows: vec![Window::default()], ..Workspace::default() });
        let outcome = work(&mut workspace);
        idle().push(workspace);
        outcome
    }

    /// Memory for a block that is only passing through.
    pub fn spare_block(&self) -> Block {
        self.blocks.lock().expect("no thread panicked").pop().unwrap_or_default()
    }

    pub fn recycle(&self, block: Block) {
        self.blocks.lock().expect("no thread panicked").push(block);
    }
}
