//! Cutting tensors and joining them.

use super::indexing::take;
use super::shape::{distinct_axes, sizes};
use crate::lower::Span;
use crate::ops::prelude::*;

/// Starts or ends, which may move from turn to turn of a loop.
fn bounds(node: &Node, b: &mut Builder, index: usize, name: &str) -> Result<Option<Vec<Span>>> {
    match node.optional(index)?.filter(|list| b.varies(list.view())) {
        Some(list) => b.spans(list).map(Some),
        None => {
            Ok(node.ints_or_attr(b, index, name)?.map(|list| list.into_iter().map(|at| [at; 2]).collect()))
        }
    }
}

/// The first index and the length of a slice of an axis of `size`.
fn extent(start: i64, end: i64, step: i64, size: i64) -> (usize, usize) {
    let bound = |at: i64, low: i64, high: i64| (if at < 0 { at + size } else { at }).max(low).min(high);
    let (start, end) = match step {
        1.. => (bound(start, 0, size), bound(end, 0, size)),
        _ => (bound(start, 0, size - 1), bound(end, -1, size - 1)),
    };
    let len = ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
    (start.max(0) as usize, len as usize)
}

/// Whether a bound moves with neither a change of sign nor a stop at an edge, so that its index moves evenly too.
fn moves_evenly([first, last]: Span, step: i64, size: i64) -> bool {
    let highest = if step > 0 { size } else { size - 1 };
    first == last
        || [-size..=-1, 0..=highest].iter().any(|range| range.contains(&first) && range.contains(&last))
}

fn slice(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (Some(starts), Some(ends)) = (bounds(node, b, 1, "starts")?, bounds(node, b, 2, "ends")?) else {
        bail!(Model, "it needs both starts and ends");
    };
    let axes = node.ints_or_attr(b, 3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.ints_or_attr(b, 4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], Model, "its lists differ in length");
    ensure!(!steps.contains(&0), Model, "a step is 0");

    let mut part = x.clone();
    for (index, axis) in distinct_axes(&axes, x.rank())?.into_iter().enumerate() {
        let size = x.shape()[axis] as i64;
        let step = steps[index];
        let [(first, len), (last, last_len)] =
            [0, 1].map(|turn| extent(starts[index][turn], ends[index][turn], step, size));
        if len != last_len
            || !moves_evenly(starts[index], step, size)
            || !moves_evenly(ends[index], step, size)
        {
            return b.give_up();
        }
        if first == last {
            part = part.slice(axis, first, len, step as isize);
        } else {
            let start = b.reshape(node.input(1)?, &[starts.len()])?.select(0, index);
            let offsets = Value::constant(start.dtype(), &[len], (0..len as i64).map(|at| at * step))?;
            let positions = b.map([&start, &offsets], |[start, offset]| start + offset)?;
            part = take(b, &part, axis, &positions)?;
        }
    }
    Ok(part)
}

/// Each is a size of its own, where `sizes` would also limit their product.
pub fn part_sizes(parts: &[i64]) -> Result<Vec<usize>> {
    parts.iter().map(|&part| Ok(sizes(&[part])?[0])).collect()
}

/// Consecutive parts of `x` with the given sizes along `axis`.
pub fn cut(x: &Value, axis: usize, sizes: &[usize]) -> Result<Vec<Value>> {
    let total = sizes.iter().sum::<usize>();
    let size = x.shape()[axis];
    ensure!(total == size, Model, "its parts add up to {total}, but the axis has {size}");
    let parts = sizes.iter().scan(0, |end, &len| {
        *end += len;
        Some(x.slice(axis, *end - len, len, 1))
    });
    Ok(parts.collect())
}

/// Without sizes the parts are equal, but for a shorter last one.
fn split(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input(0)?;
    let axis = x.axis(node.attr_or("axis", 0)?)?;
    let size = x.shape()[axis];
    let count = node.output_count();
    let parts = match node.ints_or_attr(b, 1, "split")? {
        Some(parts) if !parts.is_empty() => part_sizes(&parts)?,
        _ => (0..count)
            .map(|i| size.saturating_sub(i * size.div_ceil(count)).min(size.div_ceil(count)))
            .collect(),
    };
    for stated in [parts.len(), node.attr_or("num_outputs", count)?] {
        ensure!(stated == count, Model, "it has {count} output(s) for {stated} part(s)");
    }
    Ok(cut(x, axis, &parts)?.into_iter().map(Item::from).collect())
}

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    if node.is_cache(0) {
        return node.append(b, 0, node.input(1)?, node.input(0)?.axis(node.attr_or("axis", 1)?)?);
    }
    let parts: Vec<Value> = node.inputs()?.iter().map(|x| node.part_of(b, 0, x)).collect::<Result<_>>()?;
    b.concat(&parts, parts[0].axis(node.attr_or("axis", 1)?)?)
}

/// `border` is left, top, right and bottom. `scale` gives a height and a width in place of the last two.
fn crop(node: &Node, _: &mut Builder) -> Result<Value> {
    let (x, [_, _, height, width]) = node.input_of_rank(0)?;
    let [left, top, right, bottom] = node.attr::<Vec<usize>>("border")?[..] else {
        bail!(Model, "its `border` does not have 4 entries")
    };
    let [rows, columns] = match node.attr_or::<Vec<usize>>("scale", Vec::new())?[..] {
        [] => [height.checked_sub(top + bottom), width.checked_sub(left + right)],
        [rows, columns] => [Some(rows), Some(columns)],
        _ => bail!(Model, "its `scale` does not have 2 entries"),
    };
    match rows.zip(columns) {
        Some((rows, columns)) if top + rows <= height && left + columns <= width => {
            Ok(x.slice(2, top, rows, 1).slice(3, left, columns, 1))
        }
        _ => bail!(Model, "its crop does not fit an image of {height} x {width}"),
    }
}

pub const OPERATORS: &[Operator] = &[
    one("Concat", 1, concat),
    one("Crop", 1, crop),
    one("DynamicSlice", 1, slice),
    one("Slice", 1, slice),
    many("Split", 1, split),
];
