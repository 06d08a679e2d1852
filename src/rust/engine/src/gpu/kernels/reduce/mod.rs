//! The dispatches in which a cluster of invocations shares one reduction or row.

use crate::gpu::device::Target;
use crate::gpu::launch::Launch;
use crate::gpu::launch::formula;
use crate::gpu::launch::{THREADS, widest};
use crate::plan::{Grid, inner_axes};
use crate::program::{Reduction, RowOp, Step, View};
use crate::tensor::{ComputeType, Scalar};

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
    let wanted = match target.info.is_software() {
        true if len > 4096 => THREADS,
        true => 1,
        false => (target.cores * 1024 / outputs).max(if is_adjacent { 32 } else { 1 }).max(len / 256),
    };
    wanted.min(len.div_ceil(2)).next_power_of_two().min(THREADS)
}

pub fn reduce(step: &Step, grid: &Grid, op: Reduction, target: &Target) -> Launch {
    let (reduced, outputs) =
        (inner_axes(&step.inputs[0], step.output.layout.rank()), grid.rows * grid.columns);
    let is_adjacent =
        reduced.strides[reduced.rank() - 1].abs() < grid.column_strides[0].abs().max(2) || outputs < 8;
    let mut cluster = cluster_size(outputs, reduced.len(), is_adjacent, target);
    if !is_adjacent && reduced.len() <= 4096 {
        // Eight neighbouring outputs share a workgroup, so that its loads use whole memory sectors.
        cluster = cluster.min(THREADS / 8);
    }
    let adds_floats = op == Reduction::Sum && step.inputs[0].compute_type() == ComputeType::F32;
    let mut launch = in_clusters(
        "reduce",
        outputs,
        cluster,
        is_adjacent,
        adds_floats && target.info.has.subgroup.is_some(),
    );
    launch.epilogue(step, grid, 0, 1);
    launch.layout("reduced", &reduced, 0);
    launch.parameter("len", reduced.len());
    combining(&mut launch, op, &step.inputs[0]);
    launch.define("gives_position", op.gives_position());
    launch
}

pub fn rows(step: &Step, grid: &Grid, op: RowOp, target: &Target) -> Launch {
    let width = if let RowOp::Scan(_) = op { 1 } else { widest(grid) };
    let is_adjacent = grid.column_strides[0] == 1;
    let cluster = cluster_size(grid.rows, grid.columns / width, is_adjacent, target);
    let mut launch = match op {
        RowOp::Scan(_) => in_clusters("scan", grid.rows, cluster, is_adjacent, false),
        _ => in_clusters("rows", grid.rows, cluster, is_adjacent, target.info.has.subgroup.is_some()),
    };
    launch.epilogue(step, grid, 0, width);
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

/// A kernel that includes `tree.wgsl`. A cluster large enough to be a workgroup of its own meets in its subgroups,
/// if the kernel has `merge_subgroup`.
fn in_clusters(
    template: &'static str,
    clusters: usize,
    cluster: usize,
    is_adjacent: bool,
    may_use_subgroups: bool,
) -> Launch {
    let has_subgroups = may_use_subgroups && is_adjacent && cluster >= 32;
    let threads = if has_subgroups { cluster } else { THREADS };
    let mut launch = Launch::new(template, clusters.div_ceil(threads / cluster));
    launch.define("threads", threads);
    launch.define("cluster", cluster);
    launch.define("cluster_is_adjacent", is_adjacent);
    if has_subgroups {
        launch.define("has_subgroups", true);
        launch.variant += ":subgroups";
    }
    launch
}
