//! onnxruntime's GroupQueryAttention: one step of a decoder, whose sequences may each have their own length.

use super::attention::{
    add_to_scores, four_axes, join_heads, mask_keys, per_head, scores, soft_cap, split_heads,
};
use super::fused_normalization::scaled_normal;
use super::prelude::*;
use super::rotary::{rotate, table_rows};
use super::scalars::read_number;
use super::unrolling::check_unrolled;
use crate::program::RowOp;
use crate::tensor::{Layout, checked_len};

/// One sequence of the batch.
struct Sequence {
    /// Tokens in the cache before this step.
    past: usize,
    /// Tokens in the cache after it, not counting padding.
    total: usize,
}

/// The sequences and the length of the new cache. The lengths decide where the new keys go, so they are read
/// like a shape.
fn sequences(node: &Node, b: &mut Builder, batch: usize, tokens: usize) -> Result<(Vec<Sequence>, usize)> {
    let held = node.optional(3)?.map(four_axes).transpose()?.map_or(0, |shape| shape[2]);
    let longest = read_number(b, node.input(6)?, "total length")?.to_i64();
    let capacity = held.max(longest.max(0) as usize);
    let lasts = node.ints(b, 5)?;
    let counts = if node.item(16).is_some() { node.ints(b, 16)? } else { vec![tokens as i64; batch] };
    ensure!(
        lasts.len() == batch && counts.len() == batch,
        Input,
        "it needs a length for each of {batch} sequences"
    );
    let sequence = |(last, count): (i64, i64)| {
        let total = last.saturating_add(1).max(0) as usize;
        let past = total.saturating_sub(count.clamp(0, tokens as i64) as usize);
        let fits = total > 0 && past <= held && past + tokens <= capacity;
        ensure!(
            fits,
            Input,
            "a sequence of {total} does not fit {held} past and {tokens} new tokens in a cache of {capacity}"
        );
        Ok(Sequence { past, total })
    };
    Ok((lasts.into_iter().zip(counts).map(sequence).collect::<Result<_>>()?, capacity))
}

/// In heads. Without keys, input 0 holds all three side by side.
fn queries_keys_values(node: &Node, b: &mut Builder) -> Result<[Value; 3]> {
    let (heads, groups): (usize, usize) = (node.attr("num_heads")?, node.attr("kv_num_heads")?);
    if node.item(1).is_none() {
        let all = split_heads(b, node.input(0)?, heads + 2 * groups)?;
        return Ok(
            [(0, heads), (heads, groups), (heads + groups, groups)].map(|(at, len)| all.slice(1, at, len, 1))
        );
    }
    let q = split_heads(b, node.input(0)?, heads)?;
    let (k, v) = (split_heads(b, node.input(1)?, groups)?, split_heads(b, node.input(2)?, groups)?);
    let is_like_q = |x: &Value| [0, 2].iter().all(|&axis| x.shape()[axis] == q.shape()[axis]);
    ensure!(
        is_like_q(&k) && is_like_q(&v),
        Unsupported,
        "its keys and values must have as many tokens as its queries"
    );
    Ok([q, k, v])
}

/// The rows of the table in input `index` for each new token, as `[batch, tokens, pairs]`.
fn angles(
    node: &Node,
    b: &mut Builder,
    index: usize,
    sequences: &[Sequence],
    tokens: usize,
) -> Result<Value> {
    let table = node.input_from_rank(index, 2)?;
    if let Some(positions) = node.optional(9)? {
        if positions.is_empty() || node.ints(b, 6)? != [tokens as i64] || node.item(16).is_some() {
            return table_rows(b, table, positions);
        }
        // A first prompt counts on from the first position, and ignores the others.
        let steps = Value::iota(DType::I32, tokens)?;
        let positions =
            b.map([&positions.permute(&[]), &steps], |[first, step]| first.cast(DType::I32) + step)?;
        return table_rows(b, table, &positions);
    }
    let rows = |sequence: &Sequence| {
        let (has, needs) = (table.shape()[0], sequence.past + tokens);
        ensure!(needs <= has, Input, "it has positions for {has} tokens, but is given {needs}");
        Ok(table.slice(0, sequence.past, tokens, 1).unsqueeze(0))
    };
    b.concat(&sequences.iter().map(rows).collect::<Result<Vec<_>>>()?, 0)
}

/// For each sequence its past, its new tokens, and then zeros.
fn updated_cache(
    b: &mut Builder,
    past: Option<&Value>,
    new: &Value,
    sequences: &[Sequence],
    capacity: usize,
) -> Result<Value> {
    let [batch, groups, tokens, size] = four_axes(new)?;
    if let Some(past) = past {
        let fits = four_axes(past)? == [batch, groups, past.shape()[2], size];
        ensure!(fits, Model, "a past of shape {} does not fit {}", show(past.shape()), show(new.shape()));
    }
    let whole = Layout::dense(&[batch, groups, capacity, size]);
    checked_len(&whole.shape)?;
    let (zero, mut parts) = (Value::filled(new.dtype(), &[], 0)?, Vec::new());
    for (index, sequence) in sequences.iter().enumerate() {
        let region = |start, len| whole.slice(0, index, 1, 1).slice(2, start, len, 1);
        let end = sequence.past + tokens;
        parts.push((new.slice(0, index, 1, 1), region(sequence.past, tokens)));
        parts.push((zero.clone(), region(end, capacity - end)));
        if let Some(past) = past.filter(|_| sequence.past > 0) {
            let held = past.slice(0, index, 1, 1);
            ensure!(sequence.past <= held.shape()[2], Model, "its past keys and values differ in length");
            parts.push((held.slice(2, 0, sequence.past, 1), region(0, sequence.past)));
        }
    }
    b.assemble(whole, &parts)
}

/// Leaves out the keys of padding, of later tokens, and of tokens before the local window.
fn mask(node: &Node, b: &mut Builder, mut scores: Value, sequences: &[Sequence]) -> Result<Value> {
    let [batch, _, tokens, keys] = four_axes(&scores)?;
    let causal = node.attr_or("causal", true)?;
    let end = |sequence: &Sequence, token| {
        if causal { sequence.total.min(sequence.past + token + 1) } else { sequence.total }
    };
    let ends = sequences.iter().flat_map(|s| (0..tokens).map(move |token| end(s, token)));
    let limits = Value::constant(DType::I32, &[batch, 1, tokens, 1], ends)?;
    if sequences.iter().any(|sequence| end(sequence, 0) < keys) {
        scores = mask_keys(b, &scores, &limits, |key, end| key.lt(end))?;
    }
    match node.attr_or("local_window_size", -1)? {
        window if (1..keys as i64).contains(&window) => {
            mask_keys(b, &scores, &limits, |key, end| key.ge(end - window))
        }
        _ => Ok(scores),
    }
}

/// A sink is one more score for each head, which takes its share of the weight and has no value.
fn softmax(node: &Node, b: &mut Builder, scores: &Value) -> Result<Value> {
    let [batch, heads, tokens, keys] = four_axes(scores)?;
    let sink = match node.optional(11)? {
        Some(sinks) => sinks.aligned(1, 4),
        None if node.attr_or("smooth_softmax", -1i64)? == 1 => Value::filled(scores.dtype(), &[], 0)?,
        None => return b.rows(RowOp::Softmax, scores, 3),
    };
    let all = b.concat(&[scores.clone(), sink.broadcast_to(&[batch, heads, tokens, 1])?], 3)?;
    Ok(b.rows(RowOp::Softmax, &all, 3)?.slice(3, 0, keys, 1))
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
    let [mut q, mut k, v] = queries_keys_values(node, b)?;
    let [batch, _, tokens, _] = four_axes(&q)?;
    ensure!(batch > 0, Input, "its batch is empty");
    check_unrolled(batch, "sequences")?;
    let (sequences, capacity) = sequences(node, b, batch, tokens)?;
    for (x, weight, epsilon) in [(&mut q, 14, "q_norm_epsilon"), (&mut k, 15, "k_norm_epsilon")] {
        if let Some(weight) = node.optional(weight)? {
            let epsilon = node.attr_or(epsilon, node.attr_or("qk_norm_epsilon", 1e-6)?)?;
            *x = scaled_normal(b, x, 3, epsilon, false, weight)?;
        }
    }
    if node.attr_or("do_rotary", false)? {
        let angles = [angles(node, b, 7, &sequences, tokens)?, angles(node, b, 8, &sequences, tokens)?];
        let interleaved = node.attr_or("rotary_interleaved", false)?;
        (q, k) = (rotate(b, &q, &angles, interleaved)?, rotate(b, &k, &angles, interleaved)?);
    }
    let k = updated_cache(b, node.optional(3)?, &k, &sequences, capacity)?;
    let v = updated_cache(b, node.optional(4)?, &v, &sequences, capacity)?;

    // A cache of a fixed length is mostly empty, and that part takes no work.
    let used = sequences.iter().map(|sequence| sequence.total).max().unwrap_or(0);
    let logits =
        scores(b, &q, &k.slice(2, 0, used, 1), node.attr_opt("scale")?.filter(|&scale| scale != 0.0))?;
    let logits = soft_cap(b, &logits, node.attr_or("softcap", 0.0)?)?;
    let cut = |bias: &Value| four_axes(bias).map(|shape| bias.slice(3, 0, shape[3].min(used), 1));
    let logits = add_to_scores(b, &logits, node.optional(10)?.map(cut).transpose()?.as_ref())?;
    let logits = mask(node, b, logits, &sequences)?;
    let weights = softmax(node, b, &logits)?;
    let y = per_head(b, &weights, &v.slice(2, 0, used, 1))?;
    Ok(vec![join_heads(b, &y)?.into(), k.into(), v.into()])
}

pub const OPERATORS: &[Operator] =
    &[many("GroupQueryAttention", 1, group_query_attention).domain("com.microsoft")];
