//! Attention a block of queries at a time, so that the scores never leave the cache. A block takes only the keys
//! that it sees.

use std::ops::Range;

use super::matrices::Panels;
use super::{Attention, Weighed};
use crate::Result;
use crate::cpu::epilogue::{CHUNK, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::strided::Strided;

/// Queries in a block. It is a multiple of every tile's rows.
const BLOCK: usize = 48;

pub struct Blocks(pub(super) Attention);

/// What the blocks of one task share.
struct Band<'a> {
    batch: usize,
    span: Range<usize>,
    keys: Panels,
    values: Panels,
    scores: &'a mut [f32],
    results: &'a mut [f32],
}

impl Blocks {
    fn run_band(&self, context: &Context, batch: usize, rows: Range<usize>) {
        let Attention { queries, keys, values, .. } = &self.0;
        let above = batch * queries.rows;
        let span = self.0.span(context, above + rows.start..above + rows.end);
        let room_for = |columns: usize| (BLOCK.min(rows.len()) * columns).next_multiple_of(CHUNK) + CHUNK;
        let lens = [
            keys.packed_len(keys.rows, span.len()),
            values.packed_len(span.len(), values.columns),
            room_for(span.len()),
            room_for(values.columns),
        ];
        with_results(lens.iter().sum(), |mut room: &mut [f32]| {
            let [for_keys, for_values, scores, results] =
                lens.map(|len| room.split_off_mut(..len).unwrap_or_default());
            let is_reused = rows.len() > 8;
            // SAFETY: the keys and the values are the step's second and third views.
            let (keys, values) = unsafe {
                (
                    keys.panels(context.pointer(1), batch, [0..keys.rows, span.clone()], is_reused, for_keys),
                    values.panels(
                        context.pointer(2),
                        batch,
                        [span.clone(), 0..values.columns],
                        is_reused,
                        for_values,
                    ),
                )
            };
            let mut band = Band { batch, span, keys, values, scores, results };
            // A last block of a few queries would fill no tile.
            let is_short = (1..BLOCK / 4).contains(&(rows.len() % BLOCK));
            let block = if is_short { rows.len().div_ceil(rows.len().div_ceil(BLOCK)) } else { BLOCK };
            for first in rows.clone().step_by(block) {
                self.run_block(context, &mut band, first, block.min(rows.end - first));
            }
        });
    }

    fn run_block(&self, context: &Context, band: &mut Band, first: usize, rows: usize) {
        let Attention { queries, keys, values, epilogue, .. } = &self.0;
        let row = band.batch * queries.rows + first;
        let own = self.0.span(context, row..row + rows);
        let seen = own.start.max(band.span.start)..own.end.min(band.span.end);
        let mut weighed = [Weighed::NOTHING; BLOCK];
        if seen.is_empty() {
            band.results.fill(0.0);
        } else {
            let seen = band.keys.aligned(seen);
            let left = queries.from(context.pointer(0), band.batch, first, 0);
            // SAFETY: the batch has these queries, and they are as long as the keys.
            unsafe { band.keys.multiply(left, rows, [0..keys.rows, seen.clone()], band.scores) };
            let rect = Rect { row, rows, column: seen.start, columns: seen.len() };
            self.0.weigh(context, rect, band.scores, &mut weighed);
            let weights = Strided::dense(band.scores.as_mut_ptr(), seen.len());
            // SAFETY: each query has a weight for each key that was seen.
            unsafe { band.values.multiply(weights, rows, [seen, 0..values.columns], band.results) };
        }
        for (sums, weighed) in band.results.chunks_mut(values.columns).zip(&weighed[..rows]) {
            self.0.divide(sums, weighed.total);
        }
        epilogue.finish(context, Rect { row, rows, column: 0, columns: values.columns }, band.results);
    }
}

impl Kernel for Blocks {
    fn run(&self, context: &Context) -> Result<()> {
        self.0.for_bands(context, BLOCK, &|batch, rows| self.run_band(context, batch, rows));
        Ok(())
    }
}
