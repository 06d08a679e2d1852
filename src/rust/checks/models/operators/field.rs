//! Faults that users of other runtimes have met. Answers are worked from the specification.

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::onnx::proto::tensor_shape_proto::{Dimension, dimension};
use vulkonnx_engine::onnx::proto::{TensorShapeProto, TypeProto, type_proto};
use vulkonnx_engine::session::Device;

use crate::sketch::*;

fn assert_stays_on_the_gpu(sketch: &Sketch, options: vulkonnx_engine::session::Options) {
    let steps = sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
    assert!(steps.iter().all(|step| step.on_gpu));
}

#[test]
fn a_binary_forest_sends_a_missing_value_its_own_way() {
    let tree = [
        ("nodes_treeids", Attr::Ints(&[0, 0, 0])),
        ("nodes_nodeids", Attr::Ints(&[0, 1, 2])),
        ("nodes_featureids", Attr::Ints(&[0, 0, 0])),
        ("nodes_values", Attr::Floats(&[2.0, 0.0, 0.0])),
        ("nodes_modes", Attr::Texts(&["BRANCH_LEQ", "LEAF", "LEAF"])),
        ("nodes_truenodeids", Attr::Ints(&[1, 0, 0])),
        ("nodes_falsenodeids", Attr::Ints(&[2, 0, 0])),
        ("nodes_missing_value_tracks_true", Attr::Ints(&[1, 0, 0])),
        ("class_treeids", Attr::Ints(&[0, 0])),
        ("class_nodeids", Attr::Ints(&[1, 2])),
        ("class_ids", Attr::Ints(&[0, 0])),
        ("class_weights", Attr::Floats(&[0.25, 0.75])),
        ("classlabels_strings", Attr::Texts(&["low", "high"])),
    ];
    let forest = Sketch::new(13).input("x", floats(&[3, 1], [2.0, 3.0, f32::NAN]));
    let forest = forest.node("ai.onnx.ml:TreeEnsembleClassifier", &["x"], &["label", "p"], &tree);
    let labels = Tensor::from_strings(&[3], ["low", "high", "low"].map(String::from).into());
    forest
        .output("label")
        .output("p")
        .expect(&[labels, floats(&[3, 2], [0.75, 0.25, 0.25, 0.75, 0.75, 0.25])]);
}

#[test]
fn same_padding_counts_the_dilation() {
    let attributes = [("auto_pad", Attr::Text("SAME_UPPER")), ("dilations", Attr::Ints(&[3]))];
    let inputs = [floats(&[1, 1, 5], 1..=5), floats(&[1, 1, 2], [1, 10])];
    Sketch::single("Conv", 13, &attributes, &inputs).expect(&[floats(&[1, 1, 5], [30, 41, 52, 3, 4])]);
}

#[test]
fn a_declared_output_shape_is_not_believed_and_a_past_may_be_empty() {
    let parts = [floats(&[0, 2], [0; 0]), floats(&[1, 2], [1, 2])];
    let mut sketch = Sketch::single("Concat", 13, &[("axis", Attr::Int(0))], &parts);
    let dim = vec![Dimension { value: Some(dimension::Value::DimValue(7)), ..Default::default() }];
    let declared = type_proto::Tensor { elem_type: Some(1), shape: Some(TensorShapeProto { dim }) };
    sketch.graph().output[0].r#type =
        Some(TypeProto { value: Some(type_proto::Value::TensorType(declared)), ..Default::default() });
    sketch.expect(&parts[1..]);
}

#[test]
fn int64_stays_exact_even_on_a_device_without_it() {
    let sketch = Sketch::single("Add", 13, &[], &[ints(&[(1 << 24) + 1, (1 << 53) + 1]), ints(&[1 << 32])]);
    let expected = [ints(&[(1 << 32) + (1 << 24) + 1, (1 << 53) + (1 << 32) + 1])];
    sketch.expect(&expected);
    sketch.expect_with(on_vulkan(GpuOptions { hide_features: true, ..GpuOptions::default() }), &expected);
}

#[test]
fn ceil_mode_adds_no_window_that_is_all_padding() {
    let window = [
        ("kernel_shape", Attr::Ints(&[2])),
        ("strides", Attr::Ints(&[2])),
        ("pads", Attr::Ints(&[1, 1])),
        ("ceil_mode", Attr::Int(1)),
    ];
    let x = [floats(&[1, 1, 3], [-6, -2, -4])];
    Sketch::single("MaxPool", 22, &window, &x).expect(&[floats(&[1, 1, 2], [-6, -2])]);
    Sketch::single("AveragePool", 22, &window, &x).expect(&[floats(&[1, 1, 2], [-6, -3])]);
}

#[test]
fn a_detector_may_find_nothing() {
    (Sketch::new(13)
        .input("boxes", floats(&[1, 1, 4], [0, 0, 1, 1]))
        .input("scores", floats(&[1, 1, 1], [0.3])))
    .weight("most", ints(&[5]))
    .weight("half", floats(&[1], [0.5]))
    .weight("last", tensor(DType::I64, &[], [2]))
    .node("NonMaxSuppression", &["boxes", "scores", "most", "half", "half"], &["hits"], &[])
    .node("Gather", &["hits", "last"], &["rows"], &[("axis", Attr::Int(1))])
    .node("Gather", &["boxes", "rows"], &["found"], &[("axis", Attr::Int(1))])
    .output("found")
    .expect(&[floats(&[1, 0, 4], [0; 0])]);
}

#[test]
fn loops_past_65535_steps_run_to_their_end() {
    let long = || {
        Sketch::new(13).input("x", floats(&[1], [0.5])).weight("len", ints(&[1_000_003])).node(
            "Expand",
            &["x", "len"],
            &["long"],
            &[],
        )
    };
    long().node("ReduceSum", &["long"], &["y"], &[]).output("y").expect(&[floats(&[1], [500_001.5])]);
    long().node("MatMul", &["long", "long"], &["y"], &[]).output("y").expect(&[floats(&[], [250_000.75])]);
}

#[test]
fn relu_keeps_nan_alone_and_in_an_epilogue() {
    let x = floats(&[3, 1], [f32::NAN, -1.0, 2.0]);
    let expected = [floats(&[3, 1], [f32::NAN, 0.0, 2.0])];
    Sketch::single("Relu", 14, &[], std::slice::from_ref(&x)).expect(&expected);
    let product = Sketch::new(14).input("x", x).weight("w", floats(&[1, 1], [1])).node(
        "MatMul",
        &["x", "w"],
        &["p"],
        &[],
    );
    product.node("Relu", &["p"], &["y"], &[]).output("y").expect(&expected);
}

#[test]
fn nearest_resizing_rounds_as_it_is_told() {
    (Sketch::new(13).input("x", floats(&[3], [7, 8, 9])).weight("scales", floats(&[1], [2])))
        .node("Resize", &["x", "", "scales"], &["y"], &[("nearest_mode", Attr::Text("floor"))])
        .output("y")
        .expect(&[floats(&[6], [7, 7, 7, 8, 8, 9])]);
}

#[test]
fn slices_reach_to_either_end_of_int64() {
    let slice = |start, end, step| {
        Sketch::single(
            "Slice",
            13,
            &[],
            &[floats(&[4], 1..=4), ints(&[start]), ints(&[end]), ints(&[0]), ints(&[step])],
        )
    };
    slice(2, i64::MAX, 1).expect(&[floats(&[2], [3, 4])]);
    slice(i64::MAX, i64::MIN, -2).expect(&[floats(&[2], [4, 2])]);
    slice(-1, i64::MIN, i64::MIN).expect(&[floats(&[1], [4])]);
}

#[test]
fn softmax_flattens_before_opset_13() {
    let x = [floats(&[1, 2, 5], [0; 10])];
    Sketch::single("Softmax", 11, &[], &x).expect(&[floats(&[1, 2, 5], [0.1; 10])]);
    Sketch::single("Softmax", 13, &[], &x).expect(&[floats(&[1, 2, 5], [0.2; 10])]);
}

#[test]
fn tanh_gelu_and_pow_hold_far_from_zero() {
    let x = floats(&[2], [-200, 50]);
    Sketch::single("Tanh", 20, &[], std::slice::from_ref(&x)).expect(&[floats(&[2], [-1, 1])]);
    Sketch::single("Gelu", 20, &[("approximate", Attr::Text("tanh"))], std::slice::from_ref(&x))
        .expect(&[floats(&[2], [0, 50])]);
    Sketch::single("Pow", 20, &[], &[x, floats(&[1], [3])]).expect(&[floats(&[2], [-8_000_000, 125_000])]);
}

#[test]
fn a_tensor_past_128_mib_stays_on_the_gpu() {
    let sketch = (Sketch::new(13)
        .input("x", floats(&[1, 2, 1, 1], [1, 2]))
        .weight("shape", ints(&[1, 2, 3000, 3000])))
    .node("Expand", &["x", "shape"], &["a"], &[])
    .node("Neg", &["a"], &["b"], &[])
    .node("Concat", &["a", "b"], &["both"], &[("axis", Attr::Int(1))])
    .node("GlobalAveragePool", &["both"], &["y"], &[])
    .output("y");
    for device in [Device::Cpu, Device::Vulkan(None)] {
        sketch.expect_with(on(device), &[floats(&[1, 4, 1, 1], [1, 2, -1, -2])]);
    }
    assert_stays_on_the_gpu(&sketch, on(Device::Vulkan(None)));
}

#[test]
fn an_embedding_past_the_binding_range_stays_on_the_gpu() {
    let table =
        Sketch::new(13).weight("table", floats(&[500, 4], 0..2000)).input("ids", ints(&[499, 0, 250]));
    let sketch = table.node("Gather", &["table", "ids"], &["y"], &[]).output("y");
    let tiny = on_vulkan(GpuOptions { max_binding_bytes: Some(1024), ..GpuOptions::default() });
    sketch
        .expect_with(tiny.clone(), &[floats(&[3, 4], [1996..2000, 0..4, 1000..1004].into_iter().flatten())]);
    assert_stays_on_the_gpu(&sketch, tiny);
}

#[test]
fn a_weight_that_is_listed_as_an_input_may_be_left_out_or_replaced() {
    let mut sketch =
        (Sketch::new(8).input("x", floats(&[2], [1, 2])).weight("w", floats(&[2], [10, 20])).parameter("w"))
            .node("Add", &["x", "w"], &["y"], &[])
            .output("y");
    sketch.expect(&[floats(&[2], [11, 22])]);
    sketch.inputs.push(("w".into(), floats(&[2], [5, 5]).into()));
    sketch.expect(&[floats(&[2], [6, 7])]);
}
