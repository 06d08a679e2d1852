//! onnxruntime's further operators, and those that ONNX retired. The recorded answers are onnxruntime 1.32's, or
//! PyTorch's for the operators that onnxruntime runs only on a GPU.

use vulkonnx_engine::session::Device;

use crate::recorded::*;
use crate::sketch::Attr::{Float, Floats, Int, Ints, Text, Texts};
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn retired_operators_still_run() {
    let inputs = [wave(&[1, 2, 1, 2], 1)];
    check(
        "ImageScaler",
        &[("scale", Float(0.25)), ("bias", Floats(&[1.0, -2.0]))],
        &inputs,
        &[real(&[1, 2, 1, 2], &[0.9375, 1.1875, -2.125, -2.3125])],
    );
    let inputs = [wave(&[2], 1)];
    check("Affine", &[("alpha", Float(2.0)), ("beta", Float(1.0))], &inputs, &[real(&[2], &[0.5, 2.5])]);
    let inputs = [wave(&[2], 1)];
    check("Scale", &[("scale", Float(3.0))], &inputs, &[real(&[2], &[-0.75, 2.25])]);
    let inputs = [wave(&[2], 1)];
    check(
        "ScaledTanh",
        &[("alpha", Float(2.0)), ("beta", Float(0.5))],
        &inputs,
        &[real(&[2], &[-0.2487, 0.7167])],
    );
    let inputs = [wave(&[2], 1)];
    check(
        "ParametricSoftplus",
        &[("alpha", Float(2.0)), ("beta", Float(0.5))],
        &inputs,
        &[real(&[2], &[1.2652, 1.7962])],
    );
    let inputs = [wave(&[1, 1, 3, 4], 1)];
    check("Crop", &[("border", Ints(&[1, 0, 1, 2]))], &inputs, &[real(&[1, 1, 1, 2], &[0.75, -0.5])]);
    let inputs = [wave(&[1, 1, 3, 4], 1)];
    check(
        "Crop",
        &[("border", Ints(&[2, 1, 0, 0])), ("scale", Ints(&[2, 1]))],
        &inputs,
        &[real(&[1, 1, 2, 1], &[-0.25, -0.25])],
    );
    let inputs = [wave(&[2, 3], 1), whole(I64, &[1], &[1]), whole(I64, &[1], &[9]), whole(I64, &[1], &[1])];
    check("DynamicSlice", &[], &inputs, &[real(&[2, 2], &[0.75, -0.5, 1.25, -1.])]);
}

#[test]
fn standard_operators_have_twins() {
    let inputs = [wave(&[2], 1), whole(I32, &[], &[-1])];
    check("com.microsoft:ExpandDims", &[], &inputs, &[real(&[2, 1], &[-0.25, 0.75])]);
    let inputs = [wave(&[2, 2], 1), whole(I32, &[1, 2], &[1, 0])];
    check("com.microsoft:GatherND", &[], &inputs, &[real(&[1], &[-0.5])]);
    let inputs = [wave(&[2], 1), whole(I64, &[1, 2], &[1, 0]), real(&[1], &[3.])];
    check("com.microsoft:Pad", &[], &inputs, &[real(&[3], &[3., -0.25, 0.75])]);
    let inputs = [whole(I32, &[], &[2]), whole(I32, &[], &[5])];
    check("com.microsoft:Range", &[], &inputs, &[whole(I32, &[3], &[2, 3, 4])]);
    let inputs = [wave(&[2, 2], 1)];
    check("com.microsoft:Trilu", &[("upper", Int(0))], &inputs, &[real(&[2, 2], &[-0.25, 0., -0.5, -1.25])]);
    let inputs = [real(&[5], &[2., 1., 1., 3., 2.])];
    check(
        "com.microsoft:Unique",
        &[],
        &inputs,
        &[real(&[3], &[2., 1., 3.]), whole(I64, &[5], &[0, 1, 1, 2, 0]), whole(I64, &[3], &[2, 2, 1])],
    );
    let inputs = [wave(&[2, 1], 1), wave(&[2, 2], 2)];
    check(
        "com.microsoft:TransposeMatMul",
        &[("transA", Int(1)), ("alpha", Float(2.0))],
        &inputs,
        &[real(&[1, 2], &[0.375, 0.125])],
    );
    let inputs = [wave(&[2], 1)];
    check("com.microsoft:SampleOp", &[], &inputs, &[real(&[2], &[-0.25, 0.75])]);
    let inputs = [whole(I16, &[1, 2], &[300, -2000]), whole(I16, &[2, 1], &[400, 30000])];
    check("com.microsoft:MatMulInteger16", &[], &inputs, &[whole(I32, &[1, 1], &[-59880000])]);
    let inputs = [wave(&[5, 1], 1)];
    check(
        "com.microsoft:UnfoldTensor",
        &[("dim", Int(0)), ("size", Int(2)), ("step", Int(2))],
        &inputs,
        &[real(&[2, 1, 2], &[-0.25, 0.75, -0.5, -1.25])],
    );
}

#[test]
fn images_are_sampled_and_convolved() {
    let inputs = [wave(&[1, 1, 2, 3], 1), wave(&[1, 1, 3, 2], 2)];
    check(
        "com.microsoft:GridSample",
        &[("mode", Text("bicubic")), ("padding_mode", Text("border"))],
        &inputs,
        &[real(&[1, 1, 1, 3], &[-0.5361, -0.2316, -0.292])],
    );
    let inputs = [
        wave(&[2, 1, 3, 3], 1),
        real(&[1, 4], &[0., 0.25, 1., 1.5]),
        whole(I32, &[1], &[1]),
        whole(I32, &[2], &[2, 3]),
    ];
    check(
        "com.microsoft:CropAndResize",
        &[("mode", Text("bilinear")), ("extrapolation_value", Float(9.0))],
        &inputs,
        &[real(&[1, 1, 2, 3], &[-0.375, 0.125, 9., -0.625, 0.0625, 9.])],
    );
    check(
        "com.microsoft:CropAndResize",
        &[("mode", Text("nearest")), ("extrapolation_value", Float(9.0))],
        &inputs,
        &[real(&[1, 1, 2, 3], &[-0.25, 0.25, 9., -0.5, 0.25, 9.])],
    );
    let inputs = [wave(&[1, 1, 3], 1), wave(&[1, 1, 3], 2), whole(I64, &[2], &[1, 2]), wave(&[1], 3)];
    check(
        "com.microsoft:ConvTransposeWithDynamicPads",
        &[("strides", Ints(&[2]))],
        &inputs,
        &[real(&[1, 1, 4], &[-0.75, -0.5625, -1.75, -1.])],
    );
    let inputs = [bytes(&[1, 2, 3, 2], 1)];
    check(
        "com.microsoft:NhwcMaxPool",
        &[("kernel_shape", Ints(&[2, 2]))],
        &inputs,
        &[whole(U8, &[1, 1, 2, 2], &[115, 207, 230, 138])],
    );
    let inputs = [
        bytes(&[1, 2, 3, 2], 1),
        real(&[], &[0.5]),
        whole(U8, &[], &[100]),
        bytes(&[2, 2, 2, 2], 2),
        real(&[], &[0.25]),
        whole(U8, &[], &[120]),
        real(&[], &[31.]),
        whole(U8, &[], &[128]),
    ];
    check(
        "com.microsoft:QLinearConv",
        &[("channels_last", Int(1))],
        &inputs,
        &[whole(U8, &[1, 1, 2, 2], &[157, 78, 75, 133])],
    );
    let inputs = [wave(&[1, 2, 3, 2], 1), wave(&[2, 2, 2, 2], 2), wave(&[2], 3)];
    check("com.microsoft:NhwcConv", &[], &inputs, &[real(&[1, 1, 2, 2], &[-1.375, -0.8125, 0.375, -1.9375])]);
}

#[test]
fn groups_are_normalised() {
    let inputs = [wave(&[1, 1, 2, 4], 1), wave(&[4], 2), wave(&[4], 3)];
    check(
        "com.microsoft:GroupNorm",
        &[("groups", Int(2)), ("activation", Int(1))],
        &inputs,
        &[real(&[1, 1, 2, 4], &[-0.2775, -0.2219, -0.2768, 0.7859, -0.0416, 1.0829, -0.2784, 0.2149])],
    );
    let inputs = [wave(&[1, 4, 1, 2], 1), wave(&[4], 2), wave(&[4], 3)];
    check(
        "com.microsoft:GroupNorm",
        &[("groups", Int(2)), ("activation", Int(0)), ("channels_last", Int(0))],
        &inputs,
        &[real(&[1, 4, 1, 2], &[-0.9345, 0.114, 0.2621, 1.3105, -0.7057, -1.9304, 0.8861, 0.5459])],
    );
    let inputs = [wave(&[1, 1, 2, 4], 1), wave(&[4], 2), wave(&[4], 3), wave(&[1, 4], 4), wave(&[4], 5)];
    check(
        "com.microsoft:SkipGroupNorm",
        &[("groups", Int(2)), ("activation", Int(0))],
        &inputs,
        &[
            real(&[1, 1, 2, 4], &[-1.044, -0.1759, -1.0038, 1.1808, 0.0112, 1.4655, -0.8807, 0.6269]),
            real(&[1, 1, 2, 4], &[0.75, 1., 0., -2.25, 2.25, -0.75, 0.25, 0.]),
        ],
    );
    let inputs = [wave(&[1, 4], 1), wave(&[2], 2), wave(&[1, 4], 3)];
    check("com.microsoft:GatedRMSNorm", &[], &inputs, &[real(&[1, 4], &[0.0902, 0., 0.1097, 0.6689])]);
}

#[test]
fn sums_are_gated() {
    let inputs = [wave(&[2, 2], 1), wave(&[2, 2], 2), wave(&[2, 1], 3)];
    check("com.microsoft:GatedAdd", &[], &inputs, &[real(&[2, 2], &[-1., 1.75, -0.5, -1.25])]);
    let inputs = [wave(&[2], 1), real(&[], &[2.])];
    check("com.microsoft:ScaledSiLU", &[], &inputs, &[real(&[2], &[-0.1888, 1.2264])]);
    let inputs = [wave(&[1, 1, 2], 1), wave(&[2], 2), wave(&[1, 1, 2], 3)];
    check("com.microsoft:BiasAdd", &[], &inputs, &[real(&[1, 1, 2], &[-0.5, -0.25])]);
    let inputs = [wave(&[1, 1, 4], 1), wave(&[4], 2)];
    check("com.microsoft:BiasSplitGelu", &[], &inputs, &[real(&[1, 1, 2], &[0., 0.0251])]);
}

#[test]
fn matrices_are_inverted_and_compared() {
    let inputs =
        [real(&[2, 3, 3], &[0., 2., 1., 1., 0., 0., 4., 1., 3., 1., 2., 3., 0., 1., 4., 5., 6., 0.])];
    check(
        "com.microsoft:Inverse",
        &[],
        &inputs,
        &[real(
            &[2, 3, 3],
            &[0., 1., 0., 0.6, 0.8, -0.2, -0.2, -1.6, 0.4, -24., 18., 5., 20., -15., -4., -5., 4., 1.],
        )],
    );
    let inputs = [wave(&[2, 3], 1), wave(&[2, 3], 2)];
    check(
        "com.microsoft:CDist",
        &[("metric", Text("euclidean"))],
        &inputs,
        &[real(&[2, 2], &[2.25, 1.3463, 3.3634, 2.25])],
    );
    let inputs = [wave(&[1, 3], 1), wave(&[2, 3], 2)];
    check(
        "com.microsoft:CDist",
        &[("metric", Text("sqeuclidean"))],
        &inputs,
        &[real(&[1, 2], &[5.0625, 1.8125])],
    );
}

#[test]
fn weights_are_dequantised() {
    let inputs = [wave(&[1, 11], 1), bytes(&[17], 2), wave(&[3], 3)];
    check(
        "com.microsoft:MatMulBnb4",
        &[("K", Int(11)), ("N", Int(3)), ("block_size", Int(16)), ("quant_type", Int(0))],
        &inputs,
        &[real(&[1, 3], &[1.6745, 2.0417, -0.2083])],
    );
    let inputs = [wave(&[1, 11], 1), bytes(&[17], 2), wave(&[3], 3)];
    check(
        "com.microsoft:MatMulBnb4",
        &[("K", Int(11)), ("N", Int(3)), ("block_size", Int(16)), ("quant_type", Int(1))],
        &inputs,
        &[real(&[1, 3], &[-1.9064, -1.8724, 0.0769])],
    );
    let inputs = [whole(U8, &[2, 4], &[0, 60, 0, 192, 0, 56, 0, 66]), whole(I64, &[3], &[1, -1, 2])];
    check(
        "com.microsoft:GatherPacked",
        &[("packed_type", Int(1)), ("K", Int(2)), ("output_dtype", Int(1))],
        &inputs,
        &[real(&[3, 2], &[0.5, 3., 1., -2., 1., -2.])],
    );
    let inputs = [
        real(&[1, 1, 2], &[-1., 0.992_187_5]),
        bytes(&[2, 2, 8], 1),
        bytes(&[2, 2, 8], 2),
        wave(&[2, 16], 3),
        None,
        real(&[2, 1, 2], &[-1., 0.992_187_5, -1., 0.992_187_5]),
        None,
        None,
        real(&[2], &[0.01, 0.02]),
        whole(U8, &[2], &[100, 120]),
        real(&[2], &[0.004, 0.003]),
        whole(U8, &[2], &[90, 128]),
    ];
    check(
        "com.microsoft:DynamicQuantizeLSTM",
        &[("hidden_size", Int(2)), ("direction", Text("bidirectional"))],
        &inputs,
        &[
            real(&[1, 2, 1, 2], &[-0.0091, 0.0312, 0.346, 0.0307]),
            real(&[2, 1, 2], &[-0.0091, 0.0312, 0.346, 0.0307]),
            real(&[2, 1, 2], &[-0.0718, 0.0347, 0.4229, 0.1442]),
        ],
    );
}

#[test]
fn texts_are_cut_into_tokens() {
    let inputs = [texts(&[3], &["ab abc a", "", "é b"])];
    check(
        "com.microsoft:Tokenizer",
        &[
            ("mark", Int(0)),
            ("mincharnum", Int(1)),
            ("pad_value", Text("#")),
            ("tokenexp", Text("a|ab|abc|é")),
        ],
        &inputs,
        &[texts(&[3, 3], &["ab", "abc", "a", "#", "#", "#", "é", "#", "#"])],
    );
    let inputs = [texts(&[1, 1], &["a bb;ccc  d"])];
    check(
        "com.microsoft:Tokenizer",
        &[
            ("mark", Int(1)),
            ("mincharnum", Int(2)),
            ("pad_value", Text("#")),
            ("separators", Texts(&[" ", ";"])),
        ],
        &inputs,
        &[texts(&[1, 1, 4], &["\u{2}", "bb", "ccc", "\u{3}"])],
    );
    let inputs = [texts(&[2], &["né", "x"])];
    check(
        "com.microsoft:Tokenizer",
        &[("mark", Int(0)), ("mincharnum", Int(1)), ("pad_value", Text("#")), ("separators", Texts(&[""]))],
        &inputs,
        &[texts(&[2, 2], &["n", "é", "x", "#"])],
    );
    let inputs = [texts(&[1], &[".."])];
    check(
        "com.microsoft:Tokenizer",
        &[("mark", Int(0)), ("mincharnum", Int(1)), ("pad_value", Text("#")), ("tokenexp", Text("\\w+"))],
        &inputs,
        &[texts(&[1, 0], &[])],
    );
    let inputs = [texts(&[1], &[".."])];
    check(
        "com.microsoft:Tokenizer",
        &[("mark", Int(1)), ("mincharnum", Int(1)), ("pad_value", Text("#")), ("tokenexp", Text("\\w+"))],
        &inputs,
        &[texts(&[1, 0], &[])],
    );
}

#[test]
fn keys_are_hashed() {
    let inputs = [texts(&[3], &["", "a", "naïve text"])];
    check(
        "com.microsoft:MurmurHash3",
        &[("seed", Int(42))],
        &inputs,
        &[whole(U32, &[3], &[142593372, 3001393763, 806671206])],
    );
    let inputs = [whole(I32, &[2], &[3, -1])];
    check(
        "com.microsoft:MurmurHash3",
        &[("positive", Int(0))],
        &inputs,
        &[whole(I32, &[2], &[847579505, 1982413648])],
    );
    let inputs = [whole(I64, &[1], &[3])];
    check("com.microsoft:MurmurHash3", &[], &inputs, &[whole(U32, &[1], &[2738575283])]);
    let inputs = [real(&[1], &[1.5])];
    check("com.microsoft:MurmurHash3", &[], &inputs, &[whole(U32, &[1], &[376679366])]);
}

fn texts(shape: &[usize], texts: &[&str]) -> Option<Tensor> {
    Some(Tensor::from_strings(shape, texts.iter().map(|&text| text.into()).collect()))
}

#[test]
fn a_domain_need_not_be_imported_nor_an_attribute_typed() {
    let mut sketch =
        Sketch::single("com.microsoft:QuickGelu", 17, &[("alpha", Float(0.0))], &[floats(&[1], [3])]);
    sketch.proto.opset_import.truncate(1);
    sketch.graph().node[0].attribute[0].r#type = None;
    sketch.expect(&[floats(&[1], [1.5])]);
}

#[test]
fn many_distances_are_summed_a_block_at_a_time() {
    let x = floats(&[1100, 5], (0..5500).map(|at| at / 5 % 3));
    let points = floats(&[1400, 5], (0..7000).map(|at| at % 5));
    let expected = floats(&[1100, 1400], (0..1100 * 1400).map(|at| [30, 15, 10][at / 1400 % 3]));
    Sketch::single("com.microsoft:CDist", 17, &[], &[x, points]).expect_with(on(Device::Cpu), &[expected]);
}

#[test]
fn near_points_keep_their_distance() {
    let inputs = [real(&[1, 2], &[4096.0, 4096.0]), real(&[1, 2], &[4096.75, 4097.0])];
    check("com.microsoft:CDist", &[("metric", Text("euclidean"))], &inputs, &[real(&[1, 1], &[1.25])]);
    refuse("com.microsoft:CDist", &[("metric", Text("yule"))], &inputs, ErrorKind::Unsupported, "`yule`");
}

#[test]
fn words_are_embedded_and_aligned() {
    let inputs = [
        whole(I32, &[2, 4], &[1, 2, 1, 0, 2, 0, 0, 0]),
        wave(&[2, 1, 2, 2], 1),
        wave(&[2], 2),
        wave(&[3, 2], 3),
    ];
    check(
        "com.microsoft:WordConvEmbedding",
        &[],
        &inputs,
        &[real(&[2, 2], &[0.7866, -0.3027, 0.954, -0.8093])],
    );
    let inputs = [wave(&[3, 4], 1)];
    check(
        "com.microsoft:DynamicTimeWarping",
        &[],
        &inputs,
        &[whole(I32, &[2, 5], &[0, 1, 2, 2, 2, 0, 1, 1, 2, 3])],
    );
}
