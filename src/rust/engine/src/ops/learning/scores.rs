//! What the classifiers and regressors of `ai.onnx.ml` share: feature rows, weights, transforms and labels.

use crate::graph::Attribute;
use crate::ops::prelude::*;
use crate::program::{Reduction, RowOp};
use crate::tensor::{Layout, Tensor};

pub const ML: &str = "ai.onnx.ml";

/// Input 0 as `[rows, features]` of `dtype`. A vector is one row.
pub fn feature_rows(node: &Node, b: &mut Builder, dtype: DType) -> Result<Value> {
    let x = node.input(0)?;
    ensure!(matches!(x.rank(), 1 | 2), Model, "its input has shape {}, not rows x features", show(x.shape()));
    b.cast(&if x.rank() == 1 { x.unsqueeze(0) } else { x.clone() }, dtype)
}

/// Float64 inputs keep their precision until the result, and all others are computed in float32.
pub fn precision(node: &Node) -> Result<DType> {
    Ok(if node.input(0)?.dtype() == DType::F64 { DType::F64 } else { DType::F32 })
}

/// An attribute of floats as a vector, which is empty if the attribute is missing.
pub fn floats(node: &Node, name: &str, dtype: DType) -> Result<Value> {
    let values: &[f32] = node.attr_or(name, &[][..])?;
    Value::constant(dtype, &[values.len()], values.iter().copied())
}

/// The first of the named attributes that holds anything, as a vector.
pub fn attribute_list(node: &Node, names: &[&str]) -> Result<Tensor> {
    for attribute in names.iter().filter_map(|name| node.node.attribute(name)) {
        let list = match attribute {
            Attribute::Floats(x) => Tensor::from_values(DType::F32, &[x.len()], x.iter().copied())?,
            Attribute::Ints(x) => Tensor::from_values(DType::I64, &[x.len()], x.iter().copied())?,
            Attribute::Texts(x) => Tensor::from_strings(&[x.len()], x.clone()),
            Attribute::Tensor(x) => x.pick(&Layout::dense(&[x.len()]), x.dtype())?,
            _ => continue,
        };
        if !list.is_empty() {
            return Ok(list);
        }
    }
    bail!(Model, "it needs values in `{}`", names.join("` or `"))
}

pub fn class_labels(node: &Node) -> Result<Value> {
    attribute_list(node, &["classlabels_strings", "classlabels_int64s", "classlabels_ints"]).map(Value::from)
}

/// The label of each row's first greatest score.
pub fn best_label(b: &mut Builder, labels: &Value, scores: &Value) -> Result<Value> {
    let known = labels.len();
    let scored = scores.shape()[1];
    ensure!(known == scored, Model, "it has {known} label(s) for {scored} score(s)");
    let best = b.reduce(Reduction::ArgMax, scores, &[1])?.select(1, 0);
    b.gather(labels, &[best])
}

/// The margins of the second of two classes, `[rows, 1]`, as scores for both.
pub fn opposed(b: &mut Builder, margins: &Value) -> Result<Value> {
    b.map([margins, &Value::constant(margins.dtype(), &[2], [-1, 1])?], |[margin, sign]| margin * sign)
}

/// In the order of the numbers that `TreeEnsemble` gives them.
pub const TRANSFORMS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

pub fn transform(b: &mut Builder, name: &str, scores: &Value) -> Result<Value> {
    match name {
        "NONE" => Ok(scores.clone()),
        "SOFTMAX" => b.rows(RowOp::Softmax, scores, 1),
        "LOGISTIC" => b.map([scores], |[x]| x.sigmoid()),
        "SOFTMAX_ZERO" => {
            let masked = b.map([scores], |[x]| x.abs().le(1e-7).select(x.literal(f64::NEG_INFINITY), x))?;
            let shares = b.rows(RowOp::Softmax, &masked, 1)?;
            b.map([&shares, scores], |[share, x]| x.abs().le(1e-7).select(x.literal(0), share))
        }
        "PROBIT" => b.map([scores], |[p]| probit(p)),
        other => bail!(Model, "`{other}` is not a known transform"),
    }
}

/// Winitzki's approximation, good to 2e-3, which is what onnxruntime and ONNX's reference answer.
fn probit(p: Term) -> Term {
    const A: f64 = 0.147;
    let log = (p * (-p + 1) * 4).ln();
    let middle = log * 0.5 + 2.0 / (std::f64::consts::PI * A);
    let size = (((middle * middle - log / A).sqrt() - middle).max(0) * 2).sqrt();
    p.lt(0.5).select(-size, size)
}

/// The scores after the node's `post_transform`, as float32.
pub fn finish(node: &Node, b: &mut Builder, scores: &Value) -> Result<Value> {
    let scores = transform(b, node.attr_or("post_transform", "NONE")?, scores)?;
    b.cast(&scores, DType::F32)
}
