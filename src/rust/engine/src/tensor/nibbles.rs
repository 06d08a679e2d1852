//! The 4-bit codes that a matrix of weights was unpacked from, for kernels that read them as they are.

use super::Tensor;

/// The matrix is `[columns, depth]`, and each of its elements is `(code - zero) * scale`.
#[derive(Debug)]
pub struct Nibbles {
    pub depth: usize,
    /// Neighbours along the depth that share a scale and a zero. It is a multiple of four.
    pub block: usize,
    /// Bytes of two codes each, the first in the low bits. Each column is padded to whole blocks.
    pub bytes: Tensor,
    /// For each column, one for each block.
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
}

impl Nibbles {
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    pub fn code(&self, column: usize, depth: usize) -> u8 {
        let byte = self.bytes.as_slice::<i32>()[(column * self.blocks() * self.block + depth) / 2];
        (byte >> (4 * (depth % 2)) & 15) as u8
    }
}
