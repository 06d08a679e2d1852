//! Small models that ask for more memory, more axes or more time than there is.

use std::cell::Cell;

use vulkonnx_engine::interrupt;
use vulkonnx_engine::session::{Device, Request};
use vulkonnx_engine::tensor::limit_blocks;

use crate::sketch::*;

/// `x` repeated to `shape`, as the value `wide`.
fn repeated(x: Tensor, shape: &[i64]) -> Sketch {
    Sketch::new(18).input("x", x).weight("shape", ints(shape)).node("Expand", &["x", "shape"], &["wide"], &[])
}

fn one() -> Tensor {
    floats(&[1], [1])
}

#[test]
fn memory_beside_the_tensors_may_run_out_too() {
    let text = |len| Tensor::from_strings(&[1], vec!["a".repeat(len)]);
    let pads = [("pads", Attr::Ints(&[400_000; 2]))];
    let sketches = [
        repeated(text(1), &[500_000]).node("Identity", &["wide"], &["y"], &[]),
        repeated(text(10_000), &[1000]).node("Identity", &["wide"], &["y"], &[]),
        Sketch::single("Conv", 18, &pads, &[floats(&[1, 1, 1], [1]), floats(&[1, 1, 2], [1, 2])]),
        repeated(one(), &[800_000]).weight("axis", ints(&[0])).node("CumSum", &["wide", "axis"], &["y"], &[]),
    ];
    for mut sketch in sketches {
        sketch.graph().output.clear();
        let sketch = sketch.output("y");
        let mut session = sketch.session(on(Device::Cpu)).unwrap();
        limit_blocks(4 << 20);
        let outcome = session.run(sketch.inputs.clone(), &Request::default());
        limit_blocks(usize::MAX);
        let error = outcome.err().unwrap();
        assert!(error.kind == ErrorKind::Limit && error.message.contains("cannot allocate"), "{error}");
        session.run(sketch.inputs.clone(), &Request::default()).unwrap();
    }
}

#[test]
fn axes_are_counted_before_they_are_used() {
    let reshaped =
        |rank| repeated(ints(&[1]), &[rank]).node("Reshape", &["x", "wide"], &["y"], &[]).output("y");
    reshaped(64).expect(&[tensor(DType::I64, &[1; 64], [1])]);
    reshaped(65).expect_error(ErrorKind::Limit, "65 axes");
    reshaped(1 << 30).expect_error(ErrorKind::Limit, "more than 1048576 sizes");
    Sketch::single("Neg", 18, &[], &[floats(&[1; 65], [1])]).expect_error(ErrorKind::Limit, "65 axes");
}

#[test]
fn one_long_step_asks_again_and_again_whether_to_stop() {
    thread_local! {
        static ASKED: Cell<usize> = const { Cell::new(0) };
    }
    let sketches = [
        repeated(one(), &[2_000_000_000]).node("ArgMax", &["wide"], &["y"], &[]),
        repeated(one(), &[6000, 6000]).node("MatMul", &["wide", "wide"], &["y"], &[]),
    ];
    for (sketch, device) in sketches.into_iter().zip([Device::Cpu, Device::Vulkan(None)]) {
        let sketch = sketch.output("y");
        let mut session = sketch.session(on(device)).unwrap();
        session.plan(Some(sketch.inputs.clone())).unwrap();
        ASKED.set(0);
        let should_stop = || ASKED.replace(ASKED.get() + 1) == 2;
        assert!(
            interrupt::watching(should_stop, || session.run(sketch.inputs.clone(), &Request::default()))
                .is_none()
        );
    }
}

#[test]
fn a_row_of_millions_is_right() {
    // Half its elements are 0 and half are 2.
    const LEN: usize = 2_200_000;
    let total = (LEN / 2) as f64 * (1.0 + 2f64.exp());
    let cases = [
        ("Softmax", [0f64, 2.0].map(|x| x.exp() / total)),
        ("LogSoftmax", [0.0, 2.0].map(|x| x - total.ln())),
        ("LayerNormalization", [-1.0, 1.0]),
    ];
    for (op, expected) in cases {
        let inputs = &["row", "scale"][..1 + usize::from(op == "LayerNormalization")];
        let sketch = (repeated(floats(&[2], [0, 2]), &[LEN as i64 / 2, 2]).weight("scale", one()))
            .node("Flatten", &["wide"], &["row"], &[("axis", Attr::Int(0))])
            .node(op, inputs, &["y"], &[])
            .output("y");
        for device in [Device::Cpu, Device::Vulkan(None)] {
            let outputs = sketch.session(on(device)).unwrap().run(sketch.inputs.clone(), &Request::default());
            let y = outputs.unwrap().outputs[0].1.leaves()[0].clone();
            for at in [0, 1, LEN - 2, LEN - 1] {
                assert!((y.get(at).to_f64() / expected[at % 2] - 1.0).abs() < 1e-4, "{op}: {}", y.get(at));
            }
        }
    }
}

#[test]
fn loops_within_loops_share_one_limit() {
    let looping = |body: Sketch| {
        let body = [("body", Attr::Graph(body))];
        Sketch::new(18).weight("trips", ints(&[99_999])).node("Loop", &["trips", "", "x"], &["y"], &body)
    };
    let as_body =
        |sketch: Sketch| sketch.parameter("trip").parameter("goes").parameter("x").output("goes").output("y");
    // Most of the innermost body is constants, which count and take no time.
    let mut innermost = Sketch::new(18).weight("c0", one()).node("Max", &["x", "c500"], &["y"], &[]);
    for index in 0..500 {
        innermost = innermost.node("Neg", &[&format!("c{index}")], &[&format!("c{}", index + 1)], &[]);
    }
    let sketch = looping(as_body(looping(as_body(innermost)))).input("x", one()).output("y");
    let error = sketch.run(on(Device::Cpu)).unwrap_err();
    assert!(error.kind == ErrorKind::Limit && error.message.contains("unrolls to more than"), "{error}");
}

#[test]
fn a_loop_whose_condition_cannot_change_is_refused_at_its_second_iteration() {
    // A second iteration would find that its shapes do not broadcast.
    let body = (Sketch::new(18)
        .parameter("trip")
        .parameter("goes")
        .parameter("x")
        .weight("w", floats(&[2], [1, 2])))
    .node("Identity", &["goes"], &["still"], &[])
    .node("Add", &["x", "w"], &["sum"], &[])
    .node("Concat", &["sum", "x"], &["y"], &[("axis", Attr::Int(0))]);
    let body = [("body", Attr::Graph(body.output("still").output("y")))];
    let sketch = Sketch::new(18).input("x", one()).node("Loop", &["", "", "x"], &["y"], &body).output("y");
    sketch.expect_error(ErrorKind::Limit, "does not end within 100000 iterations");
}
