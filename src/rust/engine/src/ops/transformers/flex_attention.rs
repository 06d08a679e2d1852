//! FlexAttention: attention whose scores and weights pass through subgraphs.

use super::attend::{Scoring, attend, four_axes, per_head, stages};
use crate::ops::arrays::shape::require_shape;
use crate::ops::flow::control::as_tensor;
use crate::ops::prelude::*;
use crate::program::RowOp;

/// `x` after the subgraph in attribute `name`, if there is one.
fn modified(node: &Node, b: &mut Builder, name: &str, x: Value) -> Result<Value> {
    let Some(graph) = node.attr_opt(name)? else { return Ok(x) };
    let outputs = node.call(b, graph, vec![x.clone().into()])?;
    let [output] = &outputs[..] else { bail!(Model, "its `{name}` has {} outputs, not 1", outputs.len()) };
    let y = as_tensor(output, name)?;
    require_shape(format_args!("the result of its `{name}`"), y, x.shape())?;
    b.cast_unrounded(y, x.dtype())
}

fn flex_attention(node: &Node, b: &mut Builder) -> Result<Value> {
    let [q, k, v] = [node.floats(0)?, node.floats(1)?, node.floats(2)?];
    four_axes(q).and(four_axes(k)).and(four_axes(v))?;
    let scoring = Scoring { scale: node.attr_opt("scale")?, ..Scoring::default() };
    if node.node.attributes.iter().all(|attribute| attribute.0 == "scale") {
        return attend(b, [q, k, v], &scoring);
    }
    let precision =
        node.attr_opt("softmax_precision")?.map_or(Ok(q.dtype().compute_type().dtype()), DType::from_code)?;
    let [scores, ..] = stages(b, q, k, &scoring)?;
    let scores = b.cast(&scores, precision)?;
    let scores = modified(node, b, "score_mod", scores)?;
    let weights = b.rows(RowOp::Softmax, &scores, 3)?;
    let weights = modified(node, b, "prob_mod", weights)?;
    let values = b.cast(v, precision)?;
    let y = per_head(b, &weights, &values)?;
    b.cast_unrounded(&y, q.dtype())
}

pub const OPERATORS: &[Operator] = &[one("FlexAttention", 1, flex_attention).domain("ai.onnx.preview")];
