//! Reductions, softmax, norms and pools.

use super::{agree, each_kernel_family, each_simd};
use crate::sketch::*;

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
