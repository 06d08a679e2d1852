//! ONNX's Attention.

use super::attend::{
    MASKED, Reach, Scoring, after_past, attend, four_axes, join_heads, per_head, softmax, split_heads, stages,
};
use crate::ops::prelude::*;

/// Input 3, with the keys past its end hidden.
fn whole_mask(node: &Node, b: &mut Builder, keys: usize) -> Result<Option<Value>> {
    let Some(mask) = node.optional(3)? else { return Ok(None) };
    let is_short = |&(&len, _): &(&usize, _)| len < keys && (len != 1 || node.opset() >= 24);
    let Some((len, outer)) = mask.shape().split_last().filter(is_short) else {
        return Ok(Some(mask.clone()));
    };
    let is_bool = mask.dtype() == DType::Bool;
    let mask =
        if is_bool { mask.clone() } else { b.cast(mask, node.input(0)?.dtype().compute_type().dtype())? };
    let rest =
        Value::filled(mask.dtype(), &[outer, &[keys - len]].concat(), if is_bool { 0.0 } else { MASKED })?;
    b.concat(&[mask, rest], outer.len()).map(Some)
}

fn reach(node: &Node) -> Result<Reach> {
    let window = |name| {
        let size = node.attr_or(name, -1i64)?;
        ensure!(size >= -1, Model, "its `{name}` is {size}");
        Ok(usize::try_from(size).ok())
    };
    let after = window("right_window_size")?;
    Ok(Reach {
        before: window("left_window_size")?,
        after: if node.attr_or("is_causal", false)? { Some(0) } else { after },
    })
}

fn spans(node: &Node, b: &mut Builder, q: &Value, k: &Value) -> Result<Option<[Value; 2]>> {
    let Some(lengths) = node.optional(6)? else { return reach(node)?.after_past(node, b, 4, q, k) };
    ensure!(lengths.rank() == 1, Model, "its lengths have shape {}, not a vector's", show(lengths.shape()));
    // The keys are a cache, and the queries are the last tokens in it.
    let queries = q.shape()[2];
    let first = b.map([lengths], |[length]| length - queries)?;
    reach(node)?.spans(b, queries, &first, lengths).map(Some)
}

/// The result, and the stage of the scores that the node asks for.
fn spelled_out(
    node: &Node,
    b: &mut Builder,
    [q, k, v]: [&Value; 3],
    scoring: &Scoring,
) -> Result<[Value; 2]> {
    let [scaled, capped, masked] = stages(b, q, k, scoring)?;
    let logits = match node.attr_opt("softmax_precision")? {
        Some(code) => b.cast(&masked, DType::from_code(code)?)?,
        None => masked.clone(),
    };
    let weights = softmax(b, &logits)?;
    let weights = b.cast(&weights, v.dtype().compute_type().dtype())?;
    let y = per_head(b, &weights, v)?;
    let mode = node.attr_or("qk_matmul_output_mode", 0usize)?;
    let Some(stage) = [scaled, capped, masked, weights].into_iter().nth(mode) else {
        bail!(Model, "{mode} is not a `qk_matmul_output_mode`")
    };
    Ok([y, b.cast_unrounded(&stage, q.dtype())?])
}

fn attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let mut heads = |index, count| match node.input(index)? {
        x if x.rank() == 3 => split_heads(b, x, node.attr(count)?),
        x => four_axes(x).map(|_| x.clone()),
    };
    let q = heads(0, "q_num_heads")?;
    let new_k = heads(1, "kv_num_heads")?;
    let new_v = heads(2, "kv_num_heads")?;
    let k = after_past(node, b, [4, 1], &new_k)?;
    let v = after_past(node, b, [5, 2], &new_v)?;
    let scoring = Scoring {
        scale: node.attr_opt("scale")?,
        cap: node.attr_or("softcap", 0.0)?,
        biases: Vec::new(),
        mask: whole_mask(node, b, k.shape()[2])?,
        spans: spans(node, b, &q, &k)?,
    };

    let precision = node.attr_opt("softmax_precision")?.map(DType::from_code).transpose()?;
    let (y, scores) =
        if node.wants(3) || precision.is_some_and(|dtype| dtype != q.dtype().compute_type().dtype()) {
            let [y, scores] = spelled_out(node, b, [&q, &k, &v], &scoring)?;
            (y, scores.into())
        } else {
            (attend(b, [&q, &k, &v], &scoring)?, Item::Absent)
        };
    let y = b.cast_unrounded(&y, q.dtype())?;
    let y = if node.input(0)?.rank() == 3 { join_heads(b, &y)? } else { y };
    Ok(vec![y.into(), k.into(), v.into(), scores])
}

pub const OPERATORS: &[Operator] = &[many("Attention", 23, attention)];
