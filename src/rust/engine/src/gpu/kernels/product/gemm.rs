//! The dispatches of a matrix product or a convolution, which is a product that finds its left rows by a window.

use super::fragments::Fragments;
use super::parts::Parts;
use crate::gpu::device::Target;
use crate::gpu::device::tiling::{Family, Tiling};
use crate::gpu::kernels::sliding::windows;
use crate::gpu::launch::{Binding, Launch, is_narrow};
use crate::gpu::weights::{Form, Packing};
use crate::plan::{Grid, Product};
use crate::program::{Prim, Step};
use crate::tensor::{Tensor, coalesce};

/// The most shared memory that a tiled kernel takes for a second stage.
const ROOM_FOR_STAGES: usize = 40 << 10;

pub fn launches(
    step: &Step,
    grid: &Grid,
    product: &Product,
    tiling: Tiling,
    form: Form,
    target: &Target,
) -> Vec<Launch> {
    let compute_type = step.inputs[0].compute_type();
    let depth = if form == Form::Bytes { product.depth / 4 } else { product.depth };
    // Four columns of the product are four of the grid only if no vector straddles two groups.
    let width = if product.columns.is_multiple_of(4) { 4 } else { 1 };
    let split_depth = depth.div_ceil(tiling.splits).next_multiple_of(tiling.depth());
    let splits = depth.div_ceil(split_depth);
    let tiles = product.rows.div_ceil(tiling.rows) * product.columns.div_ceil(tiling.columns);

    let mut launch = Launch::new(tiling.template(), splits * product.batches * tiles);
    launch.define("type", compute_type.name());
    launch.define("is_split", splits > 1);
    launch.define("is_grouped", product.is_grouped);
    launch.parameter("m", product.rows);
    launch.parameter("batches", product.batches);
    launch.parameter("split_depth", split_depth);
    bind_left(&mut launch, step, product);
    declare_tiling(&mut launch, step, product, tiling, form, target);
    match step.inputs[1].constant() {
        // Weights fix the depth and the columns, so the shader is specialised on them.
        Some(constant) => {
            bind_weights(&mut launch, constant, Packing::new(product, form), in_octets(tiling, form));
            launch.define("k", depth);
            launch.define("n", product.columns);
        }
        None => bind_right(&mut launch, step, product),
    }
    if splits == 1 {
        launch.epilogue(step, grid, step.inputs.len(), width);
        return vec![launch];
    }
    let parts =
        Parts { count: splits, matrices: product.batches, rows: product.rows, columns: product.columns };
    launch.bind("partial", parts.scratch(compute_type), compute_type, true, true);
    vec![launch, parts.sum(step, grid, width, product.is_grouped)]
}

fn declare_tiling(
    launch: &mut Launch,
    step: &Step,
    product: &Product,
    tiling: Tiling,
    form: Form,
    target: &Target,
) {
    launch.define("form", form.name());
    launch.define("tile", tiling.sizes());
    launch.define("room", target.info.max_shared_bytes.min(ROOM_FOR_STAGES));
    launch.define("in_octets", in_octets(tiling, form));
    launch.define("has_f16_tiles", has_f16_tiles(step, tiling, form, target));
    if has_f16_tiles(step, tiling, form, target) {
        launch.define("computes_in_f16", true);
    }
    if tiling.family == Family::Matrices {
        Fragments::of(tiling, target).expect("the tiling fits").declare(launch);
        bind_left_in_octets(launch, step, product);
    }
    if let Prim::NormedMatMul { epsilon } = step.prim {
        launch.define("is_normed", true);
        launch.parameter("epsilon", epsilon.to_bits());
        launch.bind_view("gains", &step.inputs[2], true, false);
    }
}

/// Whether the kernel reads its weights through `octets.wgsl`.
fn in_octets(tiling: Tiling, form: Form) -> bool {
    form.has_octets() && matches!(tiling.family, Family::Matrices | Family::Vectors)
}

/// Operands that are f16 already stay so in shared memory, which halves the traffic that bounds the tiled kernel.
/// Slices add up their sums in that memory, so they keep it in float32.
fn has_f16_tiles(step: &Step, tiling: Tiling, form: Form, target: &Target) -> bool {
    tiling.family == Family::Tiled
        && tiling.slices == 1
        && target.info.has.f16_arithmetic
        && is_narrow(&step.inputs[0])
        && (form == Form::F16 || is_narrow(&step.inputs[1]))
}

/// Declares `left`, the first binding, as 16-byte words of eight elements, if its rows are whole words of f16.
fn bind_left_in_octets(launch: &mut Launch, step: &Step, product: &Product) {
    let left = &step.inputs[0];
    let starts = match product.window {
        Some(_) => left.layout.axes(0..left.layout.rank() - 1),
        None => product.left_rows.clone(),
    };
    let in_octets = is_narrow(left)
        && product.left_step == 1
        && product.channels.is_multiple_of(8)
        && starts.is_aligned_to(8);
    launch.define("left_in_octets", in_octets);
    launch.define("left_is_narrow", is_narrow(left));
    if in_octets {
        let declaration = &mut launch.key.buffers[0];
        declaration.element = "vec4<u32>".into();
        declaration.value = None;
    }
}

fn bind_left(launch: &mut Launch, step: &Step, product: &Product) {
    launch.define("channels", if product.is_grouped { product.channels } else { 0 });
    if let Some(window) = &product.window {
        return windows(launch, step, window, product.channels);
    }
    let as_vectors =
        product.left_step == 1 && product.depth.is_multiple_of(4) && product.left_rows.is_aligned_to(4);
    let start = launch.bind_view("left", &step.inputs[0], as_vectors, false);
    launch.layout("left_rows", &product.left_rows, start);
    if !as_vectors {
        launch.parameter("left_step", product.left_step);
    }
    launch.define("window", false);
    launch.define("left_as_vectors", as_vectors);
}

fn bind_weights(launch: &mut Launch, constant: &Tensor, packing: Packing, in_octets: bool) {
    if let (Form::Codes, Some(matrix)) = (packing.form, constant.quantized()) {
        return launch.bind_codes(constant, matrix, packing, in_octets);
    }
    launch.define("panel", packing.width);
    let element = match packing.form {
        _ if in_octets => "vec4<u32>".into(),
        Form::F16 if launch.has("computes_in_f16") => "vec4<f16>".into(),
        Form::F16 | Form::Bf16 => "vec2<u32>".into(),
        Form::Bytes => "vec4<u32>".into(),
        _ => format!("vec4<{}>", constant.dtype().compute_type().name()),
    };
    launch.bind_as("right", Binding::Packed(constant.clone(), packing), &element, false);
}

fn bind_right(launch: &mut Launch, step: &Step, product: &Product) {
    let view = &step.inputs[1];
    let right = &product.right;
    let mut depths = [right.depths.clone()];
    coalesce(&mut depths);
    let as_vectors = right.column_stride == 1
        && right.columns.is_multiple_of(4)
        && right.batches.is_aligned_to(4)
        && right.depths.is_aligned_to(4);
    let start = launch.bind_view("right", view, as_vectors, false);
    launch.layout("right_batches", &right.batches, start);
    launch.layout("right_depths", &depths[0], 0);
    launch.parameter("right_step", right.column_stride);
    launch.parameter("k", product.depth);
    launch.parameter("n", product.columns);
    launch.define("panel", false);
    launch.define("right_as_vectors", as_vectors);
    launch.define("k", "p.k");
    launch.define("n", "p.n");
}
