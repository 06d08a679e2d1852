//! Winograd's algorithm along one axis, which the CPU takes for long filters and for small images.

use vulkonnx_engine::session::Device;

use crate::kernels::{agree, each_simd, with_channels_last};
use crate::sketch::*;

/// Input, weights, strides and dilations.
type Case = (&'static [usize], &'static [usize], &'static [i64], &'static [i64]);

const CASES: &[Case] = &[
    (&[2, 32, 5, 17], &[67, 32, 1, 7], &[1, 1], &[1, 1]),
    (&[2, 33, 17, 5], &[64, 33, 7, 1], &[1, 1], &[1, 1]),
    (&[1, 32, 12, 23], &[40, 32, 5, 5], &[2, 1], &[1, 1]),
    (&[1, 32, 24, 13], &[48, 32, 3, 2], &[1, 2], &[2, 1]),
    (&[1, 32, 403], &[40, 32, 3], &[1], &[1]),
    (&[2, 32, 211], &[48, 32, 5], &[1], &[3]),
    (&[1, 32, 690], &[64, 32, 7], &[1], &[12]),
];

fn conv(&(input, weights, strides, dilations): &Case, x: impl FnOnce(Tensor) -> Tensor) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(11);
    let before = weights[2..].iter().zip(dilations).map(|(&taps, dilation)| taps as i64 / 2 * dilation);
    let pads = Vec::from_iter(before.clone().chain(before));
    let attributes =
        [("strides", Attr::Ints(strides)), ("dilations", Attr::Ints(dilations)), ("pads", Attr::Ints(&pads))];
    let scale = (weights[1..].iter().product::<usize>() as f64).sqrt();
    let filters = noise(weights, random).to_f64s().into_iter().map(|weight| weight / scale);
    (Sketch::new(18).input("x", x(noise(input, random))))
        .weight("w", floats(weights, filters))
        .weight("b", noise(&weights[..1], random))
        .node("Conv", &["x", "w", "b"], &["y"], &attributes)
}

fn share_of_work(sketch: &Sketch) -> f64 {
    let steps = sketch.session(on(Device::Cpu)).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
    steps.iter().map(|step| step.share_of_work).fold(1.0, f64::min)
}

#[test]
fn strips_are_right_in_registers_and_through_an_epilogue() {
    for case in CASES {
        let sketch = conv(case, |x| x);
        assert!(share_of_work(&sketch.clone().output("y")) < 0.75, "{case:?}");
        agree(&with_channels_last(sketch.clone().node("Relu", &["y"], &["z"], &[]), "z"), each_simd());
        agree(&sketch.node("Tanh", &["y"], &["z"], &[]).output("z"), each_simd());
    }
}

#[test]
fn an_outlier_reaches_only_the_windows_of_a_strip_that_hold_it() {
    for (case, outlier) in CASES.iter().zip([f64::NAN, f64::INFINITY, -3e38, 1e7].into_iter().cycle()) {
        let with_outliers = |x: Tensor| {
            let mut values = x.to_f64s();
            let len = values.len();
            values[len / 3 + 7] = outlier;
            values[len - 1] = outlier;
            floats(x.shape(), values)
        };
        agree(&with_channels_last(conv(case, with_outliers), "y"), each_simd());
    }
}
