//! What onnxruntime's optimiser makes of a product or a bias and the activation after it.

use super::linear::{gemm, plus, scale};
use crate::ops::elementwise::activation::{exact_gelu, tanh_gelu};
use crate::ops::elementwise::named_activation::find_activation;
use crate::ops::images::convolution::{add_bias, convolve};
use crate::ops::prelude::*;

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
    let name = node.attr_or("activation", "")?;
    if name.is_empty() {
        return Ok(y.clone());
    }
    let Some((formula, [alpha, beta])) = find_activation(name, |index| given[index]) else {
        bail!(Unsupported, "the fused activation `{name}` is not supported");
    };
    b.map([y], |[y]| formula(y, alpha, beta))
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
    let y = gemm(node, b)?;
    let second = node.attr_opt("activation_beta")?.or(node.attr_opt("activation_gamma")?);
    activate(node, b, &y, [node.attr_opt("activation_alpha")?, second])
}

fn bias_add(node: &Node, b: &mut Builder) -> Result<Value> {
    let biased = plus(b, node.input(0)?, Some(node.input(1)?))?;
    plus(b, &biased, Some(node.input(2)?))
}

pub const OPERATORS: &[Operator] = &[
    one("BiasAdd", 1, bias_add).domain("com.microsoft"),
    one("BiasGelu", 1, |node, b| biased(node, b, exact_gelu)).domain("com.microsoft"),
    one("FastGelu", 1, |node, b| biased(node, b, tanh_gelu)).domain("com.microsoft"),
    one("FusedConv", 1, fused_conv).domain("com.microsoft"),
    one("FusedGemm", 1, fused_gemm).domain("com.microsoft"),
    one("FusedMatMul", 1, fused_matmul).domain("com.microsoft"),
    one("Gelu", 1, |node, b| b.map([node.input(0)?], |[x]| exact_gelu(x))).domain("com.microsoft"),
    one("QuickGelu", 1, quick_gelu).domain("com.microsoft"),
    one("TransposeMatMul", 1, fused_matmul).domain("com.microsoft"),
];
