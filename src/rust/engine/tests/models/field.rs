//! Faults that users of other runtimes have met. Answers are worked from the specification.

use crate::sketch::*;

#[test]
fn relu_keeps_nan() {
    Sketch::single("Relu", 14, &[], &[floats(&[3], [f32::NAN, -1.0, 2.0])])
        .expect(&[floats(&[3], [f32::NAN, 0.0, 2.0])]);
}
