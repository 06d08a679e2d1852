//! The Vulkan kernels that only some devices or options reach, against the reference primitives.

use vulkonnx_engine::gpu::{GpuOptions, Tiling};
use vulkonnx_engine::session::Options;

use crate::kernels::{CONVS, PRODUCTS, agree, conv, each_simd, product};
use crate::sketch::*;

pub fn as_gpu() -> GpuOptions {
    GpuOptions { as_hardware: true, cores: Some(1), ..GpuOptions::default() }
}

pub fn forced(tiling: Tiling) -> Options {
    on_vulkan(GpuOptions { tiling: Some(tiling), ..as_gpu() })
}

/// The variant of each step that has one.
pub fn variants(sketch: &Sketch, options: Options) -> Vec<String> {
    let steps = sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
    steps.into_iter().map(|step| step.variant).filter(|variant| !variant.is_empty()).collect()
}

pub fn has_variant(sketch: &Sketch, options: Options, word: &str) -> bool {
    variants(sketch, options).iter().any(|variant| variant.contains(word))
}

pub fn abilities() -> vulkan::Abilities {
    vulkonnx_engine::gpu::open(None).unwrap().info.has
}

/// A tiling that does not suit a step falls back to the rule's, so this shows first that the variant is the one to run.
#[track_caller]
pub fn assert_variant(sketch: &Sketch, options: &Options, word: &str) {
    let found = variants(sketch, options.clone());
    assert!(found.iter().any(|variant| variant.contains(word)), "{word} is not in {found:?}");
}

/// The variants of a family, such as `tiled`.
pub fn family(name: &str) -> Vec<Tiling> {
    Tiling::variants().into_iter().filter(|tiling| tiling.to_string().starts_with(name)).collect()
}

#[track_caller]
fn expect_tiled(sketch: &Sketch, tiling: Tiling, expected: &[Tensor]) {
    assert_variant(sketch, &forced(tiling), &tiling.to_string());
    sketch.expect_with(forced(tiling), expected);
}

/// Two of each family that takes any product, with and without slices and splits.
pub fn some_tilings() -> [Tiling; 4] {
    let texts = [
        "tiled:64x64:4x4:1:32:1",
        "tiled:32x32:4x4:2:16:2",
        "direct:1x32:1x4:32:16:1",
        "direct:8x32:1x32:1:4:3",
    ];
    texts.map(|text| text.parse().unwrap())
}

#[test]
fn products_are_right_with_each_tiling() {
    let cases = [(conv(&CONVS[0], true), 1), (conv(&CONVS[3], true), 2), (product(&PRODUCTS[0], false), 3)];
    let cases = cases.map(|(sketch, splits)| (sketch.reference().unwrap(), sketch, splits));
    for (index, tiling) in [family("tiled"), family("direct")].concat().into_iter().enumerate() {
        for (expected, sketch, splits) in [&cases[0], &cases[1 + index % 2]] {
            expect_tiled(sketch, tiling.with_splits(*splits), expected);
        }
    }
}

#[test]
fn winograd_is_right_with_a_gpus_products() {
    for (case, tiling) in CONVS[9..].iter().zip(some_tilings()) {
        let options = on_vulkan(GpuOptions { winograd: Some(true), tiling: Some(tiling), ..as_gpu() });
        assert_variant(&conv(case, true), &options, &format!("winograd:{tiling}"));
        agree(&conv(case, true), [options]);
    }
}

#[test]
fn depthwise_convolutions_are_right_in_runs_of_pixels() {
    let cases = [
        (&[2, 24, 15, 19][..], &[24, 1, 3, 3][..], 2, 1, 1),
        (&[1, 32, 13, 11], &[32, 1, 5, 5], 1, 2, 4),
        CONVS[5],
    ];
    for case in &cases {
        assert!(has_variant(&conv(case, true), on_vulkan(as_gpu()), "depthwise"));
        agree(&conv(case, true), [on_vulkan(as_gpu())]);
    }
}

#[test]
fn transposes_are_right_through_tiles() {
    let random = &mut fastrand::Rng::with_seed(1);
    for (shape, order) in [(&[37, 70][..], &[1, 0][..]), (&[3, 20, 2, 45], &[0, 3, 2, 1])] {
        let turned: Vec<usize> = order.iter().map(|&axis| shape[axis as usize]).collect();
        let sketch = (Sketch::new(18).input("x", noise(shape, random)).input("z", noise(&turned, random)))
            .node("Transpose", &["x"], &["t"], &[("perm", Attr::Ints(order))])
            .node("Sub", &["z", "t"], &["y"], &[])
            .output("y");
        assert_eq!(variants(&sketch, on_vulkan(as_gpu())), ["transpose"]);
        agree(&sketch, [on_vulkan(as_gpu())]);
    }
}

#[test]
fn products_of_bytes_are_exact() {
    let random = &mut fastrand::Rng::with_seed(3);
    let mut bytes = |dtype, shape: &[usize]| {
        tensor(dtype, shape, (0..shape.iter().product()).map(|_| random.i32(0..256)))
    };
    for dtype in [DType::U8, DType::I8] {
        let (x, w, zero) = (bytes(dtype, &[37, 140]), bytes(DType::I8, &[140, 50]), bytes(dtype, &[]));
        let sum = |at: usize| {
            (0..140)
                .map(|k| {
                    (x.get(at / 50 * 140 + k).to_i64() - zero.get(0).to_i64())
                        * w.get(k * 50 + at % 50).to_i64()
                })
                .sum::<i64>()
        };
        let expected = [tensor(DType::I32, &[37, 50], (0..37 * 50).map(sum))];
        let sketch = Sketch::new(18).input("x", x).weight("w", w).input("z", zero);
        let sketch = sketch.node("MatMulInteger", &["x", "w", "z"], &["y"], &[]).output("y");
        assert_eq!(has_variant(&sketch, on_vulkan(as_gpu()), "bytes"), abilities().byte_dots);
        sketch.expect(&expected);
        some_tilings().into_iter().for_each(|tiling| expect_tiled(&sketch, tiling, &expected));
    }
}

#[test]
fn four_bit_weights_are_read_as_they_are() {
    let random = &mut fastrand::Rng::with_seed(4);
    for (rows, columns, depth) in [(9, 72, 128), (2, 5, 70), (1, 70, 64), (11, 33, 45)] {
        let blocks = usize::div_ceil(depth, 32);
        let codes =
            tensor(DType::U8, &[columns, blocks, 16], (0..columns * blocks * 16).map(|_| random.i32(0..256)));
        let sizes =
            [("K", Attr::Int(depth as i64)), ("N", Attr::Int(columns as i64)), ("block_size", Attr::Int(32))];
        let sketch = (Sketch::new(18).input("x", noise(&[rows, depth], random)).weight("w", codes))
            .weight("s", noise(&[columns * blocks], random))
            .node("com.microsoft:MatMulNBits", &["x", "w", "s"], &["y"], &sizes)
            .output("y");
        assert!(has_variant(&sketch, on_vulkan(as_gpu()), "codes"));
        let expected = sketch.reference().unwrap();
        if columns == 72 || columns == 5 {
            some_tilings().into_iter().for_each(|tiling| expect_tiled(&sketch, tiling, &expected));
        }
        each_simd().into_iter().for_each(|options| sketch.expect_with(options, &expected));
    }
}
