//! Operators that read or change a shape and leave the elements alone.

use std::fmt::Display;

use super::blocks::merge_axes;
use crate::error;
use crate::lower::broadcast_shapes;
use crate::ops::prelude::*;
use crate::tensor::checked_len;

/// Integers as the sizes of a tensor.
pub fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    let size = |&value: &i64| {
        usize::try_from(value).map_err(|_| error!(Model, "shape {} is negative", show(values)))
    };
    let shape: Vec<usize> = values.iter().map(size).collect::<Result<_>>()?;
    checked_len(&shape).map(|_| shape)
}

pub fn require_shape(what: impl Display, x: &Value, shape: &[usize]) -> Result<()> {
    ensure!(x.shape() == shape, Model, "{what} has shape {}, not {}", show(x.shape()), show(shape));
    Ok(())
}

/// ONNX axes of a tensor of `rank`, none of which may come twice.
pub fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = Value::axis_of(axis, rank)?;
        ensure!(!found.contains(&axis), Model, "axis {axis} is listed twice");
        found.push(axis);
    }
    Ok(found)
}

/// `x` as a matrix, with the axes before `axis` as its rows.
pub fn as_matrix(b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    let (rows, columns) = x.shape().split_at(axis);
    b.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

fn shape(node: &Node, _: &mut Builder) -> Result<Value> {
    let shape = node.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let part = shape.get(bound(node.attr_or("start", 0)?)..bound(node.attr_or("end", rank)?)).unwrap_or(&[]);
    Value::constant(DType::I64, &[part.len()], part.iter().copied())
}

/// 0 keeps the input's size, unless `allowzero`, and one -1 takes what is left.
fn reshape(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let Some(mut target) = node.ints_or_attr(b, 1, "shape")? else { bail!(Model, "it has no shape") };
    if !node.attr_or("allowzero", false)? {
        target
            .iter_mut()
            .zip(x.shape())
            .filter(|(size, _)| **size == 0)
            .for_each(|(size, &kept)| *size = kept as i64);
    }
    let free = target.iter().position(|&size| size == -1);
    free.inspect(|&axis| target[axis] = 1);
    let mut shape = sizes(&target)?;
    if let Some(axis) = free {
        // Beside an empty axis that is kept, the other sizes still decide.
        let len = |shape: &[usize]| shape.iter().filter(|&&size| size > 0).product::<usize>();
        shape[axis] = if shape.contains(&0) { len(x.shape()) / len(&shape) } else { x.len() / len(&shape) };
    }
    if merges_last_channels(x, &shape) {
        return merge_axes(b, x, &[1, x.rank() - 3, 1, 1], &[0, 2, 3, 1]);
    }
    b.reshape(x, &shape)
}

/// Whether it only merges the channels of images that have them last in memory, as a channel shuffle does. They then
/// stay last, for the next convolution.
fn merges_last_channels(x: &Value, shape: &[usize]) -> bool {
    let (&[images, channels, height, width], 5..) = (shape, x.rank()) else { return false };
    let parts = 1..x.rank() - 2;
    let strides = &x.layout().strides;
    !x.is_empty()
        && [x.shape()[0], x.shape()[parts.end], x.shape()[parts.end + 1]] == [images, height, width]
        && x.shape()[parts.clone()].iter().product::<usize>() == channels
        && strides[parts].iter().all(|stride| (1..strides[x.rank() - 1]).contains(stride))
}

fn flatten(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.attr_or("axis", 1)?;
    as_matrix(b, x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? })
}

fn squeeze(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let axes = match node.ints_or_attr(b, 1, "axes")? {
        Some(axes) if !axes.is_empty() => distinct_axes(&axes, x.rank())?,
        _ => (0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect(),
    };
    ensure!(
        axes.iter().all(|&axis| x.shape()[axis] == 1),
        Model,
        "it cannot drop axes {axes:?} of {}",
        show(x.shape())
    );
    Ok(x.permute(&(0..x.rank()).filter(|axis| !axes.contains(axis)).collect::<Vec<_>>()))
}

fn unsqueeze(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let Some(axes) = node.ints_or_attr(b, 1, "axes")? else { bail!(Model, "it has no axes") };
    let mut axes = distinct_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    Ok(axes.into_iter().fold(x.clone(), |x, axis| x.unsqueeze(axis)))
}

fn transpose(node: &Node, _: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let order: Vec<i64> = node.attr_or("perm", (0..x.rank() as i64).rev().collect())?;
    ensure!(order.len() == x.rank(), Model, "the order {order:?} does not fit rank {}", x.rank());
    Ok(x.permute(&distinct_axes(&order, x.rank())?))
}

fn expand(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let target = sizes(&node.ints(b, 1)?)?;
    let shape = broadcast_shapes([x.shape(), &target].into_iter())?;
    checked_len(&shape).and_then(|_| x.broadcast_to(&shape))
}

fn identity(node: &Node, _: &mut Builder) -> Result<Vec<Item>> {
    Ok(node.take_item().into_iter().collect())
}

pub const OPERATORS: &[Operator] = &[
    one("Expand", 8, expand),
    one("ExpandDims", 1, unsqueeze).domain("com.microsoft"),
    one("Flatten", 1, flatten),
    many("Identity", 1, identity).taking(),
    many("MemcpyFromHost", 1, identity).taking(),
    many("MemcpyToHost", 1, identity).taking(),
    one("Reshape", 1, reshape),
    many("SampleOp", 1, identity).taking().domain("com.microsoft"),
    one("Shape", 1, shape),
    one("Size", 1, |node, _| Value::constant(DType::I64, &[], [node.input(0)?.len()])),
    one("Squeeze", 1, squeeze),
    one("Transpose", 1, transpose),
    one("Unsqueeze", 1, unsqueeze),
];
