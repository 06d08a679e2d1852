//! Loops whose body is planned once, and writing in place. Answers are worked by plain Rust.

use std::cell::Cell;

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::interrupt;
use vulkonnx_engine::plan::{StepInfo, StepKind, Stopwatch, Timing};
use vulkonnx_engine::session::{Device, Options, Request};

use crate::kernels::variants::as_gpu;
use crate::operators::control::{body, scalar};
use crate::sketch::Attr::{Graph, Int, Ints, Text};
use crate::sketch::*;

/// A Loop of so many turns. Each carried value is an input, and each output of the body after `c` one of the model.
fn looping(turns: i64, carried: &[Tensor], step: Sketch) -> Sketch {
    let count = step.proto.graph.as_ref().unwrap().output.len() - 1;
    let inputs = &["turns", "", "in0", "in1", "in2"][..2 + carried.len()];
    let outputs = &["out0", "out1", "out2", "out3"][..count];
    let mut sketch = Sketch::new(21).input("turns", scalar(turns));
    for (name, value) in inputs[2..].iter().zip(carried) {
        sketch = sketch.input(name, value.clone());
    }
    let sketch = sketch.node("Loop", inputs, outputs, &[("body", Graph(step))]);
    outputs.iter().fold(sketch, |sketch, name| sketch.output(name))
}

fn plan(sketch: &Sketch, options: Options) -> Vec<StepInfo> {
    sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap()
}

/// The steps that move a tensor of so many elements within one back end, other than by index.
fn copies_of(len: usize, steps: &[StepInfo]) -> usize {
    let is_copy = |step: &&StepInfo| step.kind == StepKind::Copy && !step.label.contains("_ROWS");
    steps.iter().filter(is_copy).filter(|step| step.shape.iter().product::<usize>() == len).count()
}

#[track_caller]
fn assert_planned_once(sketch: impl Fn(i64) -> Sketch) {
    for device in [Device::Cpu, Device::Vulkan(None)] {
        let [short, long] = [20, 40].map(|turns| plan(&sketch(turns), on(device)));
        assert_eq!(short.len(), long.len());
        assert!(long.iter().all(|step| step.on_gpu == (device != Device::Cpu)));
    }
}

/// `a, b = b, a + b + i`, with each `a` on the way. The three share no memory rightly unless the order is kept.
fn fibonacci(turns: i64) -> Sketch {
    let step =
        body(&["i", "c", "a", "b"], &["c", "b", "next", "a"]).node("Sum", &["a", "b", "i"], &["next"], &[]);
    looping(turns, &[ints(&[0, 5]), ints(&[1, 7])], step)
}

fn fibonacci_answers(turns: i64) -> [Tensor; 3] {
    let mut pair = [[0i64, 5], [1, 7]];
    let mut seen = Vec::new();
    for turn in 0..turns {
        let [a, b] = pair;
        seen.extend(a);
        pair = [b, [0, 1].map(|at| a[at].wrapping_add(b[at]).wrapping_add(turn))];
    }
    [ints(&pair[0]), ints(&pair[1]), tensor(DType::I64, &[turns as usize, 2], seen)]
}

#[test]
fn carried_values_may_take_each_others_places() {
    for turns in [3, 4, 301] {
        fibonacci(turns).expect(&fibonacci_answers(turns));
    }
    assert_planned_once(fibonacci);
    let swap = body(&["i", "c", "a", "b", "d"], &["c", "b", "a", "turned"]).node(
        "Transpose",
        &["d"],
        &["turned"],
        &[],
    );
    let square = floats(&[2, 2], 1..5);
    looping(7, &[floats(&[1], [1]), floats(&[1], [2]), square], swap).expect(&[
        floats(&[1], [2]),
        floats(&[1], [1]),
        floats(&[2, 2], [1, 3, 2, 4]),
    ]);
}

#[test]
fn a_body_may_be_split_between_back_ends_or_submissions() {
    let step = body(&["i", "c", "x"], &["c", "next"])
        .node("Cast", &["i"], &["real"], &[("to", Int(1))])
        .node("MatMul", &["x", "swap"], &["turned"], &[])
        .node("Add", &["turned", "real"], &["next"], &[]);
    let sketch = looping(5, &[floats(&[1, 2], [1, 2])], step).input("swap", floats(&[2, 2], [0, 1, 1, 0]));
    let narrow = GpuOptions { hide_features: true, ..as_gpu() };
    let steps = plan(&sketch, on_vulkan(narrow.clone()));
    assert!(steps.iter().any(|step| step.on_gpu) && steps.iter().any(|step| !step.on_gpu));
    for gpu in [narrow, GpuOptions { work_a_submission: Some(1.0), ..as_gpu() }] {
        sketch.expect_with(on_vulkan(gpu), &[floats(&[1, 2], [12, 11])]);
    }
}

#[test]
fn a_scan_has_no_limit_on_its_turns() {
    const TURNS: usize = 100_003;
    let step = body(&["s", "x"], &["t", "t"]).node("Add", &["s", "x"], &["t"], &[]);
    let attributes =
        [("body", Graph(step)), ("num_scan_inputs", Int(1)), ("scan_input_directions", Ints(&[1]))];
    let sketch = Sketch::new(21)
        .input("start", scalar(0))
        .input("xs", tensor(DType::I64, &[TURNS], (1..=TURNS).rev()))
        .node("Scan", &["start", "xs"], &["sum", "sums"], &attributes)
        .output("sums");
    let sums = [tensor(DType::I64, &[TURNS], (1..=TURNS).map(|n| n * (n + 1) / 2))];
    for device in [Device::Cpu, Device::Vulkan(None)] {
        sketch.expect_with(on(device), &sums);
    }
}

/// Counts up to the outer `bound`, which is halved outside the turns.
fn counting(bound: f32) -> Sketch {
    let step = body(&["i", "c", "x"], &["more", "next", "next"])
        .weight("one", floats(&[], [1]))
        .weight("half", floats(&[], [0.5]))
        .node("Mul", &["bound", "half"], &["end"], &[])
        .node("Add", &["x", "one"], &["next"], &[])
        .node("Less", &["next", "end"], &["more"], &[]);
    looping(i64::MAX, &[floats(&[], [0])], step).input("bound", floats(&[], [2.0 * bound]))
}

#[test]
fn a_condition_ends_a_repeated_body() {
    for options in back_ends() {
        let mut session = counting(0.0).session(options).unwrap();
        for count in [70, 1, 70, 9] {
            let outputs = session.run(counting(count as f32).inputs, &Request::default()).unwrap().outputs;
            assert_eq!(outputs[0].1, floats(&[], [count]).into());
            assert_eq!(outputs[1].1, floats(&[count], 1..=count).into());
        }
    }
    assert_planned_once(|turns| counting(turns as f32));
    counting(100_001.0)
        .expect_with(on(Device::Cpu), &[floats(&[], [100_001]), floats(&[100_001], 1..=100_001)]);
}

#[test]
fn an_endless_loop_is_interrupted_and_leaves_its_model_usable() {
    thread_local!(static ASKED: Cell<usize> = const { Cell::new(0) });
    let endless = counting(f32::INFINITY);
    for device in [Device::Cpu, Device::Vulkan(None)] {
        let mut session = endless.session(on(device)).unwrap();
        session.run(counting(5.0).inputs, &Request::default()).unwrap();
        ASKED.set(0);
        let work = || assert!(session.run(endless.inputs.clone(), &Request::default()).is_err());
        assert!(interrupt::watching(|| ASKED.replace(ASKED.get() + 1) == 2, work).is_none());
        let outputs = session.run(counting(5.0).inputs, &Request::default()).unwrap().outputs;
        assert_eq!(outputs[0].1, floats(&[], [5]).into());
    }
    let error = endless.session(on(Device::Cpu)).unwrap().plan(Some(endless.inputs)).unwrap_err();
    assert!(error.kind == ErrorKind::Limit && error.message.contains("does not end"), "{error}");
}

#[test]
fn each_turn_of_a_step_is_timed() {
    for device in [Device::Cpu, Device::Vulkan(None)] {
        let sketch = fibonacci(6);
        let mut watch = Stopwatch::start(Timing::Steps);
        sketch
            .session(on(device))
            .unwrap()
            .run_timed(sketch.inputs, &Request::default(), &mut watch)
            .unwrap();
        watch.stop();
        assert_eq!(watch.steps().filter(|(step, _)| step.label.contains("+add")).count(), 6);
    }
}

/// Writes `i` into row `i` of a table, and gives what was there before.
fn filling(turns: i64) -> Sketch {
    let step = body(&["i", "c", "table"], &["c", "written", "before"])
        .weight("square", ints(&[1, 1]))
        .weight("row", ints(&[1, 3]))
        .node("Reshape", &["i", "square"], &["at"], &[])
        .node("Cast", &["i"], &["real"], &[("to", Int(1))])
        .node("Expand", &["real", "row"], &["update"], &[])
        .node("ScatterND", &["table", "at", "update"], &["written"], &[])
        .node("Gather", &["table", "i"], &["before"], &[]);
    looping(turns, &[floats(&[50, 3], 100..250)], step)
}

#[test]
fn a_scatter_in_a_loop_writes_in_place() {
    let table = (0..150).map(|at| if at < 3 * 40 { at / 3 } else { 100 + at });
    filling(40).expect(&[floats(&[50, 3], table), floats(&[40, 3], 100..220)]);
    filling(51).expect_error(ErrorKind::Input, "index 50 is out of range");
    assert_planned_once(filling);
    for device in [Device::Cpu, Device::Vulkan(None)] {
        assert_eq!(copies_of(150, &plan(&filling(40), on(device))), 0);
    }
}

#[test]
fn a_scatter_copies_only_a_source_that_is_needed_later() {
    let chain = Sketch::new(21)
        .input("x", floats(&[6], 0..6))
        .input("at", ints(&[1, 4]))
        .input("new", floats(&[2], [10, 20]))
        .node("ScatterElements", &["x", "at", "new"], &["first"], &[])
        .node("ScatterElements", &["first", "at", "new"], &["second"], &[("reduction", Text("add"))])
        .node("ReduceSum", &["first"], &["total"], &[])
        .node("ScatterElements", &["second", "at", "new"], &["third"], &[("reduction", Text("mul"))])
        .output("third")
        .output("total");
    let third = floats(&[6], [0, 200, 2, 3, 800, 5]);
    let total = floats(&[1], [40]);
    chain.expect(&[third.clone(), total.clone()]);
    assert_eq!(copies_of(6, &plan(&chain, on(Device::Cpu))), 1);
    let chain = chain.output("second");
    chain.expect(&[third, total, floats(&[6], [0, 20, 2, 3, 40, 5])]);
    assert_eq!(copies_of(6, &plan(&chain, on(Device::Cpu))), 2);
}

#[test]
fn a_tensor_that_grows_at_its_end_is_planned_once() {
    let growing = |turns| {
        let step = body(&["i", "c", "all", "column"], &["c", "longer", "next"])
            .node("Add", &["column", "i"], &["next"], &[])
            .node("Concat", &["all", "next", "column"], &["longer"], &[("axis", Int(-1))]);
        looping(turns, &[tensor(DType::I64, &[2, 1], [-1, -2]), tensor(DType::I64, &[2, 1], [0, 100])], step)
    };
    let row = [0, 0, 1, 0, 3, 1, 6, 3, 10, 6];
    let all = [-1].into_iter().chain(row).chain([-2]).chain(row.map(|x| x + 100));
    growing(5).expect(&[tensor(DType::I64, &[2, 11], all), tensor(DType::I64, &[2, 1], [10, 110])]);
    assert_planned_once(growing);
}

/// A Loop that starts from the sequence `[7]`, and gives it.
fn listing(turns: i64, step: Sketch) -> Sketch {
    let mut sketch = looping(turns, &[scalar(7)], step).node("SequenceConstruct", &["in0"], &["list"], &[]);
    sketch.graph().node[0].input[2] = "list".into();
    sketch
}

#[test]
fn a_sequence_that_grows_at_its_end_is_planned_once() {
    let step = body(&["i", "c", "list"], &["c", "longest"])
        .node("Neg", &["i"], &["negative"], &[])
        .node("SequenceInsert", &["list", "i"], &["longer"], &[])
        .node("SequenceInsert", &["longer", "negative"], &["longest"], &[]);
    let elements = [7].into_iter().chain((0..5).flat_map(|turn| [turn, -turn]));
    listing(5, step.clone()).expect(&Vec::from_iter(elements.map(scalar)));
    assert_planned_once(|turns| listing(turns, step.clone()));
}

/// Copying the sequence at each turn would take hours.
#[test]
fn a_sequence_that_its_body_reads_grows_with_no_copy() {
    let step = body(&["i", "c", "list"], &["c", "same"])
        .node("SequenceLength", &["list"], &["length"], &[])
        .node("SequenceInsert", &["list", "length"], &["longer"], &[])
        .node("Identity", &["longer"], &["same"], &[]);
    let elements = [7].into_iter().chain(1..=90_000);
    listing(90_000, step).expect_with(on(Device::Cpu), &Vec::from_iter(elements.map(scalar)));
}

#[test]
fn the_first_turn_may_settle_the_shapes() {
    let summing = |turns| {
        let step = body(&["i", "c", "sum"], &["c", "next"]).node("Add", &["sum", "row"], &["next"], &[]);
        looping(turns, &[floats(&[], [1])], step).input("row", floats(&[2], [1, 2]))
    };
    summing(9).expect(&[floats(&[2], [10, 19])]);
    assert_planned_once(summing);
}

#[test]
fn of_nested_loops_the_longer_is_repeated() {
    let nested = |outer, inner| {
        let innermost = body(&["j", "d", "y"], &["d", "z"]).node("Sum", &["y", "i", "j"], &["z"], &[]);
        let step = body(&["i", "c", "x"], &["c", "next"]).node(
            "Loop",
            &["inner", "", "x"],
            &["next"],
            &[("body", Graph(innermost))],
        );
        looping(outer, &[scalar(0)], step).input("inner", scalar(inner))
    };
    for (outer, inner) in [(5, 30), (30, 5)] {
        nested(outer, inner).expect(&[scalar(30 * 10 + 5 * 435)]);
    }
    assert_planned_once(|turns| nested(turns, 5));
    assert_planned_once(|turns| nested(5, turns));
}

/// 2,048 is the last whole number that float16 can add 1 to.
#[test]
fn carried_halves_keep_float32_until_the_output() {
    let half = |value: i32| tensor(DType::F16, &[], [value]);
    let step = body(&["i", "c", "x"], &["c", "next"]).weight("one", half(1)).node(
        "Add",
        &["x", "one"],
        &["next"],
        &[],
    );
    looping(9, &[half(2048)], step).expect(&[half(2056)]);
}

/// Adds up a slice of `0..100` at each turn, from `start + slope * i` to `len` further on.
fn sliding(turns: i64, [start, slope, len, step]: [i64; 4]) -> Sketch {
    let turn = body(&["i", "c"], &["c", "sum"])
        .weight("slope", ints(&[slope]))
        .weight("len", ints(&[len]))
        .weight("step", ints(&[step]))
        .node("Mul", &["i", "slope"], &["moved"], &[])
        .node("Add", &["moved", "start"], &["from"], &[])
        .node("Add", &["from", "len"], &["to"], &[])
        .node("Slice", &["all", "from", "to", "", "step"], &["window"], &[])
        .node("ReduceSum", &["window"], &["sum"], &[("keepdims", Int(0))]);
    looping(turns, &[], turn).input("start", ints(&[start])).input("all", floats(&[100], 0..100))
}

#[test]
fn a_window_that_slides_evenly_is_planned_once() {
    let even = [
        ([0, 2, 3, 1], [3, 9, 15, 21, 27]),
        ([-3, -1, 2, 1], [195, 193, 191, 189, 187]),
        ([10, 1, -4, -2], [18, 20, 22, 24, 26]),
    ];
    // These run over the end, and over a change of sign.
    let uneven = [([94, 1, 4, 1], [382, 386, 390, 294, 197]), ([-3, 1, 1, 1], [97, 98, 0, 0, 1])];
    for (window, sums) in even.into_iter().chain(uneven) {
        sliding(5, window).expect(&[floats(&[5], sums)]);
    }
    for (window, _) in even {
        assert_planned_once(|turns| sliding(turns, window));
    }
}

/// Adds element `i` of a list of three while there is one, and then doubles.
fn branching(turns: i64) -> Sketch {
    let add = body(&[], &["sum"]).node("Gather", &["list", "i"], &["term"], &[]).node(
        "Add",
        &["x", "term"],
        &["sum"],
        &[],
    );
    let double = body(&[], &["twice"]).node("Add", &["x", "x"], &["twice"], &[]);
    let step = body(&["i", "c", "x"], &["c", "next"])
        .weight("three", scalar(3))
        .node("Less", &["i", "three"], &["has"], &[])
        .node("If", &["has"], &["next"], &[("then_branch", Graph(add)), ("else_branch", Graph(double))]);
    looping(turns, &[scalar(0)], step).input("list", ints(&[1, 2, 4]))
}

#[test]
fn a_small_branch_is_planned_once_and_fails_only_where_it_is_taken() {
    branching(6).expect(&[scalar(56)]);
    assert_planned_once(branching);
    let mut short = branching(6);
    short.inputs.last_mut().unwrap().1 = ints(&[1, 2]).into();
    short.expect_error(ErrorKind::Input, "index 2 is out of range");
}

/// Adds seeded nodes over matrices of 4 x 4, whose names start with `prefix`. `values` has the carried ones.
/// Returns those of the next turn, and one more.
fn random_turn(
    mut sketch: Sketch,
    seed: u64,
    prefix: &str,
    turn: &str,
    values: &[String],
) -> (Sketch, Vec<String>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = [values, &["fixed".into()]].concat();
    for index in 0..random.usize(1..7) {
        let [x, y] = [0, 1].map(|_| values[random.usize(..values.len())].clone());
        let [new, row, at] = ["new", "row", "at"].map(|word| format!("{prefix}{word}{index}"));
        sketch = match random.u8(..8) {
            0 => sketch.node("Sub", &[&x, &y], &[&new], &[]),
            1 => sketch.node("Tanh", &[&x], &[&new], &[]),
            2 => sketch.node("Transpose", &[&x], &[&new], &[]),
            3 => sketch.node("MatMul", &[&x, &y], &[&row], &[]).node("Tanh", &[&row], &[&new], &[]),
            4 => sketch.node("Concat", &[&x, &y], &[&row], &[("axis", Int(0))]).node(
                "Gather",
                &[&row, "picks"],
                &[&new],
                &[],
            ),
            _ => sketch
                .node("Gather", &["rows", turn], &[&at], &[])
                .node("GatherND", &[&y, &at], &[&row], &[])
                .node(
                    "ScatterND",
                    &[&x, &at, &row],
                    &[&new],
                    &[("reduction", Text(["none", "add"][index % 2]))],
                ),
        };
        values.push(new);
    }
    let mut recent = || values[random.usize(..values.len()).max(random.usize(..values.len()))].clone();
    (sketch, vec![recent(), recent(), recent(), recent()])
}

#[test]
fn a_random_body_gives_what_its_turns_give_when_written_out() {
    let random = &mut fastrand::Rng::with_seed(1);
    let carried = [0, 1, 2].map(|_| noise(&[4, 4], random));
    let fixed = noise(&[4, 4], random);
    let with_tables = |sketch: Sketch| {
        let rows = tensor(DType::I64, &[4, 1, 1], [2, 0, -1, 1]);
        sketch.input("fixed", fixed.clone()).weight("rows", rows).weight("picks", ints(&[6, 1, 4, 3]))
    };
    for seed in 0..150 {
        let names = ["a", "b", "d"].map(String::from);
        let (step, outputs) = random_turn(body(&["i", "c", "a", "b", "d"], &["c"]), seed, "", "i", &names);
        let repeated =
            with_tables(looping(4, &carried, outputs.iter().fold(step, |step, name| step.output(name))));

        let mut flat =
            names.iter().zip(&carried).fold(Sketch::new(21), |flat, (name, x)| flat.input(name, x.clone()));
        let mut values = names.to_vec();
        let mut slices = Vec::new();
        for turn in 0..4 {
            let number = format!("turn{turn}");
            (flat, values) = random_turn(flat.weight(&number, scalar(turn)), seed, &number, &number, &values);
            slices.extend(values.pop());
        }
        let flat = with_tables(values.iter().chain(&slices).fold(flat, |flat, name| flat.output(name)));
        let mut expected = flat.reference().unwrap();
        flat.expect_with(on(Device::Cpu), &expected);
        let stack = floats(&[4, 4, 4], expected.split_off(3).iter().flat_map(Tensor::to_f64s));
        expected.push(stack);
        repeated.expect_with(on(Device::Cpu), &expected);
        if seed % 3 == 0 {
            repeated.expect_with(on(Device::Vulkan(None)), &expected);
        }
    }
}

#[test]
fn a_short_loop_over_layers_or_large_tensors_is_unrolled() {
    let doubling = (0..5 * 64 * 64).map(|at| if at / 64 % 64 == at % 64 { 2 } else { 0 });
    let layer = body(&["i", "c", "x"], &["c", "next"])
        .weight("layers", floats(&[5, 64, 64], doubling))
        .node("Gather", &["layers", "i"], &["weights"], &[])
        .node("MatMul", &["x", "weights"], &["next"], &[]);
    let layers = looping(5, &[floats(&[1, 64], 0..64)], layer);
    layers.expect(&[floats(&[1, 64], (0..64).map(|x| 32 * x))]);
    assert_eq!(
        plan(&layers, on(Device::Cpu)).iter().filter(|step| step.label.starts_with("MUL_MAT")).count(),
        5
    );

    let smoothing = |turns| {
        let step = body(&["i", "c", "x"], &["c", "next"]).node("Softmax", &["x"], &["next"], &[]);
        looping(turns, &[Tensor::zeros(DType::F32, &[512, 512]).unwrap()], step)
    };
    assert_eq!([5, 65].map(|turns| plan(&smoothing(turns), on(Device::Cpu)).len() >= 5), [true, false]);
}
