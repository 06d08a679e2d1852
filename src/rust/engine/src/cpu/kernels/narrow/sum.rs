//! Sums of bytes, as the global pools of a quantised network take them.

use super::source_elements;
use crate::Result;
use crate::cpu::epilogue::{BLOCK, Epilogue, Rect};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::inner_axes;
use crate::program::{Prim, Reduction, Step, View};
use crate::tensor::{DType, Elements, Layout};

/// Results that a task works out together.
const TOGETHER: usize = 128;

pub struct ByteSum {
    input: View,
    /// The elements of one sum are runs of `run_len`, `step` apart, which start at these offsets.
    runs: Layout,
    run_len: usize,
    step: isize,
    epilogue: Epilogue,
}

pub fn suits(step: &Step) -> bool {
    step.prim == Prim::Reduce(Reduction::Sum) && matches!(step.inputs[0].dtype, DType::U8 | DType::I8)
}

impl ByteSum {
    pub fn new(step: &Step, simd: Simd) -> Self {
        let reduced = inner_axes(&step.inputs[0], step.output.layout.rank());
        let last = reduced.rank() - 1;
        Self {
            input: step.inputs[0].clone(),
            runs: reduced.axes(0..last),
            run_len: reduced.shape[last],
            step: reduced.strides[last],
            epilogue: Epilogue::new(step, simd),
        }
    }
}

impl Kernel for ByteSum {
    fn run(&self, context: &Context) -> Result<()> {
        let source = source_elements(context, 0, &self.input);
        let work = (self.runs.len() * self.run_len).div_ceil(8);
        let largest = (64 * BLOCK / work).clamp(TOGETHER, BLOCK);
        self.epilogue.for_rects(context, TOGETHER, largest, work, |rect, sums: &mut [i32]| {
            // SAFETY: the routine checks all its accesses.
            unsafe { self.epilogue.simd.run(Add { kernel: self, source, rect, sums }) };
            self.epilogue.finish(context, rect, sums);
        });
        Ok(())
    }
}

struct Add<'a> {
    kernel: &'a ByteSum,
    source: Elements<'a>,
    rect: Rect,
    sums: &'a mut [i32],
}

impl Routine for Add<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        match self.source {
            Elements::Unsigned(source) => self.add(source, i32::from),
            Elements::Signed(source) => self.add(source, i32::from),
            Elements::Words(source) => self.add(source, i32::from_le_bytes),
            _ => unreachable!("the input holds bytes"),
        }
    }
}

impl Add<'_> {
    #[inline(always)]
    fn add<T: Copy>(self, source: &[T], widen: impl Fn(T) -> i32) {
        let Self { kernel: ByteSum { runs, run_len, step, epilogue, .. }, rect, .. } = self;
        let column_stride = epilogue.grid.column_strides[0];
        for (row, sums) in (rect.row..).zip(self.sums[..rect.len()].chunks_mut(rect.columns)) {
            sums.fill(0);
            for run in runs.offsets() {
                let start = epilogue.grid.offset(0, row, rect.column) + run as isize;
                if *step == 1 {
                    for (column, sum) in (0..).zip(sums.iter_mut()) {
                        let run = &source[(start + column * column_stride) as usize..][..*run_len];
                        *sum = run.iter().fold(*sum, |sum, &value| sum.wrapping_add(widen(value)));
                    }
                    continue;
                }
                for start in (0..*run_len as isize).map(|index| start + index * step) {
                    if column_stride == 1 {
                        for (sum, &value) in sums.iter_mut().zip(&source[start as usize..]) {
                            *sum = sum.wrapping_add(widen(value));
                        }
                    } else {
                        for (column, sum) in (0..).zip(sums.iter_mut()) {
                            *sum = sum.wrapping_add(widen(source[(start + column * column_stride) as usize]));
                        }
                    }
                }
            }
        }
    }
}
