//! Which experts each token goes to, and the share of each in its result. The device decides, so no plan depends on it.

use crate::ops::arrays::indexing::look_up;
use crate::ops::arrays::shape::{as_matrix, require_shape};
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

/// Whether each score is among the `count` greatest of its row.
fn is_among_best(b: &mut Builder, scores: &Value, count: usize) -> Result<Value> {
    let picks = best(b, scores, count)?.unsqueeze(1);
    let columns = Value::iota(DType::I32, scores.shape()[1])?.unsqueeze(1);
    let matches = b.map([&picks, &columns], |[pick, column]| pick.equals(column))?;
    Ok(b.reduce(Reduction::Max, &matches, &[2])?.select(2, 0))
}

/// `scores`, with minus infinity outside the best groups of experts. A group counts as the sum of its best few.
fn in_best_groups(node: &Node, b: &mut Builder, scores: &Value) -> Result<Value> {
    let [tokens, experts] = [0, 1].map(|axis| scores.shape()[axis]);
    let groups = node.attr_or("n_group", 1usize)?;
    ensure!(
        groups > 0 && experts.is_multiple_of(groups),
        Model,
        "{experts} experts do not make {groups} groups"
    );
    let size = experts / groups;
    let grouped = b.reshape(scores, &[tokens * groups, size])?;
    let leaders = best(b, &grouped, node.attr_or("group_topk", 2usize)?.min(size))?;
    let leading = look_up(b, &grouped, &[(1, leaders)])?;
    let totals = b.reduce(Reduction::Sum, &leading, &[1])?;
    let totals = b.reshape(&totals, &[tokens, groups])?;
    let is_open = is_among_best(b, &totals, node.attr_or("topk_group", 1)?)?;
    let is_open = b.reshape(&is_open, &[tokens * groups, 1])?;
    let open = b.map([&grouped, &is_open], |[score, is_open]| is_open.select(score, f64::NEG_INFINITY))?;
    b.reshape(&open, scores.shape())
}

/// DeepSeek's router. A bias moves the choice of experts, and leaves their shares alone.
fn group_router(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    ensure!(node.item(2).is_none(), Unsupported, "a projection of its own is not supported");
    let logits = node.input_from_rank(0, 1)?;
    let logits = as_matrix(b, logits, logits.rank() - 1)?;
    require_shape("its bias", node.input(1)?, &logits.shape()[1..])?;
    let shares = b.map([&logits], |[x]| x.cast(DType::F32).sigmoid())?;
    let scores = b.map([&shares, node.input(1)?], |[share, bias]| share + bias)?;
    if !node.wants(0) {
        return Ok(vec![Item::Absent, scores.into(), shares.into()]);
    }
    let open = in_best_groups(node, b, &scores)?;
    let is_picked = is_among_best(b, &open, node.attr("top_k")?)?;
    let sentinel = node.attr_or("router_sentinel", -1e4)?;
    let y =
        b.map([&shares, &is_picked], |[share, is_picked]| is_picked.select(share.max(1e-20).ln(), sentinel))?;
    Ok(vec![b.cast_unrounded(&y, logits.dtype())?.into()])
}

pub const OPERATORS: &[Operator] = &[many("MoEGroupRouter", 1, group_router).domain("com.microsoft")];
