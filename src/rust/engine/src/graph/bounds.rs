//! The least and the greatest that each value can be, by interval arithmetic over the nodes.

use super::{Attribute, Graph, Node};
use crate::tensor::Tensor;

/// Scales, limits and the shares of an ensemble are this small. Real weights are not read.
const LARGEST_READ_WEIGHT: usize = 64;

/// Shares that add up to 1 in float32 may pass it by this much.
const ROUNDING: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    low: f64,
    high: f64,
}

const ANY: Bounds = Bounds { low: f64::NEG_INFINITY, high: f64::INFINITY };
const UNIT: Bounds = Bounds { low: 0.0, high: 1.0 };

impl Bounds {
    pub fn is_within_unit(self) -> bool {
        self.low >= -ROUNDING && self.high <= 1.0 + ROUNDING
    }

    pub fn has_one_sign(self) -> bool {
        self.low >= 0.0 || self.high <= 0.0
    }

    fn around(values: impl IntoIterator<Item = f64>) -> Self {
        let points = values.into_iter().map(|x| if x.is_nan() { ANY } else { Self { low: x, high: x } });
        points.reduce(Self::union).unwrap_or(ANY)
    }

    fn of(tensor: &Tensor) -> Self {
        if tensor.len() > LARGEST_READ_WEIGHT { ANY } else { Self::around(tensor.to_f64s()) }
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// `f` must be monotonic.
    fn map(self, f: impl Fn(f64) -> f64) -> Self {
        Self::around([f(self.low), f(self.high)])
    }

    /// `f` must be monotonic in each argument.
    fn with(self, other: Self, f: impl Fn(f64, f64) -> f64) -> Self {
        other.map(|y| f(self.low, y)).union(other.map(|y| f(self.high, y)))
    }

    fn plus(self, other: Self) -> Self {
        Self::around([self.low + other.low, self.high + other.high])
    }

    fn times(self, other: Self) -> Self {
        self.with(other, |x, y| if x == 0.0 || y == 0.0 { 0.0 } else { x * y })
    }

    fn reciprocal(self) -> Self {
        if self.low > 0.0 || self.high < 0.0 { self.map(f64::recip) } else { ANY }
    }
}

impl Graph {
    /// For each value. A quantised one has the bounds of the numbers that it stands for.
    pub(super) fn bounds(&self) -> Vec<Bounds> {
        let mut bounds = vec![ANY; self.names.len()];
        for (id, weight) in &self.weights {
            bounds[id.0] = Bounds::of(weight);
        }
        for node in &self.nodes {
            let inputs: Vec<Option<Bounds>> =
                node.inputs.iter().map(|id| id.map(|id| bounds[id.0])).collect();
            let found = self.through_product(node, &inputs).or_else(|| through(node, &inputs)).unwrap_or(ANY);
            let count = if node.origin.op == "Split" { node.outputs.len() } else { 1 };
            node.outputs.iter().take(count).flatten().for_each(|id| bounds[id.0] = found);
        }
        bounds
    }

    /// A product with a small weight, which is one way to pick a probability or to average several.
    fn through_product(&self, node: &Node, inputs: &[Option<Bounds>]) -> Option<Bounds> {
        let is_transposed = matches!(node.attribute("transB"), Some(Attribute::Int(1)));
        let is_scaled = |name| matches!(node.attribute(name), Some(Attribute::Float(scale)) if *scale != 1.0);
        let is_plain = ["Gemm", "MatMul"].contains(&node.origin.op.as_str())
            && !is_scaled("alpha")
            && !is_scaled("beta");
        let (&[Some(left), Some(right), ..], true) = (inputs, is_plain) else { return None };
        if right == ANY {
            return None;
        }
        let (_, weight) = self.weights.iter().find(|weight| Some(weight.0) == node.inputs[1])?;
        let values = weight.to_f64s();
        let width = match *weight.shape() {
            [_] => 1,
            [_, width] => width,
            _ => return None,
        };
        let sum =
            |line: Vec<f64>| line.into_iter().map(|w| left.times(Bounds::around([w]))).reduce(Bounds::plus);
        let column = |index| values.iter().copied().skip(index).step_by(width).collect();
        let lines: Vec<Vec<f64>> = match is_transposed {
            true => values.chunks(width).map(Vec::from).collect(),
            false => (0..width).map(column).collect(),
        };
        let product = lines.into_iter().filter_map(sum).reduce(Bounds::union)?;
        Some(inputs.get(2).copied().flatten().map_or(product, |bias| product.plus(bias)))
    }
}

/// Whether each result is one of the first input's values, or lies between them.
pub fn keeps_values(op: &str) -> bool {
    const MOVES: [&str; 9] =
        ["Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];
    const PICKS: [&str; 9] = [
        "ArrayFeatureExtractor",
        "Compress",
        "Gather",
        "GatherElements",
        "GatherND",
        "Slice",
        "Split",
        "Tile",
        "TopK",
    ];
    const POOLS: [&str; 7] = [
        "AveragePool",
        "GlobalAveragePool",
        "GlobalMaxPool",
        "MaxPool",
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
    ];
    const ROUNDS: [&str; 4] = ["DequantizeLinear", "Dropout", "DynamicQuantizeLinear", "QuantizeLinear"];
    [&MOVES[..], &PICKS, &POOLS, &ROUNDS].iter().any(|family| family.contains(&op))
}

/// The function that a fused product or a classical model applies last.
pub fn activation(node: &Node) -> Option<&str> {
    match node.attribute("activation").or(node.attribute("post_transform"))? {
        Attribute::Text(name) if !name.is_empty() && name != "NONE" => Some(name),
        // TreeEnsemble numbers them.
        Attribute::Int(number @ 1..=4) => {
            Some(["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"][*number as usize - 1])
        }
        _ => None,
    }
}

fn number(attribute: &Attribute) -> Option<Bounds> {
    match attribute {
        Attribute::Float(value) => Some(Bounds::around([f64::from(*value)])),
        Attribute::Tensor(tensor) => Some(Bounds::of(tensor)),
        _ => None,
    }
}

/// The bounds of a node's first output.
fn through(node: &Node, inputs: &[Option<Bounds>]) -> Option<Bounds> {
    let input = |index: usize| inputs.get(index).copied().flatten();
    let all = || inputs.iter().flatten().copied();
    let limit = |index: usize, name: &str| input(index).or_else(|| number(node.attribute(name)?));
    let fused = activation(node);
    let x = if fused.is_some() { ANY } else { input(0).unwrap_or(ANY) };
    Some(match fused.unwrap_or(&node.origin.op) {
        "Sigmoid" | "HardSigmoid" | "Softmax" | "QLinearSigmoid" | "QLinearSoftmax" => UNIT,
        "LOGISTIC" | "SOFTMAX" | "SOFTMAX_ZERO" => UNIT,
        "LogSoftmax" => UNIT.map(f64::ln),
        "Constant" => number(&node.attributes.first()?.1)?,
        "Tanh" => x.map(f64::tanh),
        "Erf" => Bounds { low: -1.0, high: 1.0 },
        "Exp" => x.map(f64::exp),
        "Log" => x.map(f64::ln),
        "Sqrt" => x.map(f64::sqrt),
        "Softplus" => x.map(|x| x.exp().ln_1p()),
        "Relu" => x.map(|x| x.max(0.0)),
        "Abs" => Bounds { low: 0.0, high: x.high.max(-x.low) },
        "Neg" => x.map(|x| -x),
        "Reciprocal" => x.reciprocal(),
        "Clip" => {
            let raised = limit(1, "min").map_or(x, |least| x.with(least, f64::max));
            limit(2, "max").map_or(raised, |greatest| raised.with(greatest, f64::min))
        }
        "Add" | "Sum" => all().reduce(Bounds::plus)?,
        "Sub" => x.plus(input(1)?.map(|y| -y)),
        "Mul" => x.times(input(1)?),
        "Div" => x.times(input(1)?.reciprocal()),
        "Max" => all().reduce(|x, y| x.with(y, f64::max))?,
        "Min" => all().reduce(|x, y| x.with(y, f64::min))?,
        "Concat" | "Mean" => all().reduce(Bounds::union)?,
        "Where" => input(1)?.union(input(2)?),
        // The codes in a weight are not the numbers that they stand for.
        "DequantizeLinear" if x.low < -1.0 || x.high > 1.0 => ANY,
        op if keeps_values(op) => x,
        _ => return None,
    })
}
