//! One row of a tile's sums, for a block of channels: the inner loops of the tiled kernel.
//!
//! A vector holds channels, so one comparison of labels decides a whole multiply-add. A run of neighbouring sums
//! stays in registers, and each pixel that is loaded meets up to four taps.

use std::hint::select_unpredictable;
use std::ops::Range;

use crate::cpu::simd::{Routine, Vector};

/// The most sums in a run.
pub const RUN: usize = 8;
/// The lines of pixels and weights that are gone through together take at most this much of the first-level cache.
const CACHED_BYTES: usize = 24 << 10;

/// What a pixel's label is compared with.
pub const PLAIN: u8 = 0;
pub const BY_SUM: u8 = 1;
pub const BY_TAP: u8 = 2;

/// Channels in a block, where there are more than one vector holds. Its vectors share each comparison.
pub const fn wide_block(lanes: usize, is_masked: bool) -> usize {
    match (lanes, is_masked) {
        (16, _) => 2 * lanes,
        (_, true) => 3 * lanes,
        (_, false) => lanes,
    }
}

/// A rectangle of pixels, each an aligned block of channels and perhaps a label. `RUN` more labels follow the last.
#[derive(Clone, Copy)]
pub struct Patch {
    pub values: *const f32,
    /// Null without a mask.
    pub labels: *const i32,
    /// Pixels from one row to the next.
    pub pitch: usize,
}

/// Tap `[i, j]` of sum `[y, x]` reads pixel `[y + i, x + j]`, in the coordinates of the tile.
#[derive(Clone)]
pub struct Tile {
    pub outputs: [usize; 2],
    pub taps: [usize; 2],
    /// The rows and columns that are inside the image.
    pub inside: [Range<isize>; 2],
    /// Those that `pixels` holds. The columns outside the image are zeros.
    pub held: [Range<isize>; 2],
    pub pixels: Patch,
    /// With the labels of the taps, for a filter's gradient.
    pub weights: Patch,
    /// For the other passes, the labels of the sums, which has no values.
    pub own: Patch,
}

impl Tile {
    /// The rows and columns that the runs of a tile can reach, given those inside the image.
    pub fn reach(outputs: [usize; 2], taps: [usize; 2], inside: &[Range<isize>; 2]) -> [Range<isize>; 2] {
        [(0, 0), (1, RUN as isize - 1)].map(|(axis, overhang)| {
            let start = (inside[axis].start - overhang).max(0);
            let end = (outputs[axis] + taps[axis] - 1) as isize + overhang;
            start..end.min(inside[axis].end + overhang).max(start)
        })
    }

    /// The taps along `axis` that meet the image for any of `len` sums from `first`.
    #[inline(always)]
    fn useful_taps(&self, axis: usize, first: usize, len: usize) -> Range<usize> {
        let bound = |tap: isize| tap.clamp(0, self.taps[axis] as isize) as usize;
        bound(self.inside[axis].start - (first + len - 1) as isize)
            ..bound(self.inside[axis].end - first as isize)
    }

    #[inline(always)]
    fn pixel(&self, row: usize, column: usize) -> usize {
        (row - self.held[0].start as usize) * self.pixels.pitch + column - self.held[1].start as usize
    }

    /// What [`Row`] does, for weights that are not all finite and so must never meet a zero of the padding or a mask.
    ///
    /// # Safety
    /// As for `Row`, with blocks of `width` channels.
    pub unsafe fn careful_row(&self, y: usize, width: usize, sums: &mut [f32]) {
        for (x, sums) in sums.chunks_exact_mut(width).take(self.outputs[1]).enumerate() {
            sums.fill(0.0);
            for (i, j) in
                self.useful_taps(0, y, 1).flat_map(|i| self.useful_taps(1, x, 1).map(move |j| (i, j)))
            {
                let pixel = self.pixel(y + i, x + j);
                let tap = i * self.weights.pitch + j;
                let own = match self.own.labels.is_null() {
                    true => self.weights.labels.wrapping_add(tap),
                    false => self.own.labels.wrapping_add(y * self.own.pitch + x),
                };
                // SAFETY: the tap is useful, so its pixel is held.
                unsafe {
                    if self.pixels.labels.is_null() || *self.pixels.labels.add(pixel) == *own {
                        let a = self.pixels.values.add(pixel * width);
                        let b = self.weights.values.add(tap * width);
                        sums.iter_mut().enumerate().for_each(|(c, sum)| *sum += *a.add(c) * *b.add(c));
                    }
                }
            }
        }
    }
}

/// Writes the aligned sums of row `y`, and up to `RUN` more that mean nothing, in runs of up to `R`. The weights are
/// finite, and the tile's patches hold what it says they do. A block is one vector unless it is `WIDE`.
pub struct Row<'a, const R: usize, const WIDE: bool, const MASK: u8> {
    pub tile: &'a Tile,
    pub y: usize,
    pub sums: *mut f32,
}

impl<const R: usize, const WIDE: bool, const MASK: u8> Routine for Row<'_, R, WIDE, MASK> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { tile, y, sums } = self;
        // SAFETY: the caller's promise. Each shape fills the registers of the vectors that it is for.
        unsafe {
            if const { !WIDE || wide_block(V::LANES, MASK != PLAIN) == V::LANES } {
                Run::<V, R, 1, MASK>::row::<4>(tile, y, sums.cast());
            } else if const { V::LANES < 16 } {
                Run::<V, 4, 3, MASK>::row::<1>(tile, y, sums.cast());
            } else if const { MASK == BY_SUM } {
                Run::<V, R, 2, MASK>::row::<3>(tile, y, sums.cast());
            } else {
                Run::<V, R, 2, MASK>::row::<4>(tile, y, sums.cast());
            }
        }
    }
}

/// What a masked product reads in place of its pixel, where vectors have no masks.
#[repr(align(64))]
struct Zeros([f32; 8 * 3 * (RUN + 4)]);

static ZEROS: Zeros = Zeros([0.0; 8 * 3 * (RUN + 4)]);

/// `R` neighbouring sums of `N` vectors each.
struct Run<V, const R: usize, const N: usize, const MASK: u8>([[V; N]; R]);

/// The next tap of a line, and its pixel for the first sum of a run.
#[derive(Clone, Copy)]
struct Cursor<B> {
    pixels: *const B,
    weights: *const B,
    labels: *const i32,
    own: *const i32,
}

// Indices into arrays of registers read best as they are, and the contract of `Row` covers every access.
#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<V: Vector, const R: usize, const N: usize, const MASK: u8> Run<V, R, N, MASK> {
    /// Takes `T` taps at a time.
    #[inline(always)]
    unsafe fn row<const T: usize>(tile: &Tile, y: usize, sums: *mut [V; N]) {
        let lines = tile.useful_taps(0, y, 1);
        let together = (CACHED_BYTES / (size_of::<[V; N]>() * (tile.pixels.pitch + tile.taps[1]))).max(1);
        let mut first = lines.start;
        loop {
            let end = lines.end.min(first + together);
            let mut x = 0;
            while x < tile.outputs[1] {
                let home = sums.add(x).cast::<[[V; N]; R]>();
                let taps = tile.useful_taps(1, x, R);
                let mut run = Self(if first > lines.start { *home } else { [[V::splat(0.0); N]; R] });
                for line in first..if taps.is_empty() { first } else { end } {
                    let pixel = tile.pixel(y + line, x + taps.start);
                    let tap = line * tile.weights.pitch + taps.start;
                    let cursor = Cursor {
                        pixels: tile.pixels.values.cast::<[V; N]>().add(pixel),
                        weights: tile.weights.values.cast::<[V; N]>().add(tap),
                        labels: tile.pixels.labels.wrapping_add(pixel),
                        own: match MASK {
                            BY_TAP => tile.weights.labels.add(tap),
                            _ => tile.own.labels.wrapping_add(y * tile.own.pitch + x),
                        },
                    };
                    run.add_line::<T>(cursor, taps.len());
                }
                *home = run.0;
                x += R;
            }
            first = end;
            if first >= lines.end {
                return;
            }
        }
    }

    #[inline(always)]
    unsafe fn add_line<const T: usize>(&mut self, mut cursor: Cursor<[V; N]>, mut taps: usize) {
        while taps >= T {
            self.add_taps::<T>(cursor);
            cursor = Cursor {
                pixels: cursor.pixels.add(T),
                weights: cursor.weights.add(T),
                labels: cursor.labels.wrapping_add(T),
                own: cursor.own.wrapping_add(if MASK == BY_TAP { T } else { 0 }),
            };
            taps -= T;
        }
        match taps {
            1 if const { T > 1 } => self.add_taps::<1>(cursor),
            2 if const { T > 2 } => self.add_taps::<2>(cursor),
            3 if const { T > 3 } => self.add_taps::<3>(cursor),
            _ => {}
        }
    }

    #[inline(always)]
    unsafe fn add_taps<const T: usize>(&mut self, cursor: Cursor<[V; N]>) {
        let weights = *cursor.weights.cast::<[[V; N]; T]>();
        // The compiler would leave a loop of this size rolled, and the sums in memory.
        macro_rules! each_pixel {
            ($($at:literal)*) => {$(
                if const { $at + 1 < R + T } {
                    self.add_pixel(cursor, $at, &weights);
                }
            )*};
        }
        each_pixel!(0 1 2 3 4 5 6 7 8 9 10);
    }

    #[inline(always)]
    unsafe fn add_pixel<const T: usize>(&mut self, cursor: Cursor<[V; N]>, at: usize, weights: &[[V; N]; T]) {
        for t in 0..T {
            let r = at.wrapping_sub(t);
            if r >= R {
                continue;
            }
            let mut pixels = cursor.pixels;
            let mut labels = [0; 2];
            if MASK != PLAIN {
                labels = [*cursor.labels.add(at), *cursor.own.add(if MASK == BY_TAP { t } else { r })];
                if V::LANES < 16 {
                    pixels = select_unpredictable(labels[0] == labels[1], pixels, ZEROS.0.as_ptr().cast());
                }
            }
            for n in 0..N {
                let sum = self.0[r][n];
                let pixel = (*pixels.add(at))[n];
                self.0[r][n] = match MASK != PLAIN && V::LANES == 16 {
                    true => sum.add_product_if_equal(labels, pixel, weights[t][n]),
                    false => sum.add_product(pixel, weights[t][n]),
                };
            }
        }
    }
}
