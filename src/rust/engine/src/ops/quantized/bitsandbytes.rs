//! onnxruntime's MatMulBnb4, whose weights are 4-bit floats of the bitsandbytes library.

use super::codes::check_block;
use crate::interrupt::heeding;
use crate::ops::prelude::*;
use crate::tensor::{Tensor, checked_len};

/// The magnitudes of FP4, in twelfths. The highest bit of a code is its sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// NF4's quantiles of the normal distribution, from the QLoRA paper.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

fn levels(node: &Node) -> Result<[f32; 16]> {
    match node.attr::<i64>("quant_type")? {
        0 => Ok(std::array::from_fn(|code| FP4_TWELFTHS[code % 8] / if code < 8 { 12.0 } else { -12.0 })),
        1 => Ok(NF4),
        other => bail!(Model, "{other} is not a `quant_type`"),
    }
}

/// `[N, K]` in float32. Blocks run on through the rows, and the first code of a byte is in its high bits.
fn weights(node: &Node, b: &mut Builder) -> Result<Value> {
    let shape = [node.attr("N")?, node.attr("K")?];
    let len = checked_len(&shape)?;
    let block: usize = node.attr("block_size")?;
    check_block(block)?;
    let codes = node.input(1)?;
    let scales = b.cast(node.floats(2)?, DType::F32)?;
    let fits =
        codes.dtype() == DType::U8 && codes.len() >= len.div_ceil(2) && scales.len() >= len.div_ceil(block);
    ensure!(fits, Model, "inputs 1 and 2 do not have the size and type that the attributes imply");
    let levels = levels(node)?;
    let unpacked = b.host(&[codes, &scales], move |inputs| {
        let bytes = inputs[0].as_slice::<i32>();
        let scales = inputs[1].as_slice::<f32>();
        let fill = |weights: &mut [f32]| {
            for (at, weight) in heeding(weights.iter_mut().enumerate()) {
                let code = bytes[at / 2] >> (4 - 4 * (at % 2)) & 15;
                *weight = levels[code as usize] * scales[at / block];
            }
            Ok(())
        };
        Ok(vec![Tensor::build(DType::F32, &shape, fill)?])
    });
    Ok(unpacked?.remove(0))
}

fn matmul_bnb4(node: &Node, b: &mut Builder) -> Result<Value> {
    let weights = node.derived(b, 0, &[1, 2], |b| weights(node, b))?;
    let right = if node.attr_or("transB", true)? { weights.permute(&[1, 0]) } else { weights };
    b.matmul(node.floats(0)?, &right)
}

pub const OPERATORS: &[Operator] = &[one("MatMulBnb4", 1, matmul_bnb4).domain("com.microsoft")];
