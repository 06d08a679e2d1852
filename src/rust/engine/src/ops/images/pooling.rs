//! Pooling over windows, and over whole images.

use super::window::{Window, per_axis};
use crate::ops::arrays::indexing::{look_up, spread};
use crate::ops::arrays::shape::sizes;
use crate::ops::prelude::*;
use crate::ops::quantized::qdq::{pool_codes, reads_codes};
use crate::program::{Binary, Reduction, WindowAxis};
use crate::tensor::checked_len;

fn window(node: &Node, x: &Value) -> Result<Window> {
    Window::new(node, &x.shape()[2..], &node.attr::<Vec<usize>>("kernel_shape")?)
}

fn max_pool(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input_from_rank(0, 3)?;
    let window = window(node, x)?;
    let pool = |b: &mut Builder, x: &Value| b.pool(Reduction::Max, x, &window.axes, &window.outputs);
    let greatest = if reads_codes(node) { pool_codes(node, b, pool)? } else { pool(b, x)? };
    let mut outputs = vec![greatest.into()];
    if node.wants(1) {
        outputs.push(max_positions(b, x, &window, node.attr_or("storage_order", false)?)?.into());
    }
    Ok(outputs)
}

/// `[outputs, taps]`: the position that each tap reads. One in the padding repeats its window's nearest tap
/// that is not, so that it can win no maximum for itself.
fn tap_positions(axis: WindowAxis, size: usize, outputs: usize) -> Result<Value> {
    let last = size as isize - 1;
    let dilation = axis.dilation as isize;
    let position = |at: usize| match axis.position(at / axis.taps, at % axis.taps) {
        at @ ..0 => at.rem_euclid(dilation).min(last),
        at if at > last => (last - (last - at).rem_euclid(dilation)).max(0),
        at => at,
    };
    let shape = [outputs, axis.taps];
    Value::constant(DType::I32, &shape, (0..checked_len(&shape)?).map(|at| position(at) as i64))
}

/// Where in all of `x` the first maximum of each window lies. `column_major` applies within an image.
fn max_positions(b: &mut Builder, x: &Value, window: &Window, column_major: bool) -> Result<Value> {
    let rank = x.rank();
    let sizes = &x.shape()[2..];
    if x.is_empty() {
        return Value::filled(DType::I64, &[&x.shape()[..2], &window.outputs].concat(), 0);
    }
    let mut tables = Vec::new();
    let mut indices = Vec::new();
    for (index, &axis) in window.axes.iter().enumerate() {
        let table = tap_positions(axis, sizes[index], window.outputs[index])?;
        indices.push((index + 2, spread(&table, index + 2, rank + index, 2 * rank - 2)));
        tables.push(spread(&table, index + 2, rank, rank + 1));
    }
    let windows = look_up(b, &x.aligned(0, 2 * rank - 2), &indices)?;
    let best = b.reduce(Reduction::ArgMax, &windows, &(rank..2 * rank - 2).collect::<Vec<_>>())?;
    let best = best.permute(&(0..rank).collect::<Vec<_>>());

    let pixels: usize = sizes.iter().product();
    let mut position =
        Value::constant(DType::I32, &x.shape()[..2], (0..x.len()).step_by(pixels))?.aligned(0, rank);
    for (index, table) in tables.iter().enumerate() {
        let inner: usize = window.axes[index + 1..].iter().map(|axis| axis.taps).product();
        let tap = b.map([&best], |[best]| best / inner % window.axes[index].taps)?;
        let along = b.gather(table, &[tap])?;
        let stride: usize =
            (if column_major { &sizes[..index] } else { &sizes[index + 1..] }).iter().product();
        position = b.map([&along, &position], |[along, position]| along * stride + position)?;
    }
    b.cast(&position, DType::I64)
}

/// The indices count through `output_shape`, or else through the shape that the window implies.
fn max_unpool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 3)?;
    let indices = node.input(1)?;
    ensure!(
        indices.shape() == x.shape(),
        Model,
        "indices of shape {} do not fit {}",
        show(indices.shape()),
        show(x.shape())
    );
    let space = x.rank() - 2;
    let taps = per_axis(node, "kernel_shape", space, 1)?;
    let strides = per_axis(node, "strides", space, 1)?;
    let pads = per_axis(node, "pads", 2 * space, 0)?;
    let size = |axis: usize| {
        (x.shape()[axis + 2] * strides[axis] + taps[axis])
            .saturating_sub(strides[axis] + pads[axis] + pads[space + axis])
    };
    let shape = match node.item(2) {
        Some(_) => sizes(&node.ints(b, 2)?)?,
        None => x.shape()[..2].iter().copied().chain((0..space).map(size)).collect(),
    };
    ensure!(
        shape.len() == x.rank(),
        Model,
        "an output of shape {} does not fit {}",
        show(&shape),
        show(x.shape())
    );
    let zeros = Value::filled(x.dtype(), &[checked_len(&shape)?], 0)?;
    let flat = b.scatter(&zeros, Clone::clone, std::slice::from_ref(indices), x, None)?;
    b.reshape(&flat, &shape)
}

/// The `p`-norm, where `add_up` sums the powers. `p` is a float in opset 1.
fn norm(
    node: &Node,
    b: &mut Builder,
    add_up: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let p = if node.opset() < 2 { node.attr_or("p", 2.0)? } else { node.attr_or("p", 2i64)? as f64 };
    ensure!(p.is_finite() && p > 0.0, Model, "`p` is {p}");
    let powers =
        b.map([node.input(0)?], |[x]| if p == 2.0 { x * x } else { x.abs().binary(Binary::Pow, p) })?;
    let sum = add_up(b, &powers)?;
    b.map([&sum], |[sum]| if p == 2.0 { sum.sqrt() } else { sum.binary(Binary::Pow, p.recip()) })
}

fn lp_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let window = window(node, node.input_from_rank(0, 3)?)?;
    norm(node, b, |b, x| b.pool(Reduction::Sum, x, &window.axes, &window.outputs))
}

/// Each sum is divided by the taps that lie in the input or, with `count_include_pad`, in its padding.
///
/// `ceil_mode` lets a window reach past the padding. ONNX's reference counts those taps too, and PyTorch does not.
/// PyTorch has no dilated average, so each is followed where its files come from.
fn average_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 3)?;
    let window = window(node, x)?;
    let with_padding = node.attr_or("count_include_pad", false)?;
    let mut mean = b.pool(Reduction::Sum, x, &window.axes, &window.outputs)?;
    let counts_all = with_padding && window.axes.iter().any(|axis| axis.dilation > 1);
    let mut shared = 1.0;
    for (index, axis) in window.axes.iter().enumerate() {
        let size = x.shape()[index + 2] as isize;
        let counted = if with_padding { -axis.before..size + window.after[index] as isize } else { 0..size };
        let taps_before = |end: isize, output| {
            ((end - axis.position(output, 0)).max(0) as usize).div_ceil(axis.dilation).min(axis.taps)
        };
        let count = |output| taps_before(counted.end, output) - taps_before(counted.start, output);
        let outputs = window.outputs[index];
        if counts_all || mean.is_empty() || [0, outputs - 1].map(count) == [axis.taps; 2] {
            shared *= axis.taps as f64;
        } else {
            let counts =
                Value::constant(x.dtype().compute_type().dtype(), &[outputs], (0..outputs).map(count))?;
            mean = b.map([&mean, &counts.aligned(index + 2, x.rank())], |[sum, count]| sum / count)?;
        }
    }
    b.map([&mean], |[sum]| sum * shared.recip())
}

fn spatial_axes(x: &Value) -> Vec<usize> {
    (2..x.rank()).collect()
}

fn global_average_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    b.mean(x, &spatial_axes(x))
}

fn global_max_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    b.reduce(Reduction::Max, x, &spatial_axes(x))
}

fn channels_last_max_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let last = node.input_from_rank(0, 3)?.rank() - 1;
    let x = node.input(0)?.move_axis(last, 1);
    let window = window(node, &x)?;
    Ok(b.pool(Reduction::Max, &x, &window.axes, &window.outputs)?.move_axis(1, last))
}

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, average_pool),
    one("GlobalAveragePool", 1, global_average_pool),
    one("GlobalLpPool", 1, |node, b| norm(node, b, |b, x| b.reduce(Reduction::Sum, x, &spatial_axes(x)))),
    one("GlobalMaxPool", 1, global_max_pool),
    one("LpPool", 1, lp_pool),
    many("MaxPool", 1, max_pool),
    one("MaxUnpool", 9, max_unpool),
    one("NhwcMaxPool", 1, channels_last_max_pool).domain("com.microsoft"),
];
