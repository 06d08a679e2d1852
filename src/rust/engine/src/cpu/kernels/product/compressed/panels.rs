//! The layout of narrow weights, and their packing.
//!
//! A panel of 16-bit weights has a row for each index of the depth. A panel of codes has, for each block, a row of
//! scales, a row of offsets if there are zeros, and groups of 32 codes, or of 16 where a block is that short. A
//! weight is `(code - middle code) * scale + offset`. A group has a word for each column in each of its `n` rows, and
//! byte `m` of row `r` holds codes `2 * (n * m + r)` and the next. A group of 8-bit codes is two such: the high
//! halves, and then the low ones.

use std::sync::Arc;

use super::unpack::Widen;
use crate::Result;
use crate::cpu::operands::Resources;
use crate::cpu::operands::packed::Weights;
use crate::cpu::simd::Simd;
use crate::interrupt::skipping_tasks;
use crate::plan::Product;
use crate::plan::packing::Packer;
use crate::program::{Prim, Step};
use crate::tensor::{Block, Codes, ComputeType, FloatFormat, Quantized, Tensor, filled};
use crate::threads::Pool;

/// A smaller matrix stays in the cache, where floats are quicker.
const LEAST_16_BIT_WEIGHTS: usize = 1 << 15;
/// Tells these panels from the other forms of a constant.
const FORM: usize = usize::MAX;

pub struct Compressed {
    pub(super) format: Format,
    /// Columns in a panel.
    pub width: usize,
    pub depth: usize,
    weights: Arc<Weights>,
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    Floats16(FloatFormat),
    Codes(Blocks),
}

#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub len: usize,
    /// The 4-bit parts of a code.
    pub planes: usize,
    pub scales: FloatFormat,
    pub has_offsets: bool,
}

impl Blocks {
    /// Codes in a group.
    #[inline]
    pub fn group(self) -> usize {
        self.len.min(32)
    }

    /// Of a column's scale and offset.
    #[inline]
    pub fn head_bytes(self) -> usize {
        self.scales.bytes() + if self.has_offsets { 4 } else { 0 }
    }

    /// Of one column.
    fn bytes(self) -> usize {
        self.head_bytes() + self.len * self.planes / 2
    }
}

impl Format {
    fn of(weights: &Tensor, product: &Product) -> Result<Option<Self>> {
        if let Some(matrix) = weights.quantized() {
            let scales = matrix.scales.float_format()?;
            let blocks = Blocks {
                len: matrix.block,
                planes: matrix.bits / 4,
                scales,
                has_offsets: matrix.has_zeros(),
            };
            return Ok(product.right.first_column(matrix).map(|_| Self::Codes(blocks)));
        }
        if product.depth * product.columns < LEAST_16_BIT_WEIGHTS {
            return Ok(None);
        }
        Ok(Some(weights.float_format()?).filter(|&format| format != FloatFormat::F32).map(Self::Floats16))
    }

    fn column_bytes(self, depth: usize) -> usize {
        match self {
            Self::Floats16(_) => 2 * depth,
            Self::Codes(blocks) => depth.div_ceil(blocks.len) * blocks.bytes(),
        }
    }
}

impl Compressed {
    /// The step's weights, if it is a product with one constant matrix that fits fewer bits than a float has.
    pub fn of(step: &Step, product: &Product, resources: &mut Resources) -> Result<Option<Self>> {
        let is_plain = step.prim == Prim::MatMul
            && product.batches == 1
            && step.inputs[1].compute_type() == ComputeType::F32;
        let Some(tensor) = step.inputs[1].constant().filter(|_| is_plain) else { return Ok(None) };
        let Some(format) = Format::of(tensor, product)? else { return Ok(None) };
        let Resources { weights, pool, simd, .. } = resources;
        let width = simd.lanes() * if simd.lanes() >= 16 { 4 } else { 2 };
        let weights = weights.get(tensor, Some((&product.right, FORM)), || {
            let block = skipping_tasks(|| pack(pool, tensor, product, format, width))?;
            Ok(Arc::new(Weights::new(block)))
        })?;
        Ok(Some(Self { format, width, depth: product.depth, weights }))
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.width * self.format.column_bytes(self.depth)
    }

    pub(super) fn panel(&self, index: usize) -> *const u8 {
        self.weights.block[index * self.panel_bytes()..][..self.panel_bytes()].as_ptr()
    }

    /// Writes a panel in floats.
    pub fn widen(&self, simd: Simd, index: usize, to: &mut [f32]) {
        assert!(to.len() >= self.depth * self.width);
        // SAFETY: the panel is whole, was packed for this instruction set, and fits in `to`.
        unsafe { simd.run(Widen { weights: self, panel: self.panel(index), to: to.as_mut_ptr() }) };
    }
}

fn pack(pool: &Pool, tensor: &Tensor, product: &Product, format: Format, width: usize) -> Result<Block> {
    let panel_bytes = width * format.column_bytes(product.depth);
    let mut block = Block::lasting(panel_bytes * product.columns.div_ceil(width))?;
    match (format, tensor.quantized()) {
        (Format::Codes(blocks), Some(matrix)) => matrix.with_codes(|codes| {
            let first = product.right.first_column(matrix).unwrap_or(0);
            pool.for_chunks(&mut block, panel_bytes, |index, panel| {
                let columns = first + index * width..first + product.columns.min((index + 1) * width);
                pack_codes(matrix, codes, blocks, columns, panel);
            });
        })?,
        (Format::Floats16(format), _) => tensor.with_elements(|source| {
            let packer = Packer::new(&product.right, width);
            pool.for_chunks(&mut block, panel_bytes, |index, panel| {
                let mut wide = filled(product.depth * width, 0);
                packer.fill(source, index, &mut wide);
                for (at, &weight) in bytemuck::cast_slice(&wide).iter().enumerate() {
                    format.write(panel, at, weight);
                }
            });
        })?,
        (Format::Codes(_), None) => unreachable!("only a quantised tensor has codes"),
    }
    Ok(block)
}

fn pack_codes(
    matrix: &Quantized,
    codes: &Codes,
    blocks: Blocks,
    columns: std::ops::Range<usize>,
    panel: &mut [u8],
) {
    let width = panel.len() / matrix.blocks() / blocks.bytes();
    let group_bytes = blocks.group() * blocks.planes / 2;
    let mut bytes = vec![0; matrix.column_bytes()];
    for (place, column) in columns.enumerate() {
        codes.copy_column(column, &mut bytes);
        let own = bytes.chunks(blocks.len * blocks.planes / 2);
        for (index, (block, own)) in panel.chunks_mut(width * blocks.bytes()).zip(own).enumerate() {
            let (head, groups) = block.split_at_mut(width * blocks.head_bytes());
            let (scales, offsets) = head.split_at_mut(width * blocks.scales.bytes());
            let scale = codes.scale(column, index);
            blocks.scales.write(scales, place, scale);
            if blocks.has_offsets {
                FloatFormat::F32.write(
                    offsets,
                    place,
                    (matrix.middle_code() - codes.zero(column, index)) * scale,
                );
            }
            for (group, own) in groups.chunks_mut(width * group_bytes).zip(own.chunks(group_bytes)) {
                pack_group(own, blocks, group.as_chunks_mut().0[place..].iter_mut().step_by(width));
            }
        }
    }
}

/// One column's group, from its bytes in the model's order to its word in each row.
fn pack_group<'a>(bytes: &[u8], blocks: Blocks, words: impl Iterator<Item = &'a mut [u8; 4]>) {
    let rows = blocks.group() / 8;
    for (row, word) in words.enumerate() {
        *word = std::array::from_fn(|byte| {
            let pair = rows * byte + row % rows;
            match (blocks.planes, row < rows) {
                (1, _) => bytes[pair],
                (_, true) => bytes[2 * pair] >> 4 | bytes[2 * pair + 1] & 0xf0,
                (_, false) => bytes[2 * pair] & 15 | bytes[2 * pair + 1] << 4,
            }
        });
    }
}
