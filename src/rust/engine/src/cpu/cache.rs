//! A decoder's caches in host memory, and the kernel that appends to them.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::epilogue::{BLOCK, Epilogue, Region};
use super::kernel::{Context, Kernel};
use super::{Cpu, Simd};
use crate::Result;
use crate::program::Step;
use crate::tensor::cache::{Filling, Holder, Part};
use crate::tensor::{Block, HUGE_PAGE, Remote, Tensor};

#[derive(Debug)]
struct HostMemory(Mutex<Block>);

impl HostMemory {
    fn of(memory: &dyn Remote) -> Option<MutexGuard<'_, Block>> {
        let Self(block) = (memory as &dyn Any).downcast_ref()?;
        Some(block.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Where kernels read and write a cache's flat memory, if the tensor is that.
pub fn memory_of(tensor: &Tensor) -> Option<*mut [u8]> {
    Some(std::ptr::from_mut(&mut HostMemory::of(tensor.remote()?)?[..]))
}

impl Remote for HostMemory {
    fn download(&self) -> Result<Block> {
        let own = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut block = Block::zeroed(own.len())?;
        block.copy_from_slice(&own);
        Ok(block)
    }

    fn is_on_device(&self) -> bool {
        false
    }
}

impl Holder for Cpu {
    fn holds(&self, memory: &dyn Remote) -> bool {
        HostMemory::of(memory).is_some()
    }

    fn allocate(&self, bytes: usize, filling: Filling, parts: &[Part]) -> Result<Arc<dyn Remote>> {
        let mut block = Block::lasting(bytes)?;
        if vulkan::is_validating() {
            block.fill(!0);
        }
        // Most of the time goes into touching the new memory first, so the threads take a page each.
        let mut fill = |from: &[u8]| {
            self.resources.pool.for_chunks(&mut block, HUGE_PAGE, |page, to| {
                Part::copy_all(parts, from, to, page * HUGE_PAGE)
            })
        };
        match filling {
            Filling::Own(from) => fill(&HostMemory::of(from).expect("it is the host's")),
            Filling::Host(from) => fill(from),
        }
        Ok(Arc::new(HostMemory(Mutex::new(block))))
    }
}

pub struct Append {
    epilogue: Epilogue,
    /// In bytes.
    stride: usize,
    most: usize,
}

impl Append {
    pub fn new(step: &Step, stride: usize, most: usize, simd: Simd) -> Self {
        Self { epilogue: Epilogue::new(step, simd), stride: stride * step.output.compute_type().size(), most }
    }

    fn start(&self, context: &Context, row: usize) -> usize {
        // SAFETY: the input has an int32 for each row.
        let start = unsafe { *context.pointer::<i32>(0).offset(self.epilogue.grid.offset(0, row, 0)) };
        (start.max(0) as usize).min(self.most)
    }
}

impl Kernel for Append {
    fn run(&self, context: &Context) -> Result<()> {
        self.epilogue.for_regions(context, BLOCK, BLOCK, 1, |region, _: &mut [u32]| {
            let end = region.row + region.rows;
            let mut row = region.row;
            while row < end {
                let start = self.start(context, row);
                let rows = (row..end).take_while(|&next| self.start(context, next) == start).count();
                let finish =
                    |moved: &Context| self.epilogue.finish::<u32>(moved, Region { row, rows, ..region }, &[]);
                // SAFETY: the cache has room for the output at any start up to the most.
                unsafe { context.with_output_moved(start * self.stride, finish) };
                row += rows;
            }
        });
        Ok(())
    }
}
