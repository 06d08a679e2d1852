//! Activation functions.

use super::prelude::*;

fn relu(node: &Node, b: &mut Builder) -> Result<Value> {
    b.map([node.input(0)?], |[x]| x.max(0))
}

fn leaky_relu(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.attr_or("alpha", 0.01)?;
    b.map([node.input(0)?], |[x]| x.lt(0).select(x * alpha, x))
}

/// `alpha * x + beta`, held between 0 and 1.
fn hard_sigmoid(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.attr_or("alpha", 0.2)?;
    let beta = node.attr_or("beta", 0.5)?;
    b.map([node.input(0)?], |[x]| (x * alpha + beta).clamp(0.0, 1.0))
}

fn hard_swish(node: &Node, b: &mut Builder) -> Result<Value> {
    b.map([node.input(0)?], |[x]| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
}

/// The bounds are attributes before opset 11, and inputs since.
fn clip(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let bound = |index, name, open| match node.optional(index)? {
        Some(bound) => Ok(bound.clone()),
        None => Value::filled(x.dtype(), &[], node.attr_opt::<f64>(name)?.map_or(open, Into::into)),
    };
    let (least, greatest) = x.dtype().extremes();
    b.map([x, &bound(1, "min", least)?, &bound(2, "max", greatest)?], |[x, low, high]| x.clamp(low, high))
}

fn gelu(node: &Node, b: &mut Builder) -> Result<Value> {
    match node.attr_or("approximate", "none")? {
        "none" => b.map([node.input(0)?], |[x]| exact_gelu(x)),
        "tanh" => b.map([node.input(0)?], |[x]| tanh_gelu(x)),
        other => bail!(Model, "`{other}` is not a known approximation"),
    }
}

pub(super) fn exact_gelu(x: Term) -> Term {
    x * 0.5 * ((x * std::f64::consts::FRAC_1_SQRT_2).erf() + 1.0)
}

pub(super) fn tanh_gelu(x: Term) -> Term {
    let scale = std::f64::consts::FRAC_2_PI.sqrt();
    x * 0.5 * (((x + x * x * x * 0.044715) * scale).tanh() + 1.0)
}

pub const OPERATORS: &[Operator] = &[
    one("Clip", 1, clip),
    one("Gelu", 20, gelu),
    one("HardSigmoid", 1, hard_sigmoid),
    one("HardSwish", 14, hard_swish),
    one("LeakyRelu", 1, leaky_relu),
    one("Relu", 1, relu),
    one("Sigmoid", 1, |node, b| b.map([node.input(0)?], |[x]| x.sigmoid())),
];
