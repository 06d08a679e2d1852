//! Quantised operators. The recorded answers are onnxruntime 1.32's, or NumPy's where it lacks the form.

use vulkonnx_engine::session::{Device, Request};

use crate::recorded::*;
use crate::sketch::Attr::{Float, Int, Ints};
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn quantizing_rounds_to_even_and_saturates() {
    let inputs = [real(&[5], &[1., 3., 5., -900., 900.]), real(&[], &[2.]), whole(U8, &[], &[3])];
    check("QuantizeLinear", &[], &inputs, &[whole(U8, &[5], &[3, 5, 5, 0, 255])]);
    let inputs = [wave(&[2, 3], 1), real(&[2], &[0.1, 0.001]), whole(I8, &[2], &[1, -2])];
    check(
        "QuantizeLinear",
        &[("axis", Int(0))],
        &inputs,
        &[whole(I8, &[2, 3], &[-1, 9, -4, -128, 127, -128])],
    );
    let inputs = [real(&[3], &[-1., 0.5, 24.5])];
    check(
        "DynamicQuantizeLinear",
        &[],
        &inputs,
        &[whole(U8, &[3], &[0, 15, 255]), real(&[], &[0.1]), whole(U8, &[], &[10])],
    );
    let inputs = [real(&[2], &[0., 0.])];
    check(
        "DynamicQuantizeLinear",
        &[],
        &inputs,
        &[whole(U8, &[2], &[0, 0]), real(&[], &[1.]), whole(U8, &[], &[0])],
    );
}

#[test]
fn blocks_may_be_whole_or_cut_short() {
    let inputs = [wave(&[2, 4], 1), real(&[2, 2], &[0.1, 0.2, 0.3, 0.4])];
    check(
        "QuantizeLinear",
        &[("block_size", Int(2)), ("output_dtype", Int(3))],
        &inputs,
        &[whole(I8, &[2, 4], &[-2, 8, -2, -6, 4, -3, -1, 2])],
    );
    let inputs = [bytes(&[3, 2], 1), wave(&[2, 2], 2), bytes(&[2, 2], 3)];
    check(
        "DequantizeLinear",
        &[("block_size", Int(2)), ("axis", Int(0))],
        &inputs,
        &[real(&[3, 2], &[51.75, -69., 34.5, 115., 115., 40.25])],
    );
    let inputs = [bytes(&[2, 3], 1), wave(&[2], 2)];
    refuse("DequantizeLinear", &[], &inputs, ErrorKind::Model, "has shape 2, not 3");
    let inputs = [wave(&[2], 1), real(&[], &[1.]), whole(U8, &[], &[0])];
    refuse("QuantizeLinear", &[("output_dtype", Int(3))], &inputs, ErrorKind::Model, "output_dtype");
}

#[test]
fn integer_products_are_exact() {
    let inputs = [bytes(&[2, 3], 1), bytes(&[3, 2], 2), bytes(&[2], 3), bytes(&[2], 4)];
    check("MatMulInteger", &[], &inputs, &[whole(I32, &[2, 2], &[10051, -35443, 1587, 16399])]);
    let inputs = [bytes(&[1, 2], 1), whole(I8, &[2, 1], &[-128, 127])];
    check("MatMulInteger", &[], &inputs, &[whole(I32, &[1, 1], &[11592])]);
    let inputs = [bytes(&[1, 2, 3], 1), bytes(&[1, 2, 2], 2), whole(U8, &[], &[9]), whole(U8, &[], &[100])];
    check(
        "ConvInteger",
        &[("pads", Ints(&[1, 1]))],
        &inputs,
        &[whole(I32, &[1, 1, 4], &[-6319, -8820, 23449, 5894])],
    );
    let inputs = [wave(&[1, 1], 1), wave(&[1, 1], 2)];
    refuse("MatMulInteger", &[], &inputs, ErrorKind::Model, "cannot take float32");
}

#[test]
fn products_are_scaled_by_column_or_filter() {
    let inputs = [
        bytes(&[2, 3], 1),
        real(&[], &[0.1]),
        whole(U8, &[], &[99]),
        bytes(&[3, 2], 2),
        real(&[2], &[0.01, 0.02]),
        whole(U8, &[2], &[90, 130]),
        real(&[], &[0.3]),
        whole(U8, &[], &[128]),
    ];
    check("QLinearMatMul", &[], &inputs, &[whole(U8, &[2, 2], &[148, 114, 133, 173])]);
    let inputs = [
        bytes(&[1, 1, 3], 1),
        real(&[], &[0.1]),
        whole(U8, &[], &[99]),
        bytes(&[2, 1, 2], 2),
        real(&[2], &[0.01, 0.02]),
        whole(U8, &[], &[128]),
        real(&[], &[0.3]),
        whole(U8, &[], &[128]),
        whole(I32, &[2], &[500, -900]),
    ];
    check(
        "QLinearConv",
        &[("pads", Ints(&[1, 0]))],
        &inputs,
        &[whole(U8, &[1, 2, 3], &[132, 99, 156, 124, 100, 148])],
    );
    let inputs = [
        bytes(&[2, 3], 1),
        real(&[], &[0.1]),
        whole(U8, &[], &[99]),
        bytes(&[2, 3], 2),
        real(&[2], &[0.01, 0.02]),
        whole(U8, &[2], &[90, 130]),
        whole(I32, &[2], &[500, -900]),
    ];
    check(
        "com.microsoft:QGemm",
        &[("transB", Int(1)), ("alpha", Float(0.5))],
        &inputs,
        &[real(&[2, 2], &[-3.9915, -5.369, -11.4895, -3.989])],
    );
    let inputs = [
        bytes(&[2, 3], 1),
        bytes(&[3, 2], 2),
        real(&[], &[0.1]),
        real(&[2], &[0.01, 0.02]),
        whole(U8, &[], &[99]),
        whole(U8, &[2], &[90, 130]),
        wave(&[2], 3),
    ];
    check(
        "com.microsoft:MatMulIntegerToFloat",
        &[],
        &inputs,
        &[real(&[2, 2], &[5.007, -4.062, 0.591, 13.51])],
    );
    let inputs =
        [wave(&[2, 3], 1), bytes(&[3, 2], 2), real(&[], &[0.01]), whole(U8, &[], &[99]), wave(&[2], 3)];
    check(
        "com.microsoft:DynamicQuantizeMatMul",
        &[],
        &inputs,
        &[real(&[2, 2], &[-0.6047, 0.0616, -0.9864, 0.6991])],
    );
}

#[test]
fn weights_of_a_few_bits_are_unpacked() {
    let inputs = [wave(&[1, 20], 1), bytes(&[2, 2, 8], 2), wave(&[2, 2], 3)];
    check(
        "com.microsoft:MatMulNBits",
        &[("K", Int(20)), ("N", Int(2)), ("block_size", Int(16))],
        &inputs,
        &[real(&[1, 2], &[0.25, -4.8125])],
    );
    let inputs =
        [wave(&[1, 40], 1), bytes(&[2, 3, 8], 2), wave(&[2, 3], 3), bytes(&[2, 2], 4), None, wave(&[2], 5)];
    check(
        "com.microsoft:MatMulNBits",
        &[("K", Int(40)), ("N", Int(2)), ("block_size", Int(16))],
        &inputs,
        &[real(&[1, 2], &[60.9375, 1.625])],
    );
    let inputs = [wave(&[1, 16], 1), bytes(&[2, 1, 4], 2), wave(&[2, 1], 3), wave(&[2, 1], 4)];
    check(
        "com.microsoft:MatMulNBits",
        &[("K", Int(16)), ("N", Int(2)), ("block_size", Int(16)), ("bits", Int(2))],
        &inputs,
        &[real(&[1, 2], &[1.5, 0.])],
    );
    let inputs = [wave(&[1, 20], 1), bytes(&[2, 1, 8], 2), wave(&[2, 2], 3)];
    refuse(
        "com.microsoft:MatMulNBits",
        &[("K", Int(20)), ("N", Int(2)), ("block_size", Int(16))],
        &inputs,
        ErrorKind::Model,
        "input 1 does not have the size",
    );
}

#[test]
fn layers_work_between_quantised_values() {
    let scaling = |scale, zero| vec![real(&[], &[scale]), whole(U8, &[], &[zero])];
    let operand = |shape: &[usize], seed| [vec![bytes(shape, seed)], scaling(0.03, 100)].concat();
    let to = || scaling(0.07, 90);
    let condition = vec![whole(Bool, &[2], &[1, 0])];
    let layer = |op: &str, attributes: &[(&str, Attr)], inputs: &[Vec<_>], shape: &[usize], y: &[i64]| {
        check(&format!("com.microsoft:QLinear{op}"), attributes, &inputs.concat(), &[whole(U8, shape, y)]);
    };
    layer("Add", &[], &[operand(&[2, 2], 1), operand(&[2], 2), to()], &[2, 2], &[123, 93, 113, 14]);
    layer("Mul", &[], &[operand(&[2, 2], 1), operand(&[2], 2), to()], &[2, 2], &[81, 7, 57, 189]);
    layer("Sigmoid", &[], &[operand(&[4], 1), vec![real(&[], &[0.004]), None]], &[4], &[110, 231, 71, 12]);
    layer("LeakyRelu", &[("alpha", Float(0.3))], &[operand(&[4], 1), to()], &[4], &[89, 126, 86, 77]);
    let parts = [to(), operand(&[2], 1), vec![bytes(&[2], 2)], to()];
    layer("Concat", &[("axis", Int(0))], &parts, &[4], &[87, 126, 184, 23]);
    layer("Where", &[], &[condition, operand(&[2], 1), operand(&[2], 2), to()], &[2], &[87, 57]);
    let flattening = [("axis", Int(1)), ("opset", Int(11))];
    layer("Softmax", &flattening, &[operand(&[1, 2, 2], 1), scaling(0.004, 0)], &[1, 2, 2], &[14, 227, 7, 1]);
    let window = [("kernel_shape", Ints(&[3])), ("pads", Ints(&[1, 1]))];
    layer("AveragePool", &window, &[operand(&[1, 1, 4], 1), to()], &[1, 1, 4], &[106, 96, 83, 62]);
    let last = [("channels_last", Int(1))];
    layer("GlobalAveragePool", &last, &[operand(&[1, 3, 2], 1), to()], &[1, 1, 2], &[103, 77]);
}

#[test]
fn new_weights_in_place_of_old_are_not_hidden_by_what_was_derived() {
    let sketch = Sketch::new(21)
        .input("a", tensor(U8, &[1, 1], [3]))
        .parameter("w")
        .weight("w", tensor(U8, &[1, 1], [5]))
        .weight("zero", tensor(U8, &[], [1]))
        .node("MatMulInteger", &["a", "w", "", "zero"], &["y"], &[])
        .output("y");
    let mut session = sketch.session(on(Device::Cpu)).unwrap();
    let replaced = [sketch.inputs.clone(), vec![("w".into(), tensor(U8, &[1, 1], [9]).into())]].concat();
    for (inputs, y) in [(&sketch.inputs, 12), (&replaced, 24), (&sketch.inputs, 12)] {
        let outputs = session.run(inputs.clone(), &Request::default()).unwrap().outputs;
        assert_eq!(outputs[0].1, tensor(I32, &[1, 1], [y]).into());
    }
}
