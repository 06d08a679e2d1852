//! onnxruntime's attention operators whose heads each have their own keys.

use super::attend::{Reach, Scoring, after_past, attend, join_heads, split_heads, stages};
use crate::ops::algebra::linear::plus;
use crate::ops::prelude::*;
use crate::ops::quantized::quantized_product::{product, to_float};

/// The bias that adds `mask_filter_value` to the scores of padding. The mask is 0 for padding, or else it lists
/// where each sequence ends and then, if it has two entries a sequence, where each starts.
fn padding_bias(node: &Node, b: &mut Builder, k: &Value, mask: &Value) -> Result<Value> {
    let filter = node.attr_or("mask_filter_value", -10000.0)?;
    let batch = k.shape()[0];
    let mask = match *mask.shape() {
        [len] if [batch, 2 * batch, 3 * batch + 2].contains(&len) => {
            let ends = mask.slice(0, 0, batch, 1);
            let starts = if len == 2 * batch {
                mask.slice(0, batch, batch, 1)
            } else {
                Value::filled(mask.dtype(), &[1], 0)?
            };
            let keys = Value::iota(DType::I32, k.shape()[2])?;
            b.map([&keys, &starts.aligned(0, 4), &ends.aligned(0, 4)], |[key, start, end]| {
                key.ge(start.cast(DType::I32)) & key.lt(end.cast(DType::I32))
            })?
        }
        [_, _] => mask.unsqueeze(1).unsqueeze(1),
        [_, _, _] => mask.unsqueeze(1),
        [_, _, _, _] => bail!(Unsupported, "a padding mask with four axes is not supported"),
        _ => bail!(Model, "a mask of shape {} does not fit a batch of {batch}", show(mask.shape())),
    };
    let zero = Value::filled(k.dtype().compute_type().dtype(), &[], 0)?;
    b.map([&zero, &mask], |[zero, mask]| mask.gt(0).select(zero, filter))
}

/// The node's inputs `padding` and `past` are as their names say.
fn scoring(
    node: &Node,
    b: &mut Builder,
    [q, k]: [&Value; 2],
    [padding, past]: [usize; 2],
    bias: Option<&Value>,
) -> Result<Scoring> {
    let padding = node.optional(padding)?.map(|mask| padding_bias(node, b, k, mask)).transpose()?;
    // A lone query sees every key, even where they come from another sequence.
    let is_causal = node.attr_or("unidirectional", false)? && q.shape()[2] > 1;
    Ok(Scoring {
        scale: node.attr_opt("scale")?.filter(|&scale| scale != 0.0),
        biases: bias.cloned().into_iter().chain(padding).collect(),
        spans: if is_causal { Reach::CAUSAL.after_past(node, b, past, q, k)? } else { None },
        ..Scoring::default()
    })
}

/// Self-attention, given queries, keys and values side by side. Input `past` stacks earlier keys on values.
fn self_attention(
    node: &Node,
    b: &mut Builder,
    qkv: &Value,
    mask: usize,
    past: usize,
    bias: Option<&Value>,
) -> Result<Vec<Item>> {
    for option in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!node.attr_or(option, false)?, Unsupported, "its `{option}` is not supported");
    }
    let &[_, _, width] = qkv.shape() else { bail!(Model, "its input is not batch x tokens x features") };
    let heads = node.attr("num_heads")?;
    let sizes = node.attr_or("qkv_hidden_sizes", vec![width / 3; 3])?;
    let fits = sizes.len() == 3 && sizes.iter().sum::<usize>() == width;
    ensure!(fits, Model, "it cannot split {width} features into queries, keys and values of {sizes:?}");
    let mut part =
        |index: usize| split_heads(b, &qkv.slice(2, sizes[..index].iter().sum(), sizes[index], 1), heads);
    let q = part(0)?;
    let mut k = part(1)?;
    let mut v = part(2)?;

    let mut outputs = Vec::new();
    if node.item(past).is_some() || node.wants(1) {
        let mut present = b.concat(&[k.unsqueeze(0), v.unsqueeze(0)], 0)?;
        if let Some(past) = node.optional(past)? {
            ensure!(
                past.rank() == 5,
                Model,
                "its past has shape {}, but needs five axes",
                show(past.shape())
            );
            present = b.concat(&[past.clone(), present], 3)?;
        }
        (k, v) = (present.select(0, 0), present.select(0, 1));
        outputs.push(present.into());
    }
    let scoring = scoring(node, b, [&q, &k], [mask, past], bias)?;
    let y = attend(b, [&q, &k, &v], &scoring)?;
    outputs.insert(0, join_heads(b, &y)?.into());
    Ok(outputs)
}

fn attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let qkv = b.matmul(node.input(0)?, node.input(1)?)?;
    let qkv = plus(b, &qkv, node.optional(2)?)?;
    self_attention(node, b, &qkv, 3, 4, node.optional(5)?)
}

fn quantized_attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let sums = product(node, b, [0, 6], [1, 7])?;
    let qkv = to_float(b, &sums, [node.input(3)?, node.input(4)?], node.optional(2)?)?;
    self_attention(node, b, &qkv, 5, 8, None)
}

/// Queries, keys and values in heads, with their biases. One input with five axes may hold several of them, and
/// keys and values with four axes come from a cache, where they have their biases already.
fn unpack(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let heads = node.attr("num_heads")?;
    let mut parts = Vec::new();
    let mut used = 0;
    for index in 0..3 {
        let Some(x) = node.optional(index)? else { continue };
        let unpacked = match *x.shape() {
            [_, _, _, count @ (2 | 3), _] => {
                (0..count).map(|at| x.select(3, at).permute(&[0, 2, 1, 3])).collect()
            }
            [_, _, _, _] => vec![x.clone()],
            _ => vec![split_heads(b, x, heads)?],
        };
        for part in unpacked {
            let Some(bias) = node.optional(3)?.filter(|_| x.rank() != 4) else {
                parts.push(part);
                continue;
            };
            let len = heads * part.shape()[3];
            ensure!(
                bias.rank() == 1 && used + len <= bias.len(),
                Model,
                "its bias has shape {}, which is too short",
                show(bias.shape())
            );
            let bias = b.reshape(&bias.slice(0, used, len, 1), &[heads, 1, part.shape()[3]])?;
            parts.push(plus(b, &part, Some(&bias))?);
            used += len;
        }
    }
    Ok(parts)
}

fn multi_head_attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    ensure!(
        node.item(8).or(node.item(9)).is_none(),
        Unsupported,
        "a cache that is shared in place is not supported"
    );
    let [q, new_k, new_v] = &unpack(node, b)?[..] else { bail!(Model, "it needs queries, keys and values") };
    let k = after_past(node, b, [6, 1], new_k)?;
    let v = after_past(node, b, [7, 2], new_v)?;
    let scoring = scoring(node, b, [q, &k], [4, 6], node.optional(5)?)?;
    let y = attend(b, [q, &k, &v], &scoring)?;
    let logits = if node.wants(3) { stages(b, q, &k, &scoring)?[2].clone().into() } else { Item::Absent };
    Ok(vec![join_heads(b, &y)?.into(), k.into(), v.into(), logits])
}

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention).domain("com.microsoft"),
    many("MultiHeadAttention", 1, multi_head_attention).domain("com.microsoft"),
    many("QAttention", 1, quantized_attention).domain("com.microsoft"),
];
