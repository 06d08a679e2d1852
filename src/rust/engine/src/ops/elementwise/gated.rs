//! Activations in which one tensor gates another.

use super::activation::{chosen_gelu, exact_gelu, silu};
use crate::ops::algebra::linear::plus;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;

/// Input 1 times the activation of input 0.
fn gated(node: &Node, b: &mut Builder, activation: impl FnOnce(Term) -> Term) -> Result<Value> {
    let gate = node.floats(0)?;
    let value = node.floats(1)?;
    require_shape("input 1", value, gate.shape())?;
    b.map([gate, value], |[gate, value]| activation(gate) * value)
}

fn swiglu(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.attr_or("alpha", 1.0)?;
    gated(node, b, |x| x * (x * alpha).sigmoid())
}

/// The second half of the features gates the first.
fn bias_split_gelu(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, [_, _, features]) = node.input_of_rank(0)?;
    ensure!(features % 2 == 0, Model, "it cannot halve {features} features");
    let x = plus(b, x, Some(node.input(1)?))?;
    let [value, gate] = [0, features / 2].map(|start| x.slice(2, start, features / 2, 1));
    b.map([&value, &gate], |[value, gate]| value * exact_gelu(gate))
}

fn gated_add(node: &Node, b: &mut Builder) -> Result<Value> {
    ensure!(node.item(3).is_none(), Unsupported, "a projected gate is not supported");
    let x = node.floats(0)?;
    require_shape("input 1", node.input(1)?, x.shape())?;
    let gate = node.input(2)?.broadcast_to(x.shape())?;
    b.map([x, node.input(1)?, &gate], |[x, y, gate]| x + y * gate)
}

fn scaled_silu(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.floats(0)?;
    let scale = match node.optional(1)? {
        Some(scale) => b.reshape(scale, &[])?,
        None => Value::filled(DType::F32, &[], node.attr_or("alpha", 1.0)?)?,
    };
    b.map([x, &scale], |[x, scale]| silu(x * scale))
}

pub const OPERATORS: &[Operator] = &[
    one("BiasSplitGelu", 1, bias_split_gelu).domain("com.microsoft"),
    one("GatedAdd", 1, gated_add).domain("com.microsoft"),
    one("GeGLU", 29, |node, b| gated(node, b, chosen_gelu(node)?)),
    one("ScaledSiLU", 1, scaled_silu).domain("com.microsoft"),
    one("SwiGLU", 28, swiglu),
];
