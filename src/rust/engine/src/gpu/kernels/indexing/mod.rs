//! The dispatches of gathers, grouped products, scatters and appends.

use minijinja::Value;

use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::formula;
use crate::gpu::launch::{Binding, Launch, binding_step, bound_range};
use crate::gpu::launch::{THREADS, each, widest};
use crate::gpu::weights::codes;
use crate::gpu::weights::{Form, Packing};
use crate::plan::{Grid, Panels};
use crate::program::{Binary, Step, View};
use crate::tensor::{ComputeType, Quantized, Tensor};

pub const TEMPLATES: &[Template] = templates! {
    "kernels/indexing": [append gather grouped indexing scatter]
};

/// Declares what `indexing.wgsl` needs. The indexed axes are the last ones of `view`.
fn indexing(launch: &mut Launch, step: &Step, view: &View) {
    let first = view.layout.rank() + 1 - step.inputs.len();
    for (index, axis) in (1..).zip(first..view.layout.rank()) {
        launch.parameter(format!("bound{index}"), view.shape()[axis]);
        launch.parameter(format!("step{index}"), view.layout.strides[axis]);
    }
    launch.define(
        "indices",
        Value::from_iter(step.inputs[1..].iter().map(|index| index.compute_type().name())),
    );
    launch.bind("status", Binding::Status, ComputeType::I32, false, true);
}

/// Data that exceeds the binding range takes a launch for each part, which does the elements in that part.
pub fn gather(step: &Step, grid: &Grid, target: &Target) -> Vec<Launch> {
    if let Some((constant, matrix)) = quantized_table(step) {
        return vec![gather_codes(step, grid, constant, matrix)];
    }
    let data = &step.inputs[0];
    let whole = bound_range(&step.inputs[0]);
    let part_len =
        target.info.max_binding_bytes / data.compute_type().size() / binding_step(data) * binding_step(data);
    let takes_rows = grid.column_strides[1..step.inputs.len()].iter().all(|&stride| stride == 0);
    let width = if takes_rows && whole.len() <= part_len { widest(grid) } else { 1 };
    let part = |start: usize| {
        let mut launch = each("gather", step, grid, 0, width);
        let range = start..whole.end.min(start + part_len);
        indexing(&mut launch, step, data);
        launch.define("is_quantized", false);
        launch.parameter("part_start", start - whole.start);
        launch.parameter("part_len", range.len());
        launch.bindings[0] = Binding::Part(data.clone(), range);
        launch
    };
    whole.clone().step_by(part_len).map(part).collect()
}

fn quantized_table(step: &Step) -> Option<(&Tensor, &Quantized)> {
    let constant = step.inputs[0].constant()?;
    Some((constant, constant.quantized()?))
}

fn whole_packing(matrix: &Quantized) -> Packing {
    Packing::of_panels(Panels::of_quantized(matrix), Form::Codes)
}

/// A quantised table must fit one binding.
pub fn supports_gather(step: &Step, target: &Target) -> bool {
    quantized_table(step).is_none_or(|(_, matrix)| {
        codes::bytes(&whole_packing(matrix), matrix) <= target.info.max_binding_bytes
            && step.views().count() + 3 <= target.info.max_bindings
    })
}

/// It reads the table in the form that a product with it does.
fn gather_codes(step: &Step, grid: &Grid, constant: &Tensor, matrix: &Quantized) -> Launch {
    let mut launch = each("gather", step, grid, 0, 1);
    indexing(&mut launch, step, &step.inputs[0]);
    bind_table(&mut launch, step, constant, matrix);
    launch
}

fn bind_table(launch: &mut Launch, step: &Step, constant: &Tensor, matrix: &Quantized) {
    launch.define("is_quantized", true);
    launch.parameter("table_start", bound_range(&step.inputs[0]).start);
    // The epilogue declares the table as floats, which nothing reads.
    launch.bindings[0] = Binding::Packed(constant.clone(), whole_packing(matrix));
    launch.bind_codes(constant, matrix, whole_packing(matrix), false);
}

pub fn grouped_matmul(step: &Step, grid: &Grid) -> Launch {
    let weights = &step.inputs[0].layout;
    let outer = step.output.layout.rank();
    let depth = weights.shape[outer];
    let table = quantized_table(step);
    // Codes lie four columns together.
    let is_in_fours =
        [weights.offset, weights.strides[outer + 1]].iter().all(|at| at % (4 * depth as isize) == 0);
    let width = if table.is_some() && is_in_fours { widest(grid) } else { 1 };
    let mut launch = each("grouped", step, grid, 0, width);
    launch.parameter("last_group", weights.shape[outer + 1] - 1);
    launch.parameter("group_stride", weights.strides[outer + 1]);
    launch.parameter("depth_stride", weights.strides[outer]);
    launch.define("depth", depth);
    match table {
        Some((constant, matrix)) => bind_table(&mut launch, step, constant, matrix),
        None => launch.define("is_quantized", false),
    }
    launch
}

/// The axes of a scatter's updates along which two of them can meet in one element.
pub fn serial_axes(step: &Step) -> Vec<usize> {
    (0..step.inputs[0].layout.rank()).filter(|&axis| step.output.layout.strides[axis] == 0).collect()
}

/// Updates that combine are applied in order by one invocation, so that the result is the same at every run.
pub fn scatter(step: &Step, combine: Option<Binary>) -> Launch {
    let serial = if combine.is_some() { serial_axes(step) } else { Vec::new() };
    let outer = step.inputs[0].layout.rank();
    let run = serial.iter().map(|&axis| step.output.shape()[axis]).product::<usize>();
    let mut step = step.clone();
    for view in step.inputs.iter_mut().chain([&mut step.output]) {
        let order = (0..outer).filter(|axis| !serial.contains(axis)).chain(serial.iter().copied());
        view.layout = view.layout.permute(&order.chain(outer..view.layout.rank()).collect::<Vec<_>>());
    }
    let grid = Grid::new(&step);
    let mut launch = Launch::new("scatter", (grid.rows * grid.columns / run).div_ceil(THREADS));
    launch.epilogue(&step, &grid, 0, 1);
    indexing(&mut launch, &step, &step.output);
    launch.parameter("run", run);
    launch.define(
        "combine",
        combine.map_or("b".into(), |f| formula::binary(f, step.output.compute_type(), "a", "b")),
    );
    launch
}

pub fn append(step: &Step, grid: &Grid, stride: usize, most: usize) -> Launch {
    let output = grid.row_layouts.len() - 1;
    let has_vectors = stride.is_multiple_of(4)
        && grid.column_strides[output] == 1
        && grid.row_layouts[output].is_aligned_to(4);
    let mut launch = each("append", step, grid, 0, if has_vectors { widest(grid) } else { 1 });
    launch.parameter("token_stride", stride);
    launch.parameter("most", most);
    if let Some(&View { dtype, .. }) = step.inputs.get(2) {
        launch.define(
            "second_rounded",
            if dtype.is_narrow() { formula::narrow(dtype, "x") } else { "x".into() },
        );
    }
    for (index, cache) in
        step.inputs.get(2).map(|second| (2, second)).into_iter().chain([(output, &step.output)])
    {
        let range = bound_range(cache);
        launch.bindings[index] = Binding::Part(cache.clone(), range.start..range.end + most * stride);
        launch.key.buffers[index].is_written = true;
    }
    launch
}
