//! Products whose left rows are full of zeros, as they are after a ReLU. Only the other elements are multiplied.
//!
//! One row takes a few panels at once. Its depth goes by in pieces, each with a bit for every element that is not 0.
//! All rows of a band pass through a piece's weights while those are in the first-level cache. The sums have the order
//! of a dense product's, and so the same bits.

use std::ops::Range;
use std::sync::OnceLock;

use super::get_or_make;
use super::left_rows::LeftRows;
use crate::cpu::epilogue::head::{Destination, Ending, Finish, TilePlace};
use crate::cpu::epilogue::{Rect, with_results};
use crate::cpu::kernel::Context;
use crate::cpu::microkernels::tile::Shape;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector, opaque, prefetch, prefetch_near, prefetch_to_write};
use crate::plan::Product;
use crate::tensor::filled;

/// Of sums for one row. So many keep the multiply-add units busy.
const VECTORS: usize = 8;
/// The weights of one piece.
const PIECE_WORDS: usize = 4096;
const BAND: usize = 112;
/// Smaller products are not worth a look at their left rows.
const LEAST_WORK: usize = 1 << 21;
const LEAST_ROWS: usize = 12;
/// The pieces that a look takes in.
const SAMPLES: usize = 16;

#[derive(Clone, Copy)]
pub struct Sparse<'a> {
    pub product: &'a Product,
    pub left_rows: &'a LeftRows,
    pub ending: &'a Ending,
    pub shape: Shape,
}

/// A part of one tap of one left row.
#[derive(Clone, Copy)]
struct Piece {
    start: *const f32,
    nonzeros: u64,
}

// SAFETY: it only holds an address.
unsafe impl Send for Piece {}
// SAFETY: as above.
unsafe impl Sync for Piece {}

impl Sparse<'_> {
    /// Whether its sizes suit. The weights must be finite too, since 0 times infinity is not 0.
    pub fn suits(self) -> bool {
        let Product { batches, rows, columns, depth, channels, left_step, .. } = *self.product;
        self.simd().lanes() >= 8
            && (batches, left_step) == (1, 1)
            && columns.is_multiple_of(self.columns())
            && self.shape.width() == self.simd().lanes() * vectors_in_panel(self.simd().lanes())
            && channels >= self.piece_len()
            && rows >= LEAST_ROWS
            && rows * columns * depth >= LEAST_WORK
    }

    /// Whether a sample of the left rows has enough zeros for this to be faster.
    pub fn has_enough_zeros(self, context: &Context) -> bool {
        // On Zen 3 both ways take as long where 0.72 are not zero. With AVX-512, pieces are shorter.
        let most = if self.simd().lanes() == 8 { 0.66 } else { 0.5 };
        let Product { rows, channels, .. } = *self.product;
        let len = self.piece_len();
        let nonzeros = |sample: usize| {
            let row = (2 * sample + 1) * rows / (2 * SAMPLES);
            let mut start = None;
            self.left_rows.for_each_tap(context.pointer(0), row..row + 1, |_, _, tap| start = Some(tap));
            let piece = start?.wrapping_add(sample * (channels - len) / (SAMPLES - 1));
            // SAFETY: a tap has all the channels.
            let values = unsafe { std::slice::from_raw_parts(piece, len) };
            Some(values.iter().filter(|&&value| value != 0.0).count())
        };
        (0..SAMPLES).filter_map(nonzeros).sum::<usize>() as f64 <= most * (SAMPLES * len) as f64
    }

    /// `packed` has the panels.
    pub fn run(self, context: &Context, packed: &[f32]) {
        let Product { rows, columns, depth, .. } = *self.product;
        assert_eq!(packed.len(), columns * depth);
        let groups = columns / self.columns();
        let threads = context.pool.threads();
        // Bands are made smaller to feed every thread, and until all threads have as many tasks.
        let least = rows.div_ceil(BAND).max((2 * threads).div_ceil(groups)).min(rows / LEAST_ROWS);
        let is_even = |bands: &usize| (bands * groups).is_multiple_of(threads);
        let bands = (least..=(2 * least).min(rows / LEAST_ROWS)).find(is_even).unwrap_or(least);
        let tables: Vec<OnceLock<Vec<Piece>>> = (0..bands).map(|_| OnceLock::new()).collect();
        context.pool.run(bands * groups, &|task| {
            let (band, group) =
                if columns > rows { (task % bands, task / bands) } else { (task / groups, task % groups) };
            let own = band * rows / bands..(band + 1) * rows / bands;
            let pieces = get_or_make(&tables[band], || self.pieces(context, own.clone()));
            let column = group * self.columns();
            let rect = Rect { row: own.start, rows: own.len(), column, columns: self.columns() };
            with_results(rect.len(), |results| {
                self.ending.run(context, rect, results, |finish, to| {
                    self.multiply(rect, pieces, &packed[column * depth..], &finish, to)
                });
            });
        });
    }

    fn simd(self) -> Simd {
        self.ending.rest.simd
    }

    /// That a row takes at once.
    fn columns(self) -> usize {
        VECTORS * self.simd().lanes()
    }

    fn piece_len(self) -> usize {
        PIECE_WORDS / self.columns()
    }

    /// Where each piece of the depth starts, and then where the last ends.
    fn piece_starts(self) -> impl Iterator<Item = usize> {
        let Product { depth, channels, .. } = *self.product;
        let of_tap = move |tap: usize| (tap..tap + channels).step_by(self.piece_len());
        (0..depth).step_by(channels).flat_map(of_tap).chain([depth])
    }

    /// The first piece of all rows, then the second, and so on. Padding has no bits.
    fn pieces(self, context: &Context, rows: Range<usize>) -> Vec<Piece> {
        let Product { depth, channels, .. } = *self.product;
        let in_tap = channels.div_ceil(self.piece_len());
        let len = depth / channels * in_tap * rows.len();
        let mut pieces = filled(len, Piece { start: std::ptr::null(), nonzeros: 0 });
        self.left_rows.for_each_tap(context.pointer(0), rows.clone(), |row, tap, start| {
            let pieces = &mut pieces[tap * in_tap * rows.len() + row..];
            // SAFETY: a tap has all the channels.
            unsafe { self.simd().run(FindNonzeros { start, channels, pieces, spacing: rows.len() }) };
        });
        pieces
    }

    fn multiply(self, rect: Rect, pieces: &[Piece], weights: &[f32], finish: &Finish, to: Destination) {
        let width = self.shape.width();
        let depth = self.product.depth;
        let spans = self.piece_starts().zip(self.piece_starts().skip(1));
        for ((start, end), pieces) in spans.zip(pieces.chunks(rect.rows)) {
            let is_last = end == depth;
            let multiply = Multiply {
                pieces,
                weights: Rows::new(weights[start * width..].as_ptr(), depth * width),
                next: if is_last { rect.columns * depth - start * width } else { (end - start) * width },
                carried: (start > 0).then_some(to.partial),
                finish: is_last.then_some(finish),
                output: if is_last { to.output } else { to.partial },
            };
            // SAFETY: the pieces are of this run's rows, the panels have their depth, and the outputs hold `rect`.
            unsafe { self.simd().run(multiply) };
        }
    }
}

const fn vectors_in_panel(lanes: usize) -> usize {
    if lanes == 16 { 4 } else { 2 }
}

/// Fills in the pieces of one tap, which are `spacing` apart.
struct FindNonzeros<'a> {
    start: *const f32,
    channels: usize,
    pieces: &'a mut [Piece],
    spacing: usize,
}

impl Routine for FindNonzeros<'_> {
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn run<V: Vector>(self) {
        let piece_len = (PIECE_WORDS / VECTORS / V::LANES).min(64);
        for (index, first) in (0..self.channels).step_by(piece_len).enumerate() {
            let start = self.start.add(first);
            let len = self.channels - first;
            let mut nonzeros = 0;
            if len >= piece_len {
                for at in (0..piece_len / V::LANES).map(|vector| vector * V::LANES) {
                    nonzeros |= V::load(start.add(at), V::LANES).nonzeros() << at;
                }
            } else {
                for at in (0..len).step_by(V::LANES) {
                    nonzeros |= V::load(start.add(at), V::LANES.min(len - at)).nonzeros() << at;
                }
            }
            self.pieces[index * self.spacing] = Piece { start, nonzeros };
        }
    }
}

/// One piece of each row of a band.
struct Multiply<'a> {
    pieces: &'a [Piece],
    /// The piece's start in each panel, and the words from there to the weights that are needed next.
    weights: Rows,
    next: usize,
    carried: Option<Rows>,
    finish: Option<&'a Finish<'a>>,
    output: Rows,
}

#[allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]
impl Routine for Multiply<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let in_panel = vectors_in_panel(V::LANES);
        let mut panels = [std::ptr::null(); VECTORS];
        for panel in 0..VECTORS / in_panel {
            panels[panel] = self.weights.at(panel, 0).cast_const().map_addr(opaque);
        }
        let panels = &panels[..VECTORS / in_panel];
        let lines = PIECE_WORDS / 16 / panels.len();
        let lines_a_row = lines.div_ceil(self.pieces.len());
        for (row, piece) in self.pieces.iter().enumerate() {
            for line in row * lines_a_row..lines.min((row + 1) * lines_a_row) {
                for panel in panels {
                    prefetch(panel.wrapping_add(self.next + 16 * line));
                }
            }
            self.ask_for_row::<V>(row);
            let place = TilePlace { row, rows: 1, spacing: 1, column: 0, last_len: V::LANES };
            let mut sums = match self.carried {
                Some(carried) => place.load(carried),
                None => [[V::splat(0.0); VECTORS]],
            };
            let mut nonzeros = piece.nonzeros;
            while nonzeros != 0 {
                let at = nonzeros.trailing_zeros() as usize;
                nonzeros &= nonzeros - 1;
                let value = V::splat(*piece.start.add(at));
                for vector in 0..VECTORS {
                    let weights =
                        panels[vector / in_panel].add((at * in_panel + vector % in_panel) * V::LANES);
                    sums[0][vector] = sums[0][vector].add_product(value, V::load(weights, V::LANES));
                }
            }
            match self.finish {
                Some(finish) => finish.store(sums, place, self.output),
                None => place.store(&sums, self.output),
            }
        }
    }
}

impl Multiply<'_> {
    /// Asks for what the rows after this one will need.
    #[inline(always)]
    fn ask_for_row<V: Vector>(&self, row: usize) {
        const AHEAD: usize = 4;
        if let Some(next) = self.pieces.get(row + 2).filter(|next| next.nonzeros != 0) {
            for line in 0..PIECE_WORDS / VECTORS / V::LANES / 16 {
                prefetch_near(next.start.wrapping_add(16 * line));
            }
        }
        let Some(finish) = self.finish else { return };
        for column in (0..VECTORS * V::LANES / 16).map(|line| 16 * line) {
            prefetch_to_write(self.output.at(row + AHEAD, column));
            if let Some(residual) = finish.residual {
                prefetch(residual.at(row + AHEAD, column));
            }
        }
    }
}
