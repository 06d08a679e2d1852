//! The dispatches of gathers and scatters.

use minijinja::Value;

use super::device::Target;
use super::formula;
use super::kernels::{THREADS, each, widest};
use super::launch::{BINDING_STEP, Binding, Launch, bound_range};
use crate::plan::Grid;
use crate::program::{Binary, Step, View};
use crate::tensor::Lane;

/// Declares what `indexing.wgsl` needs. The indexed axes are the last ones of `view`.
fn indexing(launch: &mut Launch, step: &Step, view: &View) {
    let first = view.layout.rank() + 1 - step.inputs.len();
    for (index, axis) in (1..).zip(first..view.layout.rank()) {
        launch.parameter(format!("bound{index}"), view.shape()[axis]);
        launch.parameter(format!("step{index}"), view.layout.strides[axis]);
    }
    launch.fact("indices", Value::from_iter(step.inputs[1..].iter().map(|index| index.lane().name())));
    launch.bind("status", Binding::Status, Lane::I32, false, true);
}

/// Data that exceeds the binding range takes a launch for each part, which does the elements in that part.
pub fn gather(step: &Step, grid: &Grid, target: &Target) -> Vec<Launch> {
    let (data, whole) = (&step.inputs[0], bound_range(&step.inputs[0]));
    let part_len = target.info.max_binding_bytes / data.lane().size() / BINDING_STEP * BINDING_STEP;
    let takes_rows = grid.column_strides[1..step.inputs.len()].iter().all(|&stride| stride == 0);
    let width = if takes_rows && whole.len() <= part_len { widest(grid) } else { 1 };
    let part = |start: usize| {
        let mut launch = each("gather", step, grid, 0, width);
        let range = start..whole.end.min(start + part_len);
        indexing(&mut launch, step, data);
        launch.parameter("part_start", start - whole.start);
        launch.parameter("part_len", range.len());
        launch.bindings[0] = Binding::Part(data.clone(), range);
        launch
    };
    whole.clone().step_by(part_len).map(part).collect()
}

/// The axes of a scatter's updates along which two of them can meet in one element.
pub fn serial_axes(step: &Step) -> Vec<usize> {
    (0..step.inputs[0].layout.rank()).filter(|&axis| step.output.layout.strides[axis] == 0).collect()
}

/// Updates that combine are applied in order by one invocation, so that the result is the same at every run.
pub fn scatter(step: &Step, combine: Option<Binary>) -> Launch {
    let serial = if combine.is_some() { serial_axes(step) } else { Vec::new() };
    let (outer, run) = (
        step.inputs[0].layout.rank(),
        serial.iter().map(|&axis| step.output.shape()[axis]).product::<usize>(),
    );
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
    launch.fact("combine", combine.map_or("b".into(), |f| formula::binary(f, step.output.lane(), "a", "b")));
    launch
}
