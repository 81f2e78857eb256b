//! Generalised stochastic Petri nets, as a front end to the generator.
#![allow(unused_variables)]

use crate::error::Result;
use crate::model::Model;
use std::path::Path;

/// Whether the extension is `.PNPRO` or `.pnml`, in any letter case.
pub fn is_net_file(path: &Path) -> bool {
    todo!()
}

/// Reads a GreatSPN project or PNML, which errors call `name`. `constants` gives each template's value.
pub fn compile(name: &str, text: &str, constants: &dyn Fn(&str) -> Option<f64>) -> Result<Model> {
    todo!()
}
