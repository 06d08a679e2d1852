//! The epilogue of a narrow kernel: as much as can be by post-ops, and the rest by the interpreter.

use crate::cpu::epilogue::post_ops::{PostOps, Results};
use crate::cpu::epilogue::{Epilogue, Rect, close_rows};
use crate::cpu::kernel::Context;
use crate::cpu::microkernels::multiplier::BLOCK_COLUMNS;
use crate::cpu::simd::Simd;
use crate::plan::Grid;
use crate::program::Step;

pub struct Finisher {
    post_ops: PostOps,
    rest: Option<Epilogue>,
    /// Rows and columns.
    size: [usize; 2],
}

impl Finisher {
    pub fn new(step: &Step, simd: Simd) -> Self {
        let grid = Grid::new(step);
        let size = [grid.rows, grid.columns];
        if let Some(post_ops) = PostOps::whole(step, &grid, &step.expr, simd) {
            return Self { post_ops, rest: None, size };
        }
        let (post_ops, rest) = PostOps::start(step, &grid, simd);
        Self { post_ops, rest: Some(Epilogue::with_formula(step, grid, rest, simd)), size }
    }

    pub fn prefetch(&self, context: &Context, rect: Rect) {
        self.post_ops.prefetch(context, rect);
    }

    /// `sums` comes from `with_results`, and has a whole block's width for each row. Any offsets are added to them.
    /// No two calls that overlap in time may cover the same element.
    pub fn finish(
        &self,
        context: &Context,
        rect: Rect,
        sums: &mut [i32],
        offsets: Option<&[i32; BLOCK_COLUMNS]>,
    ) {
        assert!(rect.row + rect.rows <= self.size[0] && rect.column + rect.columns <= self.size[1]);
        assert!(rect.columns <= BLOCK_COLUMNS && rect.rows * BLOCK_COLUMNS <= sums.len());
        let offsets = offsets.map(|offsets| &offsets[..]);
        let results = Results { start: sums.as_mut_ptr().cast(), pitch: BLOCK_COLUMNS, offsets };
        // SAFETY: the sizes were checked above.
        unsafe { self.post_ops.run(context, rect, results) };
        if let Some(rest) = &self.rest {
            close_rows(sums, rect.rows, rect.columns, BLOCK_COLUMNS);
            rest.finish(context, rect, sums);
        }
    }
}
