//! Writing at the end of a decoder's cache.

use crate::Result;
use crate::cpu::epilogue::{BLOCK, Epilogue, Rect};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::Simd;
use crate::program::Step;

pub struct Append {
    epilogue: Epilogue,
    /// In bytes.
    stride: usize,
    most: usize,
}

impl Append {
    pub fn new(step: &Step, stride: usize, most: usize, simd: Simd) -> Self {
        Self { epilogue: Epilogue::new(step, simd), stride: stride * step.output.compute_type().size(), most }
    }

    fn start(&self, context: &Context, row: usize) -> usize {
        // SAFETY: the input has an int32 for each row.
        let start = unsafe { *context.pointer::<i32>(0).offset(self.epilogue.grid.offset(0, row, 0)) };
        (start.max(0) as usize).min(self.most)
    }
}

impl Kernel for Append {
    fn run(&self, context: &Context) -> Result<()> {
        self.epilogue.for_rects(context, BLOCK, BLOCK, 1, |rect, _: &mut [u32]| {
            let end = rect.row + rect.rows;
            let mut row = rect.row;
            while row < end {
                let start = self.start(context, row);
                let rows = (row..end).take_while(|&next| self.start(context, next) == start).count();
                let finish =
                    |moved: &Context| self.epilogue.finish::<u32>(moved, Rect { row, rows, ..rect }, &[]);
                // SAFETY: the cache has room for the output at any start up to the most.
                unsafe { context.with_output_moved(start * self.stride, finish) };
                row += rows;
            }
        });
        Ok(())
    }
}
