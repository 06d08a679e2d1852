//! Mixtures of experts: GroupedMatMul, and onnxruntime's MoE and QMoE, which route each token to a few layers.

use super::routing::route;
use crate::ops::algebra::linear::plus;
use crate::ops::arrays::indexing::take;
use crate::ops::arrays::shape::{as_matrix, require_shape};
use crate::ops::elementwise::activation::{silu, tanh_gelu};
use crate::ops::prelude::*;
use crate::ops::quantized::expert_weights::expert_weights;
use crate::program::Reduction;

/// One linear layer of all the experts.
struct Layer<'a> {
    /// `[experts, outputs, inputs]`.
    weights: Value,
    biases: Option<&'a Value>,
}

impl Layer<'_> {
    /// `[tokens, picks, outputs]`.
    fn apply(&self, b: &mut Builder, x: &Value, picks: &Value) -> Result<Value> {
        let y = b.grouped_matmul(x, &self.weights, picks)?;
        let Some(biases) = self.biases else { return Ok(y) };
        require_shape("its bias", biases, &self.weights.shape()[..2])?;
        let biases = take(b, biases, 0, picks)?;
        plus(b, &y, Some(&biases))
    }
}

fn grouped_matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, [tokens, _]) = node.input_of_rank(0)?;
    let (picks, [_, count]) = node.input_of_rank(2)?;
    require_shape("input 2", picks, &[tokens, count])?;
    let weights = node.input_of_rank::<3>(1)?.0;
    let weights = if node.attr_or("transB", false)? { weights.clone() } else { weights.move_axis(2, 1) };
    Layer { weights, biases: node.optional(3)? }.apply(b, &x.unsqueeze(1), picks)
}

/// The gate and the value that it lets through, from the first layer's result and any third's.
fn gate_and_value(node: &Node, b: &mut Builder, first: Value, third: Option<Value>) -> Result<[Value; 2]> {
    let fusion = node.attr_or("swiglu_fusion", 0i64)?;
    if let Some(third) = third {
        ensure!(fusion == 0, Model, "it has both a fused gate and a third layer");
        require_shape("its third layer's result", &third, first.shape())?;
        return Ok([first, third]);
    }
    let [tokens, picks, features] = [0, 1, 2].map(|axis| first.shape()[axis]);
    let (pairs, axis) = match fusion {
        // Files from before the attribute are interleaved.
        0 | 1 => (b.reshape(&first, &[tokens, picks, features / 2, 2])?, 3),
        2 => (b.reshape(&first, &[tokens, picks, 2, features / 2])?, 2),
        other => bail!(Model, "{other} is not a `swiglu_fusion`"),
    };
    Ok([0, 1].map(|index| pairs.select(axis, index)))
}

fn swiglu(node: &Node, b: &mut Builder, [gate, value]: &[Value; 2]) -> Result<Value> {
    let alpha = node.attr_or("activation_alpha", 1.0)?;
    let beta = node.attr_or("activation_beta", 0.0)?;
    let limit = node.attr_or("swiglu_limit", f64::INFINITY)?;
    let limits_result = node.attr_or("swiglu_limit_after_activation", false)?;
    b.map([gate, value], |[gate, value]| {
        let gate = if limits_result { gate } else { gate.min(limit) };
        let opening = gate * (gate * alpha).sigmoid();
        (if limits_result { opening.min(limit) } else { opening }) * (value.clamp(-limit, limit) + beta)
    })
}

/// What goes into the second layer.
fn activate(node: &Node, b: &mut Builder, first: Value, third: Option<Value>) -> Result<Value> {
    let name = node.attr_or("activation_type", "relu")?;
    let activation: fn(Term) -> Term = match name {
        "swiglu" => return gate_and_value(node, b, first, third).and_then(|pair| swiglu(node, b, &pair)),
        "gelu" | "geglu" => tanh_gelu,
        "identity" => |x| x,
        "relu" => |x| x.max(0),
        "relu2" => |x| x.max(0) * x.max(0),
        "silu" => silu,
        other => bail!(Model, "`{other}` is not a known activation"),
    };
    if third.is_none() && name != "geglu" {
        return b.map([&first], |[x]| activation(x));
    }
    let [gate, value] = gate_and_value(node, b, first, third)?;
    b.map([&gate, &value], |[gate, value]| activation(gate) * value)
}

/// `layer` gives the first, the second and any third layer, by their number from 0.
fn mixture<'a>(
    node: &Node,
    b: &mut Builder,
    normalizes: bool,
    mut layer: impl FnMut(&mut Builder, usize) -> Result<Option<Layer<'a>>>,
) -> Result<Value> {
    let input = node.input_from_rank(0, 2)?;
    let x = as_matrix(b, input, input.rank() - 1)?.unsqueeze(1);
    let (Some(first), Some(second), third) = (layer(b, 0)?, layer(b, 1)?, layer(b, 2)?) else {
        bail!(Model, "it needs two layers of weights")
    };
    require_shape("input 1", node.input(1)?, &[x.shape()[0], first.weights.shape()[0]])?;
    let (picks, shares) = route(node, b, normalizes)?;
    let hidden = first.apply(b, &x, &picks)?;
    let third = third.map(|third| third.apply(b, &x, &picks)).transpose()?;
    let hidden = activate(node, b, hidden, third)?;
    let answers = second.apply(b, &hidden, &picks)?;
    let weighted = b.map([&answers, &shares.unsqueeze(2)], |[answer, share]| answer * share)?;
    let y = b.reduce(Reduction::Sum, &weighted, &[1])?;
    b.reshape(&y, input.shape())
}

/// Each layer is two inputs: weights and biases.
fn moe(node: &Node, b: &mut Builder) -> Result<Value> {
    mixture(node, b, node.attr_or("normalize_routing_weights", false)?, |_, number| {
        let index = 2 + 2 * number;
        if node.item(index).is_none() {
            return Ok(None);
        }
        Ok(Some(Layer {
            weights: node.input_of_rank::<3>(index)?.0.clone(),
            biases: node.optional(index + 1)?,
        }))
    })
}

/// Each layer is three inputs: codes, scales and biases. Their zero points follow them all.
fn quantized_moe(node: &Node, b: &mut Builder) -> Result<Value> {
    let kind = node.attr_or("quant_type", "int")?;
    ensure!(kind == "int", Unsupported, "experts of type `{kind}` are not supported");
    ensure!(
        node.attr_or("weights_prepacked", 0i64)? != 1,
        Unsupported,
        "weights packed for CUDA are not supported"
    );
    mixture(node, b, node.attr_or("normalize_routing_weights", false)?, |b, number| {
        let index = 2 + 3 * number;
        if node.optional(index)?.is_none_or(|codes| number == 2 && codes.is_empty()) {
            return Ok(None);
        }
        let own_bits = node.attr_opt(&format!("fc{}_expert_weight_bits", number + 1))?;
        let bits = own_bits.unwrap_or(node.attr_or("expert_weight_bits", 4)?);
        let inputs = [index, index + 1, 11 + number];
        let weights = node.derived(b, number, &inputs, |b| expert_weights(node, b, inputs, bits))?;
        Ok(Some(Layer { weights, biases: node.optional(index + 2)? }))
    })
}

pub const OPERATORS: &[Operator] = &[
    one("GroupedMatMul", 29, grouped_matmul),
    one("MoE", 1, moe).domain("com.microsoft"),
    one("QMoE", 1, quantized_moe).domain("com.microsoft"),
];
