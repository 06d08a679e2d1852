//! What a CPU kernel is, and what it is given.

use crate::Result;
use crate::program::{Source, View};
use crate::tensor::DType;
use crate::threads::Pool;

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
