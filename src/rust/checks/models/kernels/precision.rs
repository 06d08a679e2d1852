//! Where floats are rounded, in what order they are combined, and how far a wild value reaches.

use vulkonnx_engine::gpu::GpuOptions;

use super::each_simd;
use crate::kernels::variants::{as_gpu, has_variant};
use crate::sketch::Attr::{Int, Ints};
use crate::sketch::*;

const INF: f64 = f64::INFINITY;

fn f16s(values: &[f64]) -> Tensor {
    tensor(DType::F16, &[values.len()], values.iter().copied())
}

fn squared(x: &[f64]) -> Sketch {
    Sketch::new(21).input("x", f16s(x)).node("Mul", &["x", "x"], &["square"], &[])
}

#[test]
fn a_spelled_out_norm_or_softmax_of_halves_does_not_overflow() {
    squared(&[300.0, -300.0])
        .node("ReduceMean", &["square"], &["mean"], &[])
        .node("Sqrt", &["mean"], &["root"], &[])
        .node("Div", &["x", "root"], &["y"], &[])
        .output("y")
        .output("square")
        .expect(&[f16s(&[1.0, -1.0]), f16s(&[INF, INF])]);
    Sketch::new(21)
        .input("x", f16s(&[20.0, 20.0]))
        .node("Exp", &["x"], &["powers"], &[])
        .node("ReduceSum", &["powers"], &["total"], &[])
        .node("Div", &["powers", "total"], &["y"], &[])
        .output("y")
        .expect(&[f16s(&[0.5, 0.5])]);
}

/// 101 squared is 10,201, and the nearest float16 is 10,200.
#[test]
fn a_cast_and_every_output_round_halves() {
    let squares = || squared(&[101.0, 300.0]);
    let rounded = f16s(&[10_200.0, INF]);
    squares()
        .node("Cast", &["square"], &["same"], &[("to", Int(DType::F16 as i64))])
        .node("Cast", &["same"], &["y"], &[("to", Int(DType::F32 as i64))])
        .output("y")
        .expect(&[floats(&[2], [10_200.0, INF])]);
    for op in ["Identity", "Transpose", "Unique", "SequenceConstruct"] {
        squares().node(op, &["square"], &["y"], &[]).output("y").expect(std::slice::from_ref(&rounded));
    }
    squares()
        .node("Concat", &["x", "square"], &["y"], &[("axis", Int(0))])
        .output("y")
        .expect(&[f16s(&[101.0, 300.0, 10_200.0, INF])]);
}

/// Adding 1.5 times the first power of two that has no fraction rounds to a whole number.
#[test]
fn sums_and_products_keep_the_order_of_the_graph() {
    let there_and_back = |there, back, dtype, x: [f64; 2], k: f64, expected: [f64; 2]| {
        let sketch = Sketch::new(21)
            .input("x", tensor(dtype, &[2], x))
            .input("k", tensor(dtype, &[2], [k, k]))
            .node(there, &["x", "k"], &["far"], &[])
            .node(back, &["far", "k"], &["y"], &[])
            .output("y");
        for options in back_ends().into_iter().chain([on_vulkan(as_gpu())]) {
            sketch.expect_with(options, &[tensor(dtype, &[2], expected)]);
        }
    };
    there_and_back("Add", "Sub", DType::F32, [0.3, 1.7], 1.5 * 2f64.powi(23), [0.0, 2.0]);
    there_and_back("Sub", "Add", DType::F64, [0.3, 1.7], 1.5 * 2f64.powi(52), [0.0, 2.0]);
    there_and_back("Mul", "Div", DType::F32, [1.0, 1e30], 1e30, [1.0, INF]);
}

/// Two groups of 20 channels over 15 x 18 pixels, with `wild` in one channel of some pixels.
fn raster(scale: f32, wild: f32) -> Sketch {
    const WILD_PIXELS: [usize; 4] = [0, 5 * 18 + 6, 7 * 18 + 15, 15 * 18 - 1];
    let mut random = fastrand::Rng::with_seed(5);
    let mut x: Vec<f32> = (0..2 * 40 * 15 * 18).map(|_| scale * random.f32()).collect();
    for (pixel, channel) in WILD_PIXELS.into_iter().zip([3, 19, 20, 79]) {
        x[channel * 15 * 18 + pixel] = wild;
    }
    let weights = floats(&[36, 20, 3, 3], (0..36 * 180).map(|_| 0.25 + 0.5 * random.f32()));
    Sketch::new(21)
        .input("x", floats(&[2, 40, 15, 18], x))
        .weight("w", weights)
        .weight("bias", noise(&[36], &mut random))
        .node("Conv", &["x", "w", "bias"], &["y"], &[("pads", Ints(&[1; 4])), ("group", Int(2))])
        .output("y")
}

#[test]
fn winograd_keeps_a_wild_value_within_its_windows() {
    let winograd = on_vulkan(GpuOptions { winograd: Some(true), ..GpuOptions::default() });
    assert!(has_variant(&raster(1.0, 0.0), winograd.clone(), "winograd"));
    let cases =
        [(1.0, f32::NAN), (1.0, f32::NEG_INFINITY), (1.0, -3.4e38), (1.0, 1e20), (0.01, -9999.0), (5e3, 0.0)];
    for (scale, wild) in cases {
        let sketch = raster(scale, wild);
        let expected = sketch.reference().unwrap();
        for options in each_simd().into_iter().chain([winograd.clone()]) {
            sketch.expect_with(options, &expected);
        }
    }
}
