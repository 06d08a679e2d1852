//! What both back ends work out before they run a program: order, memory, and each step's geometry.

mod chains;
mod correlation;
mod describe;
mod grid;
mod memory;
mod needs;
pub(crate) mod packing;
mod panels;
mod product;
mod recurrent;
mod stopwatch;
mod turns;
mod weights;
pub(crate) mod winograd;

pub(crate) use chains::Wave;
pub(crate) use correlation::Correlation;
pub use describe::{Handle, StepInfo, StepKind};
pub(crate) use grid::{Grid, inner_axes};
pub(crate) use memory::Memory;
pub(crate) use panels::Panels;
pub(crate) use product::Product;
pub(crate) use recurrent::Recurrent;
pub(crate) use stopwatch::ChainLap;
pub use stopwatch::{Activity, Lap, Stopwatch, Timing};
pub(crate) use turns::{Body, Pinned, Turns};
pub(crate) use weights::WeightCache;
pub(crate) use winograd::Winograd;

use crate::program::{Buffer, Prim, Program, Slots, Step, View};
use crate::{Result, error};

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
    /// The wave of each step, rising from 1. The steps of one wave may overlap, so they share no memory.
    pub waves: Vec<usize>,
    pub imports: Vec<Buffer>,
    pub exports: Vec<Buffer>,
    /// The buffers that steps append to. They are neither imported nor exported, but used where they lie.
    pub caches: Vec<Buffer>,
}

impl Plan {
    /// For a CPU. Each step comes soon after its inputs, while they are still in the cache, unless it is in a wave of
    /// several chains.
    pub fn for_threads(program: Program, threads: usize) -> (Self, Vec<Wave>) {
        let imports = program.imports();
        let (order, waves) = chains::find_waves(&program.steps, threads);
        let mut unordered: Vec<Option<Step>> = program.steps.into_iter().map(Some).collect();
        let steps = order.into_iter().filter_map(|position| unordered[position].take()).collect();
        let of_steps = |(wave, number): (&Wave, usize)| {
            std::iter::repeat_n(number, wave.iter().map(ExactSizeIterator::len).sum())
        };
        let numbers = waves.iter().zip(1..).flat_map(of_steps).collect();
        (Self::new(imports, steps, numbers, program.exports), waves)
    }

    fn new(mut imports: Vec<Buffer>, steps: Vec<Step>, waves: Vec<usize>, mut exports: Vec<Buffer>) -> Self {
        // Kernels check no offsets, and passes have rewritten the views since lowering checked them.
        if let Some(step) = steps.iter().find(|step| !step.is_in_bounds()) {
            let hint = "Please report it. `optimize = FALSE` may avoid it.";
            step.blame(error!(Model, "its optimised form reaches outside a tensor").hint(hint)).raise();
        }
        let appends = steps.iter().filter(|step| matches!(step.prim, Prim::Append { .. }));
        let written =
            |step: &Step| step.inputs.get(2).and_then(View::buffer).into_iter().chain([step.target()]);
        let caches: Vec<_> = appends.flat_map(written).collect();
        imports.retain(|buffer| !caches.contains(buffer));
        exports.retain(|buffer| !caches.contains(buffer));
        Self { steps, waves, imports, exports, caches }
    }

    /// Each step in the first wave after all that it needs.
    pub fn overlapped(program: Program) -> Self {
        let imports = program.imports();
        let mut waves: Vec<usize> = Vec::with_capacity(program.steps.len());
        for needs in needs::needs_of(&program.steps) {
            waves.push(needs.iter().map(|&need| waves[need]).max().unwrap_or(0) + 1);
        }
        let mut steps: Vec<(Step, usize)> = program.steps.into_iter().zip(waves).collect();
        steps.sort_by_key(|entry| entry.1);
        let (steps, waves) = steps.into_iter().unzip();
        Self::new(imports, steps, waves, program.exports)
    }
}
