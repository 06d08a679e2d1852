//! Whether a device can do a step, and the dispatches that do it.

mod attention;
mod elementwise;
mod indexing;
mod matrices;
mod product;
pub mod recurrent;
mod reduce;
pub mod region;
pub mod sliding;
pub mod templates;

use crate::gpu::device::Target;
use crate::gpu::launch::{Launch, THREADS, formula};
use crate::plan::{Grid, Product};
use crate::program::{Prim, RowOp, Step};
use crate::tensor::{ComputeType, DType};

/// Whether the device can compute the step at its full width, and to its end.
pub fn supports(step: &Step, target: &Target) -> bool {
    let has = |compute_type| match compute_type {
        ComputeType::F32 | ComputeType::I32 => true,
        ComputeType::F64 => target.info.has.float64,
        ComputeType::I64 | ComputeType::U64 => target.info.has.int64,
    };
    let iterations = match &step.prim {
        Prim::Reduce(_) => (step.inputs[0].layout.len() / step.output.layout.len()).div_ceil(THREADS),
        Prim::Rows(RowOp::Scan(_)) => 2 * row_length(step).div_ceil(THREADS),
        Prim::Rows(_) if step.inputs[0].compute_type() == ComputeType::F64 => return false,
        Prim::Rows(_) => 3 * row_length(step).div_ceil(THREADS),
        Prim::Pool(_, window) => 2 * window.iter().map(|axis| axis.taps).product::<usize>(),
        Prim::Scatter(Some(_)) => {
            indexing::serial_axes(step).iter().map(|&axis| step.output.shape()[axis]).product()
        }
        Prim::Attention { .. } if !attention::supports(step) => return false,
        Prim::Attention { .. } => 2 * step.inputs[2].shape()[step.output.layout.rank() - 2],
        Prim::RegionConv(window) if !region::supports(step, window, target) => return false,
        Prim::RegionConv(_) => 0,
        Prim::Gather | Prim::GroupedMatMul if !indexing::supports_gather(step, target) => return false,
        Prim::GroupedMatMul => step.inputs[2].shape()[3],
        Prim::Recurrent(_) if step.output.compute_type() == ComputeType::F64 => return false,
        Prim::Recurrent(_) => row_length(step),
        // Products cut their own depth into parts.
        Prim::Map
        | Prim::Gather
        | Prim::Append { .. }
        | Prim::Scatter(None)
        | Prim::MatMul
        | Prim::NormedMatMul { .. }
        | Prim::Conv(_) => 0,
    };
    // A buffer of parameters may join the views, and so may a status word or the scales of packed weights.
    step.views().count() + 2 <= target.info.max_bindings
        && iterations <= target.max_iterations()
        && step.views().all(|view| view.dtype != DType::Str && has(view.compute_type()))
        && step
            .formulas()
            .all(|expr| expr.code.iter().all(|instr| has(instr.compute_type)) && formula::is_supported(expr))
}

/// Each launch needs the one before it to have ended.
pub fn launches(step: &Step, target: &Target) -> Vec<Launch> {
    if let Prim::Recurrent(cell) = &step.prim {
        return recurrent::launches(step, cell, target);
    }
    let grid = Grid::new(step);
    match &step.prim {
        Prim::Recurrent(_) => unreachable!("it has no grid"),
        Prim::Map => vec![elementwise::map(step, &grid, target)],
        Prim::Reduce(op) => vec![reduce::reduce(step, &grid, *op, target)],
        Prim::Rows(op) => vec![reduce::rows(step, &grid, *op, target)],
        Prim::Pool(op, window) => vec![sliding::pool(step, &grid, *op, window)],
        Prim::Gather => indexing::gather(step, &grid, target),
        Prim::GroupedMatMul => vec![indexing::grouped_matmul(step, &grid)],
        Prim::Append { stride, most } => vec![indexing::append(step, &grid, *stride, *most)],
        Prim::Scatter(combine) => vec![indexing::scatter(step, *combine)],
        Prim::Attention { score, blind, .. } => attention::launches(step, &grid, score, *blind, target),
        Prim::RegionConv(_) => region::launches(step, &grid, target),
        Prim::Conv(_) if region::takes_conv(step, target) => region::launches(step, &grid, target),
        Prim::MatMul | Prim::NormedMatMul { .. } | Prim::Conv(_) => match (&step.prim, Product::new(step)) {
            (Prim::Conv(window), product) if sliding::is_depthwise(step, &product) => {
                vec![sliding::depthwise(step, &grid, &product, window, target)]
            }
            (_, sizes) => product::launches(step, &grid, &sizes, target),
        },
    }
}

fn row_length(step: &Step) -> usize {
    step.output.shape()[step.output.layout.rank() - 1]
}
