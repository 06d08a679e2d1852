//! The narrowest format that holds a tensor's floats exactly. Most float32 decoders were trained in bfloat16.

use half::{bf16, f16};

use super::Elements;
use crate::interrupt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatFormat {
    F32,
    F16,
    BF16,
}

impl FloatFormat {
    pub(super) fn of(elements: Elements) -> Self {
        let words = match elements {
            Elements::F16(_) => return Self::F16,
            Elements::BF16(_) => return Self::BF16,
            Elements::Words(words) => words,
            _ => return Self::F32,
        };
        // A whole stretch is tested at once, which becomes vector code.
        let all_fit = |fits: fn(u32) -> bool| {
            let stretch_fits = |stretch: &[[u8; 4]]| {
                stretch.iter().fold(true, |all, &word| all & fits(u32::from_le_bytes(word)))
            };
            interrupt::heeding(words.chunks(1024)).all(stretch_fits)
        };
        if all_fit(|bits| bits & 0xffff == 0) {
            Self::BF16
        } else if all_fit(fits_f16) {
            Self::F16
        } else {
            Self::F32
        }
    }

    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// Writes element `index` of a list in this format, which holds `value`.
    #[inline]
    pub fn write(self, list: &mut [u8], index: usize, value: f32) {
        match self {
            Self::F32 => list.as_chunks_mut().0[index] = value.to_le_bytes(),
            Self::F16 => list.as_chunks_mut().0[index] = f16::from_f32(value).to_le_bytes(),
            Self::BF16 => {
                list.as_chunks_mut().0[index] = bf16::from_bits((value.to_bits() >> 16) as u16).to_le_bytes()
            }
        }
    }
}

/// For a finite number. It must have ten bits of fraction at most, and be a multiple of the least subnormal, 2^-24.
#[inline(always)]
fn fits_f16(bits: u32) -> bool {
    let size = f32::from_bits(bits).abs();
    (bits & 0x1fff == 0) & (size <= 65_504.0) & ((size >= 0.5) | ((size + 0.5) - 0.5 == size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_fits_float16_if_the_half_crate_keeps_it() {
        for bits in (0..=u32::MAX).step_by(1 << 12) {
            let x = f32::from_bits(bits);
            assert_eq!(fits_f16(bits), x.is_finite() && f16::from_f32(x).to_f32() == x, "{x}");
        }
    }
}
