//! Groups the commands into the generator's events.

use super::command::{Command, Commands, Shared};
use super::composition::Joints;
use super::modules::Actions;
use crate::model::{Event, Factor};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// One event for each command with no action, and one for each way to perform an action, with a
/// factor for each module that takes part.
pub(super) fn build(joints: &Joints<'_>, modules: &[Actions<'_>], common: &Arc<Shared>) -> Vec<Event> {
    let factor = |commands: &[Command]| Arc::new(Commands::new(commands.to_vec(), common.clone())) as Arc<dyn Factor>;
    let mut shared = FxHashMap::default();
    let mut events = Vec::new();
    for (action, joint) in joints.iter().flat_map(|(action, ways)| ways.iter().map(move |joint| (action, joint))) {
        let event = |factors| Event { name: format!("[{action}]"), guards: Vec::new(), factors };
        if let [(module, "")] = joint[..] {
            events.extend(modules[module][""].chunks(1).map(|command| event(vec![factor(command)])));
        } else if joint.iter().all(|&(module, action)| !modules[module][action].is_empty()) {
            let share = |&(module, action): &(usize, _)| {
                shared.entry((module, action)).or_insert_with(|| factor(&modules[module][action])).clone()
            };
            events.push(event(joint.iter().map(share).collect()));
        }
    }
    events
}
