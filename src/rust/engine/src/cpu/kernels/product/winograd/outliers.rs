//! The tiles that Winograd's transforms would spoil: how they are found, and the filters for their direct convolution.

use std::sync::OnceLock;

use crate::Result;
use crate::cpu::kernel::Context;
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::Panels;
use crate::plan::packing::packed;
use crate::plan::winograd::{GREATEST, GREATEST_RATIO, ORDINARY};
use crate::tensor::{Block, Tensor};

/// A quick bound on the values that a transform has loaded: the greatest sum of their squares, along a line.
pub struct Energy<V>(V);

// Each needs `V`'s instructions.
#[allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]
impl<V: Vector> Energy<V> {
    #[inline(always)]
    pub unsafe fn new() -> Self {
        Self(V::splat(0.0))
    }

    /// `len` channels of a line of pixels, which have them or are null for padding.
    #[inline(always)]
    pub unsafe fn load<const N: usize>(
        &mut self,
        pixels: &[*const f32; N],
        channel: usize,
        len: usize,
    ) -> [V; N] {
        static PADDING: [f32; 16] = [0.0; 16];
        let mut line = [V::splat(0.0); N];
        let mut squares = V::splat(0.0);
        for (value, &pixel) in line.iter_mut().zip(pixels) {
            *value = V::load(if pixel.is_null() { PADDING.as_ptr() } else { pixel.add(channel) }, len);
            squares = squares.add_product(*value, *value);
        }
        self.0 = self.0.max(squares);
        line
    }

    /// Whether they were all too small to be outliers.
    #[inline(always)]
    pub unsafe fn is_ordinary(&self) -> bool {
        let mut lanes = [0.0; 16];
        self.0.store(lanes.as_mut_ptr(), V::LANES);
        lanes.iter().fold(true, |all, &energy| all & (energy <= ORDINARY * ORDINARY))
    }
}

/// The bits of the greatest magnitude in a pixel. They have the order of their values, with NaN last.
///
/// # Safety
/// The pixel has these channels, or is null for padding.
pub unsafe fn peak(simd: Simd, pixel: *const f32, channels: usize) -> Option<u32> {
    let mut bits = 0;
    // SAFETY: passed on from the caller.
    (!pixel.is_null()).then(|| unsafe {
        simd.run(Peak { values: std::slice::from_raw_parts(pixel, channels), bits: &mut bits });
        bits
    })
}

struct Peak<'a> {
    values: &'a [f32],
    bits: &'a mut u32,
}

impl Routine for Peak<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let mut bits = 0;
        for value in self.values {
            bits = value.abs().to_bits().max(bits);
        }
        *self.bits = bits;
    }
}

/// As `plan/winograd.rs` defines it, for a tile's `greatest` peak. Each of its windows has one of `least` or more.
pub fn is_outlier(greatest: u32, least: u32) -> bool {
    let bound = ORDINARY.max(f32::from_bits(least) * GREATEST_RATIO);
    greatest > GREATEST.to_bits() || f32::from_bits(greatest) > bound
}

/// The filters as they are, which are packed when the first outlier is met.
pub struct PlainFilters {
    source: Tensor,
    panels: Panels,
    packed: OnceLock<Block>,
}

impl PlainFilters {
    pub fn new(source: Tensor, panels: Panels) -> Self {
        Self { source, panels, packed: OnceLock::new() }
    }

    pub fn get(&self, context: &Context, width: usize) -> Result<&[f32]> {
        if let Some(block) = self.packed.get() {
            return Ok(bytemuck::cast_slice(block));
        }
        let block = packed(context.pool, &self.source, &self.panels, width)?;
        Ok(bytemuck::cast_slice(self.packed.get_or_init(|| block)))
    }
}
