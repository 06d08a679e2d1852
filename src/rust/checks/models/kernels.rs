//! Every variant of the fast kernels against the reference primitives, over awkward sizes.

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

fn all_products() -> impl Iterator<Item = Sketch> {
    let with = |constant| {
        CONVS.iter().map(move |c| conv(c, constant)).chain(PRODUCTS.iter().map(move |p| product(p, constant)))
    };
    [true, false].into_iter().flat_map(with)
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

/// With that order the last step writes whole rows, as one inside a network does.
pub fn with_channels_last(sketch: Sketch, value: &str) -> Sketch {
    let rank = sketch.inputs[0].1.leaves()[0].shape().len() as i64;
    let order = Vec::from_iter([0].into_iter().chain(2..rank).chain([1]));
    sketch.node("Transpose", &[value], &["last"], &[("perm", Attr::Ints(&order))]).output("last")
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

#[test]
fn gated_activations_are_right_over_their_range() {
    let sweep =
        (-300..300).map(|i| i as f32 / 17.0).chain([1e-20, 1e4, -1e4, 1e30, -1e30, f32::INFINITY, f32::NAN]);
    let x = [floats(&[607], sweep)];
    let cases = [
        Sketch::single("Gelu", 20, &[], &x),
        Sketch::single("Gelu", 20, &[("approximate", Attr::Text("tanh"))], &x),
        Sketch::single("HardSwish", 20, &[], &x),
        Sketch::single("LeakyRelu", 20, &[], &x),
        Sketch::single("com.microsoft:QuickGelu", 20, &[], &x),
        Sketch::new(18)
            .input("x", x[0].clone())
            .node("Sigmoid", &["x"], &["s"], &[])
            .node("Mul", &["s", "x"], &["y"], &[])
            .output("y"),
    ];
    cases.iter().for_each(|sketch| agree(sketch, each_simd()));
}

/// The conversion has no vector loop, and its result is the same for all elements, or for all rows.
#[test]
fn a_value_that_is_worked_out_once_reaches_every_element() {
    let x = floats(&[3, 16], 0..48);
    for shape in [&[][..], &[16]] {
        let len = shape.iter().product::<usize>();
        let sketch =
            (Sketch::new(18).input("x", x.clone()).input("d", tensor(DType::F64, shape, (2..).take(len))))
                .node("Cast", &["d"], &["f"], &[("to", Attr::Int(1))])
                .node("Mul", &["x", "f"], &["y"], &[]);
        sketch.output("y").expect(&[floats(&[3, 16], (0..48).map(|at| at * (2 + at % len)))]);
    }
}

#[test]
fn reductions_and_rows_are_right() {
    let random = &mut fastrand::Rng::with_seed(5);
    for (shape, axis) in
        [(&[3, 1000][..], 1), (&[130, 36], 0), (&[5, 7, 3], 1), (&[2, 301, 1043], 1), (&[2, 40_001], 1)]
    {
        let x = [noise(shape, random)];
        let axes = [axis];
        for op in ["ReduceMean", "ReduceMax", "ReduceMin"] {
            agree(&Sketch::single(op, 13, &[("axes", Attr::Ints(&axes))], &x), each_kernel_family());
        }
        for op in ["ArgMax", "Softmax", "LogSoftmax"] {
            agree(&Sketch::single(op, 13, &[("axis", Attr::Int(axis))], &x), each_kernel_family());
        }
        let scale = noise(&shape[axis as usize..], random);
        let norm =
            Sketch::single("LayerNormalization", 17, &[("axis", Attr::Int(axis))], &[x[0].clone(), scale]);
        agree(&norm, each_kernel_family());
        let tenths = floats(shape, x[0].to_f64s().into_iter().map(|x| (x * 8.0).round()));
        agree(
            &Sketch::single("CumSum", 14, &[], &[tenths, tensor(DType::I64, &[], [axis])]),
            each_kernel_family(),
        );
    }
}

#[test]
fn the_first_extreme_is_found_and_nan_outranks_all() {
    let random = &mut fastrand::Rng::with_seed(7);
    let mut draw = |_| [0.0, -0.0, 1.0, -1.0, f32::NEG_INFINITY, f32::NAN][random.usize(..51) / 10];
    let x = [floats(&[5, 9, 37], (0..5 * 9 * 37).map(&mut draw))];
    for (op, axis, last) in
        [("ArgMax", 0, 0), ("ArgMin", 1, 0), ("ArgMax", 2, 0), ("ArgMin", 1, 1), ("ArgMax", 2, 1)]
    {
        let attributes = [("axis", Attr::Int(axis)), ("select_last_index", Attr::Int(last))];
        agree(&Sketch::single(op, 13, &attributes, &x), each_simd());
    }
}

#[test]
fn the_log_probability_of_a_sure_class_keeps_its_digits() {
    let sketch = Sketch::single("LogSoftmax", 13, &[], &[floats(&[2], [20, 0])]);
    for options in each_simd() {
        let got = sketch.run(options).unwrap()[0].leaves()[0].get(0).to_f64();
        assert!((got / -(-20f64).exp().ln_1p() - 1.0).abs() < 1e-5, "{got}");
    }
}

#[test]
fn pools_are_right() {
    let random = &mut fastrand::Rng::with_seed(6);
    for (channels, side, pad) in [(70, 3, 1), (8, 6, 0), (3, 7, 3)] {
        let window = [side, side];
        let pads = [pad; 4];
        let attributes = [
            ("kernel_shape", Attr::Ints(&window)),
            ("pads", Attr::Ints(&pads)),
            ("strides", Attr::Ints(&[2, 1])),
        ];
        for op in ["MaxPool", "AveragePool"] {
            agree(
                &Sketch::single(op, 18, &attributes, &[noise(&[2, channels, 9, 8], random)]),
                each_kernel_family(),
            );
        }
    }
}

#[test]
fn functions_are_right_at_the_edges_of_their_range() {
    let positive = [
        0.0,
        1e-20,
        1e-3,
        0.24,
        0.5,
        0.99,
        1.0,
        1.5,
        2.5,
        7.0,
        30.0,
        88.0,
        100.0,
        12345.678,
        3e20,
        f32::INFINITY,
    ];
    let x = floats(&[33], positive.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN]));
    let unary = "Exp Log Sqrt Sigmoid Tanh Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Round Floor Ceil Sign IsNaN";
    for op in unary.split(' ') {
        agree(&Sketch::single(op, 18, &[], std::slice::from_ref(&x)), each_kernel_family());
    }
    let y = floats(&[8, 1], [0.0, 1.0, -1.0, 0.5, 3.0, -2.0, 4.0, f32::NAN]);
    for op in ["Div", "Pow", "Max", "Min", "Less", "Equal", "GreaterOrEqual"] {
        agree(&Sketch::single(op, 18, &[], &[x.clone(), y.clone()]), each_kernel_family());
    }
    agree(&Sketch::single("Mod", 18, &[("fmod", Attr::Int(1))], &[x, y]), each_kernel_family());
}

#[test]
fn integers_wrap_and_divide_alike_everywhere() {
    for dtype in [DType::I8, DType::U8, DType::I32, DType::U32, DType::I64, DType::U64] {
        let values = [0, 1, -1, 7, -7, 100, i64::from(i32::MIN), i64::MAX, i64::MIN];
        let a = tensor(dtype, &[9], values);
        let b = tensor(dtype, &[9, 1], values);
        for op in ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Less", "Equal", "LessOrEqual"] {
            agree(
                &Sketch::single(op, 18, &[], &[a.clone(), b.clone()]),
                [on(Device::Cpu), on(Device::Vulkan(None))],
            );
        }
    }
}
