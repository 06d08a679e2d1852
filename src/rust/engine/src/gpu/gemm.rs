//! The dispatches of a matrix product or a convolution, which is a product that finds its left rows by a window.

use super::device::Target;
use super::kernels::{each, windows};
use super::launch::{Binding, Launch, is_aligned};
use super::tiling::Tiling;
use crate::plan::{Grid, Product};
use crate::program::Step;
use crate::tensor::coalesce;

/// Columns in a panel of packed weights. It is the same for all tilings, so that all plans share one copy.
pub fn panel_width(product: &Product) -> usize {
    product.columns.next_multiple_of(4).min(32)
}

pub fn launches(step: &Step, grid: &Grid, product: &Product, target: &Target) -> Vec<Launch> {
    let lane = step.inputs[0].lane();
    let tiling = Tiling::choose(product, lane, target);
    // Four columns of the product are four of the grid only if no vector straddles two groups.
    let width = if product.columns.is_multiple_of(4) { 4 } else { 1 };
    let split_depth = product.depth.div_ceil(tiling.splits).next_multiple_of(tiling.depth());
    let splits = product.depth.div_ceil(split_depth);
    let (down, across) = (product.rows.div_ceil(tiling.rows), product.columns.div_ceil(tiling.columns));

    let template = if tiling.is_direct { "gemm_direct" } else { "gemm_tiled" };
    let mut launch = Launch::new(template, splits * product.batches * down * across);
    launch.fact("tile", tiling.facts());
    launch.fact("lane", lane.name());
    launch.fact("is_split", splits > 1);
    launch.fact("is_grouped", product.is_grouped);
    launch.parameter("m", product.rows);
    launch.parameter("batches", product.batches);
    launch.parameter("split_depth", split_depth);
    bind_left(&mut launch, step, product);
    bind_right(&mut launch, step, product);
    if splits == 1 {
        launch.epilogue(step, grid, 2, width);
        return vec![launch];
    }

    // Each part of the depth leaves its sums in the scratch space, and a second dispatch adds them up.
    let quads = product.batches * product.rows * product.columns.div_ceil(4);
    let partial = || Binding::Scratch(0..splits * quads * 4 * lane.size());
    launch.bind("partial", partial(), lane, true, true);
    let mut sum = each("gemm_sum", step, grid, 2, width);
    sum.bind("partial", partial(), lane, true, false);
    sum.fact("is_grouped", product.is_grouped);
    sum.parameter("m", product.rows);
    sum.parameter("n", product.columns);
    sum.parameter("splits", splits);
    sum.parameter("quads", quads);
    vec![launch, sum]
}

fn bind_left(launch: &mut Launch, step: &Step, product: &Product) {
    launch.fact("channels", if product.is_grouped { product.channels } else { 0 });
    if let Some(window) = &product.window {
        return windows(launch, step, window, product.channels);
    }
    let as_vectors =
        product.left_step == 1 && product.depth.is_multiple_of(4) && is_aligned(&product.left_rows);
    let start = launch.bind_view("left", &step.inputs[0], as_vectors, false);
    launch.layout("left_rows", &product.left_rows, start);
    if !as_vectors {
        launch.parameter("left_step", product.left_step);
    }
    launch.fact("window", false);
    launch.fact("left_as_vectors", as_vectors);
}

/// Weights fix the depth and the columns, so the shader is specialised on them. Other matrices do not.
fn bind_right(launch: &mut Launch, step: &Step, product: &Product) {
    let (view, right) = (&step.inputs[1], &product.right);
    if let Some(constant) = view.constant() {
        let width = panel_width(product);
        launch.bind(
            "right",
            Binding::Packed { constant: constant.clone(), panels: right.clone(), width },
            view.lane(),
            true,
            false,
        );
        launch.fact("panel", width);
        launch.fact("k", product.depth);
        launch.fact("n", product.columns);
        return;
    }
    let mut depths = [right.depths.clone()];
    coalesce(&mut depths);
    let as_vectors = right.column_stride == 1
        && right.columns.is_multiple_of(4)
        && is_aligned(&right.batches)
        && is_aligned(&right.depths);
    let start = launch.bind_view("right", view, as_vectors, false);
    launch.layout("right_batches", &right.batches, start);
    launch.layout("right_depths", &depths[0], 0);
    launch.parameter("right_step", right.column_stride);
    launch.parameter("k", product.depth);
    launch.parameter("n", product.columns);
    launch.fact("panel", false);
    launch.fact("right_as_vectors", as_vectors);
    launch.fact("k", "p.k");
    launch.fact("n", "p.n");
}
