//! AMD's own compiler must keep each kernel that a GPU can pick in its registers.
//!
//! Mesa's RADV compiles for the chip that it is told, even with no such GPU, and then runs nothing.

#[allow(dead_code)]
#[path = "models/sketch.rs"]
mod sketch;

use std::collections::BTreeSet;

use sketch::*;
use vulkonnx_engine::gpu::{GpuOptions, Tiling};
use vulkonnx_engine::session::Options;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape).unwrap()
}

/// With the longest epilogue that networks have: a bias, a residual and GELU.
fn conv(input: [usize; 4], weights: [usize; 4], stride: i64) -> Sketch {
    let (side, pads) = (input[2].div_ceil(stride as usize), [weights[2] as i64 / 2; 4]);
    let window = [
        ("group", Attr::Int((input[1] / weights[1]) as i64)),
        ("pads", Attr::Ints(&pads)),
        ("strides", Attr::Ints(&[stride; 2])),
    ];
    (Sketch::new(20).input("x", zeros(&input)).input("r", zeros(&[input[0], weights[0], side, side])))
        .weight("w", zeros(&weights))
        .weight("b", zeros(&weights[..1]))
        .node("Conv", &["x", "w", "b"], &["c"], &window)
        .node("Add", &["c", "r"], &["s"], &[])
        .node("Gelu", &["s"], &["y"], &[])
        .output("y")
}

fn attention(queries: usize, features: usize) -> Sketch {
    let sides = [queries, 128, 128].map(|tokens| zeros(&[8, 12, tokens, features]));
    Sketch::single("Attention", 23, &[], &[&sides[..], &[zeros(&[queries, 128])]].concat())
}

fn lstm(batch: usize, hidden: usize) -> Sketch {
    (Sketch::new(20).input("x", zeros(&[4, batch, 8])))
        .weight("w", zeros(&[1, 4 * hidden, 8]))
        .weight("r", zeros(&[1, 4 * hidden, hidden]))
        .node("LSTM", &["x", "w", "r"], &["y"], &[])
        .output("y")
}

/// `rows` times weights of so many `bits`.
fn quantized(rows: usize, bits: usize) -> Sketch {
    let sizes = [("K", 2048), ("N", 256), ("bits", bits as i64), ("block_size", 32)];
    (Sketch::new(21).input("x", zeros(&[rows, 2048])))
        .weight("w", Tensor::zeros(DType::U8, &[256, 64, 4 * bits]).unwrap())
        .weight("s", tensor(DType::F32, &[256, 64], vec![1.0 + 0.5f32.powi(10); 256 * 64]))
        .node(
            "com.microsoft:MatMulNBits",
            &["x", "w", "s"],
            &["y"],
            &sizes.map(|(name, x)| (name, Attr::Int(x))),
        )
        .output("y")
}

/// Cooperative matrices take Mesa 23.3 and a later chip, which `VULKONNX_RADV_ICD` and `RADV_FORCE_FAMILY` can name.
#[test]
fn no_variant_spills() {
    let system = format!("/usr/share/vulkan/icd.d/radeon_icd.{}.json", std::env::consts::ARCH);
    let driver = std::env::var("VULKONNX_RADV_ICD").unwrap_or(system);
    let chip = std::env::var("RADV_FORCE_FAMILY").unwrap_or("navi21".into());
    for (name, value) in
        [("VK_ICD_FILENAMES", &driver[..]), ("RADV_FORCE_FAMILY", &chip), ("VULKONNX_VALIDATE", "0")]
    {
        // SAFETY: this is the only test of its process, and it has started no thread.
        unsafe { std::env::set_var(name, value) };
    }
    let (mut seen, mut spilling) = (BTreeSet::new(), BTreeSet::new());
    let mut examine = |sketch: &Sketch, options: Options| {
        for shader in sketch.session(options).unwrap().shader_statistics(sketch.inputs.clone()).unwrap() {
            let spills = Vec::from_iter(
                shader
                    .counts
                    .iter()
                    .filter(|count| count.0.starts_with("Spilled") || count.0.starts_with("Scratch")),
            );
            assert_eq!(spills.len(), 3, "{:?}", shader.counts);
            spilling.extend(
                spills
                    .iter()
                    .filter(|count| count.1 > 0)
                    .map(|count| format!("{}: {count:?}", shader.variant)),
            );
            seen.insert(shader.variant);
        }
    };

    let products = [
        conv([1, 64, 28, 28], [128, 64, 3, 3], 2),
        conv([1, 256, 14, 14], [128, 256, 1, 1], 1),
        conv([1, 3, 32, 32], [64, 3, 7, 7], 2),
    ];
    let narrow = [
        quantized(128, 4),
        quantized(128, 8),
        Sketch::single("MatMul", 20, &[], &[zeros(&[4, 128, 64]), zeros(&[4, 64, 128])]),
    ];
    for tiling in Tiling::for_gpus() {
        let options = on_vulkan(GpuOptions { tiling: Some(tiling), ..GpuOptions::default() });
        products.iter().for_each(|sketch| examine(sketch, options.clone()));
        for sketch in products.iter().chain(&narrow) {
            examine(sketch, Options { allows_f16: true, ..options.clone() });
        }
    }
    examine(
        &conv([8, 64, 56, 56], [64, 64, 3, 3], 1),
        on_vulkan(GpuOptions { winograd: Some(true), ..GpuOptions::default() }),
    );
    let depthwise = [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)]
        .map(|(taps, stride)| conv([8, 96, 56, 56], [96, 1, taps, taps], stride));
    let attending = [(128, 64), (128, 32), (16, 64), (10, 256), (1, 64), (1, 128), (128, 128), (128, 256)]
        .map(|(queries, features)| attention(queries, features));
    let rows =
        ["Softmax", "ReduceMean", "Transpose"].map(|op| Sketch::single(op, 18, &[], &[zeros(&[128, 768])]));
    for sketch in [lstm(1, 128), lstm(512, 64), lstm(1, 256), lstm(64, 256)] {
        examine(&sketch, on_vulkan(GpuOptions::default()));
    }
    for sketch in depthwise.iter().chain(&attending).chain(&rows) {
        for allows_f16 in [false, true] {
            examine(sketch, Options { allows_f16, ..on_vulkan(GpuOptions::default()) });
        }
    }

    let has_matrices = vulkonnx_engine::gpu::open(None).unwrap().info.has.matrices.is_some();
    for tiling in Tiling::for_gpus().iter().map(Tiling::to_string) {
        let is_seen = seen.iter().any(|variant| variant.starts_with(&tiling));
        assert!(is_seen || (tiling.starts_with("matrices") && !has_matrices), "{tiling} is not in {seen:?}");
    }
    assert_eq!(seen.contains("attention_matrices"), has_matrices);
    for family in [
        "winograd",
        "depthwise",
        "attention_tiled",
        "attention_split",
        "attention_token",
        "recurrent",
        "rows",
        "transpose",
    ] {
        assert!(seen.iter().any(|variant| variant.starts_with(family)), "{family} is not in {seen:?}");
    }
    assert!(spilling.is_empty(), "{spilling:#?}");
}
