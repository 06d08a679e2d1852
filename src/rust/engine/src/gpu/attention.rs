//! The dispatch of fused attention.

use minijinja::context;

use super::device::Target;
use super::launch::{Launch, is_aligned};
use crate::plan::Grid;
use crate::program::{Expr, Step};
use crate::tensor::{Lane, Layout, coalesce};

/// A row of the output, and a query, must fit in an invocation's registers.
const LARGEST_HEAD: usize = 128;

pub fn supports(step: &Step) -> bool {
    let fits = |input: usize| {
        let size = step.inputs[input].shape()[step.output.layout.rank() - 1];
        size.is_multiple_of(4) && size <= LARGEST_HEAD && step.inputs[input].lane() == Lane::F32
    };
    fits(0) && fits(2)
}

pub fn launch(step: &Step, grid: &Grid, score: &Expr, zeroes_nan: bool, target: &Target) -> Launch {
    let last = step.output.layout.rank() - 1;
    let (queries, keys) = (step.output.shape()[last - 1], step.inputs[1].shape()[last]);
    let (batches, deep, quads) = (grid.rows / queries, step.inputs[0].shape()[last] / 4, grid.columns / 4);
    let mut launch = variant(batches, queries, deep, quads, target);
    launch.epilogue(step, grid, step.inputs.len(), 4);
    launch.parameter("m", queries);
    launch.parameter("keys", keys);
    launch.parameter("batches", batches);
    launch.fact("deep", deep);
    launch.fact("quads", quads);
    launch.fact("zeroes_nan", zeroes_nan);

    let outer = |layout: &Layout, end: usize| {
        let mut outer = [layout.axes(0..end)];
        coalesce(&mut outer);
        outer[0].clone()
    };
    let mut sides = Vec::new();
    for (view, name) in step.inputs.iter().zip(["query", "key", "value"]) {
        // The keys come transposed.
        let (token, feature) = if name == "key" { (last, last - 1) } else { (last - 1, last) };
        let (layout, batch) = (&view.layout, outer(&view.layout, last - 1));
        let token_stride = if layout.shape[token] > 1 { layout.strides[token] } else { 0 };
        let as_vectors = layout.strides[feature] == 1 && token_stride % 4 == 0 && is_aligned(&batch);
        let start = launch.bind_view(name, view, as_vectors, false);
        launch.layout(&format!("{name}_batches"), &batch, start);
        launch.parameter(format!("{name}_token"), token_stride);
        if !as_vectors {
            launch.parameter(format!("{name}_step"), layout.strides[feature]);
        }
        sides.push(context! { name, as_vectors });
    }
    let mut masks = Vec::new();
    for (index, view) in step.inputs.iter().enumerate().skip(3) {
        let name = format!("v{index}");
        let start = launch.bind_view(&format!("{name}_data"), view, false, false);
        launch.layout(&format!("{name}_rows"), &outer(&view.layout, last), start);
        launch.parameter(format!("{name}_step"), view.layout.strides[last]);
        masks.push(context! { name });
    }
    launch.fact("sides", sides);
    launch.fact("masks", masks);
    launch.formula("score", score, 3);
    launch
}

/// The choice never depends on the number of keys, which grows with each token of a decoder.
fn variant(batches: usize, queries: usize, deep: usize, quads: usize, target: &Target) -> Launch {
    let direct = |threads: usize, team: usize| {
        let mut launch = Launch::new("attention_direct", batches * queries.div_ceil(threads / team));
        launch.fact("threads", threads);
        launch.fact("team", team);
        launch.variant = format!("attention_direct:{team}");
        launch
    };
    if target.info.is_software() {
        return direct(8, 1);
    }
    let room = target.info.max_shared_bytes / 16;
    let groups = |rows: usize| batches * queries.div_ceil(16 * rows);
    let suits = |&rows: &usize| {
        let vectors = (16 * rows + 32) * (deep + 1) + 32 * quads + 16 * rows * 11;
        vectors <= room && queries > 8 * rows - 4 && (rows == 1 || groups(rows) >= target.cores)
    };
    match [4, 2, 1].into_iter().find(suits) {
        Some(rows) => {
            let mut launch = Launch::new("attention_tiled", groups(rows));
            launch.fact("rows", rows);
            launch.variant = format!("attention_tiled:{rows}");
            launch
        }
        None => [64, 32]
            .into_iter()
            .find(|team| team * (quads + 2) <= room)
            .map_or_else(|| direct(32, 1), |team| direct(team, team)),
    }
}
