//! Activations in f16 on Vulkan: which tensors take it, that every kernel reads it, and what happens when it overflows.

use vulkonnx_engine::gpu::{F16Level, GpuOptions};
use vulkonnx_engine::session::{Device, Options, Request};

use crate::kernels::variants::{abilities, as_gpu};
use crate::kernels::{CONVS, PRODUCTS, conv, product};
use crate::sketch::Attr::{Int, Ints};
use crate::sketch::*;

const LEVELS: [F16Level; 3] = [F16Level::Storage, F16Level::Arithmetic, F16Level::Matrices];

pub fn in_f16(level: F16Level) -> Options {
    Options { allows_f16: true, ..on_vulkan(GpuOptions { f16: Some(level), ..as_gpu() }) }
}

/// Each element is within `share` of its tensor's greatest.
#[track_caller]
pub fn assert_near(sketch: &Sketch, options: Options, expected: &[Tensor], share: f64) {
    let place = format!("{options:?}");
    let outputs = sketch.run(options).unwrap_or_else(|error| panic!("{error}\n{place}"));
    assert_eq!(outputs.len(), expected.len());
    for (got, expected) in outputs.iter().flat_map(Nested::leaves).zip(expected) {
        assert_eq!(got.shape(), expected.shape());
        let expected = expected.to_f64s();
        let tolerance = share * expected.iter().fold(0.0, |most, x| x.abs().max(most));
        for (position, (x, y)) in got.to_f64s().into_iter().zip(expected).enumerate() {
            assert!((x - y).abs() <= tolerance, "{x} for {y} at position {position}\n{place}");
        }
    }
}

fn dtype_of(sketch: &Sketch, options: Options) -> &'static str {
    let mut session = sketch.session(options).unwrap();
    session.run(sketch.inputs.clone(), &Request::default()).unwrap();
    session.placement().unwrap().dtype
}

/// Convolutions, a pool, a norm and a product, all in `dtype`.
fn network(dtype: DType) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut draw = |shape: &[usize]| tensor(dtype, shape, noise(shape, random).to_f64s());
    let pads = [("pads", Ints(&[1; 4]))];
    (Sketch::new(20).input("x", draw(&[2, 3, 20, 20])))
        .weight("first", draw(&[32, 3, 3, 3]))
        .weight("second", draw(&[32, 32, 1, 1]))
        .weight("gains", draw(&[32]))
        .weight("last", draw(&[32, 24]))
        .node("Conv", &["x", "first"], &["a"], &pads)
        .node("Relu", &["a"], &["b"], &[])
        .node("Conv", &["b", "second"], &["c"], &[])
        .node("Add", &["b", "c"], &["d"], &[])
        .node("MaxPool", &["d"], &["e"], &[("kernel_shape", Ints(&[2, 2])), ("strides", Ints(&[2, 2]))])
        .node("Transpose", &["e"], &["f"], &[("perm", Ints(&[0, 2, 3, 1]))])
        .node("LayerNormalization", &["f", "gains"], &["g"], &[])
        .node("MatMul", &["g", "last"], &["y"], &[])
        .output("y")
}

#[test]
fn a_network_moves_and_holds_half_the_bytes() {
    let cost = |sketch: &Sketch, options: Options| {
        let mut session = sketch.session(options).unwrap();
        let bytes: f64 =
            session.plan(Some(sketch.inputs.clone())).unwrap().iter().map(|step| step.bytes).sum();
        [bytes, session.device_memory().unwrap().arena as f64]
    };
    let wide = cost(&network(DType::F32), on_vulkan(as_gpu()));
    let allowed = LEVELS.map(|level| (network(DType::F32), in_f16(level)));
    for (sketch, options) in allowed.into_iter().chain([(network(DType::F16), on_vulkan(as_gpu()))]) {
        let narrow = cost(&sketch, options.clone());
        assert!(narrow[0] <= 0.51 * wide[0] && narrow[1] <= 0.51 * wide[1], "{narrow:?} for {wide:?}");
        assert_eq!(dtype_of(&sketch, options.clone()), "f16");
        assert_near(&sketch, options, &sketch.reference().unwrap(), 5e-3);
    }
    assert_eq!(dtype_of(&network(DType::F32), on_vulkan(as_gpu())), "f32");
    assert!(abilities().f16_storage);
}

#[test]
fn every_kernel_reads_and_writes_f16() {
    let random = &mut fastrand::Rng::with_seed(2);
    let image = [noise(&[2, 6, 9, 8], random)];
    let rows = [noise(&[37, 70], random)];
    let mut sides = |queries| [queries, 45, 45].map(|tokens| noise(&[1, 2, tokens, 8], random));
    let mut sketches = vec![
        Sketch::single("Attention", 23, &[], &sides(12)),
        Sketch::single("Attention", 23, &[], &sides(2)),
        Sketch::single("AveragePool", 18, &[("kernel_shape", Ints(&[3, 2]))], &image),
        Sketch::single("Gather", 18, &[], &[rows[0].clone(), ints(&[36, 3, 20])]),
        Sketch::single("CumSum", 18, &[], &[rows[0].clone(), tensor(DType::I64, &[], [1])]),
        Sketch::single("Concat", 18, &[("axis", Int(1))], &[rows[0].clone(), rows[0].clone()]),
        conv(&(&[1, 8, 12, 12], &[8, 1, 9, 9], 1, 1, 4), true),
    ];
    sketches.extend(["Softmax", "ReduceMax", "Transpose"].map(|op| Sketch::single(op, 18, &[], &rows)));
    sketches.extend([1, 4, 5, 9].map(|index| conv(&CONVS[index], true)));
    sketches.extend([12, 130].map(|units| {
        (Sketch::new(20).input("x", noise(&[5, 2, 8], random)).weight("w", noise(&[1, 3 * units, 8], random)))
            .weight(
                "r",
                floats(&[1, 3 * units, units], (0..3 * units * units).map(|_| (random.f32() - 0.5) / 4.0)),
            )
            .node("GRU", &["x", "w", "r"], &["y"], &[])
            .output("y")
    }));
    sketches.push(product(&PRODUCTS[0], false));

    let all = GpuOptions { narrows_all: true, f16: Some(F16Level::Storage), ..GpuOptions::default() };
    let hardware = GpuOptions { as_hardware: true, cores: Some(1), winograd: Some(true), ..all.clone() };
    let cut = GpuOptions { max_binding_bytes: Some(4096), ..all };
    for sketch in &sketches {
        let expected = sketch.reference().unwrap();
        for gpu in [&hardware, &cut] {
            assert_near(sketch, Options { allows_f16: true, ..on_vulkan(gpu.clone()) }, &expected, 3e-3);
        }
        assert_eq!(dtype_of(sketch, Options { allows_f16: true, ..on_vulkan(hardware.clone()) }), "f16");
    }
}

/// `(x * up) * down`, as two products of diagonal matrices.
pub fn there_and_back(x: f32, up: f32, down: f32) -> Sketch {
    let diagonal = |scale| floats(&[40, 40], (0..1600).map(|at| if at % 41 == 0 { scale } else { 0.0 }));
    (Sketch::new(18).input("x", floats(&[40, 40], [x; 1600])))
        .weight("up", diagonal(up))
        .weight("down", diagonal(down))
        .node("MatMul", &["x", "up"], &["far"], &[])
        .node("MatMul", &["far", "down"], &["y"], &[])
        .output("y")
}

#[test]
fn a_run_that_overflows_f16_is_made_again_in_float32() {
    // An input, a tensor within, and an output.
    for (x, up, down) in [(1e6, 0.5, 0.0625), (1000.0, 512.0, 0.0625), (3.0, 512.0, -512.0)] {
        let expected = [floats(&[40, 40], [x * up * down; 1600])];
        LEVELS
            .into_iter()
            .for_each(|level| there_and_back(x, up, down).expect_with(in_f16(level), &expected));
    }
}

#[test]
fn a_weight_beyond_half_precision_is_refused() {
    let error = there_and_back(1.0, 1e6, 1.0).run(in_f16(F16Level::Storage)).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Limit, "{error:?}");
}

#[test]
fn a_kept_tensor_is_read_where_it_lies() {
    let sketch = there_and_back(3.0, 4.0, 0.5);
    let mut session = sketch.session(in_f16(F16Level::Matrices)).unwrap();
    let request = Request { keep: vec!["y".into()], ..Request::default() };
    let mut inputs = sketch.inputs.clone();
    for _ in 0..3 {
        inputs[0].1 = session.run(inputs.clone(), &request).unwrap().outputs.remove(0).1;
    }
    assert_eq!(inputs[0].1.leaves()[0].on_host().unwrap().to_f64s(), [24.0; 1600]);
    assert_eq!(session.placement().unwrap().dtype, "f16");
}

/// f16 has no odd number from 2,049, and nothing near the least float32.
#[test]
fn positions_and_masks_keep_float32() {
    let positions = floats(&[4000], 0..4000);
    let sketch =
        Sketch::single("CumSum", 18, &[], &[floats(&[4000], [1; 4000]), tensor(DType::I64, &[], [0])]);
    sketch.expect_with(in_f16(F16Level::Matrices), &[floats(&[4000], 1..4001)]);
    let waves = Sketch::single("Sin", 18, &[], &[positions]);
    waves.expect_with(in_f16(F16Level::Matrices), &waves.reference().unwrap());

    let random = &mut fastrand::Rng::with_seed(3);
    let [q, k, v] = [(); 3].map(|()| noise(&[1, 2, 40, 16], random));
    let mask = floats(&[40, 40], (0..1600).map(|at| if at % 3 == 0 { f32::MIN } else { 0.0 }));
    let masked = Sketch::single("Attention", 23, &[], &[q, k, v, mask]);
    let software = Options { allows_f16: true, ..on(Device::Vulkan(None)) };
    assert_eq!(dtype_of(&masked, software), "f16");
}
