//! Drops the steps that no export depends on.

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::program::{Buffer, Program, View};

pub fn prune(mut program: Program) -> Program {
    let mut needed = FxHashSet::<Buffer>::with_capacity_and_hasher(program.steps.len(), FxBuildHasher);
    needed.extend(&program.exports);
    for step in program.steps.iter().rev() {
        if needed.contains(&step.target()) {
            needed.extend(step.reads().filter_map(View::buffer));
        }
    }
    program.steps.retain(|step| needed.contains(&step.target()));
    program
}
