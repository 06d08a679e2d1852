//! Sums and extremes of floats.

use super::epilogue::{BLOCK, Epilogue, Region};
use super::kernel::{Context, Kernel, source_len};
use super::vector::{Routine, Vector};
use super::{Simd, math};
use crate::Result;
use crate::plan::inner_axes;
use crate::program::{Reduction, Step};
use crate::tensor::DType;

pub struct Reduce {
    op: Reduction,
    epilogue: Epilogue,
    source_len: usize,
    /// The reduced elements are runs of `run_len`, `step` apart, which start at these offsets.
    runs: Vec<isize>,
    run_len: usize,
    step: isize,
}

impl Reduce {
    pub fn new(step: &Step, op: Reduction, simd: Simd) -> Self {
        let reduced = inner_axes(&step.inputs[0], step.output.layout.rank());
        let last = reduced.rank() - 1;
        Self {
            op,
            epilogue: Epilogue::new(step, simd),
            source_len: source_len(&step.inputs[0]),
            runs: reduced.axes(0..last).offsets().map(|offset| offset as isize).collect(),
            run_len: reduced.shape[last],
            step: reduced.strides[last],
        }
    }
}

impl Kernel for Reduce {
    fn run(&self, context: &Context) -> Result<()> {
        let (source, work) = (context.source(0, self.source_len), self.runs.len() * self.run_len);
        let largest = (64 * BLOCK / work).next_multiple_of(64).clamp(64, BLOCK);
        self.epilogue.for_regions(context, largest, largest, work.div_ceil(4), |region, results| {
            // SAFETY: the routine checks all its accesses.
            unsafe { self.epilogue.simd.run(Pass { reduce: self, source, region, results }) };
            self.epilogue.finish(context, region, results);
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
    let (mut partial, (pairs, odd)) = ([[identity; 16]; 2], chunks.as_chunks::<2>());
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
    region: Region,
    results: &'a mut [f32],
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        match self.reduce.op {
            Reduction::Max => self.combine(math::max),
            Reduction::Min => self.combine(math::min),
            _ => self.combine(|a, b| a + b),
        }
    }
}

impl Pass<'_> {
    #[inline(always)]
    fn combine(self, combine: impl Fn(f32, f32) -> f32 + Copy) {
        let Self { reduce, source, region, results } = self;
        let Reduce { ref runs, run_len, step, .. } = *reduce;
        let (grid, identity) = (&reduce.epilogue.grid, reduce.op.identity(DType::F32).to_f64() as f32);
        let column_stride = grid.column_strides[0];
        for (row, totals) in (region.row..).zip(results[..region.len()].chunks_mut(region.columns)) {
            totals.fill(identity);
            for run in runs {
                let start = grid.offset(0, row, region.column) + run;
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
