//! The weights of QMoE's experts, which stay codes where the kernels can read them so.

use super::codes::split_bytes;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::tensor::{Quantized, Tensor, checked_len};

/// What [`Quantized`] takes. A scale for a whole row is repeated for blocks of this size or larger.
const LEAST_BLOCK: usize = 16;

/// The first `len` codes of each row of bytes, lowest bits first, as float32.
fn unpacked(b: &mut Builder, bytes: &Value, bits: usize, len: usize) -> Result<Value> {
    ensure!(bytes.dtype() == DType::U8, Model, "its codes are {}, not bytes", bytes.dtype());
    let codes = split_bytes(b, bytes, bits)?.slice(bytes.rank() - 1, 0, len, 1);
    b.cast(&codes, DType::F32)
}

/// `[experts, outputs, blocks]`, from zero points that are packed along the last axis that the scales have.
fn zero_points(b: &mut Builder, zeros: &Value, scales: &Value, bits: usize) -> Result<Value> {
    let last = scales.rank() - 1;
    let len = scales.shape()[last];
    require_shape(
        "a tensor of zero points",
        zeros,
        &[&scales.shape()[..last], &[(len * bits).div_ceil(8)]].concat(),
    )?;
    Ok(unpacked(b, zeros, bits, len)?.aligned(0, 3))
}

/// `codes` has a last axis more than the others, along a block. Without zero points, the middle code stands for 0.
fn dequantized(
    b: &mut Builder,
    codes: &Value,
    scales: &Value,
    zeros: Option<Value>,
    bits: usize,
) -> Result<Value> {
    let zeros = match zeros {
        Some(zeros) => zeros,
        None => Value::filled(DType::F32, &[], 1 << (bits - 1))?,
    };
    let inputs = [codes, &zeros.aligned(0, 4), &scales.unsqueeze(3)];
    b.map(inputs, |[code, zero, scale]| (code - zero) * scale.cast(DType::F32))
}

/// `[experts, outputs, inputs]`, from the inputs that hold its codes, its scales and any zero points.
pub fn expert_weights(node: &Node, b: &mut Builder, inputs: [usize; 3], bits: usize) -> Result<Value> {
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "weights of {bits} bits are not supported");
    let (codes, [experts, outputs, bytes]) = node.input_of_rank(inputs[0])?;
    let depth = bytes * 8 / bits;
    let shape = [experts, outputs, depth];
    ensure!(checked_len(&shape)? > 0, Model, "input {} is empty", inputs[0]);
    node.input_from_rank(inputs[1], 2)?;
    let given = node.floats(inputs[1])?;
    let scales = given.aligned(0, 3);
    let blocks = scales.shape()[2];
    require_shape(format_args!("input {}", inputs[1]), &scales, &[experts, outputs, blocks])?;
    let stated = node.attr_or("block_size", 0i64)?;
    let fits =
        depth.is_multiple_of(blocks) && (blocks == 1 || stated <= 0 || stated as usize * blocks == depth);
    ensure!(fits, Model, "{depth} weights do not make {blocks} blocks of its `block_size`");
    let zeros = node.optional(inputs[2])?.map(|zeros| zero_points(b, zeros, given, bits)).transpose()?;

    let span = depth / blocks;
    let block = 1 << span.trailing_zeros();
    let is_constant = [codes, &scales].into_iter().chain(&zeros).all(Value::is_constant);
    if bits == 2 || block < LEAST_BLOCK || !is_constant || codes.dtype() != DType::U8 {
        let codes = unpacked(b, codes, bits, depth)?;
        let codes = b.reshape(&codes, &[experts, outputs, blocks, span])?;
        let weights = dequantized(b, &codes, &scales, zeros, bits)?;
        return b.reshape(&weights, &shape);
    }
    let mut per_block = |x: &Value| {
        let x = if x.dtype() == DType::F64 { b.cast(x, DType::F32)? } else { x.clone() };
        b.read(&x.unsqueeze(3).broadcast_to(&[experts, outputs, blocks, span / block])?)
    };
    let scales = per_block(&scales)?;
    let zeros = zeros.as_ref().map(per_block).transpose()?;
    let codes = b.read(codes)?;
    let columns = experts * outputs;
    let matrix = Quantized { columns, depth, block, bits, codes, scales, zeros, allows_int8: false };
    b.reshape(&Tensor::from_quantized(matrix).into(), &shape)
}
