//! Matrix products and convolutions of bytes or of bfloat16. A task is a band of left rows times a block of columns.

use std::ops::Range;

use super::band::{Band, new_run, with_band};
use super::finish::Finisher;
use super::left::{CHUNK, Left, Wanted, pitch_for};
use super::right::{Matrix, Right};
use crate::Result;
use crate::cpu::epilogue::{Rect, with_results};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::microkernels::multiplier::{BLOCK_COLUMNS, Job, Multiplier, Operands, Words};
use crate::cpu::operands::Resources;
use crate::cpu::operands::windows::Windows;
use crate::cpu::simd::Simd;
use crate::plan::Product;
use crate::program::{Step, View};
use crate::tensor::{DType, listed};

/// Rows whose sums, of one block, stay in the first-level cache.
const PIECE_ROWS: usize = 64;
/// A band of more rows shares weights that come from beyond the second-level cache.
const MOST_BAND_ROWS: usize = 256;
/// From this depth in words, all rows of a band pass a panel together, so that fetching the next is spread over them.
const DEEP: usize = 128;
const CACHED_WORDS: usize = 96 << 10;
/// Multiply-adds below which one thread is done before a second has started.
const PARALLEL_WORK: usize = 1 << 19;

pub struct NarrowProduct {
    product: Product,
    multiplier: &'static Multiplier,
    simd: Simd,
    left: Left,
    right: Right,
    /// Of the left side and of the right.
    zero_points: Option<[View; 2]>,
    finisher: Finisher,
}

/// What the tasks of one run share.
struct Run<'a> {
    context: &'a Context<'a>,
    id: u64,
    matrices: &'a [u32],
    /// As the multiplier sees it.
    left_zero: u8,
    /// Likewise for each column of the output, unless all are 0.
    right_zeros: Vec<i32>,
}

impl NarrowProduct {
    pub fn new(
        step: &Step,
        product: Product,
        multiplier: &'static Multiplier,
        resources: &mut Resources,
    ) -> Result<Self> {
        let windows = product.window.as_ref().map(|window| Windows::new(step, window));
        let run = (product.channels, product.left_step);
        Ok(Self {
            left: Left::new(&step.inputs[0], product.left_rows.clone(), windows, run, multiplier.operands),
            right: Right::new(&step.inputs[1], product.right.clone(), multiplier, resources)?,
            zero_points: step.zero_points().cloned(),
            finisher: Finisher::new(step, resources.simd),
            simd: resources.simd,
            multiplier,
            product,
        })
    }

    fn start<'a>(&'a self, context: &'a Context) -> Run<'a> {
        let id = new_run();
        let mut run =
            Run { context, id, matrices: self.right.get(context), left_zero: 0, right_zeros: Vec::new() };
        if let Some([left, right]) = &self.zero_points {
            run.left_zero =
                self.left.byte_for(context.source(2, source_len(left))[left.layout.offset as usize]);
            let shift = self.right.shift();
            let source = context.source::<i32>(3, source_len(right));
            if source.iter().fold(0, |others, zero| others | (zero ^ shift)) != 0 {
                run.right_zeros =
                    listed(right.layout.len(), right.layout.offsets().map(|at| source[at] - shift));
            }
        }
        run
    }

    fn has_cached_weights(&self) -> bool {
        self.right.depth() * self.product.columns <= CACHED_WORDS
    }

    /// Into how many bands the rows of a matrix are cut.
    fn bands(&self, blocks: usize, threads: usize) -> usize {
        let Product { batches, rows, .. } = self.product;
        let Multiplier { tile_rows, has_limits, .. } = *self.multiplier;
        let depth = self.right.depth();
        let most_rows = match has_limits || self.has_cached_weights() {
            true => PIECE_ROWS,
            false => (CACHED_WORDS / depth).clamp(PIECE_ROWS, MOST_BAND_ROWS),
        };
        let tiles = rows.div_ceil(tile_rows);
        // Small products are cut finer to feed every thread.
        let wanted = (3 * threads).div_ceil(batches * blocks).min(rows.div_ceil(16));
        let bands = tiles.div_ceil(most_rows / tile_rows).max(wanted);
        // A thread takes neighbouring tasks, so then each band is prepared by one thread alone.
        let bands = if batches == 1 && bands > 2 * threads { bands.next_multiple_of(threads) } else { bands };
        bands.min(tiles)
    }

    /// Makes `band` hold these rows of a matrix.
    fn prepare(&self, run: &Run, batch: usize, rows: Range<usize>, band: &mut Band) {
        let Product { is_grouped, channels, .. } = self.product;
        let Multiplier { row_step, has_limits, .. } = *self.multiplier;
        let depth = self.right.depth();
        let wanted = Wanted {
            source: run.context.pointer(0),
            skipped: if is_grouped { batch * channels } else { 0 },
            first: rows.start + if is_grouped { 0 } else { batch * self.product.rows },
            rows: rows.len(),
            depth,
        };
        let pitch = pitch_for(depth);
        let own = Words { start: band.room(rows.len().next_multiple_of(row_step) * pitch + CHUNK), pitch };
        // Outliers are looked for in whole vectors.
        let read = Wanted { depth: if has_limits { depth.next_multiple_of(8) } else { depth }, ..wanted };
        let words = self.left.in_place(read, row_step).unwrap_or_else(|| {
            // SAFETY: the matrix has these rows, and the room was sized above.
            unsafe { self.left.gather(self.simd, wanted, run.left_zero, own) };
            own
        });
        band.words = words;
        band.zero = self.value_of(run.left_zero);
        band.row_totals.clear();
        if !run.right_zeros.is_empty() {
            // SAFETY: the words have these rows.
            unsafe { self.total_rows(band, rows.len()) };
        }
        #[cfg(target_arch = "x86_64")]
        if has_limits {
            let limits = self.right.matrix(run.matrices, batch).limits;
            let size = [rows.len(), self.product.depth.div_ceil(4), self.product.columns];
            // SAFETY: such a multiplier needs AVX2, and rows in place or in the room are whole vectors.
            band.words = unsafe { band.outliers.cut(words, size, limits, run.left_zero, own) };
            band.zero -= i32::from(band.outliers.shift);
        }
    }

    /// Of a left byte, as the multiplier reads it.
    #[inline]
    fn value_of(&self, byte: u8) -> i32 {
        if self.multiplier.operands == Operands::SignedBytes { (byte as i8).into() } else { byte.into() }
    }

    /// Sums each left row, less its zero point, for the right zero points to multiply.
    ///
    /// # Safety
    /// The band's words have so many rows.
    unsafe fn total_rows(&self, band: &mut Band, rows: usize) {
        let Words { start, pitch } = band.words;
        for row in 0..rows {
            // SAFETY: a row has a byte for each index of the depth.
            let bytes =
                unsafe { std::slice::from_raw_parts(start.add(row * pitch).cast(), self.product.depth) };
            let total =
                bytes.iter().fold(0i32, |total, &byte| total.wrapping_add(self.value_of(byte) - band.zero));
            band.row_totals.push(total);
        }
    }

    /// Computes and stores `rect`, whose rows start at `first` in the band, and its columns at `column` in the matrix.
    fn run_piece(&self, run: &Run, band: &Band, matrix: &Matrix, [first, column]: [usize; 2], rect: Rect) {
        let Multiplier { width, row_step, .. } = *self.multiplier;
        let depth = self.right.depth();
        let words = band.words;
        self.finisher.prefetch(run.context, rect);
        with_results(rect.rows.next_multiple_of(row_step) * BLOCK_COLUMNS, |sums: &mut [u32]| {
            for done in (0..rect.columns).step_by(width) {
                let job = Job {
                    left: words.start.wrapping_add(first * words.pitch),
                    left_pitch: words.pitch,
                    rows: rect.rows,
                    right: matrix.panels[(column + done) * depth..][..width * depth].as_ptr(),
                    depth,
                    columns: width.min(rect.columns - done),
                    sums: sums[done..].as_mut_ptr(),
                    sums_pitch: BLOCK_COLUMNS,
                    carries: false,
                    fetches: rect.row == 0 || !self.has_cached_weights(),
                };
                // SAFETY: the band has the rows, rounded up, and `sums` has as many of a whole block. A multiplier
                // with limits has one piece to a band.
                unsafe { self.multiply(band, &job) };
            }
            let sums = bytemuck::cast_slice_mut::<u32, i32>(sums);
            if let Some(zeros) = run.right_zeros.get(rect.column..rect.column + rect.columns) {
                subtract_right_zeros(sums, zeros, &band.row_totals[first..][..rect.rows]);
            }
            let mut offsets = [0; BLOCK_COLUMNS];
            if band.zero != 0 {
                for (offset, total) in offsets.iter_mut().zip(&matrix.totals[column..]) {
                    *offset = total.wrapping_mul(-band.zero);
                }
            }
            self.finisher.finish(run.context, rect, sums, (band.zero != 0).then_some(&offsets));
        });
    }

    /// # Safety
    /// As for [`Multiplier::multiply`].
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    unsafe fn multiply(&self, band: &Band, job: &Job) {
        #[cfg(target_arch = "x86_64")]
        if self.multiplier.has_limits {
            // SAFETY: passed on from the caller.
            return unsafe { band.outliers.multiply(self.simd, job) };
        }
        // SAFETY: passed on from the caller.
        unsafe { self.multiplier.multiply(job) }
    }

    fn run_task(&self, run: &Run, band: &Band, batch: usize, rows: Range<usize>, column: usize) {
        let Product { is_grouped, columns, .. } = self.product;
        let matrix = self.right.matrix(run.matrices, batch);
        let most_rows = if self.right.depth() < DEEP { PIECE_ROWS } else { MOST_BAND_ROWS };
        let piece_rows = rows.len().div_ceil(rows.len().div_ceil(most_rows));
        let piece_rows = piece_rows.next_multiple_of(self.multiplier.tile_rows);
        for first in (0..rows.len()).step_by(piece_rows) {
            let rect = Rect {
                row: rows.start + first + if is_grouped { 0 } else { batch * self.product.rows },
                rows: piece_rows.min(rows.len() - first),
                column: column + if is_grouped { batch * columns } else { 0 },
                columns: BLOCK_COLUMNS.min(columns - column),
            };
            self.run_piece(run, band, &matrix, [first, column], rect);
        }
    }
}

/// `sums` has a whole block's width for each row.
#[inline]
fn subtract_right_zeros(sums: &mut [i32], zeros: &[i32], row_totals: &[i32]) {
    for (row, &total) in sums.chunks_mut(BLOCK_COLUMNS).zip(row_totals) {
        for (sum, zero) in row.iter_mut().zip(zeros) {
            *sum = sum.wrapping_sub(zero.wrapping_mul(total));
        }
    }
}

impl Kernel for NarrowProduct {
    fn scratch_bytes(&self) -> usize {
        self.right.scratch_bytes()
    }

    fn precision(&self) -> DType {
        if self.multiplier.operands == Operands::Bf16 { DType::BF16 } else { DType::F32 }
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Product { batches, rows, columns, depth, is_grouped, .. } = self.product;
        let tile_rows = self.multiplier.tile_rows;
        let run = self.start(context);
        let blocks = columns.div_ceil(BLOCK_COLUMNS);
        let bands = self.bands(blocks, context.pool.threads());
        let band_start = |band: usize| (band * rows.div_ceil(tile_rows) / bands * tile_rows).min(rows);
        let task = |index: usize| {
            let place = index / blocks;
            // Groups lie side by side in the input and the output, so one thread takes a band of them all.
            let (batch, own) =
                if is_grouped { (place % batches, place / batches) } else { (place / bands, place % bands) };
            let rows = band_start(own)..band_start(own + 1);
            let column = index % blocks * BLOCK_COLUMNS;
            with_band(
                (run.id, place),
                |band| self.prepare(&run, batch, rows.clone(), band),
                |band| self.multiplier.in_use(|| self.run_task(&run, band, batch, rows.clone(), column)),
            );
        };
        let count = batches * bands * blocks;
        if batches * rows.max(16) * columns * depth.max(32) < PARALLEL_WORK {
            (0..count).for_each(task);
        } else {
            context.pool.run(count, &task);
        }
        Ok(())
    }
}
