//! Attention a block of queries at a time, with both products in bfloat16. Scores and their totals are float32.

use std::ops::Range;

use super::{Attention, Weighed};
use crate::Result;
use crate::cpu::epilogue::{CHUNK, Rect, close_rows, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::kernels::narrow::{Left, Part, Wanted, pitch_for, source_elements};
use crate::cpu::microkernels::multiplier::{Job, Multiplier, Operands, Words};
use crate::cpu::simd::Simd;
use crate::program::{Step, View};
use crate::tensor::{DType, listed};

/// The most queries in a block, which is whole tiles.
const MOST_QUERIES: usize = 32;
/// A block's keys start at a multiple of this in its band. It is whole panels, and whole steps of the depth.
const ALIGNMENT: usize = 64;
/// Scores.
const WEIGHED_TOGETHER: usize = 2048;

pub struct Bf16Attention {
    attention: Attention,
    multiplier: &'static Multiplier,
    simd: Simd,
    queries: Left,
    /// Each with where its rows start in one matrix.
    keys: (View, Vec<isize>),
    values: (View, Vec<isize>),
}

/// Some columns of one matrix, in panels.
#[derive(Clone, Copy)]
struct Panels<'a> {
    words: &'a [u32],
    depth: usize,
}

/// What the blocks of one task share.
struct Band<'a> {
    span: Range<usize>,
    keys: Panels<'a>,
    values: Panels<'a>,
    /// A block's queries, and later its weights.
    left: Words,
    sums: &'a mut [f32],
}

impl Bf16Attention {
    pub fn new(step: &Step, multiplier: &'static Multiplier, simd: Simd) -> Self {
        let attention = Attention::new(step, simd);
        let queries = &step.inputs[0];
        let last = queries.layout.rank() - 1;
        let with_rows = |view: &View| {
            let rows = view.shape()[last - 1];
            let stride = view.layout.strides[last - 1];
            (view.clone(), listed(rows, (0..rows as isize).map(|row| row * stride)))
        };
        let run = (queries.shape()[last], queries.layout.strides[last]);
        Self {
            attention,
            multiplier,
            simd,
            queries: Left::new(queries, queries.layout.axes(0..last), None, run, Operands::Bf16),
            keys: with_rows(&step.inputs[1]),
            values: with_rows(&step.inputs[2]),
        }
    }

    fn block_rows(&self) -> usize {
        MOST_QUERIES - MOST_QUERIES % self.multiplier.tile_rows
    }

    /// To whole panels.
    fn padded(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.multiplier.width)
    }

    /// Packs a part of the keys, which are input 1, or of the values.
    fn pack<'a>(
        &self,
        context: &Context,
        (input, batch): (usize, usize),
        [rows, columns]: [Range<usize>; 2],
        room: &'a mut [u32],
    ) -> Panels<'a> {
        let (view, starts) = if input == 1 { &self.keys } else { &self.values };
        let matrices = if input == 1 { &self.attention.keys } else { &self.attention.values };
        let width = self.multiplier.width;
        let depth = self.multiplier.words(rows.len());
        for (column, panel) in
            columns.clone().step_by(width).zip(room.chunks_exact_mut((depth * width).max(1)))
        {
            let part = Part {
                source: source_elements(context, input, view),
                start: matrices.batches.offset_of(batch) + column as isize * matrices.strides[1],
                rows: &starts[rows.clone()],
                columns: width.min(columns.end - column),
                column_stride: matrices.strides[1],
            };
            part.pack(self.simd, Operands::Bf16, 0, width, panel);
        }
        Panels { words: room, depth }
    }

    fn run_band(&self, context: &Context, batch: usize, rows: Range<usize>) {
        let Attention { queries, keys, values, .. } = &self.attention;
        let above = batch * queries.rows;
        let span = self.attention.span(context, above + rows.start..above + rows.end);
        let pitch = pitch_for(self.multiplier.words(keys.rows.max(span.len())));
        let lens = [
            self.multiplier.words(keys.rows) * self.padded(span.len()),
            self.multiplier.words(span.len()) * self.padded(values.columns),
            MOST_QUERIES * pitch + CHUNK,
            MOST_QUERIES * self.padded(span.len().max(values.columns)) + CHUNK,
        ];
        with_results(lens.iter().sum(), |mut room: &mut [u32]| {
            let [for_keys, for_values, left, sums] =
                lens.map(|len| room.split_off_mut(..len).unwrap_or_default());
            let mut band = Band {
                keys: self.pack(context, (1, batch), [0..keys.rows, span.clone()], for_keys),
                values: self.pack(context, (2, batch), [span.clone(), 0..values.columns], for_values),
                span,
                left: Words { start: left.as_mut_ptr(), pitch },
                sums: bytemuck::cast_slice_mut(sums),
            };
            for first in rows.clone().step_by(self.block_rows()) {
                self.run_block(context, &mut band, above + first, self.block_rows().min(rows.end - first));
            }
        });
    }

    fn run_block(&self, context: &Context, band: &mut Band, row: usize, rows: usize) {
        let Attention { values, epilogue, .. } = &self.attention;
        let own = self.attention.span(context, row..row + rows);
        let seen = own.start.max(band.span.start)..own.end.min(band.span.end);
        let mut weighed = [Weighed::NOTHING; MOST_QUERIES];
        if seen.is_empty() {
            band.sums.fill(0.0);
        } else {
            let skipped = (seen.start - band.span.start) / ALIGNMENT * ALIGNMENT;
            let column = band.span.start + skipped;
            let rect = Rect { row, rows, column, columns: seen.end - column };
            self.score(context, band, rect, skipped);
            self.weigh(context, band, rect, &mut weighed);
            let depth = skipped / 2..skipped / 2 + self.multiplier.words(rect.columns);
            self.multiply(band, band.values, depth, [rows, values.columns]);
            close_rows(band.sums, rows, values.columns, self.padded(values.columns));
        }
        for (sums, weighed) in band.sums.chunks_mut(values.columns).zip(&weighed[..rows]) {
            self.attention.divide(sums, weighed.total);
        }
        epilogue.finish(context, Rect { row, rows, column: 0, columns: values.columns }, band.sums);
    }

    /// Leaves the products of a rectangle of queries and keys in the band's sums.
    fn score(&self, context: &Context, band: &mut Band, rect: Rect, skipped: usize) {
        let Panels { words, depth } = band.keys;
        let wanted =
            Wanted { source: context.pointer(0), skipped: 0, first: rect.row, rows: rect.rows, depth };
        // SAFETY: the view has these queries, and the band has room for a block of them.
        unsafe { self.queries.gather(self.simd, wanted, 0, band.left) };
        let keys = Panels { words: &words[skipped * depth..], depth };
        self.multiply(band, keys, 0..depth, [rect.rows, rect.columns]);
    }

    /// Turns those products into the band's left rows, as many at a time as the first-level cache holds.
    fn weigh(&self, context: &Context, band: &mut Band, rect: Rect, weighed: &mut [Weighed]) {
        let pitch = self.padded(rect.columns);
        let together = if pitch == rect.columns { (WEIGHED_TOGETHER / pitch).max(1) } else { 1 };
        let weights = Left::of_floats(rect.rows, rect.columns);
        let depth = self.multiplier.words(rect.columns);
        for first in (0..rect.rows).step_by(together) {
            let rows = together.min(rect.rows - first);
            let scores = &mut band.sums[first * pitch..];
            self.attention.weigh(
                context,
                Rect { row: rect.row + first, rows, ..rect },
                scores,
                &mut weighed[first..],
            );
            let wanted = Wanted { source: scores.as_ptr().cast(), skipped: 0, first: 0, rows, depth };
            let to = Words { start: band.left.start.wrapping_add(first * band.left.pitch), ..band.left };
            // SAFETY: the sums have these rows and a chunk more, and the band has room for them as bfloat16.
            unsafe { weights.gather(self.simd, wanted, 0, to) };
        }
    }

    /// The band's left rows times these words of the depth, into its sums, whose rows are whole panels.
    fn multiply(&self, band: &mut Band, right: Panels, depth: Range<usize>, [rows, columns]: [usize; 2]) {
        let width = self.multiplier.width;
        let pitch = self.padded(columns);
        assert!(MOST_QUERIES * pitch <= band.sums.len() && depth.len() <= band.left.pitch);
        for column in (0..columns).step_by(width) {
            let panel = &right.words[column * right.depth..][..width * right.depth];
            let job = Job {
                left: band.left.start,
                left_pitch: band.left.pitch,
                rows,
                right: panel[depth.start * width..depth.end * width].as_ptr(),
                depth: depth.len(),
                columns: width.min(columns - column),
                sums: band.sums[column..].as_mut_ptr().cast(),
                sums_pitch: pitch,
                carries: false,
                fetches: false,
            };
            // SAFETY: the task has the multiplier in use, and the sizes were checked above.
            unsafe { self.multiplier.multiply(&job) };
        }
    }
}

impl Kernel for Bf16Attention {
    fn precision(&self) -> DType {
        DType::BF16
    }

    fn run(&self, context: &Context) -> Result<()> {
        self.attention.for_bands(context, self.block_rows(), &|batch, rows| {
            self.multiplier.in_use(|| self.run_band(context, batch, rows));
        });
        Ok(())
    }
}
