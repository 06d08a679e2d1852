//! Any groups, strides and dilation, read where the operands lie.
//!
//! The inner loop goes along a row of the convolution's output: the sums, or for a filter's gradient the taps.

use std::ops::Range;

use crate::Result;
use crate::cpu::epilogue::{Epilogue, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::Correlation;
use crate::program::Step;

/// The most products in the inner loop.
const STRETCH: usize = 256;
/// Filters in a task.
const FILTERS: usize = 4;

pub struct General {
    job: Correlation,
    epilogue: Epilogue,
}

impl General {
    pub fn new(step: &Step, job: Correlation, simd: Simd) -> Self {
        Self { job, epilogue: Epilogue::new(step, simd) }
    }

    /// Sums `[image, y, columns, filter]`.
    fn sums(
        &self,
        context: &Context,
        [image, y, filter]: [usize; 3],
        columns: Range<usize>,
    ) -> [f32; STRETCH] {
        let job = &self.job;
        let mut sums = [0.0; STRETCH];
        let group = filter / job.group_filters();
        let add = |depths, fixed, along, sums: &mut [f32; STRETCH]| {
            let products = Products { job, context, image, y, filter, group, depths, fixed, along, sums };
            // SAFETY: all the indices are inside the output and the weights, and the routine skips the padding.
            unsafe { self.epilogue.simd.run(products) }
        };
        if !job.is_of_filter() {
            add(0..job.depth, 0..job.taps[1], columns, &mut sums);
            return sums;
        }
        for (sum, x) in sums.iter_mut().zip(columns) {
            let mut total = 0.0;
            for depth in 0..job.depth {
                for start in (0..job.taps[1]).step_by(STRETCH) {
                    let taps = start..job.taps[1].min(start + STRETCH);
                    let mut products = [0.0; STRETCH];
                    add(depth..depth + 1, x..x + 1, taps.clone(), &mut products);
                    total += products[..taps.len()].iter().copied().map(f64::from).sum::<f64>();
                }
            }
            *sum = total as f32;
        }
        sums
    }
}

impl Kernel for General {
    fn run(&self, context: &Context) -> Result<()> {
        let Correlation { batch, filters, outputs: [rows, width], .. } = self.job;
        let blocks = filters.div_ceil(FILTERS);
        let stretches = width.div_ceil(STRETCH);
        context.pool.run(batch * rows * stretches * blocks, &|task| {
            let line = task / blocks / stretches;
            let x = task / blocks % stretches * STRETCH;
            let column = task % blocks * FILTERS;
            let pixels = STRETCH.min(width - x);
            let columns = FILTERS.min(filters - column);
            with_results(pixels * columns, |results: &mut [f32]| {
                for filter in 0..columns {
                    let sums = self.sums(context, [line / rows, line % rows, column + filter], x..x + pixels);
                    (0..pixels).for_each(|pixel| results[pixel * columns + filter] = sums[pixel]);
                }
                let rect = Rect { row: line * width + x, rows: pixels, column, columns };
                self.epilogue.finish(context, rect, results);
            });
        });
        Ok(())
    }
}

/// Adds to each of `sums` its products over all lines of taps, over `depths`, and over `fixed`.
struct Products<'a> {
    job: &'a Correlation,
    context: &'a Context<'a>,
    image: usize,
    y: usize,
    filter: usize,
    /// The filter's.
    group: usize,
    depths: Range<usize>,
    /// Columns of the taps, or for a filter's gradient of the output.
    fixed: Range<usize>,
    /// Columns of the other of the two, one for each sum.
    along: Range<usize>,
    sums: &'a mut [f32; STRETCH],
}

impl Routine for Products<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        let job = self.job;
        let steps = self.steps();
        for fixed in self.fixed.clone() {
            let Some(inside) = self.inside(fixed) else { continue };
            for line in 0..job.taps[0] {
                let Some(row) = job.window.source(0, self.y, line, job.image[0]) else { continue };
                for depth in self.depths.clone() {
                    let stretch = self.stretch(inside, line, row, depth);
                    // SAFETY: the stretch is inside the image and the sums. Known steps let its loop use vectors.
                    unsafe {
                        match steps {
                            [1, 1, 0, 1, 1] => stretch.add([1, 1, 0, 1, 1]),
                            [1, 1, 1, 1, 1] => stretch.add([1, 1, 1, 1, 1]),
                            _ => stretch.add(steps),
                        }
                    }
                }
            }
        }
    }
}

/// For one of the fixed columns, the sums whose column is inside the image. They are evenly spaced, and so is their
/// data.
#[derive(Clone, Copy)]
struct Inside {
    fixed: usize,
    /// Of the columns along the sums.
    first: usize,
    /// The first one's, in the image.
    column: usize,
    len: usize,
}

impl Products<'_> {
    /// The image's columns between the data of one sum and of the next.
    #[inline(always)]
    fn pace(&self) -> usize {
        let axis = self.job.window.axes[1];
        self.job.window.label_at(axis.stride, axis.dilation)
    }

    /// Those of each pointer of a [`Stretch`].
    #[inline(always)]
    fn steps(&self) -> [isize; 5] {
        let job = self.job;
        let spread = job.window.spread[1] as isize;
        let pace = self.pace() as isize;
        let weight_step = job.window.label_at(0, job.weights.layout.strides[1]);
        let [inner_step, outer_step] = match &job.labels {
            Some([inner, outer]) => [pace * inner.layout.strides[2], spread * outer.layout.strides[2]],
            None => [1, 1],
        };
        [spread, pace * job.data.layout.strides[2], weight_step, inner_step, outer_step]
    }

    #[inline(always)]
    fn inside(&self, fixed: usize) -> Option<Inside> {
        let window = &self.job.window;
        let spread = window.spread[1];
        let position =
            |along| window.axes[1].position(window.label_at(along, fixed), window.label_at(fixed, along));
        let behind = usize::try_from(-position(self.along.start)).unwrap_or(0);
        let mut first = self.along.start + behind.div_ceil(self.pace());
        first += (spread - position(first) as usize % spread) % spread;
        let column = position(first) as usize / spread;
        let sums = self.along.end.saturating_sub(first).div_ceil(spread);
        let pixels = self.job.image[1].saturating_sub(column).div_ceil(self.pace());
        let len = sums.min(pixels);
        (len > 0).then_some(Inside { fixed, first, column, len })
    }

    /// For one line of the taps, which meets this row of the image.
    #[inline(always)]
    fn stretch(&mut self, inside: Inside, line: usize, row: usize, depth: usize) -> Stretch {
        let Self { job, context, image, y, filter, group, .. } = *self;
        let Inside { fixed, first, column, len } = inside;
        let data = job.data.layout.offset_at([image, row, column, group, depth]);
        let weights = job.weights.layout.offset_at([line, job.window.label_at(fixed, first), filter, depth]);
        let mut labels = None;
        if let Some([inner, outer]) = &job.labels {
            let inner = inner.layout.offset_at([image, row, column, depth]);
            let outer = outer.layout.offset_at([image, job.window.label_at(y, line), first, depth]);
            labels = Some([
                context.pointer::<i32>(2).wrapping_offset(inner),
                context.pointer::<i32>(3).wrapping_offset(outer),
            ]);
        }
        Stretch {
            sums: self.sums[first - self.along.start..].as_mut_ptr(),
            data: context.pointer::<f32>(0).wrapping_offset(data),
            weights: context.pointer::<f32>(1).wrapping_offset(weights),
            labels,
            len,
        }
    }
}

struct Stretch {
    sums: *mut f32,
    data: *const f32,
    weights: *const f32,
    labels: Option<[*mut i32; 2]>,
    len: usize,
}

impl Stretch {
    /// # Safety
    /// Each pointer, in the order of the fields, is valid for `len` of its `steps`.
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn add(&self, steps: [isize; 5]) {
        for at in 0..self.len as isize {
            let product = *self.data.offset(at * steps[1]) * *self.weights.offset(at * steps[2]);
            let counts = match self.labels {
                Some([inner, outer]) => *inner.offset(at * steps[3]) == *outer.offset(at * steps[4]),
                None => true,
            };
            // A mask of bits, since a branch on random labels would often be mispredicted.
            *self.sums.offset(at * steps[0]) +=
                f32::from_bits(product.to_bits() & u32::from(counts).wrapping_neg());
        }
    }
}
