//! RNN, GRU and LSTM. Answers are onnxruntime 1.32's, and kernels are compared with the reference.

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::session::{Device, Options};

use super::{agree, each_simd};
use crate::kernels::variants::{as_gpu, has_variant};
use crate::sketch::*;

fn wave(shape: &[usize]) -> Tensor {
    let phase = (shape.len() + shape[shape.len() - 1]) as f64;
    floats(shape, (0..shape.iter().product::<usize>()).map(|i| (i as f64 * 1.7 + phase).sin()))
}

/// Both directions, over rows of lengths 3 and 2, with every input given. It gives the last hidden state.
fn both_ways(op: &str, gates: usize, own: Vec<(&str, Attr)>) -> Sketch {
    let lengths = tensor(DType::I32, &[2], [3, 2]);
    let w = wave(&[2, gates * 2, 1]);
    let r = wave(&[2, gates * 2, 2]);
    let bias = wave(&[2, gates * 4]);
    let mut inputs = vec![wave(&[3, 2, 1]), w, r, bias, lengths, wave(&[2, 2, 2])];
    if op == "LSTM" {
        inputs.extend([wave(&[2, 2, 2]), wave(&[2, 6])]);
    }
    let mut attributes = vec![("hidden_size", Attr::Int(2)), ("direction", Attr::Text("bidirectional"))];
    attributes.extend(own);
    let mut sketch = Sketch::single(op, 21, &attributes, &inputs);
    sketch.graph().node[0].output.insert(0, "all".into());
    sketch
}

#[test]
fn each_cell_with_its_attributes() {
    let activations = vec![
        ("activations", Attr::Texts(&["LeakyRelu", "ScaledTanh"])),
        ("activation_alpha", Attr::Floats(&[0.1, 2.0])),
        ("activation_beta", Attr::Floats(&[0.5])),
    ];
    let resets_last = vec![("linear_before_reset", Attr::Int(1))];
    let coupled = vec![("clip", Attr::Float(0.5)), ("input_forget", Attr::Int(1))];
    let cases = [
        ("RNN", 1, activations, [1.00755, -0.01244, 0.16522, -0.11462, 0.3117, -1.23439, 0.8085, -1.32522]),
        ("GRU", 3, vec![], [-0.21116, 0.37589, 0.12007, -0.27115, -0.34044, -0.13538, 0.38638, -0.68325]),
        (
            "GRU",
            3,
            resets_last,
            [-0.12688, -0.12685, 0.45687, -0.36906, -0.64352, -0.00628, -0.08663, -0.75396],
        ),
        ("LSTM", 4, vec![], [-0.29126, -0.0497, -0.04, -0.06951, -0.03645, 0.49646, -0.02871, 0.18798]),
        ("LSTM", 4, coupled, [-0.18108, -0.14841, 0.01315, -0.17009, -0.16683, 0.28732, -0.0648, -0.09704]),
    ];
    for (op, gates, attributes, last) in cases {
        both_ways(op, gates, attributes).expect(&[floats(&[2, 2, 2], last)]);
    }
}

#[test]
fn a_short_row_is_padded_with_zeros() {
    let mut sketch = both_ways("GRU", 3, vec![]);
    sketch.graph().output.clear();
    let steps = [
        [-0.70567, 0.41873, 0.69897, -0.48483, -0.34044, -0.13538, 0.38638, -0.68325],
        [-0.4611, 0.34079, 0.12007, -0.27115, -0.44946, -0.28104, 0.57199, -0.84637],
        [-0.21116, 0.37589, 0.0, 0.0, -0.6213, 0.60386, 0.0, 0.0],
    ];
    sketch.output("all").expect(&[floats(&[3, 2, 2, 2], steps.concat())]);
}

/// With weights of 1 and ReLU, an RNN is a running sum.
#[test]
fn the_batch_may_come_first_and_time_may_be_empty() {
    let sums = |x| {
        let attributes = [
            ("layout", Attr::Int(1)),
            ("direction", Attr::Text("reverse")),
            ("activations", Attr::Texts(&["Relu"])),
        ];
        Sketch::single("RNN", 21, &attributes, &[x, floats(&[1, 1, 1], [1]), floats(&[1, 1, 1], [1])])
    };
    sums(floats(&[2, 3, 1], 1..7)).expect(&[floats(&[2, 3, 1, 1], [6, 5, 3, 15, 11, 6])]);
    sums(floats(&[2, 0, 1], 0..0)).expect(&[floats(&[2, 0, 1, 1], 0..0)]);
    sums(floats(&[1, 1, 2], 0..2))
        .expect_error(ErrorKind::Model, "input 1 has shape 1 x 1 x 1, not 1 x 1 x 2");
}

#[test]
fn an_unknown_activation_is_named() {
    both_ways("RNN", 1, vec![("activations", Attr::Texts(&["Tanh", "Swish"]))])
        .expect_error(ErrorKind::Model, "`Swish`");
}

/// Seeded, with every input given and rows of uneven lengths. `fixed` inputs, from the weights on, are constants.
fn layer(op: &str, [steps, batch, hidden]: [usize; 3], directions: usize, fixed: usize) -> Sketch {
    let (op, resets_last) = op.strip_suffix(" last").map_or((op, false), |op| (op, true));
    let width = hidden * [("RNN", 1), ("GRU", 3), ("LSTM", 4)].iter().find(|row| row.0 == op).unwrap().1;
    let random = &mut fastrand::Rng::with_seed(hidden as u64);
    let spread = 1.0 / (hidden as f32).sqrt();
    let recurrence = (0..directions * width * hidden).map(|_| spread * (2.0 * random.f32() - 1.0));
    let recurrence = floats(&[directions, width, hidden], recurrence);
    let mut inputs = vec![
        noise(&[steps, batch, 3], random),
        noise(&[directions, width, 3], random),
        recurrence,
        noise(&[directions, 2 * width], random),
        tensor(DType::I32, &[batch], (0..batch).map(|row| steps - row % 3 * steps / 2)),
        noise(&[directions, batch, hidden], random),
    ];
    let mut outputs = vec!["all", "last"];
    if op == "LSTM" {
        inputs
            .extend([noise(&[directions, batch, hidden], random), noise(&[directions, 3 * hidden], random)]);
        outputs.push("memory");
    }
    let mut attributes = vec![("direction", Attr::Text(["reverse", "bidirectional"][directions - 1]))];
    if resets_last {
        attributes.push(("linear_before_reset", Attr::Int(1)));
    }
    let names = &["x", "w", "r", "bias", "lengths", "h", "c", "p"][..inputs.len()];
    let mut sketch = Sketch::new(21).node(op, names, &outputs, &attributes);
    for (index, (name, value)) in names.iter().zip(inputs).enumerate() {
        sketch =
            if (1..=fixed).contains(&index) { sketch.weight(name, value) } else { sketch.input(name, value) };
    }
    outputs.iter().fold(sketch, |sketch, name| sketch.output(name))
}

#[test]
fn cells_are_right_at_awkward_sizes() {
    let cases = [
        ("RNN", [5, 1, 1], 1, 3),
        ("RNN", [3, 101, 7], 2, 0),
        ("LSTM", [9, 1, 128], 1, 3),
        ("LSTM", [4, 7, 33], 2, 0),
        ("LSTM", [3, 2, 150], 2, 3),
        ("GRU", [9, 1, 131], 1, 0),
        ("GRU", [4, 13, 48], 2, 3),
        ("GRU last", [4, 5, 144], 1, 3),
        ("GRU last", [6, 3, 20], 2, 3),
    ];
    for (op, sizes, directions, fixed) in cases {
        let threads = [1, 5].map(|threads| Options { threads, ..on(Device::Cpu) });
        let devices = [on(Device::Vulkan(None)), on_vulkan(as_gpu())];
        agree(&layer(op, sizes, directions, fixed), each_simd().into_iter().chain(threads).chain(devices));
    }
}

#[test]
fn a_layer_is_cut_to_fit_a_binding_or_a_submission() {
    let bindings = GpuOptions { max_binding_bytes: Some(4096), ..as_gpu() };
    let submissions = GpuOptions { work_a_submission: Some(2e4), ..as_gpu() };
    for (op, gpu) in [("LSTM", bindings), ("GRU", submissions)] {
        let sketch = layer(op, [40, 3, 8], 2, 3);
        assert!(has_variant(&sketch, on_vulkan(gpu.clone()), "recurrent"));
        agree(&sketch, [on_vulkan(gpu)]);
    }
}

#[test]
fn a_long_sequence_takes_as_few_steps_as_a_short_one() {
    let counting = |dtype, steps: usize| {
        let one = tensor(dtype, &[1, 1, 1], [1]);
        let inputs = [tensor(dtype, &[steps, 1, 1], vec![1; steps]), one.clone(), one];
        Sketch::single("RNN", 21, &[("activations", Attr::Texts(&["Relu"]))], &inputs)
    };
    let steps =
        |sketch: Sketch| sketch.session(on(Device::Cpu)).unwrap().plan(Some(sketch.inputs)).unwrap().len();
    assert_eq!(steps(counting(DType::F32, 150_000)), steps(counting(DType::F32, 10)));
    counting(DType::F32, 150_000).expect(&[floats(&[150_000, 1, 1, 1], 1..=150_000)]);
    counting(DType::F64, 3).expect(&[tensor(DType::F64, &[3, 1, 1, 1], 1..=3)]);
}
