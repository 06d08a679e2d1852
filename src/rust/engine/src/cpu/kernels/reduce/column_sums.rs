//! Sums down the columns of a few tall matrices, as in a global pool with the channels last.
//!
//! Each thread sums what it is likely to have written itself: some columns of a wide matrix, and else a slice of rows.

use crate::Result;
use crate::cpu::epilogue::{BLOCK, Epilogue};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::{Grid, inner_axes};
use crate::program::Step;

/// The least rows in a slice, and the most slices. They do not depend on the threads, and so neither do the sums.
const LEAST_ROWS: usize = 16;
const MOST_SLICES: usize = 64;
/// Elements that are worth a task.
const TASK: usize = 8 * 1024;

pub struct ColumnSums {
    epilogue: Epilogue,
    source_len: usize,
    /// Of each matrix.
    rows: usize,
    row_stride: usize,
    slices: usize,
}

impl ColumnSums {
    /// For a step that sums floats.
    pub fn of(step: &Step, simd: Simd) -> Option<Self> {
        let grid = Grid::new(step);
        let reduced = inner_axes(&step.inputs[0], step.output.layout.rank());
        let (&[rows], &[row_stride]) = (&reduced.shape[..], &reduced.strides[..]) else { return None };
        let suits =
            grid.column_strides[0] == 1 && grid.columns >= 8 && rows >= 2 * LEAST_ROWS && row_stride > 0;
        let most_slices = if grid.columns > rows { 1 } else { MOST_SLICES / grid.rows };
        suits.then(|| Self {
            epilogue: Epilogue::with_formula(step, grid, step.expr.clone(), simd),
            source_len: source_len(&step.inputs[0]),
            rows,
            row_stride: row_stride as usize,
            slices: 1 << (rows / LEAST_ROWS).min(most_slices).max(1).ilog2(),
        })
    }

    /// Each row of the output is the sum of `rows` rows of `from`, of which `start` gives the first.
    fn finish(
        &self,
        context: &Context,
        from: &[f32],
        start: impl Fn(usize) -> usize + Sync,
        rows: usize,
        row_stride: usize,
    ) {
        let widest = self.epilogue.even_width(BLOCK / 4, context.pool.threads());
        self.epilogue.for_rects(context, widest, widest, rows, |rect, results: &mut [f32]| {
            for (row, sums) in (rect.row..).zip(results[..rect.len()].chunks_mut(rect.columns)) {
                self.sum(&from[start(row) + rect.column..], rows, row_stride, sums);
            }
            self.epilogue.finish(context, rect, results);
        });
    }

    fn sum(&self, from: &[f32], rows: usize, row_stride: usize, to: &mut [f32]) {
        assert!((rows - 1) * row_stride + to.len() <= from.len());
        // SAFETY: that was the last element that it reads.
        unsafe { self.epilogue.simd.run(Sum { from: from.as_ptr(), rows, row_stride, to }) };
    }
}

impl Kernel for ColumnSums {
    fn scratch_bytes(&self) -> usize {
        let grid = &self.epilogue.grid;
        if self.slices == 1 { 0 } else { size_of::<f32>() * grid.rows * self.slices * grid.columns }
    }

    fn run(&self, context: &Context) -> Result<()> {
        let grid = &self.epilogue.grid;
        let source: &[f32] = context.source(0, self.source_len);
        if self.slices == 1 {
            let start = |row| grid.offset(0, row, 0) as usize;
            self.finish(context, source, start, self.rows, self.row_stride);
            return Ok(());
        }
        // SAFETY: the kernel asked for this room.
        let partial: &mut [f32] =
            unsafe { std::slice::from_raw_parts_mut(context.scratch(), self.scratch_bytes() / 4) };
        let least = TASK * self.slices / self.rows;
        context.pool.for_chunks_of(partial, grid.columns, least, |index, sums| {
            let slice = index % self.slices;
            let first = slice * self.rows / self.slices;
            let end = (slice + 1) * self.rows / self.slices;
            let start = grid.offset(0, index / self.slices, 0) as usize + first * self.row_stride;
            self.sum(&source[start..], end - first, self.row_stride, sums);
        });
        self.finish(context, partial, |row| row * self.slices * grid.columns, self.slices, grid.columns);
        Ok(())
    }
}

struct Sum<'a> {
    from: *const f32,
    rows: usize,
    row_stride: usize,
    to: &'a mut [f32],
}

impl Routine for Sum<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        self.to.fill(0.0);
        // A few rows at a time are read in order, which the processor fetches ahead.
        let whole = self.rows / 4 * 4;
        // SAFETY: the source has the rows, each as long as `to`.
        unsafe {
            for row in (0..whole).step_by(4) {
                self.add_rows::<V, 4>(row);
            }
            for row in whole..self.rows {
                self.add_rows::<V, 1>(row);
            }
        }
    }
}

impl Sum<'_> {
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn add_rows<V: Vector, const ROWS: usize>(&mut self, first: usize) {
        for (index, sums) in self.to.chunks_mut(V::LANES).enumerate() {
            let start = self.from.add(first * self.row_stride + index * V::LANES);
            let mut sum = V::load(start, sums.len());
            for row in 1..ROWS {
                sum = sum.add(V::load(start.add(row * self.row_stride), sums.len()));
            }
            sum.add(V::load(sums.as_ptr(), sums.len())).store(sums.as_mut_ptr(), sums.len());
        }
    }
}
