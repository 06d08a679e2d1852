//! onnxruntime's GroupQueryAttention: one step of a decoder, whose sequences may each have their own length.

use super::attend::{Scoring, attend, four_axes, fused, join_heads, per_head, split_heads, stages};
use super::rotary::{rotate, table_rows};
use super::sequence_lengths::Lengths;
use crate::ops::caches::unsuited;
use crate::ops::prelude::*;
use crate::ops::statistics::fused_normalization::scaled_normal;
use crate::ops::unrolling::check_unrolled;
use crate::program::RowOp;
use crate::tensor::{Layout, checked_len};

/// In heads. Without keys, input 0 holds all three side by side.
fn queries_keys_values(node: &Node, b: &mut Builder) -> Result<[Value; 3]> {
    let heads: usize = node.attr("num_heads")?;
    let groups: usize = node.attr("kv_num_heads")?;
    if node.item(1).is_none() {
        let all = split_heads(b, node.input(0)?, heads + 2 * groups)?;
        return Ok(
            [(0, heads), (heads, groups), (heads + groups, groups)].map(|(at, len)| all.slice(1, at, len, 1))
        );
    }
    let q = split_heads(b, node.input(0)?, heads)?;
    let k = split_heads(b, node.input(1)?, groups)?;
    let v = split_heads(b, node.input(2)?, groups)?;
    let is_like_q = |x: &Value| [0, 2].iter().all(|&axis| x.shape()[axis] == q.shape()[axis]);
    ensure!(
        is_like_q(&k) && is_like_q(&v),
        Unsupported,
        "its keys and values must have as many tokens as its queries"
    );
    Ok([q, k, v])
}

/// The queries and the keys after their norms and their rotation, where the node has those.
fn positioned(
    node: &Node,
    b: &mut Builder,
    [mut q, mut k]: [Value; 2],
    positions: &Value,
) -> Result<[Value; 2]> {
    for (x, weight, epsilon) in [(&mut q, 14, "q_norm_epsilon"), (&mut k, 15, "k_norm_epsilon")] {
        if let Some(weight) = node.optional(weight)? {
            let epsilon = node.attr_or(epsilon, node.attr_or("qk_norm_epsilon", 1e-6)?)?;
            *x = scaled_normal(b, x, 3, epsilon, false, weight)?;
        }
    }
    if !node.attr_or("do_rotary", false)? {
        return Ok([q, k]);
    }
    let mut rows_of = |index| -> Result<Value> {
        let table = node.input_from_rank(index, 2)?;
        let rows = |b: &mut Builder| Ok(vec![table_rows(b, table, positions)?]);
        Ok(node.once(b, (), &[table.clone(), positions.clone()], rows)?.remove(0))
    };
    let angles = [rows_of(7)?, rows_of(8)?];
    let interleaved = node.attr_or("rotary_interleaved", false)?;
    Ok([rotate(b, &q, &angles, interleaved)?, rotate(b, &k, &angles, interleaved)?])
}

/// The cache of input `past` with the `new` tokens.
fn present(node: &Node, b: &mut Builder, past: usize, new: &Value, lengths: &Lengths) -> Result<Value> {
    let [batch, groups, _, size] = four_axes(new)?;
    if let Some(past) = node.optional(past)? {
        let fits = four_axes(past)? == [batch, groups, past.shape()[2], size];
        ensure!(fits, Model, "a past of shape {} does not fit {}", show(past.shape()), show(new.shape()));
    }
    if node.is_cache(past) {
        return node.append_at(b, past, new, 2, &lengths.starts, &lengths.total);
    }
    let new = node.part_of(b, past - 2, new)?;
    copied_cache(b, node.optional(past)?, &new, lengths)
}

/// For each sequence its past, its new tokens, and then zeros.
fn copied_cache(b: &mut Builder, past: Option<&Value>, new: &Value, lengths: &Lengths) -> Result<Value> {
    let [batch, groups, tokens, size] = four_axes(new)?;
    let capacity = b.read(&lengths.total)?.get(0).to_i64() as usize;
    let whole = Layout::dense(&[batch, groups, capacity, size]);
    checked_len(&whole.shape)?;

    let zero = Value::filled(new.dtype(), &[], 0)?;
    let mut parts = Vec::new();
    for (index, start) in b.read(&lengths.starts)?.values().enumerate() {
        let start = start.to_i64() as usize;
        let end = start + tokens;
        let place = |start, len| whole.slice(0, index, 1, 1).slice(2, start, len, 1);
        parts.push((new.slice(0, index, 1, 1), place(start, tokens)));
        parts.push((zero.clone(), place(end, capacity - end)));
        if let Some(past) = past.filter(|_| start > 0) {
            parts.push((past.slice(0, index, 1, 1).slice(2, 0, start, 1), place(0, start)));
        }
    }
    b.assemble(whole, &parts)
}

/// A sink is one more score for each head, which takes its share of the weight and has no value.
fn sinks(node: &Node, dtype: DType) -> Result<Option<Value>> {
    match node.optional(11)? {
        Some(sinks) => Ok(Some(sinks.aligned(1, 4))),
        None if node.attr_or("smooth_softmax", -1i64)? == 1 => Value::filled(dtype, &[], 0).map(Some),
        None => Ok(None),
    }
}

fn attend_with_sinks(
    b: &mut Builder,
    [q, k, v]: [&Value; 3],
    scoring: &Scoring,
    sinks: &Value,
) -> Result<Value> {
    let [.., scores] = stages(b, q, k, scoring)?;
    let [batch, heads, tokens, keys] = four_axes(&scores)?;
    let all = b.concat(&[scores, sinks.broadcast_to(&[batch, heads, tokens, 1])?], 3)?;
    let weights = b.rows(RowOp::Softmax, &all, 3)?;
    per_head(b, &weights.slice(3, 0, keys, 1), v)
}

/// The result, in heads.
fn attend_to_cache(node: &Node, b: &mut Builder, [q, k, v]: [&Value; 3], lengths: Lengths) -> Result<Value> {
    let bias = node.optional(10)?;
    let mut used = k.shape()[2].min(bias.map(four_axes).transpose()?.map_or(usize::MAX, |shape| shape[3]));
    if !node.is_cache(3) {
        // A cache of a fixed length is mostly empty, and that part takes no work.
        used = b.read(&lengths.spans[1])?.values().map(|end| end.to_i64() as usize).max().unwrap_or(0);
    }
    let scoring = Scoring {
        scale: node.attr_opt("scale")?.filter(|&scale| scale != 0.0),
        cap: node.attr_or("softcap", 0.0)?,
        biases: Vec::from_iter(bias.map(|bias| bias.slice(3, 0, used, 1))),
        mask: None,
        spans: Some(lengths.spans),
    };
    let sides = [q, &k.slice(2, 0, used, 1), &v.slice(2, 0, used, 1)];
    // Only the fused step leaves the spare room of a cache unread.
    match (sinks(node, q.dtype())?, node.is_cache(3)) {
        (Some(_), true) => Err(unsuited()),
        (None, true) => fused(b, sides, &scoring)?.ok_or_else(unsuited),
        (Some(sinks), false) => attend_with_sinks(b, sides, &scoring, &sinks),
        (None, false) => attend(b, sides, &scoring),
    }
}

fn check_options(node: &Node) -> Result<()> {
    let is_plain =
        node.attr_or("k_quant_type", "NONE")? == "NONE" && node.attr_or("v_quant_type", "NONE")? == "NONE";
    ensure!(is_plain, Unsupported, "a quantised cache is not supported");
    ensure!(
        !node.attr_or("sliding_window_cache", false)?,
        Unsupported,
        "a cache that slides is not supported"
    );
    ensure!(!node.wants(3), Unsupported, "its `output_qk` is not supported");
    Ok(())
}

fn group_query_attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    check_options(node)?;
    let [q, k, v] = queries_keys_values(node, b)?;
    let [batch, _, tokens, _] = four_axes(&q)?;
    ensure!(batch > 0, Input, "its batch is empty");
    check_unrolled(batch, "sequences")?;
    let held = |past| node.optional(past)?.map_or(Ok(0), |past| four_axes(past).map(|shape| shape[2]));
    ensure!(held(3)? == held(4)?, Model, "its past keys and values differ in length");
    let lengths = Lengths::of(node, b, batch, tokens, held(3)?)?;
    let [q, k] = positioned(node, b, [q, k], &lengths.positions)?;
    let k = present(node, b, 3, &k, &lengths)?;
    let v = present(node, b, 4, &v, &lengths)?;
    let y = attend_to_cache(node, b, [&q, &k, &v], lengths)?;
    Ok(vec![join_heads(b, &y)?.into(), k.into(), v.into()])
}

pub const OPERATORS: &[Operator] =
    &[many("GroupQueryAttention", 1, group_query_attention).domain("com.microsoft")];
