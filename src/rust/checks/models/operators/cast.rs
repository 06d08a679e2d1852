//! Cast, CastLike and BitCast. The answers come from the specification's tables and from IEEE 754.

use crate::sketch::DType::*;
use crate::sketch::*;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn vector(dtype: DType, values: &[f64]) -> Tensor {
    tensor(dtype, &[values.len()], values.iter().copied())
}

fn texts(values: &[&str]) -> Tensor {
    Tensor::from_strings(&[values.len()], values.iter().map(|&text| text.into()).collect())
}

fn to(op: &str, dtype: DType, x: Tensor) -> Sketch {
    Sketch::single(op, 26, &[("to", Attr::Int(dtype as i64))], &[x])
}

#[test]
fn numbers_round_wrap_and_saturate() {
    let cases: [(DType, &[f64], DType, &[f64]); 9] = [
        (F32, &[1.9, -1.9], I64, &[1., -1.]),
        (I16, &[200., -129.], I8, &[-56., 127.]),
        (I8, &[-1., 9.], U4, &[15., 9.]),
        (I8, &[-1.], U32, &[4294967295.]),
        (F32, &[0., -0., 0.5, NAN], Bool, &[0., 0., 1., 1.]),
        (F64, &[2049., 1e6], F16, &[2048., INF]),
        (F32, &[1e6, -INF, 17., NAN], F8E4M3, &[448., -448., 16., NAN]),
        (I64, &[100000., 7.], F8E5M2, &[57344., 7.]),
        (F32, &[100., 2.5, NAN], F4E2M1, &[6., 2., -0.]),
    ];
    for (from, x, dtype, y) in cases {
        to("Cast", dtype, vector(from, x)).expect(&[vector(dtype, y)]);
        let inputs = [vector(from, x), vector(dtype, &[])];
        Sketch::single("CastLike", 25, &[], &inputs).expect(&[vector(dtype, y)]);
    }
}

#[test]
fn float8_overflows_without_saturation() {
    for (dtype, y) in [(F8E4M3, [NAN, NAN]), (F8E5M2, [INF, -INF]), (F8E5M2Uz, [NAN, NAN])] {
        let attributes = [("to", Attr::Int(dtype as i64)), ("saturate", Attr::Int(0))];
        Sketch::single("Cast", 21, &attributes, &[vector(F32, &[1e6, -INF])]).expect(&[vector(dtype, &y)]);
    }
}

#[test]
fn float8e8m0_follows_the_rounding_mode() {
    let top = 2f64.powi(127);
    let cases =
        [("up", 1, [4., 8., 8., top]), ("down", 1, [4., 4., 4., top]), ("nearest", 0, [4., 4., 8., NAN])];
    for (mode, saturate, y) in cases {
        let attributes = [
            ("to", Attr::Int(F8E8M0 as i64)),
            ("round_mode", Attr::Text(mode)),
            ("saturate", Attr::Int(saturate)),
        ];
        let x = vector(F32, &[4., 5., 6., INF]);
        Sketch::single("Cast", 24, &attributes, &[x]).expect(&[vector(F8E8M0, &y)]);
    }
}

#[test]
fn strings_go_both_ways() {
    to("Cast", F32, texts(&["1e-1", "+INF", "-inf", "nAn"])).expect(&[vector(F32, &[0.1, INF, -INF, NAN])]);
    to("Cast", I64, texts(&["9007199254740993", "100.5"])).expect(&[ints(&[9007199254740993, 100])]);
    to("Cast", Str, vector(F32, &[0.1, 3., -INF, NAN])).expect(&[texts(&["0.1", "3", "-INF", "NaN"])]);
    to("Cast", F32, texts(&["one"])).expect_error(ErrorKind::Input, "is not a number");
}

#[test]
fn opset_1_names_the_type() {
    let named = |name| Sketch::single("Cast", 1, &[("to", Attr::Text(name))], &[vector(F32, &[2.5])]);
    named("INT64").expect(&[ints(&[2])]);
    named("REAL").expect_error(ErrorKind::Model, "not an ONNX element type");
}

#[test]
fn bit_cast_keeps_the_bits() {
    let cases = [
        (F32, -2., I32, -1073741824.),
        (F32, -2., U32, 3221225472.),
        (F64, 2., I64, 4611686018427387904.),
        (F16, -2., I16, -16384.),
        (F16, 1.875, BF16, 1.),
        (I8, -1., U8, 255.),
    ];
    for (one, x, other, y) in cases {
        to("BitCast", other, vector(one, &[x])).expect(&[vector(other, &[y])]);
        to("BitCast", one, vector(other, &[y])).expect(&[vector(one, &[x])]);
    }
    to("BitCast", I64, vector(F32, &[1.])).expect_error(ErrorKind::Model, "cannot read the bits");
}
