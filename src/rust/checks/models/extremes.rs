//! Small models that ask an operator for a great deal. Each gives its answer or an error, and can be stopped.

use vulkonnx_engine::session::Device;

use crate::sketch::Attr::{Graph, Int, Ints, Text};
use crate::sketch::*;

fn ones(shape: &[usize]) -> Tensor {
    floats(shape, vec![1; shape.iter().product()])
}

/// One node whose first input is ones of this shape, which take no memory.
fn on_ones(op: &str, attributes: &[(&str, Attr)], shape: &[i64], others: &[Tensor]) -> Sketch {
    let mut sketch = Sketch::single(op, 22, attributes, &[&[ones(&[])], others].concat());
    sketch.graph().node[0].input[0] = "many".into();
    sketch.weight("shape", ints(shape)).node("Expand", &["x0", "shape"], &["many"], &[])
}

#[test]
fn too_much_to_unroll_is_refused() {
    let scan = [("body", Graph(Sketch::new(22).parameter("x").output("x"))), ("num_scan_inputs", Int(1))];
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let cases = [
        (on_ones("RNN", &[], &[1 << 30, 1, 1], &[ones(&[1; 3]), ones(&[1; 3])]), "time steps"),
        (on_ones("Scan", &scan, &[100_001], &[]), "100001 iterations, and the limit is 100000"),
        (on_ones("SplitToSequence", &[], &[1 << 30], &[]), "parts"),
        (on_ones("GridSample", &[], &[1; 30], &[ones(&[&[1; 29][..], &[28]].concat())]), "neighbours"),
        (
            on_ones("ConvTranspose", &[("strides", Ints(&[400; 2]))], &[1; 4], &[ones(&[1, 1, 401, 401])]),
            "phases",
        ),
        (on_ones("com.microsoft:GroupQueryAttention", &heads, &[1 << 28, 1, 3], &[]), "sequences"),
    ];
    for (sketch, words) in cases {
        sketch.expect_error(ErrorKind::Limit, words);
    }
}

#[test]
fn an_empty_tensor_takes_no_work_however_long_its_other_axes() {
    let (tall, wide) = (floats(&[1 << 40, 0], [0; 0]), floats(&[0, 1, 1 << 40], [0; 0]));
    let window = [("kernel_shape", Ints(&[3])), ("pads", Ints(&[1, 1]))];
    for (op, attributes, x) in [("EyeLike", &[][..], tall), ("AveragePool", &window, wide)] {
        let x = [x];
        Sketch::single(op, 22, attributes, &x).expect_with(on(Device::Cpu), &x);
    }
}

#[test]
fn einsum_takes_hundreds_of_operands() {
    let equation = format!("{}->i", ["i"; 301].join(","));
    Sketch::single("Einsum", 22, &[("equation", Text(&equation))], &vec![floats(&[2], [1, -1]); 301])
        .expect_with(on(Device::Cpu), &[floats(&[2], [1, -1])]);
}
