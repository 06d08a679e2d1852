//! The dispatches of pools and depthwise convolutions, and the windows that they share with other convolutions.

use minijinja::context;

use super::reduce::combining;
use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::{Binding, Launch};
use crate::gpu::launch::{THREADS, each, widest};
use crate::gpu::weights::{Form, Packing};
use crate::plan::{Grid, Product};
use crate::program::{Reduction, Step, WindowAxis};
use crate::tensor::ComputeType;

pub const TEMPLATES: &[Template] = templates! {
    "kernels/sliding": [depthwise sliding window]
};

/// The most inputs of one line that an invocation holds.
const LONGEST_REACH: usize = 16;

/// Whether a convolution takes the sliding kernel, which needs constant weights and loops over all taps.
pub fn is_depthwise(step: &Step, product: &Product) -> bool {
    product.is_depthwise() && step.inputs[1].constant().is_some() && product.depth <= 1 << 14
}

/// Binds the first input as `left`, and declares what `window.wgsl` needs to find its pixels. It is
/// bound as vectors only if `channels` is a multiple of four.
pub fn windows(launch: &mut Launch, step: &Step, window: &[WindowAxis], channels: usize) {
    let input = &step.inputs[0];
    let last = window.len() + 1;
    let as_vectors = channels.is_multiple_of(4) && input.layout.axes(0..last).is_aligned_to(4);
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
    launch.define("window", axes);
    launch.define("left_as_vectors", as_vectors);
}

pub fn pool(step: &Step, grid: &Grid, op: Reduction, window: &[WindowAxis]) -> Launch {
    let mut launch = each("sliding", step, grid, step.inputs.len(), widest(grid));
    windows(&mut launch, step, window, grid.columns);
    combining(&mut launch, op, &step.inputs[0]);
    launch.define("is_weighted", false);
    launch
}

pub fn depthwise(
    step: &Step,
    grid: &Grid,
    product: &Product,
    window: &[WindowAxis],
    target: &Target,
) -> Launch {
    let mut launch = match run_length(step, grid, window, target) {
        Some(run) => {
            let line = step.output.shape()[2];
            let quads = grid.columns / 4;
            let threads = grid.rows / line * line.div_ceil(run) * quads;
            let mut launch = Launch::new("depthwise", threads.div_ceil(THREADS));
            launch.epilogue(step, grid, 2, 4);
            windows(&mut launch, step, window, grid.columns);
            launch.define("run", run);
            launch.define("quads", quads);
            launch
        }
        None => pool(step, grid, Reduction::Sum, window),
    };
    let packing = Packing {
        panels: product.right.depthwise(),
        width: grid.columns.next_multiple_of(4),
        form: Form::Plain,
    };
    let weights = step.inputs[1].constant().expect("depthwise weights are constant").clone();
    launch.bind(
        "weights",
        Binding::Packed(weights, packing),
        step.inputs[1].compute_type(),
        widest(grid) == 4,
        false,
    );
    launch.define("is_weighted", true);
    launch
}

/// How many neighbouring pixels an invocation takes: more than one where their windows overlap, and there are
/// still enough invocations to fill the device.
fn run_length(step: &Step, grid: &Grid, window: &[WindowAxis], target: &Target) -> Option<usize> {
    let (&[_, points], input) = (window, &step.inputs[0]) else { return None };
    let has_vectors = input.compute_type() == ComputeType::F32
        && widest(grid) == 4
        && input.layout.axes(0..3).is_aligned_to(4);
    let least_threads = if target.info.is_software() { 0 } else { 256 * target.cores };
    [4, 2].into_iter().filter(|_| has_vectors).find(|run| {
        let reach = (run - 1) * points.stride + (points.taps - 1) * points.dilation + 1;
        reach <= LONGEST_REACH
            && reach < run * points.taps
            && grid.rows * grid.columns / 4 / run >= least_threads
    })
}
