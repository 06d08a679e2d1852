//! What both back ends work out before they run a program: order, memory, and each step's geometry.

mod correlation;
mod describe;
mod grid;
mod memory;
mod panels;
mod product;
mod recurrent;
mod stopwatch;
mod turns;
mod weights;
pub(crate) mod winograd;

pub(crate) use correlation::Correlation;
pub use describe::{Handle, StepInfo, StepKind};
pub(crate) use grid::{Grid, inner_axes};
pub(crate) use memory::Memory;
pub(crate) use panels::Panels;
pub(crate) use product::Product;
pub(crate) use recurrent::Recurrent;
use rustc_hash::FxHashMap;
pub use stopwatch::{Activity, Lap, Stopwatch, Timing};
pub(crate) use turns::{Body, Pinned, Turns};
pub(crate) use weights::WeightCache;
pub(crate) use winograd::Winograd;

use crate::Result;
use crate::program::{Buffer, Prim, Program, Slots, Step, View};

/// Somewhere that programs run. One belongs to each model, and holds its weights and its arena.
pub(crate) trait Backend {
    fn can_run(&self, step: &Step) -> bool;
    fn compile(&mut self, program: Program) -> Result<Box<dyn Executable>>;
}

pub(crate) trait Executable {
    /// Takes its imports from `slots` and leaves its exports there. It tells `watch` of each row of `describe`.
    fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()>;
    fn describe(&self) -> Vec<StepInfo>;
    /// Lets go of the caller's tensors, which it may hold for its next run.
    fn release(&mut self) {}
}

/// A program in the order that it runs.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// The wave of each step, rising from 1. The steps of one wave are independent, and may overlap.
    pub waves: Vec<usize>,
    pub imports: Vec<Buffer>,
    pub exports: Vec<Buffer>,
    /// The buffers that steps append to. They are neither imported nor exported, but used where they lie.
    pub caches: Vec<Buffer>,
}

impl Plan {
    /// One step at a time, each soon after its inputs, while they are still in the cache.
    pub fn serial(program: Program) -> Self {
        let waves = (1..=program.steps.len()).collect();
        Self::new(program.imports(), program.steps, waves, program.exports)
    }

    fn new(mut imports: Vec<Buffer>, steps: Vec<Step>, waves: Vec<usize>, mut exports: Vec<Buffer>) -> Self {
        let appends = steps.iter().filter(|step| matches!(step.prim, Prim::Append { .. }));
        let written =
            |step: &Step| step.inputs.get(2).and_then(View::buffer).into_iter().chain([step.target()]);
        let caches = Vec::from_iter(appends.flat_map(written));
        imports.retain(|buffer| !caches.contains(buffer));
        exports.retain(|buffer| !caches.contains(buffer));
        Self { steps, waves, imports, exports, caches }
    }

    /// Each step in the first wave after those that write what it reads or the same elements, or that read what it writes.
    pub fn overlapped(program: Program) -> Self {
        // The writers of a buffer cover it. If they write no more elements than it has, no two write the same.
        let mut elements = FxHashMap::<Buffer, usize>::default();
        program
            .steps
            .iter()
            .for_each(|step| *elements.entry(step.target()).or_default() += step.output.layout.len());

        let imports = program.imports();
        let mut written = FxHashMap::<Buffer, usize>::default();
        let mut read = FxHashMap::<Buffer, usize>::default();
        let mut steps: Vec<(Step, usize)> = Vec::with_capacity(program.steps.len());
        for step in program.steps {
            let target = step.target();
            let overwrites = elements[&target] > target.len || matches!(step.prim, Prim::Scatter(_));
            let awaited = step.reads().filter_map(View::buffer).chain(overwrites.then_some(target));
            let awaited = awaited.filter_map(|buffer| written.get(&buffer)).chain(read.get(&target));
            let wave = awaited.max().map_or(1, |wave| wave + 1);
            for buffer in step.reads().filter_map(View::buffer).filter(|&buffer| buffer != target) {
                read.entry(buffer).and_modify(|last| *last = wave.max(*last)).or_insert(wave);
            }
            written.entry(target).and_modify(|last| *last = wave.max(*last)).or_insert(wave);
            steps.push((step, wave));
        }
        steps.sort_by_key(|entry| entry.1);
        let (steps, waves) = steps.into_iter().unzip();
        Self::new(imports, steps, waves, program.exports)
    }
}
