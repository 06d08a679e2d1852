//! Winograd convolution as three stages: the input's transform, a batch of products, and the output's transform.

use super::gemm;
use crate::gpu::device::Target;
use crate::gpu::device::tiling::Tiling;
use crate::gpu::kernels::sliding::windows;
use crate::gpu::launch::THREADS;
use crate::gpu::launch::{BINDING_STEP, Binding, Launch, bound_range};
use crate::gpu::weights::{Form, Packing};
use crate::plan::winograd::{GREATEST, GREATEST_RATIO, ORDINARY, POINTS, PRODUCTS};
use crate::plan::{Grid, Product, Winograd};
use crate::program::{Buffer, Expr, Op, Prim, Source, Step, View};
use crate::tensor::{ComputeType, DType, Layout};

/// The batch of products, if the step is such a convolution and they fit the device.
pub fn products(step: &Step, direct: &Product, target: &Target) -> Option<Product> {
    let Winograd { tiles, right, .. } = Winograd::of(step, direct)?;
    let (batches, channels) = (PRODUCTS * direct.batches, direct.channels);
    let product = Product {
        batches,
        rows: tiles,
        columns: direct.columns,
        depth: channels,
        is_grouped: false,
        window: None,
        left_rows: Layout::dense(&[batches * tiles, channels]).axes(0..1),
        left_step: 1,
        channels,
        right,
    };
    let largest =
        (batches * tiles * channels.max(direct.columns)).max(Packing::new(&product, Form::Plain).len());
    let filters = bound_range(&step.inputs[1]).len();
    // A tile with an outlier loops over the whole depth.
    let fits =
        4 * largest.max(filters) <= target.info.max_binding_bytes && direct.depth <= target.max_iterations();
    fits.then_some(product)
}

/// `product` is what `products` gave for `direct`.
pub fn launches(
    step: &Step,
    grid: &Grid,
    direct: &Product,
    product: &Product,
    tiling: Tiling,
    target: &Target,
) -> Vec<Launch> {
    let Product { batches, rows: tiles, columns: filters, channels, .. } = *product;
    let (height, line) = (step.output.shape()[1], step.output.shape()[2]);
    let (left, sums) =
        (Layout::dense(&[batches, tiles, channels]), Layout::dense(&[batches, tiles, filters]));

    // The scratch space holds the left matrices, their sums, and then whatever the products need of their own.
    let sums_start = left.len().next_multiple_of(BINDING_STEP);
    let len = (sums_start + sums.len()).next_multiple_of(BINDING_STEP);
    let source = Source::Buffer(Buffer::new(usize::MAX, len, DType::F32));
    let view = |layout| View { source: source.clone(), layout, dtype: DType::F32 };
    let (left, sums) = (view(left), view(Layout { offset: sums_start as isize, ..sums }));
    let products = Step {
        prim: Prim::MatMul,
        inputs: vec![left.clone(), step.inputs[1].clone()],
        expr: Expr::of(Op::Result, ComputeType::F32),
        operands: Vec::new(),
        output: sums.clone(),
        nodes: Vec::new(),
    };

    let transform = |template, view: &View, per_group: usize, is_written| {
        let mut launch = Launch::new(template, (tiles * direct.batches * per_group).div_ceil(THREADS));
        launch.bind_view("matrices", view, false, is_written);
        windows(&mut launch, step, direct.window.as_deref().unwrap_or_default(), 1);
        launch.define("channels", channels);
        launch.define("points", vec![POINTS.0, POINTS.1]);
        launch.define("per_group", per_group);
        launch.define("per_pixel", direct.batches * per_group);
        launch.parameter("tiles", tiles);
        launch.parameter("down", height.div_ceil(4));
        launch.parameter("across", line.div_ceil(4));
        launch
    };
    let mut forward = transform("winograd_input", &left, channels, true);
    forward.define("greatest_bits", GREATEST.to_bits());
    forward.define("ordinary", ORDINARY);
    forward.define("greatest_ratio", GREATEST_RATIO);
    let mut backward = transform("winograd_output", &sums, filters, false);
    backward.epilogue(step, grid, 2, 1);
    let start = backward.bind_view("filters", &step.inputs[1], false, false);
    backward.define("filter_base", (step.inputs[1].layout.offset - start) as i64);
    backward
        .define("filter_strides", Vec::from_iter(step.inputs[1].layout.strides.iter().map(|&x| x as i64)));

    let middle = gemm::launches(&products, &Grid::new(&products), product, tiling, Form::Plain, target);
    let mut launches: Vec<Launch> = [forward].into_iter().chain(middle).chain([backward]).collect();
    for binding in launches.iter_mut().flat_map(|launch| &mut launch.bindings) {
        match binding {
            Binding::Scratch(own) => *own = 4 * len + own.start..4 * len + own.end,
            Binding::Part(view, range) if view.source == source => {
                *binding = Binding::Scratch(4 * range.start..4 * range.end)
            }
            _ => {}
        }
    }
    launches
}
