//! What onnxruntime's optimiser makes of a product or a bias and the activation after it.

use super::activation::{exact_gelu, softplus, tanh_gelu};
use super::convolution::{add_bias, convolve};
use super::linear::scale;
use super::prelude::*;

/// `x` plus a term that broadcasts to it, if there is one.
pub(super) fn plus(b: &mut Builder, x: &Value, term: Option<&Value>) -> Result<Value> {
    let Some(term) = term else { return Ok(x.clone()) };
    b.map([x, &term.broadcast_to(x.shape())?], |[x, term]| x + term)
}

fn biased(node: &Node, b: &mut Builder, gelu: fn(Term) -> Term) -> Result<Value> {
    let x = plus(b, node.input(0)?, node.optional(1)?)?;
    b.map([&x], |[x]| gelu(x))
}

fn quick_gelu(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.attr_or("alpha", 1.702)?;
    b.map([node.input(0)?], |[x]| x * (x * alpha).sigmoid())
}

/// Applies the operator that the `activation` attribute names. `given` has its parameters, in their usual order.
fn activate(node: &Node, b: &mut Builder, y: &Value, given: [Option<f64>; 2]) -> Result<Value> {
    type Formula = fn(Term, f64, f64) -> Term;
    let (formula, defaults): (Formula, [f64; 2]) = match node.attr_or("activation", "")? {
        "" => return Ok(y.clone()),
        "Clip" => (|x, low, high| x.clamp(low, high), [f64::NEG_INFINITY, f64::INFINITY]),
        "Elu" => (|x, alpha, _| x.lt(0).select((x.exp() - 1.0) * alpha, x), [1.0, 0.0]),
        "HardSigmoid" => (|x, alpha, beta| (x * alpha + beta).clamp(0, 1), [0.2, 0.5]),
        "HardSwish" => (|x, _, _| x * (x / 6.0 + 0.5).clamp(0, 1), [0.0; 2]),
        "LeakyRelu" => (|x, alpha, _| x.lt(0).select(x * alpha, x), [0.01, 0.0]),
        "Relu" => (|x, _, _| x.max(0), [0.0; 2]),
        "Selu" => {
            (|x, alpha, gamma| x.lt(0).select((x.exp() - 1.0) * alpha, x) * gamma, [1.673_263_2, 1.050_701])
        }
        "Sigmoid" => (|x, _, _| x.sigmoid(), [0.0; 2]),
        "Softplus" => (|x, _, _| softplus(x), [0.0; 2]),
        "Softsign" => (|x, _, _| x / (x.abs() + 1), [0.0; 2]),
        "Tanh" => (|x, _, _| x.tanh(), [0.0; 2]),
        "ThresholdedRelu" => (|x, alpha, _| x.gt(alpha).select(x, 0), [1.0, 0.0]),
        other => bail!(Unsupported, "the fused activation `{other}` is not supported"),
    };
    b.map([y], |[y]| formula(y, given[0].unwrap_or(defaults[0]), given[1].unwrap_or(defaults[1])))
}

/// Input 3 is a residual, which is added before the activation.
fn fused_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let y = convolve(node, b, node.input(0)?, node.input(1)?)?;
    let y = add_bias(b, y, node.optional(2)?)?;
    let y = plus(b, &y, node.optional(3)?)?;
    let parameters: &[f32] = node.attr_or("activation_params", &[][..])?;
    activate(node, b, &y, [0, 1].map(|index| parameters.get(index).map(|&x| x.into())))
}

/// `alpha` times the product of inputs 0 and 1, each transposed as the attributes say.
fn fused_matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    let operand = |index, batch_flag, flag| -> Result<Value> {
        let x = node.input(index)?;
        let Some(rows) = x.rank().checked_sub(2) else { return Ok(x.clone()) };
        let x = if node.attr_or(batch_flag, false)? { x.move_axis(0, rows) } else { x.clone() };
        Ok(if node.attr_or(flag, false)? { x.move_axis(rows, rows + 1) } else { x })
    };
    let product = b.matmul(&operand(0, "transBatchA", "transA")?, &operand(1, "transBatchB", "transB")?)?;
    scale(b, &product, node.attr_or("alpha", 1.0)?)
}

fn fused_gemm(node: &Node, b: &mut Builder) -> Result<Value> {
    ensure!(node.input(0)?.rank() == 2 && node.input(1)?.rank() == 2, Model, "it needs two matrices");
    let (product, beta) = (fused_matmul(node, b)?, node.attr_or("beta", 1.0)?);
    let c = node.optional(2)?.filter(|_| beta != 0.0).map(|c| scale(b, c, beta)).transpose()?;
    let y = plus(b, &product, c.as_ref())?;
    let second = node.attr_opt("activation_beta")?.or(node.attr_opt("activation_gamma")?);
    activate(node, b, &y, [node.attr_opt("activation_alpha")?, second])
}

pub const OPERATORS: &[Operator] = &[
    one("BiasGelu", 1, |node, b| biased(node, b, exact_gelu)).domain("com.microsoft"),
    one("FastGelu", 1, |node, b| biased(node, b, tanh_gelu)).domain("com.microsoft"),
    one("FusedConv", 1, fused_conv).domain("com.microsoft"),
    one("FusedGemm", 1, fused_gemm).domain("com.microsoft"),
    one("FusedMatMul", 1, fused_matmul).domain("com.microsoft"),
    one("Gelu", 1, |node, b| b.map([node.input(0)?], |[x]| exact_gelu(x))).domain("com.microsoft"),
    one("QuickGelu", 1, quick_gelu).domain("com.microsoft"),
];
