//! Fourier transforms, windows and mel filters. The recorded answers are ONNX's reference's.

use crate::recorded::*;
use crate::sketch::Attr::Int;
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn short_transforms_pad_cut_and_mirror() {
    let inputs = [wave(&[1, 3, 1], 1), whole(I64, &[], &[4])];
    check("DFT", &[("onesided", Int(1))], &inputs, &[real(&[1, 3, 2], &[0., 0., 0.25, -0.75, -1.5, 0.])]);
    let inputs = [wave(&[4, 1, 2], 1), whole(I64, &[], &[3]), whole(I64, &[], &[0])];
    check(
        "DFT",
        &[("inverse", Int(1))],
        &inputs,
        &[real(&[3, 1, 2], &[0.1667, -0.5, -0.1362, 0.1198, -0.2805, 1.1302])],
    );
    let inputs = [wave(&[1, 3, 2], 1)];
    check(
        "DFT",
        &[("inverse", Int(1)), ("onesided", Int(1))],
        &inputs,
        &[real(&[1, 4, 1], &[0., 0.25, 0.5, -1.])],
    );
    let inputs = [wave(&[1, 8, 1], 1), whole(I64, &[], &[3]), wave(&[4], 2)];
    check(
        "STFT",
        &[],
        &inputs,
        &[real(&[1, 2, 3, 2], &[-0.875, 0., 0.0625, 1.0625, 0., 0., -2.625, 0., -0.4375, 1.3125, -0.25, 0.])],
    );
    let inputs = [wave(&[4, 3], 1)];
    refuse("DFT", &[], &inputs, ErrorKind::Model, "size 1 or 2");
    let inputs = [wave(&[1, 3, 1], 1), whole(I64, &[], &[0])];
    refuse("STFT", &[], &inputs, ErrorKind::Model, "cannot cut frames");
}

#[test]
fn windows_and_filters_follow_their_formulas() {
    let inputs = [whole(I64, &[], &[4])];
    check("HannWindow", &[], &inputs, &[real(&[4], &[0., 0.5, 1., 0.5])]);
    Sketch::single("HammingWindow", 17, &[("periodic", Int(0))], &[tensor(I64, &[], [4])])
        .expect(&[floats(&[4], [0.087, 0.7717, 0.7717, 0.087])]);
    let inputs = [whole(I64, &[], &[4])];
    check("BlackmanWindow", &[], &inputs, &[real(&[4], &[0., 0.34, 1., 0.34])]);
    let inputs = [
        whole(I64, &[], &[2]),
        whole(I64, &[], &[16]),
        whole(I64, &[], &[8000]),
        real(&[], &[100.]),
        real(&[], &[4000.]),
    ];
    check(
        "MelWeightMatrix",
        &[],
        &inputs,
        &[real(&[9, 2], &[0., 0., 1., 0., 0., 1., 0., 0.5, 0., 0., 0., 0., 0., 0., 0., 0., 0., 0.])],
    );
    let inputs = [whole(I64, &[], &[-1])];
    refuse("HannWindow", &[], &inputs, ErrorKind::Model, "not a size");
}

/// The lengths are a product, a prime, and a product with a long prime in it.
#[test]
fn long_transforms_follow_the_definition() {
    for n in [400, 131, 262] {
        let x = wave(&[1, n, 2], 1);
        let parts = x.as_ref().unwrap().to_f64s();
        let bin = |k: usize| {
            parts.chunks(2).enumerate().fold([0.0; 2], |[re, im], (j, x)| {
                let (sin, cos) = (-std::f64::consts::TAU * (j * k) as f64 / n as f64).sin_cos();
                [re + x[0] * cos - x[1] * sin, im + x[0] * sin + x[1] * cos]
            })
        };
        let y = Some(floats(&[1, n, 2], (0..n).flat_map(bin)));
        check("DFT", &[], std::slice::from_ref(&x), std::slice::from_ref(&y));
        check("DFT", &[("inverse", Int(1))], &[y], &[x]);
    }
}
