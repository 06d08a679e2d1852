//! onnxruntime's MatMulNBits, whose weights have a few bits each and a scale for each block.

use super::codes::check_block;
use crate::interrupt;
use crate::ops::algebra::linear::plus;
use crate::ops::prelude::*;
use crate::tensor::{Quantized, Tensor, checked_len, listed};

/// The weights are `columns` runs of `depth` values, each run padded to whole blocks.
#[derive(Clone, Copy)]
struct Packing {
    columns: usize,
    depth: usize,
    bits: usize,
    block: usize,
    allows_int8: bool,
}

impl Packing {
    fn blocks(self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The bytes that `len` values take.
    fn bytes(self, len: usize) -> usize {
        (len * self.bits).div_ceil(8)
    }

    /// The first value of a byte is in its lowest bits.
    fn field(self, bytes: &[i32], index: usize) -> f32 {
        let bit = index * self.bits;
        ((bytes[bit / 8] >> (bit % 8)) & ((1 << self.bits) - 1)) as f32
    }

    /// Inputs 1 to 4: the weights, their scales, their zero points, and the block of each row.
    fn checked_inputs(self, node: &Node) -> Result<[Value; 4]> {
        let weights = node.input(1)?;
        let scales = node.input(2)?;
        let count = self.columns * self.blocks();
        let zeros = match node.optional(3)? {
            Some(zeros) => zeros.clone(),
            None => Value::filled(DType::F32, &[count], 1 << (self.bits - 1))?,
        };
        let groups = match node.optional(4)? {
            Some(groups) => groups.clone(),
            None => Value::constant(DType::I32, &[self.depth], (0..self.depth).map(|row| row / self.block))?,
        };
        let is_real = |x: &Value| x.dtype().compute_type().dtype() == DType::F32 && x.len() == count;
        let is_packed =
            |x: &Value, each| x.dtype() == DType::U8 && x.len() == self.columns * self.bytes(each);
        let checks = [
            is_packed(weights, self.blocks() * self.block),
            is_real(scales),
            is_real(&zeros) || is_packed(&zeros, self.blocks()),
            groups.dtype() == DType::I32 && groups.len() == self.depth,
        ];
        if let Some(wrong) = checks.iter().position(|holds| !holds) {
            bail!(Model, "input {} does not have the size and type that the attributes imply", wrong + 1);
        }
        Ok([weights.clone(), scales.clone(), zeros, groups])
    }

    /// `[columns, depth]`, from what `checked_inputs` gives. Codes of 4 or 8 bits in plain blocks stay codes.
    fn matrix(self, inputs: &[Tensor], has_zeros: bool) -> Result<Tensor> {
        let Self { columns, depth, bits, block, allows_int8 } = self;
        let plain_groups = (0..depth).map(|row| (row / block) as i32);
        if bits == 2 || !inputs[3].as_slice::<i32>().iter().copied().eq(plain_groups) {
            return self.unpack(inputs);
        }
        let codes = inputs[0].clone();
        let scales = inputs[1].clone();
        let zeros = has_zeros.then(|| inputs[2].clone());
        Ok(Tensor::from_quantized(Quantized {
            columns,
            depth,
            block,
            bits,
            codes,
            scales,
            zeros,
            allows_int8,
        }))
    }

    /// The same in float32.
    fn unpack(self, inputs: &[Tensor]) -> Result<Tensor> {
        let blocks = self.blocks();
        let zeros = &inputs[2];
        let groups = inputs[3].as_slice::<i32>();
        let is_block = |&group: &i32| (0..blocks as i32).contains(&group);
        ensure!(
            groups.iter().all(is_block),
            Model,
            "its `g_idx` names a block outside the {blocks} that it has"
        );
        let zero = |index: usize| match zeros.dtype() {
            DType::U8 => self.field(&zeros.as_slice()[index / blocks * self.bytes(blocks)..], index % blocks),
            _ => zeros.as_slice()[index],
        };
        let scales = inputs[1].as_slice::<f32>();
        let zeros = listed(scales.len(), (0..scales.len()).map(zero));
        let Self { depth, block, .. } = self;
        let runs = inputs[0].as_slice::<i32>().chunks(self.bytes(blocks * block));
        Tensor::build(DType::F32, &[self.columns, depth], |out: &mut [f32]| {
            for (column, (out, bytes)) in out.chunks_mut(depth).zip(runs).enumerate() {
                interrupt::check()?;
                for (row, (out, &block)) in out.iter_mut().zip(groups).enumerate() {
                    let at = column * blocks + block as usize;
                    *out = (self.field(bytes, row) - zeros[at]) * scales[at];
                }
            }
            Ok(())
        })
    }
}

/// An `accuracy_level` of 4 allows the input to be rounded to int8. At any other the product is in float32.
fn matmul_nbits(node: &Node, b: &mut Builder) -> Result<Value> {
    let columns = node.attr("N")?;
    let depth = node.attr("K")?;
    let bits = node.attr_or("bits", 4)?;
    let block = node.attr::<usize>("block_size")?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "weights of {bits} bits are not supported");
    check_block(block)?;
    ensure!(
        !node.attr_or("weight_prepacked", false)?,
        Unsupported,
        "weights packed for CUDA are not supported"
    );
    let allows_int8 = node.attr_or("accuracy_level", 0i64)? == 4;
    let packing = Packing { columns, depth, bits, block, allows_int8 };
    let has_zeros = node.item(3).is_some();
    let weights = node.derived(b, 0, &[1, 2, 3, 4], |b| {
        // Empty weights stand for a projection that was left out.
        if checked_len(&[columns, depth])? == 0 || node.input(1)?.is_empty() {
            return Value::filled(DType::F32, &[columns, depth], 0);
        }

        let unpack = move |inputs: &[Tensor]| Ok(vec![packing.matrix(inputs, has_zeros)?]);
        Ok(b.host(&packing.checked_inputs(node)?.each_ref(), unpack)?.remove(0))
    })?;
    let y = b.matmul(node.input(0)?, &weights.permute(&[1, 0]))?;
    plus(b, &y, node.optional(5)?)
}

pub const OPERATORS: &[Operator] = &[one("MatMulNBits", 1, matmul_nbits).domain("com.microsoft")];
