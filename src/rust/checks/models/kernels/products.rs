//! Matrix products and convolutions in float32 and in integers.

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::session::Device;

use super::{CONVS, Conv, PRODUCTS, agree, conv, each_kernel_family, each_simd, product, with_channels_last};
use crate::sketch::*;

fn all_products() -> impl Iterator<Item = Sketch> {
    let with = |constant| {
        CONVS.iter().map(move |c| conv(c, constant)).chain(PRODUCTS.iter().map(move |p| product(p, constant)))
    };
    [true, false].into_iter().flat_map(with)
}

#[test]
fn products_are_right_with_each_instruction_set() {
    all_products().for_each(|sketch| agree(&sketch, each_simd()));
}

#[test]
fn products_are_right_on_vulkan_and_when_cut_to_a_tiny_binding_range() {
    let tiny = GpuOptions { max_binding_bytes: Some(4096), ..GpuOptions::default() };
    all_products().for_each(|sketch| agree(&sketch, [on(Device::Vulkan(None)), on_vulkan(tiny.clone())]));
}

#[test]
fn products_are_right_when_cut_into_short_submissions() {
    let brief = on_vulkan(GpuOptions { work_a_submission: Some(2e4), ..GpuOptions::default() });
    for sketch in [conv(&CONVS[0], true), conv(&CONVS[9], true), product(&PRODUCTS[0], false)] {
        let steps =
            |options| sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap().len();
        assert!(steps(brief.clone()) > steps(on(Device::Vulkan(None))));
        agree(&sketch, [brief.clone()]);
    }
}

#[test]
fn integer_products_are_exact() {
    let random = &mut fastrand::Rng::with_seed(7);
    let mut bytes =
        |shape: &[usize]| tensor(DType::U8, shape, (0..shape.iter().product()).map(|_| random.i32(0..256)));
    let zero_points = [bytes(&[]), bytes(&[])];
    let mut operands = |left, right| [&[bytes(left), bytes(right)][..], &zero_points].concat();
    let back_ends = || [each_simd(), vec![on(Device::Vulkan(None))]].concat();
    for (left, right) in PRODUCTS {
        agree(&Sketch::single("MatMulInteger", 10, &[], &operands(left, right)), back_ends());
    }
    for &(input, weights, _, _, pad) in &CONVS[..5] {
        let attributes =
            [("group", Attr::Int((input[1] / weights[1]) as i64)), ("pads", Attr::Ints(&[pad; 4]))];
        agree(&Sketch::single("ConvInteger", 10, &attributes, &operands(input, weights)), back_ends());
    }
}

#[test]
fn depthwise_lines_are_right_with_each_instruction_set() {
    let cases: [Conv; 4] = [
        (&[1, 150, 5, 17], &[150, 1, 3, 3], 1, 1, 1),
        (&[2, 21, 9, 30], &[21, 1, 5, 5], 2, 1, 2),
        (&[1, 16, 6, 9], &[16, 1, 2, 5], 1, 1, 0),
        (&[1, 8, 3, 4], &[8, 1, 7, 7], 1, 1, 4),
    ];
    cases.iter().for_each(|case| agree(&conv(case, true), each_simd()));
}

#[test]
fn dilated_and_grouped_lines_are_right() {
    let cases: [Conv; 7] = [
        (&[1, 20, 9, 20], &[20, 1, 5, 5], 1, 2, 4),
        (&[2, 9, 5, 47], &[9, 1, 3, 3], 1, 3, 1),
        (&[1, 6, 7, 9], &[6, 2, 3, 3], 1, 1, 1),
        (&[2, 140, 5, 16], &[140, 4, 3, 3], 2, 1, 1),
        (&[1, 24, 6, 11], &[24, 8, 3, 3], 1, 2, 2),
        (&[1, 48, 5, 8], &[48, 16, 3, 3], 1, 1, 1),
        (&[1, 12, 6, 7], &[12, 4, 2, 5], 1, 1, 2),
    ];
    cases.iter().for_each(|case| agree(&conv(case, true), each_simd()));
}

#[test]
fn taps_that_meet_only_padding_are_left_out() {
    let cases: [Conv; 7] = [
        (&[1, 5, 3, 20], &[18, 5, 3, 3], 1, 12, 12),
        (&[2, 5, 47], &[7, 5, 3], 1, 9, 9),
        (&[1, 5, 10, 20], &[18, 5, 3, 3], 1, 6, 6),
        (&[2, 5, 4, 9], &[18, 5, 3, 3], 1, 7, 7),
        (&[1, 5, 3, 3], &[4, 5, 3, 3], 2, 12, 12),
        (&[1, 6, 1, 30], &[6, 1, 5, 5], 1, 1, 2),
        (&[1, 3, 2], &[4, 3, 2], 1, 9, 4),
    ];
    cases.iter().for_each(|case| agree(&conv(case, true), each_kernel_family()));
}

/// The second of each pair is more than a kernel does in its registers.
#[test]
fn each_formula_after_a_convolution_is_right() {
    let random = &mut fastrand::Rng::with_seed(9);
    let tails: [&[(&str, &[&str])]; 6] = [
        &[("Mul", &["f"]), ("Add", &["r"]), ("HardSwish", &[])],
        &[("Add", &["r"]), ("Mul", &["f"]), ("Gelu", &[])],
        &[("LeakyRelu", &[])],
        &[("LeakyRelu", &[]), ("Add", &["r"])],
        &[("Mul", &["f"]), ("Relu", &[])],
        &[("Mul", &["r"]), ("Relu", &[]), ("Add", &["c"])],
    ];
    for (weights, group) in [([20, 20, 1, 1], 1), ([20, 1, 3, 3], 20), ([20, 20, 3, 3], 1)] {
        let attributes = [("group", Attr::Int(group)), ("auto_pad", Attr::Text("SAME_UPPER"))];
        for tail in tails {
            let mut sketch = (Sketch::new(20).input("x", noise(&[1, 20, 15, 14], random)))
                .weight("w", noise(&weights, random))
                .weight("b", noise(&[20], random))
                .weight("f", noise(&[20, 1, 1], random))
                .weight("v", noise(&[20, 20, 1, 1], random))
                .node("Conv", &["x", "v"], &["r"], &[])
                .node("Conv", &["x", "w", "b"], &["c"], &attributes);
            let mut last = "c".to_string();
            for (op, others) in tail {
                let next = format!("{last}+");
                sketch = sketch.node(op, &[&[&last[..]], *others].concat(), &[&next], &[]);
                last = next;
            }
            agree(&with_channels_last(sketch, &last), each_simd());
        }
    }
}

/// The zeros of the first image are skipped. In a batch with dense images they are multiplied.
#[test]
fn leaving_out_zeros_changes_no_bit() {
    let random = &mut fastrand::Rng::with_seed(10);
    let cases: [Conv; 3] = [
        (&[1, 150, 9, 13], &[256, 150, 1, 1], 1, 1, 0),
        (&[1, 70, 11, 12], &[128, 70, 3, 3], 2, 1, 1),
        (&[1, 64, 45, 41], &[128, 64, 1, 1], 2, 1, 0),
    ];
    for ((input, weights, stride, _, pad), activation) in cases.into_iter().zip(["Relu", "Tanh", "Relu"]) {
        let len = input.iter().product();
        let mut sparse = Vec::from_iter((0..len).map(|_| (3.0 * random.f32() - 2.0).max(0.0)));
        sparse[len / 2] = f32::NAN;
        let both = sparse.iter().copied().chain(std::iter::repeat_n(0.5, 3 * len));
        let attributes = [("strides", Attr::Ints(&[stride; 2])), ("pads", Attr::Ints(&[pad; 4]))];
        let w = noise(weights, random);
        let b = noise(&weights[..1], random);
        let [alone, in_batch] = [floats(input, sparse.clone()), floats(&[&[4], &input[1..]].concat(), both)]
            .map(|x| {
                let sketch = Sketch::new(18).input("x", x).weight("w", w.clone()).weight("b", b.clone());
                let sketch = sketch.node("Conv", &["x", "w", "b"], &["c"], &attributes);
                with_channels_last(sketch.node(activation, &["c"], &["y"], &[]), "y")
            });
        agree(&alone, each_simd());
        for options in each_simd() {
            let [alone, in_batch] = [&alone, &in_batch]
                .map(|sketch| sketch.run(options.clone()).unwrap()[0].leaves()[0].to_f64s());
            assert!(alone.iter().zip(in_batch).all(|(a, b)| *a == b || (a.is_nan() && b.is_nan())));
        }
    }
}

#[test]
fn zero_times_an_infinite_weight_is_nan() {
    let weights = (0..256 * 256).map(|at| if at == 777 { f32::INFINITY } else { 0.1 });
    let sketch = Sketch::new(18)
        .input("x", floats(&[40, 256], [0; 40 * 256]))
        .weight("w", floats(&[256, 256], weights));
    let expected =
        floats(&[40, 256], (0..40 * 256).map(|at| if at % 256 == 777 % 256 { f32::NAN } else { 0.0 }));
    sketch.node("MatMul", &["x", "w"], &["y"], &[]).output("y").expect(&[expected]);
}

#[test]
fn a_channel_shuffle_of_last_channels_is_right() {
    let random = &mut fastrand::Rng::with_seed(13);
    let sketch = (Sketch::new(18).input("x", noise(&[2, 14, 5, 6], random)))
        .weight("w", noise(&[14, 14, 1, 1], random))
        .weight("groups", ints(&[2, 2, 7, 5, 6]))
        .weight("channels", ints(&[2, 14, 5, 6]))
        .node("Conv", &["x", "w"], &["c"], &[])
        .node("Reshape", &["c", "groups"], &["g"], &[])
        .node("Transpose", &["g"], &["t"], &[("perm", Attr::Ints(&[0, 2, 1, 3, 4]))]);
    // Channel `2 * i + g` of the result is channel `7 * g + i` of the convolution.
    let order = Vec::from_iter((0..14).map(|channel| channel % 2 * 7 + channel / 2));
    let gathered = sketch.clone().weight("order", ints(&order));
    let gathered = gathered.node("Gather", &["c", "order"], &["s"], &[("axis", Attr::Int(1))]).output("s");
    let shuffled = sketch.node("Reshape", &["t", "channels"], &["s"], &[]).output("s");
    shuffled.expect(&gathered.reference().unwrap());
}

/// Deep products carry their sums from stretch to stretch, and long lines take several tiles at a call.
#[test]
fn deep_products_and_long_lines_are_right() {
    let convs: [Conv; 3] = [
        (&[1, 130, 4, 5], &[20, 130, 3, 3], 2, 1, 1),
        (&[1, 1030, 9], &[7, 1030, 2], 1, 1, 1),
        (&[2, 3, 4, 61], &[5, 3, 3, 3], 1, 1, 1),
    ];
    convs.iter().for_each(|case| agree(&conv(case, true), each_simd()));
    agree(&product(&(&[15, 1100], &[1100, 21]), true), each_simd());
}

/// The weights have no pair that overflows an int16, or a few, or many. The left has both extremes.
#[test]
fn products_of_bytes_never_saturate() {
    let random = &mut fastrand::Rng::with_seed(8);
    for large in [0, 1, 500] {
        let x = tensor(
            DType::U8,
            &[7, 2103],
            (0..7 * 2103).map(|_| if random.bool() { 255 } else { random.i32(0..3) }),
        );
        let weight = |_| {
            if random.i32(0..1000) < large { [-128, 127][random.usize(..2)] } else { random.i32(-64..=64) }
        };
        let w = tensor(DType::I8, &[2103, 21], (0..2103 * 21).map(weight));
        let sketch =
            Sketch::new(18).input("x", x).weight("w", w).node("MatMulInteger", &["x", "w"], &["y"], &[]);
        agree(&sketch.output("y"), each_simd());
    }
}
