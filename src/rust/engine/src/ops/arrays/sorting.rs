//! Operators that put elements in order: Unique and TopK.

use std::cmp::Ordering;

use super::indexing::{look_up, take};
use super::selection::input_and_axis;
use super::shape::as_matrix;
use crate::interrupt::{heed, heeding};
use crate::ops::prelude::*;
use crate::ops::scalars::read_size;
use crate::program::Reduction;
use crate::tensor::{Tensor, listed};

/// Up to this many comparisons, each element finds its rank by meeting all the others of its row.
const MOST_COMPARISONS: usize = 1 << 14;

/// The order of two elements, in which NaN is the greatest number.
fn compare(x: &Tensor, left: usize, right: usize) -> Ordering {
    if x.dtype() == DType::Str {
        return x.strings()[left].cmp(&x.strings()[right]);
    }
    let left = x.get(left);
    let right = x.get(right);
    left.compare(right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

/// The same order, with which a long sort can be stopped.
pub fn interruptible<T>(order: impl Fn(&T, &T) -> Ordering) -> impl FnMut(&T, &T) -> Ordering {
    let mut turns = heeding(std::iter::repeat(()));
    move |a, b| {
        turns.next();
        order(a, b)
    }
}

/// For the distinct rows of a matrix: the first of each, which of them each row is, and their counts.
fn distinct_rows(matrix: &Tensor, sorted: bool) -> Result<Vec<Tensor>> {
    let rows = matrix.shape()[0];
    let width = matrix.shape()[1];
    let order = |a: &usize, b: &usize| {
        let mut orders = (0..width).map(|column| compare(matrix, a * width + column, b * width + column));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut ranked = listed(rows, 0..rows);
    ranked.sort_unstable_by(interruptible(order));
    // Each group of equal rows, after the first of them.
    let with_first = |group| (<[usize]>::iter(group).copied().min().unwrap_or(0), group);
    let mut groups = listed(rows, ranked.chunk_by(|a, b| order(a, b).is_eq()).map(with_first));
    if !sorted {
        groups.sort_unstable_by(interruptible(|a: &(usize, _), b| a.0.cmp(&b.0)));
    }
    let membership = Tensor::build(DType::I64, &[rows], |membership: &mut [i64]| {
        for (index, (_, group)) in heeding((0..).zip(&groups)) {
            group.iter().for_each(|&row| membership[row] = index);
        }
        Ok(())
    })?;
    let firsts = Tensor::from_values(DType::I64, &[groups.len()], groups.iter().map(|group| group.0))?;
    let counts = Tensor::from_values(DType::I64, &[groups.len()], groups.iter().map(|group| group.1.len()))?;
    Ok(vec![firsts, membership, counts])
}

fn unique(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let (x, axis) = input_and_axis(node, b)?;
    let sorted = node.attr_or("sorted", true)?;
    let matrix = as_matrix(b, &x.move_axis(axis, 0), 1)?;
    let lists = b.host(&[&matrix], move |inputs| distinct_rows(&inputs[0], sorted))?;
    Ok([take(b, &x, axis, &lists[0])?].into_iter().chain(lists).map(Item::from).collect())
}

/// The positions of the first `k` along the last axis, found by counting the elements that precede each.
fn leaders_by_counting(b: &mut Builder, x: &Value, k: usize, largest: bool) -> Result<Value> {
    let last = x.rank() - 1;
    let positions = Value::iota(DType::I32, x.shape()[last])?;
    let pairs = [&x.unsqueeze(last + 1), &x.unsqueeze(last), &positions.unsqueeze(1), &positions];
    let precedes = b.map(pairs, |[own, other, own_position, other_position]| {
        let (high, low) = if largest { (other, own) } else { (own, other) };
        let is_earlier = other_position.lt(own_position);
        let precedes = high.gt(low) | (high.equals(low) & is_earlier);
        // NaN alone differs from itself.
        (precedes | (!high.equals(high) & (low.equals(low) | is_earlier))).cast(DType::I32)
    })?;
    let ranks = b.reduce(Reduction::Sum, &precedes, &[last + 1])?.move_axis(last + 1, last);
    let places = Value::iota(DType::I32, k)?.unsqueeze(1);
    let chosen = b.map([&ranks, &places, &positions], |[rank, place, position]| {
        rank.equals(place).select(position, 0)
    })?;
    Ok(b.reduce(Reduction::Sum, &chosen, &[last + 1])?.select(last + 1, 0))
}

fn leaders_by_sorting(x: &Tensor, k: usize, largest: bool) -> Result<Vec<Tensor>> {
    let mut shape = x.shape().to_vec();
    let size = std::mem::replace(&mut shape[x.shape().len() - 1], k);
    let leaders = (0..x.len()).step_by(size).flat_map(|start| {
        heed();
        let order = |a: &usize, b: &usize| {
            let order = compare(x, start + a, start + b);
            (if largest { order.reverse() } else { order }).then(a.cmp(b))
        };
        let mut positions = listed(size, 0..size);
        positions.select_nth_unstable_by(k - 1, interruptible(order));
        positions.truncate(k);
        positions.sort_unstable_by(interruptible(order));
        positions
    });
    Ok(vec![Tensor::from_values(DType::I32, &shape, leaders)?])
}

/// Of equal elements the earlier comes first. The result is sorted even where it need not be.
fn top_k(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input(0)?;
    let axis = x.axis(node.attr_or("axis", -1)?)?;
    let largest = node.attr_or("largest", true)?;
    let k = if node.opset() < 10 { node.attr("k")? } else { read_size(b, node.input(1)?, "`k`")? };
    let size = x.shape()[axis];
    let last = x.rank() - 1;
    ensure!(k <= size, Model, "it cannot take {k} from an axis of size {size}");
    let rows = x.move_axis(axis, last);
    let positions = if k == 0 || x.is_empty() {
        Value::filled(DType::I32, rows.slice(last, 0, k, 1).shape(), 0)?
    } else if k == 1 && (largest || !x.dtype().is_float()) {
        b.reduce(if largest { Reduction::ArgMax } else { Reduction::ArgMin }, &rows, &[last])?
    } else if x.len().saturating_mul(size) <= MOST_COMPARISONS {
        leaders_by_counting(b, &rows, k, largest)?
    } else {
        b.host(&[&rows], move |inputs| leaders_by_sorting(&inputs[0], k, largest))?.remove(0)
    };
    let positions = positions.move_axis(last, axis);
    Ok(vec![look_up(b, x, &[(axis, positions.clone())])?.into(), b.cast(&positions, DType::I64)?.into()])
}

/// onnxruntime's keeps the order of first appearance, and does not say where that was.
fn unique_in_order(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let (x, [_]) = node.input_of_rank(0)?;
    let mut lists = b.host(&[&x.unsqueeze(1)], |inputs| distinct_rows(&inputs[0], false))?;
    lists[0] = take(b, x, 0, &lists[0])?;
    Ok(lists.into_iter().map(Item::from).collect())
}

pub const OPERATORS: &[Operator] = &[
    many("TopK", 1, top_k).host(),
    many("Unique", 11, unique).host(),
    many("Unique", 1, unique_in_order).host().domain("com.microsoft"),
];
