//! Operators that make a tensor from attributes and shapes.

use super::shape::sizes;
use crate::graph::Attribute;
use crate::ops::prelude::*;
use crate::ops::scalars::read_number;
use crate::tensor::{Scalar, Tensor};

fn constant(node: &Node, _: &mut Builder) -> Result<Value> {
    match node.node.attributes.first().map(|entry| &entry.1) {
        Some(Attribute::Tensor(tensor)) => Ok(tensor.clone().into()),
        Some(Attribute::Float(x)) => Value::constant(DType::F32, &[], [*x]),
        Some(Attribute::Floats(x)) => Value::constant(DType::F32, &[x.len()], x.iter().copied()),
        Some(Attribute::Int(x)) => Value::constant(DType::I64, &[], [*x]),
        Some(Attribute::Ints(x)) => Value::constant(DType::I64, &[x.len()], x.iter().copied()),
        Some(Attribute::Text(x)) => Ok(Tensor::from_strings(&[], vec![x.clone()]).into()),
        Some(Attribute::Texts(x)) => Ok(Tensor::from_strings(&[x.len()], x.clone()).into()),
        _ => bail!(Model, "it has no value"),
    }
}

fn constant_of_shape(node: &Node, b: &mut Builder) -> Result<Value> {
    let shape = sizes(&node.ints(b, 0)?)?;
    match node.attr_opt::<&Tensor>("value")? {
        Some(value) => b.reshape(&value.clone().into(), &[])?.broadcast_to(&shape),
        None => Value::filled(DType::F32, &shape, 0),
    }
}

/// Ones on diagonal `k`, in the shape of the input.
fn eye_like(node: &Node, _: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let &[_, columns] = x.shape() else {
        bail!(Model, "its input has shape {}, not a matrix's", show(x.shape()))
    };
    let dtype = node.attr_opt("dtype")?.map_or(Ok(x.dtype()), DType::from_code)?;
    ensure!(dtype != DType::Str, Model, "it cannot give strings");
    let k = node.attr_or("k", 0i64)?;
    let ones = (0..x.len()).map(|at| (at % columns) as i64 - (at / columns) as i64 == k);
    Value::constant(dtype, x.shape(), ones)
}

fn range(node: &Node, b: &mut Builder) -> Result<Value> {
    let dtype = node.input(0)?.dtype();
    let mut number = |index, what| read_number(b, node.input(index)?, what);
    let start = number(0, "start")?;
    let limit = number(1, "limit")?;
    let delta = if node.item(2).is_some() { number(2, "step")? } else { Scalar::Int(1) };
    ensure!(delta.is_true(), Model, "its step is 0");
    if let (Scalar::Int(start), Scalar::Int(limit), Scalar::Int(delta)) = (start, limit, delta) {
        let span = if (limit > start) == (delta > 0) { limit.abs_diff(start) } else { 0 };
        let len = span.div_ceil(delta.unsigned_abs()) as usize;
        return Value::constant(
            dtype,
            &[len],
            (0..len).map(|i| start.wrapping_add(delta.wrapping_mul(i as i64))),
        );
    }
    // The count is worked out in the inputs' own precision, as exporters expect.
    let rounded = |x: f64| Scalar::Float(x).convert(dtype.compute_type()).to_f64();
    let start = start.to_f64();
    let delta = delta.to_f64();
    let len = rounded(rounded(limit.to_f64() - start) / delta).ceil() as usize;
    Value::constant(dtype, &[len], (0..len).map(|i| start + i as f64 * delta))
}

pub const OPERATORS: &[Operator] = &[
    one("Constant", 1, constant),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like),
    one("Range", 11, range),
    one("Range", 1, range).domain("com.microsoft"),
];
