//! Matrix products, and the factors and terms around them.

use crate::ops::prelude::*;
use crate::ops::quantized::qdq::{multiply_codes, reads_codes};

/// `alpha * A' B' + beta * C`, where a prime is an optional transpose. Since opset 29, `A` has any rank from 1.
pub fn gemm(node: &Node, b: &mut Builder) -> Result<Value> {
    let matrix = |index, flag| {
        let x = node.input(index)?;
        let fits = x.rank() == 2 || (index == 0 && node.opset() >= 29 && x.rank() > 0);
        ensure!(fits, Model, "input {index} has shape {}, not a matrix's", show(x.shape()));
        let last = x.rank() - 1;
        Ok(if node.attr_or(flag, false)? { x.move_axis(last, last.saturating_sub(1)) } else { x.clone() })
    };
    let alpha = node.attr_or("alpha", 1.0)?;
    let beta = node.attr_or("beta", 1.0)?;
    let left = matrix(0, "transA")?;
    let right = matrix(1, "transB")?;
    let product = match reads_codes(node) {
        true => multiply_codes(node, b, [node.attr_or("transA", false)?, node.attr_or("transB", false)?])?,
        false => b.matmul(&left, &right)?,
    };
    let product = scale(b, &product, alpha)?;
    let c = node.optional(2)?.filter(|_| beta != 0.0).map(|c| scale(b, c, beta)).transpose()?;
    plus(b, &product, c.as_ref())
}

fn matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    if reads_codes(node) {
        multiply_codes(node, b, [false; 2])
    } else {
        b.matmul(node.input(0)?, node.input(1)?)
    }
}

/// `x` plus a term that broadcasts to it, if there is one.
pub fn plus(b: &mut Builder, x: &Value, term: Option<&Value>) -> Result<Value> {
    let Some(term) = term else { return Ok(x.clone()) };
    b.map([x, &term.broadcast_to(x.shape())?], |[x, term]| x + term)
}

pub fn scale(b: &mut Builder, x: &Value, factor: f64) -> Result<Value> {
    match x.dtype() {
        _ if factor == 1.0 => Ok(x.clone()),
        dtype if dtype.is_float() || factor.fract() == 0.0 => b.map([x], |[x]| x * factor),
        dtype => b.map([x], |[x]| (x.cast(DType::F64) * factor).cast(dtype)),
    }
}

pub const OPERATORS: &[Operator] = &[one("Gemm", 1, gemm), one("MatMul", 1, matmul)];
