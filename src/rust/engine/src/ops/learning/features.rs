//! The operators of `ai.onnx.ml` that prepare numeric features.

use super::scores::{ML, attribute_list, floats, precision};
use crate::ops::arrays::shape::as_matrix;
use crate::ops::prelude::*;
use crate::program::Reduction;

/// A list with one value for all features, or one for each.
fn per_feature(list: Value, x: &Value) -> Result<Value> {
    if list.len() == 1 { Ok(list.select(0, 0)) } else { list.broadcast_to(x.shape()) }
}

fn scaler(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = precision(node)?;
    let list = |name, neutral: i32| match floats(node, name, dtype)? {
        list if list.is_empty() => Value::filled(dtype, &[], neutral),
        list => per_feature(list, x),
    };
    b.map([x, &list("offset", 0)?, &list("scale", 1)?], |[x, offset, scale]| {
        ((x.cast(dtype) - offset) * scale).cast(DType::F32)
    })
}

/// A row whose norm is 0 stays as it is. `MAX` is the greatest value, and not the greatest size.
fn normalizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = b.cast(node.input_from_rank(0, 1)?, precision(node)?)?;
    let kind = node.attr_or("norm", "MAX")?;
    let (terms, reduction) = match kind {
        "MAX" => (x.clone(), Reduction::Max),
        "L1" => (b.map([&x], |[x]| x.abs())?, Reduction::Sum),
        "L2" => (b.map([&x], |[x]| x * x)?, Reduction::Sum),
        other => bail!(Model, "`{other}` is not a known norm"),
    };
    let norms = b.reduce(reduction, &terms, &[x.rank() - 1])?;
    b.map([&x, &norms], |[x, norm]| {
        norm.equals(0).select(x, x / if kind == "L2" { norm.sqrt() } else { norm }).cast(DType::F32)
    })
}

fn imputer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (name, missing) = if x.dtype().is_float() {
        ("imputed_value_floats", Value::filled(DType::F32, &[], node.attr_or("replaced_value_float", 0.0)?)?)
    } else {
        ("imputed_value_int64s", Value::filled(DType::I64, &[], node.attr_or("replaced_value_int64", 0i64)?)?)
    };
    let missing = b.cast(&missing, x.dtype())?;
    let imputed = b.cast(&attribute_list(node, &[name])?.into(), x.dtype())?;
    let is_nan = missing.uniform().is_some_and(|missing| missing.is_nan());
    b.map([x, &missing, &per_feature(imputed, x)?], |[x, missing, imputed]| {
        if is_nan { x.is_nan() } else { x.equals(missing) }.select(imputed, x)
    })
}

fn binarizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let threshold = node.attr_or::<f64>("threshold", 0.0)?;
    let threshold = if x.dtype().is_float() { threshold } else { threshold.floor() };
    b.map([x], |[x]| x.gt(threshold).cast(x.dtype()))
}

/// Picks along the last axis. A vector is one row.
fn array_feature_extractor(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 1)?;
    let indices = node.input(1)?;
    let x = if x.rank() == 1 { x.unsqueeze(0) } else { x.clone() };
    let indices = b.reshape(indices, &[indices.len()])?;
    b.gather(&x.unsqueeze(x.rank() - 1), &[indices])
}

/// Joins the rows of its inputs, each cut or padded with zeros to its stated width.
fn feature_vectorizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let inputs = node.inputs()?;
    let widths = node.attr::<Vec<usize>>("inputdimensions")?;
    ensure!(
        inputs.len() == widths.len(),
        Model,
        "it has {} widths for {} inputs",
        widths.len(),
        inputs.len()
    );
    let mut parts = Vec::new();
    for (x, width) in inputs.iter().zip(widths) {
        let x = as_matrix(b, x, usize::from(x.rank() > 1))?;
        let kept = width.min(x.shape()[1]);
        parts.push(b.cast(&x.slice(1, 0, kept, 1), DType::F32)?);
        parts.push(Value::filled(DType::F32, &[x.shape()[0], width - kept], 0)?);
    }
    b.concat(&parts, 1)
}

pub const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, array_feature_extractor).domain(ML),
    one("Binarizer", 1, binarizer).domain(ML),
    one("FeatureVectorizer", 1, feature_vectorizer).domain(ML),
    one("Imputer", 1, imputer).domain(ML),
    one("Normalizer", 1, normalizer).domain(ML),
    one("Scaler", 1, scaler).domain(ML),
];
