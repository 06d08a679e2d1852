//! Cutting tensors and joining them.

use super::prelude::*;
use super::shape::{distinct_axes, sizes};

fn slice(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (Some(starts), Some(ends)) = (node.ints_or_attr(b, 1, "starts")?, node.ints_or_attr(b, 2, "ends")?)
    else {
        bail!(Model, "it needs both starts and ends");
    };
    let axes = node.ints_or_attr(b, 3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.ints_or_attr(b, 4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()),
        Model,
        "its lists differ in length"
    );
    ensure!(!steps.contains(&0), Model, "a step is 0");

    let mut part = x.clone();
    for (index, axis) in distinct_axes(&axes, x.rank())?.into_iter().enumerate() {
        let (size, step) = (x.shape()[axis] as i64, steps[index]);
        let bound = |at: i64, low: i64, high: i64| (if at < 0 { at + size } else { at }).max(low).min(high);
        let (start, end) = match step {
            1.. => (bound(starts[index], 0, size), bound(ends[index], 0, size)),
            _ => (bound(starts[index], 0, size - 1), bound(ends[index], -1, size - 1)),
        };
        let len = ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        part = part.slice(axis, start.max(0) as usize, len as usize, step as isize);
    }
    Ok(part)
}

/// Each is a size of its own, where `sizes` would also limit their product.
pub(super) fn part_sizes(parts: &[i64]) -> Result<Vec<usize>> {
    parts.iter().map(|&part| Ok(sizes(&[part])?[0])).collect()
}

/// Consecutive parts of `x` with the given sizes along `axis`.
pub(super) fn cut(x: &Value, axis: usize, sizes: &[usize]) -> Result<Vec<Value>> {
    let (total, size) = (sizes.iter().sum::<usize>(), x.shape()[axis]);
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
    let (size, count) = (x.shape()[axis], node.output_count());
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
    let parts: Vec<Value> = node.inputs()?.iter().map(|x| node.part_of(b, 0, x)).collect::<Result<_>>()?;
    b.concat(&parts, parts[0].axis(node.attr_or("axis", 1)?)?)
}

pub const OPERATORS: &[Operator] =
    &[one("Concat", 1, concat), one("Slice", 1, slice), many("Split", 1, split)];
