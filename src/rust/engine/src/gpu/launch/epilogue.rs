//! What a launch needs to run its step's formula, and to store the results.

use super::key::GridView;
use super::{Launch, THREADS, formula, is_narrow, type_name};
use crate::plan::Grid;
use crate::program::{Expr, Op, Step, View};
use crate::tensor::ComputeType;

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

impl Launch {
    /// Binds the step's views from `first` on as `v0`, `v1`, .., and declares what `epilogue.wgsl` needs to
    /// read them and to run the formula, `width` columns at a time, which is 1 or 4.
    pub fn epilogue(&mut self, step: &Step, grid: &Grid, first: usize, width: usize) {
        self.parameter("rows", grid.rows);
        self.parameter("columns", grid.columns);
        let sizes = &grid.row_layouts[0].shape;
        for (axis, &size) in sizes.iter().enumerate().skip(1) {
            self.parameter(format!("size{axis}"), size);
        }
        for (index, view) in step.views().enumerate().skip(first) {
            self.bind_to_grid(step, grid, index, view, width);
        }
        self.define("row_axes", sizes.len());
        self.define("width", width);
        self.define("result", step.expr.result_type().unwrap_or(ComputeType::I32).name());
        if is_narrow(&step.output) && !formula::needs_last_digits(step) {
            self.define("ends_in_f16", true);
        }
        self.formula("formula", &step.expr, step.inputs.len());
    }

    fn bind_to_grid(&mut self, step: &Step, grid: &Grid, index: usize, view: &View, width: usize) {
        let as_vectors = width == 4 && has_whole_vectors(step, grid, index, view);
        let name = format!("v{index}");
        let output = grid.row_layouts.len() - 1;
        let rows = &grid.row_layouts[index];
        let start = self.bind_view(&name, view, as_vectors, index == output);
        self.parameter(format!("{name}_base"), rows.offset - start);
        for (axis, &stride) in rows.strides.iter().enumerate() {
            self.parameter(format!("{name}_stride{axis}"), stride);
        }
        let column_stride = match grid.column_strides[index] {
            stride @ (0 | 1) => stride.to_string(),
            stride => {
                self.parameter(format!("{name}_column"), stride);
                format!("p.{name}_column")
            }
        };
        let is_operand = (step.inputs.len()..output).contains(&index);
        let compute_type = view.compute_type().name();
        self.key.views.push(GridView {
            name,
            compute_type,
            loaded: type_name(compute_type, width == 4),
            as_vectors,
            column_stride,
            is_operand,
        });
    }

    /// Gives the statements of `expr` as `name`, and its literals as parameters.
    pub fn formula(&mut self, name: &'static str, expr: &Expr, first_operand: usize) {
        for (at, instr) in expr.code.iter().enumerate() {
            if let Op::Literal(value) = instr.op {
                let mut words = [0u32; 2];
                instr.compute_type.write(bytemuck::cast_slice_mut(&mut words), 0, value);
                (0..instr.compute_type.size() / 4)
                    .for_each(|half| self.parameter(format!("{name}{at}_{half}"), words[half]));
            }
        }
        self.key.types.extend(expr.code.iter().map(|instr| instr.compute_type.name()));
        self.key.formulas.insert(name, formula::statements(name, expr, first_operand));
    }
}

/// Whether four columns of a view are one aligned vector.
fn has_whole_vectors(step: &Step, grid: &Grid, index: usize, view: &View) -> bool {
    // The axes of an input beyond the grid's must keep the alignment too.
    let rank = view.layout.rank();
    let inner = view.layout.axes(step.output.layout.rank().min(rank)..rank);
    grid.column_strides[index] == 1
        && grid.row_layouts[index].is_aligned_to(4)
        && inner.moving_axes().all(|(_, stride)| stride % 4 == 0)
}
