//! Operators that resize, sample and pool images, and transposed convolution.
//!
//! The answers are those of onnxruntime or of ONNX's reference evaluator.

use crate::case::{case, jumble};
use crate::sketch::Attr::*;
use crate::sketch::*;

#[test]
fn transposed_convolution() {
    case(
        "ConvTranspose",
        17,
        &[("group", Int(2)), ("strides", Ints(&[2])), ("pads", Ints(&[1, 2]))],
        &[jumble(&[1, 2, 2]), jumble(&[2, 2, 4]), jumble(&[4])],
    )
    .gives(&[floats(&[1, 4, 3], [-15, -5, -26, 17, -16, -4, -8, -20, 23, 9, 5, -7])]);
    case(
        "ConvTranspose",
        17,
        &[("strides", Ints(&[2])), ("dilations", Ints(&[2])), ("output_padding", Ints(&[1]))],
        &[jumble(&[1, 1, 3]), jumble(&[1, 1, 3]), jumble(&[1])],
    )
    .gives(&[floats(&[1, 1, 10], [20, -5, -25, -5, 19, -5, -13, -5, -1, -5])]);
    case(
        "ConvTranspose",
        17,
        &[("strides", Ints(&[2, 2])), ("auto_pad", Text("SAME_LOWER"))],
        &[jumble(&[1, 2, 2, 2]), jumble(&[2, 1, 3, 2])],
    )
    .gives(&[floats(&[1, 1, 4, 4], [6, -22, 8, 1, 20, 6, -20, 19, -12, 2, -10, 25, -6, -14, 5, -15])]);
    case(
        "ConvTranspose",
        17,
        &[("strides", Ints(&[2])), ("output_shape", Ints(&[4]))],
        &[jumble(&[1, 1, 3]), jumble(&[1, 1, 3])],
    )
    .gives(&[floats(&[1, 1, 4], [0, 4, 6, -4])]);
    case(
        "ConvTranspose",
        17,
        &[("strides", Ints(&[5, 4])), ("pads", Ints(&[1, 1, 1, 0]))],
        &[jumble(&[1, 2, 1, 1]), jumble(&[2, 1, 5, 4])],
    )
    .gives(&[floats(&[1, 1, 3, 3], [25, -18, -6, -15, -3, 31, 0, -21, -9])]);
    case(
        "ConvTranspose",
        17,
        &[("strides", Ints(&[6])), ("dilations", Ints(&[4])), ("pads", Ints(&[3, 5]))],
        &[jumble(&[1, 1, 2]), jumble(&[1, 1, 5])],
    )
    .gives(&[floats(&[1, 1, 15], [0, -10, 0, -10, 0, 10, 0, 4, 0, -25, 0, -4, 0, -5, 0])]);
}

#[test]
fn nearest_resizing() {
    case("Upsample", 9, &[], &[jumble(&[2, 2]), floats(&[2], [2, 2])])
        .gives(&[floats(&[4, 4], [-5, -5, 2, 2, -5, -5, 2, 2, -2, -2, 5, 5, -2, -2, 5, 5])]);
    case("Resize", 10, &[], &[jumble(&[5]), floats(&[1], [0.6])]).gives(&[floats(&[3], [-5, -2, 1])]);
    case("Resize", 19, &[], &[jumble(&[10]), floats(&[0], [0; 0]), floats(&[1], [0.7])])
        .gives(&[floats(&[7], [-5, -2, 5, 1, 4, 0, 3])]);
    case(
        "Resize",
        19,
        &[("nearest_mode", Text("ceil")), ("coordinate_transformation_mode", Text("align_corners"))],
        &[jumble(&[3]), floats(&[0], [0; 0]), floats(&[0], [0; 0]), ints(&[7])],
    )
    .gives(&[floats(&[7], [-5, 2, 2, 2, -2, -2, -2])]);
    case(
        "Resize",
        19,
        &[("keep_aspect_ratio_policy", Text("not_larger"))],
        &[jumble(&[4, 6]), floats(&[0], [0; 0]), floats(&[0], [0; 0]), ints(&[3, 3])],
    )
    .gives(&[floats(&[2, 3], [-5, -2, 1, 2, 5, -3])]);
}

#[test]
fn interpolated_resizing() {
    case(
        "Resize",
        19,
        &[("mode", Text("linear"))],
        &[jumble(&[2, 3]), floats(&[0], [0; 0]), floats(&[2], [1, 4])],
    )
    .gives(&[floats(
        &[2, 12],
        [
            -5.0, -5.0, -4.125, -2.375, -0.625, 1.125, 1.5, 0.5, -0.5, -1.5, -2.0, -2.0, 5.0, 5.0, 4.5, 3.5,
            2.5, 1.5, 0.5, -0.5, -1.5, -2.5, -3.0, -3.0,
        ],
    )]);
    case(
        "Resize",
        19,
        &[
            ("mode", Text("linear")),
            ("axes", Ints(&[0])),
            ("coordinate_transformation_mode", Text("align_corners")),
        ],
        &[jumble(&[3, 2]), floats(&[0], [0; 0]), floats(&[0], [0; 0]), ints(&[4])],
    )
    .gives(&[floats(&[4, 2], [-5.0, 2.0, -3.0, 4.0, -1.0, 2.33333, 1.0, -3.0])]);
    case(
        "Resize",
        19,
        &[("mode", Text("cubic")), ("exclude_outside", Int(1))],
        &[jumble(&[4]), floats(&[0], [0; 0]), floats(&[1], [2])],
    )
    .gives(&[floats(&[8], [-5.95455, -3.43816, 0.63774, 1.58594, -1.58594, -0.63774, 3.43816, 5.95455])]);
    case(
        "Resize",
        19,
        &[("mode", Text("cubic")), ("antialias", Int(1))],
        &[jumble(&[10]), floats(&[0], [0; 0]), floats(&[0], [0; 0]), ints(&[3])],
    )
    .gives(&[floats(&[3], [-0.65906, 1.17145, 0.06267])]);
    case(
        "Resize",
        19,
        &[
            ("mode", Text("linear")),
            ("extrapolation_value", Float(9.0)),
            ("coordinate_transformation_mode", Text("tf_crop_and_resize")),
        ],
        &[jumble(&[4]), floats(&[2], [0.25, 1.25]), floats(&[0], [0; 0]), ints(&[4])],
    )
    .gives(&[floats(&[4], [0.25, -1.0, 3.25, 9.0])]);
    case(
        "Resize",
        19,
        &[("mode", Text("cubic"))],
        &[tensor(DType::U8, &[4], [0, 255, 255, 0]), floats(&[0], [0; 0]), floats(&[1], [2])],
    )
    .gives(&[tensor(DType::U8, &[8], [0, 58, 197, 255, 255, 197, 58, 0])]);
}

#[test]
fn sampling() {
    case(
        "GridSample",
        20,
        &[("mode", Text("linear")), ("padding_mode", Text("zeros")), ("align_corners", Int(0))],
        &[jumble(&[1, 1, 3, 4]), floats(&[1, 1, 3, 2], [-1.5, 0.25, 0.125, -0.5, 1.0, 2.75])],
    )
    .gives(&[floats(&[1, 1, 1, 3], [0.0, -0.1875, 0.0])]);
    case(
        "GridSample",
        20,
        &[("mode", Text("linear")), ("padding_mode", Text("reflection")), ("align_corners", Int(1))],
        &[jumble(&[1, 1, 3, 4]), floats(&[1, 1, 3, 2], [-1.5, 0.25, 0.125, -0.5, 1.0, 2.75])],
    )
    .gives(&[floats(&[1, 1, 1, 3], [-1.1875, 0.53125, 3.75])]);
    case(
        "GridSample",
        20,
        &[("mode", Text("nearest")), ("padding_mode", Text("border")), ("align_corners", Int(0))],
        &[jumble(&[1, 1, 3, 4]), floats(&[1, 1, 3, 2], [-1.5, 0.25, 0.125, -0.5, 1.0, 2.75])],
    )
    .gives(&[floats(&[1, 1, 1, 3], [1, -2, -5])]);
    case(
        "GridSample",
        20,
        &[("mode", Text("cubic")), ("padding_mode", Text("reflection")), ("align_corners", Int(0))],
        &[jumble(&[1, 1, 3, 4]), floats(&[1, 1, 3, 2], [-1.5, 0.25, 0.125, -0.5, 1.0, 2.75])],
    )
    .gives(&[floats(&[1, 1, 1, 3], [-1.16283, -0.5414, 6.89185])]);
    case("AffineGrid", 20, &[], &[jumble(&[1, 2, 3]), ints(&[1, 1, 2, 2])])
        .gives(&[floats(&[1, 2, 2, 2], [-0.5, -6.0, -5.5, -1.0, 1.5, -5.0, -3.5, 0.0])]);
    case(
        "DeformConv",
        19,
        &[],
        &[
            jumble(&[1, 2, 2, 3]),
            jumble(&[1, 2, 2, 1]),
            floats(&[1, 4, 1, 3], [-1.25, 0.5, -0.5, 1.25, 0.25, -0.75, 1.0, 0.0, -1.0, 0.75, -0.25, -1.25]),
            jumble(&[1]),
            jumble(&[1, 2, 1, 3]),
        ],
    )
    .gives(&[floats(&[1, 1, 1, 3], [-5.0, 0.0, -18.5])]);
}

#[test]
fn pooling() {
    case(
        "MaxPool",
        17,
        &[("kernel_shape", Ints(&[2, 2])), ("pads", Ints(&[0, 1, 0, 0])), ("storage_order", Int(0))],
        &[jumble(&[1, 2, 2, 3])],
    )
    .gives(&[
        floats(&[1, 2, 1, 3], [5, 5, 2, 4, 4, 0]),
        tensor(DType::I64, &[1, 2, 1, 3], [3, 3, 1, 6, 6, 7]),
    ]);
    case(
        "MaxPool",
        17,
        &[("kernel_shape", Ints(&[2, 2])), ("pads", Ints(&[0, 1, 0, 0])), ("storage_order", Int(1))],
        &[jumble(&[1, 2, 2, 3])],
    )
    .gives(&[
        floats(&[1, 2, 1, 3], [5, 5, 2, 4, 4, 0]),
        tensor(DType::I64, &[1, 2, 1, 3], [1, 1, 2, 6, 6, 8]),
    ]);
    case(
        "MaxUnpool",
        17,
        &[("kernel_shape", Ints(&[2])), ("strides", Ints(&[2]))],
        &[jumble(&[1, 1, 2]), tensor(DType::I64, &[1, 1, 2], [1, 2])],
    )
    .gives(&[floats(&[1, 1, 4], [0, -5, 2, 0])]);
    case(
        "LpPool",
        18,
        &[("kernel_shape", Ints(&[2])), ("p", Int(3)), ("pads", Ints(&[1, 0]))],
        &[jumble(&[1, 1, 4])],
    )
    .gives(&[floats(&[1, 1, 4], [5.0, 5.10447, 2.51984, 5.10447])]);
    let spaced = [
        ("kernel_shape", Ints(&[3])),
        ("dilations", Ints(&[2])),
        ("pads", Ints(&[2, 1])),
        ("strides", Ints(&[2])),
        ("ceil_mode", Int(1)),
    ];
    case("AveragePool", 19, &spaced, &[jumble(&[1, 1, 6])]).gives(&[floats(&[1, 1, 3], [-3.5, -2.0, -0.5])]);
    case("GlobalLpPool", 18, &[], &[jumble(&[1, 2, 3])]).gives(&[floats(&[1, 2, 1], [5.74456, 5.91608])]);
}

#[test]
fn regions() {
    case(
        "RoiAlign",
        16,
        &[("output_width", Int(2)), ("mode", Text("avg"))],
        &[jumble(&[2, 1, 5, 6]), floats(&[2, 4], [0.0, 0.0, 5.0, 4.0, 1.0, 1.5, 2.0, 7.0]), ints(&[1, 0])],
    )
    .gives(&[floats(&[2, 1, 1, 2], [0.27778, -0.52083, 0.06771, 0.31944])]);
    case(
        "RoiAlign",
        16,
        &[("output_width", Int(2)), ("mode", Text("max"))],
        &[jumble(&[2, 1, 5, 6]), floats(&[2, 4], [0.0, 0.0, 5.0, 4.0, 1.0, 1.5, 2.0, 7.0]), ints(&[1, 0])],
    )
    .gives(&[floats(&[2, 1, 1, 2], [5.0, 3.0, 3.75, 3.75])]);
    case("RoiAlign", 16, &[], &[jumble(&[1, 1, 5, 6]), jumble(&[0, 4]), tensor(DType::I64, &[0], [0; 0])])
        .gives(&[floats(&[0, 1, 1, 1], [0; 0])]);
    case(
        "MaxRoiPool",
        16,
        &[("pooled_shape", Ints(&[2, 2]))],
        &[jumble(&[2, 1, 5, 6]), floats(&[2, 5], [1.0, 0.5, 0.0, 3.0, 1.0, 0.0, 4.0, 3.0, 9.0, 4.0])],
    )
    .gives(&[floats(&[2, 1, 2, 2], [3, -1, 1, 4, 2, 0, 4, 0])]);
}

/// The first two boxes overlap.
#[test]
fn suppression() {
    let cases: [([f32; 3], &[f32], &[i64]); 4] = [
        ([0.5, 0.75, 0.25], &[0.0], &[1, 2]),
        ([0.5, 0.75, 0.25], &[0.25], &[1]),
        ([0.5, 0.75, 0.25], &[1.0], &[]),
        ([f32::NAN, 0.75, 0.25], &[], &[1, 2]),
    ];
    for (scores, least, kept) in cases {
        let boxes = floats(&[1, 3, 4], [0, 0, 2, 2, 2, 3, 0, 0, 5, 5, 6, 6]);
        let mut inputs = vec![boxes, floats(&[1, 1, 3], scores), ints(&[3]), floats(&[1], [0.5])];
        inputs.extend(least.iter().map(|&least| floats(&[1], [least])));
        let expected = tensor(DType::I64, &[kept.len(), 3], kept.iter().flat_map(|&at| [0, 0, at]));
        case("NonMaxSuppression", 11, &[], &inputs).gives(&[expected]);
    }
}

#[test]
fn mistakes_are_errors() {
    for op in ["Conv", "ConvTranspose"] {
        case(op, 17, &[("kernel_shape", Ints(&[2]))], &[jumble(&[1, 1, 5]), jumble(&[1, 1, 3])])
            .fails(ErrorKind::Model, "`kernel_shape` is 2, but its weights have 3");
    }
    case("ConvTranspose", 17, &[], &[jumble(&[1, 2, 3]), jumble(&[3, 1, 2])])
        .fails(ErrorKind::Model, "do not fit");
    case("Resize", 19, &[], &[jumble(&[2, 2]), floats(&[0], [0; 0]), floats(&[1], [2])])
        .fails(ErrorKind::Model, "1 scales for 2 axes");
    case("Resize", 19, &[], &[jumble(&[2]), floats(&[0], [0; 0]), floats(&[1], [0])])
        .fails(ErrorKind::Model, "a scale is 0");
    case("Resize", 19, &[("mode", Text("area"))], &[jumble(&[2]), floats(&[0], [0; 0]), floats(&[1], [2])])
        .fails(ErrorKind::Model, "not a known mode");
    case("GridSample", 20, &[], &[jumble(&[1, 1, 2, 2]), jumble(&[1, 2, 2, 3])])
        .fails(ErrorKind::Model, "does not fit");
    case("NonMaxSuppression", 11, &[], &[jumble(&[1, 2, 4]), jumble(&[1, 1, 3])])
        .fails(ErrorKind::Model, "do not fit");
}

/// Five times 0.7 is 3.5, and the three outputs still run from the first input to the last.
#[test]
fn align_corners_meets_both_corners_whatever_the_scale() {
    let attributes = [("mode", Text("linear")), ("coordinate_transformation_mode", Text("align_corners"))];
    case("Resize", 19, &attributes, &[floats(&[5], 1..6), floats(&[0], [0; 0]), floats(&[1], [0.7])])
        .gives(&[floats(&[3], [1, 3, 5])]);
}
