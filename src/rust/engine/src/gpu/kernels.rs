//! The dispatches that do a step, for every primitive but the matrix products.

use minijinja::{Value, context};

use super::device::Target;
use super::launch::{BINDING_STEP, Binding, Launch, bound_range, is_aligned};
use super::{formula, gemm, winograd};
use crate::plan::{Grid, Product, inner_axes};
use crate::program::{Binary, Prim, Reduction, RowOp, Step, View, WindowAxis};
use crate::tensor::{DType, Lane, Scalar};

/// Invocations in a workgroup. Every device allows 128.
pub const THREADS: usize = 128;

/// Whether the device can compute the step at its full width, and to its end.
pub fn supports(step: &Step, target: &Target) -> bool {
    let has = |lane| match lane {
        Lane::F32 | Lane::I32 => true,
        Lane::F64 => target.info.has_float64,
        Lane::I64 | Lane::U64 => target.info.has_int64,
    };
    let iterations = match &step.prim {
        Prim::Reduce(_) => (step.inputs[0].layout.len() / step.output.layout.len()).div_ceil(THREADS),
        Prim::Rows(RowOp::Scan(_)) => 2 * row_length(step).div_ceil(THREADS),
        Prim::Rows(_) if step.inputs[0].lane() == Lane::F64 => return false,
        Prim::Rows(_) => 3 * row_length(step).div_ceil(THREADS),
        Prim::Pool(_, window) => 2 * window.iter().map(|axis| axis.taps).product::<usize>(),
        Prim::Scatter(Some(_)) => serial_axes(step).iter().map(|&axis| step.output.shape()[axis]).product(),
        // Products cut their own depth into parts.
        Prim::Map | Prim::Gather | Prim::Scatter(None) | Prim::MatMul | Prim::Conv(_) => 0,
    };
    // A status word and a buffer of parameters may join the views.
    step.views().count() + 2 <= target.info.max_bindings
        && iterations <= target.max_iterations()
        && step.views().all(|view| view.dtype != DType::Str && has(view.lane()))
        && step.expr.code.iter().all(|instr| has(instr.lane))
        && formula::is_supported(&step.expr)
}

/// Each launch needs the one before it to have ended.
pub fn launches(step: &Step, target: &Target) -> Vec<Launch> {
    let grid = Grid::new(step);
    match &step.prim {
        Prim::Map => vec![each("map", step, &grid, 0, widest(&grid))],
        Prim::Reduce(op) => vec![reduce(step, &grid, *op, target)],
        Prim::Rows(op) => vec![rows(step, &grid, *op, target)],
        Prim::Pool(op, window) => vec![sliding(step, &grid, *op, window)],
        Prim::Gather => gather(step, &grid, target),
        Prim::Scatter(combine) => vec![scatter(step, *combine)],
        Prim::MatMul | Prim::Conv(_) => {
            let product = Product::new(step);
            match (&step.prim, step.inputs[1].constant()) {
                (Prim::Conv(window), Some(constant)) if is_depthwise(step, &product) => {
                    let mut launch = sliding(step, &grid, Reduction::Sum, window);
                    let (panels, width) = (product.right.depthwise(), grid.columns.next_multiple_of(4));
                    let packed = Binding::Packed { constant: constant.clone(), panels, width };
                    launch.bind("weights", packed, step.inputs[1].lane(), widest(&grid) == 4, false);
                    launch.fact("is_weighted", true);
                    vec![launch]
                }
                _ => winograd::launches(step, &grid, &product, target)
                    .unwrap_or_else(|| gemm::launches(step, &grid, &product, target)),
            }
        }
    }
}

/// Whether a convolution takes the sliding kernel, which needs constant weights and loops over all taps.
pub fn is_depthwise(step: &Step, product: &Product) -> bool {
    product.is_depthwise() && step.inputs[1].constant().is_some() && product.depth <= 1 << 14
}

fn row_length(step: &Step) -> usize {
    step.output.shape()[step.output.layout.rank() - 1]
}

/// Columns that one invocation takes.
fn widest(grid: &Grid) -> usize {
    if grid.columns.is_multiple_of(4) { 4 } else { 1 }
}

/// A kernel with an invocation for each `width` elements of the grid.
pub fn each(template: &'static str, step: &Step, grid: &Grid, first_view: usize, width: usize) -> Launch {
    let mut launch = Launch::new(template, (grid.rows * grid.columns / width).div_ceil(THREADS));
    launch.epilogue(step, grid, first_view, width);
    launch
}

/// Declares `identity()` and `combine(a, b)`, as `tree.wgsl` and `sliding.wgsl` use them.
fn combining(launch: &mut Launch, op: Reduction, view: &View) {
    let identity = match op.identity(view.dtype) {
        Scalar::Float(x) if view.lane() == Lane::F32 => u64::from((x as f32).to_bits()),
        Scalar::Float(x) => x.to_bits(),
        other => other.to_i64() as u64,
    };
    launch.parameter("identity_0", identity as u32);
    if view.lane().size() == 8 {
        launch.parameter("identity_1", (identity >> 32) as u32);
    }
    launch.fact("lane", view.lane().name());
    launch.fact("combine", formula::binary(op.combiner(), view.lane(), "a", "b"));
}

/// How many invocations share each of `outputs` reductions of `len` elements: enough to fill the device, or
/// at least to read whole cache lines where the elements are adjacent.
fn team_size(outputs: usize, len: usize, is_adjacent: bool, target: &Target) -> usize {
    let wanted = match target.info.is_software() {
        true => {
            if len > 4096 {
                THREADS
            } else {
                1
            }
        }
        false => (target.cores * 1024 / outputs).max(if is_adjacent { 32 } else { 1 }).max(len / 256),
    };
    wanted.min(len.div_ceil(2)).next_power_of_two().min(THREADS)
}

fn reduce(step: &Step, grid: &Grid, op: Reduction, target: &Target) -> Launch {
    let (reduced, outputs) =
        (inner_axes(&step.inputs[0], step.output.layout.rank()), grid.rows * grid.columns);
    let is_adjacent =
        reduced.strides[reduced.rank() - 1].abs() < grid.column_strides[0].abs().max(2) || outputs < 8;
    let mut team = team_size(outputs, reduced.len(), is_adjacent, target);
    if !is_adjacent && reduced.len() <= 4096 {
        // Eight neighbouring outputs share a workgroup, so that its loads use whole memory sectors.
        team = team.min(THREADS / 8);
    }
    let mut launch = Launch::new("reduce", outputs.div_ceil(THREADS / team));
    launch.epilogue(step, grid, 0, 1);
    launch.layout("reduced", &reduced, 0);
    launch.parameter("len", reduced.len());
    combining(&mut launch, op, &step.inputs[0]);
    launch.fact("team", team);
    launch.fact("team_is_adjacent", is_adjacent);
    launch.fact("gives_position", op.gives_position());
    launch
}

fn rows(step: &Step, grid: &Grid, op: RowOp, target: &Target) -> Launch {
    let width = if let RowOp::Scan(_) = op { 1 } else { widest(grid) };
    let is_adjacent = grid.column_strides[0] == 1;
    let team = team_size(grid.rows, grid.columns / width, is_adjacent, target);
    let mut launch = Launch::new(
        if let RowOp::Scan(_) = op { "scan" } else { "rows" },
        grid.rows.div_ceil(THREADS / team),
    );
    launch.epilogue(step, grid, 0, width);
    launch.fact("team", team);
    launch.fact("team_is_adjacent", is_adjacent);
    match op {
        RowOp::Softmax => launch.fact("kind", "softmax"),
        RowOp::LogSoftmax => launch.fact("kind", "log_softmax"),
        RowOp::Normalize { epsilon, center } => {
            launch.fact("kind", if center { "standardize" } else { "rms" });
            launch.parameter("epsilon", epsilon.to_bits());
        }
        RowOp::Scan(op) => combining(&mut launch, op, &step.inputs[0]),
    }
    launch
}

/// Binds the first input as `left`, and declares what `window.wgsl` needs to find its pixels. It is
/// bound as vectors only if `channels` is a multiple of four.
pub fn windows(launch: &mut Launch, step: &Step, window: &[WindowAxis], channels: usize) {
    let (input, last) = (&step.inputs[0], window.len() + 1);
    let as_vectors = channels.is_multiple_of(4) && is_aligned(&input.layout.axes(0..last));
    let start = launch.bind_view("left", input, as_vectors, false);
    launch.parameter("left_base", input.layout.offset - start);
    launch.parameter("image_stride", input.layout.strides[0]);
    let mut axes = Vec::new();
    for (index, axis) in window.iter().enumerate() {
        launch.parameter(format!("input{index}"), input.shape()[index + 1]);
        launch.parameter(format!("output{index}"), step.output.shape()[index + 1]);
        launch.parameter(format!("pixel_stride{index}"), input.layout.strides[index + 1]);
        launch.parameter(format!("before{index}"), axis.before);
        let later_taps: usize = window[index + 1..].iter().map(|axis| axis.taps).product();
        axes.push(context! { index, taps => axis.taps, stride => axis.stride, dilation => axis.dilation, later_taps });
    }
    launch.fact("window", axes);
    launch.fact("left_as_vectors", as_vectors);
}

fn sliding(step: &Step, grid: &Grid, op: Reduction, window: &[WindowAxis]) -> Launch {
    let mut launch = each("sliding", step, grid, step.inputs.len(), widest(grid));
    windows(&mut launch, step, window, grid.columns);
    combining(&mut launch, op, &step.inputs[0]);
    launch.fact("is_weighted", false);
    launch
}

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
fn gather(step: &Step, grid: &Grid, target: &Target) -> Vec<Launch> {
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
fn serial_axes(step: &Step) -> Vec<usize> {
    (0..step.inputs[0].layout.rank()).filter(|&axis| step.output.layout.strides[axis] == 0).collect()
}

/// Updates that combine are applied in order by one invocation, so that the result is the same at every run.
fn scatter(step: &Step, combine: Option<Binary>) -> Launch {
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
