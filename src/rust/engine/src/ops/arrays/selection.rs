//! Choosing elements by a mask, a class or a diagonal.

use super::indexing::take;
use super::padding::zero;
use crate::interrupt::heeding;
use crate::ops::prelude::*;
use crate::ops::scalars::read_size;
use crate::tensor::{Tensor, listed};

/// The row-major positions of the elements that are neither zero nor the empty string.
fn true_positions(x: &Tensor) -> Vec<usize> {
    let truths = || {
        heeding(
            x.values().map(|value| value.is_true()).chain(x.strings().iter().map(|text| !text.is_empty())),
        )
    };
    let positions = truths().enumerate().filter_map(|(position, is_true)| is_true.then_some(position));
    listed(truths().filter(|&is_true| is_true).count(), positions)
}

fn non_zero(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let found = b.host(&[node.input(0)?], |inputs| {
        let shape = inputs[0].shape();
        let positions = true_positions(&inputs[0]);
        let indices = (0..shape.len()).flat_map(|axis| {
            let stride: usize = shape[axis + 1..].iter().product();
            positions.iter().map(move |position| position / stride % shape[axis])
        });
        Ok(vec![Tensor::from_values(DType::I64, &[shape.len(), positions.len()], indices)?])
    })?;
    Ok(found.into_iter().map(Item::from).collect())
}

/// The input and the node's axis. Without an axis, the input is flattened.
pub fn input_and_axis(node: &Node, b: &mut Builder) -> Result<(Value, usize)> {
    let x = node.input(0)?;
    match node.attr_opt("axis")? {
        Some(axis) => Ok((x.clone(), x.axis(axis)?)),
        None => Ok((b.reshape(x, &[x.len()])?, 0)),
    }
}

/// The condition may be shorter than the axis.
fn compress(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, axis) = input_and_axis(node, b)?;
    let condition = node.input(1)?;
    ensure!(condition.rank() == 1, Model, "its condition has rank {}, not 1", condition.rank());
    let condition = condition.slice(0, 0, condition.len().min(x.shape()[axis]), 1);
    let kept = b.host(&[&condition], |inputs| {
        let positions = true_positions(&inputs[0]);
        Ok(vec![Tensor::from_values(DType::I32, &[positions.len()], positions)?])
    })?;
    take(b, &x, axis, &kept[0])
}

/// An index outside the depth marks nothing. Since opset 11, a negative one counts from the end.
fn one_hot(node: &Node, b: &mut Builder) -> Result<Value> {
    let indices = node.input(0)?;
    let values = b.reshape(node.input(2)?, &[2])?;
    let depth = read_size(b, node.input(1)?, "depth")?;
    let axis = Value::axis_of(node.attr_or("axis", -1)?, indices.rank() + 1)?;
    let dtype = if indices.dtype().is_float() { DType::I32 } else { indices.dtype().compute_type().dtype() };
    let classes = Value::iota(dtype, depth)?.aligned(axis, indices.rank() + 1);
    let wraps = node.opset() >= 11;
    let inputs = [&indices.unsqueeze(axis), &classes, &values.select(0, 0), &values.select(0, 1)];
    b.map(inputs, |[index, class, off, on]| {
        let index = index.cast(dtype);
        (if wraps { index.lt(0).select(index + depth, index) } else { index }).equals(class).select(on, off)
    })
}

/// Keeps what lies on diagonal `k` and above it, or below it.
fn trilu(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 2)?;
    let upper = node.attr_or("upper", true)?;
    let (rows, columns) = (x.shape()[x.rank() - 2], x.shape()[x.rank() - 1]);
    let k = node.optional(1)?.map_or_else(|| zero(DType::I32), |k| b.reshape(k, &[]))?;
    let k = b.map([&k], |[k]| k.clamp(-(rows as i64), columns).cast(DType::I32))?;
    let row = Value::iota(DType::I32, rows)?.unsqueeze(1);
    let column = Value::iota(DType::I32, columns)?;
    b.map([x, &row, &column, &k, &zero(x.dtype())?], |[x, row, column, k, zero]| {
        (if upper { (column - row).ge(k) } else { (column - row).le(k) }).select(x, zero)
    })
}

pub const OPERATORS: &[Operator] = &[
    one("Compress", 9, compress).host(),
    many("NonZero", 9, non_zero).host(),
    one("OneHot", 9, one_hot),
    one("Trilu", 14, trilu),
    one("Trilu", 1, trilu).domain("com.microsoft"),
];
