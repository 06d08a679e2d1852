//! The dispatches of region-restricted convolutions, and of plain depthwise ones with large filters.

mod tile;

use std::ops::Range;

use tile::Tile;

use super::product::parts::Parts;
use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::widest;
use crate::gpu::launch::{BINDING_STEP, Launch, bound_range};
use crate::plan::{Correlation, Grid};
use crate::program::{RegionWindow, Step, View};
use crate::tensor::ComputeType;

pub const TEMPLATES: &[Template] = templates! {
    "kernels/region": [region region_direct region_tiled]
};

/// A plain convolution with fewer taps is faster without tiles.
const LEAST_TAPS: usize = 64;
/// Invocations in a workgroup of `region_direct.wgsl`.
const DIRECT_THREADS: usize = 64;
/// More loop iterations than a line of it makes beyond one for each tap.
const RUN_ITERATIONS: usize = 18;
/// The columns of the output's gradient that a round of the tiled kernel takes.
const STRIP: usize = 32;
/// More loop iterations than any round of the tiled kernel makes.
const ROUND_ITERATIONS: usize = 512;

/// The kernels have float32 and 32 bits for a position, and never cut a line of taps.
pub fn supports(step: &Step, window: &RegionWindow, target: &Target) -> bool {
    let fits = |axis: usize| {
        let window = window.axes[axis];
        let outputs = step.output.shape()[axis + 1];
        window.before.abs().max(window.position(outputs, window.taps)) < 1 << 30
    };
    step.inputs[0].compute_type() == ComputeType::F32
        && fits(0)
        && fits(1)
        && window.axes[1].taps + 5 * RUN_ITERATIONS <= target.max_iterations()
}

/// Whether a plain convolution is done here.
pub fn takes_conv(step: &Step, target: &Target) -> bool {
    Correlation::of(step).is_some_and(|job| {
        job.can_be_tiled()
            && job.taps[0] * job.taps[1] >= LEAST_TAPS
            && supports(step, &job.window, target)
            && 4 * bound_range(&job.weights).len() <= target.info.max_binding_bytes
    })
}

/// An operand at some indices of its depth.
pub fn depths(view: &View, part: Range<usize>) -> View {
    view.with_layout(view.layout.slice(view.layout.rank() - 1, part.start, part.len(), 1))
}

/// A dispatch before it has its output, with the number of parts that it does its sums in.
struct Share {
    launch: Launch,
    parts: usize,
}

pub fn launches(step: &Step, grid: &Grid, target: &Target) -> Vec<Launch> {
    let job = Correlation::of(step).expect("the step is supported");
    let quads = grid.rows * grid.columns.div_ceil(4);
    let stretches = stretches(&job, target);
    let most = job.most_parts().min(target.info.max_binding_bytes / (16 * quads)).min(1024) / stretches.len();
    let shares: Vec<Share> = stretches
        .iter()
        .flat_map(|job| tiled(job, grid, most, target).unwrap_or_else(|| vec![direct(job, most, target)]))
        .collect();

    let parts: usize = shares.iter().map(|share| share.parts).sum();
    let sums = Parts { count: parts, matrices: 1, rows: grid.rows, columns: grid.columns };
    let mut launches = Vec::new();
    let mut first_part = 0;
    for Share { mut launch, parts: own } in shares {
        launch.define("is_split", parts > 1);
        launch.parameter("parts", own);
        if parts > 1 {
            launch.bind("partial", sums.scratch(ComputeType::F32), ComputeType::F32, true, true);
            launch.parameter("first_part", first_part);
            launch.parameter("pixels", grid.rows);
        } else {
            launch.epilogue(step, grid, step.inputs.len(), widest(grid));
        }
        first_part += own;
        launches.push(launch);
    }
    if parts > 1 {
        launches.push(sums.sum(step, grid, widest(grid), false));
    }
    launches
}

/// A filter's gradient over as many images at a time as the binding range holds. Other passes are cut beforehand.
fn stretches(job: &Correlation, target: &Target) -> Vec<Correlation> {
    let part = |range: Range<usize>| Correlation {
        data: depths(&job.data, range.clone()),
        weights: depths(&job.weights, range.clone()),
        labels: job.labels.as_ref().map(|labels| labels.each_ref().map(|view| depths(view, range.clone()))),
        depth: range.len(),
        ..job.clone()
    };
    let fits = |part: Correlation| {
        let mut views = [&part.data, &part.weights].into_iter().chain(part.labels.iter().flatten());
        views.all(|view| 4 * (BINDING_STEP + view.layout.extent().len()) <= target.info.max_binding_bytes)
    };
    let mut len = job.depth;
    while job.is_of_filter() && len > 1 && !fits(part(0..len)) {
        len = len.div_ceil(2);
    }
    (0..job.depth).step_by(len).map(|start| part(start..job.depth.min(start + len))).collect()
}

/// How many of `units` each part of a sum takes, and how many parts that makes. `longest` outranks `most` parts.
fn divide(units: usize, wanted: usize, most: usize, longest: usize) -> (usize, usize) {
    let len = units.div_ceil(wanted.min(most).max(1)).min(longest.max(1));
    (len, units.div_ceil(len))
}

fn direct(job: &Correlation, most: usize, target: &Target) -> Share {
    // A software driver pays dearly for each load, and has no registers to run out of.
    let longest = target.longest_run.unwrap_or(if target.info.is_software() { 16 } else { 8 });
    let run = if job.window.is_compact(1) { longest } else { 1 };
    let threads = job.batch * job.filters.div_ceil(4) * job.outputs[0] * job.outputs[1].div_ceil(run);
    let lines = job.depth * job.taps[0];
    // Short sums are accurate ones, besides filling the device.
    let filling = if target.info.is_software() { 4096 } else { 1024 * target.cores } / threads;
    let wanted = if job.is_of_filter() { filling.max(lines * job.taps[1] / 4096).max(2) } else { 1 };
    let (len, parts) = divide(
        lines,
        wanted,
        most,
        (target.max_iterations() - 4 * RUN_ITERATIONS) / (job.taps[1] + RUN_ITERATIONS),
    );

    let mut launch = operands("region_direct", (threads * parts).div_ceil(DIRECT_THREADS), job);
    launch.variant = format!("region_direct:{run}");
    launch.parameter("part_len", len);
    launch.parameter("group_filters", job.group_filters());
    for (index, axis) in job.window.axes.iter().enumerate() {
        launch.parameter(format!("stride{index}"), axis.stride);
        launch.parameter(format!("dilation{index}"), axis.dilation);
        launch.parameter(format!("spread{index}"), job.window.spread[index]);
    }
    launch.define("run", run);
    launch.define("is_spread", job.window.spread[1] > 1);
    Share { launch, parts }
}

/// The columns of a filter's gradient that do not fill a strip have a dispatch of their own.
fn tiled(job: &Correlation, grid: &Grid, most: usize, target: &Target) -> Option<Vec<Share>> {
    if target.info.is_software() || !job.can_be_tiled() {
        return None;
    }
    let width = if job.is_of_filter() { STRIP } else { job.taps[1] };
    let whole = job.taps[1] / width;
    let rest = job.taps[1] % width;
    let spans: Vec<_> = [(0, whole, width), (whole * width, 1, rest)]
        .into_iter()
        .filter(|span| span.1 * span.2 > 0)
        .collect();
    let share = |&(first_tap, strips, taps): &(usize, usize, usize)| {
        let tile = Tile::choose(job, taps, target)?;
        let groups = tile.groups(job);
        let rounds = job.depth * strips * job.taps[0].div_ceil(tile.lines);
        let wanted = if job.is_of_filter() { (32 * target.cores / groups).max(rounds / 64) } else { 1 };
        let (len, parts) =
            divide(rounds, wanted, most / spans.len(), target.max_iterations() / ROUND_ITERATIONS);

        let mut launch = operands("region_tiled", groups * parts, job);
        launch.parameter("part_len", len);
        launch.parameter("strips", strips);
        launch.parameter("first_tap", first_tap);
        launch.define("data_is_adjacent", job.data.layout.strides[3] == 1);
        launch.define("weights_are_adjacent", job.weights.layout.strides[2] == 1);
        launch.define("output_is_adjacent", grid.column_strides.last() == Some(&1));

        tile.declare(job, &mut launch);
        Some(Share { launch, parts })
    };
    spans.iter().map(share).collect()
}

/// A launch with what `region.wgsl` needs to read the operands.
fn operands(template: &'static str, groups: usize, job: &Correlation) -> Launch {
    let mut launch = Launch::new(template, groups);
    let mut bind = |name: &str, view: &View, channels: Option<usize>, axes: &[usize]| {
        let layout = &view.layout;
        let as_vectors = channels.is_some_and(|axis| {
            let is_whole = layout.strides[axis] == 1 && layout.shape[axis] == job.filters;
            is_whole && job.filters.is_multiple_of(4) && layout.slice(axis, 0, 1, 1).is_aligned_to(4)
        });
        let start = launch.bind_view(name, view, as_vectors, false);
        launch.parameter(format!("{name}_base"), layout.offset - start);
        axes.iter().for_each(|&axis| launch.parameter(format!("{name}_stride{axis}"), layout.strides[axis]));
        as_vectors
    };
    let data_as_vectors = bind("data", &job.data, Some(3), &[0, 1, 2, 3, 4]);
    let weights_as_vectors = bind("weights", &job.weights, Some(2), &[0, 1, 2, 3]);
    for (name, view) in ["data_labels", "own_labels"].into_iter().zip(job.labels.iter().flatten()) {
        bind(name, view, None, &[job.window.label_at(0, 3), 1, 2]);
    }
    launch.define("data_as_vectors", data_as_vectors);
    launch.define("weights_as_vectors", weights_as_vectors);
    launch.define("is_masked", job.labels.is_some());
    launch.define("of_filter", job.is_of_filter());
    for (name, value) in [("batch", job.batch), ("filters", job.filters), ("depth", job.depth)] {
        launch.parameter(name, value);
    }
    for axis in 0..2 {
        launch.parameter(format!("image{axis}"), job.image[axis]);
        launch.parameter(format!("taps{axis}"), job.taps[axis]);
        launch.parameter(format!("output{axis}"), job.outputs[axis]);
        launch.parameter(format!("before{axis}"), job.window.axes[axis].before);
    }
    launch
}
