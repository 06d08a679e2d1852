//! The Vulkan kernels for narrow operands: cooperative matrices, f16 tiles and the vector kernel.

use vulkonnx_engine::gpu::{F16Level, GpuOptions, Tiling};
use vulkonnx_engine::session::Options;

use crate::kernels::f16::{assert_near, in_f16};
use crate::kernels::variants::{
    abilities, as_gpu, assert_variant, family, forced, has_variant, some_tilings,
};
use crate::sketch::Attr::{Int, Ints};
use crate::sketch::*;

/// A driver without them cannot run their tests, and `VULKONNX_REQUIRE_MATRICES` says that this one has them.
pub fn has_matrices() -> bool {
    let has_them = abilities().matrices.is_some();
    assert!(
        has_them || std::env::var_os("VULKONNX_REQUIRE_MATRICES").is_none(),
        "the driver has no matrices"
    );
    has_them
}

fn with(tiling: Tiling) -> Options {
    Options { allows_f16: true, ..forced(tiling) }
}

/// For a device that loads fragments as quickly turned, or else for one that transposes the right tile.
fn turning(tiling: Tiling, is_able: bool) -> Options {
    let gpu = GpuOptions { tiling: Some(tiling), loads_fragments_turned: Some(is_able), ..as_gpu() };
    Options { allows_f16: true, ..on_vulkan(gpu) }
}

/// They are exact in f16, and so are the sums of their products in float32.
fn eighths(shape: &[usize], random: &mut fastrand::Rng) -> Tensor {
    floats(shape, (0..shape.iter().product()).map(|_| random.i32(-50..90) as f32 / 8.0))
}

/// A sketch of exact numbers, with its answer.
struct Exact(Sketch, Tensor);

impl Exact {
    fn new(sketch: Sketch) -> Self {
        let sketch = sketch.output("y");
        let answer = sketch.reference().unwrap().remove(0);
        Self(sketch, answer)
    }

    fn product(left: &[usize], right: &[usize], is_constant: bool) -> Self {
        let random = &mut fastrand::Rng::with_seed(1);
        let sketch = Sketch::new(18).input("x", eighths(left, random));
        let w = eighths(right, random);
        let sketch = if is_constant { sketch.weight("w", w) } else { sketch.input("w", w) };
        Self::new(sketch.node("MatMul", &["x", "w"], &["y"], &[]))
    }

    /// With a bias and a residual.
    fn conv(input: [usize; 4], weights: [usize; 4]) -> Self {
        let random = &mut fastrand::Rng::with_seed(2);
        let window = [("pads", Ints(&[1; 4])), ("group", Int((input[1] / weights[1]) as i64))];
        let sketch = (Sketch::new(18).input("x", eighths(&input, random)))
            .input("r", eighths(&[input[0], weights[0], input[2], input[3]], random))
            .weight("w", eighths(&weights, random))
            .weight("b", eighths(&weights[..1], random))
            .node("Conv", &["x", "w", "b"], &["c"], &window);
        Self::new(sketch.node("Add", &["c", "r"], &["y"], &[]))
    }

    /// Codes whose scales are powers of two, so that each weight is exact in f16.
    fn codes([rows, columns, depth]: [usize; 3], bits: usize, has_zeros: bool) -> Self {
        let random = &mut fastrand::Rng::with_seed(3);
        let blocks = depth.div_ceil(32);
        let mut bytes = |shape: &[usize]| {
            tensor(DType::U8, shape, (0..shape.iter().product()).map(|_| random.i32(0..256)))
        };
        let codes = bytes(&[columns, blocks, 4 * bits]);
        let zeros = bytes(&[columns, (blocks * bits).div_ceil(8)]);
        let scales = (0..columns * blocks).map(|_| [0.0625, -0.03125, 0.125][random.usize(..3)]);
        let scales = floats(&[columns, blocks], scales);
        let sizes = [("K", depth), ("N", columns), ("bits", bits), ("block_size", 32)];
        let sketch = (Sketch::new(21).input("x", eighths(&[rows, depth], random)))
            .weight("w", codes)
            .weight("s", scales)
            .weight("z", zeros);
        let inputs = ["x", "w", "s", if has_zeros { "z" } else { "" }];
        let attributes = sizes.map(|(name, size)| (name, Int(size as i64)));
        Self::new(sketch.node("com.microsoft:MatMulNBits", &inputs, &["y"], &attributes))
    }

    /// Sums in f16, or a store that truncates, would give other numbers than the answer or the f16 nearest to it.
    #[track_caller]
    fn expect(&self, tiling: Tiling) {
        self.expect_with(tiling, with(tiling));
    }

    #[track_caller]
    fn expect_with(&self, tiling: Tiling, options: Options) {
        let Self(sketch, answer) = self;
        assert_variant(sketch, &options, &tiling.to_string());
        let outputs = sketch.run(options).unwrap_or_else(|error| panic!("{tiling}: {error}"));
        let got = outputs[0].leaves()[0].to_f64s();
        let rounded = tensor(DType::F16, answer.shape(), answer.to_f64s());
        let is_rounded = got.iter().all(|&x| tensor(DType::F16, &[], [x]).to_f64s() == [x]);
        let expected = if is_rounded { &rounded } else { answer };
        for (position, (x, y)) in got.into_iter().zip(expected.to_f64s()).enumerate() {
            assert_eq!(x, y, "{tiling} at position {position} of {:?}", answer.shape());
        }
    }
}

#[test]
fn f16_tiles_keep_float32_sums() {
    for case in [Exact::product(&[70, 300], &[300, 132], true), Exact::conv([1, 6, 9, 9], [7, 6, 3, 3])] {
        assert_variant(&case.0, &with(some_tilings()[0]), "halves");
        some_tilings().into_iter().for_each(|tiling| case.expect(tiling));
    }
    Exact::product(&[2, 40, 36], &[2, 36, 44], false).expect(some_tilings()[0]);
}

/// Left rows in 16-byte words, in vectors, one by one and in float32; each form of the right; groups; and splits.
#[test]
fn matrices_are_right_with_each_tiling_and_each_operand() {
    if !has_matrices() {
        return;
    }
    let common = Exact::conv([2, 16, 12, 13], [136, 16, 3, 3]);
    let others = [
        Exact::product(&[70, 300], &[300, 132], true),
        Exact::product(&[3, 37, 50], &[3, 50, 21], false),
        Exact::product(&[2, 40, 64], &[2, 64, 72], false),
        Exact::product(&[40, 128], &[128, 40], true),
        Exact::product(&[9, 72], &[72, 5], true),
        Exact::conv([1, 3, 20, 19], [20, 3, 3, 3]),
        Exact::conv([1, 24, 9, 8], [36, 8, 3, 3]),
        Exact::codes([40, 72, 96], 4, false),
        Exact::codes([33, 37, 70], 8, true),
    ];
    let mut tried = 0;
    for (index, tiling) in family("matrices").into_iter().enumerate() {
        let options = turning(tiling, index % 2 == 0);
        if has_variant(&common.0, options.clone(), &tiling.to_string()) {
            common.expect_with(tiling, options);
            tried += 1;
        }
    }
    // Some take more shared memory than a device has, and Intel's have registers for the smallest only.
    let shape = abilities().matrices.unwrap();
    assert!(tried >= if shape.rows < shape.depth { 3 } else { 12 }, "{tried} tilings fit");

    let tilings: [Tiling; 2] =
        ["matrices:32x32:16x16:1:64:1", "matrices:32x32:16x32:2:16:1"].map(|text| text.parse().unwrap());
    for (index, case) in others.iter().enumerate() {
        for is_able in [false, true] {
            let tiling =
                tilings[(index + usize::from(is_able)) % 2].with_splits(1 + usize::from(index % 4 == 0));
            case.expect_with(tiling, turning(tiling, is_able));
        }
    }
    assert!(!has_variant(&common.0, forced(tilings[0]), "matrices"), "float32 must not be rounded");
}

#[test]
fn vectors_are_right_with_each_tiling_and_each_width() {
    let four_bits = Exact::codes([3, 70, 2200], 4, true);
    family("vectors").into_iter().for_each(|tiling| four_bits.expect(tiling));
    let others = [
        Exact::codes([1, 5, 45], 4, false),
        Exact::codes([2, 40, 1100], 8, true),
        Exact::product(&[1, 1030], &[1030, 75], true),
        Exact::product(&[2, 3, 64], &[2, 64, 12], true),
    ];
    for case in &others {
        case.expect("vectors:2x32:2x8:32:16:1".parse().unwrap());
        case.expect("vectors:1x16:1x8:32:16:2".parse().unwrap());
    }
}

/// The least and the greatest subnormal, and their neighbours.
#[test]
fn subnormal_f16_scales_are_exact() {
    let scales = [1, -1, 3, 1023, -1023, 1024, 1025, 0].map(|units| f64::from(units) * 2f64.powi(-24));
    let sizes = [("K", Int(32)), ("N", Int(8)), ("block_size", Int(32))];
    let sketch = (Sketch::new(21).input("x", floats(&[1, 32], [2f64.powi(19); 32])))
        .weight("w", tensor(DType::U8, &[8, 1, 16], [0x99; 128]))
        .weight("s", floats(&[8], scales))
        .node("com.microsoft:MatMulNBits", &["x", "w", "s"], &["y"], &sizes)
        .output("y");
    assert_variant(&sketch, &on_vulkan(as_gpu()), "vectors");
    sketch.expect_with(on_vulkan(as_gpu()), &[floats(&[1, 8], scales.map(|scale| scale * 2f64.powi(24)))]);
}

#[test]
fn the_rule_takes_matrices_for_many_rows_and_vectors_for_one() {
    let variant_is = |rows: usize, level, word: &str| {
        let sketch = (Sketch::new(18).input("x", Tensor::zeros(DType::F32, &[rows, 1024]).unwrap()))
            .weight("w", Tensor::zeros(DType::F32, &[1024, 2048]).unwrap())
            .node("MatMul", &["x", "w"], &["y"], &[])
            .output("y");
        let gpu = GpuOptions { f16: Some(level), cores: Some(60), ..as_gpu() };
        assert_variant(&sketch, &Options { allows_f16: true, ..on_vulkan(gpu) }, word);
    };
    variant_is(1, F16Level::Matrices, "vectors");
    variant_is(512, F16Level::Arithmetic, "tiled");
    variant_is(512, F16Level::Matrices, if has_matrices() { "matrices" } else { "tiled" });
}

/// Later keys score higher and higher, so the sums are rescaled. The keys past each length hold NaN.
#[test]
fn attention_is_right_on_matrices() {
    if !has_matrices() {
        return;
    }
    let random = &mut fastrand::Rng::with_seed(4);
    // Queries, keys, the sizes of a key and of a value, and the windows.
    let cases = [(70, 100, 20, 40, -1, -1), (40, 90, 72, 16, 30, 5), (20, 150, 32, 32, -1, 140)];
    for (queries, keys, depth, width, left, right) in cases {
        let lengths = [keys, keys / 2];
        let mut side = |heads, tokens, size, value: &dyn Fn(f64, usize, usize) -> f64| {
            let shape = [2, heads, tokens, size];
            let values = eighths(&shape, random).to_f64s().into_iter().enumerate();
            floats(
                &shape,
                values.map(|(at, x)| value(x / 8.0, at / size % tokens, at / size / tokens / heads)),
            )
        };
        let q = side(4, queries, depth, &|x, _, _| x);
        let k = side(2, keys, depth, &|x, token, batch| {
            if token < lengths[batch] { x + (token / 16) as f64 } else { f64::NAN }
        });
        let v = side(2, keys, width, &|x, token, batch| if token < lengths[batch] { x } else { f64::NAN });
        let mask = floats(
            &[queries, keys],
            (0..queries * keys).map(|at| [0.0, -1.5, f64::NEG_INFINITY][at % 7 / 3]),
        );
        let attributes = [("left_window_size", Int(left)), ("right_window_size", Int(right))];
        let sketch = |[k, v]: [Tensor; 2]| {
            (Sketch::new(25).input("q", q.clone()).input("k", k).input("v", v).input("mask", mask.clone()))
                .input("lengths", ints(&lengths.map(|length| length as i64)))
                .node("Attention", &["q", "k", "v", "mask", "", "", "lengths"], &["y"], &attributes)
                .output("y")
        };
        let cleaned =
            |x: &Tensor| floats(x.shape(), x.to_f64s().into_iter().map(|x| if x.is_nan() { 0.0 } else { x }));
        let expected = sketch([&k, &v].map(cleaned)).reference().unwrap();
        let spoilt = sketch([k, v]);
        assert_variant(&spoilt, &in_f16(F16Level::Matrices), "attention_matrices");
        assert_near(&spoilt, in_f16(F16Level::Matrices), &expected, 5e-3);
    }
}
