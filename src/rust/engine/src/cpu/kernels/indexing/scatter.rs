//! Writing by index. Updates are applied in order, by one thread.

use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::plan::Grid;
use crate::program::{Binary, Step, reference};
use crate::tensor::ComputeType;
use crate::{Result, interrupt};

/// Updates between two chances to be interrupted.
const STRETCH: usize = 1 << 16;

pub struct Scatter {
    grid: Grid,
    combine: Option<Binary>,
    /// The compute type and the source's length of the updates, of each index, and of the output.
    sources: Vec<(ComputeType, usize)>,
    /// The size and the stride of each indexed axis.
    axes: Vec<(usize, isize)>,
}

impl Scatter {
    pub fn new(step: &Step, combine: Option<Binary>) -> Self {
        let output = &step.output.layout;
        let indexed = step.inputs[0].layout.rank()..output.rank();
        Self {
            grid: Grid::new(step),
            combine,
            sources: step.views().map(|view| (view.compute_type(), source_len(view))).collect(),
            axes: indexed.map(|axis| (output.shape[axis], output.strides[axis])).collect(),
        }
    }

    /// `apply` gives an element's new value from its old one and an update.
    fn scatter<T: bytemuck::Pod>(&self, context: &Context, apply: impl Fn(T, T) -> T) -> Result<()> {
        let Grid { rows, columns, column_strides: strides, .. } = &self.grid;
        let last = self.sources.len() - 1;
        let updates: &[T] = context.source(0, self.sources[0].1);
        // SAFETY: the last pointer is to the step's target, which it alone uses.
        let output =
            unsafe { std::slice::from_raw_parts_mut(context.pointer::<T>(last), self.sources[last].1) };
        // Where no index moves along a row, it is looked up once.
        let run = if strides[1..last].iter().all(|&stride| stride == 0) { *columns } else { 1 };
        let mut starts = vec![0; strides.len()];
        let mut unchecked = 0;
        for row in 0..*rows {
            starts.iter_mut().enumerate().for_each(|(view, start)| *start = self.grid.offset(view, row, 0));
            for first in (0..*columns as isize).step_by(run) {
                let target =
                    starts[last] + self.indexed(context, |view| starts[view] + first * strides[view])?;
                for column in first..first + run as isize {
                    let element = &mut output[(target + column * strides[last]) as usize];
                    *element = apply(*element, updates[(starts[0] + column * strides[0]) as usize]);
                }
                unchecked += run;
                if unchecked >= STRETCH {
                    interrupt::check()?;
                    unchecked = 0;
                }
            }
        }
        Ok(())
    }

    /// The offset in the output that the indices choose. `offset` gives the place in each view.
    #[inline]
    fn indexed(&self, context: &Context, offset: impl Fn(usize) -> isize) -> Result<isize> {
        let mut at = 0;
        for (view, &(size, stride)) in (1..).zip(&self.axes) {
            let (compute_type, len) = self.sources[view];
            let index = compute_type
                .read(context.source(view, len * compute_type.size()), offset(view) as usize)
                .to_i64();
            if !(-(size as i64)..size as i64).contains(&index) {
                return Err(reference::index_error(index, size));
            }
            at += if index < 0 { index + size as i64 } else { index } as isize * stride;
        }
        Ok(at)
    }
}

/// Whether it has a loop for the step.
pub fn suits(step: &Step, combine: Option<Binary>) -> bool {
    combine.is_none() || (combine == Some(Binary::Add) && step.output.compute_type() == ComputeType::F32)
}

impl Kernel for Scatter {
    fn run(&self, context: &Context) -> Result<()> {
        match (self.combine, self.sources[0].0.size()) {
            (Some(_), _) => self.scatter(context, |sum: f32, update| sum + update),
            (None, 4) => self.scatter(context, |_: u32, update| update),
            (None, _) => self.scatter(context, |_: u64, update| update),
        }
    }
}
