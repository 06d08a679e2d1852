//! What loading does to a graph: it inlines functions, and merges equal nodes.

use vulkonnx_engine::onnx::proto::{AttributeProto, FunctionProto, ValueInfoProto};
use vulkonnx_engine::session::{Device, Request};

use crate::sketch::*;

/// `body`, with its own opsets, as the function `local:name`.
fn function(name: &str, mut body: Sketch) -> FunctionProto {
    let names = |ports: &[ValueInfoProto]| ports.iter().map(|port| port.name().into()).collect();
    FunctionProto {
        name: Some(name.into()),
        domain: Some("local".into()),
        input: names(&body.graph().input),
        output: names(&body.graph().output),
        node: body.graph().node.clone(),
        opset_import: body.proto.opset_import,
        ..Default::default()
    }
}

/// One node from `x` to `y`, whose attribute `name` refers to the function's `reference`.
fn referring(op: &str, name: &str, reference: &str) -> Sketch {
    let mut sketch = Sketch::new(21).node(op, &["x"], &["y"], &[]).output("y");
    let attribute = AttributeProto {
        name: Some(name.into()),
        ref_attr_name: Some(reference.into()),
        ..Default::default()
    };
    sketch.graph().node[0].attribute.push(attribute);
    sketch
}

fn calling(op: &str, attributes: &[(&str, Attr)], functions: Vec<FunctionProto>) -> Sketch {
    let mut sketch = Sketch::single(op, 21, attributes, &[floats(&[2], [-100, 1])]);
    sketch.proto.functions = functions;
    sketch
}

#[test]
fn an_attribute_comes_from_the_call_or_a_default_or_nowhere() {
    for (given, default, expected) in
        [(Some(0.5), Some(0.25), -50), (None, Some(0.25), -25), (None, None, -1)]
    {
        let mut inner = function("Inner", referring("LeakyRelu", "alpha", "slope").parameter("x"));
        inner.attribute_proto.extend(default.map(|slope| Attr::Float(slope).proto("slope")));
        let outer = function("Outer", referring("local:Inner", "slope", "leak").parameter("x"));
        let attributes = Vec::from_iter(given.map(|leak| ("leak", Attr::Float(leak))));
        calling("local:Outer", &attributes, vec![outer, inner]).expect(&[floats(&[2], [expected, 1])]);
    }
}

#[test]
fn a_subgraph_in_a_function_sees_its_inputs_and_attributes() {
    let arm = || Attr::Graph(referring("LeakyRelu", "alpha", "slope"));
    let body = Sketch::new(21)
        .parameter("x")
        .node("Constant", &[], &["c"], &[("value", Attr::Tensor(tensor(DType::Bool, &[], [true])))])
        .node("If", &["c"], &["z"], &[("then_branch", arm()), ("else_branch", arm())])
        .output("z");
    calling("local:F", &[("slope", Attr::Float(2.0))], vec![function("F", body)])
        .expect(&[floats(&[2], [-200, 1])]);
}

#[test]
fn overloads_differ_and_a_function_has_its_own_opset() {
    // Before opset 13, Softmax joins all axes from the second.
    let softmax = |opset| {
        function("F", Sketch::new(opset).parameter("x").node("Softmax", &["x"], &["y"], &[]).output("y"))
    };
    for (overload, expected) in [("old", 0.25), ("", 0.5)] {
        let mut sketch = Sketch::single("local:F", 21, &[], &[floats(&[1, 2, 2], [0; 4])]);
        sketch.proto.functions =
            vec![softmax(13), FunctionProto { overload: Some("old".into()), ..softmax(11) }];
        sketch.graph().node[0].overload = Some(overload.into());
        sketch.expect(&[floats(&[1, 2, 2], [expected; 4])]);
    }
}

#[test]
fn a_call_may_leave_out_an_input_and_get_one_back() {
    let body = Sketch::new(21).parameter("x").parameter("low").node("Clip", &["x", "low"], &["y"], &[]);
    let mut sketch =
        calling("local:F", &[], vec![function("F", body.output("y").output("x"))]).output("same");
    sketch.graph().node[0].output.push("same".into());
    sketch.expect(&[floats(&[2], [-100, 1]), floats(&[2], [-100, 1])]);
}

#[test]
fn recursion_and_runaway_expansion_are_refused() {
    let twice = |name: usize, callee: usize| {
        let op = format!("local:F{callee}");
        let body =
            Sketch::new(21).parameter("x").node(&op, &["x"], &["t"], &[]).node(&op, &["t"], &["y"], &[]);
        function(&format!("F{name}"), body.output("y"))
    };
    calling("local:F0", &[], vec![twice(0, 1), twice(1, 0)]).expect_error(ErrorKind::Model, "calls itself");
    for (depth, words) in [(100, "nested more than"), (30, "expand to more than")] {
        let mut functions: Vec<_> = (0..depth).map(|level| twice(level, level + 1)).collect();
        functions.push(function(&format!("F{depth}"), Sketch::new(21).parameter("x")));
        functions[depth].output.push("x".into());
        let error = calling("local:F0", &[], functions).run(on(Device::Cpu)).unwrap_err();
        assert!(error.kind == ErrorKind::Limit && error.message.contains(words), "{error}");
    }
}

#[test]
fn equal_nodes_run_once_and_keep_their_names() {
    let mut sketch = Sketch::new(21).input("x", floats(&[3], [1, 2, 1]));
    for (suffix, subtrahend) in [("a", 1.0), ("b", 1.0), ("c", 2.0)] {
        let [constant, difference] = ["k", "d"].map(|name| format!("{name}{suffix}"));
        sketch = sketch
            .node("Constant", &[], &[&constant], &[("value_float", Attr::Float(subtrahend))])
            .node("Sub", &["x", &constant], &[&difference], &[])
            .node("NonZero", &[&difference], &[suffix], &[])
            .output(suffix);
    }
    let found = |at: &[i64]| tensor(DType::I64, &[1, at.len()], at.to_vec());
    sketch.expect(&[found(&[1]), found(&[1]), found(&[0, 2])]);

    let mut session = sketch.session(on(Device::Cpu)).unwrap();
    let steps = session.plan(Some(sketch.inputs.clone())).unwrap();
    assert_eq!(steps.iter().filter(|step| step.nodes.iter().any(|node| node.op == "NonZero")).count(), 2);
    let request = Request { outputs: Some(vec!["db".into()]), ..Request::default() };
    assert_eq!(session.run(sketch.inputs, &request).unwrap().outputs[0].1, floats(&[3], [0, 1, 0]).into());
}
