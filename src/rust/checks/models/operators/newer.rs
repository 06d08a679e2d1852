//! What opsets 27 to 29 add or change. The recorded answers are those of ONNX 1.24's reference.

use crate::recorded::*;
use crate::sketch::Attr::{Float, Int, Ints, Text};
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn gates_multiply_an_activation() {
    let inputs = [wave(&[3], 1), wave(&[3], 2)];
    check("SwiGLU", &[("alpha", Float(1.5))], &inputs, &[real(&[3], &[-0.0764, -0.5662, -0.0802])]);
    let inputs = [wave(&[3], 1), wave(&[3], 2)];
    check("GeGLU", &[], &inputs, &[real(&[3], &[-0.0752, -0.58, -0.0771])]);
    let inputs = [wave(&[3], 1), wave(&[3], 2)];
    check("GeGLU", &[("approximate", Text("tanh"))], &inputs, &[real(&[3], &[-0.0752, -0.58, -0.0771])]);
}

#[test]
fn logarithms_accumulate() {
    let inputs = [real(
        &[2, 5],
        &[-f64::INFINITY, -900., -899., 2., 900., 1., f64::INFINITY, f64::INFINITY, f64::NAN, 0.],
    )];
    check(
        "LogCumSumExp",
        &[("axis", Int(1))],
        &inputs,
        &[real(
            &[2, 5],
            &[
                -f64::INFINITY,
                -900.,
                -898.6868,
                2.,
                900.,
                1.,
                f64::INFINITY,
                f64::INFINITY,
                f64::NAN,
                f64::NAN,
            ],
        )],
    );
    let inputs = [real(&[6], &[-1., -2., -0.2, 0.24, 0.26, f64::INFINITY])];
    check(
        "Log1p",
        &[],
        &inputs,
        &[real(&[6], &[-f64::INFINITY, f64::NAN, -0.2231, 0.2151, 0.2311, f64::INFINITY])],
    );
    let inputs = [real(&[5], &[-f64::INFINITY, -0.24, 0.2, 0.26, 3.])];
    check("Expm1", &[], &inputs, &[real(&[5], &[-1., -0.2134, 0.2214, 0.2969, 19.0855])]);
}

#[test]
fn older_operators_take_new_forms() {
    let inputs = [whole(I8, &[5], &[-128, -7, 100, -7, 7]), whole(I8, &[5], &[7, 1, 2, -1, 9])];
    check("BitShift", &[("direction", Text("RIGHT"))], &inputs, &[whole(I8, &[5], &[-1, -4, 25, -1, 0])]);
    let inputs = [real(&[4], &[-3.5, 3.5, 2., -2.]), real(&[4], &[2., -2., f64::INFINITY, f64::INFINITY])];
    check("Mod", &[], &inputs, &[real(&[4], &[0.5, -0.5, 2., f64::INFINITY])]);
    let inputs = [wave(&[2, 3, 1], 1), wave(&[3, 2], 2), wave(&[2], 3)];
    check("Gemm", &[("transA", Int(1))], &inputs, &[real(&[2, 1, 2], &[-0.5625, 0.0625, -0.8125, 0.9375])]);
    let inputs = [wave(&[3], 1), wave(&[3, 2], 2)];
    check("Gemm", &[("transA", Int(1))], &inputs, &[real(&[2], &[0.4375, 0.0625])]);
    let inputs = [whole(I32, &[], &[4])];
    check("HammingWindow", &[], &inputs, &[real(&[4], &[0.08, 0.54, 1., 0.54])]);
    let inputs = [wave(&[1, 2, 2, 2], 1)];
    check(
        "SpaceToDepth",
        &[("blocksize", Int(2)), ("mode", Text("CRD"))],
        &inputs,
        &[real(&[1, 8, 1, 1], &[-0.25, 0.75, -0.5, -1.25, 1.25, -1., -0.25, 1.])],
    );
    let inputs = [wave(&[2, 2], 1)];
    check(
        "MeanVarianceNormalization",
        &[("axes", Ints(&[1])), ("epsilon", Float(0.5))],
        &inputs,
        &[real(&[2, 2], &[-0.5, 0.5, 0.4286, -0.4286])],
    );
    let inputs =
        [whole(I8, &[3], &[1, -2, 3]), whole(I64, &[4], &[0, 1, 1, 0]), whole(I8, &[4], &[127, -3, -3, 127])];
    check("ScatterElements", &[("reduction", Text("mean"))], &inputs, &[whole(I8, &[3], &[85, -3, 3])]);
    let inputs = [wave(&[2, 2], 1), whole(I32, &[2, 1], &[0, -2]), wave(&[2, 2], 2)];
    check(
        "ScatterND",
        &[("reduction", Text("mean"))],
        &inputs,
        &[real(&[2, 2], &[0.3333, -0.1667, -0.5, -1.25])],
    );
    let inputs = [wave(&[1, 1, 8], 1)];
    check(
        "AveragePool",
        &[
            ("ceil_mode", Int(1)),
            ("count_include_pad", Int(1)),
            ("dilations", Ints(&[2])),
            ("kernel_shape", Ints(&[3])),
            ("strides", Ints(&[2])),
        ],
        &inputs,
        &[real(&[1, 1, 3], &[0.1667, 0.1667, 0.3333])],
    );
    let inputs = [wave(&[1, 2, 1], 1), whole(I64, &[1, 2, 1], &[1, 5]), whole(I64, &[3], &[1, 2, 3])];
    check(
        "MaxUnpool",
        &[("kernel_shape", Ints(&[2])), ("strides", Ints(&[2]))],
        &inputs,
        &[real(&[1, 2, 3], &[0., -0.25, 0., 0., 0., 0.75])],
    );
}

#[test]
fn codes_are_packed() {
    let inputs = [whole(U8, &[2, 3], &[1, 2, 3, 31, 0, 16])];
    check("Pack", &[("bits", Int(5))], &inputs, &[whole(U8, &[2, 2], &[65, 12, 31, 64])]);
    let inputs = [whole(U8, &[7, 1], &[2, 1, 0, 2, 2, 1, 1])];
    check(
        "Pack",
        &[("radix", Int(3)), ("group_size", Int(3)), ("axis", Int(0)), ("output_type", Int(12))],
        &inputs,
        &[whole(U32, &[1, 1], &[1573])],
    );
    let inputs = [whole(U8, &[2, 1], &[102, 242]), whole(I64, &[], &[4])];
    check(
        "Unpack",
        &[("radix", Int(3)), ("group_size", Int(5))],
        &inputs,
        &[whole(U8, &[2, 4], &[0, 1, 2, 0, 2, 2, 2, 2])],
    );
    let inputs = [whole(U32, &[2], &[4000000000, 77]), whole(I64, &[], &[9])];
    check("Unpack", &[("bits", Int(7))], &inputs, &[whole(U8, &[9], &[0, 80, 44, 115, 94, 9, 0, 0, 0])]);
}

/// Each answer is the sum of a block's elements, weighted by their positions from 1.
#[test]
fn blocks_of_gguf_are_decoded() {
    let cases = [
        ("gguf:q4_0", 32, 18, -5.957412500e+04),
        ("gguf:q4_1", 32, 20, 3.411612500e+05),
        ("gguf:q5_0", 32, 22, 2.448387500e+04),
        ("gguf:q5_1", 32, 24, 8.697948750e+05),
        ("gguf:q8_0", 32, 34, 3.607158750e+05),
        ("gguf:q8_1", 32, 36, 8.951978750e+05),
        ("gguf:q2_k", 256, 84, 3.062121966e+08),
        ("gguf:q3_k", 256, 110, -1.722238998e+03),
        ("gguf:q4_k", 256, 144, 7.643487965e+08),
        ("gguf:q5_k", 256, 176, 1.553392321e+09),
        ("gguf:q6_k", 256, 210, -5.965713930e+02),
        ("gguf:q8_k", 256, 292, -8.774634968e+10),
        ("gguf:iq2_xxs", 256, 66, -4.642804359e+06),
        ("gguf:iq2_xs", 256, 74, 1.438396680e+07),
        ("gguf:iq3_xxs", 256, 98, -3.886859762e+07),
        ("gguf:iq1_s", 256, 50, -9.006497500e+05),
        ("gguf:iq4_nl", 32, 18, -6.644348750e+05),
        ("gguf:iq3_s", 256, 110, -3.734534375e+07),
        ("gguf:iq2_s", 256, 82, -1.681878656e+06),
        ("gguf:iq4_xs", 256, 136, -3.647277611e+08),
        ("gguf:iq1_m", 256, 56, 4.698007200e+07),
        ("gguf:tq1_0", 256, 54, 4.167121887e+01),
        ("gguf:tq2_0", 256, 66, -1.869577706e+00),
        ("gguf:mxfp4", 32, 17, 3.265709058e-21),
        ("gguf:nvfp4", 64, 36, 1.260210938e+04),
        ("gguf:q1_0", 128, 18, -1.149850000e+04),
        ("gguf:q2_0", 64, 18, 8.851862500e+04),
    ];
    for (format, elements, size, expected) in cases {
        let block = tensor(U8, &[size], (0..size).map(|i| (i * i * 7 + i * 29 + 50) % 251));
        let attributes = [("format", Text(format)), ("shape", Ints(&[elements]))];
        let y = Sketch::single("DequantizePacked", 29, &attributes, &[block]).reference().unwrap();
        let sum: f64 = y[0].to_f64s().iter().zip(1..).map(|(y, place)| y * f64::from(place)).sum();
        assert!((sum / expected - 1.0).abs() < 1e-7, "{format}: {sum} for {expected}");
    }
}

#[test]
fn small_arguments_keep_their_digits() {
    let x = [1e-30, -1e-8, 3e-4, -0.2, 0.249, 0.251];
    for (op, f) in [("Log1p", f64::ln_1p as fn(f64) -> f64), ("Expm1", f64::exp_m1)] {
        for (dtype, tolerance) in [(F32, 2e-6), (F64, 1e-14)] {
            let x = tensor(dtype, &[x.len()], x);
            for options in back_ends() {
                let y = Sketch::single(op, 29, &[], std::slice::from_ref(&x)).run(options).unwrap();
                for (x, y) in x.to_f64s().into_iter().zip(y[0].leaves()[0].to_f64s()) {
                    assert!((y / f(x) - 1.0).abs() < tolerance, "{op} of {x} in {dtype} is {y}");
                }
            }
        }
    }
}

#[test]
fn floats_of_six_bits_are_packed_and_saturate() {
    let weights = tensor(F6E3M2, &[5], [0.0625, -28.0, 1.25, 3.5, -0.5]);
    let stored = vulkonnx_engine::onnx::encode_tensor("w", &weights).raw_data.unwrap();
    assert_eq!(stored[..], [0xc1, 0xdf, 0x4c, 0x28]);
    Sketch::new(28)
        .weight("w", weights)
        .input("x", floats(&[3], [100.0, 0.19, -2.6]))
        .node("Cast", &["w"], &["wide"], &[("to", Int(F32 as i64))])
        .node("Cast", &["x"], &["narrow"], &[("to", Int(F6E2M3 as i64))])
        .output("wide")
        .output("narrow")
        .expect(&[floats(&[5], [0.0625, -28.0, 1.25, 3.5, -0.5]), tensor(F6E2M3, &[3], [7.5, 0.25, -2.5])]);
}

#[test]
fn image_files_are_decoded() {
    let file = |bytes: &[u8]| [Some(tensor(U8, &[bytes.len()], bytes.iter().map(|&byte| i64::from(byte))))];
    let pixmap = file(b"P6 2 1 255\n\xff\x00\x00\x0a\x14\x1e");
    check("ImageDecoder", &[], &pixmap, &[whole(U8, &[1, 2, 3], &[255, 0, 0, 10, 20, 30])]);
    check(
        "ImageDecoder",
        &[("pixel_format", Text("BGR"))],
        &pixmap,
        &[whole(U8, &[1, 2, 3], &[0, 0, 255, 30, 20, 10])],
    );
    check(
        "ImageDecoder",
        &[("pixel_format", Text("Grayscale"))],
        &pixmap,
        &[whole(U8, &[1, 2, 1], &[76, 18])],
    );
    for damaged in [&b"no image"[..], b"\xff\x4f\xff\x51\0", b"P6 2 1 255\n\xff"] {
        check("ImageDecoder", &[], &file(damaged), &[whole(U8, &[0, 0, 3], &[])]);
    }
    refuse("ImageDecoder", &[], &file(b"P6 90000 90000 255\n"), ErrorKind::Limit, "512 MiB");
}

#[test]
fn bad_packing_is_refused() {
    refuse("Pack", &[("bits", Int(2))], &[whole(U8, &[1], &[4])], ErrorKind::Input, "not below 4");
    refuse("Pack", &[("bits", Int(2)), ("radix", Int(3))], &[bytes(&[1], 1)], ErrorKind::Model, "`bits`");
    refuse(
        "Unpack",
        &[("bits", Int(3))],
        &[bytes(&[1], 1), whole(I64, &[], &[3])],
        ErrorKind::Model,
        "take 2 words",
    );
    let attributes = [("format", Text("gguf:q4_0")), ("shape", Ints(&[32]))];
    refuse("DequantizePacked", &attributes, &[bytes(&[17], 1)], ErrorKind::Model, "needs 18");
}
