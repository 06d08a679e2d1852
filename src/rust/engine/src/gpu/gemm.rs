//! The dispatches of a matrix product or a convolution, which is a product that finds its left rows by a window.

use minijinja::context;

use super::codes;
use super::device::Target;
use super::kernels::each;
use super::launch::{Binding, Launch, is_aligned};
use super::sliding::windows;
use super::tiling::{Family, Tiling};
use super::weights::{Form, Packing};
use crate::plan::{Grid, Product};
use crate::program::{Prim, Step};
use crate::tensor::{Tensor, coalesce};

pub fn launches(
    step: &Step,
    grid: &Grid,
    product: &Product,
    tiling: Tiling,
    form: Form,
    target: &Target,
) -> Vec<Launch> {
    let lane = step.inputs[0].lane();
    let depth = if form == Form::Bytes { product.depth / 4 } else { product.depth };
    // Four columns of the product are four of the grid only if no vector straddles two groups.
    let width = if product.columns.is_multiple_of(4) { 4 } else { 1 };
    let split_depth = depth.div_ceil(tiling.splits).next_multiple_of(tiling.depth());
    let splits = depth.div_ceil(split_depth);
    let (down, across) = (product.rows.div_ceil(tiling.rows), product.columns.div_ceil(tiling.columns));

    let mut launch = Launch::new(tiling.template(), splits * product.batches * down * across);
    let teams = tiling.teams(target).filter(|_| tiling.family == Family::Matrices);
    if let Some((side, [down, across])) = teams {
        launch.fact("has_matrices", true);
        launch.fact("has_subgroups", true);
        launch.fact("side", side);
        launch.fact("teams", context! { down, across });
    }
    launch.fact("form", form.name());
    launch.fact("tile", tiling.facts());
    launch.fact("lane", lane.name());
    launch.fact("is_split", splits > 1);
    launch.fact("is_grouped", product.is_grouped);
    launch.parameter("m", product.rows);
    launch.parameter("batches", product.batches);
    launch.parameter("split_depth", split_depth);
    bind_left(&mut launch, step, product);
    if let Prim::NormedMatMul { epsilon } = step.prim {
        launch.fact("is_normed", true);
        launch.parameter("epsilon", epsilon.to_bits());
        launch.bind_view("gains", &step.inputs[2], true, false);
    }
    match step.inputs[1].constant() {
        // Weights fix the depth and the columns, so the shader is specialised on them.
        Some(constant) => {
            bind_weights(&mut launch, constant, Packing::new(product, form), teams.is_some());
            launch.fact("k", depth);
            launch.fact("n", product.columns);
        }
        None => bind_right(&mut launch, step, product),
    }
    if splits == 1 {
        launch.epilogue(step, grid, step.inputs.len(), width);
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

fn bind_weights(launch: &mut Launch, constant: &Tensor, packing: Packing, has_matrices: bool) {
    if let (Form::Codes, Some(matrix)) = (packing.form, constant.quantized()) {
        return codes::bind(launch, constant, matrix, packing);
    }
    launch.fact("panel", packing.width);
    let element = match packing.form {
        Form::Halves if has_matrices => "vec4<f16>".into(),
        Form::Halves | Form::Bfloats => "vec2<u32>".into(),
        Form::Bytes => "vec4<u32>".into(),
        _ => format!("vec4<{}>", constant.dtype().lane().name()),
    };
    launch.bind_as("right", Binding::Packed(constant.clone(), packing), &element, false);
}

fn bind_right(launch: &mut Launch, step: &Step, product: &Product) {
    let (view, right) = (&step.inputs[1], &product.right);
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
