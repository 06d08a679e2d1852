//! Operators that pick, place, pad and reorder elements.
//!
//! The answers are those of onnxruntime or of ONNX's reference evaluator.

use crate::case::{case, jumble};
use crate::sketch::Attr::*;
use crate::sketch::*;

#[test]
fn gathers() {
    case("Gather", 13, &[("axis", Int(1))], &[jumble(&[2, 3]), tensor(DType::I64, &[], [-1])])
        .gives(&[floats(&[2], [-2, -3])]);
    case("Gather", 13, &[("axis", Int(1))], &[jumble(&[2, 3]), ints(&[2, 0])])
        .gives(&[floats(&[2, 2], [-2, -5, -3, 5])]);
    case("Gather", 13, &[("axis", Int(-1))], &[jumble(&[2, 3]), tensor(DType::I64, &[2, 2], [2, 2, 0, -2])])
        .gives(&[floats(&[2, 2, 2], [-2, -2, -5, 2, -3, -3, 5, 1])]);
    case("Gather", 13, &[], &[jumble(&[2, 3]), tensor(DType::I64, &[0], [0; 0])])
        .gives(&[floats(&[0, 3], [0; 0])]);
    case("GatherElements", 13, &[], &[jumble(&[3, 3]), tensor(DType::I64, &[2, 2], [2, 0, -2, 1])])
        .gives(&[floats(&[2, 2], [4, 2, 5, 1])]);
    case(
        "GatherND",
        13,
        &[("batch_dims", Int(1))],
        &[jumble(&[2, 3, 2]), tensor(DType::I64, &[2, 1, 1], [2, 0])],
    )
    .gives(&[floats(&[2, 1, 2], [1, -3, 4, 0])]);
}

#[test]
fn scatters() {
    case("Scatter", 9, &[], &[jumble(&[2, 3]), tensor(DType::I64, &[1, 2], [1, 0]), floats(&[1, 2], [8, 9])])
        .gives(&[floats(&[2, 3], [-5, 9, -2, 8, 1, -3])]);
    case(
        "ScatterElements",
        18,
        &[("axis", Int(1)), ("reduction", Text("add"))],
        &[jumble(&[2, 3]), tensor(DType::I64, &[2, 2], [1, -2, 0, 2]), jumble(&[2, 2])],
    )
    .gives(&[floats(&[2, 3], [-5, -1, -2, 3, 1, 2])]);
    case(
        "ScatterND",
        18,
        &[("reduction", Text("max"))],
        &[jumble(&[3, 2]), tensor(DType::I64, &[2, 1], [2, 2]), jumble(&[2, 2])],
    )
    .gives(&[floats(&[3, 2], [-5, 2, -2, 5, 1, 5])]);
    case(
        "TensorScatter",
        24,
        &[("mode", Text("circular"))],
        &[jumble(&[2, 3, 1]), floats(&[2, 2, 1], [8, 9, 6, 7]), ints(&[2, 0])],
    )
    .gives(&[floats(&[2, 3, 1], [9, 2, 8, 6, 7, -3])]);
    case("ReverseSequence", 13, &[], &[jumble(&[3, 2]), ints(&[3, 2])])
        .gives(&[floats(&[3, 2], [1, 5, -2, 2, -5, -3])]);
}

#[test]
fn padding() {
    case("Pad", 2, &[("pads", Ints(&[1, 0, 0, -1])), ("value", Float(9.0))], &[jumble(&[2, 2])])
        .gives(&[floats(&[3, 1], [9, -5, -2])]);
    case("Pad", 19, &[("mode", Text("reflect"))], &[jumble(&[4]), ints(&[-1, 2])])
        .gives(&[floats(&[5], [2, -2, 5, -2, 2])]);
    case("Pad", 19, &[("mode", Text("reflect"))], &[jumble(&[3]), ints(&[5, 4])])
        .gives(&[floats(&[12], [2, -5, 2, -2, 2, -5, 2, -2, 2, -5, 2, -2])]);
    case("Pad", 19, &[("mode", Text("edge"))], &[jumble(&[2, 2]), ints(&[1, 0, 0, 2])])
        .gives(&[floats(&[3, 4], [-5, 2, 2, 2, -5, 2, 2, 2, -2, 5, 5, 5])]);
    case("Pad", 19, &[("mode", Text("wrap"))], &[jumble(&[3]), ints(&[4, 1])])
        .gives(&[floats(&[8], [-2, -5, 2, -2, -5, 2, -2, -5])]);
    case("Pad", 19, &[], &[jumble(&[0]), ints(&[1, 1]), floats(&[], [7])]).gives(&[floats(&[2], [7, 7])]);
    case("CenterCropPad", 18, &[], &[jumble(&[4, 2]), ints(&[1, 5])])
        .gives(&[floats(&[1, 5], [0, -2, 5, 0, 0])]);
}

#[test]
fn blocks() {
    case("Tile", 13, &[], &[jumble(&[2, 2]), ints(&[2, 2])])
        .gives(&[floats(&[4, 4], [-5, 2, -5, 2, -2, 5, -2, 5, -5, 2, -5, 2, -2, 5, -2, 5])]);
    case("Tile", 13, &[], &[jumble(&[2, 2]), ints(&[0, 2])]).gives(&[floats(&[0, 4], [0; 0])]);
    case("DepthToSpace", 13, &[("blocksize", Int(2))], &[jumble(&[1, 8, 1, 1])])
        .gives(&[floats(&[1, 2, 2, 2], [-5, -2, 1, 4, 2, 5, -3, 0])]);
    case("DepthToSpace", 13, &[("blocksize", Int(2)), ("mode", Text("CRD"))], &[jumble(&[1, 8, 1, 1])])
        .gives(&[floats(&[1, 2, 2, 2], [-5, 2, -2, 5, 1, -3, 4, 0])]);
    case("SpaceToDepth", 13, &[("blocksize", Int(2))], &[jumble(&[1, 2, 2, 4])])
        .gives(&[floats(&[1, 8, 1, 2], [-5, -2, -4, -1, 2, 5, 3, -5, 1, 4, 2, 5, -3, 0, -2, 1])]);
    case(
        "Col2Im",
        18,
        &[("dilations", Ints(&[1, 2])), ("pads", Ints(&[1, 0, 0, 0])), ("strides", Ints(&[2, 1]))],
        &[jumble(&[1, 4, 4]), ints(&[3, 4]), ints(&[2, 2])],
    )
    .gives(&[floats(&[1, 1, 3, 4], [-4, 3, 2, -2, -2, 5, 4, 0, -1, -5, 5, 1])]);
}

#[test]
fn selections() {
    case("NonZero", 13, &[], &[floats(&[2, 2], [0, 2, 3, 0])]).gives(&[tensor(
        DType::I64,
        &[2, 2],
        [0, 1, 1, 0],
    )]);
    case("NonZero", 13, &[], &[floats(&[2], [0, 0])]).gives(&[tensor(DType::I64, &[1, 0], [0; 0])]);
    case("Compress", 11, &[("axis", Int(1))], &[jumble(&[2, 3]), tensor(DType::Bool, &[2], [0, 1])])
        .gives(&[floats(&[2, 1], [2, 1])]);
    case("Unique", 11, &[("axis", Int(0))], &[floats(&[3, 2], [2, 1, 0, 3, 2, 1])]).gives(&[
        floats(&[2, 2], [0, 3, 2, 1]),
        ints(&[1, 0]),
        ints(&[1, 0, 1]),
        ints(&[1, 2]),
    ]);
    case("Unique", 11, &[("sorted", Int(0))], &[floats(&[4], [2, 1, 2, 0])]).gives(&[
        floats(&[3], [2, 1, 0]),
        ints(&[0, 1, 3]),
        ints(&[0, 1, 0, 2]),
        ints(&[2, 1, 1]),
    ]);
    case(
        "OneHot",
        11,
        &[("axis", Int(0))],
        &[ints(&[-1, 3, 0]), tensor(DType::I64, &[], [3]), floats(&[2], [2, 5])],
    )
    .gives(&[floats(&[3, 3], [2, 2, 5, 2, 2, 2, 5, 2, 2])]);
    case("Trilu", 14, &[("upper", Int(0))], &[jumble(&[3, 3]), tensor(DType::I64, &[], [-1])])
        .gives(&[floats(&[3, 3], [0, 0, 0, 5, 0, 0, 4, 0, 0])]);
    case("Trilu", 14, &[], &[jumble(&[2, 2]), tensor(DType::I64, &[], [-100])])
        .gives(&[floats(&[2, 2], [-5, 2, -2, 5])]);
}

#[test]
fn top_k_puts_the_earlier_of_equals_first() {
    case("TopK", 11, &[("largest", Int(1)), ("axis", Int(0))], &[jumble(&[13]), ints(&[3])])
        .gives(&[floats(&[3], [5, 4, 3]), ints(&[3, 6, 9])]);
    case("TopK", 11, &[("largest", Int(0)), ("axis", Int(0))], &[jumble(&[13, 2]), ints(&[2])])
        .gives(&[floats(&[2, 2], [-5, -5, -5, -4]), tensor(DType::I64, &[2, 2], [0, 5, 11, 9])]);
    case("TopK", 11, &[("largest", Int(1)), ("axis", Int(0))], &[jumble(&[13]), ints(&[1])])
        .gives(&[floats(&[1], [5]), ints(&[3])]);
    case("TopK", 11, &[("largest", Int(1)), ("axis", Int(0))], &[jumble(&[300]), ints(&[3])])
        .gives(&[floats(&[3], [5, 5, 5]), ints(&[3, 14, 25])]);
    case("TopK", 11, &[("largest", Int(0)), ("axis", Int(0))], &[jumble(&[300]), ints(&[2])])
        .gives(&[floats(&[2], [-5, -5]), ints(&[0, 11])]);
    case("TopK", 11, &[("largest", Int(1)), ("axis", Int(0))], &[jumble(&[3]), ints(&[0])])
        .gives(&[floats(&[0], [0; 0]), tensor(DType::I64, &[0], [0; 0])]);
}

#[test]
fn mistakes_are_errors() {
    case("Gather", 13, &[], &[jumble(&[3]), tensor(DType::I64, &[], [3])])
        .fails(ErrorKind::Input, "out of range");
    case("GatherElements", 13, &[], &[jumble(&[2, 2]), ints(&[0])]).fails(ErrorKind::Model, "do not fit");
    case("GatherND", 13, &[], &[jumble(&[2]), tensor(DType::I64, &[1, 2], [0, 0])])
        .fails(ErrorKind::Model, "do not fit");
    case("ScatterND", 13, &[], &[jumble(&[2, 2]), tensor(DType::I64, &[1, 1], [0]), jumble(&[3])])
        .fails(ErrorKind::Model, "updates has shape 3, not 1 x 2");
    case("Pad", 19, &[], &[jumble(&[2]), ints(&[1, 1, 1])]).fails(ErrorKind::Model, "3 pads for 1 axes");
    case("Pad", 19, &[("mode", Text("edge"))], &[jumble(&[0]), ints(&[1, 1])])
        .fails(ErrorKind::Model, "no elements to pad with");
    case("DepthToSpace", 13, &[("blocksize", Int(2))], &[jumble(&[1, 3, 1, 1])])
        .fails(ErrorKind::Model, "do not fill blocks");
    case("Split", 18, &[("num_outputs", Int(3))], &[jumble(&[6])]).fails(ErrorKind::Model, "for 3 part(s)");
    case("Split", 18, &[], &[jumble(&[6]), ints(&[2, 4])]).fails(ErrorKind::Model, "for 2 part(s)");
    case("EyeLike", 22, &[("dtype", Int(8))], &[jumble(&[2, 2])])
        .fails(ErrorKind::Model, "cannot give strings");
    case("TopK", 11, &[], &[jumble(&[3]), ints(&[4])]).fails(ErrorKind::Model, "cannot take 4");
}

#[test]
fn a_negative_length_is_refused() {
    let sketch = Sketch::single("ReverseSequence", 10, &[], &[floats(&[2, 1], [1, 2]), ints(&[-1])]);
    sketch.expect_error(ErrorKind::Input, "out of range");
}
