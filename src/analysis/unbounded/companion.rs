//! The checkpoint of a vector that is solved for once x stands still: its correction, or its witness.

use super::setting::Setting;
use crate::engine::{Resumable, Vector};
use crate::error::Result;
use std::cell::Cell;

pub struct Companion<'a> {
    setting: &'a Setting<'a>,
    of_x: Resumable<'a>,
    own: Resumable<'a>,
    x_saved: Cell<bool>,
}

impl<'a> Companion<'a> {
    pub fn new(setting: &'a Setting<'a>, name: &'static str) -> Self {
        Self { setting, of_x: setting.record("x"), own: setting.record(name), x_saved: Cell::new(false) }
    }

    /// Fills `vector` from the checkpoint, if it is there.
    pub fn restore(&self, vector: &mut Vector) -> Result<bool> {
        Ok(self.own.restore::<()>(&mut [vector])?.is_some())
    }

    /// Saves `vector` if that is due, the first time with `x`. Only then fails if the job was cancelled.
    pub fn offer(&self, x: &Vector, vector: &Vector) -> Result<()> {
        let cancelled = self.setting.engine.context().check_cancelled();
        if self.own.is_due(if self.x_saved.get() { 1 } else { 2 }) {
            self.save(x, vector)?;
        }
        cancelled
    }

    /// Replaces whatever was saved, because `x` has changed.
    pub fn renew(&self, x: &Vector, vector: &Vector) -> Result<()> {
        if self.x_saved.replace(false) { self.save(x, vector) } else { Ok(()) }
    }

    fn save(&self, x: &Vector, vector: &Vector) -> Result<()> {
        if !self.x_saved.replace(true) {
            self.of_x.save(&self.setting.restarts, &[x])?;
        }
        self.own.save(&(), &[vector])
    }
}
