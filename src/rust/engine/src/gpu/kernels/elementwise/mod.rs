//! The dispatch of an element-wise formula, or a copy.

use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::{Launch, each, widest};
use crate::plan::Grid;
use crate::program::{Op, Step};

pub const TEMPLATES: &[Template] = templates! {
    "kernels/elementwise": [map transpose]
};

/// Of a tile of `transpose.wgsl`.
const SIDE: usize = 32;

pub fn map(step: &Step, grid: &Grid, target: &Target) -> Launch {
    match turned_operand(step, grid).filter(|_| !target.info.is_software()) {
        Some((operand, axis)) => transpose(step, operand, axis),
        None => each("map", step, grid, 0, widest(grid)),
    }
}

/// An operand whose neighbours in memory lie down an axis of the rows, with enough of them to fill half a tile.
fn turned_operand(step: &Step, grid: &Grid) -> Option<(usize, usize)> {
    if grid.columns < SIDE / 2 {
        return None;
    }
    (0..step.operands.len()).filter(|&operand| grid.column_strides[operand] > 1).find_map(|operand| {
        let rows = &grid.row_layouts[operand];
        let axis = (0..rows.rank()).find(|&axis| rows.strides[axis] == 1 && rows.shape[axis] >= SIDE / 2)?;
        Some((operand, axis))
    })
}

fn transpose(step: &Step, operand: usize, axis: usize) -> Launch {
    let mut grid = Grid::new(step);
    grid.row_layouts[..=operand].rotate_right(1);
    grid.column_strides[..=operand].rotate_right(1);
    let mut order = Vec::from_iter(0..grid.row_layouts[0].rank());
    order[axis..].rotate_left(1);
    for layout in &mut grid.row_layouts {
        *layout = layout.permute(&order);
    }
    let mut launch = Launch::new("transpose", grid.rows.div_ceil(SIDE) * grid.columns.div_ceil(SIDE));
    launch.epilogue(&with_operand_as_result(step, operand), &grid, 0, 1);
    launch
}

/// The operand takes the place of a primitive's result, which a kernel hands to the epilogue.
fn with_operand_as_result(step: &Step, operand: usize) -> Step {
    let mut step = step.clone();
    step.inputs.push(step.operands.remove(operand));
    for instr in &mut step.expr.code {
        match instr.op {
            Op::Operand(index) if index == operand => instr.op = Op::Result,
            Op::Operand(index) if index > operand => instr.op = Op::Operand(index - 1),
            _ => {}
        }
    }
    step
}
