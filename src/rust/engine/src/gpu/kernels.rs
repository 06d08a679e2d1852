//! Whether a device can do a step, and the dispatches that do it.

use super::device::Target;
use super::launch::Launch;
use super::method::Problem;
use super::{attention, formula, indexing, recurrent, reduce, region, sliding};
use crate::plan::{Grid, Product};
use crate::program::{Op, Prim, RowOp, Step};
use crate::tensor::{ComputeType, DType};

/// Invocations in a workgroup. Every device allows 128.
pub const THREADS: usize = 128;

/// Whether the device can compute the step at its full width, and to its end.
pub fn supports(step: &Step, target: &Target) -> bool {
    let has = |lane| match lane {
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
        Prim::Map => {
            vec![transposed(step, target).unwrap_or_else(|| each("map", step, &grid, 0, widest(&grid)))]
        }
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
            (_, product) => {
                let problem = Problem::new(step, &product, target);
                problem.launches(&grid, problem.choose())
            }
        },
    }
}

/// A map with an operand whose neighbours in memory lie down the rows, and enough of them to fill a tile.
fn transposed(step: &Step, target: &Target) -> Option<Launch> {
    const SIDE: usize = 32;
    let whole = Grid::new(step);
    let unit_axis = |operand: usize| {
        let rows = &whole.row_layouts[operand];
        let axis = (0..rows.rank()).find(|&axis| rows.strides[axis] == 1 && rows.shape[axis] >= SIDE / 2)?;
        (whole.column_strides[operand] > 1).then_some((operand, axis))
    };
    let suits = !target.info.is_software() && whole.columns >= SIDE / 2;
    let (operand, axis) = (0..step.operands.len()).filter(|_| suits).find_map(unit_axis)?;

    // The operand takes the place of a primitive's result, which the kernel hands to the epilogue.
    let (mut step, mut grid) = (step.clone(), whole);
    step.inputs.push(step.operands.remove(operand));
    for instr in &mut step.expr.code {
        match instr.op {
            Op::Operand(index) if index == operand => instr.op = Op::Result,
            Op::Operand(index) if index > operand => instr.op = Op::Operand(index - 1),
            _ => {}
        }
    }
    grid.row_layouts[..=operand].rotate_right(1);
    grid.column_strides[..=operand].rotate_right(1);
    let order: Vec<usize> =
        (0..grid.row_layouts[0].rank()).filter(|&other| other != axis).chain([axis]).collect();
    grid.row_layouts.iter_mut().for_each(|layout| *layout = layout.permute(&order));
    let mut launch = Launch::new("transpose", grid.rows.div_ceil(SIDE) * grid.columns.div_ceil(SIDE));
    launch.epilogue(&step, &grid, 0, 1);
    Some(launch)
}

fn row_length(step: &Step) -> usize {
    step.output.shape()[step.output.layout.rank() - 1]
}

/// Columns that one invocation takes.
pub fn widest(grid: &Grid) -> usize {
    if grid.columns.is_multiple_of(4) { 4 } else { 1 }
}

/// A kernel with an invocation for each `width` elements of the grid.
pub fn each(template: &'static str, step: &Step, grid: &Grid, first_view: usize, width: usize) -> Launch {
    let mut launch = Launch::new(template, (grid.rows * grid.columns / width).div_ceil(THREADS));
    launch.epilogue(step, grid, first_view, width);
    launch
}
