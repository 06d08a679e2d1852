//! One-node cases whose inputs follow a formula, so that only the answers need to be written down.

use crate::sketch::*;

/// The whole numbers from 0 to 10, in an order that has no short period and depends on `seed`.
fn steps(shape: &[usize], seed: usize) -> impl Iterator<Item = usize> {
    (0..shape.iter().product()).map(move |i: usize| (i * i + 3 * i + i / 5 + 4 * seed) % 11)
}

/// Quarters from -1.25 to 1.25.
pub fn wave(shape: &[usize], seed: usize) -> Option<Tensor> {
    Some(floats(shape, steps(shape, seed).map(|step| (step as f64 - 5.0) / 4.0)))
}

/// uint8 values from 0 to 230.
pub fn bytes(shape: &[usize], seed: usize) -> Option<Tensor> {
    Some(tensor(DType::U8, shape, steps(shape, seed).map(|step| step * 23)))
}

pub fn whole(dtype: DType, shape: &[usize], values: &[i64]) -> Option<Tensor> {
    Some(tensor(dtype, shape, values.iter().copied()))
}

pub fn real(shape: &[usize], values: &[f64]) -> Option<Tensor> {
    Some(floats(shape, values.iter().copied()))
}

/// The node with its first `given` inputs as the graph's, and the others as weights.
fn sketch(
    op: &str,
    attributes: &[(&str, Attr)],
    inputs: &[Option<Tensor>],
    outputs: &[bool],
    given: usize,
) -> Sketch {
    let name = |prefix, index, exists| if exists { format!("{prefix}{index}") } else { String::new() };
    let xs: Vec<String> = inputs.iter().enumerate().map(|(index, x)| name("x", index, x.is_some())).collect();
    let ys: Vec<String> =
        outputs.iter().enumerate().map(|(index, &exists)| name("y", index, exists)).collect();
    let [reads, writes] = [&xs, &ys].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut sketch = Sketch::new(29).node(op, &reads, &writes, attributes);
    for (index, x) in inputs.iter().enumerate() {
        let Some(x) = x.clone() else { continue };
        sketch = if index < given { sketch.input(&xs[index], x) } else { sketch.weight(&xs[index], x) };
    }
    ys.iter().filter(|y| !y.is_empty()).fold(sketch, |sketch, y| sketch.output(y))
}

/// Checks a node twice: with all its inputs given at run time, and with all but the first as weights.
#[track_caller]
pub fn check(op: &str, attributes: &[(&str, Attr)], inputs: &[Option<Tensor>], outputs: &[Option<Tensor>]) {
    let named: Vec<bool> = outputs.iter().map(Option::is_some).collect();
    let expected: Vec<Tensor> = outputs.iter().flatten().cloned().collect();
    for given in [inputs.len(), 1] {
        sketch(op, attributes, inputs, &named, given).expect(&expected);
    }
}

#[track_caller]
pub fn refuse(
    op: &str,
    attributes: &[(&str, Attr)],
    inputs: &[Option<Tensor>],
    kind: ErrorKind,
    words: &str,
) {
    sketch(op, attributes, inputs, &[true], inputs.len()).expect_error(kind, words);
}
