//! Sums that several workgroups share. Each leaves its part in the scratch space, and a last dispatch adds them up.

use crate::gpu::launch::{Binding, Launch, each};
use crate::plan::Grid;
use crate::program::Step;
use crate::tensor::ComputeType;

pub struct Parts {
    pub count: usize,
    pub matrices: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Parts {
    /// Vectors of four sums in one part.
    fn quads(&self) -> usize {
        self.matrices * self.rows * self.columns.div_ceil(4)
    }

    pub fn scratch(&self, compute_type: ComputeType) -> Binding {
        Binding::Scratch(0..self.count * self.quads() * 4 * compute_type.size())
    }

    /// It runs the step's epilogue too. Matrices that are `grouped` lie side by side in the output.
    pub fn sum(&self, step: &Step, grid: &Grid, width: usize, grouped: bool) -> Launch {
        let compute_type = step.inputs[0].compute_type();
        let mut sum = each("gemm_sum", step, grid, step.inputs.len(), width);
        sum.bind("partial", self.scratch(compute_type), compute_type, true, false);
        sum.define("is_grouped", grouped);
        sum.parameter("m", self.rows);
        sum.parameter("n", self.columns);
        sum.parameter("splits", self.count);
        sum.parameter("quads", self.quads());
        sum
    }
}
