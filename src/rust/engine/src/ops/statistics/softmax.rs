//! Softmax and its relatives, and the losses that build on it.

use crate::ops::arrays::indexing::look_up;
use crate::ops::arrays::shape::as_matrix;
use crate::ops::prelude::*;
use crate::program::{Reduction, RowOp};

/// Applies `f` along the node's axis or, before opset 13, along all axes from it as one.
fn along_axis(
    node: &Node,
    b: &mut Builder,
    f: fn(&mut Builder, &Value, usize) -> Result<Value>,
) -> Result<Value> {
    let x = node.input(0)?;
    let flattens = node.opset() < 13;
    let axis = node.attr_or("axis", if flattens { 1 } else { -1 })?;
    let axis = if flattens && axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? };
    if x.is_empty() {
        return Ok(x.clone());
    }
    if !flattens || axis + 1 == x.rank() {
        return f(b, x, axis);
    }
    let matrix = as_matrix(b, x, axis)?;
    let y = f(b, &matrix, 1)?;
    b.reshape(&y, x.shape())
}

fn hardmax(b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    let best = b.reduce(Reduction::ArgMax, x, &[axis])?;
    let positions = Value::iota(DType::I32, x.shape()[axis])?.aligned(axis, x.rank());
    b.map([&best, &positions], |[best, position]| best.equals(position).cast(x.dtype()))
}

/// The weighted loss of `log_probs`, `[batch, classes, ..]`, for the node's labels, `[batch, ..]`.
fn likelihood_loss(node: &Node, b: &mut Builder, log_probs: &Value) -> Result<Value> {
    let labels = node.input(1)?;
    let shape = log_probs.shape();
    let fits = labels.shape() == [&shape[..1], &shape[2..]].concat();
    ensure!(fits, Model, "labels of shape {} do not fit scores of {}", show(labels.shape()), show(shape));
    let counts = match node.attr_opt::<i64>("ignore_index")? {
        Some(ignored) => b.map([labels], |[label]| !label.equals(ignored))?,
        None => Value::filled(DType::Bool, labels.shape(), true)?,
    };
    // An ignored label need not be a class.
    let labels = b.map([&counts, labels], |[counts, label]| counts.select(label, 0))?;
    let chosen = look_up(b, log_probs, &[(1, labels.unsqueeze(1))])?.select(1, 0);
    let weights = match node.optional(2)? {
        Some(weights) => {
            let weights = b.reshape(weights, &shape[1..2])?;
            b.gather(&weights, &[labels])?
        }
        None => Value::filled(log_probs.dtype(), &[], 1)?,
    };
    let losses = b.map([&counts, &chosen, &weights], |[counts, x, weight]| counts.select(-x * weight, 0))?;
    let total = |b: &mut Builder, x: &Value| {
        b.reduce(Reduction::Sum, x, &(0..x.rank()).collect::<Vec<_>>()).map(|sum| sum.permute(&[]))
    };
    match node.attr_or("reduction", "mean")? {
        "none" => Ok(losses),
        "sum" => total(b, &losses),
        "mean" => {
            let weights = b.map([&counts, &weights], |[counts, weight]| counts.select(weight, 0))?;
            let loss = total(b, &losses)?;
            let weight = total(b, &weights)?;
            b.map([&loss, &weight], |[loss, weight]| loss / weight)
        }
        other => bail!(Model, "`{other}` is not a known reduction"),
    }
}

fn cross_entropy_loss(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let log_probs = b.rows(RowOp::LogSoftmax, node.input_from_rank(0, 2)?, 1)?;
    Ok(vec![likelihood_loss(node, b, &log_probs)?.into(), log_probs.into()])
}

pub const OPERATORS: &[Operator] = &[
    one("Hardmax", 1, |node, b| along_axis(node, b, hardmax)),
    one("LogSoftmax", 1, |node, b| along_axis(node, b, |b, x, axis| b.rows(RowOp::LogSoftmax, x, axis))),
    one("NegativeLogLikelihoodLoss", 12, |node, b| likelihood_loss(node, b, node.input_from_rank(0, 2)?)),
    one("Softmax", 1, |node, b| along_axis(node, b, |b, x, axis| b.rows(RowOp::Softmax, x, axis))),
    many("SoftmaxCrossEntropyLoss", 12, cross_entropy_loss),
];
