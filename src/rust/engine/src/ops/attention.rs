//! Scaled dot-product attention: its parts, which work on `[batch, heads, tokens, size]`, and ONNX's operator.

use super::prelude::*;
use crate::program::{Reduction, RowOp};

const MASKED: f64 = f64::NEG_INFINITY;

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
pub(super) fn split_heads(b: &mut Builder, x: &Value, heads: usize) -> Result<Value> {
    let &[batch, tokens, hidden] = x.shape() else {
        bail!(Model, "it needs three axes to split into heads, but has shape {}", show(x.shape()))
    };
    ensure!(heads > 0 && hidden % heads == 0, Model, "it cannot split {hidden} features into {heads} heads");
    Ok(b.reshape(x, &[batch, tokens, heads, hidden / heads])?.permute(&[0, 2, 1, 3]))
}

pub(super) fn join_heads(b: &mut Builder, x: &Value) -> Result<Value> {
    let [batch, heads, tokens, size] = four_axes(x)?;
    b.reshape(&x.permute(&[0, 2, 1, 3]), &[batch, tokens, heads * size])
}

pub(super) fn four_axes(x: &Value) -> Result<[usize; 4]> {
    let Ok(shape) = x.shape().try_into() else {
        bail!(Model, "it needs batch x heads x tokens x size, but has shape {}", show(x.shape()))
    };
    Ok(shape)
}

/// `x` after the tokens of `past`, if there is one.
pub(super) fn after_past(b: &mut Builder, past: Option<&Value>, x: &Value) -> Result<Value> {
    let Some(past) = past else { return Ok(x.clone()) };
    four_axes(past).and(four_axes(x))?;
    b.concat(&[past.clone(), x.clone()], 2)
}

/// A product for each head of `x`. Heads that share a head of `shared` become rows of one product, so that
/// a cache is read once and never repeated.
pub(super) fn per_head(b: &mut Builder, x: &Value, shared: &Value) -> Result<Value> {
    let ([batch, heads, rows, depth], [their_batch, groups, _, columns]) =
        (four_axes(x)?, four_axes(shared)?);
    ensure!(batch == their_batch, Model, "it mixes batches of {batch} and {their_batch}");
    ensure!(groups > 0 && heads % groups == 0, Model, "{heads} query heads cannot share {groups} key heads");
    let grouped = b.reshape(x, &[batch, groups, heads / groups * rows, depth])?;
    let product = b.matmul(&grouped, shared)?;
    b.reshape(&product, &[batch, heads, rows, columns])
}

/// `[batch, heads, queries, keys]`. Without a `scale`, it is one over the root of the head size.
pub(super) fn scores(b: &mut Builder, q: &Value, k: &Value, scale: Option<f64>) -> Result<Value> {
    let [.., size] = four_axes(k)?;
    ensure!(q.dtype().is_float(), Model, "it cannot take {}", q.dtype());
    let product = per_head(b, q, &k.permute(&[0, 1, 3, 2]))?;
    super::linear::scale(b, &product, scale.unwrap_or((size.max(1) as f64).sqrt().recip()))
}

pub(super) fn add_to_scores(b: &mut Builder, scores: &Value, bias: Option<&Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(scores.clone()) };
    let wide = scores.dtype().lane().dtype();
    b.map([scores, &bias.broadcast_to(scores.shape())?], |[score, bias]| score + bias.cast(wide))
}

/// Masks the keys for which `sees` is false, given a key's position and the `limit` of its query.
pub(super) fn mask_keys(
    b: &mut Builder,
    scores: &Value,
    limit: &Value,
    sees: impl for<'t> FnOnce(Term<'t>, Term<'t>) -> Term<'t>,
) -> Result<Value> {
    let keys = Value::iota(DType::I32, scores.shape()[3])?;
    b.map([scores, &keys, &limit.broadcast_to(scores.shape())?], |[score, key, limit]| {
        sees(key, limit.cast(DType::I32)).select(score, MASKED)
    })
}

/// Lets each query see the `past` keys, and the new ones up to its own position.
pub(super) fn mask_future(b: &mut Builder, scores: &Value, past: usize) -> Result<Value> {
    let [.., queries, keys] = four_axes(scores)?;
    if past + 1 >= keys {
        return Ok(scores.clone());
    }
    let last = Value::constant(DType::I32, &[queries, 1], past..past + queries)?;
    mask_keys(b, scores, &last, |key, last| key.le(last))
}

/// Squeezes scores to within `cap` of 0, unless that is 0. A score near the lowest number of its type is a
/// mask, and stays one.
pub(super) fn soft_cap(b: &mut Builder, scores: &Value, cap: f64) -> Result<Value> {
    if cap <= 0.0 {
        return Ok(scores.clone());
    }
    let floor = scores.dtype().minifloat().map_or(f32::MAX.into(), |format| format.max) * -0.5;
    b.map([scores], |[x]| x.lt(floor).select(x, (x / cap).tanh() * cap))
}

/// Bools choose keys, and numbers are added. Keys past the end of the mask are left out.
fn apply_mask(node: &Node, b: &mut Builder, scores: &Value, mask: &Value) -> Result<Value> {
    let (keys, is_bool) = (scores.shape()[3], mask.dtype() == DType::Bool);
    let mut mask = if is_bool { mask.clone() } else { b.cast(mask, scores.dtype().lane().dtype())? };
    if let Some((&len, outer)) = mask.shape().split_last()
        && len < keys
        && (len != 1 || node.opset() >= 24)
    {
        let rest = Value::filled(
            mask.dtype(),
            &[outer, &[keys - len]].concat(),
            if is_bool { 0.0 } else { MASKED },
        )?;
        mask = b.concat(&[mask.clone(), rest], outer.len())?;
    }
    if !is_bool {
        return add_to_scores(b, scores, Some(&mask));
    }
    b.map([scores, &mask.broadcast_to(scores.shape())?], |[score, takes_part]| {
        takes_part.select(score, MASKED)
    })
}

/// Applies all that hides keys: the mask, the order of the tokens, and each sequence's length.
fn hide_keys(node: &Node, b: &mut Builder, scores: &Value, past: usize) -> Result<Value> {
    let masked = node.optional(3)?.map_or(Ok(scores.clone()), |mask| apply_mask(node, b, scores, mask))?;
    let is_causal = node.attr_or("is_causal", false)?;
    let Some(lengths) = node.optional(6)? else {
        return if is_causal { mask_future(b, &masked, past) } else { Ok(masked) };
    };
    let mut ends = lengths.aligned(0, 4);
    if is_causal {
        // The keys are a cache, and the queries are the last tokens in it.
        let later = Value::iota(DType::I32, scores.shape()[2])?.reverse(0).unsqueeze(1);
        ends = b.map([&ends, &later], |[length, later]| length.cast(DType::I32) - later)?;
    }
    mask_keys(b, &masked, &ends, |key, end| key.lt(end))
}

/// Which queries may see no key, as padding may not, if there can be any. The masks alone say so, since the NaN
/// that such a row gets from a softmax may also have come with the data.
fn blind_queries(node: &Node, b: &mut Builder, logits: &Value, past: usize) -> Result<Option<Value>> {
    if node.item(3).or(node.item(6)).is_none() {
        return Ok(None);
    }
    let [batch, _, queries, keys] = four_axes(logits)?;
    let heads = node.optional(3)?.and_then(|mask| mask.shape().iter().nth_back(2)).map_or(1, |&heads| heads);
    let blank = Value::filled(node.input(0)?.dtype(), &[batch, heads, queries, keys], 0)?;
    let masked = hide_keys(node, b, &blank, past)?;
    let best = b.reduce(Reduction::Max, &masked, &[3])?;
    b.map([&best], |[best]| best.cast(logits.dtype()).equals(MASKED)).map(Some)
}

fn attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let mut heads = |index, count| match node.input(index)? {
        x if x.rank() == 3 => split_heads(b, x, node.attr(count)?),
        x => four_axes(x).map(|_| x.clone()),
    };
    let (q, new_k, new_v) = (heads(0, "q_num_heads")?, heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?);
    let (k, v) = (after_past(b, node.optional(4)?, &new_k)?, after_past(b, node.optional(5)?, &new_v)?);

    let raw = scores(b, &q, &k, node.attr_opt("scale")?)?;
    let past = k.shape()[2] - new_k.shape()[2];
    let masked = hide_keys(node, b, &raw, past)?;
    let capped = soft_cap(b, &masked, node.attr_or("softcap", 0.0)?)?;
    let logits = match node.attr_opt("softmax_precision")? {
        Some(code) => b.cast(&capped, DType::from_code(code)?)?,
        None => capped.clone(),
    };
    let blind = blind_queries(node, b, &logits, past)?;
    let zero_blind = |b: &mut Builder, x: Value| match &blind {
        Some(blind) => b.map([&x, blind], |[x, is_blind]| is_blind.select(x.literal(0), x)),
        None => Ok(x),
    };
    let weights = b.rows(RowOp::Softmax, &logits, 3)?;
    let weights = b.cast(&weights, v.dtype().lane().dtype())?;

    let y = per_head(b, &weights, &v)?;
    let y = zero_blind(b, y)?;
    let y = b.cast(&y, q.dtype())?;
    let y = if node.input(0)?.rank() == 3 { join_heads(b, &y)? } else { y };
    let mut outputs = vec![y.into(), k.into(), v.into()];
    if node.wants(3) {
        let mode = node.attr_or("qk_matmul_output_mode", 0usize)?;
        let weights = zero_blind(b, weights)?;
        let Some(&stage) = [&raw, &masked, &capped, &weights].get(mode) else {
            bail!(Model, "{mode} is not a `qk_matmul_output_mode`")
        };
        outputs.push(b.cast(stage, q.dtype())?.into());
    }
    Ok(outputs)
}

pub const OPERATORS: &[Operator] = &[many("Attention", 23, attention)];
