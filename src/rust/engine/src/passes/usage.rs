//! Who writes and who reads each buffer of a program.

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::program::{Buffer, Program, View};

#[derive(Default)]
pub struct Usage {
    /// Positions of steps.
    pub writers: SmallVec<[usize; 2]>,
    pub readers: SmallVec<[usize; 2]>,
    pub is_exported: bool,
}

impl Usage {
    pub fn of(program: &Program) -> FxHashMap<Buffer, Self> {
        let mut all = FxHashMap::<Buffer, Self>::with_capacity_and_hasher(program.steps.len(), FxBuildHasher);
        for (position, step) in program.steps.iter().enumerate() {
            all.entry(step.target()).or_default().writers.push(position);
            for buffer in step.reads().filter_map(View::buffer) {
                let readers = &mut all.entry(buffer).or_default().readers;
                if readers.last() != Some(&position) {
                    readers.push(position);
                }
            }
        }
        program.exports.iter().for_each(|&buffer| all.entry(buffer).or_default().is_exported = true);
        all
    }

    /// Whether the buffer exists only for one step to read.
    pub fn is_private(&self) -> bool {
        self.readers.len() == 1 && !self.is_exported
    }
}
