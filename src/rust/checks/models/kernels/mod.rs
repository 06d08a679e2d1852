//! Every variant of the fast kernels against the reference primitives, over awkward sizes.

mod bf16;
mod bytes;
mod elementwise;
pub mod f16;
pub mod f16_variants;
mod narrow_weights;
mod precision;
mod products;
mod recurrent;
mod reductions;
mod region;
pub mod variants;
mod winograd;

use vulkonnx_engine::cpu::Simd;
use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::session::{Device, Options};

use crate::sketch::*;

/// Input, weights, stride, dilation and padding. The groups follow from the shapes.
pub type Conv = (&'static [usize], &'static [usize], i64, i64, i64);

pub const CONVS: &[Conv] = &[
    (&[2, 8, 9, 11], &[72, 8, 3, 3], 1, 1, 1),
    (&[1, 3, 17, 13], &[10, 3, 5, 3], 2, 1, 2),
    (&[1, 140, 7, 5], &[24, 140, 1, 1], 2, 1, 0),
    (&[1, 12, 8, 8], &[18, 4, 3, 3], 1, 2, 2),
    (&[2, 70, 6, 7], &[70, 1, 3, 3], 2, 1, 1),
    (&[1, 16, 12, 12], &[16, 1, 7, 7], 1, 1, 3),
    (&[1, 5, 40], &[10, 1, 4], 3, 2, 5),
    (&[1, 4, 5, 6, 7], &[6, 2, 2, 3, 2], 1, 1, 1),
    (&[1, 4, 3, 3], &[4, 4, 1, 1], 1, 1, 2),
    (&[2, 32, 18, 21], &[48, 32, 3, 3], 1, 1, 1),
    (&[1, 64, 15, 16], &[64, 32, 3, 3], 1, 1, 0),
    (&[1, 19, 14, 14], &[201, 19, 3, 3], 1, 1, 1),
];

pub const PRODUCTS: &[(&[usize], &[usize])] = &[
    (&[3, 37, 50], &[3, 50, 21]),
    (&[1, 300], &[300, 132]),
    (&[2, 1, 9, 16], &[3, 16, 8]),
    (&[2, 70, 7], &[7, 1]),
    (&[33], &[2, 33, 65]),
];

/// `relu(conv(x) + bias + residual)`, with weights that are constant or else an input.
pub fn conv(&(input, weights, stride, dilation, pad): &Conv, is_constant: bool) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(3);
    let axes = input.len() - 2;
    let strides = vec![stride; axes];
    let dilations = vec![dilation; axes];
    let pads = vec![pad; 2 * axes];
    let attributes = [
        ("group", Attr::Int((input[1] / weights[1]) as i64)),
        ("strides", Attr::Ints(&strides)),
        ("dilations", Attr::Ints(&dilations)),
        ("pads", Attr::Ints(&pads)),
    ];
    let sketch = Sketch::new(18).input("x", noise(input, random)).weight("b", noise(&weights[..1], random));
    let w = noise(weights, random);
    let sketch = if is_constant { sketch.weight("w", w) } else { sketch.input("w", w) };
    let sketch = sketch.node("Conv", &["x", "w", "b"], &["c"], &attributes);
    let residual = noise(sketch.clone().output("c").reference().unwrap()[0].shape(), random);
    sketch
        .input("r", residual)
        .node("Add", &["c", "r"], &["s"], &[])
        .node("Relu", &["s"], &["y"], &[])
        .output("y")
}

pub fn product(&(left, right): &(&[usize], &[usize]), is_constant: bool) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(4);
    let sketch = Sketch::new(18).input("x", noise(left, random));
    let w = noise(right, random);
    let sketch = if is_constant { sketch.weight("w", w) } else { sketch.input("w", w) };
    sketch.node("MatMul", &["x", "w"], &["y"], &[]).output("y")
}

pub fn agree(sketch: &Sketch, options: impl IntoIterator<Item = Options>) {
    let expected = sketch.reference().unwrap();
    options.into_iter().for_each(|options| sketch.expect_with(options, &expected));
}

pub fn each_simd() -> Vec<Options> {
    Simd::available()
        .into_iter()
        .map(|simd| Options { simd: Some(simd), threads: 3, ..on(Device::Cpu) })
        .collect()
}

/// The CPU's instruction sets, and Vulkan with the kernels of this device and of a real GPU.
fn each_kernel_family() -> Vec<Options> {
    let vulkan =
        [false, true].map(|as_hardware| on_vulkan(GpuOptions { as_hardware, ..GpuOptions::default() }));
    [each_simd(), vulkan.into()].concat()
}

/// With that order the last step writes whole rows, as one inside a network does.
pub fn with_channels_last(sketch: Sketch, value: &str) -> Sketch {
    let rank = sketch.inputs[0].1.leaves()[0].shape().len() as i64;
    let order = Vec::from_iter([0].into_iter().chain(2..rank).chain([1]));
    sketch.node("Transpose", &[value], &["last"], &[("perm", Attr::Ints(&order))]).output("last")
}
