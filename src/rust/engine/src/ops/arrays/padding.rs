//! Growing and cropping a tensor at its borders.

use super::blocks::memory_order;
use super::indexing::rearrange;
use super::shape::{distinct_axes, sizes};
use crate::ops::prelude::*;
use crate::tensor::{Layout, Tensor, listed};

/// What is added before and after an axis, or cut from it where it is negative.
pub type Margin = (i64, i64);

fn padded_shape(x: &Value, margins: &[Margin]) -> Result<Vec<usize>> {
    let grow = |(&size, &(before, after)): (&usize, &Margin)| {
        before.saturating_add(after).saturating_add(size as i64)
    };
    sizes(&x.shape().iter().zip(margins).map(grow).collect::<Vec<_>>())
}

/// What is left of `x` after the negative margins.
fn crop(x: &Value, margins: &[Margin]) -> Value {
    margins.iter().enumerate().fold(x.clone(), |x, (axis, &(before, after))| {
        let cut = |margin: i64| margin.min(0).unsigned_abs() as usize;
        x.slice(axis, cut(before), x.shape()[axis].saturating_sub(cut(before)).saturating_sub(cut(after)), 1)
    })
}

/// `x` with a margin for each axis, filled with the scalar `fill`. The result lies in memory as `x` does.
pub fn pad_with(b: &mut Builder, x: &Value, margins: &[Margin], fill: &Value) -> Result<Value> {
    let shape = padded_shape(x, margins)?;
    let kept = crop(x, margins);
    if kept.shape() == shape {
        return Ok(kept);
    }
    if kept.is_empty() {
        return fill.broadcast_to(&shape);
    }
    let whole = Layout::packed(&shape, memory_order(x).into_iter());
    let inside = margins.iter().enumerate().fold(whole.clone(), |inside, (axis, margin)| {
        inside.slice(axis, margin.0.max(0) as usize, kept.shape()[axis], 1)
    });
    b.assemble(whole.clone(), &[(fill.clone(), whole), (kept, inside)])
}

/// Zero, false or the empty string.
pub fn zero(dtype: DType) -> Result<Value> {
    Tensor::zeros(dtype, &[]).map(Value::from)
}

/// Padding with elements of `x` itself. `source` takes a position and a size, and gives one inside.
fn pad_from_itself(
    b: &mut Builder,
    x: &Value,
    margins: &[Margin],
    source: fn(i64, i64) -> i64,
) -> Result<Value> {
    let shape = padded_shape(x, margins)?;
    let kept = crop(x, margins);
    if shape.contains(&0) {
        return zero(x.dtype())?.broadcast_to(&shape);
    }
    ensure!(!kept.is_empty(), Model, "it has no elements to pad with");
    let table = |axis: usize| {
        let before = margins[axis].0.max(0);
        let size = kept.shape()[axis] as i64;
        (axis, listed(shape[axis], (0..shape[axis] as i64).map(|at| source(at - before, size) as usize)))
    };
    rearrange(b, &kept, &(0..x.rank()).map(table).collect::<Vec<_>>())
}

/// A mirror stands on the first element and on the last.
fn reflect(at: i64, size: i64) -> i64 {
    let period = (2 * size - 2).max(1);
    at.rem_euclid(period).min((-at).rem_euclid(period))
}

fn pad(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let name = if node.opset() == 1 && node.item(1).is_none() { "paddings" } else { "pads" };
    let Some(pads) = node.ints_or_attr(b, 1, name)? else { bail!(Model, "it has no pads") };
    let axes = match node.item(3) {
        Some(_) => distinct_axes(&node.ints(b, 3)?, x.rank())?,
        None => (0..x.rank()).collect(),
    };
    ensure!(pads.len() == 2 * axes.len(), Model, "it has {} pads for {} axes", pads.len(), axes.len());
    let mut margins = vec![(0, 0); x.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        margins[axis] = (pads[index], pads[axes.len() + index]);
    }
    match node.attr_or("mode", "constant")? {
        "constant" => {
            let fill =
                match (node.optional(2)?.filter(|fill| !fill.is_empty()), node.attr_opt::<f64>("value")?) {
                    (Some(fill), _) => b.reshape(fill, &[])?,
                    (None, Some(fill)) if x.dtype() != DType::Str => Value::filled(x.dtype(), &[], fill)?,
                    _ => zero(x.dtype())?,
                };
            ensure!(fill.dtype() == x.dtype(), Model, "it pads {} with {}", x.dtype(), fill.dtype());
            pad_with(b, x, &margins, &fill)
        }
        "edge" => pad_from_itself(b, x, &margins, |at, size| at.clamp(0, size - 1)),
        "reflect" => pad_from_itself(b, x, &margins, reflect),
        "wrap" => pad_from_itself(b, x, &margins, i64::rem_euclid),
        other => bail!(Model, "`{other}` is not a known mode"),
    }
}

/// An odd difference puts its extra element at the end, whether it is added or cut.
fn center_crop_pad(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let target = sizes(&node.ints(b, 1)?)?;
    let axes = distinct_axes(&node.attr_or::<Vec<i64>>("axes", (0..x.rank() as i64).collect())?, x.rank())?;
    ensure!(target.len() == axes.len(), Model, "it has {} sizes for {} axes", target.len(), axes.len());
    let mut margins = vec![(0, 0); x.rank()];
    for (axis, size) in axes.into_iter().zip(target) {
        let growth = size as i64 - x.shape()[axis] as i64;
        margins[axis] = (growth / 2, growth - growth / 2);
    }
    pad_with(b, x, &margins, &zero(x.dtype())?)
}

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, center_crop_pad),
    one("Pad", 1, pad),
    one("Pad", 1, pad).domain("com.microsoft"),
];
