//! The epilogue of a narrow kernel: as much as can be by a chain, and the rest by the general one.

use super::multiplier::BLOCK_COLUMNS;
use crate::cpu::Simd;
use crate::cpu::chain::{Chain, Results};
use crate::cpu::epilogue::{Epilogue, Region};
use crate::cpu::kernel::Context;
use crate::plan::Grid;
use crate::program::Step;

pub struct Finisher {
    chain: Chain,
    rest: Option<Epilogue>,
    /// Rows and columns.
    size: [usize; 2],
}

impl Finisher {
    pub fn new(step: &Step, simd: Simd) -> Self {
        let grid = Grid::new(step);
        let size = [grid.rows, grid.columns];
        if let Some(chain) = Chain::whole(step, &grid, &step.expr, simd) {
            return Self { chain, rest: None, size };
        }
        let (chain, rest) = Chain::start(step, &grid, simd);
        Self { chain, rest: Some(Epilogue::with_formula(step, grid, rest, simd)), size }
    }

    pub fn prefetch(&self, context: &Context, region: Region) {
        self.chain.prefetch(context, region);
    }

    /// `sums` comes from `with_results`, and has a whole block's width for each row. Any offsets are added to them.
    /// No two calls that overlap in time may cover the same element.
    pub fn finish(
        &self,
        context: &Context,
        region: Region,
        sums: &mut [i32],
        offsets: Option<&[i32; BLOCK_COLUMNS]>,
    ) {
        assert!(region.row + region.rows <= self.size[0] && region.column + region.columns <= self.size[1]);
        assert!(region.columns <= BLOCK_COLUMNS && region.rows * BLOCK_COLUMNS <= sums.len());
        let offsets = offsets.map(|offsets| &offsets[..]);
        let results = Results { start: sums.as_mut_ptr().cast(), pitch: BLOCK_COLUMNS, offsets };
        // SAFETY: the sizes were checked above.
        unsafe { self.chain.run(context, region, results) };
        if let Some(rest) = &self.rest {
            for row in (1..region.rows).filter(|_| region.columns < BLOCK_COLUMNS) {
                sums.copy_within(
                    row * BLOCK_COLUMNS..row * BLOCK_COLUMNS + region.columns,
                    row * region.columns,
                );
            }
            rest.finish(context, region, sums);
        }
    }
}
