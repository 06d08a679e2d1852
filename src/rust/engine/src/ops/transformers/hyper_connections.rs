//! onnxruntime's operators for models whose residual is several streams, each `[.., streams, features]`.

use crate::ops::algebra::linear::scale;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::ops::statistics::normalization::normalize;
use crate::program::Reduction;

/// Input 0, with an axis for the streams even where the node has them side by side.
fn streams(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.floats(0)?;
    let count = node.attr_or("num_branches", 0usize)?;
    if count == 0 {
        return node.input_from_rank(0, 2).cloned();
    }
    let last = node.input_from_rank(0, 1)?.rank() - 1;
    b.reshape(x, &[&x.shape()[..last], &[count, x.shape()[last] / count]].concat())
}

/// An input that has a factor for each stream, or for each of its features, in the shape of the streams.
fn factors(node: &Node, b: &mut Builder, index: usize, streams: &Value) -> Result<Value> {
    let given = node.floats(index)?;
    let mut shape = streams.shape().to_vec();
    if given.len() != streams.len() {
        shape[streams.rank() - 1] = 1;
    }
    b.reshape(given, &shape)
}

/// Each stream over its root mean square, times a scale for its features.
fn normalized(node: &Node, b: &mut Builder, x: &Value, scale: Option<&Value>) -> Result<Value> {
    let last = x.rank() - 1;
    let normal = normalize(b, x, last, node.attr_or("epsilon", 1e-5)?, false)?;
    let Some(scale) = scale else { return Ok(normal) };
    let first = if scale.len() == x.shape()[last] { last } else { last - 1 };
    let scale = b.reshape(scale, &x.shape()[first..])?;
    b.map([&normal, &scale], |[x, scale]| x * scale)
}

fn branchwise_rms_norm(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = streams(node, b)?;
    let y = normalized(node, b, &x, node.optional(1)?)?;
    b.reshape(&y, node.input(0)?.shape())
}

/// The weighted sum of the streams, which goes into a block.
fn pre_mix(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = streams(node, b)?;
    let factors = factors(node, b, 1, &x)?;
    let terms = b.map([&x, &factors], |[x, factor]| x * factor)?;
    let axis = x.rank() - 2;
    let sum = b.reduce(Reduction::Sum, &terms, &[axis])?.select(axis, 0);
    scale(b, &sum, node.attr_or("reduction_scale", 1.0)?)
}

/// The streams, mixed with each other, and each with its share of a block's result.
fn post_mix(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = streams(node, b)?;
    let axis = x.rank() - 2;
    let result = node.input(1)?;
    require_shape("input 1", result, &[&x.shape()[..axis], &x.shape()[axis + 1..]].concat())?;
    let factors = factors(node, b, 2, &x)?;
    let mixed = match node.optional(3)? {
        Some(matrix) => {
            require_shape("input 3", matrix, &[&x.shape()[..=axis], &[x.shape()[axis]]].concat())?;
            b.matmul(&matrix.move_axis(axis, axis + 1), &x)?
        }
        None => x,
    };
    let y = b.map([&result.unsqueeze(axis), &factors, &mixed], |[result, factor, x]| result * factor + x)?;
    b.reshape(&y, node.input(0)?.shape())
}

/// Each stream takes the value as far as its query agrees with its key.
fn engram_gate(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let (keys, shape @ [batch, tokens, _, features]) = node.input_of_rank(0)?;
    require_shape("input 1", node.input(1)?, &shape)?;
    require_shape("input 2", node.input(2)?, &[batch, tokens, features])?;
    let keys = normalized(node, b, keys, Some(node.input(3)?))?;
    let queries = normalized(node, b, node.input(1)?, Some(node.input(4)?))?;
    let products = b.map([&keys, &queries], |[key, query]| key * query)?;
    let dots = b.reduce(Reduction::Sum, &products, &[3])?;
    let gates = b.map([&dots], |[dot]| {
        let root = (dot.abs() / (features as f64).sqrt()).max(1e-6).sqrt();
        dot.equals(0).select(dot, dot.lt(0).select(-root, root)).sigmoid()
    })?;
    let y = b.map([&node.input(2)?.unsqueeze(2), &gates], |[value, gate]| value * gate)?;
    let normal =
        if node.wants(1) { normalized(node, b, &y, Some(node.input(5)?))?.into() } else { Item::Absent };
    Ok(vec![y.into(), normal])
}

pub const OPERATORS: &[Operator] = &[
    one("BranchwiseRMSNorm", 1, branchwise_rms_norm).domain("com.microsoft"),
    many("EngramGate", 1, engram_gate).domain("com.microsoft"),
    one("HyperConnectionPostMix", 1, post_mix).domain("com.microsoft"),
    one("HyperConnectionPreMix", 1, pre_mix).domain("com.microsoft"),
];
