//! Activation functions.

use crate::ops::prelude::*;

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
    let gelu = chosen_gelu(node)?;
    b.map([node.input(0)?], |[x]| gelu(x))
}

pub fn chosen_gelu(node: &Node) -> Result<fn(Term) -> Term> {
    match node.attr_or("approximate", "none")? {
        "none" => Ok(exact_gelu),
        "tanh" => Ok(tanh_gelu),
        other => bail!(Model, "`{other}` is not a known approximation"),
    }
}

pub fn exact_gelu(x: Term) -> Term {
    x * 0.5 * ((x * std::f64::consts::FRAC_1_SQRT_2).erf() + 1.0)
}

pub fn tanh_gelu(x: Term) -> Term {
    let scale = std::f64::consts::FRAC_2_PI.sqrt();
    x * 0.5 * (((x + x * x * x * 0.044715) * scale).tanh() + 1.0)
}

/// `max(x, 0) + ln(1 + exp(-|x|))`, which cannot overflow.
pub fn softplus(x: Term) -> Term {
    let small = (-x.abs()).exp();
    // Adding 1 would lose the digits of a small value, so a series takes over.
    let series = small * (small * (small * (small * -0.25 + 1.0 / 3.0) - 0.5) + 1.0);
    let limit = if x.dtype() == DType::F64 { 5e-4 } else { 0.03 };
    x.max(0) + small.lt(limit).select(series, (small + 1.0).ln())
}

pub fn silu(x: Term) -> Term {
    x * x.sigmoid()
}

pub fn elu(x: Term, alpha: f64) -> Term {
    x.lt(0).select((x.exp() - 1.0) * alpha, x)
}

fn selu(node: &Node, b: &mut Builder) -> Result<Value> {
    let (alpha, gamma) = if node.opset() < 6 { (1.6732, 1.0507) } else { (1.673_263_192, 1.050_701_022) };
    let alpha = node.attr_or("alpha", alpha)?;
    let gamma = node.attr_or("gamma", gamma)?;
    b.map([node.input(0)?], |[x]| elu(x, alpha) * gamma)
}

fn celu(x: Term, alpha: f64) -> Term {
    x.max(0) + (((x / alpha).exp() - 1.0) * alpha).min(0)
}

/// An activation with one parameter, which is 1 unless the node says otherwise.
fn with_alpha(node: &Node, b: &mut Builder, formula: fn(Term, f64) -> Term) -> Result<Value> {
    let alpha = node.attr_or("alpha", 1.0)?;
    b.map([node.input(0)?], |[x]| formula(x, alpha))
}

/// Before opset 7, a vector of slopes has one for each channel.
fn prelu(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let slope = node.input(1)?;
    let per_channel = node.opset() < 7 && slope.rank() == 1 && x.shape().get(1) == Some(&slope.len());
    let slope = if per_channel { slope.aligned(1, x.rank()) } else { slope.clone() };
    b.map([x, &slope.broadcast_to(x.shape())?], |[x, slope]| x.lt(0).select(x * slope, x))
}

fn shrink(node: &Node, b: &mut Builder) -> Result<Value> {
    let bias = node.attr_or("bias", 0.0)?;
    let limit = node.attr_or("lambd", 0.5)?;
    b.map([node.input(0)?], |[x]| {
        let real = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
        let y = real.lt(-limit).select(real + bias, real.gt(limit).select(real - bias, 0));
        if x.dtype().is_float() { y } else { y.cast(x.dtype()) }
    })
}

/// Outside training it drops nothing. The mask has the input's type before opset 10.
fn dropout(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input(0)?;
    let mut is_set = |index, default| match node.optional(index)? {
        Some(value) => b.read(value).map(|value| value.values().any(|value| value.is_true())),
        None => Ok(default),
    };
    let drops = match node.opset() {
        ..7 => !node.attr_or("is_test", false)? && node.attr_or("ratio", 0.5)? != 0.0,
        _ => is_set(2, false)? && is_set(1, true)?,
    };
    ensure!(!drops, Unsupported, "dropping at random, as in training, is not supported");
    let mask = Value::filled(if node.opset() < 10 { x.dtype() } else { DType::Bool }, x.shape(), 1)?;
    Ok(vec![x.clone().into(), mask.into()])
}

pub const OPERATORS: &[Operator] = &[
    one("Celu", 12, |node, b| with_alpha(node, b, celu)),
    one("Clip", 1, clip),
    many("Dropout", 1, dropout),
    one("Elu", 1, |node, b| with_alpha(node, b, elu)),
    one("Gelu", 20, gelu),
    one("HardSigmoid", 1, hard_sigmoid),
    one("HardSwish", 14, hard_swish),
    one("LeakyRelu", 1, leaky_relu),
    one("Mish", 18, |node, b| b.map([node.input(0)?], |[x]| x * softplus(x).tanh())),
    one("PRelu", 1, prelu),
    one("Relu", 1, relu),
    one("Selu", 1, selu),
    one("Shrink", 9, shrink),
    one("Sigmoid", 1, |node, b| b.map([node.input(0)?], |[x]| x.sigmoid())),
    one("Softplus", 1, |node, b| b.map([node.input(0)?], |[x]| softplus(x))),
    one("Softsign", 1, |node, b| b.map([node.input(0)?], |[x]| x / (x.abs() + 1.0))),
    one("Swish", 24, |node, b| with_alpha(node, b, |x, alpha| x * (x * alpha).sigmoid())),
    one("ThresholdedRelu", 1, |node, b| with_alpha(node, b, |x, alpha| x.gt(alpha).select(x, 0))),
];
