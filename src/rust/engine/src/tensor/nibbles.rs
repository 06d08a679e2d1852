//! A matrix of weights as 4-bit codes, which kernels read as they are.

use super::Block;
use crate::Result;

/// The matrix is `[columns, depth]`, and each of its elements is `(code - zero) * scale`.
#[derive(Debug)]
pub struct Nibbles {
    pub depth: usize,
    /// Neighbours along the depth that share a scale and a zero. It is a multiple of eight.
    pub block: usize,
    /// Two codes each, the first in the low bits. Each column is padded to whole blocks.
    pub bytes: Vec<u8>,
    /// For each column, one for each block.
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
}

impl Nibbles {
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    pub fn columns(&self) -> usize {
        self.scales.len() / self.blocks()
    }

    pub fn code(&self, column: usize, depth: usize) -> u8 {
        self.bytes[(column * self.blocks() * self.block + depth) / 2] >> (4 * (depth % 2)) & 15
    }

    /// The matrix in float32.
    pub(super) fn unpack(&self) -> Result<Block> {
        let mut block = Block::lasting(4 * self.columns() * self.depth)?;
        for (column, weights) in
            bytemuck::cast_slice_mut::<u8, f32>(&mut block).chunks_mut(self.depth).enumerate()
        {
            for (depth, weight) in weights.iter_mut().enumerate() {
                let at = column * self.blocks() + depth / self.block;
                *weight = (f32::from(self.code(column, depth)) - self.zeros[at]) * self.scales[at];
            }
        }
        Ok(block)
    }
}
