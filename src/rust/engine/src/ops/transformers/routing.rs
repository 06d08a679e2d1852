//! Which experts each token goes to, and the share of each in its result. The device decides, so no plan depends on it.

use crate::ops::arrays::indexing::look_up;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::{Reduction, RowOp};

/// QMoE's input that takes the place of the softmax.
const GIVEN_SHARES: usize = 14;

/// The columns of the `count` greatest scores in each row. Each round takes the best, and strikes it out.
fn best(b: &mut Builder, scores: &Value, count: usize) -> Result<Value> {
    let experts = scores.shape()[1];
    ensure!((1..=experts).contains(&count), Model, "it cannot pick {count} of {experts} experts");
    check_unrolled(count, "experts a token")?;
    let columns = Value::iota(DType::I32, experts)?;
    // Only what is struck out is minus infinity.
    let mut left = b.map([scores], |[score]| score.max(f32::MIN))?;
    let mut picks = Vec::new();
    for _ in 0..count {
        let pick = b.reduce(Reduction::ArgMax, &left, &[1])?;
        left = b.map([&left, &columns, &pick], |[score, column, pick]| {
            (!column.equals(pick)).select(score, f64::NEG_INFINITY)
        })?;
        picks.push(pick);
    }
    b.concat(&picks, 1)
}

/// The picks and their shares, each `[tokens, k]`, from the scores in input 1. With `normalizes`, a token's shares
/// add up to 1.
pub fn route(node: &Node, b: &mut Builder, normalizes: bool) -> Result<(Value, Value)> {
    ensure!(!node.attr_or("use_sparse_mixer", false)?, Unsupported, "the sparse mixer is not supported");
    let scores = node.floats(1)?;
    let picks = best(b, scores, node.attr_or("k", 1)?)?;
    let all = match node.optional(GIVEN_SHARES)? {
        Some(given) => {
            require_shape("its `router_weights`", given, scores.shape()).map(|()| given.clone())?
        }
        None => b.rows(RowOp::Softmax, scores, 1)?,
    };
    let shares = look_up(b, &all, &[(1, picks.clone())])?;
    if !normalizes {
        return Ok((picks, shares));
    }
    let totals = b.reduce(Reduction::Sum, &shares, &[1])?;
    Ok((picks, b.map([&shares, &totals], |[share, total]| total.equals(0).select(total, share / total))?))
}
