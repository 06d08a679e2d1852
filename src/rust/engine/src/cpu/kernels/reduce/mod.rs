//! Sums and extremes of floats, and where the extremes are.

mod column_sums;
pub mod rows;

use crate::Result;
use crate::cpu::epilogue::{BLOCK, Epilogue, Rect};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::simd::{Routine, Simd, Vector, math};
use crate::plan::inner_axes;
use crate::program::{Binary, Reduction, Step};
use crate::tensor::{DType, listed};
use column_sums::ColumnSums;

struct Reduce {
    op: Reduction,
    epilogue: Epilogue,
    source_len: usize,
    /// The reduced elements are runs of `run_len`, `step` apart, which start at these offsets.
    runs: Vec<isize>,
    run_len: usize,
    step: isize,
}

/// One thread takes a whole reduction. Lowering cuts the long ones, but for those that give a position.
pub fn suits(step: &Step, op: Reduction) -> bool {
    op != Reduction::Product && step.inputs[0].layout.len() / step.output.layout.len() <= 1 << 24
}

pub fn kernel(step: &Step, op: Reduction, simd: Simd) -> Box<dyn Kernel> {
    if op == Reduction::Sum
        && let Some(sums) = ColumnSums::of(step, simd)
    {
        return Box::new(sums);
    }
    Box::new(Reduce::new(step, op, simd))
}

impl Reduce {
    fn new(step: &Step, op: Reduction, simd: Simd) -> Self {
        let reduced = inner_axes(&step.inputs[0], step.output.layout.rank());
        let last = reduced.rank() - 1;
        let starts = reduced.axes(0..last);
        Self {
            op,
            epilogue: Epilogue::new(step, simd),
            source_len: source_len(&step.inputs[0]),
            runs: listed(starts.len(), starts.offsets().map(|offset| offset as isize)),
            run_len: reduced.shape[last],
            step: reduced.strides[last],
        }
    }
}

impl Kernel for Reduce {
    fn run(&self, context: &Context) -> Result<()> {
        let source = context.source(0, self.source_len);
        let work = self.runs.len() * self.run_len;
        let largest = (64 * BLOCK / work).next_multiple_of(64).clamp(64, BLOCK);
        self.epilogue.for_rects(context, largest, largest, work.div_ceil(4), |rect, results| {
            // SAFETY: the routine checks all its accesses.
            unsafe { self.epilogue.simd.run(Pass { reduce: self, source, rect, results }) };
            self.epilogue.finish(context, rect, results);
        });
        Ok(())
    }
}

/// Combines values with many partial results, which make vectors and keep a long sum accurate.
#[inline(always)]
pub fn fold(
    values: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut partial = [[identity; 16]; 2];
    let (pairs, odd) = chunks.as_chunks::<2>();
    for pair in pairs {
        for half in 0..2 {
            for lane in 0..16 {
                partial[half][lane] = combine(partial[half][lane], term(pair[half][lane]));
            }
        }
    }
    let [mut partial, other] = partial;
    for lane in 0..16 {
        partial[lane] = combine(partial[lane], other[lane]);
    }
    for chunk in odd {
        for lane in 0..16 {
            partial[lane] = combine(partial[lane], term(chunk[lane]));
        }
    }
    // Without this the compiler works back from the narrow steps below, and keeps the loops above narrow too.
    let partial = std::hint::black_box(partial);
    let four =
        |i: usize| combine(combine(partial[i], partial[i + 8]), combine(partial[i + 4], partial[i + 12]));
    let [a, b, c, d] = std::hint::black_box([four(0), four(1), four(2), four(3)]);
    let mut total = combine(combine(a, c), combine(b, d));
    for &value in rest {
        total = combine(total, term(value));
    }
    total
}

struct Pass<'a> {
    reduce: &'a Reduce,
    source: &'a [f32],
    rect: Rect,
    results: &'a mut [f32],
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        match self.reduce.op.combiner() {
            Binary::Max => self.combine(math::max),
            Binary::Min => self.combine(math::min),
            _ => self.combine(|a, b| a + b),
        }
        if self.reduce.op.gives_position() {
            self.locate();
        }
    }
}

impl Pass<'_> {
    /// Replaces each extreme with the bits of its first position.
    #[inline(always)]
    fn locate(self) {
        let Self { reduce, source, rect, results } = self;
        let Reduce { ref runs, run_len, step, epilogue: Epilogue { ref grid, .. }, .. } = *reduce;
        let is_it = |value: f32, extreme: f32| (value == extreme) | value.is_nan();
        for (row, extremes) in (rect.row..).zip(results[..rect.len()].chunks_mut(rect.columns)) {
            let start = grid.offset(0, row, rect.column);
            let mut positions = [0u32; BLOCK];
            let offsets =
                runs.iter().flat_map(|run| (0..run_len as isize).map(move |i| start + run + i * step));
            if grid.column_strides[0] == 1 && extremes.len() >= 8 {
                for (position, offset) in (0..(runs.len() * run_len) as u32).rev().zip(offsets.rev()) {
                    for ((found, &extreme), &value) in
                        positions.iter_mut().zip(&*extremes).zip(&source[offset as usize..])
                    {
                        *found = if is_it(value, extreme) { position } else { *found };
                    }
                }
            } else {
                for (column, (found, &extreme)) in (0..).zip(positions.iter_mut().zip(&*extremes)) {
                    let holds =
                        |offset| is_it(source[(offset + column * grid.column_strides[0]) as usize], extreme);
                    *found = offsets.clone().position(holds).unwrap_or(0) as u32;
                }
            }
            extremes.iter_mut().zip(&positions).for_each(|(to, &found)| *to = f32::from_bits(found));
        }
    }

    #[inline(always)]
    fn combine(&mut self, combine: impl Fn(f32, f32) -> f32 + Copy) {
        let Self { reduce, source, rect, ref mut results } = *self;
        let Reduce { ref runs, run_len, step, .. } = *reduce;
        let grid = &reduce.epilogue.grid;
        let identity = reduce.op.identity(DType::F32).to_f64() as f32;
        let column_stride = grid.column_strides[0];
        for (row, totals) in (rect.row..).zip(results[..rect.len()].chunks_mut(rect.columns)) {
            totals.fill(identity);
            for run in runs {
                let start = grid.offset(0, row, rect.column) + run;
                if column_stride == 1 && totals.len() >= 8 {
                    for index in 0..run_len as isize {
                        for (total, &value) in
                            totals.iter_mut().zip(&source[(start + index * step) as usize..])
                        {
                            *total = combine(*total, value);
                        }
                    }
                    continue;
                }
                for (column, total) in (0..).zip(totals.iter_mut()) {
                    let start = start + column * column_stride;
                    if step == 1 {
                        *total = combine(
                            *total,
                            fold(&source[start as usize..][..run_len], identity, |x| x, combine),
                        );
                    } else {
                        (0..run_len as isize)
                            .for_each(|i| *total = combine(*total, source[(start + i * step) as usize]));
                    }
                }
            }
        }
    }
}
