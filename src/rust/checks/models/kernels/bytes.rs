//! The CPU's kernels for 8-bit models against the reference primitives. Every comparison of integers is exact.

use vulkonnx_engine::cpu::Simd;
use vulkonnx_engine::session::{Device, Options};

use super::{CONVS, Conv, PRODUCTS, agree, each_simd};
use crate::sketch::Attr::{Int, Ints};
use crate::sketch::DType::{I8, I32, U8};
use crate::sketch::*;

/// Each instruction set of this processor, and the stand-ins for those that it may lack.
pub fn each_multiplier() -> Vec<Options> {
    let all = Simd::available().into_iter().chain(Simd::stand_ins());
    all.map(|simd| Options { simd: Some(simd), threads: 3, ..on(Device::Cpu) }).collect()
}

/// Bytes within `spread` of `middle`, but for one in thirty, which may be any.
fn codes(dtype: DType, shape: &[usize], (middle, spread): (i64, i64), seed: u64) -> Tensor {
    let random = &mut fastrand::Rng::with_seed(seed);
    let least = if dtype == U8 { 0 } else { -128 };
    let draw = |_| match random.usize(..30) {
        0 => least + random.i64(0..256),
        _ => (middle + random.i64(-spread..=spread)).clamp(least, least + 255),
    };
    tensor(dtype, shape, (0..shape.iter().product()).map(draw))
}

/// An input that a step has written, so that it is stored as bytes.
fn computed(sketch: Sketch, name: &str, value: Tensor) -> Sketch {
    let given = format!("{name} as given");
    sketch.input(&given, value).node("BitwiseOr", &[&given, &given], &[name], &[])
}

/// The type of the left side, its zero point and its spread, and the type of the right side.
const SIDES: [(DType, i64, i64, DType); 4] =
    [(U8, 0, 40, I8), (U8, 131, 20, U8), (I8, -7, 128, I8), (I8, -128, 90, U8)];

fn sums(op: &str, shapes: [&[usize]; 2], attributes: &[(&str, Attr)], case: usize) -> Sketch {
    let (left, zero, spread, right) = SIDES[case % SIDES.len()];
    let middle = if right == U8 { 128 } else { 0 };
    let w = codes(right, shapes[1], (middle, 60), 2);
    let columns = if op == "ConvInteger" { shapes[1][0] } else { shapes[1][shapes[1].len() - 1] };
    let w_zero = if right == U8 { codes(U8, &[columns], (middle, 9), 3) } else { tensor(I8, &[], [0]) };
    let sketch = Sketch::new(21).weight("x zero", tensor(left, &[], [zero])).weight("w zero", w_zero);
    let x = codes(left, shapes[0], (zero, spread), 1);
    let sketch = if case % 5 == 4 { sketch.input("x", x) } else { computed(sketch, "x", x) };
    let sketch = if case % 3 == 2 { computed(sketch, "w", w) } else { sketch.weight("w", w) };
    sketch.node(op, &["x", "w", "x zero", "w zero"], &["y"], attributes).output("y")
}

#[test]
fn convolutions_of_bytes_are_exact() {
    let more: &[Conv] = &[
        (&[1, 32, 9, 9], &[32, 4, 3, 3], 1, 1, 1),
        (&[1, 24, 9, 41], &[24, 1, 5, 5], 1, 2, 3),
        (&[1, 9, 70], &[9, 1, 3], 2, 1, 1),
        (&[1, 128, 4, 5], &[70, 128, 3, 3], 1, 1, 1),
        (&[1, 32, 15, 14], &[33, 32, 3, 3], 1, 1, 1),
        (&[3, 48, 10, 9], &[72, 48, 3, 3], 1, 1, 0),
        (&[1, 16, 11, 37], &[16, 1, 5, 5], 2, 1, 2),
        (&[1, 16, 7, 9], &[16, 1, 5, 5], 1, 1, 2),
        (&[2, 24, 9, 9], &[136, 24, 1, 1], 1, 1, 0),
    ];
    let is_small = |conv: &&Conv| conv.0.iter().product::<usize>() * conv.1[0] < 700_000;
    for (index, &(input, weights, stride, dilation, pad)) in
        CONVS.iter().filter(is_small).chain(more).enumerate()
    {
        let axes = input.len() - 2;
        let strides = vec![stride; axes];
        let dilations = vec![dilation; axes];
        let pads = vec![pad; 2 * axes];
        let attributes = [
            ("group", Int((input[1] / weights[1]) as i64)),
            ("strides", Ints(&strides)),
            ("dilations", Ints(&dilations)),
            ("pads", Ints(&pads)),
        ];
        for case in [index, index + 1] {
            agree(&sums("ConvInteger", [input, weights], &attributes, case), each_multiplier());
        }
    }
}

#[test]
fn products_of_bytes_are_exact() {
    let more: &[(&[usize], &[usize])] =
        &[(&[70, 64], &[64, 150]), (&[19, 2100], &[2100, 40]), (&[2, 48, 128], &[128, 64])];
    for &(left, right) in PRODUCTS.iter().chain(more) {
        for case in 0..5 {
            agree(&sums("MatMulInteger", [left, right], &[], case), each_multiplier());
        }
    }
}

/// Sums in int16 must hold for the largest weights, wherever the activations lie and however far their outliers.
#[test]
fn extreme_bytes_never_saturate() {
    let rows = 40;
    let depth = 136;
    let columns = 200;
    let random = &mut fastrand::Rng::with_seed(5);
    for (zero, usual) in
        [(0, 0..=30), (0, 0..=63), (0, 60..=127), (0, 255..=255), (200, 190..=210), (255, 230..=255)]
    {
        let draw =
            |at: usize| if at.is_multiple_of(97) { [0, 255][at % 2] } else { random.i64(usual.clone()) };
        let x: Vec<i64> = (0..rows * depth).map(draw).collect();
        let weight = |k: usize, n: usize| [127, -128, [127, -128][k % 2], [-128, 127][k / 2 % 2]][n % 4];
        let sum =
            |m: usize, n: usize| (0..depth).map(|k| (x[m * depth + k] - zero) * weight(k, n)).sum::<i64>();
        let expected =
            [tensor(I32, &[rows, columns], (0..rows * columns).map(|at| sum(at / columns, at % columns)))];
        let w =
            tensor(I8, &[depth, columns], (0..depth * columns).map(|at| weight(at / columns, at % columns)));
        let sketch = computed(Sketch::new(21), "x", tensor(U8, &[rows, depth], x.iter().copied()))
            .weight("w", w)
            .weight("zero", tensor(U8, &[], [zero]))
            .node("MatMulInteger", &["x", "w", "zero"], &["y"], &[])
            .output("y");
        each_multiplier().into_iter().for_each(|options| sketch.expect_with(options, &expected));
    }
}

/// Winograd's algorithm in integers holds only up to some size of sum, so the largest must take another way.
#[test]
fn extreme_bytes_pass_through_a_three_by_three_convolution() {
    let side = 16;
    let pixel = |line: usize, at: usize| [255, 0][usize::from(line >= 8) * (line / 2 + at / 2) % 2];
    for (channels, weight) in [(32, -128), (112, -128), (112, 127), (128, 127)] {
        let x = (0..channels * side * side).map(|at| pixel(at / side % side, at % side));
        let window = |line: usize, at: usize| {
            let inside = |middle: usize| middle.saturating_sub(1)..side.min(middle + 2);
            inside(line).flat_map(|line| inside(at).map(move |at| pixel(line, at))).sum::<i64>()
        };
        let y =
            (0..32 * side * side).map(|at| window(at / side % side, at % side) * channels as i64 * weight);
        let expected = [tensor(I32, &[1, 32, side, side], y)];
        let sketch = computed(Sketch::new(21), "x", tensor(U8, &[1, channels, side, side], x))
            .weight("w", tensor(I8, &[32, channels, 3, 3], vec![weight; 32 * channels * 9]))
            .node("ConvInteger", &["x", "w"], &["y"], &[("pads", Ints(&[1, 1, 1, 1]))])
            .output("y");
        each_simd().into_iter().for_each(|options| sketch.expect_with(options, &expected));
    }
}

/// Builds a model as a quantiser writes it. Scales are powers of two, so its floats are exact in any order.
struct Qdq {
    sketch: Sketch,
    dtype: DType,
}

impl Qdq {
    fn scaling(mut self, name: &str, exponent: i32, zero: i64) -> Self {
        let zero = tensor(self.dtype, &[], [if self.dtype == I8 { zero - 128 } else { zero }]);
        let scale = floats(&[], [2f64.powi(exponent)]);
        self.sketch =
            self.sketch.weight(&format!("{name} scale"), scale).weight(&format!("{name} zero"), zero);
        self
    }

    /// A node whose output is quantised and dequantised as `scaling` says. Its codes are `NAME codes`.
    fn node(
        mut self,
        op: &str,
        inputs: &[&str],
        name: &str,
        scaling: &str,
        attributes: &[(&str, Attr)],
    ) -> Self {
        let [exact, codes] = ["exact", "codes"].map(|part| format!("{name} {part}"));
        let [scale, zero] = ["scale", "zero"].map(|part| format!("{scaling} {part}"));
        self.sketch = (self.sketch.node(op, inputs, &[&exact], attributes))
            .node("QuantizeLinear", &[&exact, &scale, &zero], &[&codes], &[])
            .node("DequantizeLinear", &[&codes, &scale, &zero], &[name], &[]);
        self
    }

    /// With a scale for each index of `axis`.
    fn weights(mut self, name: &str, shape: &[usize], axis: usize) -> Self {
        let [own, scale] = ["codes", "scale"].map(|part| format!("{name} {part}"));
        let scales = floats(&shape[axis..=axis], (0..shape[axis]).map(|at| 2f64.powi(-8 - at as i32 % 2)));
        self.sketch = (self.sketch.weight(&own, codes(I8, shape, (0, 50), 7)).weight(&scale, scales)).node(
            "DequantizeLinear",
            &[&own, &scale],
            &[name],
            &[("axis", Int(axis as i64))],
        );
        self
    }
}

fn network(dtype: DType) -> Sketch {
    let sketch = Sketch::new(21)
        .input("given", noise(&[2, 3, 13, 11], &mut fastrand::Rng::with_seed(8)))
        .weight("bias", floats(&[72], (0..72).map(|at| f64::from(at - 30) / 64.0)))
        .weight("six", floats(&[], [0.375]))
        .weight("space", ints(&[2, 3]))
        .weight("rows", ints(&[2, 144, 42]));
    let padded = || ("pads", Ints(&[1, 1, 1, 1]));
    let model = Qdq { sketch, dtype }
        .scaling("middle", -6, 125)
        .scaling("positive", -7, 0)
        .scaling("wide", -4, 101)
        .weights("stem w", &[72, 3, 3, 3], 0)
        .weights("depthwise w", &[72, 1, 3, 3], 0)
        .weights("pointwise w", &[72, 72, 1, 1], 0)
        .weights("mixing w", &[42, 9], 1)
        .weights("last w", &[10, 1296], 0)
        .node("Identity", &["given"], "x", "middle", &[])
        .node("Conv", &["x", "stem w", "bias"], "stem", "positive", &[padded()])
        .node(
            "MaxPool",
            &["stem"],
            "pooled",
            "positive",
            &[("kernel_shape", Ints(&[3, 3])), ("strides", Ints(&[2, 2])), padded()],
        )
        .node("Conv", &["pooled", "depthwise w"], "depthwise", "middle", &[("group", Int(72)), padded()])
        .node("Clip", &["depthwise", "", "six"], "clipped", "middle", &[])
        .node("Conv", &["clipped", "pointwise w", "bias"], "pointwise", "wide", &[])
        .node("Add", &["pointwise", "pooled"], "sum", "middle", &[])
        .node("Relu", &["sum"], "block", "positive", &[])
        .node("Conv", &["block", "pointwise w"], "branch", "middle", &[])
        .node("Sigmoid", &["branch"], "gate", "positive", &[])
        .node("Mul", &["branch", "gate"], "gated", "middle", &[])
        .node("ReduceSum", &["gated", "space"], "squeezed", "wide", &[])
        .node("Mul", &["gated", "squeezed"], "excited", "middle", &[])
        .node("Concat", &["excited", "block"], "joined", "wide", &[("axis", Int(1))])
        .node("Reshape", &["joined", "rows"], "tokens", "wide", &[])
        .node("MatMul", &["tokens", "mixing w"], "mixed", "wide", &[])
        .node("Transpose", &["mixed"], "turned", "wide", &[("perm", Ints(&[0, 2, 1]))])
        .node("MatMul", &["turned", "mixed"], "gram", "wide", &[])
        .node("Flatten", &["mixed"], "flat", "wide", &[])
        .node("Gemm", &["flat", "last w"], "y", "wide", &[("transB", Int(1))]);
    model.sketch.output("y").output("gram codes").output("mixed codes")
}

#[test]
fn a_network_between_quantisations_is_exact_on_every_back_end() {
    for dtype in [U8, I8] {
        agree(&network(dtype), [each_multiplier(), back_ends()].concat());
        agree(
            &network(dtype).output("depthwise exact").output("pooled").output("tokens codes"),
            each_multiplier(),
        );
    }
}

#[test]
fn such_a_network_multiplies_and_stores_bytes() {
    let sketch = network(U8);
    let options = Options { simd: Some(Simd::stand_ins()[0]), ..on(Device::Cpu) };
    let steps = sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
    let products: Vec<_> = steps.iter().filter(|step| step.flops > 0.0).collect();
    assert_eq!(products.len(), 7);
    for step in products[..4].iter() {
        assert!(step.is_integer, "{}", step.label);
        assert!(step.reads.iter().all(|read| read.bytes <= 2 * 72 * 42), "{}", step.label);
    }
}

#[test]
fn requantising_rounds_as_a_division_does() {
    let scalings =
        [("a", 0.1, 3), ("b", 0.3, 128), ("sum", 0.2, 7), ("tiny", 1e-30, 9), ("product", 0.7, 100)];
    let add_scaling = |sketch: Sketch, (name, scale, zero): (&str, f64, i64)| {
        sketch.weight(name, floats(&[], [scale])).weight(&format!("{name}0"), tensor(U8, &[], [zero]))
    };
    let sketch = scalings.into_iter().fold(Sketch::new(21), add_scaling);
    let sketch = computed(sketch, "x", tensor(U8, &[256, 256], (0..1 << 16).map(|at| at / 256)));
    let sketch = computed(sketch, "y", tensor(U8, &[256, 256], (0..1 << 16).map(|at| at % 256)));
    for (op, to) in [("Add", "sum"), ("Add", "tiny"), ("Mul", "product")] {
        let inputs = ["x", "a", "a0", "y", "b", "b0", to, &format!("{to}0")];
        let sketch = sketch.clone().node(&format!("com.microsoft:QLinear{op}"), &inputs, &["z"], &[]);
        let sketch = sketch.node("ReduceMax", &["z"], &["greatest"], &[]).output("z").output("greatest");
        agree(&sketch, each_multiplier());
    }
}

#[test]
fn what_is_not_bytes_with_one_scale_is_dequantised_first() {
    let x = |dtype, scale: Tensor| {
        (Sketch::new(21).input("x", tensor(dtype, &[2, 2], [1, 2, 3, 4])).weight("s", scale))
            .weight("w", tensor(I8, &[3, 2], [1, -1, 2, 0, 0, 3]))
            .weight("t", floats(&[3], [1, 2, 4]))
            .node("DequantizeLinear", &["x", "s"], &["a"], &[])
            .node("DequantizeLinear", &["w", "t"], &["turned"], &[("axis", Int(0))])
            .node("Transpose", &["turned"], &["b"], &[("perm", Ints(&[1, 0]))])
            .node("MatMul", &["a", "b"], &["y"], &[])
            .output("y")
    };
    let halved = [floats(&[2, 3], [-0.5, 2., 12., -0.5, 6., 24.])];
    x(U8, floats(&[], [0.5])).expect(&halved);
    x(DType::I16, floats(&[], [0.5])).expect(&halved);
    x(U8, floats(&[2], [1, 2])).expect(&[floats(&[2, 3], [-3, 4, 48, -5, 12, 96])]);
    x(U8, floats(&[3], [1, 2, 3])).expect_error(ErrorKind::Model, "has shape 3, not 2");
}

#[test]
fn a_scatter_into_dequantised_values_is_seen() {
    (Sketch::new(21).input("x", tensor(U8, &[3], [2, 4, 6])).weight("scale", floats(&[], [0.5])))
        .weight("at", ints(&[1]))
        .weight("new", floats(&[1], [9]))
        .node("DequantizeLinear", &["x", "scale"], &["real"], &[])
        .node("ScatterElements", &["real", "at", "new"], &["changed"], &[])
        .node("Neg", &["changed"], &["y"], &[])
        .output("y")
        .expect(&[floats(&[3], [-1, -9, -3])]);
}
