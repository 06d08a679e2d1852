//! One node, run in each of the ways that its inputs can reach it.

use vulkonnx_engine::tensor::Layout;

use crate::sketch::*;

/// Small whole numbers in no order, which repeat after 11.
pub fn jumble(shape: &[usize]) -> Tensor {
    floats(shape, (0..shape.iter().product::<usize>() as i64).map(|at| at * 7 % 11 - 5))
}

pub struct Case<'a> {
    op: &'a str,
    opset: i64,
    attributes: &'a [(&'a str, Attr<'a>)],
    inputs: &'a [Tensor],
}

pub fn case<'a>(op: &'a str, opset: i64, attributes: &'a [(&str, Attr)], inputs: &'a [Tensor]) -> Case<'a> {
    Case { op, opset, attributes, inputs }
}

impl Case<'_> {
    #[track_caller]
    pub fn gives(&self, expected: &[Tensor]) {
        for as_in_a_network in [false, true] {
            self.sketch(expected.len(), as_in_a_network).expect(expected);
        }
    }

    #[track_caller]
    pub fn fails(&self, kind: ErrorKind, words: &str) {
        for as_in_a_network in [false, true] {
            self.sketch(1, as_in_a_network).expect_error(kind, words);
        }
    }

    /// In a network, the first input has its channels last in memory, and the others are weights.
    fn sketch(&self, outputs: usize, as_in_a_network: bool) -> Sketch {
        let inputs = &["a", "b", "c", "d", "e"][..self.inputs.len()];
        let outputs = &["w", "x", "y", "z"][..outputs];
        let mut sketch = Sketch::new(self.opset);
        for (index, (name, x)) in inputs.iter().zip(self.inputs).enumerate() {
            let rank = x.shape().len();
            sketch = match index {
                0 if as_in_a_network && rank > 2 => {
                    let order: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
                    let stored = x.pick(&Layout::dense(x.shape()).permute(&order), x.dtype()).unwrap();
                    let back: Vec<i64> = [0, rank as i64 - 1].into_iter().chain(1..rank as i64 - 1).collect();
                    sketch.input("stored", stored).node(
                        "Transpose",
                        &["stored"],
                        &[name],
                        &[("perm", Attr::Ints(&back))],
                    )
                }
                1.. if as_in_a_network => sketch.weight(name, x.clone()),
                _ => sketch.input(name, x.clone()),
            };
        }
        let sketch = sketch.node(self.op, inputs, outputs, self.attributes);
        outputs.iter().fold(sketch, |sketch, name| sketch.output(name))
    }
}
