//! The fields of one block, which are little-endian. Each is found by the byte that it starts at.

use half::f16;

/// Each of its bytes is widened to an int32, as in a tensor.
#[derive(Clone, Copy)]
pub struct Block<'a>(pub &'a [u32]);

impl Block<'_> {
    pub fn byte(self, start: usize) -> u32 {
        self.0[start]
    }

    pub fn signed(self, start: usize) -> f32 {
        f32::from(self.byte(start) as i8)
    }

    pub fn short(self, start: usize) -> u32 {
        self.byte(start) | self.byte(start + 1) << 8
    }

    pub fn word(self, start: usize) -> u32 {
        self.short(start) | self.short(start + 2) << 16
    }

    pub fn half(self, start: usize) -> f32 {
        f16::from_bits(self.short(start) as u16).to_f32()
    }

    /// One of a list of codes that follow each other, from the lowest bits of each byte.
    pub fn field(self, start: usize, bits: usize, index: usize) -> u32 {
        self.planes(start, bits, 1, index)
    }

    /// One of a list of codes that fill the lowest bits of a run of bytes, then their next bits, and so on.
    pub fn planes(self, start: usize, bits: usize, run: usize, index: usize) -> u32 {
        let planes = 8 / bits;
        let byte = self.byte(start + index / (run * planes) * run + index % run);
        byte >> (index / run % planes * bits) & ((1 << bits) - 1)
    }
}
