//! Decoders whose caches grow in place. Each step is compared with the plain reference, which copies its caches.

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::plan::{Activity, Stopwatch, Timing};
use vulkonnx_engine::session::{Device, Options, Request, Session};

use crate::kernels::variants::as_gpu;
use crate::sketch::Attr::{Int, Ints};
use crate::sketch::*;

const HEADS: usize = 4;
const GROUPS: usize = 2;
const SIZE: usize = 8;
const WIDTH: usize = 12;
const PRESENT: [&str; 2] = ["present_k", "present_v"];

/// One layer, from `x` and `mask` to `y`, with `q`, `k` and `v` as `[batch, tokens, features]` in between.
fn layer(attend: impl FnOnce(Sketch) -> Sketch) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut sketch = ["x", "mask", "past_k", "past_v"].into_iter().fold(Sketch::new(24), Sketch::parameter);
    sketch = sketch.weight("gains", noise(&[WIDTH], random)).node(
        "RMSNormalization",
        &["x", "gains"],
        &["normal"],
        &[],
    );
    for (name, heads) in [("q", HEADS), ("k", GROUPS), ("v", GROUPS)] {
        let weights = format!("{name}_weights");
        let exact_in_f16 =
            tensor(DType::F16, &[WIDTH, heads * SIZE], noise(&[WIDTH, heads * SIZE], random).values());
        sketch = sketch.weight(&weights, floats(exact_in_f16.shape(), exact_in_f16.values()));
        sketch = sketch.node("MatMul", &["normal", &weights], &[name], &[]);
    }
    let sketch = sketch.weight("one", ints(&[1])).weight("two", ints(&[2])).weight("middle", ints(&[1, 2]));
    attend(sketch).output("y").output(PRESENT[0]).output(PRESENT[1])
}

/// As onnxruntime-genai writes it.
fn grouped_query(window: i64) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(2);
    let attributes = [
        ("num_heads", Int(HEADS as i64)),
        ("kv_num_heads", Int(GROUPS as i64)),
        ("do_rotary", Int(1)),
        ("local_window_size", Int(window)),
    ];
    let inputs = ["q", "k", "v", "past_k", "past_v", "lasts", "total", "cos", "sin"];
    layer(|sketch| {
        (sketch.weight("cos", noise(&[800, SIZE / 2], random)).weight("sin", noise(&[800, SIZE / 2], random)))
            .node("ReduceSum", &["mask", "one"], &["lengths"], &[("keepdims", Int(0))])
            .node("Sub", &["lengths", "one"], &["wide_lasts"], &[])
            .node("Cast", &["wide_lasts"], &["lasts"], &[("to", Int(6))])
            .node("Shape", &["mask"], &["width"], &[("start", Int(1))])
            .node("Cast", &["width"], &["total"], &[("to", Int(6))])
            .node("com.microsoft:GroupQueryAttention", &inputs, &["y", PRESENT[0], PRESENT[1]], &attributes)
    })
}

fn with_seen_keys(sketch: Sketch) -> Sketch {
    (sketch.node("Cast", &["mask"], &["flags"], &[("to", Int(9))])).node(
        "Unsqueeze",
        &["flags", "middle"],
        &["seen"],
        &[],
    )
}

/// The keys up to a position that only the run computes, as where a model compares them with `position_ids`.
fn with_early_keys(sketch: Sketch) -> Sketch {
    (sketch.weight("first", floats(&[], [0])).weight("step", floats(&[], [1])))
        .weight("factor", floats(&[], [100]))
        .node("Shape", &["mask"], &["widths"], &[("start", Int(1))])
        .node("Squeeze", &["widths"], &["width"], &[])
        .node("Cast", &["width"], &["end"], &[("to", Int(1))])
        .node("Range", &["first", "end", "step"], &["keys"], &[])
        .node("Abs", &["x"], &["sizes"], &[])
        .node("ReduceMax", &["sizes"], &["greatest"], &[("keepdims", Int(0))])
        .node("Mul", &["greatest", "factor"], &["position"], &[])
        .node("LessOrEqual", &["keys", "position"], &["seen"], &[])
}

fn attention_operator(window: i64) -> Sketch {
    let attributes = [
        ("q_num_heads", Int(HEADS as i64)),
        ("kv_num_heads", Int(GROUPS as i64)),
        ("is_causal", Int(1)),
        ("left_window_size", Int(window)),
    ];
    let inputs = ["q", "k", "v", "seen", "past_k", "past_v"];
    layer(|sketch| {
        with_seen_keys(sketch).node("Attention", &inputs, &["y", PRESENT[0], PRESENT[1]], &attributes)
    })
}

/// As PyTorch exports it: Concat, repeated heads, and shape arithmetic on the length.
fn spelled_out() -> Sketch {
    spelled_out_with(with_seen_keys)
}

fn spelled_out_with(mask: fn(Sketch) -> Sketch) -> Sketch {
    layer(|sketch| {
        let mut sketch = mask(sketch)
            .weight("split", ints(&[0, 0, -1, SIZE as i64]))
            .weight("repeats", ints(&[(HEADS / GROUPS) as i64]))
            .weight("heads", ints(&[-1, HEADS as i64]))
            .weight("scale", floats(&[], [0.4]))
            .weight("zero", floats(&[], [0]))
            .weight("hidden", floats(&[], [f32::NEG_INFINITY]));
        for name in ["q", "k", "v"] {
            let [split, new] = ["split", "new"].map(|part| format!("{name}_{part}"));
            sketch = (sketch.node("Reshape", &[name, "split"], &[&split], &[])).node(
                "Transpose",
                &[&split],
                &[&new],
                &[("perm", Ints(&[0, 2, 1, 3]))],
            );
        }
        for name in ["k", "v"] {
            let [past, present] = ["past", "present"].map(|part| format!("{part}_{name}"));
            let [new, outer, inner, five, wide, four, repeated, all] =
                ["new", "outer", "inner", "five", "wide", "four", "repeated", "all"]
                    .map(|part| format!("{name}_{part}"));
            sketch = (sketch.node("Concat", &[&past, &new], &[&present], &[("axis", Int(-2))]))
                .node("Shape", &[&present], &[&outer], &[("end", Int(2))])
                .node("Shape", &[&present], &[&inner], &[("start", Int(2))])
                .node("Concat", &[&outer, "repeats", &inner], &[&five], &[("axis", Int(0))])
                .node("Concat", &["heads", &inner], &[&four], &[("axis", Int(0))])
                .node("Unsqueeze", &[&present, "two"], &[&wide], &[])
                .node("Expand", &[&wide, &five], &[&repeated], &[])
                .node("Reshape", &[&repeated, &four], &[&all], &[]);
        }
        (sketch.node("Transpose", &["k_all"], &["kt"], &[("perm", Ints(&[0, 1, 3, 2]))]))
            .node("Mul", &["kt", "scale"], &["scaled"], &[])
            .node("MatMul", &["q_new", "scaled"], &["products"], &[])
            .node("Where", &["seen", "zero", "hidden"], &["bias"], &[])
            .node("Add", &["products", "bias"], &["scores"], &[])
            .node("Softmax", &["scores"], &["weights"], &[])
            .node("MatMul", &["weights", "v_all"], &["y"], &[])
    })
}

/// Some exports return their keys after a cast to the type that they have.
fn with_cast_keys(mut sketch: Sketch) -> Sketch {
    let mut outputs = sketch.graph().node.iter_mut().flat_map(|node| &mut node.output);
    *outputs.find(|name| *name == PRESENT[0]).unwrap() = "joined".into();
    sketch.node("Cast", &["joined"], &[PRESENT[0]], &[("to", Int(1))])
}

/// As optimum merges a decoder: its whole graph is a branch of an If. The other branch is never taken here.
fn merged(mut decoder: Sketch) -> Sketch {
    decoder.graph().input.clear();
    let outputs = ["merged_y", "present_merged_k", "present_merged_v"];
    let branches = [("then_branch", Attr::Graph(decoder.clone())), ("else_branch", Attr::Graph(decoder))];
    let sketch = ["x", "mask", "past_k", "past_v"].into_iter().fold(Sketch::new(24), Sketch::parameter);
    let sketch = sketch.input("has_cache", tensor(DType::Bool, &[1], [1])).node(
        "If",
        &["has_cache"],
        &outputs,
        &branches,
    );
    outputs.into_iter().fold(sketch, Sketch::output)
}

fn devices() -> [Options; 3] {
    [on(Device::Cpu), on(Device::Vulkan(None)), on_vulkan(GpuOptions { cores: Some(8), ..as_gpu() })]
}

/// A model on a back end and on the reference.
struct Decoder {
    tested: Session,
    reference: Session,
    /// Those that never change.
    inputs: Vec<(String, Nested)>,
    random: fastrand::Rng,
    /// The steps at which the back end has planned or recorded.
    planned: usize,
}

#[derive(Clone)]
struct Sequences {
    kept: Vec<Nested>,
    expected: Vec<Nested>,
    /// The padding that follows each one.
    padding: Vec<usize>,
    width: usize,
}

impl Sequences {
    fn new(padding: &[usize]) -> Self {
        let empty =
            || vec![Nested::from(Tensor::zeros(DType::F32, &[padding.len(), GROUPS, 0, SIZE]).unwrap()); 2];
        Self { kept: empty(), expected: empty(), padding: padding.into(), width: 0 }
    }

    #[track_caller]
    fn check(&self) {
        for (kept, expected) in self.kept.iter().zip(&self.expected) {
            assert_close(kept.leaves()[0].on_host().unwrap(), expected.leaves()[0], "a cache");
        }
    }
}

impl Decoder {
    fn new(sketch: &Sketch, options: Options) -> Self {
        Self {
            tested: sketch.session(options).unwrap(),
            reference: sketch.session(Options { optimize: false, ..on(Device::Reference) }).unwrap(),
            inputs: sketch.inputs.clone(),
            random: fastrand::Rng::with_seed(3),
            planned: 0,
        }
    }

    #[track_caller]
    fn step(&mut self, sequences: Sequences, tokens: usize) -> Sequences {
        let Sequences { kept, expected, padding, width } = sequences;
        let width = width + tokens;
        let mask =
            padding.iter().flat_map(|padding| (0..width).map(move |at| i64::from(at + padding < width)));
        let shared = [
            noise(&[padding.len(), tokens, WIDTH], &mut self.random),
            tensor(DType::I64, &[padding.len(), width], mask),
        ];
        let inputs = |caches: Vec<Nested>| {
            let values = shared.iter().cloned().map(Nested::from).chain(caches);
            Vec::from_iter(
                ["x", "mask", "past_k", "past_v"]
                    .map(String::from)
                    .into_iter()
                    .zip(values)
                    .chain(self.inputs.clone()),
            )
        };
        let keep = self.tested.model().graph.outputs[1..3].iter().map(|port| port.name.clone()).collect();
        let request = Request { keep, ..Request::default() };
        let mut watch = Stopwatch::start(Timing::Steps);
        let got = self.tested.run_timed(inputs(kept), &request, &mut watch).unwrap().outputs;
        self.planned += usize::from(watch.laps().iter().any(|lap| lap.activity == Activity::Compile));
        let wanted = self.reference.run(inputs(expected), &Request::default()).unwrap().outputs;
        for ((name, got), (_, wanted)) in
            got.iter().zip(&wanted).filter(|(got, _)| !got.0.starts_with("present"))
        {
            assert_close(
                got.leaves()[0],
                wanted.leaves()[0],
                &format!("{name} at {width} on {:?}", self.tested.options()),
            );
        }
        let caches = |outputs: Vec<(String, Nested)>| {
            outputs.into_iter().skip(1).take(2).map(|output| output.1).collect()
        };
        Sequences { kept: caches(got), expected: caches(wanted), padding, width }
    }
}

fn all_forms() -> [Sketch; 8] {
    [
        grouped_query(-1),
        grouped_query(100),
        attention_operator(-1),
        attention_operator(20),
        spelled_out(),
        spelled_out_with(with_early_keys),
        with_cast_keys(spelled_out()),
        merged(spelled_out()),
    ]
}

#[test]
fn one_plan_serves_a_bucket_and_the_cache_grows_in_place() {
    for sketch in all_forms() {
        for options in devices() {
            let mut decoder = Decoder::new(&sketch, options);
            let mut sequences = decoder.step(Sequences::new(&[0]), 186);
            let mut moves = 0;
            for _ in 0..12 {
                sequences = decoder.step(sequences, 1);
                moves += usize::from(sequences.kept[0].leaves()[0].new_bytes() > 0);
            }
            sequences.check();
            // The prompt, its bucket and the next.
            assert_eq!((decoder.planned, moves), (3, 1));
        }
    }
}

#[test]
fn several_tokens_and_padded_sequences_are_appended() {
    for sketch in all_forms() {
        for options in devices() {
            let mut decoder = Decoder::new(&sketch, options);
            let mut sequences = decoder.step(Sequences::new(&[0, 0]), 3);
            for tokens in [1, 5, 1, 70, 2] {
                sequences = decoder.step(sequences, tokens);
            }
            sequences.check();
            let mut sequences = decoder.step(Sequences::new(&[0, 4, 2]), 7);
            for _ in 0..3 {
                sequences = decoder.step(sequences, 1);
                sequences.check();
            }
        }
    }
}

#[test]
fn no_lengths_come_back_from_the_device() {
    let mut decoder = Decoder::new(&grouped_query(-1), on(Device::Vulkan(None)));
    let mut sequences = Sequences::new(&[0, 2]);
    for tokens in [5, 1, 70] {
        sequences = decoder.step(sequences, tokens);
        let steps = decoder.tested.plan(None).unwrap();
        assert!(steps.iter().all(|step| step.on_gpu));
        assert_eq!(steps.iter().filter(|step| step.label.starts_with("DOWNLOAD")).count(), 1);
    }
}

#[test]
fn a_token_takes_few_dispatches() {
    for options in devices().into_iter().skip(1) {
        let mut decoder = Decoder::new(&grouped_query(-1), options);
        let sequences = decoder.step(Sequences::new(&[0, 1]), 9);
        decoder.step(sequences, 1).check();
        let steps = decoder.tested.plan(None).unwrap();
        let kinds = steps.iter().filter_map(|step| step.label.split(' ').next());
        let kinds = Vec::from_iter(kinds.filter(|kind| !kind.ends_with("LOAD") && *kind != "GET_ROWS"));
        assert_eq!(kinds, ["RMS_NORM_MUL_MAT", "MAP", "SET_ROWS", "FLASH_ATTN"]);
    }
}

#[test]
fn the_vector_kernel_takes_a_norm_in() {
    let gpu = GpuOptions { tiling: "vectors:2x32:2x8:32:16:1".parse().ok(), ..as_gpu() };
    let mut decoder = Decoder::new(&grouped_query(-1), Options { allows_f16: true, ..on_vulkan(gpu) });
    decoder.step(Sequences::new(&[0]), 3).check();
    let steps = decoder.tested.plan(None).unwrap();
    assert!(
        steps
            .iter()
            .any(|step| step.label.starts_with("RMS_NORM_MUL_MAT") && step.variant.starts_with("vectors"))
    );
}

#[test]
fn a_cache_of_half_floats_is_rounded() {
    let half = |shape: &[usize], values: &[f64]| tensor(DType::F16, shape, values.iter().copied());
    let inputs = ["third", "third", "third", "", "past_k", "past_v"];
    let sketch = (Sketch::new(24)
        .input("x", half(&[1, 1, 1, 4], &[1., 2., 4., 5.]))
        .weight("three", half(&[], &[3.])))
    .input("past_k", half(&[1, 1, 1, 4], &[0.; 4]))
    .input("past_v", half(&[1, 1, 1, 4], &[1.; 4]))
    .node("Div", &["x", "three"], &["third"], &[])
    .node("Attention", &inputs, &["y", PRESENT[0], PRESENT[1]], &[]);
    let sketch = ["y", PRESENT[0], PRESENT[1]].into_iter().fold(sketch, Sketch::output);
    let expected = half(&[1, 1, 2, 4], &[1., 1., 1., 1., 1. / 3., 2. / 3., 4. / 3., 5. / 3.]);
    for options in devices() {
        let request = Request { keep: PRESENT.map(String::from).into(), ..Request::default() };
        let outputs = sketch.session(options).unwrap().run(sketch.inputs.clone(), &request).unwrap().outputs;
        assert!(*outputs[2].1.leaves()[0].on_host().unwrap() == expected);
    }
}

#[test]
fn a_handle_never_changes() {
    for sketch in [grouped_query(-1), spelled_out()] {
        for options in devices() {
            let mut decoder = Decoder::new(&sketch, options);
            let prompt = decoder.step(Sequences::new(&[0, 3]), 6);
            let first = decoder.step(prompt.clone(), 1);
            let later = decoder.step(first.clone(), 1);
            let fork = decoder.step(first.clone(), 1);
            let ends = [later.clone(), fork.clone(), prompt.clone()].map(|from| decoder.step(from, 1));
            [prompt, first, later, fork].iter().chain(&ends).for_each(Sequences::check);
        }
    }
}

#[test]
fn a_cache_may_come_from_another_back_end_and_be_long() {
    let sketch = grouped_query(-1);
    let mut sequences = Sequences::new(&[0]);
    sequences.width = 700;
    sequences.kept = (0..2)
        .map(|seed| noise(&[1, GROUPS, 700, SIZE], &mut fastrand::Rng::with_seed(seed)).into())
        .collect();
    sequences.expected = sequences.kept.clone();
    for options in devices().into_iter().chain([on(Device::Cpu)]) {
        sequences = Decoder::new(&sketch, options).step(sequences, 1);
    }
    sequences.check();
}

/// The spare room of a cache must not reach any of these, so they are planned for each length.
#[test]
fn other_uses_of_the_length_are_exact() {
    let extras: [fn(Sketch) -> Sketch; 5] = [
        |sketch| sketch.node("Identity", &["weights"], &["extra"], &[]),
        |sketch| sketch.node("ReduceMean", &["present_v", "two"], &["extra"], &[]),
        |sketch| sketch.node("ReduceMin", &["scores"], &["extra"], &[]),
        |sketch| sketch.node("Shape", &["present_k"], &["extra"], &[]),
        |sketch| {
            (sketch.node("Softmax", &["bias"], &["shares"], &[])).node(
                "MatMul",
                &["shares", "present_v"],
                &["extra"],
                &[],
            )
        },
    ];
    for extra in extras {
        for options in [on(Device::Cpu), on(Device::Vulkan(None))] {
            let mut decoder = Decoder::new(&extra(spelled_out()).output("extra"), options);
            let mut sequences = decoder.step(Sequences::new(&[0]), 4);
            for _ in 0..3 {
                sequences = decoder.step(sequences, 1);
                assert_eq!(sequences.kept[0].leaves()[0].new_bytes(), 0);
            }
            sequences.check();
        }
    }
}

#[test]
fn either_of_two_equal_outputs_may_be_kept() {
    let sketch = (Sketch::new(18).input("x", floats(&[2], [1, -1])))
        .node("Relu", &["x"], &["a"], &[])
        .node("Relu", &["x"], &["b"], &[])
        .output("a")
        .output("b");
    for (options, kept) in devices().into_iter().zip(["b", "a", "b"]) {
        let request = Request { keep: vec![kept.into()], ..Request::default() };
        for (name, value) in
            sketch.session(options).unwrap().run(sketch.inputs.clone(), &request).unwrap().outputs
        {
            let tensor = if name == kept { value.leaves()[0].on_host().unwrap() } else { value.leaves()[0] };
            assert_close(tensor, &floats(&[2], [1, 0]), &name);
        }
    }
}

#[test]
fn only_the_rows_that_are_asked_for_are_multiplied() {
    let random = &mut fastrand::Rng::with_seed(4);
    let sketch = (Sketch::new(18).input("x", noise(&[2, 5, 6], random)))
        .weight("w", noise(&[6, 12], random))
        .weight("bias", noise(&[12], random))
        .node("MatMul", &["x", "w"], &["product"], &[])
        .node("Add", &["product", "bias"], &["sum"], &[])
        .node("Tanh", &["sum"], &["y"], &[])
        .output("y");
    let all = sketch.reference().unwrap().remove(0);
    let expected =
        floats(&[2, 1, 12], [4, 5 + 1].into_iter().flat_map(|row| all.values().skip(12 * row).take(12)));
    for options in devices() {
        let mut session = sketch.session(options).unwrap();
        let request = Request { rows: Some(("y".into(), vec![4, 1])), ..Request::default() };
        assert_close(
            session.run(sketch.inputs.clone(), &request).unwrap().outputs[0].1.leaves()[0],
            &expected,
            "y",
        );
        assert_eq!(
            session.plan(None).unwrap().iter().map(|step| step.flops).sum::<f64>(),
            2.0 * 2.0 * 6.0 * 12.0
        );
    }
}

#[test]
fn plans_are_dropped_by_their_bytes() {
    // Each length folds a constant of its own, of 16 MiB or more.
    let sketch =
        (Sketch::new(18).parameter("x").weight("zero", floats(&[], [0])).weight("step", floats(&[], [1])))
            .node("Size", &["x"], &["size"], &[])
            .node("Cast", &["size"], &["end"], &[("to", Int(1))])
            .node("Range", &["zero", "end", "step"], &["ramp"], &[])
            .node("Add", &["x", "ramp"], &["y"], &[])
            .output("y");
    let mut session = sketch.session(on(Device::Cpu)).unwrap();
    let mut is_planned = |len: usize| {
        let inputs = vec![("x".into(), Tensor::zeros(DType::F32, &[len]).unwrap().into())];
        let mut watch = Stopwatch::start(Timing::Steps);
        session.run_timed(inputs, &Request::default(), &mut watch).unwrap();
        watch.laps().iter().any(|lap| lap.activity == Activity::Compile)
    };
    assert!((2..100).all(&mut is_planned) && !is_planned(2));
    let large = 4 << 20;
    assert!((large..large + 6).all(&mut is_planned));
    assert!(!is_planned(large + 4) && is_planned(large));
}
