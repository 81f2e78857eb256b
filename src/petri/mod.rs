//! Generalised stochastic Petri nets, as a front end to the generator.
//!
//! Each place is a variable, and each timed transition an event. The immediate transitions that a
//! firing sets off are part of that event, so the generator sees only tangible markings.

mod cascade;
mod events;
mod formula;
mod great_spn;
mod net;
mod pnml;
mod regions;
mod teams;
mod vanishing;
mod xml;

use crate::context::Context;
use crate::error::Result;
use crate::model::Model;
use std::path::Path;

/// Gives the value that the user has set for a template.
pub type Templates<'a> = &'a dyn Fn(&str) -> Option<f64>;

/// Whether the extension is `.PNPRO`, `.pnml` or PIPE's `.xml`, in any letter case.
pub fn is_net_file(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["pnpro", "pnml", "xml"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Reads a GreatSPN project or PNML, which errors call `name`.
pub fn compile(context: &Context, name: &str, text: &str, templates: Templates<'_>) -> Result<Model> {
    let _tree = context.memory.reserve(text.len() as u64 + xml::tree_bytes(text), "reading the net")?;
    let document = xml::parse(name, text)?;
    let root = xml::Element::root(name, &document);
    let net = match root.tag() {
        "project" => great_spn::read(root, templates)?,
        "pnml" => pnml::read(root)?,
        _ => return Err(root.fault("expected a GreatSPN <project> or a <pnml> document")),
    };
    events::model(context, name, net)
}
