//! onnxruntime's GatherBlockQuantized: a Gather from a table that has a scale for each block.

use super::codes::{check_block, split_bytes};
use crate::ops::arrays::indexing::take;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::tensor::{Quantized, Tensor, checked_len};

/// The table as its node describes it.
struct Table<'a> {
    codes: &'a Value,
    scales: &'a Value,
    zeros: Option<&'a Value>,
    /// The axis that has the blocks, and its length in codes.
    axis: usize,
    len: usize,
    block: usize,
    bits: usize,
    /// Codes in an element of the tensor.
    packed: usize,
}

impl<'a> Table<'a> {
    fn of(node: &Node<'a>) -> Result<Self> {
        let codes = node.input(0)?;
        let axis = codes.axis(node.attr_or("quantize_axis", 1)?)?;
        let bits = node.attr_or("bits", 4)?;
        let block = node.attr_or("block_size", 128usize)?;
        let packed = match codes.dtype() {
            DType::U8 if matches!(bits, 2 | 4 | 8) => 8 / bits,
            DType::U4 | DType::I4 if bits == 4 => 1,
            dtype => bail!(Unsupported, "{bits}-bit codes of type {dtype} are not supported"),
        };
        check_block(block)?;
        ensure!(
            packed == 1 || axis + 1 == codes.rank(),
            Model,
            "its codes are packed along an axis but the last"
        );
        let len = codes.shape()[axis] * packed;
        let table =
            Self { codes, scales: node.input(2)?, zeros: node.optional(3)?, axis, len, block, bits, packed };

        ensure!(
            table.scales.dtype().compute_type().dtype() == DType::F32,
            Model,
            "its scales are {}",
            table.scales.dtype()
        );
        require_shape("input 2", table.scales, &table.shape_with(len.div_ceil(block)))?;
        if let Some(zeros) = table.zeros {
            ensure!(
                zeros.dtype() == codes.dtype(),
                Model,
                "it mixes {} and {}",
                zeros.dtype(),
                codes.dtype()
            );
            require_shape("input 3", zeros, &table.shape_with(len.div_ceil(block).div_ceil(packed)))?;
        }
        checked_len(&table.shape_with(len))?;
        Ok(table)
    }

    fn shape_with(&self, len: usize) -> Vec<usize> {
        let mut shape = self.codes.shape().to_vec();
        shape[self.axis] = len;
        shape
    }

    /// Whether it is a matrix of weights as MatMulNBits has them, which kernels read as they are.
    fn stays_codes(&self) -> bool {
        (self.codes.rank(), self.axis) == (2, 1)
            && self.bits != 2
            && self.len.is_multiple_of(self.block)
            && !self.codes.is_empty()
            && [self.codes, self.scales].into_iter().chain(self.zeros).all(Value::is_constant)
    }

    fn as_codes(&self, b: &mut Builder) -> Result<Value> {
        let matrix = Quantized {
            columns: self.codes.shape()[0],
            depth: self.len,
            block: self.block,
            bits: self.bits,
            codes: b.read(self.codes)?,
            scales: b.read(self.scales)?,
            zeros: self.zeros.map(|zeros| b.read(zeros)).transpose()?,
            allows_int8: false,
        };
        Ok(Tensor::from_quantized(matrix).into())
    }

    /// Each code of `x` as an element of its own.
    fn unpacked(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        if self.packed == 1 { Ok(x.clone()) } else { split_bytes(b, x, self.bits) }
    }

    fn as_floats(&self, b: &mut Builder) -> Result<Value> {
        let blocks = Value::constant(DType::I32, &[self.len], (0..self.len).map(|at| at / self.block))?;
        let scales = take(b, self.scales, self.axis, &blocks)?;
        let zeros = match self.zeros {
            Some(zeros) => self.unpacked(b, zeros).and_then(|zeros| take(b, &zeros, self.axis, &blocks))?,
            None if self.codes.dtype() == DType::U8 => Value::filled(DType::I32, &[], 1 << (self.bits - 1))?,
            None => Value::filled(DType::I32, &[], 0)?,
        };
        let codes = self.unpacked(b, self.codes)?;
        b.map([&codes, &zeros, &scales], |[code, zero, scale]| {
            (code.cast(DType::F32) - zero.cast(DType::F32)) * scale
        })
    }
}

fn gather_block_quantized(node: &Node, b: &mut Builder) -> Result<Value> {
    let table = Table::of(node)?;
    let whole = node.derived(b, 0, &[0, 2, 3], |b| {
        if table.stays_codes() { table.as_codes(b) } else { table.as_floats(b) }
    })?;
    let rows = take(b, &whole, whole.axis(node.attr_or("gather_axis", 0)?)?, node.input(1)?)?;
    b.cast_unrounded(&rows, table.scales.dtype())
}

pub const OPERATORS: &[Operator] =
    &[one("GatherBlockQuantized", 1, gather_block_quantized).domain("com.microsoft")];
