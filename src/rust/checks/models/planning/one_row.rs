//! A layer of which only some tokens are read. The answers are those of the plain reference.

use vulkonnx_engine::session::{Device, Request};

use crate::sketch::Attr::{Int, Ints};
use crate::sketch::*;

const TOKENS: usize = 20;
const WIDTH: usize = 16;
const PRODUCT: usize = 2 * WIDTH * WIDTH;

/// Attention, a residual, a norm and a product, into `tokens`.
fn layer(batch: usize) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut sketch = (Sketch::new(18).input("x", noise(&[batch, TOKENS, WIDTH], random)))
        .input("mask", noise(&[batch, TOKENS, TOKENS], random))
        .weight("gains", noise(&[WIDTH], random))
        .weight("w", noise(&[WIDTH, WIDTH], random));
    for name in ["q", "k", "v"] {
        let weights = format!("{name}_weights");
        sketch = sketch.weight(&weights, noise(&[WIDTH, WIDTH], random));
        sketch = sketch.node("MatMul", &["x", &weights], &[name], &[]);
    }
    (sketch.node("Transpose", &["k"], &["kt"], &[("perm", Ints(&[0, 2, 1]))]))
        .node("MatMul", &["q", "kt"], &["products"], &[])
        .node("Add", &["products", "mask"], &["scores"], &[])
        .node("Softmax", &["scores"], &["shares"], &[])
        .node("MatMul", &["shares", "v"], &["mixed"], &[])
        .node("Add", &["mixed", "x"], &["sum"], &[])
        .node("LayerNormalization", &["sum", "gains"], &["normal"], &[])
        .node("MatMul", &["normal", "w"], &["tokens"], &[])
}

fn reading(sketch: Sketch, from: &str, token: i64) -> Sketch {
    let [index, row, output] = ["index", "row", "output"].map(|part| format!("{from}_{token}_{part}"));
    (sketch.weight(&index, tensor(DType::I64, &[], [token])))
        .node("Gather", &[from, &index], &[&row], &[("axis", Int(1))])
        .node("Softmax", &[&row], &[&output], &[])
        .output(&output)
}

fn checked_flops(sketch: &Sketch) -> usize {
    sketch.expect(&sketch.reference().unwrap());
    let mut session = sketch.session(on(Device::Cpu)).unwrap();
    session.run(sketch.inputs.clone(), &Request::default()).unwrap();
    session.plan(None).unwrap().iter().map(|step| step.flops).sum::<f64>() as usize
}

#[test]
fn only_the_keys_and_values_of_other_tokens_are_computed() {
    for (batch, token) in [(1, 0), (3, 0), (3, 7), (2, -1)] {
        let for_all = 2 * TOKENS * PRODUCT;
        let for_one = 2 * PRODUCT + 4 * TOKENS * WIDTH;
        assert_eq!(checked_flops(&reading(layer(batch), "tokens", token)), batch * (for_all + for_one));
    }
}

#[test]
fn every_row_that_anything_reads_is_computed() {
    let first = || reading(layer(3), "tokens", 0);
    let whole = checked_flops(&layer(3).output("tokens"));
    assert_eq!(checked_flops(&first().output("tokens")), whole);
    assert_eq!(checked_flops(&reading(first(), "tokens", 1)), whole);
    assert_eq!(checked_flops(&reading(first(), "normal", 5)), whole - 3 * (TOKENS - 1) * PRODUCT);

    let across = layer(3).node("Transpose", &["tokens"], &["turned"], &[("perm", Ints(&[0, 2, 1]))]);
    assert_eq!(checked_flops(&reading(across, "turned", 0)), whole);
}
