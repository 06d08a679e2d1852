//! Element-wise steps and copies, which are an epilogue alone.

use crate::Result;
use crate::cpu::epilogue::{BLOCK, Epilogue};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::Simd;
use crate::program::Step;

pub struct Map {
    epilogue: Epilogue,
}

impl Map {
    pub fn new(step: &Step, simd: Simd) -> Self {
        Self { epilogue: Epilogue::new(step, simd) }
    }
}

impl Kernel for Map {
    fn run(&self, context: &Context) -> Result<()> {
        let Self { epilogue } = self;
        let grid = &epilogue.grid;
        let is_transposed = grid.column_strides.iter().any(|stride| stride.abs() > 1) && grid.rows > 1;
        let widest = if is_transposed {
            // A squarer rectangle uses the whole of each cache line that it touches.
            32
        } else if grid.rows >= 8 && epilogue.is_wide() {
            epilogue.even_width(BLOCK / 4, context.pool.threads())
        } else {
            BLOCK
        };
        let work = if is_transposed { 2 } else { 1 };
        epilogue.for_rects(context, widest, BLOCK, work, |rect, _: &mut [u32]| {
            epilogue.finish::<u32>(context, rect, &[]);
        });
        Ok(())
    }
}
