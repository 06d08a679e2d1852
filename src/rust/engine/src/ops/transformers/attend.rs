//! Scaled dot-product attention on `[batch, heads, tokens, size]`, which all the attention operators share.

use crate::ops::prelude::*;
use crate::program::{Reduction, RowOp};

pub const MASKED: f64 = f64::NEG_INFINITY;

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
pub fn split_heads(b: &mut Builder, x: &Value, heads: usize) -> Result<Value> {
    let &[batch, tokens, hidden] = x.shape() else {
        bail!(Model, "it needs three axes to split into heads, but has shape {}", show(x.shape()))
    };
    ensure!(heads > 0 && hidden % heads == 0, Model, "it cannot split {hidden} features into {heads} heads");
    Ok(b.reshape(x, &[batch, tokens, heads, hidden / heads])?.permute(&[0, 2, 1, 3]))
}

pub fn join_heads(b: &mut Builder, x: &Value) -> Result<Value> {
    let [batch, heads, tokens, size] = four_axes(x)?;
    b.reshape(&x.permute(&[0, 2, 1, 3]), &[batch, tokens, heads * size])
}

pub fn four_axes(x: &Value) -> Result<[usize; 4]> {
    let Ok(shape) = x.shape().try_into() else {
        bail!(Model, "it needs batch x heads x tokens x size, but has shape {}", show(x.shape()))
    };
    Ok(shape)
}

/// Input `past`, if there is one, followed by the tokens of `new`. The result is the node's output `present`.
pub fn after_past(node: &Node, b: &mut Builder, [past, present]: [usize; 2], new: &Value) -> Result<Value> {
    let Some(held) = node.optional(past)? else { return Ok(new.clone()) };
    four_axes(held).and(four_axes(new))?;
    if node.is_cache(past) {
        return node.append(b, past, new, 2);
    }
    let new = node.part_of(b, present, new)?;
    b.concat(&[held.clone(), new], 2)
}

/// How products of queries and keys become scores, in the order of the fields. The tensors broadcast to
/// `[batch, heads, queries, keys]`.
#[derive(Default)]
pub struct Scoring {
    /// Without it, one over the root of the head size.
    pub scale: Option<f64>,
    /// Scores are squeezed to within this of 0, unless it is 0.
    pub cap: f64,
    pub biases: Vec<Value>,
    /// False hides a key, and so does minus infinity. Any other number is added.
    pub mask: Option<Value>,
    /// The first key that each query sees, and the end of those keys, as int32. Neither falls from one query to the
    /// next.
    pub spans: Option<[Value; 2]>,
}

impl Scoring {
    fn factor(&self, size: usize) -> f64 {
        self.scale.unwrap_or((size.max(1) as f64).sqrt().recip())
    }

    fn capped<'t>(&self, score: Term<'t>) -> Term<'t> {
        if self.cap > 0.0 { (score / self.cap).tanh() * self.cap } else { score }
    }
}

fn biased<'t>(score: Term<'t>, bias: Term<'t>) -> Term<'t> {
    score + bias.cast(score.dtype().compute_type().dtype())
}

fn masked<'t>(score: Term<'t>, mask: Term<'t>) -> Term<'t> {
    if mask.dtype() == DType::Bool {
        return mask.select(score, MASKED);
    }
    let mask = mask.cast(score.dtype().compute_type().dtype());
    mask.equals(MASKED).select(score.literal(MASKED), score + mask)
}

/// The heads of `shared`, which each serve as many heads of `x`.
fn groups_of(x: &Value, shared: &Value) -> Result<usize> {
    let [batch, heads, ..] = four_axes(x)?;
    let [their_batch, groups, ..] = four_axes(shared)?;
    ensure!(batch == their_batch, Model, "it mixes batches of {batch} and {their_batch}");
    ensure!(groups > 0 && heads % groups == 0, Model, "{heads} query heads cannot share {groups} key heads");
    Ok(groups)
}

/// The result, as one step if it can be.
pub fn attend(b: &mut Builder, [q, k, v]: [&Value; 3], scoring: &Scoring) -> Result<Value> {
    if let Some(y) = fused(b, [q, k, v], scoring)? {
        return Ok(y);
    }
    let [.., scores] = stages(b, q, k, scoring)?;
    let weights = softmax(b, &scores)?;
    per_head(b, &weights, v)
}

/// The result as one step, where the back end has a kernel for it.
pub fn fused(b: &mut Builder, [q, k, v]: [&Value; 3], scoring: &Scoring) -> Result<Option<Value>> {
    let [batch, heads, queries, size] = four_axes(q)?;
    let groups = groups_of(q, k)?;
    let [_, _, keys, width] = four_axes(v)?;
    if k.shape()[2..] != [keys, size] || groups_of(q, v)? != groups {
        return Ok(None);
    }
    let grouped = |rows, columns| [batch, groups, heads / groups, rows, columns];
    let of_queries = |x: &Value, columns| {
        let whole = x.broadcast_to(&[batch, heads, queries, columns])?;
        let layout = whole.layout().reshape(&grouped(queries, columns));
        Ok(whole.with_layout(layout.expect("an axis can always be split")))
    };
    let q = of_queries(q, size)?;
    let k = k.permute(&[0, 1, 3, 2]).unsqueeze(2).broadcast_to(&grouped(size, keys))?;
    let v = v.unsqueeze(2).broadcast_to(&grouped(keys, width))?;
    let masks = scoring.biases.iter().chain(&scoring.mask).map(|mask| of_queries(mask, keys));
    let masks: Vec<Value> = masks.collect::<Result<_>>()?;
    let spans = match &scoring.spans {
        Some([starts, ends]) => Some([of_queries(starts, 1)?, of_queries(ends, 1)?]),
        None => None,
    };

    let y = b.attention([&q, &k, &v], &masks, spans.as_ref(), |product, masks| {
        let (biases, mask) = masks.split_at(scoring.biases.len());
        let score = scoring.capped(product * scoring.factor(size));
        let score = biases.iter().copied().fold(score, biased);
        mask.iter().copied().fold(score, masked)
    })?;
    y.map(|y| b.reshape(&y, &[batch, heads, queries, width])).transpose()
}

/// A product for each head of `x`. Heads that share a head of `shared` become rows of one product, so that
/// a cache is read once and never repeated.
pub fn per_head(b: &mut Builder, x: &Value, shared: &Value) -> Result<Value> {
    let [batch, heads, rows, depth] = four_axes(x)?;
    let groups = groups_of(x, shared)?;
    let grouped = b.reshape(x, &[batch, groups, heads / groups * rows, depth])?;
    let product = b.matmul(&grouped, shared)?;
    b.reshape(&product, &[batch, heads, rows, shared.shape()[3]])
}

/// The scores, spelled out: scaled, then capped, and then masked.
pub fn stages(b: &mut Builder, q: &Value, k: &Value, scoring: &Scoring) -> Result<[Value; 3]> {
    let [_, _, keys, size] = four_axes(k)?;
    ensure!(q.dtype().is_float(), Model, "it cannot take {}", q.dtype());
    let product = per_head(b, q, &k.permute(&[0, 1, 3, 2]))?;
    let scaled = crate::ops::algebra::linear::scale(b, &product, scoring.factor(size))?;
    let capped = if scoring.cap > 0.0 { b.map([&scaled], |[x]| scoring.capped(x))? } else { scaled.clone() };
    let whole = |x: &Value| x.broadcast_to(scaled.shape());
    let mut scores = capped.clone();
    for bias in &scoring.biases {
        scores = b.map([&scores, &whole(bias)?], |[score, bias]| biased(score, bias))?;
    }
    if let Some(mask) = &scoring.mask {
        scores = b.map([&scores, &whole(mask)?], |[score, mask]| masked(score, mask))?;
    }
    if let Some([starts, ends]) = &scoring.spans {
        let inputs = [&scores, &Value::iota(DType::I32, keys)?, &whole(starts)?, &whole(ends)?];
        scores =
            b.map(inputs, |[score, key, start, end]| (key.ge(start) & key.lt(end)).select(score, MASKED))?;
    }
    Ok([scaled, capped, scores])
}

/// The weights, which are 0 for a query that sees no key.
pub fn softmax(b: &mut Builder, scores: &Value) -> Result<Value> {
    let weights = b.rows(RowOp::Softmax, scores, 3)?;
    let best = b.reduce(Reduction::Max, scores, &[3])?;
    b.map([&weights, &best], |[weight, best]| best.equals(MASKED).select(weight.literal(0), weight))
}

/// How far before and after its own position a query sees. `None` is no limit.
#[derive(Clone, Copy)]
pub struct Reach {
    pub before: Option<usize>,
    pub after: Option<usize>,
}

impl Reach {
    pub const CAUSAL: Self = Self { before: None, after: Some(0) };

    /// For queries from position `first` on, among keys up to `end`. Both have a number for each sequence, or one.
    pub fn spans(self, b: &mut Builder, queries: usize, first: &Value, end: &Value) -> Result<[Value; 2]> {
        // No tensor is longer, and a sum of two such cannot overflow.
        const FARTHEST: usize = 1 << 30;
        let steps = Value::iota(DType::I32, queries)?.unsqueeze(1);
        let first = first.aligned(0, 4);
        let starts = match self.before {
            Some(before) => {
                b.map([&first, &steps], |[first, step]| first.cast(DType::I32) + step - before.min(FARTHEST))?
            }
            None => Value::filled(DType::I32, &[], 0)?,
        };
        let ends = b.map([&first, &steps, &end.aligned(0, 4)], |[first, step, end]| match self.after {
            Some(after) => {
                (first.cast(DType::I32) + step + (after.min(FARTHEST) + 1)).min(end.cast(DType::I32))
            }
            None => end.cast(DType::I32),
        })?;
        Ok([starts, ends])
    }

    /// The spans of queries that come after the tokens of input `past`, unless each sees every key.
    pub fn after_past(
        self,
        node: &Node,
        b: &mut Builder,
        past: usize,
        q: &Value,
        k: &Value,
    ) -> Result<Option<[Value; 2]>> {
        let keys = k.shape()[2];
        let held = node.optional(past)?.map_or(0, |past| past.shape()[past.rank() - 2]);
        if self.before.is_none() && self.after.is_none_or(|after| held + 1 + after >= keys) {
            return Ok(None);
        }
        let first = node.held(past, held)?;
        let end = b.map([&first], |[first]| first + (keys - held))?;
        self.spans(b, q.shape()[2], &first, &end).map(Some)
    }
}
