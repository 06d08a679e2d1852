//! Attention for a few queries, which is bound by reading the keys and the values. They are read once, where they
//! lie, and are cut into chunks for the threads. The cuts depend on neither the threads nor the other batches.

use std::ops::Range;

use super::{Attention, Weighed};
use crate::Result;
use crate::cpu::epilogue::{CHUNK, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::strided::{Rows, Strided};
use crate::cpu::simd::{Routine, Vector, prefetch, prefetch_near};

const MOST_QUERIES: usize = 16;
/// Keys in a chunk.
const KEYS: usize = 128;
/// Keys between the one in use and the one that is asked for.
const AHEAD: isize = 8;
/// With fewer partial sums than this, one thread adds them up before a second has started.
const PARALLEL_SUMS: usize = 1 << 15;

pub struct Chunks(pub(super) Attention);

pub(super) fn suits(attention: &Attention) -> bool {
    let Attention { queries, keys, .. } = attention;
    queries.rows <= MOST_QUERIES && queries.strides[1] == 1 && keys.strides[0] == 1
}

impl Chunks {
    fn span(&self, context: &Context, batch: usize) -> Range<usize> {
        let rows = self.0.queries.rows;
        self.0.span(context, batch * rows..(batch + 1) * rows)
    }

    /// Floats that a chunk leaves: each query's sum of weighted values, and then its greatest score and its total.
    fn partial_len(&self) -> usize {
        (self.0.queries.rows * (self.0.values.columns + 2)).next_multiple_of(CHUNK)
    }

    fn most_chunks(&self) -> usize {
        self.0.keys.columns.div_ceil(KEYS)
    }

    /// In the scratch space.
    fn partial(&self, context: &Context, batch: usize, chunk: usize) -> *mut [f32] {
        let len = self.partial_len();
        let start = context.scratch::<f32>().wrapping_add((batch * self.most_chunks() + chunk) * len);
        std::ptr::slice_from_raw_parts_mut(start, len)
    }

    fn run_chunk(&self, context: &Context, batch: usize, seen: Range<usize>, partial: &mut [f32]) {
        let Attention { queries, keys, values, epilogue, .. } = &self.0;
        let rows = queries.rows;
        let scores_len = (rows * KEYS).next_multiple_of(CHUNK) + CHUNK;
        with_results(scores_len + values.packed_len(seen.len(), values.columns), |room: &mut [f32]| {
            let (scores, for_values) = room.split_at_mut(scores_len);
            let dots = Dots {
                queries: queries.from(context.pointer(0), batch, 0, 0),
                keys: keys.from(context.pointer(1), batch, 0, seen.start),
                values: values.from(context.pointer(2), batch, seen.start, 0),
                depth: keys.rows,
                count: seen.len(),
                products: &mut scores[..rows * seen.len()],
            };
            // SAFETY: the batch has these queries and keys, whose features are adjacent.
            unsafe { epilogue.simd.run(dots) };

            let mut weighed = [Weighed::NOTHING; MOST_QUERIES];
            let rect = Rect { row: batch * rows, rows, column: seen.start, columns: seen.len() };
            self.0.weigh(context, rect, scores, &mut weighed);
            let (sums, softmaxes) = partial.split_at_mut(rows * values.columns);
            for (softmax, weighed) in softmaxes.as_chunks_mut().0.iter_mut().zip(weighed) {
                *softmax = [weighed.greatest, weighed.total];
            }

            let weights = Strided::dense(scores.as_mut_ptr(), seen.len());
            let next_keys = keys.from(context.pointer(1), batch, 0, seen.end).start;
            let part = [seen, 0..values.columns];
            // SAFETY: the values are the step's third view.
            let mut panels =
                unsafe { values.panels(context.pointer(2), batch, part.clone(), false, for_values) };
            panels.ahead = Some(next_keys);
            // SAFETY: each query has a weight for each key of the chunk.
            unsafe { panels.multiply(weights, rows, part, sums) };
        });
    }

    /// Adds up the chunks of one batch, each scaled to the greatest score of all.
    fn merge(&self, context: &Context, batch: usize) {
        let rows = self.0.queries.rows;
        let columns = self.0.values.columns;
        let chunks = 0..self.span(context, batch).len().div_ceil(KEYS);
        // SAFETY: these chunks have been written, and nothing writes now.
        let partials = chunks.map(|chunk| unsafe { &*self.partial(context, batch, chunk) });
        with_results(rows * columns, |results: &mut [f32]| {
            for (row, sums) in results[..rows * columns].chunks_mut(columns).enumerate() {
                let weighed = |partial: &[f32]| {
                    let at = rows * columns + 2 * row;
                    Weighed { greatest: partial[at], total: partial[at + 1] }
                };
                let greatest =
                    partials.clone().map(|partial| weighed(partial).greatest).fold(f32::MIN, f32::max);
                let mut total = 0.0;
                sums.fill(0.0);
                for partial in partials.clone() {
                    let own = weighed(partial);
                    let scale = (own.greatest - greatest).exp();
                    total += scale * own.total;
                    for (sum, part) in sums.iter_mut().zip(&partial[row * columns..]) {
                        *sum += scale * part;
                    }
                }
                self.0.divide(sums, total);
            }
            self.0.epilogue.finish(context, Rect { row: batch * rows, rows, column: 0, columns }, results);
        });
    }
}

impl Kernel for Chunks {
    fn scratch_bytes(&self) -> usize {
        4 * self.0.queries.batches.len() * self.most_chunks() * self.partial_len()
    }

    fn run(&self, context: &Context) -> Result<()> {
        let batches = self.0.queries.batches.len();
        let longest = (0..batches).map(|batch| self.span(context, batch).len()).max().unwrap_or(0);
        let chunks = longest.div_ceil(KEYS);
        context.pool.run(batches * chunks, &|task| {
            let batch = task / chunks;
            let chunk = task % chunks;
            let span = self.span(context, batch);
            let start = span.start + chunk * KEYS;
            if start < span.end {
                // SAFETY: the scratch space has this part, which is the task's own.
                let partial = unsafe { &mut *self.partial(context, batch, chunk) };
                self.run_chunk(context, batch, start..span.end.min(start + KEYS), partial);
            }
        });
        if batches * chunks * self.partial_len() < PARALLEL_SUMS {
            (0..batches).for_each(|batch| self.merge(context, batch));
        } else {
            context.pool.run(batches, &|batch| self.merge(context, batch));
        }
        Ok(())
    }
}

/// The product of each query with each of `count` keys. It asks for their values meanwhile.
struct Dots<'a> {
    queries: Strided<f32>,
    keys: Strided<f32>,
    values: Strided<f32>,
    depth: usize,
    count: usize,
    products: &'a mut [f32],
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl Routine for Dots<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        let Self { keys, values, depth, count, .. } = self;
        let rows = self.products.len() / count;
        for first in (0..count).step_by(4) {
            let mut four = [keys.start; 4];
            for key in 0..4 {
                let index = (first + key).min(count - 1) as isize;
                four[key] = keys.start.offset(index * keys.column_stride);
                for line in (0..depth).step_by(16) {
                    prefetch_near(four[key].wrapping_offset(AHEAD * keys.column_stride).wrapping_add(line));
                    prefetch(values.start.wrapping_offset(index * values.row_stride).wrapping_add(line));
                }
            }
            let mut row = 0;
            while row < rows {
                row += match rows - row {
                    1 => self.tile::<V, 1>(row, first, four),
                    2 | 4 => self.tile::<V, 2>(row, first, four),
                    _ => self.tile::<V, 3>(row, first, four),
                };
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl Dots<'_> {
    /// `ROWS` queries times four keys, of which spare ones repeat the last. Returns `ROWS`.
    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize>(
        &mut self,
        row: usize,
        first: usize,
        keys: [*mut f32; 4],
    ) -> usize {
        let queries = Rows { start: self.queries.start, stride: self.queries.row_stride }.below(row);
        let whole = self.depth / V::LANES * V::LANES;
        let mut sums = [[V::splat(0.0); 4]; ROWS];
        for at in (0..whole).step_by(V::LANES) {
            add_products(&mut sums, queries, keys, at, V::LANES);
        }
        if whole < self.depth {
            add_products(&mut sums, queries, keys, whole, self.depth - whole);
        }
        for own in 0..ROWS {
            let totals = V::totals(sums[own]);
            let products = &mut self.products[(row + own) * self.count..][first..self.count];
            match products.first_chunk_mut() {
                Some(products) => *products = totals,
                None => products.copy_from_slice(&{ totals }[..products.len()]),
            }
        }
        ROWS
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
unsafe fn add_products<V: Vector, const ROWS: usize>(
    sums: &mut [[V; 4]; ROWS],
    queries: Rows,
    keys: [*mut f32; 4],
    at: usize,
    len: usize,
) {
    for key in 0..4 {
        let features = V::load(keys[key].add(at), len);
        for row in 0..ROWS {
            sums[row][key] = sums[row][key].add_product(V::load(queries.at(row, at), len), features);
        }
    }
}
