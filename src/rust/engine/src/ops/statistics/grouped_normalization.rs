//! onnxruntime's normalisations of groups of channels or features.

use super::normalization::{normalize, normalize_groups};
use crate::ops::algebra::linear::plus;
use crate::ops::arrays::shape::require_shape;
use crate::ops::elementwise::activation::silu;
use crate::ops::prelude::*;

/// Where the channels of an image are.
fn channel_axis(node: &Node) -> Result<usize> {
    node.input_of_rank::<4>(0)?;
    Ok(if node.attr_or("channels_last", true)? { 3 } else { 1 })
}

fn group_norm(node: &Node, b: &mut Builder, x: &Value) -> Result<Value> {
    let axis = channel_axis(node)?;
    let y = normalize_groups(node, b, &x.move_axis(axis, 1), node.attr("groups")?, x.shape()[axis])?;
    let y = y.move_axis(1, axis);
    match node.attr::<i64>("activation")? {
        0 => Ok(y),
        1 => b.map([&y], |[y]| silu(y)),
        other => bail!(Model, "{other} is not a known activation"),
    }
}

/// It adds input 3, which may have one value for each sample and channel, and a bias. The sum is its second output.
fn skip_group_norm(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let axis = channel_axis(node)?;
    let skip = match node.input(3)? {
        skip if skip.rank() == 2 => skip.aligned(0, 4).move_axis(1, axis),
        skip => skip.clone(),
    };
    let sum = plus(b, node.input(0)?, Some(&skip))?;
    let sum = plus(b, &sum, node.optional(4)?.map(|bias| bias.aligned(axis, 4)).as_ref())?;
    Ok(vec![group_norm(node, b, &sum)?.into(), sum.into()])
}

/// Each run of `size` features over its root mean square, as `[.., runs, size]`.
fn normalize_runs(node: &Node, b: &mut Builder, x: &Value, size: usize) -> Result<Value> {
    let Some((&features, outer)) = x.shape().split_last() else { bail!(Model, "it cannot take a scalar") };
    ensure!(size > 0 && features % size == 0, Model, "{features} features do not make runs of {size}");
    let runs = b.reshape(x, &[outer, &[features / size, size]].concat())?;
    normalize(b, &runs, x.rank(), node.attr_or("epsilon", 1e-5)?, false)
}

fn gated_rms_norm(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (scale, [size]) = node.input_of_rank(1)?;
    require_shape("its gate", node.input(2)?, x.shape())?;
    let activation: fn(Term) -> Term = match node.attr_or("activation", "silu")? {
        "silu" | "swish" => silu,
        "sigmoid" => |x| x.sigmoid(),
        other => bail!(Model, "`{other}` is not a known activation"),
    };
    let normal = normalize_runs(node, b, x, size)?;
    let gate = b.reshape(node.input(2)?, normal.shape())?;
    let y = b.map([&normal, scale, &gate], |[x, scale, gate]| x * scale * activation(gate))?;
    b.reshape(&y, x.shape())
}

pub const OPERATORS: &[Operator] = &[
    one("GatedRMSNorm", 1, gated_rms_norm).domain("com.microsoft"),
    one("GroupNorm", 1, |node, b| group_norm(node, b, node.input(0)?)).domain("com.microsoft"),
    many("SkipGroupNorm", 1, skip_group_norm).domain("com.microsoft"),
];
