//! What a CPU kernel is given, and the choice of one for a step.

use std::sync::Arc;

use super::epilogue::{BLOCK, Epilogue, Region};
use super::narrow::{Method, Multiplier};
use super::packed::Weights;
use super::recurrent::RecurrentKernel;
use super::{
    Pool, Simd, attention, cache, compressed, gather, gemm, lines, reduce, region, rows, scatter, sliding,
    winograd,
};
use crate::Result;
use crate::plan::{Product, WeightCache};
use crate::program::{Prim, Reduction, RowOp, Source, Step, View, reference};
use crate::tensor::{Block, ComputeType, DType};

pub trait Kernel: Sync {
    fn run(&self, context: &Context) -> Result<()>;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Its multiply-adds over those of the direct algorithm.
    fn share_of_work(&self) -> f64 {
        1.0
    }

    /// Of the floats that it multiplies.
    fn precision(&self) -> DType {
        DType::F32
    }

    /// The view whose elements it has in a form of its own, if they are constant, and so needs no pointer to.
    fn held_view(&self) -> Option<usize> {
        None
    }
}

/// What a model's kernels share.
pub struct Resources {
    pub pool: Arc<Pool>,
    pub simd: Simd,
    pub weights: WeightCache<Weights>,
    pub strip_weights: WeightCache<Block>,
    pub narrow_weights: WeightCache<Block>,
    /// Where products may be, and are faster, in bfloat16.
    pub bf16: Option<&'static Multiplier>,
}

/// The memory of one run of one step.
pub struct Context<'a> {
    sources: &'a [*mut [u8]],
    scratch: *mut u8,
    pub pool: &'a Pool,
}

// SAFETY: the tasks of a step read its sources, and write parts of its output that do not overlap.
unsafe impl Sync for Context<'_> {}

impl<'a> Context<'a> {
    /// # Safety
    /// `sources` has the whole source of each of the step's views, which are in bounds, and `scratch` has
    /// the bytes that the kernel asked for. Nothing else uses the output or the scratch while the context lives.
    /// It must be given only to the kernel of that step.
    pub unsafe fn new(sources: &'a [*mut [u8]], scratch: *mut u8, pool: &'a Pool) -> Self {
        Self { sources, scratch, pool }
    }

    /// The start of a view's source.
    #[inline]
    pub fn pointer<T>(&self, view: usize) -> *mut T {
        self.sources[view].cast()
    }

    /// Calls `f` with a context whose output lies further on.
    ///
    /// # Safety
    /// The output is in bounds there too.
    pub unsafe fn with_output_moved(&self, bytes: usize, f: impl FnOnce(&Context)) {
        let mut sources = smallvec::SmallVec::<[_; 12]>::from_slice(self.sources);
        let output = sources.len() - 1;
        let start = sources[output].cast::<u8>().wrapping_add(bytes);
        sources[output] = std::ptr::slice_from_raw_parts_mut(start, sources[output].len() - bytes);
        f(&Context { sources: &sources, ..*self });
    }

    pub fn scratch<T>(&self) -> *mut T {
        self.scratch.cast()
    }

    /// The first `len` elements of the source of a view that the step reads.
    #[inline]
    pub fn source<T: bytemuck::Pod>(&self, view: usize, len: usize) -> &[T] {
        assert!(view + 1 < self.sources.len(), "the last view is the output");
        // SAFETY: see `new`. No step writes what it reads.
        let whole = unsafe { &*self.sources[view] };
        bytemuck::cast_slice(&whole[..len * size_of::<T>()])
    }
}

pub fn source_len(view: &View) -> usize {
    match &view.source {
        Source::Constant(tensor) => tensor.len(),
        Source::Buffer(buffer) => buffer.len,
    }
}

pub fn choose(step: &Step, resources: &mut Resources) -> Result<Box<dyn Kernel>> {
    if let Some(method) = Method::of(step, resources) {
        return method.kernel(step, resources);
    }
    let simd = resources.simd;
    let is_f32 = step.inputs.first().is_some_and(|view| view.compute_type() == ComputeType::F32);
    let fits_windows = step.output.layout.rank() <= super::windows::AXES + 2;
    Ok(match &step.prim {
        Prim::Map => Box::new(Map(Epilogue::new(step, simd))),
        Prim::Append { stride, most } => Box::new(cache::Append::new(step, *stride, *most, simd)),
        Prim::Gather => Box::new(gather::Gather::new(step, simd)),
        Prim::GroupedMatMul if is_f32 => Box::new(super::grouped::Grouped::new(step, simd)),
        Prim::Scatter(combine) if scatter::suits(step, *combine) => {
            Box::new(scatter::Scatter::new(step, *combine))
        }
        Prim::Reduce(op) if is_f32 && reduce::suits(step, *op) => reduce::kernel(step, *op, simd),
        Prim::Rows(op) if is_f32 && !matches!(op, RowOp::Scan(_)) => {
            Box::new(rows::Rows::new(step, *op, simd))
        }
        Prim::Pool(op @ (Reduction::Sum | Reduction::Max), window) if is_f32 && fits_windows => {
            Box::new(sliding::Sliding::pool(step, *op, window, simd))
        }
        Prim::Attention { .. } => attention::kernel(step, simd),
        Prim::Recurrent(cell) if is_f32 => Box::new(RecurrentKernel::new(step, cell, resources)?),
        Prim::RegionConv(_) if is_f32 => region::kernel(step, simd)?,
        Prim::Conv(window) if region::takes_conv(step) && !lines::suits(step, window) => {
            region::kernel(step, simd)?
        }
        Prim::Conv(_) if fits_windows => for_product(step, resources)?,
        Prim::MatMul => for_product(step, resources)?,
        _ => Box::new(Reference(step.clone())),
    })
}

fn for_product(step: &Step, resources: &mut Resources) -> Result<Box<dyn Kernel>> {
    let product = Product::new(step);
    let is_f32 = step.inputs[0].compute_type() == ComputeType::F32;
    if let Some(right) = compressed::Compressed::of(step, &product, resources)? {
        return Ok(compressed::kernel(step, product, right, resources));
    }
    if let Prim::Conv(window) = &step.prim
        && lines::suits_groups(step, &product, window, resources.simd)
    {
        return Ok(Box::new(lines::Lines::new(step, &product, window, resources)?));
    }
    if let Some(kernel) = winograd::kernel(step, &product, resources)? {
        return Ok(kernel);
    }
    Ok(match &step.prim {
        Prim::Conv(window) if is_f32 && product.is_depthwise() => match lines::suits(step, window) {
            true => Box::new(lines::Lines::new(step, &product, window, resources)?),
            false => Box::new(sliding::Sliding::depthwise(step, &product, window, resources)?),
        },
        _ if is_f32 || gemm::takes_pairs(step, &product) => {
            Box::new(gemm::Gemm::new(step, product, resources)?)
        }
        _ => Box::new(Reference(step.clone())),
    })
}

struct Map(Epilogue);

impl Kernel for Map {
    fn run(&self, context: &Context) -> Result<()> {
        // Where a view is transposed, a squarer region uses the whole of each cache line that it touches.
        let is_transposed =
            self.0.grid.column_strides.iter().any(|stride| stride.abs() > 1) && self.0.grid.rows > 1;
        let widest = match self.0.grid.rows {
            _ if is_transposed => 32,
            8.. if self.0.is_wide() => self.0.even_width(BLOCK / 4, context.pool.threads()),
            _ => BLOCK,
        };
        self.0.for_regions(
            context,
            widest,
            BLOCK,
            1 + usize::from(is_transposed),
            |region: Region, _: &mut [u32]| self.0.finish::<u32>(context, region, &[]),
        );
        Ok(())
    }
}

/// For the element types and primitives that are too rare to have a kernel.
struct Reference(Step);

impl Kernel for Reference {
    fn run(&self, context: &Context) -> Result<()> {
        let whole = |(index, view): (usize, &View)| {
            context.source(index, source_len(view) * view.compute_type().size())
        };
        let sources: Vec<&[u8]> = self.0.reads().enumerate().map(whole).collect();
        // SAFETY: the last pointer is to the step's target, which it alone uses.
        let output = unsafe {
            std::slice::from_raw_parts_mut(context.pointer(sources.len()), self.0.target().bytes())
        };
        reference::run_step(&self.0, &sources, output)
    }
}
