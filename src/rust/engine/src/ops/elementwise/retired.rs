//! The experimental element-wise operators that ONNX dropped in opset 10, and that old files still hold.

use super::activation::softplus;
use crate::ops::prelude::*;

fn affine(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.attr_or("alpha", 1.0)?;
    let beta = node.attr_or("beta", 0.0)?;
    b.map([node.floats(0)?], |[x]| x * alpha + beta)
}

/// One scale, and a bias for each channel.
fn image_scaler(node: &Node, b: &mut Builder) -> Result<Value> {
    let (_, [_, channels, _, _]) = node.input_of_rank(0)?;
    let x = node.floats(0)?;
    let scale = node.attr_or("scale", 1.0)?;
    let biases: &[f32] = node.attr_or("bias", &[][..])?;
    if biases.is_empty() {
        return b.map([x], |[x]| x * scale);
    }
    ensure!(biases.len() == channels, Model, "it has {} biases for {channels} channels", biases.len());
    let biases = Value::constant(x.dtype().compute_type().dtype(), &[channels], biases.iter().copied())?;
    b.map([x, &biases.aligned(1, 4)], |[x, bias]| x * scale + bias)
}

/// `alpha * f(beta * x)`.
fn scaled(node: &Node, b: &mut Builder, f: fn(Term) -> Term) -> Result<Value> {
    let alpha: f64 = node.attr("alpha")?;
    let beta: f64 = node.attr("beta")?;
    b.map([node.floats(0)?], |[x]| f(x * beta) * alpha)
}

fn scale(node: &Node, b: &mut Builder) -> Result<Value> {
    let scale = node.attr_or("scale", 1.0)?;
    b.map([node.floats(0)?], |[x]| x * scale)
}

pub const OPERATORS: &[Operator] = &[
    one("Affine", 1, affine),
    one("ImageScaler", 1, image_scaler),
    one("ParametricSoftplus", 1, |node, b| scaled(node, b, softplus)),
    one("Scale", 1, scale),
    one("ScaledTanh", 1, |node, b| scaled(node, b, |x| x.tanh())),
];
