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
    let batches = PRODUCTS * direct.batches;
    let channels = direct.channels;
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
    let (products, len) = products_in_scratch(step, product);
    let forward = input_transform(step, direct, product, &products.inputs[0]);
    let middle = gemm::launches(&products, &Grid::new(&products), product, tiling, Form::Plain, target);
    let backward = output_transform(step, grid, direct, product, &products.output);
    let mut launches: Vec<Launch> = [forward].into_iter().chain(middle).chain([backward]).collect();
    // Whatever scratch space the products need of their own follows their matrices.
    for binding in launches.iter_mut().flat_map(|launch| &mut launch.bindings) {
        match binding {
            Binding::Scratch(own) => *own = 4 * len + own.start..4 * len + own.end,
            Binding::Part(view, range) if view.source == products.output.source => {
                *binding = Binding::Scratch(4 * range.start..4 * range.end)
            }
            _ => {}
        }
    }
    launches
}

/// The products as a step, and the length of a stand-in buffer that holds their left matrices and then their sums.
fn products_in_scratch(step: &Step, product: &Product) -> (Step, usize) {
    let left = Layout::dense(&[product.batches, product.rows, product.channels]);
    let sums = Layout::dense(&[product.batches, product.rows, product.columns]);
    let sums_start = left.len().next_multiple_of(BINDING_STEP);
    let len = (sums_start + sums.len()).next_multiple_of(BINDING_STEP);
    let source = Source::Buffer(Buffer::new(usize::MAX, len, DType::F32));
    let view = |layout| View { source: source.clone(), layout, dtype: DType::F32 };
    let products = Step {
        prim: Prim::MatMul,
        inputs: vec![view(left), step.inputs[1].clone()],
        expr: Expr::of(Op::Result, ComputeType::F32),
        operands: Vec::new(),
        output: view(Layout { offset: sums_start as isize, ..sums }),
        nodes: Vec::new(),
    };
    (products, len)
}

fn input_transform(step: &Step, direct: &Product, product: &Product, left: &View) -> Launch {
    let mut launch = transform("winograd_input", step, direct, product.rows, product.channels);
    launch.bind_view("matrices", left, false, true);
    launch.define("greatest_bits", GREATEST.to_bits());
    launch.define("ordinary", ORDINARY);
    launch.define("greatest_ratio", GREATEST_RATIO);
    launch
}

fn output_transform(step: &Step, grid: &Grid, direct: &Product, product: &Product, sums: &View) -> Launch {
    let mut launch = transform("winograd_output", step, direct, product.rows, product.columns);
    launch.bind_view("matrices", sums, false, false);
    launch.epilogue(step, grid, 2, 1);
    let filters = &step.inputs[1];
    let start = launch.bind_view("filters", filters, false, false);
    launch.define("filter_base", (filters.layout.offset - start) as i64);
    launch.define("filter_strides", Vec::from_iter(filters.layout.strides.iter().map(|&x| x as i64)));
    launch
}

/// An invocation for each tile, and each of the channels or filters in each group.
fn transform(
    template: &'static str,
    step: &Step,
    direct: &Product,
    tiles: usize,
    per_group: usize,
) -> Launch {
    let mut launch = Launch::new(template, (tiles * direct.batches * per_group).div_ceil(THREADS));
    windows(&mut launch, step, direct.window.as_deref().unwrap_or_default(), 1);
    launch.define("channels", direct.channels);
    launch.define("points", vec![POINTS.0, POINTS.1]);
    launch.define("per_group", per_group);
    launch.define("per_pixel", direct.batches * per_group);
    launch.parameter("tiles", tiles);
    launch.parameter("down", step.output.shape()[1].div_ceil(4));
    launch.parameter("across", step.output.shape()[2].div_ceil(4));
    launch
}
