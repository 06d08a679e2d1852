//! The dispatches in which a cluster of invocations shares one reduction or row.

use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::Launch;
use crate::gpu::launch::formula;
use crate::gpu::launch::{THREADS, widest};
use crate::plan::{Grid, inner_axes};
use crate::program::{Reduction, RowOp, Step, View};
use crate::tensor::{ComputeType, Scalar};

pub const TEMPLATES: &[Template] = templates! {
    "kernels/reduce": [reduce rows scan tree]
};

/// The most loads that an invocation has in flight, or keeps in its registers.
const MOST_HELD: usize = 6;
/// In a workgroup.
const MOST_THREADS: usize = 512;

/// Defines `identity` and `combine`, which is an expression of `a` and `b`.
pub fn combining(launch: &mut Launch, op: Reduction, view: &View) {
    let identity = match op.identity(view.dtype) {
        Scalar::Float(x) if view.compute_type() == ComputeType::F32 => u64::from((x as f32).to_bits()),
        Scalar::Float(x) => x.to_bits(),
        other => other.to_i64() as u64,
    };
    launch.parameter("identity_0", identity as u32);
    if view.compute_type().size() == 8 {
        launch.parameter("identity_1", (identity >> 32) as u32);
    }
    let bits = if view.compute_type().size() == 8 {
        "join_words(p.identity_0, p.identity_1)"
    } else {
        "p.identity_0"
    };
    launch.define("identity", format!("bitcast<{}>({bits})", view.compute_type().name()));
    launch.define("type", view.compute_type().name());
    launch.define("combine", formula::binary(op.combiner(), view.compute_type(), "a", "b"));
}

/// How many invocations share each of `outputs` reductions of `len` elements: enough to fill the device, or
/// at least to read whole cache lines where the elements are adjacent.
fn cluster_size(outputs: usize, len: usize, is_adjacent: bool, target: &Target) -> usize {
    if target.info.is_software() {
        return if len > 4096 { THREADS } else { 1 };
    }
    let filling = target.cores * 512 / outputs;
    let least = if is_adjacent { len.div_ceil(MOST_HELD).max(8) } else { 1 };
    let wanted = filling.max(least).max(len / 256);
    wanted.min(len.div_ceil(2)).next_power_of_two().min(THREADS)
}

pub fn reduce(step: &Step, grid: &Grid, op: Reduction, target: &Target) -> Launch {
    let reduced = inner_axes(&step.inputs[0], step.output.layout.rank());
    let outputs = grid.rows * grid.columns;
    let is_adjacent =
        reduced.strides[reduced.rank() - 1].abs() < grid.column_strides[0].abs().max(2) || outputs < 8;
    let mut cluster = cluster_size(outputs, reduced.len(), is_adjacent, target);
    let mut threads = THREADS;
    if !is_adjacent && reduced.len() <= 4096 {
        // Eight neighbouring outputs share a workgroup, so that its loads use whole memory sectors.
        cluster = cluster.min((1 << target.info.max_threads.min(MOST_THREADS).ilog2()) / 8);
        threads = threads.max(8 * cluster);
    }
    let adds_floats = op == Reduction::Sum && step.inputs[0].compute_type() == ComputeType::F32;
    let clusters = Clusters { count: outputs, size: cluster, threads, is_adjacent };
    let mut launch = clusters.launch("reduce", adds_floats && target.info.has.subgroup.is_some());
    launch.epilogue(step, grid, 0, 1);
    launch.layout("reduced", &reduced, 0);
    launch.parameter("len", reduced.len());
    combining(&mut launch, op, &step.inputs[0]);
    launch.define("gives_position", op.gives_position());
    launch.define("together", if target.info.is_software() { 1 } else { MOST_HELD });
    launch
}

pub fn rows(step: &Step, grid: &Grid, op: RowOp, target: &Target) -> Launch {
    let width = if let RowOp::Scan(_) = op { 1 } else { widest(grid) };
    let is_adjacent = grid.column_strides[0] == 1;
    let size = cluster_size(grid.rows, grid.columns / width, is_adjacent, target);
    let clusters = Clusters { count: grid.rows, size, threads: THREADS, is_adjacent };
    let mut launch = match op {
        RowOp::Scan(_) => clusters.launch("scan", false),
        _ => clusters.launch("rows", target.info.has.subgroup.is_some()),
    };
    launch.epilogue(step, grid, 0, width);
    // A softmax's rows have a new length with each text, which must not take a new shader.
    let parts = grid.columns.div_ceil(size * width);
    let parts = if let RowOp::Normalize { .. } = op { parts } else { parts.max(MOST_HELD) };
    launch.define("held", if parts <= MOST_HELD && !target.info.is_software() { parts } else { 0 });
    match op {
        RowOp::Softmax => launch.define("kind", "softmax"),
        RowOp::LogSoftmax => launch.define("kind", "log_softmax"),
        RowOp::Normalize { epsilon, center } => {
            launch.define("kind", if center { "standardize" } else { "rms" });
            launch.parameter("epsilon", epsilon.to_bits());
        }
        RowOp::Scan(op) => combining(&mut launch, op, &step.inputs[0]),
    }
    launch
}

/// How a kernel that includes `tree.wgsl` divides its workgroups.
struct Clusters {
    count: usize,
    size: usize,
    /// In a workgroup.
    threads: usize,
    /// Whether the members of one are neighbours.
    is_adjacent: bool,
}

impl Clusters {
    /// Neighbours meet within their subgroup, if the kernel's partial results are of a type that it can shuffle.
    fn launch(&self, template: &'static str, may_shuffle: bool) -> Launch {
        let mut launch = Launch::new(template, self.count.div_ceil(self.threads / self.size));
        launch.define("threads", self.threads);
        launch.define("cluster", self.size);
        launch.define("cluster_is_adjacent", self.is_adjacent);
        if may_shuffle && self.is_adjacent && self.size > 1 {
            launch.define("has_subgroups", true);
            launch.variant += ":subgroups";
        }
        launch
    }
}
