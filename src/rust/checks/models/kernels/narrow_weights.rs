//! Products and embeddings with weights of 4, 8 and 16 bits. The answers are worked out here, from the definitions.

use vulkonnx_engine::session::{Device, Options, Request, Session};

use super::{agree, each_simd};
use crate::kernels::variants::{as_gpu, has_variant};
use crate::sketch::Attr::Int;
use crate::sketch::*;

/// A quantised matrix, `[columns, depth]`.
struct Matrix {
    columns: usize,
    depth: usize,
    bits: usize,
    block: usize,
    /// Each column is padded to whole blocks.
    codes: Vec<u8>,
    scales: Vec<f32>,
    zeros: Option<Vec<u8>>,
}

impl Matrix {
    /// Without zeros, the scales fit 16 bits.
    fn new([columns, depth]: [usize; 2], bits: usize, block: usize, has_zeros: bool) -> Self {
        let random = &mut fastrand::Rng::with_seed(1);
        let count = columns * depth.div_ceil(block);
        let scale = |_| if has_zeros { random.f32() - 0.5 } else { f32::from(random.i8(..)) / 256.0 };
        let scales = (0..count).map(scale).map(|scale| scale / (1 << bits) as f32).collect();
        let mut codes = |len| Vec::from_iter((0..len).map(|_| random.u8(..) >> (8 - bits)));
        Self {
            columns,
            depth,
            bits,
            block,
            codes: codes(count * block),
            scales,
            zeros: has_zeros.then(|| codes(count)),
        }
    }

    fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    fn weight(&self, column: usize, row: usize) -> f64 {
        let block = column * self.blocks() + row / self.block;
        let zero = self.zeros.as_ref().map_or(1 << (self.bits - 1), |zeros| zeros[block]);
        (f64::from(self.codes[block * self.block + row % self.block]) - f64::from(zero))
            * f64::from(self.scales[block])
    }

    /// A row of bytes for each column.
    fn packed(&self, fields: &[u8]) -> Tensor {
        let byte =
            |fields: &[u8]| fields.iter().rev().fold(0, |byte, &field| byte << self.bits | i32::from(field));
        let rows = fields.chunks(fields.len() / self.columns);
        let bytes = Vec::from_iter(rows.flat_map(|row| row.chunks(8 / self.bits).map(byte)));
        tensor(DType::U8, &[self.columns, bytes.len() / self.columns], bytes)
    }

    /// With the weights `codes`, `scales` and perhaps `zeros`, whose name it gives.
    fn sketch(&self) -> (Sketch, &'static str) {
        let sketch = Sketch::new(21).weight("codes", self.packed(&self.codes));
        let sketch =
            sketch.weight("scales", floats(&[self.columns, self.blocks()], self.scales.iter().copied()));
        match &self.zeros {
            Some(zeros) => (sketch.weight("zeros", self.packed(zeros)), "zeros"),
            None => (sketch, ""),
        }
    }

    fn multiplied(&self, sketch: Sketch, zeros: &str, level: i64) -> Sketch {
        let sizes = [("K", self.depth), ("N", self.columns), ("bits", self.bits), ("block_size", self.block)];
        let mut attributes = Vec::from(sizes.map(|(name, size)| (name, Int(size as i64))));
        attributes.push(("accuracy_level", Int(level)));
        sketch
            .node("com.microsoft:MatMulNBits", &["x", "codes", "scales", zeros], &["y"], &attributes)
            .output("y")
    }

    fn gathered(&self, sketch: Sketch, zeros: &str, ids: &[i64]) -> Sketch {
        let attributes = [("bits", Int(self.bits as i64)), ("block_size", Int(self.block as i64))];
        (sketch.input("ids", ints(ids)))
            .node(
                "com.microsoft:GatherBlockQuantized",
                &["codes", "ids", "scales", zeros],
                &["x"],
                &attributes,
            )
            .output("x")
    }

    fn rows(&self, columns: &[usize]) -> Tensor {
        let row = |&column| (0..self.depth).map(move |row| self.weight(column, row));
        floats(&[columns.len(), self.depth], columns.iter().flat_map(row))
    }

    fn product(&self, x: &Tensor) -> Tensor {
        let x = x.to_f64s();
        let dot =
            |row: &[f64], column| (0..self.depth).map(|at| row[at] * self.weight(column, at)).sum::<f64>();
        let sums = x.chunks(self.depth).flat_map(|row| (0..self.columns).map(move |column| dot(row, column)));
        floats(&[x.len() / self.depth, self.columns], sums)
    }
}

fn everywhere() -> Vec<Options> {
    [each_simd(), vec![on(Device::Vulkan(None)), on_vulkan(as_gpu())]].concat()
}

/// Rows, columns, depth, bits, block, and whether there are zeros.
const PRODUCTS: [(usize, usize, usize, usize, usize, bool); 8] = [
    (1, 70, 96, 4, 32, false),
    (2, 5, 70, 4, 16, true),
    (3, 33, 200, 4, 128, true),
    (7, 72, 64, 8, 32, false),
    (1, 9, 45, 8, 16, true),
    (70, 40, 100, 4, 64, false),
    (11, 130, 77, 8, 64, true),
    (5, 4, 32, 2, 16, true),
];

#[test]
fn codes_are_multiplied_as_they_are() {
    for (rows, columns, depth, bits, block, has_zeros) in PRODUCTS {
        let matrix = Matrix::new([columns, depth], bits, block, has_zeros);
        let x = noise(&[rows, depth], &mut fastrand::Rng::with_seed(2));
        let (sketch, zeros) = matrix.sketch();
        let sketch = matrix.multiplied(sketch.input("x", x.clone()), zeros, 0);
        if tests_vulkan() {
            assert_eq!(has_variant(&sketch, on_vulkan(as_gpu()), "codes"), bits > 2);
        }
        everywhere().into_iter().for_each(|options| sketch.expect_with(options, &[matrix.product(&x)]));
    }
}

/// Each 32 numbers are whole multiples of the greatest over 127, so rounding them to int8 loses nothing.
#[test]
fn int8_products_are_exact_for_rows_that_fit() {
    let random = &mut fastrand::Rng::with_seed(3);
    for (rows, columns, depth, bits, block, has_zeros) in PRODUCTS {
        let matrix = Matrix::new([columns, depth], bits, block, has_zeros);
        // The first row has the greatest sums that there can be.
        let number = |at: usize| {
            let code =
                if at < depth || (at % depth).is_multiple_of(32) { -127 } else { random.i32(-127..=127) };
            code as f32 / (64 << (at % depth / 32 % 3)) as f32
        };
        let x = floats(&[rows, depth], (0..rows * depth).map(number));
        let (sketch, zeros) = matrix.sketch();
        let sketch = matrix.multiplied(sketch.input("x", x.clone()), zeros, 4);
        each_simd().into_iter().for_each(|options| sketch.expect_with(options, &[matrix.product(&x)]));
    }
}

#[test]
fn int8_products_round_each_row_by_itself() {
    let matrix = Matrix::new([8, 64], 4, 32, false);
    let x = noise(&[1, 64], &mut fastrand::Rng::with_seed(4));
    let neighbours = x.values().chain([f64::NAN.into(); 64]).chain([1e30.into(); 64]).chain([0.0.into(); 64]);
    let run = |x: Tensor| {
        let sketch = matrix.multiplied(matrix.sketch().0.input("x", x), "", 4);
        sketch.run(on(Device::Cpu)).unwrap()[0].leaves()[0].to_f64s()
    };
    let together = run(floats(&[4, 64], neighbours));
    assert_close(
        &floats(&[8], run(x.clone())),
        &floats(&[8], together[..8].iter().copied()),
        "the first row",
    );
    assert!(together[8..16].iter().all(|y| y.is_nan()) && together[24..] == [0.0; 8]);
    assert!(together.iter().zip(matrix.product(&x).to_f64s()).all(|(got, exact)| (got - exact).abs() < 0.01));
}

#[test]
fn a_quantised_table_gives_its_rows() {
    for (depth, bits, block, has_zeros) in
        [(64, 4, 32, false), (48, 4, 16, true), (32, 8, 16, true), (40, 4, 32, true), (32, 2, 16, false)]
    {
        let mut matrix = Matrix::new([37, depth], bits, block, has_zeros);
        let expected = matrix.rows(&[36, 0, 5, 35]);
        // This operator does not pad its columns to whole blocks.
        matrix.codes =
            matrix.codes.chunks(matrix.blocks() * block).flat_map(|codes| &codes[..depth]).copied().collect();
        let (sketch, zeros) = matrix.sketch();
        matrix.gathered(sketch.clone(), zeros, &[36, 0, 5, -2]).expect(&[expected]);
        matrix.gathered(sketch, zeros, &[37]).expect_error(ErrorKind::Input, "index 37 is out of range");
    }
}

/// It is loaded as R loads a file, so that large weights stay there.
fn from_file(sketch: &Sketch, options: Options) -> Session {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &sketch.bytes()).unwrap();
    // SAFETY: the file has no name, and is not written again.
    let bytes = vulkonnx_engine::tensor::lasting_bytes(unsafe { memmap2::Mmap::map(&file) }.unwrap());
    Session::new(vulkonnx_engine::onnx::load(bytes, None, "the map").unwrap(), options).unwrap()
}

#[test]
fn a_table_may_have_a_type_of_four_bits() {
    let matrix = Matrix::new([520, 64], 4, 32, false);
    for (dtype, shift, zero) in [(DType::I4, 8, 0), (DType::U4, 0, 8)] {
        let codes = tensor(dtype, &[520, 64], matrix.codes.iter().map(|&code| i32::from(code) - shift));
        let sketch =
            (Sketch::new(21).weight("codes", codes).weight("zeros", tensor(dtype, &[520, 2], [zero; 1040])))
                .weight("scales", floats(&[520, 2], matrix.scales.iter().copied()));
        let sketch = matrix.gathered(sketch, if zero == 0 { "" } else { "zeros" }, &[519, 3]);
        sketch.expect(&[matrix.rows(&[519, 3])]);
        for options in back_ends() {
            let outputs =
                from_file(&sketch, options).run(sketch.inputs.clone(), &Request::default()).unwrap().outputs;
            assert_close(outputs[0].1.leaves()[0], &matrix.rows(&[519, 3]), "rows from a file");
        }
    }
}

#[test]
fn tied_embeddings_are_held_once() {
    let matrix = Matrix::new([1024, 128], 4, 32, false);
    let sketch = matrix.multiplied(matrix.gathered(matrix.sketch().0, "", &[1000, 7]), "", 0);
    let rows = matrix.rows(&[1000, 7]);
    for options in everywhere() {
        let mut session = from_file(&sketch, options);
        let outputs = session.run(sketch.inputs.clone(), &Request::default()).unwrap().outputs;
        assert_close(outputs[1].1.leaves()[0], &matrix.product(&rows), "logits");
        // Four bits for a weight, and sixteen for a scale.
        assert!(session.device_memory().is_none_or(|memory| memory.weights == 1024 * 128 * 9 / 16));
    }
}

#[test]
fn weights_that_fit_sixteen_bits_give_the_same_products() {
    let random = &mut fastrand::Rng::with_seed(5);
    let [depth, columns] = [131, 253];
    for (narrow, rows) in
        [(DType::BF16, 1), (DType::F16, 2), (DType::BF16, 7), (DType::F16, 20), (DType::BF16, 9)]
    {
        // Some are subnormal in float16.
        let weights = noise(&[columns, depth], random).to_f64s().into_iter().map(|weight| weight.powi(5));
        let weights = floats(&[columns, depth], tensor(narrow, &[columns, depth], weights).values());
        let sketch = (Sketch::new(18).input("x", noise(&[rows, depth], random)).weight("w", weights))
            .weight("bias", noise(&[columns], random))
            .node("Gemm", &["x", "w", "bias"], &["y"], &[("transB", Int(1))])
            .output("y");
        if tests_vulkan() {
            assert_eq!(has_variant(&sketch, on_vulkan(as_gpu()), "bfloats"), narrow == DType::BF16);
        }
        agree(&sketch, everywhere());
    }
}

#[test]
fn half_floats_are_read_from_their_file() {
    let random = &mut fastrand::Rng::with_seed(6);
    for dtype in [DType::F16, DType::BF16] {
        let weights = tensor(dtype, &[200, 180], noise(&[200, 180], random).values());
        let sketch = (Sketch::new(18).input("ids", ints(&[199, 2])).weight("w", weights))
            .node("Gather", &["w", "ids"], &["x"], &[])
            .node("Gemm", &["x", "w"], &["product"], &[("transB", Int(1))])
            .node("Cast", &["w"], &["wide"], &[("to", Int(1))])
            .node("Cast", &["product"], &["y"], &[("to", Int(1))])
            .output("y")
            .output("wide");
        let outputs = from_file(&sketch, on(Device::Cpu))
            .run(sketch.inputs.clone(), &Request::default())
            .unwrap()
            .outputs;
        for ((name, got), expected) in outputs.iter().zip(sketch.reference().unwrap()) {
            assert_close(got.leaves()[0], &expected, name);
        }
    }
}
