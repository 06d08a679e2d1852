//! Small models that ask an operator for a great deal. Each gives its answer or an error, and can be stopped.

use std::cell::Cell;

use vulkonnx_engine::interrupt;
use vulkonnx_engine::session::Device;
use vulkonnx_engine::tensor::limit_blocks;

use crate::sketch::Attr::{Graph, Int, Ints, Text};
use crate::sketch::*;

fn ones(shape: &[usize]) -> Tensor {
    floats(shape, vec![1; shape.iter().product()])
}

/// One node whose first input is ones of this shape, which take no memory.
fn on_ones(op: &str, attributes: &[(&str, Attr)], shape: &[i64], others: &[Tensor]) -> Sketch {
    let mut sketch = Sketch::single(op, 22, attributes, &[&[ones(&[])], others].concat());
    sketch.graph().node[0].input[0] = "many".into();
    sketch.weight("shape", ints(shape)).node("Expand", &["x0", "shape"], &["many"], &[])
}

#[test]
fn too_much_to_unroll_is_refused() {
    let listing = Sketch::new(22).parameter("x").node("NonZero", &["x"], &["y"], &[]).output("y");
    let scan = [("body", Graph(listing)), ("num_scan_inputs", Int(1))];
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let cases = [
        (on_ones("Scan", &scan, &[100_001], &[]), "does not end within 100000 iterations"),
        (on_ones("SplitToSequence", &[], &[1 << 30], &[]), "parts"),
        (on_ones("GridSample", &[], &[1; 30], &[ones(&[&[1; 29][..], &[28]].concat())]), "neighbours"),
        (
            on_ones("ConvTranspose", &[("strides", Ints(&[400; 2]))], &[1; 4], &[ones(&[1, 1, 401, 401])]),
            "phases",
        ),
        (on_ones("com.microsoft:GroupQueryAttention", &heads, &[1 << 28, 1, 3], &[]), "sequences"),
    ];
    for (sketch, words) in cases {
        sketch.expect_error(ErrorKind::Limit, words);
    }
}

fn words(texts: impl IntoIterator<Item = String>) -> Tensor {
    let texts = Vec::from_iter(texts);
    Tensor::from_strings(&[texts.len()], texts)
}

fn unigram(column: &[i64]) -> Vec<(&'static str, Attr<'_>)> {
    let counts = ["min_gram_length", "max_gram_length", "max_skip_count"].map(|name| (name, Int(1)));
    let pool = [("pool_int64s", Ints(&[7])), ("ngram_counts", Ints(&[0])), ("ngram_indexes", Ints(column))];
    counts.into_iter().chain(pool).chain([("mode", Text("IDF")), ("weights", Attr::Floats(&[2.0]))]).collect()
}

#[test]
fn tables_and_texts_past_the_memory_are_errors() {
    let none = || floats(&[0], [0; 0]);
    let ragged = words((0..2000).map(|row| "a ".repeat(if row == 0 { 2000 } else { 0 })));
    let doubling = (0..40).fold(Sketch::new(22).input("0", words(["ab".into()])), |sketch, level| {
        sketch.node("StringConcat", &[&level.to_string()[..]; 2], &[&(level + 1).to_string()], &[])
    });
    let cases = [
        on_ones("Pad", &[("mode", Text("edge"))], &[2], &[ints(&[0, 1 << 30])]),
        on_ones("Resize", &[("mode", Text("cubic"))], &[2], &[none(), none(), ints(&[1 << 30])]),
        on_ones("Unique", &[("axis", Int(0))], &[1 << 30, 0], &[]),
        on_ones("Cast", &[("to", Int(DType::Str as i64))], &[1 << 17], &[]),
        Sketch::single("TfIdfVectorizer", 22, &unigram(&[1 << 30]), &[ints(&[7])]),
        Sketch::single("StringSplit", 22, &[], &[ragged]),
        doubling.output("40"),
    ];
    limit_blocks(1 << 20);
    for sketch in cases {
        let error = sketch.run(on(Device::Cpu)).unwrap_err();
        assert!(error.kind == ErrorKind::Limit && error.message.contains("cannot allocate"), "{error}");
    }
}

/// Each would take minutes, and is stopped only if it goes on asking.
#[test]
fn long_work_on_the_host_is_interrupted() {
    const COUNT: usize = 400_000;
    thread_local!(static ASKED: Cell<usize> = const { Cell::new(0) });
    let boxes = floats(&[1, COUNT, 4], (0..COUNT).flat_map(|at| [at, 0, at + 1, 1]));
    let pairs = [
        ("min_gram_length", Int(2)),
        ("max_gram_length", Int(2)),
        ("max_skip_count", Int(1 << 30)),
        ("pool_int64s", Ints(&[1, 2])),
        ("ngram_counts", Ints(&[0, 0])),
        ("ngram_indexes", Ints(&[0])),
        ("mode", Text("TF")),
    ];
    let cases = [
        Sketch::single("NonMaxSuppression", 22, &[], &[boxes, ones(&[1, 1, COUNT]), ints(&[COUNT as i64])]),
        Sketch::single("TfIdfVectorizer", 22, &pairs, &[ints(&vec![1; COUNT])]),
    ];
    for sketch in cases {
        let work = || assert!(sketch.run(on(Device::Cpu)).unwrap_err().message.contains("interrupted"));
        ASKED.set(0);
        assert!(interrupt::watching(|| ASKED.replace(ASKED.get() + 1) == 10, work).is_none());
    }
}

#[test]
fn an_empty_tensor_takes_no_work_however_long_its_other_axes() {
    let (tall, wide) = (floats(&[1 << 40, 0], [0; 0]), floats(&[0, 1, 1 << 40], [0; 0]));
    let window = [("kernel_shape", Ints(&[3])), ("pads", Ints(&[1, 1]))];
    for (op, attributes, x) in [("EyeLike", &[][..], tall), ("AveragePool", &window, wide)] {
        let x = [x];
        Sketch::single(op, 22, attributes, &x).expect_with(on(Device::Cpu), &x);
    }
}

#[test]
fn einsum_takes_hundreds_of_operands() {
    let equation = format!("{}->i", ["i"; 301].join(","));
    Sketch::single("Einsum", 22, &[("equation", Text(&equation))], &vec![floats(&[2], [1, -1]); 301])
        .expect_with(on(Device::Cpu), &[floats(&[2], [1, -1])]);
}
