//! Drops the steps that no export depends on.

use rustc_hash::FxHashSet;

use crate::program::{Buffer, Program, View};

pub fn prune(mut program: Program) -> Program {
    let mut needed: FxHashSet<Buffer> = program.exports.iter().copied().collect();
    for step in program.steps.iter().rev() {
        if needed.contains(&step.target()) {
            needed.extend(step.reads().filter_map(View::buffer));
        }
    }
    program.steps.retain(|step| needed.contains(&step.target()));
    program
}
