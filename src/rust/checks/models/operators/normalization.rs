//! Activations, softmax, losses, running totals and normalisation.
//!
//! The answers are those of onnxruntime or of ONNX's reference evaluator.

use crate::case::{case, jumble};
use crate::sketch::Attr::*;
use crate::sketch::*;

#[test]
fn activations() {
    case("Elu", 22, &[("alpha", Float(2.0))], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-1.90043, -0.4424, 0.0, 0.75, 2.0])]);
    case("Selu", 22, &[], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-1.67057, -0.38889, 0.0, 0.78803, 2.1014])]);
    case("Celu", 12, &[("alpha", Float(2.0))], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-1.55374, -0.23501, 0.0, 0.75, 2.0])]);
    case("ThresholdedRelu", 22, &[("alpha", Float(0.75))], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [0, 0, 0, 0, 2])]);
    case("Softsign", 22, &[], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-0.75, -0.2, 0.0, 0.42857, 0.66667])]);
    case("Mish", 22, &[], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-0.14565, -0.12993, 0.0, 0.61002, 1.94396])]);
    case("Swish", 24, &[("alpha", Float(2.0))], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-0.00742, -0.09439, 0.0, 0.61318, 1.96403])]);
    case("Shrink", 9, &[("bias", Float(1.0))], &[floats(&[5], [-3.0, -0.25, 0.0, 0.75, 2.0])])
        .gives(&[floats(&[5], [-2.0, 0.0, 0.0, -0.25, 1.0])]);
    case("Softplus", 22, &[], &[floats(&[4], [-200, -4, 0, 200])])
        .gives(&[floats(&[4], [0.0, 0.01815, std::f64::consts::LN_2, 200.0])]);
    case("PRelu", 16, &[], &[jumble(&[2, 2]), floats(&[2, 1], [2, 3])])
        .gives(&[floats(&[2, 2], [-10, 2, -6, 5])]);
    case("Dropout", 13, &[], &[jumble(&[2]), floats(&[], [0]), tensor(DType::Bool, &[], [1])])
        .gives(&[floats(&[2], [-5, 2]), tensor(DType::Bool, &[2], [1, 1])]);
}

#[test]
fn softmax_flattens_before_opset_13() {
    case("Softmax", 11, &[("axis", Int(1))], &[jumble(&[1, 2, 2])])
        .gives(&[floats(&[1, 2, 2], [0.00004, 0.04738, 0.00087, 0.95171])]);
    case("Softmax", 13, &[("axis", Int(1))], &[jumble(&[1, 2, 2])])
        .gives(&[floats(&[1, 2, 2], [0.04743, 0.04743, 0.95257, 0.95257])]);
    case("LogSoftmax", 11, &[("axis", Int(1))], &[jumble(&[1, 2, 2])])
        .gives(&[floats(&[1, 2, 2], [-10.0495, -3.0495, -7.0495, -0.0495])]);
    case("LogSoftmax", 13, &[("axis", Int(1))], &[jumble(&[1, 2, 2])])
        .gives(&[floats(&[1, 2, 2], [-3.04859, -3.04859, -0.04859, -0.04859])]);
    case("Hardmax", 11, &[("axis", Int(1))], &[jumble(&[1, 2, 2])])
        .gives(&[floats(&[1, 2, 2], [0, 0, 0, 1])]);
    case("Hardmax", 13, &[("axis", Int(1))], &[jumble(&[1, 2, 2])])
        .gives(&[floats(&[1, 2, 2], [0, 0, 1, 1])]);
}

#[test]
fn losses() {
    case(
        "NegativeLogLikelihoodLoss",
        13,
        &[("ignore_index", Int(-100))],
        &[jumble(&[3, 2]), ints(&[1, -100, 0]), floats(&[2], [2, 3])],
    )
    .gives(&[floats(&[], [-1.6])]);
    case("SoftmaxCrossEntropyLoss", 13, &[("reduction", Text("none"))], &[jumble(&[2, 2]), ints(&[1, 0])])
        .gives(&[
            floats(&[2], [0.00091, 7.00091]),
            floats(&[2, 2], [-7.00091, -0.00091, -7.00091, -0.00091]),
        ]);
}

#[test]
fn running_totals() {
    case(
        "CumSum",
        14,
        &[("exclusive", Int(1)), ("reverse", Int(1))],
        &[jumble(&[3, 2]), tensor(DType::I64, &[], [0])],
    )
    .gives(&[floats(&[3, 2], [-1, 2, 1, -3, 0, 0])]);
    case("CumSum", 14, &[], &[ints(&[1, 2, 3]), tensor(DType::I64, &[], [-1])]).gives(&[ints(&[1, 3, 6])]);
    case("CumProd", 26, &[("exclusive", Int(1))], &[jumble(&[3]), tensor(DType::I64, &[], [0])])
        .gives(&[floats(&[3], [1, -5, -10])]);
}

#[test]
fn normalizations() {
    case("LayerNormalization", 17, &[], &[jumble(&[2, 3]), jumble(&[3]), jumble(&[3])]).gives(&[
        floats(&[2, 3], [0.81238, 4.55745, -1.7675, -11.12372, 2.0, 0.44949]),
        floats(&[2, 1], [-1.66667, 1.0]),
        floats(&[2, 1], [0.34874, 0.30619]),
    ]);
    case("RMSNormalization", 23, &[("axis", Int(0))], &[jumble(&[2, 2]), jumble(&[2])])
        .gives(&[floats(&[2, 2], [6.56532, 1.05045, 2.62613, 2.62613])]);
    case("InstanceNormalization", 17, &[], &[jumble(&[1, 2, 3]), jumble(&[2]), jumble(&[2])])
        .gives(&[floats(&[1, 2, 3], [0.81238, -11.39362, -4.41876, 4.44949, 2.0, -0.44949])]);
    case(
        "GroupNormalization",
        21,
        &[("num_groups", Int(2))],
        &[jumble(&[1, 4, 2]), jumble(&[4]), jumble(&[4])],
    )
    .gives(&[floats(&[1, 4, 2], [1.56532, -7.62613, 0.94955, 4.62613, -2.4, 0.8, 11.99999, 4.0])]);
    case(
        "BatchNormalization",
        15,
        &[],
        &[jumble(&[2, 2, 2]), jumble(&[2]), jumble(&[2]), jumble(&[2]), floats(&[2], [1, 4])],
    )
    .gives(&[floats(&[2, 2, 2], [-5.0, -39.99982, -2.0, 5.0, -34.99985, -14.99995, 4.0, 0.0])]);
    case(
        "BatchNormalization",
        15,
        &[("training_mode", Int(1))],
        &[jumble(&[2, 2, 2]), jumble(&[2]), jumble(&[2]), jumble(&[2]), floats(&[2], [1, 4])],
    )
    .gives(&[
        floats(&[2, 2, 2], [1.55278, -10.67907, -0.62111, 4.27163, -8.93167, -1.94204, 3.57267, 0.77682]),
        floats(&[2], [-4.625, 1.975]),
        floats(&[2], [1.71875, 4.41875]),
    ]);
    case("LpNormalization", 13, &[], &[floats(&[2, 2], [3, 4, 0, 0])])
        .gives(&[floats(&[2, 2], [0.6, 0.8, 0.0, 0.0])]);
    case("MeanVarianceNormalization", 13, &[("axes", Ints(&[1]))], &[jumble(&[2, 3])])
        .gives(&[floats(&[2, 3], [-1.16248, 1.27872, -0.11625, 1.22474, 0.0, -1.22474])]);
    case("LRN", 13, &[("size", Int(3)), ("alpha", Float(0.5))], &[jumble(&[1, 4, 1, 2])]).gives(&[floats(
        &[1, 4, 1, 2],
        [-1.33209, 0.53283, -0.52169, 1.122, 0.32366, -0.72309, 1.46008, 0.0],
    )]);
}

#[test]
fn mistakes_are_errors() {
    case("Dropout", 13, &[], &[jumble(&[2]), floats(&[], [0.5]), tensor(DType::Bool, &[], [1])])
        .fails(ErrorKind::Unsupported, "training");
    case("Softmax", 13, &[("axis", Int(2))], &[jumble(&[2, 2])]).fails(ErrorKind::Model, "axis 2 is outside");
    case(
        "GroupNormalization",
        21,
        &[("num_groups", Int(0))],
        &[jumble(&[1, 4, 2]), jumble(&[4]), jumble(&[4])],
    )
    .fails(ErrorKind::Model, "do not make 0 groups");
    case("LayerNormalization", 17, &[], &[jumble(&[2, 3]), jumble(&[2])])
        .fails(ErrorKind::Model, "does not broadcast");
    case("InstanceNormalization", 17, &[], &[jumble(&[1, 2, 3]), jumble(&[3]), jumble(&[2])])
        .fails(ErrorKind::Model, "input 1 has 3 values");
}
