//! Reductions over axes.

use crate::ops::arrays::shape::distinct_axes;
use crate::ops::elementwise::near_zero::log1p;
use crate::ops::prelude::*;
use crate::ops::scalars::read_number;
use crate::program::{Reduction, RowOp};

/// Reads the axes, lets `reduce` reduce them to size 1, and drops them unless `keepdims`.
fn over_axes(
    node: &Node,
    b: &mut Builder,
    reduce: impl FnOnce(&mut Builder, &Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = node.input(0)?;
    let mut axes = distinct_axes(&node.ints_or_attr(b, 1, "axes")?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !node.attr_or("noop_with_empty_axes", false)? {
        axes = (0..x.rank()).collect();
    }
    let reduced = reduce(b, x, &axes)?;
    drop_unless_kept(node, reduced, &axes)
}

fn drop_unless_kept(node: &Node, reduced: Value, axes: &[usize]) -> Result<Value> {
    let others: Vec<usize> = (0..reduced.rank()).filter(|axis| !axes.contains(axis)).collect();
    Ok(if node.attr_or("keepdims", true)? { reduced } else { reduced.permute(&others) })
}

fn plain(node: &Node, b: &mut Builder, op: Reduction) -> Result<Value> {
    over_axes(node, b, |b, x, axes| b.reduce(op, x, axes))
}

/// `after(sum(before(x)))`.
fn sum_between(
    node: &Node,
    b: &mut Builder,
    before: fn(Term) -> Term,
    after: fn(Term) -> Term,
) -> Result<Value> {
    over_axes(node, b, |b, x, axes| {
        let terms = b.map([x], |[x]| before(x))?;
        let sum = b.reduce(Reduction::Sum, &terms, axes)?;
        b.map([&sum], |[sum]| after(sum))
    })
}

/// The greatest finite value is taken out first, so that no exponential overflows.
fn log_sum_exp(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let real = if x.dtype().is_float() { x.clone() } else { b.cast(x, DType::F64)? };
    let max = b.reduce(Reduction::Max, &real, axes)?;
    let shift = b.map([&max], |[max]| max.abs().lt(f64::INFINITY).select(max, 0))?;
    let terms = b.map([&real, &shift], |[x, shift]| (x - shift).exp())?;
    let sum = b.reduce(Reduction::Sum, &terms, axes)?;
    let y = b.map([&sum, &shift], |[sum, shift]| sum.ln() + shift)?;
    b.cast_unrounded(&y, x.dtype())
}

fn position_of(node: &Node, b: &mut Builder, op: Reduction) -> Result<Value> {
    let x = node.input(0)?;
    let axis = x.axis(node.attr_or("axis", 0)?)?;
    let position = if node.attr_or("select_last_index", false)? {
        let from_end = b.reduce(op, &x.reverse(axis), &[axis])?;
        b.map([&from_end], |[from_end]| -from_end + x.shape()[axis] - 1)?
    } else {
        b.reduce(op, x, &[axis])?
    };
    drop_unless_kept(node, b.cast(&position, DType::I64)?, &[axis])
}

/// The running sum or product. With `exclusive`, an element leaves itself out.
fn cumulative(node: &Node, b: &mut Builder, op: Reduction) -> Result<Value> {
    let x = node.input(0)?;
    let axis = read_number(b, node.input(1)?, "axis")?.to_i64();
    let axis = x.axis(axis)?;
    let backwards = node.attr_or("reverse", false)?;
    let turn = |x: &Value| if backwards { x.reverse(axis) } else { x.clone() };
    let totals = b.rows(RowOp::Scan(op), &turn(x), axis)?;
    if !node.attr_or("exclusive", false)? || x.is_empty() {
        return Ok(turn(&totals));
    }
    let first = Value::filled(x.dtype(), x.slice(axis, 0, 1, 1).shape(), op.identity(x.dtype()))?;
    Ok(turn(&b.concat(&[first, totals.slice(axis, 0, x.shape()[axis] - 1, 1)], axis)?))
}

/// `ln(exp(x) + exp(y))`.
fn log_add_exp<'t>(x: Term<'t>, y: Term<'t>) -> Term<'t> {
    let high = x.max(y);
    high.abs().lt(f64::INFINITY).select(high + log1p((x.min(y) - high).exp()), high)
}

/// Each round doubles the elements that a result covers. No one shift would suit all the prefixes of a row.
fn log_cumulative_sum_exp(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut totals = node.floats(0)?.clone();
    let axis = totals.axis(node.attr_or("axis", 0)?)?;
    let len = totals.shape()[axis];
    let mut covered = 1;
    while covered < len {
        let [earlier, own] = [0, covered].map(|start| totals.slice(axis, start, len - covered, 1));
        let joined = b.map([&earlier, &own], |[earlier, own]| log_add_exp(earlier, own))?;
        totals = b.concat(&[totals.slice(axis, 0, covered, 1), joined], axis)?;
        covered *= 2;
    }
    Ok(totals)
}

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |node, b| position_of(node, b, Reduction::ArgMax)),
    one("ArgMin", 1, |node, b| position_of(node, b, Reduction::ArgMin)),
    one("CumProd", 26, |node, b| cumulative(node, b, Reduction::Product)),
    one("CumSum", 11, |node, b| cumulative(node, b, Reduction::Sum)),
    one("LogCumSumExp", 29, log_cumulative_sum_exp),
    one("ReduceL1", 1, |node, b| sum_between(node, b, |x| x.abs(), |sum| sum)),
    one("ReduceL2", 1, |node, b| sum_between(node, b, |x| x * x, |sum| sum.sqrt())),
    one("ReduceLogSum", 1, |node, b| sum_between(node, b, |x| x, |sum| sum.ln())),
    one("ReduceLogSumExp", 1, |node, b| over_axes(node, b, log_sum_exp)),
    one("ReduceMax", 1, |node, b| plain(node, b, Reduction::Max)),
    one("ReduceMean", 1, |node, b| over_axes(node, b, |b, x, axes| b.mean(x, axes))),
    one("ReduceMin", 1, |node, b| plain(node, b, Reduction::Min)),
    one("ReduceProd", 1, |node, b| plain(node, b, Reduction::Product)),
    one("ReduceSum", 1, |node, b| plain(node, b, Reduction::Sum)),
    one("ReduceSumSquare", 1, |node, b| sum_between(node, b, |x| x * x, |sum| sum)),
];
