//! Element-wise functions, over their whole range.

use vulkonnx_engine::session::Device;

use super::{agree, each_kernel_family, each_simd};
use crate::sketch::*;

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
