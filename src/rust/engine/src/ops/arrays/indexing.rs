//! Reading and writing by index.

use super::blocks::in_memory_order;
use super::shape::require_shape;
use crate::ops::elementwise::arithmetic::floored_remainder;
use crate::ops::prelude::*;
use crate::program::Binary;
use crate::tensor::{Layout, Scalar, listed};

/// `x` with `axis` replaced by the axes of `indices`, as ONNX's Gather gives it.
pub fn take(b: &mut Builder, x: &Value, axis: usize, indices: &Value) -> Result<Value> {
    if let Some(view) = take_as_view(b, x, axis, indices)? {
        return Ok(view);
    }
    let data = (0..indices.rank()).fold(x.move_axis(axis, x.rank() - 1), |data, _| data.unsqueeze(axis));
    b.gather(&data, &[indices.aligned(axis, data.rank() - 1)])
}

/// Constant indices that are evenly spaced need no copy.
fn take_as_view(b: &mut Builder, x: &Value, axis: usize, indices: &Value) -> Result<Option<Value>> {
    if !indices.is_constant() || indices.rank() > 1 || !indices.dtype().is_integer() {
        return Ok(None);
    }
    let size = x.shape()[axis] as i64;
    let given = b.read(indices)?;
    let positions =
        given.values().map(Scalar::to_i64).map(|index| if index < 0 { index + size } else { index });
    let inside = positions.take_while(|position| (0..size).contains(position));
    let positions = listed(given.len(), inside.map(|position| position as usize));
    let view = as_slice(x, axis, &positions).filter(|_| positions.len() == given.len());
    Ok(view.map(|view| if indices.rank() == 0 { view.select(axis, 0) } else { view }))
}

fn as_slice(x: &Value, axis: usize, positions: &[usize]) -> Option<Value> {
    let mut steps = positions.windows(2).map(|pair| pair[1] as isize - pair[0] as isize);
    let start = *positions.first()?;
    let step = steps.next().unwrap_or(1);
    steps.all(|next| next == step).then(|| x.slice(axis, start, positions.len(), step))
}

/// `x` with the listed positions along each of some axes, in at most one step. The result lies in memory as
/// `x` does.
pub fn rearrange(b: &mut Builder, x: &Value, tables: &[(usize, Vec<usize>)]) -> Result<Value> {
    let mut x = x.clone();
    let mut indices = Vec::new();
    for (axis, positions) in tables {
        match as_slice(&x, *axis, positions) {
            Some(view) => x = view,
            None => {
                let table = Value::constant(DType::I32, &[positions.len()], positions.iter().copied())?;
                indices.push((*axis, table.aligned(*axis, x.rank())));
            }
        }
    }
    if indices.is_empty() { Ok(x) } else { look_up(b, &x, &indices) }
}

/// `x` with an index in place of the position along each of some axes. The indices broadcast with the other
/// axes of `x`, and have no more axes than it. The result lies in memory as `x` does.
pub fn look_up(b: &mut Builder, x: &Value, indices: &[(usize, Value)]) -> Result<Value> {
    let mut others = x.layout().clone();
    indices.iter().for_each(|(axis, _)| others.shape[*axis] = 1);
    let widen = |index: &Value| (index.rank()..x.rank()).fold(index.clone(), |index, _| index.unsqueeze(0));
    in_memory_order(x, |order| {
        let layout = indices.iter().fold(others.permute(order), |layout, &(axis, _)| {
            layout.insert_axis(layout.rank(), x.shape()[axis], x.layout().strides[axis])
        });
        let indices: Vec<Value> = indices.iter().map(|(_, index)| widen(index).permute(order)).collect();
        b.gather(&x.with_layout(layout), &indices)
    })
}

/// A matrix as `rank` axes, with its rows along one of them and its columns along a later one.
pub fn spread(matrix: &Value, rows: usize, columns: usize, rank: usize) -> Value {
    let others = (0..rank).filter(|&axis| axis != rows && axis != columns);
    others.fold(matrix.clone(), |value, axis| value.unsqueeze(axis))
}

fn gather(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    take(b, x, x.axis(node.attr_or("axis", 0)?)?, node.input(1)?)
}

/// The axis that the indices choose along. They may be shorter than the data along the others.
fn element_axis(node: &Node, x: &Value, indices: &Value) -> Result<usize> {
    let axis = x.axis(node.attr_or("axis", 0)?)?;
    let fits = indices.rank() == x.rank()
        && (0..x.rank()).all(|other| other == axis || indices.shape()[other] <= x.shape()[other]);
    ensure!(fits, Model, "indices of shape {} do not fit {}", show(indices.shape()), show(x.shape()));
    Ok(axis)
}

/// `data` as `[shape.., axis]`, standing still along `axis` of `shape`.
fn by_elements(data: &Layout, axis: usize, shape: &[usize]) -> Layout {
    let mut outer = Layout { shape: shape.to_vec().into(), ..data.clone() };
    outer.strides[axis] = 0;
    outer.insert_axis(shape.len(), data.shape[axis], data.strides[axis])
}

fn gather_elements(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let indices = node.input(1)?;
    let layout = by_elements(x.layout(), element_axis(node, x, indices)?, indices.shape());
    b.gather(&x.with_layout(layout), std::slice::from_ref(indices))
}

/// For tuples of indices along the last axis of `indices`: `data` as `[batch.., tuples.., rest.., indexed..]`,
/// and one index for each indexed axis.
fn by_tuples(data: &Layout, indices: &Value, batch: usize) -> Result<(Layout, Vec<Value>)> {
    let last = indices.rank() - 1;
    let end = batch.saturating_add(indices.shape()[last]);
    let fits = batch <= last && end <= data.rank() && data.shape[..batch] == indices.shape()[..batch];
    ensure!(fits, Model, "indices of shape {} do not fit {}", show(indices.shape()), show(&data.shape));
    let order: Vec<usize> = (0..batch).chain(end..data.rank()).chain(batch..end).collect();
    let layout = (batch..last)
        .fold(data.permute(&order), |layout, axis| layout.insert_axis(axis, indices.shape()[axis], 0));
    let rank = last + data.rank() - end;
    Ok((layout, (0..end - batch).map(|entry| indices.select(last, entry).aligned(0, rank)).collect()))
}

fn gather_nd(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (layout, indices) =
        by_tuples(x.layout(), node.input_from_rank(1, 1)?, node.attr_or("batch_dims", 0)?)?;
    let data = x.with_layout(layout);
    if indices.is_empty() { Ok(data) } else { b.gather(&data, &indices) }
}

fn combiner(node: &Node, dtype: DType) -> Result<Option<Binary>> {
    Ok(Some(match node.attr_or("reduction", "none")? {
        "none" => return Ok(None),
        _ if dtype == DType::Str => bail!(Unsupported, "it cannot reduce strings"),
        "add" if dtype == DType::Bool => Binary::Max,
        "add" => Binary::Add,
        "mul" => Binary::Mul,
        "max" => Binary::Max,
        "min" => Binary::Min,
        other => bail!(Model, "`{other}` is not a known reduction"),
    }))
}

/// Input 0 with input 2 scattered into `target`, which is a view of it in row-major order.
fn scatter(node: &Node, b: &mut Builder, target: &Layout, indices: &[Value]) -> Result<Value> {
    let x = node.input(0)?;
    let updates = node.input(2)?;
    if node.attr_or("reduction", "none")? != "mean" {
        return b.scatter(x, |_| target.clone(), indices, updates, combiner(node, x.dtype())?);
    }
    ensure!(x.dtype().is_float() || x.dtype().is_integer(), Model, "it cannot average {}", x.dtype());
    ensure!(x.dtype() == updates.dtype(), Model, "it mixes {} and {}", x.dtype(), updates.dtype());
    let wide = if x.dtype().is_integer() && x.dtype() != DType::U64 {
        DType::I64
    } else {
        x.dtype().compute_type().dtype()
    };
    let terms = [b.cast(x, wide)?, b.cast(updates, wide)?];
    let ones = [Value::filled(DType::I32, x.shape(), 1)?, Value::filled(DType::I32, updates.shape(), 1)?];
    let [sums, counts] = [terms, ones]
        .map(|[own, added]| b.scatter(&own, |_| target.clone(), indices, &added, Some(Binary::Add)));
    let means = b.map([&sums?, &counts?], |[sum, count]| {
        let count = count.cast(wide);
        // Integers are rounded down.
        if wide.is_float() { sum / count } else { (sum - floored_remainder(sum, count)) / count }
    })?;
    b.cast_unrounded(&means, x.dtype())
}

fn scatter_elements(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let indices = node.input(1)?;
    let updates = node.input(2)?;
    let axis = element_axis(node, x, indices)?;
    require_shape("its tensor of updates", updates, indices.shape())?;
    let target = by_elements(&Layout::dense(x.shape()), axis, indices.shape());
    scatter(node, b, &target, std::slice::from_ref(indices))
}

fn scatter_nd(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let updates = node.input(2)?;
    let (layout, indices) = by_tuples(&Layout::dense(x.shape()), node.input_from_rank(1, 1)?, 0)?;
    require_shape("its tensor of updates", updates, &layout.shape[..layout.rank() - indices.len()])?;
    scatter(node, b, &layout, &indices)
}

/// Writes each sample's update into a cache, from that sample's own position along the sequence axis.
fn tensor_scatter(node: &Node, b: &mut Builder) -> Result<Value> {
    let cache = node.input(0)?;
    let update = &node.part_of(b, 0, node.input(1)?)?;
    let axis = cache.axis(node.attr_or("axis", -2)?)?;
    let rank = cache.rank();
    let shape = update.shape();
    let size = cache.shape()[axis];
    let fits = axis > 0
        && update.rank() == rank
        && shape[axis] <= size
        && (0..rank).all(|other| other == axis || shape[other] == cache.shape()[other]);
    ensure!(fits, Model, "an update of {} does not fit {} on axis {axis}", show(shape), show(cache.shape()));
    let is_circular = match node.attr_or("mode", "linear")? {
        "linear" => false,
        "circular" => true,
        other => bail!(Model, "`{other}` is not a known mode"),
    };
    let starts = match node.optional(2)? {
        Some(starts) => b.reshape(starts, &shape[..1])?.aligned(0, rank),
        None => Value::filled(DType::I32, &[], 0)?,
    };
    let steps = Value::iota(starts.dtype(), shape[axis])?.aligned(axis, rank);
    let positions =
        b.map(
            [&starts, &steps],
            |[start, step]| if is_circular { (start + step) % size } else { start + step },
        )?;
    b.scatter(cache, |whole| by_elements(whole, axis, shape), &[positions], update, None)
}

/// Reverses the start of each sequence, up to its own length.
fn reverse_sequence(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 2)?;
    let time = x.axis(node.attr_or("time_axis", 0)?)?;
    let batch = x.axis(node.attr_or("batch_axis", 1)?)?;
    ensure!(time != batch, Model, "its time axis is its batch axis");
    let lengths = b.reshape(node.input(1)?, &[x.shape()[batch]])?.aligned(batch, x.rank());
    let steps = Value::iota(lengths.dtype(), x.shape()[time])?.aligned(time, x.rank());
    // A negative length becomes an index out of range, as one that is too long does.
    let sources = b.map([&lengths, &steps], |[length, step]| {
        length.lt(0).select(length - x.shape()[time], step.lt(length).select(length - step - 1, step))
    })?;
    look_up(b, x, &[(time, sources)])
}

pub const OPERATORS: &[Operator] = &[
    one("Gather", 1, gather),
    one("GatherElements", 11, gather_elements),
    one("GatherND", 11, gather_nd),
    one("GatherND", 1, gather_nd).domain("com.microsoft"),
    one("ReverseSequence", 10, reverse_sequence),
    one("Scatter", 9, scatter_elements),
    one("ScatterElements", 11, scatter_elements),
    one("ScatterND", 11, scatter_nd),
    one("TensorScatter", 24, tensor_scatter),
];
