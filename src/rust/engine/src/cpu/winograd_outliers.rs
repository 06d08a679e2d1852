//! The tiles that Winograd's transforms would spoil: how they are found, and their direct convolution.

use std::sync::OnceLock;

use super::kernel::Context;
use super::packing::packed;
use super::vector::{Routine, Vector};
use crate::Result;
use crate::plan::Panels;
use crate::plan::winograd::{GREATEST, GREATEST_RATIO, ORDINARY};
use crate::tensor::{Block, Tensor};

/// The 6x6 pixels that a tile reads, with null for padding.
pub type Patch = [[*const f32; 6]; 6];

/// Whether a patch holds an outlier, as `plan/winograd.rs` defines it.
pub struct FindOutlier<'a> {
    pub patch: &'a Patch,
    pub channels: usize,
    pub found: &'a mut bool,
}

impl Routine for FindOutlier<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // The bits of magnitudes have the order of their values, with NaN last.
        let mut peaks = [[None; 6]; 6];
        for (peak, &pixel) in peaks.as_flattened_mut().iter_mut().zip(self.patch.as_flattened()) {
            if !pixel.is_null() {
                // SAFETY: each pixel has `channels` elements.
                let values = unsafe { std::slice::from_raw_parts(pixel, self.channels) };
                let mut bits = 0;
                for value in values {
                    bits = value.abs().to_bits().max(bits);
                }
                *peak = Some(bits);
            }
        }
        let peak = peaks.as_flattened().iter().flatten().copied().max().unwrap_or(0);
        let least = f32::from_bits(least_central(&peaks));
        *self.found =
            peak > GREATEST.to_bits() || f32::from_bits(peak) > ORDINARY.max(least * GREATEST_RATIO);
    }
}

/// The least of the four central pixels. For one in the padding, the nearest pixel of the image stands in.
fn least_central(peaks: &[[Option<u32>; 6]; 6]) -> u32 {
    const BY_DISTANCE: [[usize; 6]; 2] = [[2, 1, 3, 0, 4, 5], [3, 2, 4, 1, 5, 0]];
    let nearest = |rows: [usize; 6], columns: [usize; 6]| {
        rows.iter().find_map(|&row| columns.iter().find_map(|&column| peaks[row][column])).unwrap_or(0)
    };
    let of_row = |rows| BY_DISTANCE.map(|columns| nearest(rows, columns));
    BY_DISTANCE.into_iter().flat_map(of_row).min().unwrap_or(0)
}

/// Writes a row of nine taps for each of the 16 windows of a patch.
///
/// # Safety
/// Each pixel of the patch has `channels` elements.
pub unsafe fn unfold(patch: &Patch, channels: usize, rows: &mut [f32]) {
    for (index, to) in rows.chunks_exact_mut(channels).enumerate() {
        let (window, tap) = (index / 9, index % 9);
        let pixel = patch[window / 4 + tap / 3][window % 4 + tap % 3];
        if pixel.is_null() {
            to.fill(0.0);
        } else {
            // SAFETY: the caller vouches for the pixel.
            to.copy_from_slice(unsafe { std::slice::from_raw_parts(pixel, channels) });
        }
    }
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
