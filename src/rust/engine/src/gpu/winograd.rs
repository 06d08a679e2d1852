//! Winograd convolution as three stages: the input's transform, a batch of products, and the output's transform.

use super::device::Target;
use super::gemm::{self, panel_width};
use super::kernels::{THREADS, windows};
use super::launch::{BINDING_STEP, Binding, Launch};
use super::tiling::Tiling;
use crate::plan::winograd::{POINTS, PRODUCTS};
use crate::plan::{Grid, Product, Winograd};
use crate::program::{Buffer, Expr, Op, Prim, Source, Step, View};
use crate::tensor::{DType, Lane, Layout};

/// `None` unless the step is such a convolution, fits the device, and is expected to be faster this way.
pub fn launches(step: &Step, grid: &Grid, direct: &Product, target: &Target) -> Option<Vec<Launch>> {
    let Winograd { down, across, tiles, right } = Winograd::of(step, direct)?;
    let (batches, channels, filters) = (PRODUCTS * direct.batches, direct.channels, direct.columns);
    let (left, sums) =
        (Layout::dense(&[batches, tiles, channels]), Layout::dense(&[batches, tiles, filters]));
    let left_rows = Layout::dense(&[batches * tiles, channels]).axes(0..1);
    let product = Product {
        batches,
        rows: tiles,
        columns: filters,
        depth: channels,
        is_grouped: false,
        window: None,
        left_rows,
        left_step: 1,
        channels,
        right,
    };

    let largest = left.len().max(sums.len()).max(product.right.len(panel_width(&product)));
    let is_faster = match target.info.is_software() {
        true => tiles >= 12,
        false => {
            Tiling::best_time(&product, target) + transform_time(left.len() + sums.len(), target)
                < Tiling::best_time(direct, target)
        }
    };
    if 4 * largest > target.info.max_binding_bytes || !target.winograd.unwrap_or(is_faster) {
        return None;
    }

    // The scratch space holds the left matrices, their sums, and then whatever the products need of their own.
    let sums_start = left.len().next_multiple_of(BINDING_STEP);
    let len = (sums_start + sums.len()).next_multiple_of(BINDING_STEP);
    let source = Source::Buffer(Buffer { id: usize::MAX, len, dtype: DType::F32 });
    let view = |layout| View { source: source.clone(), layout, dtype: DType::F32 };
    let (left, sums) = (view(left), view(Layout { offset: sums_start as isize, ..sums }));
    let products = Step {
        prim: Prim::MatMul,
        inputs: vec![left.clone(), step.inputs[1].clone()],
        expr: Expr::of(Op::Result, Lane::F32),
        operands: Vec::new(),
        output: sums.clone(),
        nodes: Vec::new(),
    };

    let transform = |template, view: &View, per_group: usize, is_written| {
        let mut launch = Launch::new(template, (tiles * direct.batches * per_group).div_ceil(THREADS));
        launch.bind_view("matrices", view, false, is_written);
        launch.fact("points", vec![POINTS.0, POINTS.1]);
        launch.fact("per_group", per_group);
        launch.fact("per_pixel", direct.batches * per_group);
        launch.parameter("tiles", tiles);
        launch.parameter("down", down);
        launch.parameter("across", across);
        launch
    };
    let mut forward = transform("winograd_input", &left, channels, true);
    windows(&mut forward, step, direct.window.as_ref()?, 1);
    let mut backward = transform("winograd_output", &sums, filters, false);
    backward.epilogue(step, grid, 2, 1);
    backward.parameter("height", step.output.shape()[1]);
    backward.parameter("line", step.output.shape()[2]);

    let middle = gemm::launches(&products, &Grid::new(&products), &product, target);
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
    Some(launches)
}

/// Microseconds for the two transforms, which move `elements` and a part of them again.
fn transform_time(elements: usize, target: &Target) -> f64 {
    7.0 + elements as f64 / (3e3 * target.cores as f64)
}
