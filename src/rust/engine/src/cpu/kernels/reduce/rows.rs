//! Softmax and normalisation, a few whole rows at a time.

use super::fold;
use crate::Result;
use crate::cpu::epilogue::head::{DirectEnding, Finish, TilePlace};
use crate::cpu::epilogue::{BLOCK, Epilogue};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::softmax::{exponentiate, greatest};
use crate::cpu::simd::strided::{Rows, Strided, copy};
use crate::cpu::simd::{Routine, Simd, Vector, math};
use crate::program::{RowOp, Step, Storage};

/// The cost of an element, against that of a copy.
const WORK: usize = 4;

pub fn kernel(step: &Step, op: RowOp, simd: Simd) -> Box<dyn Kernel> {
    let epilogue = Epilogue::new(step, simd);
    if let RowOp::Normalize { epsilon, center } = op
        && epilogue.grid.column_strides[0] == 1
        && step.views().all(|view| view.storage() == Storage::Full)
        && let Some(ending) = DirectEnding::of(step, simd)
    {
        return Box::new(DirectNorm { epsilon, center, epilogue, ending });
    }
    Box::new(AnyRows { op, epilogue })
}

/// A norm of adjacent elements whose formula is only a head, so that it needs no results.
struct DirectNorm {
    epsilon: f32,
    center: bool,
    epilogue: Epilogue,
    ending: DirectEnding,
}

impl Kernel for DirectNorm {
    fn run(&self, context: &Context) -> Result<()> {
        let Self { epsilon, center, ref epilogue, ref ending } = *self;
        epilogue.for_rects(context, usize::MAX, BLOCK, WORK, |rect, _: &mut [f32]| {
            let (finish, output) = ending.at(context, 0);
            for row in rect.row..rect.row + rect.rows {
                let start = context.pointer::<f32>(0).wrapping_offset(epilogue.grid.offset(0, row, 0));
                // SAFETY: the input and the output have this whole row.
                unsafe {
                    let input = std::slice::from_raw_parts(start, rect.columns);
                    epilogue.simd.run(Normalize { input, epsilon, center, row, finish: &finish, output });
                }
            }
        });
        Ok(())
    }
}

struct AnyRows {
    op: RowOp,
    epilogue: Epilogue,
}

impl Kernel for AnyRows {
    fn run(&self, context: &Context) -> Result<()> {
        let grid = &self.epilogue.grid;
        self.epilogue.for_rects(context, usize::MAX, BLOCK, WORK, |rect, results: &mut [f32]| {
            for (index, row) in (rect.row..).zip(results[..rect.len()].chunks_mut(rect.columns)) {
                let start = context.pointer::<f32>(0).wrapping_offset(grid.offset(0, index, 0));
                let input = Strided { start, row_stride: 0, column_stride: grid.column_strides[0] };
                // SAFETY: both sides hold one whole row, and the routine checks all its accesses.
                unsafe {
                    copy(input, Strided::dense(row.as_mut_ptr(), row.len()), 1, row.len());
                    self.epilogue.simd.run(Row(self.op, row));
                }
            }
            self.epilogue.finish(context, rect, results);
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
            mean_and_scale(row, epsilon, center)
        } else if op == RowOp::LogSoftmax {
            // The sum less the 1 of one greatest element, which would round away all that a sure class has lost.
            // SAFETY: the routine runs with `V`'s instructions.
            let max = unsafe { greatest::<V>(row) };
            row.iter_mut().for_each(|x| *x -= max);
            let ties = fold(row, 0.0, |x| if x == 0.0 { 1.0 } else { 0.0 }, add);
            let others = fold(row, 0.0, |x| if x == 0.0 { 0.0 } else { math::exp_flushed::<V>(x) }, add);
            ((ties - 1.0 + others).ln_1p(), 1.0)
        } else {
            // SAFETY: the routine runs with `V`'s instructions.
            (0.0, unsafe { exponentiate::<V>(row, greatest::<V>(row), 1.0) }.recip())
        };
        for x in row {
            *x = (*x - shift) * scale;
        }
    }
}

/// What a norm subtracts, and then multiplies by.
#[inline(always)]
fn mean_and_scale(row: &[f32], epsilon: f32, center: bool) -> (f32, f32) {
    let add = |a, b| a + b;
    let mean = if center { fold(row, 0.0, |x| x, add) / row.len() as f32 } else { 0.0 };
    let variance = fold(row, 0.0, |x| (x - mean) * (x - mean), add) / row.len() as f32;
    (mean, (variance + epsilon).sqrt().recip())
}

struct Normalize<'a> {
    input: &'a [f32],
    epsilon: f32,
    center: bool,
    row: usize,
    finish: &'a Finish<'a>,
    output: Rows,
}

impl Routine for Normalize<'_> {
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn run<V: Vector>(self) {
        let (mean, scale) = mean_and_scale(self.input, self.epsilon, self.center);
        let whole = self.input.len() / (2 * V::LANES) * (2 * V::LANES);
        for column in (0..whole).step_by(2 * V::LANES) {
            self.store::<V, 2>(column, V::LANES, mean, scale);
        }
        for column in (whole..self.input.len()).step_by(V::LANES) {
            self.store::<V, 1>(column, V::LANES.min(self.input.len() - column), mean, scale);
        }
    }
}

impl Normalize<'_> {
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn store<V: Vector, const VECTORS: usize>(
        &self,
        column: usize,
        last_len: usize,
        mean: f32,
        scale: f32,
    ) {
        let place = TilePlace { row: self.row, rows: 1, spacing: 1, column, last_len };
        let mut values: [[V; VECTORS]; 1] = place.load(Rows::new(self.input.as_ptr(), 0));
        for value in &mut values[0] {
            *value = value.sub(V::splat(mean)).mul(V::splat(scale));
        }
        self.finish.store(values, place, self.output);
    }
}
