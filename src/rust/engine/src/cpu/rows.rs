//! Softmax and normalisation, a few whole rows at a time.

use super::epilogue::{BLOCK, Epilogue};
use super::exponential::exponentiate;
use super::kernel::{Context, Kernel};
use super::reduce::fold;
use super::strided::{Strided, copy};
use super::vector::{Routine, Vector};
use super::{Simd, math};
use crate::Result;
use crate::program::{RowOp, Step};

pub struct Rows {
    op: RowOp,
    epilogue: Epilogue,
}

impl Rows {
    pub fn new(step: &Step, op: RowOp, simd: Simd) -> Self {
        Self { op, epilogue: Epilogue::new(step, simd) }
    }
}

impl Kernel for Rows {
    fn run(&self, context: &Context) -> Result<()> {
        let grid = &self.epilogue.grid;
        self.epilogue.for_regions(context, usize::MAX, BLOCK, 4, |region, results: &mut [f32]| {
            for (index, row) in (region.row..).zip(results[..region.len()].chunks_mut(region.columns)) {
                let start = context.pointer::<f32>(0).wrapping_offset(grid.offset(0, index, 0));
                let input = Strided { start, row_stride: 0, column_stride: grid.column_strides[0] };
                // SAFETY: both sides hold one whole row, and the routine checks all its accesses.
                unsafe {
                    copy(input, Strided::dense(row.as_mut_ptr(), row.len()), 1, row.len());
                    self.epilogue.simd.run(Row(self.op, row));
                }
            }
            self.epilogue.finish(context, region, results);
        });
        Ok(())
    }
}

/// Replaces a row with its results.
struct Row<'a>(RowOp, &'a mut [f32]);

impl Routine for Row<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self(op, row) = self;
        let add = |a, b| a + b;
        // Each result is `(x - shift) * scale`.
        let (shift, scale) = if let RowOp::Normalize { epsilon, center } = op {
            let mean = if center { fold(row, 0.0, |x| x, add) / row.len() as f32 } else { 0.0 };
            let variance = fold(row, 0.0, |x| (x - mean) * (x - mean), add) / row.len() as f32;
            (mean, (variance + epsilon).sqrt().recip())
        } else if op == RowOp::LogSoftmax {
            // The sum less the 1 of one greatest element, which would round away all that a sure class has lost.
            let max = greatest(row);
            row.iter_mut().for_each(|x| *x -= max);
            let ties = fold(row, 0.0, |x| if x == 0.0 { 1.0 } else { 0.0 }, add);
            let others = fold(row, 0.0, |x| if x == 0.0 { 0.0 } else { math::exp_flushed::<V>(x) }, add);
            ((ties - 1.0 + others).ln_1p(), 1.0)
        } else {
            let max = greatest(row);
            // SAFETY: the routine runs with `V`'s instructions.
            (0.0, unsafe { exponentiate::<V>(row, max, 1.0) }.recip())
        };
        for x in row {
            *x = (*x - shift) * scale;
        }
    }
}

/// A NaN is skipped here, and spoils the sum of exponentials.
#[inline(always)]
pub fn greatest(row: &[f32]) -> f32 {
    fold(row, f32::NEG_INFINITY, |x| x, |a, b| if b > a { b } else { a })
}
