//! Softmax and normalisation, a few whole rows at a time.

use super::epilogue::{BLOCK, Epilogue, Region};
use super::exponential::{exponentiate, greatest};
use super::head::{Block, Ending, Finish};
use super::kernel::{Context, Kernel};
use super::reduce::fold;
use super::strided::{Strided, copy};
use super::tile;
use super::vector::{Routine, Vector};
use super::{Simd, math};
use crate::Result;
use crate::program::{RowOp, Step, Storage};

pub struct Rows {
    op: RowOp,
    epilogue: Epilogue,
    /// For a norm of adjacent elements whose formula is only a head, so that it needs no results.
    direct: Option<Ending>,
}

impl Rows {
    pub fn new(step: &Step, op: RowOp, simd: Simd) -> Self {
        let epilogue = Epilogue::new(step, simd);
        let may_be_direct = matches!(op, RowOp::Normalize { .. })
            && epilogue.grid.column_strides[0] == 1
            && step.views().all(|view| view.storage() == Storage::Full);
        let direct = may_be_direct.then(|| Ending::new(step, simd)).filter(|ending| ending.is_direct);
        Self { op, epilogue, direct }
    }

    fn normalize_directly(&self, context: &Context, ending: &Ending, region: Region) {
        let finish = ending.at(context, 0, 0);
        let (Some(output), RowOp::Normalize { epsilon, center }) = (finish.destination, self.op) else {
            return;
        };
        for row in region.row..region.row + region.rows {
            let start = context.pointer::<f32>(0).wrapping_offset(self.epilogue.grid.offset(0, row, 0));
            // SAFETY: the input and the output have this whole row.
            unsafe {
                let input = std::slice::from_raw_parts(start, region.columns);
                self.epilogue.simd.run(Normalize { input, epsilon, center, row, finish: &finish, output });
            }
        }
    }
}

impl Kernel for Rows {
    fn run(&self, context: &Context) -> Result<()> {
        let grid = &self.epilogue.grid;
        self.epilogue.for_regions(context, usize::MAX, BLOCK, 4, |region, results: &mut [f32]| {
            if let Some(ending) = &self.direct {
                return self.normalize_directly(context, ending, region);
            }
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
    output: tile::Rows,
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
        let block = Block { row: self.row, rows: 1, spacing: 1, column, last_len };
        let mut values: [[V; VECTORS]; 1] = block.load(tile::Rows::new(self.input.as_ptr(), 0));
        for value in &mut values[0] {
            *value = value.sub(V::splat(mean)).mul(V::splat(scale));
        }
        self.finish.store(values, block, self.output);
    }
}
