//! Attention and norms as exporters spell them out: what they are fused into, and that the answers hold.

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::session::{Device, Options};

use crate::kernels::variants::{as_gpu, variants};
use crate::kernels::{agree, each_simd};
use crate::sketch::*;

fn kinds(sketch: &Sketch, options: Options) -> Vec<String> {
    let steps = sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
    let kinds = steps.iter().filter_map(|step| step.label.split(' ').next());
    kinds.filter(|kind| !kind.ends_with("LOAD")).map(String::from).collect()
}

/// From `q`, `kt`, `v` and `mask`, as PyTorch exports it.
fn attend(sketch: Sketch) -> Sketch {
    (sketch.weight("scale", floats(&[], [0.6])).weight("zero", floats(&[], [0])))
        .node("Mul", &["q", "scale"], &["sq"], &[])
        .node("Mul", &["kt", "scale"], &["sk"], &[])
        .node("MatMul", &["sq", "sk"], &["raw"], &[])
        .node("Add", &["raw", "mask"], &["scores"], &[])
        .node("Softmax", &["scores"], &["p"], &[])
        .node("IsNaN", &["p"], &["is_nan"], &[])
        .node("Where", &["is_nan", "zero", "p"], &["weights"], &[])
        .node("MatMul", &["weights", "v"], &["y"], &[])
        .output("y")
}

/// It hides a third of the keys, and all of them from the second query.
fn mask(queries: usize, keys: usize, random: &mut fastrand::Rng) -> Tensor {
    let hides = |at: usize| at / keys == 1 || random.u8(..3) == 0;
    floats(
        &[queries, keys],
        (0..queries * keys).map(hides).map(|hides| if hides { f32::NEG_INFINITY } else { 0.0 }),
    )
}

#[test]
fn attention_is_one_step_in_each_variant() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut seen = Vec::new();
    let sizes = [(70, 45, 16, 40), (20, 33, 64, 64), (9, 5, 4, 8), (10, 150, 256, 256), (2, 150, 40, 24)];
    for (queries, keys, depth, width) in sizes {
        let sketch = (Sketch::new(18).input("q", noise(&[2, queries, depth], random)))
            .input("kt", noise(&[2, depth, keys], random))
            .input("v", noise(&[2, keys, width], random))
            .input("mask", mask(queries, keys, random));
        let sketch = attend(sketch);
        assert_eq!(kinds(&sketch, on_vulkan(as_gpu())), ["FLASH_ATTN"]);
        seen.extend(variants(&sketch, on_vulkan(as_gpu())));
        let tiny = GpuOptions { max_binding_bytes: Some(8192), ..GpuOptions::default() };
        assert_eq!(kinds(&sketch, on(Device::Cpu)), ["FLASH_ATTN"]);
        agree(
            &sketch,
            [each_simd(), vec![on(Device::Vulkan(None)), on_vulkan(as_gpu()), on_vulkan(tiny)]].concat(),
        );
    }
    assert_eq!(seen[..3], ["attention_tiled:4", "attention_tiled:2", "attention_tiled:1"]);
    assert_eq!(seen[3..], ["attention_split:1", "attention_token:1"]);
}

#[test]
fn the_attention_operator_keeps_its_scores_out_of_memory_under_a_mask() {
    let random = &mut fastrand::Rng::with_seed(5);
    let [q, k, v] = [20, 33, 33].map(|tokens| noise(&[2, 3, tokens, 16], random));
    let sketch = Sketch::single("Attention", 24, &[], &[q, k, v, mask(20, 33, random)]);
    for options in [on(Device::Cpu), on_vulkan(as_gpu())] {
        assert!(kinds(&sketch, options.clone()).contains(&"FLASH_ATTN".into()));
        agree(&sketch, vec![options]);
    }
}

#[test]
fn attention_skips_the_keys_outside_its_spans() {
    let random = &mut fastrand::Rng::with_seed(6);
    let many_cores = on_vulkan(GpuOptions { cores: Some(16), ..as_gpu() });
    let no_subgroups = on_vulkan(GpuOptions { hide_features: true, cores: Some(16), ..as_gpu() });
    // Queries, keys, the head size, and the windows.
    let cases = [
        (70, 70, 16, -1, 0),
        (40, 90, 8, 30, 5),
        (1, 600, 128, -1, 0),
        (3, 200, 20, 120, -1),
        (10, 40, 256, 3, 0),
        (30, 9, 12, 2, 0),
    ];
    for (queries, keys, size, left, right) in cases {
        let lengths = [keys, keys / 2];
        let q = noise(&[2, 4, queries, size], random);
        let [k, v] = [(); 2].map(|()| noise(&[2, 2, keys, size], random));
        let attributes = [("left_window_size", Attr::Int(left)), ("right_window_size", Attr::Int(right))];
        let sketch = |k: &Tensor, v: &Tensor| {
            (Sketch::new(25).input("q", q.clone()).input("k", k.clone()).input("v", v.clone()))
                .input("lengths", ints(&lengths.map(|length| length as i64)))
                .node("Attention", &["q", "k", "v", "", "", "", "lengths"], &["y"], &attributes)
                .output("y")
        };
        let is_padding = |at: usize| at / size % keys >= lengths[at / size / keys / 2];
        let spoilt = |x: &Tensor| {
            floats(
                x.shape(),
                x.to_f64s().into_iter().enumerate().map(|(at, x)| if is_padding(at) { f64::NAN } else { x }),
            )
        };
        let expected = sketch(&k, &v).reference().unwrap();
        let mut others = vec![on(Device::Reference), on(Device::Vulkan(None)), on_vulkan(as_gpu())];
        if queries < 4 {
            others.extend([many_cores.clone(), no_subgroups.clone()]);
        }
        for options in [each_simd(), others].concat() {
            sketch(&spoilt(&k), &spoilt(&v)).expect_with(options, &expected);
        }
        if keys == 600 {
            assert_eq!(variants(&sketch(&k, &v), many_cores.clone()).last().unwrap(), "attention_token:4");
            assert_eq!(variants(&sketch(&k, &v), no_subgroups.clone()).last().unwrap(), "attention_split:5");
        }
    }
}

#[test]
fn scores_that_are_also_an_output_stay_apart() {
    let random = &mut fastrand::Rng::with_seed(2);
    let inputs = [("q", [6, 8]), ("kt", [8, 6]), ("v", [6, 8]), ("mask", [6, 6])];
    let sketch =
        inputs.iter().fold(Sketch::new(18), |sketch, (name, shape)| sketch.input(name, noise(shape, random)));
    let sketch = attend(sketch).output("scores");
    assert!(kinds(&sketch, on(Device::Vulkan(None))).contains(&"SOFT_MAX".into()));
    agree(&sketch, back_ends());
}

#[test]
fn the_three_projections_are_one_product() {
    let random = &mut fastrand::Rng::with_seed(3);
    let mut sketch =
        (Sketch::new(18).input("x", noise(&[2, 7, 24], random)).input("mask", mask(7, 7, random)))
            .weight("heads", ints(&[2, 7, 3, 8]));
    for (name, order) in [("q", [0, 2, 1, 3]), ("kt", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])] {
        let [w, b, raw, biased, split] =
            ["w", "b", "raw", "biased", "split"].map(|part| format!("{name}_{part}"));
        sketch = (sketch.weight(&w, noise(&[24, 24], random)).weight(&b, noise(&[24], random)))
            .node("MatMul", &["x", &w], &[&raw], &[])
            .node("Add", &[&b, &raw], &[&biased], &[])
            .node("Reshape", &[&biased, "heads"], &[&split], &[])
            .node("Transpose", &[&split], &[name], &[("perm", Attr::Ints(&order))]);
    }
    let sketch = attend(sketch);
    assert_eq!(kinds(&sketch, on(Device::Vulkan(None))), ["MUL_MAT", "FLASH_ATTN"]);
    agree(&sketch, [back_ends(), vec![on_vulkan(as_gpu())]].concat());
}

/// The variance is taken along `spread_axis`, and the mean, if it is `centered`, along `axis`.
fn norm(centered: bool, axis: i64, spread_axis: i64) -> Sketch {
    let x = noise(&[6, 6, 6], &mut fastrand::Rng::with_seed(4));
    let sketch =
        Sketch::new(13).input("x", x).weight("two", floats(&[], [2])).weight("epsilon", floats(&[], [0.01]));
    let d = if centered { "d" } else { "x" };
    let sketch = (sketch.node("ReduceMean", &["x"], &["mean"], &[("axes", Attr::Ints(&[axis]))]))
        .node("Sub", &["x", "mean"], &["d"], &[])
        .node("Pow", &[d, "two"], &["squares"], &[])
        .node("ReduceMean", &["squares"], &["variance"], &[("axes", Attr::Ints(&[spread_axis]))])
        .node("Add", &["variance", "epsilon"], &["padded"], &[])
        .node("Sqrt", &["padded"], &["spread"], &[]);
    match centered {
        true => sketch.node("Div", &[d, "spread"], &["y"], &[]),
        false => sketch.node("Reciprocal", &["spread"], &["r"], &[]).node("Mul", &["r", d], &["y"], &[]),
    }
    .output("y")
}

#[test]
fn a_spelled_out_norm_is_one_step() {
    let cases = [
        (norm(true, 2, 2), &["NORM"][..]),
        (norm(true, 1, 1), &["NORM"]),
        (norm(false, 2, 2), &["RMS_NORM"]),
        (norm(true, 1, 2), &["SUM", "MAP", "RMS_NORM"]),
    ];
    for (sketch, expected) in cases {
        assert_eq!(kinds(&sketch, on(Device::Cpu)), expected);
        agree(&sketch, back_ends());
    }
}
