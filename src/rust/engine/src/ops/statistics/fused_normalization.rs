//! What onnxruntime's optimiser makes of a layer normalisation and the sums before it.

use super::normalization::{normalize, statistics};
use crate::ops::algebra::linear::plus;
use crate::ops::prelude::*;
use crate::ops::quantized::quantization::Scaling;
use crate::ops::transformers::rotary::table_rows;
use crate::program::Reduction;

/// `x`, normalised over all axes from `axis`, times `gamma`.
pub fn scaled_normal(
    b: &mut Builder,
    x: &Value,
    axis: usize,
    epsilon: f64,
    center: bool,
    gamma: &Value,
) -> Result<Value> {
    let normal = normalize(b, x, axis, epsilon, center)?;
    b.map([&normal, &gamma.broadcast_to(x.shape())?], |[x, gamma]| x * gamma)
}

/// RMSNormalization, from before ONNX had it.
fn simplified(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let gamma = node.input(1)?;
    let epsilon = node.attr_or("epsilon", 1e-5)?;
    let x = b.cast(node.input(0)?, gamma.dtype().compute_type().dtype())?;
    let axis = x.axis(node.attr_or("axis", -1)?)?;
    let y = scaled_normal(b, &x, axis, epsilon, false, gamma)?;
    let mut outputs = vec![b.cast_unrounded(&y, gamma.dtype())?.into()];
    if node.wants(1) {
        let stash = DType::from_code(node.attr_or("stash_type", 1)?)?;
        let [_, inverse] = statistics(b, &x, axis, epsilon, false, stash)?;
        outputs.push(inverse.into());
    }
    Ok(outputs)
}

/// The simplified form, which does not `center`, has no `beta`, so its bias is one input earlier.
fn skip(node: &Node, b: &mut Builder, center: bool) -> Result<Vec<Item>> {
    let x = node.input_from_rank(0, 1)?;
    let epsilon = node.attr_or("epsilon", 1e-12)?;
    let (beta, bias) =
        if center { (node.optional(3)?, node.optional(4)?) } else { (None, node.optional(3)?) };
    let sum = plus(b, x, bias)?;
    let sum = plus(b, &sum, Some(node.input(1)?))?;
    let y = scaled_normal(b, &sum, x.rank() - 1, epsilon, center, node.input(2)?)?;
    let y = plus(b, &y, beta)?;
    let [mean, inverse] = if node.wants(1) || node.wants(2) {
        statistics(b, &sum, x.rank() - 1, epsilon, center, DType::F32)?.map(Item::from)
    } else {
        [Item::Absent, Item::Absent]
    };
    Ok(vec![y.into(), mean, inverse, sum.into()])
}

/// BERT's embeddings of words, positions and segments, and the length of each sequence. If they are `quantized`,
/// inputs 2 to 6 have their scales in inputs 8 to 12 and their zero points in 13 to 17.
fn embed(node: &Node, b: &mut Builder, quantized: bool) -> Result<Vec<Item>> {
    let words = node.input(0)?;
    let &[batch, tokens] = words.shape() else {
        bail!(Model, "its ids have shape {}, not batch x tokens", show(words.shape()))
    };
    let has = node.input_from_rank(3, 2)?.shape()[0];
    let positions = match node.optional(8)?.filter(|_| !quantized) {
        Some(positions) => positions.clone(),
        None if tokens <= has => Value::iota(DType::I32, tokens)?,
        None => bail!(Input, "it has positions for {has} tokens, but is given {tokens}"),
    };
    let mut read = |index, ids: Option<&Value>| {
        let whole = node.input(index)?;
        let x = ids.map_or(Ok(whole.clone()), |ids| table_rows(b, whole, ids))?;
        if quantized { Scaling::of(node, index + 6, index + 11, x.dtype())?.dequantize(b, &x) } else { Ok(x) }
    };
    let sum = read(2, Some(words))?;
    let positions = read(3, Some(&positions))?;
    let segments = node.optional(1)?.map(|segments| read(4, Some(segments))).transpose()?;
    let gamma = read(5, None)?;
    let beta = read(6, None)?;
    let sum = plus(b, &sum, Some(&positions))?;
    let sum = plus(b, &sum, segments.as_ref())?;
    let y = scaled_normal(b, &sum, 2, node.attr_or("epsilon", 1e-12)?, true, &gamma)?;
    let y = plus(b, &y, Some(&beta))?;

    let lengths = match node.optional(7)? {
        Some(mask) => {
            let counted = b.map([&mask.broadcast_to(words.shape())?], |[x]| x.equals(1).cast(DType::I32))?;
            b.reduce(Reduction::Sum, &counted, &[1])?.select(1, 0)
        }
        None => Value::filled(DType::I32, &[batch], 0)?,
    };
    Ok(vec![y.into(), lengths.into(), sum.into()])
}

pub const OPERATORS: &[Operator] = &[
    many("EmbedLayerNormalization", 1, |node, b| embed(node, b, false)).domain("com.microsoft"),
    many("QEmbedLayerNormalization", 1, |node, b| embed(node, b, true)).domain("com.microsoft"),
    // The optimiser writes it in the default domain.
    many("SimplifiedLayerNormalization", 1, simplified),
    many("SimplifiedLayerNormalization", 1, simplified).domain("com.microsoft"),
    many("SkipLayerNormalization", 1, |node, b| skip(node, b, true)).domain("com.microsoft"),
    many("SkipSimplifiedLayerNormalization", 1, |node, b| skip(node, b, false)).domain("com.microsoft"),
];
