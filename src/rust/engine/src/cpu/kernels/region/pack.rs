//! Copies of a tile's operands, from any layout into the one that the inner loops read.

use crate::cpu::simd::strided::{Strided, copy};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::tensor::Layout;

/// Channels that are read together where each is a plane of its own. The processor foresees no more streams.
const STREAMS: usize = 16;

/// Some rows, columns and channels of an operand.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub start: *const f32,
    pub strides: &'a [isize],
    pub size: [usize; 3],
}

impl Part<'_> {
    /// Writes rows of `pitch` pixels of `width` channels. Its columns follow `margin` pixels, and the rest is zeros.
    ///
    /// # Safety
    /// All its elements may be read.
    pub unsafe fn pack(self, simd: Simd, to: &mut [f32], margin: usize, pitch: usize, width: usize) {
        let [rows, columns, channels] = self.size;
        assert!(margin + columns <= pitch && channels <= width);
        let to = &mut to[..rows * pitch * width];
        let filled = if channels < width { 0 } else { columns };
        for row in to.chunks_exact_mut(pitch.max(1) * width) {
            row[..margin * width].fill(0.0);
            row[(margin + filled) * width..].fill(0.0);
        }
        if rows * columns > 0 {
            let to = Strided::dense(to[margin * width..].as_mut_ptr(), width);
            // SAFETY: the caller vouches for the part, and `to` was found to have room.
            unsafe { simd.run(Packing { from: self, to, row_len: pitch * width }) };
        }
    }
}

struct Packing<'a> {
    from: Part<'a>,
    /// The first row's pixels and channels.
    to: Strided<f32>,
    row_len: usize,
}

impl Routine for Packing<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Part { start, strides, size: [rows, columns, channels] } = self.from;
        let together = if strides[2] == 1 { channels } else { STREAMS };
        for channel in (0..channels).step_by(together) {
            for row in 0..rows {
                // SAFETY: the row and the channels are within the part.
                unsafe {
                    let start =
                        start.offset(row as isize * strides[0] + channel as isize * strides[2]).cast_mut();
                    let from = Strided { start, row_stride: strides[1], column_stride: strides[2] };
                    let to = Strided { start: self.to.start.add(row * self.row_len + channel), ..self.to };
                    copy(from, to, columns, together.min(channels - channel));
                }
            }
        }
    }
}

/// Fills `to` with the labels along a row, from `first` on.
///
/// # Safety
/// They are inside the layout, whose source starts at `source`.
pub unsafe fn copy_labels(source: *const i32, layout: &Layout, first: [usize; 4], to: &mut [i32]) {
    let start = source.wrapping_offset(layout.offset_at(first));
    let stride = layout.strides[2];
    // SAFETY: the caller's promise.
    (0..).zip(to).for_each(|(x, label)| *label = unsafe { *start.offset(x * stride) });
}

pub fn are_finite(simd: Simd, values: &[f32]) -> bool {
    let mut all = false;
    // SAFETY: the routine has no pointers.
    unsafe { simd.run(AreFinite(values, &mut all)) };
    all
}

struct AreFinite<'a>(&'a [f32], &'a mut bool);

impl Routine for AreFinite<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let mut largest = 0;
        for value in self.0 {
            largest = value.abs().to_bits().max(largest);
        }
        *self.1 = largest < f32::INFINITY.to_bits();
    }
}
