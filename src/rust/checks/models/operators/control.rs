//! Branches, loops, sequences and optionals. Answers are worked from the specification.

use vulkonnx_engine::session::{Device, Request};

use crate::sketch::*;

pub fn scalar(value: i64) -> Tensor {
    tensor(DType::I64, &[], [value])
}

fn flag(value: bool) -> Tensor {
    tensor(DType::Bool, &[], [value])
}

pub fn body(inputs: &[&str], outputs: &[&str]) -> Sketch {
    let sketch = inputs.iter().fold(Sketch::new(21), |sketch, name| sketch.parameter(name));
    outputs.iter().fold(sketch, |sketch, name| sketch.output(name))
}

/// Doubles `x` while it is below the outer `bound`, and gives each value on the way.
fn doubling(trips: &str, x: f32) -> Sketch {
    let step = body(&["i", "c", "v"], &["more", "next", "next"])
        .node("Add", &["v", "v"], &["next"], &[])
        .node("Less", &["next", "bound"], &["more"], &[]);
    Sketch::new(21)
        .input("x", floats(&[1], [x]))
        .input("bound", floats(&[], [10]))
        .input("two", scalar(2))
        .weight("none", scalar(0))
        .weight("go", flag(true))
        .node("Loop", &[trips, "go", "x"], &["last", "all"], &[("body", Attr::Graph(step))])
        .output("last")
        .output("all")
}

#[test]
fn a_loop_ends_at_its_count_or_its_condition() {
    for (trips, last, all) in [("", 16, &[2, 4, 8, 16][..]), ("two", 4, &[2, 4]), ("none", 1, &[])] {
        doubling(trips, 1.0).expect(&[floats(&[1], [last]), floats(&[all.len(), 1], all.to_vec())]);
    }
}

#[test]
fn one_session_follows_the_data_to_other_counts() {
    let mut session = doubling("", 1.0).session(on(Device::Cpu)).unwrap();
    for (x, last) in [(1.0, 16), (3.0, 12), (0.75, 12), (1.0, 16)] {
        let outputs = session.run(doubling("", x).inputs, &Request::default()).unwrap().outputs;
        assert_eq!(outputs[0].1, floats(&[1], [last]).into());
    }
}

#[test]
fn a_loop_with_no_end_is_stopped() {
    let sketch = Sketch::new(21)
        .weight("x", scalar(1))
        .node("Loop", &["", "", "x"], &["y"], &[("body", Attr::Graph(body(&["i", "c", "v"], &["c", "v"])))])
        .output("y");
    assert_eq!(sketch.run(on(Device::Cpu)).unwrap_err().kind, ErrorKind::Limit);
}

#[test]
fn a_branch_in_a_long_loop_sees_values_two_graphs_out() {
    let arm = |op| Attr::Graph(body(&[], &["r"]).node(op, &["i", "x"], &["r"], &[]));
    let step = body(&["i", "c"], &["c", "v"]).weight("half", scalar(1000)).node(
        "Less",
        &["i", "half"],
        &["low"],
        &[],
    );
    let step = step.node("If", &["low"], &["v"], &[("then_branch", arm("Add")), ("else_branch", arm("Sub"))]);
    Sketch::new(21)
        .input("x", scalar(5))
        .weight("n", scalar(1100))
        .node("Loop", &["n", ""], &["y"], &[("body", Attr::Graph(step))])
        .output("y")
        .expect(&[ints(&Vec::from_iter((0..1100).map(|i| if i < 1000 { i + 5 } else { i - 5 })))]);
}

fn running_sum() -> (&'static str, Attr<'static>) {
    ("body", Attr::Graph(body(&["s", "x"], &["t", "t"]).node("Add", &["s", "x"], &["t"], &[])))
}

#[test]
fn scan_takes_axes_and_directions() {
    let scan = |x| {
        let attributes = [
            running_sum(),
            ("num_scan_inputs", Attr::Int(1)),
            ("scan_input_axes", Attr::Ints(&[-1])),
            ("scan_input_directions", Attr::Ints(&[1])),
            ("scan_output_axes", Attr::Ints(&[1])),
            ("scan_output_directions", Attr::Ints(&[1])),
        ];
        let sketch = Sketch::new(21).input("start", floats(&[2], [0, 10])).input("xs", x);
        sketch.node("Scan", &["start", "xs"], &["sum", "sums"], &attributes).output("sum").output("sums")
    };
    scan(floats(&[2, 3], 1..7)).expect(&[floats(&[2], [6, 25]), floats(&[2, 3], [6, 5, 3, 25, 21, 16])]);
    scan(floats(&[2, 0], 0..0)).expect(&[floats(&[2], [0, 10]), floats(&[2, 0], 0..0)]);
    scan(floats(&[], [1])).expect_error(ErrorKind::Model, "outside rank 0");
}

#[test]
fn the_old_scan_pads_each_row_of_a_batch() {
    let attributes = [running_sum(), ("num_scan_inputs", Attr::Int(1)), ("directions", Attr::Ints(&[1]))];
    Sketch::new(8)
        .input("lengths", ints(&[2, 0, 3]))
        .input("start", floats(&[3], [0, 10, 20]))
        .input("xs", floats(&[3, 3], 1..10))
        .node("Scan", &["lengths", "start", "xs"], &["sum", "sums"], &attributes)
        .output("sum")
        .output("sums")
        .expect(&[floats(&[3], [3, 10, 44]), floats(&[3, 3], [2, 3, 0, 0, 0, 0, 29, 37, 44])]);
}

/// The sequence `[0, 1], [2, 3], [4]`, and a position.
fn parts(position: i64) -> Sketch {
    Sketch::new(21)
        .input("x", floats(&[5], 0..5))
        .input("at", scalar(position))
        .weight("size", scalar(2))
        .weight("nine", floats(&[1], [9]))
        .node("SplitToSequence", &["x", "size"], &["parts"], &[])
}

#[test]
fn sequences_are_edited_by_position() {
    let cases: [(&str, &[&str], i64, &[i32]); 5] = [
        ("SequenceInsert", &["parts", "nine"], 0, &[0, 1, 2, 3, 4, 9]),
        ("SequenceInsert", &["parts", "nine", "at"], -1, &[0, 1, 2, 3, 9, 4]),
        ("SequenceInsert", &["parts", "nine", "at"], 3, &[0, 1, 2, 3, 4, 9]),
        ("SequenceErase", &["parts"], 0, &[0, 1, 2, 3]),
        ("SequenceErase", &["parts", "at"], -3, &[2, 3, 4]),
    ];
    for (op, inputs, position, expected) in cases {
        parts(position)
            .node(op, inputs, &["edited"], &[])
            .node("ConcatFromSequence", &["edited"], &["y"], &[("axis", Attr::Int(0))])
            .output("y")
            .expect(&[floats(&[expected.len()], expected.to_vec())]);
    }
    let at = |position| parts(position).node("SequenceAt", &["parts", "at"], &["y"], &[]).output("y");
    at(-2).expect(&[floats(&[2], [2, 3])]);
    at(3).expect_error(ErrorKind::Model, "position 3 is outside a sequence of 3");
}

#[test]
fn sequence_map_gives_a_tensor_to_every_call() {
    let add = body(&["a", "b"], &["c"]).node("Add", &["a", "b"], &["c"], &[]);
    parts(0)
        .node("SequenceMap", &["parts", "nine"], &["y"], &[("body", Attr::Graph(add))])
        .output("y")
        .expect(&[floats(&[2], [9, 10]), floats(&[2], [11, 12]), floats(&[1], [13])]);
}

#[test]
fn an_empty_optional_has_no_element() {
    let ask =
        |inputs, op| parts(7).node("Optional", inputs, &["o"], &[]).node(op, &["o"], &["y"], &[]).output("y");
    ask(&[], "OptionalHasElement").expect(&[flag(false)]);
    ask(&["parts"], "OptionalHasElement").expect(&[flag(true)]);
    ask(&["at"], "OptionalGetElement").expect(&[scalar(7)]);
    ask(&[], "OptionalGetElement").expect_error(ErrorKind::Model, "its optional is empty");
}
