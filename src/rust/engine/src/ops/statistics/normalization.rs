//! Operators that scale a tensor by its own statistics.

use crate::ops::arrays::padding::{pad_with, zero};
use crate::ops::arrays::shape::distinct_axes;
use crate::ops::prelude::*;
use crate::program::{Binary, Reduction, RowOp};

/// `x` less its mean if `center`, over its root mean square, both taken over all axes from `axis`.
pub fn normalize(b: &mut Builder, x: &Value, axis: usize, epsilon: f64, center: bool) -> Result<Value> {
    let (outer, inner) = x.shape().split_at(axis);
    let rows = b.reshape(x, &[outer, &[inner.iter().product()]].concat())?;
    let rows = b.rows(RowOp::Normalize { epsilon: epsilon as f32, center }, &rows, axis)?;
    b.reshape(&rows, x.shape())
}

/// The mean and the population variance over `axes`, which stay with size 1.
fn moments(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<(Value, Value)> {
    let mean = b.mean(x, axes)?;
    let squares = b.map([x, &mean], |[x, mean]| (x - mean) * (x - mean))?;
    Ok((mean, b.mean(&squares, axes)?))
}

/// What `normalize` takes away and then multiplies by, in `stash`.
pub fn statistics(
    b: &mut Builder,
    x: &Value,
    axis: usize,
    epsilon: f64,
    center: bool,
    stash: DType,
) -> Result<[Value; 2]> {
    let axes: Vec<usize> = (axis..x.rank()).collect();
    let (mean, spread) = if center {
        moments(b, x, &axes)?
    } else {
        let squares = b.map([x], |[x]| x * x)?;
        let spread = b.mean(&squares, &axes)?;
        (Value::filled(stash, spread.shape(), 0)?, spread)
    };
    let inverse = b.map([&spread], |[x]| (x.literal(1) / (x + epsilon).sqrt()).cast(stash))?;
    Ok([b.cast(&mean, stash)?, inverse])
}

/// `x * scale + bias`, in the type of `x` and no larger than it.
fn affine(b: &mut Builder, x: &Value, scale: &Value, bias: Option<&Value>) -> Result<Value> {
    let scale = scale.broadcast_to(x.shape())?;
    match bias {
        Some(bias) => b.map([x, &scale, &bias.broadcast_to(x.shape())?], |[x, scale, bias]| x * scale + bias),
        None => b.map([x, &scale], |[x, scale]| x * scale),
    }
}

fn epsilon(node: &Node) -> Result<f64> {
    node.attr_or("epsilon", 1e-5)
}

/// The statistics are never less precise than float32, whatever `stash_type` says.
fn layer_normalization(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input(0)?;
    let epsilon = epsilon(node)?;
    let axis = x.axis(node.attr_or("axis", -1)?)?;
    let normal = normalize(b, x, axis, epsilon, true)?;
    let mut outputs = vec![affine(b, &normal, node.input(1)?, node.optional(2)?)?.into()];
    if node.wants(1) || node.wants(2) {
        let stash = DType::from_code(node.attr_or("stash_type", 1)?)?;
        outputs.extend(statistics(b, x, axis, epsilon, true, stash)?.map(Item::from));
    }
    Ok(outputs)
}

/// The result has the type of the scale.
fn rms_normalization(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let scale = node.input(1)?;
    let normal = normalize(b, x, x.axis(node.attr_or("axis", -1)?)?, epsilon(node)?, false)?;
    let normal = b.cast_unrounded(&normal, scale.dtype())?;
    affine(b, &normal, scale, None)
}

/// Normalises each sample's groups of channels. The scale and the bias have `entries` values each: one a
/// channel, or one a group.
pub fn normalize_groups(
    node: &Node,
    b: &mut Builder,
    x: &Value,
    groups: usize,
    entries: usize,
) -> Result<Value> {
    let epsilon = epsilon(node)?;
    let channels = x.shape()[1];
    if x.is_empty() {
        return Ok(x.clone());
    }
    ensure!(channels.is_multiple_of(groups), Model, "{channels} channels do not make {groups} groups");
    let grouped = b.reshape(x, &[&[x.shape()[0], groups, channels / groups], &x.shape()[2..]].concat())?;
    let mut parameter = |index| {
        let value = node.input(index)?;
        ensure!(value.len() == entries, Model, "input {index} has {} values, not {entries}", value.len());
        Ok(b.reshape(value, &[groups, entries / groups])?.aligned(1, grouped.rank()))
    };
    let scale = parameter(1)?;
    let bias = parameter(2)?;
    let y = if x.layout().is_dense() {
        let normal = normalize(b, &grouped, 2, epsilon, true)?;
        affine(b, &normal, &scale, Some(&bias))?
    } else {
        // With the channels last, as a convolution leaves them, a group is not a row in memory.
        let (mean, variance) = moments(b, &grouped, &(2..grouped.rank()).collect::<Vec<_>>())?;
        let factor = b.map([&scale, &variance], |[scale, variance]| scale / (variance + epsilon).sqrt())?;
        b.map([&grouped, &mean, &factor, &bias], |[x, mean, factor, bias]| (x - mean) * factor + bias)?
    };
    b.reshape(&y, x.shape())
}

fn instance_normalization(node: &Node, b: &mut Builder) -> Result<Value> {
    let channels = node.input_from_rank(0, 2)?.shape()[1];
    normalize_groups(node, b, node.input(0)?, channels, channels)
}

/// Opset 18 scales each group, and opset 21 each channel.
fn group_normalization(node: &Node, b: &mut Builder) -> Result<Value> {
    let channels = node.input_from_rank(0, 2)?.shape()[1];
    let groups = node.attr("num_groups")?;
    let per_group = node.opset() < 21 && node.input(1)?.len() == groups;
    normalize_groups(node, b, node.input(0)?, groups, if per_group { groups } else { channels })
}

/// In training it uses the batch's own statistics, and also gives the updated running ones. Before opset 14,
/// asking for those is what marks training.
fn batch_normalization(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input_from_rank(0, 1)?;
    let epsilon = epsilon(node)?;
    let wide = x.dtype().compute_type().dtype();
    let rank = x.rank();
    // The axes that the parameters cover. A vector is one channel.
    let covered = 1..if node.attr_or("spatial", true)? { rank.min(2) } else { rank };
    let shape = &x.shape()[covered.clone()];
    let mut parameter = |index| {
        let value = b.cast(node.input(index)?, wide)?;
        b.reshape(&value, shape)
            .map(|value| value.aligned(1, rank))
            .map_err(|e| e.at(format!("input {index}")))
    };
    let scale = parameter(1)?;
    let bias = parameter(2)?;
    let running = (parameter(3)?, parameter(4)?);
    let trains =
        node.attr_or("training_mode", node.opset() < 14 && (1..5).any(|output| node.wants(output)))?;
    let (mean, variance) = if trains {
        moments(b, x, &(0..rank).filter(|axis| !covered.contains(axis)).collect::<Vec<_>>())?
    } else {
        running.clone()
    };
    // Their shape follows the input's rank, so each rank keeps its own.
    let sources = if trains { &[0, 1, 2, 3, 4][..] } else { &[1, 2, 3, 4] };
    let factor = node.derived(b, 2 * rank, sources, |b| {
        b.map([&scale, &variance], |[scale, variance]| scale / (variance + epsilon).sqrt())
    })?;
    let shift = node.derived(b, 2 * rank + 1, sources, |b| {
        b.map([&bias, &mean, &factor], |[bias, mean, factor]| bias - mean * factor)
    })?;
    let mut outputs = vec![affine(b, x, &factor, Some(&shift))?];
    if trains {
        outputs.extend(training_outputs(node, b, [&running.0, &running.1], [&mean, &variance])?);
    }
    Ok(outputs.into_iter().map(Item::from).collect())
}

/// The running mean and variance, moved towards those of the batch, and then those of the batch.
fn training_outputs(
    node: &Node,
    b: &mut Builder,
    running: [&Value; 2],
    batch: [&Value; 2],
) -> Result<Vec<Value>> {
    let momentum = node.attr_or("momentum", 0.9)?;
    let like = node.input(3)?;
    let mut outputs = Vec::new();
    for (old, new) in running.into_iter().zip(batch) {
        let mixed =
            b.map([old, new], |[old, new]| (old * momentum + new * (1.0 - momentum)).cast(like.dtype()))?;
        outputs.push(b.reshape(&mixed, like.shape())?);
    }
    for statistic in batch {
        outputs.push(b.reshape(statistic, like.shape())?);
    }
    Ok(outputs)
}

/// Where the norm is 0, so is the result.
fn lp_normalization(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let p = node.attr_or("p", 2i64)?;
    ensure!(p == 1 || p == 2, Model, "`p` is {p}, not 1 or 2");
    let powers = b.map([x], |[x]| if p == 1 { x.abs() } else { x * x })?;
    let sum = b.reduce(Reduction::Sum, &powers, &[x.axis(node.attr_or("axis", -1)?)?])?;
    let norm =
        b.map([&sum], |[sum]| sum.equals(0).select(sum.literal(1), if p == 1 { sum } else { sum.sqrt() }))?;
    b.map([x, &norm], |[x, norm]| x / norm)
}

fn mean_variance_normalization(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let across_channels = node.attr_or("across_channels", false)?;
    let axes = node.attr_or("axes", if across_channels { vec![0i64, 1, 2, 3] } else { vec![0, 2, 3] })?;
    let axes = if axes.is_empty() { (0..x.rank()).collect() } else { distinct_axes(&axes, x.rank())? };
    let (mean, variance) = moments(b, x, &axes)?;
    let epsilon = node.attr_or("epsilon", 1e-9)?;
    let scales = node.attr_or("normalize_variance", true)?;
    b.map(
        [x, &mean, &variance],
        |[x, mean, v]| if scales { (x - mean) / (v.sqrt() + epsilon) } else { x - mean },
    )
}

/// Each element is damped by the squares of its neighbours along the channels.
fn local_response_normalization(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 2)?;
    let size = node.attr::<usize>("size")?;
    ensure!(size > 0, Model, "its size is 0");
    let alpha = node.attr_or("alpha", 1e-4)? / size as f64;
    let beta = node.attr_or("beta", 0.75)?;
    let bias = node.attr_or("bias", 1.0)?;
    let channels = x.shape()[1];
    let rank = x.rank();
    if x.is_empty() {
        return Ok(x.clone());
    }
    let (before, after) = (((size - 1) / 2).min(channels), (size / 2).min(channels));
    let squares = b.map([x], |[x]| x * x)?;
    let mut margins = vec![(0, 0); rank];
    margins[1] = (before as i64, after as i64);
    let padded = pad_with(b, &squares, &margins, &zero(x.dtype())?)?;
    let windows = padded.layout().slice(1, 0, channels, 1);
    let windows = windows.insert_axis(rank, before + 1 + after, padded.layout().strides[1]);
    let sums = b.reduce(Reduction::Sum, &padded.with_layout(windows), &[rank])?.select(rank, 0);
    b.map([x, &sums], |[x, sum]| x * (sum * alpha + bias).binary(Binary::Pow, -beta))
}

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 1, batch_normalization),
    one("GroupNormalization", 18, group_normalization),
    one("InstanceNormalization", 1, instance_normalization),
    one("LRN", 1, local_response_normalization),
    many("LayerNormalization", 17, layer_normalization),
    one("LpNormalization", 1, lp_normalization),
    one("MeanVarianceNormalization", 1, mean_variance_normalization),
    one("RMSNormalization", 23, rms_normalization),
];
